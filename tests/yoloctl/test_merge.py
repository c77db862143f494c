"""yoloctl merge: one boot image for a family, made without the source."""

import random
import shutil
from pathlib import Path

import pytest

from harness import BLOCK, YOLOCTL, one_line, run, seeded, write_at
from harness.capturing import hits
from harness.images import build, inspect, runs

GOLDEN = Path(__file__).resolve().parents[1] / "golden"
BLOCKS = 1000


def merge(output, *inputs, **settings):
    return run(YOLOCTL, "merge", "-o", output, *inputs, **settings)


def test_ten_variants_take_little_more_than_one_and_are_all_served(mounts, scratch, source, store):
    images, changed = [], BLOCKS // 50
    for number in range(10):
        variant = source / f"variant{number}"
        variant.write_bytes(seeded(BLOCKS * BLOCK))
        for block in random.Random(number).sample(range(BLOCKS), changed):
            write_at(variant, block * BLOCK, seeded(BLOCK, f"{number} {block}"))
        images.append(build(source, scratch / f"{number}.yolo", (0, BLOCKS, variant.name)))

    family = store / "family.yolo"
    hidden = source.rename(scratch / "hidden")
    merge(family, *images)
    hidden.rename(source)

    assert family.stat().st_size <= 1.3 * images[0].stat().st_size
    found = inspect(family)
    assert found["stored_blocks"] == BLOCKS + 10 * changed
    assert found["saved_bytes"] == (9 * BLOCKS - 10 * changed) * BLOCK
    assert "88.0% of what one image per file" in run(YOLOCTL, "inspect", family).stdout

    mount = mounts()
    mount.load("family")
    assert [hits(mount, variant.name) for variant in source.iterdir()] == [BLOCKS * BLOCK] * 10


def test_two_boots_of_one_file_give_their_union_in_order(scratch, source, base):
    write_at(base, 12 * BLOCK, bytes(2 * BLOCK))
    first = build(source, scratch / "a.yolo", (10, 5, base.name), (0, 1, base.name))
    second = build(source, scratch / "b.yolo", (100, 1, base.name), (8, 10, base.name))
    merge(first, first, second)
    union = [(at, count, base.name) for at, count in [(10, 5), (0, 1), (100, 1), (8, 2), (15, 3)]]
    assert first.read_bytes() == build(source, scratch / "union.yolo", *union).read_bytes()
    assert inspect(first)["saved_bytes"] == 0


def test_layers_and_names_without_data_are_kept(scratch):
    inputs = [GOLDEN / "v1-layers.yolo", GOLDEN / "v1-plain.yolo"]
    merge(scratch / "both.yolo", *inputs)
    assert set(runs(scratch / "both.yolo")) == {one for image in inputs for one in runs(image)}
    assert [file.get("layer") for file in inspect(scratch / "both.yolo")["files"]][:2] == [0, 1]


@pytest.mark.parametrize(
    ("offset", "cause"), [(3 * BLOCK + 7, "block at byte 12288"), (1 << 30, "its size is")]
)
def test_a_conflict_names_the_file_and_both_images(scratch, source, base, offset, cause):
    old = build(source, scratch / "old.yolo", (0, 8, base.name))
    write_at(base, offset, b"changed")
    new = build(source, scratch / "new.yolo", (2, 8, base.name))
    line = one_line(merge(scratch / "out.yolo", old, new, check=False), 1)
    assert f"{old} and {new} hold different contents for {base.name}" in line
    assert cause in line
    assert not (scratch / "out.yolo").exists()


def test_a_damaged_input_is_named_and_the_old_output_stays(scratch, source, base):
    good = build(source, scratch / "good.yolo", (0, 8, base.name))
    before = good.read_bytes()
    damaged = shutil.copy(GOLDEN / "v1-plain.yolo", scratch / "damaged.yolo")
    write_at(damaged, 100, b"damage")
    assert f"{damaged}: block data is damaged" in one_line(
        merge(good, good, damaged, check=False), 1
    )
    assert good.read_bytes() == before
