"""Whatever happens to the store, or to the right to lock memory, costs speed at most."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from evidence import opened
from volumes import tmpfs

from harness import BLOCK, MIB, READERS, one_line, read, run, seeded, wait_until, write_at
from harness.crashing import assert_served, kill_repeatedly, signal_worker
from harness.reader import pread_direct
from harness.workloads import mixed, reading, under_load


def fill(store):
    with pytest.raises(OSError, match="No space left"):
        (store / "filler").write_bytes(bytes(9 * MIB))


def make_read_only(store):
    run("mount", "-o", "remount,ro", store)


FAULTS = {"full": (fill, "No space left"), "read-only": (make_read_only, "Read-only")}


@pytest.fixture
def mount(mounts, scratch, base):
    mount = mounts(store=tmpfs(scratch / "small", "8M"))
    mount.capture("boot", read(base.name, 0, MIB))
    return mount


def assert_true_bytes(mount, base):
    for read_file in READERS.values():
        assert read_file(mount.path / base.name, 0, 4 * MIB) == base.read_bytes()


def assert_carries_on(mount, base):
    """Hits go on through a touch, a kill and an upgrade, and a write is seen."""
    assert_served(mount, base.name, MIB)
    os.utime(mount.path / base.name)
    assert_served(mount, base.name, MIB)
    signal_worker(mount)
    assert_served(mount, base.name, MIB)
    mount.ctl("upgrade")
    assert_served(mount, base.name, MIB)
    write_at(mount.path / base.name, MIB - BLOCK, b"new")
    assert_true_bytes(mount, base)


def await_rebinding(mount, base):
    mount.wait_until(lambda status: status["images"][0]["bound_bytes"] == MIB - BLOCK)
    assert_served(mount, base.name, MIB - BLOCK)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_store_that_cannot_be_written_fails_only_a_capture(mount, base, fault):
    cause, message = FAULTS[fault]
    image = mount.image_path("boot").read_bytes()
    cause(mount.store)
    assert message in one_line(mount.capture("boot", read(base.name, MIB, MIB), check=False), 1)
    assert mount.image_path("boot").read_bytes() == image
    assert_carries_on(mount, base)
    await_rebinding(mount, base)

    # The store still remembers a binding from before the write.
    assert_true_bytes(mount.remount(), base)
    await_rebinding(mount, base)


@pytest.mark.parametrize("remembered", [True, False], ids=["with state", "images only"])
@pytest.mark.parametrize("fault", FAULTS)
def test_images_are_served_from_a_store_that_cannot_be_written_at_mount(
    mount, base, fault, remembered
):
    mount.stop()
    if not remembered:
        shutil.rmtree(mount.store / ".state")
    FAULTS[fault][0](mount.store)
    mount.start().load()
    assert_served(mount, base.name, MIB)
    assert mount.status()["comparisons"] == (0 if remembered else 1)


def test_a_deleted_store_is_served_from_ram_and_made_again(mounts, store, base):
    mount = mounts()
    mount.capture("boot", read(base.name, 0, MIB))
    shutil.rmtree(store)
    assert_carries_on(mount, base)
    await_rebinding(mount, base)
    mount.capture("again", read(base.name, 0, 2 * MIB))
    assert_served(mount.remount(), base.name, 2 * MIB)


def test_a_frozen_store_holds_up_only_a_capture(disk, mounts, base):
    mount = mounts(store=disk.path / "store")
    mount.capture("boot", read(base.name, 0, MIB))
    with ThreadPoolExecutor(1) as pool, disk.frozen():
        capture = pool.submit(mount.capture, "late", read(base.name, 2 * MIB, MIB))
        wait_until(disk.waiting, "the capture to reach the store")
        assert_served(mount, base.name, MIB)
        os.utime(mount.path / base.name)
        assert_served(mount, base.name, MIB)
        write_at(mount.path / base.name, 0, b"new")
        assert_true_bytes(mount, base)
        assert not capture.done()
    capture.result()
    assert_true_bytes(mount, base)


def test_a_mount_over_a_frozen_store_forwards_until_its_images_arrive(disk, mounts, base):
    mount = mounts(store=disk.path / "store")
    mount.capture("boot", read(base.name, 0, MIB))
    mount.stop()
    disk.make_cold()
    mount.store.stat()
    with disk.frozen():
        mount.start()
        wait_until(disk.waiting, "the load to reach the store")
        assert_served(mount, base.name, MIB, hit=False)
        signal_worker(mount)
        assert_true_bytes(mount, base)
    mount.load()
    assert_served(mount, base.name, MIB)


def test_a_kill_and_an_upgrade_need_no_store(disk, mounts, base):
    mount = mounts(store=disk.path / "store")
    mount.capture("boot", read(base.name, 0, MIB))
    with disk.frozen():
        assert_carries_on(mount, base)
    await_rebinding(mount, base)


def replace(path):
    path.with_suffix(".new").write_bytes(seeded(MIB))
    path.with_suffix(".new").replace(path)


SPOILERS = {
    "emptied": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, MIB // 2),
    "overwritten": lambda path: write_at(path, 0, seeded(MIB)),
    "replaced": replace,
}


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_an_image_spoiled_while_in_use_changes_no_byte(mount, base, spoiler):
    with opened(mount.path / base.name, os.O_RDONLY | os.O_DIRECT) as fd:
        SPOILERS[spoiler](mount.image_path("boot"))
        assert_served(mount, base.name, MIB)
        mount.kill_worker()
        assert_served(mount, base.name, MIB)
        assert "boot" in one_line(mount.load(check=False), 1)
        assert pread_direct(fd, 0, 4 * MIB) == base.read_bytes()
    assert_true_bytes(mount, base)


@pytest.mark.threads
def test_an_image_is_replaced_by_another_under_its_readers(mount, base):
    mount.capture("other", read(base.name, 0, 2 * MIB))
    mount.ctl("unload", "other")
    with under_load(reading(mount, base.name), reading(mount, base.name, "buffered")):
        mount.image_path("other").replace(mount.image_path("boot"))
        mount.load()
    assert (list(mount.images()), mount.status()["ram_bytes"]) == (["boot"], 2 * MIB)
    assert_served(mount, base.name, 2 * MIB)


@pytest.mark.plain
def test_memory_that_cannot_be_locked_serves_through_kills(mounts, base):
    mount = mounts(rlimits={"memlock": 0}, wrapper=["setpriv", "--bounding-set=-ipc_lock"])
    mount.capture("boot", read(base.name, 0, 4 * MIB))
    with under_load(*mixed(mount, base.name)):
        kill_repeatedly(mount, 150)
    assert not mount.status()["ram_locked"]
    assert "cannot lock" in mount.log()
    assert_served(mount, base.name, 4 * MIB)
