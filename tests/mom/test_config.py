import pytest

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
        (b"$ideal_load 2", "$ideal_load is ignored: pbspy does not support it"),
        (b"$prologalarm soon", "'soon' is not a whole number"),
        (b"$usecp /home", "write it like"),
        (b"$tmpdir scratch", "absolute path"),
        (b"tapes 3", "qmgr"),
        (b"# caf\xe9", "not UTF-8"),
    ],
)
def test_a_line_without_effect_is_named(tmp_path, line, words):
    config, [problem] = read(tmp_path, b"\n" + line)
    assert config == MomConfig()
    assert "line 2: " in problem
    assert words in problem


def test_usecp_matches_whole_folders():
    rule = Usecp("*.site", "/home", "/mnt")
    assert rule.localized("login.site", "/home/a") == "/mnt/a"
    assert rule.localized("login.site", "/homework/a") is None
    assert rule.localized("login.other", "/home/a") is None


def test_pbs_environment(tmp_path):
    (tmp_path / "pbs_environment").write_text("TZ=UTC\r\nPATH = /opt/bin:/bin\n")
    assert read_config(tmp_path)[0].environment == {"TZ": "UTC", "PATH": "/opt/bin:/bin"}
