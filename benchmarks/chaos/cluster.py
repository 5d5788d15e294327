"""A site of hosts in namespaces, whose daemons are started again when they exit, as systemd would."""

import shutil
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP

from benchmarks.chaos.workload import LICENCES, NODE_CPUS, NODE_MEGABYTES
from pbspy.ifl.channel import open_unix
from pbspy.tool.host.processes import Process, look_up, send
from tests.site.hosts import PATH, Host, Network
from tests.support.waiting import until

SHARED = Path("/run/shared")  # where each host sees the run's folder
NODE_FAIL_REQUEUE = 12
PATIENCE = 180


def host_names(nodes: int, standby: bool) -> list[str]:
    """The login host is the switch too, so it never fails."""
    return ["login", "head", *["standby", "db"] * standby, *(f"n{n}" for n in range(1, nodes + 1))]


def children_of(pid: int) -> list[Process]:
    with suppress(OSError):
        pids = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [child for child in map(look_up, map(int, pids)) if child]
    return []


class Daemon:
    def __init__(self, network: Network, host: str, kind: str) -> None:
        self.host, self.kind = host, kind
        self.entrance: subprocess.Popen[bytes] | None = None  # nsenter, whose child is the daemon
        self._network, self._held = network, threading.Lock()

    def keep_running(self) -> int | None:
        """Returns its status if it had exited by itself."""
        if not self._held.acquire(blocking=False):
            return None
        try:
            status = self.entrance.poll() if self.entrance else None
            if not self.entrance or status is not None:
                self._start()
            return status
        finally:
            self._held.release()

    def _start(self) -> None:
        command = self._network.hosts[self.host].command(f"exec pbs_{self.kind}")
        with (self._network.folder / "disks" / self.host / f"{self.kind}.out").open("ab") as output:
            self.entrance = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )

    def _process(self) -> Process:
        def running() -> list[Process]:
            if not self.entrance or self.entrance.poll() is not None:
                self._start()
            assert self.entrance
            return children_of(self.entrance.pid)

        process: Process = until(running, f"the {self.kind} of {self.host}", PATIENCE)[0]
        return process

    @contextmanager
    def held(self) -> Iterator[None]:
        """For a fault that ends it: it is not started again meanwhile."""
        with self._held:
            yield
            if self.entrance:
                self.entrance.wait()
            self.entrance = None

    @contextmanager
    def killed(self) -> Iterator[None]:
        with self.held():
            send(self._process(), SIGKILL)
            yield

    @contextmanager
    def frozen(self) -> Iterator[None]:
        with self._held:
            process = self._process()
            send(process, SIGSTOP)
            try:
                yield
            finally:
                send(process, SIGCONT)
                assert self.entrance
                self.entrance.send_signal(SIGCONT)  # nsenter stops when its child does


