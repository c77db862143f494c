"""yolo-bench's files, report, plots and model, on results whose truth is known."""

import base64
import csv
import json
import math
import re
from xml.etree import ElementTree

import pytest

from harness import MIB, one_line, run
from harness.images import build
from harness.namespace import BIN
from lab.trace import Row
from yolobench import UsageError, timeline
from yolobench.cache_modes import with_cache_modes
from yolobench.comparison import draw
from yolobench.host import describe_machine
from yolobench.matrix import Matrix, combine, select
from yolobench.report import write_report
from yolobench.results import Failure, Results, Run, load, save
from yolobench.units import Measure

BENCH = BIN / "yolo-bench"
SECONDS = {"yolofs": [2, 3, 4, 1, 5], "floor": [1.5], "plain": [30, 10, 20, 90, 40]}


def storm(counts=(1,)):
    runs = [
        Run(
            {"policy": policy, "count": count, "storage": "hdd"},
            repeat,
            {"ready_seconds": seconds * count, "disk_read_bytes": 3 * MIB * seconds},
            [{"ready_seconds": seconds * (index + 1)} for index in range(count)],
        )
        for count in counts
        for policy, times in SECONDS.items()
        for repeat, seconds in enumerate(times)
    ]
    return Results(
        "storm", {"matrix": {"policy": ["plain", "yolofs", "floor"]}}, {"cores": 2}, runs
    )


def saved(results, directory):
    save(results, directory)
    return directory


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def table(page):
    first = re.search("<table>.*?</table>", page)[0]
    return [
        [re.sub("<.*?>", "", cell) for cell in re.findall("<t[dh][ >].*?</t[dh]>", row)]
        for row in re.findall("<tr.*?</tr>", first)
    ]


def test_saved_results_have_medians_spread_and_the_machine(scratch):
    results = storm(counts=[2])
    results.machine = describe_machine()
    assert load(saved(results, scratch)) == results
    plain = [row for row in rows(scratch / "summary.csv") if row["policy"] == "plain"]
    assert list(plain[0].values())[3:] == ["ready_seconds", "5", "60", "40", "80", "20", "180"]
    summary = json.loads((scratch / "results.json").read_text())["summary"]
    assert summary[2]["measures"]["ready_seconds"]["median"] == 60
    assert (len(rows(scratch / "runs.csv")), len(rows(scratch / "machines.csv"))) == (11, 22)
    host = {row["property"]: row["value"] for row in rows(scratch / "host.csv")}
    assert run("uname", "-r").stdout.strip() in host["kernel"]


def test_the_report_compares_policies_and_needs_no_other_file(scratch):
    run(BENCH, "report", saved(storm(), scratch))
    page = (scratch / "report.html").read_text()
    assert [row[:5] for row in table(page)] == [
        ["policy", "cache", "median", "speed-up over plain", "relative to floor"],
        ["plain", "none", "30 s", "", "20&times;"],
        ["yolofs", "none", "3 s", "10&times;", "2&times;"],
        ["floor", "none", "1.50 s", "20&times;", ""],
    ]
    assert not re.findall(r'(?:src|href)=(?!"data:|#)|url\(|<script', page)
    times, reads = map(base64.b64decode, re.findall('base64,(.*?)"', page))
    assert {"plain", "30 s", "3 s", "cache: none (bypasses the page cache)"} <= set(texts(times))
    assert {"90 MiB", "9 MiB"} <= set(texts(reads))


def peers(**given):
    runs = [
        Run({"machine": "replay", "policy": name, **given}, 0, measures)
        for name, measures in [
            ("plain", {"ready_seconds": 8, "memory_bytes": 0}),
            ("vmtouch", {"ready_seconds": 2, "memory_bytes": 64 * MIB}),
        ]
    ]
    return Results("peers", {}, {}, runs)


def test_a_ratio_across_cache_modes_says_so_although_the_experiment_named_none(scratch):
    page = write_report(peers(), scratch).read_text()
    assert [row[:5] for row in table(page)[1:]] == [
        ["plain", "none", "8 s", "0", ""],
        ["vmtouch", "writeback", "2 s", "64 MiB", "4&times; against cache: none"],
    ]
    shown = set(texts(base64.b64decode(re.search('base64,(.*?)"', page)[1])))
    assert {"plain (cache: none)", "vmtouch (cache: writeback)", "RAM", "64 MiB"} <= shown
    assert "<dt>storage</dt><dd>hdd</dd>" in page
    assert "accelerator" not in page
    assert "disk is emulated" in page
    assert "plain reads past" in page
    assert "cannot help" not in page


