"""The ways in which people start and end the daemon: by hand, by mount(8) and from fstab."""

import errno
import fcntl

import pytest

from harness import BLOCK, YOLOCTL, YOLOFS, read, read_direct, run, wait_until, write_seeded
from harness.capturing import hits
from harness.system import mounts_at


@pytest.fixture
def installed():
    """mount(8) drops PATH, so its helper finds only what is in a standard place."""
    run("mount", "--bind", YOLOFS.parent, "/usr/local/sbin")
    yield
    run("umount", "--lazy", "/usr/local/sbin")


def test_yolofs_returns_once_it_serves_and_keeps_no_pipe_open(mounts, base):
    mount = mounts(foreground=False, start=False)
    result = run(*mount.command())
    assert (mount.path / base.name).read_bytes() == base.read_bytes()
    assert (result.stdout, result.stderr) == ("", "")
    assert mount.adopt().status()["protected"]


@pytest.mark.parametrize("foreground", [False, True], ids=["daemon", "foreground"])
def test_umount_ends_the_daemon_and_uncovers_the_source(mounts, base, foreground):
    content = base.read_bytes()
    mount = mounts(in_place=True, foreground=foreground)
    assert [entry.type for entry in mounts_at(mount.path)] == ["fuse.yolofs"]
    assert base.read_bytes() == content
    run("umount", mount.path)
    wait_until(mount.has_ended, "the daemon to end")
    assert mount.process.wait() == 0
    assert base.read_bytes() == content


def test_relative_paths_hold_after_the_daemon_detaches(mounts, scratch, base):
    (scratch / "mnt").mkdir()
    mount = mounts(path=scratch / "mnt", start=False)
    run(YOLOFS, "source/", "./mnt", "-o", "store=store", cwd=scratch)
    mount.adopt().capture("boot", read(base.name, 0, BLOCK))
    assert mount.image_path("boot").exists()
    assert "boot" in run(YOLOCTL, "status", "mnt/", cwd=scratch).stdout


def test_paths_may_hold_spaces_and_commas(mounts, scratch):
    source, path = scratch / "base, images", scratch / "mount, point"
    write_seeded(source / "disk", BLOCK)
    path.mkdir()
    mount = mounts(source, scratch / "boot images", path=path)
    mount.capture("boot", read("disk", 0, BLOCK))
    assert hits(mount, "disk") == BLOCK


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ('store="{}/my store"', "my store"),
        ('"store={}/a, b "', "a, b "),
        ("store={}/blank , ro\r", "blank"),
        (r"store={}/\"real\"\,", '"real",'),
    ],
)
def test_quotes_around_a_value_are_no_part_of_it(mounts, scratch, monkeypatch, option, name):
    monkeypatch.chdir(scratch)
    mount = mounts(store=None, options=[option.format(scratch)])
    assert mount.status()["store"] == str(scratch / name)
    assert (scratch / name).is_dir()


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("in_place", [False, True], ids=["apart", "in_place"])
def test_an_fstab_line_with_the_usual_options_mounts(mounts, scratch, base, in_place):
    mount = mounts(start=False, in_place=in_place)
    options = "defaults,noauto,nofail,_netdev,noatime,nosuid,nodev,x-systemd.requires=a.mount"
    options += f",allow_other,store={mount.store},ram_max=64M"
    (scratch / "fstab").write_text(f"{mount.source} {mount.path} fuse.yolofs {options} 0 0\n")
    run("mount", "--fstab", scratch / "fstab", "--target", mount.path)
    assert mount.adopt().status()["ram_max"] == 64 << 20
    assert {"noatime", "nosuid", "nodev", "allow_other"} <= mounts_at(mount.path)[0].options
    mount.capture("boot", read(base.name, 0, BLOCK))
    assert hits(mount, base.name) == BLOCK


@pytest.mark.usefixtures("installed")
def test_mount_with_ro_refuses_writes_and_still_captures(mounts, base):
    mount = mounts(start=False)
    run("mount", "-t", "fuse.yolofs", "-o", f"ro,store={mount.store}", mount.source, mount.path)
    mount.adopt().capture("boot", read(base.name, 0, BLOCK))
    assert hits(mount, base.name) == BLOCK
    with pytest.raises(OSError) as refused:
        (mount.path / "new").touch()
    assert refused.value.errno == errno.EROFS


@pytest.mark.usefixtures("installed")
def test_a_remount_works_through_the_helper_of_fuse3(mounts):
    mount = mounts(options=["noexec"])
    run("mount", "-o", "remount,ro,exec", mount.path)
    assert mounts_at(mount.path)[0].options & {"ro", "noexec"} == {"ro"}


def test_a_mount_in_place_over_a_writer_shows_its_lock_and_its_writes(mounts, base):
    with base.open("r+b", buffering=0) as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        mount = mounts(in_place=True)
        mount.capture("boot", read(base.name, 0, BLOCK))
        assert run("flock", "--nonblock", base, "true", check=False).returncode == 1
        writer.write(b"new")
        assert read_direct(base, 0, BLOCK)[:3] == b"new"
    run("flock", "--nonblock", base, "true")
