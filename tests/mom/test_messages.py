"""Supervisors, sisters and records outlive an upgrade, so what the first release wrote must keep its form."""

import json
import socket
from typing import get_args

import pytest

from pbspy.model.run import Phase
from pbspy.mom.stored_run import StoredRun
from pbspy.mom.supervisor import asking, messages, plan, record

RELEASED_ORDERS = {
    "take": "plan standing",
    "launch": "command",
    "amend": "terms",
    "stop": "verdict",
    "signal": "number",
    "write": "stream data",
    "deliver": "final",
    "ask": "number question",
    "forget": "",
}
RELEASED_KEYS = {
    messages.SupervisorHello: "pid",
    messages.ProgressNews: "progress proposal tasks",
    messages.TaskNews: "tasks",
    messages.QuestionReply: "number answer",
    messages.SupervisorIdle: "idle",
    plan.ExecCommand: "program arguments environment",
    plan.Remote: "host path",
    plan.Stream: "spool target in_place remove_on_success",
    plan.StagedFile: "local remote",
    plan.Files: "streams append attempt stagein stageout scp undelivered",
    plan.PlanTerms: "limits suspended nodes files",
    plan.InteractiveCaller: "host port token run",
    plan.RunPlan: """record job_id first user group cookie terms kill_delay umask shell script script_path
        executable arguments environment commands node_file tmpdir workdir sandbox prologue epilogue
        script_timeout caller cgroup first_task task_step gated""",
    plan.Used: "walltime cput mem vmem cpupercent",
    plan.Progress: """boot directory stagein_folders prepared launched session session_started status
        stagein_failed epilogue_begun exited deliveries delivered copied written note used""",
    StoredRun: "order allotment job gpus hook_usage hooked",
}
COMMAND = {"program": "true", "arguments": ["true"], "environment": {}}
FOR_BOTH = [
    (["tasks"], asking.ListTasks()),
    (["uid"], asking.OwnersUid()),
    (["knows", 2], asking.KnowsTask(task=2)),
    (["attach", 77], asking.AttachProcess(pid=77)),
    (["signal", 2, 15], asking.SignalTask(task=2, number=15)),
    (["publish", 2, "n", "d"], asking.PublishData(task=2, name="n", data="d")),
    (["published", 2, "n"], asking.FetchPublished(task=2, name="n")),
    (["relay", "n2", 1, 9, "d"], asking.RelayOutput(mom="n2", stream=1, offset=9, data="d")),
]
FOR_MOM = [
    (["obit", 2], asking.AwaitTaskEnd(task=2)),
    (
        ["spawn", "t", ["true"], {"A": "1"}, {"B": "2"}],
        asking.SpawnTask(ticket="t", arguments=["true"], variables={"A": "1"}, seat_variables={"B": "2"}),
    ),
]
FOR_SUPERVISOR = [
    (["environment"], asking.TaskEnvironment()),
    (["spawned", "t"], asking.FindSpawned(ticket="t")),
    (["spawn", "t", COMMAND], asking.StartTask(ticket="t", command=COMMAND)),
]


def test_each_released_order_keeps_its_verb_and_keys():
    orders = {get_args(order.__annotations__["do"])[0]: order for order in get_args(messages.ToSupervisor)}
    for verb, keys in RELEASED_ORDERS.items():
        assert orders[verb].__annotations__.keys() >= {"do", *keys.split()}
    assert json.loads(messages.encode_take(b"{}", [b"1", b"2"])) == {
        "do": "take",
        "plan": {},
        "standing": [1, 2],
    }


def test_replies_plans_and_records_keep_their_released_keys():
    for shape, keys in RELEASED_KEYS.items():
        assert shape.__annotations__.keys() >= set(keys.split()), shape


@pytest.mark.parametrize(
    ("decode", "questions"),
    [(asking.for_mom, FOR_BOTH + FOR_MOM), (asking.for_supervisor, FOR_BOTH + FOR_SUPERVISOR)],
)
def test_each_released_question_keeps_its_word_and_the_order_of_its_fields(decode, questions):
    for listed, question in questions:
        assert question.as_list() == listed
        assert type(decode(listed)) is type(question)
        assert vars(decode(listed)) == vars(question)
    assert decode(["checkpoint"]) is None
    assert decode(["knows"]) is None


def test_a_supervisor_names_what_it_does_not_know_and_its_job_goes_on(own_rig, monkeypatch):
    rig, private = own_rig, own_rig.home / "n1/mom_priv"
    job = rig.start("until test -e go; do sleep 0.05; done; exit 7")
    rig.reached(job, Phase.RUNNING)
    name = record.read(f"{private}/runs/{job.id}.1.run")["supervisor"]
    rig.kill_mom()

    monkeypatch.chdir(private / "supervisors")  # the whole path may be too long for a socket
    with socket.socket(socket.AF_UNIX) as newer_mom, newer_mom.makefile("rb") as lines:
        newer_mom.settimeout(60)
        newer_mom.connect(name)
        newer_mom.sendall(b'{"do": "checkpoint"}\n{"do": "ask", "number": 5, "question": ["grow", 2]}\n')
        replies = (reply for reply in map(json.loads, lines) if not reply.keys() & {"pid", "progress"})
        assert next(replies) == {"unknown": "the order 'checkpoint'"}
        assert next(replies) == {"unknown": "the question 'grow'"}
        assert next(replies) == {"number": 5, "answer": None}
    assert "does not know the order 'checkpoint'" in (private / "supervisors.err").read_text()

    rig.start_mom()
    (rig.work / "go").touch()
    assert rig.finish(job).exit_status == 7
