"""Many boot images within one budget: shared blocks, and loading when an image is wanted."""

import os
import shutil
import signal

import pytest

from harness import BLOCK, MIB, read, read_direct, run, seeded, wait_until, write_at, write_seeded
from harness.capturing import hits
from harness.crashing import assert_served, kill_repeatedly
from harness.reader import opened
from harness.workloads import reading, under_load

SIZE = 4 * MIB
CHANGED = SIZE // BLOCK // 50


def states(status):
    return {image["name"]: image["state"] for image in status["images"]}


def make_variants(mount, count):
    for number in range(count):
        path = write_seeded(mount.source / f"v{number}", SIZE, seed=0)
        for nth in range(CHANGED):
            write_at(path, (nth * 50 + number) * BLOCK, seeded(BLOCK, f"{number}/{nth}"))
        mount.capture(path.name, read(path.name, 0, SIZE))


def test_ten_variants_fit_in_little_more_than_the_ram_of_one(mounts):
    mount = mounts(options=[f"ram_max={int(1.3 * SIZE)}"])
    make_variants(mount, 10)
    for step in (mount.status, mount.kill_worker, mount.remount):
        step()
        assert mount.status()["ram_bytes"] == SIZE + 10 * CHANGED * BLOCK
        assert [hits(mount, f"v{number}") for number in range(10)] == [SIZE] * 10


def test_a_shared_block_stays_until_its_last_image_leaves(mount):
    make_variants(mount, 2)
    mount.kill_worker()
    mount.ctl("unload", "v0")
    assert mount.status()["ram_bytes"] == hits(mount, "v1") == SIZE

    # The slots that were freed go to other blocks, and the shared ones are found again.
    write_seeded(mount.source / "other", MIB)
    mount.capture("other", read("other", 0, MIB))
    mount.load("v0")
    assert mount.status()["ram_bytes"] == SIZE + 2 * CHANGED * BLOCK + MIB
    assert [hits(mount, name) for name in ("v0", "v1", "other")] == [SIZE, SIZE, MIB]
    mount.ctl("unload", "v0", "v1", "other")
    assert mount.status()["ram_bytes"] == 0


@pytest.fixture
def crowded(mounts, source):
    """Three images and room for two."""
    mount = mounts(options=["ram_max=2M"])
    for name in "abc":
        write_seeded(source / name, MIB)
        mount.capture(name, read(name, 0, MIB))
    return mount


@pytest.mark.parametrize("event", ["nothing", "kill"])
def test_an_evicted_image_returns_when_its_file_is_booted(crowded, event):
    if event == "kill":
        crowded.kill_worker()
    expected = {"a": "ready", "b": "unloaded", "c": "ready"}
    crowded.wait_until(lambda status: hits(crowded, "a") == MIB and states(status) == expected)
    assert crowded.status()["ram_bytes"] == 2 * MIB
    assert crowded.status()["comparisons"] == 0


def test_an_image_unloaded_on_request_stays_out(crowded):
    crowded.ctl("unload", "c")
    assert hits(crowded, "c") == 0
    crowded.wait_until(lambda _: hits(crowded, "a") == MIB)
    assert states(crowded.status())["c"] == "unloaded"


def test_an_inspection_or_a_touch_is_no_boot(crowded):
    booted = crowded.images()["a"]["last_boot"]
    run("qemu-img", "info", crowded.path / "a")
    run("touch", crowded.path / "a")
    crowded.load("c")
    assert states(crowded.status()) == {"a": "unloaded", "b": "ready", "c": "ready"}
    assert crowded.images()["a"]["last_boot"] == booted


def test_a_guest_that_starts_before_the_store_is_read_gets_its_image(disk, mounts, source):
    mount = mounts(store=disk.path / "store", options=["ram_max=1M"])
    for name in ("idle", "wanted"):
        write_seeded(source / name, MIB)
        mount.capture(name, read(name, 0, MIB))
    mount.stop()
    disk.make_cold()
    mount.store.stat()
    with disk.frozen(), opened(mount.start().path / "wanted", "direct") as read_file:
        read_file(0, MIB)
        wait_until(disk.waiting, "the load to reach the store")
    mount.wait_until(lambda status: states(status) == {"idle": "unloaded", "wanted": "ready"})


