"""The server and its clients agree on what each named call takes."""

from typing import get_args

import msgspec
import pytest

from pbspy.ifl.calls import admin, insight, reboots, submission, web, why
from pbspy.ifl.calls.named import NamedCall
from pbspy.server.requests.calls import SERVED
from pbspy.server.requests.serving import JsonPayload

CALLS = {served.call.name: served for served in SERVED}
WITH_JSON = sorted(name for name, served in CALLS.items() if isinstance(served.read, JsonPayload))


def test_the_server_serves_exactly_the_calls_that_clients_know():
    known = [
        each
        for module in (admin, insight, reboots, submission, web, why)
        for each in vars(module).values()
        if isinstance(each, NamedCall)
    ]
    assert {call.name: call for call in known} == {name: served.call for name, served in CALLS.items()}


@pytest.mark.parametrize("name", WITH_JSON)
def test_the_server_takes_the_keys_that_a_client_may_send_and_needs_no_more_than_it_must(name):
    sent = get_args(CALLS[name].call.__orig_class__)[0]
    taken = CALLS[name].read.shape
    if taken == sent:
        return
    fields = msgspec.structs.fields(taken)
    assert {field.name for field in fields} == set(getattr(sent, "__annotations__", ()))
    assert {field.name for field in fields if field.required} <= getattr(sent, "__required_keys__", set())
