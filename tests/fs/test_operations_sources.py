"""Sources that are full, read-only, nested or otherwise unusual keep their own behaviour."""

import mmap
import os
import shutil
import subprocess

import pytest
from evidence import assert_hit, bind
from syscalls import fallocate
from twins import CAROL, Twins, attempt, get, perform, put, try_open
from volumes import ext4, ext4_in_memory, source_on, tmpfs

from harness import BLOCK, KIB, MIB, read, read_direct, run, seeded, spawn, wait_until, write_seeded


def usage(path):
    info = os.statvfs(path)
    return (*info[:8], info.f_namemax)


def test_statfs_reports_the_source(mounts, scratch):
    mount = mounts(ext4(scratch / "volume"))
    empty = usage(mount.path)
    assert empty == usage(mount.source)
    write_seeded(mount.path / "file", MIB)
    run("sync", mount.path / "file")
    assert usage(mount.path) == usage(mount.source) != empty


def test_xattrs_may_be_as_large_and_as_many_as_the_source_allows(mounts, scratch):
    def steps():
        put("file")
        for size in (1, 4095, 4096, 4097, 65535, 65536, 65537):
            value = seeded(size)
            yield attempt(os.setxattr, "file", f"user.{size}", value)
            yield attempt(os.getxattr, "file", f"user.{size}") == value
        yield {attempt(os.setxattr, "file", f"user.{n:0>200}", b"") for n in range(40)}

    mount = mounts(source_on(ext4(scratch / "volume", "64M", "-O", "ea_inode")))
    assert Twins(mount).agree(steps) == ["ok", True] * 6 + ["E2BIG", False, {"ok", "ENOSPC"}]


def test_a_file_takes_as_many_links_as_the_source_allows(mounts, scratch):
    mount = mounts(ext4_in_memory(scratch))
    put(mount.source / "file")
    limit = os.pathconf(mount.source, "PC_LINK_MAX")
    for number in range(limit - 2):
        os.link(f"{mount.source}/file", f"{mount.source}/{number}")
    outcomes = [attempt(os.link, mount.path / "file", mount.path / name) for name in "ab"]
    assert outcomes == ["ok", "EMLINK"]
    assert (mount.path / "a").stat().st_nlink == limit


def fill_up():
    fd = os.open("filler", os.O_WRONLY | os.O_CREAT)
    while isinstance(outcome := attempt(os.write, fd, b"x" * (100 * KIB)), int):
        pass
    yield outcome, attempt(fallocate, fd, 0, 0, 99 * MIB)
    yield os.fstat(fd).st_size
    os.unlink("filler")
    os.ftruncate(fd, 0)


def test_a_full_source_takes_a_short_write_and_then_says_so(mounts, scratch):
    twins = Twins(mounts(source_on(tmpfs(scratch / "volume", "1M"))))
    assert twins.agree(fill_up) == [("ENOSPC", "ENOSPC"), MIB]


def test_users_cannot_take_the_blocks_reserved_for_root(mounts, scratch):
    volume = ext4(scratch / "volume", "32M", "-m", "50")
    mount = mounts(source_on(volume), options=["allow_other"])
    mount.source.chmod(0o777)
    usable = os.statvfs(volume).f_bavail * BLOCK
    errors, size = perform(mount.path, fill_up, CAROL)
    assert errors == ("ENOSPC", "ENOSPC")
    assert usable / 2 < size <= usable


def test_users_cannot_take_the_reserved_blocks_by_writing_to_a_mapping(mounts, scratch):
    def steps():
        fd = os.open("filler", os.O_RDWR | os.O_CREAT)
        os.ftruncate(fd, 2 * usable)
        with mmap.mmap(fd, 0) as mapping:
            mapping[:] = b"x" * len(mapping)
            yield attempt(mapping.flush)

    volume = ext4(scratch / "volume", "32M", "-m", "50")
    mount = mounts(source_on(volume), options=["allow_other", "nopassthrough"])
    mount.source.chmod(0o777)
    usable = os.statvfs(volume).f_bavail * BLOCK
    assert perform(mount.path, steps, CAROL) == ["ENOSPC"]
    assert (mount.source / "filler").stat().st_blocks * 512 <= usable + 64 * KIB


