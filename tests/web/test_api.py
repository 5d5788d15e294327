import getpass
import time

import pytest

from tests.support.waiting import until


def test_a_submitted_job_runs_with_its_directives_and_nothing_of_the_web_process(web):
    script = (
        '\ufeff#PBS -N lost -V\r\n#PBS -l walltime=5:00\r\necho "$A|$SECRET_OF_THE_WEB_PROCESS"\r\nexit 3\r\n'
    )
    job_id = web.submit(script, name="won", environment={"A": "a,'b\\"}, resources={"mem": 1 << 30})

    assert web.cluster.output(job_id).endswith("a,'b\\|\n")
    job = web.job(job_id.partition(".")[0])
    assert (job["id"], job["name"], job["owner"]) == (job_id, "won", getpass.getuser())
    assert (job["state"], job["exit_status"], job["walltime"], job["mem"]) == ("F", 3, 300, 1 << 30)
    assert job["attributes"]["Resource_List"]["walltime"] == 300
    assert job["attributes"]["Rerunable"] is True
    assert job_id in [each["id"] for each in web.api.get("/history?failed=true").json()["items"]]


def test_a_job_is_altered_released_requeued_held_and_deleted(web):
    job_id = web.submit_held(resources={"walltime": "1h", "cput": 50})
    changes = {"name": "new", "priority": 5, "resources": {"walltime": 600, "cput": None}}
    assert web.api.patch(f"/jobs/{job_id}", json=changes).json() == {"id": job_id, "warnings": []}
    job = web.job(job_id)
    assert (job["state"], job["name"], job["walltime"], job["attributes"]["Priority"]) == ("H", "new", 600, 5)
    assert "cput" not in job["attributes"]["Resource_List"]
    assert web.api.post(f"/jobs/{job_id}/requeue").status_code == 409

    assert web.api.post(f"/jobs/{job_id}/release").status_code == 204
    until(lambda: web.job(job_id)["attributes"]["substate"] == 42)
    with web.setting("scheduling", False, True):
        assert web.api.post(f"/jobs/{job_id}/requeue").status_code == 204
        assert web.job(job_id)["state"] == "Q"
        assert web.api.post(f"/jobs/{job_id}/hold?types=o").status_code == 204
        assert web.job(job_id)["attributes"]["Hold_Types"] == "o"

    assert web.api.delete(f"/jobs/{job_id}").status_code == 204
    assert web.job(job_id)["state"] == "F"
    assert web.api.delete(f"/jobs/{job_id}").status_code == 409
    assert web.api.get("/jobs/999999").status_code == 404


def test_pages_hold_each_job_once_while_the_queue_changes(web):
    ids = [web.submit_held(name=f"Job-{n % 2}") for n in range(7)]
    first = web.api.get("/jobs?limit=3").json()
    web.api.delete(f"/jobs/{ids[2]}")
    second = web.api.get("/jobs", params={"limit": 4, "after": first["next"]}).json()

    assert [job["id"] for job in first["items"] + second["items"]] == ids
    assert (first["total"], second["total"], second["next"]) == (7, 6, None)
    for query, count in {"text=job-1": 3, "state=QR": 0, "state=H&queue=workq": 6, "owner=nobody": 0}.items():
        assert web.api.get(f"/jobs?{query}").json()["total"] == count


def test_subjobs_are_listed_on_request_and_shown_by_id(web):
    array = web.submit(array="1-3", resources={"ncpus": 4})
    until(lambda: web.api.get("/jobs?subjobs=true&state=R").json()["total"] == 2)

    assert [(job["id"], job["subjobs"]) for job in web.api.get("/jobs").json()["items"]] == [(array, 3)]
    first = web.api.get("/jobs?subjobs=true&limit=2").json()
    [last] = web.api.get("/jobs", params={"subjobs": True, "after": first["next"]}).json()["items"]
    assert last["id"] == array.replace("[]", "[2]")
    assert web.job(array.replace("[]", "[3]"))["state"] == "Q"
    assert web.api.get(f"/jobs/{array.replace('[]', '[4]')}").status_code == 404


