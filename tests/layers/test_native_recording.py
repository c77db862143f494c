"""A container on its engine's own overlay is noticed and recorded, and notices nothing itself."""

import os
import shutil

import pytest
from native import await_idle, capture, contents, program, running, start, watched
from overlays import YOLO_REMOUNT, Container

from harness import BLOCK, MIB, namespace, one_line, run, write_at, write_seeded
from harness.capturing import capturing
from harness.crashing import stopped
from lab.disk import evict
from lab.pages import resident_bytes

TOOL = "1/diff/usr/bin/tool"


@pytest.fixture
def mount(mounts):
    return mounts(options=["learn"])


@pytest.mark.threads
@pytest.mark.page_cache
def test_a_start_is_learnt_with_the_files_that_it_read_and_the_names_that_it_saw(mount, container):
    (container.layers[2] / "usr").mkdir()
    start(mount, container, "read('usr/bin/link'); read('top'); os.stat('etc/stat-only')")
    files, names = contents(mount)
    assert files == {TOOL: MIB, "0/diff/top": BLOCK}
    directories = {"1/diff/usr", "2/diff/usr", "1/diff/usr/bin", "1/diff/etc"}
    assert names == directories | {"1/diff/usr/bin/link", "1/diff/etc/stat-only"}
    status = mount.status()
    assert (status["starts_served"], status["starts_bypassed"], status["nodes"]) == (1, 0, 1)


@pytest.mark.threads
@pytest.mark.page_cache
def test_an_image_grows_to_cover_each_command_and_then_stays(mount, container):
    commands = ["read('file0')", "read('usr/bin/tool')", "read('file0'); os.stat('file2')"]
    start(mount, container, commands[0])
    start(mount, container, commands[1])
    (image,) = mount.images().values()
    assert image["last_start_miss_bytes"] == MIB
    start(mount, container, commands[2])
    files, names = contents(mount)
    assert files == {"0/diff/file0": BLOCK, TOOL: MIB}
    assert "2/diff/file2" in names

    saved = mount.image_path(image["name"]).stat().st_ino
    for command in commands:
        start(mount, container, command)
        assert mount.images()[image["name"]]["last_start_miss_bytes"] == 0
    assert mount.image_path(image["name"]).stat().st_ino == saved
    assert "its last start missed 0 bytes" in mount.ctl("status").stdout


@pytest.mark.page_cache
def test_containers_that_overlap_are_both_learnt(mount, container, scratch):
    other = Container(container.home, scratch / "other", count=3, name="other")
    with watched(mount, container), watched(mount, other):
        run(*program(container, "read('file0')"))
        run(*program(other, "read('file1')"))
    await_idle(mount)
    assert set(contents(mount)[0]) == {"0/diff/file0", "1/diff/file1"}


@pytest.mark.page_cache
def test_a_file_that_was_read_and_then_deleted_is_learnt(mount, container):
    start(mount, container, "read('file1'); os.unlink('file1')")
    assert contents(mount)[0] == {"1/diff/file1": BLOCK}


@pytest.mark.page_cache
def test_a_deleted_file_is_learnt_when_the_engine_has_removed_the_upperdir(mount, container):
    for name in ("read", "unread"):
        write_seeded(container.layers[1] / "var" / name, BLOCK)
    write_seeded(container.layers[1] / "usr/read-by-another", BLOCK).read_bytes()
    with watched(mount, container):
        run(*program(container, "read('var/read'); os.unlink('var/read'); os.stat('usr')"))
        shutil.rmtree(container.upper)
    await_idle(mount)
    files, names = contents(mount)
    assert files == {"1/diff/var/read": BLOCK}
    assert "1/diff/var/unread" not in names


@pytest.mark.page_cache
def test_hard_links_have_their_pages_once(mount, container):
    for name in ("a", "z"):
        os.link(container.home / TOOL, container.layers[1] / name)
    start(mount, container, "read('z'); os.stat('usr/bin/tool')")
    start(mount, container, "read('a'); os.stat('z'); os.stat('usr/bin/tool')")
    assert list(contents(mount)[0].values()) == [MIB]


