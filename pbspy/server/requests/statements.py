"""A long `select` or `nodes` is read in a thread, ahead of the rule, which then finds it worked out."""

from collections.abc import Sequence
from functools import partial

from pbspy.model.attributes import Change, Role
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.site import Queue
from pbspy.model.values import Resources
from pbspy.server.core.jobs import demand
from pbspy.server.core.state import State
from pbspy.server.site import Site

LONG_STATEMENT = 8 << 10  # characters, which take up to 20 ms


def is_long(resources: Resources) -> bool:
    return len(str(resources.get("select") or resources.get("nodes"))) > LONG_STATEMENT


async def read_ahead(site: Site, resources: Resources, queue: Queue) -> None:
    """The rule must follow without another wait. A statement that it would refuse is refused here."""
    if not is_long(resources):
        return
    state = site.state
    version = site.state.settings_version
    # The thread gets a state of its own.
    copy = State(state.server.name, state.owner)
    copy.server = state.server
    copy.catalog = state.catalog
    await site.sideline.run(partial(demand.read_statement, copy, resources, queue))
    if state.settings_version == version:
        state.settled = copy.settled


async def read_change_ahead(site: Site, job: Job, changes: Sequence[Change]) -> None:
    asked = [change for change in changes if change[0].lower() == "resource_list"]
    if not job.run and any(len(text) > LONG_STATEMENT for _, _, text, _ in asked):
        state = site.state
        resources = JOB_ATTRIBUTES.apply(Job(id="", number=0), asked, Role.MANAGER, state.catalog).resources
        await read_ahead(site, resources, state.queues.get(job.queue) or Queue(name=""))
