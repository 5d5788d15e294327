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


def test_the_attributes_that_caused_a_refusal_are_named(connection):
    asked = linked(("Job_Name", "fine"), ("Priority", "x"), ("Resource_List.ncpus", "-"))
    assert ifl.pbs_submit(connection, asked, None, None, None) is None
    faults = ifl.pbs_get_attributes_in_error(connection)
    first = faults.ecl_attrerr
    assert (faults.ecl_numerrors, first.ecl_attribute.name) == (2, "Priority")
    assert first.ecl_errcode == ifl.PBSE_BADATVAL

    ifl.pbs_manager(connection, ifl.MGR_CMD_SET, ifl.MGR_OBJ_QUEUE, "workq", linked(("enabled", "so")), None)
    assert ifl.pbs_get_attributes_in_error(connection).ecl_attrerr.ecl_attribute.value == "so"
    assert ifl.pbs_alterjob(connection, "999999", linked(("Job_Name", "fine")), None) == ifl.PBSE_UNKJOBID
    assert ifl.pbs_get_attributes_in_error(connection) is None


def test_a_host_is_the_sum_of_its_vnodes(connection, cluster):
    vnode = ifl.pbs_statvnode(connection, None, None, None)
    name, ncpus = (values(vnode)["resources_available", key] for key in ("host", "ncpus"))
    more = linked(("Mom", vnode.name), ("resources_available.host", name), ("resources_available.ncpus", "3"))
    assert ifl.pbs_manager(connection, ifl.MGR_CMD_CREATE, ifl.MGR_OBJ_NODE, "extra", more, None) == 0

    [host] = each(ifl.pbs_stathost(connection, name.upper(), linked(("resources_available.ncpus", "")), None))
    assert (host.name, values(host)["resources_available", "ncpus"]) == (name, str(int(ncpus) + 3))
    assert ifl.pbs_stathost(connection, "absent", None, None) is None
    assert ifl.get_pbs_errno() == ifl.PBSE_UNKNODE


def test_a_job_is_preempted(connection, cluster):
    job = cluster.submit("sleep 100")
    cluster.wait_for(job, "R")
    assert ifl.pbs_preempt_jobs(connection, [job]) == [(job, "S")]
    assert ifl.pbs_deljob(connection, job, None) == 0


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
