"""Resource definitions: the built-in ones, and what a definition says about a value."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model import values
from pbspy.model.record import Record
from pbspy.model.values import Resources, Size, Value

MAX_CHUNKS = 100_000
MAX_FLOAT = 1e100  # so that no total is infinite

_PARSERS: dict[str, Callable[[str], Value]] = {
    "long": values.parse_integer,
    "duration": values.parse_duration,
    "float": values.parse_float,
    "size": values.parse_size,
    "boolean": values.parse_boolean,
    "string": values.parse_text,
    "string_array": values.parse_words,
}
_CLASSES: dict[str, type] = {
    "long": int,
    "duration": int,
    "float": float,
    "size": Size,
    "boolean": bool,
    "string": str,
    "string_array": tuple,
}
_NEVER_NEGATIVE = ("ompthreads", "cpupercent", "pcap_node", "pcap_accelerator")
_RANGES = {"nchunk": (1, MAX_CHUNKS), "start_time": (0, values.LAST_TIME)}


class Resource(Record, frozen=True):
    """PBS's flags: `h` goes in a chunk, `n` is used up on each node, `f` on the first node only,
    `q` is used up at queue and server, `r` users may only read it, `i` they cannot see it,
    `m` it is sent to the MOM."""

    name: str
    type: str = "string"
    flags: str = ""

    @property
    def in_chunk(self) -> bool:
        return "h" in self.flags

    @property
    def counted_on_nodes(self) -> bool:
        return "n" in self.flags or "f" in self.flags

    @property
    def counted_on_server(self) -> bool:
        return "q" in self.flags

    @property
    def numeric(self) -> bool:
        return self.type in ("long", "duration", "float", "size")

    @property
    def longest_duration(self) -> int:
        """`cput` adds up over a job's cpus."""
        return 1000 * values.MAX_DURATION if self.name == "cput" else values.MAX_DURATION

    def parse(self, text: str) -> Value:
        value = self.read(text)
        self.check(value)
        return value

    def read(self, text: str) -> Value:
        """Without the bounds: for a value that is only shown or compared."""
        if not text:
            raise BadValue(f"{self.name} needs a value")
        value = _PARSERS[self.type](text)
        self._check_sign(value)
        return value

    def fits(self, value: Value) -> bool:
        """Whether the value is of this resource's type, which a manager may have changed."""
        return type(value) is _CLASSES[self.type]

    def check(self, value: Value) -> None:
        """Refuses a value that is out of bounds."""
        if isinstance(value, str):
            values.check_length(value, values.MAX_HOST if self.name == "host" else values.MAX_TEXT)
        elif isinstance(value, tuple):
            values.check_length(",".join(value), values.MAX_TEXT)
        elif isinstance(value, float):
            values.check_range(value, -MAX_FLOAT, MAX_FLOAT)
            self._check_sign(value)
        elif isinstance(value, Size):
            values.check_range(value.bytes, 0, values.LARGEST)
        elif self.type == "duration":
            values.check_duration(value, self.longest_duration)
        elif self.name in _RANGES:
            values.check_range(value, *_RANGES[self.name])

    def _check_sign(self, value: Value) -> None:
        if values.amount(value) < 0 and (
            self.counted_on_nodes or self.counted_on_server or self.name in _NEVER_NEGATIVE
        ):
            raise BadValue(f"{self.name} cannot be negative")


Catalog = Mapping[str, Resource]

BUILT_IN: Catalog = {
    resource.name: resource
    for resource in (
        Resource("cput", "duration", "m"),
        Resource("mem", "size", "hqnm"),
        Resource("walltime", "duration", "m"),
        Resource("soft_walltime", "duration", "r"),
        Resource("min_walltime", "duration"),
        Resource("max_walltime", "duration"),
        Resource("ncpus", "long", "hqnm"),
        Resource("naccelerators", "long", "hqnm"),
        Resource("select"),
        Resource("place", "string", "m"),
        Resource("nodes"),
        Resource("nodect", "long", "qr"),
        Resource("arch", "string", "hm"),
        Resource("nchunk", "long", "hr"),
        Resource("vntype", "string_array", "h"),
        Resource("mpiprocs", "long", "hq"),
        Resource("ompthreads", "long", "h"),
        Resource("cpupercent", "long", "r"),
        Resource("energy", "float", "r"),
        Resource("file", "size", "m"),
        Resource("pmem", "size", "m"),
        Resource("vmem", "size", "hqnm"),
        Resource("pvmem", "size", "m"),
        Resource("nice", "long", "m"),
        Resource("pcput", "duration", "m"),
        Resource("nodemask", "string", "rm"),
        Resource("hpm", "long", "qm"),
        Resource("ssinodes", "long", "m"),
        Resource("host", "string", "h"),
        Resource("vnode", "string", "h"),
        Resource("resc", "string_array"),
        Resource("software"),
        Resource("site", "string", "m"),
        Resource("exec_vnode", "string", "r"),
        Resource("start_time", "long", "r"),
        Resource("partition", "string", "rm"),
        Resource("aoe", "string_array", "h"),
        Resource("eoe", "string_array", "h"),
        Resource("preempt_targets", "string_array"),
        Resource("accelerator", "boolean", "hm"),
        Resource("accelerator_model", "string", "hm"),
        Resource("accelerator_memory", "size", "hqnm"),
        Resource("accelerator_group", "string_array", "h"),
        Resource("pstate", "string", "m"),
        Resource("hbmem", "size", "hqnm"),
        Resource("pgov", "string", "m"),
        Resource("pcap_node", "long", "m"),
        Resource("pcap_accelerator", "long", "m"),
        Resource("ngpus", "long", "hqnm"),
        Resource("procs", "long"),
    )
}
_DURATIONS = frozenset(name for name, resource in BUILT_IN.items() if resource.type == "duration")


def find_resource(catalog: Catalog, name: str) -> Resource:
    """Names match in any letter case, as in PBS."""
    if resource := catalog.get(name):
        return resource
    lowered = name.lower()
    if resource := catalog.get(lowered):
        return resource
    for resource in catalog.values():
        if resource.name.lower() == lowered:
            return resource
    if not re.fullmatch(r"[-\w.]*", name[:100]):
        raise BadValue(f"{name[:100]!r} cannot be the name of a resource")
    nearest = get_close_matches(lowered[:100], list(catalog), n=1)
    advice = f"did you mean {nearest[0]}?" if nearest else 'a manager defines one with "create resource"'
    raise PbsError(errors.UNKNOWN_RESOURCE, hint=f"there is no resource {name[:100]!r}; {advice}")


def format_resource(name: str, value: Value) -> str:
    if name in _DURATIONS and isinstance(value, int):
        return values.format_duration(value)
    return values.format_value(value)


def by_name(resources: Resources) -> Resources:
    """In the order in which PBS lists them."""
    return {name: resources[name] for name in sorted(resources, key=str.lower)}
