"""What a script with `debug` leaves behind, and `pbs_python --hook`, which runs a script on that."""

import os
import stat

import pytest

from pbspy.hooks.messages.protocol import RunRequest
from pbspy.hooks.testing import MadeUpSite, as_changes
from pbspy.hooks.worker.pipeline import Pipeline
from pbspy.model.hook import Hook
from pbspy.model.hook_events import EVENTS
from pbspy.model.record import replace
from pbspy.tool.admin.hook_replay import main

HEAD = "import os, pbs\ne = pbs.event()\n"
ASKED = {
    "Job_Name": "fit",
    "Resource_List.widgets": "2",
    "umask": "5",
    "Variable_List": "A=one\npbs.event().type=x,B=\udcff",
}
TELL_ALL = """
def shown(value):
    if isinstance(value, dict):
        return {key: shown(each) for key, each in value.items()}
    if hasattr(value, "attributes"):
        first = hasattr(value, "in_ms_mom") and value.in_ms_mom()
        return first, [str(getattr(value, name)) for name in value.attributes if name != "server"]
    return value

members = "job job_o resv resv_o vnode vnode_o vnode_list job_list aoe pid freq progname argv env requestor"
seen = [shown(getattr(e, name, None)) for name in members.split()]
e.reject(ascii([e.type, e.hook_name, seen, shown(pbs.server().vnode("node1"))]))
"""


@pytest.fixture
def live(tmp_path, monkeypatch):
    """Runs a script as a daemon does, and gives its verdict."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})

    def run(body, event="queuejob", **options):
        site = MadeUpSite(resources={"widgets": "long"})
        pipeline = Pipeline(replace(site.context, folder=str(tmp_path), conf={"PBS_CONF_FILE": "/absent"}))
        (tmp_path / "h.py").write_text(HEAD + body)
        pipeline.load(Hook(name="h", script=(HEAD + body).encode(), events=(event,), **options))
        pipeline.register()
        call = site.call(event, as_changes(ASKED), b"", "", as_changes({"Job_Name": "other"}))
        return pipeline.run(RunRequest(call, ("h",)), site.read, lambda _: None)

    return run


@pytest.mark.parametrize("event", sorted(set(EVENTS) - {"management"}))
def test_a_replay_sees_what_the_script_saw(live, tmp_path, capsys, event):
    assert not live(TELL_ALL, event, debug=True).failed
    [given] = tmp_path.glob(f"tmp/hook_{event}_h_*.in")
    assert main(["-i", str(given), "-s", str(given.with_suffix(".data")), str(tmp_path / "h.py")]) == 0
    assert capsys.readouterr().out == given.with_suffix(".out").read_text()


def test_only_the_latest_files_are_kept_and_only_for_their_owner(live, tmp_path):
    live("pass")
    assert not list(tmp_path.glob("tmp/*"))
    for _ in range(22):
        live("1 / 0", debug=True)
    files = list(tmp_path.glob("tmp/*"))
    assert len(files) == 3 * 20
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}


@pytest.mark.parametrize(
    ("event", "mask"), [("execjob_launch", 0o27), ("execjob_prologue", 0o27), ("runjob", 0o22)]
)
def test_a_script_has_the_folder_umask_and_conf_file_that_pbs_gives_it(live, tmp_path, event, mask):
    before = os.umask(0o22)
    verdict = live('e.reject([os.getcwd(), os.umask(0o22), os.environ["PBS_CONF_FILE"]])', event)
    assert os.umask(before) == 0o22
    assert verdict.rejection == str([f"{tmp_path}/tmp", mask, "/absent"])


def test_only_a_script_that_runs_as_the_owner_may_have_a_looser_umask(live):
    assert live("e.reject(oct(os.umask(0o22)))", "execjob_prologue", user="pbsuser").rejection == "0o5"


def replay(write, given, body, *options):
    return main(["-i", str(write(given, "e.in")), *map(str, options), str(write(HEAD + body))])


def test_files_in_the_form_of_openpbs_are_replayed(write, capsys):
    given = """\ufeffpbs.event().job.id=7.head\r
        pbs.event().job.Resource_List[widgets,long]=2

        pbs.event().job.Variable_List=\"""A=two\nlines,B=c\"""
        pbs.event().job._msmom=True
        pbs.event().vnode_list["n1.site"].resources_available[ncpus]=4
        pbs.event().type=execjob_begin
        pbs.get_local_nodename()=n1.site"""
    data = "pbs.server().vnode(n1.site).topology_info=hwloc<?xml?>\n<topology>\n</topology>\n"
    data += "pbs.server().vnode(n1.site).state=1\n"
    body = """
node = e.vnode_list[pbs.get_local_nodename()]
node.comment = f"{node.resources_available['ncpus']} {pbs.server().vnode(node.name).state}"
e.job.resources_used["widgets"] = e.job.Resource_List["widgets"] + e.job.in_ms_mom()
e.job.rerun()
e.reject(e.job.Variable_List["A"])
"""
    resources = write("widgets type=long flag=m\n", "resourcedef")
    assert replay(write, given, body, "-s", write(data, "e.data"), "-r", resources) == 0
    assert capsys.readouterr().out.splitlines() == [
        "pbs.event().accept=False",
        "pbs.event().reject=True",
        'pbs.event().reject_msg="two\\nlines"',
        "pbs.event().job.resources_used[widgets]=3",
        "pbs.event().job._rerun=True",
        'pbs.event().vnode_list["n1.site"].comment=4 1',
    ]


@pytest.mark.parametrize(
    ("given", "body", "status", "told"),
    [
        ("pbs.event().type=queuejob", "1 / 0", 254, "line 3"),
        ("pbs.event().type=queuejob", "print 'old'", 2, "line 3"),
        ("pbs.event().type=queuejob\njob.Job_Name=a", "", 2, "e.in, line 2"),
        ("pbs.event().type=nothing", "", 2, "names an event"),
    ],
)
def test_a_fault_is_explained(write, capsys, given, body, status, told):
    assert replay(write, given, body) == status
    assert told in capsys.readouterr().err
