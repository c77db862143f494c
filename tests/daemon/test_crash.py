"""What programs hold, and what the daemon knows, outlives a worker."""

import fcntl
import mmap
import os
import signal
from pathlib import Path

import pytest
from evidence import opened
from syscalls import getdents, ofd_lock

from harness import (
    BLOCK,
    MIB,
    READERS,
    one_line,
    read,
    read_direct,
    seeded,
    spawn,
    wait_until,
    write_at,
    write_seeded,
)
from harness.capturing import capturing
from harness.crashing import NO_CORE, assert_served, descriptors, kill_repeatedly, signal_worker
from harness.reader import pread_direct

FATAL = ["SIGKILL", "SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE"]


@pytest.fixture
def mount(mounts, base):
    mount = mounts(rlimits=NO_CORE)
    mount.capture("boot", read(base.name, 0, MIB))
    return mount


@pytest.fixture(params=FATAL[:2])
def crash(request, mount):
    """Two workers die, so that what one inherits is also handed on."""

    def crash():
        signal_worker(mount, signal.Signals[request.param])
        signal_worker(mount)

    return crash


@pytest.mark.parametrize("name", FATAL)
def test_a_dead_worker_is_replaced_and_its_death_is_logged(mount, base, name):
    signal_worker(mount, signal.Signals[name])
    status = mount.status()
    assert (status["restarts"], status["protected"], status["bypass"]) == (1, True, False)
    assert status["keeper_pid"] == mount.process.pid
    assert signal.strsignal(signal.Signals[name]) in mount.log()
    assert_served(mount, base.name, MIB)


def test_open_files_read_and_write_on(mount, base, crash):
    with (
        opened(mount.path / base.name, os.O_RDONLY | os.O_DIRECT) as direct,
        open(mount.path / base.name, "rb") as buffered,
        open(mount.path / "new", "xb", buffering=0) as written,
    ):
        start = buffered.read(100)
        written.write(b"before ")
        crash()
        written.write(b"after")
        os.fsync(written.fileno())
        assert start + buffered.read() == pread_direct(direct, 0, 4 * MIB) == base.read_bytes()
    assert (mount.source / "new").read_bytes() == b"before after"


def test_a_half_listed_directory_gives_each_name_once(mount, source, crash):
    for number in range(600):
        (source / f"file-{number}").touch()
    with opened(mount.path, os.O_DIRECTORY) as fd:
        entries = getdents(fd, BLOCK)
        assert 0 < len(entries) < 300
        crash()
        while batch := getdents(fd, BLOCK):
            entries += batch
    assert sorted(name for name, *_ in entries) == sorted([b".", b"..", *os.listdir(bytes(source))])


@pytest.mark.parametrize("fate", ["kept", "renamed", "removed"])
def test_a_working_directory_stays_usable(mount, source, crash, fate):
    (source / "a/b").mkdir(parents=True)
    inode = (source / "a/b").stat().st_ino
    script = "read -r _; stat -c %i . && ls && if touch made; then ls; else echo gone; fi"
    with spawn("sh", "-c", script, cwd=mount.path / "a/b", stdin=-1) as shell:
        if fate == "renamed":
            (mount.path / "a").rename(mount.path / "moved")
        if fate == "removed":
            (mount.path / "a/b").rmdir()
        crash()
        output, errors = shell.communicate("\n")
    assert output.split() == [str(inode), "gone" if fate == "removed" else "made"], errors
    made = {"kept": ["a/b/made"], "renamed": ["moved/b/made"], "removed": []}[fate]
    assert list(source.rglob("made")) == [source / name for name in made]


def test_mappings_fault_in_and_write_back(mount, source, base, crash):
    write_seeded(source / "shared", MIB, seed=1)
    with open(mount.path / base.name, "rb") as first, open(mount.path / "shared", "r+b") as second:
        private = mmap.mmap(first.fileno(), 0, prot=mmap.PROT_READ)
        shared = mmap.mmap(second.fileno(), 0)
    with private, shared:
        shared[:5] = b"early"
        crash()
        shared[-4:] = b"late"
        shared.flush()
        assert private[:] == base.read_bytes()
    assert (source / "shared").read_bytes() == b"early" + seeded(MIB, 1)[5:-4] + b"late"


