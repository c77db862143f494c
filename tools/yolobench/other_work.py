"""How much of the host's processors went to work that is not the experiment's."""

import os
import resource
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

MEASURES = ("other_cpu_utilisation", "steal_utilisation")
BUSY_FROM = 0.1

# Linux has ignored this limit since 2.4, and still hands it down. So it marks the experiment's
# processes, even the shims and guests that detach from their parents and clear their environment.
RLIMIT_LOCKS = 10
PF_KTHREAD = 0x200000


def mark_descendants() -> None:
    """Before the first child is started. stress-ng raises each soft limit to the hard one."""
    resource.setrlimit(RLIMIT_LOCKS, (os.getpid(), os.getpid()))


def _others_ticks() -> int:
    """With those of the children that they have reaped. Kernel threads do the experiment's I/O."""
    stats: dict[int, list[bytes]] = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            if not int(fields[6]) & PF_KTHREAD and not _is_marked(pid):
                stats[int(pid)] = fields
    ticks = sum(int(each) for fields in stats.values() for each in fields[11:13])
    # What has detached from the experiment is reaped by init, or by another of its ancestors.
    ancestor = os.getppid()
    while ancestor in stats:
        ancestor = int(stats.pop(ancestor)[1])
    return ticks + sum(int(each) for fields in stats.values() for each in fields[13:15])


def _is_marked(pid: str) -> bool:
    """prlimit() would need a capability for another user's process."""
    limits = Path(f"/proc/{pid}/limits").read_text()
    return limits.partition("Max file locks")[2].split()[:1] == [str(os.getpid())]


def _stolen_ticks() -> int:
    return int(Path("/proc/stat").read_text().split()[8])


@contextmanager
def measuring() -> Iterator[dict[str, float]]:
    """After the block, the dictionary has MEASURES, as shares of all processors."""
    shares: dict[str, float] = {}
    begin, before = time.monotonic(), (_others_ticks(), _stolen_ticks())
    yield shares
    after = _others_ticks(), _stolen_ticks()
    ticks = (time.monotonic() - begin) * os.sysconf("SC_CLK_TCK") * (os.cpu_count() or 1)
    for name, old, new in zip(MEASURES, before, after, strict=True):
        shares[name] = min(max((new - old) / ticks, 0), 1)


def busy_share(measures: Mapping[str, float]) -> float:
    """0 unless it is enough to doubt the run."""
    share = sum(measures.get(name, 0) for name in MEASURES)
    return min(share, 1) if share >= BUSY_FROM else 0
