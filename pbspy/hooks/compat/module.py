"""The module that `import pbs` gives. There is one in a process, because helper libraries keep it."""

import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import NoReturn

from pbspy.hooks.compat import constants, entities, errors, values
from pbspy.hooks.compat.event import _event
from pbspy.hooks.draft import Draft

_NUMBERS = constants.NUMBERS
_LOG_LEVELS = {
    **dict.fromkeys((_NUMBERS["EVENT_DEBUG3"], _NUMBERS["EVENT_DEBUG4"]), logging.DEBUG),
    **dict.fromkeys(
        (_NUMBERS["EVENT_ERROR"], _NUMBERS["LOG_ERROR"], _NUMBERS["LOG_WARNING"]), logging.WARNING
    ),
}
FUNCTIONS = (
    "event",
    "server",
    "vnode",
    "logmsg",
    "logjobmsg",
    "get_local_nodename",
    "get_local_host_name",
    "get_pbs_conf",
    "get_pbs_server_name",
    "reboot",
)


class PbsModule(ModuleType):
    def __init__(self) -> None:
        super().__init__("pbs", "The hook interface of PBS.")
        self._current: _event | None = None
        self.hook_config_filename: str | None = None
        self.pbs_conf: dict[str, str] = {}
        self.__dict__.update(
            _NUMBERS,
            **constants.REVERSED,
            **values.CLASSES,
            **{name: kind for name, kind in vars(errors).items() if isinstance(kind, type)},
            **{name: getattr(self, name) for name in FUNCTIONS},
            **{name: getattr(entities, name) for name in ("pbs_resource", "pbs_env", "exec_vnode", "vchunk")},
            size_to_kbytes=values.size_to_kbytes,
            duration_to_secs=lambda text: int(values.duration(text)),
            v1=self,
        )

    @staticmethod
    def installed() -> "PbsModule":
        module = sys.modules.get("pbs")
        if not isinstance(module, PbsModule):
            module = sys.modules["pbs"] = sys.modules["pbs.v1"] = PbsModule()
        return module

    @contextmanager
    def _during(self, draft: Draft, config_file: str | None) -> Iterator[_event]:
        """What a script does to this module ends with its event."""
        names = dict(self.__dict__)
        self._current, self.hook_config_filename = _event(draft), config_file
        self.pbs_conf = dict(draft.setting.conf)
        try:
            yield self._current
        finally:
            self.__dict__.update(names)
            # Many scripts add the same folder at each event.
            sys.path[:] = dict.fromkeys(sys.path)

    @property
    def _draft(self) -> Draft:
        draft: Draft = self.event()._draft
        return draft

    def event(self) -> _event:
        if self._current is None:
            raise RuntimeError("no hook is running; in a test, run the script with the `pbs_hook` fixture")
        return self._current

    def server(self) -> entities._server:
        return entities._server(self._draft)

    def vnode(self, name: str) -> entities._vnode:
        """A vnode that a MOM's hook adds to its host by setting something on it."""
        return entities._vnode(self._draft, str(name), dict)

    def logmsg(self, level: int, message: object) -> None:
        self._draft.log(str(message), _LOG_LEVELS.get(level, logging.INFO))

    def logjobmsg(self, job_id: object, message: object) -> None:
        self._draft.log(str(message), job=str(job_id))

    def get_local_nodename(self) -> str:
        return self._draft.setting.node

    def get_local_host_name(self) -> str:
        return socket.gethostname()

    def get_pbs_conf(self) -> dict[str, str]:
        return dict(self.pbs_conf)

    def get_pbs_server_name(self) -> str:
        return self.server().name

    def reboot(self, command: str | None = None) -> NoReturn:
        """Ends the script. The MOM runs the command once the event's changes have reached the server."""
        with entities.writing(self._draft):
            self._draft.reboot(str(command or "/sbin/reboot"))
        raise SystemExit(0)
