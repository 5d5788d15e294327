"""Getting a certificate from the server: the first with a token, later ones with the one before."""

import asyncio
import hashlib
import logging
import random
import re
import secrets
import ssl
from collections.abc import Sequence
from typing import NamedTuple

from pbspy.link import channel, network
from pbspy.link.channel import Distrust
from pbspy.link.network import Address
from pbspy.link.tls import MOM, SERVER, Credentials, client_context
from pbspy.model.record import Message
from pbspy.trust import certificates

# What a caller's greeting asks for.
SHOW_AUTHORITY = "authority"
JOIN = "join"
RENEW = "renew"
PATIENCE = 30
RENEWAL_CHECK_SECONDS = 3600

_TOKEN = re.compile(
    rf"pbspy1/({MOM}|{SERVER})/([-\w.]+(?:,[-\w.]+)?):([1-9]\d{{0,4}})/([0-9a-f]{{40}})/([0-9a-f]{{32}})",
    re.ASCII,
)

log = logging.getLogger(__name__)


class Application(Message, frozen=True):
    public_key: bytes
    # Only to join: a renewal takes these from the present certificate.
    role: str = ""
    name: str = ""
    secret: str = ""


class Grant(Message, frozen=True):
    refusal: str = ""
    certificate: bytes = b""
    conf: dict[str, str] = {}
    # Only for the standby.
    authority_key: bytes = b""
    database_url: str = ""


class JoinToken(NamedTuple):
    """The pin lets a host recognise the server, and the secret lets the server recognise the host."""

    role: str
    servers: Sequence[Address]
    pin: str
    secret: str

    @classmethod
    def new(cls, role: str, servers: Sequence[Address], authority: bytes) -> "JoinToken":
        return cls(role, servers, pin_of(authority), secrets.token_hex(16))

    @classmethod
    def parse(cls, text: str) -> "JoinToken | None":
        found = _TOKEN.fullmatch("".join(text.removeprefix("\ufeff").lower().split()))
        if not found or int(found[3]) > 65535:
            return None
        return cls(found[1], [(host, int(found[3])) for host in found[2].split(",")], found[4], found[5])

    def spelled(self) -> str:
        hosts = ",".join(host for host, _ in self.servers)
        return f"pbspy1/{self.role}/{hosts}:{self.servers[0][1]}/{self.pin}/{self.secret}"


def pin_of(authority: bytes) -> str:
    return hashlib.sha256(authority).hexdigest()[:40]


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


async def _authority_at(address: Address, pin: str) -> bytes:
    """Nothing can be verified yet, so nothing is sent, and the answer counts only if it fits the pin."""
    context = client_context()
    context.verify_mode = ssl.CERT_NONE
    async with asyncio.timeout(channel.GREETING_SECONDS):
        link = await channel.connect_tls(address, context, SHOW_AUTHORITY, lambda _: True)
        try:
            grant = await link.receive(Grant)
        finally:
            link.close()
    if not grant or pin_of(grant.certificate) != pin:
        raise Distrust("it is not the server that made this token")
    return grant.certificate


async def fetch_authority(token: JoinToken) -> bytes:
    failures = []
    for host, port in token.servers:
        try:
            return await _authority_at((host, port), token.pin)
        except OSError as error:
            failures.append(f"{host}:{port}: {str(error) or 'timed out'}")
    raise OSError(f"cannot reach the server at {'; nor at '.join(failures)}")


async def _apply(
    servers: Sequence[Address], context: ssl.SSLContext, purpose: str, form: Application
) -> Grant:
    try:
        async with asyncio.timeout(PATIENCE):
            link = await network.find_leader(servers, context, purpose)
            try:
                link.send(form)
                grant = await link.receive(Grant)
            finally:
                link.close()
    except TimeoutError:
        raise OSError(f"no server has answered in {PATIENCE} s") from None
    if not grant or grant.refusal:
        raise Distrust(grant.refusal if grant else "the server closed the connection")
    return grant


async def join(token: JoinToken, authority: bytes, name: str, public_key: bytes) -> Grant:
    context = client_context()
    context.load_verify_locations(cadata=authority.decode())
    return await _apply(token.servers, context, JOIN, Application(public_key, token.role, name, token.secret))


async def renew(credentials: Credentials, servers: Sequence[Address]) -> None:
    """With a new key. The old certificate stays good, so a crash at any point locks nobody out."""
    key = certificates.new_key()
    grant = await _apply(servers, credentials.calling, RENEW, Application(key.public))
    await asyncio.to_thread(certificates.save_secret, credentials.path, key.private + grant.certificate)
    credentials.refresh()


async def keep_renewed(credentials: Credentials, servers: Sequence[Address]) -> None:
    while True:
        try:
            if certificates.seconds_left(credentials.path) < certificates.RENEW_WITH_SECONDS_LEFT:
                await renew(credentials, servers)
                log.info("renewed this node's certificate")
        except OSError as error:
            log.warning("cannot renew this node's certificate: %s", error)
        await asyncio.sleep(RENEWAL_CHECK_SECONDS * random.uniform(0.5, 1))
