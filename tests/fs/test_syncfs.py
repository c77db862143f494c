"""What `sync -f` on the mount has returned from outlasts a power cut."""

import fcntl
import mmap
import os
import signal
import struct

import pytest
from evidence import opened
from twins import Child, put
from volumes import attach, ext4_in_memory, source_on

from harness import run, wait_until

FS_IOC_SHUTDOWN, WITHOUT_FLUSHING_THE_LOG = 0x8004587D, 2


@pytest.mark.parametrize("arguments", [["-f", "."], ["--file-system", "other"]], ids=" ".join)
def test_a_file_outlasts_a_power_cut_after_a_sync(mounts, scratch, arguments):
    def write_through_mapping():
        """In a process of its own, since any close of the file would write the page back."""
        mapping = mmap.mmap(os.open("other", os.O_RDWR), 0)
        mapping[:] = b"DATA"
        (scratch / "written").touch()
        signal.pause()

    volume = ext4_in_memory(scratch)
    run("mount", "-o", "remount,commit=600", volume)
    source = source_on(volume)
    put(source / "other")
    run("sync", "-f", source)
    mount = mounts(source)
    put(mount.path / "new", b"durable")
    mapper = Child(mount.path, write_through_mapping)
    wait_until((scratch / "written").exists, "the mapped write")
    run(*mount.inside(["sync", *arguments]))
    with opened(volume) as fd:
        fcntl.ioctl(fd, FS_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING_THE_LOG))
    mapper.kill()
    mount.stop()
    run("umount", volume)
    attach(volume)
    assert (source / "new").read_bytes() == b"durable"
    assert (source / "other").read_bytes() == b"DATA"
