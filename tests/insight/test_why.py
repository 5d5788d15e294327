"""For each kind of waiting: `why` names the true cause, and the change that it suggests starts the job."""

import json
import shlex
import time

import pytest

from tests.support.waiting import until

HOUR = 3600
ALL_DAY = "YEAR {year}\nweekday all none\nsaturday all none\nsunday all none"


def cure(submitter, job, cause, remedy, *, culprit="", obstacles=None):
    report = submitter.why(job)
    first = report["causes"][0]
    assert cause in first["text"] and culprit in first["culprit"], report
    if first["kind"] == "scheduler":
        until(lambda: submitter.cluster.job(job).get("comment", "").endswith(first["text"]) or "[]" in job)
    if obstacles is not None:
        assert [(each["kind"], each["id"]) for each in report["obstacles"]] == obstacles
    commands = report["remedies"][0]["commands"]
    assert " && ".join(commands).replace(job, "JOB") == remedy, report
    assert submitter.cluster.job(job)["job_state"] != "R"
    for command in commands:
        submitter.run(*shlex.split(command))
    submitter.cluster.wait_for(job, "RB")
    return report


def tally(report):
    return {group["reason"]: group["names"] for group in report["nodes"]}


def started(submitter, job):
    return int(submitter.cluster.job(job)["stime"])


def clock(seconds_from_now, format="%Y%m%d%H%M"):
    return time.strftime(format, time.localtime(time.time() + seconds_from_now))


def test_cpus_that_other_jobs_have(submitter):
    short = submitter.start("-l select=1:ncpus=4,walltime=1:00:00")
    submitter.start("-l select=1:ncpus=4,walltime=5:00:00")
    job = submitter.submit("-l select=2:ncpus=4,walltime=1:00:00")
    behind = submitter.why(submitter.submit("-l select=2:ncpus=4,walltime=1:00:00"))
    assert (behind["position"], behind["waiting"]) == (2, 2)
    assert behind["start"] == started(submitter, short) + 2 * HOUR
    in_the_way = [("running job", short)]
    report = cure(submitter, job, "resource: ncpus", "qalter -l select=1:ncpus=4 JOB", obstacles=in_the_way)
    assert (report["position"], report["start"]) == (1, started(submitter, short) + HOUR)
    assert tally(report) == {
        "busy: less than ncpus=4 is free": ["node1", "node2"],
        "has room for a chunk": ["node3"],
    }


def test_a_full_cluster_of_jobs_without_a_walltime(submitter):
    full = submitter.start("-l select=3:ncpus=4")
    job = submitter.submit()
    assert "unknown, as jobs in its way have no walltime" in submitter.run("pbspy", "why", job).stdout
    cure(submitter, job, "Not enough free nodes", f"qdel {full}", obstacles=[("running job", full)])


@pytest.mark.parametrize(
    "request_, cause, remedy",
    [
        ("select=1:ncpus=64", "resource: ncpus", "select=1:ncpus=4"),
        ("select=1:mem=100gb", "resource: mem", "select=1:mem=8gb"),
        ("select=1:ncpus=2:host=nod2", "resource: host", "select=1:ncpus=2"),
        ("select=1:ncpus=2:arch=vax", "resource: arch", "select=1:ncpus=2"),
        ("select=4:ncpus=1,place=scatter", "Not enough total nodes", "select=3:ncpus=1"),
        ("select=8:ncpus=16:mem=32gb", "resource: ncpus", "select=2:ncpus=4:mem=8192mb"),
    ],
)
def test_a_request_that_can_never_run(submitter, request_, cause, remedy):
    report = cure(submitter, submitter.submit(f"-l {request_}"), cause, f"qalter -l {remedy} JOB")
    assert (report["verdict"], report["start"]) == ("never", None)


def test_exclusive_use(submitter):
    others = submitter.start("-l select=3:ncpus=1,place=scatter")
    job = submitter.submit("-l select=1:ncpus=1,place=excl")
    report = cure(submitter, job, "nodes", "qalter -l place=free JOB", obstacles=[("running job", others)])
    assert list(tally(report)) == ["in use, and cannot be shared"]


