#!/usr/bin/env python3
"""A real server and scheduler with many simulated MOMs, each on its own TLS connection.

A simulated MOM joins with its own certificate, and uses the real one's code to connect and to reconnect. It
answers orders at once and starts no process. All of them share this process.
"""

import argparse
import asyncio
import json
import logging
import resource
import socket
import subprocess
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import rig
import uvloop

from pbspy.ifl import protocol
from pbspy.ifl.errors import PbsError
from pbspy.link.channel import Channel
from pbspy.link.network import Network, server_addresses
from pbspy.link.tls import AUTHORITY_FILE, MOM, trust_folder
from pbspy.model import orders
from pbspy.model.run import Phase, RunId, Usage
from pbspy.mom.daemon import REPORT_INTERVAL
from pbspy.trust import certificates, enrolment

CPUS, HOST = 4, "localhost"
PATIENCE, JOINING_AT_ONCE = 600, 20
LONG = "long"  # a job of this name runs until it is stopped


class SimulatedMom:
    def __init__(self, name: str, network: Network) -> None:
        self.name, self.starts, self.welcomes = name, 0, 0
        self.runs: dict[RunId, Phase] = {}
        self.channel: Channel | None = None
        self._network, self._born = network, time.monotonic()

    async def serve(self) -> None:
        async for channel in self._network.server_connections():
            self.channel = channel
            runs = tuple(map(self._report, self.runs))
            channel.send(orders.Hello(self.name, "15002", self.name, {"ncpus": CPUS}, runs))
            async for order in channel.messages(orders.Order):
                self._obey(order)

    async def keep_reporting(self, delay: float) -> None:
        await asyncio.sleep(delay)
        while True:
            await asyncio.sleep(REPORT_INTERVAL)
            for run, phase in self.runs.items():
                if phase == Phase.RUNNING:
                    self._tell(run, phase)

    def _obey(self, order: orders.Order) -> None:
        match order:
            case orders.Welcome():
                self.welcomes += 1
            case orders.Start(job) if job.run_id not in self.runs:
                self.starts += 1
                self._tell(job.run_id, Phase.RUNNING)
                if job.name != LONG:
                    self._tell(job.run_id, Phase.EXITED)
            case orders.Stop(run):
                self._tell(run, Phase.EXITED)
            case orders.Deliver(run):
                self._tell(run, Phase.DELIVERED)
            case orders.Forget(run):
                self.runs.pop(run, None)

    def _report(self, run: RunId) -> orders.Report:
        phase, usage = self.runs[run], Usage(walltime=int(time.monotonic() - self._born))
        return orders.Report(run, phase, usage, exit_status=0 if phase >= Phase.EXITED else None)

    def _tell(self, run: RunId, phase: Phase) -> None:
        self.runs[run] = phase
        if self.channel:
            self.channel.send(self._report(run))


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


