"""Joining a named call to its handler, which sees only typed values."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, NamedTuple, TypeVar

from pbspy.ifl import errors
from pbspy.ifl.calls.named import NamedCall
from pbspy.ifl.errors import PbsError
from pbspy.server.requests.payload import as_json, parsed
from pbspy.server.session import Session

TakenT = TypeVar("TakenT")
AnswerT = TypeVar("AnswerT")


class JsonPayload(Generic[TakenT]):
    """`shape` is the call's own type, or a struct of the same keys that adds limits and defaults."""

    def __init__(self, shape: type[TakenT], longest: int | None = None) -> None:
        self.shape = shape
        self._longest = longest

    def __call__(self, payload: str) -> TakenT:
        if self._longest is not None and len(payload) > self._longest:
            raise PbsError(errors.INVALID_REQUEST, f"A call may carry {self._longest} characters")
        return parsed(payload, self.shape)


def no_payload(_: str) -> None:
    return None


def verbatim(text: str) -> str:
    return text


class ServedCall(NamedTuple):
    call: NamedCall[Any, Any]
    read: Callable[[str], Any]
    handler: Callable[[Session, Any], Awaitable[Any]]
    write: Callable[[Any], str]

    async def answer(self, session: Session, payload: str) -> str:
        return self.write(await self.handler(session, self.read(payload)))


def served(
    call: NamedCall[Any, AnswerT],
    read: Callable[[str], TakenT],
    handler: Callable[[Session, TakenT], Awaitable[AnswerT]],
    write: Callable[[AnswerT], str] = as_json,
) -> ServedCall:
    """This is where mypy checks that the handler gives what the call promises."""
    return ServedCall(call, read, handler, write)
