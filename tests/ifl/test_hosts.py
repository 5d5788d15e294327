"""Which names mean the same host."""

import pytest

from pbspy.ifl.hosts import same_host, short_name


@pytest.mark.parametrize("name", ["n1", "N1", "n1.lab", "n1.lab.example.org"])
def test_a_name_may_lack_its_domain(name):
    assert same_host(name, "n1.Lab.example.org") and same_host("n1.Lab.example.org", name)
    assert short_name(name) == "n1"


@pytest.mark.parametrize("name", ["", "n", "n10", "n1.la", "n1.other.example.org"])
def test_another_name_or_domain_is_another_host(name):
    assert not same_host(name, "n1.lab.example.org")
