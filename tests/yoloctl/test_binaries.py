"""yoloctl binaries lists what a program loads, and has vmtouch lock it."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import YOLOCTL, memory_of, one_line, run, spawn, wait_until


def listed(*names, **settings):
    return run(YOLOCTL, "binaries", *names, **settings).stdout.splitlines()


def test_it_lists_the_files_that_the_kernel_shows_mapped(scratch):
    program = shutil.copy("/usr/bin/grep", scratch / "my grep")
    maps = run(program, "r-xp", "/proc/self/maps").stdout
    files = listed(program, program)
    assert files[0] == str(program)
    assert sorted(files) == sorted(set(re.findall(r" (/.*)", maps)))


def test_an_engine_brings_its_installed_helpers(scratch):
    for name in ("podman", "conmon"):
        (scratch / name).write_text("#!/bin/sh\n")
        (scratch / name).chmod(0o755)
    files = listed("podman", env=os.environ | {"PATH": f"{scratch}:{os.environ['PATH']}"})
    assert files[:2] == [str(scratch / "podman"), str(scratch / "conmon")]
    assert "yolo-runc" in {Path(file).name for file in files}


def test_qemu_is_this_machines():
    assert listed("qemu")[0] == f"/usr/bin/qemu-system-{os.uname().machine}"


@pytest.mark.parametrize("name", ["no-such-program", "/usr", ""])
def test_a_missing_program_lists_nothing(name):
    result = run(YOLOCTL, "binaries", "grep", name, check=False)
    assert f"cannot find the program {name};" in one_line(result, 1)


def test_pinning_locks_every_byte():
    size = sum(Path(file).stat().st_size for file in listed("grep"))
    with spawn(YOLOCTL, "binaries", "--pin", "grep") as pinning:
        try:
            wait_until(lambda: memory_of(pinning.pid, "VmLck") >= size, "the files to be locked")
        finally:
            pinning.kill()
