"""The first message in each direction of a link has one more field, `software`, which names its sender's.

A message of its own would not do: 0.1.0 drops a field that it does not know, but hangs up at a message.
"""

import msgspec

from pbspy.model.record import Record
from pbspy.model.software import THIS_SOFTWARE, Software


class Envelope(Record, frozen=True):
    """What can be read of a message of any release."""

    type: str
    software: Software = Software()


read_envelope = msgspec.msgpack.Decoder(Envelope).decode


def with_introduction(body: bytes) -> bytes:
    fields = msgspec.msgpack.decode(body, type=dict[str, msgspec.Raw])
    return msgspec.msgpack.encode({**fields, "software": THIS_SOFTWARE})
