import logging
import os
import re
import signal

import pytest

from pbspy.link.daemon import DailyLog
from tests.support.waiting import until


def written(folder, daemon="Server@head", events=511, microseconds=False, **extra):
    log = DailyLog(folder, daemon, microseconds=microseconds)
    log.events = events
    log.emit(
        logging.makeLogRecord({"msg": "text", "levelno": logging.INFO, "created": 1e9 + 0.0625, **extra})
    )
    return "".join(path.read_text() for path in folder.iterdir())


@pytest.mark.parametrize(
    ("about", "fields"),
    [
        ({}, "0004;Server@head;Svr;Server@head"),
        ({"job": "7.head", "hook": True}, "0008;Server@head;Job;7.head"),
        ({"reservation": "R7.head"}, "0008;Server@head;Resv;R7.head"),
        ({"job": "", "hook": True}, "0004;Server@head;Hook;Server@head"),
        ({"daemon": "pbs_mom", "hook": True}, "0004;pbs_mom;Hook;pbs_python"),
        ({"job": "7.head", "event": 0x40}, "0040;Server@head;Job;7.head"),
    ],
)
def test_a_line_has_the_class_of_its_subject(tmp_path, about, fields):
    assert re.fullmatch(rf"[\d/]+ [\d:]+;{fields};text\n", written(tmp_path, **about))


def test_a_line_that_log_events_does_not_ask_for_is_left_out(tmp_path):
    assert written(tmp_path, event=0x400) == ""


def test_times_can_have_microseconds(tmp_path):
    assert re.match(r"[\d/]+ \d\d:\d\d:40\.062500;", written(tmp_path, microseconds=True))


def test_after_sighup_each_daemon_replaces_a_log_that_was_moved(cluster):
    for daemon, folder in {"server": "server_logs", "scheduler": "sched_logs", "node1": "mom_logs"}.items():
        for path in (cluster.home / folder).iterdir():
            path.rename(cluster.folder / f"{daemon}.{path.name}")
        os.kill(cluster.pid(daemon), signal.SIGHUP)
    until(lambda: "SIGHUP" in cluster.log("server"))

    job = cluster.submit("exit 3")

    until(lambda: "reconfiguring" in cluster.log("scheduler"))
    until(lambda: f";Job;{job};" in cluster.log("node1"))
    until(lambda: f";Job;{job};Exit_status=3 resources_used." in cluster.log("server"))
