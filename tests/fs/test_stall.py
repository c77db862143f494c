"""A read within loaded blocks never waits for the source disk.

The disk stays frozen until the hits have returned, so a hit that waits meets the time limit.
"""

import contextlib
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from volumes import ext4_in_memory, source_on

from harness import (
    BLOCK,
    MIB,
    READERS,
    Traffic,
    read,
    read_direct,
    seeded,
    wait_until,
    write_seeded,
)
from harness.reader import opened, pread_direct

pytestmark = pytest.mark.time_limit(60)

FIFREEZE, FITHAW = 0xC0045877, 0xC0045878
STALLED = 500
SIZE = 8 * MIB
NAMES = ("stalled", "deep/in/a/tree/other")
MISSES = [2 * MIB + number * 2 * BLOCK for number in range(STALLED)]


@pytest.fixture
def cold_mount(disk, mounts):
    """A fresh mount over a cold disk, with the first MiB of each file loaded."""
    for name in NAMES:
        write_seeded(disk.path / name, SIZE, seed=name)
    mount = mounts(disk.path)
    mount.capture("boot", *(read(name, 0, MIB) for name in NAMES))
    mount.stop()
    disk.make_cold()
    mount.start().load()
    return mount


def pread_buffered(fd, offset, length):
    return os.pread(fd, length, offset)


@contextlib.contextmanager
def stalled_misses(mount, disk, how):
    """Holds STALLED misses on the frozen disk for the block, then checks what they return."""
    flags, pread = (os.O_DIRECT, pread_direct) if how == "direct" else (0, pread_buffered)
    fd = os.open(mount.path / "stalled", os.O_RDONLY | flags)
    with open(fd, "rb", buffering=0), ThreadPoolExecutor(STALLED) as pool:
        # Without readahead, each read is one request.
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        with disk.frozen():
            misses = [pool.submit(pread, fd, offset, BLOCK) for offset in MISSES]
            mount.wait_until(lambda status: status["requests"] >= STALLED, "the misses to stall")
            yield
            assert not any(miss.done() for miss in misses)
    truth = seeded(SIZE, "stalled")
    assert [miss.result() for miss in misses] == [truth[at : at + BLOCK] for at in MISSES]


@pytest.mark.threads
@pytest.mark.parametrize("stalled", ["direct", "buffered"])
def test_hits_on_open_files_pass_500_stalled_misses(cold_mount, disk, stalled):
    with (
        opened(cold_mount.path / NAMES[0], "direct") as same,
        opened(cold_mount.path / NAMES[1], "direct") as other,
        stalled_misses(cold_mount, disk, stalled),
        cold_mount.traffic() as traffic,
    ):
        for name, read_file in zip(NAMES, (same, other), strict=True):
            blocks = [read_file(offset, BLOCK) for offset in range(0, MIB, BLOCK)]
            assert b"".join(blocks) == seeded(MIB, name)
    assert traffic.hit == 2 * MIB


@pytest.mark.parametrize("stalled", ["direct", "buffered"])
def test_hits_through_new_opens_pass_500_stalled_misses(cold_mount, disk, stalled):
    with stalled_misses(cold_mount, disk, stalled):
        for name in NAMES:
            assert (cold_mount.path / name).stat().st_size == SIZE
            # Half, so that readahead stays in the recording if the kernel evicts a pushed page.
            for read_file in READERS.values():
                assert read_file(cold_mount.path / name, 0, MIB // 2) == seeded(MIB // 2, name)


@pytest.mark.page_cache
def test_hits_read_nothing_from_the_disk_and_a_miss_only_its_own_block(cold_mount, disk):
    before = disk.reads()
    for name in NAMES:
        for read_file in READERS.values():
            assert read_file(cold_mount.path / name, 0, MIB) == seeded(MIB, name)
    assert (disk.reads() - before).count == 0

    # A reader's O_DIRECT reaches the source: the second read is not cached either.
    with cold_mount.traffic() as traffic:
        for _ in range(2):
            read_direct(cold_mount.path / "stalled", MIB - BLOCK, 2 * BLOCK)
    assert traffic == Traffic(hit=2 * BLOCK, miss=2 * BLOCK)
    assert (disk.reads() - before).bytes == 2 * BLOCK


@pytest.mark.threads
def test_a_reader_closes_its_file_while_every_thread_for_metadata_is_stalled(mounts, scratch):
    def count_waiting():
        return sum("request" in place.read_text() for place in tasks.glob("*/wchan"))

    tasks = Path("/proc/self/task")
    volume = ext4_in_memory(scratch)
    source = source_on(volume)
    write_seeded(source / "file", BLOCK)
    names = [str(number) for number in range(STALLED)]
    for name in names:
        (source / name).mkdir()
    mount = mounts(source)
    held = [os.open(mount.path / name, os.O_PATH) for name in names]
    with ThreadPoolExecutor(STALLED + 1) as pool, contextlib.ExitStack() as stack:
        for directory in held:
            stack.callback(os.close, directory)
        root = os.open(volume, os.O_RDONLY)
        stack.callback(os.close, root)
        fcntl.ioctl(root, FIFREEZE)
        stack.callback(fcntl.ioctl, root, FITHAW)
        fd = os.open(mount.path / "file", os.O_RDONLY)
        changes = [pool.submit(os.chmod, f"/proc/self/fd/{each}", 0o700) for each in held]

        # Not by `status`: a child process would close its copy of the descriptor.
        wait_until(lambda: count_waiting() >= STALLED, "the changes to stall")
        pool.submit(os.close, fd).result(timeout=10)
        assert not any(change.done() for change in changes)
    assert [change.result() for change in changes] == [None] * STALLED
