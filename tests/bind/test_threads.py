"""Reads, writes, loads and captures at once: no stale byte, and nothing for ThreadSanitizer."""

import contextlib
import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from evidence import assert_hit, bind, comparisons, opened
from twins import attempt, get, put
from volumes import ext4_in_memory, source_on

from harness import BLOCK, MIB, READERS, evict, read, read_direct, seeded, write_at, write_seeded

pytestmark = [pytest.mark.threads, pytest.mark.time_limit(900)]
for_each_length = pytest.mark.parametrize("rounds", [20, pytest.param(250, marks=pytest.mark.full)])


@pytest.fixture
def source(scratch):
    return source_on(ext4_in_memory(scratch))


@contextlib.contextmanager
def meanwhile(*actions):
    """Repeats each action in a thread of its own until the block ends, and at least once."""
    done = threading.Event()

    def repeat(action):
        action()
        while not done.is_set():
            action()

    with ThreadPoolExecutor(len(actions)) as pool:
        running = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            done.set()
    for future in running:
        future.result()


class Versioned:
    """A file in which the first byte of each block counts the writes to that block."""

    BLOCKS = 64

    def __init__(self, mount, name):
        self.mount, self.name = mount, name
        self.acknowledged = [0] * self.BLOCKS
        self.bodies = [seeded(BLOCK - 1, block) for block in range(self.BLOCKS)]
        put(mount.source / name, b"".join(b"\0" + body for body in self.bodies))

    def everything(self):
        return read(self.name, 0, self.BLOCKS * BLOCK)

    def write(self, root, block):
        write_at(root / self.name, block * BLOCK, bytes([self.acknowledged[block] + 1]))
        self.acknowledged[block] += 1

    def check(self, how):
        """A read that opens after a write was acknowledged has that write, or a later one."""
        least = list(self.acknowledged)
        data = READERS[how](self.mount.path / self.name, 0, self.BLOCKS * BLOCK)
        for block, body in enumerate(self.bodies):
            assert data[block * BLOCK] >= least[block], f"{how}: block {block} is stale"
            assert data[block * BLOCK + 1 : (block + 1) * BLOCK] == body


@for_each_length
@pytest.mark.parametrize("side", ["path", "source"], ids=["through", "behind"])
def test_no_reader_sees_a_block_older_than_an_acknowledged_write(mount, side, rounds):
    written, quiet = Versioned(mount, "written"), Versioned(mount, "quiet")
    both = (written.everything(), quiet.everything())
    mount.capture("boot", *both)
    mount.capture("spare", *both)
    assert_hit(mount, "written", 0, MIB)
    generator = random.Random(1)

    def reading(how):
        return lambda: (written.check(how), quiet.check(how))

    def reload():
        mount.ctl("unload", "spare")
        mount.load("spare")

    with meanwhile(*map(reading, READERS), reload, lambda: mount.capture("again", *both)):
        for _ in range(rounds):
            mount.load("boot")
            written.write(getattr(mount, side), generator.randrange(written.BLOCKS))
            for how in READERS:
                written.check(how)
    mount.capture("boot", *both)
    assert_hit(mount, "written", 0, MIB)


@for_each_length
def test_blocks_pushed_to_the_kernel_never_bury_a_write(mount, rounds):
    """A buffered open pushes the image's blocks in order, and the write aims at the last."""
    size = 8 * MIB
    last = size - BLOCK
    original = get(write_seeded(mount.source / "file", size))[last:]
    file = mount.path / "file"
    mount.capture("boot", read(file.name, 0, size))
    with ThreadPoolExecutor(1) as pool:
        for number in range(rounds):
            mount.load()
            assert mount.images()["boot"]["bound_bytes"] == size
            opening = pool.submit(READERS["buffered"], file, 0, 1)
            time.sleep(number % 10 / 2000)
            with opened(file, os.O_RDWR) as writer:
                os.pwrite(writer, bytes([number]) * BLOCK, last)
                opening.result()
                assert os.pread(writer, BLOCK, last) == bytes([number]) * BLOCK
                os.pwrite(writer, original, last)


def test_touches_during_boots_cost_no_hit_and_no_comparison(mount, base):
    """Nova touches a base image at every spawn, while other guests boot from it."""
    bind(mount, base.name, 16 * BLOCK)
    file, expected, before = mount.path / base.name, get(base)[: 16 * BLOCK], comparisons(mount)

    def boot():
        assert read_direct(file, 0, 16 * BLOCK) == expected

    touches = (lambda: os.chown(file, 7, 7), lambda: os.setxattr(file, "user.a", os.urandom(4)))
    with mount.traffic() as traffic, meanwhile(boot, boot, *touches):
        for _ in range(500):
            os.utime(file)
    assert traffic.miss == 0 < traffic.hit
    assert comparisons(mount) == before
    assert mount.remount().status()["comparisons"] == 0


@for_each_length
def test_a_reader_of_a_name_that_is_being_replaced_gets_one_whole_version(mount, rounds):
    versions = [seeded(32 * BLOCK, number) for number in range(3)]
    put(mount.source / "file", versions[0])
    for number, version in enumerate(versions):
        put(mount.source / "file", version)
        bind(mount, "file", len(version), f"image{number}")

    def reading(how):
        def check():
            assert READERS[how](mount.path / "file", 0, MIB) in versions

        return check

    with meanwhile(*map(reading, READERS), lambda: evict(mount.path / "file")):
        for number in range(rounds):
            root = (mount.path, mount.source)[number % 2]
            put(root / "new", versions[number % 3])
            os.rename(root / "new", root / "file")
            mount.load()
            assert get(mount.path / "file") == versions[number % 3]


def test_concurrent_changes_to_names_leave_no_node_or_handle_behind(mount):
    def churn(seed):
        generator = random.Random(seed)

        def name():
            return mount.path / generator.choice("de") / generator.choice("abc")

        def step():
            with opened(name(), os.O_WRONLY | os.O_CREAT) as fd:
                os.write(fd, b"data")
            attempt(os.rename, name(), name())
            attempt(os.link, name(), name())
            assert attempt(get, name()) in (b"", b"data", "ENOENT")
            assert attempt(os.unlink, name()) in ("ok", "ENOENT")
            assert set(os.listdir(name().parent)) <= set("abc")

        return step

    nodes = mount.status()["nodes"]
    for directory in "de":
        (mount.path / directory).mkdir()
    last = churn(3)
    with meanwhile(*map(churn, range(3))):
        for _ in range(200):
            last()
    for directory in "de":
        shutil.rmtree(mount.path / directory)
    mount.wait_until(lambda status: (status["nodes"], status["handles"]) == (nodes, 0))