def test_a_new_mount_loads_the_images_that_were_booted_last(crowded):
    for name in "bac":
        crowded.wait_until(lambda _, name=name: hits(crowded, name) == MIB)
    booted = [crowded.images()[name]["last_boot"] for name in "bac"]

    # The times reach the store at the daemon's next poll, and an earlier open's may be there now.
    def are_saved(_):
        b, a, c = ((crowded.store / f".state/{name}.digest").stat().st_mtime_ns for name in "bac")
        return b < a < c and [ns // 10**9 for ns in (b, a, c)] == booted

    crowded.wait_until(are_saved)
    crowded.stop()
    status = crowded.start().wait_until(
        lambda status: status["images"] and "loading" not in states(status).values()
    )
    assert states(status) == {"a": "ready", "b": "unloaded", "c": "ready"}
    assert crowded.images()["c"]["last_boot"] == booted[-1]


@pytest.mark.threads
def test_the_budget_and_the_bytes_hold_while_readers_push_each_other_out(crowded):
    readers = [reading(crowded, name, how) for name in "abc" for how in ("direct", "buffered")]
    with under_load(*readers) as load:
        for round_number in range(10):
            for name in "abc":
                assert (
                    read_direct(crowded.path / name, 0, MIB) == (crowded.source / name).read_bytes()
                )
            assert crowded.status()["ram_bytes"] <= 2 * MIB
            if round_number % 4 == 1:
                kill_repeatedly(crowded, 3)
            load.advance()
    assert "leaves RAM to make room for a" in crowded.log()


@pytest.mark.plain
def test_an_image_serves_its_first_blocks_before_its_last_have_arrived(disk, mounts, source):
    size = 64 * MIB
    write_seeded(source / "disk", size)
    mount = mounts(store=disk.path / "store")
    mount.capture("boot", read("disk", 0, size))
    mount.stop()
    disk.make_cold()

    # The disk is let go for a moment at a time, until the first blocks are there.
    def step(_):
        disk.thaw()
        disk.freeze()
        status = mount.status()
        return status["ram_bytes"] >= MIB and status["images"][0]["bound_bytes"] == size

    mount.store.stat()
    with disk.slowed("hdd", busy=True), disk.frozen():
        mount.start().wait_until(step, timeout=100)
        assert_served(mount, "disk", MIB)
        status = mount.status()
        assert (states(status), status["ram_bytes"] < size) == ({"boot": "loading"}, True)
        mount.expected_restarts += 1
        os.kill(status["worker_pid"], signal.SIGKILL)
    mount.wait_until(lambda status: states(status) == {"boot": "ready"})
    assert mount.status()["ram_bytes"] == hits(mount, "disk") == size


@pytest.mark.plain
def test_a_store_of_a_thousand_images_serves_the_one_that_is_wanted(mounts, source):
    mount = mounts(options=["ram_max=8K"])
    for name in ("all", "filler", "wanted"):
        write_seeded(source / name, 2 * BLOCK)
        mount.capture(name, read(name, 0, 2 * BLOCK))
    mount.stop()
    shutil.rmtree(mount.store / ".state")
    for number in range(997):
        os.link(mount.image_path("filler"), mount.image_path(f"filler{number}"))
    status = mount.start().wait_until(lambda status: states(status).get("wanted") == "unloaded")
    assert len(status["images"]) == 1000
    mount.wait_until(lambda _: hits(mount, "wanted") == 2 * BLOCK)
    assert mount.status()["ram_bytes"] == 2 * BLOCK


def test_status_gives_each_images_hits_and_last_boot(mount, base):
    mount.capture("boot", read(base.name, 0, MIB))
    image = mount.images()["boot"]
    assert (image["hit_ratio"], image["last_boot"]) == (None, None)
    assert image["file_bytes"] == mount.image_path("boot").stat().st_size
    hits(mount, base.name)
    mount.ctl("unload", "boot")
    image = mount.images()["boot"]
    assert (image["hit_bytes"], image["miss_bytes"], image["hit_ratio"]) == (MIB, 3 * MIB, 0.25)
    assert image["last_boot"] >= int(base.stat().st_mtime)
    assert "25.0%" in mount.ctl("status").stdout


def test_the_least_recently_booted_image_leaves_first(mounts, source):
    mount = mounts(options=["ram_max=2M"])
    for seed, name in enumerate("abc"):
        write_seeded(source / name, MIB, seed)
    for name in "ab":
        mount.capture(name, read(name, 0, MIB))
    read_direct(mount.path / "a", 0, MIB)
    mount.capture("c", read("c", 0, MIB))
    assert states(mount.status()) == {"a": "ready", "b": "unloaded", "c": "ready"}
    assert mount.status()["ram_bytes"] == 2 * MIB
