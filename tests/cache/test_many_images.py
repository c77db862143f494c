"""Boot images give way when descriptors are short: no open fails, and no image is blamed."""

import contextlib
import os

import pytest
from evidence import FEW_DESCRIPTORS, opened
from twins import get
from volumes import ext4_in_memory, source_on

from harness import BLOCK, read_direct, write_seeded
from harness.images import build

IMAGES = 1000
OPEN_AT_ONCE = 100


@pytest.mark.plain
@pytest.mark.parametrize("tier", ["ram", pytest.param("ssd", marks=pytest.mark.full)])
def test_a_thousand_images_serve_under_1024_descriptors(mounts, scratch, tier):
    volume = ext4_in_memory(scratch)
    source, store = source_on(volume), volume / "store"
    store.mkdir()
    names = [f"file{number}" for number in range(OPEN_AT_ONCE)]
    for number, name in enumerate(names):
        write_seeded(source / name, BLOCK + number * 512)
        image = get(build(source, scratch / "image.yolo", (0, 1, name)))
        for copy in range(IMAGES // len(names)):
            (store / f"{name}-{copy}.yolo").write_bytes(image)

    mount = mounts(source, store, rlimits=FEW_DESCRIPTORS, options=[f"tier={tier}"])
    for _ in range(2):
        mount.load()
        with contextlib.ExitStack() as stack, mount.traffic() as traffic:
            for name in names:
                stack.enter_context(opened(mount.path / name, os.O_RDONLY))
                assert read_direct(mount.path / name, 0, BLOCK) == get(source / name)[:BLOCK]
        assert (traffic.hit, traffic.miss) == (len(names) * BLOCK, 0)
        assert [image["state"] for image in mount.status()["images"]] == ["ready"] * IMAGES
        mount.kill_worker()
