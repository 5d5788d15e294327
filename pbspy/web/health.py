"""The routes that a load balancer or a monitor probes."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from pbspy.ifl import Client, Outage, connect
from pbspy.ifl.calls.admin import HEALTH
from pbspy.web.access import MAX_TOKEN, BearerConnection, Conf
from pbspy.web.refusals import RESPONSES

PATIENCE = 5
_UNUSABLE = {"down", "offline", "maintenance", "Stale", "sleep"}

router = APIRouter(tags=["health"])

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class Details(BaseModel):
    scheduler: bool = Field(description="Whether it is connected")
    scheduler_works: bool = Field(description="Whether it is connected, and neither hangs nor keeps failing")
    store: str
    problems: list[str]
    nodes: int
    usable_nodes: int
    jobs: dict[str, int] = Field(description="By state")


class Health(BaseModel):
    ok: bool
    details: Details | None = Field(
        default=None, description="Only with a token, which only the server can check"
    )


def _details(conf: Conf, given: Credentials) -> Details | None:
    """None if the server does not answer."""
    try:
        if given:
            client = Client(BearerConnection(conf, given.credentials[:MAX_TOKEN], PATIENCE))
        else:
            client = connect(conf=conf, timeout=PATIENCE)
        with client:
            found = HEALTH.make(client, None)
    except Outage:
        return None
    usable = sum(_UNUSABLE.isdisjoint(state.split(",")) for state in found["nodes"].values())
    return Details(
        scheduler=found["scheduler"],
        scheduler_works=found.get("scheduler_works", found["scheduler"]),
        store=found["store"],
        problems=found["problems"],
        nodes=len(found["nodes"]),
        usable_nodes=usable,
        jobs=found["jobs"],
    )


Found = Annotated[Details | None, Depends(_details)]
_PROBE: dict[str, Any] = {
    "responses": {401: RESPONSES[401], 403: RESPONSES[403], 503: {"model": Health}},
    "openapi_extra": {"security": [{}]},
    "response_model_exclude_none": True,
}


def _verdict(ok: bool, details: Details | None, response: Response) -> Health:
    response.status_code = 200 if ok else 503
    return Health(ok=ok, details=details)


@router.get("/livez", response_model_exclude_none=True)
async def is_alive() -> Health:
    """This process answers."""
    return Health(ok=True)


@router.get("/healthz", **_PROBE)
async def is_healthy(found: Found, given: Credentials, response: Response) -> Health:
    """The server answers."""
    return _verdict(found is not None, found if given else None, response)


@router.get("/readyz", **_PROBE)
async def is_ready(found: Found, given: Credentials, response: Response) -> Health:
    """Jobs can start: the server answers, the scheduler works and a node is usable."""
    return _verdict(
        bool(found and found.scheduler_works and found.usable_nodes), found if given else None, response
    )
