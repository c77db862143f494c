"""Loading, unloading and removing boot images, and what a damaged image or a full store costs."""

import os

import pytest

from harness import BLOCK, MIB, NOBODY, one_line, read, run, seeded, write_at
from harness.capturing import hits


def states(mount):
    return {name: image["state"] for name, image in mount.images().items()}


def files_in(store):
    return sorted(str(path.relative_to(store)) for path in store.rglob("*") if path.is_file())


@pytest.fixture
def two_images(mount, base):
    mount.capture("first", read(base.name, 0, MIB))
    mount.capture("second", read(base.name, 2 * MIB, 2 * BLOCK))


@pytest.mark.usefixtures("two_images")
def test_status_describes_the_mount_and_its_images(mount):
    status = mount.status()
    assert [status[key] for key in ("source", "mountpoint", "store")] == [
        str(path) for path in (mount.source, mount.path, mount.store)
    ]
    assert status["keeper_pid"] == mount.process.pid != status["worker_pid"]
    assert os.path.samefile(f"/proc/{status['worker_pid']}/exe", mount.binary)
    assert (status["hit_bytes"], status["miss_bytes"]) == (0, MIB + 2 * BLOCK)
    assert status["ram_bytes"] == MIB + 2 * BLOCK
    expected = {"state": "ready", "files": 1, "bound_files": 1}
    expected |= {"bytes": MIB, "bound_bytes": MIB, "ram_bytes": MIB}
    assert {key: mount.images()["first"][key] for key in expected} == expected


@pytest.mark.usefixtures("two_images")
def test_status_for_people_has_a_line_for_each_image(mount):
    mount.ctl("unload", "second")
    lines = [set(line.split()) for line in mount.ctl("status").stdout.splitlines()]
    assert any({"first", "ready"} <= words for words in lines)
    assert any({"second", "unloaded"} <= words for words in lines)


@pytest.mark.usefixtures("two_images")
def test_unload_frees_an_image_and_load_brings_it_back(mount, base):
    mount.ctl("unload", "first")
    assert states(mount) == {"first": "unloaded", "second": "ready"}
    assert mount.status()["ram_bytes"] == hits(mount, base.name) == 2 * BLOCK
    compared = mount.status()["compared_bytes"]
    mount.load("first")
    assert mount.status()["ram_bytes"] == hits(mount, base.name) == MIB + 2 * BLOCK
    assert mount.status()["compared_bytes"] == compared


@pytest.mark.usefixtures("two_images")
def test_load_of_one_name_leaves_the_others_unloaded(mount):
    mount.ctl("unload", "first", "second")
    mount.load("second")
    assert states(mount) == {"first": "unloaded", "second": "ready"}
    mount.load()
    assert states(mount) == {"first": "ready", "second": "ready"}


@pytest.mark.usefixtures("two_images")
def test_remove_deletes_an_image_and_its_state(mount, base):
    mount.ctl("remove", "first")
    assert states(mount) == {"second": "ready"}
    assert mount.status()["ram_bytes"] == hits(mount, base.name) == 2 * BLOCK
    assert [name for name in files_in(mount.store) if "first" in name] == []


@pytest.mark.usefixtures("two_images")
def test_load_follows_files_that_were_added_and_deleted_by_hand(mount, base):
    mount.image_path("first").rename(mount.image_path("renamed"))
    mount.image_path("second").unlink()
    (mount.store / "notes.txt").write_text("not an image")
    mount.load()
    assert states(mount) == {"renamed": "ready"}
    assert mount.status()["ram_bytes"] == hits(mount, base.name) == MIB


def test_an_image_whose_file_is_gone_is_unbound(mount, base):
    mount.capture("boot", read(base.name, 0, MIB))
    mount.stop()
    base.unlink()
    mount.start().load(check=False)
    image = mount.images()["boot"]
    assert (image["state"], image["bound_files"], image["bound_bytes"]) == ("unbound", 0, 0)


@pytest.mark.parametrize("subcommand", ["load", "unload", "remove"])
def test_an_unknown_image_is_named_in_one_line(mount, subcommand):
    assert "absent" in one_line(mount.ctl(subcommand, "absent", check=False), 1)


def flip_byte(path, offset):
    write_at(path, offset, bytes([path.read_bytes()[offset] ^ 1]))


def replace_with_fifo(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "empty": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "header": lambda path: flip_byte(path, 20),
    "data": lambda path: flip_byte(path, path.stat().st_size // 2),
    "end": lambda path: flip_byte(path, path.stat().st_size - 1),
    "noise": lambda path: path.write_bytes(seeded(MIB)),
    "fifo": replace_with_fifo,
}


@pytest.mark.usefixtures("two_images")
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_image_is_reported_and_passed_over(mount, base, damage):
    mount.stop()
    DAMAGE[damage](mount.image_path("first"))
    assert "first" in one_line(mount.start().load(check=False), 1)
    assert states(mount) == {"first": "damaged", "second": "ready"}
    assert mount.images()["first"]["reason"]
    assert "first" in mount.log()
    assert mount.status()["ram_bytes"] == hits(mount, base.name) == 2 * BLOCK


def test_capturing_again_mends_a_damaged_image(mount, base):
    mount.image_path("boot").write_bytes(seeded(BLOCK))
    assert mount.load(check=False).returncode == 1
    mount.capture("boot", read(base.name, 0, BLOCK))
    assert states(mount) == {"boot": "ready"}
    assert hits(mount, base.name) == BLOCK


def test_a_full_store_keeps_the_old_image(mounts, store, base):
    run("mount", "-t", "tmpfs", "-o", "size=1M,mode=700", "small", store)
    mount = mounts()
    mount.capture("boot", read(base.name, 0, 2 * BLOCK))
    files, image = files_in(store), mount.image_path("boot").read_bytes()

    result = mount.capture("boot", read(base.name, MIB, 2 * MIB), check=False)
    assert "No space left" in one_line(result, 1)
    assert (files_in(store), mount.image_path("boot").read_bytes()) == (files, image)
    assert mount.status()["ram_bytes"] == hits(mount, base.name) == 2 * BLOCK


def test_each_source_has_its_own_default_store(mounts, scratch, source, base):
    (scratch / "other" / source.name).mkdir(parents=True)
    (scratch / "lib").mkdir()
    run("mount", "--bind", scratch / "lib", "/var/lib")
    try:
        first, second = mounts(store=None), mounts(scratch / "other" / source.name, store=None)
        first.capture("boot", read(base.name, 0, BLOCK))
        assert first.status()["store"].startswith("/var/lib/yolofs/")
        assert hits(first.remount(), base.name) == BLOCK
        assert second.remount().images() == {}
    finally:
        run("umount", "--lazy", "/var/lib")


def test_an_ordinary_users_default_store_is_in_their_state_directory(mounts, scratch, base):
    state = scratch / "state"
    state.mkdir()
    run("chown", "-R", f"{NOBODY}:{NOBODY}", base.parent, state)
    mount = mounts(store=None, user=NOBODY, env={"XDG_STATE_HOME": str(state)})
    mount.capture("boot", read(base.name, 0, BLOCK))
    assert len(list(state.glob("yolofs/*/boot.yolo"))) == 1