def test_an_offline_node_with_its_note(submitter):
    submitter.take_offline("node2", "node3", note="bad dimm")
    job = submitter.submit("-l select=1:host=node2")
    report = submitter.why(job)
    assert tally(report) == {"does not have host=node2": ["node1", "node3"], "offline: bad dimm": ["node2"]}
    assert report["remedies"][1] == {"commands": ["pbsnodes -r node2"], "role": "operator"}
    submitter.run("pbsnodes", "-r", "node2")
    submitter.cluster.wait_for(job, "R")


def test_a_resource_of_nodes(submitter):
    submitter.create("resource cards", "type=long,flag=nh")
    submitter.set("node node2", "resources_available.cards=3")
    holder = submitter.start("-l select=1:cards=2")
    job = submitter.submit("-l select=1:cards=2")
    cure(
        submitter,
        job,
        "resource: cards",
        "qalter -l select=1:cards=1 JOB",
        obstacles=[("running job", holder)],
    )


@pytest.mark.parametrize("owner", ["server", "queue workq"])
def test_a_resource_of_the_server_or_queue(submitter, owner):
    submitter.create("resource seats", "type=long,flag=q")
    submitter.set(owner, "resources_available.seats=5")
    submitter.start()
    holder = submitter.start("-l seats=3")
    cause, obstacles = f"{owner.split()[0]} resource: seats", [("running job", holder)]
    cure(submitter, submitter.submit("-l seats=3"), cause, "qalter -l seats=2 JOB", obstacles=obstacles)


def test_a_value_that_the_server_does_not_offer(submitter):
    submitter.create("resource campus", "type=string")
    submitter.set("server", "resources_available.campus=north")
    cure(
        submitter,
        submitter.submit("-l campus=south"),
        "server resource: campus",
        "qalter -l campus=north JOB",
    )


def test_a_dynamic_resource(submitter):
    submitter.create("resource tokens", "type=long")
    submitter.configure('server_dyn_res: "tokens !echo 2"')
    job = submitter.submit("-l tokens=3")
    until(lambda: "A: 2" in submitter.cluster.job(job).get("comment", ""))
    cure(submitter, job, "server resource: tokens", "qalter -l tokens=2 JOB", culprit="echo 2")


@pytest.mark.parametrize(
    "subject, limit, cause",
    [
        ("server", "max_run=[u:PBS_GENERIC=1]", "User has reached server running job limit"),
        ("server", "max_run=[g:PBS_GENERIC=1]", "Group has reached server running limit"),
        ("server", "max_run=[o:PBS_ALL=1]", "Server job limit has been reached"),
        ("queue workq", "max_run=[p:red=1]", "Queue workq job limit reached for project red"),
    ],
)
def test_a_limit_on_running_jobs(submitter, subject, limit, cause):
    submitter.set(subject, limit)
    first = submitter.start("-P red -l walltime=1:00:00")
    job, obstacles = submitter.submit("-P red"), [("running job", first)]
    report = cure(submitter, job, cause, f"qdel {first}", culprit="max_run of", obstacles=obstacles)
    assert report["start"] == started(submitter, first) + HOUR


def test_a_limit_on_resources(submitter):
    submitter.set("server", "max_run_res.ncpus=[u:PBS_GENERIC=3]")
    job = submitter.submit("-l ncpus=4")
    cure(submitter, job, "limit reached on resource ncpus", "qalter -l select=1:ncpus=3 JOB", culprit="is 3")


def test_a_limit_on_subjobs(submitter):
    job = submitter.start("-J 1-3%1")
    cure(submitter, job, "running subjobs limit", "qalter -W max_run_subjobs=2 'JOB'")
    submitter.cluster.wait_for(job.replace("[]", "[2]"), "R")
    assert submitter.why(job.replace("[]", "[3]"))["job"] == job


