"""An experiment's file, checked and expanded into cases; docs/experiments.md describes it."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from . import UsageError, document, runtimes
from .after_boot import MEASURES, REPLAY_MEASURES
from .catalogue import OwnImage, image_names, own_image
from .document import Value
from .factors import (
    EMULATED,
    FACTORS,
    Case,
    choice,
    complete,
    conflict,
    number,
    parse_levels,
    spell_level,
    unknown,
)
from .results import Level

KEYS = ("name", "description", "repeats", "timeout", "measures", "images", "matrix", "cases")
MOST_CASES = 10_000
MOST_REPEATS = 1000


def _spell(case: Case, factors: Sequence[str]) -> str:
    return " ".join(f"{name}={spell_level(name, getattr(case, name))}" for name in factors)


@dataclass(frozen=True)
class Experiment:
    name: str
    directory: Path  # relative paths begin here
    timeout: int
    measures: list[str]  # those that are taken after the boot
    images: dict[str, OwnImage]
    cases: list[Case]
    named: list[str]  # the factors that the file mentions
    settings: dict[str, Any]  # the file's content, in one spelling

    @property
    def repeats(self) -> int:
        return int(self.settings["repeats"])

    def factors(self, case: Case) -> dict[str, Level]:
        return {name: getattr(case, name) for name in self.named}

    @cached_property
    def _varied(self) -> list[str]:
        return [name for name in self.named if len({getattr(c, name) for c in self.cases}) > 1]

    def title(self, case: Case) -> str:
        """The levels that tell a case from the others."""
        return _spell(case, self._varied) or self.name

    def describe(self, cases: Sequence[Case]) -> list[str]:
        """Every factor that applies: the levels that all cases share, then each case's own."""
        machines = {case.machine for case in cases}
        factors = [name for name, factor in FACTORS.items() if machines & {*factor.machines}]
        varied = [name for name in factors if len({getattr(case, name) for case in cases}) > 1]
        fixed = _spell(cases[0], [name for name in factors if name not in varied])
        return [f"In every case: {fixed}", *(_spell(case, varied) for case in cases if varied)]

    def path(self, text: str) -> Path:
        return document.resolve(self.directory, text)

    def runtime(self, case: Case) -> str | None:
        """The OCI runtime's path, if it is installed."""
        return runtimes.find(str(self.path(case.runtime)) if "/" in case.runtime else case.runtime)


def _levels(name: str, value: Value) -> list[Level]:
    return list(dict.fromkeys(item.parse(FACTORS[name].parse) for item in value.items()))


def _spelled(block: Mapping[str, Value]) -> dict[str, list[Level]]:
    return {name: _levels(name, value) for name, value in block.items()}


def _expand(levels: Mapping[str, list[Level]], whole: Value) -> Iterator[Case]:
    if math.prod(map(len, levels.values())) > MOST_CASES:
        raise whole.mistake(f"it makes more than {MOST_CASES:,} cases; take out some levels")
    for combination in itertools.product(*levels.values()):
        yield complete(dict(zip(levels, combination, strict=True)))


def _on_own_images(case: Case, images: Mapping[str, OwnImage]) -> list[Case]:
    """If none suits the machine, the case gets the first, so that `_problem` names it."""
    suitable = [name for name, image in images.items() if image.suits(case.machine)]
    return [replace(case, image=name) for name in suitable or list(images)[:1]]


def _problem(experiment: Experiment, case: Case) -> tuple[str, str] | None:
    known = image_names(case.machine, experiment.images)
    if case.image not in known:
        return "image", f'{case.machine} cannot start "{case.image}"; {unknown(case.image, known)}'
    if case.storage not in (*EMULATED, "local") and not experiment.path(case.storage).is_dir():
        return "storage", f"{experiment.path(case.storage)} is not a directory; make it"
    for measure in experiment.measures:
        if case.machine == "restore" or case.bandwidth:
            return "measures", "a restore or a boot over a link cannot take any; leave them out"
        if case.machine == "replay" and measure not in REPLAY_MEASURES:
            return "measures", f"a replay cannot take {measure}; use a VM or a container"
        if case.machine != "replay" and case.image != MEASURES[measure]:
            return "measures", f'{measure} needs the programs of "image: {MEASURES[measure]}"'
        if case.machine == "oci" and measure == "sqlite":
            return "measures", "sqlite cannot write to the read-only root of oci; use an engine"
    return conflict(case)


def _name(text: str) -> str:
    if "/" in text or text.startswith(".") or not text.isprintable() or len(text.encode()) > 200:
        raise ValueError("it names a directory; use up to 200 bytes, with no slash or leading dot")
    return text


def load(file: Path, changes: Sequence[str] = ()) -> Experiment:
    """`changes` are the arguments of --set."""
    overrides = dict(parse_levels("--set", change) for change in changes)
    whole = document.read(file)
    top = whole.mapping(KEYS)
    if "matrix" not in top and "cases" not in top:
        raise whole.mistake("matrix: it is missing; list the factors under it")

    matrix = top["matrix"].mapping(FACTORS) if "matrix" in top else {}
    cases = [each.mapping(FACTORS) for each in top["cases"].items()] if "cases" in top else []
    blocks = [matrix | each for each in cases or [{}]]
    mentioned = {"policy", *overrides, *(name for block in blocks for name in block)}

    directory = file.absolute().parent
    described = top["images"].mapping() if "images" in top else {}
    images = {name: own_image(name, value, directory) for name, value in described.items()}
    expanded: dict[Case, dict[str, Value]] = {}
    for block in blocks:
        found = list(_expand(_spelled(block) | overrides, whole))
        if images and "image" not in {*block, *overrides}:
            mentioned.add("image")
            found = [own for case in found for own in _on_own_images(case, images)]
        expanded |= dict.fromkeys(found, block)
    measures = top["measures"].items() if "measures" in top else []
    settings: dict[str, Any] = {
        "description": top["description"].text().strip() if "description" in top else "",
        "repeats": top["repeats"].parse(number(1, MOST_REPEATS)) if "repeats" in top else 3,
        "timeout": top["timeout"].parse(number(1, 86400)) if "timeout" in top else 900,
        "measures": list(dict.fromkeys(each.parse(choice(*MEASURES)) for each in measures)),
        "images": {name: image.settings() for name, image in images.items()},
        "matrix": _spelled(matrix) | overrides,
        "cases": [
            _spelled({k: v for k, v in each.items() if k not in overrides}) for each in cases
        ],
    }
    experiment = Experiment(
        name=top["name"].parse(_name) if "name" in top else file.stem,
        directory=directory,
        timeout=settings["timeout"],
        measures=settings["measures"],
        images=images,
        cases=list(expanded),
        named=[name for name in FACTORS if name in mentioned],
        settings={key: value for key, value in settings.items() if value},
    )
    for case, block in expanded.items():
        if problem := _problem(experiment, case):
            key, message = problem
            if key in overrides:
                raise UsageError(f"--set {key}: {message}")
            raise (block.get(key) or top.get(key) or whole).mistake(message)
    return experiment
