"""A container's boot image serves where the same layers lie under other names."""

import shutil

import pytest
from overlays import Container

from harness import BLOCK, run, write_seeded
from harness.capturing import capturing

# The top layer gives no data, like one that only sets a working directory.
FILES = {1: ["usr/bin/server"], 2: ["usr/bin/sh", "usr/lib/libc.so"]}
BYTES = 3 * 16 * BLOCK
LAYOUTS = {
    "docker": ["overlay2/c41d/diff", "overlay2/07aa/diff", "overlay2/e5f3/diff"],
    "containerd": [f"io.containerd.snapshotter.v1.overlayfs/snapshots/{n}/fs" for n in (9, 5, 2)],
    "same names in another order": ["1/diff", "2/diff", "0/diff"],
}


def start(container, layers=None):
    assert container.mount(lower=layers).create() is None
    try:
        for number, names in FILES.items():
            for name in names:
                truth = (layers or container.layers)[number] / name
                assert (container.rootfs / name).read_bytes() == truth.read_bytes()
    finally:
        run("umount", container.rootfs)


@pytest.fixture
def theirs(mounts, scratch, store):
    """The layers on the node that captures. Its boot image is put in this node's store."""
    container = Container(scratch / "theirs", scratch / "their-bundle", count=3)
    for number, names in FILES.items():
        for name in names:
            write_seeded(container.layers[number] / name, 16 * BLOCK)
    maker = mounts(container.home, scratch / "their-store", options=["allow_other", "layers=fuse"])
    with capturing(maker, "app") as capture:
        start(container)
        capture.finish()
    maker.stop()
    shutil.copy(maker.image_path("app"), store)
    return container.layers


@pytest.fixture
def container(scratch, source):
    (source / "l").mkdir()
    return Container(source, scratch / "bundle")


def unpack(theirs, source, layout):
    return [shutil.copytree(a, source / b) for a, b in zip(theirs, layout, strict=True)]


def assert_hits(mount, container, layers):
    with mount.traffic() as traffic:
        start(container, layers)
    assert traffic.miss == 0
    assert traffic.hit + traffic.prefill >= BYTES


def await_found(mount, paths):
    mount.wait_until(
        lambda status: (
            status["images"]
            and sorted(status["images"][0]["found_at"]) == sorted(paths)
            and status["images"][0]["bound_bytes"] == BYTES
        )
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_first_start_hits_and_a_later_mount_compares_nothing(
    mounts, source, theirs, container, layout
):
    layers = unpack(theirs, source, LAYOUTS[layout])
    mount = mounts(options=["allow_other", "layers=fuse"])
    assert mount.load().stderr == ""
    assert_hits(mount, container, layers)
    await_found(mount, LAYOUTS[layout])

    mount.load()  # by which the store knows the layers
    mount.remount()
    assert_hits(mount, container, layers)
    status = mount.status()
    assert (status["comparisons"], status["metadata_misses"]) == (0, 0)
    assert status["images"][0]["last_boot"]


@pytest.mark.page_cache
def test_the_first_start_needs_nothing_of_the_layers_disk(disk, mounts, theirs, container):
    layers = unpack(theirs, disk.path, LAYOUTS["docker"])
    disk.make_cold()
    mount = mounts(disk.path, options=["allow_other", "layers=fuse"])
    mount.load()
    container.mount(lower=layers)
    disk.fail_reads(True)
    assert container.create() is None
    try:
        for number, names in FILES.items():
            for name in names:
                assert (container.rootfs / name).read_bytes() == (
                    theirs[number] / name
                ).read_bytes()
    finally:
        run("umount", container.rootfs)
        disk.fail_reads(False)


def test_layers_that_arrive_later_are_served_from_the_first_start_until_they_go(
    mounts, source, theirs, container
):
    mount = mounts(options=["allow_other", "layers=fuse"])
    assert "has not arrived" in mount.load().stderr
    layers = unpack(theirs, source, LAYOUTS["docker"])
    await_found(mount, LAYOUTS["docker"][1:])
    assert_hits(mount, container, layers)
    shutil.rmtree(source / "overlay2")
    mount.wait_until(lambda status: status["ram_bytes"] == 0)


def test_a_start_finds_a_second_copy_that_no_walk_reaches(mounts, source, theirs, container):
    first = unpack(theirs, source, LAYOUTS["docker"])
    deep = [f"1/2/3/4/5/6/7/{name}" for name in "abc"]
    second = unpack(theirs, source, deep)
    mount = mounts(options=["allow_other", "layers=fuse"])
    mount.load()
    start(container, second)
    await_found(mount, LAYOUTS["docker"][1:] + deep)
    mount.remount()
    for layers in (first, second):
        assert_hits(mount, container, layers)


@pytest.mark.usefixtures("theirs")
def test_other_layers_under_the_recorded_names_load_nothing(mounts, scratch, source):
    Container(source, scratch / "bundle", count=3)
    mount = mounts()
    assert "has not arrived" in mount.load().stderr
    assert (mount.status()["ram_bytes"], mount.status()["comparisons"]) == (0, 0)
