"""Every failure as one shape of JSON, with the HTTP status that fits it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.routing import compile_path

from pbspy.ifl import Client, Outage, PbsError, errors

_STATUS_BY_CODE = {
    code: status
    for status, codes in {
        401: [errors.BAD_CREDENTIAL],
        403: [
            *(errors.UNAUTHORIZED, errors.READ_ONLY, errors.BAD_HOST, errors.BAD_USER, errors.BAD_GROUP),
            *(
                errors.QUEUE_ACCESS,
                errors.RESERVATION_HOST,
                errors.RESERVATION_GROUP,
                errors.RESERVATION_USER,
            ),
        ],
        404: [errors.UNKNOWN_JOB, errors.UNKNOWN_QUEUE, errors.UNKNOWN_NODE, errors.UNKNOWN_RESERVATION],
        409: [
            *(errors.BAD_STATE, errors.JOB_RUNNING, errors.JOB_FINISHED, errors.SUBJOB_FINISHED, errors.BUSY),
            *(errors.NOT_RERUNNABLE, errors.QUEUE_DISABLED, errors.QUEUE_FULL, errors.HOOK_ERROR),
            *(errors.JOB_COUNT_LIMIT, errors.RESOURCE_LIMIT),
        ],
        500: [errors.INTERNAL],
        503: [errors.SYSTEM, errors.NO_SCHEDULER, errors.NO_SERVER, errors.TOO_MANY_CONNECTIONS],
    }.items()
    for code in codes
}
_MEANINGS = {
    400: "The body cannot be read",
    401: "The token is missing, wrong, expired or revoked",
    403: "PBS does not allow the caller this",
    404: "There is no such object",
    409: "A state, a limit or a hook stands in the way",
    422: "Bad input; `field` says where",
    503: "Too many are open, or the server or the scheduler is out of reach; a change may have been made",
}


class Problem(BaseModel):
    error: str
    hint: str | None = Field(None, description="The cause, or the way on")
    field: str | None = Field(None, description="The parameter or the body's field, as in resources.mem")
    code: int | None = Field(None, description="PBS's error number")


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": text} for status, text in _MEANINGS.items()
}
RESPONSES[413] = {"description": "The body is too large"}


class Refusal(Exception):
    def __init__(self, status: int, error: str, *, hint: str = "", field: str = "", code: int = 0) -> None:
        super().__init__(error)
        self.status = status
        self.problem = Problem(
            error=valid_text(error).strip(),
            hint=valid_text(hint) or None,
            field=valid_text(field) or None,
            code=code or None,
        )


def valid_text(text: str) -> str:
    """PBS carries any byte in a job's variables, and JSON does not."""
    return text.encode(errors="replace").decode()


def refusal_of(error: PbsError, fields: Mapping[str | int, str] | None = None) -> Refusal:
    """`fields` says which field of the request is behind each attribute that was sent, or each code.

    Its entry "" is blamed for a bad value that cannot be traced.
    """
    if isinstance(error, Outage):
        return Refusal(503, error.text, hint=error.reason)
    fields = fields or {}
    status = _STATUS_BY_CODE.get(error.code, 422 if fields else 409)
    if error.code in fields and status == 404:
        status = 422
    field = _traced(error, fields) if status != 404 else ""
    field = field or (fields.get("", "") if status == 422 else "")
    return Refusal(status, error.text, hint=error.hint, field=field, code=error.code)


def _traced(error: PbsError, fields: Mapping[str | int, str]) -> str:
    """A refusal names its subject at the start of its hint, in quotes there, or at the end of its text."""
    keys = {key.lower(): field for key, field in fields.items() if isinstance(key, str) and key}
    keys |= {key.partition(".")[2]: field for key, field in keys.items() if "." in key}
    subjects = [error.hint.partition(": ")[0], error.text.rpartition(" ")[2], *error.hint.split("'")[1:2]]
    subjects += [error.hint.partition(" ")[0].partition("=")[0], subjects[1].partition(".")[0]]
    named = (keys[subject.lower()] for subject in subjects if subject.lower() in keys)
    return next(named, fields.get(error.code, ""))


def advice(client: Client) -> list[str]:
    """The server's hints. Losing them must not hide the outcome that they are about."""
    with suppress(PbsError):
        return list(map(valid_text, client.hints()))
    return []


@contextmanager
def explained(client: Client, fields: Mapping[str | int, str] | None = None) -> Iterator[None]:
    """Turns what PBS refuses into a `Refusal`, with the cause that the server has kept."""
    try:
        yield
    except PbsError as error:
        if not isinstance(error, Outage) and not error.hint:
            error.hint = "; ".join(advice(client))
        raise refusal_of(error, fields) from None


def _invalid(error: RequestValidationError) -> Refusal:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return Refusal(422, "The body is not JSON", hint=first["ctx"]["error"], field="body")
    path = [str(step)[:100] for step in first["loc"] if step != "[key]"]
    return Refusal(422, first["msg"], field=".".join(path[1:] or path))


def _allowed(request: Request) -> dict[str, str]:
    """Starlette would name the methods of the first route with this path, and not of all."""
    for template, operations in request.app.openapi()["paths"].items():
        if compile_path(template)[0].match(request.scope["path"]):
            return {"Allow": ", ".join(map(str.upper, operations))}
    return {"Allow": "GET"}


async def _respond(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, error.detail)
    elif isinstance(error, RequestValidationError):
        error = _invalid(error)
    elif isinstance(error, PbsError):
        error = refusal_of(error)
    assert isinstance(error, Refusal)
    headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
    headers |= _allowed(request) if error.status == 405 else {}
    return JSONResponse(error.problem.model_dump(), error.status, headers)


def handle_refusals(app: FastAPI) -> None:
    for kind in HTTPException, RequestValidationError, PbsError, Refusal:
        app.add_exception_handler(kind, _respond)
