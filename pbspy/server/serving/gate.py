"""The server's port for daemons on other hosts: who may come in, and as what."""

import asyncio
import logging
import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pbspy.ifl.errors import PbsError
from pbspy.link import network
from pbspy.link.channel import HANDSHAKE_SECONDS, Channel, Verdict
from pbspy.link.listener import TlsListener
from pbspy.link.tls import MOM, SCHEDULER, SERVER, Credentials, Peer, trust_folder
from pbspy.server.core.runs import reconcile
from pbspy.server.core.site import members
from pbspy.server.session import Services
from pbspy.trust import certificates, enrolment
from pbspy.trust.enrolment import Application, Grant
from pbspy.trust.layout import SHARED_KEYS, spelled_authority

WATCH_SECONDS = 0.25

log = logging.getLogger(__name__)


class Gate:
    def __init__(self, conf: Mapping[str, str], home: Path, database_url: str | None) -> None:
        self._conf = conf
        self._folder = trust_folder(home)
        self._database_url = database_url
        self._credentials = Credentials(home, SERVER)
        self._authority = certificates.Authority(self._folder)
        self.authority_text = spelled_authority(self._authority.certificate)
        self.context = self._credentials.listening  # for commands too
        self.host = certificates.holder_of(self._credentials.path).name
        self._leading = asyncio.Future[Services]()
        self._schedulers: dict[str, Channel] = {}
        self._scheduling = asyncio.Lock()
        self._entering: dict[Channel, float] = {}  # MOMs that are yet to be welcomed, and by when

    async def listen(self) -> TlsListener:
        address = self._conf.get("PBSPY_LISTEN", "0.0.0.0"), network.port_in(self._conf, "PBSPY_LINK_PORT")
        self._listener = TlsListener(address, self._credentials.listening, self._serve)
        return self._listener

    def open(self, services: Services) -> None:
        """This server leads: let in those that have been waiting."""
        self._leading.set_result(services)
        services.site.spawn(self._watch_queue(services))

    async def keep_renewed(self) -> None:
        paths = [self._folder / f"{role}.pem" for role in (SERVER, SCHEDULER)]
        while True:
            try:
                if min(map(certificates.seconds_left, paths)) < certificates.RENEW_WITH_SECONDS_LEFT:
                    self._authority.equip(self.host)
                    self._credentials.refresh()
                    log.info("renewed the certificates of this host's server and scheduler")
            except OSError as error:
                log.warning("cannot renew the certificates of this host: %s", error)
            await asyncio.sleep(enrolment.RENEWAL_CHECK_SECONDS)

    async def _watch_queue(self, services: Services) -> None:
        """Nobody knows who is in the queue, so the rules judge a node's absence only as far as its head."""
        while True:
            now = time.time()
            self._entering = {
                link: deadline
                for link, deadline in self._entering.items()
                if now < deadline and not services.moms.has_welcomed(link)
            }
            calls = [link.called_at for link in self._entering]
            services.site.apply(reconcile.note_heard_until, int(min([self._listener.heard_until(), *calls])))
            await asyncio.sleep(WATCH_SECONDS)

    async def _serve(self, link: Channel) -> None:
        assert link.peer
        if link.role == enrolment.SHOW_AUTHORITY:
            link.send(Grant(certificate=self._authority.certificate))
            return
        async with asyncio.timeout(None if link.role in (MOM, SCHEDULER) else enrolment.PATIENCE):
            if (link.peer.role or link.role == enrolment.JOIN) and await self._until_leading(link):
                services = self._leading.result()
                await self._admit(services, link, link.peer)
                services.site.mismatches.note(link)

    async def _until_leading(self, link: Channel) -> bool:
        """False if the caller, which has nothing to say yet, goes away first."""
        if not self._leading.done():
            gone = asyncio.create_task(link.receive(Verdict))
            try:
                either: list[asyncio.Future[Any]] = [gone, self._leading]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            finally:
                gone.cancel()
            await asyncio.wait([gone])
        return self._leading.done()

    async def _admit(self, services: Services, link: Channel, peer: Peer) -> None:
        refusal = self._refusal(services, link.role, peer)
        link.send(Verdict(services.site.epoch, refusal))
        if refusal:
            log.warning("refused a daemon: %s", refusal)
        elif link.role == MOM:
            await self._serve_mom(services, link)
        # Its echo shows that a caller that has been waiting is still alive.
        elif await link.receive(Verdict):
            if link.role == SCHEDULER:
                await self._schedule(services, link, peer)
            elif application := await link.receive(Application):
                grant = self._grant(services, link.role, peer, application)
                await services.site.durable()
                link.send(grant)

    async def _serve_mom(self, services: Services, link: Channel) -> None:
        self._entering[link] = time.time() + HANDSHAKE_SECONDS
        try:
            if await link.receive(Verdict):
                await services.moms.serve(link)
        finally:
            self._entering.pop(link, None)

    def _refusal(self, services: Services, purpose: str, peer: Peer) -> str:
        state = services.site.state
        if purpose == enrolment.JOIN:
            return ""
        if peer.role != {MOM: MOM, enrolment.RENEW: MOM, SCHEDULER: SCHEDULER}.get(purpose):
            return f"the certificate of {peer.role} {peer.name} is no good for {purpose[:20]!r}"
        if peer.role == SCHEDULER and peer.name not in state.server_hosts:
            return f"the scheduler's host {peer.name} is neither PBS_PRIMARY nor PBS_SECONDARY"
        if peer.role == MOM and not members.is_member(state, *peer):
            return f"the certificate of {peer.name} has been revoked or replaced; join the node again"
        return ""

    async def _schedule(self, services: Services, link: Channel, peer: Peer) -> None:
        """Each server's host has a scheduler. The first to come works, and the other waits its turn."""
        if previous := self._schedulers.get(peer.name):
            previous.close()
        self._schedulers[peer.name] = link
        async with self._scheduling:
            if not link.closed.is_set():
                await services.scheduler.serve(link)

    def _grant(self, services: Services, purpose: str, peer: Peer, application: Application) -> Grant:
        expires = int(time.time()) + certificates.CERTIFICATE_SECONDS
        # Again, because it may have been revoked while it took its time.
        refusal = self._refusal(services, purpose, peer)
        if not refusal:
            try:
                if purpose == enrolment.JOIN:
                    return self._enrol(services, application, expires)
                certificate = self._authority.issue(peer, application.public_key, expires)
                services.site.apply(members.note_renewal, peer.role, peer.name, expires)
                log.info("renewed the certificate of %s", peer.name)
                return Grant(certificate=certificate)
            except PbsError as error:
                refusal = "; ".join(filter(None, [error.text, error.hint]))
            except ValueError:
                refusal = "the name or the key cannot go into a certificate"
        log.warning("refused a certificate: %s", refusal)
        return Grant(refusal)

    def _enrol(self, services: Services, application: Application, expires: int) -> Grant:
        peer = Peer(application.role, application.name, secrets.token_hex(8))
        digest = enrolment.digest_of(application.secret)
        # The certificate goes nowhere unless the rule accepts the token.
        certificate = self._authority.issue(peer, application.public_key, expires)
        services.site.apply(members.join, peer.role, peer.name, digest, peer.membership, expires)
        log.info("%s has joined as a %s", peer.name, peer.role)
        conf = {key: self._conf[key] for key in SHARED_KEYS if key in self._conf}
        conf["PBSPY_AUTHORITY"] = self.authority_text
        if peer.role == MOM:
            return Grant(certificate=certificate, conf=conf)
        return Grant(
            conf=conf, authority_key=self._authority.private_key, database_url=self._database_url or ""
        )
