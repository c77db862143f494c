"""Readahead asks for more than was recorded; buffered and mmap readers must still miss nothing."""

import mmap
import os
import random
import shutil
import time

import pytest

from harness import BLOCK, MIB, READERS, evict, read, run, wait_until
from harness.reader import opened

pytestmark = pytest.mark.page_cache

# Short runs, each long enough to start the kernel's readahead, in no order.
RANGES = [(start * 32 * BLOCK, 5 * BLOCK) for start in random.Random(0).sample(range(32), 12)]
RECORDED = sum(length for _, length in RANGES)


def missed_by_reads(mount, base, read_file):
    truth = base.read_bytes()
    with mount.traffic() as traffic:
        for start, length in RANGES:
            for offset in range(start, start + length, BLOCK):
                assert read_file(offset, BLOCK) == truth[offset : offset + BLOCK]
    return traffic.miss


def missed_by_boot(mount, base, how):
    with opened(mount.path / base.name, how) as read_file:
        return missed_by_reads(mount, base, read_file)


def capture_boot(mount, base, how):
    mount.capture("boot", *(read(base.name, offset, length, how) for offset, length in RANGES))


@pytest.mark.parametrize("booted", READERS)
@pytest.mark.parametrize("captured", READERS)
def test_any_reader_misses_nothing_on_a_fresh_mount(mount, base, captured, booted):
    capture_boot(mount, base, captured)
    assert missed_by_boot(mount.remount(), base, booted) == 0


@pytest.mark.parametrize("how", ["buffered", "mmap"])
def test_a_reader_misses_nothing_after_its_pages_were_evicted(mount, base, how):
    capture_boot(mount, base, "direct")
    assert missed_by_boot(mount.remount(), base, how) == 0
    evict(mount.path / base.name)
    assert missed_by_boot(mount, base, how) == 0


@pytest.mark.threads
@pytest.mark.parametrize("how", ["buffered", "mmap"])
def test_eviction_under_an_open_file_costs_no_miss(mount, base, how):
    capture_boot(mount, base, "direct")
    with opened(mount.remount().path / base.name, how) as read_file:
        for _ in range(3):
            assert missed_by_reads(mount, base, read_file) == 0
            evict(mount.path / base.name)


@pytest.mark.parametrize("how", ["buffered", "mmap"])
def test_a_reader_misses_nothing_while_the_file_is_open_for_writing(mount, base, how):
    capture_boot(mount, base, "direct")
    with open(mount.remount().path / base.name, "r+b"):
        assert missed_by_boot(mount, base, how) == 0


def test_a_failed_readahead_is_never_a_readers_error(mount, base, scratch):
    """Each way of reading starts on an empty cache, and crosses every edge of the recording."""
    capture_boot(mount, base, "direct")
    path, truth = mount.path / base.name, base.read_bytes()

    def by_sendfile():
        with open(path, "rb") as file, open(scratch / "copy", "wb") as copy:
            while os.sendfile(copy.fileno(), file.fileno(), None, MIB):
                pass
        return (scratch / "copy").read_bytes()

    def by_populating():
        flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ) as pages:
            return pages[:]

    def across_a_crash():
        with opened(path, "mmap") as read_file:
            read_file(RANGES[0][0], 1)
            mount.kill_worker()
            return read_file(0, len(truth))

    for read_all in (path.read_bytes, by_sendfile, by_populating, across_a_crash):
        evict(path)
        assert read_all() == truth, read_all.__name__


@pytest.mark.parametrize("how", ["buffered", "mmap"])
def test_a_reader_of_the_whole_file_misses_only_what_was_not_recorded(mount, base, how):
    capture_boot(mount, base, "direct")
    with mount.remount().traffic() as traffic:
        assert READERS[how](mount.path / base.name, 0, 4 * MIB) == base.read_bytes()
    assert traffic.miss == 4 * MIB - RECORDED


def test_the_kernel_keeps_its_cache_across_opens(mount, base):
    # A file changed within the present clock tick could change again and keep its times.
    wait_until(lambda: time.time() > base.stat().st_ctime + 0.1, "the file to be quiet")
    assert (mount.path / base.name).read_bytes() == base.read_bytes()
    with mount.traffic() as traffic:
        assert (mount.path / base.name).read_bytes() == base.read_bytes()
    # The kernel may reclaim a page at any time; an open that dropped the cache would miss it all.
    assert traffic.miss < MIB


def test_a_captured_program_starts_without_a_miss(mount, source):
    shutil.copy("/bin/bash", source)
    command = ["env", "-i", mount.path / "bash", "--norc", "-c", "echo started"]
    mount.capture("bash", command=command)
    with mount.remount().traffic() as traffic:
        assert run(*command).stdout == "started\n"
    assert traffic.miss == 0
    assert traffic.hit > 0


def test_an_idle_first_opener_does_not_cost_later_readers_the_cache(mount, base):
    capture_boot(mount, base, "direct")
    path = mount.remount().path / base.name
    idle = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        with mount.traffic() as traffic:
            for _ in range(3):
                assert path.read_bytes() == base.read_bytes()
    finally:
        os.close(idle)
    assert traffic.miss == 4 * MIB - RECORDED
