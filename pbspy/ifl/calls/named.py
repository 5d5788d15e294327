"""A named call, as a client makes it."""

import json
from typing import Generic, TypeVar, cast

from pbspy.ifl.client import Client

AskedT = TypeVar("AskedT")
AnswerT = TypeVar("AnswerT")


class NamedCall(Generic[AskedT, AnswerT]):
    """Takes and answers JSON. A call that takes None has an empty payload."""

    def __init__(self, name: str) -> None:
        self.name = name

    def make(self, client: Client, asked: AskedT) -> AnswerT:
        return self.read(client.call(self.name, self.payload(asked)))

    def payload(self, asked: AskedT) -> str:
        return "" if asked is None else json.dumps(asked)

    def read(self, text: str) -> AnswerT:
        return cast(AnswerT, json.loads(text))


class CallForText(NamedCall[AskedT, str]):
    """Its answer is one piece of text, without JSON's quotes."""

    def read(self, text: str) -> str:
        return text


class CallWithText(NamedCall[str, AnswerT]):
    """Its payload is one piece of text, without JSON's quotes."""

    def payload(self, asked: str) -> str:
        return asked
