"""What the script that saves a home and the tests that open one have in common."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from pbspy.ifl import Outage
from tests.support.waiting import until

HOMES = Path(__file__).with_name("homes")
# Where a saved cluster lived. It was there only in the mount namespace of the script.
SAVED_IN = Path("/srv/pbspy-saved")


def _fields(value, path=""):
    """JSON as one level of fields."""
    if isinstance(value, dict) and value:
        parts = value.items()
    elif isinstance(value, list) and value:
        parts = enumerate(value)
    else:
        return {path: value}
    return {name: each for key, part in parts for name, each in _fields(part, f"{path}/{key}").items()}


def _json_fields(text):
    fields = _fields(json.loads(text))
    fields.pop("/timestamp", None)
    return fields


def _listing_fields(text):
    """A heading for each object, and under it lines of `name = value`."""
    fields, heading = {}, ""
    for line in filter(None, text.replace("\n\t", "").splitlines()):
        name, equals, value = line.strip().partition(" = ")
        if equals:
            fields[f"/{heading}/{name}"] = value
        else:
            heading = name
    return fields


def _directives(text):
    return {line: True for line in text.splitlines() if not line.startswith("#")}


COMMANDS = {
    "qstat -x -t -f -F json": _json_fields,
    "qstat -Q -f -F json": _json_fields,
    "qstat -B -f -F json": _json_fields,
    "pbsnodes -a -v -F json": _json_fields,
    "pbs_rstat -f": _listing_fields,
    "qmgr -c 'list sched'": _listing_fields,
    "qmgr -c 'list hook'": _listing_fields,
    "qmgr -c 'print server'": _directives,
    "qmgr -c 'print hook'": _directives,
    "pbspy token list --json": _json_fields,
    "pbspy history --user root --since 2000-01-01 --json": _json_fields,
    "pbsfs -p": _directives,
}


def shown(cluster):
    """The fields that each command shows, as if the home were still where it was saved."""
    fields = {}
    for command, parse in COMMANDS.items():
        text = cluster.run("sh", "-c", command).stdout
        fields[command] = parse(text.replace(str(cluster.folder), str(SAVED_IN)))
    return fields


@contextmanager
def server_alone(cluster):
    """Without a scheduler and MOMs nothing moves, so the server shows what is stored."""

    def answers():
        assert server.poll() is None, cluster.log_tails()
        try:
            with cluster.connect() as client:
                return client.status_server()
        except Outage:
            return None

    with subprocess.Popen(["pbs_server"], env=cluster.env) as server:
        try:
            until(answers, "the server")
            yield
        finally:
            server.terminate()
