"""A boot image made on one node serves on another, whatever its file is called there."""

import os
import shutil
import time

import pytest

from harness import BLOCK, MIB, read, read_direct, write_at, write_seeded
from harness.capturing import hits
from harness.images import build, runs

BOOT = 64 * BLOCK
SIZE = MIB


@pytest.fixture
def original(scratch):
    return write_seeded(scratch / "elsewhere/debian.raw", SIZE)


@pytest.fixture
def image(original, store):
    """In this node's store, with nothing of the other node's state."""
    return build(
        original.parent, store / "boot.yolo", (0, 32, original.name), (99, 32, original.name)
    )


def copy(original, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(original, path)


def found(mount, name="boot"):
    return sorted(mount.images()[name]["found_at"])


def await_bound(mount, count=1):
    mount.wait_until(
        lambda status: (
            status["images"]
            and len(status["images"][0]["found_at"]) == count
            and status["images"][0]["bound_bytes"] == BOOT
            and status["images"][0]["state"] == "ready"
        )
    )


def test_a_capture_serves_a_renamed_copy_from_its_first_read(mounts, scratch, source, original):
    maker = mounts(original.parent, scratch / "their-store")
    maker.capture("boot", read(original.name, 0, BOOT))
    copy(original, source / "_base/5f0c")
    mount = mounts()
    shutil.copy(maker.image_path("boot"), mount.store)
    assert mount.load().stderr == ""
    assert hits(mount, "_base/5f0c") == BOOT
    mount.kill_worker()
    assert hits(mount, "_base/5f0c") == BOOT
    status = mount.images()["boot"]
    assert (status["state"], status["reason"], status["found_at"]) == (
        "ready",
        None,
        ["_base/5f0c"],
    )


@pytest.mark.usefixtures("image")
def test_every_copy_is_served_from_one_set_of_blocks_and_compared_once(mounts, source, original):
    names = ["a", "debian.raw", "z"]
    for name in names:
        copy(original, source / name)
    mount = mounts()
    mount.load()
    assert [hits(mount, name) for name in names] == [BOOT] * 3
    assert (mount.status()["comparisons"], mount.status()["ram_bytes"]) == (3, BOOT)

    mount.kill_worker()
    assert hits(mount, "debian.raw") == BOOT
    mount.load()
    assert [hits(mount, name) for name in names] == [BOOT] * 3
    assert mount.status()["comparisons"] == 3

    mount.stop()
    await_bound(mount.start(), 2)
    assert [hits(mount, name) for name in names] == [BOOT] * 3
    assert mount.status()["comparisons"] == 0

    write_at(mount.path / "a", 5 * BLOCK, b"only here")
    (source / "debian.raw").unlink()
    assert mount.load().stderr == ""
    assert [hits(mount, name) for name in "az"] == [BOOT - BLOCK, BOOT]


@pytest.mark.usefixtures("image")
def test_a_hint_that_fits_proves_nothing(mounts, source, original):
    write_at(copy(original, source / "similar"), 3 * BLOCK, b"not sampled")
    mount = mounts()
    assert "similar: 1 of 64 blocks differ" in mount.load().stderr
    assert hits(mount, "similar") == BOOT - BLOCK


@pytest.mark.usefixtures("image")
@pytest.mark.parametrize("size", [SIZE, 2 * SIZE])
def test_another_file_under_the_recorded_name_does_not_hide_the_right_one(
    mounts, source, original, size
):
    write_seeded(source / original.name, size, seed=1)
    copy(original, source / "right")
    mount = mounts()
    assert mount.load().stderr == ""
    assert (hits(mount, original.name), hits(mount, "right")) == (0, BOOT)


@pytest.mark.usefixtures("image")
def test_a_files_next_version_is_served_beside_its_backup(mount, source, original):
    copy(original, source / original.name)
    mount.load()
    (source / original.name).rename(source / "backup")
    write_at(copy(original, source / original.name), 0, b"next version")
    mount.load()
    assert (hits(mount, original.name), hits(mount, "backup")) == (BOOT - BLOCK, BOOT)


def test_of_many_variants_with_one_hint_each_file_gets_its_own(mounts, source, store, original):
    for number in range(6):
        variant = copy(original, original.with_name(f"variant{number}"))
        write_at(variant, 3 * BLOCK, b"variant %d" % number)
        build(variant.parent, store / f"v{number}.yolo", (0, 64, variant.name))
        copy(variant, source / f"file{number}")
    mount = mounts()
    mount.load()
    assert [hits(mount, f"file{number}") for number in range(6)] == [BOOT] * 6
    assert mount.status()["comparisons"] == 6 * 4


@pytest.mark.usefixtures("image")
def test_an_image_waits_outside_ram_for_a_file_that_arrives_later(mount, source, original):
    assert "has not arrived" in mount.load().stderr
    assert (mount.images()["boot"]["state"], mount.status()["ram_bytes"]) == ("unbound", 0)
    (source / "new").mkdir()
    with (source / "new/late").open("wb", buffering=0) as download:
        download.write(original.read_bytes()[: SIZE // 2])
        time.sleep(1.2)  # so that it is probably seen half done
        download.write(original.read_bytes()[SIZE // 2 :])
    await_bound(mount)
    assert hits(mount, "new/late") == BOOT

    (source / "new/late").rename(source / "renamed")
    mount.wait_until(lambda status: status["images"][0]["found_at"] == ["renamed"])
    await_bound(mount)
    assert hits(mount, "renamed") == BOOT


@pytest.mark.usefixtures("image")
def test_a_copy_that_no_walk_reaches_is_found_by_its_open(mount, source, original):
    name = "1/2/3/4/5/6/7/deep"
    copy(original, source / name)
    mount.load()
    assert found(mount) == []
    read_direct(mount.path / name, 0, BLOCK)
    await_bound(mount)
    assert hits(mount, name) == BOOT


@pytest.mark.usefixtures("image")
def test_appending_to_an_image_from_elsewhere_keeps_its_blocks(mount, source, original):
    copy(original, source / "here")
    mount.load()
    mount.capture("boot", read("here", 200 * BLOCK, BLOCK), options=["--append"])
    assert runs(mount.image_path("boot")) == [(0, 32, "here"), (99, 32, "here"), (200, 1, "here")]


@pytest.mark.usefixtures("image")
@pytest.mark.parametrize("damage", ["cut", "noise", "misleading"])
def test_damaged_places_cost_only_a_search(mount, source, original, damage):
    copy(original, source / "here")
    write_seeded(source / "else", SIZE)
    mount.load()
    mount.stop()
    places = mount.store / ".state/boot.places"
    saved = places.read_bytes()
    texts = {
        "cut": saved[:-3],
        "noise": b"\xff" * 99,
        "misleading": saved.replace(b"here", b"else"),
    }
    places.write_bytes(texts[damage])
    mount.start().load()
    assert (hits(mount, "here"), hits(mount, "else"), found(mount)) == (BOOT, 0, ["here"])


def bytes_read(mount):
    with open(f"/proc/{mount.status()['worker_pid']}/io") as file:
        return int(file.readline().split()[1])


def test_a_thousand_images_for_other_disks_take_no_ram_and_one_comparison(
    mount, scratch, source, original, image
):
    other = write_seeded(original.with_name("other.raw"), SIZE)
    foreign = build(other.parent, scratch / "foreign.yolo", (0, 8, other.name))
    for number in range(999):
        os.link(foreign, image.with_name(f"a{number}.yolo"))
    for number in range(20):
        write_seeded(source / f"disk{number}", SIZE)
    copy(original, source / "here")
    before = bytes_read(mount)
    assert "989 more boot images wait" in mount.load().stderr

    # One frame of each image and one block of each disk, where the hints alone would be 625 MiB.
    assert bytes_read(mount) - before < 1000 * foreign.stat().st_size + 8 * MIB
    assert hits(mount, "here") == BOOT
    assert (mount.status()["ram_bytes"], mount.status()["comparisons"]) == (BOOT, 1)
