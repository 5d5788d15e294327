"""What qmgr's directives do to the server, queues and nodes, and PBS's words for those that are refused."""

import pytest

from pbspy.ifl import errors
from pbspy.model.attributes import ADD, REMOVE, SET, UNSET
from pbspy.server.core.reservations import submit as reservations
from pbspy.server.core.site import definitions, manage, nodes
from pbspy.server.status import site_view
from tests.server.sim import ROOT, changes, refusal

OPERATORS = {"=": SET, "+=": ADD, "-=": REMOVE}


def directive(site, text):
    """For workq, such as "comment += more"."""
    name, operator, value = text.split(" ", 2)
    site.apply(manage.set_queue, ROOT, "workq", [(*name.partition(".")[::2], value, OPERATORS[operator])])


def shown(site, name):
    view = site_view.queue_view(site.state, ROOT, changes(name))
    return "".join(value for _, _, value, _ in view.show(site.state.queues["workq"]))


@pytest.mark.parametrize(
    ("directives", "result"),
    [
        (["comment += red", "comment += dish"], "reddish"),
        (["comment = reddish", "comment -= d"], "reish"),
        (["comment = red", "comment -= red"], ""),
        (["resources_default.site = a", "resources_default.site += b"], "ab"),
        (["resources_default.site -= a"], ""),
        (["from_route_only += true", "from_route_only += false"], "True"),
        (["from_route_only = true", "from_route_only -= false"], "True"),
        (["from_route_only = true", "from_route_only -= true"], "False"),
        (["acl_users = +nobody,alice@*,alice@head", "acl_users += -bob"], "alice@head,alice@*,-bob,+nobody"),
        (["acl_hosts = *,*.org,a.org,-b.org"], "-b.org,a.org,*.org,*"),
        (["max_run = [u:ann=1],[p:red=3]", "max_run += [o:PBS_ALL=9]"], "[o:PBS_ALL=9],[p:red=3],[u:ann=1]"),
    ],
)
def test_operators_and_the_order_of_entries(site, directives, result):
    for each in directives:
        directive(site, each)
    assert shown(site, directives[0].split()[0]) == result


@pytest.mark.parametrize(
    ("text", "code", "ending"),
    [
        ("queue_type += route", errors.BAD_VALUE, "value"),
        ("resources_max.place = word", errors.BAD_VALUE, " resources_max.place"),
        ("resources_min.select = -1", errors.BAD_VALUE, " resources_min.select"),
        ("resources_default.nodes = -1", errors.BAD_VALUE, " resources_default.nodes"),
        ("resources_default.preempt_targets = 7", errors.BAD_VALUE, " resources_default.preempt_targets"),
        ("default_chunk.walltime = 60", errors.NOT_A_JOB_RESOURCE, ": walltime"),
        ("max_run_res.arch = [o:PBS_ALL=linux]", errors.NOT_A_JOB_RESOURCE, " max_run_res.arch"),
        ("node_group_key = ncpus", errors.NOT_A_STRING_RESOURCE, "array_of_strings"),
        ("resources_default.nodes -= -1", errors.BAD_VALUE, " resources_default.nodes"),
        ("resources_assigned.mem = 1gb", errors.READ_ONLY, " resources_assigned.mem"),
        ("route_destinations = workq", errors.WRONG_QUEUE_TYPE, "with attribute route_destinations"),
    ],
)
def test_refusals_for_a_queue(site, text, code, ending):
    error = refusal(directive, site, text)
    assert error.code == code
    assert error.text.endswith(ending)


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ("operators=alice", errors.BAD_HOST),
        ("node_group_key=a:b", errors.UNKNOWN_RESOURCE),
        ("rpp_max_pkt_check=0", errors.BAD_VALUE),
        ("resend_term_delay=1801", errors.BAD_VALUE),
        ("pbs_license_min=-1", errors.BAD_LICENSE_MIN),
        ("pbs_license_max=-1", errors.BAD_LICENSE_MAX),
        ("pbs_license_linger_time=0", errors.BAD_LICENSE_LINGER),
    ],
)
def test_refusals_for_the_server(site, setting, code):
    assert refusal(site.set_server, setting).code == code


def test_an_enabled_queue_may_become_a_route_before_it_has_destinations(site):
    site.add_queue("long")
    directive(site, "queue_type = route")
    job = site.submit()
    assert "no route_destinations" in site.job(job).comment
    assert refusal(directive, site, "enabled = true").code == errors.QUEUE_INCOMPLETE
    directive(site, "route_destinations = long")
    site.advance(60)
    assert site.job(job).queue == "long"
    assert site.job(job).comment is None


def test_a_queue_cannot_lose_its_type(site):
    unset = [("queue_type", "", "", UNSET)]
    assert refusal(site.apply, manage.set_queue, ROOT, "workq", unset).code == errors.QUEUE_NEEDS_TYPE


def test_a_default_queue_that_is_made_again_is_still_the_default(site):
    site.apply(manage.delete_queue, ROOT, "workq")
    assert refusal(site.submit).code == errors.NO_DEFAULT_QUEUE
    site.add_queue("workq")
    assert site.job(site.submit()).queue == "workq"


def test_a_busy_resource_says_where_it_is_set(site):
    site.apply(definitions.create_resource, ROOT, "seats", changes("type=long"))
    change = definitions.set_resource, ROOT, "seats", changes("type=size")
    site.set_server("resources_max.seats=1")
    assert refusal(site.apply, *change).text == "Resource busy on server"
    directive(site, "resources_max.seats = 1")
    assert refusal(site.apply, *change).text == "Resource busy on queue"


@pytest.mark.parametrize(
    ("flags", "words"), [("n", "flag 'n' without 'h'"), ("f", "flag 'f' without 'h'"), ("nh", "type string")]
)
def test_the_first_contradiction_in_a_resource_is_named(site, flags, words):
    settings = changes("type=string", f"flag={flags}")
    assert words in refusal(site.apply, definitions.create_resource, ROOT, "colour", settings).text


@pytest.mark.parametrize(
    "setting", ["Resource_List.pcap_node=-1", "Resource_List.min_walltime=", "Resource_List.place=word"]
)
def test_a_bad_value_is_refused_as_such_in_a_job_too(site, setting):
    assert refusal(site.submit, setting).code == errors.BAD_VALUE


def test_a_reservation_takes_the_servers_defaults_and_is_not_packed(site):
    site.set_server("resources_default.arch=linux")
    for asked in {}, {"ncpus": 1}:
        resources = reservations.settle(site.state, asked)[0].resources
        assert (resources["select"], resources["place"]) == ("1:arch=linux:ncpus=1", "free")


@pytest.mark.parametrize("op", [SET, REMOVE])
def test_a_nodes_vnode_is_always_its_name(site, op):
    change = [("resources_available", "vnode", "other", op)]
    assert refusal(site.apply, nodes.set_nodes, ROOT, "n1", change).code == errors.READ_ONLY