def test_a_top_job(submitter):
    submitter.configure("strict_ordering: true")
    submitter.start("-l select=2:ncpus=4,walltime=1:00:00")
    top = submitter.submit("-l select=3:ncpus=4,walltime=1:00:00")
    job = submitter.submit("-l walltime=2:00:00")
    report = submitter.why(job)
    assert ["qalter -l walltime=00:55:00 " + job] in [each["commands"] for each in report["remedies"]]
    assert report["start"] == submitter.why(top)["start"] + HOUR
    remedy = "qalter -l walltime=00:55:00 JOB"
    cure(submitter, job, "conflict with reservation or top job", remedy, obstacles=[("top job", top)])


def test_strict_order_and_a_sort_key(submitter):
    submitter.configure('strict_ordering: true\nbackfill: false\njob_sort_key: "job_priority HIGH"')
    submitter.start("-l select=2:ncpus=4")
    first = submitter.submit("-l select=3:ncpus=4")
    cure(
        submitter,
        submitter.submit(),
        "strict sorted order",
        "qalter -p 1023 JOB",
        obstacles=[("earlier job", first)],
    )


def test_a_formula_s_threshold(submitter):
    submitter.set("server", "job_sort_formula=ncpus")
    submitter.set("sched", "job_sort_formula_threshold=2")
    cure(submitter, submitter.submit(), "job_sort_formula threshold", "qrun JOB", culprit="threshold = 2")


def test_no_shares(submitter):
    submitter.configure(
        "fair_share: true\nfairshare_enforce_no_shares: true\nunknown_shares: 0", resource_group="x 1 root 1"
    )
    cure(submitter, submitter.submit(), "zero shares", "qrun JOB", culprit="no shares")


def test_placement_sets(submitter):
    submitter.create("resource rack", "type=string,flag=h")
    for node, rack in ("node1", "left"), ("node2", "left"), ("node3", "right"):
        submitter.set(f"node {node}", f"resources_available.rack={rack}")
    submitter.set("sched", "do_not_span_psets=true")
    holder = submitter.start("-l select=1:ncpus=4:host=node1")
    job = submitter.submit("-l select=2:ncpus=4,place=group=rack")
    cure(
        submitter,
        job,
        "rack=left has too few",
        "qalter -l place=free JOB",
        obstacles=[("running job", holder)],
    )
    assert (
        "can't span psets"
        in submitter.why(submitter.submit("-l select=3:ncpus=4,place=group=rack"))["causes"][0]["text"]
    )


def test_the_nodes_of_a_queue(submitter):
    submitter.queue("small")
    submitter.set("node node1", "queue=small")
    submitter.start("-q small -l ncpus=4")
    report = cure(submitter, submitter.submit("-q small"), "Not enough free nodes", "qmove workq JOB")
    assert tally(report)["not among the nodes of queue small"] == ["node2", "node3"]


def test_dedicated_time(submitter):
    period = " ".join(clock(seconds, "%m/%d/%Y %H:%M") for seconds in (HOUR, 2 * HOUR))
    submitter.configure(dedicated_time=period)
    submitter.queue("dedq")
    job = submitter.submit("-l walltime=3:00:00")
    report = cure(submitter, job, "cross dedicated time boundary", "qalter -l walltime=00:55:00 JOB")
    assert time.strftime("%m/%d/%Y %H:%M", time.localtime(report["start"])) == period[17:]
    cure(submitter, submitter.submit("-q dedq -l walltime=60"), "Dedicated time conflict", "qmove workq JOB")


def test_prime_time(submitter):
    submitter.configure(holidays=ALL_DAY.format(year=time.localtime().tm_year))
    submitter.queue("np_night")
    cure(submitter, submitter.submit("-q np_night"), "nonprimetime only", "qmove workq JOB")


