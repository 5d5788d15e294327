import pytest

from pbspy.model.orders import MomSetup
from pbspy.mom.config import MomConfig, Usecp, read_config

CLEAN = "# site\n$usecp *:/home /mnt/home\n\n$prologalarm 60\n$logevent 0x1ff\n$tmpdir /scratch/\n"


def read(home, data):
    (home / "mom_priv").mkdir(exist_ok=True)
    (home / "mom_priv/config").write_bytes(data)
    return read_config(home)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", " \t"),
        CLEAN.replace("$usecp", "  $UseCP").replace("60", "60  # seconds").rstrip(),
    ],
)
def test_a_config_means_the_same_however_it_was_saved(tmp_path, text):
    wanted = MomConfig((Usecp("*", "/home", "/mnt/home"),), prologalarm=60, logevent=511, tmpdir="/scratch")
    assert read(tmp_path, text.encode()) == (wanted, [])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"$kbd_idle 1800", "$kbd_idle is ignored: pbspy does not support it"),
        (b"$alien_kill on", "$alien_kill is ignored"),
        (b"$reboot_command reboot", "$reboot_command is ignored"),
        (b"$enforce cpuburst", "cpuburst"),
        (b"$wallmult 1.5", "does not scale"),
        (b"memreserved 16", "memreserved is ignored"),
        (b"reject_root_scripts true", "begins with $"),
        (b"$reject_root_scripts maybe", "neither true nor false"),
        (b"$max_load 8,5", "not a number"),
        (b"$suspendsig 99", "not a signal"),
        (b"big[0]: priority = 1", "$configversion 2"),
        (b"$prologalarm soon", "'soon' is not a whole number"),
        (b"$usecp /home", "write it like"),
        (b"$tmpdir scratch", "absolute path"),
        (b"$tmpdir /caf\xe9", "not UTF-8"),
    ],
)
def test_a_line_without_effect_is_named(tmp_path, line, words):
    config, [problem] = read(tmp_path, b"\n" + line)
    assert config == MomConfig(setup=MomSetup(problems=(problem,)))
    assert "line 2: " in problem
    assert words in problem


def test_a_harmless_line_is_only_logged(tmp_path):
    config, remarks = read(
        tmp_path, b"tapes 3\n$clienthost head\n$restrict_user off\n$cputmult 1.0\n# caf\xe9"
    )
    assert config == MomConfig()
    assert len(remarks) == 2


def test_later_files_add_to_earlier_ones(tmp_path):
    folder = tmp_path / "mom_priv/config.d"
    folder.mkdir(parents=True)
    (folder / "PBSnuma").write_text(
        "# numa\n$configversion 2\nbig[0]:Priority=1\nbig[0] : comment = a b # c\n"
    )
    (folder / "A").write_text("$configversion 2\nbig[0]: priority = 2\nbig[1] priority 3\n")
    (folder / "A~").write_text("$configversion 2\nbig[0]: priority = 9\n")
    (folder / "load").write_text("$max_load 8.5 suspend\n")
    config, [bad_line, suspend] = read(tmp_path, b"$max_load 1")
    assert config.setup.vnodes == {"big[0]": {"priority": "2", "comment": "a b"}}
    assert config.max_load == 8.5
    assert "A, line 3: " in bad_line and "`suspend`" in suspend


def test_usecp_matches_whole_folders():
    rule = Usecp("*.site", "/home", "/mnt")
    assert rule.localized("login.site", "/home/a") == "/mnt/a"
    assert rule.localized("login.site", "/homework/a") is None
    assert rule.localized("login.other", "/home/a") is None


def test_pbs_environment(tmp_path):
    (tmp_path / "pbs_environment").write_text("TZ=UTC\r\nPATH = /opt/bin:/bin\n")
    assert read_config(tmp_path)[0].environment == {"TZ": "UTC", "PATH": "/opt/bin:/bin"}
