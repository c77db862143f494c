"""Taking locks of each kind, here and in processes that a test steers."""

import contextlib
import fcntl
import multiprocessing
import os
import signal
import struct
from pathlib import Path

from twins import attempt, perform

from harness import wait_until

KINDS = ["flock", "posix", "ofd"]
READ, WRITE, UNLOCK = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK
LAYOUT = "hhqqi4x"


def lock(fd, kind, mode=WRITE, start=0, length=0, *, wait=False):
    if kind == "flock":
        operation = {READ: fcntl.LOCK_SH, WRITE: fcntl.LOCK_EX, UNLOCK: fcntl.LOCK_UN}[mode]
        fcntl.flock(fd, operation | (0 if wait else fcntl.LOCK_NB))
        return
    commands = {
        "posix": (fcntl.F_SETLK, fcntl.F_SETLKW),
        "ofd": (fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW),
    }
    fcntl.fcntl(fd, commands[kind][wait], struct.pack(LAYOUT, mode, os.SEEK_SET, start, length, 0))


def conflicting(fd, kind, mode=WRITE, start=0, length=0):
    """The mode, start, length and process of a lock that is in the way, or None."""
    command = fcntl.F_GETLK if kind == "posix" else fcntl.F_OFD_GETLK
    found = fcntl.fcntl(fd, command, struct.pack(LAYOUT, mode, os.SEEK_SET, start, length, 0))
    mode, _, *rest = struct.unpack(LAYOUT, found)
    return None if mode == UNLOCK else (mode, *rest)


def try_lock(path, kind, *arguments):
    """What another process gets."""
    return perform("/", lambda: [attempt(lock, os.open(path, os.O_RDWR), kind, *arguments)])[0]


def _interrupt(*_):
    raise InterruptedError(4, "interrupted")


class Locker:
    """A process that has opened these files, and calls functions on their descriptors."""

    def __init__(self, *paths):
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=self._serve, args=(theirs, paths), daemon=True)
        self.process.start()
        self.pid = self.process.pid
        theirs.close()
        self.pipe.recv()

    @staticmethod
    def _serve(pipe, paths):
        signal.signal(signal.SIGUSR1, _interrupt)
        fds = [os.open(path, os.O_RDWR) for path in paths]
        pipe.send(None)
        while True:
            function, file, arguments, settings = pipe.recv()
            pipe.send("begun")
            pipe.send(attempt(function, fds[file], *arguments, **settings))

    def begin(self, function, *arguments, file=0, **settings):
        self.pipe.send((function, file, arguments, settings))
        assert self.pipe.recv() == "begun"

    def result(self):
        assert self.pipe.poll(60), "the call does not return"
        return self.pipe.recv()

    def call(self, function, *arguments, **settings):
        self.begin(function, *arguments, **settings)
        return self.result()

    def wait_for(self, *arguments, **settings):
        """Asks for a lock that is held, and returns once the process is waiting for it."""
        self.begin(lock, *arguments, wait=True, **settings)
        wait_until(self.is_waiting, "the process to wait for the lock")

    def is_waiting(self):
        assert not self.pipe.poll(), f"the call has returned {self.pipe.recv()}"
        place = Path(f"/proc/{self.pid}/wchan").read_text()
        return any(word in place for word in ("request", "fuse", "lock", "setlk"))

    def interrupt(self):
        os.kill(self.pid, signal.SIGUSR1)

    def kill(self):
        self.process.kill()
        self.process.join(60)
        assert not self.process.is_alive()


@contextlib.contextmanager
def lockers():
    """Gives a function that starts a Locker, and kills them all at the end."""
    with contextlib.ExitStack() as stack:

        def start(*paths):
            process = Locker(*paths)
            stack.callback(process.kill)
            return process

        yield start