def test_a_source_that_runs_no_programs_runs_none_through_the_mount(mounts, scratch):
    def steps():
        shutil.copy("/bin/true", "true")
        yield attempt(subprocess.call, ["./true"])

    volume = tmpfs(scratch / "volume")
    run("mount", "-o", "remount,noexec", volume)
    assert Twins(mounts(source_on(volume))).agree(steps) == ["EACCES"]


def change_everything():
    yield try_open("file", os.O_WRONLY), try_open("file", os.O_RDWR)
    yield try_open("new", os.O_CREAT), try_open("file", os.O_TRUNC)
    yield attempt(os.truncate, "file", 0), attempt(os.chmod, "file", 0)
    yield attempt(os.utime, "file"), attempt(os.setxattr, "file", "user.a", b"")
    yield attempt(os.mkdir, "new"), attempt(os.symlink, "x", "new")
    yield attempt(os.link, "file", "new"), attempt(os.rename, "file", "new")
    yield attempt(os.unlink, "file"), attempt(os.mkfifo, "new")


@pytest.mark.parametrize("read_only", ["source", "mount"])
def test_a_read_only_tree_refuses_every_change_and_is_still_captured(mounts, scratch, read_only):
    volume = ext4(scratch / "volume")
    write_seeded(volume / "file", MIB)
    if read_only == "source":
        run("mount", "-o", "remount,ro", volume)
    mount = mounts(volume, options=["ro"] if read_only == "mount" else [])
    bind(mount, "file", 64 * KIB)
    assert perform(mount.path, change_everything) == [("EROFS", "EROFS")] * 7
    assert_hit(mount, "file", 0, 64 * KIB)


@pytest.mark.parametrize("flag", ["+i", "+a"], ids=["immutable", "append-only"])
def test_immutable_and_append_only_files_are_as_guarded_as_on_the_source(mounts, scratch, flag):
    def prepare():
        put("file")
        run("chattr", flag, "file")

    def steps():
        yield try_open("file", os.O_WRONLY), try_open("file", os.O_RDWR)
        yield attempt(os.truncate, "file", 0), attempt(os.unlink, "file")
        yield attempt(lambda: os.write(os.open("file", os.O_WRONLY | os.O_APPEND), b"more"))

    twins = Twins(mounts(source_on(ext4(scratch / "volume"))))
    twins.behind(prepare)
    assert twins.agree(steps) == [("EPERM", "EPERM")] * 2 + [4 if flag == "+a" else "EPERM"]


def test_a_program_running_from_the_source_is_not_overwritten(mount):
    shutil.copy("/bin/sleep", mount.source / "sleep")
    with spawn(mount.source / "sleep", 600) as program:
        try:
            assert attempt(put, mount.path / "sleep") == "ETXTBSY"
        finally:
            program.kill()
    assert get(mount.source / "sleep") == get("/bin/sleep")


def empty_ext4(path):
    (ext4(path, "4M") / "lost+found").rmdir()
    return path


def nest(root, make=tmpfs):
    """Two filesystems whose inode numbers collide, and one file bound over another."""
    for name in ("one", "two"):
        put(make(root / name) / "file", seeded(64 * KIB, name))
    put(root / "covered")
    run("mount", "--bind", root / "one/file", root / "covered")


def test_mounts_inside_the_source_are_served_as_the_filesystems_they_are(mount):
    def steps():
        yield get("one/file"), get("two/file"), get("covered")
        put("one/new")
        yield attempt(os.rename, "one/new", "two/new"), attempt(os.link, "one/new", "new")
        yield attempt(os.rmdir, "two"), attempt(os.unlink, "covered")
        yield usage("two")[:5]
        yield os.path.samefile("one/file", "two/file"), os.path.samefile("one/file", "covered")
        run("cp", "one/file", "two/copy")

    twins = Twins(mount)
    nest(twins.plain)
    nest(mount.source)
    assert twins.agree(steps)[1] == ("EXDEV", "EXDEV")


