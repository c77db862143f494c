"""A probe of a disk's format costs nothing, and the figures count only what happened."""

import os

import pytest
from evidence import bind, opened
from twins import get

from harness import BLOCK, KIB, MIB, READERS, read, read_buffered, read_direct, run, write_seeded
from harness.reader import opened as reading
from harness.reader import pread_direct


def like_nova(path):
    with open(path, "rb", buffering=0) as file:
        for _ in range(512):
            file.read(512)


PROBES = {
    "open": lambda path: os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK)),
    "head": lambda path: run("head", "-c1", path, errors="replace"),
    "direct": lambda path: read_direct(path, 0, BLOCK),
    "buffered": lambda path: read_buffered(path, 2 * MIB, BLOCK),
    "qemu-img": lambda path: run("qemu-img", "info", path),
    "nova": like_nova,
}


@pytest.fixture
def full_pool(mounts, source):
    """The image of "in" has pushed that of "out" out of RAM, and neither has been booted."""
    mount = mounts(options=["ram_max=3M"])
    for name in ("out", "in"):
        write_seeded(source / name, 8 * MIB)
        mount.capture(name, read(name, 0, 3 * MIB))
    return mount


def states(mount):
    return {name: (image["state"], image["last_boot"]) for name, image in mount.images().items()}


def test_probes_load_nothing_prefill_nothing_and_are_no_boots(full_pool):
    untouched = {"in": ("ready", None), "out": ("unloaded", None)}
    assert states(full_pool) == untouched
    for kind, probe in PROBES.items():
        with full_pool.traffic() as traffic:
            for name in ("out", "in"):
                probe(full_pool.path / name)
        assert traffic.hit <= (512 if kind == "nova" else 16) * KIB, kind
        assert states(full_pool) == untouched, kind
    full_pool.load("in")
    assert states(full_pool) == untouched
    assert full_pool.status()["prefill_bytes"] == 0


@pytest.mark.parametrize("how", READERS)
def test_a_boot_brings_its_image_back(full_pool, how):
    assert (
        READERS[how](full_pool.path / "out", MIB, MIB) == get(full_pool.source / "out")[MIB:][:MIB]
    )
    full_pool.wait_until(lambda status: states(full_pool)["out"][0] == "ready", "the load")
    assert states(full_pool)["out"][1] is not None


def test_a_direct_boot_after_a_probe_counts_its_own_bytes_and_no_prefill(mount, base):
    mount.capture("boot", read(base.name, 0, 3 * MIB))
    with mount.traffic() as traffic:
        PROBES["open"](mount.path / base.name)
        with opened(mount.path / base.name, os.O_RDONLY | os.O_DIRECT) as fd:
            pread_direct(fd, MIB, MIB)
    assert (traffic.hit, traffic.miss, mount.status()["prefills"]) == (MIB, 0, 0)


def test_a_buffered_boot_counts_its_prefill_apart_from_its_hits(mount, base):
    mount.capture("boot", read(base.name, 0, 3 * MIB))
    with reading(mount.remount().path / base.name, "buffered") as read_file:
        read_file(MIB, 256 * KIB)
        read_file(2 * MIB, BLOCK)
        status = mount.wait_until(lambda status: status["prefills"], "the prefill")
    assert 0 < status["hit_bytes"] < MIB
    assert status["prefills"] == 1
    assert 2 * MIB < status["prefill_bytes"] <= 3 * MIB
    assert status["images"][0]["prefill_bytes"] == status["prefill_bytes"]
    assert "prefill" in mount.ctl("status").stdout
    metric = f'yolofs_prefill_bytes_total{{mountpoint="{mount.path}"}} '
    assert metric in mount.ctl("status", "--prometheus").stdout


def test_a_boot_from_the_disk_counts_against_an_image_that_could_not_serve_it(mount, base):
    bind(mount, base.name, MIB)
    with opened(base, os.O_WRONLY) as writer:
        os.pwrite(writer, b"new", 0)
        read_direct(mount.path / base.name, 0, 3 * MIB)
    assert mount.images()["boot"]["hit_ratio"] == 0.25


def test_a_reader_that_stays_on_a_prefilled_file_is_a_boot_though_it_asks_nothing(full_pool):
    path = full_pool.path / "in"
    read_buffered(path, 0, 3 * MIB)
    full_pool.wait_until(lambda status: status["prefills"], "the prefill")
    first = states(full_pool)["in"][1]
    with opened(path):
        full_pool.wait_until(lambda _: states(full_pool)["in"][1] > first, "a later boot")
