"""Each event through real daemons. tests/conformance has more on qmgr and the order of events."""

import json
import os
import pwd
import re
import signal
import subprocess
import textwrap
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from pbspy.ifl import PbsError, protocol
from pbspy.model.hook_events import EVENTS
from pbspy.mom import machine
from tests.support.cluster import SCRIPTS
from tests.support.machine import unavailable
from tests.support.waiting import until

TRACER = """
e = pbs.event()
name = pbs.REVERSE_HOOK_EVENT[e.type].removeprefix("HOOK_EVENT_").lower()
subject = next((str(getattr(e, member)) for member in ("job", "resv", "vnode") if hasattr(e, member)), "")
with open(TRACE, "a") as trace:
    print(name, subject or "-", pbs.get_local_nodename(), file=trace)
"""


class Site:
    """The module's cluster, with the hooks and jobs of one test."""

    def __init__(self, cluster, trace):
        self.cluster, self.trace = cluster, trace
        self.client = cluster.connect()
        self.hooks = []

    def hook(self, name, attributes, body):
        path = self.cluster.work / f"{name}.py"
        path.write_text(f"import os, pbs, time\nTRACE = {str(self.trace)!r}\n{textwrap.dedent(body)}")
        self.cluster.qmgr(
            f"create hook {name} alarm=600,{attributes}",
            f"import hook {name} application/x-python default {path}",
        )
        self.hooks.append(name)

    def set(self, kind, name, **attributes):
        self.client.manage(protocol.VERB_SET, kind, name, attributes)

    def submit(self, script="true", **attributes):
        attributes = {
            name.replace("l_", "Resource_List.", 1) if name.startswith("l_") else name: value
            for name, value in attributes.items()
        }
        output = {"Output_Path": f"localhost:{self.cluster.work}/out", "Join_Path": "oe"}
        return self.client.submit(output | attributes, script.encode())

    def node(self, name):
        with self.cluster.connect() as client:
            return client.status(protocol.STATUS_NODE, name)[0].as_dict()

    def lines(self):
        return self.trace.read_text().splitlines()

    def saw(self, *starts):
        for start in starts:
            until(lambda start=start: any(line.startswith(start) for line in self.lines()), start)

    def close(self):
        with self.cluster.connect() as client:
            for name in self.hooks:
                client.manage(protocol.VERB_DELETE, protocol.OBJECT_HOOK, name)
            if jobs := client.select_jobs():
                client.delete_jobs(jobs)
            until(lambda: not client.select_jobs())
            client.manage(protocol.VERB_SET, protocol.OBJECT_NODE, "", {"state": "free"})
            client.manage(protocol.VERB_UNSET, protocol.OBJECT_NODE, "", {"comment": ""})
            until(lambda: all(self.node(name)["state"] == "free" for name in ("node1", "node2")))
        self.client.close()


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    cluster = make_module_cluster(nodes=2)
    cluster.qmgr(
        "create queue other queue_type=e,enabled=true,started=true",
        "create resource widgets type=long,flag=h",
    )
    return cluster


@pytest.fixture
def site(cluster, request):
    # One for each test: a hook of the last one may still be running.
    trace = cluster.work / f"{request.node.name}.trace"
    trace.write_text("")
    trace.chmod(0o666)
    site = Site(cluster, trace)
    yield site
    site.close()


def test_a_job_meets_every_event_of_its_life(site, cluster):
    names = [name for name in EVENTS if "job" in name or name in ("management", "modifyvnode")]
    site.hook("tracer", f'event="{",".join(names)}"', TRACER)
    script = f"pbs_attach /bin/true; pbsdsh -n 1 -- /bin/true; echo up >> {site.trace}; sleep 600"
    job = site.submit(script, Hold_Types="u", l_select="2:ncpus=1", l_place="scatter")
    site.client.alter_job(job, {"Job_Name": "renamed"})
    site.client.move_job(job, "other")
    site.client.release_job(job)
    site.saw("up", f"execjob_launch {job} node2")
    until(lambda: cluster.job(job)["substate"] == "42")
    site.client.signal_job(job, "suspend")
    site.saw(f"execjob_postsuspend {job} node1")
    site.client.signal_job(job, "resume")
    site.saw(f"execjob_preresume {job} node1")
    site.client.release_nodes(job, ["node2"])
    site.saw(f"execjob_resize {job} node1")
    site.client.delete_job(job)
    site.saw(f"execjob_end {job} node1", f"jobobit {job}")
    site.set(protocol.OBJECT_NODE, "node2", state="offline")
    site.saw("modifyvnode node2", "management")

    seen = [line.split()[0] for line in site.lines() if not line.endswith("node2")]
    order = """queuejob job_submit modifyjob job_modify movejob runjob execjob_begin execjob_prologue
        execjob_launch execjob_attach execjob_postsuspend execjob_preresume execjob_resize execjob_preterm
        execjob_epilogue execjob_end""".split()  # noqa: SIM905
    assert [name for name in seen if name in order] == order
    assert set(seen) == {*names, "up"} - {"execjob_abort"}


