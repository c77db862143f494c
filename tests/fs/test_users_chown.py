"""chown(-1, -1) reaches the daemon just as the clearing of setuid before a write does."""

import contextlib
import os

import pytest
from evidence import opened
from twins import ALICE, BOB, CAROL, ROOT, STAFF, Twins, attempt, mode_of, put

MODES = [0o4777, 0o2777, 0o2766, 0o777]
CAPABILITY = bytes.fromhex("01000002" + "00200000" + "00" * 12)


@pytest.fixture
def twins(mounts):
    return Twins(mounts(options=["allow_other"]))


@pytest.mark.parametrize("written", [False, True], ids=["idle", "open for writing"])
@pytest.mark.parametrize(
    "user", [ROOT, ALICE, BOB, CAROL], ids=["root", "owner", "group", "stranger"]
)
def test_a_chown_to_no_one_clears_what_it_clears_on_the_source(twins, user, written):
    def prepare():
        for mode in MODES:
            put(f"{mode:o}", mode=mode, owner=(ALICE.uid, STAFF))

    def steps():
        for mode in MODES:
            yield attempt(os.chown, f"{mode:o}", -1, -1), oct(mode_of(f"{mode:o}"))

    twins.behind(prepare)
    with contextlib.ExitStack() as stack:
        for mode in MODES if written else []:
            for top in (twins.plain, twins.mount.path):
                stack.enter_context(opened(top / f"{mode:o}", os.O_RDWR))
        seen = twins.agree(steps, user)
    assert seen[0] == (("ok", "0o777") if user in (ROOT, ALICE) else ("EPERM", "0o4777"))


def test_roots_write_takes_a_files_capabilities_and_leaves_its_setuid(twins):
    def steps():
        put("file", mode=0o4755)
        os.setxattr("file", "security.capability", CAPABILITY)
        os.write(os.open("file", os.O_RDWR), b"x")
        yield oct(mode_of("file")), os.listxattr("file")

    assert twins.agree(steps) == [("0o4755", [])]
