"""OpenPBS's Python module, against a real server."""

import pytest

import pbs_ifl as ifl

HOOK = """
import pbs, pbs_ifl
connection = pbs_ifl.pbs_connect(None)
queue = pbs_ifl.pbs_statque(connection, "workq", None, None)
pbs_ifl.pbs_disconnect(connection)
pbs.event().job.Account_Name = queue.name
"""


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster()


@pytest.fixture
def connection(cluster, monkeypatch):
    monkeypatch.setenv("PBS_CONF_FILE", cluster.env["PBS_CONF_FILE"])
    connection = ifl.pbs_connect(ifl.pbs_default())
    assert connection > 0
    yield connection
    ifl.pbs_disconnect(connection)


def linked(*items, op=ifl.SET):
    first = None
    for key, value in reversed(items):
        item = ifl.attropl()
        item.name, _, item.resource = key.partition(".")
        item.value, item.op, item.next = value, op, first
        first = item
    return first


def each(item):
    while item:
        yield item
        item = item.next


def values(status):
    return {(item.name, item.resource): item.value for item in each(status.attribs)}


def test_a_job_is_submitted_changed_found_and_deleted(connection, tmp_path):
    (tmp_path / "job.sh").write_text("true\n")
    asked = linked((ifl.ATTR_h, "u"), (f"{ifl.ATTR_l}.ncpus", "2"), (ifl.ATTR_J, "1-2"))
    job = ifl.pbs_submit(connection, asked, str(tmp_path / "job.sh"), None, None)
    assert ifl.pbs_alterjob(connection, job, linked((ifl.ATTR_N, "renamed")), None) == 0

    status = ifl.pbs_statjob(connection, job, linked(("Job_Name", None), ("Resource_List.ncpus", None)), None)
    assert values(status) == {("Job_Name", None): "renamed", ("Resource_List", "ncpus"): "2"}
    assert len(list(each(ifl.pbs_statjob(connection, job, None, "t")))) == 3
    named = linked((ifl.ATTR_N, "renamed"), op=ifl.EQ)
    assert ifl.pbs_selectjob(connection, named, None) == [ifl.pbs_selstat(connection, named, None, None).name]

    [failure] = each(ifl.pbs_deljoblist(connection, [job, "999999"], 2, None))
    assert (failure.name, failure.code) == ("999999", ifl.PBSE_UNKJOBID)
    assert ifl.pbs_statjob(connection, job, None, None) is None
    assert ifl.get_pbs_errno() == ifl.PBSE_HISTJOBID


def test_a_refusal_is_a_number_that_the_next_call_clears(connection):
    create = connection, ifl.MGR_CMD_CREATE, ifl.MGR_OBJ_QUEUE, "made", linked(("queue_type", "e")), None
    assert ifl.pbs_manager(*create) == 0
    assert ifl.pbs_manager(*create) == ifl.get_pbs_errno() == ifl.PBSE_QUEEXIST
    assert ifl.pbs_geterrmsg(connection) == "Queue already exists"

    assert [queue.name for queue in each(ifl.pbs_statque(connection, None, None, None))] == ["workq", "made"]
    assert (ifl.get_pbs_errno(), ifl.pbs_geterrmsg(connection)) == (0, None)
    assert ifl.pbs_submit(connection, None, "/absent", None, None) is None
    assert ifl.get_pbs_errno() == ifl.PBSE_BADSCRIPT


def test_no_connection_is_an_error_and_not_an_exception(monkeypatch, tmp_path):
    monkeypatch.setenv("PBS_CONF_FILE", str(tmp_path / "absent"))
    assert (ifl.pbs_loadconf(0), ifl.pbs_default(), ifl.pbs_connect(None)) == (0, None, -1)
    assert ifl.pbs_deljob(-1, "1", None) == ifl.PBSE_IVALREQ


def test_a_hook_can_ask_the_server_that_waits_for_it(cluster):
    (cluster.work / "asks.py").write_text(HOOK)
    cluster.qmgr("create hook asks event=queuejob", "import hook asks application/x-python default asks.py")
    job = cluster.submit("true", "-h")
    cluster.qmgr("delete hook asks")
    assert cluster.job(job)["Account_Name"] == "workq"
