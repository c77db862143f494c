"""yolo-bench run on real machines. What each policy did is judged by counts, never by times."""

import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from harness import BLOCK, MIB, one_line, run, spawn, write_seeded
from harness.counts import Count
from harness.namespace import BIN, CHECKOUT
from lab import oci
from lab import process as children
from lab.guests import READY, tiny_guest
from lab.mounts import tmpfs
from lab.pages import data_ranges
from lab.trace import text_reads
from yolobench import catalogue, results
from yolobench.factors import ENGINES
from yolobench.machines.disk_files import copy_ranges
from yolobench.run_files import load_timeline

pytestmark = [pytest.mark.time_limit(1800), pytest.mark.page_cache]

READS = 32
READ_BYTES = 16 * BLOCK
BOOT_BYTES = READS * READ_BYTES
REPLAY = {"machine": "replay", "image": "own"}
PYTHON = ("env", f"PYTHONPATH={CHECKOUT / 'tools'}", f"YOLO_BIN={BIN}", sys.executable, "-Bc")


class Bench:
    """An experiment's directory, with an image of the user's own for replays."""

    def __init__(self, directory):
        self.directory, self.output = directory, directory / "out, put"
        write_seeded(directory / "my disk.raw", 16 * MIB)
        offsets = (number * 7 % READS * 4 * READ_BYTES for number in range(READS))
        (directory / "reads.txt").write_text("".join(f"{at} {READ_BYTES}\n" for at in offsets))
        self.images = {"own": {"disk": "my disk.raw", "reads": "reads.txt"}}
        self.command = [BIN / "yolo-bench", "run", directory / "it.yaml", "-o", self.output]

    def write(self, matrix, **settings):
        document = {"repeats": 1, "images": self.images, "matrix": matrix, **settings}
        (self.directory / "it.yaml").write_text(json.dumps(document))

    def run(self, matrix, **settings):
        self.write(matrix, **settings)
        run(*self.command)
        return self.runs()

    def runs(self):
        return results.load(self.output).runs

    def scratches(self):
        return [Path(path) for path in json.loads((self.output / ".scratch").read_text())]


@pytest.fixture
def bench(scratch):
    return Bench(scratch)


def by_policy(runs):
    return {each.factors["policy"]: each.measures for each in runs}


def test_the_tiny_experiment(scratch):
    printed = run(BIN / "yolo-bench", "run", "tiny", cwd=scratch).stdout
    runs = results.load(scratch / "results/tiny").runs
    found, buffered = (
        by_policy(each for each in runs if each.factors["cache"] == cache)
        for cache in ("none", "writeback")
    )
    assert list(found) == ["plain", "prefetch-offset", "yolofs", "yolofs-unloaded", "floor"]
    assert list(buffered) == list(found)
    assert all(f"policy={policy} " in printed for policy in found)
    page = (scratch / "results/tiny/report.html").read_text()
    assert "Timeline of the run" in page
    assert "The recorded reads" in page
    assert "Not drawn" not in page

    read = found["yolofs"]["hit_bytes"]
    assert buffered["plain"]["disk_reads"] < found["plain"]["disk_reads"]
    assert read > 2 * 8 * MIB
    assert found["plain"]["disk_read_bytes"] >= 0.9 * read
    assert found["prefetch-offset"]["disk_read_bytes"] >= 0.9 * read
    assert found["yolofs"]["miss_bytes"] == 0
    assert found["yolofs"]["disk_read_bytes"] < read / 100
    assert found["floor"]["disk_reads"] == 0
    assert found["yolofs-unloaded"]["disk_read_bytes"] > read / 100
    for each in runs:
        times = [machine["ready_seconds"] for machine in each.machines]
        assert len(times) == 2
        assert 0 < min(times) <= max(times) == each.measures["ready_seconds"]
        assert all(0 <= each.measures[f"{kind}_utilisation"] < 1 for kind in ("io", "cpu"))
        files = scratch / "results/tiny" / each.directory
        assert '"reads": ' in (files / "machine-1.log").read_text()
        assert {row.path for row in text_reads(files / "recording-1.trace")} == {"1.raw"}
        timeline = load_timeline(files)
        assert timeline["disk_read_bytes"][-1] >= each.measures["disk_read_bytes"]
        if each.measures is found["yolofs"]:
            assert (timeline["hit_bytes"][-1], timeline["miss_bytes"][-1]) == (read, 0)
        if each.factors["policy"] == "plain":
            assert "hit_bytes" not in timeline
            assert sum(row.length for row in text_reads(files / "disk-reads.trace")) >= 0.9 * read


