"""`pbspy pam` without a MOM, and what `pbspy doctor` makes of PAM's files. tests/guest has a real sshd."""

import re
from pathlib import Path

import pytest

from pbspy.tool.admin import doctor_logins, pam

MANUAL = (Path(__file__).parents[2] / "docs/node-access.md").read_text()
FILES = {
    "pbspy": re.search(r"<<'END'\n(.*?)END\n", MANUAL, re.DOTALL)[1],
    "sshd": """account substack pbspy
auth     substack password-auth
account  include  password-auth
session [success=ok ignore=ignore default=bad] pam_selinux.so close
@include common-session
session substack pbspy
session  required pam_env.so user_readenv=1  # pam_systemd.so
""",
    "password-auth": """auth required pam_env.so
account sufficient pam_localuser.so
session required pam_systemd.so""",
    "common-session": "-Session\toptional \\\n /usr/lib64/security/pam_systemd.so\r\n",
}


def problems(root, name="", old="", new="", masked=True):
    for path, text in FILES.items():
        (root / "etc/pam.d").mkdir(parents=True, exist_ok=True)
        (root / "etc/pam.d" / path).write_text(text.replace(old, new) if path == name else text)
    (root / "opt/pbspy/bin").mkdir(parents=True)
    (root / "opt/pbspy/bin/pbspy").touch(0o755)
    if masked:
        (root / "etc/systemd/system").mkdir(parents=True)
        (root / "etc/systemd/system/user@.service").symlink_to("/dev/null")
    stack = doctor_logins.read_stack(root, "sshd")
    return list(doctor_logins.problems(root, stack)) if doctor_logins.is_on(stack) else None


def test_the_manuals_lines_pass(tmp_path):
    assert problems(tmp_path) == []


def test_a_node_without_the_check_is_not_examined(tmp_path):
    assert problems(tmp_path, "sshd", "substack pbspy", "include sshd-extra") is None


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("sshd", "session substack pbspy", "", "no `session` line"),
        ("sshd", "account substack pbspy", "", "no `account` line"),
        (
            "sshd",
            "account substack",
            "account include password-auth\naccount substack",
            "line 2: pam_localuser",
        ),
        ("sshd", "session  required", "session include password-auth\nsession required", "out of their jobs"),
        (
            "sshd",
            "@include",
            "session required pam_env.so user_readenv=1\n@include",
            "line 5: user_readenv=1",
        ),
        ("password-auth", "pam_env.so", "pam_env.so user_readenv=1", "user_readenv=1"),
        ("pbspy", " type=open_session", "", "add type=open_session"),
        ("pbspy", "account  required", "account optional", "write `required`"),
        ("pbspy", "stdout /opt/pbspy/bin/", "stdout ", "cannot be executed"),
        ("pbspy", "account  sufficient", "#", "even root is locked out"),
    ],
)
def test_a_mistake_is_named(tmp_path, name, old, new, words):
    [problem] = problems(tmp_path, name, old, new)
    assert words in problem


def test_a_users_own_systemd_is_a_way_out_of_the_job(tmp_path):
    [problem] = problems(tmp_path, masked=False)
    assert "systemctl mask user@.service" in problem


@pytest.mark.parametrize(
    ("kind", "user", "status"),
    [
        ("account", "root", 0),
        ("open_session", "root", 0),
        ("close_session", "nobody", 0),
        ("account", "n\udcff", 1),
    ],
)
def test_only_root_gets_in_while_the_mom_is_down(tmp_path, monkeypatch, capsys, kind, user, status):
    monkeypatch.setattr(pam, "RESTART_PATIENCE", 0)
    monkeypatch.setenv("PAM_TYPE", kind)
    monkeypatch.setenv("PAM_USER", user)
    assert pam.main(["--home", str(tmp_path)]) == status
    assert capsys.readouterr().out == (
        "Access denied: pbs_mom does not answer on this node.\n" if status else ""
    )
