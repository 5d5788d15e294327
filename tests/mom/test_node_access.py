"""The MOM's part in logins and reboots. Nothing here may reboot this machine or kill a stranger."""

import asyncio
import os
import pwd
import signal
import subprocess
from types import SimpleNamespace

import pytest

from pbspy.model import orders
from pbspy.model.login import LOGIN_SOCKET, LoginRequest
from pbspy.model.run import Phase, Run, Seat
from pbspy.mom import intruders, logins
from pbspy.mom.config import MomConfig
from pbspy.mom.home import MomHome
from pbspy.mom.supervisor import processes, shutdown
from pbspy.mom.unkillable import Unkillable
from pbspy.tool.admin import pam


@pytest.fixture
def sleeper():
    with subprocess.Popen(["sleep", "300"]) as process:
        yield process
        process.kill()


def test_a_login_joins_a_job_and_a_reboot_is_ordered_once(bare_rig, sleeper):
    rig = bare_rig
    rig.private(
        "config", f'$reboot_command /bin/echo stand-in >> {rig.work}/asked; echo "no power"; exit "3"'
    )
    rig.start_mom()

    def refusal(user, pid=None):
        return pam.refusal_by(rig.home / "n1" / LOGIN_SOCKET, LoginRequest(user, pid=pid))

    job = rig.start("sleep 300")
    rig.reached(job, Phase.RUNNING)
    assert refusal("stranger") == "stranger has no running job on n1"
    assert refusal(job.user) == refusal(job.user, sleeper.pid) == ""
    rig.send(orders.Stop(job.run_id))
    rig.finish(job)
    assert sleeper.wait() == -signal.SIGTERM
    assert "no running job" in refusal(job.user)

    setup = rig.hellos["n1"].setup
    assert setup.can_reboot
    for boot in setup.boot, setup.boot, "earlier":
        rig.send(orders.Reboot(boot, 7))
    answers = rig.until(
        lambda: (
            len(found := [each for each in rig.received if isinstance(each, orders.Rebooted)]) == 3 and found
        )
    )
    failure = orders.Rebooted(setup.boot, 7, "$reboot_command ended with status 3: no power")
    assert set(answers) == {failure, orders.Rebooted("earlier", 7)}
    assert (rig.work / "asked").read_text() == "stand-in\n"


def test_a_login_prefers_the_job_whose_first_node_calls():
    class Stand:
        def __init__(self, number, first):
            run = Run(
                attempt=1, started=number, placement=(), seats=(Seat(first, first, 0, 1, 1, 1),), phases={}
            )
            self.job = SimpleNamespace(number=number, run=run)

    def order(origin):
        runs = [Stand(1, "127.0.0.1"), Stand(3, "127.0.0.3"), Stand(2, "127.0.0.2")]
        return [run.job.number for run in asyncio.run(logins.in_order(runs, origin))]

    assert order("127.0.0.9") == [3, 2, 1]
    assert order("127.0.0.1") == [1, 3, 2]


def test_restrict_user_spares_owners_and_exceptions(monkeypatch):
    """Against stand-ins for the processes, the accounts and the signal."""
    accounts = {"alice": 1001, "bob": 1002, "carol": 1003}
    found = [intruders.UsersProcess(uid, processes.ProcessStat(-uid, *[0] * 7)) for uid in accounts.values()]
    killed = []
    monkeypatch.setattr(intruders, "users_processes", lambda _: found)
    monkeypatch.setattr(processes, "send", lambda process, _: killed.append(-process.pid))
    monkeypatch.setattr(pwd, "getpwnam", lambda name: SimpleNamespace(pw_uid=accounts[name]))
    config = MomConfig(restrict_user=True, restrict_user_exceptions=("carol", "unknown"))
    runs = [SimpleNamespace(job=SimpleNamespace(user="alice"))]
    sweeper = intruders.Intruders(SimpleNamespace(config=config), runs)

    def sweep():
        killed.clear()
        asyncio.run(sweeper.sweep())
        return killed

    assert sweep() == [1002]
    accounts.clear()  # the name service is down
    assert sweep() == [1002]
    runs.append(SimpleNamespace(job=SimpleNamespace(user="bob")))
    assert sweep() == []


def test_killing_gives_up_on_what_outlasts_it(sleeper):
    left = processes.living([sleeper.pid])
    pauses = []
    found = processes.kill_until_gone(lambda: True, lambda: left, pauses.append, 0.001, [])
    assert found == [(sleeper.pid, left[0].started, "sleep")]
    pauses.clear()
    assert processes.kill_until_gone(lambda: True, lambda: left, pauses.append, 60, found) == found
    assert not pauses


def test_unkillable_processes_are_remembered_for_as_long_as_they_live(tmp_path, sleeper):
    home = MomHome(tmp_path)
    home.create()
    started = processes.look_up(sleeper.pid).started
    assert Unkillable(home).add("7.head", [(sleeper.pid, started, "dd"), (os.getpid(), 1, "earlier")])
    after_restart = Unkillable(home)
    assert after_restart.reason == f"processes of job 7.head will not die: {sleeper.pid} (dd)"
    sleeper.kill()
    sleeper.wait()
    assert after_restart.review() and not after_restart.reason


@pytest.mark.parametrize(
    ("answer", "is_shutdown"), [("echo degraded", False), ("echo stopping", True), ("exit 1", True)]
)
def test_a_systemd_that_no_longer_answers_is_shutting_down(tmp_path, monkeypatch, answer, is_shutdown):
    (tmp_path / "systemctl").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setattr(shutdown, "PLAIN_PATH", str(tmp_path))
    monkeypatch.setattr(shutdown, "SYSTEMD_FOLDER", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert shutdown.is_under_way() is is_shutdown
