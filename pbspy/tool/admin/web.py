"""`pbspy web`: serve the REST API, the metrics and the page."""

import argparse
import ipaddress
import socket
import sys
from importlib.util import find_spec

from pbspy.ifl import load_conf
from pbspy.tool.failure import SubcommandFailure
from pbspy.tool.host.home import find_home

DEFAULT_PORT = 8080
_EXTRA = ("fastapi", "prometheus_client", "uvicorn")


def add_cluster_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--home", metavar="DIR", help="the cluster's folder (default: the one that qstat uses)"
    )


def cluster_conf(home: str | None) -> dict[str, str]:
    return load_conf() if home is None else find_home(home).conf()


def _listen(address: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise SubcommandFailure(
            f"cannot listen on {address} port {port}: {error}; see --listen and --port"
        ) from None


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pbspy web",
        description="Serve the REST API, health routes, Prometheus metrics and a live page, in the "
        "foreground. It needs no privileges: each request acts with the rights of its `pbspy token`.",
    )
    add_cluster_option(parser)
    parser.add_argument(
        "--port", type=int, default=DEFAULT_PORT, help="0 takes any free one (default: %(default)s)"
    )
    parser.add_argument("--listen", metavar="ADDRESS", default="127.0.0.1", help="(default: %(default)s)")
    options = parser.parse_args(argv)
    if not all(map(find_spec, _EXTRA)):
        raise SubcommandFailure(
            "the extra `web` is not installed; in pbspy's source folder, run: pip install '.[web]'"
        )
    from pbspy.web.serving import serve

    conf = cluster_conf(options.home)
    with _listen(options.listen, options.port) as listener:
        host, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(host).is_loopback:
            print(
                "pbspy web: tokens will cross the network in clear; put a TLS proxy in front", file=sys.stderr
            )
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        print(f"Serving on {url}\nSign in with the output of `pbspy token`.", flush=True)
        serve(conf, listener)
    return 0
