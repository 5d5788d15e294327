"""What one user cannot take from the others in `pbspy web`."""

import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

from pbspy.web.sharing import IDLE_PER_ORIGIN, STREAMS_PER_USER
from tests.support.accounts import acting_as
from tests.support.waiting import until

SLOW_HOOK = """
import os, time
open({folder!r} + "/entered", "w").close()
while not os.path.exists({folder!r} + "/go"):
    time.sleep(0.01)
"""


def dial(web, stack, head="", token="", body=""):
    address = urlsplit(web.url)
    caller = stack.enter_context(socket.create_connection((address.hostname, address.port), 60))
    if head:
        headers = f"Host: x\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json"
        caller.sendall(f"{head} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return caller


def status_of(caller):
    return int(caller.recv(12).split()[1])


def test_one_user_has_only_so_many_streams(web):
    token = web.token_of("nobody")
    with ExitStack() as stack:
        statuses = [
            status_of(dial(web, stack, "GET /api/v1/events", token)) for _ in range(STREAMS_PER_USER + 1)
        ]
        assert statuses == [200] * STREAMS_PER_USER + [503]
        assert status_of(dial(web, stack, "GET /api/v1/events", web.token)) == 200


def test_one_users_slow_requests_leave_workers_for_the_others(web):
    cluster, token = web.cluster, web.token_of("daemon")
    (cluster.work / "slow.py").write_text(SLOW_HOOK.format(folder=str(cluster.work)))
    cluster.qmgr(
        "create hook slow event=queuejob,alarm=300", "import hook slow application/x-python default slow.py"
    )
    with ExitStack() as stack:
        stack.callback(cluster.qmgr, "delete hook slow")
        stack.callback((cluster.work / "go").touch)
        body = '{"script": "true", "workdir": "/tmp", "attributes": {"Hold_Types": "u"}}'
        callers = [dial(web, stack, "POST /api/v1/jobs", token, body) for _ in range(60)]
        until((cluster.work / "entered").exists, "the hook")
        assert web.api.get("/whoami").status_code == web.anybody.get("/metrics").status_code == 200
        (cluster.work / "go").touch()
        assert [status_of(caller) for caller in callers] == [201] * 60


def test_a_users_silent_connections_displace_only_her_own(web):
    with ExitStack() as stack:
        others = dial(web, stack)
        with acting_as("nobody"):
            oldest, *_ = [dial(web, stack) for _ in range(IDLE_PER_ORIGIN + 1)]
        assert oldest.recv(1) == b""
        others.sendall(b"GET /livez HTTP/1.1\r\nHost: x\r\n\r\n")
        assert status_of(others) == 200
