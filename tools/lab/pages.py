"""Ranges of files in the page cache: counts them, and as a program prefetches or locks them."""

import ctypes
import json
import mmap
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple, cast

from .process import Word, module_command, run, tied_to_parent

# The kernel cuts longer advice down to the device's readahead, which is at least this by default.
ADVICE_BYTES = 128 << 10
WAITING = "waiting"
HOLDING = "holding"
# It prints LOCKED once it has the pages. By default it skips files of over 500 MB.
VMTOUCH = ("stdbuf", "-oL", "vmtouch", "-lm1000G")

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]


class Range(NamedTuple):
    path: Path
    offset: int
    size: int


def in_offset_order(ranges: Iterable[Range], gap: int = 0) -> list[Range]:
    """File by file, with ranges joined that are at most `gap` bytes apart."""
    joined: list[Range] = []
    for each in sorted(ranges):
        last = joined[-1] if joined else None
        if last and last.path == each.path and each.offset <= last.offset + last.size + gap:
            joined[-1] = last._replace(size=max(last.size, each.offset + each.size - last.offset))
        else:
            joined.append(each)
    return joined


def data_ranges(path: Path) -> Iterator[Range]:
    """All but the file's holes."""
    with path.open("rb", buffering=0) as file:
        end = 0
        while True:
            try:
                start = file.seek(end, os.SEEK_DATA)
            except OSError:
                return
            end = file.seek(start, os.SEEK_HOLE)
            yield Range(path, start, end - start)


def read_tree(top: Path) -> None:
    """Brings all of a directory's data and metadata into the kernel's caches."""
    run("tar", "--create", "--xattrs", "--file=/dev/zero", "--directory", top, ".")


def _checked(result: int, path: Path) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    return result


def _map(path: Path, flags: int = 0) -> tuple[int, int]:
    with os.fdopen(os.open(path, os.O_RDONLY | flags), "rb") as file:
        size = os.fstat(file.fileno()).st_size
        address = size and _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        return _checked(address, path), size


def _span(address: int, size: int) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    return ctypes.c_void_p(address), ctypes.c_size_t(size)


def resident_bytes(path: Path, *, on_yolofs: bool = False) -> int:
    """yolofs may prefill a file that is opened without O_DIRECT."""
    address, size = _map(path, os.O_DIRECT if on_yolofs else 0)
    pages = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
    if size:
        try:
            _checked(_libc.mincore(*_span(address, size), pages), path)
        finally:
            _libc.munmap(*_span(address, size))
    return (len(pages) - pages.raw.count(0)) * mmap.PAGESIZE


def _prefetch(ranges: Iterable[Range]) -> None:
    """Waits for no read, so the disk's queue stays full and in this order."""
    for path, offset, size in ranges:
        with path.open("rb", buffering=0) as file:
            for start in range(offset, offset + size, ADVICE_BYTES):
                length = min(ADVICE_BYTES, offset + size - start)
                os.posix_fadvise(file.fileno(), start, length, os.POSIX_FADV_WILLNEED)


def _lock(ranges: list[Range]) -> None:
    maps = {path: _map(path) for path in {each.path for each in ranges}}
    for path, offset, size in ranges:
        address, length = maps[path]
        if offset < length:
            _checked(_libc.mlock(*_span(address + offset, min(size, length - offset))), path)


def _hold(ranges: list[Range]) -> None:
    """Locks each file's ranges while the next one's are read, before the kernel can drop any."""
    asked: list[Range] = []
    for _, of_one_file in groupby(ranges, lambda each: each.path):
        arriving, asked = asked, list(of_one_file)
        _prefetch(asked)
        _lock(arriving)
    _lock(asked)


def _vmtouch(ranges: list[Range], stack: ExitStack) -> None:
    """vmtouch locks one range in each process. Left to read it, it would read far around it."""
    for path, of_one_file in groupby(ranges, lambda each: each.path):
        size = path.stat().st_size
        within = [each for each in of_one_file if each.offset < size]
        _prefetch(within)
        for _, offset, length in within:
            command: list[Word] = [*VMTOUCH, f"-p{offset}-{min(offset + length, size)}", path]
            child = subprocess.Popen(tied_to_parent(command), stdout=subprocess.PIPE)
            stack.enter_context(child)
            stack.callback(child.terminate)
            with cast(IO[bytes], child.stdout) as output:
                if not any(line.startswith(b"LOCKED") for line in output):
                    sys.exit(f"vmtouch did not lock a range of {path}")


def pages_command(action: str, ranges: Iterable[Range], listing: Path) -> list[Word]:
    """It prints WAITING. By then "vmtouch" has the ranges; "prefetch" and "hold" await SIGUSR1."""
    listing.write_text(json.dumps([*ranges], default=str))
    return [*module_command(__name__), action, listing]


def _main(stack: ExitStack, action: str, listing: str) -> None:
    ranges = [Range(Path(path), *rest) for path, *rest in json.loads(Path(listing).read_text())]
    if action == "vmtouch":
        # Until the last vmtouch has ended, the filesystem cannot be unmounted.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        _vmtouch(ranges, stack)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    print(WAITING, flush=True)
    signal.sigwaitinfo([signal.SIGUSR1])  # unlike sigwait, it lets handlers run
    if action == "hold":
        _hold(ranges)
        print(HOLDING, flush=True)
        signal.pause()
    _prefetch(ranges)


if __name__ == "__main__":
    with ExitStack() as children:
        _main(children, *sys.argv[1:])
