"""Seeded requests of every type: most are nearly right, and some are broken at the level of bytes."""

import json
import time
from collections import deque
from functools import cache

from pbspy.ifl import PbsError, protocol
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.kinds import ByResource
from pbspy.model.reservation_attributes import RESERVATION_ATTRIBUTES
from pbspy.model.resources import BUILT_IN
from pbspy.model.site_attributes import (
    NODE_ATTRIBUTES,
    QUEUE_ATTRIBUTES,
    SCHEDULER_ATTRIBUTES,
    SERVER_ATTRIBUTES,
)
from pbspy.server.requests.calls import CALLS

# With these the server would call a port of this machine, or run a program.
NEVER_SENT = b"block", b"mailer", b"mail_from"

NUMBERS = 0, 1, 2, 3, 7, 100, -1, 65536, 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63, 2**64, 10**20 - 1
TEXTS = (
    *map(str, NUMBERS),
    *("", " ", "\t", "\n", "\0", "\x1b[2J", "\udcff", "é", "٣", "²", "x" * 300, "9" * 5000, "x" * 70_000),
    *(",", ":", "=", "+", "-", "[", "]", "[]", "(", "()", "@", "*", "\\", '"', "'", "%s", "{0}", "../x", ";"),
    *(
        "True",
        "false",
        "nan",
        "inf",
        "1e400",
        "-0",
        "1.5",
        "0x10",
        "1_0",
        "1kb",
        "2gb",
        "1.5mb",
        "99999999pb",
    ),
    *("00:00:00", "00:10:00", "1:2:3:4", "999999:00:00", "90m", "u", "uos", "n", "y", "oe", "abej", "oed"),
    *("1-3", "0-9:2", "1,5,9", "5-1", "1-2147483647", "1-4%2", "A=1,B=2", "A=\\,", "nobody", "root@*", "-*"),
    *("1:ncpus=1", "2:ncpus=1:mem=1gb", "1:ncpus=0", "ncpus=1+ncpus=2", "1:host=node1", "1:ppn=2", "1:foo=1"),
    *("(node1:ncpus=1)", "(node1:ncpus=1)+(node2:ncpus=1)", "(node1)", "scatter:excl", "pack", "group=foo"),
    *("workq", "fast", "@head", "Execution", "Route", "node1", "node2", "offline", "free", "down", "foo"),
    *("long", "size", "string_array", "nh", "q", "[u:PBS_GENERIC=2]", "[o:PBS_ALL=0]", "[g:x]", "a@b:c"),
    *("SIGTERM", "suspend", "resume", "admin-suspend", "UTC", "Europe/Oslo", "FREQ=HOURLY;COUNT=3"),
    *("FREQ=WEEKLY;BYDAY=MO;UNTIL=99991231", "ncpus*2", "1/0", "9**9**9", "SR 50 R", "queuejob", "runjob"),
    *("application/x-python", "default", "base64", "on:2", "RQ", "select=1"),
)
EXTENSIONS = "x", "t", "xt", "C", "R", "tC", "xtR", "T", "S", "force", "deletehist", "m", ":C:", "pbspy"
EXTENSIONS += "select=1:ncpus=1", "PBS_RESV_CONFIRM_SUCCESS", "PBS_RESV_CONFIRM_FAIL", "qsub-daemon"
RESOURCES = *BUILT_IN, "foo", *["select", "ncpus", "mem", "walltime", "place"] * 5
HOOK_ATTRIBUTES = "event", "alarm", "order", "enabled", "freq", "user", "fail_action", "debug", "type"
HOOK_ATTRIBUTES += "content-type", "content-encoding", "input-file", "output-file", "flag"
OBJECTS = {
    protocol.OBJECT_SERVER: (SERVER_ATTRIBUTES, [""]),
    protocol.OBJECT_QUEUE: (QUEUE_ATTRIBUTES, ["workq", "fast", "slow"]),
    protocol.OBJECT_NODE: (NODE_ATTRIBUTES, ["node1", "node2", "node3", "@default"]),
    protocol.OBJECT_HOST: (NODE_ATTRIBUTES, ["node1"]),
    protocol.OBJECT_SCHED: (SCHEDULER_ATTRIBUTES, ["default"]),
    protocol.OBJECT_RESOURCE: (None, ["foo", "bar", "ncpus"]),
    protocol.OBJECT_HOOK: (None, ["foo"]),
}
STATUS_OF = {
    protocol.STATUS_SERVER: protocol.OBJECT_SERVER,
    protocol.STATUS_QUEUE: protocol.OBJECT_QUEUE,
    protocol.STATUS_NODE: protocol.OBJECT_NODE,
    protocol.STATUS_SCHED: protocol.OBJECT_SCHED,
    protocol.STATUS_RESOURCE: protocol.OBJECT_RESOURCE,
    protocol.STATUS_HOOK: protocol.OBJECT_HOOK,
}
ABOUT_RESERVATIONS = protocol.MODIFY_RESV, protocol.DELETE_RESV, protocol.STATUS_RESV, protocol.CONFIRM_RESV
SUBMITTING = protocol.QUEUE_JOB, protocol.SUBMIT_JOB
TYPES = [*protocol.LAYOUTS, *[protocol.CALL] * 12, *[protocol.MANAGER, protocol.SUBMIT_JOB] * 6]
TYPES += [protocol.MODIFY_JOB, protocol.SUBMIT_RESV, protocol.SELECT_STATUS] * 2


