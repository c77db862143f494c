"""A reader that stays open sees a change behind the mount, with nobody opening the file again."""

import contextlib
import ctypes
import mmap
import os
import time

import pytest
from evidence import bind, opened
from twins import get
from volumes import tmpfs

from harness import BLOCK, KIB, READERS, read, run, wait_until, write_at, write_seeded
from harness.reader import opened as reading
from harness.system import SLOWNESS

SPAN = 64 * KIB
# The promise is a second. The rest is for a busy machine.
PATIENCE = 5 * SLOWNESS


def overlay(scratch, upper_home, *options):
    directories = [scratch / "lower", upper_home / "upper", upper_home / "work", scratch / "merged"]
    for directory in directories:
        directory.mkdir()
    paths = "lowerdir={},upperdir={},workdir={}".format(*directories)
    run("mount", "-t", "overlay", "-o", ",".join([paths, *options]), "overlay", directories[-1])
    return directories[-1]


SOURCES = {
    "disk": lambda scratch: scratch / "source",
    "tmpfs": lambda scratch: tmpfs(scratch / "memory"),
    "overlay": lambda scratch: overlay(scratch, scratch),
    "volatile overlay": lambda scratch: overlay(scratch, scratch, "volatile"),
    "overlay on tmpfs": lambda scratch: overlay(scratch, tmpfs(scratch / "memory")),
}
for_each_source = pytest.mark.parametrize("kind", SOURCES)


@contextlib.contextmanager
def writer_by_mapping(file):
    """Stores bytes at the file's start. Unlike Python's mmap, it keeps no descriptor."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    with opened(file, os.O_RDWR) as fd:
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        address = libc.mmap(None, SPAN, protection, mmap.MAP_SHARED, fd, ctypes.c_long(0))

    def store(data):
        # On tmpfs, a page that is read first is mapped writable with no change of any time.
        assert ctypes.string_at(address, len(data)) != data
        ctypes.memmove(address, data, len(data))

    try:
        yield store
    finally:
        libc.munmap(ctypes.c_void_p(address), SPAN)


@contextlib.contextmanager
def held_readers(mount, names):
    with contextlib.ExitStack() as stack:
        readers = [
            (how, name, stack.enter_context(reading(mount.path / name, how)))
            for name in names
            for how in READERS
        ]
        for _, name, read_file in readers:
            assert read_file(0, SPAN) == get(mount.source / name)[:SPAN]
        yield readers


def assert_all_come_to_see_the_source(mount, readers):
    def outdated(kinds):
        return [
            (how, name)
            for how, name, read_file in readers
            if how in kinds and read_file(0, SPAN) != get(mount.source / name)[:SPAN]
        ]

    assert outdated(["direct"]) == []
    wait_until(lambda: not outdated(READERS), "buffered and mapped readers to see it", PATIENCE)


@for_each_source
def test_open_readers_see_writes_with_and_without_a_boot_image(mounts, source, scratch, kind):
    mount = mounts(SOURCES[kind](scratch))
    files = [write_seeded(mount.source / name, SPAN + extra) for extra, name in enumerate("ab")]
    mount.capture("boot", read("a", 0, SPAN))
    assert mount.images()["boot"]["bound_bytes"] == (0 if "tmpfs" in kind else SPAN)
    with held_readers(mount, "ab") as readers, contextlib.ExitStack() as stack:
        for file in files:
            write_at(file, BLOCK, b"written")
        assert_all_come_to_see_the_source(mount, readers)

        # Only the first of these changes the files' times.
        writers = [stack.enter_context(writer_by_mapping(file)) for file in files]
        for word in (b"first", b"again"):
            for store in writers:
                store(word)
            assert_all_come_to_see_the_source(mount, readers)


@for_each_source
@pytest.mark.parametrize("mapped", ["before", "after"])
def test_a_mapped_write_shows_after_an_open_a_load_and_a_remount(
    mounts, source, scratch, kind, mapped
):
    mount = mounts(SOURCES[kind](scratch))
    file = write_seeded(mount.source / "file", SPAN)
    if mapped == "after":
        mount.capture("boot", read("file", 0, SPAN))
    with writer_by_mapping(file) as store:
        if mapped == "before":
            store(b"early")
            # A direct read would write the page back, and so have the next store change the times.
            mount.capture("boot", read("file", 0, SPAN, "buffered"))
        for word, settle in (
            (b"opens", lambda: None),
            (b"loads", mount.load),
            (b"again", mount.remount),
        ):
            store(word)
            settle()
            for how, read_with in READERS.items():
                assert read_with(mount.path / "file", 0, SPAN) == get(file), (how, word)


def test_an_open_reader_that_never_asks_for_the_size_sees_an_append(mount, source):
    """Where sendfile finds the end of the file, a mapping gets SIGBUS."""
    file = write_seeded(source / "file", BLOCK)
    with opened(mount.path / "file") as fd, opened(os.devnull, os.O_WRONLY) as sink:
        assert os.sendfile(sink, fd, 0, SPAN) == BLOCK
        write_at(file, BLOCK, bytes(SPAN))
        wait_until(lambda: os.sendfile(sink, fd, BLOCK, SPAN) == SPAN, "the new end", PATIENCE)


def test_a_file_on_tmpfs_says_why_it_is_not_served(mounts, scratch):
    mount = mounts(tmpfs(scratch / "memory"))
    write_seeded(mount.source / "file", SPAN)
    assert "tmpfs" in mount.capture("boot", read("file", 0, SPAN)).stderr
    assert "tmpfs" in mount.images()["boot"]["reason"]


def test_open_readers_see_a_change_after_their_worker_was_replaced(mount, source):
    file = write_seeded(source / "file", SPAN)
    bind(mount, "file", SPAN)
    with held_readers(mount, ["file"]) as readers:
        mount.kill_worker()
        write_at(file, BLOCK, b"written")
        assert_all_come_to_see_the_source(mount, readers)


def test_a_mapped_writer_through_the_mount_loses_nothing_while_its_cache_is_emptied(mount, source):
    file = write_seeded(source / "file", SPAN)
    with opened(mount.path / "file", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
        mapping[:] = bytes(SPAN)
        counters = memoryview(mapping).cast("Q")
        rounds, end = 0, time.monotonic() + 1
        while time.monotonic() < end:
            rounds += 1
            for index in range(0, len(counters), BLOCK // 8):
                counters[index] += 1
        counters.release()
    assert set(memoryview(get(file)).cast("Q")[:: BLOCK // 8]) == {rounds}
