from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import until
from tests.web.served import Served


def scrape(web):
    families = text_string_to_metric_families(web.anybody.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def answered(client, path):
    """A probe gives the server only a few seconds, which a busy machine may overrun."""
    return until(lambda: (answer := client.get(path)).status_code != 503 and answer, f"an answer to {path}")


def probes(web):
    return [web.anybody.get(path).status_code for path in ("/livez", "/healthz", "/readyz")]


def test_metrics_count_jobs_resources_and_times(web):
    (web.cluster.work / "hook.py").write_text("import pbs\npbs.event().accept()\n")
    web.cluster.qmgr(
        "set node node1 resources_available.ngpus=2",
        "create hook gate event=queuejob",
        "import hook gate application/x-python default hook.py",
    )
    web.cluster.wait_for(web.submit(resources={"select": "1:ncpus=3:mem=1gb:ngpus=1"}), "R")
    web.submit_held()

    found = until(lambda: (found := scrape(web))["pbspy_up",] and found)
    assert [found["pbspy_jobs", "workq", state] for state in ("running", "held", "queued")] == [1, 1, 0]
    assert [found[f"pbspy_used_{name}",] for name in ("cpus", "memory_bytes", "gpus")] == [3, 1 << 30, 1]
    assert [found[f"pbspy_node_{name}",] for name in ("cpus", "memory_bytes", "gpus")] == [8, 16 << 30, 2]
    assert [found["pbspy_nodes", state] for state in ("busy", "idle", "down")] == [1, 1, 0]
    assert found["pbspy_job_wait_seconds_count", "workq"] == 1
    assert found["pbspy_hook_calls_total", "queuejob"] == 2
    assert found["pbspy_hook_seconds_total", "queuejob"] > 0
    for name in "pbspy_commit_seconds", "pbspy_scheduler_cycle_seconds":
        assert found[f"{name}_bucket", "+Inf"] == found[f"{name}_count",] > 0
        assert 0 < found[f"{name}_sum",] < 600


def test_health_gives_details_only_for_a_token(web):
    assert answered(web.anybody, "/readyz").json() == {"ok": True}
    details = answered(web.client(web.token, ""), "/readyz").json()["details"]
    assert (details["scheduler"], details["usable_nodes"], details["problems"]) == (True, 2, [])
    assert answered(web.client("wrong", ""), "/healthz").status_code == 401


def test_the_web_process_outlasts_an_outage_and_says_what_is_down(cluster):
    with Served(cluster) as web:
        revoked = web.new_token()
        cluster.run("pbspy", "token", "revoke", revoked)
        cluster.kill("scheduler")
        until(lambda: probes(web) == [200, 200, 503])
        with web.events() as events:
            web.submit_held()
            _, last_id, _ = next(events)
            cluster.kill("server")
            list(events)
        assert probes(web) == [200, 503, 503]
        assert scrape(web) == {("pbspy_up",): 0}
        assert web.api.get("/jobs").status_code == 503

        cluster.up()
        until(lambda: probes(web) == [200, 200, 200])
        assert web.api.get("/jobs").json()["total"] == 1
        assert web.client(revoked).get("/jobs").status_code == 401
        with web.events(**{"Last-Event-ID": last_id}) as events:
            assert next(events)[0] == "reset"
            web.process.terminate()
            list(events)
