import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from pbspy.ifl import PbsError, errors
from tests.support.waiting import until


def token_command(web, *words, check=True):
    return web.cluster.run("pbspy", "token", *words, check=check)


def test_a_token_is_listed_by_its_id_and_ends_with_its_streams_when_revoked(web):
    issued = json.loads(token_command(web, "--expires", "2h", "--label", "portal", "--json").stdout)
    api = web.client(issued["token"])
    assert issued["expires"] - issued["created"] == 7200
    assert api.get("/whoami").json() == {"user": issued["user"], "role": "manager"}
    [line] = [line for line in token_command(web, "list").stdout.splitlines() if line.endswith("portal")]

    with web.events(api) as events:
        token_command(web, "revoke", line.split()[0])
        assert list(events) == []
    assert api.get("/whoami").status_code == 401
    assert "No such token" in token_command(web, "revoke", issued["token"], check=False).stderr


def test_a_token_expires(web):
    api = web.client(web.new_token(lifetime=1))
    until(lambda: api.get("/whoami").status_code == 401)


@pytest.mark.parametrize(
    ("option", "words"), [("--expires=400d", "366 days"), ("--label=\x1b[2J", "control")]
)
def test_a_bad_wish_is_refused_with_its_cause(web, option, words):
    done = token_command(web, option, check=False)
    assert (done.returncode, done.stdout, words in done.stderr) == (1, "", True)


def test_no_file_holds_a_token(web):
    token = token_command(web).stdout.strip()
    assert web.client(token).get("/whoami").status_code == 200
    web.anybody.get("/api/v1/jobs", params={"token": token})
    files = {}
    # The MOMs may still be clearing up after the jobs of another test.
    for folder, _, names in os.walk(web.cluster.folder):
        for path in filter(Path.is_file, (Path(folder, name) for name in names)):
            with suppress(FileNotFoundError):
                files[path] = path.read_bytes()
    assert web.cluster.home / "server_priv/pbspy.db" in files
    assert not [path for path, data in files.items() if token.rpartition("_")[2].encode() in data]


def test_a_connection_keeps_no_rights_of_its_own_and_cannot_renew_a_token(web):
    with web.cluster.connect() as pbs:
        pbs.call("bearer", web.token)
        with pytest.raises(PbsError) as renewal:
            pbs.call("issue_token", '{"lifetime": 60}')
        with pytest.raises(PbsError):
            pbs.call("bearer", "")
        with pytest.raises(PbsError) as status:
            pbs.status_server()
    assert (renewal.value.code, status.value.code) == (errors.UNAUTHORIZED, errors.BAD_CREDENTIAL)


def test_a_user_has_a_users_rights_whoever_runs_the_web_process(web):
    api, theirs = web.client(web.token_of("daemon")), web.submit_held(environment={"KEY": "secret"})
    own = web.submit(api=api, attributes={"Hold_Types": "u"})

    assert web.job(own)["owner"] == "daemon"
    assert api.patch(f"/jobs/{own}", json={"name": "mine"}).status_code == 200
    assert "secret" not in api.get(f"/jobs/{theirs}").text
    refused = [
        api.delete(f"/jobs/{theirs}"),
        api.post(f"/jobs/{theirs}/release"),
        api.patch(f"/jobs/{theirs}", json={"name": "mine"}),
        api.post(f"/jobs/{own}/hold?types=s"),
        api.patch("/server", json={"attributes": {"managers": "daemon@*"}}),
        api.patch("/nodes/node1", json={"attributes": {"state": "offline"}}),
        api.post("/jobs", json={"script": "true", "attributes": {"User_List": "root"}}),
    ]
    assert [answer.status_code for answer in refused] == [403] * len(refused)

    with web.setting("operators", "daemon@*"):
        assert api.delete(f"/jobs/{theirs}").status_code == 204
    with web.setting("acl_user_enable", True):
        assert api.get("/jobs").status_code == 403


def test_a_user_sees_and_revokes_only_its_own_tokens(web):
    with web.cluster.connect() as pbs:
        pbs.call("bearer", web.token_of("bin"))
        assert [token["user"] for token in json.loads(pbs.call("list_tokens"))] == ["bin"]
        with pytest.raises(PbsError):
            pbs.call("revoke_token", json.dumps(web.token.split("_")[1]))


def test_jobs_that_qstat_hides_are_hidden_everywhere(web):
    token = web.token_of("daemon")
    api = web.client(token)
    with web.setting("query_other_jobs", False, True), web.events(api) as events:
        hidden = web.submit(name="hidden")
        web.cluster.wait_for(hidden, "R")
        own = web.submit(api=api, attributes={"Hold_Types": "u"})

        assert next(data["name"] for name, _, data in events if name == "job") == own
        assert [job["id"] for job in api.get("/jobs").json()["items"]] == [own]
        assert api.get("/jobs?owner=root").json()["total"] == 0
        assert [api.get(f"/jobs/{hidden}{more}").status_code for more in ("", "/why")] == [403, 403]
        assert web.client(token, "").get("/board").json()["bars"] == []
        assert len(web.client(web.token, "").get("/board").json()["bars"]) == 1


def test_without_the_extra_the_command_says_how_to_install_it(web):
    hiding = "import sys; sys.modules['fastapi'] = None; from pbspy.tool.main import main; sys.exit(main())"
    done = web.cluster.run(sys.executable, "-c", hiding, "web", check=False)
    assert (done.returncode, "pip install '.[web]'" in done.stderr) == (1, True)


def test_a_port_that_is_taken_is_named(web):
    port = web.url.rpartition(":")[2]
    done = web.cluster.run("pbspy", "web", "--port", port, check=False)
    assert (done.returncode, f"cannot listen on 127.0.0.1 port {port}" in done.stderr) == (1, True)
