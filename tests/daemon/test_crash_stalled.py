"""Kills and upgrades while the source's disk is frozen.

The disk stays frozen until the hits have returned, so a hit that waits meets the time limit.
"""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from evidence import opened

from harness import (
    BLOCK,
    MIB,
    READERS,
    one_line,
    read,
    read_direct,
    seeded,
    spawn,
    wait_until,
    write_seeded,
)
from harness.crashing import NO_CORE, signal_worker
from harness.reader import pread_direct

NAME = "deep/down/base"
CONTENT = seeded(4 * MIB)
MISSES = range(MIB, MIB + 300 * 2 * BLOCK, 2 * BLOCK)


@pytest.fixture
def mount(disk, mounts):
    """A fresh mount over a cold disk that holds the store too, with one MiB loaded."""
    write_seeded(disk.path / "source" / NAME, len(CONTENT), seed=0)
    write_seeded(disk.path / "source/other", MIB, seed=1)
    mount = mounts(disk.path / "source", disk.path / "store", rlimits=NO_CORE)
    mount.capture("boot", read(NAME, 0, MIB))
    mount.stop()
    disk.make_cold()
    mount.start().load()
    return mount


@contextlib.contextmanager
def stalled_misses(mount, disk):
    with (
        opened(mount.path / NAME, os.O_RDONLY | os.O_DIRECT) as fd,
        ThreadPoolExecutor(len(MISSES)) as pool,
        disk.frozen(),
    ):
        misses = [pool.submit(pread_direct, fd, offset, BLOCK) for offset in MISSES]
        mount.wait_until(lambda status: status["requests"] >= len(MISSES), "the misses to stall")
        yield fd
        assert not any(miss.done() for miss in misses)
    assert [miss.result() for miss in misses] == [CONTENT[at : at + BLOCK] for at in MISSES]


def assert_hits(mount):
    """Reads half, so that readahead stays in the recording if the kernel evicts a pushed page."""
    for read_file in READERS.values():
        assert read_file(mount.path / NAME, 0, MIB // 2) == CONTENT[: MIB // 2]


@pytest.mark.parametrize("event", ["kill", "upgrade"])
def test_hits_resume_with_no_read_of_the_source_or_the_store(mount, disk, event):
    counters = ("miss_bytes", "comparisons", "compared_bytes", "ram_bytes")
    before, reads = mount.status(), disk.reads()
    for path in (mount.source / NAME, mount.image_path("boot")):
        with opened(path) as fd:
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    if event == "kill":
        mount.kill_worker()
    else:
        mount.ctl("upgrade")
    assert_hits(mount)
    after = mount.status()
    assert after["worker_pid"] != before["worker_pid"]
    assert after["hit_bytes"] >= before["hit_bytes"] + MIB
    assert [after[key] for key in counters] == [before[key] for key in counters]
    assert after["images"][0]["bound_bytes"] == MIB
    assert (disk.reads() - reads).count == 0


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV"])
def test_hits_resume_before_the_thaw_and_stalled_misses_after_it(mount, disk, name):
    with stalled_misses(mount, disk) as fd:
        for _ in range(2):
            signal_worker(mount, signal.Signals[name])
            assert pread_direct(fd, 0, MIB) == CONTENT[:MIB]
            assert_hits(mount)
    assert mount.status()["restarts"] == 2


def test_a_write_stalled_at_the_kill_lands_and_never_over_a_later_one(mount, disk, scratch):
    write_seeded(scratch / "first", MIB, seed=2)
    write_seeded(scratch / "second", BLOCK, seed=3)
    script = 'for f in first second; do dd if=$f of="$0" bs=1M oflag=direct conv=notrunc; done'

    # Its extents are read now, so that what stalls is the write itself.
    read_direct(mount.path / "other", 0, MIB)
    with disk.frozen():
        writer = spawn("sh", "-ec", script, mount.path / "other", cwd=scratch)
        wait_until(disk.waiting, "the write to reach the disk")
        signal_worker(mount)
        assert_hits(mount)
        assert writer.poll() is None
    _, errors = writer.communicate()
    assert writer.returncode == 0, errors
    expected = seeded(BLOCK, 3) + seeded(MIB, 2)[BLOCK:]
    assert read_direct(mount.path / "other", 0, MIB) == expected
    assert read_direct(mount.source / "other", 0, MIB) == expected


def test_a_name_change_stalled_at_the_kill_happens_once(mount, disk):
    mount.stop()
    (mount.source / "cold").mkdir()
    disk.make_cold()
    mount.start().load()
    (mount.path / "cold").stat()
    with disk.frozen():
        maker = spawn("mkdir", mount.path / "cold/new")
        wait_until(disk.waiting, "the request to reach the disk")
        signal_worker(mount)
        assert_hits(mount)
    assert (maker.communicate(), maker.returncode) == (("", ""), 0)
    assert os.listdir(mount.source / "cold") == ["new"]


def test_an_upgrade_is_refused_while_misses_stall_and_hits_go_on(mount, disk):
    worker = mount.status()["worker_pid"]
    with stalled_misses(mount, disk) as fd, ThreadPoolExecutor(1) as pool:
        upgrade = pool.submit(mount.ctl, "upgrade", check=False)
        while not upgrade.done():
            assert pread_direct(fd, 0, MIB) == CONTENT[:MIB]
            assert mount.status()["worker_pid"] == worker
        assert "waiting for the source" in one_line(upgrade.result(), 1)
        assert_hits(mount)
    mount.ctl("upgrade")
    assert mount.status()["upgrades"] == 1


def test_an_upgrade_succeeds_on_a_frozen_disk_that_nothing_waits_for(mount, disk):
    with disk.frozen():
        mount.ctl("upgrade")
        assert_hits(mount)
        assert mount.status()["upgrades"] == 1
