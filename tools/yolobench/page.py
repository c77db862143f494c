"""The report's HTML: one file, with no script and nothing to fetch."""

import json
import statistics
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import NamedTuple

from lab.process import LabError

from . import comparison, markup
from .boots import Boots
from .cache_modes import CACHE, with_cache_modes
from .factors import (
    EMULATED,
    FACTORS,
    GUESTS,
    ON_DISK_FILES,
    PAGE_CACHE_POLICIES,
    PULLING_POLICIES,
    REMOTE_POLICIES,
    all_levels,
    spell_level,
)
from .matrix import BASELINE, FLOOR, POLICY, POLICY_SETTINGS, Matrix
from .other_work import busy_share
from .results import Cell, Level, Results, names, spell, summarise, values
from .units import HEADLINE, RAM, Measure, digits

STYLE = Path(__file__).with_name("page.css")

POLICY_MEANINGS = {
    BASELINE: "has no help",
    FLOOR: "has the whole image in RAM",
}

Show = Callable[[float], str]


class Section(NamedTuple):
    title: str
    body: str  # HTML
    remark: str = ""  # HTML, after the title


def _properties(entries: Mapping[str, object]) -> str:
    def entry(name: str, value: object) -> str:
        if isinstance(value, int) and name.endswith("_bytes"):
            name, value = name.removesuffix("_bytes"), Measure(name).show(value)
        return f"<dt>{escape(name)}</dt><dd>{escape(spell(value))}</dd>"

    return f"<dl>{''.join(entry(name, value) for name, value in entries.items())}</dl>"


def _ratio(matrix: Matrix, cell: Cell, policy: str, measure: Measure, inverse: bool) -> str:
    """The cell's median over that of the same cell with another policy."""
    twin = matrix.twin(cell, policy)
    if not twin or twin is cell or not values(twin.runs, measure.name):
        return ""
    own, other = (statistics.median(values(each.runs, measure.name)) for each in (cell, twin))
    above, below = (other, own) if inverse else (own, other)
    if not below:
        return ""
    mode = twin.factors.get(CACHE)
    unlike = f" <small>against cache: {escape(str(mode))}</small>"
    return f"{digits(above / below)}&times;{unlike * (mode != cell.factors.get(CACHE))}"


def _machines_range(cell: Cell, measure: Measure, show: Show) -> str:
    """Within a run, from the machine with the least to that with the most; medians of the runs."""
    runs = [[own[measure.name] for own in run.machines if measure.name in own] for run in cell.runs]
    several = [machines for machines in runs if len(machines) > 1]
    if not several:
        return ""
    return _range(show, *(statistics.median(map(end, several)) for end in (min, max)))


def _range(show: Show, low: float, high: float) -> str:
    first, last = show(low), show(high)
    number, _, unit = first.partition(" ")
    return f"{number if last.endswith(f' {unit}') else first}&ndash;{last}"


def _figures(matrix: Matrix, cell: Cell, measure: Measure, show: Show) -> dict[str, str]:
    summary = summarise(values(cell.runs, measure.name))
    several = summary.runs > 1
    against = f"speed-up over {BASELINE}" if measure.is_time else f"relative to {BASELINE}"
    ram = values(cell.runs, RAM.name) if measure.is_bought_with_ram else []
    return {
        "median": f"<b>{show(summary.median)}</b>",
        RAM.title: RAM.show(statistics.median(ram)) if ram else "",
        against: _ratio(matrix, cell, BASELINE, measure, inverse=measure.is_time),
        f"relative to {FLOOR}": _ratio(matrix, cell, FLOOR, measure, inverse=False),
        "quartiles": _range(show, summary.lower_quartile, summary.upper_quartile) * several,
        "range of runs": _range(show, summary.minimum, summary.maximum) * several,
        "range of machines": _machines_range(cell, measure, show),
        "runs": str(summary.runs),
    }


def _table(matrix: Matrix, measure: Measure) -> str:
    cells = [cell for cell in matrix.cells if values(cell.runs, measure.name)]
    largest = max(value for cell in cells for value in values(cell.runs, measure.name))
    show = partial(measure.show, among=largest)
    figures = [_figures(matrix, cell, measure, show) for cell in cells]
    columns = [column for column in figures[0] if any(row[column] for row in figures)]
    settings = matrix.tied + [CACHE] * (CACHE in matrix.fixed)
    rows = []
    before: Sequence[str] = ()
    for cell, row in zip(cells, figures, strict=True):
        levels = [spell_level(name, cell.factors.get(name, "")) for name in matrix.varying]
        begins_group = before and levels[:-1] != before[:-1]
        tied = [spell(cell.factors.get(factor, "")) for factor in settings]
        rows.append(
            markup.row(
                "td",
                levels + tied,
                map(row.__getitem__, columns),
                " class=first" if begins_group else "",
            )
        )
        before = levels
    return markup.table(markup.row("th", [*matrix.varying, *settings], columns), rows)


