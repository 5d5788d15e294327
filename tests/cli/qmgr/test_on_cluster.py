import re
from pathlib import Path

import pytest

OPENPBS = (Path(__file__).parent / "openpbs_print_server.txt").read_text()
FORGET = "delete queue front,big\ndelete resource site_licence,site_features\n"


@pytest.fixture(scope="module")
def site(make_module_cluster):
    return make_module_cluster(nodes=3)


def qmgr(site, directive, **options):
    return site.run("qmgr", "-c", directive, **options).stdout


def shouted(text):
    return re.sub(r"(?m)^(set|create) \w+|(?<= )\w+(?= \+?= )", lambda found: found[0].upper(), text)


@pytest.mark.parametrize(
    "save",
    [str, lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n").replace("set ", "\tset\t"), shouted],
    ids=["as printed", "windows", "upper case"],
)
def test_what_openpbs_printed_loads_with_every_limit(site, save):
    done = site.run("qmgr", input=save(OPENPBS))
    assert done.stderr.splitlines()[::2] == ["qmgr obj=workq svr=default: Queue already exists"]
    big = qmgr(site, "print queue big")
    assert sorted(re.findall(r"max_run \+?= (.*)", big)) == [
        "[o:PBS_ALL=40]",
        "[u:PBS_GENERIC=2]",
        "[u:ann=5]",
    ]
    assert 'comment = "Long jobs; ask first, please"' in big

    printed = qmgr(site, "print server")
    site.run("qmgr", "-a", input=FORGET)
    site.run("qmgr", input=printed)
    assert qmgr(site, "print server") == printed
    site.run("qmgr", "-a", input=FORGET)


@pytest.mark.parametrize("subject", ["node @default", "sched"])
def test_printed_settings_of_objects_that_exist_are_all_accepted(site, subject):
    printed = qmgr(site, f"print {subject}")
    site.run("qmgr", "-a", input=re.sub(r"(?m)^create .*", "", printed))
    assert qmgr(site, f"print {subject}") == printed


def test_nodes_can_be_named_by_range(site):
    qmgr(site, "set node node[2-3] priority = 4")
    assert qmgr(site, "list node @default priority").split() == [
        *("Node", "node1", "Node", "node2", "Priority", "=", "4", "Node", "node3", "Priority", "=", "4")
    ]


def test_asking_for_one_resource_lists_only_that(site):
    listing = qmgr(site, "list node node1 resources_available.mem")
    assert listing == "Node node1\n    resources_available.mem = 8gb\n\n"


def test_a_change_to_nothing_is_a_failure(site):
    assert site.run("qmgr", "-c", "create queue", check=False).returncode == 1


def test_checking_a_file_names_the_bad_line_and_changes_nothing(site):
    text = "create queue unmade\nset queue unmade comment = two words\nlist server\n"
    done = site.run("qmgr", "-n", input=text, env={"PBS_HINTS": "1"}, check=False)
    assert done.returncode == 4
    assert "line 2" in done.stderr
    assert "unmade" not in site.run("qstat", "-Q").stdout
