"""Cores, memory, GPUs, private folders and process limits, as jobs find them from the inside."""

import itertools
import shlex

import pytest

from pbspy.model.values import parse_size
from tests.guest.machine.guest import HOME, MOM_CONFIG, until
from tests.support.gpus import MIG_MINORS, nvidia_smi, pci_address

# Jobs are left with the core 2-3 on the first NUMA node, and 4-5 and 6-7 on the second.
DIRECTIVES = (
    "$pin_cores true",
    "$reserved_cpus 0",
    "$reserved_mem 600mb",
    "$fence_gpus true",
    "$private_tmp true",
    "$max_processes 40",
    "$ulimit nproc 500 600",
    "$strict true",
)
TOOL = "/usr/local/bin/nvidia-smi"
# A whole card on the first NUMA node, and one with two MIG instances on the second.
CARDS = {0: None, 1: [1, 2]}
GPU_FILES = "nvidia0 nvidia1 nvidiactl " + " ".join(
    f"nvidia-caps/nvidia-cap{n}" for n in (147, 148, 156, 157)
)
ADD_DRIVER = f"""
set -e; mount -t tmpfs none /sys/bus/pci/devices; mount -t tmpfs none /proc/driver
cd /sys/bus/pci/devices; mkdir {pci_address(0)} {pci_address(1)} /proc/driver/nvidia-caps /dev/nvidia-caps
echo 0 > {pci_address(0)}/numa_node; echo 1 > {pci_address(1)}/numa_node
cat > /proc/driver/nvidia-caps/mig-minors
for n in 147 148 156 157; do mknod -m 444 /dev/nvidia-caps/nvidia-cap$n c 234 $n; done
"""
REMOVE_DRIVER = f"""
umount /sys/bus/pci/devices /proc/driver; rm -rf /dev/nvidia* {TOOL} {HOME}/mom_priv/gpu_count
"""
CPUS = "sed -n 's/^Cpus_allowed_list:\\s*//p' /proc/self/status"
OPENS = f"for f in {GPU_FILES}; do cat /dev/$f 2>&1 | grep -q 'not permitted' || printf '%s ' ${{f#*/}}; done"
GROUPS = "find /sys/fs/cgroup -type d -name 'job.*'"
NUMBERS = itertools.count()


class Job:
    """It runs the lines of sh that it is asked."""

    def __init__(self, guest, select, *options):
        self.guest, self.pipe = guest, f"/home/alice/pipe{next(NUMBERS)}"
        guest.run(f"rm -f {self.pipe}.*; mkfifo -m 666 {self.pipe}.in {self.pipe}.out")
        script = (
            f'while read -r line; do eval "$line" >{self.pipe}.out 2>&1 </dev/null; done <>{self.pipe}.in'
        )
        self.id = guest.submit(script, "-l", f"select=1:{select}", *options)
        guest.wait_for(self.id, "R")

    def __call__(self, line):
        ask = f"printf '%s\\n' {shlex.quote(line)} >{self.pipe}.in; cat {self.pipe}.out"
        return self.guest.run(ask, timeout=120).stdout.strip()

    def end(self):
        self("exit")
        return self.guest.wait_for(self.id)


@pytest.fixture(scope="module")
def driver(booted):
    booted.run(REMOVE_DRIVER, check=False)
    booted.add_gpus(2)
    booted.run(ADD_DRIVER, input=MIG_MINORS)
    booted.write(TOOL, nvidia_smi(CARDS), 0o755)
    yield
    booted.run(REMOVE_DRIVER)
    booted.configure_mom()
    booted.qmgr("unset node head resources_available.ngpus")


@pytest.fixture
def node(guest, driver):
    guest.configure_mom(*DIRECTIVES)
    return guest


def reload_mom(guest):
    guest.run("systemctl reload pbspy-mom")


def test_the_node_says_what_it_enforces_and_offers_no_more(node):
    offered = node.node()
    total = int(node.run("sed -n 's/MemTotal: *//; s/ kB//p;q' /proc/meminfo").stdout) << 10
    assert (offered["resources_available.ncpus"], offered["resources_available.ngpus"]) == ("3", "3")
    assert parse_size(offered["resources_available.mem"]).bytes == total - (600 << 20)
    jobs = "system.slice/pbspy-jobs.service/jobs"
    limit = {"v2": f"{jobs}/memory.max", "v1": f"memory/{jobs}/memory.limit_in_bytes"}[node.cgroups]
    assert int(node.read(f"/sys/fs/cgroup/{limit}")) == total - (600 << 20)
    said = node.run("pbspy nodes; pbspy doctor").stdout
    assert "mem,ncpus,processes,cores,gpus,tmp" in said
    assert "on head: the kernel enforces mem, ncpus, processes, cores, gpus, tmp" in said


