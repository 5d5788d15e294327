"""Finding GPUs, missing them, and the program that denies them."""

import random
import struct

import pytest

from pbspy.mom.containment import gpu_listings
from pbspy.mom.containment.gpu_watch import GpuWatch
from pbspy.mom.supervisor import device_filter
from tests.support.gpus import MIG_MINORS, amd_files, nvidia_smi, pci_address

FIRST, SECOND = "GPU-00000000-aaaa", "GPU-00000001-aaaa"


class Node:
    def __init__(self, root):
        self.root = root
        self.restart()

    def restart(self):
        self.watch = GpuWatch(self.root / "gpu_count", self.root)

    def put(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
            (self.root / name).chmod(0o755)

    def look(self, tool=None, named=None):
        if tool:
            self.put({"nvidia-smi": tool})
        self.watch.look()
        return self.watch.stock(named)


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    return Node(tmp_path)


def names(stock):
    return [gpu.name for gpu in stock.offered]


def test_cards_and_mig_instances_are_found_with_their_files(node):
    device = f"sys/bus/pci/devices/{pci_address(2)}"
    node.put({"proc/driver/nvidia-caps/mig-minors": MIG_MINORS, f"{device}/numa_node": "1\n"})
    node.put({f"{device}/drm/renderD130/dev": "", f"sys/bus/pci/devices/{pci_address(0)}/numa_node": "-1\n"})
    whole, one, other = node.look(nvidia_smi({2: None, 0: [1, 5], 1: []})).offered
    assert (whole.numa, whole.files) == (1, ("/dev/nvidia2", "/dev/dri/renderD130"))
    caps = "/dev/nvidia-caps/nvidia-cap"
    assert (one.name, one.numa, one.files) == (
        "MIG-00000001-bbbb",
        None,
        ("/dev/nvidia0", f"{caps}12", f"{caps}13"),
    )
    assert other.files == ("/dev/nvidia0", f"{caps}48", f"{caps}49")
    # A card in MIG mode that has no instance is of no use, and is still denied.
    assert node.watch.known[-1].files == ("/dev/nvidia1",)
    told = gpu_listings.variables([whole, other], node.watch.present, fenced=True)
    assert told == {"CUDA_VISIBLE_DEVICES": "GPU-00000002-aaaa,MIG-00000005-bbbb"}


def test_amd_gpus_go_by_uuid_or_by_the_number_that_a_job_sees(node):
    node.put(amd_files([0xABC, 0, 7, 7]))
    gpus = node.look("#!/bin/sh\necho no driver; exit 9\n").offered
    assert [gpu.name for gpu in gpus] == ["GPU-0000000000000abc", "renderD129", "renderD130", "renderD131"]
    assert (gpus[1].numa, gpus[1].files) == (1, ("/dev/dri/renderD129", "/dev/dri/card1"))
    for given, fenced, told in [
        (gpus[:1], False, "GPU-0000000000000abc"),
        (gpus[2:], False, "2,3"),
        (gpus[2:], True, "0,1"),
        ((), False, ""),
    ]:
        assert gpu_listings.variables(given, gpus, fenced=fenced) == {"ROCR_VISIBLE_DEVICES": told}


def test_the_processors_graphics_never_stand_in_for_nvidias_cards(node):
    node.put(amd_files([1]))
    assert names(node.look(nvidia_smi({0: None}))) == [FIRST]
    node.restart()
    assert node.look("#!/bin/sh\necho no driver; exit 9\n") == ((), "nvidia-smi fails: no driver")


def test_a_loss_is_noticed_also_after_a_restart_until_the_admin_accepts_it(node):
    assert names(node.look(nvidia_smi({0: None, 1: None}))) == [FIRST, SECOND]
    assert node.look(nvidia_smi({0: None})).fault.startswith("only 1 of its 2 GPUs are found")
    assert len(node.watch.known) == 2  # so that it stays fenced
    node.restart()
    assert node.look().offered == ()
    (node.root / "gpu_count").unlink()
    assert names(node.look()) == [FIRST]
    (node.root / "nvidia-smi").unlink()
    assert node.look().fault.startswith("only 0 of its 1 GPUs")


def test_gpus_return_when_the_tool_works_again(node):
    node.look(nvidia_smi({0: None}))
    (node.root / "nvidia-smi").chmod(0o644)
    assert node.look().fault == "nvidia-smi cannot be run: Permission denied"
    assert names(node.look(nvidia_smi({0: None}))) == [FIRST]


def test_dividing_a_card_anew_is_no_loss(node):
    assert len(node.look(nvidia_smi({0: [1, 2, 3]})).offered) == 3
    assert names(node.look(nvidia_smi({0: None}))) == [FIRST]


def test_the_gpus_that_are_named_serve_while_another_is_lost(node):
    assert names(node.look(named=("GPU-1111", "0"))) == ["GPU-1111", "0"]
    node.look(nvidia_smi({0: None, 1: None}))
    broken = nvidia_smi({1: None}) + "echo Unable to determine the device handle for gpu 0; exit 255\n"
    assert node.look(broken).fault == "nvidia-smi fails: Unable to determine the device handle for gpu 0"
    assert names(node.look(named=("GPU-00000001", SECOND))) == [SECOND]
    assert (
        node.look(nvidia_smi({1: None}), named=(FIRST,)).fault == f"{FIRST}, which $gpus names, is not found"
    )


def verdict(program, request):
    """What the kernel would make of it."""
    steps, registers, at = list(struct.iter_unpack("<BBhi", program)), {}, 0
    while True:
        code, both, offset, value = steps[at]
        target, at = both & 15, at + 1
        if code == 0x95:
            return registers[0]
        if code == 0x61:
            assert both >> 4 == 1
            registers[target] = request[offset // 4]
        elif code in (0x15, 0x55):
            at += offset if (registers[target] == value) == (code == 0x15) else 0
        else:
            registers[target] = {0xB7: value, 0x57: registers.get(target, 0) & value}[code]


def test_the_program_denies_just_the_character_devices_that_it_is_given():
    chance = random.Random(1)
    devices = [(major, minor) for major in (1, 195, 226) for minor in (0, 1, 195, 4000)]
    for _ in range(50):
        denied = chance.sample(devices, chance.randint(0, 8))
        program = device_filter.program(denied)
        for device in devices:
            access = chance.randint(1, 7) << 16
            assert verdict(program, (access | 2, *device)) == (device not in denied)
            assert verdict(program, (access | 1, *device)) == 1