def test_a_policy_is_compared_with_plain_in_its_own_cache_mode(scratch):
    results = peers(cache="none")
    results.runs += peers(cache="writeback").runs
    results.runs[2].measures["ready_seconds"] = 6
    page = write_report(results, scratch).read_text()
    assert [row[4] for row in table(page)] == [
        "speed-up over plain",
        "",
        "4&times;",
        "",
        "3&times;",
    ]
    assert "cannot help" in page


def test_a_container_is_given_no_cache_mode():
    runs = with_cache_modes(peers(machine="docker", cache="none")).runs
    assert [list(each.factors) for each in runs] == [["machine", "policy"]] * 2


def test_a_curve_names_its_policys_ram():
    runs = [each for count in (1, 2, 4) for each in peers(count=count).runs]
    runs[-1].measures["memory_bytes"] *= 4
    results = with_cache_modes(Results("peers", {}, {}, runs))
    (axes,) = draw(Matrix.of(results), Measure("ready_seconds")).axes
    assert [text.get_text() for text in axes.get_legend().texts] == [
        "plain (cache: none), RAM 0",
        "vmtouch (cache: writeback), RAM 256 MiB",
    ]


def test_bars_and_curves_are_the_medians():
    (axes,) = draw(Matrix.of(storm()), Measure("ready_seconds")).axes
    assert [bar.get_width() for bar in axes.patches] == [30, 3, 1.5]
    (axes,) = draw(Matrix.of(storm(counts=[16, 1, 4])), Measure("ready_seconds")).axes
    assert axes.lines[1].get_xydata().tolist() == [[1, 3], [4, 12], [16, 48]]
    assert [text.get_text() for text in axes.get_legend().texts] == ["plain", "yolofs", "floor"]


def test_a_name_stays_text_everywhere(scratch):
    name = '=1+1,"<script>$\\x$ & \x01 é'
    runs = [Run({"image": level}, 0, {"ready_seconds": 1.0}) for level in (name, "other")]
    results = Results(name, {"description": name}, {name: name}, runs)
    page = write_report(results, saved(results, scratch)).read_text()
    assert rows(scratch / "runs.csv")[0]["image"] == f"'{name}"
    assert "<script" not in page
    picture = base64.b64decode(re.search('base64,(.*?)"', page)[1])
    assert f"image: {name}".replace("\x01", "\ufffd") in texts(picture)


def test_an_interrupted_experiment_has_a_report(scratch):
    results = storm(counts=[1, 2, 4])
    results.runs = results.runs[4:-9]
    results.runs[0].measures = {"ready_seconds": math.nan}
    assert len(table(write_report(load(saved(results, scratch)), scratch).read_text())) == 7
    results.runs = []
    assert "No run has finished" in write_report(results, scratch).read_text()


def test_the_report_warns_of_other_work_and_not_of_the_experiments_own_load(scratch):
    results = peers()
    results.runs[0].measures |= {"cpu_utilisation": 0.9, "other_cpu_utilisation": 0.02}
    assert "was busy" not in write_report(results, scratch).read_text()
    results.runs[1].measures |= {"other_cpu_utilisation": 0.08, "steal_utilisation": 0.07}
    page = write_report(results, scratch).read_text()
    assert "The host was busy in 1 of 2 runs" in page
    assert re.findall("<li><b>(.*?)</b>.*?up to (.*?)<", page) == [("vmtouch", "15%")]


def test_results_without_their_runs_files_have_a_report(scratch):
    """As they were saved before runs had files, or when these have been deleted or damaged."""
    results = storm()
    results.runs[5].directory, results.runs[6].directory = "deleted", "damaged"
    document = json.loads((saved(results, scratch) / "results.json").read_text())
    del document["failures"], document["runs"][0]["directory"]
    (scratch / "results.json").write_text(json.dumps(document))
    (scratch / "damaged").mkdir()
    (scratch / "damaged/timeline.csv").write_text("seconds,disk_reads\n0,0\n1")
    page = write_report(load(scratch), scratch).read_text()
    assert len(table(page)) == 4
    assert "timeline.csv is damaged" in page


