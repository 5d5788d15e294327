"""Where the site's hooks are called in a run's life, and what their verdicts do."""

import subprocess
import sys
from pathlib import Path

import pytest

from pbspy.model import orders
from pbspy.model.hook import Hook
from pbspy.model.record import replace
from pbspy.model.resources import Resource
from pbspy.model.run import Exit, Phase
from tests.support.waiting import until

NAMES = "begin prologue launch attach preterm epilogue end abort resize postsuspend preresume"
TRACER = """
import pbs
e = pbs.event()
name = next(n for n in NAMES.split() if getattr(pbs, "EXECJOB_" + n.upper()) == e.type)
with open(TRACE, "a") as trace:
    print(e.job.id, pbs.get_local_nodename(), name, file=trace)
if str(e.job.Job_Name) == "no_" + name:
    e.reject("not today")
if name in ("begin", "prologue"):
    e.job.Variable_List[name.upper()] = name
if name == "launch":
    if "forbidden" in e.argv:
        e.reject("not that")
    e.env["LAUNCH"] = name
if name == "epilogue":
    e.job.resources_used["widgets"] = 7
"""


@pytest.fixture(scope="module")
def hooked(rig):
    script = f"NAMES = {NAMES!r}\nTRACE = {str(rig.work / 'trace')!r}\n{TRACER}"
    hook = Hook(
        name="tracer", events=tuple(f"execjob_{name}" for name in NAMES.split()), script=script.encode()
    )
    rig.start_mom("n2")
    (rig.work / "trace").touch()
    for mom in rig.moms:
        rig.send(orders.Configure((hook,), (Resource("widgets", "long", "h"),)), mom)
    return rig


def trace(rig, job, mom="n1", through="end"):
    def events():
        lines = map(str.split, (rig.work / "trace").read_text().splitlines())
        return [event for *where, event in lines if where == [job.id, mom]]

    until(lambda: through in events())
    return " ".join(events())


def test_a_job_on_two_nodes(hooked):
    script = "echo $BEGIN $PROLOGUE $LAUNCH; pbs_tmrsh n2 printenv LAUNCH; pbs_tmrsh n2 echo forbidden 2>&1"
    job, report = hooked.run(script, moms=("n1", "n2"))
    assert hooked.output(job) == "begin prologue launch\nlaunch\npbs_tmrsh: rejected by a hook\n"
    assert report.usage.extra == {"widgets": 7}
    assert trace(hooked, job) == "begin prologue launch epilogue end"
    assert trace(hooked, job, "n2") == "begin prologue launch launch preterm epilogue end"


@pytest.mark.parametrize(
    ("event", "status", "events"),
    [
        ("begin", Exit.RETRY, "begin abort end"),
        ("prologue", Exit.RETRY, "begin prologue abort epilogue end"),
        ("launch", Exit.FAILED_TO_START, "begin prologue launch abort epilogue end"),
    ],
)
def test_a_rejected_run_does_not_start(hooked, event, status, events):
    job, report = hooked.run("touch ran", name=f"no_{event}")
    assert (report.exit_status, report.note) == (status, "not today")
    assert trace(hooked, job) == events
    assert not (hooked.work / "ran").exists()


def test_attach_suspension_release_and_deletion(hooked):
    job = hooked.start("exec sleep 100", moms=("n1", "n2"), name="no_attach")
    hooked.reached(job, Phase.RUNNING)
    port = (hooked.home / "n1/aux/.tm_port").read_text().strip()
    attach = [Path(sys.executable).with_name("pbs_attach"), "-m", port, "-j", job.id, "true"]
    assert "rejected by a hook" in subprocess.run(attach, capture_output=True, text=True).stderr
    changes = {
        "postsuspend": {"suspended_by": "user"},
        "preresume": {},
        "resize": {"seats": job.run.seats[:1]},
    }
    for event, change in changes.items():
        hooked.send(orders.Amend(replace(job, run=replace(job.run, **change))))
        trace(hooked, job, through=event)
    hooked.send(orders.Stop(job.run_id))
    hooked.finish(job)
    assert (
        trace(hooked, job) == "begin prologue launch attach postsuspend preresume resize preterm epilogue end"
    )


def test_a_restart_repeats_no_event(hooked):
    job = hooked.start("true")
    hooked.reached(job, Phase.EXITED)
    hooked.kill_mom()
    hooked.start_mom()
    assert hooked.finish(job).usage.extra == {"widgets": 7}
    assert trace(hooked, job) == "begin prologue launch epilogue end"