def _plot(matrix: Matrix, measure: Measure) -> str:
    try:
        return markup.picture(comparison.draw(matrix, measure), f"Plot of {measure.name}")
    except LabError as error:
        return markup.note(f"Not drawn: {error}.")


def _measure(matrix: Matrix, measure: Measure, *, is_first: bool) -> Section:
    better = "(more is better)" * measure.is_rate + "(less is better)" * measure.is_time
    found = {value for cell in matrix.cells for value in values(cell.runs, measure.name)}
    if len(found) == 1 and not is_first:
        body = f"<p>{measure.show(*found)} in every run that has it.</p>"
    else:
        figures = markup.details("Figures", _table(matrix, measure), is_open=is_first)
        body = _plot(matrix, measure) + figures
    return Section(measure.title, body, f"<code>{escape(measure.name)}</code> {better}")


def _load(matrix: Matrix, measures: Iterable[Measure]) -> str:
    """These describe the conditions of a run and not its outcome, so they get no plot."""

    def told(measure: Measure) -> str:
        found = [value for cell in matrix.cells for value in values(cell.runs, measure.name)]
        summary = f"<b>{escape(measure.title)}</b> at most {measure.show(max(found))}"
        name = f"<small><code>{escape(measure.name)}</code></small>"
        return markup.details(summary + name, _table(matrix, measure))

    return "".join(map(told, measures))


def _busy_warning(boots: Boots) -> str:
    shares = [
        (cell, [busy_share(run.measures) for run in cell.runs]) for cell in boots.matrix.cells
    ]
    items = [
        f"<li>{boots.title(cell)}<small>{sum(map(bool, found))} of {len(found)} runs, "
        f"up to {max(found):.0%}</small>"
        for cell, found in shares
        if any(found)
    ]
    if not items:
        return ""
    every = [share for _, found in shares for share in found]
    return (
        f"<div class='note warning'><b>The host was busy in {sum(map(bool, every))} of "
        f"{len(every)} runs.</b> Other programs or the hypervisor took up to "
        f"{max(every):.0%} of the processors, so those times may be too long. Run the experiment "
        "again on an idle host, with <code>--restart</code>."
        + markup.details("Which cases", f"<ul>{''.join(items)}</ul>")
        + "</div>"
    )


def _defaults(matrix: Matrix) -> dict[str, str]:
    """A ratio means little without them. Those that are off, or do not apply, are left out."""
    found: dict[str, dict[str, list[str]]] = {}
    for cell in matrix.cells:
        levels = all_levels(cell.factors)
        for name, level in levels.items():
            if level and name not in cell.factors and levels["machine"] in FACTORS[name].machines:
                policies = found.setdefault(name, {}).setdefault(spell(level), [])
                if (policy := spell(levels[POLICY])) not in policies:
                    policies.append(policy)

    def told(name: str, policies: Mapping[str, Iterable[str]]) -> str:
        if len(policies) == 1 or name not in POLICY_SETTINGS:
            return ", ".join(policies)
        return "; ".join(f"{level} for {', '.join(policies[level])}" for level in policies)

    return {name: told(name, found[name]) for name in FACTORS if name in found}


def _caveats(matrix: Matrix) -> str:
    """What keeps these figures from being those of real machines on real disks."""

    def anywhere(**wanted: Container[Level]) -> bool:
        return any(
            all(levels[name] in wanted[name] for name in wanted)
            for levels in (all_levels(cell.factors) for cell in matrix.cells)
        )

    caveats = {
        "The disk is emulated.": anywhere(storage=EMULATED),
        "Guests under TCG have emulated processors, so their boots take far longer to compute "
        "than under KVM.": anywhere(machine=(*GUESTS, "restore"), accelerator=["tcg"]),
        "The link is emulated.": anywhere(policy=(*REMOTE_POLICIES, *PULLING_POLICIES)),
        "A replay makes a recorded boot's reads, and boots nothing.": anywhere(machine=["replay"]),
        "With cache: none, plain reads past the page cache, so its machines share nothing and "
        "get no readahead.": anywhere(machine=ON_DISK_FILES, policy=[BASELINE], cache=["none"]),
        "Under cache: none, prefetching and vmtouch cannot help, since they work through the page "
        "cache.": anywhere(machine=ON_DISK_FILES, policy=PAGE_CACHE_POLICIES, cache=["none"]),
    }
    text = " ".join(caveat for caveat, applies in caveats.items() if applies)
    return markup.note(text) if text else ""


