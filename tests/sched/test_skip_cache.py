"""Shapes that cannot start get no turn. A twin site, where a policy promises nothing, gives each its turn."""

import random
import re
from datetime import datetime
from importlib.metadata import entry_points

import pytest

from pbspy.model.decisions import Explain, Preempt, Resume, StartJob
from pbspy.sched.api import Exclusion, Refusal, hookimpl
from pbspy.sched.testing import NOON, Site

INSTALLED = {point.name: point.load() for point in entry_points(group="pbspy")}
CONFIGS = [
    "",
    "fair_share: true",
    "round_robin: true\nstrict_ordering: true",
    "fair_share: true\nstrict_ordering: true",
    "strict_ordering: true\nbackfill_policy: shortest",
    "strict_ordering: true\nbackfill_policy: conservative",
]


def counter(steady):
    class Counter:
        turns = 0

        @hookimpl
        def steady(self):
            return steady

        @hookimpl
        def exclude_nodes(self):
            Counter.turns += 1

    return Counter


def twin(folder, config, steady):
    folder.mkdir()
    period = (f"{datetime.fromtimestamp(NOON + later):%m/%d/%Y %H:%M}" for later in (600, 660))
    (folder / "dedicated_time").write_text(" ".join(period))
    policy = counter(steady)
    site = Site(0, config, {**INSTALLED, "counter": policy}, folder)
    site.core.view.folder = None  # no usage file
    site.resource("seats", "long", "q")
    site.resource("rack", "string", "h")
    site.queue("express", priority=200)
    site.queue("long")
    site.set_server(resources_available={"seats": 4}, backfill_depth=2)
    for number in range(5):
        site.node(f"n{number}", ncpus=8, mem="16gb", rack=f"r{number % 2}")
    return site, policy


def random_job(rng):
    select = f"{rng.choice([1, 1, 1, 2, 3])}:ncpus={rng.choice([1, 2, 4, 8])}:mem={rng.randrange(1, 18)}gb"
    job = {
        "select": select + rng.choice([""] * 8 + [":rack=r1", "+1:ncpus=3"]),
        "place": rng.choice(["free"] * 5 + ["scatter", "pack", "free:excl", "free:group=rack"]),
        "queue": rng.choice(["workq"] * 12 + ["long"] * 3 + ["express"]),
        "user": rng.choice("abc"),
        "walltime": rng.choice([20, 50, 100, 200]),
        "seats": rng.choice([0, 0, 0, 3]),
    }
    extras = {"soft_walltime": 15}, {"min_walltime": 9}, {"indices": "1-3", "max_run_subjobs": 1}
    return job | rng.choice([*extras, {"indices": "1-2"}, *[{}] * 12])


def happen(site, rng):
    """One random event. Whether it freed resources."""
    waiting = [job.id for job in site.jobs.values() if job.state == "Q"]
    running = site.running()
    site.now += rng.randint(0, 14)
    over = [job for job in running if job.run.stopping or job.run.started + job.walltime <= site.now]
    for job in over:
        site.let_go(job.id) if job.run.stopping else site.finish(job.id)
    match rng.randrange(30):
        case 0:
            site.node(rng.choice(list(site.nodes)), offline=rng.random() < 0.3)
        case 1:
            site.set_server(max_run_res={"ncpus": {"u:PBS_GENERIC": rng.choice([8, 16, 40])}})
        case 2:
            site.queue("long", started=rng.random() < 0.7, backfill_depth=rng.choice([None, None, 0, 1]))
        case 3:
            site.node("n0", max_user_run=rng.choice([None, None, None, 1]))
        case 4:
            site.set_scheduler(preempt_order=rng.choice("SR"))
        case 5 | 6 if waiting:
            site.finish(rng.choice(waiting))
        case 7 if waiting:
            site.alter(rng.choice(waiting), rank=-site.now)
        case 8 | 9 | 10 if running and not over:
            site.finish(rng.choice(running).id)
            return True
        case _:
            for _ in range(max(1, 15 - len(waiting)) if len(waiting) < 25 else 0):
                site.submit(**random_job(rng))
    return False


def acts(site):
    return [decision for decision in site.decisions if not isinstance(decision, Explain)]


def comments(site):
    return {job.id: site.comment(job.id) for job in site.jobs.values() if job.state == "Q"}


def cause(comment):
    """A comment on lack of room says what was free at some moment since resources last came free."""
    lack = "Insufficient|No available|Not enough free|Placement set|Job would conflict|Node has reached"
    return re.sub(f"(?<=Not Running: )({lack}).*", "no room", comment or "")


@pytest.mark.parametrize("seed", range(len(CONFIGS)))
def test_decisions_and_comments_are_those_of_giving_every_shape_its_turn(seed, tmp_path):
    config = CONFIGS[seed % len(CONFIGS)]
    (quick, few), (slow, many) = (twin(tmp_path / str(steady), config, steady) for steady in (True, False))
    for step in range(110):
        for site in quick, slow:
            site.decisions.clear()
            freed = happen(site, random.Random(1000 * seed + step))
            site.cycle()
            # A cycle with no news, for jobs whose turn came before a start that reached their limit.
            site.node("n1")
            site.cycle()
        assert acts(quick) == acts(slow)
        ours, theirs = comments(quick), comments(slow)
        assert {id: cause(ours[id]) for id in ours} == {id: cause(theirs[id]) for id in theirs}
        if freed and not any(isinstance(each, StartJob | Preempt | Resume) for each in slow.decisions):
            assert ours == theirs
    assert quick.core.problems == ()
    assert few.turns < many.turns


def test_an_arrival_or_an_end_gives_no_turn_to_jobs_that_still_cannot_start():
    policy = counter(steady=True)
    site = Site(1, policies={**INSTALLED, "counter": policy})
    site.submit("1:ncpus=1:mem=5gb")
    small = site.submit("1:ncpus=1:mem=1gb")
    large = [site.submit(f"1:ncpus=1:mem={4000 + more}mb") for more in range(50)]
    assert site.comment(large[0]).endswith("mem (R: 4000mb A: 2gb T: 8gb)")
    policy.turns = 0
    site.submit("1:ncpus=1:mem=7gb")
    site.finish(small)
    assert site.comment(large[0]).endswith("mem (R: 4000mb A: 3gb T: 8gb)")
    assert policy.turns == 1


@pytest.mark.parametrize("hook", ["admit", "exclude_nodes"])
def test_a_policy_that_promises_nothing_is_asked_in_every_cycle(hook):
    def closed_at_first(self, cluster):
        if cluster.now >= NOON + 60:
            return None
        return Refusal("closed") if hook == "admit" else Exclusion(cluster.nodes, "closed")

    site = Site(1, policies={"closed": type("Closed", (), {hook: hookimpl(closed_at_first)})})
    job = site.submit()
    assert site.comment(job) == "Not Running: closed"
    site.advance(site.server.scheduler_iteration)
    assert site.states(job) == "R"
