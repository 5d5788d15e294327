"""A job's `Variable_List` and a launch's `env`: a dict that tells of each change."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

_ESCAPE = re.compile(r"""\\([\\,'"])""")


def _reported(method: Callable[..., Any]) -> Any:
    def changing(self: "pbs_env", *arguments: object, **named: object) -> object:
        result = method(self, *arguments, **named)
        self._changed(self)
        return result

    return changing


class pbs_env(dict[str, Any]):
    """Commas and backslashes in values appear escaped, and quotes too if it is `quoted`.

    They may be written either way. A value of None unsets.
    """

    def __init__(
        self,
        variables: Mapping[bytes, bytes],
        changed: Callable[["pbs_env"], None] | None = None,
        *,
        quoted: bool = True,
    ) -> None:
        escapes = str.maketrans({each: "\\" + each for each in ("\\,'\"" if quoted else "\\,")})
        super().__init__({os.fsdecode(n): os.fsdecode(v).translate(escapes) for n, v in variables.items()})
        self._changed = changed or (lambda _: None)

    def __setitem__(self, name: str, value: object) -> None:
        super().__setitem__(name, None if value is None else str(value))
        self._changed(self)

    __delitem__ = _reported(dict.__delitem__)
    __ior__ = _reported(dict.__ior__)
    pop = _reported(dict.pop)
    popitem = _reported(dict.popitem)
    clear = _reported(dict.clear)
    update = _reported(dict.update)
    setdefault = _reported(dict.setdefault)

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.items() if value is not None)


def plain_variables(variables: Mapping[str, object]) -> dict[bytes, bytes]:
    given = {name: str(value) for name, value in variables.items() if value is not None}
    return {os.fsencode(name): os.fsencode(_ESCAPE.sub(r"\1", value)) for name, value in given.items()}
