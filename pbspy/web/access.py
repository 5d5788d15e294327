"""How a request reaches the server: on a connection of its own, under its token."""

import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, suppress
from typing import Annotated

import anyio
from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from pbspy.ifl import Client, Outage, protocol
from pbspy.ifl.calls.named import AnswerT, AskedT, NamedCall
from pbspy.ifl.calls.web import BEARER, BearerAnswer
from pbspy.ifl.channel import PacketChannel
from pbspy.ifl.connection import Connection, default_server
from pbspy.web.refusals import Refusal, explained
from pbspy.web.sharing import caller_of, shares_of

# Longer than a requeue waits for its node.
PATIENCE = 90
MAX_TOKEN = 200

_scheme = HTTPBearer(auto_error=False, description="A token from `pbspy token`")


class BearerConnection(Connection):
    """Presents the token at every opening, so that no reconnection acts with this process's rights."""

    def __init__(self, conf: dict[str, str], token: str, timeout: float = PATIENCE) -> None:
        super().__init__(default_server(conf), conf, timeout)
        self._token = token
        self._presented_on: PacketChannel | None = None
        self.bearer = BearerAnswer(user="", role="")

    def open(self) -> PacketChannel:
        channel = super().open()
        if channel is not self._presented_on:
            self._presented_on = channel
            try:
                if not self.is_pbspy:
                    raise Outage(self.server, "it is not pbspy, and so knows no tokens")
                self.bearer = BEARER.read(
                    self.ask(protocol.CALL, (BEARER.name, BEARER.payload(self._token))).body
                )
            except BaseException:
                self.close()
                raise
        return channel

    async def wait_for(self, call: NamedCall[AskedT, AnswerT], asked: AskedT) -> AnswerT:
        """A call whose answer may be long in coming. No thread is held meanwhile."""
        channel = await anyio.to_thread.run_sync(self.send, protocol.CALL, (call.name, call.payload(asked)))
        with anyio.move_on_after(PATIENCE):
            await anyio.wait_readable(channel.socket.fileno())
            return call.read((await anyio.to_thread.run_sync(self.receive, channel)).body)
        raise Outage(self.server, "timed out")

    def hang_up(self) -> None:
        """Make a `wait_for` that is under way, or the next, raise Outage."""
        if self._presented_on:
            with suppress(OSError):
                self._presented_on.socket.shutdown(socket.SHUT_RDWR)


async def _conf(request: Request) -> dict[str, str]:
    conf: dict[str, str] = request.app.state.conf
    return conf


async def _token(given: Annotated[HTTPAuthorizationCredentials | None, Depends(_scheme)]) -> str:
    if not given or len(given.credentials) > MAX_TOKEN:
        raise Refusal(401, "A token is needed", hint="send `Authorization: Bearer TOKEN`; see `pbspy token`")
    return given.credentials


Conf = Annotated[dict[str, str], Depends(_conf)]
Token = Annotated[str, Depends(_token)]


async def _opened(request: Request, conf: Conf, token: Token) -> AsyncIterator[BearerConnection]:
    """Until the server has said whose the token is, the request counts as its origin's."""
    with closing(BearerConnection(conf, token)) as connection:
        async with shares_of(request).worker(f"tokens from {caller_of(request).origin}"):
            await anyio.to_thread.run_sync(connection.open)
        yield connection


Opened = Annotated[BearerConnection, Depends(_opened)]


async def _with_worker(request: Request, connection: Opened) -> AsyncIterator[BearerConnection]:
    shares = shares_of(request)
    user = connection.bearer["user"]
    with caller_of(request).counted(shares.requests, user, connection.hang_up, "requests"):
        async with shares.worker(f"user {user}"):
            yield connection


def _client(
    connection: Annotated[BearerConnection, Depends(_with_worker, scope="function")],
) -> Iterator[Client]:
    with Client(connection) as client, explained(client):
        yield client


Pbs = Annotated[Client, Depends(_client, scope="function")]


def bearer_of(client: Client) -> BearerAnswer:
    """The `user` and `role` that the server has given the token."""
    assert isinstance(client.connection, BearerConnection)
    return client.connection.bearer
