"""The typed interface, and the loading of plugins."""

import pytest

from pbspy.model.chunks import Chunk, Place
from pbspy.model.values import Size
from pbspy.tool.failure import SubcommandFailure


@pytest.fixture
def run(pbs_hook, write):
    def run(statement, qsub="", event="queuejob", **options):
        source = f"from pbspy.hooks.api import *\n@hookimpl\ndef {event}(event):\n    {statement}\n"
        return pbs_hook(write(source), qsub, **options)

    return run


def test_a_nodes_request_arrives_converted(run):
    job = run("pass", "-l nodes=2:ppn=4,mem=2gb,walltime=90m").job
    assert job.chunks == (Chunk(2, {"ncpus": 4, "mem": Size(1 << 30), "mpiprocs": 4}),)
    assert (job.place, job.walltime) == (Place("scatter"), 5400)


def test_a_hook_reads_its_own_typed_writes(run):
    statement = (
        "event.set_resource('select', [Chunk(3, {'mem': parse_size('1gb')})]); "
        "event.set('Rerunable', False); "
        "event.log(f'{event.job.chunks[0].count} {event.job.rerunnable}')"
    )
    result = run(statement)
    assert result.changes == {"Resource_List.select": "3:mem=1gb", "Rerunable": "False"}
    assert result.log == ["3 False"]


@pytest.mark.parametrize(
    ("statement", "event", "cause"),
    [
        ("event.set_resource('ncpus', 1.5)", "queuejob", "not a whole number"),
        ("event.set_resource('ncpus', -1)", "queuejob", "cannot be negative"),
        ("event.set_resource('waltime', 1)", "queuejob", "did you mean walltime"),
        ("event.set('Priority', object())", "queuejob", "TypeError"),
        ("event.set_variable('A=B', '1')", "queuejob", "no name for a variable"),
        ("event.set('Priority', 1)", "jobobit", "cannot be changed at jobobit"),
        ("event.set_node('node1', 'state', 'down')", "periodic", "offline or free"),
        ("event.set('reserve_state', 2)", "resvsub", "read only"),
        ("event.set_program('', [])", "execjob_launch", "needs a name"),
    ],
)
def test_what_a_hook_sets_is_checked(run, statement, event, cause):
    result = run(statement, event=event)
    assert not result.accepted
    assert cause in result.traceback


def test_except_exception_does_not_swallow_a_rejection(run):
    assert run("try: event.reject('no')\n    except Exception: pass").rejection == "no"


def test_a_message_that_becomes_a_comment_is_one_line_of_text(run):
    statement = r"event.reject('a\n\x1bb \udcff')"
    assert run(statement, event="execjob_begin").rejection == r"a b \udcff"


def test_job_submit_sees_the_script_and_totals(run):
    result = run(
        "print(event.script, event.job.resources['ncpus'])",
        "-l select=2:ncpus=3",
        "job_submit",
        script="id\n",
    )
    assert result.log == ["b'id\\n' 6"]


def test_a_reservation_is_typed(run):
    statement = (
        "a = event.attributes; print(a['reserve_end'] - a['reserve_start'], event.resources['walltime'])"
    )
    assert run(statement, "-l walltime=10:00", "resvsub").log == ["600 600"]


def test_log_only_reports_and_changes_nothing(run):
    result = run("event.set('Priority', 5); event.reject('no')", config="[hook]\nlog_only = true")
    assert (result.accepted, result.changes) == (True, {})
    assert result.log == ["queuejob hook 'site' (log only) rejected: no; Priority = 5"]


@pytest.mark.parametrize(
    ("source", "config", "problem"),
    [
        ("def queuejob(:", "", r'site.py", line 2'),
        ("import nosuch", "", r'(?s)site.py", line 2.*ModuleNotFoundError'),
        (
            "@hookimpl\ndef quejob(event): pass",
            "",
            "line 2: there is no event 'quejob'; did you mean queuejob",
        ),
        ("@hookimpl\ndef queuejob(job): pass", "", "'job'"),
        ("@hookimpl\nasync def queuejob(event): pass", "", "no async"),
        ("def queuejob(event): pass", "", "no function marked @hookimpl"),
        ("@hookimpl\ndef queuejob(event): pass", "[hook]\n\norder = ", "site.toml: .*line 3"),
        ("@hookimpl\ndef queuejob(event): pass", "[hook]\nalarm = 0", r"site.toml: .*alarm"),
        ("@hookimpl\ndef queuejob(event): pass", "limit = 1", "site.toml: .*unknown field `limit`"),
        ("class Plugin(Settings):\n    most: Duration", "most = 'long'", r"'long' is not a duration.*most"),
    ],
)
def test_a_plugin_that_cannot_load_says_where_and_why(pbs_hook, write, source, config, problem):
    with pytest.raises(SubcommandFailure, match=problem):
        pbs_hook(
            write(f"from pbspy.hooks.api import Duration, Settings, hookimpl\n{source}\n"), config=config
        )
