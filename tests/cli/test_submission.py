"""What qsub makes of a command line and a script, with no server."""

import shlex
from pathlib import Path

import pytest

from pbspy.cli.lib.command import Failure
from pbspy.cli.lib.lists import parse_resources
from pbspy.cli.lib.options import UsageError
from pbspy.cli.submit.job_options import Origin
from pbspy.cli.submit.submission import file_hints, prepare

CONF = {"PBS_SERVER": "head", "PBS_OUTPUT_HOST_NAME": "here"}
AWKWARD = "a\"b\", c\\d 'e'\n\udcff"
ENVIRON = {
    "HOME": "/home/me",
    "USER": "me",
    "FROM_SHELL": "inherited",
    "AWKWARD": AWKWARD,
    "PBS_JOBCOOKIE": "secret",
}
CLEAN = "#!/bin/bash\n#PBS -N demo\n#PBS -l ncpus=2,walltime=10:00\n#PBS -j oe -A 'é x'\necho ok\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def qsub(line="", script="true\n", defaults=""):
    data = script if isinstance(script, bytes) else script.encode()
    return prepare(shlex.split(line), Origin(ENVIRON, CONF), lambda _: defaults, lambda _: data)


def refusal(line="", script="true\n"):
    with pytest.raises((UsageError, Failure)) as caught:
        qsub(line, script)
    return caught.value


def own_variables(job):
    return {name: value for name, value in job.variables.items() if not name.startswith("PBS_O_")}


def arguments(*words):
    return "".join(f"<jsdl-hpcpa:Argument>{word}</jsdl-hpcpa:Argument>" for word in words)


@pytest.mark.parametrize(
    "script",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace("#PBS ", "  #PBS\t"),
        CLEAN.replace("#PBS ", "#PBS\u00a0"),
        CLEAN.replace("#PBS ", "\n## it's a comment\n##PBS -q off\n# PBS -q off\n#PBS_O_HOME is set\n#PBS "),
        CLEAN.replace("demo", "demo   # don't \\"),
        CLEAN.replace("2,wall", "2, wall"),
        CLEAN.replace("2,wall", "2,\\\nwall"),
        CLEAN.replace("2,wall", "2 \\ \n#PBS -lwall"),
        CLEAN.replace("-j oe", "-j OE"),
    ],
)
def test_a_script_means_the_same_however_it_was_typed_and_saved(script):
    job = qsub(script=script)
    assert job.attributes == qsub(script=CLEAN).attributes
    assert (job.values["Account_Name"], job.values["Resource_List.walltime"]) == ("é x", "10:00")
    assert job.script.startswith(b"#!/bin/bash\n")
    assert b"\r" not in job.script
    assert [line for line in job.script.splitlines() if line and b"#" not in line] == [b"echo ok"]


def test_a_continued_directive_is_joined_so_that_the_job_can_submit_its_own_script():
    job = qsub(script="#PBS -l ncpus=2,\\\n\\ \nmem=1gb \\\n#PBS -N a\n# a remark \\\nqsub $0")
    assert job.script == b"#PBS -l ncpus=2,mem=1gb  -N a\n# a remark \\\nqsub $0"
    assert qsub(script=job.script).attributes == job.attributes


@pytest.mark.parametrize(
    ("text", "resources"),
    [
        ("ncpus=1 mem=1gb", {"ncpus": "1", "mem": "1gb"}),
        (
            "select=1:ncpus=1\twalltime=10\nplace=free",
            {"select": "1:ncpus=1", "walltime": "10", "place": "free"},
        ),
        ("select=1: ncpus=1 :mem=1 gb + ngpus=1", {"select": "1: ncpus=1 :mem=1 gb + ngpus=1"}),
        ("software='a b=c' mem=1gb", {"software": "a b=c", "mem": "1gb"}),
        ("select=ncpus=1\r:mem=1gb", {"select": "ncpus=1", ":mem": "1gb"}),
    ],
)
def test_white_space_parts_resources_but_may_stand_within_a_value(text, resources):
    values = qsub(f"-l {shlex.quote(text)}").values
    assert {name.partition(".")[2]: value for name, value in values.items() if "." in name} == resources


def test_an_appended_archive_keeps_its_bytes():
    script = b"#!/bin/sh\nexit\n\0\r\n"
    assert qsub(script=script).script == script


def test_the_command_line_beats_directives_which_beat_defaults():
    script = "#PBS -N script -p bad -l ncpus=2,mem=1gb -l mem=2gb -A one -A two\n"
    job = qsub("-p 3 -l ncpus=3 -l ncpus=4", script, "-N default -P site -l mem=9gb")
    wanted = {"Job_Name": "script", "Priority": "3", "Account_Name": "two", "project": "site"}
    assert job.values.items() >= (wanted | {"Resource_List.ncpus": "4", "Resource_List.mem": "1gb"}).items()