class Cluster:
    def __init__(self, network: Network) -> None:
        self.network, self.folder = network, network.folder
        self.heads = [name for name in ("head", "standby") if name in network.hosts]
        self.nodes = [name for name in network.hosts if name.startswith("n")]
        self.daemons: dict[tuple[str, str], Daemon] = {}
        self.exits: list[tuple[Daemon, int]] = []
        self._closing = threading.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        """The caller powers the hosts off afterwards."""
        (self.folder / "disks").mkdir()
        (self.folder / "disks").chmod(0o755)
        keeper = threading.Thread(target=self._keep_running)
        keeper.start()
        try:
            self._set_up()
            yield
        finally:
            self._closing.set()
            keeper.join()

    def _keep_running(self) -> None:
        while not self._closing.wait(0.1):
            for daemon in list(self.daemons.values()):
                if (status := daemon.keep_running()) is not None:
                    self.exits.append((daemon, status))

    def _set_up(self) -> None:
        hosts, options = self.network.hosts, ""
        head = hosts["head"]
        self.network.start_munge(hosts["login"])
        if "db" in hosts:
            options = f"--db {self.network.start_postgres(hosts['db'])} --secondary standby"
        self._install("head", f"pbspy init {options}")
        until(self.leaders, "the server", PATIENCE)
        tokens = dict.fromkeys(self.nodes, head.run(f"pbspy invite {' '.join(self.nodes)}"))
        if "standby" in hosts:
            tokens["standby"] = head.run("pbspy invite --server standby")
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: self._install(name, "pbspy join", tokens[name]), tokens))
        hosts["login"].run("cat > /etc/pbs.conf", input=head.run("grep -v ^PBS_HOME= /etc/pbs.conf") + "\n")
        settings = f"""create resource licences type = long, flag = q
            set server resources_available.licences = {LICENCES}
            set server node_fail_requeue = {NODE_FAIL_REQUEUE}
            set server job_history_enable = true
            set node @default resources_available.ncpus = {NODE_CPUS}
            set node @default resources_available.mem = {NODE_MEGABYTES}mb
            """
        head.run("qmgr", input=settings)
        until(lambda: head.run("pbsnodes -a").count("state = free") == len(self.nodes), "the nodes", PATIENCE)

    def _install(self, name: str, command: str, token: str = "") -> None:
        self._prepare(name)
        self.network.hosts[name].run(f"{command} --home {SHARED}/disks/{name}", input=token)
        for kind in ("server", "sched") if name in self.heads else ("mom",):
            self.daemons[name, kind] = Daemon(self.network, name, kind)

    def _prepare(self, name: str) -> None:
        """What a host does at each boot."""
        if name in self.heads:
            accounting = SHARED / "disks" / name / "server_priv/accounting"
            self.network.hosts[name].run(
                f"mkdir -p {accounting}; mount --bind {SHARED}/accounting {accounting}"
            )
            self.network.start_munge(self.network.hosts[name])

    def leaders(self) -> list[str]:
        """A standby does not listen."""
        found = []
        for name in self.heads:
            with suppress(OSError):
                open_unix(str(self.folder / "disks" / name), "server.sock", 1).close()
                found.append(name)
        return found

    def supervisors(self, node: str) -> list[Process]:
        """With the zygotes. Those of an earlier MOM have become children of the host's first process."""
        entrance = self.daemons[node, "mom"].entrance
        family = children_of(self.network.hosts[node].pid) + (children_of(entrance.pid) if entrance else [])
        found = []
        for process in family:
            family += children_of(process.pid)
            with suppress(OSError):
                if b"supervisor.zygote" in Path(f"/proc/{process.pid}/cmdline").read_bytes():
                    found.append(process)
        return found

    @contextmanager
    def powered_off(self, name: str) -> Iterator[None]:
        """The cable goes first, so that no peer is told."""
        old, switch = self.network.hosts[name], self.network.hosts["login"]
        card = old.run("ip -brief link show dev eth0").split()[2]  # its peers remember this address
        with ExitStack() as stack:
            for daemon in self.daemons.values():
                if daemon.host == name:
                    stack.enter_context(daemon.held())
            switch.run(f"ip link delete dev {name}")
            old.power_off()
            yield
            host = self.network.hosts[name] = Host(name, old.address, self.folder)
            host.await_boot()
            cable = f"ip link add name {name} up master lan type veth peer name eth0 netns {host.pid}"
            subprocess.run(
                ["nsenter", f"--target={switch.pid}", "-n", *cable.split()], check=True, env={"PATH": PATH}
            )
            host.run(
                f"ip address add {host.address}/24 dev eth0; ip link set eth0 address {card} up\n"
                f"ln -s {SHARED}/disks/{name}/pbs.conf /etc/pbs.conf"
            )
            self._prepare(name)

    def erase_disk(self, node: str) -> None:
        """As a diskless node, it keeps only its configuration and its certificate."""
        private = [f"mom_priv/{name}" for name in ("jobs", "runs", "supervisors")]
        for name in *private, "spool", "aux", "tmp", "undelivered":
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folder / "disks" / node / name)

    def crashes(self) -> Iterator[str]:
        """A server exits with 1 when it loses its database. Nothing else may exit, or log a traceback."""
        for daemon, status in self.exits:
            if (daemon.kind, status) != ("server", 1) or "db" not in self.network.hosts:
                yield f"the {daemon.kind} of {daemon.host} exited with {status}"
        for pattern in "*/*.out", "*/*_logs/*", "*/mom_priv/supervisors.err":
            for path in sorted((self.folder / "disks").glob(pattern)):
                if count := path.read_text(errors="replace").count("Traceback"):
                    yield f"{path.relative_to(self.folder)} has {count} traceback(s)"