def test_crossing_into_prime_time_and_a_queue_for_it(submitter):
    morning = clock(2 * HOUR, "%H%M"), clock(4 * HOUR, "%H%M")
    if not clock(0, "%H%M") < morning[0] < morning[1]:
        morning = "0300", "0500"
    days = "".join(f"\n{day} {morning[0]} {morning[1]}" for day in ("weekday", "saturday", "sunday"))
    submitter.configure("backfill_prime: true", holidays=f"YEAR {time.localtime().tm_year}{days}")
    submitter.queue("p_day")
    report = cure(
        submitter, submitter.submit("-q p_day -l walltime=600"), "primetime only", "qmove workq JOB"
    )
    assert time.strftime("%H%M", time.localtime(report["start"])) == morning[0]
    job = submitter.submit("-l walltime=48:00:00")
    report = submitter.why(job)
    assert report["causes"][0]["text"] == "Job will cross into primetime"
    [command] = report["remedies"][0]["commands"]
    assert command.startswith("qalter -l walltime=")
    submitter.run(*shlex.split(command))
    submitter.cluster.wait_for(job, "R")


def test_a_job_that_was_preempted(submitter):
    submitter.queue("express", "priority=200")
    job = submitter.start("-l select=3:ncpus=4")
    urgent = submitter.start("-q express -l walltime=1:00:00")
    submitter.cluster.wait_for(job, "S")
    report = cure(
        submitter, job, "suspended for a job", f"qdel {urgent}", obstacles=[("running job", urgent)]
    )
    assert report["start"] == started(submitter, urgent) + HOUR


@pytest.mark.parametrize("prefix", ["", "admin-"])
def test_a_job_that_an_operator_suspended(submitter, prefix):
    job = submitter.start()
    submitter.run("qsig", "-s", f"{prefix}suspend", job)
    cure(submitter, job, "suspended with qsig", f"qsig -s {prefix}resume JOB")


@pytest.mark.parametrize("what", ["-I 60 -l select=3:ncpus=4", "--hosts node1 node2 node3"])
def test_a_reservation_ahead(submitter, what):
    name = submitter.reserve(f"-R {clock(HOUR)} -D {HOUR} {what}")
    remedy, obstacles = "qalter -l walltime=00:55:00 JOB", [("reservation", name)]
    report = cure(submitter, submitter.submit(), "conflict with reservation", remedy, obstacles=obstacles)
    assert report["start"] == report["obstacles"][0]["end"]
    assert [reason[:27] for reason in tally(report)] == ["set aside for a reservation"]


def test_a_reservation_of_what_the_server_counts(submitter):
    submitter.create("resource seats", "type=long,flag=q")
    submitter.set("server", "resources_available.seats=3")
    name = submitter.reserve(f"-I 60 -R {clock(HOUR)} -D {HOUR} -l select=1:host=node3 -l seats=2")
    job, obstacles = submitter.submit("-l seats=2,walltime=10:00:00"), [("reservation", name)]
    cure(submitter, job, "conflict with reservation", "qalter -l seats=1 JOB", obstacles=obstacles)


def test_a_reservation_that_is_running(submitter):
    name = submitter.reserve(f"-I 60 -R now -D {HOUR} -l select=3:ncpus=4")
    queue = name.partition(".")[0]
    inside = submitter.start(f"-q {queue} -l select=2:ncpus=4,walltime=600")
    job = submitter.submit("-l walltime=600")
    cure(submitter, job, "Not enough free nodes", f"qmove {queue} JOB", obstacles=[("reservation", name)])
    job = submitter.submit(f"-q {queue} -l ncpus=4,walltime=600")
    report = cure(submitter, job, "resource: ncpus", "qalter -l select=1:ncpus=3 JOB")
    assert inside in [each["id"] for each in report["obstacles"]]


def test_a_reservation_that_has_not_begun(submitter):
    name = submitter.reserve(f"-I 60 -R {clock(HOUR)} -D {HOUR} -l select=1:ncpus=4")
    report = cure(
        submitter, submitter.submit(f"-q {name.partition('.')[0]}"), f"{name} begins at", "qmove workq JOB"
    )
    assert report["start"] == submitter.json("top")["reservations"][0]["start"]