def test_a_timeline_shows_the_rate_between_its_samples():
    totals = {"disk_read_bytes": [0, 4 * MIB, 5 * MIB], "disk_write_bytes": [0, 0, 0]}
    (axes,) = timeline.draw_activity({"seconds": [0, 0.5, 1], **totals}, [], []).axes
    assert axes.patches[0].get_data().values.tolist() == [8 * MIB, 2 * MIB]


def test_where_takes_a_factor_that_was_left_at_its_default():
    assert select(storm(), ["cache=none", "machine=qemu"]).runs == storm().runs
    with pytest.raises(UsageError, match="the levels of cache are none"):
        select(storm(), ["cache=writeback"])


def test_where_takes_levels_as_an_experiments_file_does_and_applies_to_failures():
    results = storm()
    results.runs[0].factors["memory_limit"] = 2048
    results.failures = [Failure({"memory_limit": limit}, "killed", "") for limit in (2048, 64)]
    for size in ("2048", "2048M", "2Gi"):
        chosen = select(results, [f"memory_limit={size}", "busy=no"])
        assert (chosen.runs, chosen.failures) == (results.runs[:1], results.failures[:1])


@pytest.mark.parametrize(("disk", "told_apart"), [("a.raw", False), ("b.raw", True)])
def test_different_images_of_one_name_are_not_compared(disk, told_apart):
    parts = {"one": storm(), "two": storm([2])}
    parts["one"].experiment["images"] = {"web": {"disk": "a.raw"}}
    parts["two"].experiment["images"] = {"web": {"disk": disk}}
    assert ("results" in combine(parts).runs[0].factors) == told_apart


def test_several_directories_make_one_report(scratch):
    one, again = (saved(storm(), scratch / name) for name in ("one", "again"))
    assert combine({"one": load(one), "two": storm([2])}).runs == storm([1, 2]).runs

    run(BENCH, "report", one, again, "-o", scratch / "all.html")
    heading, *lines = table((scratch / "all.html").read_text())
    assert heading[0] == "results"
    assert [line[0] for line in lines] == [str(one)] * 3 + [str(again)] * 3


def test_one_plot_is_a_small_file_of_the_chosen_runs(scratch):
    results, picture = saved(storm(counts=[1, 2, 4]), scratch), scratch / "plot.svg"
    where = ["--where", "count=4", "--where", "policy=plain, yolofs"]
    run(BENCH, "report", results, *where, "--plot", picture, "--title", "Four at once")
    shown = set(texts(picture.read_text()))
    assert {"Four at once", "120 s", "12 s"} <= shown
    assert "floor" not in shown
    assert picture.stat().st_size < 10_000


@pytest.mark.parametrize(
    ("words", "code", "phrase"),
    [
        ("", 2, "give a command"),
        ("frob", 2, "unknown command"),
        ("report", 2, "RESULTS"),
        ("report nowhere", 1, "there is no nowhere/results.json"),
        ("report runs.csv", 1, "does not hold results"),
        ("report . --where polcy=plain", 2, "one of policy, count, storage"),
        ("report . --where policy=fast", 2, "the levels of policy are yolofs, floor, plain"),
        ("report . --plot a.svg --measure speed", 2, "these runs have ready_seconds"),
        ("report . --plot a.txt", 2, "does not end in .svg"),
        ("report . -o results.json", 2, "name a .html file"),
        ("plot runs.csv", 1, "is not a boot image"),
        ("fit .", 2, "--where policy=plain"),
        ("fit . --where policy=plain", 1, "no io_utilisation"),
        ("predict results.json", 1, "is not a model"),
        ("predict --alpha 1", 2, "both --alpha and --beta"),
        ("predict --alpha 1 --beta 1 --io 60", 2, "0.6 or 60%"),
    ],
)
def test_a_mistake_gets_one_line(scratch, words, code, phrase):
    result = run(BENCH, *words.split(), cwd=saved(storm(), scratch), check=False)
    assert phrase in one_line(result, code)


