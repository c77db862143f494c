"""A small file, and the ways in which its contents can change."""

import mmap
import os

from evidence import opened
from syscalls import KEEP_SIZE, PUNCH_HOLE, RENAME_EXCHANGE, ZERO_RANGE, fallocate, renameat2
from twins import put

from harness import BLOCK, KIB, seeded, write_at

SIZE = 64 * KIB + 100
HOLE = 8 * BLOCK
# A block of zeros and a partial last block, which an image stores in ways of their own.
ORIGINAL = seeded(HOLE) + bytes(BLOCK) + seeded(SIZE - HOLE - BLOCK, 1)
OTHER = seeded(SIZE, "other")


def make_file(path):
    """In a directory of its own, with a second name beside it."""
    path.parent.mkdir()
    put(path, ORIGINAL)
    os.link(path, path.with_name("link"))


def overwrite(file):
    write_at(file, BLOCK + 1, b"new")


def overwrite_zeros(file):
    write_at(file, HOLE, b"new")


def overwrite_by_another_link(file):
    overwrite(file.with_name("link"))


def overwrite_directly(file):
    with opened(file, os.O_WRONLY | os.O_DIRECT) as fd:
        os.pwrite(fd, mmap.mmap(-1, BLOCK), BLOCK)


def overwrite_by_mmap(file):
    with opened(file, os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
        mapping[-3:] = b"new"


def overwrite_by_copy(file):
    with opened(file, os.O_RDWR) as fd:
        os.copy_file_range(fd, fd, BLOCK, 0, 2 * BLOCK)


def punch_hole(file):
    with opened(file, os.O_RDWR) as fd:
        fallocate(fd, PUNCH_HOLE | KEEP_SIZE, 100, 2 * BLOCK)


def zero_range(file):
    with opened(file, os.O_RDWR) as fd:
        fallocate(fd, ZERO_RANGE, 100, 2 * BLOCK)


def shrink(file):
    os.truncate(file, BLOCK + 7)


def truncate_and_regrow(file):
    shrink(file)
    os.truncate(file, SIZE)


def truncate_at_open_and_regrow(file):
    with opened(file, os.O_RDWR | os.O_TRUNC) as fd:
        fallocate(fd, 0, 0, SIZE)


def append(file):
    with opened(file, os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, b"new")


def rename_over(file):
    put(file.with_name("new"), OTHER)
    file.with_name("new").rename(file)


def exchange(file):
    put(file.with_name("new"), OTHER)
    renameat2(file.with_name("new"), file, RENAME_EXCHANGE)


def recreate(file):
    file.with_name("link").unlink()
    file.unlink()
    put(file, OTHER)


def replace_parent(file):
    file.parent.rename(file.parent.with_suffix(".old"))
    file.parent.mkdir()
    put(file, OTHER)


IN_PLACE = [
    overwrite,
    overwrite_zeros,
    overwrite_by_another_link,
    overwrite_directly,
    overwrite_by_mmap,
    overwrite_by_copy,
    punch_hole,
    zero_range,
    shrink,
    truncate_and_regrow,
    truncate_at_open_and_regrow,
    append,
]
CHANGES = [*IN_PLACE, rename_over, exchange, recreate, replace_parent]


def keeping_times(change, file):
    before = file.stat()
    change(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
