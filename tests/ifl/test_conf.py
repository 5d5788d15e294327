import os

import pytest

from pbspy.ifl import PbsError, load_conf


@pytest.fixture
def path(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PBS")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PBS_CONF_FILE", str(tmp_path / "pbs.conf"))
    return tmp_path / "pbs.conf"


@pytest.mark.parametrize(
    "text",
    [
        "PBS_SERVER=head\nPBS_HOME='/a b'\n",
        '\ufeffPBS_SERVER=head\r\n\r\nPBS_HOME="/a b"\r\n',
        "# Don't edit\nexport PBS_SERVER=head # it's here\n\tpbs_home = /a\\ b",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(path, text):
    path.write_bytes(text.encode())
    assert load_conf() == {"PBS_SERVER": "head", "PBS_HOME": "/a b", "PBS_CONF_FILE": str(path)}


def test_the_environment_wins(path, monkeypatch):
    path.write_text("PBS_SERVER=head\n")
    monkeypatch.setenv("PBS_SERVER", "other")
    monkeypatch.setenv("PBS_AUTH_METHOD", "munge")
    assert (load_conf()["PBS_SERVER"], load_conf()["PBS_AUTH_METHOD"]) == ("other", "munge")


@pytest.mark.parametrize("line", ["PBS_HOME", "PBS_HOME='open"])
def test_a_bad_line_is_named(path, line):
    path.write_text(f"PBS_SERVER=head\n{line}\n")
    with pytest.raises(PbsError, match="line 2"):
        load_conf()


def test_a_missing_file_says_how_to_get_one(path):
    with pytest.raises(PbsError, match="pbspy up"):
        load_conf()
