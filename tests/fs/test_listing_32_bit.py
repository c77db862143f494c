"""A 32-bit program can list a directory, although ext4's offsets do not fit in its off_t."""

import os
import struct
import subprocess

import pytest
from twins import put
from volumes import ext4_in_memory, source_on

from harness import run, spawn

# It needs no 32-bit C library. For each offset and size on its input, it seeks there unless the
# offset is -1, and prints the length and the bytes that getdents64() gives.
LISTER = r"""
static long call(long number, long a, long b, long c)
{
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c) : "memory");
    return number;
}
void _start(void)
{
    enum { EXIT = 1, READ = 3, WRITE = 4, OPEN = 5, LSEEK = 19, GETDENTS64 = 220 };
    static long order[2], reply[8192];
    long fd = call(OPEN, (long)".", 0, 0);

    while (call(READ, 0, (long)order, sizeof order) > 0) {
        if (order[0] >= 0)
            call(LSEEK, fd, order[0], 0);
        reply[0] = call(GETDENTS64, fd, (long)&reply[1], order[1]);
        call(WRITE, 1, (long)reply, 4 + reply[0]);
    }
    call(EXIT, 0, 0, 0);
}
"""
NAMES = {f"file-{number}" for number in range(500)}


@pytest.fixture
def source(scratch):
    source = source_on(ext4_in_memory(scratch))
    for name in NAMES:
        put(source / name, b"")
    return source


@pytest.fixture
def batch(mount, scratch):
    """Gives the next entries of the mount's root as (name, offset)."""
    program = scratch / "lister"
    flags = ["-m32", "-nostdlib", "-static", "-fno-pie", "-fno-stack-protector", "-xc", "-"]
    run("cc", *flags, "-o", program, input=LISTER, stdin=None)

    def ask(size, offset=-1):
        lister.stdin.write(struct.pack("ii", offset, size))
        lister.stdin.flush()
        raw, entries = lister.stdout.read(*struct.unpack("i", lister.stdout.read(4))), []
        while raw:
            _, place, length = struct.unpack_from("QqH", raw)
            # Otherwise the C library's readdir() fails with EOVERFLOW.
            assert place < 1 << 31
            entries.append((raw[19:length].split(b"\0")[0].decode(), place))
            raw = raw[length:]
        return entries

    with spawn(program, cwd=mount.path, stdin=subprocess.PIPE, text=False, errors=None) as lister:
        yield ask


@pytest.mark.parametrize("size", [100, 30000])
def test_each_name_is_listed_once_while_names_are_removed_and_workers_die(mount, batch, size):
    listed = []
    while entries := batch(size):
        if len(listed) // 200 != (len(listed) + len(entries)) // 200:
            mount.kill_worker()
        for name, _ in entries:
            listed.append(name)
            if name in NAMES:
                os.unlink(mount.path / name)
    assert sorted(listed) == sorted({".", "..", *NAMES})


def test_seekdir_returns_to_any_entry(batch):
    entries = []
    while more := batch(30000):
        entries += more
    assert len(entries) == len(NAMES) + 2
    for index in (400, 3, 250, 249, 500):
        assert batch(100, entries[index][1])[0] == entries[index + 1]
    assert batch(100, 0)[0] == entries[0]
    assert batch(100, entries[-1][1]) == []
