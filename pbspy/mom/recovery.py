"""Reading the records that an earlier MOM left. One that is damaged costs only its own run."""

import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from pbspy.model.orders import Start
from pbspy.model.run import RunId
from pbspy.model.software import Software
from pbspy.mom import checks, planning
from pbspy.mom.home import UnusableHome
from pbspy.mom.planning import MomContext
from pbspy.mom.stored_run import StoredRun
from pbspy.mom.supervisor import record
from pbspy.mom.supervisor.plan import Progress
from pbspy.mom.supervisor_link import SupervisedSoFar

log = logging.getLogger(__name__)


class _Head(msgspec.Struct):
    format: int = 0
    supervisor: str = ""
    # By its name, because a MOM of 0.1.0 that hires another leaves this as it is.
    supervisor_software: dict[str, Software] = {}


def recorded_runs(context: MomContext) -> Iterator[tuple[SupervisedSoFar, StoredRun]]:
    """What the supervisors, and what the MOM, wrote in each record."""
    for path in sorted(context.home.runs.glob("*.run")):
        try:
            if found := _read(path):
                yield found
        except FileNotFoundError:
            pass  # its supervisor has just cleared it away
        except (OSError, ValueError, msgspec.ValidationError) as error:
            log.error("%s is damaged, so its run is ended: %s", path, error)
            job_id, _, attempt = path.stem.rpartition(".")
            if attempt.isdecimal():
                # For all that can be known, it has begun.
                yield (
                    SupervisedSoFar(Progress(launched=True)),
                    _stand_in(RunId(job_id, int(attempt)), context),
                )
    for path in context.home.runs.glob("*.script"):
        if not path.with_suffix(".run").exists():
            path.unlink(missing_ok=True)


def _read(path: Path) -> tuple[SupervisedSoFar, StoredRun] | None:
    facts = record.read(str(path))
    head = msgspec.convert(facts, _Head)
    if head.format > record.FORMAT:
        raise UnusableHome(f"{path} was written by a newer pbspy (format {head.format})")
    progress = msgspec.convert(facts, Progress)
    if path.name.startswith(checks.PREFIX) or not ("order" in facts or progress):
        path.unlink()  # a trial, or cut short before anything was started
        return None
    stored = msgspec.convert(facts, StoredRun)
    if not all(job.run and job.run.seats for job in (stored.order.job, stored.job or stored.order.job)):
        raise ValueError("its job has no nodes")
    if not head.supervisor:
        return SupervisedSoFar(progress), stored
    software = head.supervisor_software.get(head.supervisor, Software())
    return SupervisedSoFar(progress, head.supervisor, software), stored


def _stand_in(run: RunId, context: MomContext) -> StoredRun:
    job = planning.stand_in(run, context.name)
    return StoredRun(Start(job, b"", {}, 0), planning.allot(job, context), damaged=True)
