"""mount(8) and umount(8) treat a yolofs mount as they treat any other."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from volumes import tmpfs

from harness import (
    MIB,
    NOBODY,
    YOLOFS,
    has_ended,
    is_mounted,
    namespace,
    one_line,
    read,
    run,
    write_seeded,
)
from harness.crashing import stopped
from harness.host import overlaid, write
from harness.system import mounts_at

FLAGS = {"ro", "nosuid", "nodev", "noexec", "nosymfollow", "noatime", "sync"}


@pytest.fixture(autouse=True)
def _helpers():
    with overlaid("/usr", "/etc"):
        write("/etc/fstab", "")
        shutil.copy(namespace.CHECKOUT / "tools/host/mount-helper", "/sbin/mount.fuse.yolofs")
        Path("/sbin/mount.fuse.yolofs").chmod(0o755)
        for link in (Path("/sbin/umount.fuse.yolofs"), Path("/usr/bin/yolofs")):
            link.unlink(missing_ok=True)
            link.symlink_to(namespace.BIN / link.name)
        yield


def flags(path):
    return mounts_at(path)[-1].options & FLAGS


def remount(path, options):
    return run("mount", "-o", f"remount,{options}", path).stderr


@pytest.mark.parametrize("in_place", [False, True], ids=["apart", "in place"])
def test_a_remount_sets_and_lifts_each_flag(mounts, source, in_place):
    shutil.copy("/bin/true", source)
    mount = mounts(in_place=in_place, options=["noexec"])
    with pytest.raises(PermissionError):
        run(mount.path / "true")
    assert not remount(mount.path, "exec")
    run(mount.path / "true")
    assert flags(mount.path) == {"nosuid", "nodev"}

    remount(mount.path, ",".join(FLAGS))
    assert flags(mount.path) == FLAGS
    remount(mount.path, "rw,suid,dev,exec,symfollow,atime,async")
    assert not flags(mount.path)


@pytest.mark.parametrize("in_place", [False, True], ids=["apart", "in place"])
def test_a_remount_lifts_no_flag_of_the_source_and_says_so(scratch, mounts, in_place):
    volume = tmpfs(scratch / "volume", "1M")
    remount(volume, "noexec,nosymfollow")
    (volume / "source").mkdir()
    mount = mounts(volume / "source", in_place=in_place, options=["suid", "dev"])
    assert "stays noexec,nosymfollow" in remount(mount.path, "exec,symfollow")
    assert flags(mount.path) == {"noexec", "nosymfollow"}
    remount(volume, "exec")
    remount(mount.path, "exec")
    assert flags(mount.path) == {"nosymfollow"}


def test_a_reload_hands_mount_no_option_of_the_filesystem(mounts, scratch):
    """util-linux 2.39 and later pass those on, and FUSE refuses them."""
    mount = mounts(options=["allow_other"])
    options = f"remount,ro,nofail,allow_other,store={mount.store}"
    log = scratch / "calls"
    tracer = ["strace", "-f", "-o", log, "-e", "trace=mount,fsconfig"]
    reload = ["mount", mount.source, mount.path, "-o", options, "-t", "fuse.yolofs"]
    no_leak_check = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    assert "keeps its own options" in run(*tracer, *reload, env=no_leak_check).stderr
    (call,) = (line for line in log.read_text().splitlines() if "(" in line)
    assert call.endswith("NULL) = 0")
    assert flags(mount.path) == {"ro"}


def test_a_remount_that_cannot_be_done_fails(mount, base):
    with (mount.path / base.name).open("r+b"):
        result = run("mount", "-o", "remount,ro", mount.path, check=False)
    assert "open for writing" in one_line(result, 1)
    assert "ro" not in flags(mount.path)


def test_a_remount_of_the_stand_in_leaves_the_sources_filesystem_alone(scratch):
    volume, path = tmpfs(scratch / "volume", "1M"), scratch / "mnt"
    path.mkdir()
    remount(volume, "noexec")
    Path("/usr/bin/yolofs").unlink()
    write("/etc/fstab", f"{volume} {path} fuse.yolofs defaults 0 0\n")
    run("mount", path)
    remount(path, "ro")
    assert flags(path) == {"ro", "noexec"}
    (volume / "still writable").touch()


def test_nosymfollow_follows_no_link(mounts, source, base):
    (source / "link").symlink_to(base.name)
    mount = mounts(options=["nosymfollow"])
    assert os.readlink(mount.path / "link") == base.name
    with pytest.raises(OSError) as refused:
        (mount.path / "link").read_bytes()
    assert refused.value.errno == errno.ELOOP


def test_the_source_can_be_unmounted_right_after_the_mount(scratch, store):
    volume, path = scratch / "volume", scratch / "mnt"
    path.mkdir()
    volume.mkdir()
    script = """for round in $(seq 30); do
        mount -t tmpfs volume "$1" && echo text >"$1/file" && "$0" "$1" "$2" -o "store=$3" &&
            cmp "$1/file" "$2/file" && umount "$2" && umount "$1" || exit
    done"""
    run("sh", "-c", script, YOLOFS, volume, path, store)


def test_umount_returns_once_a_daemon_with_boot_images_has_ended(mounts, source):
    write_seeded(source / "disk", 16 * MIB)
    mount = mounts(in_place=True, foreground=False)
    mount.capture("boot", read("disk", 0, 16 * MIB))
    run("umount", mount.path)
    assert mount.has_ended()


def test_umount_does_not_wait_for_a_daemon_that_serves_on(mount, scratch, base):
    with (mount.path / base.name).open("rb") as file:
        assert "busy" in one_line(run("umount", mount.path, check=False), 32)
        assert not run("umount", "--lazy", mount.path).stderr
        assert not is_mounted(mount.path)
        assert file.read() == base.read_bytes()
        assert not has_ended(mount.keeper_pid)


@pytest.mark.full
def test_umount_works_on_a_stopped_daemon(mount):
    with stopped(mount.status()["worker_pid"]):
        run("umount", "--no-canonicalize", mount.path)
        assert not is_mounted(mount.path)


def test_an_ordinary_user_still_unmounts_with_umount(mounts, source, store):
    run("chown", f"{NOBODY}:{NOBODY}", source, store)
    mount = mounts(user=NOBODY)
    run("umount", mount.path, user=NOBODY)
    assert mount.has_ended()
