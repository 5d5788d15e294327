"""Finding the MOMs that hang. Their hosts keep the links alive, so they do not count as down."""

import asyncio
import time
from contextlib import suppress

from pbspy.model.run import Phase, RunId
from pbspy.server.core.state import State
from pbspy.server.pace import Pace
from pbspy.server.peers.mom_links import MomLinks

OVERDUE_SECONDS = 15  # since a run began, of which a MOM has said nothing
ANSWER_SECONDS = 3  # /readyz waits for 5
MOST_ASKED = 100
MOST_NAMED = 20
# Every release of the MOM answers at once when it is asked for the output of a run that it does not have.
_NO_RUN = RunId("", 0)


async def problems(state: State, moms: MomLinks) -> list[str]:
    """For the health report. A MOM is asked first, for it may have had a good reason to wait."""
    overdue = await _overdue(state, moms)
    answers = await asyncio.gather(*(_answers(moms, name) for name in overdue))
    lines = [
        f"the MOM of {name} does not answer, so {job_id} has not begun there; restart it, "
        f"or set its nodes offline and run `qrerun -W force` on their jobs"
        for (name, job_id), has_answered in zip(overdue.items(), answers, strict=True)
        if not has_answered
    ]
    if len(lines) > MOST_NAMED:
        lines[MOST_NAMED:] = ["more MOMs do not answer"]
    return lines


async def _overdue(state: State, moms: MomLinks) -> dict[str, str]:
    """Connected MOMs, each with a job of which it has long said nothing."""
    found: dict[str, str] = {}
    pace = Pace()
    latest = time.time() - OVERDUE_SECONDS
    for name in list(moms.links):
        await pace.keep()
        for job_id in state.jobs_of_mom.get(name, ()):
            run = state.jobs[job_id].run
            if run and run.started <= latest and run.phases.get(name) == Phase.ORDERED:
                found[name] = job_id
                break
        if len(found) == MOST_ASKED:
            break
    return found


async def _answers(moms: MomLinks, name: str) -> bool:
    """One that has hung up since is reported as down instead."""
    with suppress(TimeoutError):
        async with asyncio.timeout(ANSWER_SECONDS):
            if link := moms.links.get(name):
                await moms.excerpts.fetch(name, link.send, _NO_RUN, 0, 0)
            return True
    return False
