"""Paths in traces are taken as people write them, and inspect tells every name from the others."""

import os

import pytest

from harness import BLOCK, YOLOCTL, one_line, run, write_seeded
from harness.images import inspect


def build(source, text, **settings):
    words = ["build", source, "-o", source.parent / "boot.yolo", "--trace=-"]
    return run(YOLOCTL, *words, stdin=None, input=text, **settings)


def test_spellings_of_one_path_in_a_trace_are_one_file(source, scratch):
    write_seeded(source / "dir/disk.raw", 8 * BLOCK)
    paths = ["dir/disk.raw", "./dir/disk.raw", "././dir//disk.raw", ".//dir/./disk.raw"]
    lines = [f"{nth * BLOCK} {BLOCK} {path}\n" for nth, path in enumerate(paths)]
    build(source, "".join(lines))
    files = inspect(scratch / "boot.yolo")["files"]
    assert [(file["path"], file["blocks"]) for file in files] == [("dir/disk.raw", len(paths))]


@pytest.mark.parametrize("path", ["./../source/base.raw", "/./base.raw", "./", "base.raw/."])
def test_a_path_that_names_no_file_of_the_source_is_still_refused(source, base, path):
    assert "line 1" in one_line(build(source, f"0 {BLOCK} {path}\n", check=False), 1)


def test_names_that_are_not_utf_8_stay_distinct_in_json(source, scratch):
    names = [b"caf\xe9", b"caf\xe8", "caf\ufffde9".encode(), rb"caf\xe9"]
    for name in names:
        write_seeded(source / os.fsdecode(name), BLOCK, "same")
    escaped = ("".join(f"\\x{byte:02x}" for byte in name) for name in names)
    build(source, "".join(f"0 {BLOCK} {name}\n" for name in escaped))
    paths = [file["path"] for file in inspect(scratch / "boot.yolo")["files"]]
    assert len(set(paths)) == len(names)
    assert {"caf\ufffde9", "caf\ufffde8", r"caf\xe9"} < set(paths)
