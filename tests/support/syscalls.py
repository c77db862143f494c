"""System calls that Python's os module lacks."""

import ctypes
import fcntl
import os
import struct

RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT = 1, 2, 4
KEEP_SIZE, PUNCH_HOLE, COLLAPSE_RANGE, ZERO_RANGE = 0x01, 0x02, 0x08, 0x10
UTIME_NOW, UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
AT_FDCWD = -100

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def renameat2(old, new, flags):
    checked(libc.renameat2(AT_FDCWD, os.fsencode(old), AT_FDCWD, os.fsencode(new), flags))


def fallocate(fd, mode, offset, length):
    checked(libc.fallocate64(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def utimensat(path, atime, mtime):
    """Each time is (seconds, nanoseconds), so that UTIME_NOW and UTIME_OMIT can be given."""
    checked(libc.utimensat(AT_FDCWD, os.fsencode(path), struct.pack("4q", *atime, *mtime), 0))


def getxattr_into(path, name, size):
    """The length that getxattr reports for a buffer of `size` bytes."""
    buffer = ctypes.create_string_buffer(size)
    return checked(libc.getxattr(os.fsencode(path), name.encode(), buffer, ctypes.c_size_t(size)))


def listxattr_into(path, size):
    buffer = ctypes.create_string_buffer(size)
    return checked(libc.listxattr(os.fsencode(path), buffer, ctypes.c_size_t(size)))


def getdents(fd, size):
    """One batch of a directory, as (name, inode, type, offset of the next entry)."""
    buffer = ctypes.create_string_buffer(size)
    end = checked(libc.getdents64(fd, buffer, ctypes.c_size_t(size)))
    raw, position, entries = buffer.raw, 0, []
    while position < end:
        inode, offset, length, kind = struct.unpack_from("QqHB", raw, position)
        name = raw[position + 19 : position + length].split(b"\0")[0]
        entries.append((name, inode, kind, offset))
        position += length
    return entries


def ofd_lock(fd, kind, start=0, length=0):
    """Takes an open file description lock, as QEMU does, without waiting."""
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))
