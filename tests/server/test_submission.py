"""What a job asks for, and which queue takes it."""

import pytest

from pbspy.ifl import errors
from pbspy.model.attributes import Role
from pbspy.server.core.access import Caller, admits
from pbspy.server.core.jobs import alter, route, submit
from pbspy.server.core.runs import progress, suspend
from pbspy.server.core.site import definitions, manage, nodes
from tests.server.sim import ALICE, BOB, ROOT, changes, refusal


def asking(*resources):
    return [f"Resource_List.{each}" for each in resources]


@pytest.mark.parametrize(
    ("resources", "select", "place"),
    [
        (["nodes=2:ppn=4:gpus=2"], "2:ncpus=4:ngpus=2:mpiprocs=4", "scatter"),
        (["nodes=2:ppn=2:mem=3gb"], "2:ncpus=2:mem=3gb:mpiprocs=2", "scatter"),
        (["nodes=2:PPN=2", "place=pack"], "2:ncpus=2:mpiprocs=2", "pack"),
        (["nodes=1:ppn=4", "ncpus=4"], "1:ncpus=4:mpiprocs=4", "scatter"),
        (["procs=6", "mem=6gb"], "6:ncpus=1:mem=1048576KB", "free"),
        (["select=1:ncpus=4", "mem=8gb"], "1:ncpus=4:mem=8gb", "free"),
        (["MEM=1.5gb"], "1:mem=1536mb:ncpus=1", "pack"),
    ],
)
def test_each_way_to_give_a_size_becomes_select(site, resources, select, place):
    shown = site.shown(site.submit(*asking(*resources)))
    assert (shown["Resource_List.select"], shown["Resource_List.place"]) == (select, place)


def test_nodes_wins_over_a_sites_default_select(site):
    site.set_queue("workq", "resources_default.select=1:ncpus=3")
    assert site.shown(site.submit(*asking("nodes=2")))["Resource_List.select"] == "2:ncpus=1"
    assert site.shown(site.submit())["Resource_List.select"] == "1:ncpus=3"


@pytest.mark.parametrize(
    ("resources", "select", "place"),
    [
        ([], "2:ncpus=2:mpiprocs=2", "scatter"),
        (["mem=2gb"], "2:ncpus=2:mem=1048576KB:mpiprocs=2", "scatter"),
        (["ncpus=3"], "1:ncpus=3", "pack"),
        (["nodes=1"], "1:ncpus=1", "scatter"),
        (["select=3"], "3", "free"),
    ],
)
def test_a_default_nodes_sizes_the_jobs_that_give_no_size(site, resources, select, place):
    site.set_queue("workq", "resources_default.nodes=2:ppn=2")
    shown = site.shown(site.submit(*asking(*resources)))
    assert (shown["Resource_List.select"], shown["Resource_List.place"]) == (select, place)


def test_a_limit_on_nodes_counts_them(site):
    site.set_queue("workq", "resources_max.nodes=4:ppn=8", "resources_min.nodes=2")
    for text in "2:ppn=2", "4", "n1+n2:ppn=2", "1+3#excl":
        assert site.job(site.submit(*asking(f"nodes={text}"))).resources["nodes"] == text
    for text in "1:ppn=4", "5", "10", "3+3":
        assert refusal(site.submit, *asking(f"nodes={text}")).code == errors.EXCEEDS_LIMITS
    assert site.job(site.submit()).resources["nodect"] == 1


def test_a_default_nodes_stays_readable(site):
    assert refusal(site.set_server, "resources_default.nodes=1:ppn=").code == errors.BAD_NODE_SPEC
    site.apply(definitions.create_resource, ROOT, "fat", changes("type=boolean", "flag=h"))
    site.set_server("resources_default.nodes=1:fat")
    assert refusal(site.apply, definitions.delete_resource, ROOT, "fat").code == errors.RESOURCE_BUSY


