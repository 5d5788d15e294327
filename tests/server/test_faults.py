"""Runs through lost messages, reboots and restarts."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.server.core.indexes.explanations import CommentGroup
from pbspy.server.core.jobs import alter, delete
from pbspy.server.core.runs import progress, release, suspend
from pbspy.server.core.site import nodes
from pbspy.server.core.transact import transact
from tests.server.sim import ALICE, ROOT, Site, changes, refusal
from tests.server.traces import contents

TWO_NODES = "Resource_List.select=2:ncpus=1"


def test_usage_survives_a_node_that_forgets_it(site):
    job = site.submit("Rerunable=n")
    site.start(job)
    site.use(job, walltime=1200, cput=900, mem=1 << 30)

    site.moms["n1"].reboot(keep_spool=False)
    site.restart_server()

    [record] = site.accounting("E", job)
    assert record["Exit_status"] == "-4"
    assert record["resources_used.walltime"] == "00:20:00"
    assert record["resources_used.mem"] == "1048576kb"


def test_usage_never_goes_down(site):
    job = site.submit()
    site.start(job)
    site.use(job, walltime=60, cput=50)
    site.use(job, walltime=0, cput=55)
    assert (site.shown(job)["resources_used.walltime"], site.shown(job)["resources_used.cput"]) == (
        "00:01:00",
        "00:00:55",
    )


def test_an_order_that_never_arrived_is_sent_again(site):
    job = site.submit("Rerunable=n")
    site.start(job, settle=False)
    site.restart_server()
    site.exit(job)
    assert site.kinds(job) == "QSE"
    assert len(site.executed) == 1


def test_a_node_with_a_new_disk_cannot_say_that_a_job_never_began(site):
    job = site.submit("Rerunable=n")
    site.start(job, settle=False)
    site.moms["n1"].step()  # it starts, but the server never hears of it
    site.moms["n1"].reboot(keep_spool=False)
    site.restart_server()
    assert site.job(job).exit_status == -4
    assert len(site.executed) == 1


def test_the_servers_own_outage_does_not_count_against_a_node(site):
    job = site.submit()
    site.start(job)
    site.now += 86400
    site.restart_server(reconnect=False)
    site.advance(309)
    assert site.job(job).state == "R"
    site.advance(1)
    assert site.kinds(job) == "QSR"


def test_an_old_attempt_is_forgotten_when_its_node_returns(site):
    job = site.submit()
    site.start(job, "n1")
    site.moms["n1"].disconnect()
    site.advance(400)
    site.start(job, "n2")
    site.moms["n1"].connect()
    site.settle()
    assert not site.moms["n1"].runs
    assert site.job(job).run.first_mom == "n2"


def test_the_script_waits_for_every_sister(site):
    job = site.submit(TWO_NODES)
    site.start(job, settle=False)
    while site.moms["n1"].step():
        pass
    assert not site.executed
    site.settle()
    assert len(site.executed) == 1


@pytest.mark.parametrize("trouble", ["none", "order lost", "server restart", "first node wiped"])
def test_the_first_nodes_epilogue_waits_for_the_sisters_and_keeps_the_nodes(trouble):
    site = Site(has_execjob_hooks=True)
    first, sister = site.moms.values()
    job = site.submit(TWO_NODES)
    site.start(job)
    site.exit(job, settle=False)
    first.step()
    assert not first.inbox
    while sister.step():
        pass
    assert [type(order).__name__ for order in first.inbox] == ["Epilogue"]
    assert site.job(job).run.holds_nodes and site.shown(job)["substate"] == "50"
    if trouble == "server restart":
        site.restart_server()
    elif trouble == "first node wiped":
        first.reboot(keep_spool=False)
    if trouble != "none":
        first.connect()
    site.settle()
    assert (site.kinds(job), site.job(job).exit_status, len(site.executed)) == ("QSE", 0, 1)


@pytest.mark.parametrize("is_lost", [False, True])
def test_with_hooks_a_sister_waits_until_the_first_node_has_begun(is_lost):
    site = Site(has_execjob_hooks=True)
    first, sister = site.moms.values()
    job = site.submit(TWO_NODES)
    site.start(job, settle=False)
    if is_lost:
        sister.connect()
        first.connect()
    while first.inbox and first.step():
        assert not sister.inbox and not site.executed
    site.settle()
    assert (len(site.executed), site.kinds(job), site.shown(job)["substate"]) == (1, "QS", "42")


@pytest.mark.parametrize(("rerunnable", "kinds"), [("y", "QSR"), ("n", "QSE")])
def test_a_sisters_death_ends_the_run_with_the_usage_of_both(site, rerunnable, kinds):
    job = site.submit(TWO_NODES, f"Rerunable={rerunnable}")
    site.start(job)
    site.use(job, "n1", cput=10, walltime=30)
    site.use(job, "n2", cput=20, walltime=31)
    site.moms["n2"].reboot(keep_spool=False)
    site.moms["n2"].connect()
    site.settle()
    assert site.kinds(job) == kinds
    [record] = site.accounting(kinds[-1], job)
    assert (record["Exit_status"], record["resources_used.cput"]) == ("-14", "00:00:30")
    assert record["resources_used.walltime"] == "00:00:30"


def test_a_short_node_fail_requeue_does_not_hurry_a_sister(site):
    site.set_server("node_fail_requeue=10")
    job = site.submit("Resource_List.select=2:ncpus=1")
    site.start(job)
    site.moms["n2"].disconnect()
    site.advance(299)
    assert site.kinds(job) == "QS"
    site.advance(1)
    assert site.kinds(job) == "QSR"


def test_a_job_that_has_ended_does_not_wait_long_for_an_absent_sister(site):
    job = site.submit(TWO_NODES)
    site.start(job)
    site.moms["n2"].disconnect()
    site.exit(job, 3)
    assert site.job(job).state == "E"
    assert site.shown(job)["comment"].endswith("waiting for its processes to end on n2")
    site.advance(10)
    assert site.job(job).exit_status == 3


def test_cput_counts_over_all_nodes(site):
    job = site.submit(TWO_NODES, "Resource_List.cput=60")
    site.start(job)
    site.use(job, "n1", cput=40)
    site.use(job, "n2", cput=40)
    assert site.job(job).comment.endswith("exceeded resource cput")


def test_nodes_are_free_while_output_is_copied(site):
    job = site.submit("Resource_List.ncpus=4")
    site.start(job)
    site.exit(job, settle=False)
    site.moms["n1"].step()
    assert site.job(job).state == "E"
    site.start(site.submit("Resource_List.ncpus=4"), "n1")


def test_a_delete_that_comes_too_late_leaves_the_true_status(site):
    job = site.submit()
    site.start(job)
    site.exit(job, 0, settle=False)
    site.moms["n1"].step()
    site.delete(job)
    assert (site.job(job).exit_status, site.job(job).substate) == (0, 92)


def test_no_cpu_is_handed_out_twice(site):
    site.start(site.submit("Resource_List.ncpus=3"), "n1")
    assert (
        refusal(site.start, site.submit("Resource_List.ncpus=2"), "n1").code == errors.RESOURCES_UNAVAILABLE
    )
    exclusive = site.submit("Resource_List.select=1", "Resource_List.place=excl")
    assert refusal(site.start, exclusive, "n1").code == errors.RESOURCES_UNAVAILABLE
    site.start(exclusive, "n2")
    assert refusal(site.start, site.submit(), "n2").code == errors.RESOURCES_UNAVAILABLE


def test_a_suspended_job_does_not_resume_onto_taken_cpus(site):
    job, other = site.submit("Resource_List.ncpus=4"), site.submit()
    site.start(job)
    site.apply(suspend.send_signal, ROOT, job, "suspend")
    site.start(other, "n1")
    site.apply(suspend.send_signal, ROOT, job, "resume")
    assert (site.job(job).state, site.job(job).run.suspended_by) == ("S", "scheduler")


def test_a_resumption_that_a_hook_refuses_is_tried_again_after_a_pause(site):
    job = site.submit()
    site.start(job)
    site.apply(suspend.keep_suspended, site.job(job), by_admin=False)
    site.restart_server()
    site.advance(29)
    assert site.shown(job)["substate"] == "43"
    site.advance(1)
    assert site.shown(job)["substate"] == "45"


def test_a_rule_that_fails_leaves_no_trace(site):
    running, queued = site.submit(TWO_NODES), site.submit()
    site.start(running)
    dependant = site.submit(f"depend=afterok:{running}")
    site.state.explanations.join(queued, CommentGroup(1, "Not Running: no room"))
    site.state.explanations.estimates[queued] = {"start_time": site.now + 60}
    before = contents(site.state)

    def broken(txn):
        alter.alter(txn, ROOT, queued, changes("Job_Name=changed"))
        for job in dependant, running:
            delete.delete(txn, ROOT, job, force=True)
        nodes.create_node(txn, ROOT, "n3", changes("resources_available.ncpus=2"))
        during = contents(site.state)
        for part in "jobs", "nodes", "census", "ledger", "jobs_of_mom", "waits":
            assert during.get(part) != before[part], part
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        transact(site.state, site.now, broken)
    assert contents(site.state) == before


def test_numbers_are_not_reused_after_a_crash(site):
    first = site.submit()
    site.delete(first)
    site.restart_server()
    assert site.job(site.submit()).number > site.job(first).number


def _random_step(site, rng, submitted):
    mom, live = rng.choice(list(site.moms.values())), list(site.state.jobs.values())
    job = rng.choice(live) if live else None
    action = rng.random()
    if action < 0.12 or not job:
        settings = [f"Resource_List.select={rng.randint(1, 3)}:ncpus={rng.randint(1, 3)}"]
        settings += [f"Rerunable={rng.choice('yn')}", *["array_indices_submitted=1-3"] * (rng.random() < 0.3)]
        if submitted and rng.random() < 0.4:
            kind = rng.choice(["after", "afterok", "afternotok", "afterany", "aftercorr", "runone"])
            settings.append(f"depend={kind}:{rng.choice(submitted)}")
        submitted.append(site.submit(*settings))
    elif action < 0.32:
        target = job.subjob_id(rng.randint(1, 3)) if job.array else job.id
        site.start(target, *rng.sample(list(site.moms), 3), settle=False)
    elif action < 0.72:
        mom.step()
    elif action < 0.80 and job.run:
        site.exit(job.id, rng.choice([0, 0, 1]), settle=False)
    else:
        rng.choice(
            [
                *[mom.connect] * 4,
                mom.disconnect,
                lambda: mom.reboot(keep_spool=rng.random() < 0.5),
                lambda: site.restart_server(reconnect=rng.random() < 0.7),
                lambda: site.advance(rng.choice([1, 20, 400])),
                lambda: site.apply(delete.delete, ALICE, job.id, force=rng.random() < 0.2),
                lambda: site.apply(progress.rerun, ROOT, job.id, force=False),
                lambda: site.apply(alter.hold, ALICE, job.id, "u", release=rng.random() < 0.6),
                lambda: site.apply(suspend.send_signal, ROOT, job.id, rng.choice(["suspend", "resume"])),
                lambda: site.apply(release.release, ALICE, job.id, []),
            ]
        )()


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_faults_keeps_the_promises(seed):
    rng, site, submitted = random.Random(seed), Site(node_count=3, has_execjob_hooks=seed % 2 == 1), []
    for _ in range(400):
        with suppress(PbsError):
            _random_step(site, rng, submitted)
        site.check()

    site.restart_server()
    for job_id in submitted:
        with suppress(PbsError):
            site.delete(job_id)
    assert not site.state.jobs
    assert not any(mom.runs for mom in site.moms.values())
    assert set(submitted) <= set(site.history)
    executions = Counter(run.job_id for run in site.executed)
    for job in site.history.values():
        kinds = site.kinds(job.id)
        assert kinds.count("S") == kinds.count("R") + kinds.count("E"), kinds
        assert kinds.count("E") <= 1
        assert job.rerunnable or executions[job.id] <= 1
        assert job.exit_status != 0 or job.array or executions[job.id]
