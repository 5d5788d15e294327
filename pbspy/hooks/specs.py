"""The hooks that a plugin may implement. pluggy checks each signature against these."""

import pluggy

from pbspy.hooks import events

PROJECT = "pbspy"
# What a plugin returns is ignored; the pipeline's guard around it ends the call at a rejection.
_spec = pluggy.HookspecMarker(PROJECT)(firstresult=True)


@_spec
def queuejob(event: events.SubmitEvent) -> None:
    """A job as the user asked for it, before any default."""


@_spec
def job_submit(event: events.SubmitEvent) -> None:
    """The job with its defaults, totals and script, just before it is accepted."""


@_spec
def postqueuejob(event: events.JobEvent) -> None:
    """The job has been accepted."""


@_spec
def modifyjob(event: events.ModifyEvent) -> None:
    """A request to alter a job."""


@_spec
def job_modify(event: events.ModifyEvent) -> None:
    """The same request, after every `modifyjob` hook."""


@_spec
def movejob(event: events.MoveEvent) -> None:
    """A request to move a job to another queue."""


@_spec
def runjob(event: events.JobEvent) -> None:
    """The job is about to start on `job.run.placement`. Rejected, it stays queued."""


@_spec
def jobobit(event: events.JobEvent) -> None:
    """A run has ended."""


@_spec
def resvsub(event: events.ReservationEvent) -> None:
    """A request for a reservation."""


@_spec
def modifyresv(event: events.ReservationEvent) -> None:
    """A request to alter a reservation."""


@_spec
def resv_confirm(event: events.ReservationEvent) -> None:
    """A reservation has been confirmed."""


@_spec
def resv_begin(event: events.ReservationEvent) -> None:
    """A reservation has begun."""


@_spec
def resv_end(event: events.ReservationEvent) -> None:
    """A reservation has ended, or was deleted."""


@_spec
def management(event: events.ManagementEvent) -> None:
    """A qmgr directive has been answered."""


@_spec
def modifyvnode(event: events.NodeEvent) -> None:
    """A node has gone or come back: offline, down or in maintenance."""


@_spec
def periodic(event: events.Event) -> None:
    """On the server, every `freq` seconds."""


@_spec
def provision(event: events.ProvisionEvent) -> None:
    """Install `aoe` on a node, for a job that waits for it."""


@_spec
def execjob_begin(event: events.ExecEvent) -> None:
    """A job has arrived on this node."""


@_spec
def execjob_prologue(event: events.ExecEvent) -> None:
    """Its files are staged in, and it is about to start."""


@_spec
def execjob_launch(event: events.LaunchEvent) -> None:
    """Its script, or a task, is about to be executed."""


@_spec
def execjob_attach(event: events.AttachEvent) -> None:
    """A process asks to join the job."""


@_spec
def execjob_preterm(event: events.ExecEvent) -> None:
    """The job is about to be told to stop."""


@_spec
def execjob_epilogue(event: events.ExecEvent) -> None:
    """Its processes are gone."""


@_spec
def execjob_end(event: events.ExecEvent) -> None:
    """The job is leaving this node."""


@_spec
def execjob_abort(event: events.ExecEvent) -> None:
    """The job could not start."""


@_spec
def execjob_resize(event: events.ExecEvent) -> None:
    """The job has released nodes."""


@_spec
def execjob_postsuspend(event: events.ExecEvent) -> None:
    """The job has been suspended."""


@_spec
def execjob_preresume(event: events.ExecEvent) -> None:
    """The job is about to be resumed."""


@_spec
def exechost_startup(event: events.HostEvent) -> None:
    """The MOM has started."""


@_spec
def exechost_periodic(event: events.HostEvent) -> None:
    """On each node, every `freq` seconds."""