def test_a_reservation_meets_every_event_of_its_life(site, cluster):
    site.hook("tracer", 'event="resvsub,modifyresv,resv_confirm,resv_begin,resv_end"', TRACER)
    site.hook("namer", "event=resvsub", "pbs.event().resv.Reserve_Name = 'named'")
    site.hook(
        "reader",
        "event=resv_begin",
        """
        r = pbs.event().resv
        print(pbs.server().resv(r.resvid).Reserve_Name, int(r.reserve_duration), file=open(TRACE, "a"))
        """,
    )
    later = (datetime.now() + timedelta(hours=1)).strftime("%Y%m%d%H%M")
    name = cluster.run("pbs_rsub", "-I", 60, "-R", later, "-D", 600).stdout.split()[0]
    site.saw("resvsub", f"resv_confirm {name}")
    site.hook("inside", "event=postqueuejob", "print('in', pbs.event().job.resv, file=open(TRACE, 'a'))")
    cluster.run("qsub", "-h", "-q", name.partition(".")[0], "--", "/bin/true")
    site.saw(f"in {name}")

    def brought_forward():
        """On a slow machine the time may have passed before the server hears of it."""
        soon = (datetime.now() + timedelta(seconds=next(leads))).strftime("%Y%m%d%H%M.%S")
        return (
            "CONFIRMED"
            in cluster.run("pbs_ralter", "-I", 60, "-R", soon, "-D", 600, name, check=False).stdout
        )

    leads = iter((3, 10, 30))
    until(brought_forward)
    site.saw(f"modifyresv {name}", f"resv_begin {name}", "named 600")
    cluster.run("pbs_rdel", name)
    site.saw(f"resv_end {name}")


def test_qorder_between_queues_asks_the_movejob_hooks(site, cluster):
    one, other, beside = (site.submit(Hold_Types="u") for _ in range(3))
    site.client.move_job(other, "other")
    site.hook("stay", "event=movejob", "pbs.event().reject('this job stays in its queue')")
    assert "stays in its queue" in cluster.run("qorder", one, other, check=False).stderr
    assert cluster.job(other)["queue"] == "other"
    cluster.run("qorder", one, beside)


def test_a_begin_hook_may_retry_or_delete_a_job(site, cluster):
    site.hook("tracer", "event=execjob_abort", TRACER)
    site.hook(
        "gate",
        "event=execjob_begin",
        """
        e = pbs.event()
        if str(e.job.Job_Name) == "unwelcome":
            e.job.delete()
            e.reject("never")
        if e.job.run_count < 2:
            e.reject("not yet")
        e.job.Variable_List["TRY"] = e.job.run_count
        """,
    )
    assert cluster.output(site.submit("echo $TRY")) == "2\n"
    unwelcome = site.submit(Job_Name="unwelcome")
    assert cluster.wait_for(unwelcome)["Exit_status"] == "-19"
    site.saw(f"execjob_abort {unwelcome}")


def test_a_job_never_runs_with_a_size_other_than_the_one_placed(site, cluster):
    body = """
        e = pbs.event()
        e.job.Resource_List["select"] = pbs.select("ncpus=2" if e.type == pbs.RUNJOB else "ncpus=3")
        """
    site.hook("grow", 'event="runjob,modifyjob"', body)
    job = site.submit("sleep 600", l_select="ncpus=1")
    assert cluster.wait_for(job, "R")["exec_vnode"] == "(node1:ncpus=2)"
    with pytest.raises(PbsError, match="while job running"):
        site.client.alter_job(job, {"Job_Name": "renamed"})