def test_jobs_keep_their_cores_across_restarts_and_resume_on_free_ones(node):
    small = Job(node, "ncpus=1")
    assert small(CPUS) == "2-3"
    assert "Invalid argument" in small("taskset -c 0 true")
    groups = small("cat /proc/self/cgroup")
    node.run("systemctl daemon-reload")
    node.restart_mom()
    large = Job(node, "ncpus=2")
    assert (small(CPUS), large(CPUS), small("cat /proc/self/cgroup")) == ("2-3", "4-7", groups)

    node.run(f"qsig -s suspend {small.id}")
    instead = Job(node, "ncpus=1")
    assert instead(CPUS) == "2-3"
    large.end()
    node.run(f"qsig -s resume {small.id}")
    assert small(CPUS) == "4-5"
    assert Job(node, "ncpus=0")(CPUS) == "2-7"


def test_an_exclusive_job_gets_the_node_and_takes_in_what_is_attached(node):
    job = Job(node, "ncpus=1", "-l", "place=excl")
    assert job(CPUS) == "2-7"
    attached = node.run(f"pbs_attach -j {job.id} sh -c {shlex.quote(f'{CPUS}; {OPENS}')}", "alice")
    assert attached.stdout.split() == ["2-7", "nvidiactl"]


def test_memory_is_the_cgroups_and_file_pages_never_kill(node):
    maps = "import mmap, time; f = open('big'); m = mmap.mmap(f.fileno(), 0, prot=1); sum(m[::4096])"
    script = f'head -c 40M /dev/zero > big; /opt/pbspy/bin/python -IS -c "{maps}; time.sleep(3)" && rm big'
    reader = node.submit(script, "-l", "select=1:mem=30mb")
    hog = node.submit("head -c 60M /dev/zero | tail", "-l", "select=1:mem=30mb")
    read, killed = node.wait_for(reader), node.wait_for(hog)
    assert (read["Exit_status"], killed["Exit_status"]) == ("0", "-27")
    assert parse_size(read["resources_used.mem"]).bytes < 20 << 20
    assert 20 << 20 < parse_size(killed["resources_used.mem"]).bytes <= 31 << 20


def test_process_limits_and_the_oom_killer(node):
    job = Job(node, "ncpus=1")
    limits = job('for o in -Sn -Hn -Ss -Sl -Su -Hu; do bash -c "ulimit $o"; done')
    assert limits.split() == ["16384", "524288", "unlimited", "unlimited", "500", "600"]
    assert job("cat /proc/self/oom_score_adj /proc/$PPID/oom_score_adj").split() == ["0", "-1000"]
    assert job("(echo -1 > /proc/self/oom_score_adj) 2>/dev/null || echo refused") == "refused"
    daemons = "for p in $(pgrep -x 'pbs_(mom|server|sched)'); do cat /proc/$p/oom_score_adj; done"
    assert node.run(daemons).stdout.split() == ["-1000"] * 3
    forks = "dash -c 'for n in $(seq 60); do sleep 900 >/dev/null 2>&1 & done'"
    assert "Cannot fork" in job(forks)
    job.end()
    assert node.run("pgrep -u alice sleep", check=False).stdout == ""
    until(lambda: not node.run(GROUPS).stdout, "its cgroups to go")


def test_a_job_can_open_only_its_own_gpus_and_runs_beside_them(node):
    card, instance, none = Job(node, "ncpus=1:ngpus=1"), Job(node, "ncpus=1:ngpus=1"), Job(node, "ncpus=1")
    told = f"echo [$CUDA_VISIBLE_DEVICES]; {CPUS}; {OPENS}"
    assert card(told).split() == ["[GPU-00000000-aaaa]", "2-3", "nvidia0", "nvidiactl"]
    files = ["nvidia1", "nvidiactl", "nvidia-cap147", "nvidia-cap148"]
    assert instance(told).split() == ["[MIG-00000011-bbbb]", "4-5", *files]
    assert none(told).split() == ["[]", "6-7", "nvidiactl"]


def test_a_node_whose_gpus_vanish_takes_no_gpu_job_and_says_why(node):
    node.write(TOOL, "#!/bin/sh\necho NVIDIA-SMI has failed; exit 9\n", 0o755)
    try:
        reload_mom(node)
        until(lambda: node.node()["resources_available.ngpus"] == "0", "the GPUs to be missed")
        waiting = node.submit("echo $CUDA_VISIBLE_DEVICES", "-l", "select=1:ngpus=1")
        assert node.output(node.submit(OPENS)).split() == ["nvidiactl"]
        assert "nvidia-smi fails: NVIDIA-SMI has failed" in node.run("pbspy nodes").stdout
        assert node.job(waiting)["job_state"] == "Q"
    finally:
        node.write(TOOL, nvidia_smi(CARDS), 0o755)
    assert node.output(waiting) == "GPU-00000000-aaaa\n"  # by itself


