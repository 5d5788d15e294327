"""Denying device files under cgroup v2, which has no list for that: an eBPF program judges each `open`.

The program is given three 32-bit words: the kind of access and of device, the major and the minor number.
It returns 1 to allow. `linux/bpf.h` has these layouts.
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Sequence

from pbspy import linux
from pbspy.mom.supervisor.plan import Device

_BPF_CALL = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "loongarch64": 280, "ppc64le": 361, "s390x": 351}
_PROG_LOAD = 5
_PROG_ATTACH = 8
_PROG_TYPE_CGROUP_DEVICE = 15
_ATTACH_CGROUP_DEVICE = 6
_CHARACTER_DEVICE = 2

_LOAD_WORD = 0x61
_AND = 0x57
_MOVE = 0xB7
_SKIP_IF_EQUAL = 0x15
_SKIP_UNLESS_EQUAL = 0x55
_EXIT = 0x95
_RESULT, _REQUEST, _KIND, _MAJOR, _MINOR = range(5)  # registers
_INSTRUCTION = struct.Struct("=BBhi")


def _instruction(code: int, target: int = 0, *, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    registers = source << 4 | target if sys.byteorder == "little" else target << 4 | source
    return _INSTRUCTION.pack(code, registers, offset, value)


def program(denied: Sequence[Device]) -> bytes:
    """It allows every device but these character devices."""
    allow = [_instruction(_MOVE, _RESULT, value=1), _instruction(_EXIT)]
    deny = [_instruction(_MOVE, _RESULT, value=0), _instruction(_EXIT)]
    steps = [
        _instruction(_LOAD_WORD, _KIND, source=_REQUEST, offset=0),
        _instruction(_AND, _KIND, value=0xFFFF),
        _instruction(_LOAD_WORD, _MAJOR, source=_REQUEST, offset=4),
        _instruction(_LOAD_WORD, _MINOR, source=_REQUEST, offset=8),
        _instruction(_SKIP_IF_EQUAL, _KIND, offset=len(allow), value=_CHARACTER_DEVICE),
        *allow,
    ]
    for major, minor in denied:
        steps += [
            _instruction(_SKIP_UNLESS_EQUAL, _MAJOR, offset=1 + len(deny), value=major),
            _instruction(_SKIP_UNLESS_EQUAL, _MINOR, offset=len(deny), value=minor),
            *deny,
        ]
    return b"".join(steps + allow)


def attach(folder: str, denied: Sequence[Device]) -> None:
    """It replaces the group's earlier program, and lasts as long as the group."""
    code = program(denied)
    instructions = ctypes.create_string_buffer(code)
    licence = ctypes.create_string_buffer(b"")  # only the kernel's helpers ask for one
    addresses = ctypes.addressof(instructions), ctypes.addressof(licence)
    count = len(code) // _INSTRUCTION.size
    with open(_bpf(_PROG_LOAD, struct.pack("=IIQQ", _PROG_TYPE_CGROUP_DEVICE, count, *addresses))) as loaded:
        group = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _bpf(_PROG_ATTACH, struct.pack("=IIII", group, loaded.fileno(), _ATTACH_CGROUP_DEVICE, 0))
        finally:
            os.close(group)


def _bpf(command: int, attributes: bytes) -> int:
    machine = os.uname().machine
    if machine not in _BPF_CALL:
        raise OSError(errno.ENOSYS, f"pbspy does not know the bpf call of {machine}")
    return linux.call("syscall", _BPF_CALL[machine], command, attributes, len(attributes))
