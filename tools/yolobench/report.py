"""yolo-bench report: the HTML page of an experiment's results, or one plot of it."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from . import UsageError, files
from .cache_modes import with_cache_modes
from .matrix import Matrix, add_where, combine, select
from .results import Failure, Results, Run, load, names
from .units import Measure

REPORT_NAME = "report.html"

T = TypeVar("T", Run, Failure)


def _located(results: Results, directory: Path) -> Results:
    """With paths to the runs' files that start here, not at the results."""

    def located(each: T) -> T:
        return replace(each, directory=each.directory and str(directory / each.directory))

    runs, failures = list(map(located, results.runs)), list(map(located, results.failures))
    return replace(results, runs=runs, failures=failures)


def _directory(results: Path) -> Path:
    return results if results.is_dir() else results.parent


def write_report(results: Results, directory: Path) -> Path:
    return _write_page(_located(results, directory), directory / REPORT_NAME)


def _write_page(results: Results, path: Path) -> Path:
    from .page import render

    files.replace(path, render(results, path.parent))
    return path


def _write_plot(results: Results, name: str, title: str | None, path: Path) -> Path:
    known = names(run.measures for run in results.runs)
    if name not in known:
        raise UsageError(f"--measure {name}: these runs have {', '.join(known)}")

    from . import comparison, drawing

    measure = Measure(name)
    heading = measure.title if title is None else title
    matrix = Matrix.of(with_cache_modes(results))
    drawing.write(comparison.draw(matrix, measure, heading), path)
    return path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results", nargs="+", type=Path, metavar="RESULTS", help="directories that run wrote"
    )
    add_where(parser)
    target = parser.add_mutually_exclusive_group()
    target.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help=f"the page to write (default: RESULTS/{REPORT_NAME})",
    )
    target.add_argument(
        "--plot",
        type=files.picture,
        metavar="FILE",
        help="write one plot instead: .svg, .png or .pdf",
    )
    parser.add_argument("--measure", help="what --plot shows (default: ready_seconds)")
    parser.add_argument("--title", help="the title of --plot (default: the measure's)")


def main(options: argparse.Namespace) -> int:
    if not options.plot and (options.measure or options.title):
        raise UsageError("--measure and --title are for one plot; add --plot FILE")
    if options.output and options.output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--output {options.output}: name a .html file, or use --plot")
    if len(options.results) > 1 and not options.output and not options.plot:
        raise UsageError("a report of several directories needs --output FILE")
    parts = {str(path): _located(load(path), _directory(path)) for path in options.results}
    results = select(combine(parts), options.where)
    if options.plot:
        print(_write_plot(results, options.measure or "ready_seconds", options.title, options.plot))
    else:
        print(_write_page(results, options.output or _directory(options.results[0]) / REPORT_NAME))
    return 0
