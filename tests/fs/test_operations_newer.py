"""Operations that the kernel's FUSE has, and that not every libfuse knows."""

import os

import pytest
from twins import ALICE, Twins, attempt, put

from harness import run


def needs_linux(*version):
    running = tuple(int(part) for part in os.uname().release.split(".")[:2])
    return pytest.mark.skipif(running < version, reason="this kernel's FUSE has no such request")


@needs_linux(6, 1)
def test_a_file_without_a_name_is_made_and_linked_as_on_the_source(mounts):
    def steps():
        here = os.open(".", os.O_RDONLY)
        for name, flags in (("linked", 0), ("refused", os.O_EXCL)):
            fd = os.open(".", os.O_TMPFILE | os.O_RDWR | flags, 0o640)
            yield os.write(fd, b"data"), os.fstat(fd).st_nlink, os.listdir()
            yield attempt(os.link, f"/proc/self/fd/{fd}", name, dst_dir_fd=here)
            yield os.pread(fd, 9, 0), os.fstat(fd).st_nlink

    seen = Twins(mounts(options=["allow_other"])).agree(steps, ALICE)
    assert (seen[1], seen[4]) == ("ok", "ENOENT")


@needs_linux(6, 6)
def test_the_birth_time_is_the_sources(mount):
    put(mount.source / "file")
    through, behind = (
        run("stat", "--format=%w %x %y %z %s %b %i %h %f %u %g", top / "file").stdout
        for top in (mount.path, mount.source)
    )
    assert through == behind
    assert not behind.startswith("-")
