"""`pbspy hook test`."""

import pytest

from pbspy.tool.admin.hook import main
from pbspy.tool.failure import SubcommandFailure


def test_it_shows_the_verdict_the_changes_and_the_log(write, capsys):
    hook = write("""
        import pbs
        job = pbs.event().job
        job.queue = pbs.server().queue("long")
        job.Resource_List["widgets"] = 2
        job.Variable_List["SITE"] = "yes"
        print("seen", job.Job_Name)
    """)
    job = write("#PBS -N from_script\n", "job.sh")
    assert main(["test", str(hook), "--queue", "long", "--resource", "widgets=long", "--", str(job)]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "queuejob: accepted",
        "changes:",
        "  queue = long",
        "  Resource_List.widgets = 2",
        "  $SITE = yes",
        "log:",
        "  seen from_script",
    ]


def test_it_shows_where_a_hook_failed(write, capsys):
    hook = write("import pbs\npbs.event().job.Resource_List['mem'] + 1\n")
    assert main(["test", str(hook), "--event", "runjob", "--", "--", "/bin/true"]) == 2
    output = capsys.readouterr().out
    assert output.startswith("runjob: failed") and f'{hook}", line 2' in output and "TypeError" in output


def test_a_syntax_error_names_its_line(write):
    with pytest.raises(SubcommandFailure, match="line 2"):
        main(["test", str(write("import pbs\nprint 'old'\n"))])
