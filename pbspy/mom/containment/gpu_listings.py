"""Reading what NVIDIA's and AMD's drivers say of their GPUs, and what a job is told of its own."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

CUDA_VARIABLE = "CUDA_VISIBLE_DEVICES"
ROCR_VARIABLE = "ROCR_VISIBLE_DEVICES"
UUID_PREFIXES = ("GPU-", "MIG-")
_SHORTEST_UUID = len("GPU-12345678")
_UUID = re.compile(r"(?:^|UUID: )((?:GPU|MIG)-[-\w/]+)", re.MULTILINE)


class Gpu(NamedTuple):
    """One of a node's `ngpus`: a card, or a MIG instance."""

    name: str  # its UUID if it has one, because drivers and runtimes do not number them alike
    card: str
    vendor: Literal["nvidia", "amd"] = "nvidia"
    numa: int | None = None
    files: tuple[str, ...] = ()  # the device files that it needs and not every job does, if they are known
    offered: bool = True  # a card in MIG mode is used only through its instances

    def goes_by(self, name: str) -> bool:
        """CUDA also takes the beginning of a UUID."""
        return name == self.name or (len(name) >= _SHORTEST_UUID and self.name.startswith(name))


def from_nvidia_list(text: str) -> list[Gpu]:
    """`nvidia-smi -L`, in which a card's instances follow it."""
    gpus: list[Gpu] = []
    for name in _UUID.findall(text):
        if name.startswith("GPU-"):
            gpus.append(Gpu(name, name))
        elif gpus:
            gpus.append(Gpu(name, gpus[-1].card))
    divided = {gpu.card for gpu in gpus if gpu.name != gpu.card}
    return [gpu._replace(offered=gpu.name not in divided) for gpu in gpus]


def with_nvidia_details(gpus: Sequence[Gpu], report: str, root: Path) -> list[Gpu]:
    """`report` is from `nvidia-smi -q -x`. A GPU that it does not describe stays as it is."""
    try:
        cards = {card.findtext("uuid"): card for card in ElementTree.fromstring(report).iterfind("gpu")}
    except ElementTree.ParseError:
        return list(gpus)
    lines = _text(root / "proc/driver/nvidia-caps/mig-minors").splitlines()
    capabilities = dict(words for line in lines if len(words := line.split()) == 2)
    detailed = []
    for gpu in gpus:
        card = cards.get(gpu.card)
        if card is None or not (minor := card.findtext("minor_number", "")).isdecimal():
            detailed.append(gpu)
            continue
        # nvidia-smi gives the PCI domain eight digits, and sysfs four.
        domain, _, address = card.findtext("pci/pci_bus_id", "").lower().partition(":")
        device = root / f"sys/bus/pci/devices/{domain.lstrip('0').zfill(4)}:{address}"
        files = (f"/dev/nvidia{minor}", *_graphics_files(device))
        if gpu.name == gpu.card:
            gpu = gpu._replace(offered=gpu.offered and card.findtext("mig_mode/current_mig") != "Enabled")
        else:
            index = [each for each in gpus if each.card == gpu.card].index(gpu) - 1
            own = _instance_files(card, minor, index, capabilities)
            files = files + own if own else ()
        detailed.append(gpu._replace(numa=_numa(device), files=files))
    return detailed


def _instance_files(
    card: ElementTree.Element, minor: str, index: int, capabilities: dict[str, str]
) -> tuple[str, ...]:
    instance = card.find(f"mig_devices/mig_device[index='{index}']")
    if instance is None:
        return ()
    outer = f"gpu{minor}/gi{instance.findtext('gpu_instance_id')}"
    names = f"{outer}/access", f"{outer}/ci{instance.findtext('compute_instance_id')}/access"
    if not capabilities.keys() >= set(names):
        return ()
    return tuple(f"/dev/nvidia-caps/nvidia-cap{capabilities[name]}" for name in names)


def from_amd_topology(root: Path) -> list[Gpu]:
    """In the order in which ROCm numbers them."""
    nodes = []
    folders = (root / "sys/class/kfd/kfd/topology/nodes").glob("[0-9]*")
    for folder in sorted(folders, key=lambda folder: int(folder.name)):
        pairs = re.findall(r"^(\w+) (\d+)$", _text(folder / "properties"), re.MULTILINE)
        properties = {name: int(value) for name, value in pairs}
        if properties.get("simd_count") and properties.get("drm_render_minor"):  # the others are cpus
            nodes.append(properties)
    serials = Counter(node.get("unique_id") for node in nodes)
    gpus = []
    for node in nodes:
        render = f"renderD{node['drm_render_minor']}"
        serial = node.get("unique_id")
        # Older cards have no UUID, and the partitions of one card may share one.
        name = f"GPU-{serial:016x}" if serial and serials[serial] == 1 else render
        device = root / f"sys/class/drm/{render}/device"
        files = dict.fromkeys([f"/dev/dri/{render}", *_graphics_files(device)])
        gpus.append(Gpu(name, str(serial or render), "amd", _numa(device), tuple(files)))
    return gpus


def variables(given: Sequence[Gpu], present: Sequence[Gpu], *, fenced: bool) -> dict[str, str]:
    """For a job with the GPUs `given`, on a node that has those `present`."""
    names = [gpu.name for gpu in given]
    if not any(gpu.vendor == "amd" for gpu in given or present):
        return {CUDA_VARIABLE: ",".join(names)}
    if not all(name.startswith(UUID_PREFIXES) for name in names):
        # ROCm counts only those that it can open.
        seen = given if fenced else present
        names = [str(seen.index(gpu)) for gpu in given]
    # HIP also obeys CUDA's variable, and would apply it to what this one has left.
    return {ROCR_VARIABLE: ",".join(names)}


def _graphics_files(device: Path) -> list[str]:
    found = [*device.glob("drm/card[0-9]*"), *device.glob("drm/renderD*")]
    return sorted(f"/dev/dri/{path.name}" for path in found)


def _numa(device: Path) -> int | None:
    text = _text(device / "numa_node").strip()
    return int(text) if text.isdecimal() else None  # the kernel says -1 if it does not know


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
