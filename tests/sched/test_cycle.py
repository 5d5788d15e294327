from pbspy.model.chunks import Share
from pbspy.model.decisions import Explain, Question, StartJob
from pbspy.model.indices import IndexSet
from pbspy.model.record import replace
from pbspy.sched.api import Refusal, hookimpl
from pbspy.sched.mirror.bookings import Booking
from pbspy.sched.testing import Site
from pbspy_plugins import run_limits

HOUR = 3600


def started(site):
    site.cycle()
    return [decision.job_id for decision in site.decisions if isinstance(decision, StartJob)]


def test_jobs_start_in_order_and_one_that_does_not_fit_is_passed_over():
    site = Site()
    first, big, small, again = (site.submit(s) for s in ("2:ncpus=4", "2:ncpus=4", "1:ncpus=1", "1:ncpus=2"))
    assert started(site) == [first, small, again]
    assert site.comment(big) == "Not Running: Insufficient amount of resource: ncpus (R: 8 A: 4 T: 12)"


def test_qorder_changes_who_is_next():
    site = Site(nodes=1)
    busy, early, late = (site.submit("1:ncpus=4") for _ in range(3))
    site.cycle()
    site.alter(early, rank=3)
    site.alter(late, rank=2)
    site.finish(busy)
    assert site.states(early, late) == "QR"


def test_only_queued_jobs_of_started_execution_queues_start():
    site = Site()
    site.queue("stopped", started=False)
    held, routed, stopped = (
        site.submit(state="H"),
        site.submit(in_routing_queue=True),
        site.submit(queue="stopped"),
    )
    assert started(site) == []
    assert site.comment(stopped) == "Not Running: Queue not started."
    site.queue("stopped", started=True)
    site.alter(held, state="Q")
    assert site.states(held, routed, stopped) == "RQR"


def test_nothing_starts_while_scheduling_is_off_but_what_qrun_asks_for():
    site = Site(nodes=1)
    site.configure("preemptive_sched: false")
    site.set_server(scheduling=False)
    first, second, array = site.submit("1:ncpus=3"), site.submit("1:ncpus=3"), site.submit(indices="1-3")
    assert site.ask("run", second).start.job_id == second
    assert site.ask("run", first).text.startswith("Not Running: Insufficient amount of resource: ncpus")
    assert site.ask("run", first).reason.text.startswith("Insufficient amount of resource: ncpus")
    assert site.ask("run", array.replace("[]", "[2]")).start
    assert site.states(first, second, array.replace("[]", "[2]")) == "QRR"


def test_equal_jobs_share_one_comment_which_is_sent_once():
    site = Site(nodes=1)
    jobs = [site.submit("1:ncpus=4") for _ in range(50)]
    site.advance(2 * HOUR)
    [told] = [decision for decision in site.decisions if isinstance(decision, Explain)]
    assert list(told.joined) == jobs[1:]


def test_an_altered_job_is_told_again():
    site = Site(nodes=0)
    job = site.submit()
    comment = site.comment(job)
    site.alter(job, name="other")
    assert site.comment(job) == comment == "Can Never Run: Not enough total nodes available"


def test_a_million_subjobs_start_one_by_one_within_their_limit():
    site = Site()
    array = site.submit(indices="1-1000000", max_run_subjobs=2)
    assert started(site) == ["1[1].svr", "1[2].svr"]
    assert "subjobs limit" in site.comment(array)
    assert not any(each.ineligible for each in site.decisions if isinstance(each, Explain))
    site.put(replace(site.job("1[1].svr"), state="Q", run=None))
    site.alter(array, array=replace(site.jobs[array].array, blocked=IndexSet.of(3)))
    site.finish("1[2].svr")
    assert started(site)[2:] == ["1[1].svr", "1[4].svr"]


def test_a_requeued_subjob_starts_before_those_that_have_never_run():
    site = Site(nodes=1)
    site.submit("1:ncpus=4", indices="1-3")
    assert started(site) == ["1[1].svr"]
    site.put(replace(site.job("1[1].svr"), state="Q", run=None))
    assert started(site)[1:] == ["1[1].svr"]


def test_a_refused_start_gives_way_and_is_tried_again_later():
    site = Site(nodes=1)
    job, array, other = (
        site.submit("1:ncpus=4"),
        site.submit("1:ncpus=4", indices="1-2"),
        site.submit("1:ncpus=4"),
    )
    site.refusing = {job, array}
    assert started(site) == [job, "2[1].svr", other]
    site.refusing = set()
    site.put(replace(site.jobs[other], state="H", run=None))
    assert site.states(job) == "Q"
    site.advance(600)
    assert site.states(job) == "R"


def test_a_job_frees_its_nodes_before_it_has_finished():
    site = Site(nodes=1)
    first, second = site.submit("1:ncpus=4"), site.submit("1:ncpus=4")
    job = site.job(first)
    site.put(replace(job, state="E"))
    assert site.states(second) == "Q"
    site.put(replace(job, state="E", run=replace(job.run, holds_nodes=False)))
    assert site.states(second) == "R"


def test_a_restarted_scheduler_counts_the_jobs_that_it_finds_running():
    site = Site(nodes=1)
    first, second = site.submit("1:ncpus=3"), site.submit("1:ncpus=3")
    site.cycle()
    site.restart()
    assert site.states(first, second) == "RQ"


def test_a_cycle_asks_policies_once_a_shape_however_many_jobs_wait():
    asked = []

    class Counting:
        @hookimpl
        def admit(self, shape):
            asked.append(shape.job.id)
            return Refusal("closed")

    site = Site(policies={"counting": Counting})
    for number in range(300):
        site.submit(f"1:ncpus={number % 3 + 1}")
    site.cycle()
    assert len(asked) == 3


