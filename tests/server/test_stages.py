"""The tables of stages hold every step that the rules take and no other, and docs/life.md draws them."""

import ast
import random
import re
from contextlib import suppress
from itertools import product
from pathlib import Path

import pytest

import pbspy.server.core
from pbspy.ifl.errors import PbsError
from pbspy.model.decisions import Preempt, Resume
from pbspy.model.record import replace
from pbspy.model.run import Exit, Phase, Usage
from pbspy.model.stages.job import with_run
from pbspy.model.stages.run import run_stage, with_phase
from pbspy.server.core.jobs import alter, delete
from pbspy.server.core.runs import decisions, progress, provisioning, release
from tests.server.reservations import scheduled
from tests.server.reservations.scheduled import HOUR
from tests.server.sim import ALICE, ROOT, Site
from tests.server.transitions import legal_steps

REPOSITORY = Path(__file__).parents[2]
MANUAL = (REPOSITORY / "docs/life.md").read_text()
STATUSES = (0, 1, None, Exit.RETRY, Exit.NODE_LOST, Exit.HOOK_DELETE, Exit.HOOK_RERUN, Exit.OVER_MEM)


def _submit(site, rng):
    select = rng.choice(["1:ncpus=1", "2:ncpus=1", "2:ncpus=1", "1:aoe=new", "2:aoe=new"])
    extra = rng.choice(
        [
            "Rerunable=y",
            "Rerunable=y",
            "Rerunable=n",
            "Hold_Types=u",
            f"Execution_Time={site.now + 10}",
            "array_indices_submitted=1-2",
        ]
    )
    site.submit(f"Resource_List.select={select}", "Resource_List.cput=60", extra)


def _while_waiting(site, rng, job):
    target = job.subjob_id(rng.randint(1, 2)) if job.array else job.id
    return [
        (8, lambda: site.start(target, settle=False)),
        (1, lambda: site.apply(alter.hold, ALICE, job.id, "u")),
        (2, lambda: site.apply(alter.hold, ROOT, job.id, "us", release=True)),
        (1, lambda: site.alter(job.id, f"Execution_Time={site.now + 10}")),
        (2, lambda: site.advance(2000)),
        (1, lambda: site.apply(delete.delete, ALICE, job.id)),
    ]


def _while_running(site, rng, job):
    mom = site.moms[rng.choice(list(job.run.phases))]
    force = rng.random() < 0.2

    def report(phase, **facts):
        if job.run_id in mom.runs:
            mom.report(job.run_id, phase, **facts)

    def end():
        report(Phase.EXITED, exit_status=rng.choice(STATUSES), stagein_failed=rng.random() < 0.2)

    def begin_and_end():
        """Too quickly for a report in between."""
        while mom.inbox:
            mom.obey(mom.inbox.popleft())
        mom.outbox.clear()
        end()
        mom.connect()

    def lose_node():
        mom.reboot(keep_spool=rng.random() < 0.5)
        site.advance(rng.choice([0, 20, 400]))
        mom.connect()

    return [
        (16, mom.step),
        (3, lambda: site.apply(provisioning.go_on, job.run_id)),
        (1, lambda: site.apply(provisioning.give_up, job.run_id, "it broke", hold=force)),
        (3, end),
        (2, begin_and_end),
        (1, lambda: report(Phase.RUNNING, usage=Usage(cput=40))),
        (1, mom.connect),
        (1, lose_node),
        (3, lambda: site.apply(decisions.interrupt, Preempt(job.id, job.attempts, "suspend"))),
        (2, lambda: site.apply(decisions.interrupt, Resume(job.id, job.attempts))),
        (1, lambda: site.signal(job.id, rng.choice(["suspend", "resume", "admin-suspend", "admin-resume"]))),
        (2, lambda: site.apply(progress.rerun, ROOT, job.id, force=force)),
        (1, lambda: site.apply(delete.delete, ALICE, job.id, force=force)),
        (1, lambda: site.apply(alter.hold, ALICE, job.id, "u")),
        (2, lambda: site.alter(job.id, f"Execution_Time={site.now + 10}")),
        (1, lambda: site.apply(release.release, ALICE, job.id, [])),
    ]


def take_a_step(site, rng):
    """One job at a time, so that much happens to each."""
    if not site.state.jobs:
        _submit(site, rng)
        return
    job = rng.choice(list(site.state.jobs.values()))
    choices = _while_running(site, rng, job) if job.run else _while_waiting(site, rng, job)
    weights, actions = zip(*choices, strict=True)
    with suppress(PbsError):
        rng.choices(actions, weights)[0]()


def _steps_of(life, taken):
    return {(before, after) for each, before, after in taken if each == life}


