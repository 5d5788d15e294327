"""Torque's `nodes=` and `procs=`, as a select statement."""

import re

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.chunks import MAX_SELECT, quoted, select_too_long
from pbspy.model.resources import MAX_CHUNKS, Catalog, find_resource, format_resource
from pbspy.model.values import Resources, Size, Value, amount

_HOST = re.compile(r"\w[-\w.\[\]]*")
_PLACES = {"": "scatter", "excl": "scatter:excl", "shared": "free"}


def convert_nodes(text: str, job_wide: Resources, catalog: Catalog) -> tuple[str, str]:
    """The select and place that `nodes=text` means. `job_wide` amounts are divided among the nodes."""
    spec, *suffixes = text.split("#")
    sharing = next((word for word in suffixes if word in _PLACES), "")
    everywhere = [word for word in suffixes if word not in _PLACES]
    written = spec.split("+")
    if len(written) * len(everywhere) > MAX_CHUNKS:
        raise select_too_long()
    # Each distinct part is read once.
    parts = {part: _read_part([*part.split(":"), *everywhere], catalog) for part in dict.fromkeys(written)}
    for name, value in job_wide.items():
        if any(name in given for _, _, given in parts.values()):
            _check_total(name, value, [parts[part] for part in written], catalog)
    nodes = sum([parts[part][0] for part in written])
    divided = {name: _divided(name, value, nodes, catalog) for name, value in job_wide.items()}
    room = MAX_SELECT
    chunks = dict[str, str]()
    for part in written:
        if part not in chunks:
            chunks[part] = _as_chunk(*parts[part], divided)
        room -= len(chunks[part]) + 1
        if room < 0:
            raise select_too_long()
    return "+".join([chunks[part] for part in written]), _PLACES[sharing]


def _divided(name: str, value: Value, nodes: int, catalog: Catalog) -> str:
    if isinstance(value, Size) and catalog[name].counted_on_nodes:
        return f"{-(-value.bytes // (1024 * nodes))}KB"  # PBS writes capitals here
    if isinstance(value, int) and catalog[name].counted_on_server:
        return str(-(-value // nodes))
    return quoted(format_resource(name, value))


def _as_chunk(count: int, ranks: int, given: dict[str, str], divided: dict[str, str]) -> str:
    settings = {"ncpus": "1", **given, **divided, **given}
    if ranks > 1:
        settings["mpiprocs"] = str(ranks)
    return ":".join([str(count), *[f"{name}={value}" for name, value in settings.items()]])


def count_nodes(text: str) -> int:
    """How many nodes `nodes=text` asks for. It reads nothing else, and refuses nothing."""
    firsts = [part.partition(":")[0].strip() for part in text.partition("#")[0].split("+")]
    return sum([int(first) if first.isdecimal() and len(first) < 10 else 1 for first in firsts])


def convert_procs(count: int, job_wide: Resources, catalog: Catalog) -> tuple[str, str]:
    return convert_nodes(f"{count}:ppn=1#shared", job_wide, catalog)


def _read_part(words: list[str], catalog: Catalog) -> tuple[int, int, dict[str, str]]:
    first, *rest = (word.strip() for word in words)
    settings: dict[str, str] = {}
    if not first or "=" in first:
        rest = [first, *rest]
        first = "1"
    elif not first.isdecimal():
        if not _HOST.fullmatch(first):
            hint = f"{first[:80]!r} in nodes= is neither a count nor the name of a host"
            raise BadValue(hint).about("Resource_List.nodes")
        settings["host"] = first
        first = "1"
    cpus: dict[str, int] = {}
    for word in rest:
        name, equals, value = word.partition("=")
        name = name.lower() if name.lower() in ("ppn", "cpp", "ncpus", "gpus") else name
        if name in ("ppn", "cpp", "ncpus") and equals:
            cpus["ppn" if name == "ppn" else "cpp"] = _number(value, word)
        elif equals and value:
            settings["ngpus" if name == "gpus" else name] = value
        elif name and not equals:
            settings[_property(name, catalog)] = "True"
        else:
            raise PbsError(errors.BAD_NODE_SPEC, hint=f"{word!r} in nodes= needs a value, as in 2:ppn=4")
    if cpus:
        settings["ncpus"] = str(cpus.get("ppn", 1) * cpus.get("cpp", 1))
    return _number(first, first), cpus.get("ppn", 1), settings


def _number(text: str, context: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise PbsError(errors.BAD_NODE_SPEC, hint=f"{context!r} in nodes= needs a whole number above 0")
    return int(text)


def _property(name: str, catalog: Catalog) -> str:
    if not name[0].isalpha():
        raise BadValue(f"{name[:80]!r} in nodes= is neither NAME=VALUE nor the name of a property")
    try:
        return find_resource(catalog, name).name
    except PbsError as error:
        error.hint = (
            f"the node property {name!r} is not defined; a manager defines it with "
            f'qmgr -c "create resource {name} type=boolean,flag=h" and sets it on nodes'
        )
        raise error.about(name, ": ") from None


def _check_total(
    name: str, value: object, parts: list[tuple[int, int, dict[str, str]]], catalog: Catalog
) -> None:
    """A resource given both ways is fine if the two agree."""
    total = sum(count * amount(catalog[name].parse(settings.get(name, "0"))) for count, _, settings in parts)
    if isinstance(value, Size | int) and total != amount(value):
        raise BadValue(f"-l {name}={value} contradicts what nodes= asks for")
