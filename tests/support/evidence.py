"""Evidence of what a daemon serves from RAM, what it compares and what it holds open."""

import contextlib
import itertools
import json
import os
import tempfile
from pathlib import Path

from twins import attempt

from harness import read, read_direct, wait_until

FEW_DESCRIPTORS = {"nofile": 1024}


def assert_hit(mount, name, offset, length):
    """These bytes come from a boot image, and are the source's."""
    expected = (mount.behind / name).read_bytes()[offset : offset + length]
    with mount.traffic() as traffic:
        assert read_direct(mount.path / name, offset, length) == expected
    assert (traffic.hit, traffic.miss) == (len(expected), 0)


def bind(mount, name, length, image="boot"):
    """Captures the start of a file, and shows that it is then served from the boot image."""
    mount.capture(image, read(name, 0, length))
    assert_hit(mount, name, 0, length)


def comparisons(mount):
    """How many files have been compared, once every comparison that is due has finished."""
    mount.load()
    return mount.status()["comparisons"]


def open_paths(pid):
    return [attempt(os.readlink, link) for link in Path(f"/proc/{pid}/fd").iterdir()]


def let_descriptors_close(mount):
    """Looks at other files until the worker has closed what it kept for the nodes used so far.

    That is quickest under FEW_DESCRIPTORS. The caller must be the mount's user.
    """
    worker = json.loads(mount.ctl("status", "--json", user=None).stdout)["worker_pid"]
    with tempfile.TemporaryDirectory(dir=mount.source) as directory:
        names = (f"{Path(directory).name}/{number}" for number in itertools.count())

        def first_has_closed():
            for name in itertools.islice(names, 50):
                (mount.source / name).touch()
                (mount.path / name).stat()
            return f"{directory}/0" not in open_paths(worker)

        wait_until(first_has_closed, "idle descriptors to close")


@contextlib.contextmanager
def opened(path, flags=os.O_RDONLY):
    fd = os.open(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)
