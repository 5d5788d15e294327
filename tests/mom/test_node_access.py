"""The MOM's part in logins and reboots. Nothing here may reboot this machine or kill a stranger."""

import asyncio
import os
import pwd
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from pbspy.model import orders
from pbspy.model.login import LOGIN_SOCKET, LoginRequest
from pbspy.model.run import Phase, Run, Seat
from pbspy.mom import intruders, logins
from pbspy.mom.config import MomConfig
from pbspy.mom.home import MomHome
from pbspy.mom.run import StageOnNode
from pbspy.mom.supervisor import processes, shutdown
from pbspy.mom.supervisor.tasks import Tasks
from pbspy.mom.unkillable import Unkillable
from pbspy.tool.admin import pam
from tests.support.machine import unavailable


@pytest.fixture
def sleeper():
    with subprocess.Popen(["sleep", "300"]) as process:
        yield process
        process.kill()


def run_of(user, supervisor=-1):
    link = SimpleNamespace(pid=supervisor)
    return SimpleNamespace(job=SimpleNamespace(user=user), stage=StageOnNode.RUNNING, supervisor_link=link)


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


def test_a_login_that_has_ended_leaves_its_pid_to_a_stranger(sleeper):
    tasks = Tasks({"cgroup": "", "first_task": 2})
    started = processes.look_up(sleeper.pid).started
    assert not tasks.adopt_login(sleeper.pid, started - 1)
    assert tasks.adopt_login(sleeper.pid, started)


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
    monkeypatch.setattr(intruders, "users_processes", lambda *_: found)
    monkeypatch.setattr(processes, "send", lambda process, _: killed.append(-process.pid))
    monkeypatch.setattr(pwd, "getpwnam", lambda name: SimpleNamespace(pw_uid=accounts[name]))
    config = MomConfig(restrict_user=True, restrict_user_exceptions=("carol", "unknown"))
    runs = [run_of("alice")]
    sweeper = intruders.Intruders(SimpleNamespace(config=config), runs)

    def sweep():
        killed.clear()
        asyncio.run(sweeper.sweep())
        return killed

    assert sweep() == [1002]
    accounts.clear()  # the name service is down
    assert sweep() == [1002]
    runs.append(run_of("bob"))
    assert sweep() == []


def test_restrict_user_spares_all_of_a_job_that_an_earlier_mom_began(monkeypatch):
    """Against stand-ins. The process 30 is a container's, under a uid that no job has."""
    parents = {-10: 1, -20: -10, -30: -20, -40: 1}
    everyone = [processes.ProcessStat(pid, 0, parent, *[0] * 5) for pid, parent in parents.items()]
    uids = {-10: 0, -20: 1001, -30: 100_000, -40: 100_000}
    killed = []
    monkeypatch.setattr(processes, "everyone", lambda: everyone)
    monkeypatch.setattr(processes, "figure", lambda pid, *_: uids[pid])
    monkeypatch.setattr(processes, "send", lambda process, _: killed.append(process.pid))
    monkeypatch.setattr(pwd, "getpwnam", lambda _: SimpleNamespace(pw_uid=1001))
    context = SimpleNamespace(config=MomConfig(restrict_user=True))
    for supervisor, expected in (0, []), (-10, [-40]):
        asyncio.run(intruders.Intruders(context, [run_of("alice", supervisor)]).sweep())
        assert killed == expected


def test_a_debugger_outside_a_job_cannot_keep_its_processes_alive(bare_rig):
    rig = bare_rig
    if os.getuid():
        unavailable("tracing a stranger as another user needs root")
    rig.private("config", "$kill_timeout 1")
    rig.start_mom()
    job = rig.start("exec sleep 300")
    traced = rig.reached(job, Phase.RUNNING).session_id
    # PTRACE_SEIZE with PTRACE_O_TRACEEXIT, as strace does. Then it hangs, as behind a pager.
    seize = f"print(ctypes.CDLL(None).ptrace(0x4206, {traced}, 0, 0x40), flush=True)"
    program = f"import ctypes, os, time; os.setresuid(65534, 0, 0); {seize}; time.sleep(300)"
    with subprocess.Popen([sys.executable, "-IS", "-c", program], stdout=subprocess.PIPE) as debugger:
        try:
            assert debugger.stdout.readline() == b"0\n"
            rig.send(orders.Forget(job.run_id))
            assert debugger.wait(30) == -signal.SIGKILL
        finally:
            debugger.kill()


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
    ("answer", "is_shutdown"),
    [
        ("echo degraded", False),
        ("echo stopping", True),
        ("exit 1", True),
        ('[ -e "$0.asked" ] && echo running; : > "$0.asked"', False),
    ],
)
def test_a_systemd_that_no_longer_answers_is_shutting_down(tmp_path, monkeypatch, answer, is_shutdown):
    (tmp_path / "systemctl").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setattr(shutdown, "PLAIN_PATH", str(tmp_path))
    monkeypatch.setattr(shutdown, "SYSTEMD_FOLDER", str(tmp_path))
    monkeypatch.setattr(shutdown, "_SILENCE", 0 if is_shutdown else 60)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert shutdown.is_under_way() is is_shutdown
