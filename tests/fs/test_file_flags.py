"""chattr and lsattr work through the mount, with the rights that they need on the source."""

import os

import pytest
from evidence import assert_hit, bind, comparisons, opened
from twins import ALICE, BOB, ROOT, Twins, attempt, put, put_directory, try_open
from volumes import ext4_in_memory, source_on

from harness import BLOCK, run


@pytest.fixture
def source(scratch):
    return source_on(ext4_in_memory(scratch, "64M"))


def outcome(*command):
    result = run(*command, check=False)
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize("user", [ROOT, ALICE, BOB], ids=["root", "owner", "stranger"])
def test_flags_are_set_and_listed_as_on_the_source(mounts, user):
    twins = Twins(mounts(options=["allow_other"]))

    def prepare():
        put("file", mode=0o666, owner=(ALICE.uid, ALICE.gid))
        put_directory("directory", 0o777, (ALICE.uid, ALICE.gid))

    def steps():
        for change in ("+d", "+i", "-i", "+a", "-a"):
            yield outcome("chattr", change, "file", "directory")
            yield outcome("lsattr", "-d", "-p", "file", "directory")
            yield [try_open("file", flags) for flags in (os.O_RDWR, os.O_WRONLY | os.O_APPEND)]
            yield attempt(os.mkdir, "directory/new"), attempt(os.rmdir, "directory/new")

    twins.behind(prepare)
    seen = twins.agree(steps, user)
    assert (seen[0][0] == 0, seen[4][0] == 0) == (user != BOB, user == ROOT)


def test_a_flag_costs_no_hit_and_takes_no_right_from_an_open_file(mount, base):
    bind(mount, base.name, BLOCK)
    before = comparisons(mount)
    run("chattr", "+d", mount.path / base.name)
    assert_hit(mount, base.name, 0, BLOCK)
    assert comparisons(mount) == before
    with opened(mount.path / base.name, os.O_RDWR) as fd:
        run("chattr", "+a", mount.path / base.name)
        os.pwrite(fd, b"late", 0)
    assert base.read_bytes()[:4] == b"late"
