"""The `pbs` module, against what OpenPBS was seen to do."""

import getpass
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pbspy.hooks.messages.protocol import RunRequest
from pbspy.hooks.testing import MadeUpSite
from pbspy.hooks.worker.pipeline import Pipeline
from pbspy.model.attributes import ADD
from pbspy.model.hook import Hook
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.values import Size, parse_size

HEAD = "import pbs\ne = pbs.event()\n"
RECORDED = json.loads((Path(__file__).parent / "data/expressions.json").read_text())
PROBE = """-h -N probe -P climate -j oe -v "LANES='1,2'" -l select=2:ncpus=4:mem=2GB -l place=scatter:excl
    -l walltime=90:00 -l software=solver"""


@pytest.fixture
def run(pbs_hook, write):
    return lambda body, *args, **options: pbs_hook(write(HEAD + body, "p.py"), *args, **options)


def test_expressions_give_what_they_gave_on_openpbs(run, monkeypatch):
    monkeypatch.setenv("LOGNAME", getpass.getuser())
    texts = [entry["expr"].replace("${NODE1}", "node1") for entry in RECORDED]
    body = f"""
import json
j = e.job
r = j.Resource_List
for text in {texts!r}:
    try:
        value = eval(text)
        print(json.dumps(dict(type=type(value).__name__, str=str(value))))
    except Exception as problem:
        print(json.dumps(dict(raises=type(problem).__name__)))
"""
    node = Node(name="node1", mom="node1", down=False, available={"ncpus": 16, "mem": parse_size("64gb")})
    answers = map(json.loads, run(body, PROBE, nodes=[node]).log)
    for entry, answer in zip(RECORDED, answers, strict=True):
        wanted = {key: text for key, text in entry.items() if key != "expr"}
        if re.fullmatch(r"\$\{\w+\}", wanted.get("str", "")) and answer.get("str"):
            wanted["str"] = getpass.getuser() if "USER" in wanted["str"] else answer["str"]
        assert answer == wanted, entry["expr"]


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ('pbs.size("1kb") + 5', "2kb"),
        ('pbs.size("2gb") - pbs.size("1kb")', "2097151kb"),
        ('pbs.size("512mb") + pbs.size("512mb")', "1024mb"),
        ('pbs.size("1000b") + pbs.size("1b")', "2kb"),
        ('pbs.size("1kb") == "1kb"', "False"),
        ('pbs.size("1k")', "1kb"),
        ("pbs.MOM_EVENTS, pbs.POSTQUEUEJOB, pbs.ND_SLEEP", "(1998784, 134217728, 262144)"),
        ("pbs.REVERSE_HOOK_EVENT[1], pbs.REVERSE_MGR_CMDS[1]", "('HOOK_EVENT_QUEUEJOB', 'MGR_CMD_DELETE')"),
        ('pbs.select("3:ncpus=4+mem=1gb").increment_chunks("50%")', "4:ncpus=4+2:mem=1gb"),
        # Spellings that only pbspy accepts.
        ("e.job.Resource_List", "mem=1536mb,walltime=01:30:00"),
    ],
)
def test_values(run, expression, text):
    assert run(f"print(({expression}))", "-l walltime=90m,mem=1.5gb").log == [text]