def _introduction(results: Results, matrix: Matrix) -> str:
    repeats = sorted({len(cell.runs) for cell in matrix.cells})
    each = f"{repeats[0]} to {repeats[-1]}" if len(repeats) > 1 else repeats[0]
    marks = (
        "A curve joins medians, and its band reaches from the least run to the greatest."
        if matrix.scale()
        else "A bar is a median, and a dot is one run."
    )
    description = results.experiment.get("description")
    policies = {cell.factors.get(POLICY) for cell in matrix.cells}
    meanings = "".join(
        f" The policy <b>{name}</b> {meaning}."
        for name, meaning in POLICY_MEANINGS.items()
        if name in policies
    )
    return (
        (f"<p class=lead>{escape(str(description))}</p>" if description else "")
        + f"<p>Runs: {len(results.runs)}. Cases: {len(matrix.cells)}. "
        + f"Repeats of each: {each}. {marks}{meanings} "
        + f"The manual's experiments.md explains every policy and measure.</p>{_caveats(matrix)}"
    )


def _setting(results: Results, matrix: Matrix) -> str:
    varying = {
        name: ", ".join(spell_level(name, level) for level in levels)
        for name, levels in matrix.varying.items()
    }
    factors: dict[str, Mapping[str, object]] = {
        "Varied": varying,
        "Fixed": {name: spell_level(name, level) for name, level in matrix.fixed.items()},
        "By default": _defaults(matrix),
    }
    lists = "".join(f"<h3>{name}</h3>{_properties(of)}" for name, of in factors.items() if of)
    experiment = json.dumps(results.experiment, indent=2, ensure_ascii=False, default=str)
    return (
        f"<div class=columns><div>{lists}</div>"
        f"<div><h3>Host</h3>{_properties(results.machine)}</div></div>"
        + markup.details("The experiment", f"<pre>{escape(experiment)}</pre>")
    )


def _sections(results: Results, boots: Boots) -> list[Section]:
    matrix = boots.matrix
    found = sorted(names(run.measures for run in results.runs), key=HEADLINE.name.__ne__)
    loads = [Measure(name) for name in found if name.endswith("_utilisation")]
    outcomes = [
        _measure(matrix, Measure(name), is_first=name == found[0])
        for name in found
        if Measure(name) not in loads
    ]
    sections = [
        *outcomes[:1],
        Section("Failed cases", boots.failures(results.failures)),
        Section("During the boots", boots.timelines()),
        Section("What a boot reads", boots.recordings()),
        *outcomes[1:],
        Section("Load on the host", _load(matrix, loads)),
        Section("Setting", _setting(results, matrix)),
    ]
    return [section for section in sections if section.body]


def render(results: Results, directory: Path) -> str:
    """The page will lie in `directory`."""
    matrix = Matrix.of(with_cache_modes(results))
    boots = Boots(matrix, directory)
    links = body = ""
    for number, (title, content, remark) in enumerate(_sections(results, boots)):
        links += f"<a href=#section-{number}>{escape(title)}</a>"
        heading = f"<h2>{escape(title)} <small>{remark}</small></h2>"
        body += f"<section id=section-{number}>{heading}{content}</section>\n"
    failed = (
        f"<p class='note warning'><b>Failed cases: {len(results.failures)}.</b> "
        "The same command retries them.</p>"
    )
    return f"""<!DOCTYPE html>
<html lang=en>
<meta charset=utf-8>
<meta name=viewport content="width=device-width, initial-scale=1">
<link rel=icon href="data:,">
<title>{escape(results.name)} &middot; yolo-bench</title>
<style>{STYLE.read_text()}</style>
<h1>{escape(results.name)}</h1>
{_introduction(results, matrix) if results.runs else "<p>No run has finished yet.</p>"}
{failed * bool(results.failures)}{_busy_warning(boots)}
<nav>{links}</nav>
{body}</html>
"""
