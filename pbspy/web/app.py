"""The ASGI application."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from pbspy.ifl.calls.web import BOARD
from pbspy.web import events, health, insight, jobs, metrics, site
from pbspy.web.access import Pbs
from pbspy.web.refusals import RESPONSES, Refusal, handle_refusals
from pbspy.web.sharing import WebShares, anonymous_worker

MAX_BODY = 4 << 20
PAGE = Path(__file__).with_name("page")
HEADERS = {
    # With Trusted Types the browser itself refuses to turn any text into markup.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

_page = APIRouter(include_in_schema=False)


@_page.get("/")
async def _index() -> FileResponse:
    return FileResponse(PAGE / "index.html")


@_page.get("/board")
def _board(pbs: Pbs) -> Response:
    """For the page alone, and so free to change."""
    return Response(pbs.call(BOARD.name), media_type="application/json")


async def _only_known_parameters(request: Request) -> None:
    """A mistyped `force` or `types` must not be ignored."""
    route = request.scope["route"]
    known = request.app.openapi()["paths"][f"/api/v1{route.path.removeprefix('/api/v1')}"]
    names = {
        each["name"] for each in known[request.method.lower()].get("parameters", ()) if each["in"] == "query"
    }
    for name in request.query_params:
        if name not in names:
            raise Refusal(422, "There is no such parameter", field=name[:100])
        if len(request.query_params.getlist(name)) > 1:
            raise Refusal(422, "The parameter is given twice", field=name)


def create_app(conf: Mapping[str, str]) -> FastAPI:
    app = FastAPI(
        title="pbspy",
        version=version("pbspy"),
        summary="A PBS-compatible batch system. A caller has the rights in PBS of its token's user.",
        # Both would load scripts from another host.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY,
        # Whatever exporter the environment configures, no request is copied to it.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.conf = dict(conf)
    app.state.streams = set()
    app.state.shares = WebShares()
    handle_refusals(app)
    for router in jobs.router, insight.router, site.router, events.router:
        app.include_router(
            router, prefix="/api/v1", responses=RESPONSES, dependencies=[Depends(_only_known_parameters)]
        )
    for router in health.router, metrics.router:
        app.include_router(router, dependencies=[Depends(anonymous_worker, scope="function")])
    app.include_router(_page)
    app.mount("/page", StaticFiles(directory=PAGE))
    return app
