"""Finding which of PBS_PRIMARY and PBS_SECONDARY leads.

A standby refuses connections. The kernel accepts them for a frozen leader, so only an answer counts.
"""

from __future__ import annotations

import os
import select
import time

from pbspy.ifl import protocol
from pbspy.ifl.channel import Channel, greeting, open_tcp, open_unix
from pbspy.ifl.dis import DisError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pbspy.ifl.protocol import Reply

SEARCH_SECONDS = 20  # long enough to wait out a takeover
_CONNECT_SECONDS = 0.5
_PAUSE = 0.1
_SILENCE_SECONDS = 2
_THIS_HOST = ""


def _is_readable(channel: Channel, seconds: float) -> bool:
    watch = select.poll()
    watch.register(channel.socket.fileno(), select.POLLIN)
    return bool(watch.poll(seconds * 1000))


class Pair:
    def __init__(self, conf: dict[str, str], port: int, user: str, timeout: float | None) -> None:
        self._home, self._port, self._user, self._timeout = conf.get("PBS_HOME", ""), port, user, timeout
        self._hosts = [conf.get("PBS_PRIMARY") or conf["PBS_SERVER"], conf["PBS_SECONDARY"]]

    def find_leader(self) -> tuple[Channel, bool, Reply]:
        """A channel, whether it is the server's Unix socket, and the answer to its greeting."""
        places = [_THIS_HOST] * os.path.exists(f"{self._home}/server.sock") + self._hosts
        place, channel, reply = self._first_to_answer(
            places, min(self._timeout or SEARCH_SECONDS, SEARCH_SECONDS)
        )
        channel.socket.settimeout(self._timeout)
        self._watch(channel, place)
        return channel, place == _THIS_HOST, reply

    def _first_to_answer(self, places: list[str], seconds: float) -> tuple[str, Channel, Reply]:
        """A greeting stays open while the others are tried, so a slow leader is not given up."""
        deadline, greeted = time.monotonic() + seconds, dict[str, Channel]()
        failure: OSError | DisError = TimeoutError("timed out")
        try:
            while time.monotonic() < deadline:
                for place in places:
                    try:
                        if place not in greeted:
                            greeted[place] = self._open(place)
                            greeted[place].send(greeting(self._user))
                        if _is_readable(greeted[place], _PAUSE):
                            reply = protocol.decode_reply(greeted[place].receive()[1])
                            return place, greeted.pop(place), reply
                    except (OSError, DisError) as error:
                        failure = error
                        if place in greeted:
                            greeted.pop(place).close()
                time.sleep(0 if greeted else _PAUSE)
            raise TimeoutError("timed out") if greeted else failure
        finally:
            for channel in greeted.values():
                channel.close()

    def _open(self, place: str) -> Channel:
        if place == _THIS_HOST:
            return open_unix(self._home, "server.sock", _CONNECT_SECONDS)
        return open_tcp(place, self._port, _CONNECT_SECONDS)

    def _watch(self, channel: Channel, place: str) -> None:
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
                if host != place:
                    other = self._first_to_answer([host], _CONNECT_SECONDS)[1].socket
                    here, there = other.getsockname()[0], other.getpeername()[0]
                    other.close()
                    if place != _THIS_HOST or not (there == here or there.startswith("127.")):
                        return True
            except (OSError, DisError):
                pass
        return False
