"""The module that `import pbs` gives. There is one in a process, because helper libraries keep it."""

import logging
import socket
import sys
from types import ModuleType
from typing import Any, NoReturn

from pbspy.hooks.changes.draft import VerdictDraft
from pbspy.hooks.compat import constants, entities, errors, values
from pbspy.hooks.compat.attributes import pbs_resource, writing
from pbspy.hooks.compat.event import _event
from pbspy.hooks.compat.variables import pbs_env

_NUMBERS = constants.NUMBERS
_LOG_LEVELS = {
    **dict.fromkeys((_NUMBERS["EVENT_DEBUG3"], _NUMBERS["EVENT_DEBUG4"]), logging.DEBUG),
    **dict.fromkeys(
        (_NUMBERS["EVENT_ERROR"], _NUMBERS["LOG_ERROR"], _NUMBERS["LOG_WARNING"]), logging.WARNING
    ),
}
# OpenPBS spreads the module's names over these, and some scripts reach for them there.
_PARTS = ("_base_types", "_exc_types", "_svr_types")
# Scripts look these up without asking whether pbs.conf sets them.
_CONF_DEFAULTS = {
    **dict.fromkeys(("PBS_MOM_HOME", "PBS_PRIMARY", "PBS_SECONDARY", "PBS_SERVER_HOST_NAME"), ""),
    "PBS_TMPDIR": "/var/tmp",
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
    _current: _event | None
    _replaced: dict[str, Any]  # what the running script has assigned to, with the values from before
    hook_config_filename: str | None
    pbs_conf: dict[str, str]

    def __init__(self) -> None:
        super().__init__("pbs", "The hook interface of PBS.")
        self.__dict__.update(_current=None, _replaced={}, hook_config_filename=None, pbs_conf={})
        self.__dict__.update(
            _NUMBERS,
            **constants.REVERSED,
            **values.CLASSES,
            **{name: kind for name, kind in vars(errors).items() if isinstance(kind, type)},
            **{name: getattr(self, name) for name in FUNCTIONS},
            **{kind.__name__: kind for kind in (pbs_resource, pbs_env, entities.exec_vnode, entities.vchunk)},
            size_to_kbytes=values.size_to_kbytes,
            duration_to_secs=lambda text: int(values.duration(text)),
            __file__=__file__,
            v1=self,
            **dict.fromkeys(_PARTS, self),
        )

    @staticmethod
    def installed() -> "PbsModule":
        module = sys.modules.get("pbs")
        if not isinstance(module, PbsModule):
            module = PbsModule()
            sys.modules.update(dict.fromkeys(["pbs", "pbs.v1", *(f"pbs.v1.{p}" for p in _PARTS)], module))
        return module

    def _begin(self, draft: VerdictDraft, config_file: str | None) -> _event:
        event = _event(draft)
        self.__dict__.update(
            _current=event, hook_config_filename=config_file, pbs_conf=_CONF_DEFAULTS | draft.context.conf
        )
        return event

    def _end(self) -> None:
        """What a script has done to this module's own names ends with its event."""
        self.__dict__.update(self._replaced, _current=None, _replaced={})

    def __setattr__(self, name: str, value: object) -> None:
        self._remember(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._remember(name)
        super().__delattr__(name)

    def _remember(self, name: str) -> None:
        if name in self.__dict__:
            self._replaced.setdefault(name, self.__dict__[name])

    @property
    def _draft(self) -> VerdictDraft:
        draft: VerdictDraft = self.event()._draft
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
        self._draft.log(str(message), _LOG_LEVELS.get(level, logging.INFO), job="")

    def logjobmsg(self, job_id: object, message: object) -> None:
        self._draft.log(str(message), job=str(job_id))

    def get_local_nodename(self) -> str:
        return self._draft.context.node

    def get_local_host_name(self) -> str:
        return socket.gethostname()

    def get_pbs_conf(self) -> dict[str, str]:
        return dict(self.pbs_conf)

    def get_pbs_server_name(self) -> str:
        return self.server().name

    def reboot(self, command: str | None = None) -> NoReturn:
        """Ends the script. The MOM runs the command once the event's changes have reached the server."""
        with writing(self._draft):
            self._draft.reboot(str(command or "/sbin/reboot"))
        raise SystemExit(0)
