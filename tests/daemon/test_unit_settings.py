"""A unit's file that systemd would misread is refused, and not mounted with other settings."""

import os

import pytest

from harness import namespace, one_line, run
from harness.host import overlaid, write

SERVICE = namespace.CHECKOUT / "tools/host/service"


@pytest.fixture
def start(scratch, source):
    """Starts the unit with this file, and with these variables as systemd would have set them."""

    def start(text, **variables):
        write("/etc/yolofs/test.conf", text)
        env = os.environ | {"SOURCE": str(source), "MOUNTPOINT": f"{scratch}/mnt"} | variables
        return run(SERVICE, "start", "test", env=env, check=False, cwd=scratch)

    with overlaid("/etc", "/usr"):
        helper = "/usr/sbin/mount.fuse.yolofs"
        write(helper, '#!/bin/sh\necho "$@"\n')
        os.chmod(helper, 0o755)
        yield start


def test_comments_blanks_and_other_variables_are_accepted(start, scratch, source):
    text = "# SOURCE: mine\r\n; source=x\n\n  SOURCE = /srv\r\nMY_OPTIONS=1\nOPTIONS=ro\n"
    assert start(text, OPTIONS="ro").stdout == f"{source} {scratch}/mnt -o ro\n"


@pytest.mark.parametrize(
    "line", ["\ufeffSOURCE=/a", "export SOURCE=/a", "options=ro", "SOURCE: /a"]
)
def test_a_line_that_systemd_ignores_is_named(start, line):
    assert "test.conf: line 2 is ignored" in one_line(start(f"# mine\n{line}\n"), 1)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"OPTIONS": "store=/srv/store # the SSD"}, "line of its own"),
        ({"MOUNTPOINT": "~/mnt"}, "not an absolute path"),
    ],
)
def test_a_value_that_would_make_a_stray_directory_is_refused(start, scratch, variables, cause):
    assert cause in one_line(start("", **variables), 1)
    assert [path.name for path in scratch.iterdir()] == ["source"]
