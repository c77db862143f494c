"""yoloctl build, from a text trace and from the page cache."""

import os

import pytest
from volumes import tmpfs

from harness import BLOCK, MIB, NOBODY, YOLOCTL, one_line, read, run, write_at, write_seeded
from harness.capturing import hits
from harness.images import build, runs, without_times

CLEAN = "8192\t4096\tbase.raw\n0\t4096\tdir/other file\n40960\t8192\tbase.raw\n"


@pytest.fixture
def build_text(scratch, source, base):
    write_seeded(source / "dir/other file", 2 * BLOCK)

    def attempt(text):
        (scratch / "trace").write_bytes(text.encode())
        words = [source, "-o", scratch / "out.yolo", "--trace", scratch / "trace"]
        return run(YOLOCTL, "build", *words, check=False)

    return attempt


def test_a_printed_trace_builds_the_captured_image_again(mount, base, scratch):
    mount.capture("boot", read(base.name, MIB, 8 * BLOCK), read(base.name, 0, BLOCK))
    captured = mount.image_path("boot")
    built = build(mount.source, scratch / "again.yolo", *runs(captured))
    assert built.read_bytes() == without_times(captured)


def test_an_image_built_into_the_store_is_served(mount, base):
    build(mount.source, mount.store / "boot", (3, 5, base.name))
    mount.load("boot")
    assert hits(mount, base.name) == 5 * BLOCK


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffOffset,Length,Path\r\n" + CLEAN.replace("\t", ",").replace("\n", "\r\n"),
        "# a boot\n\n" + CLEAN.replace("\t", "   ").replace("\n", " \n\n"),
        CLEAN.replace("\t", ";").rstrip(),
    ],
    ids=["spreadsheet", "typed", "semicolons"],
)
def test_text_as_people_save_it_gives_the_same_image(build_text, scratch, text):
    assert build_text(CLEAN).returncode == 0
    clean = (scratch / "out.yolo").read_bytes()
    assert build_text(text).returncode == 0
    assert (scratch / "out.yolo").read_bytes() == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "trace: line 1: the trace ends without a read"),
        (CLEAN + "\n4k 4096 base.raw\n", 'trace: line 5: offset "4k"'),
        ("0 4096 ../base.raw\n", "trace: line 1: "),
        (CLEAN + "0 4096 absent\n", 'line 4: cannot find "absent"'),
        (CLEAN + "1 048 576 4096 base.raw\n", 'line 4: cannot find "576 4096 base.raw"'),
        (CLEAN + "#N/A,4096,base.raw\n", "line 4: the offset is a spreadsheet's error"),
    ],
)
def test_a_bad_trace_is_named_and_the_old_image_stays(build_text, scratch, text, cause):
    (scratch / "out.yolo").write_text("old")
    assert cause in one_line(build_text(text), 1)
    assert (scratch / "out.yolo").read_text() == "old"


def test_what_the_source_lacks_is_left_out_aloud(build_text, scratch):
    result = build_text("4096 8192 dir/other file\n")
    assert result.returncode == 0
    assert "lacks 1 of the trace's 2 blocks" in result.stderr
    assert runs(scratch / "out.yolo")[0] == (1, 1, "dir/other file")


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["-o", "x"], 2, "give one of"),
        (["-o", "x", "--resident", "--trace", "t"], 2, "give one of"),
        (["--resident"], 2, "-o debian.yolo"),
        (["-o", ".", "--resident"], 2, "is a directory"),
        (["-o", "x", "--resident", "--path", "/etc"], 2, "--path /etc is not"),
        (["-o", "x", "--resident", "--device", "8,0"], 2, "with --blkparse"),
        (["-o", "absent/x", "--resident"], 1, "no directory absent"),
        (["-o", "x", "--trace", "absent"], 1, "No such file"),
        (["-o", "x", "--resident"], 1, "nothing of"),
    ],
)
def test_wrong_arguments_get_one_line(scratch, source, words, code, cause):
    result = run(YOLOCTL, "build", source, *words, check=False, cwd=scratch)
    assert cause in one_line(result, code)


@pytest.fixture
def cached(source):
    """On tmpfs, the page cache holds exactly the pages that were written."""
    tmpfs(source)
    (source / "dir").mkdir()
    for name, blocks in {"big": [1, 2, 300_000], "dir/small": [0], "empty": []}.items():
        (source / name).touch()
        os.truncate(source / name, 2 << 30)
        for block in blocks:
            write_at(source / name, block * BLOCK, b"data")
    (source / "link").symlink_to("big")
    os.mkfifo(source / "fifo")
    return source


def test_resident_pages_become_an_image(cached, scratch):
    image = scratch / "out.yolo"
    run(YOLOCTL, "build", cached, "-o", image, "--resident")
    assert runs(image) == [(1, 2, "big"), (300_000, 1, "big"), (0, 1, "dir/small")]
    run(YOLOCTL, "build", cached, "-o", image, "--resident", "--path", "dir")
    assert runs(image) == [(0, 1, "dir/small")]


def test_a_user_to_whom_mincore_lies_is_refused(cached, scratch):
    words = [cached, "-o", scratch / "out", "--resident"]
    assert "as root" in one_line(run(YOLOCTL, "build", *words, check=False, user=NOBODY), 1)
