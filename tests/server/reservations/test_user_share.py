"""What one user's reservations may have in all."""

import pytest

from pbspy.server.core.reservations import caps
from tests.server.reservations.scheduled import HOUR
from tests.server.sim import BOB, ROOT, refusal

TWICE = {"rule": "FREQ=HOURLY;COUNT=2", "zone": "UTC"}


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ({"MAX_RESERVATIONS": 2}, "2 reservations"),
        ({"MAX_CHUNKS": 2}, "2 reserved chunks"),
        ({"MAX_OCCURRENCES": 4}, "4 occurrences to come"),
        ({"CROWDED_OCCURRENCES": 5, "MAX_OCCURRENCES_IF_CROWDED": 4}, "4 occurrences to come, if the server"),
    ],
)
def test_a_users_share_binds_only_that_user_until_she_deletes_one(site, monkeypatch, limits, words):
    for name, most in limits.items():
        monkeypatch.setattr(caps, name, most)
    terms = {"start": HOUR, "duration": 600, "select": "1:ncpus=1", **TWICE}
    first, _ = site.reserve(**terms), site.reserve(**terms)
    assert f"A user may have at most {words}" in refusal(site.reserve, **terms).text

    assert all(site.exists(site.reserve(by=caller, **terms)) for caller in (BOB, ROOT, ROOT, ROOT))
    site.rdel(first)
    assert site.exists(site.reserve(**terms))