def test_the_ranges_that_missed_are_listed(bench):
    """The recording lacks the first two of the reads."""
    incomplete = (
        "import sys; from yolobench import __main__; from yolobench.machines import replay\n"
        "whole = replay.Replays._record; replay.Replays._record = lambda it: whole(it)[2:]\n"
        "sys.exit(__main__.main())"
    )
    bench.write(REPLAY | {"policy": "yolofs", "cache": "none"})
    run(*PYTHON, incomplete, *bench.command[1:])
    files = bench.output / bench.runs()[0].directory
    missed = [row[1:] for row in text_reads(files / "disk-reads.trace")]
    assert missed == [(0, READ_BYTES, "0.raw"), (28 * READ_BYTES, READ_BYTES, "0.raw")]
    assert load_timeline(files)["miss_bytes"][-1] == 2 * READ_BYTES
    page = (bench.output / "report.html").read_text()
    assert f"0.raw</td><td>{28 * READ_BYTES:,}</td><td>64 KiB</td>" in page


def test_other_work_is_counted_and_the_experiments_own_is_not_even_if_it_detaches():
    """In a PID namespace, where nothing else runs and a shell reaps the orphans.

    The load raises its limits, as stress-ng does.
    """
    script = """
import os, subprocess, time
from yolobench import other_work
burn = "read; while (( $(cut -d' ' -f14 /proc/$$/stat) < 20 )); do : {1..9999}; done; echo $$; read"
burn = "ulimit -Sx hard; " + burn
def start():
    return subprocess.Popen(["env", "-i", "setsid", "-f", "bash", "-c", burn], stdin=-1, stdout=-1)
other = start()
other_work.mark_descendants()
def seconds(child, ends=False):
    begin = time.monotonic()
    with other_work.measuring() as shares:
        os.write(child.stdin.fileno(), b"\\n")
        pid = int(child.stdout.readline())
        if ends:
            child.communicate()
            while os.path.exists(f"/proc/{pid}"):
                time.sleep(0.01)
    return shares["other_cpu_utilisation"] * os.cpu_count() * (time.monotonic() - begin)
# The shell itself may spend a tick on reaping.
print(seconds(other) > 0.1, seconds(start()) > 0, seconds(start(), ends=True) > 0.1)
"""
    namespace = ("unshare", "--pid", "--fork", "--mount-proc", "bash", "-c", '"$@"; exit', "init")
    assert run(*namespace, *PYTHON, script).stdout.split() == ["True", "False", "False"]


def test_a_commands_end_is_seen_without_polling_which_would_round_its_time_up(monkeypatch):
    naps = []
    monkeypatch.setattr(time, "sleep", naps.append)
    assert children.run("sh", "-c", "sleep 0.05; echo done") == "done\n"
    with pytest.raises(children.LabError, match="did not finish"):
        children.run("sleep", "infinity", timeout=0.01)
    assert naps == []


def test_an_interruption_while_a_command_starts_does_not_leave_it_running(monkeypatch):
    started, popen = [], subprocess.Popen

    def interrupted(*words, **options):
        started.append(popen(*words, **options))
        signal.raise_signal(signal.SIGINT)
        return started[0]

    monkeypatch.setattr(subprocess, "Popen", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            children.run("sleep", "60")
    finally:
        signal.signal(signal.SIGINT, before)
    assert started[0].returncode == -signal.SIGTERM


def test_distinct_images_share_no_block(scratch):
    original = write_seeded(scratch / "original", MIB)
    blocks = set()
    for mark in range(16):
        copy_ranges(original, scratch / "copy", data_ranges(original), mark)
        data = (scratch / "copy").read_bytes()
        assert (data == original.read_bytes()) == (mark == 0)
        blocks |= {data[start : start + BLOCK] for start in range(0, MIB, BLOCK)}
    assert len(blocks) == 16 * MIB // BLOCK


@pytest.mark.parametrize(
    "ending", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.full)], ids=str
)
def test_an_interrupted_experiment_resumes_and_leaves_nothing(bench, ending):
    (bench.directory / "real").mkdir()
    cases = [{"policy": "yolofs", "storage": "./real"}, {"policy": "one-first", "count": 3}]
    bench.write(REPLAY, cases=cases, repeats=500)
    with spawn(*bench.command) as process:
        assert any(line.startswith("[1/1000]") for line in process.stderr)
        scratches = bench.scratches()
        process.send_signal(ending)
        complaint = process.stderr.read()
    assert ("the same command resumes it" in complaint) == (ending == signal.SIGINT), complaint
    assert [path.exists() for path in scratches] == [ending == signal.SIGKILL] * 2

    before = bench.runs()
    repeats = before[-1].repeat + 2
    after = bench.run(REPLAY, cases=cases, repeats=repeats)
    assert after[: len(before)] == before
    assert sorted((each.repeat, each.factors["policy"]) for each in after) == [
        (repeat, policy) for repeat in range(repeats) for policy in ("one-first", "yolofs")
    ]
    assert not any(path.exists() for path in scratches)
    assert not list((bench.directory / "real").iterdir())
    assert by_policy(after)["yolofs"]["hit_bytes"] == BOOT_BYTES

    bench.write(REPLAY, cases=cases, measures="random")
    assert 'differs in "measures"' in one_line(run(*bench.command, check=False), 2)
    bench.write(REPLAY, cases=cases)
    os.utime(bench.directory / bench.images["own"]["disk"], (0, 0))
    assert 'differs in "images"' in one_line(run(*bench.command, check=False), 2)
    assert bench.runs() == after


