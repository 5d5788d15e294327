"""Status of jobs on a real server: long values, arrays in each form, and values past today's limits."""

import sqlite3
from contextlib import closing

import msgspec
import pytest

from pbspy.cli.pbs import pbs_rstat
from pbspy.cli.pbs.qstat.values import short_start
from pbspy.ifl import PbsError, Status, errors, protocol
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.values import Size
from tests.support.waiting import until

HELD = {"Hold_Types": "u", "Output_Path": "/dev/null", "Error_Path": "/dev/null"}
OPEN, CLOSE = "<jsdl-hpcpa:Argument>", "</jsdl-hpcpa:Argument>"


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster()


@pytest.fixture
def client(cluster):
    with cluster.connect() as client:
        yield client


def states(client, array):
    """In PBS's own form, for which the client may have to make subjobs up, and in pbspy's."""
    own = [job.as_dict()["job_state"] for part in client.status_jobs(array, (), "t") for job in part]
    cells = [cell for part in client.job_columns(array, ["job_state"], "t") for cell in part]
    assert own == cells[1::2]
    return "".join(own)


def test_a_held_subjob_shows_as_held_in_every_form(client):
    never = {"array_indices_submitted": "1-3", "Resource_List.ncpus": "99"}
    array = client.submit(never, b"true")
    assert states(client, array) == "QQQQ"
    client.hold_job(array.replace("[]", "[2]"))
    assert states(client, array) == "QQHQ"
    client.alter_job(array.replace("[]", "[3]"), {"Job_Name": "with_a_record"})
    client.hold_job(array)
    assert states(client, array) == "HQQQ"
    assert states(client, client.submit(never | HELD, b"true")) == "HQQQ"
    assert states(client, client.submit(never | {"Execution_Time": "4000000000"}, b"true")) == "WQQQ"
    assert states(client, client.submit(never | {"depend": f"aftercorr:{array}"}, b"true")) == "QHHH"


def comments(client, array):
    return [job.as_dict().get("comment", "") for part in client.status_jobs(array, (), "t") for job in part]


def test_a_waiting_subjob_has_the_comment_of_its_array(client):
    array = client.submit({"array_indices_submitted": "1-3", "Resource_List.ncpus": "99"}, b"true")
    client.delete_job(array.replace("[]", "[2]"))
    client.delete_job(array.replace("[]", "[3-4]"))

    until(lambda: "Can Never Run" in comments(client, array)[0])

    whole, waiting, *deleted = comments(client, array)
    [alone] = client.status(protocol.STATUS_JOB, array.replace("[]", "[1]"))
    assert whole == waiting == alone.as_dict()["comment"]
    assert [each.startswith("Subjob finished: deleted") for each in deleted] == [True, True]


def test_long_jobs_come_whole_and_in_parts_of_their_own(client):
    variables = "A=" + "\udcff" * (1 << 20)
    ids = [client.submit(HELD | {"Variable_List": variables}, b"true") for _ in range(3)]

    parts = list(client.status_jobs(",".join(ids)))
    assert [[job.name for job in part] for part in parts] == [[job_id] for job_id in ids]
    assert all(part[0].as_dict()["Variable_List"].startswith(variables + ",") for part in parts)
    with pytest.raises(PbsError):
        list(client.job_columns(ids[0], ["Variable_List"] * 100))


def test_of_many_ids_those_that_can_be_shown_are(client):
    array = client.submit(HELD | {"array_indices_submitted": "1-3"}, b"true")
    ids = [*map(str, range(10**6, 10**6 + 1200)), array.replace("[]", "[3-1]"), array.replace("[]", "[1,3]")]
    shown = [job.name for part in client.status_jobs(",".join(ids), ["job_state"]) for job in part]
    assert shown == [array.replace("[]", "[1]"), array.replace("[]", "[3]")]