def test_a_resource_without_a_value_is_left_to_the_default(site):
    site.set_queue("workq", "resources_default.walltime=60")
    job = site.submit(*asking("walltime=", "software="))
    assert site.job(job).walltime == 60 and "software" not in site.job(job).resources
    site.alter(job, *asking("walltime=90", "software=x"))
    site.alter(job, *asking("walltime=", "software="))
    assert site.job(job).walltime == 60 and "software" not in site.job(job).resources
    assert site.accounting("a", job)[-1] == {
        "Resource_List.walltime": "00:01:00",
        "Resource_List.software": "UNSET",
    }
    assert "needs a value" in refusal(site.alter, job, *asking("ncpus=")).hint
    site.start(job)
    assert refusal(site.alter, job, *asking("walltime=")).code == errors.UNAUTHORIZED


def test_after_a_crash_numbers_go_on_from_a_round_one(site):
    site.submit()
    site.apply(submit.return_numbers)
    site.restart_server()
    assert site.submit() == "1.head"
    site.restart_server()
    assert site.submit() == "1000.head"


def test_each_change_by_a_hook_alone_has_a_record_with_the_path_as_given(site):
    job = site.submit()
    site.apply(alter.alter, ROOT, job, (), changes("Output_Path=/tmp/o", "project=p"))
    assert site.accounting("a", job) == [{"Output_Path": "/tmp/o"}, {"project": "p"}]


@pytest.mark.parametrize(
    ("setting", "hint"),
    [
        ("Resource_List.ncpu=2", "did you mean ncpus?"),
        ("Resource_List.ncpus=", "needs a value"),
        ("Resource_List.gcc=", "a value with commas needs quotes"),
        ("Resource_List.walltime=1:", "01:30:00"),
        ("Resource_List.nodes=1:bigmem", "create resource bigmem"),
        ("Resource_List.select=200000", "at most 100000"),
        ("Resource_List.select=2:ncpus=1:mpiprocs=900000000", "at most"),
        ("Resource_List.:mem=1gb", "cannot be the name of a resource"),
        ("umask=12345", "octal"),
        ("Job_Name=two\nlines", "control character"),
        ("Job_Name=caf\udce9", "UTF-8"),
        ("Mail_Users=-oQ/tmp", "mail address"),
        ("Job_Name=" + "x" * 237, "236"),
    ],
)
def test_bad_input_names_its_cause_and_creates_nothing(site, setting, hint):
    assert hint in refusal(site.submit, setting).hint
    assert not site.state.jobs and not site.entries


def test_what_cannot_be_honoured_is_refused_by_name(site):
    assert "tolerate_node_failures" in refusal(site.submit, "tolerate_node_failures=all").text
    assert "nodect" in refusal(site.submit, "Resource_List.nodect=2", by=ROOT).text
    assert "cred_renew_enable" in refusal(site.set_server, "cred_renew_enable=true").text
    site.set_server("cred_renew_enable=false", "pbs_license_min=5")
    assert site.hints == ["pbs_license_min is stored but has no effect: pbspy needs no licence"]


def test_output_paths_expand_the_id_and_name(site):
    workdir = "Variable_List=PBS_O_WORKDIR=/w"
    job = site.submit(workdir, "Job_Name=a/b", "Output_Path=logs/$PBS_JOBNAME.${PBS_JOBID}")
    assert site.job(job).output_path == f"head:/w/logs/a_b.{job}"
    assert site.job(job).error_path == "head:/w/a_b.e0"
    assert (
        site.job(site.submit(workdir, "Output_Path=x_${PBS_JOBID%%.*}.out")).output_path == "head:/w/x_1.out"
    )
    array = site.submit(workdir, "array_indices_submitted=1-1", "Output_Path=head:/w/$PBS_ARRAYID")
    assert site.job(array).output_path == "head:/w/^array_index^"


def test_users_text_stays_text_in_the_accounting_log(site):
    job = site.submit("""Job_Name=x;E;9.head;user=root""", 'Account_Name=say "hi" it\'s')
    [entry] = site.entries
    assert ";" not in entry.text
    assert site.accounting("Q", job)[0]["user"] == "alice"


def test_a_new_select_leaves_no_old_total_behind(site):
    job = site.submit(*asking("select=2:ncpus=1:mem=1gb"))
    site.alter(job, *asking("select=1:ncpus=3"))
    assert "Resource_List.mem" not in site.shown(job)