def test_a_failing_case_stops_no_other_and_levels_can_be_added_later(bench):
    quick = REPLAY | {"storage": "instant"}
    with tmpfs(bench.directory / "memory") as memory:
        bench.write(quick, cases=[{"storage": str(memory)}, {}], repeats=2)
        result = run(*bench.command, check=False)
    assert result.returncode == 1
    assert result.stderr.count("the run would not be cold") == 1
    assert result.stderr.endswith(f"retries them: storage={memory}\n")
    assert "the run would not be cold" in (bench.output / "report.html").read_text()
    (failure,) = results.load(bench.output).failures
    assert "would not be cold" in (bench.output / failure.directory / "error.log").read_text()
    before = bench.runs()
    assert [each.factors["storage"] for each in before] == ["instant"] * 2

    after = bench.run(quick | {"count": [1, 2]})
    assert [each.factors["count"] for each in after] == [1, 1, 2]
    assert [each.measures for each in after[:2]] == [each.measures for each in before]
    assert results.load(bench.output).failures == []


def test_storage_that_cannot_be_cold_gives_no_figure(bench):
    with tmpfs(bench.directory / "memory") as memory:
        bench.write(REPLAY | {"storage": str(memory)})
        result = run(*bench.command, check=False)
        assert result.returncode == 1
        assert "the run would not be cold" in result.stderr
        assert not list(memory.iterdir())
    assert bench.runs() == []


@pytest.mark.parametrize(
    "policy", ["yolofs-unloaded", pytest.param("prefetch-offset", marks=pytest.mark.full)]
)
def test_a_run_that_the_page_cache_served_gives_no_figure(bench, policy):
    """The disk is not mounted anew, and all that lies on it is read first."""
    warm = (
        "import sys; from yolobench import __main__, storage; from lab import pages\n"
        "storage.EmulatedStorage.make_cold = lambda _, top: pages.read_tree(top)\n"
        "sys.exit(__main__.main())"
    )
    bench.write(REPLAY | {"policy": policy, "cache": "writeback"})
    results.save(results.Results("old", {}, {}, [results.Run({}, 0, {})]), bench.output)
    result = run(*PYTHON, warm, *bench.command[1:], "--restart", check=False)
    assert "the run was not cold" in result.stderr
    assert (result.returncode, bench.runs()) == (1, [])


def test_whiteouts_hide_files_of_the_image_and_no_others(scratch):
    (scratch / "outside").mkdir()
    (scratch / "outside/kept").touch()
    contents = [
        ["gone", "kept", "emptied/old"],
        [".wh.gone", "emptied/.wh..wh..opq", "emptied/new", "link/.wh.kept"],
    ]
    for number, names in enumerate(contents):
        with tarfile.open(scratch / f"{number}.tar", "w") as tar:
            for name in names:
                tar.addfile(tarfile.TarInfo(name))
            link = tarfile.TarInfo("link")
            link.type, link.linkname = tarfile.SYMTYPE, str(scratch / "outside")
            tar.addfile(link)
    root = scratch / "root"
    oci.unpack([scratch / "0.tar", scratch / "1.tar"], root)
    left = {
        os.path.relpath(f"{top}/{name}", root) for top, _, all_ in os.walk(root) for name in all_
    }
    assert left == {"kept", "emptied/new"}
    assert (scratch / "outside/kept").exists()


