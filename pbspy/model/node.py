"""Nodes, and the MOMs that serve them."""

from typing import Literal

from pbspy.model.record import Record
from pbspy.model.software import Software
from pbspy.model.values import Resources, Value


class Node(Record, frozen=True, kw_only=True):
    """A vnode. Those that share `resources_available.host` are one host; one MOM may serve many."""

    name: str
    position: int = 0  # nodes are listed and filled in the order of their creation
    mom: str = ""
    available: Resources = {}
    offline: bool = False
    offline_by: str | None = None
    offline_since: int | None = None
    fault: str | None = None  # the server took it offline, and added this to its comment
    down: bool = True  # its MOM is not connected
    maintenance: bool = False  # a job on it is suspended with `admin-suspend`
    busy: bool = False  # its host's load is above `$max_load`
    stale: bool = False  # its MOM's files no longer define it
    defined: dict[str, str] | None = None  # what those files last gave it
    priority: int | None = None
    queue: str | None = None
    comment: str | None = None
    sharing: str = "default_shared"
    resv_enable: bool | None = True
    no_multinode_jobs: bool | None = None
    max_running: int | None = None
    max_user_run: int | None = None
    max_group_run: int | None = None
    provision_enable: bool | None = None
    current_aoe: str | None = None
    poweroff_eligible: bool | None = None
    physical_cpus: int | None = None
    state_changed: int | None = None
    last_used: int | None = None
    inert: dict[str, str] = {}
    indirect: dict[str, str] = {}  # by resource: the target, whose value it shares
    lowered: dict[str, tuple[Value, Value]] = {}  # by resource: from what, and to which ceiling of its MOM's
    asleep: bool = False  # somebody has set its state to `sleep`, and its MOM has not returned since

    @property
    def host(self) -> str:
        return str(self.available.get("host", self.name))

    @property
    def in_service(self) -> bool:
        return not (self.offline or self.down or self.maintenance or self.stale or self.asleep)

    @property
    def usable(self) -> bool:
        """Jobs may start on it now."""
        return self.in_service and not self.busy

    def is_exclusive_for(self, asked: str) -> str:
        """What a job whose `place` asks for `asked` gets here: "", "excl" or "exclhost"."""
        rule, _, level = self.sharing.partition("_")
        if rule == "ignore":
            return ""
        if rule == "force":
            return level
        sharing = asked or level
        return "" if sharing == "shared" else sharing


class Setback(Record, frozen=True, kw_only=True):
    """A user's job could not start on a MOM: see `server.core.runs.setbacks`."""

    cause: str
    since: int
    pause: int = 0  # how long the user's jobs are kept away at least
    barring: bool = True  # they are kept away now
    check_at: int | None = None  # when the MOM is next asked for a trial, if one can tell anything
    by_hook: bool = False
    group: str = ""
    at_home: bool = False
    # Against the node, until a job starts there. It is proven once one of the user's starts elsewhere.
    evidence: Literal["", "suspected", "proven"] = ""


class Enforcement(Record, frozen=True):
    """How a MOM holds its jobs to what they were given: see docs/nodes.md."""

    enforces: tuple[str, ...] = ()  # what the kernel sees to, of mem, ncpus, processes, cores, gpus and tmp
    ceilings: Resources = {}  # the most that it can give to jobs
    gpu_fault: str = ""
    unfit: str = ""  # why it runs no job at all


class Reboot(Record, frozen=True, kw_only=True):
    """The latest `pbspy reboot` of a MOM's host: see `server.core.site.reboots`."""

    batch: int  # `at_most` counts the hosts of one batch
    by: str
    at_most: int | None
    timeout: int
    stage: Literal["waiting", "draining", "rebooting", "done", "failed"] = "waiting"
    boot: str = ""  # the one that the order is to end
    ordered: int = 0
    problem: str = ""


class Mom(Record, frozen=True):
    """What the server remembers of a MOM."""

    name: str
    address: str = ""
    # Changes when the MOM loses its run records, after which "I have no such run" proves nothing.
    spool_id: str = ""
    recorded_down: bool = False  # the accounting log says so
    limits: str = ""  # how it enforces them: "cgroup" or "polling"
    software: Software = Software()  # as it last said
    busy: bool = False
    problems: tuple[str, ...] = ()  # with its configuration
    setbacks: dict[str, Setback] = {}  # by user; under "" if not even a trial of its own can start
    enforcement: Enforcement | None = None  # a MOM of 0.1.0 does not say
    boot: str = ""  # as in `MomSetup`
    can_reboot: bool = False
    reboot: Reboot | None = None