@pytest.mark.parametrize(
    ("script", "hint"),
    [
        ("#PBS -N a\nset -e\n#PBS -q b\n#PBS -h\n", "lines 3, 4: #PBS is ignored below the first command"),
        ("#PBS -l mem=1gb\n#PBS -l mem=2gb\n", "line 2: Resource_List.mem is ignored"),
        ("#!/bin/sh\n#pbs -N a\n", "line 2 is ignored"),
        ("#COBALT -t 5\n", "qsub2pbs"),
        ("true\r\n", "carriage returns"),
        ("qsub <<END\n#PBS -N inner\nEND\n", None),
    ],
)
def test_what_is_passed_over_gets_a_hint(script, hint):
    hints = qsub(script=script).hints
    assert [hint in line for line in hints] == [True] if hint else hints == []


@pytest.mark.parametrize(
    ("directive", "message", "status", "cause"),
    [
        ("\u2013j oe", "directive error: \u2013j oe ", 1, "dash"),
        ("-A \u201cmy project\u201d", "directive error:", 1, "typographic quote"),
        ("-Y", "invalid option -- 'Y'\nqsub: directive error: -Y ", 1, "--help"),
        ("--help", "directive error:", 1, "command line"),
        ('-N "open', 'unmatched "', 1, "quote"),
        ("-N café", "illegal -N value", 2, "'é'"),
        ("-l =3", "illegal -l value\nqsub: directive error: -l =3 ", 1, "NAME=VALUE"),
        ("-v UNSET", "cannot send environment", 1, "UNSET is not set"),
    ],
)
def test_a_bad_directive_is_refused_with_its_line_and_cause(directive, message, status, cause):
    error = refusal(script=f"#!/bin/sh\n\n#PBS {directive}\n")
    assert (error.message[: len(message)], error.status) == (message, status)
    assert "line 3" in error.hint
    assert cause in error.hint


def test_a_file_that_is_no_script_is_named_for_what_it_is():
    assert "UTF-16" in refusal(script=CLEAN.encode("utf-16")).message
    assert "qsub -- PROGRAM" in refusal(script=b"\x7fELF\2\1\0\0").hint


@pytest.mark.parametrize(
    "line",
    [
        *(
            "-l 1:00:00",
            "-l 2gb",
            "-W umask=12345",
            "-W umask=8",
            "-a 202702300000",
            "-p 1024",
            "-k d",
        ),
        *("-J 3-1", "-J 1-5:0", "-t 1-4%x", "-J 1,,x", "-W depend=afterok:", "-W depend=soon:1", "-d ''"),
        *("-W stagein=a@b", "-u a,b", "-F '\"open'", f"-N {'x' * 237}", "-o ''", "-S sh", "-m an"),
    ],
)
def test_a_bad_value_is_illegal(line):
    error = refusal(line)
    assert (error.message, error.status) == (f"illegal {line[:2]} value", 2)
    assert error.hint


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("-t 1-10%2", {"array_indices_submitted": "1-10", "max_run_subjobs": "2"}),
        ("-t 3, 7,20-22 -r n", {"array_indices_submitted": "3,7,20-22", "Rerunable": "FALSE"}),
        ("-J 1-1", {"array_indices_submitted": "1-1"}),
        ("-d .", {"init_work_dir": "CWD"}),
        ("-d a -w /b", {"init_work_dir": "CWD/a"}),
        ("-w ~/b", {"init_work_dir": "/home/me/b"}),
        ("-F \"a 'b c'\" job.sh", {"argument_list": arguments("a", "b c"), "executable": None}),
        ("job.sh -N 'a<b'", {"argument_list": arguments("-N", "a&lt;b"), "Job_Name": "job.sh"}),
        (
            "-- /bin/echo -n",
            {"executable": "/bin/echo", "argument_list": arguments("-n"), "Job_Name": "STDIN"},
        ),
        ("'runs/my job.sh'", {"Job_Name": "my_job.sh"}),
        ("-N sys/jupyter:1", {"Job_Name": "sys/jupyter:1"}),
        (f"-N {'x' * 236}", {"Job_Name": "x" * 236}),
        ("-l nodes=1:ppn=2:mem=1.5gb", {"Resource_List.nodes": "1:ppn=2:mem=1.5gb"}),
        ("-l 'site=\"a,b\",mem=2GiB'", {"Resource_List.site": "a,b", "Resource_List.mem": "2GiB"}),
        ("-W depend=afterokarray:4[],aftercorr:5[]", {"depend": "afterokarray:4[].head,aftercorr:5[].head"}),
        ("-W depend=afterok:1:2.far,umask=022", {"depend": "afterok:1.head:2.far", "umask": "022"}),
        (
            "-o '$PBS_O_WORKDIR/$PBS_JOBID' -e .",
            {"Output_Path": "here:CWD/$PBS_JOBID", "Error_Path": "here:CWD/./"},
        ),
        ("-o far:x -e 12:30:00.log", {"Output_Path": "far:x", "Error_Path": "here:CWD/12:30:00.log"}),
    ],
)
def test_options_become_attributes(line, wanted):
    values = {key: value.replace(str(Path.cwd()), "CWD") for key, value in qsub(line).values.items()}
    assert {key: values.get(key) for key in wanted} == wanted


