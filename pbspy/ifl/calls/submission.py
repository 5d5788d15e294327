"""The calls that go with submitting a job or a reservation.

`Client` makes the first three without this module, which `qsub` would have to import.
"""

from typing import NotRequired, TypedDict, final

from pbspy.ifl.calls.named import CallForText, CallWithText, NamedCall


class _Hints(NamedCall[None, list[str]]):
    def read(self, text: str) -> list[str]:
        return text.splitlines()


class _Wait(CallWithText[tuple[int, str]]):
    def read(self, text: str) -> tuple[int, str]:
        exit_status, _, message = text.partition("\n")
        return int(exit_status), message


class ReservationWish(TypedDict):
    attributes: dict[str, str]
    maintenance: NotRequired[bool]


@final
class ReservationMisfit(TypedDict):
    reason: str


@final
class ReservationFit(TypedDict):
    start: int
    end: int
    reason: str  # why it does not fit as asked; the rest is then about the earliest time at which it does
    nodes: str
    occurrences: int
    jobs: list[str]  # these and `reservations` are in the way of a maintenance
    reservations: list[str]


HINTS = _Hints("hints")
# Takes a submission's ticket and its age in seconds. Answers with the job's id, if there is a job.
TICKET = CallForText[tuple[int, float]]("ticket")
# Takes a job's id. Answers with its exit status, which does not count if a message comes with it.
WAIT = _Wait("wait")
TRY_RESERVATION = NamedCall[ReservationWish, ReservationFit | ReservationMisfit]("try_reservation")