@pytest.mark.parametrize(
    ("body", "rejection"),
    [
        ("pass", None),
        ("raise SystemExit(1)", None),
        ("e.reject()", "queuejob request rejected by 'p'"),
        ("try: e.accept()\nexcept: e.reject('caught')", "caught"),
        ("try: e.accept()\nexcept Exception: e.reject('caught')", None),
        ("try: e.reject('no')\nexcept SystemExit: pass", "no"),
        ("try: e.reject('no')\nexcept SystemExit: e.accept()", None),
    ],
)
def test_the_last_answer_stands(run, body, rejection):
    assert run(body).rejection == rejection


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("e.job.euser = 'bob'", "BadAttributeValueError"),
        ("e.job.Priority = 'high'", "BadAttributeValueError"),
        ("e.job.Job_Name = {}", "BadAttributeValueTypeError"),
        ("e.job.Account_Name = 'a\\nb'", "BadAttributeValueError"),
        ("e.job.nosuch = 1", "UnsetAttributeNameError"),
        ("e.job.Resource_List['nosuch'] = 1", "UnsetResourceNameError"),
        ("e.job.Resource_List['ncpus'] = pbs.size('1gb')", "BadResourceValueError"),
        ("e.job.Resource_List['select'] = '1:walltime=5'", "BadResourceValueError"),
        ("e.job.Variable_List['A'] = 'a\\0b'", "BadAttributeValueError"),
        ("e.job.rerun()", "BadAttributeValueError"),
        ("e.job.release_nodes(keep_select='ncpus=1')", "NotImplementedError: job.release_nodes()"),
        ("pbs.server().vnode('node1').state = pbs.ND_STALE", "not ND_STALE"),
        ("pbs.server().vnode('node1').state = pbs.ND_OFFLINE | pbs.ND_DOWN", "not ND_DOWN"),
        ("pbs.server().queue('workq').enabled = False", "BadAttributeValueError"),
        ("try: e.accept()\nexcept SystemExit: e.job.Account_Name = 'late'", "BadAttributeValueError"),
    ],
)
def test_a_bad_write_fails_at_its_line_and_undoes_the_rest(run, body, error):
    result = run("e.job.project = 'x'\n" + body)
    assert "encountered an exception" in result.rejection
    assert result.changes == {}
    assert error in result.traceback.splitlines()[-1]
    assert 'p.py", line 4' in result.traceback


@pytest.mark.parametrize(
    ("event", "body", "error"),
    [
        (
            "execjob_prologue",
            "e.job.release_nodes(keep_select='ncpus=1')",
            "release_nodes() is not supported",
        ),
        ("execjob_epilogue", "e.job.resources_used['walltime'] = 5", "resources_used.walltime"),
        ("modifyjob", "e.job_o.Variable_List.update(A=1)", "read-only"),
        ("jobobit", "e.job.Variable_List.clear()", "cannot be changed at jobobit"),
        ("management", "e.management.objname = 'other'", "objname is read-only"),
    ],
)
def test_what_would_have_no_effect_is_refused(run, event, body, error):
    assert error in run(body, "-v B=1", event=event).traceback.splitlines()[-1]


def test_a_state_may_keep_the_bits_that_it_had(run):
    body = "pbs.server().vnode('node1').state |= pbs.ND_OFFLINE"
    result = run(body, nodes=[Node(name="node1", mom="node1", down=True)])
    assert result.nodes == {"node1": {"state": "offline"}}


def test_modifyjob_may_remove_a_variable_of_the_job_or_of_the_request(run):
    result = run("e.job.Variable_List['OLD'] = None", "-v OLD=1", event="modifyjob")
    assert result.variables == {"OLD": None}
    result = run(
        "del e.job.Variable_List['NEW']", event="modifyjob", change={"Variable_List": "NEW=2,KEPT=2"}
    )
    assert result.job.variables == b"KEPT=2"


def test_a_provision_hook_reports_its_code(run):
    assert run("e.reject('no image', 7)", event="provision").rejection == "no image (code 7)"


def test_variables_keep_their_bytes_and_commas(run):
    body = (
        "v = e.job.Variable_List\nv['A'] = 'x,y'\nv['B'] = '0\\\\,1'\nv['C'] = v['RAW']\n"
        "del v['GONE']\nv.update(D=4)"
    )
    result = run(body, ["-v", "GONE=1,RAW=\udcff\\z"])
    assert result.variables == {"A": "x,y", "B": "0,1", "C": "\udcff\\z", "D": "4", "GONE": None}


def test_modifyjob_sees_the_change_apart_from_the_job(run):
    body = "print(e.job.Job_Name, e.job.Resource_List, e.job_o.Job_Name, e.job_o.Resource_List['walltime'])"
    body += "\ne.job.Variable_List['NEW'] = 1"
    result = run(body, "-N old -l walltime=60", event="modifyjob", change={"resource_list.WALLTIME": "2:00"})
    assert result.log == ["None walltime=2:00 old 00:01:00"]
    assert result.variables == {"NEW": "1"}


def test_a_node_hook_sees_its_run_and_reports_usage(run):
    body = """
chunks = [(c.vnode_name, c.chunk_resources["ncpus"]) for c in e.job.exec_vnode.chunks]
print(e.job.in_ms_mom(), e.job.Exit_status, chunks)
e.job.resources_used["disk"] = pbs.size("1gb")
e.vnode_list[pbs.get_local_nodename()].state = pbs.ND_OFFLINE
e.job.rerun()
"""
    result = run(body, "-l select=2:ncpus=2", event="execjob_epilogue", resources={"disk": "size"})
    assert result.log == ["True 0 [('node1', 2), ('node1', 2)]"]
    assert (result.usage, result.fate) == ({"disk": Size(1 << 30)}, "rerun")
    assert result.nodes == {"node1": {"state": "offline"}}