def test_a_moved_job_gets_its_new_queues_defaults(site):
    site.set_queue("workq", "resources_default.walltime=60")
    site.add_queue("long", "resources_default.walltime=600")
    job = site.submit()
    site.apply(route.move, ALICE, job, "long")
    assert site.job(job).walltime == 600


def test_a_routing_queue_sends_each_job_to_the_first_queue_that_takes_it(site):
    site.add_queue("small", "resources_max.ncpus=2", "from_route_only=true")
    site.add_queue("large", "resources_max.ncpus=8")
    site.add_queue("front", "route_destinations=small,large")
    assert [site.job(site.submit(*asking(f"ncpus={n}"), queue="front")).queue for n in (2, 3)] == [
        "small",
        "large",
    ]
    assert refusal(site.submit, *asking("ncpus=9"), queue="front").code == errors.ROUTE_REJECTED
    assert refusal(site.submit, queue="small").code == errors.QUEUE_ACCESS


def test_a_job_waits_in_a_routing_queue_until_there_is_room(site):
    site.set_queue("workq", "max_queued=[u:PBS_GENERIC=1]")
    site.add_queue("front", "route_destinations=workq", "route_lifetime=100")
    first, second, third = (site.submit(queue="front") for _ in range(3))
    assert site.job(second).queue == "front"
    assert "workq: would exceed queue generic's per-user limit" in site.job(second).comment
    site.run(first)
    site.advance(30)
    assert site.job(second).queue == "workq"
    site.advance(100)
    assert site.job(third).comment == "Time in Route Queue Expired"


def test_a_held_job_is_routed_when_it_is_released(site):
    site.add_queue("front", "route_destinations=workq")
    job = site.submit("Hold_Types=u", queue="front")
    assert site.job(job).queue == "front"
    site.apply(alter.hold, ALICE, job, "u", release=True)
    assert site.job(job).queue == "workq"


def test_routing_queues_in_a_ring_refuse_the_job(site):
    site.add_queue("one", "route_destinations=two")
    site.add_queue("two", "route_destinations=one")
    assert refusal(site.submit, queue="one").code == errors.ROUTE_REJECTED


def test_a_threshold_counts_only_jobs_that_wait(site):
    site.set_server("queued_jobs_threshold=[u:PBS_GENERIC=1]")
    job = site.submit()
    assert refusal(site.submit).code == errors.JOB_COUNT_LIMIT
    site.submit(by=BOB)
    site.start(job)
    site.submit()


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ("=[u:alice=0]", "Maximum number of jobs in 'Q' state for user alice already in queue workq"),
        ("=[o:PBS_ALL=0]", "Maximum number of jobs in 'Q' state already in queue workq"),
        ("=[u:PBS_GENERIC=0]", "would exceed queue generic's per-user limit of jobs in 'Q' state"),
        ("=[g:PBS_GENERIC=0]", "would exceed queue workq's per-group limit of jobs in 'Q' state"),
        (
            "_res.ncpus=[p:PBS_GENERIC=0]",
            "would exceed per-project limit on resource ncpus in queue workq for jobs in 'Q' state",
        ),
    ],
)
def test_a_threshold_says_that_it_counts_jobs_that_wait(site, limit, text):
    site.set_queue("workq", f"queued_jobs_threshold{limit}")
    assert refusal(site.submit).text == text
    site.set_queue("workq", f"max_queued{limit}")
    if "_res" not in limit:
        assert refusal(site.submit).text == text.replace(" in 'Q' state", "").removesuffix(" of jobs")


def test_a_million_subjobs_are_one_record(site):
    site.set_server("max_array_size=1000000")
    array = site.submit("array_indices_submitted=1-1000000")
    site.run(array.replace("[]", "[500]"))
    site.delete(array.replace("[]", "[1000-900000]"))
    assert "at most" in refusal(site.delete, array.replace("[]", "[900001-1000000:3]")).hint
    assert list(site.state.jobs) == [array]
    assert len(site.rows["job", array]) < 1000
    site.delete(array)
    assert len(site.history) == 2


