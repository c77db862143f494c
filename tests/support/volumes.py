"""Small private filesystems. The `scratch` fixture unmounts those made beneath it."""

import os

from harness import run


def tmpfs(path, size="64M"):
    path.mkdir(parents=True, exist_ok=True)
    run("mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "tmpfs", path)
    return path


def ext4(path, size="64M", *mkfs_options):
    """Its image is `path`.ext4."""
    run("mkfs.ext4", "-q", "-b", "4096", *mkfs_options, path.with_suffix(".ext4"), size)
    return attach(path)


def ext4_in_memory(scratch, size="64M"):
    """For tests that sync often, which on a real disk would take most of their time."""
    return ext4(tmpfs(scratch / "memory", size) / "volume", size)


def attach(path):
    path.mkdir(exist_ok=True)
    run("mount", "-o", "loop", path.with_suffix(".ext4"), path)
    return path


def source_on(volume):
    """A source that leaves room on the volume for a plain directory beside it."""
    (volume / "source").mkdir()
    return volume / "source"


def free_bytes(path):
    usage = os.statvfs(path)
    return usage.f_bfree * usage.f_frsize
