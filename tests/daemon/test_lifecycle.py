"""Stopping by signal, starting over a dead mount, and two daemons that meet."""

import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from evidence import opened

from harness import BLOCK, MIB, NOBODY, READERS, one_line, read, run, spawn, wait_until, write_at
from harness.crashing import assert_served, kill_keeper
from harness.reader import pread_direct
from harness.system import mounts_at

TARGETS = {"keeper": ["keeper_pid"], "both": ["keeper_pid", "worker_pid"]}


def terminate(mount, whom="keeper", number=signal.SIGTERM):
    status = mount.status()
    for key in reversed(TARGETS[whom]):
        os.kill(status[key], number)


def assert_ends_cleanly(mount):
    assert mount.process.wait() == 0
    wait_until(mount.has_ended, "the daemon to end")
    assert mounts_at(mount.path) == []


@pytest.fixture
def serving(mounts, base):
    def start(**settings):
        mount = mounts(**settings)
        mount.capture("boot", read(base.name, 0, MIB))
        return mount

    return start


def socket_of(mount):
    path = Path("/run/yolofs", mounts_at(mount.path)[-1].device)
    assert path.is_socket()
    return path


def kill_daemon(mount):
    worker = mount.status()["worker_pid"]
    kill_keeper(mount)
    os.kill(worker, signal.SIGKILL)
    wait_until(mount.has_ended, "the daemon to end")


@pytest.mark.parametrize(
    ("whom", "name"), [("keeper", "SIGTERM"), ("both", "SIGTERM"), ("both", "SIGINT")]
)
def test_a_signal_unmounts_an_idle_mount(serving, whom, name):
    mount = serving()
    socket = socket_of(mount)
    terminate(mount, whom, signal.Signals[name])
    assert_ends_cleanly(mount)
    assert not socket.exists()


@pytest.mark.parametrize("in_place", [False, True], ids=["apart", "in place"])
@pytest.mark.parametrize("whom", TARGETS)
def test_after_sigterm_a_busy_mount_serves_until_its_last_file_closes(
    serving, base, whom, in_place
):
    mount = serving(in_place=in_place)
    with opened(mount.path / base.name, os.O_RDONLY | os.O_DIRECT) as last:
        with opened(mount.path / base.name):
            terminate(mount, whom)
            wait_until(lambda: "is busy" in mount.log(), "the daemon to try to unmount")
        terminate(mount, whom)
        assert_served(mount, base.name, MIB)
        mount.kill_worker()
        assert pread_direct(last, 0, 4 * MIB) == (mount.behind / base.name).read_bytes()
        assert mount.is_mounted()
    assert_ends_cleanly(mount)


def test_after_sigterm_a_working_directory_holds_the_mount(serving, base):
    mount = serving()
    with spawn("sh", "-c", 'read -r _; cmp base.raw "$0"', base, cwd=mount.path, stdin=-1) as shell:
        terminate(mount)
        wait_until(lambda: "is busy" in mount.log(), "the daemon to try to unmount")
        assert shell.communicate("\n") == ("", "")
    assert shell.returncode == 0
    assert_ends_cleanly(mount)


def test_sigterm_ends_a_worker_that_has_no_keeper(serving):
    mount = serving()
    socket = socket_of(mount)
    kill_keeper(mount)
    os.kill(mount.status()["worker_pid"], signal.SIGTERM)
    wait_until(mount.has_ended, "the worker to end")
    assert (mounts_at(mount.path), socket.exists()) == ([], False)


@pytest.mark.parametrize("in_place", [False, True], ids=["apart", "in place"])
def test_a_daemon_starts_over_a_dead_mount_that_is_still_in_use(serving, base, in_place):
    mount = serving(in_place=in_place)
    held = os.open(mount.path / base.name, os.O_RDONLY)
    kill_daemon(mount)
    with pytest.raises(OSError) as failure:
        os.statvfs(mount.path)
    assert failure.value.errno == errno.ENOTCONN
    assert "run yolofs again" in one_line(mount.ctl("status", check=False), 1)
    mount.start().load()
    with pytest.raises(OSError, match="not connected"):
        os.close(held)
    assert len(mounts_at(mount.path)) == 1
    assert_served(mount, base.name, MIB)
    assert mount.status()["comparisons"] == 0


def test_an_ordinary_user_starts_over_their_dead_mount(serving, source, store, base):
    run("chown", "-R", f"{NOBODY}:{NOBODY}", source, store)
    mount = serving(user=NOBODY)
    kill_daemon(mount)
    mount.start()
    assert len(mounts_at(mount.path)) == 1
    run("cmp", mount.path / base.name, base, user=NOBODY)


def test_two_daemons_share_one_store(serving, mounts, base):
    first, second = serving(), mounts()
    second.load()
    assert_served(second, base.name, MIB)

    def capture(mount, length):
        for _ in range(3):
            mount.capture("boot", read(base.name, 0, length))

    with ThreadPoolExecutor() as pool:
        list(pool.map(capture, (first, second), (2 * MIB, 3 * MIB)))
    for mount in (first, second):
        mount.load()
        assert_served(mount, base.name, 2 * MIB)
    assert first.images()["boot"]["bound_bytes"] == second.images()["boot"]["bound_bytes"]

    write_at(first.path / base.name, BLOCK, b"new")
    for read_file in READERS.values():
        assert read_file(second.path / base.name, 0, MIB) == base.read_bytes()[:MIB]


@pytest.mark.parametrize("in_place", [False, True], ids=["apart", "in place"])
def test_a_second_daemon_on_one_mountpoint_is_refused(serving, base, in_place):
    mount = serving(in_place=in_place, foreground=False)
    assert "already a yolofs mount" in one_line(run(*mount.command(), check=False), 1)
    assert len(mounts_at(mount.path)) == 1
    assert mount.status()["keeper_pid"] == mount.keeper_pid
    assert_served(mount, base.name, MIB)


@pytest.mark.parametrize("dead", [False, True], ids=["bare", "over a dead mount"])
def test_of_daemons_started_at_once_on_one_mountpoint_one_serves(mounts, base, dead):
    mount = mounts(start=dead, foreground=False)
    if dead:
        kill_daemon(mount)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: run(*mount.command(), check=False), range(6)))
    mount.adopt()
    refused = [result for result in results if result.returncode != 0]
    assert len(refused) == 5
    assert all("already a yolofs mount" in one_line(result, 1) for result in refused)
    assert len(mounts_at(mount.path)) == 1
    assert (mount.path / base.name).read_bytes() == base.read_bytes()
