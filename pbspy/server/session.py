"""What a request handler has to work with."""

import asyncio
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from pbspy.model.attributes import Role
from pbspy.model.job import Job
from pbspy.server.core.access import Caller
from pbspy.server.core.jobs.fanouts import working
from pbspy.server.core.txn import Txn
from pbspy.server.hooking.service import Hooking
from pbspy.server.names.users import Accounts
from pbspy.server.notify.endings import Endings
from pbspy.server.notify.mail import Mail
from pbspy.server.peers.mom_links import MomLinks
from pbspy.server.peers.scheduler_link import SchedulerLink
from pbspy.server.port.connection import ClientConnection
from pbspy.server.site import Site
from pbspy.server.tickets import Tickets

MAX_HINTS = 20
_FANOUT_POLL_SECONDS = 0.01

P = ParamSpec("P")
T = TypeVar("T")


class Services(NamedTuple):
    site: Site
    accounts: Accounts
    hooks: Hooking
    moms: MomLinks
    scheduler: SchedulerLink
    endings: Endings
    mail: Mail
    tickets: Tickets
    stop: asyncio.Event
    store_kind: str
    standby_release: Callable[[], str | None] = lambda: None


@dataclass
class Draft:
    """A job between QueueJob and Commit. It vanishes with its connection."""

    job: Job
    settings_version: int  # what `job` was admitted under
    script: io.BytesIO  # whose value is had without a copy
    filtered: Job | None = None  # after the job_submit hooks, which saw the script as it is now


class Session:
    """One client's conversation."""

    def __init__(self, services: Services, connection: ClientConnection) -> None:
        self.services = services
        self.connection = connection
        self.site = services.site
        self.state = services.site.state
        self.hooks = services.hooks
        self.caller = Caller("", "", Role.USER)
        self.bearer: str | None = None  # a token, which then says who the caller is
        self.draft: Draft | None = None
        self.hints: list[str] = []
        self.advise: Callable[[], list[str]] | None = None  # worked out only if hints are asked for
        self.submitted: str | None = None
        self.submission_bytes = 0  # of the request that `draft` and `advise` came from
        # The stock qsub keeps a connection open, and with it `default_qsub_arguments` as they were.
        self.caches_settings = False
        self.qsub_arguments = self.state.server.default_qsub_arguments

    def apply(
        self, rule: Callable[Concatenate[Txn, Caller, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a rule on behalf of the caller."""
        result, hints = self.site.apply_with_hints(rule, self.caller, *args, **kwargs)
        for hint in hints:
            self.hint(hint)
        return result

    async def apply_fully(
        self, rule: Callable[Concatenate[Txn, Caller, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """As `apply`, and then wait until fanouts have carried out what the rule decided."""
        first = self.state.fanout_index.last_position + 1
        result = self.apply(rule, *args, **kwargs)
        for position in range(first, self.state.fanout_index.last_position + 1):
            while working.is_under_way(self.state, position):
                await asyncio.sleep(_FANOUT_POLL_SECONDS)
        return result

    def kept_bytes(self) -> int:
        """About how much of the client's data is kept between requests."""
        if self.draft:
            return self.submission_bytes + self.draft.script.tell()
        return self.submission_bytes if self.advise else 0

    def hint(self, text: str) -> None:
        if text and text not in self.hints:
            self.hints = [*self.hints[1 - MAX_HINTS :], text[:2000]]
