"""A request that a dead worker held is answered by the next one, and takes effect once."""

import json
import os
import re
import signal
import stat
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, read, read_direct, spawn, wait_until
from harness.crashing import SHIM, assert_served, descriptors, kill_repeatedly
from harness.workloads import (
    appending,
    exchange,
    mixed,
    reading,
    renaming,
    under_load,
    walking,
    writing,
)


def append(path):
    with open(path, "ab", buffering=0) as file:
        assert file.write(b" more") == 5


def create(path):
    with open(path, "xb") as file:
        file.write(b"created")


CHANGES = {
    "create": lambda top: create(top / "new"),
    "mkdir": lambda top: (top / "new").mkdir(),
    "mkfifo": lambda top: os.mkfifo(top / "new"),
    "symlink": lambda top: (top / "new").symlink_to("a"),
    "link": lambda top: os.link(top / "a", top / "new"),
    "unlink": lambda top: (top / "a").unlink(),
    "rmdir": lambda top: (top / "directory").rmdir(),
    "rename": lambda top: (top / "a").rename(top / "directory/new"),
    "replace": lambda top: (top / "a").rename(top / "b"),
    "exchange": lambda top: exchange(top / "a", top / "b"),
    "append": lambda top: append(top / "a"),
    "add xattr": lambda top: os.setxattr(top / "b", "user.note", b"new", os.XATTR_CREATE),
    "remove xattr": lambda top: os.removexattr(top / "a", "user.note"),
}


def furnish(top):
    (top / "directory").mkdir(parents=True)
    (top / "a").write_text("first")
    (top / "b").write_text("second")
    os.setxattr(top / "a", "user.note", b"old")
    return top


def contents(top):
    return {
        str(path.relative_to(top)): (
            stat.filemode(path.lstat().st_mode),
            path.lstat().st_nlink,
            path.is_file() and (path.read_bytes(), os.listxattr(path)),
        )
        for path in top.rglob("*")
    }


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_made_but_not_answered_succeeds_once(mounts, scratch, source, change):
    plain, trigger = furnish(scratch / "plain"), scratch / "trigger"
    furnish(source)
    mount = mounts(env=SHIM | {"CRASH_TRIGGER": str(trigger)})
    mount.expected_restarts = 1
    trigger.touch()
    CHANGES[change](mount.path)
    CHANGES[change](plain)
    assert mount.status()["restarts"] == 1
    assert contents(mount.path) == contents(source) == contents(plain)
    mount.wait_until(lambda status: status["handles"] == 0, "every handle to close")


@pytest.mark.threads
def test_appends_and_name_changes_happen_once_through_many_kills(mount):
    names = [renaming(mount, f"names{number}") for number in range(3)]
    with under_load(appending(mount, "log"), *names):
        kill_repeatedly(mount, 150)


def test_handles_and_descriptors_do_not_leak_across_kills(mount, base):
    def held():
        """Leaves out the one descriptor that a node keeps if it is a directory or a link.

        So too an unlinked node, which a kill can leave for a minute; the soak counts those.
        """
        targets = [re.sub(r"^/proc/\d+/", "/proc/self/", each) for each in descriptors(mount)]
        for path in mount.source.rglob("*"):
            if (path.is_dir() or path.is_symlink()) and str(path) in targets:
                targets.remove(str(path))
        return Counter(each for each in targets if not re.match(r".*/names.* \(deleted\)", each))

    mount.capture("boot", read(base.name, 0, MIB))
    before = held()
    with under_load(*mixed(mount, base.name)):
        kill_repeatedly(mount, 100)
    mount.wait_until(lambda status: status["handles"] == status["requests"] == 0, "all to close")
    wait_until(lambda: held() <= before, "idle descriptors to close")


FIO = [
    *("--thread", "--output-format=json", "--time_based", "--runtime=1d", "--exitall_on_error"),
    *("--size=16M", "--rw=randwrite", "--verify=crc32c", "--verify_fatal=1"),
    *("--verify_backlog=8", "--verify_state_save=0"),
    *("--name=mixed", "--direct=1", "--ioengine=libaio", "--iodepth=8", "--bsrange=4k-256k"),
    *("--name=large", "--direct=1", "--bs=1M"),
    *("--name=buffered", "--bs=1M"),
]


@pytest.mark.plain
@pytest.mark.time_limit(300)
def test_fio_and_a_directory_walk_run_through_500_kills(mount, scratch, source, base):
    mount.capture("boot", read(base.name, 0, 2 * MIB))
    report = scratch / "fio.json"

    def last_writes():
        return [path.stat().st_mtime_ns for path in sorted(source.glob("*.0.0"))]

    def await_writes():
        before = last_writes()
        wait_until(
            lambda: fio.poll() is not None or not set(before) & set(last_writes()), "fio to write"
        )
        assert fio.poll() is None, fio.communicate()

    workloads = walking(mount, "tree"), reading(mount, base.name), writing(mount, "written")
    with spawn("fio", f"--directory={mount.path}", f"--output={report}", *FIO) as fio:
        try:
            wait_until(lambda: fio.poll() is not None or len(last_writes()) == 3, "fio's files")
            with under_load(*workloads) as load:
                for seed in range(5):
                    await_writes()
                    kill_repeatedly(mount, 100, seed)
                    load.advance()
                await_writes()
        finally:
            fio.send_signal(signal.SIGINT)
            _, errors = fio.communicate()

    text = report.read_text()
    jobs = json.loads(text[text.index("{") :])["jobs"]
    assert [job["error"] for job in jobs] == [0, 0, 0], errors
    assert "verify" not in errors
    assert all(job[kind]["io_bytes"] >= 8 * MIB for job in jobs for kind in ("read", "write"))
    assert mount.status()["restarts"] == 500
    assert_served(mount, base.name, 2 * MIB)


def test_hits_on_zero_blocks_go_through_kills(mount, source):
    (source / "zeros").write_bytes(bytes(MIB))
    mount.capture("boot", read("zeros", 0, MIB))

    def read_until(stop):
        while not stop.is_set():
            assert read_direct(mount.path / "zeros", 0, MIB) == bytes(MIB)

    with ThreadPoolExecutor(2) as pool, mount.traffic() as traffic:
        stop = threading.Event()
        readers = [pool.submit(read_until, stop) for _ in range(2)]
        try:
            kill_repeatedly(mount, 100)
        finally:
            stop.set()
        for reader in readers:
            reader.result()
    assert traffic.hit > 0
    assert traffic.miss == 0