def test_an_epilogue_may_run_the_job_again(site, cluster):
    site.hook("again", "event=execjob_epilogue", "j = pbs.event().job\nif j.Exit_status == 3: j.rerun()")
    job = cluster.wait_for(site.submit(f"[ -s {site.trace} ] && exit 0; echo once > {site.trace}; exit 3"))
    assert (job["Exit_status"], job["run_count"]) == ("0", "2")


def test_a_launch_hook_may_delete_the_job_of_a_task(site, cluster):
    body = "e = pbs.event()\nif e.progname == '/bin/true': e.job.delete()"
    site.hook("strict", "event=execjob_launch", body)
    job = cluster.wait_for(site.submit("pbsdsh -- /bin/true; sleep 600"))
    assert "terminated by pbs_mom" in job["comment"]


def test_periodic_hooks_read_the_server_and_change_nodes_and_jobs(site, cluster):
    site.submit(Hold_Types="u")
    running = site.submit("sleep 600")
    site.hook(
        "count",
        "event=periodic,freq=1",
        """
        held = [job for job in pbs.server().jobs() if job.job_state == pbs.JOB_STATE_HELD]
        pbs.event().vnode_list["node2"].comment = "%d held" % len(held)
        """,
    )
    site.hook(
        "meter",
        "event=exechost_periodic,freq=1",
        """
        here = pbs.get_local_nodename()
        ncpus = pbs.server().vnode(here).resources_available.ncpus
        pbs.event().vnode_list[here].resources_available["widgets"] = ncpus + 1
        pbs.event().vnode_list[here].pcpus = 77
        for job in pbs.event().job_list.values():
            job.resources_used["widgets"] = 7
        """,
    )
    until(lambda: site.node("node2").get("comment") == "1 held")
    ncpus = int(site.node("node2")["resources_available.ncpus"])
    until(lambda: site.node("node2").get("resources_available.widgets") == str(ncpus + 1))
    assert site.node("node2")["pcpus"] == "77"
    until(lambda: cluster.job(running).get("resources_used.widgets") == "7")


def test_hooks_are_stored_and_reach_a_mom_that_was_down(site, cluster):
    cluster.kill("node2")
    site.hook("tracer", "event=exechost_startup", TRACER)
    cluster.restart("server")
    site.saw("exechost_startup - node2")


def test_a_failing_hook_takes_its_node_offline_until_it_works_again(site, cluster):
    site.hook(
        "check",
        'event="execjob_begin,exechost_startup",fail_action="offline_vnodes,clear_vnodes_upon_recovery"',
        "assert pbs.event().type == pbs.EXECHOST_STARTUP or pbs.get_local_nodename() != 'node1'",
    )
    assert cluster.wait_for(site.submit())["exec_vnode"] == "(node2:ncpus=1)"
    node = site.node("node1")
    assert (node["state"], node["comment"]) == ("offline", "offlined by hook 'check' due to hook error")
    assert "AssertionError" in cluster.log("node1")
    os.kill(cluster.pid("node1"), signal.SIGHUP)
    until(lambda: site.node("node1")["state"] == "free")


def test_a_node_is_provisioned_before_the_job_starts(site, cluster):
    site.hook(
        "image",
        "event=provision",
        """
        e = pbs.event()
        print("provision", e.vnode, e.aoe, file=open(TRACE, "a"))
        e.reject("no such image") if e.aoe == "broken" else e.accept(int(e.aoe == "app"))
        """,
    )
    site.set(
        protocol.OBJECT_NODE, "node2", provision_enable="true", **{"resources_available.aoe": "app,os,broken"}
    )
    torn = cluster.wait_for(site.submit(l_select="ncpus=0:aoe=app+ncpus=1:aoe=os"), "H")
    assert "node2 cannot have two images at once" in torn["comment"]
    site.hook("watch", "event=runjob", "print(pbs.event().job.exec_vnode, file=open(TRACE, 'a'))")
    for _ in range(2):
        job = cluster.wait_for(site.submit(f"echo ran >> {site.trace}", l_select="aoe=app"))
    assert site.lines() == ["(node2:aoe=app:ncpus=1)", "provision node2 app", "ran", "(node2:ncpus=1)", "ran"]
    assert job["Exit_status"] == "0" and site.node("node2")["current_aoe"] == "app"

    rebooting = site.submit(l_select="aoe=os")
    site.saw("provision node2 os")
    assert cluster.job(rebooting)["substate"] == "71"
    cluster.restart("node2")
    assert cluster.wait_for(rebooting)["Exit_status"] == "0"

    broken = site.submit(l_select="aoe=broken")
    until(lambda: site.node("node2")["state"] == "offline")
    assert "no such image" in site.node("node2")["comment"] and "current_aoe" not in site.node("node2")
    cluster.wait_for(broken, "Q")


