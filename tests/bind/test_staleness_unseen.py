"""Changes behind the mount that neither a fingerprint nor the kernel's own checks would show."""

import os
import stat
import subprocess

import pytest
from evidence import FEW_DESCRIPTORS
from volumes import ext4, source_on

from harness import BLOCK, NOBODY, read, run, spawn


def test_a_rebuilt_filesystem_with_the_same_times_is_compared_again(mounts, scratch, source):
    for build in "AB":
        (scratch / build).mkdir()
        (scratch / build / "disk").write_bytes(build.encode() * BLOCK)
        run("mksquashfs", scratch / build, scratch / f"{build}.img", "-all-time", "1", "-quiet")

    # One device for both builds, since squashfs takes its id from the device's number.
    image = (scratch / "A.img").rename(scratch / "image")
    device = run("losetup", "--find", "--show", image).stdout.strip()
    try:
        run("mount", "-o", "ro", device, source)
        mount = mounts()
        mount.capture("boot", read("disk", 0, BLOCK, "buffered"))
        assert mount.images()["boot"]["bound_bytes"] == BLOCK
        mount.stop()
        run("umount", source)

        with image.open("r+b") as file:
            file.write((scratch / "B.img").read_bytes())
        run("blockdev", "--flushbufs", device)
        run("mount", "-o", "ro", device, source)
        mount.start().load()
        assert (mount.path / "disk").read_bytes() == b"B" * BLOCK
    finally:
        run("losetup", "--detach", device)


@pytest.mark.parametrize("inode_size", ["256", "128"], ids=["birth times", "none"])
def test_a_link_made_again_on_the_same_inode_has_its_new_target(mounts, scratch, inode_size):
    source = source_on(ext4(scratch / "volume", "16M", "-I", inode_size))
    mount = mounts(source, rlimits=FEW_DESCRIPTORS)
    (source / "link").symlink_to("old")
    inode = (source / "link").lstat().st_ino
    assert os.readlink(mount.path / "link") == "old"
    for number in range(100):
        (source / str(number)).mkdir()
        (mount.path / str(number)).stat()
    (source / "link").unlink()
    (source / "link").symlink_to("new")
    assert (source / "link").lstat().st_ino == inode
    assert os.readlink(mount.path / "link") == "new"


def test_a_users_write_clears_setuid_that_was_set_since_the_open(mounts, base):
    base.chmod(0o666)
    path = mounts(options=["allow_other"]).path / base.name
    script = 'exec 3<>"$0"; echo; read line; echo new >&3'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with spawn("sh", "-c", script, path, user=NOBODY, **pipes) as writer:
        writer.stdout.readline()
        base.chmod(0o6755)
    assert base.read_bytes().startswith(b"new\n")
    assert stat.S_IMODE(base.stat().st_mode) == 0o755
