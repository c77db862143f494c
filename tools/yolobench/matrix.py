"""The shape of an experiment, as its runs show it: which factors vary, and over what."""

import argparse
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lab.process import LabError

from . import UsageError
from .factors import FACTORS, all_levels, spell_level
from .results import Cell, Failure, Level, Results, Run, cells, names, spell

POLICY = "policy"
BASELINE = "plain"
FLOOR = "floor"

# Each policy has its own best level of these, and is still compared with the others.
POLICY_SETTINGS = ("cache", "store")


def add_where(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="FACTOR=LEVEL[,LEVEL...]",
        help="take only the runs with one of these levels; may be repeated",
    )


def _level(run: Run | Failure, factor: str) -> str:
    return spell(all_levels(run.factors).get(factor, ""))


def _meant(factor: str, text: str) -> str:
    """A level as the results spell it, if the text is one that an experiment's file could hold."""
    try:
        return spell(FACTORS[factor].parse(text))
    except (KeyError, ValueError):
        return text


def _have_the_same_images(parts: Iterable[Results]) -> bool:
    """Two experiments may give one name to different images of their own."""
    seen: dict[str, object] = {}
    images = (image for part in parts for image in part.experiment.get("images", {}).items())
    return all(seen.setdefault(name, files) == files for name, files in images)


def combine(parts: Mapping[str, Results]) -> Results:
    """The runs of several directories. A factor tells those apart, unless they make one matrix."""
    first, *others = parts.values()
    if not others:
        return first
    factors = names(run.factors for part in parts.values() for run in part.runs)
    runs = [
        (name, replace(run, factors={key: all_levels(run.factors).get(key, "") for key in factors}))
        for name, part in parts.items()
        for run in part.runs
    ]
    machine = dict(first.machine)
    for key in machine:
        if len(found := names({spell(part.machine.get(key)): 0} for part in parts.values())) > 1:
            machine[key] = "; ".join(found)
    same_host = all(machine[key] == first.machine[key] for key in machine if key != "date")
    cases = {(name, str(run.factors)) for name, run in runs}
    share_a_case = len(cases) > len({case for _, case in cases})
    if share_a_case or not same_host or not _have_the_same_images(parts.values()):
        for name, run in runs:
            run.factors["results"] = name
    title = ", ".join(dict.fromkeys(part.name for part in parts.values()))
    experiments = {name: part.experiment for name, part in parts.items()}
    failures = [failure for part in parts.values() for failure in part.failures]
    return Results(title, experiments, machine, [run for _, run in runs], failures)


def select(results: Results, conditions: Sequence[str]) -> Results:
    runs, failures = results.runs, results.failures
    if not runs:
        raise LabError(f"{results.name} has no runs yet; yolo-bench run resumes it")
    for condition in conditions:
        factor, equals, text = (part.strip() for part in condition.partition("="))
        factors = names(run.factors for run in results.runs)
        if not equals or factor not in (*factors, *FACTORS):
            raise UsageError(
                f"--where {condition}: give FACTOR=LEVEL, with one of {', '.join(factors)}"
            )
        known = names({_level(run, factor): 0} for run in results.runs)
        texts = [text] if text in known else [level.strip() for level in text.split(",")]
        wanted = [each if each in known else _meant(factor, each) for each in texts]
        if not set(wanted) <= set(known):
            raise UsageError(f"--where {condition}: the levels of {factor} are {', '.join(known)}")
        runs = [run for run in runs if _level(run, factor) in wanted]
        failures = [each for each in failures if _level(each, factor) in (*wanted, "")]
    if not runs:
        raise UsageError("no run meets every --where; leave one out")
    return replace(results, runs=runs, failures=failures)


def _given(key: str, tree: object) -> Iterator[object]:
    if isinstance(tree, dict):
        if key in tree:
            yield from tree[key] if isinstance(tree[key], list) else [tree[key]]
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from _given(key, branch)


def _is_number(level: Level) -> bool:
    return not isinstance(level, str | bool)


def _levels(results: Results, factor: str) -> list[Level]:
    """Numbers rise. Others keep the experiment file's order, since runs are shuffled."""
    found = list(dict.fromkeys(run.factors.get(factor, "") for run in results.runs))
    if all(map(_is_number, found)):
        return sorted(found)
    listed = [spell(level) for level in _given(factor, results.experiment)]
    order = [*listed, *map(spell, found)]
    return sorted(found, key=lambda level: order.index(spell(level)))


@dataclass(frozen=True)
class Matrix:
    varying: dict[str, list[Level]]  # the policy comes last; "" is a factor that a run lacks
    tied: list[str]  # POLICY_SETTINGS that vary only with the policy
    fixed: dict[str, Level]
    cells: list[Cell]  # in the order of `varying`

    @staticmethod
    def of(results: Results) -> "Matrix":
        factors = sorted(names(run.factors for run in results.runs), key=POLICY.__eq__)
        levels = {factor: _levels(results, factor) for factor in factors}
        varying = {factor: found for factor, found in levels.items() if len(found) > 1}
        fixed = {factor: found[0] for factor, found in levels.items() if len(found) == 1}

        def follows_policy(factor: str) -> bool:
            pairs = {(run.factors.get(POLICY), run.factors.get(factor)) for run in results.runs}
            return len(pairs) == len(varying.get(POLICY, []))

        tied = [name for name in POLICY_SETTINGS if name in varying and follows_policy(name)]
        for factor in tied:
            del varying[factor]

        def place(cell: Cell) -> list[int]:
            return [found.index(cell.factors.get(factor, "")) for factor, found in varying.items()]

        return Matrix(varying, tied, fixed, sorted(cells(results.runs), key=place))

    def scale(self) -> str | None:
        """The numeric factor with the most levels, if most curves over it have three points."""
        numeric = [
            factor
            for factor, levels in self.varying.items()
            if all(map(_is_number, levels))
            and statistics.median(map(len, group(self.cells, self.but(factor)).values())) > 2
        ]
        return max(numeric, key=lambda factor: len(self.varying[factor]), default=None)

    def but(self, factor: str | None) -> list[str]:
        return [other for other in self.varying if other != factor]

    def twin(self, cell: Cell, policy: str) -> Cell | None:
        """The cell that differs from this one only by having that policy."""
        others = self.but(POLICY)
        peers = (each for each in self.cells if each.factors.get(POLICY) == policy)
        return next((peer for peer in peers if label(peer, others) == label(cell, others)), None)


def label(cell: Cell, factors: Sequence[str]) -> str:
    """Of more than two factors, those that are off go without saying."""
    if len(factors) > 2:
        factors = [name for name in factors if cell.factors.get(name)] or factors
    return ", ".join(
        f"{name}: {spell_level(name, cell.factors[name])}"
        for name in factors
        if name in cell.factors
    )


def group(among: Iterable[Cell], factors: Sequence[str]) -> dict[str, list[Cell]]:
    """The cells that agree in these factors, under a label that gives their levels."""
    groups: dict[str, list[Cell]] = {}
    for cell in among:
        groups.setdefault(label(cell, factors), []).append(cell)
    return groups
