import shlex
import sys

import pytest

from pbspy.cli.pbs import qsub2pbs

HEADER = "#!/bin/sh\n#COBALT -n 2 -t 1:30\n#COBALT -A Café --attrs filesystems=home,grand:no_gpu\n"
REPORT = """\
echo "$PWD $COBALT_JOBID $COBALT_JOBSIZE $COBALT_PARTSIZE $(cat "$COBALT_NODEFILE")"
printf '<%s>' "$LIBS" "$ODD" "$TAG" "$(cat)" "$@"
"""


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("QSUB_TARGET_SYSTEM", raising=False)

    def run(line, script="#!/bin/sh\n"):
        (tmp_path / "job.sh").write_bytes(script.encode())
        monkeypatch.setattr(sys, "argv", ["qsub2pbs", *shlex.split(line)])
        return qsub2pbs.main(), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-t 90", "-l walltime=01:30:00"),
        ("-t 1:30", "-l walltime=01:30:00"),
        ("--time=1:02:00:30", "-l walltime=26:00:30"),
        ("-t 0 -q default", "-l place=scatter:excl -W umask=022 "),
        ("--proccount 8", "-l select=2:mpiprocs=4 "),
        ("--attrs location=n[01-02]", "-l select=1:host=n01+1:host=n02 "),
        ("--dependencies 4:5", "-W depend=afterok:4:5"),
        ("-M a@x:b@x", "-M a@x,b@x -m be"),
        ("-o both -e both", "-j oe -N both -o both --"),
        ("-O run -e err", "-N run -o run.output -e err"),
        ("-u 027", "-W umask=027"),
    ],
)
def test_options_are_translated_without_a_word(convert, line, expected):
    status, out, err = convert(f"qsub -n 2 -t 5 {line} job.sh")
    assert (status, err) == (0, "")
    assert expected in out


def test_the_target_system_joins_select(convert, monkeypatch):
    monkeypatch.setenv("QSUB_TARGET_SYSTEM", "polar")
    assert "-l select=2:system=polar " in convert("job.sh", HEADER)[1]


@pytest.mark.parametrize(
    "option", ["--geometry 2x2", "--preemptable", "--run_users ann", "--mode c16", "--proccount 3"]
)
def test_an_option_without_a_counterpart_is_named(convert, option):
    status, _, err = convert(f"-n 2 -t 5 {option} job.sh")
    assert status == 0
    assert option.split()[0] in err


def test_the_command_line_wins_and_a_stranded_directive_is_named(convert):
    _, out, err = convert("-n 4 job.sh", HEADER + "\n#COBALT -q late\n")
    assert "select=4 -l place=scatter:excl -l walltime=01:30:00 -l filesystems=home:grand -l gpu=false" in out
    assert "late" not in out
    assert "line 5" in err and "-q late" in err


def test_a_program_is_not_searched_for_directives(convert):
    assert "Café" not in convert("--exe -n 1 -t 5 job.sh", HEADER)[1]


@pytest.mark.parametrize(
    "script",
    [
        "\ufeff" + HEADER.replace("\n", "\r\n"),
        HEADER.replace("\n", "\r"),
        HEADER.replace("#COBALT ", "#cobalt\t ").replace("1:30\n", "1:30  # long enough\n"),
    ],
)
def test_a_script_saved_differently_is_rewritten_alike(convert, script):
    assert convert("--rewrite job.sh", script) == convert("--rewrite job.sh", HEADER)


@pytest.mark.parametrize(
    ("line", "script", "cause"),
    [
        ("-t 5 job.sh", "#!/bin/sh\n", "requires -n"),
        ("-n 1 -t soon job.sh", "#!/bin/sh\n", "'soon'"),
        ("job.sh", HEADER + "#COBALT --nosuch\n", "line 4"),
        ("job.sh", HEADER + "#COBALT --jobname two words\n", "'words'"),
        ("--attrs location=n1 job.sh", HEADER, "1 of the 2 nodes"),
        ("--env 'a b=1' job.sh", HEADER, "NAME=VALUE"),
        ("--submit job.sh", HEADER.replace("\n", "\r\n"), "--rewrite"),
    ],
)
def test_bad_input_prints_no_command_and_names_the_cause(convert, line, script, cause):
    status, out, err = convert(line, script)
    assert (status, out) == (2, "")
    assert cause in err


@pytest.fixture(scope="module")
def site(make_module_cluster):
    cluster = make_module_cluster()
    (cluster.work / "my dir").mkdir()
    (cluster.work / "my dir/input").write_text("fed")
    return cluster


@pytest.mark.parametrize("form", ["--submit", "--rewrite"])
def test_the_translated_job_finds_what_cobalt_would_give_it(site, form):
    (site.work / "job.sh").write_text("#!/bin/sh\n#COBALT -n 1 -t 5 --proccount 2 -O run_$jobid\n" + REPORT)
    variables = 'LIBS=/a:/b c,d:ODD=x\\=1\\:y\\="it\'s" $(id) \\n:TAG=t$COBALT_JOBID'
    words = (form, "--cwd", "my dir", "-i", "input", "--env", variables, "job.sh", "a 'b'", "", "$HOME")
    printed = site.run("qsub2pbs", *words).stdout
    job = printed.strip() if form == "--submit" else site.submit(printed)
    assert site.wait_for(job)["Exit_status"] == "0"
    number = job.partition(".")[0]
    assert (site.work / f"my dir/run_{number}.output").read_text() == (
        f"{site.work}/my dir {number} 1 1 node1\n"
        f"</a:/b c,d><x=1:y=\"it's\" $(id) \\n><t{number}><fed><a 'b'><><$HOME>"
    )


def test_a_script_in_another_language_is_rewritten_around_its_interpreter(site):
    script = f"#!{sys.executable}\n#COBALT -n 1 -t 5\nimport os\nprint(os.environ['COBALT_JOBSIZE'], '$x')\n"
    (site.work / "job.py").write_text(script)
    assert site.output(site.submit(site.run("qsub2pbs", "--rewrite", "job.py").stdout)) == "1 $x\n"