def test_status_and_running_jobs_do_not_wait_for_a_hook(site, cluster):
    held = site.submit(Hold_Types="u")
    site.hook(
        "slow",
        "event=queuejob",
        "print('in', file=open(TRACE, 'a'))\nwhile os.path.getsize(TRACE): time.sleep(0.02)",
    )
    with subprocess.Popen(["qsub", "-zh", "--", "/bin/true"], env=cluster.env) as qsub:
        try:
            site.saw("in")
            site.client.release_job(held)
            assert cluster.wait_for(held)["Exit_status"] == "0"
            assert qsub.poll() is None
        finally:
            site.trace.write_text("")
    assert qsub.returncode == 0


def test_log_only_and_the_list_of_hooks(site, cluster):
    site.hook("strict", "event=queuejob,log_only=true", "pbs.event().reject('too big')")
    site.submit(Hold_Types="u")
    assert "queuejob hook 'strict' (log only) rejected: too big" in cluster.log("server")
    site.set(protocol.OBJECT_HOOK, "strict", log_only="false")
    with pytest.raises(PbsError, match="too big"):
        site.submit()
    row = cluster.run("pbspy", "hook", "list").stdout.splitlines()[1].split()
    assert row[:7] == ["strict", "script", "on", "queuejob", "2", "2", "0"] and float(row[7]) > 0


@pytest.fixture
def plugins(site, cluster):
    folder = cluster.home / "server_priv/plugins"

    def reload(files):
        for path in folder.iterdir():
            path.unlink()
        for name, text in files.items():
            (folder / name).write_text(text)
        os.kill(cluster.pid("server"), signal.SIGHUP)

        def names():
            report = json.loads(site.client.call("hooks"))
            return {hook["name"] for hook in report["hooks"]} | report["problems"].keys()

        until(lambda: names() == {name.partition(".")[0] for name in files})

    yield reload
    reload({})


def test_plugins_are_read_on_sighup_and_reach_the_nodes(site, cluster, plugins):
    plugins(
        {
            "walltime_rules.toml": 'default = "10m"',
            "scratch.toml": f'folder = "{cluster.work}/scratch"',
            "bad.py": "(",
        }
    )
    job = site.submit("cd $SCRATCH && pwd")
    assert cluster.output(job) == f"{cluster.work}/scratch/{job}.1\n"
    assert cluster.job(job)["Resource_List.walltime"] == "00:10:00"
    until(lambda: not os.listdir(cluster.work / "scratch"))
    assert any("SyntaxError" in problem for problem in json.loads(site.client.call("health"))["problems"])


def test_a_sick_node_returns_and_a_stopped_one_is_woken_for_a_job(site, cluster, plugins):
    (sick := cluster.work / "node1.sick").touch()
    site.set(protocol.OBJECT_NODE, "node2", poweroff_eligible="true")
    flag = cluster.work / "{node}.sick"
    often = "[hook]\nfreq = 1"
    commands = "".join(
        f'{verb} = ["sh", "-c", "echo {verb} {{node}} >> {site.trace}"]\n' for verb in ("stop", "start")
    )
    plugins(
        {
            "node_health.toml": f'commands.disk = ["test", "!", "-e", "{flag}"]\n{often}',
            "power_saving.toml": f"{commands}idle = 0\n{often}",
        }
    )
    until(lambda: site.node("node1").get("comment") == "health check: disk: exit status 1")
    until(lambda: site.node("node2").get("comment") == "power saving: stopped")
    assert cluster.wait_for(site.submit())["exec_vnode"] == "(node2:ncpus=1)"
    assert site.lines()[:2] == ["stop node2", "start node2"]
    sick.unlink()
    until(lambda: site.node("node1")["state"] == "free")


