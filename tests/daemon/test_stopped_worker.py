"""A worker that has been stopped holds the mount up for a while, and not for good."""

import os
import signal

import pytest

from harness import MIB, has_ended, read, read_direct
from harness.crashing import assert_served, stopped


@pytest.mark.full
@pytest.mark.time_limit(120)
def test_a_stopped_worker_is_replaced_and_no_read_fails(mount, base):
    mount.capture("boot", read(base.name, 0, MIB))
    worker = mount.status()["worker_pid"]
    mount.expected_restarts = 1
    os.kill(worker, signal.SIGSTOP)
    assert read_direct(mount.path / base.name, 0, 4 * MIB) == base.read_bytes()
    assert has_ended(worker)
    assert "has been stopped" in mount.log()
    assert_served(mount, base.name, MIB)


def test_a_worker_that_is_continued_serves_on(mount, base):
    worker = mount.status()["worker_pid"]
    with stopped(worker):
        pass
    assert (mount.path / base.name).read_bytes() == base.read_bytes()
    assert mount.status()["worker_pid"] == worker
