"""QEMU's locks protect an image, whichever path each program has opened it by."""

import contextlib
import subprocess

import pytest
from twins import put

from harness import MIB, run, seeded, spawn


@contextlib.contextmanager
def holding(image):
    with spawn("qemu-io", image, stdin=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.read(8) == "qemu-io>"
            yield
        finally:
            holder.kill()


@pytest.mark.parametrize("cache", ["none", "writeback"])
def test_qemu_img_commits_into_a_captured_base_twice_running(mount, scratch, cache):
    expected = bytearray(seeded(4 * MIB))
    put(mount.source / "base", expected)
    base, overlay = mount.path / "base", scratch / "overlay.qcow2"
    boot = ["qemu-io", "-r", "-f", "raw", "-t", "none", "-c", "read 0 2M", base]
    mount.capture("base", command=boot)
    assert mount.status()["images"][0]["bound_bytes"] == 2 * MIB
    run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", base, overlay)
    for pattern in (1, 2):
        run("qemu-io", "-t", cache, "-c", f"write -P {pattern} {pattern * 1000} 1M", overlay)
        run("qemu-img", "commit", "-t", cache, overlay)
        expected[pattern * 1000 : pattern * 1000 + MIB] = bytes([pattern]) * MIB
        assert (mount.source / "base").read_bytes() == expected
        run("qemu-img", "compare", "-T", cache, overlay, mount.source / "base")


@pytest.mark.parametrize(
    ("held", "wanted"), [("path", "path"), ("path", "source"), ("source", "path")]
)
def test_qemu_refuses_to_write_an_image_that_another_qemu_holds(mount, held, wanted):
    run("qemu-img", "create", "-f", "qcow2", mount.source / "disk", "4M")
    write = ["qemu-io", "-c", "write 0 4k"]
    with holding(getattr(mount, held) / "disk"):
        refused = run(*write, getattr(mount, wanted) / "disk", check=False)
    assert 'Failed to get "write" lock' in refused.stderr
    run(*write, mount.path / "disk")


def test_a_guest_that_is_older_than_a_mount_in_place_keeps_its_base_from_a_commit(
    mounts, scratch, source, base
):
    original = base.read_bytes()
    guests, other = scratch / "guest.qcow2", scratch / "other.qcow2"
    for overlay in (guests, other):
        run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", base, overlay)
    run("qemu-io", "-c", "write -P 7 0 4k", other)
    machine = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-S", "-qmp", "stdio"]
    with spawn(*machine, "-drive", f"file={guests},if=virtio", stdin=subprocess.PIPE) as qemu:
        try:
            print('{"execute": "qmp_capabilities"}', file=qemu.stdin, flush=True)
            assert "QMP" in qemu.stdout.readline()
            assert "return" in qemu.stdout.readline()
            mount = mounts(in_place=True)
            refused = run("qemu-img", "commit", other, check=False)
        finally:
            qemu.kill()
    assert 'Failed to get "write" lock' in refused.stderr
    assert (mount.behind / base.name).read_bytes() == original
    run("qemu-img", "commit", other)
    assert (mount.behind / base.name).read_bytes() == b"\7" * 4096 + original[4096:]
