"""A running `pbspy web`, and ways to call it."""

import json
import os
import pwd
import subprocess
from contextlib import contextmanager

import httpx

from pbspy.ifl import connect, protocol
from pbspy.tool.host.home import Home
from tests.support.machine import unavailable
from tests.support.waiting import until


class Served:
    def __init__(self, cluster):
        self.cluster, self.log = cluster, cluster.folder / "web.log"
        with self.log.open("w") as log:
            argv = ["pbspy", "web", "--home", cluster.home, "--port", "0"]
            env = cluster.env | {"SECRET_OF_THE_WEB_PROCESS": "kept"}
            self.process = subprocess.Popen(argv, env=env, stdout=log, stderr=log)
        self._clients = []

    def __enter__(self):
        until(lambda: "\n" in self.log.read_text(), "pbspy web to say where it listens")
        self.url = self.log.read_text().split()[2]
        self.token = self.new_token()
        self.api = self.client(self.token)
        self.anybody = self.client(None, "")
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.process.terminate()
        self.process.wait(60)
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def client(self, token, prefix="/api/v1"):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._clients.append(
            httpx.Client(base_url=self.url + prefix, headers=headers, timeout=120, trust_env=False)
        )
        return self._clients[-1]

    def new_token(self, lifetime=3600):
        with self.cluster.connect() as pbs:
            return json.loads(pbs.call("issue_token", json.dumps({"lifetime": lifetime})))["token"]

    def token_of(self, user):
        if os.geteuid():
            unavailable("acting as another user needs root")
        conf = Home(self.cluster.home).conf()
        # The server asks the kernel who made the connection.
        os.seteuid(pwd.getpwnam(user).pw_uid)
        try:
            pbs = connect(conf=conf)
        finally:
            os.seteuid(0)
        with pbs:
            return json.loads(pbs.call("issue_token", '{"lifetime": 3600}'))["token"]

    def submit(self, script="sleep 600", api=None, **fields):
        body = {"script": script, "workdir": str(self.cluster.work)} | fields
        answer = (api or self.api).post("/jobs", json=body)
        assert answer.status_code == 201, answer.text
        return answer.json()["id"]

    def submit_held(self, **fields):
        return self.submit(attributes={"Hold_Types": "u"}, **fields)

    def job(self, job_id):
        answer = self.api.get(f"/jobs/{job_id}")
        assert answer.status_code == 200, answer.text
        return answer.json()

    @contextmanager
    def setting(self, name, value, usual=None):
        assert self.api.patch("/server", json={"attributes": {name: value}}).status_code == 200
        try:
            yield
        finally:
            self.api.patch("/server", json={"attributes": {name: usual}}).raise_for_status()

    @contextmanager
    def events(self, api=None, **headers):
        """An iterator of (name, id, data), past the first event."""
        with (api or self.api).stream("GET", "/events", headers=headers) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            events = _parsed(response.iter_lines())
            assert next(events)[0] == "ready"
            yield events

    def clear(self):
        with self.cluster.connect() as pbs:
            for reservation in pbs.status(protocol.STATUS_RESV):
                pbs.delete_reservation(reservation.name)
            if jobs := pbs.select_jobs():
                pbs.delete_jobs(jobs)
            until(lambda: not pbs.select_jobs(), "the jobs to go")
            until(lambda: not pbs.status(protocol.STATUS_RESV), "the reservations to go")


def _parsed(lines):
    fields = {}
    for line in lines:
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line and "event" in fields:
            yield fields["event"], fields["id"], json.loads(fields["data"])
            fields = {}
