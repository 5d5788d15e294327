"""What hooks on the nodes put into `resources_used`, as status and the accounting show it."""

import pytest

from pbspy.model.values import parse_size
from pbspy.server.core.site import definitions
from tests.server.sim import ROOT, changes


@pytest.mark.parametrize(
    ("kind", "values", "shown", "recorded"),
    [
        ("string", ['{"a":1}'], """'{"a": 1}'""", """'{"a": 1}'"""),
        ("string", ['{"a":1}', '{"a":2,"b":2}'], """'{"a": 1, "b": 2}'""", """'{"a": 1, "b": 2}'"""),
        ("string", ["{plain"], "{plain", "{plain"),
        ("string", ['{"a":1}', "plain"], None, None),
        ("string_array", [('"a,b"', '"c"'), ("d",)], '"a,b","c"', '"a,b","c"'),
        ("string_array", [('"a user=root"',)], '"a user=root"', """'"a user=root"'"""),
        ("size", [parse_size("1000"), parse_size("1000")], "2kb", "2kb"),
    ],
)
def test_the_nodes_values_are_combined(site, kind, values, shown, recorded):
    site.apply(definitions.create_resource, ROOT, "foo", changes(f"type={kind}"))
    job = site.submit("Resource_List.select=2:ncpus=1")
    site.start(job)
    for mom, value in reversed(list(zip(site.moms, values, strict=False))):
        site.use(job, mom, extra={"foo": value})
    assert site.shown(job).get("resources_used.foo") == shown
    site.exit(job)
    [text] = [entry.text for entry in site.entries if entry.kind == "E"]
    assert f" resources_used.foo={recorded} " in text if recorded else "resources_used.foo" not in text


def test_a_hooks_figure_replaces_that_of_its_own_node(site):
    job = site.submit("Resource_List.select=2:ncpus=1")
    site.start(job)
    site.use(job, "n1", cput=50, overrides={"cput": 3, "vmem": parse_size("9gb")})
    site.use(job, "n2", cput=7, overrides={"vmem": parse_size("1gb")})
    site.exit(job)
    [record] = site.accounting("E", job)
    assert (record["resources_used.cput"], record["resources_used.vmem"]) == ("00:00:10", "10gb")
