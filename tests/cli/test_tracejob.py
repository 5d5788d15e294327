import time

import pytest

from pbspy.cli.lib.command import Command, execute
from pbspy.cli.pbs import tracejob


@pytest.fixture
def trace(tmp_path, monkeypatch, capsys):
    (tmp_path / "pbs.conf").write_text(f"PBS_SERVER=head\nPBS_HOME={tmp_path}\n")
    monkeypatch.setenv("PBS_CONF_FILE", str(tmp_path / "pbs.conf"))
    now = time.time()

    def log(folder, days_ago, *lines):
        day = time.localtime(now - days_ago * 86400)
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        text = "".join(f"{time.strftime('%m/%d/%Y', day)} {line}\n" for line in lines)
        (tmp_path / folder / time.strftime("%Y%m%d", day)).write_text(text)

    log("server_logs", 3, "23:00:00;0008;Server@head;Job;7.head;queued")
    log("server_logs", 0, "10:00:02;0008;Server@head;Job;7.head;run", "10:00:02;0008;S;Job;17.head;other")
    log("sched_logs", 0, *(f"10:00:0{n};0080;pbs_sched;Job;7.head;considered" for n in (0, 1)))
    log("nodes/n2/mom_logs", 0, "10:00:03;0008;pbs_mom;Job;7.head;started; pid 5", "a torn line;7.head")
    log("server_priv/accounting", 0, "10:00:04;E;7.head;user=ann", "10:00:04;E;7[1].head;user=ben")

    def run(*words):
        assert execute(Command("tracejob", [*words, "7"]), tracejob.MANUAL, tracejob.tracejob) == 0
        return [" ".join(line.split()[2:]) for line in capsys.readouterr().out.splitlines()[3:]]

    return run


def test_lines_of_every_log_come_in_the_order_of_time(trace):
    today = ["L considered", "L considered", "S run", "M started; pid 5", "A user=ann"]
    assert trace("-n", "2") == today
    assert trace("-n", "9") == ["S queued", *today]


def test_logs_classes_and_repeats_can_be_left_out(trace):
    assert trace("-n2", "-s", "-m", "-f", "debug") == ["A user=ann"]
    assert trace("-n2", "-sma", "-c", "2") == ["L considered"]
    assert trace("-n2", "-sma", "-c", "2", "-z") == ["L considered"] * 2
