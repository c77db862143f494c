"""The memory that boot images take: its budget, its size and its locking."""

import os

import pytest

from harness import BLOCK, KIB, MIB, one_line, read, wait_until, write_seeded
from harness.capturing import hits


def pids(mount):
    status = mount.status()
    return status["keeper_pid"], status["worker_pid"]


def system_share(pid, field="Pss:"):
    """Resident bytes, with the pages that processes share counted once among them."""
    with open(f"/proc/{pid}/smaps_rollup") as lines:
        return next(int(line.split()[1]) * KIB for line in lines if line.startswith(field))


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("512M", 512 * MIB),
        ("512MiB", 512 * MIB),
        ("2g", 2048 * MIB),
        ("1.5G", 1536 * MIB),
        ("64k", 64 * KIB),
        ("8192B", 8192),
        ("1048576", MIB),
    ],
)
def test_sizes_are_read_as_people_type_them(mounts, text, size):
    assert mounts(options=[f"ram_max={text}"]).status()["ram_max"] == size


def test_the_default_budget_is_a_tenth_of_ram(mount):
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert abs(mount.status()["ram_max"] - ram // 10) < MIB


def test_an_image_past_the_budget_is_left_out_with_the_reason(mount, base):
    mount.capture("large", read(base.name, 0, 3 * MIB))
    mount.capture("small", read(base.name, 3 * MIB, BLOCK))
    mount.stop()
    mount.options = ["ram_max=2M"]
    assert "ram_max" in one_line(mount.start().load(check=False), 1)
    assert mount.images()["large"]["state"] == "unloaded"
    assert "ram_max" in mount.images()["large"]["reason"]
    assert mount.status()["ram_bytes"] == hits(mount, base.name) == BLOCK


def test_images_together_stay_within_the_budget(mounts, base):
    mount = mounts(options=["ram_max=2M"])
    for number in range(4):
        mount.capture(f"boot{number}", read(base.name, number * MIB, MIB), check=False)
        assert mount.image_path(f"boot{number}").exists()
        assert mount.status()["ram_bytes"] == hits(mount, base.name) == min(number + 1, 2) * MIB


def test_an_image_that_fills_the_budget_can_be_captured_again(mounts, base):
    mount = mounts(options=["ram_max=2M"])
    mount.capture("boot", read(base.name, 0, 2 * MIB))
    mount.capture("boot", read(base.name, 2 * MIB, 2 * MIB))
    assert hits(mount, base.name, 2 * MIB, 2 * MIB) == 2 * MIB


# The sanitizers turn mlock() into a call that does nothing.
@pytest.mark.plain
def test_blocks_are_locked_in_memory(mount, base):
    def locked():
        return sum(system_share(pid, "Locked:") for pid in pids(mount))

    before = locked()
    mount.capture("boot", read(base.name, 0, 4 * MIB))
    assert locked() - before >= 4 * MIB
    assert mount.status()["ram_locked"]


@pytest.mark.plain
def test_without_the_right_to_lock_memory_it_warns_and_serves(mounts, base):
    mount = mounts(rlimits={"memlock": 0}, wrapper=["setpriv", "--bounding-set=-ipc_lock"])
    mount.capture("boot", read(base.name, 0, MIB))
    assert hits(mount, base.name) == MIB
    assert not mount.status()["ram_locked"]
    assert "lock" in mount.log()


@pytest.mark.plain
def test_memory_is_the_blocks_and_little_more_and_returns_at_unload(mount, source):
    def used():
        return sum(map(system_share, pids(mount)))

    size = 64 * MIB
    write_seeded(source / "disk", size)
    mount.capture("boot", read("disk", 0, size))
    assert size <= used() <= 1.05 * size + 32 * MIB
    assert hits(mount.remount(), "disk") == size
    assert size <= used() <= 1.05 * size + 32 * MIB
    mount.ctl("unload", "boot")
    wait_until(lambda: used() <= 32 * MIB, "the memory to return")
