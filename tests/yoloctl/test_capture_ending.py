"""How a capture ends, what becomes of its command, and what it tells the user."""

import contextlib
import os
import pty
import re
import signal
import socket

import pytest

from harness import (
    BLOCK,
    MIB,
    YOLOCTL,
    has_ended,
    one_line,
    read,
    read_direct,
    reader,
    spawn,
    wait_until,
)
from harness.capturing import capturing, hits


@pytest.fixture
def port():
    """A port of the test's own, which refuses connections until it listens."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        yield server


def address(server):
    return "{}:{}".format(*server.getsockname())


def answer(server):
    server.listen()
    connection, _ = server.accept()
    with connection, contextlib.suppress(ConnectionError):
        connection.sendall(b"hello\r\n")


def start_family(capture, prelude=":"):
    """Gives the command a child and a grandchild, and returns the pids of all three."""
    capture.tell(f"{prelude}; sh -c 'sleep 600 & echo $PPID $$ $!; wait' &")
    pids = [int(word) for word in capture.process.stdout.readline().split()]
    assert len(pids) == 3
    return pids


def assert_all_end(pids):
    wait_until(lambda: all(map(has_ended, pids)), "the command and its children to end")


def store_contents(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


@contextlib.contextmanager
def nothing_saved(mount, base):
    """Makes an image named "boot", and checks that the block leaves it stored and served."""
    mount.capture("boot", read(base.name, MIB, 2 * BLOCK))
    before = store_contents(mount.store)
    yield
    mount.wait_until(lambda status: status["captures"] == 0)
    assert store_contents(mount.store) == before
    assert hits(mount, base.name) == hits(mount, base.name, MIB, 2 * BLOCK) == 2 * BLOCK


def says_nothing_was_saved(messages):
    return re.search(r"(nothing|not)\b.*saved", messages.splitlines()[-1])


def test_the_commands_words_and_output_pass_through_untouched(mount, base):
    words = ["a b", "$HOME", "--for", "*", ""]
    script = 'head -c 1 "$0" >/dev/null; printf "[%s]" "$@"; echo complaint >&2'
    result = mount.capture("boot", command=["sh", "-c", script, base.name, *words])
    assert result.stdout == "[a b][$HOME][--for][*][]"
    assert result.stderr.startswith("complaint\n")


@pytest.mark.parametrize(
    "announce",
    ["echo 'node7 login: '", "echo 'node7 login: ' >&2", "printf 'node7 login: '"],
    ids=["stdout", "stderr", "prompt"],
)
def test_until_output_ends_at_the_match_and_stops_the_command(mount, base, announce):
    with capturing(mount, "boot", "--until-output", r"^node\d+ login:") as capture:
        pids = start_family(capture)
        capture.tell(r"printf 'no login: yet \377\n'")
        capture.process.stdout.readline()
        read_direct(mount.path / base.name, 0, BLOCK)
        capture.tell(announce)
        code, messages = capture.wait()
    assert code == 0, messages
    assert_all_end(pids)
    assert hits(mount, base.name) == BLOCK


def test_until_port_ends_when_it_answers_and_stops_the_command(mount, base, port):
    with capturing(mount, "boot", "--until-port", address(port)) as capture:
        pids = start_family(capture)
        read_direct(mount.path / base.name, 0, BLOCK)
        answer(port)
        code, messages = capture.wait()
    assert code == 0, messages
    assert_all_end(pids)
    assert hits(mount, base.name) == BLOCK


def test_until_port_outlasts_a_command_that_only_starts_the_guest(mount, base, port):
    with capturing(mount, "boot", "--until-port", address(port)) as capture:
        capture.tell("echo $$; exit 0")
        assert_all_end([int(capture.process.stdout.readline())])
        assert mount.status()["captures"] == 1
        read_direct(mount.path / base.name, 0, BLOCK)
        answer(port)
        code, messages = capture.wait()
    assert code == 0, messages
    assert hits(mount, base.name) == BLOCK


def test_a_port_that_answers_already_is_refused_before_the_command_runs(mount, port):
    port.listen()
    options = ["--until-port", address(port)]
    result = mount.capture("boot", command=["echo", "ran"], options=options, check=False)
    assert address(port) in one_line(result, 1)


def test_for_ends_after_its_time_and_stops_the_command(mount, base):
    script = 'head -c 1 "$0" >/dev/null; sleep 600 & echo $$ $!; wait'
    result = mount.capture("boot", command=["sh", "-c", script, base.name], options=["--for", 2])
    assert_all_end([int(word) for word in result.stdout.split()])
    assert hits(mount, base.name) == BLOCK


def test_a_capture_without_a_command_records_other_processes(mount, base, port):
    with spawn(YOLOCTL, "capture", mount.path, "boot", "--until-port", address(port)) as process:
        mount.wait_until(lambda status: status["captures"] == 1)
        read_direct(mount.path / base.name, 0, BLOCK)
        answer(port)
        assert process.wait() == 0
    assert hits(mount, base.name) == BLOCK


def test_a_child_in_a_process_group_of_its_own_is_stopped_too(mount, base):
    with capturing(mount, "boot", "--until-output", "ready") as capture:
        capture.tell("timeout 600 sh -c 'echo $PPID $$; exec sleep 600' &")
        pids = [int(word) for word in capture.process.stdout.readline().split()]
        assert os.getpgid(pids[0]) == pids[0]
        read_direct(mount.path / base.name, 0, BLOCK)
        capture.tell("echo ready")
        code, messages = capture.wait()
    assert code == 0, messages
    assert_all_end(pids)


@pytest.mark.plain
def test_a_command_that_ignores_sigterm_is_stopped_too(mount, base):
    with capturing(mount, "boot", "--until-output", "ready") as capture:
        pids = start_family(capture, "trap '' TERM INT HUP")
        read_direct(mount.path / base.name, 0, BLOCK)
        capture.tell("echo ready")
        code, messages = capture.wait()
    assert code == 0, messages
    assert "may still be running" in messages
    assert_all_end(pids)


@pytest.mark.parametrize(
    ("options", "line", "cause"),
    [
        ([], "exit 3", r"\b3\b"),
        ([], "kill -KILL $$", r"signal|[Kk]illed"),
        (["--for", 100], "exit 3", r"\b3\b"),
        (["--until-output", "never"], "exit 0", r"never|--until-output"),
        (["--until-output", "never", "--timeout", 1], ":", r"--timeout"),
    ],
    ids=["fails", "killed", "fails_early", "exits_unmatched", "times_out"],
)
def test_a_failed_command_saves_nothing_and_says_so(mount, base, options, line, cause):
    with nothing_saved(mount, base), capturing(mount, "boot", *options) as capture:
        read_direct(mount.path / base.name, 0, BLOCK)
        capture.tell(line)
        code, messages = capture.wait()
    assert code == 1
    assert re.search(cause, messages)
    assert says_nothing_was_saved(messages)


def test_a_command_that_cannot_start_saves_nothing(mount, base):
    with nothing_saved(mount, base):
        result = mount.ctl("capture", "boot", "--", "no-such-program", check=False)
    assert "no-such-program" in one_line(result, 1)


def test_a_capture_in_which_nothing_was_read_saves_nothing(mount, base):
    with nothing_saved(mount, base):
        result = mount.capture("boot", command=["true"], check=False)
    assert "read" in one_line(result, 1)


@pytest.mark.parametrize("interrupt", [signal.SIGHUP, signal.SIGTERM], ids=["HUP", "TERM"])
def test_an_interrupted_capture_saves_nothing_and_stops_the_command(mount, base, interrupt):
    with nothing_saved(mount, base), capturing(mount, "boot") as capture:
        pids = start_family(capture)
        read_direct(mount.path / base.name, 0, BLOCK)
        capture.process.send_signal(interrupt)
        code, messages = capture.wait()
    assert code == 1
    assert says_nothing_was_saved(messages)
    assert_all_end(pids)


def test_a_killed_capture_saves_nothing_and_frees_its_name(mount, base):
    with nothing_saved(mount, base), capturing(mount, "boot") as capture:
        read_direct(mount.path / base.name, 0, BLOCK)
        capture.process.kill()
    mount.capture("boot", read(base.name, 0, BLOCK))
    assert hits(mount, base.name) == BLOCK


def test_a_terminal_shows_progress_without_scrolling(mount, base):
    screen, terminal = pty.openpty()
    with (
        open(screen, "rb", buffering=0) as display,
        open(terminal, "wb") as stderr,
        capturing(mount, "boot", stderr=stderr) as capture,
    ):
        shown = b""
        for size in (1, 3):
            read_direct(mount.path / base.name, 0, size * MIB)
            while not re.search(rb"\b%d(\.0+)?\W+MiB" % size, shown):
                shown += display.read(4096)
        capture.finish()
    assert b"\n" not in shown


def test_a_pipe_gets_the_summary_and_no_progress(mount, base):
    command = reader(read(base.name, 0, 3 * MIB))
    result = mount.capture("boot", command=command, text=False, errors=None)
    assert result.stdout == b""
    assert not re.search(rb"[\r\x1b]", result.stderr)
    assert b"boot" in result.stderr
    assert re.search(rb"\b3(\.0+)?\W+MiB", result.stderr)
    assert re.search(rb"\b1 file\b", result.stderr)