def test_a_hook_may_run_as_the_owner_of_the_job(site, cluster):
    if os.geteuid() != 0:
        unavailable("only root can run a job for another account")
    body = """
        config = open(pbs.hook_config_filename).read()
        print(pbs.event().hook_name, os.getuid(), 0 in os.getgroups(), config, file=open(TRACE, "a"))
        """
    (cluster.work / "conf").write_text("secret")
    for name, attributes in ("as_user", "user=pbsuser"), ("as_root", "order=2"):
        site.hook(name, f"event=execjob_prologue,{attributes}", body)
        cluster.qmgr(f"import hook {name} application/x-config default conf")
    owner = pwd.getpwnam("nobody")
    # Only root may be able to run this Python, so a fork of the test submits as the other account.
    if (pid := os.fork()) == 0:
        try:
            os.setuid(owner.pw_uid)
            attributes = {
                "Shell_Path_List": "/bin/sh",
                "init_work_dir": "/",
                "Keep_Files": "n",
            }
            cluster.connect().submit(attributes | {"Output_Path": "/dev/null", "Join_Path": "oe"}, b"true")
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    site.saw("as_root 0 ")
    assert site.lines()[0] == f"as_user {owner.pw_uid} False secret"


def test_a_bad_import_names_the_line_and_keeps_the_old_script(site, cluster):
    site.hook("kept", "event=queuejob", "pbs.event().reject('old')")
    (cluster.work / "bad.py").write_text("import pbs\nprint 'python 2'\n")
    (cluster.work / "bad.json").write_text('{\n"a": 1,\n}')
    for kind, file, cause in (
        ("python", "bad.py", "line 2: Missing parentheses"),
        ("config", "bad.json", "line "),
    ):
        assert (
            cause
            in cluster.run(
                "qmgr", "-c", f"import hook kept application/x-{kind} default {file}", check=False
            ).stderr
        )
    outside = {
        "content-type": "application/x-python",
        "content-encoding": "default",
        "output-file": "../../pbspy.db",
    }
    with pytest.raises(PbsError, match="bare name"):
        site.client.manage(protocol.VERB_EXPORT, protocol.OBJECT_HOOK, "kept", outside)
    with pytest.raises(PbsError, match="old"):
        site.submit()


def test_modifyvnode_tells_when_jobs_fill_and_leave_a_node(site, cluster):
    site.hook(
        "states",
        "event=modifyvnode",
        """
        e = pbs.event()
        print(e.vnode, *e.vnode_o.extract_state_strs(), *e.vnode.extract_state_strs(), file=open(TRACE, "a"))
        """,
    )
    cluster.wait_for(
        site.submit(l_select=f"host=node2:ncpus={site.node('node2')['resources_available.ncpus']}")
    )
    site.saw("node2 ND_STATE_JOBBUSY")
    assert site.lines() == ["node2 ND_STATE_FREE ND_STATE_JOBBUSY", "node2 ND_STATE_JOBBUSY ND_STATE_FREE"]


def test_a_node_reboots_after_its_hook_has_taken_it_offline(site, cluster):
    site.hook(
        "cycle",
        "event=execjob_prologue",
        f"""
        e = pbs.event()
        e.vnode_list["node2"].state = pbs.ND_OFFLINE
        pbs.reboot("PBS_CONF_FILE={cluster.home}/pbs.conf {SCRIPTS}/pbsnodes -l >> " + TRACE)
        e.reject("not reached")
        """,
    )
    assert cluster.wait_for(site.submit(l_select="host=node2"))["Exit_status"] == "0"
    site.saw("node2")
    assert site.lines()[0].split() == ["node2", "offline"]


def test_no_job_starts_on_a_node_whose_provisioning_outlives_its_job(site, cluster):
    site.hook(
        "image",
        "event=provision",
        """
        print("begun", file=open(TRACE, "a"), flush=True)
        while os.path.getsize(TRACE): time.sleep(0.02)
        pbs.event().accept(1)
        """,
    )
    site.set(protocol.OBJECT_NODE, "node2", provision_enable="true", **{"resources_available.aoe": "slow"})
    first = site.submit(l_select="aoe=slow")
    site.saw("begun")
    second = site.submit(l_select="host=node2")
    site.client.delete_jobs([first])
    until(lambda: site.node("node2").get("comment") == "being provisioned with slow")
    cluster.restart("server")
    until(lambda: len(site.lines()) == 2)
    assert cluster.job(second)["job_state"] == "Q"
    site.trace.write_text("")
    assert cluster.wait_for(second)["Exit_status"] == "0"
    assert site.node("node2")["current_aoe"] == "slow" and "comment" not in site.node("node2")


