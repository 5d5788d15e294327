import json

import pytest

ODD = "a\"b', c\\d\nJob Id: 99.x\t007"


@pytest.fixture(scope="module")
def site(make_module_cluster):
    """Two held jobs, a held array and a finished job."""
    cluster = make_module_cluster()
    cluster.qmgr("create resource label type=string")
    cluster.odd = cluster.run(
        *("qsub", "-h", "-N", "123", "-l", "label=42", "-v", "ODD,NUMBER=007", "--", "/bin/true"),
        env={"ODD": ODD},
    ).stdout.strip()
    cluster.plain, cluster.array = cluster.submit("true", "-h"), cluster.submit("true", "-h", "-J", "1-2")
    cluster.finished = cluster.submit("true", "-h")
    cluster.run("qdel", cluster.finished)
    cluster.wait_for(cluster.finished)
    return cluster


def jobs(site, *words):
    return json.loads(site.run("qstat", "-F", "json", *words, check=False).stdout).get("Jobs", {})


def listed(site, *words):
    lines = site.run("qstat", "-w", *words).stdout.splitlines()
    return [line.split()[0] for line in lines if line[:1].isdigit()]


def test_json_is_faithful_to_text_that_looks_like_something_else(site):
    job = jobs(site, site.odd)[site.odd]
    assert (job["Job_Name"], job["Resource_List"]["label"], job["Resource_List"]["ncpus"]) == ("123", "42", 1)
    assert (job["Variable_List"]["ODD"], job["Variable_List"]["NUMBER"]) == (ODD, "007")


def test_json_lists_every_job_asked_for_and_the_exit_status_tells_of_the_others(site):
    words = ("-f", site.odd, "-f", "9999", site.finished, site.plain)
    done = site.run("qstat", *words, "-F", "json", check=False)
    assert list(json.loads(done.stdout)["Jobs"]) == [site.odd, site.plain]
    assert done.returncode == 35
    assert len(done.stderr.splitlines()) == 2


def test_json_filters_by_user(site):
    owner = site.job(site.odd)["Job_Owner"].partition("@")[0]
    assert list(jobs(site, "-u", owner)) == [site.odd, site.plain, site.array]
    assert jobs(site, "-u", "nobody_else") == {}


def test_full_with_one_line_is_unwrapped_and_escapes_newlines(site):
    text = site.run("qstat", "-f", "-1", site.odd).stdout
    assert text == site.run("qstat", "-fw", site.odd).stdout
    assert "\\nJob Id: 99.x" in text
    assert all(line.startswith("    ") for line in text.splitlines()[1:-1])


def test_history_only_passes_over_a_live_job_even_if_it_is_named(site):
    assert listed(site, "-H", site.plain, site.finished) == [site.finished]


def test_arrays_and_subjobs_can_be_listed_alone(site):
    assert listed(site, "-J") == [site.array]
    subjobs = [site.array.replace("[]", f"[{index}]") for index in (1, 2)]
    assert listed(site, "-Jt") == listed(site, "-Jt", site.array) == subjobs


def test_jobs_come_in_the_order_asked_unless_sorted(site):
    assert listed(site, site.plain, site.odd) == [site.plain, site.odd]
    assert listed(site, "-E", site.plain, site.odd) == [site.odd, site.plain]


def test_qstat_loads_no_costly_module(site):
    for words in ([], ["-f", "-F", "json"]):
        imports = site.run("qstat", *words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        after_start = imports[imports.index("pbspy") :]
        loaded = {line.rpartition("|")[2].strip() for line in after_start.splitlines()}
        assert not loaded & {"re", "json", "typing", "socket", "dataclasses", "lark", "msgspec", "enum"}