@cache
def accepted_texts(kind, resource):
    """So that many requests get past the parser."""

    def is_accepted(text):
        try:
            kind.parse(BUILT_IN[resource], text) if isinstance(kind, ByResource) else kind.parse(text)
        except (PbsError, KeyError):
            return False
        return True

    return [text for text in TEXTS if len(text) < 1000 and is_accepted(text)]


class Packets:
    def __init__(self, rng):
        self._rng = rng
        self.jobs, self.reservations = deque(["0"], 12), deque(["R0"], 4)
        self.draft = ""  # the id that the last QueueJob got

    def next(self, user):
        while True:
            kind = self._rng.choice(TYPES)
            if self.draft and self._chance(0.7):
                kind = self._rng.choice([protocol.JOB_SCRIPT, protocol.READY_TO_COMMIT, protocol.COMMIT])
            extension = (
                self._rng.choice(EXTENSIONS if self._chance(0.9) else TEXTS) if self._chance(0.4) else ""
            )
            try:
                packet = protocol.encode_request(kind, user, self._body(kind), extension)
            except PbsError:  # a NUL in a flat list
                continue
            if self._chance(0.12):
                packet = self._broken(packet)
            if not any(word in packet.lower() for word in NEVER_SENT):
                return packet

    def _chance(self, share):
        return self._rng.random() < share

    def _usually(self, value):
        return value if self._chance(0.9) else self._rng.choice(TEXTS)

    def _body(self, kind):
        rng = self._rng
        if kind == protocol.CALL:
            name = rng.choice(list(CALLS))
            return self._usually(name), self._usually(self._payload(name))
        if kind == protocol.MANAGER or kind in STATUS_OF:
            about = STATUS_OF.get(kind, rng.choice(list(OBJECTS)))
            table, names = OBJECTS[about]
            body = self._usually(rng.choice(names)), self._attributes(table)
            verb = rng.choice([0, 0, 1, 2, 2, 2, 2, 2, 3, 7, 8, self._number()])
            return (
                body if kind in STATUS_OF else (verb, about if self._chance(0.95) else self._number(), *body)
            )
        if kind in SUBMITTING:
            queue, attributes = (
                self._usually(rng.choice(["", "", "fast"])),
                self._attributes(JOB_ATTRIBUTES, True),
            )
            if self._chance(0.2):
                attributes.append(("array_indices_submitted", "", "0-5", 0))
            if kind == protocol.QUEUE_JOB:
                return "", queue, attributes
            return rng.getrandbits(62) if self._chance(0.95) else self._number(), queue, attributes, b"true"
        if kind == protocol.SUBMIT_RESV:
            times = ("reserve_start", "", self._moment(), 0), ("reserve_duration", "", "600", 0)
            return "", self._usually(""), [*times, *self._attributes(RESERVATION_ATTRIBUTES, True)]
        if kind == protocol.COMMIT and self.draft:
            return (self._usually(self.draft),)
        names = [self._reservation() if kind in ABOUT_RESERVATIONS else self._job()]
        if kind == protocol.STATUS_JOB:
            names = [",".join(self._job() for _ in range(rng.randrange(3)))]
        table = RESERVATION_ATTRIBUTES if kind in ABOUT_RESERVATIONS else JOB_ATTRIBUTES
        return [self._field(letter, names, table, kind) for letter in protocol.LAYOUTS[kind]]

    def _field(self, letter, names, table, kind):
        rng = self._rng
        if letter in "UI":
            return self._number()
        if letter == "B":
            return rng.randbytes(rng.choice([0, 10, 65536]))
        if letter in "NZ":
            return [self._job() or "0" for _ in range(rng.randrange(3))]
        if letter == "A":
            if kind in (protocol.HOLD_JOB, protocol.RELEASE_JOB):
                return [("Hold_Types", "", self._usually(rng.choice("uosn")), 0)]
            found = self._attributes(table, kind in (protocol.MODIFY_JOB, protocol.MODIFY_RESV))
            if kind in (protocol.SELECT_JOBS, protocol.SELECT_STATUS):
                return [(*each[:3], rng.randrange(3, 11)) for each in found]
            return found
        if letter == "L":
            return rng.choice(["resvport", "munge", ""])
        if names:
            return names.pop()
        likely = {
            protocol.MOVE_JOB: ["workq", "fast", self._reservation()],
            protocol.ORDER_JOB: [self._job()],
            protocol.SIGNAL_JOB: ["SIGUSR1", "suspend", "resume", "admin-suspend", "admin-resume"],
        }
        return rng.choice(likely.get(kind, ["", "(node1:ncpus=1)", "node2"]) if self._chance(0.7) else TEXTS)

    def _number(self):
        return self._rng.choice(NUMBERS if self._chance(0.3) else (0, 1, 2))

    def _moment(self):
        return str(int(time.time()) + self._rng.choice([-100, 1, 2, 60, 3600, 10**6, 10**9, 10**11]))

    def _job(self):
        index = self._rng.choice(["[]", "[]", "[0]", "[2]", "[1-3]", "[9]", f"[{self._rng.choice(TEXTS)}]"])
        job = self._rng.choice(self.jobs)
        return self._usually(
            job.replace("[]", index) if self._chance(0.95) else job.replace(".", f"{index}.")
        )

    def _reservation(self):
        return self._usually(self._rng.choice(self.reservations))

    def _attributes(self, table, of_users=False):
        return [self._attribute(table, of_users) for _ in range(self._rng.choice([0, 1, 1, 1, 2, 3, 6]))]

    def _attribute(self, table, of_users):
        rng = self._rng
        operation = 0 if self._chance(0.85) else rng.choice([1, 2, 3, abs(self._number())])
        if table is None or self._chance(0.03):
            return self._usually(rng.choice(HOOK_ATTRIBUTES)), self._usually(""), rng.choice(TEXTS), operation
        rows = [row for row in table.attributes if row.is_request] if of_users and self._chance(0.9) else None
        row = rng.choice(rows or table.attributes)
        if self._chance(0.25):
            row = rng.choice(
                [each for each in rows or table.attributes if isinstance(each.kind, ByResource)] or [row]
            )
        resource = rng.choice(RESOURCES) if isinstance(row.kind, ByResource) else ""
        text = rng.choice((self._chance(0.8) and accepted_texts(row.kind, resource)) or TEXTS)
        if row.name == "depend" and self._chance(0.8):
            kind = rng.choice(["after", "afterok", "afterany", "aftercorr", "before", "beforeok", "runone"])
            text = f"{kind}:{self._job()}"
        elif row.name in ("reserve_start", "reserve_end", "Execution_Time") and self._chance(0.8):
            text = self._moment()
        elif row.name == "reserve_job":
            text = self._job()
        return row.name, resource if self._chance(0.97) else rng.choice(TEXTS), text, operation

    def _payload(self, name):
        rng, job = self._rng, self._job()
        if name in ("wait", "bearer"):
            return job
        examples = {
            "ticket": [rng.getrandbits(62), 5.0],
            "invite": {"role": "mom", "names": ["node9"], "digest": "00", "seconds": 60},
            "revoke": ["node9"],
            "try_reservation": {"attributes": {"reserve_start": self._moment(), "reserve_duration": "600"}},
            "history": {"since": 0, "user": "", "queue": "workq", "limit": 5, "after": [2**31, 0, 0]},
            "output": {"job": job, "stream": "stderr", "attempt": 1, "offset": 0},
            "overview": {"nodes": 5, "offset": 0},
            "share": {"project": "foo"},
            "issue_token": {"lifetime": 60, "label": "foo"},
            "revoke_token": "00",
            "job_page": {"after": [0, 0], "limit": 5, "state": "QR", "text": "1", "subjobs": True},
            "job_summary": job,
            "events": {"epoch": 1, "number": 1},
            "dry_run": {},
            "release_quarantined": {"kind": "job", "key": job},
            "remove_quarantined": {"kind": "job", "key": job, "next_number": 5},
        }
        return json.dumps(self._varied(examples.get(name, {"job": job})))

    def _varied(self, value):
        if self._chance(0.1):
            odd = None, True, [], {}, [[[]]], 1e308, -0.5, float("nan")
            return self._rng.choice(self._rng.choice([NUMBERS, TEXTS, odd]))
        if isinstance(value, dict):
            return {key: self._varied(each) for key, each in value.items() if self._chance(0.95)}
        return list(map(self._varied, value)) if isinstance(value, list) else value

    def _broken(self, packet):
        """Mostly with a header that fits, so that the damage reaches the decoder."""
        rng, whole = self._rng, self._chance(0.1)
        data = bytearray(packet if whole else packet[protocol.HEADER_SIZE :])
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data) + 1)
            junk = rng.choice(
                [rng.randbytes(1), b"+", b"-", b"0", b"9", b"+0", b"9" * 30, b"\0", b"", data[:at]]
            )
            data[at : at + rng.choice([0, 1, 1, 5, len(data)])] = junk
        return bytes(data) if whole else protocol.packet(bytes(data), rng.choice([0, 0, 1, 255]))
