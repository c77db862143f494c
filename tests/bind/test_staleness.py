"""However a captured file changes, through the mount or behind it, readers get its new bytes."""

import contextlib
import itertools
import mmap
import os
import signal

import pytest
from changes import (
    CHANGES,
    IN_PLACE,
    ORIGINAL,
    OTHER,
    SIZE,
    keeping_times,
    make_file,
    overwrite,
    recreate,
    rename_over,
)
from evidence import let_descriptors_close, opened
from twins import get
from volumes import ext4

from harness import BLOCK, MIB, READERS, read, wait_until, write_at
from harness.reader import pread_direct

for_each_side = pytest.mark.parametrize("side", ["path", "source"], ids=["through", "behind"])
for_each_reader = pytest.mark.parametrize("how", READERS)


def whole(path, how):
    return READERS[how](path, 0, MIB)


def capture_and_hit(mount, files):
    """Makes and captures the file of each (reader, name), and shows that its reader hits."""
    for _, name in files:
        make_file(mount.source / name)
    mount.capture("boot", *(read(name, 0, MIB) for _, name in files))
    with mount.traffic() as traffic:
        for how, name in files:
            assert whole(mount.path / name, how) == ORIGINAL
    assert traffic.miss == 0
    assert traffic.hit >= SIZE * len(files)
    return files


def one_for_each_reader(mount):
    return capture_and_hit(mount, [(how, f"{how}/file") for how in READERS])


def one_for_each_reader_and_change(mount, changes):
    cases = {
        (how, f"{how}-{change.__name__}/file"): change
        for how, change in itertools.product(READERS, changes)
    }
    return capture_and_hit(mount, cases)


def assert_changed(mount, files):
    for how, name in files:
        assert whole(mount.path / name, how) == get(mount.source / name) != ORIGINAL, name


@contextlib.contextmanager
def held_reader(path, how):
    """A function that reads the file through one descriptor or mapping, which stays open."""
    with opened(path, os.O_RDONLY | (os.O_DIRECT if how == "direct" else 0)) as fd:
        if how == "mmap":
            with mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
                yield lambda: mapping[: mapping.size()]
        elif how == "direct":
            yield lambda: pread_direct(fd, 0, MIB)[:SIZE]
        else:
            yield lambda: os.pread(fd, SIZE, 0)


@for_each_side
@pytest.mark.parametrize("change", CHANGES)
def test_every_reader_gets_the_new_bytes_at_once_and_ever_after(mount, side, change):
    files = one_for_each_reader(mount)
    for how, name in files:
        keeping_times(change, getattr(mount, side) / name)
        assert_changed(mount, [(how, name)])
    for settle in (mount.load, mount.remount):
        settle()
        assert_changed(mount, files)


@pytest.mark.parametrize("ending", ["unmounted", "killed"])
def test_changes_made_while_the_daemon_was_down_are_seen(mount, ending):
    cases = one_for_each_reader_and_change(mount, CHANGES)
    if ending == "killed":
        status = mount.status()
        for process in ("keeper_pid", "worker_pid"):
            os.kill(status[process], signal.SIGKILL)
        wait_until(mount.has_ended, "the daemon to end")
    mount.stop()
    for (_, name), change in cases.items():
        keeping_times(change, mount.source / name)
    for settle in (mount.start, mount.load):
        settle()
        assert_changed(mount, cases)


@for_each_side
def test_a_reader_that_stays_open_sees_a_change(mount, side):
    """Through the mount at once, and behind it by the time that anyone has opened the file."""
    for (how, name), change in one_for_each_reader_and_change(mount, IN_PLACE).items():
        with held_reader(mount.path / name, how) as contents:
            assert contents() == ORIGINAL
            keeping_times(change, getattr(mount, side) / name)
            if side == "source":
                os.close(os.open(mount.path / name, os.O_RDONLY))
            assert contents() == get(mount.source / name)[:SIZE], name