def test_launch_may_wrap_the_program(run):
    result = run(
        "e.argv = ['env', e.progname]\ne.progname = '/usr/bin/env'\ne.env['PATH'] = None",
        event="execjob_launch",
    )
    assert (result.argv, result.variables) == (["/usr/bin/env", "/bin/sh"], {"PATH": None})


def test_the_server_lists_jobs_by_queue(run):
    jobs = [Job(id="1.s", number=1, queue="workq", state="H"), Job(id="2.s", number=2, queue="long")]
    body = "print([(j.id, j.job_state == pbs.JOB_STATE_HELD) for j in pbs.server().queue('workq').jobs()])"
    assert run(body, event="periodic", jobs=jobs, queues=["long"]).log == ["[('1.s', True)]"]


def test_files_saved_on_windows_work(pbs_hook, tmp_path):
    source = "import json, os, pbs\nprint(json.load(open(os.environ['PBS_HOOK_CONFIG_FILE'])))\n"
    (tmp_path / "w.py").write_text(source, "utf-8-sig", newline="\r\n")
    (tmp_path / "w.json").write_text('{"a":\n1}', "utf-8-sig", newline="\r\n")
    assert pbs_hook(tmp_path / "w.py").log == ["{'a': 1}"]


def test_a_client_that_adds_to_a_value_does_not_slip_past_the_hook():
    stage, lines = MadeUpSite(), []
    pipeline = Pipeline(stage.context)
    script = (HEAD + "e.reject(int(e.job.Resource_List['walltime']))").encode()
    pipeline.load(Hook(name="h", events=("queuejob",), script=script))
    pipeline.register()
    call = stage.call("queuejob", [("Resource_List", "walltime", "60", ADD)] * 3, b"", "", [])
    assert pipeline.run(RunRequest(call, ("h",)), stage.read, lines.append).rejection == "180"


def test_a_float_is_cut_where_a_whole_number_is_due(pbs_hook, write):
    hook = write("""
        import pbs
        job = pbs.event().job
        job.Execution_Time = 2_000_000_000.75
        job.Resource_List["ncpus"] = 4 / 2
    """)
    assert pbs_hook(hook).changes == {"Execution_Time": "2000000000", "Resource_List.ncpus": "2"}


def test_runjob_sees_the_job_before_its_start(run):
    body = "j = e.job\nprint(j.job_state, j.substate, j.run_count, j.run_version, j.exec_host, j.exec_vnode)"
    assert run(body, event="runjob").log == ["1 10 None None None (node1:ncpus=1)"]


def test_modifyjob_has_the_variables_and_no_queue(run):
    assert run("print(e.job.queue, e.job.Variable_List['A'])", "-v A=1", event="modifyjob").log == ["None 1"]


def test_quotes_and_backslashes_are_escaped_and_survive_a_copy(run, monkeypatch):
    monkeypatch.setenv("A", text := r"""it's "a\\b",c""")
    body = "v = e.job.Variable_List\nprint(v['A'])\nv['B'] = v['A']"
    result = run(body, "-v A")
    assert (result.log, result.variables) == ([r"""it\'s \"a\\\\b\"\,c"""], {"B": text})
    result = run("print(e.env['A'])\ne.env['B'] = e.env['A']", "-v A", event="execjob_launch")
    assert (result.log, result.variables) == ([r"""it's "a\\\\b"\,c"""], {"B": text})


@pytest.mark.parametrize(
    ("event", "expression", "text"),
    [
        (
            "execjob_begin",
            "'id' in e.job.attributes, 'name' in e.job.queue.attributes",
            "True True",
        ),
        ("execjob_prologue", "e.job.exec_host2, e.job.failed_mom_list", "node1:15002/0 []"),
        ("runjob", "[getattr(e, a) for a in e.attributes][:3], e.job.resv", "[16, 'p', 'site'] None"),
        ("queuejob", "pbs.__file__.endswith('.py')", "True"),
        ("postqueuejob", "e.job.queue_type == pbs.QTYPE_EXECUTION", "True"),
        ("jobobit", "e.job.job_state, e.job.substate, pbs.server().job(e.job.id).Exit_status", "5 53 0"),
        ("modifyvnode", "*e.vnode.extract_state_strs()", "ND_STATE_OFFLINE ND_STATE_VNODE_UNAVAILABLE"),
        ("modifyvnode", "e.vnode.extract_state_ints(), e.vnode_o.extract_state_ints()", "[1, 409903] [0]"),
    ],
)
def test_what_a_probe_saw_on_openpbs(run, event, expression, text):
    assert run(f"print({expression})", event=event).log == [text]