@pytest.mark.parametrize("where", ["path", "behind"])
@pytest.mark.parametrize("fate", ["unlinked", "replaced"])
def test_a_file_that_lost_its_name_keeps_its_contents(mount, base, crash, fate, where):
    old, directory = base.read_bytes(), getattr(mount, where)
    with opened(mount.path / base.name, os.O_RDWR) as fd:
        if fate == "unlinked":
            (directory / base.name).unlink()
        else:
            write_seeded(directory / "new", MIB, seed=1).rename(directory / base.name)
        crash()
        assert os.fstat(fd).st_nlink == 0
        assert read_direct(f"/proc/self/fd/{fd}", 0, 4 * MIB) == old
        os.pwrite(fd, b"new", 0)
        assert read_direct(f"/proc/self/fd/{fd}", 0, BLOCK) == b"new" + old[3:BLOCK]
        if fate == "unlinked":
            assert not (mount.path / base.name).exists()
        else:
            assert (mount.path / base.name).read_bytes() == seeded(MIB, 1)
    wait_until(lambda: f"{base} (deleted)" not in descriptors(mount), "its space to be freed")


LOCKS = {
    "ofd": lambda fd: ofd_lock(fd, fcntl.F_WRLCK),
    "flock": lambda fd: fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB),
    "posix": lambda fd: fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB),
}


@pytest.mark.parametrize(("held", "rival"), [("ofd", "ofd"), ("flock", "flock"), ("posix", "ofd")])
def test_a_lock_is_held_until_its_owner_lets_go(mount, base, held, rival):
    with opened(mount.path / base.name, os.O_RDWR) as owner:
        LOCKS[held](owner)
        mount.kill_worker()
        with opened(mount.path / base.name, os.O_RDWR) as fd, pytest.raises(BlockingIOError):
            LOCKS[rival](fd)
    with opened(mount.path / base.name, os.O_RDWR) as fd:
        LOCKS[rival](fd)


def test_a_write_that_unbound_a_file_stays_visible(mount, base, crash):
    expected = b"new" + base.read_bytes()[3:MIB]
    with opened(mount.path / base.name, os.O_RDONLY | os.O_DIRECT) as early:
        with opened(mount.path / base.name, os.O_RDWR) as writer:
            os.pwrite(writer, b"new", 0)
            crash()
            assert pread_direct(early, 0, MIB) == expected
        mount.kill_worker()
        assert pread_direct(early, 0, MIB) == expected
    mount.load()
    assert mount.images()["boot"]["bound_bytes"] == MIB - BLOCK
    for read_file in READERS.values():
        assert read_file(mount.path / base.name, 0, MIB) == expected


def test_a_change_behind_the_mount_while_no_worker_runs_is_seen(mount, base):
    read_direct(mount.path / base.name, 0, MIB)
    assert (mount.path / base.name).read_bytes() == base.read_bytes()
    worker = mount.status()["worker_pid"]
    os.kill(worker, signal.SIGSTOP)
    write_at(base, 0, b"new")
    mount.expected_restarts += 1
    os.kill(worker, signal.SIGKILL)
    for read_file in READERS.values():
        assert read_file(mount.path / base.name, 0, MIB) == base.read_bytes()[:MIB]


def test_an_unloaded_image_stays_unloaded(mount, base):
    mount.ctl("unload", "boot")
    mount.kill_worker()
    with mount.traffic() as traffic:
        assert read_direct(mount.path / base.name, 0, MIB) == base.read_bytes()[:MIB]
    assert traffic.hit == 0
    assert mount.images()["boot"]["state"] == "unloaded"


def test_kills_while_an_image_loads_leave_one_whole_copy(mount, source):
    write_seeded(source / "large", 16 * MIB)
    mount.capture("large", read("large", 0, 16 * MIB))
    mount.stop()
    (mount.store / ".state/large.bindings").unlink()
    kill_repeatedly(mount.start(), 20)
    mount.wait_until(lambda status: all(each["state"] == "ready" for each in status["images"]))
    assert mount.status()["ram_bytes"] == 17 * MIB
    assert_served(mount, "large", 16 * MIB)


def test_a_capture_that_loses_its_worker_fails_and_saves_nothing(mount, base, crash):
    device = mount.path.stat().st_dev
    setting = Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb")
    readahead, files = setting.read_text(), sorted(mount.store.rglob("*"))
    with capturing(mount, "half") as capture:
        assert int(setting.read_text()) == 0 < int(readahead)
        read_direct(mount.path / base.name, 2 * MIB, BLOCK)
        crash()
        read_direct(mount.path / base.name, 3 * MIB, BLOCK)
        capture.tell("exit 0")
        code, messages = capture.wait()
    assert code == 1
    assert "daemon" in messages.splitlines()[-1]
    assert sorted(mount.store.rglob("*")) == files
    assert (list(mount.images()), mount.status()["captures"]) == (["boot"], 0)
    assert setting.read_text() == readahead
    assert "half" in one_line(mount.load("half", check=False), 1)
