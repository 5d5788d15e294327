import json
import socket
import tempfile
from pathlib import Path

import pytest

from pbspy.ifl import Outage, PbsError, connect, errors, protocol
from tests.ifl.scripted import serving

JOB = [(protocol.OBJECT_JOB, "7.head", [("job_state", "", "Q", 0)])]


@pytest.fixture
def conf(monkeypatch):
    monkeypatch.delenv("PBS_SERVER", raising=False)
    monkeypatch.delenv("PBS_DEFAULT", raising=False)
    with tempfile.TemporaryDirectory() as home:
        yield {"PBS_SERVER": "head", "PBS_HOME": home, "PBSPY_LISTEN": "127.0.0.1", "PBS_CONF_FILE": ""}


def serve(conf, answer):
    return serving(f"{conf['PBS_HOME']}/server.sock", answer)


def refusal(code):
    return protocol.reply_text(errors.TEXTS[code], code)


def submit_losing_the_commit_reply(conf, statuses, seen, patience=30):
    """A long script goes in PBS's three requests."""

    def answer(request, _):
        seen.append(request.type)
        if request.type == protocol.STATUS_JOB:
            return statuses.pop(0) if statuses else None
        replies = {protocol.QUEUE_JOB: protocol.reply_queued("7.head"), protocol.COMMIT: None}
        return replies.get(request.type, protocol.reply_none())

    with serve(conf, answer), connect(conf=conf) as client:
        return client.submit({"Job_Name": "x"}, b"#" * 100_000, patience=patience)


@pytest.mark.parametrize("status", [protocol.reply_status(JOB), refusal(errors.JOB_FINISHED)])
def test_a_lost_commit_reply_is_settled_by_asking_and_not_by_submitting_again(conf, status):
    seen = []
    assert submit_losing_the_commit_reply(conf, [None, status], seen) == "7.head"
    assert seen.count(protocol.QUEUE_JOB) == seen.count(protocol.COMMIT) == 1


@pytest.mark.parametrize(
    ("statuses", "reason"), [([refusal(errors.UNKNOWN_JOB)], "does not have"), ([], "may have been accepted")]
)
def test_an_id_that_may_not_be_committed_is_never_given(conf, statuses, reason):
    with pytest.raises(Outage) as outage:
        submit_losing_the_commit_reply(conf, statuses, [], patience=0)
    assert reason in outage.value.reason
    assert "7.head" not in outage.value.reason + outage.value.text


@pytest.mark.parametrize(
    ("answers", "outcome"),
    [
        ([None, protocol.reply_text("7.head")], "7.head"),
        ([protocol.reply_text("")], "does not have"),
        ([None], "may have been accepted"),
    ],
)
def test_a_lost_reply_to_a_short_job_is_settled_by_its_ticket(conf, answers, outcome):
    seen, patience = [], 30 * (len(answers) - 1)

    def answer(request, _):
        seen.append(request)
        return answers.pop(0) if request.type == protocol.CALL else None

    with serve(conf, answer), connect(conf=conf) as client:
        try:
            result = client.submit({"Job_Name": "x"}, b"true", patience=patience)
        except Outage as outage:
            result = outage.reason
    assert outcome in result
    submission, *questions = seen
    assert {(each.type, json.loads(each.body[1])[0]) for each in questions} == {
        (protocol.CALL, submission.body[0])
    }


@pytest.mark.parametrize("reply", [None, b"HTTP/1.1 400 Bad Request\r\n", protocol.packet(b"+2+2junk")])
def test_a_lost_or_garbled_reply_is_an_outage_and_not_an_unknown_job(conf, reply):
    with serve(conf, lambda *_: reply), connect(conf=conf) as client, pytest.raises(Outage):
        client.knows_job("7.head")


def test_the_rest_of_an_abandoned_listing_is_not_taken_for_the_next_reply(conf):
    def answer(request, _):
        if request.type == protocol.STATUS_JOB:
            return protocol.reply_status(JOB, more=True) + protocol.reply_status(JOB)
        return refusal(errors.UNAUTHORIZED)

    with serve(conf, answer), connect(conf=conf) as client:
        next(client.status_jobs())
        with pytest.raises(PbsError, match="Unauthorized"):
            client.hold_job("7.head")


def test_subjobs_that_have_not_started_are_sorted_in(conf):
    shared = [("Job_Name", "", "x", 0), ("job_state", "", "B", 0), ("array", "", "True", 0)]
    parent = protocol.OBJECT_ARRAY, "3[].head", [*shared, ("array_indices_remaining", "", "1,4-8:4", 0)]
    started = protocol.OBJECT_SUBJOB, "3[2].head", [("job_state", "", "R", 0)]
    with serve(conf, lambda *_: protocol.reply_status([parent, started, *JOB])), connect(conf=conf) as client:
        jobs = [job for part in client.status_jobs(extension="t") for job in part]
    assert [job.name[:-5] for job in jobs] == ["3[]", "3[1]", "3[2]", "3[4]", "3[8]", "7"]
    assert jobs[1].as_dict() == {"Job_Name": "x", "job_state": "Q"}


def test_a_stopped_personal_cluster_is_not_mistaken_for_another_on_its_port(conf):
    Path(conf["PBS_HOME"], "server_priv").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        with pytest.raises(Outage, match="cannot connect to server head"):
            connect(conf=conf | {"PBS_BATCH_SERVICE_PORT": str(stranger.getsockname()[1])}, timeout=5)
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()