def contention(loads, seconds):
    runs = [
        Run(
            {"load": level},
            repeat,
            {"io_utilisation": io, "cpu_utilisation": cpu, "ready_seconds": seconds(io, cpu)},
        )
        for level, (io, cpu) in enumerate(loads)
        for repeat in range(2)
    ]
    return Results("contention", {}, {}, runs)


def by_the_model(io, cpu):
    return 2 * math.exp(io) / (1 - io) + 7 / (1 - cpu) if io < 1 else 500


def test_fit_finds_the_constants_and_predict_uses_them(scratch):
    loads = [(0, 0), (0.5, 0), (0.8, 0.1), (0.1, 0.6), (1, 0)]
    save(contention(loads, by_the_model), scratch)
    run(BENCH, "fit", ".", "-o", "model.json", "--plot", "fit.svg", cwd=scratch)
    model = json.loads((scratch / "model.json").read_text())
    assert (model["alpha"], model["beta"]) == pytest.approx((2, 7))
    assert (model["runs"], model["runs_left_out"]) == (8, 2)
    assert model["held_out_error"]["worst"] == pytest.approx(0, abs=1e-9)
    assert "predicted, held out" in texts((scratch / "fit.svg").read_text())

    inside = run(
        BENCH, "predict", "model.json", "--io", "30%", "--cpu", ".5", "--json", cwd=scratch
    )
    assert json.loads(inside.stdout)["seconds"] == pytest.approx(by_the_model(0.3, 0.5))
    assert not inside.stderr
    assert "outside" in run(BENCH, "predict", "model.json", "--io", "0.9", cwd=scratch).stderr


def test_a_held_out_run_has_no_part_in_its_own_prediction(scratch):
    """The others follow the model exactly, so it predicts a quarter of the odd one's time."""
    loads = [(0, 0), (0.5, 0), (0.8, 0.1), (0.1, 0.6), (0.3, 0.3)]
    odd = contention(loads, lambda io, cpu: by_the_model(io, cpu) * (4 if io == 0.3 else 1))
    model = json.loads(run(BENCH, "fit", saved(odd, scratch), "--json").stdout)
    assert model["held_out_error"]["worst"] == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("loads", "phrase"),
    [([(0, 0), (0.5, 0), (1, 0)], "there are 2"), ([(0.1, 0.5)] * 3, "vary too little")],
)
def test_fit_refuses_runs_that_cannot_decide_it(scratch, loads, phrase):
    save(contention(loads, by_the_model), scratch)
    assert phrase in one_line(run(BENCH, "fit", scratch, check=False), 1)


def test_fit_does_not_mix_two_kinds_of_boot(scratch):
    results = contention([(0, 0), (0.5, 0), (0.8, 0.1), (0.1, 0.6)], by_the_model)
    for each in results.runs:
        each.factors["overlay"] = ["local", "storage"][each.repeat]
    refusal = run(BENCH, "fit", saved(results, scratch), check=False)
    assert "--where overlay=local" in one_line(refusal, 2)


def test_an_image_without_times_is_plotted_against_order(scratch, source, base):
    base.rename(source / "a, b.raw")
    build(source, scratch / "boot.yolo", (256, 256, "a, b.raw"), (0, 256, "a, b.raw"))
    run(BENCH, "plot", "boot.yolo", cwd=scratch)
    shown = texts((scratch / "boot.svg").read_text())
    assert "2 MiB of a, b.raw" in shown
    assert "order of first read (this recording holds no times)" in shown


def test_a_read_is_drawn_at_its_time_and_offset():
    reads = [Row(0, 0, MIB, "a"), Row(4, 60 * MIB, 40 * MIB, "a")]
    timed, untimed, total, _ = timeline.draw([*reads, Row(None, MIB, MIB, "a")], "").axes
    strokes = [(x, round(y / MIB)) for x, y in timed.lines[0].get_xydata() if not math.isnan(x)]
    assert strokes == [(0, 0), (0, 1), (4, 60), (4, 100)]
    assert round(untimed.lines[0].get_ydata()[0] / MIB) == 1
    assert total.lines[0].get_xydata()[-1].tolist() == [4, 41 * MIB]
