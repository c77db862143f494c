"""A store written by the first release loads whole and serves in every later one.

tests/golden-store/README.md says what it holds.
"""

import lzma
import shutil
from pathlib import Path

import pytest
from twins import get, put
from volumes import attach

from harness import BLOCK, read_direct

GOLDEN = Path(__file__).parents[1] / "golden-store"
# The blocks of each file that the image holds and that equal the source's.
BOUND = {"disk.raw": [0, 1, 2, 5, 6, 12], "directory/small": [0]}


@pytest.fixture
def volume(scratch):
    put(scratch / "volume.ext4", lzma.decompress(get(GOLDEN / "source.ext4.xz")))
    return attach(scratch / "volume")


@pytest.fixture
def store(store):
    shutil.copytree(GOLDEN / "store", store, dirs_exist_ok=True)
    for path in (store, *store.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    return store


def blocks_that_hit(mount, name):
    contents, hits = get(mount.source / name), []
    for offset in range(0, len(contents), BLOCK):
        with mount.traffic() as traffic:
            assert read_direct(mount.path / name, offset, BLOCK) == contents[offset:][:BLOCK]
        if not traffic.miss:
            hits.append(offset // BLOCK)
    return hits


def assert_serves(mount):
    mount.load()
    image = mount.images()["boot"]
    assert (image["state"], image["files"], image["bound_files"]) == ("ready", 2, 2)
    assert {name: blocks_that_hit(mount, name) for name in BOUND} == BOUND


def test_the_golden_store_serves_its_source_after_one_comparison(volume, mounts):
    """The first release did not note whether its source had crashed since."""
    mount = mounts(volume)
    assert_serves(mount)
    assert mount.status()["comparisons"] == len(BOUND)
    assert_serves(mount.remount())
    assert mount.status()["compared_bytes"] == 0


def test_the_golden_store_serves_a_copy_of_its_source_after_comparing_it(volume, mounts, source):
    shutil.copytree(volume, source, dirs_exist_ok=True)
    mount = mounts()
    assert_serves(mount)
    assert mount.status()["comparisons"] == len(BOUND)
