"""Values at and just past the bounds of any attribute, found by trying texts on its table.

Nothing here knows an attribute's name or limit, so one that is added to a table is covered by itself.
"""

import random
from functools import cache
from typing import NamedTuple

from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import SET, Role
from pbspy.model.grammar import parse_place, parse_select
from pbspy.model.kinds import RESOURCE_LIMITS, ByResource
from pbspy.model.torque import convert_nodes

LONGEST_REQUEST = 16 << 20
OPEN, CLOSE = "<jsdl-hpcpa:Argument>", "</jsdl-hpcpa:Argument>"
# For attributes that take only certain words.
WORDS = (
    *("true", "false", "none", "n", "u", "oe", "abe", "abej", "o", "c=1", "private", "Execution", "Route"),
    *("force_excl", "offline", "SCR", "normal_jobs", "min_time", "scatter:excl", "pack:group=host", "workq"),
    *("ncpus", "1e300 * ncpus", "queue=workq", "UTC", "FREQ=DAILY;COUNT=3", "0", "-0.0"),
)
# Each has a number that is driven as far as it goes, upwards and downwards.
NUMBERS = (
    *("{}", "{}:00:00", "{}kb", "{}pw", "1e{}", "-1e{}", "0-{}", "{}:mem=1", "mem={}", "mpiprocs={}"),
    *("ompthreads={}", "1:ppn={}", "[u:PBS_GENERIC={}]", "on:{}", "afterok:{}"),
)
# A start, a piece that is repeated as often as it goes, and an end. `#` is a character that a database
# cannot compress, and `%` counts.
LENGTHS = (
    *((start, piece, "") for start in ("", "/", "a@h:/", "h:/") for piece in ("a", "#", "\N{ROCKET}")),
    *(("a", piece, "a") for piece in (" ;'\"=", "\udcff", "\n")),
    *(("", piece, "") for piece in ("a,", "u%,", "u%@h,", "/a,", "a@h:/%,", "%,", "[u:u%=1],", "e")),
    *(("1", piece, "") for piece in ("+1", "+mem=%", "+u%", "+1:arch='a b'", ",%")),
    *(("A=", piece, "") for piece in ("a", "\\,", "\\", "\udcff", ",v%=")),
    ("PBS_O_WORKDIR=/", "a", ""),
    ("/", "$PBS_O_WORKDIR", ""),
    ("", OPEN, ""),
    (OPEN, "&#9", CLOSE),
    ("", f"{OPEN}%{CLOSE}", ""),
    ("afterany", ":%", ""),
)
# The table takes these as text, and the rules read them.
_STATEMENTS = {
    ("Resource_List", "select"): parse_select,
    ("resources_default", "select"): parse_select,
    ("Resource_List", "place"): parse_place,
    ("resources_default", "place"): parse_place,
    ("Resource_List", "nodes"): lambda text, catalog: parse_select(
        convert_nodes(text, {}, catalog)[0], catalog
    ),
}


class Extreme(NamedTuple):
    at: str
    past: str | None


@cache
def _noise():
    return "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x9FFF), k=1 << 15)))


def _grown(shape, count):
    start, piece, end = shape
    if piece == "#":
        return start + (_noise() * (1 + count // len(_noise())))[:count] + end
    if "%" in piece:
        before, after = piece.split("%")
        return start + before + (after + before).join(map(str, range(1, count + 1))) + after + end
    return start + piece * count + end


def _furthest(accepts, good, bad, guesses=()):
    """The last number from `good` towards `bad` that is accepted."""
    guesses = list(guesses)
    while abs(bad - good) > 1:
        guess = guesses.pop(0) if guesses else (good + bad) // 2
        if min(good, bad) < guess < max(good, bad):
            good, bad = (guess, bad) if accepts(guess) else (good, guess)
    return good


class Slot:
    """An attribute that somebody may set, or one resource of it."""

    def __init__(self, table, blank, attribute, catalog, resource=""):
        self.table, self.blank, self.attribute = table, blank, attribute
        self.catalog, self.resource = catalog, resource

    def __repr__(self):
        return f"{type(self.blank).__name__} {self.attribute.name}.{self.resource}".rstrip(".")

    def change(self, text, op=SET):
        return self.attribute.name, self.resource, text, op

    def accepts(self, text):
        try:
            self.table.apply(self.blank, [self.change(text)], Role.MANAGER, self.catalog, creating=True)
            if read := _STATEMENTS.get((self.attribute.name, self.resource)):
                read(text, self.catalog)
        except PbsError:
            return False
        return True

    def draw(self, rng, most_bytes):
        """A value that the table accepts, and mostly the nearest that it does not."""
        groups = [(NUMBERS, self._number), (NUMBERS, self._number), (LENGTHS, self._length)]
        rng.shuffle(groups)
        groups.insert(0 if rng.random() < 0.2 else len(groups), (WORDS, self._word))
        for shapes, extreme_of in groups:
            for shape in rng.sample(shapes, len(shapes)):
                if extreme := extreme_of(shape, rng, most_bytes):
                    return extreme
        raise AssertionError(f"no text suits {self}: add one to WORDS")

    def _word(self, word, rng, most_bytes):
        return Extreme(word, word + "\0") if self.accepts(word) else None

    def _number(self, shape, rng, most_bytes):
        def accepts(number):
            return self.accepts(shape.format(number))

        # What takes a number of any size is text.
        if not accepts(1) or accepts(10**400):
            return None
        step = rng.choice((1, 1, -1))
        if accepts(step << 70):
            return Extreme(shape.format(step << 70), None)
        last = _furthest(accepts, 1, step << 70)
        return Extreme(
            shape.format(0 if rng.random() < 0.1 and accepts(0) else last), shape.format(last + step)
        )

    def _length(self, shape, rng, most_bytes):
        def accepts(count):
            return self.accepts(_grown(shape, count))

        def size(count):
            return len(_grown(shape, count).encode(errors="surrogateescape"))

        if not accepts(2):
            return None
        each = size(3) - size(2)
        longest = self.attribute.kind.longest
        fitting = (min(longest, most_bytes) - size(1) + each) // each
        if most_bytes < longest and accepts(fitting):
            return Extreme(_grown(shape, fitting), None)
        assert longest < LONGEST_REQUEST and not accepts(fitting + 300), f"{self} has no bound"
        last = _furthest(accepts, 2, fitting + 300, (fitting, fitting + 1))
        return Extreme(_grown(shape, last), _grown(shape, last + 1))


def slots_of(table, blank, catalog):
    """A list for each attribute: with one slot, or one for each resource."""
    found = []
    for attribute in table.attributes:
        # A node's `state` and the scheduler's `scheduling` are kept elsewhere.
        is_kept = attribute.stored_as_text or hasattr(blank, attribute.field or attribute.name)
        if (attribute.write <= Role.MANAGER or attribute.at_creation) and is_kept and not attribute.refused:
            resources = catalog if isinstance(attribute.kind, ByResource) else [""]
            if attribute.kind is RESOURCE_LIMITS:  # only amounts can have one
                resources = [name for name in catalog if catalog[name].numeric]
            found.append([Slot(table, blank, attribute, catalog, resource) for resource in resources])
    return found
