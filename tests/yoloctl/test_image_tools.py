"""yoloctl inspect, verify and trace, on captured images and on the golden ones."""

import json
import os
from pathlib import Path

import pytest

from harness.content import BLOCK, seeded, write_at, write_seeded
from harness.programs import YOLOCTL, one_line, run
from harness.reader import read

GOLDEN = Path(__file__).resolve().parents[1] / "golden"
PLAIN = GOLDEN / "v1-plain.yolo"
LAYERS = GOLDEN / "v1-layers.yolo"

every_tool = pytest.mark.parametrize("tool", ["inspect", "verify", "trace"])


def inspect(path):
    return json.loads(run(YOLOCTL, "inspect", "--json", path, errors="strict").stdout)


def trace(path):
    lines = run(YOLOCTL, "trace", path, errors="strict").stdout.split("\n")[:-1]
    rows = [line.split("\t") for line in lines]
    return [(int(offset), int(length), name) for offset, length, name in rows]


def unescape(text):
    return text.encode().decode("unicode_escape").encode("latin-1")


def test_inspect_counts_zero_and_repeated_blocks_of_a_capture(mount, source):
    (source / "a").write_bytes(seeded(3 * BLOCK) + bytes(2 * BLOCK) + seeded(BLOCK) + b"end")
    write_seeded(source / "b", 100 * BLOCK)
    mount.capture("boot", read("a", 0, 7 * BLOCK), read("b", BLOCK, 2 * BLOCK))
    image = mount.image_path("boot")

    expected = {
        "format_version": 1,
        "block_size": BLOCK,
        "blocks": 9,
        "stored_blocks": 6,
        "zero_blocks": 2,
        "bytes": 9 * BLOCK,
        "stored_bytes": 6 * BLOCK,
        "file_bytes": image.stat().st_size,
        "files": [
            {"path": "a", "size": 6 * BLOCK + 3, "blocks": 7},
            {"path": "b", "size": 100 * BLOCK, "blocks": 2},
        ],
    }
    found = inspect(image)
    assert {key: found[key] for key in expected} == expected
    assert "intact, 9 blocks of 2 files" in run(YOLOCTL, "verify", image).stdout


def test_trace_gives_the_runs_in_first_read_order(mount, base):
    reads = [(50, 2), (52, 1), (7, 1), (49, 3)]
    mount.capture("boot", *(read(base.name, at * BLOCK, count * BLOCK) for at, count in reads))
    assert trace(mount.image_path("boot")) == [
        (50 * BLOCK, 3 * BLOCK, base.name),
        (7 * BLOCK, BLOCK, base.name),
        (49 * BLOCK, BLOCK, base.name),
    ]


def test_names_of_any_bytes_survive_in_json_and_in_the_trace(mount, source):
    ascii_name = bytes(byte for byte in range(1, 128) if byte != ord("/"))
    broken_name = bytes(range(128, 256))
    names = [os.fsdecode(name) for name in (ascii_name, broken_name)]
    for name in names:
        write_seeded(source / name, BLOCK)
    mount.capture("boot", *(read(name, 0, BLOCK) for name in names))

    first, second = inspect(mount.image_path("boot"))["files"]
    assert first["path"].encode() == ascii_name
    assert unescape(second["escaped_path"]) == broken_name
    traced = [unescape(name) for _, _, name in trace(mount.image_path("boot"))]
    assert traced == [ascii_name, broken_name]


def test_golden_names_that_are_not_utf8_give_valid_json():
    file = inspect(PLAIN)["files"][1]
    assert file["path"] == "dir/café \ufffdff\x1f\n.bin"
    assert unescape(file["escaped_path"]) == "dir/café ".encode() + b"\xff\x1f\n.bin"


def test_golden_image_is_summed_up_for_a_person():
    lines = [" ".join(line.split()) for line in run(YOLOCTL, "inspect", PLAIN).stdout.split("\n")]
    assert {"blocks 73 (292.0 KiB)", "repeated 2 (8.0 KiB)", "70 1.0 TiB disk.raw"} <= set(lines)


def test_golden_layers_and_names_without_data_are_shown():
    found = inspect(LAYERS)
    assert found["layers"][0] == {"path": "overlay2/top/diff", "id": "sha256:0123abcd"}
    assert [file.get("layer") for file in found["files"]] == [0, 1, None]
    assert found["names"] == [{"path": "etc/ld.so.preload", "layer": 1}, {"path": "lock"}]
    assert trace(LAYERS) == [
        (0, 2 * BLOCK, "overlay2/top/diff/bin/sh"),
        (2 * BLOCK, BLOCK, "overlay2/base/diff/bin/sh"),
        (0, BLOCK, "config"),
        (0, 0, "overlay2/base/diff/etc/ld.so.preload"),
        (0, 0, "lock"),
        (0, 0, "overlay2/top/diff/"),
        (0, 0, "overlay2/base/diff/"),
    ]


def test_damaged_block_data_fails_verify_and_spares_the_trace(scratch):
    image = scratch / "damaged.yolo"
    image.write_bytes(PLAIN.read_bytes())
    write_at(image, 100, b"damage")
    assert one_line(run(YOLOCTL, "verify", image, check=False), 1) == (
        f"yoloctl: boot image {image}: block data is damaged at byte 64; capture it again"
    )
    assert trace(image) == trace(PLAIN)


@every_tool
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file or directory"),
        (Path.touch, "is empty"),
        (Path.mkdir, "is a directory"),
        (os.mkfifo, "is not a regular file"),
        (lambda path: path.write_bytes(seeded(BLOCK)), "is not a boot image"),
        (lambda path: path.write_bytes(PLAIN.read_bytes()[:-1]), "is cut short"),
    ],
    ids=["missing", "empty", "directory", "fifo", "foreign", "truncated"],
)
def test_a_bad_file_gets_one_line_with_the_cause(scratch, tool, make, cause):
    make(scratch / "bad.yolo")
    line = one_line(run(YOLOCTL, tool, scratch / "bad.yolo", check=False), 1)
    assert line.startswith(f"yoloctl: boot image {scratch}/bad.yolo: ")
    assert cause in line


@every_tool
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "too few"), ([PLAIN, PLAIN], "too many"), (["--bogus", PLAIN], "--bogus")],
)
def test_wrong_usage_exits_with_2(tool, arguments, cause):
    assert cause in one_line(run(YOLOCTL, tool, *arguments, check=False), 2)


@every_tool
def test_output_that_cannot_be_written_is_a_failure(tool):
    with open("/dev/full", "w") as full:
        result = run(YOLOCTL, tool, PLAIN, check=False, stdout=full)
    assert "No space left on device" in one_line(result, 1)
