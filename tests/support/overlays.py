"""Hand-made overlays in an engine's manner, and a runtime that records how it was called."""

import contextlib
import ctypes
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from harness import run
from harness.namespace import BIN
from harness.system import mounts_at

YOLO_RUNC = BIN / "yolo-runc"
YOLO_REMOUNT = BIN / "yolo-remount"

RECORDER = """#!/bin/sh
printf '%s\\0' "$@" >"$0.arguments"
echo "the runtime's output"
exit 7
"""

_libc = ctypes.CDLL(None, use_errno=True)


def recording_runtime(path):
    path.write_text(RECORDER)
    path.chmod(0o755)
    return path


def recorded(runtime):
    return Path(f"{runtime}.arguments").read_text().split("\0")[:-1]


def escaped(path):
    return re.sub(r"([\\,:])", r"\\\1", str(path))


@dataclass
class Container:
    """Layers under `home`, as Docker keeps them. Each has its own file, and hides `top` below."""

    home: Path
    bundle: Path
    count: int = 2
    name: str = "container"

    def __post_init__(self):
        self.upper, self.work, self.rootfs = (
            self.home / self.name / part for part in ("diff", "work", "merged")
        )
        for directory in (self.upper, self.work, self.rootfs, self.bundle):
            directory.mkdir(parents=True)
        self.layers = [self.home / f"{number}/diff" for number in range(self.count)]
        self.links = [Path(f"l/{number:026}") for number in range(self.count)]
        if not (self.home / "l").exists():
            self._make_layers()
        (self.bundle / "config.json").write_text(json.dumps({"root": {"path": str(self.rootfs)}}))
        self.runtime = recording_runtime(self.bundle / "runtime")
        self.log = self.bundle / "log.json"

    def _make_layers(self):
        (self.home / "l").mkdir()
        for number, (layer, link) in enumerate(zip(self.layers, self.links, strict=True)):
            layer.mkdir(parents=True)
            (layer / f"file{number}").write_text(f"layer {number}")
            (layer / "top").write_text(f"layer {number}")
            (self.home / link).symlink_to(f"../{number}/diff")

    def mount(self, *options, lower=None, writable=True, upper=None, work=None, flags=0):
        """With mount(2) and from `home`, since mount(8) rewrites options."""
        lower = lower or [self.home / link for link in self.links]
        words = ["lowerdir=" + ":".join(map(escaped, lower))]
        if writable:
            words += [f"upperdir={escaped(upper or self.upper)}"]
            words += [f"workdir={escaped(work or self.work)}"]
        text = os.fsencode(",".join([*words, *options]))
        assert len(text) < 4096
        with contextlib.chdir(self.home):
            target = os.fsencode(self.rootfs)
            failed = _libc.mount(b"overlay", target, b"overlay", ctypes.c_ulong(flags), text)
        assert not failed, os.strerror(ctypes.get_errno())
        return self

    def command(self, *options):
        own = [f"--yolo-runtime={self.runtime}", "--yolo-timeout=60", *options]
        log = ["--log", self.log, "--log-format", "json"]
        return [YOLO_RUNC, *own, *log, "create", "--bundle", self.bundle, "id"]

    def create(self, *options, wrapper=()):
        """Returns why yolofs was bypassed, or None."""
        result = run(*wrapper, *self.command(*options), check=False)
        return self.outcome(result.returncode, result.stdout, result.stderr)

    def outcome(self, code, output, errors):
        assert (code, output, errors) == (7, "the runtime's output\n", "")
        if not self.log.exists():
            return None
        (entry,) = map(json.loads, self.log.read_text().splitlines())
        self.log.unlink()
        assert entry["level"] == "warning"
        return entry["msg"]

    def entry(self):
        (entry,) = mounts_at(self.rootfs)
        return entry

    def is_served(self):
        return any(option.startswith("lowerdir=fd/") for option in self.entry().options)

    def check_contents(self, writable=True):
        assert self.entry().type == "overlay"
        assert (self.rootfs / "top").read_text() == "layer 0"
        for number in range(self.count):
            assert (self.rootfs / f"file{number}").read_text() == f"layer {number}"
        if writable:
            # A copy-up needs the work directory to be intact.
            (self.rootfs / "file1").chmod(0o600)
            assert (self.upper / "file1").read_text() == "layer 1"