class Site:
    """Laid out as by `pbspy init`, but in a scratch folder and on the loopback address."""

    def __init__(self, folder: Path) -> None:
        self.cluster = rig.Cluster(folder)
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}
        self.moms: list[SimulatedMom] = []
        home = self.cluster.home
        home.lay_out()
        home.update_conf(
            {"PBSPY_FORMAT": "1", "PBS_SERVER": HOST, "PBS_HOME": str(home.path), "PBSPY_LISTEN": "127.0.0.1"}
            | {"PBS_BATCH_SERVICE_PORT": free_port(), "PBSPY_LINK_PORT": free_port()}
        )
        certificates.create_authority(trust_folder(home.path), HOST)
        certificates.Authority(trust_folder(home.path)).equip(HOST)

    def start(self, daemon: str) -> None:
        self.daemons[daemon] = subprocess.Popen([daemon], env=self.cluster.env)

    def kill(self, daemon: str) -> None:
        self.daemons[daemon].kill()
        self.daemons.pop(daemon).wait()

    def server(self) -> rig.Usage:
        return rig.usage_of(self.daemons["pbs_server"].pid)

    def answers(self) -> bool:
        with suppress(PbsError), self.cluster.connect():
            return True
        return False

    async def join(self, count: int) -> None:
        home, names = self.cluster.home, [f"n{number:05}" for number in range(count)]
        authority, conf = (trust_folder(home.path) / AUTHORITY_FILE).read_bytes(), home.conf()
        token = enrolment.JoinToken.new(MOM, server_addresses(conf), authority)
        asked = {"role": MOM, "names": names, "digest": enrolment.digest_of(token.secret), "seconds": 3600}
        with self.cluster.connect() as client:
            client.call("invite", json.dumps(asked))

        async def join_one(name: str) -> None:
            own, key = self.cluster.folder / name, certificates.new_key()
            grant = await enrolment.join(token, authority, name, key.public)
            trust_folder(own).mkdir(parents=True)
            (trust_folder(own) / AUTHORITY_FILE).write_bytes(authority)
            (trust_folder(own) / f"{MOM}.pem").write_bytes(key.private + grant.certificate)
            self.moms.append(SimulatedMom(name, Network(conf | {"PBS_HOME": str(own)}, MOM)))

        for at in range(0, count, JOINING_AT_ONCE):
            await asyncio.gather(*map(join_one, names[at : at + JOINING_AT_ONCE]))

    def submit(self, name: str, subjobs: int) -> None:
        with self.cluster.connect() as client:
            rig.set_server(client, max_array_size=subjobs)
            client.submit({"Job_Name": name, "array_indices_submitted": f"1-{subjobs}"}, rig.SCRIPT)

    def starts(self) -> int:
        return sum(mom.starts for mom in self.moms)

    def is_idle(self) -> bool:
        return not any(mom.runs for mom in self.moms)

    async def welcomed(self, times: int) -> None:
        await until(lambda: all(mom.welcomes >= times for mom in self.moms))
        with self.cluster.connect() as client:
            nodes = client.status(protocol.STATUS_NODE, "", ["state"])
        rig.require("nodes that are down", sum("down" in node.as_dict()["state"] for node in nodes), 0)

    async def step(self, title: str, work: Awaitable[object], server_is_new: bool = False) -> None:
        began, cpu = time.perf_counter(), 0 if server_is_new else self.server().cpu_s
        over = threading.Event()
        asking = asyncio.create_task(asyncio.to_thread(self._slowest_answer, over))
        try:
            await work
        finally:
            over.set()
        took, now = time.perf_counter() - began, self.server()
        figures = f"{took:.2f} s", f"{now.cpu_s - cpu:.2f} s", f"{now.rss_mb:.0f} MB", f"{await asking:.2f} s"
        print(rig.markdown_row(title, *figures))

    def _slowest_answer(self, over: threading.Event) -> float:
        """A user asks for the server's status twice a second."""
        slowest = 0.0
        while not over.wait(0.5):
            began = time.perf_counter()
            with suppress(PbsError), self.cluster.connect() as client:
                client.status(protocol.STATUS_SERVER)
                slowest = max(slowest, time.perf_counter() - began)
        return slowest


async def until(done: Callable[[], object]) -> None:
    async with asyncio.timeout(PATIENCE):
        while not done():
            await asyncio.sleep(0.02)


async def measure(site: Site, count: int) -> None:
    await until(site.answers)
    await site.join(count)
    slots, short = count * CPUS, 10 * count
    tasks = [asyncio.create_task(mom.serve()) for mom in site.moms]
    for number, mom in enumerate(site.moms):
        tasks.append(asyncio.create_task(mom.keep_reporting(REPORT_INTERVAL * number / count)))
    print("| Step | Time | Server's CPU | Its RSS | Slowest status |\n|---|---|---|---|---|")
    await site.step(f"{count:,} MOMs connect at once", site.welcomed(1))
    site.submit("short", short)
    await site.step(
        f"{short:,} subjobs start and end", until(lambda: site.starts() == short and site.is_idle())
    )
    site.submit(LONG, slots)
    await site.step(f"{slots:,} long subjobs start", until(lambda: site.starts() == short + slots))
    await site.step(f"They report their usage, every {REPORT_INTERVAL} s", asyncio.sleep(2 * REPORT_INTERVAL))
    for mom in site.moms:
        mom.channel.close()
    await site.step("Every connection is cut, and all return", site.welcomed(2))
    site.kill("pbs_server")
    site.start("pbs_server")
    await site.step("The server is killed and started, and all return", site.welcomed(3), server_is_new=True)
    with site.cluster.connect() as client:
        running = client.status(protocol.STATUS_JOB, "", ["array_state_count"])[0].as_dict()
    rig.require("all still running", f"Running:{slots} " in running["array_state_count"], True)
    rig.require("starts", site.starts(), short + slots)
    for task in tasks:
        task.cancel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--moms", type=int, default=1000)
    count = parser.parse_args().moms
    logging.disable(logging.WARNING)  # Each MOM would report the outage.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with rig.scratch() as folder:
        site = Site(folder)
        try:
            site.start("pbs_server")
            site.start("pbs_sched")
            uvloop.run(measure(site, count))
        finally:
            for daemon in list(site.daemons):
                site.kill(daemon)


if __name__ == "__main__":
    main()
