"""Real reboots of the host, which is the server's too."""

import pytest

from tests.guest.machine.guest import HOME, until

SECOND_RUN_ENDS = """
if [ -e ran ]; then echo second; exit; fi
echo first
trap 'exit 0' TERM
sleep 6; touch ran; sync
sleep 10000 & wait
"""
# To the MOM, this is a boot that leaves the node sick.
BAD_BOOT = """#!/bin/sh
echo another > /run/sick
mount --bind /run/sick /proc/sys/kernel/random/boot_id
systemctl --no-block restart pbspy-mom
"""


def test_a_clean_shutdown_requeues_jobs_with_their_usage(guest):
    guest.configure_mom()
    guest.run("rm -f ran", "alice")
    once = guest.submit("sleep 10000", "-r", "n")
    job = guest.submit(SECOND_RUN_ENDS)
    until(lambda: guest.read("/home/alice/ran") is not None, "the job to have run for a while")
    guest.reboot()
    assert guest.output(job) == "first\nsecond\n"
    [requeued] = guest.accounting("R", job)
    assert requeued.fields["Exit_status"] == "-4"
    assert requeued.fields["resources_used.walltime"] >= "00:00:06"
    lost = guest.wait_for(once)
    assert (lost["Exit_status"], lost["run_count"]) == ("-4", "1")


def test_a_node_is_drained_rebooted_and_resumed(guest):
    guest.configure_mom("$reboot_command /usr/bin/systemctl reboot")
    guest.run("pbsnodes -C 'rack 4' head; rm -f /home/alice/end; mkfifo /home/alice/end")
    job = guest.submit("read line < end")
    guest.wait_for(job, "R")
    boot = guest.boot_id()
    assert guest.run("pbspy reboot head --no-wait").returncode == 0
    until(lambda: guest.node().get("comment") == "rack 4; reboot asked for by root@head", "the drain")
    later = guest.submit("cat /proc/sys/kernel/random/boot_id")
    guest.run("(sleep 1; echo > /home/alice/end) &")
    guest.machine.wait_for_boot(after=boot)
    guest.wait_for_mom()
    assert guest.output(later).strip() == guest.boot_id()
    assert guest.job(job)["Exit_status"] == "0"
    assert guest.node()["comment"] == "rack 4"
    guest.qmgr("unset node head comment")


@pytest.mark.cgroups("v2")
def test_a_node_that_comes_back_sick_stays_offline(guest):
    guest.write("/root/bad-boot", BAD_BOOT, 0o755)
    guest.configure_mom("$reboot_command /root/bad-boot")
    checks = f"{HOME}/server_priv/plugins/node_health.toml"
    guest.write(checks, 'commands.disk = ["test", "!", "-e", "/run/sick"]\n[hook]\nfreq = 3600\nalarm = 300')
    guest.run("systemctl reload pbspy-server")
    try:
        until(lambda: guest.run(f"grep -q node_health {HOME}/mom_priv/hooks/*", check=False).returncode == 0)
        done = guest.run("pbspy reboot head", check=False)
        assert done.returncode == 1
        assert done.stdout.splitlines()[-1] == "head: failed: health check: disk: exit status 1"
        assert guest.node()["state"] == "offline"
    finally:
        guest.run(f"umount /proc/sys/kernel/random/boot_id; rm {checks}; systemctl reload pbspy-server")
        guest.configure_mom()
