"""A file has one set of locks, through the mount and on the source's own path."""

import contextlib
import itertools
import os
import random
import sqlite3

import pytest
from evidence import assert_hit, bind, comparisons, opened
from locking import KINDS, READ, UNLOCK, WRITE, conflicting, lock, lockers, try_lock
from twins import Twins, User, attempt, put

from harness import BLOCK, NOBODY, wait_until, write_at
from harness.crashing import SHIM, descriptors, install


@pytest.fixture
def locker(mounts):
    with lockers() as start:
        yield start


@pytest.mark.parametrize("kind", KINDS)
def test_a_lock_excludes_others_on_every_path_until_its_holder_is_killed(mount, locker, kind):
    put(mount.source / "file")
    os.link(mount.source / "file", mount.source / "link")
    paths = [mount.path / "file", mount.path / "link", mount.source / "file"]
    for held in (mount.path, mount.source):
        holder = locker(held / "file")
        assert holder.call(lock, kind) == "ok"
        assert [try_lock(path, kind) for path in paths] == ["EAGAIN"] * 3
        holder.kill()
        assert try_lock(mount.path / "file", kind) == "ok"
        wait_until(lambda: try_lock(mount.source / "file", kind) == "ok", "the lock to be freed")


@pytest.mark.parametrize("kind", KINDS)
def test_a_lock_outlasts_changes_to_the_file_behind_the_mount(mount, locker, kind):
    put(mount.source / "file")
    locker(mount.path / "file").call(lock, kind)
    put(mount.source / "file", b"other contents", 0o600)
    assert try_lock(mount.path / "file", kind) == "EAGAIN"
    os.rename(mount.source / "file", mount.source / "moved")
    assert try_lock(mount.path / "moved", kind) == "EAGAIN"


@pytest.mark.threads
@pytest.mark.parametrize("kind", KINDS)
def test_a_lock_is_free_as_soon_as_its_file_is_closed(mount, kind):
    put(mount.source / "file")
    with opened(mount.path / "file", os.O_RDWR) as other:
        for _ in range(500):
            with opened(mount.path / "file", os.O_RDWR) as fd:
                lock(fd, kind)
            lock(other, "flock" if kind == "flock" else "ofd")
            lock(other, "flock" if kind == "flock" else "ofd", UNLOCK)


def test_each_kind_of_lock_ends_at_the_close_that_ends_it_on_a_plain_file(mount):
    def steps():
        put("file")
        for kind in KINDS:
            fd = os.open("file", os.O_RDWR)
            lock(fd, kind)
            path = os.path.abspath("file")
            rival = os.open(path, os.O_RDWR)
            rival_kind = "flock" if kind == "flock" else "ofd"
            for closed in (os.open(path, os.O_RDONLY), os.dup(fd), fd):
                os.close(closed)
                yield attempt(lock, rival, rival_kind)
                lock(rival, rival_kind, UNLOCK)
            os.close(rival)

    last_close, any_close = ["EAGAIN", "EAGAIN", "ok"], ["ok"] * 3
    assert Twins(mount).agree(steps) == last_close + any_close + last_close


@pytest.mark.threads
def test_random_locks_on_both_paths_give_what_one_plain_file_gives(mount, scratch, locker):
    plain = scratch / "plain"
    put(plain)
    put(mount.source / "file")
    through, behind = mount.path / "file", mount.source / "file"
    pairs = [(locker(plain, plain), locker(path, path)) for path in (through, through, behind)]
    generator = random.Random(1)
    outcomes = set()
    for step in range(600):
        pair, kind = generator.choice(pairs), generator.choice(KINDS)
        mode = generator.choice([READ, READ, WRITE, UNLOCK, UNLOCK, UNLOCK])
        arguments = (kind, mode, generator.randrange(12), generator.randrange(4))
        file = generator.randrange(2)
        if kind != "flock" and mode != UNLOCK:
            free = [each.call(conflicting, *arguments, file=file) == "ok" for each in pair]
            assert free[0] == free[1], (step, arguments)
        expected, actual = (each.call(lock, *arguments, file=file) for each in pair)
        assert actual == expected, (step, arguments)
        outcomes.add((kind, actual))
    assert outcomes == set(itertools.product(KINDS, ["ok", "EAGAIN"]))


