"""When descriptors or threads run out, only a new open is refused."""

import contextlib
import fcntl
import mmap
import os
import resource
import signal

import pytest
from evidence import FEW_DESCRIPTORS, opened
from locking import KINDS, lock
from twins import Child, User, attempt, put

from harness import BLOCK, NOBODY, run, wait_until

USER = User(NOBODY, NOBODY)


def fill(mount, stack):
    """Opens files, and then directories, until the daemon refuses."""
    for name, flags in (("filler", os.O_RDONLY), (".", os.O_DIRECTORY)):
        for _ in range(2000):
            outcome = attempt(stack.enter_context, opened(mount.path / name, flags))
            if isinstance(outcome, str):
                break
        assert outcome == "EMFILE"


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("restart", [False, True], ids=["same worker", "new worker"])
def test_nothing_fails_on_an_open_file_while_opens_are_refused(
    mounts, source, many_descriptors, restart
):
    mount = mounts(rlimits=FEW_DESCRIPTORS, options=["nopassthrough"])
    names = [f"{number}" for number in range(100)]
    for name in [*names, "filler"]:
        put(source / name, bytes(3 * BLOCK))
    block = mmap.mmap(-1, BLOCK)
    with contextlib.ExitStack() as stack:
        fds = [stack.enter_context(opened(mount.path / name, os.O_RDWR)) for name in names]
        if restart:
            mount.kill_worker()
        fill(mount, stack)
        for fd, kind in zip(fds, KINDS * len(fds), strict=False):
            with mmap.mmap(fd, BLOCK) as mapping:
                mapping[:6] = b"mapped"
                mapping.flush()
            os.pwrite(fd, b"written", BLOCK)
            fcntl.fcntl(fd, fcntl.F_SETFL, os.O_DIRECT)
            os.preadv(fd, [block], BLOCK)
            os.pwrite(fd, block, 2 * BLOCK)
            os.fsync(fd)
            lock(fd, kind)

        assert attempt(os.open, mount.path / "new", os.O_RDWR | os.O_CREAT) == "EMFILE"
        assert not (source / "new").exists()
        (mount.path / "directory").mkdir()
        (mount.path / "directory").rename(mount.path / "renamed")
        os.truncate(mount.path / "filler", 1)
    expected = b"".join(text.ljust(BLOCK, b"\0") for text in (b"mapped", b"written", b"written"))
    assert {(source / name).read_bytes() for name in names} == {expected}
    wait_until(lambda: attempt((mount.path / "0").read_bytes) == expected, "opens to work again")


@pytest.fixture
def users_mount(mounts, source, store, base):
    for path in (source, store, base):
        os.chown(path, NOBODY, NOBODY)
    return mounts(user=NOBODY)


@contextlib.contextmanager
def leased(path, kind):
    """Opens of the source that conflict with the lease wait until the end of the block."""
    former = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with opened(path) as fd:
        wait_until(lambda: attempt(fcntl.fcntl, fd, fcntl.F_SETLEASE, kind) == 0, "a lease")
        yield lambda: fcntl.fcntl(fd, fcntl.F_GETLEASE) != kind
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    signal.signal(signal.SIGIO, former)


def test_a_close_during_a_chmod_leaves_no_writer_behind(users_mount, base):
    mount = users_mount
    mount.capture("boot", command=["head", "-c", "4096", base.name])

    def hold():
        os.open(base.name, os.O_RDWR)
        signal.pause()

    holder = Child(mount.path, hold, USER)
    mount.wait_until(lambda status: status["handles"] == 1, "the open")
    mount.wait_until(lambda status: status["requests"] == 0, "its answer")
    with leased(base, fcntl.F_RDLCK) as is_broken:
        chmod = Child(mount.path, lambda: os.chmod(base.name, 0o444), USER)
        wait_until(is_broken, "the daemon to open the holder's writer")
        holder.process.kill()
    chmod.result()
    holder.kill()
    mount.wait_until(lambda status: status["handles"] == status["requests"] == 0, "the close")
    with leased(base, fcntl.F_RDLCK):
        pass


def test_requests_are_answered_while_no_thread_can_be_started(users_mount, source):
    mount = users_mount
    put(source / "file", owner=(NOBODY, NOBODY))
    worker = mount.status()["worker_pid"]
    readers = []
    with leased(source / "file", fcntl.F_WRLCK):
        for count in range(1, 5):
            readers.append(Child(mount.path, lambda: os.close(os.open("file", os.O_RDONLY)), USER))
            mount.wait_until(lambda status, count=count: status["requests"] == count)
        limit = ["prlimit", f"--pid={worker}"]
        former = run(*limit, "--nproc", "--output=SOFT", "--noheadings", user=NOBODY).stdout
        run(*limit, "--nproc=1:", user=NOBODY)
        try:
            lookup = Child(mount.path, lambda: [os.stat("base.raw").st_size], USER)
            assert lookup.pipe.poll(20)
        finally:
            run(*limit, f"--nproc={former.strip()}:", user=NOBODY)
    for child in (lookup, *readers):
        child.result()
