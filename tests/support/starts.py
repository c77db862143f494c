"""A layer, and a start that asks of it what containers do."""

import os
import sys

from harness import MIB, run, write_seeded
from harness.capturing import capturing

# What a start asks of a tree, with the answers on stdout.
START = r"""
import hashlib, os, sys
os.chdir(sys.argv[1])
def describe(path):
    status = os.lstat(path)
    names = sorted(os.listxattr(path, follow_symlinks=False))
    values = [os.getxattr(path, name, follow_symlinks=False) for name in names]
    return path, status.st_mode, status.st_uid, status.st_size, status.st_mtime_ns, names, values
for path in ("usr", "usr/bin/tool", "usr/bin/link", "etc/stat-only", "etc/empty"):
    print(describe(path))
print(os.readlink("usr/bin/link"), sorted(os.listdir("usr/share")), open("etc/empty").read())
print([os.path.exists(path) for path in ("absent", "etc/absent", f"etc/{os.getpid()}", "no/such")])
with open("usr/bin/link", "rb", buffering=0) as file:
    print(os.lseek(file.fileno(), 5, os.SEEK_DATA), os.lseek(file.fileno(), 5, os.SEEK_HOLE))
    for offset in (0, 512 << 10):
        print(hashlib.md5(os.pread(file.fileno(), 20000, offset)).hexdigest())
"""


def start(root):
    return [sys.executable, "-IS", "-c", START, root]


def furnish(layer):
    tool = write_seeded(layer / "usr/bin/tool", MIB)
    os.setxattr(tool, "user.long", bytes(range(256)) * 12)
    (layer / "usr/bin/link").symlink_to("tool")
    write_seeded(layer / "etc/stat-only", 10).chmod(0o4750)
    write_seeded(layer / "etc/empty", 0)
    for number in range(300):
        write_seeded(layer / f"usr/share/a-name-long-enough-for-several-replies-{number}", 1)


def assert_needs_no_source(mount, root, layer, truth):
    """The layer's files are renamed first, so that any question to the source would fail."""
    for name in ("usr/bin", "usr/share", "etc/stat-only", "etc/empty"):
        (layer / name).rename(layer / f"{name}.hidden")
    before = mount.status()
    assert run(*start(root)).stdout == truth
    after = mount.status()
    assert after["metadata_misses"] == before["metadata_misses"]
    assert after["metadata_hits"] > before["metadata_hits"]
    assert after["miss_bytes"] == before["miss_bytes"]


def restart(container):
    if os.path.ismount(container.rootfs):
        run("umount", container.rootfs)
    assert container.mount().create() is None
    return container.rootfs


def capture_start(mount, container):
    with capturing(mount, "app") as capture:
        output = run(*start(restart(container))).stdout
        capture.finish()
    run("umount", container.rootfs)
    return output
