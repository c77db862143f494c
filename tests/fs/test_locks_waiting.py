"""A wait for a lock can be interrupted, takes no thread, and outlasts the worker."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from evidence import opened
from locking import KINDS, UNLOCK, WRITE, lock, lockers, try_lock
from twins import put

from harness import wait_until
from harness.crashing import install, kill_repeatedly

pytestmark = pytest.mark.threads


@pytest.fixture
def locker(mount):
    with lockers() as start:
        yield start


@pytest.fixture
def mount(mounts, scratch, source):
    put(source / "file")
    put(source / "other")
    return mounts(binary=install(scratch / "yolofs"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_waiter_gets_the_lock_whichever_path_it_was_held_on(mount, locker, kind):
    paths = [mount.path / "file", mount.source / "file"]
    for held, wanted in [(0, 0), (0, 1), (1, 0)]:
        holder, waiter = locker(paths[held]), locker(paths[wanted])
        assert holder.call(lock, kind, wait=True) == "ok"
        waiter.wait_for(kind)
        holder.kill()
        assert waiter.result() == "ok"
        assert try_lock(paths[held], kind) == "EAGAIN"
        waiter.kill()


@pytest.mark.parametrize("kind", KINDS)
def test_a_signal_ends_a_wait_and_leaves_no_lock(mount, locker, kind):
    holder = locker(mount.source / "file")
    holder.call(lock, kind)
    interrupted, killed = locker(mount.path / "file"), locker(mount.path / "file")
    interrupted.wait_for(kind)
    killed.wait_for(kind)
    interrupted.interrupt()
    assert interrupted.result() == "EINTR"
    killed.kill()
    holder.kill()
    assert try_lock(mount.path / "file", kind) == "ok"


@pytest.mark.parametrize("kind", ["flock", "posix"])
def test_a_wait_outlasts_kills_and_does_not_hold_up_an_upgrade(mount, locker, kind):
    holder, patient, impatient = (locker(mount.path / "file") for _ in range(3))
    holder.call(lock, kind)
    patient.wait_for(kind)
    mount.ctl("upgrade")
    for seed in range(4):
        impatient.wait_for(kind)
        kill_repeatedly(mount, 1, seed)
        worker = mount.status()["worker_pid"]
        mount.expected_restarts += 1
        impatient.interrupt()
        os.kill(worker, 9)
        assert impatient.result() == "EINTR"
        mount.wait_until(lambda status, old=worker: status["worker_pid"] != old)
    assert patient.is_waiting()
    holder.call(lock, kind, UNLOCK)
    assert patient.result() == "ok"
    assert try_lock(mount.source / "file", kind) == "EAGAIN"


def test_more_waiters_than_threads_hold_nothing_up_and_each_gets_its_turn(mount):
    count, tasks = 400, Path("/proc/self/task")

    def take_turn(_):
        with opened(mount.path / "file", os.O_RDWR) as fd:
            ready.append(fd)
            lock(fd, "ofd", wait=True)
            os.pwrite(fd, b"%4d" % (int(os.pread(fd, 4, 0)) + 1), 0)

    def waiting():
        places = [(task / "wchan").read_text() for task in tasks.iterdir()]
        return len(ready) == count and sum("request" in place for place in places) >= count

    ready = []
    put(mount.source / "file", b"   0")
    with ThreadPoolExecutor(count) as pool, opened(mount.source / "file", os.O_RDWR) as held:
        lock(held, "ofd")
        turns = pool.map(take_turn, range(count))
        wait_until(waiting, "all to wait")
        mount.wait_until(lambda status: status["requests"] == 0, "no request to be under way")
        assert (mount.path / "other").read_bytes() == b"data"
        lock(held, "ofd", UNLOCK)
        list(turns)
    assert int((mount.source / "file").read_bytes()) == count


@pytest.mark.parametrize("files", [("file", "file"), ("file", "other")], ids=["one", "two"])
def test_a_deadlock_of_posix_locks_fails_the_request_that_closes_it(mount, locker, files):
    first, second = (locker(*(mount.path / name for name in files)) for _ in range(2))
    first.call(lock, "posix", WRITE, 0, 1, file=0)
    second.call(lock, "posix", WRITE, 1, 1, file=1)
    first.wait_for("posix", WRITE, 1, 1, file=1)
    mount.wait_until(lambda status: status["requests"] == 0)
    assert second.call(lock, "posix", WRITE, 0, 1, file=0, wait=True) == "EDEADLOCK"
    second.kill()
    assert first.result() == "ok"


def test_ofd_locks_that_wait_for_each_other_are_left_to_wait(mount, locker):
    """The deadlock of two POSIX locks shows that the daemon has looked for deadlocks."""
    pairs = {kind: [locker(mount.path / "file") for _ in range(2)] for kind in ("ofd", "posix")}
    for start, (kind, (first, second)) in zip((0, 2), pairs.items(), strict=True):
        first.call(lock, kind, WRITE, start, 1)
        second.call(lock, kind, WRITE, start + 1, 1)
        first.wait_for(kind, WRITE, start + 1, 1)
        mount.wait_until(lambda status: status["requests"] == 0)
        second.begin(lock, kind, WRITE, start, 1, wait=True)
    assert pairs["posix"][1].result() == "EDEADLOCK"
    assert all(waiter.is_waiting() for waiter in pairs["ofd"])
