"""The server's hooks."""

from collections.abc import Sequence

from pbspy.hooks.runner import HookRunner
from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.link.channel import Channel
from pbspy.model.attributes import Change
from pbspy.model.hook import Hook
from pbspy.server.core.access import Caller
from pbspy.server.site import Site


class Hooking:
    def __init__(self, site: Site) -> None:
        runner = self._runner = HookRunner(site.home / "server_priv" / "plugins")
        self.start, self.ready, self.reload, self.close = runner.start, runner.ready, runner.reload, runner.close
        self.wants, self.run = runner.wants, runner.run

    @property
    def problems(self) -> list[str]:
        return [f"hook {name}: {problem}" for name, problem in self._runner.problems.items()]

    def for_moms(self) -> tuple[Hook, ...]:
        return ()

    def on_mom(self, name: str, message: object, channel: Channel) -> None:
        raise PbsError(errors.UNSUPPORTED)

    async def manage(self, caller: Caller, verb: int, kind: int, name: str, changes: Sequence[Change]) -> None:
        raise PbsError(errors.UNSUPPORTED)

    def managed(
        self, caller: Caller, verb: int, kind: int, name: str, changes: Sequence[Change], error: PbsError | None
    ) -> None:
        return None

    def status(
        self, caller: Caller, name: str, wanted: Sequence[Change], extension: str
    ) -> list[tuple[str, list[Change]]]:
        return []