def book(site, start, end, ncpus=2):
    site.queue("R1", reservation="R1.svr")
    site.cycle()
    placement = ((Share("n1", {"ncpus": ncpus}),),)
    site.core.mirror.book("R1.svr", Booking("R1", ((site.now + start, site.now + end, placement),)))


def test_a_booking_keeps_out_jobs_that_might_run_into_it():
    site = Site(nodes=1)
    book(site, HOUR, 2 * HOUR)
    hopeful = site.submit("1:ncpus=3", walltime=2 * HOUR, soft_walltime=60)
    beside, before = site.submit("1:ncpus=2"), site.submit("1:ncpus=2", walltime=HOUR)
    assert site.states(hopeful, beside, before) == "QRR"
    site.finish(beside, before)
    assert site.comment(hopeful) == "Not Running: Job would conflict with reservation or top job"
    site.advance(2 * HOUR)
    assert site.job(hopeful).run.started == site.now


def test_jobs_inside_a_booking_see_only_its_share():
    site = Site(nodes=2)
    book(site, HOUR, 2 * HOUR)
    inside = [site.submit(queue="R1") for _ in range(3)]
    assert site.states(*inside) == "QQQ"
    site.advance(HOUR)
    assert [site.where(job) for job in inside] == ["n1", "n1", None]
    site.node("n3")
    assert site.where(site.submit("3:ncpus=2")) == "n1 n2 n2"
    assert site.states(inside[2]) == "Q"
    site.finish(inside[0])
    assert site.where(inside[2]) == "n1"


def test_a_cycle_that_is_out_of_time_stops_and_another_follows():
    site = Site()
    site.submit(), site.submit()
    site.core.apply(site.changes(), site.now)
    assert [decision.job_id for decision in site.core.cycle(site.now, lambda: True)] == ["1.svr"]
    assert site.core.next_wake == site.now + 1


def test_a_qrun_that_the_server_drops_holds_nothing():
    site = Site(nodes=1)
    site.set_server(scheduling=False)
    dropped, other = site.submit("1:ncpus=4"), site.submit("1:ncpus=4")
    site.core.apply(replace(site.changes(), questions=(Question(1, "run", dropped),)), site.now)
    [answer] = site.core.cycle(site.now)
    assert answer.start and site.ask("run", other).start


def test_a_subjob_of_an_array_that_was_deleted_meanwhile_holds_nothing():
    site = Site(nodes=1)
    array = site.submit("1:ncpus=4", indices="1-2")
    site.core.apply(site.changes(), site.now)
    assert StartJob in map(type, list(site.core.cycle(site.now)))
    site.finish(array)
    assert site.states(site.submit("1:ncpus=4")) == "R"


def test_qrun_suspends_a_job_of_its_own_level():
    site = Site(nodes=1)
    running, waiting = site.submit("1:ncpus=4"), site.submit("1:ncpus=4")
    assert site.states(running, waiting) == "RQ"
    assert site.ask("run", waiting).start
    assert site.states(running, waiting) == "SR"


def test_qrun_waits_for_a_requeued_job_which_does_not_get_its_nodes_back():
    site = Site(nodes=1)
    site.set_scheduler(preempt_order="R")
    running, waiting = site.submit("1:ncpus=4"), site.submit("1:ncpus=4")
    site.cycle()
    site.core.apply(replace(site.changes(), questions=(Question(99, "run", waiting),)), site.now)
    for decision in list(site.core.cycle(site.now)):
        site.act(decision)
    assert site.job(running).run.stopping == "requeue" and site.states(waiting) == "Q"
    site.put(replace(site.job(running), state="Q", run=None))
    assert site.states(running, waiting) == "QR"


def test_a_top_job_is_planned_in_the_first_long_gap_of_a_dense_series():
    site = Site(nodes=1, config="strict_ordering: true")
    site.queue("R1", reservation="R1.svr")
    site.cycle()
    placement = ((Share("n1", {"ncpus": 2}),),)
    starts = [site.now + 60 * minute for minute in range(1, 900) if not 500 < minute <= 560]
    site.core.mirror.book("R1.svr", Booking("R1", tuple((start, start + 30, placement) for start in starts)))
    assert site.estimate(site.submit("1:ncpus=3", walltime=HOUR)) == 500 * 60 + 30


def test_a_job_is_planned_around_from_its_real_start():
    site = Site(nodes=1, config="strict_ordering: true")
    site.submit("1:ncpus=4", walltime=100)
    second = site.submit("1:ncpus=4", walltime=100)
    site.core.apply(site.changes(), site.now)
    decisions = list(site.core.cycle(site.now))
    site.now += 30
    for decision in decisions:
        site.act(decision)
    assert site.estimate(second) == 100


def test_attr_update_period_holds_comments_back_unless_eligible_time_depends_on_them():
    site = Site(nodes=1, policies={"run_limits": run_limits})
    site.set_scheduler(inert={"attr_update_period": "45"})
    site.set_server(eligible_time_enable=True, max_run={"u:bob": 0})
    assert site.comment(site.submit("1:ncpus=5"))
    later, limited = site.submit("1:ncpus=6"), site.submit(user="bob")
    assert site.comment(limited)
    site.advance(44)
    assert site.comment(later) is None
    site.advance(1)
    assert site.comment(later)


def test_too_few_nodes_to_scatter_over_come_before_too_few_cpus():
    site = Site(nodes=2)
    job = site.submit("3:ncpus=4", "vscatter")
    assert site.comment(job) == "Can Never Run: Not enough total nodes available"
