"""Running the application under uvicorn."""

import resource
import socket

import anyio
import uvicorn

from pbspy.web.app import HEADERS, create_app
from pbspy.web.sharing import WORKERS, CountedProtocol

GRACE_SECONDS = 5


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Requests wait for a worker in turn, so they must not wait again for a thread."""
        anyio.to_thread.current_default_thread_limiter().total_tokens = 2 * WORKERS
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """An event stream would never end by itself."""
        for stream in self.config.app.state.streams:  # type: ignore[union-attr]
            stream.hang_up()
        await super().shutdown(sockets)


def serve(conf: dict[str, str], listener: socket.socket) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    config = uvicorn.Config(
        create_app(conf),
        http=CountedProtocol,
        headers=list(HEADERS.items()),
        # A client may put its token in a URL by mistake.
        access_log=False,
        log_level="warning",
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    _Server(config).run([listener])
