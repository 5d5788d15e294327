"""Running the application under uvicorn."""

import socket

import uvicorn

from pbspy.web.app import HEADERS, create_app

GRACE_SECONDS = 5


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """An event stream would never end by itself."""
        for stream in self.config.app.state.streams:  # type: ignore[union-attr]
            stream.hang_up()
        await super().shutdown(sockets)


def serve(conf: dict[str, str], listener: socket.socket) -> None:
    config = uvicorn.Config(
        create_app(conf),
        headers=list(HEADERS.items()),
        # A client may put its token in a URL by mistake.
        access_log=False,
        log_level="warning",
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    _Server(config).run([listener])
