"""One run of one case: from a cold storage to its measures."""

import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from lab.console import mib
from lab.disk import evict
from lab.process import LabError, run

from . import neighbours, other_work, policies, pulled, remote, run_files, served
from .factors import YOLOFS_POLICIES, Case
from .machines.base import Machine, Setting, Workload
from .observer import Observer
from .policies import Policy
from .programs import copy_programs, replaced
from .results import Run, names

T = TypeVar("T")

POLICIES: dict[str, type[Policy]] = {
    "plain": Policy,
    "one-first": policies.OneFirst,
    "prefetch-time": policies.Prefetch,
    "prefetch-offset": policies.Prefetch,
    "prefetch-first": policies.PrefetchFirst,
    "prefetch-whole": policies.Prefetch,
    "vmtouch": policies.Locked,
    "vmtouch-whole": policies.LockedWhole,
    **dict.fromkeys(YOLOFS_POLICIES, served.Served),
    "yolofs-unloaded": served.Unloaded,
    "yolofs-learning": served.Learning,
    "download": remote.Download,
    "download-compressed": remote.DownloadCompressed,
    "copy-on-read": remote.CopyOnRead,
    "nbdkit": remote.Nbdkit,
    "yolofs-stream": remote.Streamed,
    "pull": pulled.Pull,
    "yolofs-attached": pulled.Attached,
    "soci": pulled.Soci,
    "soci-fetched": pulled.SociFetched,
    "floor": policies.Floor,
}

QUIET_SAMPLE_SECONDS = 0.2
LOADED_SAMPLE_SECONDS = 2

# Boots differ a little, and a filesystem may compress.
LEAST_COLD_SHARE = 0.25


@contextmanager
def _directory(path: Path) -> Iterator[Path]:
    path.mkdir()
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


class Crew:
    """The machines, each with a thread: a child process ends with the thread that started it."""

    def __init__(self, workload: Workload, setting: Setting, stack: ExitStack, logs: Path) -> None:
        self.threads: dict[Machine, ThreadPoolExecutor] = {}
        for index in range(setting.case.count):
            thread = stack.enter_context(ThreadPoolExecutor(1))
            machine = workload.machine(setting, index)
            stack.callback(self._close, machine, logs / f"machine-{index}.log")
            self.threads[machine] = thread
            thread.submit(int).result()
        stack.callback(setting.cancelled.set)
        self.machines = list(self.threads)

    def _close(self, machine: Machine, log: Path) -> None:
        try:
            run_files.save_log(log, machine.output())
        finally:
            self.threads[machine].submit(machine.close).result()

    def each(self, action: Callable[[Machine], T], machines: Sequence[Machine]) -> list[T]:
        futures = [self.threads[machine].submit(action, machine) for machine in machines]
        for done in wait(futures, return_when=FIRST_EXCEPTION).done:
            done.result()
        return [future.result() for future in futures]


def _check_cold(policy: Policy, measures: dict[str, float]) -> None:
    """A run that the page cache has served would pass for a fast one."""
    if "disk_read_bytes" not in measures or policy.case.warm:
        return
    expected = policy.cold_bytes()
    if (read := int(measures["disk_read_bytes"])) < LEAST_COLD_SHARE * expected:
        raise LabError(
            f"the run was not cold: the storage read {mib(read)} of the boots' {mib(expected)}; "
            "use storage with no cache of its own in this machine"
        )


def _boot(
    workload: Workload, policy: Policy, crew: Crew, others: neighbours.Neighbours
) -> dict[str, float]:
    before, written = workload.storage.counters(), others.written_bytes()
    begin = time.monotonic()
    policy.beside()
    for wave in policy.waves(crew.machines):
        for machine, end in zip(wave, crew.each(lambda each: each.boot(), wave), strict=True):
            machine.measures = {"ready_seconds": end - begin, **machine.measures}
    after, written = workload.storage.counters(), others.written_bytes() - written

    measures = {name: after[name] - before[name] for name in after if name.startswith("disk_")}
    for name, unit in (("disk_write_bytes", 1), ("disk_writes", neighbours.WRITE_BYTES)):
        if name in measures:
            measures[name] = max(measures[name] - written // unit, 0)
    times = [machine.measures["ready_seconds"] for machine in crew.machines]
    several = any(case.count > 1 for case in workload.experiment.cases)
    mean = {"mean_ready_seconds": statistics.mean(times)} if several else {}
    return {"ready_seconds": max(times), **mean, **measures}


def _take(measure: str, machine: Machine) -> None:
    machine.take(measure)


def _measure(
    workload: Workload, policy: Policy, crew: Crew, observer: Observer
) -> dict[str, float]:
    case, storage = policy.case, workload.storage
    with ExitStack() as stack:
        others = stack.enter_context(neighbours.neighbours(case, storage, policy.setting.limited))
        stack.enter_context(storage.at_speed(case))
        window = LOADED_SAMPLE_SECONDS if others.children else QUIET_SAMPLE_SECONDS
        with other_work.measuring() as other_load:
            load = neighbours.utilisation(storage, window)
            with workload.counting() as counted, observer.observing():
                measures = _boot(workload, policy, crew, others)
        others.check()
        measures |= counted | policy.measures() | load | other_load
        crew.each(lambda machine: machine.inspect(), crew.machines)
        for name in workload.experiment.measures:
            crew.each(partial(_take, name), crew.machines)
        crew.each(lambda machine: machine.destroy(), crew.machines)
        others.check()
    _check_cold(policy, measures)
    return measures


def trial(workload: Workload, case: Case, repeat: int, files: Path) -> Run:
    """Leaves its logs and traces in the directory `files`, even if it fails."""
    storage = workload.storage
    with ExitStack() as stack:
        setting = Setting(
            case,
            stack.enter_context(_directory(workload.home / "run")),
            stack.enter_context(_directory(workload.place / "run")),
            workload.experiment.timeout,
            stack.enter_context(neighbours.memory_limit(case.memory_limit)),
        )
        moved = workload.programs(case) if case.programs == "storage" else []
        copies = copy_programs(moved, workload.place / "programs") if moved else {}
        neighbours.prepare(case, storage)
        workload.reset(case)
        daemons = ExitStack()
        policy = POLICIES[case.policy](workload, setting, daemons)
        observer = Observer(policy)
        stack.callback(observer.save, files)
        policy.prepare()

        storage.make_cold(workload.place)
        stack.enter_context(replaced(copies))
        stack.enter_context(workload.accounted())
        stack.enter_context(daemons)
        policy.ahead()
        stack.enter_context(workload.host(setting))
        if case.warm:
            workload.boot_each_image(setting)
        policy.last()
        crew = Crew(workload, setting, stack, files)
        run("sync", "--file-system", storage.path, workload.home, timeout=setting.timeout)
        # Starting the engine has read its programs; a day later only mapped pages would be left.
        for copy in copies.values():
            evict(copy)
        measures = _measure(workload, policy, crew, observer)
        policy.finish()

    own = [machine.measures for machine in crew.machines]
    medians = {name: statistics.median(each[name] for each in own) for name in names(own)}
    measures |= {name: value for name, value in medians.items() if name not in measures}
    return Run(workload.experiment.factors(case), repeat, measures, own)
