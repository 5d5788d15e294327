"""Finding which of PBS_PRIMARY and PBS_SECONDARY leads.

A standby refuses connections. The kernel accepts them for a frozen leader, so only an answer counts.
"""

from __future__ import annotations

import os
import select
import time

from pbspy.ifl.channel import Channel, greet, open_tcp, open_unix
from pbspy.ifl.dis import DisError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pbspy.ifl.protocol import Reply

SEARCH_SECONDS = 20  # long enough to wait out a takeover
_FIRST_PATIENCE = 0.5
_LONGEST_PATIENCE = 4
_PAUSE = 0.1
_SILENCE_SECONDS = 2
_THIS_HOST = ""


class Pair:
    def __init__(self, conf: dict[str, str], port: int, user: str, timeout: float | None) -> None:
        self._home, self._port, self._user, self._timeout = conf.get("PBS_HOME", ""), port, user, timeout
        self._hosts = [conf.get("PBS_PRIMARY") or conf["PBS_SERVER"], conf["PBS_SECONDARY"]]

    def find_leader(self) -> tuple[Channel, bool, Reply]:
        """A channel, whether it is the server's Unix socket, and the answer to its greeting."""
        deadline = time.monotonic() + min(self._timeout or SEARCH_SECONDS, SEARCH_SECONDS)
        places = [_THIS_HOST] * os.path.exists(f"{self._home}/server.sock") + self._hosts
        patience = dict.fromkeys(places, _FIRST_PATIENCE)
        while True:
            for place in places:
                try:
                    channel, reply = self._call(place, patience[place])
                except (OSError, DisError) as error:
                    if isinstance(error, TimeoutError):
                        patience[place] = min(2 * patience[place], _LONGEST_PATIENCE)
                    if place == places[-1] and time.monotonic() > deadline:
                        raise
                else:
                    self._watch(channel, place)
                    return channel, place == _THIS_HOST, reply
            time.sleep(_PAUSE)

    def _call(self, place: str, patience: float) -> tuple[Channel, Reply]:
        if place == _THIS_HOST:
            channel = open_unix(self._home, "server.sock", patience)
        else:
            channel = open_tcp(place, self._port, patience)
        try:
            reply = greet(channel, self._user)
        except BaseException:
            channel.close()
            raise
        channel.socket.settimeout(self._timeout)
        return channel, reply

    def _watch(self, channel: Channel, place: str) -> None:
        """While a reply is awaited, ask now and then whether the other server has taken over."""
        readable = select.poll()
        readable.register(channel.socket.fileno(), select.POLLIN)

        def wait_for_reply() -> None:
            began = time.monotonic()
            while not readable.poll(_SILENCE_SECONDS * 1000):
                if self._timeout and time.monotonic() - began > self._timeout:
                    raise TimeoutError("timed out")
                if self._another_leads(place):
                    raise ConnectionResetError(0, "The other server has taken over")

        channel.before_waiting = wait_for_reply

    def _another_leads(self, place: str) -> bool:
        for host in self._hosts:
            try:
                if host != place:
                    other = self._call(host, 2 * _FIRST_PATIENCE)[0].socket
                    here, there = other.getsockname()[0], other.getpeername()[0]
                    other.close()
                    if place != _THIS_HOST or not (there == here or there.startswith("127.")):
                        return True
            except (OSError, DisError):
                pass
        return False