@pytest.mark.parametrize("in_place", [False, True], ids=["apart", "in place"])
def test_files_of_inner_mounts_have_distinct_numbers_and_their_own_hits(mounts, source, in_place):
    def numbers():
        listed = {entry.name: entry.inode() for entry in os.scandir(mount.path / "two")}
        assert listed == {"file": (mount.path / "two/file").stat().st_ino}
        return [(mount.path / name).stat().st_ino for name in (".", "one", "two", *files)]

    files = ("one/file", "two/file")
    nest(source, empty_ext4)
    mount = mounts(in_place=in_place)
    before = numbers()
    assert len(set(before)) == len(before)
    mount.capture("boot", *(read(name, 0, 64 * KIB) for name in files))
    with mount.traffic() as traffic:
        for name in files:
            assert read_direct(mount.path / name, 0, 64 * KIB) == seeded(64 * KIB, name[:3])
    assert (traffic.hit, traffic.miss) == (128 * KIB, 0)
    assert numbers() == before


def test_an_inner_filesystem_can_come_and_go_under_a_live_mount(mount):
    (mount.source / "inner").mkdir()
    put(mount.source / "inner/file", b"beneath")
    assert get(mount.path / "inner/file") == b"beneath"
    put(tmpfs(mount.source / "inner") / "file", b"above")
    assert get(mount.path / "inner/file") == b"above"
    wait_until(
        lambda: run("umount", mount.source / "inner", check=False).returncode == 0,
        "the daemon to let go of the inner filesystem",
    )
    assert get(mount.path / "inner/file") == b"beneath"


def test_a_captured_block_past_4_gib_is_served_at_its_own_offset(mount):
    offsets = [BLOCK, 2**32 - BLOCK, 2**32, 2**32 + BLOCK, 2**40]
    with open(mount.source / "large", "wb") as file:
        for offset in offsets:
            os.pwrite(file.fileno(), seeded(BLOCK, offset), offset)
    mount.capture("boot", *(read("large", offset, BLOCK) for offset in offsets[1:]))
    mount.remount()
    with mount.traffic() as traffic:
        for offset in offsets:
            assert read_direct(mount.path / "large", offset, BLOCK) == seeded(BLOCK, offset)
    assert (traffic.hit, traffic.miss) == (4 * BLOCK, BLOCK)


def test_names_of_any_bytes_are_captured_and_served(mount):
    names = [b"new\nline", b"\xff\xfe", b" sp ace ", b"a (deleted)", b"back\\slash\t", b"x" * 255]
    names = [os.fsdecode(b"%s/%s" % (name, name)) for name in names]
    for name in names:
        write_seeded(mount.source / name, BLOCK)
    mount.capture("boot", *(read(name, 0, BLOCK) for name in names))
    mount.remount()
    for name in names:
        assert_hit(mount, name, 0, BLOCK)


def test_fsync_reports_a_failed_writeback_to_everyone_who_has_the_file_open(mounts, scratch):
    def overcommitted(name):
        """A filesystem whose disk takes far less than it promises."""
        volume = ext4(tmpfs(scratch / name, "4M") / "volume", "64M", "-O", "^has_journal")
        return source_on(volume)

    def steps():
        writer = os.open("file", os.O_WRONLY | os.O_CREAT)
        bystander = os.open("file", os.O_RDWR)
        yield os.write(writer, seeded(8 * MIB))
        yield attempt(os.fsync, writer) in ("ENOSPC", "EIO")
        yield attempt(os.fsync, bystander) in ("ENOSPC", "EIO")

    twins = Twins(mounts(overcommitted("beneath")), overcommitted("beside"))
    assert twins.answers(steps) == [8 * MIB, True, True]
