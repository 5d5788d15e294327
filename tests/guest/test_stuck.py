"""Processes that a file system holds."""

from tests.guest.machine.guest import until

# Its first process hangs between two programs, and its second has the supervisor close a hung file.
ON_A_HUNG_MOUNT = """
cd /; exec > /dev/null 2>&1
wait_for() { until [ -e /run/$1 ]; do sleep 1; done; }
perl -e 'open F, ">>/nfs/dana/held"; syswrite F, "x"; open R, ">/var/tmp/ready";
    sleep 1 until -e "/run/hung"; exec "true"' &
wait_for hung
pbsdsh true &
wait_for grow
perl -e '$0 = "greedy"; $x = "x" x 60e6; open R, ">/var/tmp/grown"; sleep 1000'
"""


def test_a_process_that_will_not_die_keeps_the_node_offline(guest):
    guest.configure_mom("$kill_timeout 5")
    guest.run("mkdir -pm 1777 /opt/pbspy/frozen; pbsnodes -C 'rack 4' head; fsfreeze -f /opt/pbspy")
    try:
        script = (
            "touch /opt/pbspy/frozen/x & until grep -q 'State:.D' /proc/$!/status; do sleep 1; done; echo $!"
        )
        job = guest.submit(f"{script}; sleep 3")
        pid = guest.output(job).strip()
        reason = f"processes of job {job} will not die: {pid} (touch)"
        node = guest.node()
        assert (node["state"], node["comment"]) == ("offline", f"rack 4; cannot start jobs: {reason}")
        guest.restart_mom()
        assert guest.node()["state"] == "offline"
    finally:
        guest.run("fsfreeze -u /opt/pbspy")
    until(lambda: guest.node()["state"] == "free", "the node to return")
    assert guest.node()["comment"] == "rack 4"
    assert guest.output(guest.submit("echo again")) == "again\n"
    guest.qmgr("unset node head comment")


def test_a_hung_mount_does_not_suspend_the_limits(guest):
    guest.configure_mom("$kill_timeout 5")
    guest.mount_nfs_home()
    guest.run(
        "rm -f /run/hung /run/grow /var/tmp/ready /var/tmp/grown; sysctl vm.dirty_writeback_centisecs=0"
    )
    job = guest.submit(ON_A_HUNG_MOUNT, "-l", "pmem=40mb", "-k", "oed", "-j", "oe", "-o", "held", user="dana")
    until(lambda: guest.read("/var/tmp/ready") is not None, "the job to start")

    def held():
        return int(guest.run("ps -eo state | grep -c D", check=False).stdout)

    guest.run("rpc.nfsd 0; touch /run/hung")
    try:
        until(lambda: held() >= 2, "both processes to hang")
        guest.run("touch /run/grow")
        until(lambda: not guest.run("pgrep -u dana -r S,R", check=False).stdout, "the job to be killed")
    finally:
        guest.run("systemctl restart nfs-server; sysctl vm.dirty_writeback_centisecs=500")
    ended = guest.wait_for(job)
    assert ended["Exit_status"] == "-27" and "pmem" in ended["comment"]
    until(lambda: guest.node()["state"] == "free", "the node to be back in service")