@pytest.mark.full
def test_the_peers_read_the_disk_as_they_should(bench):
    policies = ["plain", "one-first", "prefetch-time", "prefetch-first", "vmtouch", "yolofs-ssd"]
    found = by_policy(bench.run(REPLAY | {"count": 4, "storage": "cloud", "policy": policies}))
    assert found["plain"]["disk_read_bytes"] >= 4 * BOOT_BYTES
    for policy in policies[1:4]:
        assert BOOT_BYTES <= found[policy]["disk_read_bytes"] < 4 * BOOT_BYTES
    assert found["vmtouch"]["disk_reads"] == found["yolofs-ssd"]["disk_reads"] == 0
    assert found["vmtouch"]["memory_bytes"] >= BOOT_BYTES
    assert found["vmtouch"]["daemon_memory_bytes"] >= BOOT_BYTES
    assert found["yolofs-ssd"]["hit_bytes"] == 4 * BOOT_BYTES


def test_vmtouch_spares_the_disk_only_if_the_reader_uses_the_page_cache(bench):
    disk = {"storage": "instant", "storage_seek": 0.25, "storage_iops": 5000}
    direct, buffered = (
        each.measures
        for each in bench.run(REPLAY | disk | {"policy": "vmtouch", "cache": ["none", "writeback"]})
    )
    assert (direct["disk_read_bytes"], buffered["disk_read_bytes"]) == (BOOT_BYTES, 0)
    assert BOOT_BYTES <= buffered["memory_bytes"] < 16 * MIB


def test_the_mounts_page_cache_counts_for_no_more_than_a_memory_limit_leaves(bench):
    write_seeded(bench.directory / "my disk.raw", 96 * MIB)
    (bench.directory / "reads.txt").write_text("".join(f"{at * MIB} {MIB}\n" for at in range(96)))
    matrix = {"storage": "instant", "policy": "yolofs-ssd", "cache": "writeback"}
    free, limited = (
        each.measures["memory_bytes"] - each.measures["daemon_memory_bytes"]
        for each in bench.run(REPLAY | matrix | {"memory_limit": [0, "64M"]})
    )
    assert limited < 64 * MIB < free


@pytest.mark.full
def test_neighbours_run_and_their_load_is_measured(bench):
    cases = [
        {"busy": True},
        {"io_load": 60},
        {"cpu_load": 100},
        {"memory_load": "64M", "memory_limit": "256M", "network_load": 100},
    ]
    busy, writing, computing, rest = (each.measures for each in bench.run(REPLAY, cases=cases))
    assert busy["io_utilisation"] == 0.99
    assert rest["io_utilisation"] < writing["io_utilisation"] < 0.99
    assert writing["disk_write_bytes"] < MIB
    assert computing["cpu_utilisation"] > 0.5


@pytest.mark.full
@pytest.mark.parametrize("machine", ["qemu", "libvirt"])
def test_the_users_own_guest(bench, machine):
    guest = tiny_guest()
    disk = guest.install(bench.directory, "qcow2")
    files = {"disk": disk, "kernel": guest.kernel, "initrd": guest.initrd}
    bench.images["own"] = {key: str(path) for key, path in files.items()}
    bench.images["own"] |= {"append": guest.kernel_arguments, "ready": READY, "memory": "256M"}
    before = disk.read_bytes()
    cases = [{"policy": ["plain", "yolofs"]}, {"policy": "floor", "backing": "copy"}]
    found = by_policy(bench.run({"machine": machine, "image": "own"}, cases=cases))
    assert found["plain"]["disk_read_bytes"] > 8 * MIB
    assert found["yolofs"]["disk_read_bytes"] < MIB < found["yolofs"]["hit_bytes"]
    assert found["floor"]["disk_reads"] == 0
    assert found["plain"]["machine_memory_bytes"] > 32 * MIB
    assert disk.read_bytes() == before
    for each in bench.runs():
        assert READY in (bench.output / each.directory / "machine-0.log").read_text()
        assert text_reads(bench.output / each.directory / "recording-0.trace")[-1].seconds > 0


