"""The manual's set-up works under systemd, and output reaches its owner over ssh and NFS."""

from tests.guest.machine.guest import until


def test_the_site_is_healthy_and_runs_a_job(guest):
    guest.configure_mom()
    kinds = {"v2": "cgroup2fs", "v1": "tmpfs"}
    assert guest.run("stat -fc %T /sys/fs/cgroup").stdout.strip() == kinds[guest.cgroups]
    assert guest.read("/sys/devices/system/node/node1/cpulist") == "4-7\n"
    assert guest.read("/sys/devices/system/cpu/cpu5/topology/thread_siblings_list") == "4-5\n"
    assert "FIX" not in guest.run("pbspy doctor").stdout
    assert guest.output(guest.submit("id -un; cat /proc/1/comm")) == "alice\nsystemd\n"


def test_output_and_staged_files_go_by_scp(guest):
    guest.start_sshd()
    guest.run("echo given > in; rm -f back by-scp", "alice")
    files = "stagein=here@login:/home/alice/in,stageout=made@login:/home/alice/back"
    script = "cat here; echo made > made"
    job = guest.submit(script, "-j", "oe", "-o", "login:/home/alice/by-scp", "-W", files)
    assert guest.output(job) == "given\n"
    assert guest.read("/home/alice/back") == "made\n"
    assert guest.run("journalctl -qu ssh -g 'Accepted publickey for alice'").stdout.count("\n") >= 3


def test_a_home_that_root_cannot_enter_serves_a_job(guest):
    guest.mount_nfs_home()
    assert "Permission denied" in guest.run("ls /nfs/dana", check=False).stderr
    guest.run("echo given > in", "dana")
    files = "stagein=here@head:/nfs/dana/in,stageout=made@head:/nfs/dana/back,sandbox=PRIVATE"
    staged = guest.submit("cat here; pwd > made", "-W", files, user="dana")
    in_place = guest.submit("pwd; pbsdsh pwd", "-k", "oed", user="dana")
    for job in staged, in_place:
        assert guest.wait_for(job)["Exit_status"] == "0"
    seen = guest.run(f"cat STDIN.o{staged.split('.')[0]} STDIN.o{in_place.split('.')[0]} back", "dana")
    *printed, sandbox = seen.stdout.split()
    assert printed == ["given", "/nfs/dana", "/nfs/dana"]
    assert sandbox.startswith(f"/nfs/dana/pbs.{staged}")
    until(lambda: guest.run(f"test -e {sandbox}", "dana", check=False).returncode, "the sandbox to go")
