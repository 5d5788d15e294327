"""Finding which of PBS_PRIMARY and PBS_SECONDARY leads.

A standby refuses connections. The kernel accepts them for a frozen leader, so only an answer counts.
While one server is down anybody on its host may answer in its place, so the search goes on past an impostor.
"""

from __future__ import annotations

import os
import select
import time

from pbspy.ifl.channel import (
    PacketChannel,
    greeting,
    open_tcp,
    open_unix,
    resolve,
    short_reply,
    unix_peer_uid,
)
from pbspy.ifl.conf import require_server_account
from pbspy.ifl.dis import DisError
from pbspy.ifl.errors import PbsError
from pbspy.ifl.loopback import is_local
from pbspy.ifl.verify import verify_server

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pbspy.ifl.protocol import Reply

SEARCH_SECONDS = 20  # long enough to wait out a takeover
_CONNECT_SECONDS = 0.5
_PAUSE = 0.1
_SILENCE_SECONDS = 2
_FIRST_CHECK_SECONDS = 2
_THIS_HOST = ""


def _is_readable(channel: PacketChannel, seconds: float) -> bool:
    watch = select.poll()
    watch.register(channel.socket.fileno(), select.POLLIN)
    return bool(watch.poll(seconds * 1000))


class Pair:
    def __init__(self, conf: dict[str, str], port: int, user: str, timeout: float | None) -> None:
        self._home = conf.get("PBS_HOME", "")
        self._port = port
        self._user = user
        self._timeout = timeout
        self._conf = conf
        self._patience: dict[str, float] = {}
        self._hosts = [conf.get("PBS_PRIMARY") or conf["PBS_SERVER"], conf["PBS_SECONDARY"]]

    def find_leader(self) -> tuple[PacketChannel, bool, Reply]:
        """A channel, whether it is the server's Unix socket, and the answer to its greeting."""
        places = [_THIS_HOST] * os.path.exists(f"{self._home}/server.sock") + self._hosts
        try:
            place, channel, reply = self._first_to_answer(
                places, min(self._timeout or SEARCH_SECONDS, SEARCH_SECONDS)
            )
        except (TimeoutError, ConnectionRefusedError) as error:
            cause = f"{error.strerror or error}; neither server leads, as when their database does not answer"
            raise type(error)(error.errno, cause) from error
        channel.socket.settimeout(self._timeout)
        self._watch(channel, place)
        return channel, place == _THIS_HOST, reply

    def _first_to_answer(self, places: list[str], seconds: float) -> tuple[str, PacketChannel, Reply]:
        """A greeting stays open while the others are tried, so a slow leader is not given up."""
        deadline = time.monotonic() + seconds
        greeted = dict[str, PacketChannel]()
        failure: OSError | DisError | PbsError = TimeoutError("timed out")
        try:
            while time.monotonic() < deadline:
                for place in places:
                    try:
                        if place not in greeted:
                            greeted[place] = self._open(place)
                            greeted[place].send(greeting(self._user))
                        if _is_readable(greeted[place], _PAUSE):
                            reply = self._check(place, greeted[place])
                            return place, greeted.pop(place), reply
                    except (OSError, DisError, PbsError) as error:
                        # That one host refuses calls matters less than what the other has said.
                        if not isinstance(failure, PbsError):
                            failure = error
                        if place in greeted:
                            greeted.pop(place).close()
                time.sleep(0 if greeted else _PAUSE)
            raise TimeoutError("timed out") if greeted else failure
        finally:
            for channel in greeted.values():
                channel.close()

    def _open(self, place: str) -> PacketChannel:
        if place == _THIS_HOST:
            return open_unix(self._home, "server.sock", _CONNECT_SECONDS)
        return open_tcp(place, self._port, _CONNECT_SECONDS)

    def _check(self, place: str, channel: PacketChannel) -> Reply:
        """Each try gets twice the time of the last, so that neither a staller nor a busy leader decides."""
        seconds = self._patience.get(place, _FIRST_CHECK_SECONDS)
        self._patience[place] = min(2 * seconds, SEARCH_SECONDS / 2)
        deadline = time.monotonic() + seconds

        def wait_until_deadline() -> None:
            left = deadline - time.monotonic()
            if left <= 0 or not _is_readable(channel, left):
                raise TimeoutError("timed out")

        channel.before_waiting = wait_until_deadline
        reply = short_reply(channel)
        if place == _THIS_HOST:
            require_server_account(unix_peer_uid(channel.socket), self._conf, "server.sock")
        else:
            verify_server(channel, reply, self._user, self._conf, is_the_sites=True)
        return reply

    def _watch(self, channel: PacketChannel, place: str) -> None:
        """While a reply is awaited, ask now and then whether the other server has taken over."""

        def wait_for_reply() -> None:
            began = time.monotonic()
            while not _is_readable(channel, _SILENCE_SECONDS):
                if self._timeout and time.monotonic() - began > self._timeout:
                    raise TimeoutError("timed out")
                if self._another_leads(place):
                    raise ConnectionResetError(0, "The other server has taken over")

        channel.before_waiting = wait_for_reply

    def _another_leads(self, place: str) -> bool:
        for host in self._hosts:
            try:
                if host == place or (place == _THIS_HOST and is_local(("", 0), (resolve(host), 0))):
                    continue
                self._first_to_answer([host], _CONNECT_SECONDS)[1].close()
                return True
            except (OSError, DisError, PbsError):
                pass
        return False
