"""A disk's header cannot make a capture open a file outside the source, unless it is allowed."""

import json
import os

import pytest
from guest_disks import fake_qemu, overlay

from harness import BLOCK, MIB, one_line, run, write_seeded
from harness.images import inspect

CREATE = ["qemu-img", "create", "-q", "-f"]


@pytest.fixture
def private(scratch):
    return write_seeded(scratch / "host/private", MIB)


def capture(mount, disk, *options, **settings):
    words = ["--disk", disk, "--qemu", fake_qemu(mount.store.parent), "--until-output=wrote"]
    return mount.ctl("capture", "x", *words, *options, **settings)


def recorded(mount):
    return {file["path"]: file["blocks"] for file in inspect(mount.image_path("x"))["files"]}


def with_data_file(disk, data):
    """A QCOW2 image whose content is that of `data`."""
    content = data.read_bytes()
    run(*CREATE, "qcow2", "-o", f"data_file={data},data_file_raw=on", disk, len(content))
    data.write_bytes(content)
    return disk


def with_extent(disk, extent):
    disk.write_text(
        'version=1\nCID=fffffffe\nparentCID=ffffffff\ncreateType="monolithicFlat"\n'
        f'RW {MIB // 512} FLAT "{extent}" 0\n'
    )
    return disk


def through_a_link(disk, target):
    disk.with_name("link").symlink_to(target)
    return overlay(disk, "link", "raw")


def two_levels_down(disk, target):
    return overlay(disk, overlay(disk.with_name("middle"), target, "raw"))


HEADERS = {
    "backing file": (lambda disk, target: overlay(disk, target, "raw"), []),
    "stated format": (lambda disk, target: overlay(disk, target, "raw"), ["--format=qcow2"]),
    "relative name": (lambda disk, target: overlay(disk, "../host/private", "raw"), []),
    "symbolic link": (through_a_link, []),
    "second level": (two_levels_down, []),
    "data file": (with_data_file, []),
    "extent": (with_extent, ["--format=vmdk"]),
}


@pytest.mark.parametrize("kind", HEADERS)
def test_a_header_that_leads_out_of_the_source_needs_allow(mount, private, kind):
    make, options = HEADERS[kind]
    disk = make(mount.source / "tenant.img", private)
    content = private.read_bytes()
    for others in ([], ["--allow", mount.store]):
        line = one_line(capture(mount, disk, *options, *others, check=False), 1)
        assert f"{private}, which is outside the source" in line
    assert not mount.images()

    capture(mount, disk, *options, "--allow", private.parent)
    assert disk.name in recorded(mount)
    assert private.read_bytes() == content


def test_a_disk_named_raw_is_never_probed(mount, private):
    disk = overlay(mount.source / "tenant.raw", private, "raw")
    os.truncate(disk, MIB)
    words = json.loads(capture(mount, disk).stdout.splitlines()[0])
    assert str(private) not in " ".join(words)
    assert recorded(mount) == {disk.name: MIB // BLOCK}


def test_a_probe_opens_no_extent(mount, scratch):
    """Opening the FIFO would never return."""
    os.mkfifo(scratch / "fifo")
    disk = with_extent(mount.source / "tenant.img", scratch / "fifo")
    assert "vmdk or raw" in one_line(capture(mount, disk, check=False, timeout=60), 1)


def test_a_data_file_is_read_through_the_mount(mount, base, scratch):
    capture(mount, with_data_file(scratch / "top.qcow2", base))
    assert recorded(mount) == {base.name: MIB // BLOCK}


def test_an_extent_is_read_through_the_mount(mount, base):
    capture(mount, with_extent(mount.source / "disk.vmdk", base.name), "--format=vmdk")
    assert recorded(mount) == {"disk.vmdk": 1, base.name: MIB // BLOCK}