def test_jobs_take_turns_in_a_reservation_that_has_not_begun(submitter):
    queue = submitter.reserve(f"-I 60 -R {clock(HOUR)} -D {HOUR} -l select=1:ncpus=4").partition(".")[0]
    start = submitter.json("top")["reservations"][0]["start"]
    requests = *["ncpus=4,walltime=600"] * 2, "select=2:ncpus=1,place=scatter"
    reports = [submitter.why(submitter.submit(f"-q {queue} -l {each}")) for each in requests]
    assert [(each["verdict"], each["start"], each["start_after"]) for each in reports] == [
        ("waiting", start, None),
        ("waiting", start + 600, None),
        ("never", None, None),
    ]


@pytest.mark.parametrize("hold", ["", "-h"])
def test_a_job_that_will_not_fit_in_its_reservation(submitter, hold):
    name = submitter.reserve(f"-I 60 -R {clock(HOUR)} -D {HOUR} -l select=2:ncpus=2,place=scatter")
    job = submitter.submit(f"{hold} -q {name.partition('.')[0]} -l select=1:ncpus=3")
    report = submitter.why(job)
    assert (report["verdict"], report["causes"][-1]["text"]) == (
        "never",
        "It does not fit in its reservation",
    )
    assert report["causes"][-1]["culprit"] == "Insufficient amount of resource: ncpus (R: 3 A: 2 T: 2)"
    assert tally(report)["has less than ncpus=3"] == ["node1", "node2"]
    assert report["remedies"][0]["commands"][-1] == f"qmove workq {job}"


def test_the_next_occurrence_of_a_standing_reservation(submitter):
    name = submitter.reserve(f"-I 60 -R now -D {HOUR} -r FREQ=DAILY;COUNT=3 -l select=1:ncpus=4")
    queue, [first] = name.partition(".")[0], submitter.json("top")["reservations"]
    submitter.start(f"-q {queue} -l ncpus=4,walltime=5:00:00")
    report = cure(
        submitter, submitter.submit(f"-q {queue} -l walltime=600"), "resource: ncpus", "qmove workq JOB"
    )
    assert (report["obstacles"][0]["end"], report["start"]) == (first["end"], first["start"] + 24 * HOUR)


def test_a_reservation_whose_node_is_offline(submitter):
    name = submitter.reserve(f"-I 60 -R now -D {HOUR} -l select=1:ncpus=4:host=node2")
    submitter.take_offline("node2")
    job = submitter.submit(f"-q {name.partition('.')[0]} -l select=1:host=node2")
    report = submitter.why(job)
    submitter.run("pbsnodes", "-r", "node2")
    assert (tally(report)["offline"], report["verdict"]) == (["node2"], "waiting")
    assert ["pbsnodes -r node2"] in [each["commands"] for each in report["remedies"]]
    submitter.cluster.wait_for(job, "R")


def test_a_reservation_that_lost_its_nodes_to_maintenance(submitter):
    name = submitter.reserve(f"-I 60 -R now -D {HOUR} -l select=1:ncpus=4:host=node2")
    window = submitter.reserve(f"-R now -D {HOUR} --hosts node2")
    job = submitter.submit(f"-q {name.partition('.')[0]}")
    report = cure(
        submitter, job, f"{name} has lost its nodes to maintenance", "qmove workq JOB", culprit=window
    )
    assert (report["verdict"], report["start"], len(report["causes"])) == ("waiting", None, 1)


def test_several_obstacles_at_once(submitter):
    submitter.queue("idle")
    submitter.run("qstop", "idle")
    submitter.cluster.qmgr("set server scheduling = false")
    job = submitter.submit(f"-h -a {clock(HOUR)} -q idle -l ncpus=5")
    steps = (
        "qrls -h u JOB && qalter -a 200001010000 JOB && qstart idle && qmgr -c 'set server scheduling = true'"
    )
    report = cure(submitter, job, "a user hold", f"{steps} && qalter -l select=1:ncpus=4 JOB")
    assert [cause["kind"] for cause in report["causes"]] == [
        "hold",
        "start time",
        "queue",
        "scheduling",
        "scheduler",
    ]
    assert report["remedies"][0]["role"] == "operator"