def test_block_false_does_not_block():
    assert qsub(script="#PBS -W block=true\n").block
    assert not qsub("-W block=false", "#PBS -W block=true\n").block


def test_an_interactive_job_takes_only_directives_from_its_script():
    job = qsub("-I job.sh", CLEAN)
    assert (job.interactive, job.script, job.values["Job_Name"]) == (True, b"", "demo")


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        (
            "-v a=10, \"var2='A,B'\", c=20, FROM_SHELL",
            {"a": "10", "var2": "A,B", "c": "20", "FROM_SHELL": "inherited"},
        ),
        ("-v A=1 -v B=007,A=2,C=", {"A": "2", "B": "007", "C": ""}),
        ("-v AWKWARD", {"AWKWARD": AWKWARD}),
        ('-v "A=it\'s,B=x\\\\,y,C=a\\b=c"', {"A": "it's", "B": "x,y", "C": "a\\b=c"}),
        ("""-v 'J={"a": 1,"b": 2},L=1,2,3'""", {"J": '{"a": 1,"b": 2}', "L": "1,2,3"}),
        ("-v HOME=new -V", {"HOME": "new", "USER": "me", "FROM_SHELL": "inherited", "AWKWARD": AWKWARD}),
    ],
)
def test_variables_keep_every_byte(line, wanted):
    assert own_variables(qsub(line)) == wanted


def test_variables_in_a_directive():
    job = qsub(script='#PBS -v PAD=007,"LANES=\'a,b\'",TITLE="two words", FROM_SHELL\n')
    assert own_variables(job) == {
        "PAD": "007",
        "LANES": "a,b",
        "TITLE": "two words",
        "FROM_SHELL": "inherited",
    }
    assert ",LANES=a\\,b," in job.attributes["Variable_List"]


def test_a_list_that_ends_in_a_comma_does_not_swallow_the_script():
    Path("job.sh").touch()
    assert qsub("-v A=1, job.sh").values["Job_Name"] == "job.sh"


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("-o missing/out", "missing does not exist"),
        ("-d missing", "missing, which does not exist"),
        ("-k oe -o out", None),
        ("-J 1-2 -o out", "each subjob will overwrite"),
        ("-t 1-2 -o out -e /dev/null", None),
        ("-o '$SCRATCH/out'", "$SCRATCH is not expanded"),
        ("-j oe -e missing/err -k od -o out", None),
        ("-o far:/missing/out -e '$PBS_JOBID/err'", None),
    ],
)
def test_output_that_would_go_astray_gets_a_hint(line, hint):
    hints = file_hints(qsub(line), Origin(ENVIRON, CONF))
    assert [hint in text for text in hints] == [True] if hint else hints == []


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("-t 1-3 -o /logs/out", "/logs/out-^array_index^"),
        ("-o /logs/out -t 1-3", "/logs/out-^array_index^"),
        ("-t 1-3 -J 1-3 -o /logs/out", "/logs/out"),
        ("-t 1-3 -o '/logs/$PBS_ARRAYID'", "/logs/$PBS_ARRAYID"),
        ("-t 1-3 -o /logs/", "/logs/"),
        ("-t 1-3 -o /dev/null", "/dev/null"),
        ("-o '/scratch/$USER/${USER}_$USERS'", "/scratch/me/me_$USERS"),
    ],
)
def test_output_paths_mean_what_they_do_in_torque(line, path):
    assert qsub(line).values["Output_Path"] == f"here:{path}"


def test_a_resource_may_lack_a_value():
    job = qsub(script="#PBS -l wd,ncpus=2\n#PBS -l mem=\n#PBS -l mem=1gb\n")
    asked = [job.values[f"Resource_List.{name}"] for name in ("wd", "ncpus", "mem")]
    assert asked == ["", "2", "1gb"]


def test_mail_for_subjobs_needs_an_array_and_an_event():
    assert refusal("-m j").message == "mail option 'j' can not be used without array job"
    assert refusal("-m j -J 1-2").message == "illegal -m value"
    assert qsub("-m aj -J 1-2").values["Mail_Points"] == "aj"


def test_several_preempt_targets_need_no_quotes():
    assert parse_resources("preempt_targets=queue=a,Resource_List.ncpus=1,walltime=5") == [
        ("preempt_targets", "queue=a,Resource_List.ncpus=1"),
        ("walltime", "5"),
    ]
