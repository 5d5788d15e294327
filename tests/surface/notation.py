"""How values and signatures are written: as Python expressions, which `compare` parses again."""

import enum
import inspect

import msgspec


def literal(value):
    """A value that is not plain data is written `...`."""
    if isinstance(value, enum.Enum):
        return literal(value.value)
    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    if isinstance(value, tuple | list):
        return "[" + ", ".join(map(literal, value)) + "]"
    if isinstance(value, set | frozenset):
        return "[" + ", ".join(sorted(map(literal, value))) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(each)}" for key, each in value.items()) + "}"
    if isinstance(value, msgspec.Struct):
        return literal(msgspec.to_builtins(value))
    return "..."


class _Written(str):
    def __repr__(self):
        return str(self)


def signature(function, *, method=False):
    """Without annotations, and without the `self` of a method."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.default is not parameter.empty:
            parameter = parameter.replace(default=_Written(literal(parameter.default)))
        parameters.append(parameter.replace(annotation=parameter.empty))
    return str(inspect.Signature(parameters[1:] if method else parameters))
