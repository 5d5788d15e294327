"""Runs in the guest, as root. It answers the host's requests one at a time, each a line of JSON."""

import base64
import glob
import io
import json
import os
import pwd
import signal
import subprocess
import tarfile
import tempfile
import traceback
from pathlib import Path

from pbspy.ifl import connect

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/opt/pbspy/bin"


def boot_id():
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def run(script, user, input, timeout):
    account = pwd.getpwnam(user)
    env = {"PATH": PATH, "HOME": account.pw_dir, "USER": user, "LOGNAME": user, "SHELL": account.pw_shell}
    # Files, since a process that is left in the background would keep a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        process = subprocess.Popen(
            ["bash", "-c", f"cd; {script}"],
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=err,
            env=env,
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=os.getgrouplist(user, account.pw_gid),
            start_new_session=True,
        )
        # `wait` would poll if it had a timeout.
        signal.signal(signal.SIGALRM, lambda *_: os.killpg(process.pid, signal.SIGKILL))
        signal.alarm(timeout)
        process.communicate(input.encode())
        remark = "" if signal.alarm(0) else f"\nkilled after {timeout} s"
        out.seek(0)
        err.seek(0)
        return (
            process.returncode,
            out.read().decode(errors="replace"),
            err.read().decode(errors="replace") + remark,
        )


def read(path):
    return Path(path).read_text(errors="replace") if os.path.exists(path) else None


def write(path, text, mode):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    os.chmod(path, mode)


def unpack(archive, gone):
    for name in gone:
        Path("/opt/pbspy", name).unlink(missing_ok=True)
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(archive))) as files:
        files.extractall("/opt/pbspy")


def status(request, name, extension):
    """Spares the start of a Python for each look at a job."""
    with connect(timeout=120) as client:
        return {entry.name: entry.as_dict() for entry in client.status(request, name, extension=extension)}


REQUESTS = {function.__name__: function for function in (boot_id, run, read, write, unpack, status)}


def answer(line):
    try:
        ticket, name, arguments = json.loads(line)
    except ValueError:  # the host was interrupted while it wrote
        return b""
    try:
        reply = [ticket, REQUESTS[name](*arguments), None]
    except Exception:
        reply = [ticket, None, traceback.format_exc()]
    return json.dumps(reply).encode()


def main():
    [device] = glob.glob("/dev/vport*")
    port = os.open(device, os.O_RDWR)
    with open(port, "rb", closefd=False) as requests, open(port, "wb", closefd=False) as replies:
        while True:
            # Without a host, a read returns nothing at once, and a write waits for one.
            replies.write(b"\n" + answer(requests.readline()) + b"\n")
            replies.flush()


main()