def test_a_direct_reader_that_stays_open_comes_to_see_a_change_behind_the_mount_unaided(mount):
    capture_and_hit(mount, [("direct", "directory/file")])
    with held_reader(mount.path / "directory/file", "direct") as contents:
        keeping_times(overwrite, mount.source / "directory/file")
        wait_until(lambda: contents() == get(mount.source / "directory/file"), "the new bytes")


def test_a_write_is_seen_before_its_writer_closes_and_after_a_load(mount):
    for how, name in one_for_each_reader(mount):
        with opened(mount.path / name, os.O_WRONLY) as writer:
            for block in range(3):
                os.pwrite(writer, b"new", block * BLOCK)
                assert_changed(mount, [(how, name)])
                mount.load()


@for_each_side
@pytest.mark.parametrize("settle", [False, True], ids=["at once", "after a load"])
def test_a_dirty_mapping_written_again_between_two_opens_is_seen(mount, side, settle):
    """Only the first store to a page moves the file's times."""
    for how, name in one_for_each_reader(mount):
        with opened(getattr(mount, side) / name, os.O_RDWR) as fd:
            mapping = mmap.mmap(fd, 0)
        with mapping:
            for word in (b"first", b"again", ORIGINAL[:5], b"still"):
                mapping[:5] = word
                assert whole(mount.path / name, how) == word + ORIGINAL[5:], (how, word)
                if settle:
                    mount.load()
            mapping[:5] = b"final"
        assert whole(mount.path / name, how) == b"final" + ORIGINAL[5:], how


@for_each_reader
def test_a_mapping_that_was_dirty_before_the_capture_is_seen_when_written_again(mount, how):
    make_file(mount.source / "directory/file")
    with opened(mount.source / "directory/file", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
        mapping[:5] = b"first"
        mount.capture("boot", read("directory/file", 0, MIB), check=False)
        assert whole(mount.path / "directory/file", how)[:5] == b"first"
        mapping[:5] = b"again"
        assert whole(mount.path / "directory/file", how)[:5] == b"again"
        mapping[:5] = b"final"
    assert whole(mount.remount().path / "directory/file", how)[:5] == b"final"


@pytest.mark.parametrize(
    "refresh",
    [os.utime, lambda fd: os.fchmod(fd, 0o600), lambda fd: os.setxattr(fd, "user.a", b"")],
    ids=["utime", "chmod", "xattr"],
)
def test_a_touch_through_the_mount_does_not_hide_a_change_behind_it(mount, refresh):
    """By descriptor, so that no lookup comes between the change and the touch."""
    files = one_for_each_reader(mount)
    for _, name in files:
        with opened(mount.path / name) as fd:
            keeping_times(overwrite, mount.source / name)
            refresh(fd)
    assert_changed(mount, files)
    assert_changed(mount.remount(), files)


@for_each_side
def test_a_file_replaced_or_unlinked_while_open_keeps_its_contents(mount, side):
    cases = one_for_each_reader_and_change(mount, [rename_over, recreate])
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(held_reader(mount.path / name, how)) for how, name in cases]
        for (_, name), change in cases.items():
            change(getattr(mount, side) / name)
        for settle in (
            lambda: None,
            lambda: mount.capture("boot", *(read(name, 0, MIB) for _, name in cases)),
            lambda: let_descriptors_close(mount),
        ):
            settle()
            assert {whole(mount.path / name, how) for how, name in cases} == {OTHER}
            assert {contents() for contents in held} == {ORIGINAL}


def test_a_change_within_one_tick_of_a_coarse_clock_is_seen(mounts, scratch):
    """With 128-byte inodes, ext4 keeps whole seconds and no birth time."""
    mount = mounts(ext4(scratch / "volume", "64M", "-I", "128"))
    files = one_for_each_reader(mount)
    for word in (b"first", b"again", b"final"):
        for how, name in files:
            write_at(mount.source / name, 0, word)
            assert whole(mount.path / name, how) == word + ORIGINAL[5:], (how, word)
        if word == b"again":
            mount.load()
