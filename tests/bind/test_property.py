"""Random operations, through the mount and behind it, leave it equal to a plain directory."""

import mmap
import os
import random

import pytest
from evidence import opened
from syscalls import KEEP_SIZE, PUNCH_HOLE, RENAME_EXCHANGE, fallocate, renameat2
from twins import attempt, get, put, tree
from volumes import ext4_in_memory, source_on

from harness import BLOCK, READERS, read, seeded, write_at

DIRECTORIES = ("d", "e")
FILES = ("a", "b", "d/a", "d/b", "e/a")
IMAGES = ("one", "two", "three")
LARGEST = 24 * BLOCK


@pytest.fixture
def source(scratch):
    return source_on(ext4_in_memory(scratch))


class Walk:
    """Each public method is one kind of step; STEPS has their weights."""

    def __init__(self, mount, plain, seed):
        self.mount, self.plain = mount, plain
        self.random = random.Random(seed)
        self.held = []
        self.old_images = []
        self.hit_bytes = 0
        for root in (plain, mount.source):
            for name in DIRECTORIES:
                (root / name).mkdir(parents=True)
            for name in FILES:
                put(root / name, seeded(LARGEST - 100, name))

    def _both(self, what, operation, root=None):
        """Applies `operation(root)` to the plain directory and to one side of the mount."""
        root = root or self.random.choice((self.mount.path, self.mount.source))
        print(what, "through" if root == self.mount.path else "behind")
        expected, actual = attempt(operation, self.plain), attempt(operation, root)
        if isinstance(expected, int) and isinstance(actual, int):
            return expected, actual
        same = actual == expected
        assert same, f"{what}: {actual!r:.60} where a plain directory gives {expected!r:.60}"
        return None

    def _change(self, what, change):
        """Changes one file, and half of the time puts its modification time back."""
        name, hide = self.random.choice(FILES), self.random.random() < 0.5

        def operation(root):
            before = (root / name).stat()
            change(root / name)
            if hide:
                os.utime(root / name, ns=(before.st_atime_ns, before.st_mtime_ns))

        self._both(f"{what} {name}", operation)

    def _range(self, unit=1):
        start = self.random.randrange(LARGEST // unit)
        return start * unit, self.random.randint(1, 4 * BLOCK // unit) * unit

    def write(self):
        offset, length = self._range()
        data = self.random.choice((bytes, self.random.randbytes))(length)
        self._change(f"write {offset}+{length}", lambda file: write_at(file, offset, data))

    def write_directly(self):
        offset, length = self._range(BLOCK)
        buffer = mmap.mmap(-1, length)
        buffer[:] = self.random.randbytes(length)

        def change(file):
            with opened(file, os.O_WRONLY | os.O_DIRECT) as fd:
                os.pwrite(fd, buffer, offset)

        self._change(f"direct write {offset}+{length}", change)

    def write_by_mmap(self):
        offset, byte = self.random.randrange(LARGEST), self.random.randrange(256)

        def change(file):
            if file.stat().st_size > offset:
                with opened(file, os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
                    mapping[offset] = byte

        self._change(f"mmap write {offset}", change)

    def truncate(self):
        size = self.random.randrange(LARGEST)
        self._change(f"truncate {size}", lambda file: os.truncate(file, size))

    def punch(self):
        offset, length = self._range()

        def change(file):
            with opened(file, os.O_WRONLY) as fd:
                fallocate(fd, PUNCH_HOLE | KEEP_SIZE, offset, length)

        self._change(f"punch {offset}+{length}", change)

    def touch(self):
        number = self.random.randrange(8)
        changes = {
            "utime": os.utime,
            "chmod": lambda file: file.chmod(0o600 + number),
            "chown": lambda file: os.chown(file, number, number),
            "setxattr": lambda file: os.setxattr(file, "user.a", bytes(number)),
        }
        self._change(*self.random.choice(list(changes.items())))

    def create(self):
        """With one of few contents, so that old images match again."""
        name, data = self.random.choice(FILES), seeded(LARGEST - 100, self.random.choice(FILES))
        self._both(f"create {name}", lambda root: put(root / name, data))

    def rename(self):
        old, new = self.random.sample(self.random.choice((FILES, FILES, DIRECTORIES)), 2)
        flags = self.random.choice((0, RENAME_EXCHANGE)) if old in FILES else RENAME_EXCHANGE
        what = f"rename {old} {new} {flags}"
        self._both(what, lambda root: renameat2(root / old, root / new, flags))

    def link(self):
        old, new = self.random.sample(FILES, 2)
        self._both(f"unlink {new}", lambda root: os.unlink(root / new))
        self._both(f"link {old} {new}", lambda root: os.link(root / old, root / new))

    def hold(self):
        name = self.random.choice(FILES)
        if pair := self._both(f"hold {name}", lambda root: os.open(root / name, os.O_RDWR)):
            self.held.append(pair)
        if len(self.held) > 2:
            self.release()

    def write_held(self):
        if self.held:
            (offset, length), pair = self._range(), self.random.choice(self.held)
            print(f"write {offset}+{length} to {pair}")
            data = self.random.randbytes(length)
            assert [os.pwrite(fd, data, offset) for fd in pair] == [length, length]

    def release(self):
        if self.held:
            pair = self.held.pop(0)
            print(f"release {pair}")
            expected, actual = (get(f"/proc/self/fd/{fd}") for fd in pair)
            for fd in pair:
                os.close(fd)
            assert actual == expected

    def read(self):
        name, how = self.random.choice(FILES), self.random.choice(list(READERS))
        offset, length = self.random.choice((self._range(BLOCK), (0, 2 * LARGEST)))

        def operation(root):
            return READERS[how](root / name, offset, length) if get(self.plain / name) else b""

        self._both(f"read {name} {how} {offset}+{length}", operation, self.mount.path)

    def capture(self):
        name = self.random.choice(IMAGES)
        image = self.mount.image_path(name)
        files = [file for file in FILES if attempt(get, self.plain / file) not in ("ENOENT", b"")]
        reads = [read(file, 0, self.random.randint(1, 24) * BLOCK) for file in files]
        options = ["--append"] if self.random.random() < 0.3 and image.exists() else []
        print("capture", name, options, reads)
        # Held files may have a writer, and a capture of nothing else saves nothing.
        if (
            reads
            and not self.mount.capture(
                name, *reads, options=options, check=not self.held
            ).returncode
        ):
            self.old_images.append(get(image))

    def manage(self):
        name = self.random.choice(IMAGES)
        command = self.random.choice(("load", "load", "unload", "remove"))
        print(command, name)
        if self.mount.image_path(name).exists():
            self.mount.load()
            self.mount.ctl(command, name)

    def plant(self):
        if self.old_images:
            name = self.random.choice(IMAGES)
            print("plant an old image as", name)
            put(self.mount.image_path(name), self.random.choice(self.old_images), 0o600)
            self.mount.load()

    def remount(self):
        print("remount")
        while self.held:
            self.release()
        self.hit_bytes += self.mount.status()["hit_bytes"]
        self.mount.stop()
        self.mount.start()


STEPS = {
    Walk.read: 50,
    Walk.write: 5,
    Walk.write_directly: 2,
    Walk.write_by_mmap: 3,
    Walk.truncate: 2,
    Walk.punch: 2,
    Walk.touch: 6,
    Walk.create: 3,
    Walk.rename: 3,
    Walk.link: 1,
    Walk.hold: 2,
    Walk.write_held: 3,
    Walk.release: 3,
    Walk.capture: 3,
    Walk.manage: 4,
    Walk.plant: 1,
    Walk.remount: 0.5,
}


@pytest.mark.time_limit(900)
@pytest.mark.parametrize(
    ("seed", "length"),
    [
        *((seed, 600) for seed in range(2)),
        pytest.param(4, 600, marks=pytest.mark.threads),
        *(pytest.param(seed, 5000, marks=pytest.mark.full) for seed in range(100, 110)),
    ],
)
def test_random_operations_leave_the_mount_equal_to_a_plain_directory(mount, seed, length):
    walk = Walk(mount, mount.source.with_name("plain"), seed)
    walk.capture()
    try:
        for step in walk.random.choices(list(STEPS), list(STEPS.values()), k=length):
            step(walk)
        walk.remount()
    finally:
        for pair in walk.held:
            for fd in pair:
                os.close(fd)
    assert tree(mount.path) == tree(mount.source) == tree(walk.plain)
    assert walk.hit_bytes > 10 * LARGEST
