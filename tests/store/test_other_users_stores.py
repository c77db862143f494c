"""Root neither spoils another user's store, nor follows that user's links to its own files."""

import os

import pytest

from harness import BLOCK, NOBODY, YOLOCTL, one_line, read, run, wait_until


@pytest.fixture
def theirs(mounts, source, store, base):
    run("chown", "-R", f"{NOBODY}:{NOBODY}", source, store)
    mount = mounts(user=NOBODY)
    wait_until((store / ".state").exists, "the daemon to mark its store")
    return mount


@pytest.fixture
def private(scratch, source, base):
    """Root's own boot image."""
    (scratch / "root").mkdir(mode=0o700)
    image = scratch / "root/boot.yolo"
    run(YOLOCTL, "build", source, "-o", image, "--trace=-", **trace_of(base))
    return image


def trace_of(file):
    return {"stdin": None, "input": f"{BLOCK} {BLOCK} {file.name}\n"}


def writers(directory, image, file):
    yield run(YOLOCTL, "push", image, directory, check=False)
    yield run(YOLOCTL, "push", image, directory / "boot.yolo", check=False)
    yield run(YOLOCTL, "merge", "-o", directory / "boot", image, check=False)
    build = ["build", file.parent, "-o", directory / "boot", "--trace=-"]
    yield run(YOLOCTL, *build, check=False, **trace_of(file))


def refusals(directory, image, file):
    return [one_line(result, 1) for result in writers(directory, image, file)]


def test_root_writes_no_image_that_the_users_daemon_could_not_read(theirs, private, base):
    assert all(f"as user {NOBODY}" in line for line in refusals(theirs.store, private, base))
    theirs.capture("boot", read(base.name, 0, BLOCK))
    content = theirs.image_path("boot").read_bytes()
    assert all(f"as user {NOBODY}" in line for line in refusals(theirs.store, private, base))
    assert theirs.image_path("boot").read_bytes() == content
    assert theirs.remount().images()["boot"]["state"] == "ready"


def test_root_writes_into_a_users_other_directories_but_not_through_their_links(
    scratch, store, private, base
):
    home = scratch / "home"
    home.mkdir()
    os.chown(home, NOBODY, NOBODY)
    assert [result.returncode for result in writers(home, private, base)] == [0] * 4
    run(YOLOCTL, "push", "boot.yolo", scratch, cwd=home)

    run("ln", "-s", store, home / "link", user=NOBODY)
    assert all("can choose where" in line for line in refusals(home / "link", private, base))
    assert not list(store.iterdir())


def test_a_link_in_a_users_store_does_not_publish_roots_image(theirs, private, scratch, base):
    (shared := scratch / "shared").mkdir()
    link = theirs.image_path("link")
    run("ln", "-s", private, link, user=NOBODY)
    for words in (
        ["push", theirs.path, "link", shared],
        ["push", "--store", theirs.store, "link", shared],
        ["push", link, shared],
        ["pull", "--store", shared, link],
        ["merge", "-o", shared / "merged", link],
    ):
        assert "can choose where" in one_line(run(YOLOCTL, *words, check=False), 1)
    assert not list(shared.iterdir())

    theirs.capture("own", read(base.name, 0, BLOCK))
    run(YOLOCTL, "push", theirs.path, "own", shared)
    assert (shared / "own.yolo").read_bytes() == theirs.image_path("own").read_bytes()


def test_a_users_mount_of_roots_store_does_not_publish_it(mounts, scratch, private, source):
    private.parent.chmod(0o755)
    os.chown(source, NOBODY, NOBODY)
    theirs = mounts(store=private.parent, user=NOBODY)
    result = run(YOLOCTL, "push", theirs.path, "boot", scratch, check=False)
    assert "not that user's file" in one_line(result, 1)
    assert not (scratch / "boot.yolo").exists()
