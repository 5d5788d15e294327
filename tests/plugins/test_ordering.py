from pbspy.sched.testing import Site
from pbspy_plugins import job_order, queue_order


def make_site(config="", folder=None):
    policies = {"job_order": job_order, "queue_order": queue_order}
    return Site(nodes=1, config=config, policies=policies, folder=folder)


def order(site, **jobs):
    """The names of jobs that each need the whole cluster, in the order in which they run."""
    names = {site.submit("1:ncpus=4", **settings): name for name, settings in jobs.items()}
    ran = []
    for _ in names:
        site.cycle()
        [job] = site.running()
        ran.append(names[job.id])
        site.finish(job.id)
    return " ".join(ran)


def test_queues_go_by_priority_unless_by_queue_is_off():
    site = make_site()
    site.queue("better", priority=50)
    assert order(site, a={}, b={"queue": "better"}, c={}) == "b a c"
    site.configure("by_queue: false")
    assert order(site, a={}, b={"queue": "better"}, c={}) == "a b c"


def test_round_robin_takes_turns_among_equal_queues_from_cycle_to_cycle():
    site = make_site("round_robin: true")
    site.queue("other")
    site.queue("better", priority=1)
    other, better = {"queue": "other"}, {"queue": "better"}
    assert (
        order(site, w1={}, w2={}, w3={}, o1=other, o2=other, b1=better, b2=better) == "b1 b2 w1 o1 w2 o2 w3"
    )


def test_round_robin_takes_turns_within_a_cycle():
    site = make_site("round_robin: true")
    site.queue("other")
    jobs = [site.submit(queue=queue) for queue in ["workq"] * 4 + ["other"] * 4]
    assert site.states(*jobs) == "RRQQRRQQ"


def test_later_sort_keys_break_ties():
    site = make_site('job_sort_key: "job_priority HIGH ALL"\njob_sort_key: "Walltime low"')
    jobs = {"c": {"walltime": 1}, "b": {"priority": 5, "walltime": 9}, "a": {"priority": 5, "walltime": 2}}
    assert order(site, **jobs) == "a b c"


def test_a_bad_sort_key_is_reported():
    site = make_site('job_sort_key: "arch HIGH"\njob_sort_key: "ncpus"')
    assert order(site, a={}, b={}) == "a b"
    assert "line 2: job_sort_key: write a resource and HIGH or LOW" in site.core.problems[0]
    assert "job_sort_key: arch is neither a numeric resource" in site.core.problems[1]


def test_the_formula_counts_sizes_in_kb_and_outranks_sort_keys():
    site = make_site('job_sort_key: "job_priority LOW"')
    site.set_server(job_sort_formula="file + job_priority")
    assert order(site, c={"priority": 1023}, b={"file": "1mb"}, a={"file": "1mb", "priority": 1}) == "a b c"


def test_a_job_rises_past_the_threshold_as_it_accrues_eligible_time():
    site = make_site()
    site.set_server(job_sort_formula="eligible_time")
    site.set_scheduler(job_sort_formula_threshold=1000)
    accruing, stalled = site.submit(accrued=0, accruing_since=site.now), site.submit(accrued=1000)
    assert site.comment(accruing) == "Not Running: Job is under job_sort_formula threshold value"
    site.advance(1800)
    assert site.states(accruing, stalled) == "RQ"


def test_a_job_that_the_formula_cannot_score_scores_zero_and_is_reported():
    site = make_site()
    site.set_server(job_sort_formula="1 / walltime")
    endless, short = site.submit("1:ncpus=4"), site.submit("1:ncpus=4", walltime=60)
    assert site.states(endless, short) == "QR"
    assert site.core.problems == ("job_sort_formula: job 1.svr scores 0: float division by zero",)
    site.finish(endless)
    site.cycle()
    assert site.core.problems == ()


def write_score(folder, function):
    (folder / "plugins").mkdir()
    (folder / "plugins/wfp.py").write_text(
        f"from pbspy_plugins.score import job_score\n@job_score\n{function}"
    )


def test_a_score_function_orders_jobs(tmp_path):
    write_score(
        tmp_path, "def wfp(queued_time, wall_time, size): return (queued_time / wall_time) ** 3 * size"
    )
    site = make_site(folder=tmp_path)

    def job(waited, walltime, nodect=1):
        return {"queued": site.now - waited, "walltime": walltime, "nodect": nodect}

    assert order(site, d={}, c=job(10, 100), b=job(20, 100), a=job(10, 100, 9)) == "a b c d"


def test_a_score_function_with_an_unknown_variable_is_reported(tmp_path):
    write_score(tmp_path, "def wfp(age): return age")
    [problem] = make_site(folder=tmp_path).core.problems
    assert "wfp takes age; a score may take queued_time" in problem
