"""Falling back to forwarding, by itself or by hand, and serving without a keeper."""

import errno
import os
import signal

import pytest
from evidence import opened

from harness import MIB, READERS, one_line, read, write_at
from harness.crashing import (
    NO_CORE,
    SHIM,
    assert_served,
    kill_keeper,
    kill_repeatedly,
    signal_worker,
)
from harness.reader import pread_direct
from harness.workloads import mixed, under_load

CRASHES_TO_BYPASS = 3


@pytest.fixture
def mount(mounts, base):
    mount = mounts(rlimits=NO_CORE, env=SHIM)
    mount.capture("boot", read(base.name, 0, MIB))
    return mount


def bypass_off(mount):
    mount.ctl("bypass", "off")
    status = mount.wait_until(lambda status: status["images"][0]["state"] == "ready")
    assert (status["bypass"], status["bypass_reason"]) == (False, None)


def test_a_worker_that_keeps_crashing_comes_back_forwarding(mount, base):
    with opened(mount.path / base.name, os.O_RDONLY | os.O_DIRECT) as fd:
        for _ in range(CRASHES_TO_BYPASS):
            assert_served(mount, base.name, MIB)
            signal_worker(mount, signal.SIGSEGV)
        assert pread_direct(fd, 0, 4 * MIB) == base.read_bytes()
    assert mount.status()["bypass"]
    assert "crashing" in mount.status()["bypass_reason"]
    assert "crashing" in mount.ctl("status").stdout
    assert "keeps crashing" in mount.log()
    assert_served(mount, base.name, MIB, hit=False)

    bypass_off(mount)
    assert_served(mount, base.name, MIB)


def test_kills_from_outside_are_no_crash_loop(mount, base):
    kill_repeatedly(mount, 3 * CRASHES_TO_BYPASS)
    assert not mount.status()["bypass"]
    assert_served(mount, base.name, MIB)


def test_a_request_that_crashes_every_worker_fails_alone(mount, source, base):
    (source / "apart").mkdir()
    mount.expected_restarts = CRASHES_TO_BYPASS + 1
    with under_load(*mixed(mount, base.name)), pytest.raises(OSError) as failure:
        (mount.path / "apart/poison").mkdir()
    assert failure.value.errno == errno.EIO
    assert mount.status()["restarts"] == CRASHES_TO_BYPASS + 1
    assert "fails with EIO" in mount.log()
    (mount.path / "apart/harmless").mkdir()
    assert os.listdir(source / "apart") == ["harmless"]


def test_bypass_forwards_every_read_until_it_is_off(mount, base):
    compared = mount.status()["comparisons"]
    mount.ctl("bypass", "on")
    mount.kill_worker()
    assert "yoloctl bypass" in mount.status()["bypass_reason"]
    assert_served(mount, base.name, MIB, hit=False)
    with mount.traffic() as traffic:
        assert (mount.path / base.name).read_bytes() == base.read_bytes()
    assert (traffic.hit, traffic.miss) == (0, 4 * MIB)

    bypass_off(mount)
    assert_served(mount, base.name, MIB)
    assert mount.status()["comparisons"] == compared


@pytest.mark.parametrize("where", ["path", "behind"])
def test_a_write_during_bypass_is_seen_after_it(mount, base, where):
    mount.ctl("bypass", "on")
    write_at(getattr(mount, where) / base.name, 0, b"new")
    mount.ctl("bypass", "off")
    for read_file in READERS.values():
        assert read_file(mount.path / base.name, 0, MIB) == base.read_bytes()[:MIB]


@pytest.mark.threads
def test_bypass_switches_under_load(mount, base):
    with under_load(*mixed(mount, base.name)) as load:
        for word in ("on", "off") * 3:
            mount.ctl("bypass", word)
            load.advance()
    assert_served(mount, base.name, MIB)


def test_bypass_takes_only_on_or_off(mount):
    assert "maybe" in one_line(mount.ctl("bypass", "maybe", check=False), 2)


def test_without_its_keeper_the_worker_serves_on_and_says_so(mount, base):
    worker = mount.status()["worker_pid"]
    with under_load(*mixed(mount, base.name)):
        kill_keeper(mount)
    status = mount.wait_until(lambda _: "unprotected" in mount.log(), "a warning")
    assert (status["protected"], status["keeper_pid"], status["worker_pid"]) == (False, 0, worker)
    assert "unprotected" in mount.ctl("status").stdout
    assert_served(mount, base.name, MIB)
