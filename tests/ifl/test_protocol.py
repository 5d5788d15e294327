"""The codec against packets recorded between OpenPBS's commands and its server."""

import json
import re
from pathlib import Path

import pytest

from pbspy.ifl import PbsError, dis, errors, protocol

RECORDED = [json.loads(line) for line in Path(__file__).with_name("recorded.jsonl").read_text().splitlines()]
HEADER = ("protocol", "version", "type", "user", "request", "extension")


def recorded(key):
    cases = [case for case in RECORDED if case["decoded"].get(key, "unknown") != "unknown"]
    return [pytest.param(bytes.fromhex(c["hex"]), c["decoded"], id=str(c["decoded"][key])) for c in cases]


def plain(field):
    if isinstance(field, list):
        return [plain(item) for item in field]
    if isinstance(field, dict) and "op" in field:
        return field["name"], field.get("resource", ""), field["value"], field["op"]
    if isinstance(field, dict):
        return tuple(plain(item) for item in field.values())
    return field.decode() if isinstance(field, bytes) else field


def without_kind(packet):
    return packet[:6] + packet[7:]


@pytest.mark.parametrize(("packet", "fields"), recorded("request"))
def test_a_recorded_request_is_read_and_written_again(packet, fields):
    assert protocol.read_header(packet)[1] == len(packet) - protocol.HEADER_SIZE
    request = protocol.decode_request(packet[protocol.HEADER_SIZE :])

    assert request.type == getattr(protocol, re.sub("(?<=.)(?=[A-Z])", "_", fields["request"]).upper())
    assert (request.user, request.extension) == (fields["user"], fields.get("extension") or "")
    assert plain(list(request.body)) == [plain(value) for key, value in fields.items() if key not in HEADER]
    again = protocol.encode_request(request.type, request.user, request.body, request.extension)
    assert without_kind(again) == without_kind(packet)


@pytest.mark.parametrize(("packet", "fields"), recorded("reply"))
def test_a_recorded_reply_is_read_and_written_again(packet, fields):
    reply = protocol.decode_reply(packet[protocol.HEADER_SIZE :])
    body = None if fields["reply"] == "None" else plain(list(fields.values())[-1])
    assert (reply.code, reply.choice, reply.more) == (fields["code"], fields["choice"], fields["more"])
    assert reply.body == body

    write = getattr(protocol, f"reply_{fields['reply'].lower()}")
    options = {key: fields[key] for key in ("code", "more") if fields[key]}
    again = write(**options) if body is None else write(body, **options)
    assert vars_of(protocol.decode_reply(again[protocol.HEADER_SIZE :])) == vars_of(reply)
    if fields["reply"] != "Status":  # There OpenPBS sometimes overstates an attribute's size.
        assert without_kind(again) == without_kind(packet)


def vars_of(reply):
    return reply.code, reply.aux, reply.choice, reply.more, reply.body


@pytest.mark.parametrize(("packet", "fields"), recorded("exit_status"))
def test_a_recorded_block_notice(packet, fields):
    notice = fields["id"], fields["message"], fields["exit_status"]
    assert protocol.decode_block_notice(packet[protocol.HEADER_SIZE :]) == notice
    assert without_kind(protocol.block_notice(*notice)) == without_kind(packet)


@pytest.mark.parametrize(
    ("payload", "code"),
    [
        (b"+2+3+0+1a+0", errors.BAD_DIS),
        (b"+1+2+0+1a+0", errors.BAD_DIS),
        (b"+2+2+5+1a", errors.BAD_DIS),
        (b"GET / HTTP/1.1", errors.BAD_DIS),
        (b"+2+2" + dis.integer(200) + b"+1a+0", errors.UNKNOWN_REQUEST),
    ],
)
def test_an_unreadable_request_gets_pbs_code(payload, code):
    with pytest.raises(PbsError) as refusal:
        protocol.decode_request(payload)
    assert refusal.value.code == code


def test_a_packet_needs_its_magic():
    with pytest.raises(dis.DisError):
        protocol.read_header(b"GET / HTTP/")


@pytest.mark.parametrize("items", [[], [("Resource_List", "ncpus", "4", 0), ("Job_Name", "", "é\udcff", 10)]])
def test_a_submission_in_one_request_is_read_back(items):
    body = 2**55, "workq", items, b"\0script"
    packet = protocol.encode_request(protocol.SUBMIT_JOB, "ann", body)
    assert protocol.decode_request(packet[protocol.HEADER_SIZE :]).body == body


def test_a_value_cannot_smuggle_in_another_attribute():
    items = [("Resource_List", "arch", "x\0" + "0\0Priority\0\0" + "9", 0)]
    with pytest.raises(PbsError, match=r"Illegal attribute or resource value Resource_List\.arch"):
        protocol.encode_request(protocol.SUBMIT_JOB, "ann", (1, "", items, b""))


@pytest.mark.parametrize("cells", ["a", "a||v|", "a||v|0", "a||v|-1|", "a||v|x|", "a||v|0|b|"])
def test_a_malformed_flat_list_is_refused(cells):
    flat = dis.string(cells.replace("|", "\0"))
    with pytest.raises(PbsError) as refusal:
        protocol.decode_request(b"+2+24+1001+3ann+1+0%b+0+0" % flat)
    assert (refusal.value.code, refusal.value.hint) == (errors.BAD_DIS, "not a flat attribute list")