def test_only_a_moms_hook_may_use_a_resource_that_is_not_defined(run):
    body = "e.vnode_list['node1'].resources_available[%r] = 1"
    assert "UnsetResourceNameError" in run(body % "disks", event="periodic").traceback
    assert "no name for a resource" in run(body % "two words", event="exechost_startup").traceback
    result = run("e.job.resources_used['disks'] = 1", event="execjob_epilogue")
    assert (result.accepted, result.usage) == (True, {}) and "dropped" in result.log[0]


def test_the_conf_has_the_keys_that_scripts_take_for_granted(run):
    body = "print(pbs.pbs_conf['PBS_MOM_HOME'] or 'unset', pbs.get_pbs_conf()['PBS_TMPDIR'])"
    assert run(body).log == ["unset /var/tmp"]


@pytest.mark.parametrize("imports", ["import pbs", "import pbs.v1._exc_types"])
def test_a_program_may_import_the_module(imports, tmp_path):
    code = f"{imports}; print(pbs.size('1gb') > 5, pbs.v1._exc_types.BadAttributeValueError.__name__)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True BadAttributeValueError\n", "")


def test_a_moms_hook_may_describe_the_hardware_but_not_move_its_vnode(run):
    body = "v = e.vnode_list['node1']\nv.Mom, v.pcpus, v.ntype, v.comment = None, 7, pbs.ND_PBS, 'seen'"
    result = run(body, event="exechost_startup")
    assert result.nodes == {"node1": {"pcpus": "7", "comment": "seen"}}
    assert result.log == ["Mom of node1 is left as it is: a hook cannot set it"]


def test_a_managers_change_prints_as_on_openpbs(run):
    result = run("print(*e.management.attribs)", event="management", change={"comment": "new"})
    assert result.log == ["name=comment:resource=None:value=new:op=0:flags=0:sisters=[]"]


def test_the_log_tells_of_a_rejection_or_an_exception_in_the_words_of_openpbs(run):
    assert run("e.reject('too big')").log == ["queuejob request rejected by 'p'", "too big"]
    assert run("e.reject()").log == ["queuejob request rejected by 'p'"]
    assert run("x").traceback.startswith("queuejob hook 'p' encountered an exception, request rejected:")
    assert run("x", event="jobobit").traceback.startswith("jobobit hook 'p' encountered an exception:")


def test_a_count_in_a_select_loses_its_fraction(run):
    body = 'e.job.Resource_List.select = pbs.select("ncpus=5:ompthreads=2.5:speed=2.5+mpiprocs=2.0")'
    changes = run(body, resources={"speed": "float:h"}).changes
    assert changes == {"Resource_List.select": "ncpus=5:ompthreads=2:speed=2.5+mpiprocs=2"}


def test_sizes_in_a_select_are_spelt_as_pbs_has_them(run):
    asked = "-l select=2:mem=1.5gb:arch=1.5gb+mem=2GB:vmem=4GiB"
    assert run("print(e.job.Resource_List.select)", asked).log == ["2:mem=1536mb:arch=1.5gb+mem=2GB:vmem=4gb"]


def test_resources_are_listed_in_the_order_of_their_definitions(run):
    body = "print(e.job.Resource_List.keys(), e.job.Resource_List)"
    assert run(body, "-l ncpus=1,walltime=10,mem=1gb").log == [
        "['mem', 'walltime', 'ncpus'] mem=1gb,walltime=10,ncpus=1"
    ]


def test_a_moms_hook_prints_the_resources_with_the_flag_m_and_can_read_the_others(run):
    body = "r = e.job.Resource_List\nprint(r, r['kept'])"
    own = {"sent": "string:m", "kept": "string"}
    assert run(body, "-l sent=a,kept=b,select=1:ncpus=1", event="execjob_begin", resources=own).log == [
        "ncpus=1,sent=a b"
    ]
