"""A long message is decoded as a short one is, while others have their turns."""

import asyncio

import msgspec
import pytest

from pbspy.link.decoding import PORTION_BYTES, decode_in_portions
from pbspy.model import orders
from pbspy.model.chunks import Share
from pbspy.model.job import Job
from pbspy.model.run import Phase, Run, Seat
from pbspy.model.values import Size

CHUNKS = 8000


def long_start():
    units = ["kb"] * (CHUNKS // 2) + ["mb"] * (CHUNKS // 2)
    placement = tuple((Share("n1", {"mem": Size(1 << 20, unit)}),) for unit in units)
    seats = tuple(Seat("n1", "n1", slot, 0, 1, 1) for slot in range(CHUNKS))
    job = Job(id="1.head", number=1, run=Run(1, 0, placement, seats, {"n1": Phase.ORDERED}))
    return orders.Start(job, b"#" * 2 * PORTION_BYTES, {}, 10)


def decoded(message):
    return asyncio.run(decode_in_portions(msgspec.msgpack.encode(message), orders.Order))


def test_nothing_changes_and_equal_chunks_are_shared():
    start = decoded(long_start())
    assert start == long_start()
    assert msgspec.msgpack.encode(start) == msgspec.msgpack.encode(long_start())
    assert len(set(map(id, start.job.run.placement))) == 2


def test_the_loop_turns_meanwhile():
    async def count_turns():
        work = asyncio.create_task(decode_in_portions(msgspec.msgpack.encode(long_start()), orders.Order))
        turns = 0
        while not work.done():
            turns += 1
            await asyncio.sleep(0)
        return turns

    assert asyncio.run(count_turns()) > 5


def test_a_later_releases_field_is_passed_over():
    plain = msgspec.to_builtins(long_start(), builtin_types=(bytes,))
    plain["job"]["run"]["news"] = [1] * PORTION_BYTES
    assert decoded(plain) == long_start()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda plain: plain.update(type="Unheard"),
        lambda plain: plain.update(type=7),
        lambda plain: plain.pop("type"),
        lambda plain: plain["job"]["run"].pop("attempt"),
        lambda plain: plain["job"].update(run=[0] * 2 * PORTION_BYTES),
        lambda plain: plain["job"]["run"].update(seats="x" * 2 * PORTION_BYTES),
        lambda plain: plain["job"]["run"]["seats"][-1].update(slot="last"),
    ],
)
def test_a_malformed_one_is_refused(spoil):
    plain = msgspec.to_builtins(long_start(), builtin_types=(bytes,))
    spoil(plain)
    with pytest.raises(msgspec.DecodeError):
        decoded(plain)