def test_the_holder_of_a_posix_lock_is_named(mount, locker):
    put(mount.source / "file")
    for start, path in enumerate([mount.path, mount.source]):
        holder = locker(path / "file")
        holder.call(lock, "posix", WRITE, start * 10, 5)
        found = locker(mount.path / "file").call(conflicting, "posix", READ, start * 10 + 1, 1)
        assert found == (WRITE, start * 10, 5, holder.pid)


def test_a_user_locks_a_file_whose_mode_has_been_taken_away(mounts, source, store):
    for directory in (source, store):
        os.chown(directory, NOBODY, NOBODY)

    def steps():
        for number, kind in enumerate(KINDS):
            put(f"{number}")
            first, second = (os.open(f"{number}", os.O_RDWR) for _ in range(2))
            os.fchmod(first, 0)
            yield attempt(lock, first, kind)
            yield attempt(lock, second, "flock" if kind == "flock" else "ofd", READ)

    answers = Twins(mounts(user=NOBODY)).answers(steps, User(NOBODY, NOBODY))
    assert answers == ["ok", "EAGAIN"] * 3


@pytest.mark.parametrize("kind", KINDS)
def test_a_lock_survives_a_kill_and_an_upgrade_and_is_still_freed(mounts, scratch, locker, kind):
    trigger = scratch / "trigger"
    mount = mounts(binary=install(scratch / "yolofs"), env=SHIM | {"CRASH_TRIGGER": str(trigger)})
    put(mount.source / "file")
    paths = [mount.path / "file", mount.source / "file"]
    holder = locker(mount.path / "file")
    holder.call(lock, kind, READ, 0, 1)

    # The worker dies with the lock taken, and its answer not yet given.
    mount.expected_restarts += 1
    trigger.touch()
    assert holder.call(lock, kind, WRITE, 1, 1) == "ok"
    assert mount.status()["restarts"] == 1
    for event in (mount.kill_worker, lambda: mount.ctl("upgrade")):
        event()
        for path, start in itertools.product(paths, (0, 1)):
            assert try_lock(path, kind, WRITE, start, 1) == "EAGAIN"
    holder.kill()
    assert try_lock(mount.path / "file", kind) == "ok"
    mount.wait_until(lambda status: status["handles"] == 0, "every handle to close")
    assert descriptors(mount).count(str(mount.source / "file")) <= 1


def test_locks_cost_a_file_no_hit(mounts, base):
    mount = mounts(options=["nopassthrough"])
    bind(mount, base.name, BLOCK)
    before = comparisons(mount)
    with opened(mount.path / base.name, os.O_RDWR) as fd:
        lock(fd, "flock")
        lock(fd, "ofd", READ, 100, 1)
        os.utime(fd)
        assert_hit(mount, base.name, 0, BLOCK)
        lock(fd, "ofd", WRITE, 200, 1)
        assert_hit(mount, base.name, 0, BLOCK)
        lock(fd, "ofd", UNLOCK, 200, 1)
        os.utime(fd)
        assert comparisons(mount) == before
        mount.capture("more", command=["head", "-c", "64k", base.name])
        assert_hit(mount, base.name, BLOCK, BLOCK)
        assert try_lock(base, "ofd", WRITE, 100, 1) == "EAGAIN"


@pytest.mark.parametrize("bound", [False, True])
def test_a_lock_shows_what_its_former_holder_wrote_on_the_other_path(mounts, base, bound):
    mount = mounts(options=["nopassthrough"])
    if bound:
        bind(mount, base.name, BLOCK)
    with opened(mount.path / base.name) as fd:
        for number in range(20):
            os.pread(fd, BLOCK, 0)
            write_at(base, 0, bytes([number]))
            if bound and number == 0:
                mount.load()
            lock(fd, "ofd", READ)
            assert os.pread(fd, 1, 0) == bytes([number])
            lock(fd, "ofd", UNLOCK)


def count_up(_, path):
    with contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
        database.execute("pragma synchronous = off")
        for _ in range(100):
            database.execute("update counter set value = value + 1")


def test_sqlite_loses_no_update_between_the_two_paths(mount, locker):
    with contextlib.closing(sqlite3.connect(mount.source / "db")) as database:
        database.execute("create table counter as select 0 as value")
        counters = {path: locker("/dev/null") for path in (mount.path, mount.source)}
        for path, counter in counters.items():
            counter.begin(count_up, path / "db")
        assert [counter.result() for counter in counters.values()] == ["ok", "ok"]
        assert database.execute("select value from counter").fetchall() == [(200,)]