def test_only_the_owner_and_operators_touch_a_job(site):
    job = site.submit("Variable_List=SECRET=1")
    for attempt in (
        lambda who: site.alter(job, "Job_Name=x", by=who),
        lambda who: site.apply(alter.hold, who, job, "u"),
        lambda who: site.apply(route.move, who, job, "workq"),
        lambda who: site.delete(job, by=who),
    ):
        assert refusal(attempt, BOB).code == errors.UNAUTHORIZED
    assert "Variable_List" not in site.shown(job, BOB)
    assert "euser" not in site.shown(job, ALICE)
    site.delete(job, by=Caller("op", "head", Role.OPERATOR))


def test_only_a_trusted_root_alters_a_job_of_roots(site):
    job = site.submit(by=ROOT)
    for caller in Caller("op", "head", Role.MANAGER), Caller("root", "laptop", Role.USER):
        assert refusal(site.alter, job, "Shell_Path_List=/usr/bin/id", by=caller).code == errors.UNAUTHORIZED
    site.alter(job, "Shell_Path_List=/bin/sh", by=ROOT)


def test_some_things_are_not_for_an_owner(site):
    job = site.submit(*asking("walltime=60"))
    site.start(job)
    for attempt in (
        lambda: site.alter(job, *asking("walltime=61")),
        lambda: site.alter(job, "Hold_Types=s"),
        lambda: site.submit("Hold_Types=o"),
        lambda: site.apply(suspend.send_signal, ALICE, job, "suspend"),
        lambda: site.apply(progress.rerun, ALICE, job, force=False),
        lambda: site.apply(manage.set_server, ALICE, changes("comment=x")),
    ):
        assert refusal(attempt).code == errors.UNAUTHORIZED
    assert refusal(site.submit, "User_List=root").code == errors.BAD_USER
    assert refusal(site.submit, "group_list=wheel").code == errors.BAD_GROUP
    assert refusal(site.submit, *asking("soft_walltime=1")).code == errors.READ_ONLY


def test_a_users_own_cluster_takes_nobody_elses_jobs(site):
    site.state.owner = "alice"
    site.submit()
    assert refusal(site.submit, by=BOB).code == errors.BAD_USER


def test_qrun_does_not_start_a_held_job(site):
    assert refusal(site.start, site.submit("Hold_Types=u")).code == errors.BAD_STATE


def test_creating_ngpus_again_is_no_error(site):
    site.apply(definitions.create_resource, ROOT, "ngpus", changes("type=long", "flag=nh"))
    assert not site.state.resources


@pytest.mark.parametrize(
    ("acl", "admitted"),
    [
        (["alice"], True),
        (["bob"], False),
        (["alice@*.example.org"], True),
        (["alice@other.example.org"], False),
        (["+", "-alice"], False),
        (["-bob", "+"], True),
        (["-alice", "alice@login.example.org"], True),
    ],
)
def test_the_most_specific_entry_of_an_access_list_decides(acl, admitted):
    assert admits(acl, ["alice"], "login.example.org") == admitted


def test_a_preempt_target_that_can_name_no_job_is_refused(site):
    for good in "NONE", "queue=workq", "Resource_List.ncpus=2":
        site.submit(*asking(f"preempt_targets={good}"))
    for bad, code in ("workq", errors.BAD_VALUE), ("Resource_List.ncpu=2", errors.UNKNOWN_RESOURCE):
        with pytest.raises(errors.PbsError) as refused:
            site.submit(*asking(f"preempt_targets={bad}"))
        assert refused.value.code == code


def test_a_suspended_job_frees_its_cpus_but_not_its_gpus(site):
    site.apply(nodes.set_nodes, ROOT, "n1", changes("resources_available.ngpus=1"))
    job = site.submit(*asking("select=1:ncpus=4:ngpus=1"))
    site.start(job)
    site.apply(suspend.send_signal, ROOT, job, "suspend")
    assert site.state.ledger.on_node["n1"] == {"ncpus": 0, "ngpus": 1}
    site.apply(suspend.resume, site.job(job))
    assert site.job(job).state == "R"


def test_to_unset_nodes_leaves_a_select_alone(site):
    job = site.submit(*asking("select=2:ncpus=2"))
    site.alter(job, *asking("nodes="))
    assert site.job(job).resources["ncpus"] == 4
