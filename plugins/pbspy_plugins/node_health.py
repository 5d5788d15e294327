"""Take a node offline, with the reason, while a check fails; bring it back when all pass."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator

from pbspy.hooks.api import Bytes, Duration, HostEvent, Settings, Size, hookimpl

MARK = "health check: "


class Plugin(Settings, frozen=True):
    mounts: tuple[str, ...] = ()
    free_space: dict[str, Bytes] = {}
    commands: dict[str, tuple[str, ...]] = {}  # by the name of the check; "{node}" is the node's name
    timeout: Duration = Duration(10)  # for each command

    @hookimpl
    def exechost_periodic(self, event: HostEvent) -> None:
        fault = next(self._faults(event.local_node), None)
        for node in event.site.nodes(mom=event.local_node):
            ours = (node.comment or "").startswith(MARK)
            # The server brings back a node that it took offline, as for a reboot, unless this takes it over.
            if node.offline and not ours and node.fault is None:
                continue  # an administrator's decision, and comment, stand
            if fault and not (node.offline and node.comment == MARK + fault):
                event.set_node(node.name, "state", "offline")
                event.set_node(node.name, "comment", MARK + fault)
            elif ours and not fault:
                event.set_node(node.name, "state", "free")
                event.set_node(node.name, "comment", None)

    def _faults(self, node: str) -> Iterator[str]:
        yield from (f"{path} is not mounted" for path in self.mounts if not os.path.ismount(path))
        for path, least in self.free_space.items():
            try:
                if shutil.disk_usage(path).free < least:
                    yield f"{path} has less than {Size(least, 'mb')} free"
            except OSError as error:
                yield f"{path}: {error.strerror}"
        for name, command in self.commands.items():
            if complaint := self._complaint([word.replace("{node}", node) for word in command]):
                yield f"{name}: {complaint}"

    def _complaint(self, command: list[str]) -> str:
        """The first line that a failed command printed."""
        with tempfile.TemporaryFile() as output:
            try:
                status = subprocess.call(command, stdout=output, stderr=output, timeout=self.timeout)
            except subprocess.TimeoutExpired:
                return f"no answer within {self.timeout} s"
            except OSError as error:
                return f"cannot run {command[0]}: {error.strerror}"
            output.seek(0)
            line = "".join(filter(str.isprintable, output.readline(200).decode(errors="replace"))).strip()
        return (line or f"exit status {status}") if status else ""