def test_every_step_of_a_job_and_of_a_run_is_taken():
    rng, taken = random.Random(0), set()
    for _ in range(100):
        site = Site()
        for _ in range(200):
            take_a_step(site, rng)
        site.check()
        taken |= site.steps_taken
    assert _steps_of("job", taken) == legal_steps("job")
    assert _steps_of("run", taken) == legal_steps("run")


def test_every_step_of_a_reservation_is_taken():
    site = scheduled.Site()
    site.reserve(start=60, duration=HOUR, select="9:ncpus=4")
    site.rdel(site.reserve(start=60, duration=HOUR))
    site.reserve(start=60, duration=60, rule="FREQ=HOURLY;COUNT=2", zone="UTC")
    for seconds in 60, 60, HOUR - 60, 60:
        site.wait(seconds)
    assert _steps_of("reservation", site.steps_taken) == legal_steps("reservation")


def test_the_fixture_fails_at_an_illegal_step():
    site = Site()
    job = site.submit()
    site.start(job)
    running = site.job(job)
    site.apply(delete.delete, ALICE, job)
    with pytest.raises(AssertionError, match="went from E to R"):
        site.apply(lambda txn: txn.put(running))


def test_the_fixture_fails_at_a_state_that_is_not_the_runs():
    site = Site()
    job = site.submit()
    site.start(job, settle=False)
    starting = site.job(job)
    running = with_run(starting, with_phase(starting.run, "n1", Phase.RUNNING), site.now)
    with pytest.raises(AssertionError, match="does not show its run's stage"):
        site.apply(lambda txn: txn.put(replace(running, substate=starting.substate)))


def test_rules_set_a_stage_only_through_the_stage_modules():
    fields = {"state", "substate", "phases", "provisioning", "launched", "stopping", "holds_nodes"}
    fields |= {"suspended_by", "phase"}
    rules = Path(pbspy.server.core.__file__).parent
    found = [
        f"{path.name}:{call.lineno} sets {keyword.arg}"
        for path in rules.rglob("*.py")
        for call in ast.walk(ast.parse(path.read_text()))
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(("replace", "save", "finish"))
        for keyword in call.keywords
        if keyword.arg in fields
    ]
    assert found == []


def _section(title):
    return MANUAL.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def _rows(text, first_heading):
    table = text.partition(f"\n| {first_heading} |")[2].partition("\n\n")[0]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def _named_steps(life):
    return {
        ("new" if before is None else before.upper(), after.upper()) for before, after in legal_steps(life)
    }


@pytest.mark.parametrize("life", ["job", "run", "reservation"])
def test_the_manual_draws_the_table(life):
    drawing = _section(f"A {life}").partition("```mermaid")[2].partition("```")[0]
    drawn = set()
    for tails, heads in re.findall(r"(.+) (?:-->|==>|-\.->) (.+)", re.sub(r"\(\(.*?\)\)", "", drawing)):
        drawn.update(product(re.findall(r"\w+", tails), re.findall(r"\w+", heads)))
    assert drawn == _named_steps(life)


@pytest.mark.parametrize("life", ["job", "run", "reservation"])
def test_the_manual_names_a_file_for_each_step(life):
    listed = set()
    for befores, afters, _, where in _rows(_section(f"A {life}"), "From"):
        assert where.endswith(".py")
        listed.update(product(re.findall(r"\w+", befores), re.findall(r"\w+", afters)))
    assert {(before, after) for before, after in listed if before != after} == _named_steps(life)


def test_the_files_and_functions_that_the_manual_names_exist():
    named = re.findall(r"(?:`(\w+)`\s+in\s+)?`([\w/]+\.py)`", MANUAL)
    assert named
    for function, path in named:
        source = (REPOSITORY / path).read_text()
        assert not function or f"\ndef {function}(" in source, f"{path} has no {function}"


def test_a_job_goes_the_usual_way_of_the_manual(site):
    job, seen = site.submit("Resource_List.select=2:ncpus=1"), []

    def look():
        now = site.job(job)
        stage = "OVER" if now.finished else run_stage(now.run).name if now.run else ""
        if not seen or seen[-1][:3] != [now.state, str(now.substate), stage]:
            record = site.kinds(job).removeprefix("".join(row[3] for row in seen))
            seen.append([now.state, str(now.substate), stage, record])

    def watch():
        look()
        while any(mom.step() for mom in site.moms.values()):
            look()

    look()
    site.start(job, settle=False)
    watch()
    site.exit(job, settle=False)
    watch()
    assert seen == [[*row[:3], row[4]] for row in _rows(_section("The usual way"), "State")]
