"""A container image's recorded pages and names are pinned in the layers themselves."""

import contextlib
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from native import (
    await_idle,
    capture,
    held_by,
    isolated,
    locked_by,
    locked_bytes,
    program,
    start,
    watched,
)
from overlays import Container
from starts import capture_start, furnish
from starts import start as usual_start
from volumes import ext4

from harness import BLOCK, MIB, Count, run, spawn, wait_until, write_seeded
from harness.capturing import capturing
from lab.disk import evict
from lab.reclaim import charged_to, reclaim

pytestmark = pytest.mark.page_cache
READ_TOOL = "read('usr/bin/tool')"


def make_container(home, scratch):
    container = Container(home, scratch / f"bundle-{home.name}", count=3)
    furnish(container.layers[1])
    return container


def tool_of(container):
    return container.layers[1] / "usr/bin/tool"


@pytest.mark.parametrize("recorded_under", ["native", "fuse"])
def test_a_start_reads_nothing_of_the_layers_disk(disk, mounts, scratch, recorded_under):
    container = make_container(disk.path / "store", scratch)
    container.upper, container.work = scratch / "upper", scratch / "work"
    for path in (container.upper, container.work):
        path.mkdir()
    for layer, link in zip(container.layers, container.links, strict=True):
        (layer.parent / "link").write_text(link.name)
    os.setxattr(container.layers[1] / "etc", "trusted.overlay.opaque", b"y")
    command = isolated(usual_start(container.rootfs))
    mount = mounts(disk.path, options=["allow_other", f"layers={recorded_under}"])
    if recorded_under == "fuse":
        truth = capture_start(mount, container)
    else:
        with capturing(mount, "app") as recording:
            with watched(mount, container):
                truth = run(*command).stdout
            recording.finish()
    mount.stop()
    disk.make_cold()
    run("mount", "-o", "remount,noatime", disk.path)
    container.rootfs = scratch / "root"
    container.rootfs.mkdir()
    command = isolated(usual_start(container.rootfs))

    mount = mounts(disk.path)
    mount.load()
    evict(tool_of(container))
    disk.forget_metadata()
    before = disk.reads()
    with watched(mount, container):
        assert run(*command).stdout == truth
    status = await_idle(mount)
    assert (disk.reads() - before).count == 0
    assert (status["images"][0]["last_start_miss_bytes"], status["comparisons"]) == (0, 0)
    with watched(mount, container):
        run(*program(container, "read('file2')"))
    assert (disk.reads() - before).count > 0


def test_only_the_recorded_pages_are_locked_and_a_new_worker_locks_them_again(
    mounts, scratch, source
):
    container = make_container(source, scratch)
    mount = mounts(options=["allow_other", "layers=fuse"])
    capture_start(mount, container)
    mount.stop()
    tool_of(container).read_bytes()
    mount = mounts()
    mount.load()
    image = mount.images()["app"]
    assert locked_bytes(mount, tool_of(container)) == image["bound_bytes"] == 10 * BLOCK
    assert image["bytes"] <= image["pinned_bytes"] == mount.status()["ram_bytes"]

    mount.kill_worker()
    wait_until(lambda: locked_bytes(mount, tool_of(container)) == 10 * BLOCK, "new pins")
    mount.ctl("unload", "app")
    assert str(container.layers[1]) not in held_by(mount)
    assert mount.status()["ram_bytes"] == 0


@contextlib.contextmanager
def pausing_before_each(call, mount):
    faults = (f"--trace={call}", f"--inject={call}:delay_enter=50ms", "--output=/dev/null")
    worker = mount.status()["worker_pid"]
    with spawn("strace", "-f", *faults, "-p", worker, stderr=subprocess.PIPE) as tracer:
        try:
            assert "attached" in tracer.stderr.readline()
            yield
        finally:
            tracer.terminate()
            tracer.communicate()


def test_memory_pressure_during_a_renewal_takes_no_pinned_page(disk, mounts, scratch):
    with charged_to(scratch.name), contextlib.ExitStack() as stack:
        container, mount = make_container(disk.path / "store", scratch), mounts(disk.path)
        stack.callback(mount.stop)
        capture(mount, container, "app", READ_TOOL)
        with pausing_before_each("mlock2", mount), ThreadPoolExecutor() as pool:
            renewal = pool.submit(mount.load)
            while not renewal.done():
                reclaim(disk, scratch.name)
            renewal.result()
        assert locked_bytes(mount, tool_of(container)) == MIB


def test_what_two_images_share_counts_once_and_outlasts_either(mounts, scratch, source):
    container, mount = make_container(source, scratch), mounts()
    capture(mount, container, "first", READ_TOOL)
    alone = mount.status()["ram_bytes"]
    capture(mount, container, "second", READ_TOOL)
    assert MIB <= mount.status()["ram_bytes"] == alone
    mount.ctl("remove", "first")
    assert locked_bytes(mount, tool_of(container)) == MIB


