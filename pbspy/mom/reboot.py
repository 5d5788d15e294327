"""The MOM's part in `pbspy reboot`: running `$reboot_command`, and checking the node in the next boot."""

import asyncio
import logging
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from pbspy.model.orders import Reboot, Rebooted
from pbspy.mom.planning import MomContext
from pbspy.mom.run import NodeRun
from pbspy.mom.supervisor import processes

log = logging.getLogger(__name__)

_CLEANING_PATIENCE = 120
_MAX_COMPLAINT = 200


class Rebooter:
    """`runs` is a live view. `examine` gives the reason why the node is not fit for jobs, if there is one."""

    def __init__(
        self,
        context: MomContext,
        runs: Collection[NodeRun],
        examine: Callable[[], Awaitable[str]],
        send: Callable[[Rebooted], object],
    ) -> None:
        self._context = context
        self._runs = runs
        self._examine = examine
        self._send = send
        self._attempts: dict[Reboot, asyncio.Future[str]] = {}

    async def obey(self, order: Reboot) -> None:
        if order.boot != processes.boot_id():
            self._send(Rebooted(order.boot, order.ordered, await self._examine()))
            return
        # A command such as `shutdown -r +1` returns long before the host goes down.
        if order not in self._attempts:
            self._attempts = {order: asyncio.ensure_future(self._reboot())}
        if problem := await self._attempts[order]:
            log.error("cannot reboot: %s", problem)
            self._send(Rebooted(order.boot, order.ordered, problem))

    async def _reboot(self) -> str:
        """Why it could not, if it could not."""
        # The server is done with them, but their last hooks and their files may not be.
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLEANING_PATIENCE):
                for run in list(self._runs):
                    await run.gone.wait()
        if busy := [run for run in self._runs if not run.forgotten]:
            return f"the job {busy[0].id.job_id} has started there"
        command = self._context.config.reboot_command
        if not command:
            return "its mom_priv/config has no $reboot_command"
        log.warning("rebooting, as the server asks: %s", command)
        try:
            return await _complaint_of(command)
        except OSError as error:
            return f"cannot run $reboot_command: {error}"


async def _complaint_of(command: str) -> str:
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=said, stderr=said, start_new_session=True
        )
        while (status := process.poll()) is None:  # a thread would keep the MOM from stopping
            await asyncio.sleep(0.1)
        said.seek(0)
        words = " ".join(said.read(_MAX_COMPLAINT).decode(errors="replace").split())
    # The shutdown itself may have killed it, or its shell.
    if status <= 0 or status > 128:
        return ""
    return f"$reboot_command ended with status {status}" + (f": {words}" if words else "")
