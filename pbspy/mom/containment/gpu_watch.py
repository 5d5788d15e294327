"""Finding a node's GPUs, and noticing when they vanish."""

import asyncio
import logging
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pbspy.mom.containment import gpu_listings
from pbspy.mom.containment.gpu_listings import UUID_PREFIXES, Gpu

log = logging.getLogger(__name__)

_PATIENCE = 60
_INTERVAL = 60
_LONGEST_INTERVAL = 3600  # for a node that has nvidia-smi, and may never have had a GPU


class _ToolFailed(Exception):
    pass


class GpuStock(NamedTuple):
    offered: tuple[Gpu, ...] = ()
    fault: str = ""  # why no GPU job may start


class GpuWatch:
    """The file `memory` has the number and make of the cards, so that a restart does not hide a loss."""

    def __init__(self, memory: Path, root: Path = Path("/")) -> None:
        self.present: tuple[Gpu, ...] = ()
        self.known: tuple[Gpu, ...] = ()  # with those that have vanished since the MOM started
        self.most_cards = 0
        self._memory = memory
        self._root = root
        self._failure = ""
        self._listed: list[Gpu] = []
        self._detailed: list[Gpu] = []
        self._tool: subprocess.Popen[str] | None = None
        self._looked = 0.0
        self._interval = _INTERVAL
        self._looking = asyncio.Lock()

    def stock(self, named: tuple[str, ...] | None) -> GpuStock:
        """`named` is from `$gpus`."""
        if named is not None:
            return self._named(named)
        cards = len({gpu.card for gpu in self.present})
        if self._failure:
            return GpuStock(fault=self._failure)
        if cards < self.most_cards:
            lost = f"only {cards} of its {self.most_cards} GPUs are found"
            return GpuStock(fault=f"{lost}; if that is intended, remove {self._memory}")
        return GpuStock(tuple(gpu for gpu in self.present if gpu.offered))

    @property
    def expects_gpus(self) -> bool:
        return bool(self.most_cards or self._failure)

    @property
    def is_due(self) -> bool:
        return self.expects_gpus and time.monotonic() > self._looked + self._interval

    async def look_unless_fresh(self, seconds: float) -> None:
        async with self._looking:
            if time.monotonic() >= self._looked + seconds:
                await asyncio.to_thread(self.look)

    def look(self) -> None:
        """It may take minutes."""
        try:
            found, failure = self._nvidia()
        except _ToolFailed as error:
            found, failure = [], str(error)
        # An AMD device beside NVIDIA's cards is the processor's own graphics.
        before, vendor = self._remembered()
        if not (found or vendor == "nvidia") and (found := gpu_listings.from_amd_topology(self._root)):
            failure = ""
        if failure and failure != self._failure:
            log.warning("offering no GPUs: %s", failure)
        cards = {gpu.card for gpu in found}
        known = (*found, *[gpu for gpu in self.known if gpu.card not in cards])
        most_cards = max(before, len(cards))
        if len(cards) == most_cards and found and (most_cards, found[0].vendor) != (before, vendor):
            with suppress(OSError):
                self._memory.write_text(f"{most_cards} {found[0].vendor}\n")
        if most_cards == len(cards):
            known = tuple(found)
        self.present, self.known, self.most_cards, self._failure = tuple(found), known, most_cards, failure
        self._looked = time.monotonic()
        self._interval = _INTERVAL if most_cards else min(2 * self._interval, _LONGEST_INTERVAL)

    def _named(self, names: tuple[str, ...]) -> GpuStock:
        """A name that no driver can confirm or deny is taken on trust."""
        offered = []
        for name in dict.fromkeys(names):
            fitting = [gpu for gpu in self.present if gpu.goes_by(name)]
            if len(fitting) == 1:
                offered.append(fitting[0])
            elif name.startswith(UUID_PREFIXES) and self.expects_gpus:
                return GpuStock(fault=self._failure or f"{name[:80]}, which $gpus names, is not found")
            else:
                offered.append(Gpu(name, name))
        return GpuStock(tuple(dict.fromkeys(offered)))

    def _nvidia(self) -> tuple[list[Gpu], str]:
        """Those that it lists, and its complaint. It may have both."""
        try:
            listing, failure = self._ask("-L")
        except FileNotFoundError:
            return [], ""
        listed = gpu_listings.from_nvidia_list(listing)
        if not listed:
            self._detailed = []
        elif listed != self._listed or not all(gpu.files for gpu in self._detailed):
            # This takes seconds on a large node.
            self._detailed = gpu_listings.with_nvidia_details(listed, self._ask("-q", "-x")[0], self._root)
        self._listed = listed
        return self._detailed, failure

    def _ask(self, *options: str) -> tuple[str, str]:
        # A broken driver can hold it beyond any signal, so it is never waited for, nor started twice.
        hangs = _ToolFailed(f"nvidia-smi has not answered for {_PATIENCE} s")
        if self._tool and self._tool.poll() is None:
            raise hangs
        try:
            self._tool = subprocess.Popen(
                ["nvidia-smi", *options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            )
        except FileNotFoundError:
            raise
        except OSError as error:
            raise _ToolFailed(f"nvidia-smi cannot be run: {error.strerror}") from None
        try:
            output, errors = self._tool.communicate(timeout=_PATIENCE)
        except subprocess.TimeoutExpired:
            self._tool.kill()
            raise hangs from None
        if not self._tool.returncode:
            return output, ""
        said = [line.strip() for line in (errors + output).splitlines() if "UUID: " not in line]
        complaint = next(filter(None, said), f"status {self._tool.returncode}")
        return output, f"nvidia-smi fails: {complaint[:200]}"

    def _remembered(self) -> tuple[int, str]:
        with suppress(OSError, ValueError):
            count, vendor = self._memory.read_text().split()
            return int(count), vendor
        return 0, ""
