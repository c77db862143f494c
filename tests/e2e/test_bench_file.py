"""What an experiment's file means, and how a mistake in it is named."""

import pytest

from harness import one_line, run
from harness.namespace import BIN, CHECKOUT
from lab.process import LabError
from lab.replay import Read, parse_list
from lab.trace import Row, as_text, text_reads
from yolobench import UsageError
from yolobench.experiment import load
from yolobench.run import schedule

CLEAN = """\
repeats: 2
matrix:
  machine: replay
  image: tiny
  count: [1, 8]
  distinct: false
  memory_load: 1536M
  policy: [plain, prefetch-offset]
"""


@pytest.fixture
def parsed(tmp_path):
    def parse(text):
        path = tmp_path / "storm.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path)

    return parse


def test_a_matrix_is_a_product_in_which_each_policy_has_its_best_cache_mode(parsed):
    assert [(case.count, case.policy, case.cache) for case in parsed(CLEAN).cases] == [
        (1, "plain", "none"),
        (1, "prefetch-offset", "writeback"),
        (8, "plain", "none"),
        (8, "prefetch-offset", "writeback"),
    ]


def test_cases_override_the_matrix(parsed):
    cases = parsed("""
        matrix: {count: 2, policy: vmtouch}
        cases:
          - {machine: [docker, oci]}
          - {count: 3, cache: none}
          - {machine: docker}
    """).cases
    assert [(case.machine, case.image, case.count, case.cache) for case in cases] == [
        ("docker", "minimal", 2, "none"),
        ("oci", "minimal", 2, "none"),
        ("qemu", "debian", 3, "none"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", " \r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace("memory_load: 1536M", "Memory load: 1.5 GiB").replace("false", "no"),
        CLEAN.replace("1536M", "1.5Gi"),
        CLEAN.replace("1536M", "1.500G"),
        CLEAN.replace("1536M", "1610612736"),
        CLEAN.replace("image: tiny", "<<: {image: tiny, distinct: true}"),
        CLEAN.replace("[1, 8]", '["1", 08, 8.0]').replace("prefetch-", "prefetch_"),
    ],
)
def test_a_file_as_people_type_and_save_it_means_the_same(parsed, text):
    assert parsed(text) == parsed(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (b"\xff\x00\x01", "is not YAML text"),
        ("matrix:\n\tcount: 1", ":2: not YAML: it has a tab"),
        ("matrix: [", "not YAML"),
        ("repeats: 2", "matrix: it is missing"),
        ("matrix:\n  polcy: plain", ':2: matrix.polcy: unknown key; did you mean "policy"?'),
        ("matrix:\n  policy:\n  - plain\n  - yolof", ':4: matrix.policy: "yolof" is unknown'),
        ("matrix:\n  policy: plain, floor", "write several as [a, b]"),
        ("matrix:\n  count: 1\n  count: 2", ":3: matrix.count: it is given twice"),
        ("matrix: {count: 65}", 'matrix.count: "65" is not a whole number from 1 to 64'),
        ("matrix: {count: 17}", "matrix.count: only containers can be more than 16"),
        ("matrix: {machine: docker, policy: soci}", "soci pulls from a registry; use machine"),
        ("matrix: {machine: containerd, policy: pull}", "pull fetches the image over a link"),
        ("matrix: {machine: containerd, bandwidth: 9}", "use floor, pull, soci"),
        ("matrix: {machine: containerd, policy: nbdkit}", "nbdkit fetches a VM's disk"),
        ("matrix: {machine: containerd, policy: soci-fetched, storage: local}", "only an emulated"),
        ("matrix: {machine: cri, runtime: runsc}", "matrix.runtime: in a pod, runsc needs"),
        ("matrix: {machine: docker, driver: vfs, policy: yolofs}", "cannot record a start under"),
        ("matrix: {machine: docker, driver: btrfs, filesystem: xfs}", "driver needs btrfs"),
        ("matrix: {machine: docker, rootless: true}", "set it in a case for podman"),
        ("matrix: {machine: podman, rootless: true, policy: yolofs-fuse}", "that runs as root"),
        ("matrix: {machine: podman, rootless: true, container_cpu: 5}", "gets no cgroup"),
        ("measures: cpu\nmatrix: {machine: oci}", 'cpu needs the programs of "image: sysbench"'),
        ("measures: sqlite\nmatrix: {machine: oci, image: sqlite}", "read-only root"),
        ("matrix: {count: []}", "matrix.count: the list is empty"),
        ("matrix:\n  count:", "matrix.count: it has no value"),
        ("matrix: {memory_load: 1.0.0G}", "matrix.memory_load"),
        ("matrix: {memory_limit: 1.5}", 'matrix.memory_limit: "1.5" is not a size'),
        ("matrix: {memory_limit: 512}", "give a unit, as in 512M"),
        ("matrix: &a {<<: *a}", "it is merged into itself"),
        ("matrix: {policy: nbdkit}", "matrix.policy: nbdkit fetches the disk over a link"),
        ("matrix: {bandwidth: 100}", "the disk is behind a link; use floor"),
        ("matrix: {storage: local, filesystem: xfs}", "matrix.filesystem: a directory has"),
        ("images: {a: {disk: storm.yaml, ready: c}}\nmatrix: {machine: oci}", 'cannot start "a"'),
        ("images: {Tiny: {}}\nmatrix: {}", "images.Tiny: a built-in image has this name"),
        ("images: {a: {disk: storm.yaml, ready: c, memory: 2M}}\nmatrix: {}", "a.memory: 2 MiB"),
        ("matrix: {storage: ./absent}", "absent is not a directory"),
        ("matrix: {storage: local, storage_seek: 8}", "matrix.storage_seek: a directory has"),
        ("matrix: {storage_latency: 2s}", '"2s" is not a time in milliseconds'),
        ("matrix: {storage: instant, storage_latency: 2, busy: true}", "matrix.busy: only an"),
        ("matrix: {storage: local, busy: true}", "matrix.busy: only an emulated disk"),
        ("matrix: {machine: docker, image: tiny}", 'matrix.image: docker cannot start "tiny"'),
        ("cases:\n- {machine: oci, cache: writeback}", ":2: cases.cache: it does not apply"),
        ("measures: pgbench\nmatrix: {image: tiny}", ":1: measures: pgbench needs"),
        ("name: ../up\nmatrix: {}", ":1: name: it names a directory"),
        ("images: {a: {disk: b, ready: c}}\nmatrix: {}", "images.a.disk: there is no file"),
        ("images: {a: {disk: storm.yaml}}\nmatrix: {}", "images.a: give ready"),
        ("images: {a: {archive: storm.yaml, ready: c}}\nmatrix: {}", "with docker save"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_key(parsed, text, message):
    with pytest.raises(UsageError) as caught:
        parsed(text)
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("reads", ["8192 512\n0 512\n", "0 12288\n512 512\n"])
def test_reads_of_another_disk_are_a_mistake_in_the_file(parsed, tmp_path, reads):
    (tmp_path / "disk").write_bytes(bytes(8192))
    (tmp_path / "list").write_text(reads)
    with pytest.raises(UsageError, match=r":1: images\.a\.reads: it reads at byte 8192"):
        parsed("images: {a: {disk: disk, reads: list}}\nmatrix: {}")


def test_nothing_runs_after_a_mistake(tmp_path):
    (tmp_path / "storm.yaml").write_text(CLEAN + "  cache: nome\n")
    result = run(BIN / "yolo-bench", "run", "storm.yaml", cwd=tmp_path, check=False)
    assert 'storm.yaml:9: matrix.cache: "nome" is unknown' in one_line(result, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["storm.yaml"]


def test_the_users_own_images_are_the_default_and_a_dry_run_shows_every_factor(tmp_path):
    (tmp_path / "disk").write_bytes(bytes(8192))
    (tmp_path / "it.yaml").write_text(
        "images: {web: {disk: disk, ready: up}}\nmatrix: {count: [1, 2], policy: floor}"
    )
    command = [BIN / "yolo-bench", "run", tmp_path / "it.yaml", "--dry-run"]
    fixed, *cases = run(
        *command, "--set=policy=plain,vmtouch", "--only=count=2"
    ).stdout.splitlines()
    assert {"machine=qemu", "image=web", "count=2", "storage=hdd"} <= set(fixed.split())
    assert cases == ["policy=plain cache=none", "policy=vmtouch cache=writeback", "2 cases, 6 runs"]
    assert run(*command, "--only=count=2").stdout.endswith("1 case, 3 runs\n")
    assert "--set policy: nbdkit" in one_line(run(*command, "--set=policy=nbdkit", check=False), 2)


def test_own_images_are_the_default_of_each_case(parsed, tmp_path):
    (tmp_path / "disk").write_bytes(bytes(8192))
    cases = parsed("images: {web: {disk: disk, ready: up}}\ncases: [{image: debian}, {}]").cases
    assert [case.image for case in cases] == ["debian", "web"]


def test_a_size_is_shown_as_the_file_would_hold_it(parsed):
    experiment = parsed("matrix: {memory_limit: [0, 2G]}")
    assert list(map(experiment.title, experiment.cases)) == ["memory_limit=0", "memory_limit=2048M"]


def test_the_version_is_that_of_yolofs():
    _, version = run(BIN / "yoloctl", "--version").stdout.split()
    assert run(BIN / "yolo-bench", "--version").stdout == f"yolo-bench {version}\n"


def test_repeats_are_interleaved():
    assert "".join(case for case, _ in schedule("abc", 3)) == "abccbaabc"


def test_a_list_of_reads_may_be_a_trace_or_come_from_a_spreadsheet(tmp_path):
    path = tmp_path / "reads"
    for text in (
        "4096 8192\n1000 1\n",
        '\ufeffOffset;Size\r\n"4096";8192\r\n;\r\n1000;1 # a probe',
        "4096\t8192\ta.raw\n512\t512\ta.raw\n0\t0\tseed.iso\n",
        "4096\t8192\t2024 base.raw\n512\t512\t2024 base.raw\n",
        "0.000\t4096\t8192\t7\n-\t512\t512\t7\n",
        "0\t4096\t8192\ta.raw\n0.5\t512\t512\ta.raw\n",
    ):
        path.write_text(text)
        assert parse_list(path) == [Read(4096, 8192), Read(512, 512)]
    path.write_text("0 512\n0 512\n")
    assert parse_list(path) == [Read(0, 512)] * 2
    path.write_text("4096\t8192\t7\t# a name of digits\n")
    assert parse_list(path) == [Read(4096, 8192)]
    ambiguous = ("4,096 512", "4 096 512", "4.096\t1\t512", "1\t1048576\t4096")
    for row in (*ambiguous, "4096", "#N/A,512", "#REF!"):
        path.write_text(f"0 512\n{row}")
        with pytest.raises(LabError, match="reads: line 2: "):
            parse_list(path)
    path.write_text("0\t512\ta.raw\n0\t512\tb.raw\n")
    with pytest.raises(LabError, match=r'both "a\.raw" and "b\.raw"'):
        parse_list(path)


def test_a_trace_that_is_written_for_any_path_is_read_back(tmp_path):
    rows = [Row(1.5, 7, 9, ' a\t"b", #c\\ é\udcff\n'), Row(None, 0, 1, "7")]
    (tmp_path / "trace").write_text(as_text(rows))
    assert text_reads(tmp_path / "trace") == rows


def test_the_shipped_experiments_are_sound_and_in_the_manual():
    manual = (CHECKOUT / "docs/experiments.md").read_text()
    experiments = [load(path) for path in (CHECKOUT / "configs/experiments").iterdir()]
    assert len(experiments) > 7
    for experiment in experiments:
        assert len(experiment.cases) > 1
        assert f"| `{experiment.name}` |" in manual
