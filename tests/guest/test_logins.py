"""Who gets into a node through a real sshd, and what becomes of their processes."""

import re

import pytest

from tests.guest.machine.guest import HOME, until
from tests.guest.machine.image import CHECKOUT

MANUAL = (CHECKOUT / "docs/node-access.md").read_text()
NVIDIA_SMI = """#!/bin/sh
[ "$1" = -L ] || echo '<nvidia_smi_log>'
for n in 0 1; do
    uuid=GPU-0000000$n-0000-0000-0000-000000000000
    if [ "$1" = -L ]; then echo "GPU $n: Stand-in (UUID: $uuid)"
    else echo "<gpu><uuid>$uuid</uuid><minor_number>$n</minor_number></gpu>"; fi
done
[ "$1" = -L ] || echo '</nvidia_smi_log>'
"""
WHERE_AM_I = """
grep Cpus_allowed_list /proc/self/status
grep -o 'job[.].*' /proc/self/cgroup | sort -u
cat /dev/nvidia0 /dev/nvidia1 2>&1
"""


@pytest.fixture
def guarded(guest):
    """The check is set up by the manual's own commands, with carol among the admins."""
    guest.start_sshd()
    guest.run("cp /etc/pam.d/sshd /root/pam-sshd; groupadd -f hpcadmin; usermod -aG hpcadmin carol")
    guest.run("set -e\n" + re.search(r"```sh\n(.*?)```", MANUAL, re.DOTALL)[1])
    yield guest
    guest.run("cp /root/pam-sshd /etc/pam.d/sshd")
    guest.run(f"rm -f /usr/local/bin/nvidia-smi /dev/nvidia* {HOME}/mom_priv/gpu_count")


def ssh(guest, user, script="echo in"):
    return guest.run("ssh head sh", user, input=script, check=False)


def is_running(guest, name):
    return guest.run(f"pgrep -fx '{name}'", check=False).returncode == 0


def test_a_session_lands_in_the_users_job_and_ends_with_it(guarded):
    guest = guarded
    guest.add_gpus(2)
    guest.write("/usr/local/bin/nvidia-smi", NVIDIA_SMI, 0o755)
    guest.configure_mom("$pin_cores true", "$fence_gpus true")
    guest.qmgr("set node head resources_available.ngpus = 2")
    script = f"({WHERE_AM_I}) > seen.new; mv seen.new seen; read line < end"
    guest.run("rm -f seen end; mkfifo end", "alice")
    job = guest.submit(script, "-l", "select=1:ncpus=2:ngpus=1:mem=200mb")
    seen_by_job = until(lambda: guest.read("/home/alice/seen"), "the job to start")
    assert job in seen_by_job and "0-7" not in seen_by_job and seen_by_job.count("not permitted") == 1

    refused = ssh(guest, "bob")
    assert refused.returncode and not refused.stdout
    assert "Access denied: bob has no running job on head." in refused.stderr
    assert ssh(guest, "alice", f"{WHERE_AM_I}\nsetsid -f sleep 1001 >/dev/null 2>&1").stdout == seen_by_job

    guest.run("(ssh -n head sleep 1002; echo $? > ssh-status) >/dev/null 2>&1 &", "alice")
    until(lambda: is_running(guest, "sleep 1002"), "the second session")
    assert is_running(guest, "sleep 1001")
    guest.write("/home/alice/end", "\n", 0o600)
    assert guest.wait_for(job)["Exit_status"] == "0"
    assert not is_running(guest, "sleep 100[12]")
    assert until(lambda: guest.read("/home/alice/ssh-status")) == "255\n"
    assert "alice has no running job" in ssh(guest, "alice").stderr
    assert re.search(r"^ok +logins$", guest.run("pbspy doctor", check=False).stdout, re.MULTILINE)
    guest.qmgr("unset node head resources_available.ngpus")


def test_root_and_the_admins_get_in_without_the_mom_or_pbspy(guarded):
    guest = guarded
    guest.run("systemctl stop pbspy-mom")
    try:
        assert "pbs_mom does not answer" in ssh(guest, "alice").stderr
        guest.run("chmod -x /opt/pbspy/bin/pbspy")
        assert ssh(guest, "root").stdout == ssh(guest, "carol").stdout == "in\n"
    finally:
        guest.run("chmod +x /opt/pbspy/bin/pbspy")
        guest.write("/var/spool/pbs/mom_priv/config", guest.read("/root/mom-config"))
        guest.run("systemctl start pbspy-mom")


def test_restrict_user_kills_only_those_who_have_no_business_here(guest):
    guest.configure_mom()
    job = guest.submit("sleep 1000")
    guest.wait_for(job, "R")
    for user, number in ("alice", 2001), ("bob", 2002), ("carol", 2003), ("munge", 2004):
        guest.run(f"setsid -f sleep {number}", user)
    with_directives = "echo '$restrict_user true\n$restrict_user_exceptions nobody, carol' >> {}"
    guest.run(with_directives.format("/var/spool/pbs/mom_priv/config") + "; systemctl reload pbspy-mom")
    try:
        until(lambda: not is_running(guest, "sleep 2002"), "bob's process to be killed")
        assert is_running(guest, "sleep 2001") and guest.job(job)["job_state"] == "R"
        guest.run(f"qdel {job}")
        until(lambda: not is_running(guest, "sleep 2001"), "alice's process to follow her job")
        assert is_running(guest, "sleep 2003") and is_running(guest, "sleep 2004")
        assert re.search(r"killed uid 1001 pid \d+\(sleep\)", guest.mom_log())
    finally:
        guest.write("/var/spool/pbs/mom_priv/config", guest.read("/root/mom-config"))
        guest.run("systemctl reload pbspy-mom; pkill -fx 'sleep 200[1-4]'", check=False)