def test_a_job_suspended_for_qrun_does_not_resume_while_the_runjob_hooks_run(site, cluster):
    whole = f"host=node2:ncpus={site.node('node2')['resources_available.ncpus']}"
    running = site.submit("sleep 600", l_select=whole)
    until(lambda: cluster.job(running)["substate"] == "42")
    waiting = site.submit("sleep 600", l_select=whole)
    site.hook("dawdle", "event=runjob", "time.sleep(0.5)")
    site.client.run_job(waiting)
    assert [cluster.job(job)["job_state"] for job in (running, waiting)] == ["S", "R"]


# It logs each event of a job's first run, and does what the job's name says: WHERE-EVENT-ANSWER.
PROBE = """
e = pbs.event()
name = pbs.REVERSE_HOOK_EVENT[e.type].removeprefix("HOOK_EVENT_EXECJOB_").lower()
where = "first" if e.job.in_ms_mom() else "sister"
if e.job.run_count == 1:
    print(e.job.id, where, name, file=open(TRACE, "a"), flush=True)
    *moment, answer = str(e.job.Job_Name).split("-")
    if moment == [where, name]:
        assert answer != "raise"
        if answer != "reject":
            getattr(e.job, answer)()
        e.reject("not this time")
"""
ORDINARY = "begin prologue launch epilogue end", "begin prologue preterm epilogue end"
FAILED_LATE = "begin prologue abort epilogue end", "begin prologue abort end"
FAILED_LAST = "begin prologue launch abort epilogue end", "begin prologue abort end"
# The first run's record and status, as on OpenPBS, and the events of the first node and the sister.
REFUSALS = {
    "none": ("E", 0, *ORDINARY),
    "first-begin-reject": ("R", -3, "begin abort end", ""),
    "first-begin-delete": ("E", -19, "begin abort end", ""),
    "sister-begin-reject": ("R", -3, "begin abort epilogue end", "begin abort end"),
    "sister-begin-delete": ("E", -17, "begin abort epilogue end", "begin abort end"),
    "first-prologue-reject": ("R", -16, *FAILED_LATE),
    "first-prologue-raise": ("R", -22, *FAILED_LATE),
    "first-launch-reject": ("E", -17, *FAILED_LAST),
    "first-launch-rerun": ("R", -16, *FAILED_LAST),
    "first-epilogue-reject": ("E", -19, *ORDINARY),
    "first-epilogue-raise": ("E", 0, *ORDINARY),
    "first-epilogue-rerun": ("R", -18, *ORDINARY),
    "sister-epilogue-delete": ("E", -19, *ORDINARY),
    "sister-epilogue-rerun": ("R", -18, *ORDINARY),
}


def test_the_events_and_the_status_after_each_refusal(site, cluster):
    events = "begin prologue launch preterm abort epilogue end".split()  # noqa: SIM905
    site.hook("probe", f'event="{",".join(f"execjob_{name}" for name in events)}"', PROBE)
    for name, (kind, status, on_first, on_sister) in REFUSALS.items():
        job = site.submit(Job_Name=name, l_select="1:host=node1+1:host=node2")
        cluster.wait_for(job)
        site.saw(f"{job} first end", *([f"{job} sister end"] if on_sister else []))
        seen = [line.split()[1:] for line in site.lines() if line.startswith(job)]
        assert seen[0] == ["first", "begin"], name
        assert " ".join(event for where, event in seen if where == "first") == on_first, name
        assert " ".join(event for where, event in seen if where == "sister") == on_sister, name
        if (on_first, on_sister) == ORDINARY:
            assert [where for where, event in seen if event == "epilogue"] == ["sister", "first"], name

        def ends(job=job):
            text = "".join(path.read_text() for path in sorted(cluster.home.glob("server_priv/accounting/*")))
            return re.findall(rf";([RE]);{re.escape(job)};.*Exit_status=(-?\d+)", text)

        assert until(ends)[0] == (kind, str(status)), name


