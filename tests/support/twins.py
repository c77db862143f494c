"""Runs the same steps in a plain directory and through a mount, and compares the outcomes.

Steps are a generator function with no arguments. It runs in a child process whose working
directory is the tree under test, and yields what it observes.
"""

import errno
import hashlib
import multiprocessing
import os
import stat
import traceback
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class User:
    uid: int
    gid: int
    groups: tuple = ()


STAFF = 61100
ROOT = User(0, 0)
ALICE = User(61001, 61001, (STAFF,))
BOB = User(61002, 61002, (*range(62000, 62040), STAFF))
CAROL = User(61003, 61003)


def become(user):
    os.setgroups(user.groups)
    os.setresgid(user.gid, user.gid, user.gid)
    os.setresuid(user.uid, user.uid, user.uid)


class Child:
    """Steps running in a process of their own, as `user`, in `directory`."""

    def __init__(self, directory, steps, user=ROOT):
        context = multiprocessing.get_context("fork")
        self.pipe, sender = context.Pipe(duplex=False)
        self.process = context.Process(
            target=self.main, args=(sender, directory, steps, user), daemon=True
        )
        self.process.start()
        sender.close()

    @staticmethod
    def main(sender, directory, steps, user):
        try:
            become(user)
            os.chdir(directory)
            sender.send((list(steps() or ()), None))
        except BaseException:
            sender.send((None, traceback.format_exc()))

    def result(self):
        try:
            seen, failure = self.pipe.recv()
        finally:
            self.kill()
        assert failure is None, failure
        return seen

    def kill(self):
        self.process.kill()
        self.process.join()


def perform(directory, steps, user=ROOT):
    return Child(directory, steps, user).result()


def attempt(call, *args, **keywords):
    """The call's result, "ok" if it has none, or the name of its error."""
    try:
        result = call(*args, **keywords)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok" if result is None else result


def try_open(path, flags, mode=0o666):
    return attempt(lambda: os.close(os.open(path, flags, mode)))


def put(path, data=b"data", mode=None, owner=None):
    Path(os.fsdecode(path)).write_bytes(data)
    own(path, mode, owner)


def put_directory(path, mode=None, owner=None):
    os.mkdir(path)
    own(path, mode, owner)


def own(path, mode, owner):
    if owner is not None:
        os.chown(path, *owner)
    if mode is not None:
        os.chmod(path, mode)


def get(path):
    return Path(os.fsdecode(path)).read_bytes()


def mode_of(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def digest(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe(path):
    """What two filesystems with the same history must agree on: no times, no inode numbers."""
    info = os.lstat(path)
    facts = {
        "mode": stat.filemode(info.st_mode),
        "owner": (info.st_uid, info.st_gid),
        "links": info.st_nlink,
        "device": info.st_rdev,
        "xattrs": {
            name: os.getxattr(path, name, follow_symlinks=False)
            for name in os.listxattr(path, follow_symlinks=False)
        },
    }
    if stat.S_ISREG(info.st_mode):
        facts["contents"] = (info.st_size, digest(path))
    elif stat.S_ISLNK(info.st_mode):
        facts["target"] = os.readlink(path)
    return facts


def tree(root):
    paths = (
        os.path.join(parent, name)
        for parent, directories, files in os.walk(root)
        for name in directories + files
    )
    return {os.path.relpath(path, root): describe(path) for path in paths}


def assert_same(actual, expected):
    differences = [
        f"{key!r}: {actual.get(key)!r:.300}\n  in a plain directory: {expected.get(key)!r:.300}"
        for key in sorted(actual.keys() | expected.keys())
        if actual.get(key) != expected.get(key)
    ]
    assert not differences, "\n".join(differences)


class Twins:
    """A mount, and a plain directory on its source's filesystem that receives the same steps."""

    def __init__(self, mount, plain=None):
        self.mount = mount
        self.plain = plain or mount.source.with_name("plain")
        self.plain.mkdir(exist_ok=True)
        for directory in (self.plain, mount.source):
            if mode_of(directory) != 0o777:
                directory.chmod(0o777)

    def behind(self, steps):
        """Runs the steps as root on the plain directory and on the source."""
        perform(self.plain, steps)
        perform(self.mount.source, steps)

    def answers(self, steps, user=ROOT):
        """Asserts that the steps see the same in both places, and returns what they saw."""
        expected = perform(self.plain, steps, user)
        assert_same(
            dict(enumerate(perform(self.mount.path, steps, user))), dict(enumerate(expected))
        )
        return expected

    def agree(self, steps, user=ROOT):
        """As answers(), and the steps must leave the same files, in the mount and beneath it."""
        seen = self.answers(steps, user)
        expected = tree(self.plain)
        assert_same(tree(self.mount.source), expected)
        assert_same(tree(self.mount.path), expected)
        return seen
