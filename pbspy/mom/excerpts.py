"""Reading part of a run's output for `pbspy logs`. The server has checked that the owner asks."""

import asyncio
import os
import subprocess
from collections.abc import Callable

from pbspy.model.job import Job
from pbspy.model.orders import Excerpt, ReadOutput
from pbspy.mom import planning
from pbspy.mom.run import NodeRun
from pbspy.mom.supervisor.account import CannotStart, JobOwner
from pbspy.mom.supervisor.plan import Stream

SIZE = 256 << 10
PATIENCE = 10


async def send_excerpt(run: NodeRun | None, order: ReadOutput, send: Callable[[Excerpt], object]) -> None:
    streams = planning.output_streams(run.job, run.context) if run else []
    if run and streams and run.was_prepared:
        send(await asyncio.to_thread(_read, run.job, streams[min(order.stream, len(streams) - 1)], order))
    else:
        send(Excerpt(order.number))


def _read(job: Job, stream: Stream, order: ReadOutput) -> Excerpt:
    try:
        # Output that cannot be written in place is spooled too, so the spool comes first.
        with open(os.open(stream["spool"], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as spool:
            return Excerpt(order.number, os.pread(spool.fileno(), SIZE, order.offset))
    except FileNotFoundError:
        return (
            _read_in_place(job, stream["target"]["path"], order)
            if stream["in_place"]
            else Excerpt(order.number)
        )
    except OSError as error:
        return Excerpt(order.number, problem=f"cannot read the spool: {error.strerror}")


def _read_in_place(job: Job, path: str, order: ReadOutput) -> Excerpt:
    """The user chose this path, so only a process of the user's may open it."""
    try:
        owner = JobOwner(job.user, job.group)
        command = owner.tool(
            "dd", f"if={os.path.join(owner.home, path)}", f"skip={order.offset}", f"bs={SIZE}"
        )
        done = subprocess.run(
            [*command["arguments"], "count=1", "iflag=skip_bytes,nonblock", "status=none"],
            env=command["environment"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            timeout=PATIENCE,
            user=owner.uid if owner.foreign else None,
            group=owner.gid if owner.foreign else None,
            extra_groups=owner.groups if owner.foreign else None,
        )
    except (CannotStart, OSError, subprocess.TimeoutExpired) as error:
        return Excerpt(order.number, in_place=True, problem=ascii(str(error))[1:-1])
    problem = done.stderr.decode(errors="replace").strip() if done.returncode else ""
    return Excerpt(order.number, done.stdout, in_place=True, problem=problem)
