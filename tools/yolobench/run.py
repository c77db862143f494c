"""yolo-bench run: takes an experiment's runs in turn, and saves the results after each."""

import argparse
import fcntl
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lab.console import stop_on_signals, was_interrupted
from lab.process import CHECKOUT, LabError

from . import UsageError, other_work, results, run_files
from .cache_modes import CACHE, has_cache_mode
from .factors import FACTORS, Case, all_levels, complete, number, parse_levels, unknown
from .host import describe_machine
from .results import Failure, Results
from .units import RAM

if TYPE_CHECKING:
    from .experiment import Experiment

SHIPPED = CHECKOUT / "configs/experiments"

# A change to these leaves the runs so far comparable with those to come.
MAY_CHANGE = ("description", "repeats", "timeout", "matrix", "cases")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shipped = ", ".join(sorted(path.stem for path in SHIPPED.glob("*.yaml")))
    add = parser.add_argument
    add("experiment", metavar="EXPERIMENT", help=f"a YAML file, or one of: {shipped}")
    add("-o", "--output", type=Path, metavar="DIRECTORY", help="default: results/NAME")
    add("--repeats", metavar="N", help="in place of the file's number")
    add(
        "--only",
        action="append",
        default=[],
        metavar="FACTOR=LEVEL,...",
        help="run only the cases with one of these levels; may be repeated",
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="FACTOR=LEVEL,...",
        help="give a factor these levels in every case; may be repeated",
    )
    add("--restart", action="store_true", help="discard the runs so far instead of resuming")
    add("--dry-run", action="store_true", help="check the file, and list its cases")


def _file(word: str) -> Path:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    if os.path.exists(word) and not (os.path.isdir(word) and word in shipped):
        return Path(word)
    if word not in shipped:
        hint = "" if "/" in word or not shipped else f"; {unknown(Path(word).stem, shipped)}"
        raise UsageError(f"there is no file {word}{hint}")
    return shipped[word]


def _chosen(cases: Sequence[Case], conditions: Sequence[str]) -> list[Case]:
    for condition in conditions:
        name, levels = parse_levels("--only", condition)
        if not (cases := [case for case in cases if getattr(case, name) in levels]):
            raise UsageError(f"--only {condition} leaves no case; --dry-run lists them")
    return list(cases)


def schedule(cases: Sequence[Case], repeats: int) -> list[tuple[Case, int]]:
    """Every case once in each round, and every other round backwards, so drift favours none."""
    return [
        (case, repeat)
        for repeat in range(repeats)
        for case in (reversed(cases) if repeat % 2 else cases)
    ]


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LabError(f"an experiment is running in {directory}; give --output") from None
        yield
    finally:
        os.close(descriptor)


def _so_far(experiment: "Experiment", directory: Path, *, restart: bool) -> Results:
    fresh = Results(experiment.name, experiment.settings, describe_machine())
    if restart or not (directory / results.JSON_NAME).exists():
        return fresh
    saved = results.load(directory)
    if not saved.runs:
        return fresh
    # An image may be added, dropped or repaired, but one that has runs must stay as it is.
    used = {run.factors.get("image") for run in saved.runs}
    before = {name: it for name, it in saved.experiment.pop("images", {}).items() if name in used}
    now = fresh.experiment.get("images", {})
    if before or now:
        saved.experiment["images"] = now | before
        fresh.experiment = fresh.experiment | {"images": before | now}
    for old, new, may_change, what in (
        (saved.experiment, fresh.experiment, MAY_CHANGE, "an experiment"),
        (saved.machine, fresh.machine, ("date", "memory_bytes"), "a machine"),
    ):
        for key in {**old, **new}:
            if key not in may_change and old.get(key) != new.get(key):
                raise UsageError(
                    f'{directory} holds the results of {what} that differs in "{key}"; '
                    "give another --output, or --restart to discard them"
                )
    return replace(fresh, machine=saved.machine, runs=saved.runs, failures=saved.failures)


def _with_the_same_factors(experiment: "Experiment", found: Results) -> "Experiment":
    """Earlier runs get the defaults of the factors that are new, and the other way round."""
    wanted = {*results.names(run.factors for run in found.runs), *experiment.named}
    if any(has_cache_mode(case.machine) for case in experiment.cases):
        wanted.add(CACHE)
    named = [name for name in FACTORS if name in wanted]
    for run in found.runs:
        levels = all_levels(run.factors)
        run.factors = {name: levels[name] for name in named}
    return replace(experiment, named=named)


def _title(experiment: "Experiment", case: Case) -> str:
    """The default, cache=none, would suggest that a container bypasses the page cache."""
    title = experiment.title(case)
    return title if has_cache_mode(case.machine) else title.replace(f" {CACHE}={case.cache}", "")


def _told(error: LabError) -> str:
    """With all that the failed command printed, of which the message has only the end."""
    return f"{error}\n" + f"\nThe whole output:\n{error.output}" * bool(error.output)


