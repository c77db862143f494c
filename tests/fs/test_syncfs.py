"""What `sync -f` on the mount has returned from outlasts a power cut."""

import fcntl
import struct

import pytest
from evidence import opened
from twins import put
from volumes import attach, ext4_in_memory, source_on

from harness import run

FS_IOC_SHUTDOWN, WITHOUT_FLUSHING_THE_LOG = 0x8004587D, 2


@pytest.mark.parametrize("arguments", [["-f", "."], ["--file-system", "other"]], ids=" ".join)
def test_a_file_outlasts_a_power_cut_after_a_sync(mounts, scratch, arguments):
    volume = ext4_in_memory(scratch)
    run("mount", "-o", "remount,commit=600", volume)
    source = source_on(volume)
    put(source / "other")
    run("sync", "-f", source)
    mount = mounts(source)
    put(mount.path / "new", b"durable")
    run(*mount.inside(["sync", *arguments]))
    with opened(volume) as fd:
        fcntl.ioctl(fd, FS_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING_THE_LOG))
    mount.stop()
    run("umount", volume)
    attach(volume)
    assert (source / "new").read_bytes() == b"durable"
