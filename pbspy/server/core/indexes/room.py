"""Whether there is room for what a job or a reservation wants. Only what a place defines is limited."""

from collections.abc import Iterator

from pbspy.model.values import Resources, amount

# Sums of fractions are not exact.
ROUNDING = 1e-9


def room_beside(wanted: Resources, available: Resources) -> Iterator[tuple[str, float]]:
    """Each limited resource that is wanted, with how much of it others may have."""
    for name, value in wanted.items():
        if name in available and amount(value):
            yield name, amount(available[name]) - amount(value)


def first_lacking(
    wanted: Resources, available: Resources, assigned: Resources, own: Resources | None
) -> str | None:
    """A resource of which too little is free. `own` is the part of `assigned` that the asker has."""
    for name, room in room_beside(wanted, available):
        taken = amount(assigned.get(name))
        if own:
            taken -= amount(own.get(name))
        if taken - room > ROUNDING:
            return name
    return None