def test_the_image_that_started_least_recently_makes_room(mounts, scratch, source):
    containers = {name: make_container(source / name, scratch) for name in "abc"}
    for seed, container in enumerate(containers.values()):
        write_seeded(tool_of(container), MIB, seed=seed + 1)
    mount = mounts(options=["ram_max=2600K"])

    def pinned():
        assert mount.status()["ram_bytes"] <= 2600 << 10
        return {name for name, each in containers.items() if locked_bytes(mount, tool_of(each))}

    for name in "ab":
        capture(mount, containers[name], name, READ_TOOL)
    start(mount, containers["a"], READ_TOOL)
    capture(mount, containers["c"], "c", READ_TOOL)
    assert pinned() == {"a", "c"}
    start(mount, containers["b"], READ_TOOL)
    wait_until(lambda: pinned() == {"b", "c"}, "the start to load its image")


def test_an_image_that_cannot_fit_pins_nothing_and_says_why(mounts, scratch, source):
    mount = mounts(options=["ram_max=512K"])
    capture(mount, make_container(source, scratch), "app", READ_TOOL)
    assert "raise ram_max" in mount.images()["app"]["reason"]
    assert mount.status()["ram_bytes"] == 0


def test_names_past_the_descriptor_limit_go_unpinned_and_opens_still_work(mounts, scratch, source):
    container = make_container(source, scratch)
    mount = mounts(rlimits={"nofile": 256})
    code = f"{READ_TOOL}; [entry.stat() for entry in os.scandir('usr/share')]"
    capture(mount, container, "app", code)
    image = mount.images()["app"]
    assert "too few descriptors" in image["reason"]
    assert 0 < image["pinned_names"] < 256
    assert image["bound_bytes"] == MIB
    with contextlib.ExitStack() as stack:
        for path in sorted((mount.path / "1/diff/usr/share").iterdir())[:20]:
            assert len(stack.enter_context(path.open("rb")).read()) == 1


def test_a_removed_layer_is_let_go_and_its_learnt_image_deleted(mounts, scratch, source):
    container, mount = make_container(source, scratch), mounts(options=["learn"])
    start(mount, container, READ_TOOL)
    assert str(tool_of(container)) in held_by(mount)
    for layer in container.layers:
        shutil.rmtree(layer.parent)
    mount.wait_until(lambda status: not status["images"] and not status["ram_bytes"])
    assert "/diff" not in held_by(mount)


def test_a_layer_that_is_a_mount_can_be_unmounted_and_is_then_let_go(mounts, scratch, source):
    container, mount = make_container(source, scratch), mounts()
    volume = ext4(scratch / "volume")
    furnish(volume)
    device = Path(run("findmnt", "-no", "SOURCE", volume).stdout.strip())
    run("mount", "--bind", volume, container.layers[1])
    run("umount", volume)
    capture(mount, container, "app", READ_TOOL)
    assert mount.images()["app"]["bound_bytes"] == MIB
    run("umount", container.layers[1])
    wait_until(lambda: not Path("/sys/fs/ext4", device.name).exists(), "the layer to be let go")


@pytest.fixture
def limited_cgroup(scratch):
    root, setting = Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes"
    if not (root / setting).exists():
        root, setting = root.parent, "memory.max"
    cgroup = root / scratch.name
    cgroup.mkdir()
    (cgroup / setting).write_text(str(64 * MIB))
    yield cgroup
    if cgroup.exists():
        cgroup.rmdir()


def test_pages_that_count_against_a_memory_limit_are_not_locked(
    mounts, scratch, source, limited_cgroup
):
    container, mount = make_container(source, scratch), mounts()
    write_seeded(container.layers[0] / "other", BLOCK)
    evict(tool_of(container))
    join = f"open('{limited_cgroup}/cgroup.procs', 'w').write('0')"
    capture(mount, container, "app", f"{join}; {READ_TOOL}; read('other')")
    assert Count(locked_bytes(mount, tool_of(container))) == 0
    image = mount.images()["app"]
    assert Count(image["bound_bytes"]) == BLOCK
    assert "memory limit" in image["reason"]

    limited_cgroup.rmdir()
    wait_until(lambda: mount.load() and locked_bytes(mount, tool_of(container)) == MIB, "the pins")


def test_a_renewal_never_locks_much_of_a_memory_limit(mounts, scratch, source, limited_cgroup):
    container, mount = make_container(source, scratch), mounts()
    evict(write_seeded(tool_of(container), 16 * MIB))
    join = f"open('{limited_cgroup}/cgroup.procs', 'w').write('0')"
    capture(mount, container, "app", f"{join}; {READ_TOOL}")
    worker, seen = mount.status()["worker_pid"], []
    with pausing_before_each("munlock", mount), ThreadPoolExecutor() as pool:
        renewal = pool.submit(mount.load)
        while not renewal.done():
            seen.append(locked_by(worker, tool_of(container)))
        renewal.result()
    assert Count(locked_bytes(mount, tool_of(container))) == 0
    assert 0 < max(seen) <= 4 * MIB  # smaps may show one window's pages and the next one's
