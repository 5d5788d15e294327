import random

import pytest

from pbspy import framing

BODIES = [b"", b"a", b"two words", "".join(map(chr, range(11, 256))).encode() * 13]


def in_random_pieces(data, seed):
    cuts = sorted(random.Random(seed).choices(range(len(data)), k=40))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def test_the_layouts_are_those_of_the_first_release():
    assert framing.line(b"{}") == b"{}\n"
    assert framing.sized(b"abc") == b"\0\0\0\3abc"
    assert framing.tagged(framing.DATA, b"") == b"d\0\0"
    assert framing.tagged(framing.ERRORS, b"no") == b"e\0\2no"
    assert framing.tagged(framing.STATUS, framing.STATUS_BODY.pack(-1, True)) == b"x\0\5\xff\xff\xff\xff\1"
    assert framing.tagged(framing.WINDOW, framing.WINDOW_BODY.pack(1, 2, 3, 4)) == b"w\0\x08\0\1\0\2\0\3\0\4"


@pytest.mark.parametrize("seed", range(5))
def test_messages_come_out_whole_wherever_the_stream_is_cut(seed):
    bodies = random.Random(seed).choices(BODIES, k=12)
    received, lines, sized, tagged = bytearray(), [], [], []
    for piece in in_random_pieces(b"".join(map(framing.line, bodies)), seed):
        lines += map(str.encode, framing.take_lines(received, piece))
    for piece in in_random_pieces(b"".join(map(framing.sized, bodies)), seed):
        received += piece
        while (body := framing.take_sized(received, 1 << 20)) is not None:
            sized.append(body)
    for piece in in_random_pieces(b"".join(framing.tagged(b"d", body) for body in bodies), seed):
        received += piece
        tagged += [body for _, body in framing.take_tagged(received)]
    assert lines == sized == tagged == bodies
    assert not received


def test_long_data_goes_in_several_tagged_frames_and_no_data_in_none():
    frames = framing.take_tagged(bytearray(framing.tagged_in_parts(b"d", bytes(2 * framing.BUFFER + 1))))
    assert [len(body) for _, body in frames] == [framing.BUFFER, framing.BUFFER, 1]
    assert framing.tagged_in_parts(b"d", b"") == b""


def test_a_frame_that_is_too_long_is_refused_before_its_body_comes():
    assert framing.take_sized(bytearray(b"\0\0\0\x10"), 16) is None
    with pytest.raises(framing.FrameTooLong, match="17 bytes"):
        framing.take_sized(bytearray(b"\0\0\0\x11"), 16)
