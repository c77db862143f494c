"""The mount's options decide whether reading through it updates the source's access times."""

import os

import pytest
from evidence import opened
from twins import put
from volumes import ext4_in_memory, source_on

from harness import BLOCK, read_direct, read_mapped, run

LONG_AGO = 10**18


@pytest.fixture
def source(scratch):
    return source_on(ext4_in_memory(scratch))


def age(*paths):
    for path in paths:
        os.utime(path, ns=(LONG_AGO, LONG_AGO), follow_symlinks=False)


def is_aged(path):
    return path.lstat().st_atime_ns == LONG_AGO


def remount(mount, options):
    run("mount", "-i", "--options-source=disable", "-o", f"remount,{options}", mount.path)


def updated_by_reading(mount, suffix=""):
    """Reads new files in every way, and returns the names of those whose atime that changed."""
    uses = {
        "buffered": lambda path: path.read_bytes(),
        "direct": lambda path: read_direct(path, 0, BLOCK),
        "mapped": lambda path: read_mapped(path, 0, 4),
        "directory": os.listdir,
        "link": os.readlink,
    }
    makers = {"directory": os.mkdir, "link": lambda path: path.symlink_to("nowhere")}
    for name, use in uses.items():
        makers.get(name, put)(mount.source / (name + suffix))
        age(mount.source / (name + suffix))
        use(mount.path / (name + suffix))
    return {name for name in uses if not is_aged(mount.source / (name + suffix))}


ALL = {"buffered", "direct", "mapped", "directory", "link"}


@pytest.mark.parametrize(
    ("option", "updated"),
    [("rw", ALL), ("ro", set()), ("noatime", set()), ("nodiratime", ALL - {"directory"})],
)
def test_reads_update_access_times_as_the_options_say(mounts, option, updated):
    mount = mounts(options=[option])
    mount.load()
    assert updated_by_reading(mount) == updated


def test_a_remount_takes_effect_also_for_open_files(mounts):
    mount = mounts(options=["nopassthrough"])
    put(mount.source / "open", bytes(BLOCK))
    with opened(mount.path / "open") as fd:
        for options, updated in [("noatime", set()), ("relatime", ALL), ("ro", set())]:
            remount(mount, options)
            assert updated_by_reading(mount, options) == updated
            age(mount.source / "open")
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            os.pread(fd, 1, 0)
            assert is_aged(mount.source / "open") == (not updated)


@pytest.mark.parametrize("option", ["rw", "noatime"])
def test_hits_update_the_access_time_at_the_close(mounts, base, option):
    mount = mounts(options=[option])
    age(base)
    mount.capture("boot", command=["head", "-c", "4096", base.name])
    age(mount.path / base.name)
    with opened(mount.path / base.name):
        pass
    mount.wait_until(lambda status: status["handles"] == status["requests"] == 0)
    assert is_aged(base)
    with mount.traffic() as traffic:
        read_direct(mount.path / base.name, 0, BLOCK)
    assert (traffic.hit, traffic.miss) == (BLOCK, 0)
    mount.wait_until(lambda status: status["handles"] == status["requests"] == 0)
    assert is_aged(base) == (option == "noatime")