def test_why_names_the_job_in_the_way(web):
    big = web.submit(resources={"select": "2:ncpus=4", "walltime": 600})
    web.cluster.wait_for(big, "R")
    why = web.api.get(f"/jobs/{web.submit()}/why").json()
    assert why["verdict"] == "waiting"
    assert [each["id"] for each in why["obstacles"]] == [big]


def test_a_job_shows_its_nodes_or_why_it_waits_apart_from_its_comment(web):
    big = web.submit(resources={"select": "2:ncpus=4"})
    web.cluster.wait_for(big, "R")
    assert (web.job(big)["vnodes"], web.job(big)["wait_reason"]) == (
        {"count": 2, "first": ["node1", "node2"]},
        None,
    )
    waiting = web.submit()
    until(lambda: web.job(waiting)["wait_reason"])
    shown = web.job(waiting)
    assert (shown["comment"], shown["vnodes"]) == (f"Not Running: {shown['wait_reason']}", None)
    web.clear()
    ended = {job["id"]: job["vnodes"] for job in web.api.get("/history").json()["items"]}
    assert (ended[big]["count"], ended[waiting]) == (2, None)


def test_the_history_is_paged_from_the_newest(web):
    ids = [web.submit_held(project="paged") for _ in range(3)]
    web.clear()
    first = web.api.get("/history?project=paged&limit=2").json()
    second = web.api.get("/history", params={"project": "paged", "after": first["next"]}).json()
    assert [job["id"] for job in first["items"] + second["items"]] == ids[::-1]
    assert (second["next"], second["items"][0]["outcome"]) == (None, "deleted")


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"script": None}, "script"),
        ({"script": "#PBS -Z\ntrue"}, "script"),
        ({"script": "#PBS -l walltime=soon\ntrue"}, "script"),
        ({"script": "#PBS -I\ntrue"}, "script"),
        ({"script": "#PBS -q nowhere\ntrue"}, "script"),
        ({"colour": "red"}, "colour"),
        ({"name": "two\nlines"}, "name"),
        ({"priority": "5"}, "priority"),
        ({"queue": "nowhere"}, "queue"),
        ({"array": "9-1"}, "array"),
        ({"depend": "afterok:first"}, "depend"),
        ({"workdir": "here"}, "workdir"),
        ({"environment": {"A": "\0"}}, "environment"),
        ({"environment": {"A B": ""}}, "environment.A B"),
        ({"resources": {"ncpus": 1, "walltime": "soon"}}, "resources.walltime"),
        ({"resources": {"ncpus": 1, "waltime": 5}}, "resources.waltime"),
        ({"resources": {"mem": {}}}, "resources.mem"),
        ({"resources": {"select": "1:ncpus=many"}}, "resources.select"),
        ({"attributes": {"Join_Path": "x"}}, "attributes.Join_Path"),
        ({"attributes": {"Colour": "red"}}, "attributes.Colour"),
        ({"attributes": {"Block": 22}}, "attributes.Block"),
    ],
)
def test_a_bad_submission_gets_422_and_the_field(web, body, field):
    answer = web.api.post("/jobs", json={"script": "true"} | body)
    assert (answer.status_code, answer.json()["field"]) == (422, field), answer.text
    assert web.api.get("/jobs").json()["total"] == 0


@pytest.mark.parametrize(
    ("method", "path", "field"),
    [
        ("GET", "/jobs?limit=0", "limit"),
        ("GET", "/jobs?state=running", "state"),
        ("GET", "/jobs?state=R&state=Q", "state"),
        ("GET", "/nodes?limt=1", "limt"),
        ("GET", "/jobs/1,2", "id"),
        ("DELETE", "/jobs/1?forse=true", "forse"),
        ("GET", "/nodes/@default", "name"),
    ],
)
def test_a_bad_parameter_gets_422_and_its_name(web, method, path, field):
    answer = web.api.request(method, path)
    assert (answer.status_code, answer.json()["field"]) == (422, field)


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"{", 422),
        (b'{"script": "\\ud800"}', 422),
        (b"\xff", 400),
        (b"[" * 100_000, 400),
        (b" " * 5_000_000, 413),
    ],
    ids=["cut", "surrogate", "bytes", "deep", "large"],
)
def test_an_unreadable_body_is_refused(web, content, status):
    answer = web.api.post("/jobs", content=content, headers={"Content-Type": "application/json"})
    assert answer.status_code == status


