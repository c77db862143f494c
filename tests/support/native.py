"""Containers without an engine: an overlay, and a process that has another mount of it."""

import contextlib
import json
import os
import re
import sys
from pathlib import Path

from harness import BLOCK, YOLOCTL, run, spawn, wait_until
from harness.capturing import capturing
from harness.counts import Count

# Runs its arguments as Python, in the container's root.
PROGRAM = r"""
import mmap, os, sys
os.chdir(sys.argv[1])
def read(path):
    with open(path, "rb") as file:
        return file.read()
def touch(path, *offsets):
    with open(path, "rb") as file:
        memory = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    print(sum(memory[offset] for offset in offsets), flush=True)
    return memory
exec(sys.argv[2])
"""


def isolated(command):
    return ["unshare", "--mount", *command]


def program(container, code):
    return isolated([sys.executable, "-IS", "-c", PROGRAM, container.rootfs, code])


def await_idle(mount):
    return mount.wait_until(lambda status: not status["learning"], "learning to end")


@contextlib.contextmanager
def watched(mount, container, *options, held=True, **settings):
    """Mounts the overlay, and unmounts it once the daemon has `held` it for a start.

    A real runtime takes longer to start and to end than the daemon takes to notice.
    """
    worker = Path(f"/proc/{mount.status()['worker_pid']}")
    device = container.mount(*options, **settings).rootfs.stat().st_dev
    try:
        mark = f"fanotify sdev:{os.minor(device):x} "
        wait_until(lambda: any_descriptor(worker / "fdinfo", lambda fd: mark in fd.read_text()))
        yield container.rootfs
        if held:
            wait_until(lambda: any_descriptor(worker / "fd", is_copy_of(container.rootfs)))
    finally:
        run("umount", container.rootfs)


def is_copy_of(root):
    status = root.stat()
    return lambda fd: os.readlink(fd) == "/" and fd.stat().st_dev == status.st_dev


def any_descriptor(directory, condition):
    for path in directory.iterdir():
        with contextlib.suppress(OSError):
            if condition(path):
                return True
    return False


def start(mount, container, code, **settings):
    """Runs one container to its end, and waits for the daemon to be done with it."""
    with watched(mount, container, **settings):
        output = run(*program(container, code)).stdout
    await_idle(mount)
    return output


@contextlib.contextmanager
def running(container, code):
    """The code prints one line, and its process then stays."""
    process = spawn(*program(container, f"kept = {code}; import time; time.sleep(600)"))
    try:
        assert process.stdout.readline()
        yield process
    finally:
        process.kill()
        process.communicate()


def capture(mount, container, name, code):
    with capturing(mount, name) as recording:
        start(mount, container, code)
        recording.finish()


def contents(mount, name=None):
    """An image's files with their bytes, and its other names, by their paths in the source."""
    (name,) = [name] if name else mount.images()
    found = json.loads(run(YOLOCTL, "inspect", "--json", mount.image_path(name)).stdout)
    layers = [layer["path"] for layer in found["layers"]]

    def whole(entry):
        return f"{layers[entry['layer']]}/{entry['path']}"

    # A page that the kernel was sampling can join the recorded pages next to it.
    files = {whole(file): Count(file["blocks"] * BLOCK) for file in found["files"]}
    return files, set(map(whole, found["names"]))


def locked_bytes(mount, path):
    return locked_by(mount.status()["worker_pid"], path)


def locked_by(pid, path):
    """How much of the file the process has mapped and locked, as the kernel tells it."""
    text = Path(f"/proc/{pid}/smaps").read_text()
    pattern = rf"{re.escape(str(path))}\n(?:\w+:.*\n)*?Rss: +(\d+) kB\n(?:\w+:.*\n)*?VmFlags:(.*)"
    return sum(int(size) << 10 for size, flags in re.findall(pattern, text) if " lo " in flags)


def held_by(mount):
    """The paths that the worker has open or mapped."""
    worker = Path(f"/proc/{mount.status()['worker_pid']}")
    return run("ls", "-l", worker / "fd", check=False).stdout + (worker / "maps").read_text()
