"""What a capture records, whatever the caches hold and whoever else reads."""

import os
import stat
from pathlib import Path

import pytest

from harness import (
    BLOCK,
    KIB,
    MIB,
    NOBODY,
    READERS,
    YOLOCTL,
    one_line,
    read,
    read_direct,
    reader,
    run,
    wait_until,
    write_seeded,
)
from harness.capturing import capturing, hits
from harness.images import without_times
from harness.reader import opened

RANGES = [(2 * MIB, 3 * BLOCK), (0, BLOCK), (MIB + BLOCK, 40 * BLOCK)]
RECORDED = sum(length for _, length in RANGES)


def boot(name, how="direct"):
    return [read(name, offset, length, how) for offset, length in RANGES]


def hits_of_boot(mount, name):
    return sum(hits(mount, name, offset, length) for offset, length in RANGES)


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
@pytest.mark.parametrize("how", READERS)
def test_capture_records_exactly_what_was_read(mount, base, how, warm):
    if warm:
        (mount.path / base.name).read_bytes()
    mount.capture("boot", *boot(base.name, how))
    assert hits_of_boot(mount, base.name) == hits(mount, base.name) == RECORDED


@pytest.mark.parametrize("how", READERS)
def test_capture_is_exact_while_another_image_serves_the_file(mount, base, how):
    mount.capture("all", read(base.name, 0, 4 * MIB))
    (mount.path / base.name).read_bytes()
    mount.capture("boot", *boot(base.name, how))
    mount.ctl("remove", "all")
    assert hits_of_boot(mount, base.name) == hits(mount, base.name) == RECORDED


@pytest.mark.parametrize("how", READERS)
def test_capture_misses_nothing_of_a_file_that_was_already_open(mounts, base, how):
    mount = mounts(options=["nopassthrough"])
    with opened(mount.path / base.name, how) as read_open_file:
        assert read_open_file(0, 4 * MIB) == base.read_bytes()
        with capturing(mount, "boot") as capture:
            for offset, length in RANGES:
                read_open_file(offset, length)
            capture.finish()
    assert hits_of_boot(mount, base.name) == RECORDED


@pytest.mark.parametrize("how", READERS)
def test_an_ordinary_users_capture_misses_nothing(mounts, source, store, base, how):
    run("chown", "-R", f"{NOBODY}:{NOBODY}", source, store)
    mount = mounts(user=NOBODY)
    run("cat", mount.path / base.name, user=NOBODY)
    mount.capture("boot", *boot(base.name, how))
    with mount.remount().traffic() as traffic:
        run(*mount.inside(reader(*boot(base.name))), user=NOBODY)
    assert (traffic.hit, traffic.miss) == (RECORDED, 0)


def test_reads_before_and_after_a_capture_are_not_recorded(mount, base):
    read_direct(mount.path / base.name, 0, BLOCK)
    mount.capture("boot", read(base.name, BLOCK, BLOCK))
    read_direct(mount.path / base.name, 2 * BLOCK, BLOCK)
    assert hits(mount.remount(), base.name) == BLOCK


def test_readahead_returns_when_the_capture_ends(mount, base):
    device = mount.path.stat().st_dev
    setting = Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb")
    before = setting.read_text()
    assert int(before) > 0
    mount.capture("boot", read(base.name, 0, BLOCK))
    assert setting.read_text() == before
    with capturing(mount, "killed") as capture:
        capture.process.kill()
    wait_until(lambda: setting.read_text() == before, "readahead to return")


@pytest.mark.parametrize(
    ("paths", "kept"),
    [
        (["vm/a"], {"vm/a"}),
        (["{mount}/vm/a"], {"vm/a"}),
        (["vm"], {"vm/a", "vm/ab", "vm/deep/b"}),
        (["./vm/deep/", "vm2/c"], {"vm/deep/b", "vm2/c"}),
    ],
    ids=["file", "absolute", "directory", "several"],
)
def test_path_keeps_the_readers_of_other_files_out(mount, source, paths, kept):
    names = ["vm/a", "vm/ab", "vm/deep/b", "vm2/c"]
    for name in names:
        write_seeded(source / name, 64 * KIB)
    options = [word for path in paths for word in ("--path", path.format(mount=mount.path))]
    mount.capture("boot", *(read(name, 0, BLOCK) for name in names), options=options)
    assert {name for name in names if hits(mount, name)} == kept


@pytest.mark.threads
def test_two_captures_at_once_each_record_their_own_files(mount, source, base):
    write_seeded(source / "other", MIB)
    with capturing(mount, "outer", "--path", base.name) as outer:
        mount.capture("inner", read("other", 0, BLOCK, "mmap"), options=["--path", "other"])
        READERS["mmap"](mount.path / base.name, 0, 2 * BLOCK)
        outer.finish()
    assert {name: image["bytes"] for name, image in mount.images().items()} == {
        "inner": BLOCK,
        "outer": 2 * BLOCK,
    }


def test_a_capture_replaces_the_image_of_its_name(mount, base):
    mount.capture("boot", read(base.name, 0, 2 * BLOCK))
    mount.capture("boot", read(base.name, MIB, BLOCK))
    assert hits(mount, base.name) == hits(mount, base.name, MIB, BLOCK) == BLOCK


def test_append_gives_the_image_of_both_boots_in_a_row(mount, source, base):
    write_seeded(source / "other", MIB)
    first = [read(base.name, 4 * BLOCK, 4 * BLOCK)]
    second = [read("other", 0, BLOCK), read(base.name, 0, 6 * BLOCK)]
    mount.capture("boot", *first)
    mount.capture("boot", *second, options=["--append"])
    assert (hits(mount, base.name), hits(mount, "other")) == (8 * BLOCK, BLOCK)
    mount.capture("both", *first, *second)
    assert without_times(mount.image_path("boot")) == without_times(mount.image_path("both"))


def test_append_to_a_damaged_image_is_refused(mount, base):
    mount.image_path("boot").write_bytes(b"not an image")
    result = mount.capture("boot", read(base.name, 0, BLOCK), options=["--append"], check=False)
    assert "boot" in one_line(result, 1)
    assert mount.image_path("boot").read_bytes() == b"not an image"


def test_the_same_reads_give_the_same_file_but_for_its_times(mounts, scratch, base):
    write_seeded(scratch / "copy" / base.name, 4 * MIB)
    first, second = mounts(), mounts(scratch / "copy", scratch / "second-store")
    first.capture("one", *boot(base.name))
    second.capture("two", *boot(base.name))
    assert without_times(first.image_path("one")) == without_times(second.image_path("two"))


def test_a_captured_image_verifies_and_is_private(mount, base):
    mount.capture("boot", *boot(base.name))
    run(YOLOCTL, "verify", mount.image_path("boot"))
    assert stat.S_IMODE(mount.image_path("boot").stat().st_mode) == 0o600
    assert mount.image_path("boot").stat().st_size < 1.05 * RECORDED