def _take_runs(
    experiment: "Experiment", due: list[tuple[Case, int]], found: Results, directory: Path
) -> list[str]:
    """Returns the cases that failed. Their other repeats are left out."""
    from tqdm import tqdm

    from .laboratory import Laboratory
    from .trial import trial

    failed: list[Case] = []
    with ExitStack() as stack:
        laboratory = Laboratory(experiment, directory.resolve() / ".scratch", stack)
        laboratory.install([case for case, _ in due])
        done = len(found.runs)
        bar = stack.enter_context(
            tqdm(total=done + len(due), initial=done, unit="run", smoothing=0, disable=None)
        )
        for case, repeat in due:
            if was_interrupted():
                raise KeyboardInterrupt
            if case in failed:
                continue
            title = f"{_title(experiment, case)}, repeat {repeat + 1}"
            bar.set_postfix_str(title)
            name = run_files.directory_name(case, repeat)
            run_files.make_empty(directory / name)
            found.failures = [each for each in found.failures if each.directory != name]
            try:
                run = trial(laboratory.workload(case), case, repeat, directory / name)
            except LabError as error:
                if was_interrupted():
                    raise
                failed.append(case)
                found.failures.append(Failure(experiment.factors(case), str(error), name))
                run_files.save_log(directory / name / run_files.ERROR, _told(error))
                results.save(found, directory)
                bar.write(f"yolo-bench: {title}: {error}", sys.stderr)
                bar.write(f"  Its logs are in {directory / name}", sys.stderr)
                continue
            found.runs.append(replace(run, directory=name))
            results.save(found, directory)
            outcome = f"ready in {run.measures['ready_seconds']:.3f} s"
            if share := other_work.busy_share(run.measures):
                outcome += f", but other work took {share:.0%} of the processors"
            bar.write(f"[{len(found.runs)}/{done + len(due)}] {title}: {outcome}", sys.stderr)
            bar.update()
    return [_title(experiment, case) for case in failed]


def _print_summary(experiment: "Experiment", found: Results) -> None:
    cells = results.cells(found.runs)
    cases = [complete(cell.factors) for cell in cells]
    with_earlier_cases = replace(experiment, cases=[*experiment.cases, *cases])
    titles = [_title(with_earlier_cases, case) for case in cases]
    heading = "seconds to ready"
    width = max(map(len, [heading, *titles]))
    print(f"{heading:{width}}{'median':>10}{'least':>10}{'most':>10}{'runs':>6}{'RAM':>11}")
    for title, cell in zip(titles, cells, strict=True):
        ready, ram = cell.summaries()["ready_seconds"], cell.summaries().get(RAM.name)
        figures = "".join(f"{each:10.3f}" for each in (ready.median, ready.minimum, ready.maximum))
        print(f"{title:{width}}{figures}{ready.runs:6}{RAM.show(ram.median) if ram else '-':>11}")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def main(options: argparse.Namespace) -> int:
    # These are not needed for --help, which shell completion calls.
    from .experiment import MOST_REPEATS, load
    from .laboratory import check_installed, enter_namespace

    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    experiment = load(_file(options.experiment), options.set)
    if options.repeats is not None:
        try:
            repeats = number(1, MOST_REPEATS)(options.repeats)
        except ValueError as error:
            raise UsageError(f"--repeats: {error}") from None
        experiment = replace(experiment, settings=experiment.settings | {"repeats": repeats})
    cases = _chosen(experiment.cases, options.only)
    runs = schedule(cases, experiment.repeats)
    if options.dry_run:
        print(*experiment.describe(cases), sep="\n")
        print(f"{_counted(len(cases), 'case')}, {_counted(len(runs), 'run')}")
        return 0

    check_installed(experiment, cases)
    enter_namespace()
    from .report import write_report

    stop_on_signals()
    other_work.mark_descendants()
    directory = options.output or Path("results", experiment.name)
    with _locked(directory):
        found = _so_far(experiment, directory, restart=options.restart)
        experiment = _with_the_same_factors(experiment, found)
        found.failures = [f for f in found.failures if complete(f.factors) in experiment.cases]
        if options.restart:
            # Or an interruption before the first run would leave the old runs to be resumed.
            results.save(found, directory)
            run_files.remove_all(directory)
            write_report(found, directory)
        taken = [(run.factors, run.repeat) for run in found.runs]
        due = [run for run in runs if (experiment.factors(run[0]), run[1]) not in taken]
        if taken:
            print(f"Resuming: {len(taken)} runs are done, {len(due)} to go", file=sys.stderr)
        try:
            failed = _take_runs(experiment, due, found, directory) if due else []
        except BaseException:
            if not was_interrupted():
                raise
            how = "the same command resumes it" + (", without --restart" if options.restart else "")
            raise LabError(f"interrupted after {len(found.runs)} runs; {how}") from None
        if found.runs:
            _print_summary(experiment, found)
        if found.runs or found.failures:
            results.save(found, directory)
            print(f"The report is {write_report(found, directory)}")
    if failed:
        raise LabError(f"these cases failed; the same command retries them: {'; '.join(failed)}")
    return 0
