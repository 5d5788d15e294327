"""A handler for each type of IFL request. It returns its reply, or None if it has sent that itself."""

from collections.abc import Awaitable, Callable

from pbspy.ifl import protocol
from pbspy.server.requests import admin, calls, job_status, jobs, reservations, site_status, submission
from pbspy.server.session import Session

Handler = Callable[[Session, protocol.Request], Awaitable[bytes | None]]

HANDLERS: dict[int, Handler] = {
    protocol.SUBMIT_JOB: submission.submit_job,
    protocol.QUEUE_JOB: submission.queue_job,
    protocol.JOB_SCRIPT: submission.job_script,
    protocol.READY_TO_COMMIT: submission.ready_to_commit,
    protocol.COMMIT: submission.commit,
    protocol.DELETE_JOB: jobs.delete_one,
    protocol.DELETE_JOB_LIST: jobs.delete_list,
    protocol.HOLD_JOB: jobs.hold_or_release,
    protocol.RELEASE_JOB: jobs.hold_or_release,
    protocol.MODIFY_JOB: jobs.modify,
    protocol.ASYNC_MODIFY_JOB: jobs.modify,
    protocol.MOVE_JOB: jobs.move,
    protocol.ORDER_JOB: jobs.order,
    protocol.LOCATE_JOB: jobs.locate,
    protocol.RUN_JOB: jobs.run,
    protocol.ASYNC_RUN_JOB: jobs.run,
    protocol.ASYNC_RUN_JOB_ACK: jobs.run,
    protocol.RERUN_JOB: jobs.rerun,
    protocol.SIGNAL_JOB: jobs.signal,
    protocol.MESSAGE_JOB: jobs.message,
    protocol.RELEASE_NODES: jobs.release_nodes,
    protocol.PREEMPT_JOBS: jobs.preempt,
    protocol.STATUS_JOB: job_status.status,
    protocol.SELECT_JOBS: job_status.select_ids,
    protocol.SELECT_STATUS: job_status.select_status,
    protocol.STATUS_SERVER: site_status.server,
    protocol.STATUS_QUEUE: site_status.queues,
    protocol.STATUS_NODE: site_status.nodes,
    protocol.STATUS_SCHED: site_status.scheduler,
    protocol.STATUS_RESOURCE: site_status.resources,
    protocol.STATUS_HOOK: site_status.hooks,
    protocol.SUBMIT_RESV: reservations.create,
    protocol.MODIFY_RESV: reservations.modify,
    protocol.DELETE_RESV: reservations.delete,
    protocol.STATUS_RESV: reservations.status,
    protocol.CONFIRM_RESV: reservations.decide,
    protocol.MANAGER: admin.manage_object,
    protocol.SHUTDOWN: admin.shut_down,
    protocol.CALL: calls.call,
}