def test_a_job_is_exiting_until_its_end_hook_is_done(site, cluster):
    body = """
        print("in", pbs.server().job(pbs.event().job.id).job_state, file=open(TRACE, "a"), flush=True)
        while os.path.getsize(TRACE): time.sleep(0.02)
        """
    site.hook("slow", "event=execjob_end", body)
    job = site.submit(l_select="host=node1")
    site.saw("in 5")
    assert cluster.job(job)["job_state"] == "E" and site.node("node1")["resources_assigned.ncpus"] == "1"
    site.trace.write_text("")
    assert cluster.wait_for(job)["Exit_status"] == "0"


def test_a_sister_ends_one_job_before_it_begins_the_next(site, cluster):
    body = """
        e = pbs.event()
        if not e.job.in_ms_mom():
            time.sleep(0.5 if e.type == pbs.EXECJOB_END else 0)
            print("end" if e.type == pbs.EXECJOB_END else "begin", file=open(TRACE, "a"))
        """
    site.hook("slow", 'event="execjob_begin,execjob_end"', body)
    for _ in range(2):
        site.submit(l_select="host=node1+host=node2", l_place="excl")
    until(lambda: len(site.lines()) == 4)
    assert site.lines() == ["begin", "end", "begin", "end"]


def test_jobobit_sees_the_run_that_has_ended_even_if_another_follows(site, cluster):
    body = "j = pbs.event().job\nprint(j.substate, j.Exit_status, j.exec_vnode, file=open(TRACE, 'a'))"
    site.hook("bill", "event=jobobit", body)
    site.hook("again", "event=execjob_epilogue", "j = pbs.event().job\nif j.run_count == 1: j.rerun()")
    site.client.delete_jobs([site.submit(Hold_Types="u", array_indices_submitted="1-2")])
    site.submit(l_select="vnode=node1")
    site.saw("53")
    assert site.lines() == ["63 -18 (node1:ncpus=1)", "53 0 (node1:ncpus=1)"]


def test_postqueuejob_runs_in_each_queue_and_before_any_start(site, cluster):
    cluster.qmgr(
        "create queue small queue_type=e,enabled=true,started=true,resources_max.ncpus=1",
        'create queue lobby queue_type=r,enabled=true,started=true,route_destinations="small,workq"',
    )
    body = """
        time.sleep(0.3)
        print(pbs.server().job(pbs.event().job.id).queue, file=open(TRACE, "a"))
        if pbs.event().job.queue.name == "lobby":
            pbs.event().job.Resource_List["ncpus"] = 2
        else:
            pbs.event().job.Hold_Types = pbs.hold_types("s")
        if pbs.event().job.queue.name == "other":
            pbs.event().job.project = "dropped"
            pbs.event().reject()
        """
    site.hook("vet", "event=postqueuejob", body)
    job = cluster.run("qsub", "-q", "lobby", "--", "/bin/true").stdout.strip()
    assert "run_count" not in cluster.wait_for(job, "H")
    site.client.move_job(job, "other")
    site.saw("other")
    assert site.lines() == ["lobby", "workq", "other"]
    site.client.move_job(job, "workq")
    until(lambda: len(site.lines()) == 4)
    assert cluster.job(job)["project"] != "dropped"


def test_postqueuejob_runs_again_if_the_server_dies_first(site, cluster):
    body = """
        is_first_try = not os.path.getsize(TRACE)
        print("asked", file=open(TRACE, "a"), flush=True)
        time.sleep(600 if is_first_try else 0)
        pbs.event().job.project = "vetted"
        """
    job = site.submit(Hold_Types="u")
    site.hook("vet", "event=postqueuejob", body)
    site.client.move_job(job, "other")
    site.saw("asked")
    cluster.restart("server")
    until(lambda: cluster.job(job)["project"] == "vetted")
    assert site.lines() == ["asked", "asked"]


def test_a_management_hook_hears_of_its_import_before_it_is_deleted(site, cluster):
    (cluster.work / "brief.py").write_text(f"print('heard', file=open({str(site.trace)!r}, 'a'), flush=True)")
    cluster.qmgr(
        "create hook brief event=management",
        "import hook brief application/x-python default brief.py",
        "delete hook brief",
    )
    site.saw("heard")


def test_a_management_hook_can_tell_an_unset_value_from_an_empty_one(site, cluster):
    site.hook("audit", "event=management", "print(*pbs.event().management.attribs, file=open(TRACE, 'a'))")
    cluster.qmgr("unset queue other Priority")
    site.saw("name=Priority:resource=None:value=:op=1:")