@pytest.mark.full
@pytest.mark.parametrize("machine", ENGINES)
def test_the_users_own_container_under_the_users_own_runtime(bench, machine):
    catalogue.container("minimal", {}, bench.directory).save(bench.directory / "saved.tar")
    bench.images["own"] = {"archive": "saved.tar", "ready": "is ready"}
    runtime, log = bench.directory / "my runtime", bench.directory / "calls"
    runtime.write_text(f'#!/bin/sh\necho "$@" >>{log}\nexec /usr/sbin/runc "$@"\n')
    runtime.chmod(0o755)
    served = ["yolofs", "yolofs-ssd"] + ["yolofs-fuse"] * (machine != "oci")
    matrix = {"machine": machine, "image": "own", "runtime": "./my runtime", "distinct": True}
    found = by_policy(bench.run(matrix | {"count": 2, "policy": ["plain", *served]}))

    with_sandboxes = 4 if machine == "cri" else 2
    unmeasured = 1 if machine == "oci" else 3  # the recording, and one for each layers=fuse
    starts = with_sandboxes * (unmeasured + 1 + len(served))
    assert log.read_text().split().count("create") == starts
    for policy in served:
        assert found[policy]["disk_read_bytes"] < found["plain"]["disk_read_bytes"] - 2 * MIB
        if policy == "yolofs" and machine != "oci":
            assert "hit_bytes" not in found[policy]
        else:
            assert found[policy]["miss_bytes"] < found[policy]["hit_bytes"] / 100
    for step in ("create", "start", "exec", "destroy"):
        assert found["yolofs"][f"{step}_seconds"] > 0
    plain = bench.output / bench.runs()[0].directory
    assert "is ready" in (plain / "machine-1.log").read_text()
    assert any(row.path.endswith("bin/bash") for row in text_reads(plain / "disk-reads.trace"))


@pytest.mark.full
def test_pinning_keeps_the_engines_programs_off_the_disk(bench):
    matrix = {"machine": "docker", "image": "minimal", "programs": "storage"}
    found = by_policy(bench.run(matrix | {"policy": ["yolofs", "yolofs-pinned"]}))
    assert found["yolofs-pinned"]["disk_read_bytes"] < 4 * MIB
    assert found["yolofs"]["disk_read_bytes"] > 16 * MIB


@pytest.mark.full
@pytest.mark.parametrize("machine", ["replay", "oci", "qemu", "nested"])
def test_measures_after_the_boot(bench, machine):
    measures = ["sequential", "random"] + ["small-files", "pgbench"] * (machine != "replay")
    image = "own" if machine == "replay" else "workloads"
    (bench.directory / "reads.txt").write_text(f"0 {BLOCK}\n{8 * MIB} {BLOCK}\n")
    matrix = {"machine": machine, "image": image, "storage": "cloud", "policy": "yolofs"}
    (only,) = bench.run(matrix, measures=measures)
    rates = {name: value for name, value in only.measures.items() if name.endswith("per_second")}
    assert len(rates) == (2 if machine == "replay" else 6)
    assert all(rates.values())
    # What is read must come from the disk, which cannot give more than this.
    assert rates["sequential_read_bytes_per_second"] < 130e6
    assert rates["random_reads_per_second"] < 3000


@pytest.mark.full
def test_a_guest_that_is_killed_for_memory_or_runs_out_of_time_says_so(bench):
    bench.images = {"own": {"disk": "my disk.raw", "ready": "never"}}
    bench.write(REPLAY, timeout=1)
    assert "did not reach 'never' in 1 s" in run(*bench.command, check=False).stderr
    bench.write({"image": "tiny", "memory_limit": "16M"})
    assert "raise memory_limit" in run(*bench.command, check=False).stderr


@pytest.mark.full
def test_a_guest_that_is_never_ready_leaves_its_whole_console_and_can_be_repaired(bench):
    guest = tiny_guest()
    files = {"disk": guest.disk, "kernel": guest.kernel, "initrd": guest.initrd}
    broken = {key: str(path) for key, path in files.items()} | {"ready": READY, "memory": "256M"}
    bench.images["guest"] = broken | {"append": "console=ttyS0 rdinit=/none panic=-1"}
    cases = [REPLAY, {"image": "guest"}]
    bench.write({"storage": "instant"}, cases=cases)
    result = run(*bench.command, check=False)
    (failure,) = results.load(bench.output).failures
    assert "Linux version" not in result.stderr
    assert "Linux version" in (bench.output / failure.directory / "error.log").read_text()

    bench.images["guest"]["append"] = guest.kernel_arguments
    assert len(bench.run({"storage": "instant"}, cases=cases)) == 2
    assert results.load(bench.output).failures == []