def write_in_pages(path, size, pages=1):
    """Small writes keep the kernel from caching it in large folios, which a fault maps whole."""
    with path.open("wb", buffering=0) as file:
        for _ in range(size // BLOCK // pages):
            file.write(os.urandom(pages * BLOCK))
    return path


@pytest.mark.page_cache
def test_of_a_large_cached_file_only_what_is_mapped_is_learnt_and_nothing_is_evicted(
    mounts, container
):
    large = write_in_pages(container.layers[0] / "large", 40 * MIB)
    os.sync()
    mount = mounts(options=["learn", "learn_time=2"])
    with (
        watched(mount, container, held=False),
        running(container, "touch('large', 8 << 20, 24 << 20)"),
    ):
        await_idle(mount)
    assert 2 * BLOCK < contents(mount)[0]["0/diff/large"] <= 2 * 16 * BLOCK

    # The kernel may reclaim a few idle pages by itself.
    assert resident_bytes(large) > 30 * MIB


@pytest.mark.page_cache
@pytest.mark.parametrize("cold", [False, True], ids=["after a pull", "cold"])
def test_of_a_large_file_only_what_is_read_is_learnt(mount, container, cold):
    large = write_in_pages(container.layers[0] / "large", 8 * MIB)
    for count, offset in enumerate((2 * MIB, 6 * MIB), 1):
        if cold:
            evict(large)
        start(mount, container, f"os.pread(os.open('large', os.O_RDONLY), 4096, {offset})")
        assert contents(mount)[0] == {"0/diff/large": count * BLOCK}


@pytest.mark.page_cache
def test_the_first_page_of_a_program_is_learnt_without_a_mark(mount, container):
    magics = {"plugin": b"\x7fELF", "script": b"#!/b", "data.so": b"none"}
    for name, magic in magics.items():
        write_at(write_in_pages(container.layers[0] / name, MIB), 0, magic)
        evict(container.layers[0] / name)
    code = f"for name in {list(magics)}: os.pread(os.open(name, os.O_RDONLY), 4096, 512 << 10)"
    expected = {"0/diff/plugin": 2 * BLOCK, "0/diff/script": 2 * BLOCK, "0/diff/data.so": BLOCK}

    # The look at the first page must leave no mark for the next recording to find.
    for _ in range(2):
        start(mount, container, code)
        assert contents(mount)[0] == expected


@pytest.mark.page_cache
def test_a_small_file_that_came_from_a_cold_layer_is_learnt_without_a_mark(mount, container):
    for name in "abcde":
        evict(write_seeded(container.layers[0] / name, BLOCK))

    # A fault in a mapping with this advice reads the page and leaves no mark.
    code = "memory = touch('a'); memory.madvise(mmap.MADV_SEQUENTIAL); memory[0]"
    start(mount, container, f"read('top'); {code}; [os.stat(name) for name in 'bcde']")
    assert contents(mount)[0] == {"0/diff/top": BLOCK, "0/diff/a": BLOCK}


@pytest.mark.page_cache
def test_mapped_pages_are_learnt_while_the_kernel_samples_their_use(mount, container):
    """Where DAMON runs, it takes the marks of about ten of these folios each second."""
    write_in_pages(container.layers[0] / "large", 16 * MIB, pages=4)
    code = "kept = touch('large', *range(0, 16 << 20, 4096)); import time; time.sleep(1)"
    start(mount, container, code)
    assert contents(mount)[0]["0/diff/large"] == 16 * MIB


@pytest.mark.page_cache
def test_a_backup_of_the_layers_adds_nothing_to_an_image(mount, container):
    large = write_in_pages(container.layers[0] / "large", 8 * MIB)
    code = "os.pread(os.open('large', os.O_RDONLY), 4096, 2 << 20)"
    start(mount, container, code)
    large.read_bytes()
    start(mount, container, code)
    assert contents(mount)[0]["0/diff/large"] == BLOCK

    # A container that does need all of it is learnt once that costs it reads of the disk.
    evict(large)
    start(mount, container, "read('large')")
    assert contents(mount)[0]["0/diff/large"] == 8 * MIB


@pytest.mark.page_cache
def test_what_a_process_had_mapped_when_it_ended_is_learnt(mount, container):
    write_in_pages(container.layers[0] / "large", 8 * MIB)
    for _ in range(2):
        start(mount, container, "touch('large', 2 << 20, 6 << 20)")
        assert 2 * BLOCK <= contents(mount)[0]["0/diff/large"] <= 2 * 16 * BLOCK


@pytest.mark.page_cache
def test_use_that_leaves_no_mark_is_learnt_once_it_reads_the_disk(mount, container):
    large = write_in_pages(container.layers[0] / "large", 8 * MIB)
    code = "memory = touch('large', 0); memory.madvise(mmap.MADV_RANDOM); memory[6 << 20]"
    start(mount, container, "os.pread(os.open('large', os.O_RDONLY), 4096, 0)")
    evict(large)
    start(mount, container, code)
    evict(large)
    start(mount, container, code)
    (image,) = mount.images().values()
    assert image["last_start_miss_bytes"] == 0
    assert image["bound_bytes"] >= 2 * BLOCK


def test_a_containers_lease_is_not_broken(mount, container):
    code = """
import fcntl, time
fd = os.open('leased', os.O_RDWR | os.O_CREAT)
fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
time.sleep(0.3)
print(fcntl.fcntl(fd, fcntl.F_GETLEASE) == fcntl.F_WRLCK)
"""
    assert start(mount, container, code) == "True\n"


@pytest.mark.page_cache
def test_a_full_image_makes_room_for_a_new_command_but_not_for_a_backup(mounts, container):
    for name in "abc":
        write_in_pages(container.layers[0] / name, MIB // 2)
    mount = mounts(options=["learn", "learn_max=1M"])
    for code in ("read('a'); read('b')", "read('c')", "read('usr/bin/tool'); read('a')"):
        start(mount, container, code)
    assert contents(mount)[0] == {"0/diff/c": MIB // 2, "0/diff/a": MIB // 2}


def test_an_overlay_that_only_its_engine_reads_is_no_start(mount, container):
    with watched(mount, container, held=False) as root:
        (root / "file0").read_text()
    status = await_idle(mount)
    assert (status["starts_served"], status["images"]) == (0, [])


@pytest.mark.page_cache
def test_dockers_init_layer_is_no_part_of_the_image_whatever_its_name(mount, container, source):
    for number in range(2):
        init = source / f"snapshots/{number}/fs"
        write_seeded(init / ".dockerenv", 0)
        write_seeded(init / "etc/hosts", 0)
        start(mount, container, "read('file0')", lower=[init, *container.layers])
        shutil.rmtree(init)
    mount.load()
    (image,) = mount.images().values()
    assert (image["state"], image["last_start_miss_bytes"]) == ("ready", 0)


@pytest.mark.page_cache
@pytest.mark.parametrize("place", ["container/mapped/0", "ovl-idmapped7/0"])
def test_layers_are_found_behind_idmapped_lowerdirs_that_are_gone(mount, container, source, place):
    (source / place).mkdir(parents=True)
    namespace.bind(source, source / place)
    lower = [source / place / link for link in container.links]
    with watched(mount, container, lower=lower):
        run("umount", source / place)
        run(*program(container, "read('file2')"))
    await_idle(mount)
    assert set(contents(mount)[0]) == {"2/diff/file2"}


def test_a_stopped_daemon_keeps_no_overlay_busy(mount, container):
    with (
        watched(mount, container, held=False),
        running(container, "print(read('file0'), flush=True)") as first,
        stopped(mount.status()["worker_pid"]),
    ):
        assert run(*program(container, "print(read('file1'))")).stdout == "b'layer 1'\n"
        (container.rootfs / "file2").read_text()
        first.kill()
        first.wait()
        run("umount", container.rootfs)
        container.mount().check_contents()


def test_an_overlay_with_an_index_is_not_held_and_status_says_why(mount, container):
    with watched(mount, container, "index=on", held=False):
        run(*program(container, "read('file0')"))
    container.mount("index=on")
    run("umount", container.rootfs)
    assert "index=on" in await_idle(mount)["last_bypass_reason"]


@pytest.mark.page_cache
def test_a_capture_takes_only_the_containers_that_start_in_it(mounts, container, scratch):
    mount = mounts()
    capture(mount, container, "app", "read('file0')")
    older = Container(container.home, scratch / "other", count=3, name="older")
    with watched(mount, older), capturing(mount, "second") as recording:
        run(*program(older, "read('file1')"))
        with (
            watched(mount, container, held=False),
            running(container, "print(read('file2'), flush=True)"),
        ):
            recording.tell("exit 0")
            code, messages = recording.wait()
    assert code == 0
    assert "inferred from the page cache" in messages
    assert set(contents(mount, "second")[0]) == {"2/diff/file2"}


def test_yolo_runc_leaves_the_overlay_alone_and_asks_the_daemon_nothing(mount, container):
    with watched(mount, container, held=False), stopped(mount.status()["worker_pid"]):
        before = container.entry()
        assert container.create() is None
        assert container.entry() == before


def test_a_restart_takes_an_overlay_off_a_mount_that_is_native_by_now(mounts, container):
    mount = mounts(options=["allow_other", "layers=fuse"])
    native = container.mount().entry().options
    assert container.create() is None
    run("umount", mount.path)
    mounts(path=mount.path)
    assert "layers=native" in container.create()
    assert container.entry().options == native
    run("umount", container.rootfs)


@pytest.mark.page_cache
def test_yolo_remount_has_an_image_served_through_fuse_all_the_same(mounts, container):
    mount = mounts(options=["allow_other"])
    capture(mount, container, "app", "read('usr/bin/tool')")
    run(YOLO_REMOUNT, container.mount().rootfs)
    mount.wait_until(lambda status: status["images"][0]["pinned_bytes"] == 0)
    mount.load()
    with mount.traffic() as traffic:
        content = (container.rootfs / "usr/bin/tool").read_bytes()
    run("umount", container.rootfs)
    assert content == (container.home / TOOL).read_bytes()
    assert traffic.miss == 0


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("layers=kernel", "write layers=native or layers=fuse"),
        ("layers=native,tier=ssd", "needs layers=fuse"),
        ("layers=native,immutable", "through FUSE"),
        ("tier=ssd", "add layers=fuse"),
    ],
)
def test_options_that_cannot_serve_containers_are_refused(mounts, source, options, reason):
    (source / "overlay2/l").mkdir(parents=True)
    result = run(*mounts(start=False, options=[options]).command(), check=False)
    assert reason in one_line(result, 1 if options == "tier=ssd" else 2)