def test_a_preresume_hook_may_keep_a_job_suspended(site, cluster):
    body = """
        is_first_try = not os.path.getsize(TRACE)
        print("asked", file=open(TRACE, "a"), flush=True)
        if is_first_try:
            pbs.event().reject("not yet")
        """
    site.hook("gate", "event=execjob_preresume", body)
    job = site.submit("exec sleep 600")
    stat = Path(f"/proc/{until(lambda: cluster.job(job).get('session_id'))}/stat")
    site.client.signal_job(job, "suspend")
    until(lambda: ") T " in stat.read_text())
    site.client.signal_job(job, "resume")
    site.saw("asked")
    cluster.wait_for(job, "S")
    assert ") T " in stat.read_text() and site.lines() == ["asked"]
    site.client.signal_job(job, "resume")
    until(lambda: ") T " not in stat.read_text())
    assert cluster.job(job)["job_state"] == "R"
    told = re.findall(rf";{job};signal job with (\w+)", cluster.log("node1") + cluster.log("node2"))
    assert told[:2] == ["suspend", "resume"]


def test_a_moms_hook_defines_the_resources_that_it_sets(site, cluster):
    body = """
        available = pbs.event().vnode_list[pbs.get_local_nodename()].resources_available
        available["disks"], available["fast"], available["room"] = 7, True, pbs.size("2gb")
        available["vendor"] = "acme"
        """
    site.hook("survey", "event=exechost_periodic", body)
    until(lambda: all(site.node(name).get("resources_available.disks") == "7" for name in ("node1", "node2")))
    printed = cluster.run("qmgr", "-c", "print resource @default").stdout
    for name, kind in ("disks", "long"), ("fast", "boolean"), ("room", "size"), ("vendor", "string"):
        assert f"resource {name} type = {kind}\nset resource {name} flag = hm" in printed


def test_hooks_replace_the_moms_scripts_and_may_set_torques_variables(site, cluster):
    scripts = [cluster.home / "mom_priv" / name for name in ("prologue", "epilogue")]
    for script in scripts:
        script.write_text(f"#!/bin/sh\necho {script.name} >> {site.trace}\n")
        script.chmod(0o755)
    site.hook("cores", "event=execjob_begin", "pbs.event().job.Variable_List['PBS_NUM_PPN'] = 9")
    site.hook("instead", "event=execjob_prologue", "print('hook', file=open(TRACE, 'a'))")
    of_another_job = "PBS_JOBID=1.old,PBS_NP=5,PBS_NUM_PPN=5"
    try:
        job = site.submit("echo $PBS_NP $PBS_NUM_PPN", l_select="host=node1", Variable_List=of_another_job)
        assert cluster.output(job) == "1 9\n"
    finally:
        for script in scripts:
            script.unlink()
    assert site.lines() == ["hook", "epilogue"]


def test_a_flag_in_resources_used_is_the_first_nodes(site, cluster):
    cluster.qmgr("create resource leads type=boolean")
    site.hook("mark", "event=execjob_epilogue", "j = pbs.event().job\nj.resources_used.leads = j.in_ms_mom()")
    assert cluster.wait_for(site.submit(l_select="2", l_place="scatter"))["resources_used.leads"] == "True"


def test_pbs_cgroups_is_read_and_never_run(site, cluster):
    memory = {"enabled": True, "reserve_amount": f"{machine.memory() - (1 << 30)}b", "soft_limit": True}
    (cluster.work / "cgroups.json").write_text(json.dumps({"cgroup": {"memory": memory}}))
    (cluster.work / "cgroups.py").write_text("import pbs\npbs.event().reject('it was run')\n")
    whole = site.node("node1")["resources_available.mem"]
    site.hooks.append("pbs_cgroups")
    cluster.qmgr(
        "import hook pbs_cgroups application/x-config default cgroups.json",
        "import hook pbs_cgroups application/x-python default cgroups.py",
        "set hook pbs_cgroups enabled=true",
    )
    until(lambda: site.node("node1")["resources_available.mem"] == "1048576kb")
    assert "have no effect: cgroup.memory.soft_limit" in cluster.run("pbspy", "status", check=False).stdout
    assert cluster.wait_for(site.submit())["Exit_status"] == "0"
    cluster.qmgr("set hook pbs_cgroups enabled=false")
    until(lambda: site.node("node1")["resources_available.mem"] == whole)
