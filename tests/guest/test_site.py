"""The manual's set-up works under systemd, and output reaches its owner over ssh and NFS."""


def test_the_site_is_healthy_and_runs_a_job(guest):
    guest.configure_mom()
    kinds = {"v2": "cgroup2fs", "v1": "tmpfs"}
    assert guest.run("stat -fc %T /sys/fs/cgroup").stdout.strip() == kinds[guest.cgroups]
    assert guest.read("/sys/devices/system/node/node1/cpulist") == "4-7\n"
    assert guest.read("/sys/devices/system/cpu/cpu5/topology/thread_siblings_list") == "4-5\n"
    assert "FIX" not in guest.run("pbspy doctor").stdout
    assert guest.output(guest.submit("id -un; cat /proc/1/comm")) == "alice\nsystemd\n"
