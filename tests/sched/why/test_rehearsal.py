"""The scheduler's copy foretells what the scheduler does, and changes nothing of it."""

import random
from functools import partial

import pytest

from pbspy.model.decisions import Question, QuestionKind, StartJob
from pbspy.model.inquiry import Inquiry
from pbspy.model.record import replace
from pbspy.sched.testing import Site
from pbspy.sched.why import forecast, inquire
from pbspy.sched.why.rehearsal import CopyFailed, rehearse


def findings(site, job_id):
    answers = []
    site.cycle()
    inquire(
        site.core,
        Question(1, "why", job_id, site.jobs[job_id], Inquiry(eligible_at=site.now)),
        answers.append,
    )
    site.cycle()
    return answers[0].findings


def busy_site(seed, config):
    rng, site = random.Random(seed), Site(config=config)
    for _ in range(12):
        site.submit(f"{rng.randint(1, 3)}:ncpus={rng.randint(1, 4)}", walltime=60 * rng.randint(1, 30))
    site.cycle()
    return site


def play_out(site):
    while running := site.running():
        ends = {job.id: job.run.started + job.walltime for job in running}
        site.now = min(ends.values())
        site.finish(*(job_id for job_id, end in ends.items() if end == site.now))
        site.cycle()
    return [decision for decision in site.decisions if isinstance(decision, StartJob)]


@pytest.mark.parametrize("config", ["", "strict_ordering: true", "strict_ordering: true\nbackfill: false"])
@pytest.mark.parametrize("seed", range(2))
def test_estimates_come_true_and_asking_changes_no_decision(seed, config):
    site = busy_site(seed, config)
    waiting = [job.id for job in site.jobs.values() if job.state == "Q"]
    found = {job_id: findings(site, job_id) for job_id in waiting[::2]}
    assert [each.position for each in found.values()] == list(range(1, len(waiting) + 1, 2))
    assert all(site.comment(job_id).endswith(each.reason) for job_id, each in found.items())
    assert play_out(site) == play_out(busy_site(seed, config))
    assert {job_id: each.start for job_id, each in found.items()} == {
        j: site.jobs[j].run.started for j in found
    }


def test_a_search_that_runs_out_of_time_falls_back_on_the_timeline(monkeypatch):
    monkeypatch.setitem(forecast.__globals__, "CPU_SECONDS", 0)
    site = Site(config="strict_ordering: true")
    _, top, behind = (site.submit("3:ncpus=4", walltime=600) for _ in range(3))
    assert findings(site, top).start == site.now + 600
    assert (findings(site, behind).start, findings(site, behind).start_after) == (None, site.now + 1200)


def test_a_cycle_leaves_the_copy_to_its_caller(monkeypatch):
    monkeypatch.delattr("os.fork")
    site = Site()
    job_id = site.submit("4:ncpus=4")
    question = Question(1, QuestionKind.WHY, job_id, site.jobs[job_id])
    site.core.apply(replace(site.changes(), questions=(question,)), site.now)
    list(site.core.cycle(site.now))
    assert site.core.take_inquiries() == [question]


def test_a_question_of_a_later_release_is_refused_by_name():
    assert Site().ask("grow", "").text == "the scheduler cannot answer 'grow'"


def test_a_copy_that_fails_says_how():
    with pytest.raises(CopyFailed, match="ValueError"):
        rehearse(Site().core, partial(int, "x"), int)
