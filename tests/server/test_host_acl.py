"""A token is admitted exactly when the caller to whom it was issued would be."""

import pytest

from pbspy.ifl import PbsError, errors
from pbspy.model.attributes import Role
from pbspy.server.core.access import Caller, require_host
from pbspy.server.core.site import tokens
from tests.server.sim import Site


def outcome(check, *arguments):
    try:
        check(*arguments)
    except PbsError as error:
        return error.code
    return 0


@pytest.mark.parametrize(
    ("host", "moms", "code"),
    [
        ("head", False, 0),
        ("login", False, 0),
        ("n1", False, errors.BAD_HOST),
        ("n1", True, 0),
        ("n1.example.org", True, 0),
        ("elsewhere", True, errors.BAD_HOST),
    ],
)
def test_the_host_acl_is_the_same_for_commands_and_tokens(host, moms, code):
    site = Site()
    token = site.apply(tokens.issue, Caller("alice", host, Role.USER), "id", "secret", 600, "")
    site.set_server("acl_hosts=login", "acl_host_enable=true", f"acl_host_moms_enable={moms}")
    assert outcome(require_host, site.state, host) == code
    assert outcome(tokens.bearer_of, site.state, token, site.now) == code
