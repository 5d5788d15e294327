"""`pbspy doctor`: check this host and its cluster, and say what to fix."""

import argparse
import os
import socket
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

from pbspy.ifl import Outage, PbsError, connect, munge
from pbspy.ifl.calls.admin import HEALTH, MEMBERS, HealthAnswer, MembersAnswer
from pbspy.ifl.conf import load_conf
from pbspy.ifl.hosts import short_name
from pbspy.link.network import has_many_hosts, server_hosts
from pbspy.link.tls import MOM, SERVER, trust_folder
from pbspy.server import store
from pbspy.server.store.schema import stored_format
from pbspy.tool.admin import doctor_logins, doctor_trust
from pbspy.tool.failure import SubcommandFailure
from pbspy.tool.host.daemons import Daemon
from pbspy.tool.host.home import Home
from pbspy.trust.layout import lease_seconds, unshared_accounting

MAX_SKEW_SECONDS = 30
EXPIRY_WARNING_SECONDS = 60 * 86400
_NAMED_AT_MOST = 10


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED_AT_MOST
    return ", ".join(names[:_NAMED_AT_MOST]) + (f" and {more} more" if more > 0 else "")


class Examination:
    """Each check yields its problems, with their cures."""

    def __init__(self, conf: dict[str, str]) -> None:
        self.conf = conf
        self.home = Home(Path(conf["PBS_HOME"]))
        self.is_site = has_many_hosts(conf)
        self.is_server = not self.is_site or (trust_folder(self.home.path) / f"{SERVER}.pem").exists()
        self.is_node = not self.is_site or (trust_folder(self.home.path) / f"{MOM}.pem").exists()
        self._health: HealthAnswer | None = None
        self._members: MembersAnswer | None = None
        self._skew = 0.0

    def server(self) -> Iterator[str]:
        try:
            with connect(conf=self.conf, timeout=doctor_trust.PATIENCE) as client:
                self._health = HEALTH.make(client, None)
                asked = time.time()
                self._members = MEMBERS.make(client, None)
        except Outage as outage:
            yield f"no server answers ({outage.reason}); start it, and see server_logs on its host"
            return
        # The server read its clock at some moment between the question and the answer.
        self._skew = max(asked - self._members["time"], self._members["time"] - time.time(), 0)
        shown_later = {*self._health.get("scheduler_problems", ()), *self._health.get("node_problems", ())}
        yield from (line for line in self._health["problems"] if line not in shown_later)

    def daemons(self) -> Iterator[str]:
        locks = (
            {"server": "server_priv/server.lock", "sched": "sched_priv/sched.lock"} if self.is_server else {}
        )
        for name, lock in (locks | ({"mom": "mom_priv/mom.lock"} if self.is_node else {})).items():
            logs = self.home.path / f"{name}_logs"
            if not Daemon(name, (), self.home.path / lock, logs).pid():
                start = f"systemctl start pbspy-{name}" if self.is_site else "pbspy up"
                yield f"pbs_{name} is not running; see {logs}, and run `{start}`"

    def scheduler(self, health: HealthAnswer) -> Iterator[str]:
        if not health["scheduler"]:
            yield "no scheduler is connected; start pbs_sched on a server's host, and see sched_logs there"
        yield from health.get("scheduler_problems", ())

    def nodes(self, health: HealthAnswer, members: MembersAnswer) -> Iterator[str]:
        states = health["nodes"]
        if not states:
            yield "there are no nodes; add some with `pbspy invite` and `pbspy join`"
        if down := [
            name for name, state in states.items() if {"down", "state-unknown"} & set(state.split(","))
        ]:
            yield f"no MOM is connected for {_some(down)}; run `pbspy doctor` there"
        yield from health.get("node_problems", ())
        soon = time.time() + EXPIRY_WARNING_SECONDS
        if stale := [name for name, expires in members["expires"].items() if expires < soon]:
            yield f"the certificates of {_some(stale)} are about to expire, or have; start or join them again"

    def enforcement(self) -> Iterator[str]:
        """These are facts, and no problems."""
        for words, moms in (self._health.get("enforced", {}) if self._health else {}).items():
            yield f"on {_some(moms)}: " + (f"the kernel enforces {words}" if words else "limits are polled")

    def clock(self) -> Iterator[str]:
        if self._skew > MAX_SKEW_SECONDS:
            yield f"this host's clock is {self._skew:.0f} s from the server's; run NTP on both"

    def names(self) -> Iterator[str]:
        own = {short_name(socket.gethostname()), self.conf.get("PBS_MOM_NODE_NAME")}
        unknown = []
        looped = []
        nodes = list(self._members["expires"]) if self._members else []
        for name in dict.fromkeys([*server_hosts(self.conf), *nodes]):
            try:
                if socket.gethostbyname(name).startswith("127.") and name.partition(".")[0] not in own:
                    looped.append(name)
            except OSError:
                unknown.append(name)
        if unknown:
            yield f"no address is known for {_some(unknown)}; add it to DNS or /etc/hosts"
        if looped:
            yield f"the address of {_some(looped)} is this host's loopback; correct DNS or /etc/hosts"

    def munge(self) -> Iterator[str]:
        path = self.conf.get("PBSPY_MUNGE_SOCKET", "")
        try:
            munge.decode(munge.encode(b"", path), path)
        except PbsError as error:
            yield f"{error.text}; start munged, with the same munge.key as on the server"

    def database(self) -> Iterator[str]:
        url = self.home.database_url()
        if self.conf.get("PBS_SECONDARY"):
            lease_seconds(self.conf)
            yield from filter(None, [unshared_accounting(self.home.server_priv)])
            if not url:
                yield "a standby needs PostgreSQL; move the store with `pbspy backup` and `restore --db`"
        if url or (self.home.server_priv / "pbspy.db").exists():
            try:
                with closing(store.connect(self.home.server_priv, url)) as database:
                    stored_format(database)
            except store.StoreError as error:
                yield f"{error}; " + (f"check {self.home.server_priv}/db_url" if url else "restore a backup")

    def checks(self) -> Iterator[tuple[str, Iterator[str]]]:
        if self.is_server or self.is_node:
            yield "daemons", self.daemons()
        yield "permissions", doctor_trust.permissions(self.conf, self.home)
        if self.is_site and (self.is_server or self.is_node):
            yield "certificates", doctor_trust.certificates(self.conf, self.home)
        if self.is_site:
            yield "commands", doctor_trust.commands(self.conf, self.home)
        if "munge" in self.conf.get("PBS_AUTH_METHOD", "").lower():
            yield "munge", self.munge()
        if self.is_server:
            yield "database", self.database()
        if self.is_node and doctor_logins.is_on(stack := doctor_logins.read_stack(Path("/"), "sshd")):
            yield "logins", chain(doctor_logins.problems(Path("/"), stack), doctor_logins.sshd_problems())
        yield "server", self.server()
        if self.is_site:
            yield "names", self.names()
        if self._health and self._members:
            yield "clock", self.clock()
            yield "scheduler", self.scheduler(self._health)
            yield "nodes", self.nodes(self._health, self._members)


def main(argv: list[str]) -> int:
    argparse.ArgumentParser(
        prog="pbspy doctor",
        description="Check this host and its cluster. The exit status is 1 if there is a problem.",
    ).parse_args(argv)
    conf = load_conf()
    status = 0
    for key in "PBS_HOME", "PBS_SERVER":
        if key not in conf:
            raise SubcommandFailure(f"{conf['PBS_CONF_FILE']} does not set {key}")
    if os.geteuid() not in (0, Path(conf["PBS_CONF_FILE"]).stat().st_uid):
        raise SubcommandFailure("run this as the cluster's owner, who can read its private files")
    examination = Examination(conf)
    for subject, check in examination.checks():
        problems: list[str] = []
        try:
            problems.extend(check)
        except (OSError, PbsError) as error:
            problems.append(str(error))
        for line in problems or [""]:
            print(f"{'FIX' if line else 'ok':3}  {subject:12}  {line}".rstrip(), flush=True)
        if problems:
            status = 1
    for line in examination.enforcement():
        print(f"{'ok':3}  {'nodes':12}  {line}")
    return status
