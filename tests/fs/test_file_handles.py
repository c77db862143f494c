"""open_by_handle_at() opens the file that the handle was taken of, or none."""

import ctypes
import os

from evidence import FEW_DESCRIPTORS, let_descriptors_close, opened
from syscalls import AT_FDCWD, checked, libc
from twins import attempt, get, put

from harness import run


def handle_of(path):
    handle = ctypes.create_string_buffer((128).to_bytes(4, "little"), 136)
    checked(libc.name_to_handle_at(AT_FDCWD, bytes(path), handle, (ctypes.c_int * 1)(), 0))
    return handle


def use(mount, handle, function):
    with opened(mount.path) as root:
        fd = checked(libc.open_by_handle_at(root, handle, os.O_RDONLY))
    try:
        return function(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)


def forget(mount):
    """A remount makes the kernel drop this mount's unused names, and forget their nodes."""

    def is_forgotten(status):
        run("mount", "-i", "--options-source=disable", "-o", "remount", mount.path)
        return status["nodes"] == 1

    mount.wait_until(is_forgotten, "the nodes to be forgotten")


def test_a_handle_works_after_the_kernel_has_forgotten_its_file(mount):
    (mount.path / "a/b").mkdir(parents=True)
    put(mount.path / "a/b/file", b"contents")
    file, directory = handle_of(mount.path / "a/b/file"), handle_of(mount.path / "a/b")
    for event in (lambda: None, mount.kill_worker):
        forget(mount)
        event()
        assert use(mount, file, get) == b"contents"
        forget(mount)
        assert use(mount, directory, os.readlink) == str(mount.path / "a/b")
    forget(mount)
    assert handle_of(mount.path / "a/b/file").raw == file.raw


def test_a_handle_follows_a_rename_and_ends_with_its_file(mount):
    for top in (mount.path, mount.source):
        put(top / "file", b"original")
        handle = handle_of(mount.path / "file")
        forget(mount)
        (top / "file").rename(top / "moved")
        put(top / "file", b"impostor")
        assert use(mount, handle, get) == b"original"
        (top / "moved").unlink()
        put(top / "moved", b"impostor")
        forget(mount)
        assert attempt(use, mount, handle, get) == "ESTALE"


def test_a_handle_of_an_earlier_mount_opens_no_other_file(mount):
    put(mount.source / "first")
    put(mount.source / "second", b"another file")
    handle = handle_of(mount.path / "first")
    mount.remount()
    with opened(mount.path / "second"):
        assert attempt(use, mount, handle, get) == "ESTALE"


def test_unopened_files_that_are_held_outlast_a_rename_behind_the_mount(mounts, source):
    mount = mounts(rlimits=FEW_DESCRIPTORS)
    (source / "directory").mkdir()
    put(source / "directory/file", b"original")
    with opened(mount.path / "directory/file", os.O_PATH) as fd:
        (source / "directory/file").rename(source / "moved")
        let_descriptors_close(mount)
        assert get(f"/proc/self/fd/{fd}") == b"original"