@pytest.mark.full
def test_containers_that_are_learnt_read_nothing_of_their_layers(bench):
    policies = ["plain", "vmtouch-whole", "yolofs-learnt", "yolofs-pulled", "yolofs-learning"]
    policies += ["yolofs-fuse", "yolofs", "floor"]
    cases = [{"policy": policies}, {"policy": ["plain", "yolofs-fuse"], "warm": True}]
    matrix = {"machine": "docker", "image": "minimal", "storage": "instant"}
    *cold, plain, fuse = bench.run(matrix, cases=cases)
    found = by_policy(cold)
    reads = {policy: measures["layer_reads"] for policy, measures in found.items()}
    assert min(reads["plain"], reads["yolofs-learning"]) > 20
    assert reads["vmtouch-whole"] < reads["plain"]
    assert Count(reads["yolofs-learnt"] + reads["yolofs-pulled"]) == 0
    assert Count(reads["yolofs-fuse"] + reads["yolofs"] + reads["floor"]) == 0
    assert Count(plain.measures["layer_reads"] + fuse.measures["layer_reads"]) == 0
    assert found["yolofs-learnt"]["boot_image_bytes"] > MIB
    assert found["yolofs-learning"]["boot_image_bytes"] == 0


@pytest.mark.full
def test_a_restored_guest_answers_from_the_boot_image_of_its_memory(bench):
    policies = ["plain", "prefetch-whole", "yolofs", "floor"]
    found = by_policy(bench.run({"machine": "restore", "image": "tiny", "policy": policies}))
    assert found["plain"]["disk_read_bytes"] > 8 * MIB
    assert found["prefetch-whole"]["disk_read_bytes"] > 32 * MIB
    assert found["yolofs"]["hit_bytes"] > 8 * MIB
    assert found["yolofs"]["disk_read_bytes"] < found["plain"]["disk_read_bytes"] / 4
    assert found["floor"]["disk_reads"] == 0


@pytest.mark.full
@pytest.mark.parametrize("machine", ["replay", "qemu"])
def test_the_peers_fetch_a_remote_disk_as_they_should(bench, machine):
    matrix = {"machine": machine, "image": "tiny", "latency": 20, "bandwidth": 100}
    peers = ["download", "download-compressed", "copy-on-read", "nbdkit"]
    found = by_policy(bench.run(matrix | {"storage": "instant", "policy": peers}))
    whole, compressed, *on_demand = (found[peer]["link_bytes"] for peer in peers)
    assert 0 < whole - tiny_guest().size < BLOCK
    assert MIB < compressed < whole / 4
    assert all(8 * MIB < each < whole for each in on_demand)
    assert all(found[peer]["memory_bytes"] > found[peer]["link_bytes"] / 2 for peer in peers)


@pytest.mark.full
@pytest.mark.parametrize("machine", ["replay", "qemu"])
def test_a_streamed_boot_is_served_from_the_image_that_came_over_the_link(bench, machine):
    matrix = {"machine": machine, "image": "tiny", "latency": 20, "bandwidth": 100}
    (only,) = bench.run(matrix | {"storage": "local", "policy": "yolofs-stream"})
    assert only.measures["hit_bytes"] > 8 * MIB
    assert only.measures["miss_bytes"] < only.measures["hit_bytes"] / 100
    assert only.measures["link_bytes"] > MIB
    assert only.measures["memory_bytes"] > only.measures["hit_bytes"]


@pytest.mark.full
def test_own_disks_are_learnt_and_served_from_the_start_of_the_host(bench):
    matrix = {"machine": "replay", "image": "tiny", "count": 2, "backing": "own"}
    matrix |= {"store": "storage", "policy": ["yolofs", "plain", "yolofs-unloaded"]}
    runs = bench.run(matrix, repeats=2)
    for found in (by_policy(runs[:3]), by_policy(runs[3:])):
        read = found["plain"]["disk_read_bytes"]
        assert read > 2 * 8 * MIB
        assert found["yolofs"]["hit_bytes"] > 0.95 * read
        assert found["yolofs"]["disk_read_bytes"] < read / 20
        assert found["yolofs-unloaded"]["disk_read_bytes"] < read


@pytest.mark.full
def test_the_page_cache_of_a_disk_that_was_written_counts_as_ram(bench):
    matrix = {"machine": "replay", "image": "debian", "backing": "own", "cache": "writeback"}
    (only,) = bench.run(matrix | {"storage": "instant", "policy": "yolofs"})
    cached = only.measures["memory_bytes"] - only.measures["daemon_memory_bytes"]
    assert 0.9 < cached / only.measures["boot_image_bytes"] < 1.5
