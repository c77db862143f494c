"""Bad input gets one line that names the cause, the right exit code, and no mount."""

import os
import re
import stat

import pytest

from harness import NOBODY, YOLOCTL, YOLOFS, is_mounted, one_line, run

FAILED, USAGE = 1, 2
SUBCOMMANDS = [
    "capture",
    "load",
    "unload",
    "remove",
    "status",
    "upgrade",
    "bypass",
    "binaries",
    "inspect",
    "verify",
    "trace",
    "build",
    "merge",
]


def refusal(mount, code):
    result = run(*mount.command(), user=mount.user, check=False)
    assert not is_mounted(mount.path)
    line = one_line(result, code)
    assert line.startswith("yolofs: ")
    return line


@pytest.fixture
def unstarted(mounts):
    return lambda *paths, **settings: mounts(*paths, start=False, foreground=False, **settings)


def test_a_missing_source_is_named(unstarted, scratch):
    line = refusal(unstarted(scratch / "absent"), FAILED)
    assert f"{scratch}/absent" in line
    assert "No such file" in line


def test_a_source_that_is_a_file_is_named(unstarted, base):
    line = refusal(unstarted(base), FAILED)
    assert str(base) in line
    assert "directory" in line


def test_a_missing_mountpoint_is_named(unstarted, scratch):
    assert f"{scratch}/absent" in refusal(unstarted(path=scratch / "absent"), FAILED)


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("ram_maximum=1G", "ram_maximum"),
        ("frobnicate", "frobnicate"),
        ("tier=tape", "tape"),
        ("store=", "store"),
        ("ram_max", "ram_max"),
        ("ram_max=", "ram_max"),
        ("ram_max=8192", "as in 8192M"),
        ("learn,store_max=20000", "as in 20000M"),
        ("store=~/store", "no shell"),
        ("store='/my store'", "double quotes"),
        ("allow_other,allow_root", "only one"),
        ("ram_max=lots", "lots"),
        ("ram_max=-1M", "-1M"),
        ("ram_max=12Q", "12Q"),
        ("ram_max=nan", "nan"),
        ("ram_max=99999999999999999999G", "99999999999999999999G"),
    ],
)
def test_a_bad_option_is_named(unstarted, option, named):
    assert named in refusal(unstarted(options=[option]), USAGE)


@pytest.mark.parametrize("words", [[], ["one"], ["one", "two", "three"], ["--bogus", "a", "b"]])
def test_wrong_arguments_point_to_the_usage(words):
    assert re.search("usage|--help", one_line(run(YOLOFS, *words, check=False), USAGE))


def test_an_unwritable_store_is_named_with_the_mend(unstarted, source, store):
    os.chown(source, NOBODY, NOBODY)
    store.chmod(0o755)
    line = refusal(unstarted(user=NOBODY), FAILED)
    assert str(store) in line
    assert "store=" in line


def test_a_store_that_cannot_be_created_is_named_with_the_mend(unstarted, scratch):
    (scratch / "file").touch()
    line = refusal(unstarted(store=scratch / "file/store"), FAILED)
    assert f"{scratch}/file" in line
    assert "store=" in line


def test_a_missing_fuse_device_is_named_with_the_mend(unstarted):
    empty_dev = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs dev /dev; exec "$@"', "sh"]
    line = refusal(unstarted(wrapper=empty_dev), FAILED)
    assert "/dev/fuse" in line
    assert "modprobe" in line


def test_a_fuse_device_closed_to_the_user_is_named(unstarted, scratch, source, store):
    os.mknod(scratch / "fuse", stat.S_IFCHR | 0o600, os.stat("/dev/fuse").st_rdev)
    run("chown", f"{NOBODY}:{NOBODY}", source, store)
    run("mount", "--bind", scratch / "fuse", "/dev/fuse")
    try:
        assert "/dev/fuse" in refusal(unstarted(user=NOBODY), FAILED)
    finally:
        run("umount", "/dev/fuse")


@pytest.mark.parametrize("spelling", ["source/inner", "link/inner"])
def test_a_mountpoint_inside_the_source_is_refused(unstarted, scratch, source, spelling):
    (source / "inner").mkdir()
    (scratch / "link").symlink_to(source)
    assert "inside" in refusal(unstarted(path=scratch / spelling), FAILED)
    assert not is_mounted(source / "inner")


