"""What every policy does, and those that need no yolofs and no network."""

import signal
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from lab.pages import (
    HOLDING,
    VMTOUCH,
    WAITING,
    Range,
    data_ranges,
    in_offset_order,
    pages_command,
    resident_bytes,
)
from lab.process import Child, Word, background
from lab.yolofs import Daemon, kib_fields

from .factors import ENGINES
from .machines.base import Setting, Workload
from .programs import pinned
from .storage import need_memory

T = TypeVar("T")

# Reading across a short gap costs a disk less than a request, and keeps the boot's own readahead
# from making one.
PREFETCH_GAP_BYTES = 128 << 10


class Policy:
    """All machines start at once, unaided. A policy lasts for one run, as does its `stack`."""

    mounts: Sequence[Daemon] = ()  # those that the machines read through

    def __init__(self, workload: Workload, setting: Setting, stack: ExitStack) -> None:
        self.workload, self.setting, self.stack = workload, setting, stack
        self.case = setting.case

    def prepare(self) -> None:
        """Before the storage is made cold."""

    def ahead(self) -> None:
        """After that, and before the clock starts."""

    def last(self) -> None:
        """After the boot that warms the host, if there is one."""

    def beside(self) -> None:
        """On the clock, just before the machines start."""

    def waves(self, machines: Sequence[T]) -> list[Sequence[T]]:
        """Each starts when the one before is ready."""
        return [machines]

    def measures(self) -> dict[str, float]:
        """Once the machines are ready."""
        paths = {each.path for each in self.workload.ranges(self.case)}
        return {"memory_bytes": sum(map(resident_bytes, paths))} if paths else {}

    def finish(self) -> None:
        """After the machines have been destroyed."""

    def cold_bytes(self) -> int:
        """What the storage has to deliver on the clock, if none of it is cached."""
        ranges = self.workload.ranges(self.case)
        data = {path: list(data_ranges(path)) for path in {each.path for each in ranges}}
        return sum(
            max(min(offset + size, part.offset + part.size) - max(offset, part.offset), 0)
            for path, offset, size in ranges
            for part in data[path]
        )

    def _files(self) -> list[Path]:
        paths = (path for top in self.workload.tops(self.case) for path in (top, *top.rglob("*")))
        return [path for path in paths if path.is_file() and not path.is_symlink()]

    def _pages(self, action: str, ranges: list[Range]) -> Child:
        command = pages_command(action, ranges, self.setting.directory / "ranges")
        child = self.stack.enter_context(background([*self.setting.limited, *command], action))
        child.wait_for_output(WAITING, self.setting.timeout)
        return child


class OneFirst(Policy):
    def waves(self, machines: Sequence[T]) -> list[Sequence[T]]:
        return [machines[:1], machines[1:]]


class Prefetch(Policy):
    """One reader for all images, since several would make the disk seek between them."""

    action = "prefetch"

    def ahead(self) -> None:
        ranges = self.workload.ranges(self.case)
        if self.case.policy == "prefetch-whole":
            ranges = [each for path in self._files() for each in data_ranges(path)]
        elif self.case.policy != "prefetch-time":
            ranges = [
                each
                for recording in self.workload.recorded(self.case)
                for each in in_offset_order(recording.ranges, PREFETCH_GAP_BYTES)
            ]
        self.reader = self._pages(self.action, ranges)

    def beside(self) -> None:
        self.reader.process.send_signal(signal.SIGUSR1)

    def measures(self) -> dict[str, float]:
        if self.reader.process.poll():
            raise self.reader.failure("failed")
        return super().measures()


class PrefetchFirst(Prefetch):
    """The machines wait, so that their own reads do not make the disk seek."""

    action = "hold"

    def beside(self) -> None:
        super().beside()
        self.reader.wait_for_output(HOLDING, self.setting.timeout)


class Held(Policy):
    """The boot's reads are elsewhere than on the storage when the clock starts."""

    def cold_bytes(self) -> int:
        return 0


class Locked(Held):
    def ahead(self) -> None:
        self.parent = self._pages("vmtouch", in_offset_order(self.workload.ranges(self.case)))

    def measures(self) -> dict[str, float]:
        pid = self.parent.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        sizes = [kib_fields(int(child), "smaps_rollup") for child in children]
        return {
            "memory_bytes": super().measures()["memory_bytes"]
            + sum(each["Pss_Anon"] for each in sizes),
            "daemon_memory_bytes": sum(each["Pss"] for each in sizes),
        }


class LockedWhole(Held):
    def ahead(self) -> None:
        need_memory(sum(path.stat().st_size for path in self._files()), "vmtouch-whole")
        command: list[Word] = [*VMTOUCH, *self.workload.tops(self.case)]
        self.child = self.stack.enter_context(
            background([*self.setting.limited, *command], "vmtouch")
        )
        self.child.wait_for_output("LOCKED", self.setting.timeout)

    def measures(self) -> dict[str, float]:
        resident = kib_fields(self.child.process.pid, "status")["VmRSS"]
        return {"memory_bytes": resident, "daemon_memory_bytes": resident}


class Floor(Held):
    def ahead(self) -> None:
        self.setting.views |= self.stack.enter_context(self.workload.in_memory(self.setting))
        self.setting.in_memory = True
        if self.case.programs == "storage":
            self.stack.enter_context(pinned(self.workload.programs(self.case)))

    def last(self) -> None:
        """Layers are only in the page cache, from which some hosts evict pages at any time."""
        if self.case.machine in ENGINES:
            holder = self._pages("hold", in_offset_order(self.workload.ranges(self.case)))
            holder.process.send_signal(signal.SIGUSR1)
            holder.wait_for_output(HOLDING, self.setting.timeout)

    def measures(self) -> dict[str, float]:
        """It is a bound and no way to boot, so its memory means nothing."""
        return {}
