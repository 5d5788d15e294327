"""What a manager sets with qmgr: the server, its queues and the scheduler. None means unset."""

import msgspec

from pbspy.model.record import Record
from pbspy.model.run import Run
from pbspy.model.values import Resources, Value

# By entity: "o:PBS_ALL", "u:PBS_GENERIC", "u:alice", and likewise with g (group) and p (project).
Limit = dict[str, Value]
LimitByResource = dict[str, Limit]


class Rules(Record, frozen=True, kw_only=True):
    """What the server and each queue have alike."""

    comment: str | None = None
    acl_host_enable: bool | None = None
    acl_hosts: tuple[str, ...] = ()
    acl_user_enable: bool | None = None
    acl_users: tuple[str, ...] = ()
    resources_available: Resources = {}
    resources_default: Resources = {}
    resources_max: Resources = {}
    default_chunk: Resources = {}
    max_array_size: int | None = None
    max_queued: Limit = {}
    max_queued_res: LimitByResource = {}
    queued_jobs_threshold: Limit = {}
    queued_jobs_threshold_res: LimitByResource = {}
    max_run: Limit = {}
    max_run_res: LimitByResource = {}
    max_run_soft: Limit = {}
    max_run_res_soft: LimitByResource = {}
    # The older spellings of the four above.
    max_running: int | None = None
    max_user_run: int | None = None
    max_group_run: int | None = None
    max_user_res: Resources = {}
    max_group_res: Resources = {}
    max_user_run_soft: int | None = None
    max_group_run_soft: int | None = None
    max_user_res_soft: Resources = {}
    max_group_res_soft: Resources = {}
    node_group_key: tuple[str, ...] = ()
    backfill_depth: int | None = None
    inert: dict[str, str] = {}


class Queue(Rules, frozen=True, kw_only=True):
    name: str
    position: int = 0
    kind: str | None = None  # "Execution" or "Route"
    enabled: bool | None = None
    started: bool | None = None
    priority: int | None = None
    max_queuable: int | None = None
    from_route_only: bool | None = None
    resources_min: Resources = {}
    acl_group_enable: bool | None = None
    acl_groups: tuple[str, ...] = ()
    kill_delay: int | None = None
    route_destinations: tuple[str, ...] = ()
    route_held_jobs: bool | None = None
    route_waiting_jobs: bool | None = None
    route_retry_time: int | None = None
    route_lifetime: int | None = None
    reservation: str | None = None  # the id of the reservation that owns this queue

    @property
    def routes(self) -> bool:
        return self.kind == "Route"


class Server(Rules, frozen=True, kw_only=True):
    name: str
    scheduling: bool = True
    default_queue: str | None = None
    managers: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()
    acl_roots: tuple[str, ...] = ()
    acl_host_moms_enable: bool | None = None
    job_requeue_timeout: int | None = None
    resvport_hosts: tuple[str, ...] = ()
    query_other_jobs: bool = True
    log_events: int = 511
    mailer: str = "/usr/sbin/sendmail"
    mail_from: str = "adm"
    scheduler_iteration: int = 600
    node_fail_requeue: int = 310
    node_group_enable: bool | None = None
    default_qsub_arguments: str | None = None
    default_qdel_arguments: str | None = None
    job_sort_formula: str | None = None
    eligible_time_enable: bool = False
    job_history_enable: bool | None = None
    job_history_duration: int | None = None
    jobscript_max_size: Value | None = None
    restrict_res_to_release_on_suspend: tuple[str, ...] = ()
    resv_enable: bool = True
    acl_resv_host_enable: bool | None = None
    acl_resv_hosts: tuple[str, ...] = ()
    acl_resv_group_enable: bool | None = None
    acl_resv_groups: tuple[str, ...] = ()
    acl_resv_user_enable: bool | None = None
    acl_resv_users: tuple[str, ...] = ()
    reserve_retry_time: int | None = None
    reserve_retry_init: int | None = None
    resv_max_duration: int | None = None
    resv_max_occurrences: int | None = None
    resv_max_resources: Resources = {}
    resv_post_processing_time: int | None = None
    max_concurrent_provision: int = 5

    @property
    def clears_topjob_estimates(self) -> bool:
        return self.inert.get("clear_topjob_estimates_enable") == "True"

    def restriction_for(self, run: Run | None) -> tuple[str, ...]:
        """A change to `restrict_res_to_release_on_suspend` does not reach a run that is suspended already."""
        if run is None or run.frees_only is None:
            return self.restrict_res_to_release_on_suspend
        return run.frees_only

    def frees_on_suspend(self, resource: str, run: Run | None = None) -> bool:
        """Never a GPU: the stopped processes still have its memory, so their MOM gives it to nobody else."""
        only = self.restriction_for(run)
        return resource != "ngpus" and (not only or resource in only)


class Scheduler(Record, frozen=True, kw_only=True):
    """The attributes of `sched default`. The rest of its settings are in `sched_config`."""

    name: str = "default"
    sched_cycle_length: int = 1200
    do_not_span_psets: bool | None = None
    only_explicit_psets: bool | None = None
    sched_preempt_enforce_resumption: bool | None = None
    job_sort_formula_threshold: float | None = None
    job_sort_formula: str | None = None
    comment: str | None = None
    preempt_queue_prio: int = 150
    preempt_prio: str = "express_queue, normal_jobs"
    preempt_order: str = "SCR"
    preempt_sort: str = "min_time_since_start"
    log_events: int = 767
    server_dyn_res_alarm: int = 30
    inert: dict[str, str] = msgspec.field(
        default_factory=lambda: {"throughput_mode": "True", "job_run_wait": "runjob_hook"}
    )

    @property
    def comment_period(self) -> int:
        """`attr_update_period`, in seconds."""
        return int(self.inert.get("attr_update_period", 0))
