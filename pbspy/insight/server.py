"""What the commands share on the way in: their options, and calls to the server."""

import argparse
from typing import Any

from pbspy.ifl import Client, Outage, PbsError, errors
from pbspy.ifl.calls.named import AnswerT, AskedT, NamedCall
from pbspy.insight.text import printable

Json = dict[str, Any]
RETRY_SECONDS = 0.25


def parser_for(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"pbspy {name}", description=description)
    parser.add_argument("--json", action="store_true", help="print JSON with typed values")
    return parser


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < len(text) < 10 and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 999999999")
    return int(text)


def answer_to(client: Client, call: NamedCall[AskedT, AnswerT], asked: AskedT) -> AnswerT:
    try:
        return call.make(client, asked)
    except Outage:
        raise
    except PbsError as error:
        raise failure(error.text, error.code) from None


def failure(text: str, code: int = errors.INVALID_REQUEST) -> PbsError:
    """Ends the command with this message and exit status 1."""
    return PbsError(code, printable(text))