@pytest.mark.parametrize("in_place", [False, True], ids=["apart", "in_place"])
def test_a_store_under_the_mountpoint_is_refused(unstarted, in_place):
    mount = unstarted(in_place=in_place)
    mount.store = mount.path / "images"
    assert str(mount.store) in refusal(mount, FAILED)
    assert not mount.store.exists()


ENGINE_STORES = {
    "docker": ["overlay2/l", "image/overlay2/layerdb", "containers"],
    "podman": ["overlay/l", "overlay-layers", "overlay-images", "overlay-containers"],
    "containerd": ["io.containerd.snapshotter.v1.overlayfs/snapshots"],
}


@pytest.mark.parametrize("engine", ENGINE_STORES)
def test_in_place_over_an_engines_store_is_refused(unstarted, source, engine):
    for directory in ENGINE_STORES[engine]:
        (source / directory).mkdir(parents=True)
    assert "engine" in refusal(unstarted(in_place=True), FAILED)
    assert unstarted().start().is_mounted()


@pytest.mark.parametrize(
    "words",
    [["status"], ["load"], ["unload", "x"], ["remove", "x"], ["capture", "x", "--", "true"]],
    ids=lambda words: words[0],
)
def test_a_path_that_is_no_yolofs_mount_is_named(scratch, words):
    line = one_line(run(YOLOCTL, words[0], scratch, *words[1:], check=False), FAILED)
    assert str(scratch) in line
    assert re.search("(no|not a) yolofs mount", line)


def test_a_missing_path_is_named(scratch):
    result = run(YOLOCTL, "status", scratch / "absent", check=False)
    assert f"{scratch}/absent" in one_line(result, FAILED)


def test_a_bad_name_is_refused_and_touches_nothing(mount, scratch):
    (scratch / "x.yolo").write_text("outside the store")
    for name in ["../x", "a/b", "", "..", ".state", "two\nlines", "x" * 300]:
        results = [mount.ctl(verb, name, check=False) for verb in ("load", "unload", "remove")]
        results.append(mount.capture(name, command=["echo", "ran"], check=False))
        for result in results:
            assert "name" in one_line(result, USAGE)
    assert (scratch / "x.yolo").read_text() == "outside the store"


def test_bad_capture_options_are_named_before_the_command_runs(mount):
    for options, named in [
        (["--for", "soon"], "soon"),
        (["--for", "-1"], "--for"),
        (["--until-output", "(open"], "(open"),
        (["--until-port", "127.0.0.1"], "--until-port"),
        (["--until-port", "127.0.0.1:99999"], "--until-port"),
        (["--until-output", "x", "--timeout", "never"], "never"),
        (["--until-output", "x", "--for", "1"], "--for"),
        (["--path", "/etc"], "/etc"),
        (["--path", ".."], ".."),
        (["--path", "absent"], "absent"),
        (["--bogus"], "--bogus"),
    ]:
        result = mount.capture("boot", command=["echo", "ran"], options=options, check=False)
        assert named in one_line(result, USAGE)


@pytest.mark.parametrize("options", [[], ["--until-output", "ready"]])
def test_a_capture_that_could_never_end_is_refused(mount, options):
    line = one_line(mount.ctl("capture", "boot", *options, check=False), USAGE)
    assert "command" in line.lower()


def test_an_unknown_subcommand_is_named():
    assert "frobnicate" in one_line(run(YOLOCTL, "frobnicate", check=False), USAGE)


def test_yolofs_help_names_every_option():
    text = run(YOLOFS, "--help").stdout
    for word in ("SOURCE", "MOUNTPOINT", "-f", "store=", "ram_max=", "allow_other"):
        assert word in text


@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_each_subcommand_is_listed_and_explains_itself(subcommand):
    assert subcommand in run(YOLOCTL, "--help").stdout
    assert f"yoloctl {subcommand}" in run(YOLOCTL, subcommand, "--help").stdout
    wrong = ["one", "two"] if subcommand == "status" else []
    assert "usage" in one_line(run(YOLOCTL, subcommand, *wrong, check=False), USAGE)


def test_the_programs_and_the_daemon_give_one_version(mount):
    version = mount.status()["version"]
    assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    assert version in run(YOLOFS, "--version").stdout
    assert version in run(YOLOCTL, "--version").stdout