def test_a_long_statement_gives_what_a_short_one_does(cluster, client):
    hosts = [f"host{number}" for number in range(2000)]
    job = cluster.job(client.submit(HELD | {"Resource_List.nodes": "+".join(hosts)}, b"true"))
    assert job["Resource_List.select"] == "+".join(f"1:ncpus=1:host={host}" for host in hosts)
    with pytest.raises(PbsError) as caught:
        client.submit(HELD | {"Resource_List.select": "1+" * 5000 + "nosuch=1"}, b"true")
    assert caught.value.code == errors.UNKNOWN_RESOURCE


def test_a_script_limit_of_zero_allows_no_script(cluster, client):
    client.manage(protocol.VERB_SET, protocol.OBJECT_SERVER, "", {"jobscript_max_size": "0"})
    with pytest.raises(PbsError) as caught:
        client.submit(HELD, b"true")
    assert caught.value.code == errors.SCRIPT_TOO_LARGE
    client.manage(protocol.VERB_UNSET, protocol.OBJECT_SERVER, "", {"jobscript_max_size": ""})
    assert client.submit(HELD, b"true")


@pytest.mark.parametrize("program", [{}, {"executable": "/bin/true"}], ids=["script", "executable"])
@pytest.mark.parametrize("name", ["Variable_List", "argument_list"])
def test_what_exec_does_not_take_ends_the_job_once_and_says_why(cluster, client, program, name):
    value = f"A={OPEN}{'a' * (200 << 10)}{CLOSE}"
    paths = {"Output_Path": "/dev/null", "Error_Path": f"{cluster.work}/$PBS_JOBID"}
    job_id = client.submit(program | paths | {name: value}, b"true")
    job = cluster.wait_for(job_id)
    assert job["Exit_status"] != "0" and job["run_count"] == "1"
    assert "Argument list too long" in cluster.output(job_id, "Error_Path")


def test_dates_beyond_any_calendar_are_printed():
    far = 10**17
    assert short_start(far, 0) == ">5yrs"
    reservation = Status(0, "R1", [("reserve_start", "", str(far), 0)])
    assert "9999" in pbs_rstat.short(reservation, 0) and "9999" in pbs_rstat.full(reservation)


def test_jobs_that_an_earlier_release_took_are_listed_everywhere(cluster, client):
    wish = HELD | {"Resource_List.select": "1:ncpus=3", "Resource_List.walltime": "600"}
    running = client.submit(wish | {"Hold_Types": "n"}, b"sleep 600")
    old, broken, behind = (client.submit(wish, b"true") for _ in range(3))
    until(lambda: "session_id" in cluster.job(running))
    cluster.kill("server")
    with closing(sqlite3.connect(cluster.home / "server_priv/pbspy.db")) as store, store:
        for job_id in running, old, broken:
            [(body,)] = store.execute("SELECT body FROM records WHERE kind = 'job' AND key = ?", [job_id])
            job = msgspec.msgpack.decode(body, type=Job)
            job = replace(job, resources=job.resources | {"walltime": 2**63 - 1}, mail_users=("alice@",))
            if job_id == broken:
                job = replace(job, chunks=(), resources={"mem": Size(1, "?")})
            store.execute("UPDATE records SET body = ? WHERE key = ?", [msgspec.msgpack.encode(job), job_id])
    cluster.up()
    cluster.run("qrls", behind)
    cluster.run("pbsnodes", "-o", "node1")

    assert "Mail_Users" in cluster.job(old)["comment"]
    for flags in "-Tsw", "-p", "-fFjson":
        listed = cluster.run("qstat", flags).stdout
        assert all(job_id in listed for job_id in (running, old, broken, behind))
    assert "node1" in cluster.run("pbspy", "nodes").stdout
    cluster.run("pbsnodes", "-r", "node1")
    with cluster.connect() as client:
        assert old in client.call("job_page", "{}") and running in client.call("board")
    cluster.run("qdel", running, old, broken, behind)
    cluster.wait_for(running)
    assert old in cluster.run("pbspy", "history", "--json").stdout