def test_a_job_with_bytes_in_its_variables_can_be_shown(web):
    with web.cluster.connect() as pbs:
        job_id = pbs.submit({"Hold_Types": "u", "Variable_List": "A=\udcff"}, b"true")
    assert web.job(job_id)["attributes"]["Variable_List"].startswith("A=?")


def test_settings_are_typed_and_can_be_changed(web):
    limits = {"attributes": {"resources_max": {"mem": "1gb", "walltime": 90}, "acl_users": ["a", "b"]}}
    queue = web.api.patch("/queues/workq", json=limits).json()["attributes"]
    assert (queue["resources_max"], queue["acl_users"]) == ({"mem": 1 << 30, "walltime": 90}, ["a", "b"])
    assert web.api.post("/jobs", json={"script": "true", "resources": {"mem": "2gb"}}).status_code == 422
    queue = web.api.patch("/queues/workq", json={"attributes": {"resources_max": None}}).json()["attributes"]
    assert "resources_max" not in queue

    refused = web.api.patch("/server", json={"attributes": {"comment": "x", "max_array_size": "many"}})
    assert (refused.status_code, refused.json()["field"]) == (422, "attributes.max_array_size")
    assert "comment" not in web.api.get("/server").json()["attributes"]

    for state in "offline", "free":
        node = web.api.patch("/nodes/node2", json={"attributes": {"state": state}}).json()
        assert node["attributes"]["state"] == [state]
    first = web.api.get("/nodes?limit=1").json()
    [second] = web.api.get("/nodes", params={"after": first["next"]}).json()["items"]
    assert (first["total"], second["name"]) == (2, "node2")
    assert second["attributes"]["resources_available"]["mem"] == 8 << 30
    assert [web.api.get(f"/{kind}/R77").status_code for kind in ("nodes", "queues", "reservations")] == [
        404
    ] * 3


def test_a_reservation_is_confirmed_or_refused_with_the_reason(web):
    start = int(time.time()) + 3600
    wish = {"start": start, "end": start + 600, "resources": {"select": "2:ncpus=4"}}
    made = web.api.post("/reservations", json=wish).json()
    assert (made["attributes"]["reserve_start"], made["attributes"]["reserve_duration"]) == (start, 600)

    second = web.api.post("/reservations", json=wish)
    assert (second.status_code, made["name"].partition(".")[0] in second.json()["hint"]) == (409, True)
    assert web.api.post("/reservations", json=wish | {"end": start - 1}).json()["field"] == "end"
    assert [each["name"] for each in web.api.get("/reservations").json()["items"]] == [made["name"]]
    assert web.api.delete(f"/reservations/{made['name']}").status_code == 204
    until(lambda: web.api.get("/reservations").json()["total"] == 0)


def test_events_tell_a_jobs_life_and_resume_where_they_stopped(web):
    with web.events() as events:
        job_id, seen = web.submit("exit 7"), []
        for name, event_id, data in events:
            if name == "job" and data["what"] != "changed":
                seen.append((event_id, data))
                if data["what"] == "ended":
                    break
    assert [(data["name"], data["what"], data["state"]) for _, data in seen] == [
        (job_id, "queued", "Q"),
        (job_id, "started", "R"),
        (job_id, "ended", "F"),
    ]
    assert seen[2][1]["exit_status"] == 7
    with web.events(**{"Last-Event-ID": seen[0][0]}) as events:
        assert next((event_id, data) for name, event_id, data in events if name == "job") == seen[1]


def test_every_route_of_the_api_is_described_and_needs_a_token(web):
    paths = web.anybody.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path.startswith("/api/v1/")]
    assert len(routes) > 20
    assert web.api.put("/jobs/1").headers["Allow"] == "GET, PATCH, DELETE"
    for method, path in [*routes, ("get", "/board")]:
        for headers in {}, {"Authorization": f"Bearer {web.token[:-1]}x"}:
            answer = web.anybody.request(method, path.format(id=1, name="a"), headers=headers)
            assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer"), path
