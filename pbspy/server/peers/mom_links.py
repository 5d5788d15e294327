"""The server's connections to MOMs."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice

from pbspy.ifl.errors import PbsError
from pbspy.link.channel import Channel
from pbspy.link.network import sister_address
from pbspy.model.hook import Effects, Read
from pbspy.model.orders import (
    Amend,
    Check,
    Checked,
    Configure,
    Excerpt,
    FromMom,
    Hello,
    Loaded,
    Order,
    Reboot,
    Rebooted,
    Reconfigured,
    Report,
    ScriptPart,
    Start,
    Supervising,
    Welcome,
)
from pbspy.model.record import replace
from pbspy.model.software import Capability
from pbspy.server.core.indexes.placements import without_original
from pbspy.server.core.runs import reconcile, setbacks
from pbspy.server.core.site import members, reboots, vnodes
from pbspy.server.core.txn import Txn
from pbspy.server.hooking.service import Hooking
from pbspy.server.peers.excerpts import Excerpts
from pbspy.server.site import Site

# Of each turn of the loop, for hearing MOMs and again for sending to them.
TURN_SECONDS = 0.015
SAMPLING_SHARE = 0.25  # of each second, for reports that only bring usage up to date
SCRIPT_PART = 1 << 20
EFFECTS_AT_ONCE = 20
MOST_RELEASES = 8  # among the supervisors of one MOM

log = logging.getLogger(__name__)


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

    async def wait(self) -> None:
        if not self.lasts():
            await asyncio.sleep(0)  # whoever used it up is first in line, and so sits out a turn
            await asyncio.sleep(0)
            while not self.lasts():
                await asyncio.sleep(0)

    def _renew(self) -> None:
        self._ends = None


class Link:
    """Sends orders in turn. They may have to wait for a script, for a slow MOM, or for the loop."""

    def __init__(self, site: Site, channel: Channel, hello: Hello, allowance: Allowance) -> None:
        self.channel = channel
        self.name = hello.name
        self.earlier_supervisors: dict[str, int] = {}  # how many, by release
        self._site = site
        self._allowance = allowance
        self._unsent: deque[Order] = deque()

    def send(self, order: Order) -> None:
        if isinstance(order, Check) and not self.channel.software.can(Capability.TRIAL_STARTS):
            return
        if isinstance(order, Reboot) and not self.channel.software.can(Capability.REBOOTS):
            return
        if isinstance(order, Start | Amend):
            order = replace(order, job=without_original(order.job))
        if not self._unsent and not self._needs_script(order) and self._allowance.lasts():
            self.channel.send(order)
            return
        self._unsent.append(order)
        if len(self._unsent) == 1:
            self._site.spawn(self._send_in_turn())

    def _needs_script(self, order: Order) -> bool:
        return isinstance(order, Start) and bool(order.job.run and order.job.run.first_mom == self.name)

    async def _send_in_turn(self) -> None:
        try:
            while self._unsent and not self.channel.closed.is_set():
                order = self._unsent[0]
                await self._until_ready()
                if isinstance(order, Start) and self._needs_script(order):
                    await self._send_with_script(order)
                else:
                    self.channel.send(order)
                self._unsent.popleft()
        except BaseException:
            self.channel.close()  # the MOM returns, and gets its orders afresh
            raise

    async def _send_with_script(self, order: Start) -> None:
        script = await self._site.archive.script(order.job)
        if len(script) > SCRIPT_PART and self.channel.software.can(Capability.SCRIPT_PARTS):
            for at in range(0, len(script), SCRIPT_PART):
                self.channel.send(ScriptPart(script[at : at + SCRIPT_PART]))
                await self._until_ready()
            script = b""
        self.channel.send(replace(order, script=script))

    async def _until_ready(self) -> None:
        await self.channel.drain()
        await self._allowance.wait()


class MomLinks:
    def __init__(self, site: Site, hooks: Hooking) -> None:
        self._site = site
        self._hooks = hooks
        self.links: dict[str, Link] = {}
        self.excerpts = Excerpts()
        self._newest: dict[str, Channel] = {}
        self._hearing = Allowance(TURN_SECONDS)
        self._sending = Allowance(TURN_SECONDS)
        self._sampling_since = 0.0
        self._sampling_took = 0.0
        site.on_durable.append(self._send_orders)

    async def serve(self, channel: Channel) -> None:
        hello = await channel.receive(Hello)
        if hello is None:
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
                async for message in channel.messages(FromMom):
                    await self._hearing.wait()
                    if not channel.closed.is_set():
                        await self._hear(hello.name, message, channel)
        finally:
            if self._newest.get(hello.name) is channel:
                del self._newest[hello.name]
                if self.links.pop(hello.name, None):
                    log.info("lost the MOM of %s", hello.name)
                    self._site.apply(reconcile.on_disconnect, hello.name)

    def has_welcomed(self, channel: Channel) -> bool:
        link = self.links.get(channel.peer.name) if channel.peer else None
        return link is not None and link.channel is channel

    def configure_all(self) -> None:
        configuration = self._configuration()
        for link in self.links.values():
            link.send(configuration)

    async def _hear(self, mom: str, message: FromMom, channel: Channel) -> None:
        match message:
            case Report():
                self._on_report(mom, message)
            case Excerpt():
                self.excerpts.receive(mom, message)
            case Checked():
                self._site.apply(setbacks.on_checked, mom, message)
            case Rebooted():
                self._site.apply(reboots.on_rebooted, mom, message)
            case Loaded():
                self._site.apply(vnodes.set_busy, mom, message.busy)
            case Reconfigured():
                update = vnodes.plan(self._site.state, mom, message.setup, message.resources)
                while not channel.closed.is_set() and not self._site.apply(vnodes.carry_out, update):
                    await self._site.committer.keep_pace()
                    await self._hearing.wait()
            case Supervising():
                self.links[mom].earlier_supervisors = dict(islice(message.earlier.items(), MOST_RELEASES))
            case Read():
                self._hooks.on_mom(mom, message, channel)
            case Effects():
                for part in _in_parts(message):
                    await self._hearing.wait()
                    self._hooks.on_mom(mom, part, channel)

    def _on_report(self, mom: str, report: Report) -> None:
        """Usage comes however busy the server is. Taking it all would starve users and returning MOMs."""
        if not reconcile.can_wait(self._site.state, mom, report):
            self._site.apply(reconcile.on_report, mom, report)
            return
        began = time.monotonic()
        if began >= self._sampling_since + 1:
            self._sampling_since = began
            self._sampling_took = 0.0
        if self._sampling_took < SAMPLING_SHARE:
            self._site.apply(reconcile.on_report, mom, report)
            self._sampling_took += time.monotonic() - began

    async def _welcome(self, channel: Channel, hello: Hello) -> bool:
        site = self._site
        # Orders that are still on their way through a commit were decided without this Hello.
        if self.links.pop(hello.name, None):
            site.apply(reconcile.on_disconnect, hello.name)
        await self._until_known(hello.name)
        await self._hooks.ready()
        await site.durable()
        await self._hearing.wait()
        if self._newest.get(hello.name) is not channel or channel.closed.is_set():
            return False
        try:
            reunion = site.apply(reconcile.on_hello, hello, channel.software)
        except PbsError:
            log.warning("refused the MOM %s: no node names it; add one with qmgr's create node", hello.name)
            return False
        link = self.links[hello.name] = Link(site, channel, hello, self._sending)
        link.send(Welcome(site.state.server.name, site.epoch))
        link.send(self._configuration())
        log.info(
            "the MOM of %s has connected, with %d run(s); it is pbspy %s",
            hello.name,
            len(hello.runs),
            channel.software.release,
        )
        while reunion:
            await site.committer.keep_pace()
            await self._hearing.wait()
            if channel.closed.is_set():
                return False
            reunion = site.apply(reconcile.reconcile, reunion)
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


def _in_parts(effects: Effects) -> Iterator[Effects]:
    """A hook may change every vnode and job of its MOM at once."""
    for at in range(0, len(effects.resources), EFFECTS_AT_ONCE):
        yield Effects(resources=effects.resources[at : at + EFFECTS_AT_ONCE])
    for at in range(0, len(effects.jobs), EFFECTS_AT_ONCE):
        yield Effects(jobs=effects.jobs[at : at + EFFECTS_AT_ONCE])
    nodes = list(effects.nodes.items())
    for at in range(0, len(nodes), EFFECTS_AT_ONCE):
        yield Effects(nodes=dict(nodes[at : at + EFFECTS_AT_ONCE]))
    yield replace(effects, jobs=(), nodes={}, resources=())