def test_a_start_time_counts_in_the_estimate(submitter):
    full = submitter.start("-l select=3:ncpus=4,walltime=2:00:00")
    soon, late = (submitter.submit(f"-a {clock(hours * HOUR)} -l walltime=60") for hours in (1, 3))
    assert submitter.why(soon)["start"] == started(submitter, full) + 2 * HOUR
    assert submitter.why(late)["start"] == int(submitter.cluster.job(late)["Execution_Time"])


def test_a_dependency(submitter):
    first = submitter.start()
    cure(submitter, submitter.submit(f"-W depend=afterok:{first}"), f"{first} to succeed", "qrls -h s JOB")


def test_routing(submitter):
    submitter.queue("shut")
    submitter.run("qdisable", "shut")
    submitter.create("queue door", "queue_type=route,route_destinations=shut,enabled=true,started=true")
    cure(
        submitter,
        submitter.submit("-q door"),
        "routing queue door",
        "qenable shut",
        culprit="shut: it is disabled",
    )


def test_a_hook_s_refusal_is_passed_on(submitter):
    (submitter.cluster.work / "no.py").write_text("import pbs\npbs.event().reject('not today')\n")
    submitter.create("hook no", "event=runjob")
    submitter.cluster.qmgr("import hook no application/x-python default no.py")
    job = submitter.submit()
    until(lambda: "not today" in submitter.cluster.job(job).get("comment", ""))
    report = submitter.why(job)
    assert (report["causes"][0]["culprit"], report["remedies"]) == ("not today", [])


def test_a_dry_run_gives_the_same_answer_and_submits_nothing(submitter):
    submitter.start("-l select=2:ncpus=4,walltime=1:00:00")
    options = "-l", "select=2:ncpus=4"
    trial = json.loads(submitter.run("qsub", "--dry-run", *options, "--json", input="true").stdout)
    assert submitter.json("top")["jobs"]["queued"] == 0
    report = submitter.json("why", submitter.submit(" ".join(options)))
    assert all(trial[key] == report[key] for key in ("causes", "obstacles", "nodes", "position", "start"))
    assert trial["remedies"][0]["commands"] == ["qsub -l select=1:ncpus=4 ..."]
    assert "would start now" in submitter.run("qsub", "--dry-run", "--", "true").stdout
    never = submitter.run("qsub", "--dry-run", input="#PBS -l ncpus=9\ntrue", check=False)
    assert (never.returncode, never.stdout.splitlines()[0]) == (1, "This job could never run (queue workq)")
    assert "Unknown queue" in submitter.run("qsub", "--dry-run", "-q", "no", "--", "true", check=False).stderr


def test_dry_run_as_an_argument_of_the_job_is_not_an_option(submitter):
    assert (
        submitter.cluster.output(submitter.run("qsub", "--", "echo", "--dry-run").stdout.strip())
        == "--dry-run\n"
    )


def test_other_users_jobs_stay_hidden_if_the_site_wants(submitter):
    job, done = submitter.submit("-h"), submitter.finish()
    assert submitter.as_stranger("why", job=job)["verdict"] == "waiting"
    submitter.set("server", "query_other_jobs=false")
    for call, asked in ("why", job), ("summary", done):
        assert submitter.as_stranger(call, job=asked).startswith("Unauthorized")
    assert submitter.as_stranger("history")["jobs"] == []
    assert "only their own" in submitter.as_stranger("history", user="root")


def test_jobs_that_do_not_wait_and_bad_ids(submitter):
    assert [submitter.json("why", job)["verdict"] for job in (submitter.start(), submitter.finish())] == [
        "running",
        "finished",
    ]
    done = submitter.run("pbspy", "why", "99999\x1b[2J", check=False)
    assert (done.returncode, done.stderr) == (1, "pbspy why: Unknown Job Id 99999\\x1b[2J\n")