def test_tmp_and_shm_are_the_jobs_own_and_go_with_it(node):
    node.run("touch /tmp/hosts; mkdir -p /mnt/late")
    job, other = Job(node, "ncpus=1"), Job(node, "ncpus=1")
    assert job("touch /tmp/mine /dev/shm/mine $TMPDIR/mine; pwd; stat -c %a /tmp").split() == [
        "/home/alice",
        "1777",
    ]
    assert other("ls -A /tmp /dev/shm").split() == ["/dev/shm:", "/tmp:"]
    assert job("pbsdsh -- sh -c 'ls /tmp/* /dev/shm/* > ~/seen'; cat ~/seen").split() == [
        "/dev/shm/mine",
        "/tmp/mine",
    ]
    node.run("mount -t tmpfs none /mnt/late; touch /mnt/late/file")
    assert job("ls /mnt/late") == "file"
    node.run("umount /mnt/late")

    other("touch /dev/shm/left; env -i setsid sleep 900 >/dev/null 2>&1 &")
    node.run(f"qalter -r n {other.id}; kill -9 {other('echo $PPID')}")
    job.end()
    until(lambda: not node.run(f"ls -d /tmp/pbs.* /dev/shm/pbs.*; {GROUPS}").stdout, "what they had to go")
    assert node.run("pgrep -u alice sleep", check=False).stdout == ""


def test_a_tmpdir_inside_tmp_stays_in_sight_and_another_folder_there_is_refused(node):
    node.write(MOM_CONFIG, node.read(MOM_CONFIG) + "$tmpdir /tmp/site/jobs\n")
    node.run("mkdir -p /tmp/site/jobs /tmp/work")
    try:
        reload_mom(node)
        job = Job(node, "ncpus=1")
        assert job("echo kept > $TMPDIR/file; ls /tmp") == "site"
        assert node.read(f"/tmp/site/jobs/pbs.{job.id}/file") == "kept\n"
        hidden = node.wait_for(node.submit("true", "-d", "/tmp/work"))
        assert hidden["Exit_status"] == "-1" and "a /tmp and /dev/shm of its own" in hidden["comment"]
    finally:
        node.write(MOM_CONFIG, node.read(MOM_CONFIG).replace("$tmpdir /tmp/site/jobs\n", ""))
        reload_mom(node)


def test_a_strict_node_is_offline_while_it_cannot_fence(node):
    node.run("mv /dev/nvidia0 /dev/away")
    try:
        reload_mom(node)
        until(lambda: "offline" in node.node()["state"], "the node to go offline")
        assert "$strict is set, and GPUs are not fenced" in node.node()["comment"]
    finally:
        node.run("mv /dev/away /dev/nvidia0")
    until(lambda: node.node()["state"] == "free", "the node to return by itself")


def test_a_delegation_is_found_without_its_mark_and_without_cpuset(node):
    """As systemd 239 makes it."""
    unmarked = """import contextlib, os
for name in "user.delegate", "trusted.delegate":
    with contextlib.suppress(OSError):
        os.removexattr("/sys/fs/cgroup/old.slice/old-mom.service", name)
os.execv("/opt/pbspy/bin/pbs_mom", ["pbs_mom"])"""
    node.write(MOM_CONFIG, "$usecp head:/home /home\n$pin_cores true\n$hyperthreads counted\n$strict true\n")
    node.run("systemctl stop pbspy-mom")
    until(lambda: "down" in node.node()["state"], "the MOM to be missed")
    unit = ["--unit=old-mom", "--slice=old.slice", "--collect", "-p", "Delegate=cpu cpuacct memory pids"]
    node.run(shlex.join(["systemd-run", *unit, "/opt/pbspy/bin/python", "-IS", "-c", unmarked]))
    try:
        node.wait_for_mom()
        assert (node.node()["state"], node.node()["resources_available.ncpus"]) == ("free", "8")
        job = Job(node, "ncpus=3")
        assert job(CPUS) == "0-2"
        assert f"/old.slice/old-mom.service/job.{job.id}" in job("cat /proc/self/cgroup")
        job.end()
    finally:
        node.run("systemctl stop old-mom")
        node.write(MOM_CONFIG, node.read("/root/mom-config"))
        until(lambda: "down" in node.node()["state"], "the MOM to be missed")
        node.run("systemctl start pbspy-mom")
