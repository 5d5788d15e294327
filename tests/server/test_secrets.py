"""Every attribute that a table marks as secret, in every place that a job or a reservation can get to."""

import msgspec
import pytest

from pbspy.hooks.messages.calls import HookVerdict
from pbspy.hooks.messages.outcome import summary
from pbspy.ifl import errors, protocol
from pbspy.model.hook import Read
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.reservation_attributes import TERMS
from pbspy.server.core.site import definitions
from pbspy.server.hooking.reads import Reads
from pbspy.server.peers.scheduler_link import bare
from pbspy.server.requests.insight.history import row_of
from pbspy.server.requests.web import jobs as web_jobs
from pbspy.server.status.reservation_view import reservation_view
from pbspy.server.status.selection import tests_of as selection
from tests.server.reservations.scheduled import HOUR, Site
from tests.server.sim import ALICE, BOB, ROOT, changes, refusal

PASSWORD = "A=hunter2"
OF_JOBS = [each.name for each in JOB_ATTRIBUTES.attributes if each.secret]


def tells(thing):
    return b"hunter2" in msgspec.msgpack.encode(thing)


def test_variables_and_both_kinds_of_arguments_are_secret():
    assert {"Variable_List", "argument_list", "Submit_arguments"} <= set(OF_JOBS)


@pytest.mark.parametrize("name", OF_JOBS)
def test_only_the_owner_the_staff_and_its_own_nodes_get_a_jobs_secret(site, name):
    job_id = site.submit(f"{name}={PASSWORD}")
    site.alter(job_id, f"{name.lower()}={PASSWORD}", "Priority=1")
    site.start(job_id, "n1")
    job, reads = site.job(job_id), Reads(site.state)

    def selects(caller):
        [test] = selection(site.state, caller, [(name, "", PASSWORD, protocol.OP_EQ)])
        return test(job)

    assert tells(site.shown(job_id, ALICE)) and tells(site.shown(job_id, ROOT)) and selects(ALICE)
    assert tells(reads.answer(Read("job", job_id, as_text=True), "n1"))
    assert not selects(BOB)
    for thing in (
        site.shown(job_id, BOB),
        reads.answer(Read("job", job_id, as_text=True), "n2"),
        reads.answer(Read("job")),
        [entry.text for entry in site.entries],
        list(summary(HookVerdict(changes=tuple(changes(f"{name}={PASSWORD}"))), HookVerdict())),
        bare(job),
        row_of(job),
        web_jobs.summary(site.state, job),
    ):
        assert not tells(thing)


def test_of_a_jobs_variables_others_see_only_where_it_was_submitted(site):
    job_id = site.submit(rf"Variable_List={PASSWORD},PBS_O_WORKDIR=/a\,b,PBS_O_PATH=/hunter2")
    assert site.shown(job_id, BOB)["Variable_List"] == r"PBS_O_WORKDIR=/a\,b,PBS_O_HOST=head"


@pytest.mark.parametrize("name", [each.name for each in TERMS.attributes if each.secret])
def test_only_the_owner_and_the_staff_get_a_reservations_secret(name):
    site = Site()
    reservation = site.state.reservations[site.reserve(start=HOUR, duration=HOUR, **{name: PASSWORD})]

    shown = [tells(reservation_view(site.state, caller).show(reservation)) for caller in (ALICE, ROOT, BOB)]
    assert shown == [True, True, False]
    assert not tells(Reads(site.state).answer(Read("reservation"), "n1"))
    assert not tells([entry.text for entry in site.entries])


def test_a_hidden_resource_cannot_be_selected_on_in_another_letter_case(site):
    site.apply(definitions.create_resource, ROOT, "cost", changes("type=long", "flag=i"))
    criteria = [("Resource_List", "COST", "5", protocol.OP_GT)]
    assert refusal(selection, site.state, BOB, criteria).code == errors.UNAUTHORIZED
