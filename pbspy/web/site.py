"""The routes for the server, queues, nodes and reservations."""

from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, Field

from pbspy.ifl import Client, PbsError, Status, errors, protocol
from pbspy.model.attributes import AttributeTable
from pbspy.model.reservation_attributes import RESERVATION_ATTRIBUTES
from pbspy.model.site_attributes import NODE_ATTRIBUTES, QUEUE_ATTRIBUTES, SERVER_ATTRIBUTES
from pbspy.web.access import Pbs, bearer_of
from pbspy.web.attributes import Body, Changes, Resources, Settings, Shown, catalog_of, typed
from pbspy.web.refusals import Refusal, advice, explained

# How long a request for a reservation waits for the scheduler. Undecided by then, it is withdrawn.
VERDICT_SECONDS = 10

_TABLES: dict[int, AttributeTable[Any]] = {
    protocol.STATUS_SERVER: SERVER_ATTRIBUTES,
    protocol.STATUS_QUEUE: QUEUE_ATTRIBUTES,
    protocol.STATUS_NODE: NODE_ATTRIBUTES,
    protocol.STATUS_RESV: RESERVATION_ATTRIBUTES,
}

router = APIRouter()

# Without "@", which would make PBS take the name for "all of them".
ObjectName = Annotated[
    str, Path(pattern=r"^[A-Za-z0-9_][-A-Za-z0-9_.\[\]#]*$", max_length=256, examples=["workq", "node1"])
]
Moment = Annotated[int, Field(ge=0, le=2**35)]


class Object(BaseModel):
    name: str
    attributes: Shown


class Page(BaseModel):
    items: list[Object]
    next: str | None = Field(description="The `after` of the next page; null on the last")
    total: int


class Paging(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    after: str = Field("", max_length=256, description="`next` of the page before")


class Change(Body):
    attributes: Settings = Field(description="As after qmgr's set; null unsets")


class Changed(Object):
    warnings: list[str]


class NewReservation(Body):
    start: Moment
    end: Moment
    resources: Resources = Field({}, description="As after pbs_rsub -l")
    attributes: Settings = Field({}, description="Any others, by PBS's names")


class Bearer(BaseModel):
    user: str
    role: str = Field(description="user, operator or manager")


def _objects(pbs: Client, request: int, found: Iterable[Status]) -> list[Object]:
    catalog = catalog_of(pbs)
    return [Object(name=each.name, attributes=typed(each, _TABLES[request], catalog)) for each in found]


def _one(pbs: Client, request: int, name: str) -> Object:
    return _objects(pbs, request, pbs.status(request, name))[0]


def _unless_missing(pbs: Client, request: int, name: str, names: Iterable[str] = ()) -> list[Status]:
    try:
        return pbs.status(request, name, names)
    except PbsError as error:
        if error.code in (
            errors.NO_NODES,
            errors.UNKNOWN_NODE,
            errors.UNKNOWN_QUEUE,
            errors.UNKNOWN_RESERVATION,
        ):
            return []
        raise


def _page(pbs: Client, request: int, paging: Paging, cheap: str) -> Page:
    """Of 10,000 nodes only the names and one `cheap` attribute are fetched."""
    names = sorted(each.name for each in _unless_missing(pbs, request, "", [cheap]))
    rest = [name for name in names if name > paging.after]
    found = [each for name in rest[: paging.limit] for each in _unless_missing(pbs, request, name)]
    following = rest[paging.limit - 1] if len(rest) > paging.limit else None
    return Page(items=_objects(pbs, request, found), next=following, total=len(names))


def _change(pbs: Client, request: int, kind: int, name: str, change: Change) -> Changed:
    changes = Changes()
    changes.add("", change.attributes, "attributes")
    name = _one(pbs, request, name).name
    with explained(pbs, changes.fields | {"": "attributes", errors.UNKNOWN_QUEUE: "attributes"}):
        pbs.manage(protocol.VERB_SET, kind, name, changes.on_the_wire())
    return Changed(warnings=advice(pbs), **_one(pbs, request, name).model_dump())


@router.get("/whoami", tags=["server"])
def who_am_i(pbs: Pbs) -> Bearer:
    """Whom the token stands for."""
    return Bearer(**bearer_of(pbs))


@router.get("/server", tags=["server"])
def show_server(pbs: Pbs) -> Object:
    return _one(pbs, protocol.STATUS_SERVER, "")


@router.patch("/server", tags=["server"])
def change_server(pbs: Pbs, change: Change) -> Changed:
    return _change(pbs, protocol.STATUS_SERVER, protocol.OBJECT_SERVER, "", change)


def _serve(word: str, request: int, cheap: str, kind: int | None = None, changing: str = "") -> None:
    """Adds the routes that list and show a `word`, and with a `kind` for qmgr, the one that changes it."""
    path = f"/{word}s"
    tag = f"{word}s"

    @router.get(path, tags=[tag], name=f"list_{word}s")
    def list_all(pbs: Pbs, paging: Annotated[Paging, Query()]) -> Page:
        return _page(pbs, request, paging, cheap)

    @router.get(path + "/{name}", tags=[tag], name=f"show_{word}")
    def show(pbs: Pbs, name: ObjectName) -> Object:
        return _one(pbs, request, name)

    if kind is not None:

        @router.patch(path + "/{name}", tags=[tag], name=f"change_{word}", description=changing)
        def change(pbs: Pbs, name: ObjectName, change: Change) -> Changed:
            return _change(pbs, request, kind, name, change)


_DRAINING = "Setting `state` to `offline` drains a node, and to `free` takes it back."
_serve("queue", protocol.STATUS_QUEUE, "queue_type", protocol.OBJECT_QUEUE)
_serve("node", protocol.STATUS_NODE, "queue", protocol.OBJECT_NODE, _DRAINING)
_serve("reservation", protocol.STATUS_RESV, "queue")


@router.post("/reservations", tags=["reservations"], status_code=201)
def reserve(pbs: Pbs, wish: NewReservation, response: Response) -> Object:
    """As pbs_rsub. It answers once the reservation is confirmed, or with 409 and the reason."""
    changes = Changes()
    changes.add("", wish.attributes, "attributes")
    if "interactive" in map(str.lower, wish.attributes):
        raise Refusal(422, "The request always waits for the verdict", field="attributes.interactive")
    changes.add("Resource_List", wish.resources, "resources")
    changes.add("reserve_start", wish.start, "start")
    changes.add("reserve_end", wish.end, "end")
    changes.values["interactive"] = str(-VERDICT_SECONDS)
    changes.fields |= {"": "resources", errors.UNKNOWN_JOB: "attributes"}
    changes.fields[errors.BAD_TIME] = "end" if wish.end <= wish.start else "start"
    with explained(pbs, changes.fields):
        name, _, verdict = pbs.submit_reservation(changes.on_the_wire()).partition(" ")
    if verdict != "CONFIRMED":
        raise Refusal(409, "The reservation was not confirmed", hint="; ".join(advice(pbs)) or verdict)
    response.headers["Location"] = f"reservations/{name}"
    return _one(pbs, protocol.STATUS_RESV, name)


@router.delete("/reservations/{name}", tags=["reservations"], status_code=204)
def delete_reservation(pbs: Pbs, name: ObjectName) -> None:
    """As pbs_rdel, which deletes its jobs too."""
    pbs.delete_reservation(name)
