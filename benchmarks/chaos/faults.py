"""The kinds of fault, and the series that a seed stands for."""

import random
import time
from collections.abc import Callable
from signal import SIGKILL
from typing import NamedTuple

from benchmarks.chaos.cluster import Cluster, children_of
from pbspy.tool.host.processes import send
from tests.site.hosts import DATABASE_PASSWORD
from tests.support.postgres import find_binaries

Strike = Callable[[Cluster, str, float], None]  # the cluster, a host, and how long it lasts


def _kill(kind: str) -> Strike:
    def strike(cluster: Cluster, host: str, seconds: float) -> None:
        with cluster.daemons[host, kind].killed():
            time.sleep(seconds)

    return strike


def _freeze(kind: str) -> Strike:
    def strike(cluster: Cluster, host: str, seconds: float) -> None:
        with cluster.daemons[host, kind].frozen():
            time.sleep(seconds)

    return strike


def _kill_supervisors(cluster: Cluster, host: str, seconds: float) -> None:
    """Those that have a child, and so the zygote too."""
    for process in [each for each in cluster.supervisors(host) if children_of(each.pid)]:
        send(process, SIGKILL)
    time.sleep(seconds)


def _reboot(cluster: Cluster, host: str, seconds: float) -> None:
    with cluster.powered_off(host):
        time.sleep(seconds)


def _reboot_without_disk(cluster: Cluster, host: str, seconds: float) -> None:
    with cluster.powered_off(host):
        cluster.erase_disk(host)
        time.sleep(seconds)


def _unplug(cluster: Cluster, host: str, seconds: float) -> None:
    cluster.network.plug(cluster.network.hosts[host], "down")
    time.sleep(seconds)
    cluster.network.plug(cluster.network.hosts[host], "up")


def _stop_database(mode: str) -> Strike:
    def strike(cluster: Cluster, host: str, seconds: float) -> None:
        cluster.network.postgres(cluster.network.hosts[host], f"stop -m {mode}")
        time.sleep(seconds)
        cluster.network.postgres(cluster.network.hosts[host], "start")

    return strike


def _end_idle_sessions(cluster: Cluster, host: str, seconds: float) -> None:
    """As `idle_session_timeout` or a firewall would. The sessions that are in use go on."""
    statement = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE application_name = 'pbspy' AND state = 'idle' AND state_change < now() - interval '1 s'"""
    psql = f"PGPASSWORD={DATABASE_PASSWORD} {find_binaries()}/psql -h {host} -v ON_ERROR_STOP=1 postgres pbs"
    time.sleep(seconds)
    cluster.network.hosts[host].run(psql, input=statement)


class Kind(NamedTuple):
    name: str
    weight: int
    target: str  # leader, follower, head (either of those), db or node
    strike: Strike
    seconds: tuple[float, float]
    destroys_runs: bool = False


KINDS = (
    Kind("kill -9 the leader", 12, "leader", _kill("server"), (0, 1)),
    Kind("kill -9 the standby", 2, "follower", _kill("server"), (0, 2)),
    Kind("kill -9 a scheduler", 8, "head", _kill("sched"), (0, 1)),
    Kind("kill -9 a MOM", 16, "node", _kill("mom"), (0, 2)),
    Kind("kill -9 a MOM, for long", 3, "node", _kill("mom"), (12, 15)),
    Kind("kill -9 supervisors", 7, "node", _kill_supervisors, (0, 0), destroys_runs=True),
    Kind("freeze the leader", 7, "leader", _freeze("server"), (2, 7)),
    Kind("freeze a MOM", 4, "node", _freeze("mom"), (1, 6)),
    Kind("restart the database", 3, "db", _stop_database("fast"), (0, 1)),
    Kind("crash the database", 4, "db", _stop_database("immediate"), (0, 1)),
    Kind("end idle database sessions", 3, "db", _end_idle_sessions, (1, 2)),
    Kind("reboot a node", 8, "node", _reboot, (0, 3), destroys_runs=True),
    Kind("reboot a node without its disk", 7, "node", _reboot_without_disk, (0, 3), destroys_runs=True),
    Kind("reboot the leader's host", 3, "leader", _reboot, (0, 2)),
    Kind("cut off a node", 7, "node", _unplug, (1, 6)),
    Kind("cut off a node, for long", 3, "node", _unplug, (33, 40)),
    Kind("cut off the leader", 4, "leader", _unplug, (2, 7)),
    Kind("cut off the database", 2, "db", _unplug, (1, 5)),
)


class Fault(NamedTuple):
    kind: Kind
    seconds: float
    after: int  # this many jobs have started
    pick: int  # among the hosts that no other fault holds


def plan_faults(seed: int, count: int, jobs: int, standby: bool, longest: float) -> list[Fault]:
    """Spread evenly over the jobs. Every kind comes once before any comes twice."""
    chance = random.Random(f"faults {seed}")
    kinds = [kind for kind in KINDS if standby or kind.target not in ("follower", "db")]
    kinds = [kind for kind in kinds if kind.seconds[1] <= longest]
    series = chance.sample(kinds, len(kinds)) + chance.choices(
        kinds, [kind.weight for kind in kinds], k=count
    )
    return [
        Fault(
            kind,
            chance.uniform(*kind.seconds),
            int((n + chance.random()) * jobs / count),
            chance.randrange(720),
        )
        for n, kind in enumerate(series[:count])
    ]


def targets(cluster: Cluster, kind: Kind) -> list[str]:
    leaders = cluster.leaders() if kind.target in ("leader", "follower") else []
    return {
        "leader": leaders,
        "follower": [host for host in cluster.heads if leaders and host not in leaders],
        "head": cluster.heads,
        "db": ["db"],
        "node": cluster.nodes,
    }[kind.target]
