"""The server's connections to MOMs."""

import asyncio
import logging
import time
from collections import deque

from pbspy.ifl.errors import PbsError
from pbspy.link.channel import Channel
from pbspy.link.network import sister_address
from pbspy.model.orders import Configure, Excerpt, FromMom, Hello, Order, Report, Start, Welcome
from pbspy.model.record import replace
from pbspy.server.core import members, moms, runs
from pbspy.server.core.txn import Txn
from pbspy.server.excerpts import Excerpts
from pbspy.server.hooking.service import Hooking
from pbspy.server.site import Site

SAMPLING_SECONDS = 0.1

log = logging.getLogger(__name__)


class Link:
    """Sends orders in turn; a `Start` may have to wait for its script."""

    def __init__(self, site: Site, channel: Channel, hello: Hello) -> None:
        self.channel, self.name = channel, hello.name
        self._site = site
        self._unsent: deque[Order] = deque()

    def send(self, order: Order) -> None:
        if not self._unsent and not self._needs_script(order):
            self.channel.send(order)
            return
        self._unsent.append(order)
        if len(self._unsent) == 1:
            self._site.spawn(self._send_in_turn())

    def _needs_script(self, order: Order) -> bool:
        return isinstance(order, Start) and bool(order.job.run and order.job.run.first_mom == self.name)

    async def _send_in_turn(self) -> None:
        try:
            while self._unsent:
                order = self._unsent[0]
                if isinstance(order, Start) and self._needs_script(order):
                    order = replace(order, script=await self._site.archive.script(order.job))
                self.channel.send(order)
                self._unsent.popleft()
        except BaseException:
            self.channel.close()  # the MOM returns, and gets its orders afresh
            raise


class Allowance:
    """So many seconds in each turn of the event loop, from when it is first asked for."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._ends: float | None = None

    def lasts(self) -> bool:
        if self._ends is None:
            self._ends = time.monotonic() + self._seconds
            asyncio.get_running_loop().call_soon(self._renew)
        return time.monotonic() < self._ends

    def _renew(self) -> None:
        self._ends = None


class MomLinks:
    def __init__(self, site: Site, hooks: Hooking) -> None:
        self._site, self._hooks = site, hooks
        self.links: dict[str, Link] = {}
        self.excerpts = Excerpts()
        self._newest: dict[str, Channel] = {}
        self._sampling = Allowance(SAMPLING_SECONDS)
        site.on_durable.append(self._send_orders)

    async def serve(self, channel: Channel) -> None:
        messages = channel.messages(FromMom)
        hello = await anext(messages, None)
        if not isinstance(hello, Hello):
            return
        if peer := channel.peer:
            if hello.name != peer.name or not members.is_member(self._site.state, *peer):
                log.warning("refused the MOM %r, which has the certificate of %s", hello.name[:64], peer.name)
                return
            if not (hello.address.isascii() and hello.address.isdigit() and len(hello.address) <= 5):
                return
            hello = replace(hello, address=sister_address(peer, int(hello.address)))
        if previous := self._newest.get(hello.name):
            previous.close()
        self._newest[hello.name] = channel
        try:
            if await self._welcome(channel, hello):
                async for message in messages:
                    if isinstance(message, Excerpt):
                        self.excerpts.receive(hello.name, message)
                    elif isinstance(message, Report):
                        self._on_report(hello.name, message)
                    elif not isinstance(message, Hello):
                        self._hooks.on_mom(hello.name, message, channel)
        finally:
            if self._newest.get(hello.name) is channel:
                del self._newest[hello.name]
                if self.links.pop(hello.name, None):
                    log.info("lost the MOM of %s", hello.name)
                    self._site.apply(moms.on_disconnect, hello.name)

    def has_welcomed(self, channel: Channel) -> bool:
        link = self.links.get(channel.peer.name) if channel.peer else None
        return link is not None and link.channel is channel

    def configure_all(self) -> None:
        for link in self.links.values():
            link.send(self._configuration())

    def _on_report(self, mom: str, report: Report) -> None:
        """Usage comes however busy the server is. Taking it all would starve users and returning MOMs."""
        if not moms.can_wait(self._site.state, mom, report) or self._sampling.lasts():
            self._site.apply(runs.on_report, mom, report)

    async def _welcome(self, channel: Channel, hello: Hello) -> bool:
        site = self._site
        # Orders that are still on their way through a commit were decided without this Hello.
        if self.links.pop(hello.name, None):
            site.apply(moms.on_disconnect, hello.name)
        await self._until_known(hello.name)
        await self._hooks.ready()
        await site.durable()
        if self._newest.get(hello.name) is not channel or channel.closed.is_set():
            return False
        try:
            site.apply(moms.on_hello, hello)
        except PbsError:
            log.warning("refused the MOM %s: no node names it; add one with qmgr's create node", hello.name)
            return False
        link = self.links[hello.name] = Link(site, channel, hello)
        link.send(Welcome(site.state.server.name, site.epoch))
        link.send(self._configuration())
        log.info("the MOM of %s has connected, with %d run(s)", hello.name, len(hello.runs))
        return True

    async def _until_known(self, name: str) -> None:
        """A MOM often starts just before its node is created."""
        for _ in range(250):
            if name in self._site.state.nodes_of_mom:
                return
            await asyncio.sleep(0.02)

    def _configuration(self) -> Configure:
        return Configure(self._hooks.for_moms(), tuple(self._site.state.resources.values()))

    def _send_orders(self, txn: Txn) -> None:
        if any(kind in ("hook", "resource") for kind, _ in txn.urgent):
            self.configure_all()
        for kind, name in txn.urgent:
            if kind == "mom" and name not in txn.state.moms and name in self.links:
                self.links[name].channel.close()
            channel = self._newest.get(name.removeprefix("mom:")) if kind == "member" else None
            if channel and channel.peer and not members.is_member(txn.state, *channel.peer):
                channel.close()
        for mom, order in txn.orders:
            if link := self.links.get(mom):
                link.send(order)
