"""What the runner and the policies need of every kind of machine."""

import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from lab.engines import Engine
from lab.images import Image
from lab.pages import Range
from lab.process import LabError, Word, failure, run, wait_until
from lab.trace import image_reads
from lab.yolofs import Yolofs

from .. import after_boot
from ..experiment import Experiment
from ..factors import Case
from ..storage import Storage

SHORTEST_POLL_SECONDS = 0.002
POLL_SHARE = 0.005  # of the time so far, which bounds the error of a measured wait
LEARNING_SECONDS = 300
PULLED_STORE = "pulled"  # in a workload's home, with what was learnt straight after the unpacking


@dataclass(frozen=True)
class Recording:
    """One image's boot."""

    source: Path  # the directory over which yolofs is mounted
    boot_image: Path
    ranges: list[Range]  # in first-read order


def traced_ranges(boot_image: Path, source: Path) -> list[Range]:
    """In boot order. A run of blocks is one range, even if it was read at several times."""
    ranges: list[Range] = []
    for _, offset, length, name in image_reads(boot_image):
        path = source / name
        if ranges and (last := ranges[-1]).path == path and last.offset + last.size == offset:
            ranges[-1] = Range(path, last.offset, last.size + length)
        else:
            ranges.append(Range(path, offset, length))
    return ranges


def await_learnt(mount: Yolofs, count: int, timeout: float) -> None:
    def is_done() -> bool:
        status = mount.status()
        return not status["learning"] and len(status["images"]) >= count

    wait_until(is_done, f"yolofs to learn {count} boot images", min(timeout, LEARNING_SECONDS))


class Backing(NamedTuple):
    """What QEMU is to read in place of the workload's own file."""

    name: str
    format: str
    copy_on_read: int = 0  # the size of the overlay's clusters, if it keeps what is read

    def create_overlay(self, path: Path, size: int) -> None:
        """Does not open the backing file, which need not be there yet."""
        options = [f"-ocluster_size={self.copy_on_read}"] if self.copy_on_read else []
        options += ["-fqcow2", "-u", "-b", self.name, "-F", self.format]
        run("qemu-img", "create", *options, path, str(size))


class Node(NamedTuple):
    """The engine that containers are to run under in place of the workload's own, and its image."""

    engine: Engine
    image: Image


@dataclass
class Setting:
    """What one run's machines meet."""

    case: Case
    directory: Path  # on the local disk, and gone after the run
    on_storage: Path  # the same on the storage
    timeout: float
    limited: Sequence[Word] = ()  # words that put a command under the memory limit
    views: dict[Path, Path] = field(default_factory=dict)  # where a source is to be read instead
    backing: Backing | None = None
    node: Node | None = None
    served: bool = False
    in_memory: bool = False
    cancelled: threading.Event = field(default_factory=threading.Event)

    def seen(self, source: Path, path: Path) -> Path:
        return self.views.get(source, source) / path.relative_to(source)

    def await_text(
        self, text: str, output: Callable[[], str], alive: Callable[[], bool], name: str
    ) -> None:
        begin = time.monotonic()
        while True:
            running, waited = alive(), time.monotonic() - begin
            if text in (printed := output()):
                return
            if not running or waited > self.timeout:
                what = f"ran for the timeout of {self.timeout:g} s" if running else "ended"
                raise failure(f'{name} {what} and did not print "{text}"', printed)
            pause = max(SHORTEST_POLL_SECONDS * self.case.count, waited * POLL_SHARE)
            if self.cancelled.wait(pause):
                raise LabError("the run was cancelled")


class Machine(ABC):
    """Made before the clock starts. Its methods run on a thread that lasts until `close`."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.measures: dict[str, float] = {}
        self.stack = ExitStack()
        self.output: Callable[[], str] = str  # its console so far, until `close`

    @abstractmethod
    def boot(self) -> float:
        """Returns the monotonic time at which it was ready."""

    @abstractmethod
    def execute(self, command: Sequence[str]) -> str: ...

    def inspect(self) -> None:  # noqa: B027
        """Takes the measures that need all machines to be ready."""

    def take(self, measure: str) -> None:
        self.measures |= after_boot.take(self.execute, measure)

    def destroy(self) -> None:  # noqa: B027
        """Ends it in the way that is timed, if there is one."""

    def close(self) -> None:
        self.stack.close()

    @contextmanager
    def timed(self, measure: str) -> Iterator[None]:
        begin = time.monotonic()
        yield
        self.measures[measure] = time.monotonic() - begin


class Workload(ABC):
    """The images of all cases that agree in `key`; `case` is the one with the most machines."""

    mount_options: Sequence[str] = ()
    changes_its_images = False
    settle_seconds = 0  # how long a machine goes on reading after it is ready

    def __init__(
        self, experiment: Experiment, case: Case, storage: Storage, home: Path, place: Path
    ) -> None:
        self.experiment = experiment
        self.case = case
        self.storage = storage
        self.home = home  # on the local disk
        self.place = place  # on the storage
        self.recordings: list[Recording] = []

    @staticmethod
    def key(case: Case) -> tuple[object, ...]:
        engine = case.runtime, case.driver, case.rootless
        return case.machine, case.image, case.distinct, case.backing, *engine

    def image_count(self, case: Case) -> int:
        return case.count if case.distinct or case.backing != "shared" else 1

    def recorded(self, case: Case) -> list[Recording]:
        return self.recordings[: self.image_count(case)]

    def ranges(self, case: Case) -> list[Range]:
        return [each for recording in self.recorded(case) for each in recording.ranges]

    def tops(self, case: Case) -> list[Path]:
        """The files and directories that make up the images."""
        return sorted({each.path for each in self.ranges(case)})

    def unmeasured(self, like: Setting | None = None) -> Setting:
        """For boots that are recorded, or that warm the host."""
        local, stored = (Path(tempfile.mkdtemp(dir=top)) for top in (self.home, self.place))
        if like:
            return replace(like, directory=local, on_storage=stored)
        return Setting(self.case, local, stored, self.experiment.timeout)

    def boot_each_image(self, setting: Setting) -> None:
        """One at a time, and off the clock."""
        unmeasured = self.unmeasured(setting)
        for index in range(self.image_count(setting.case)):
            with closing(self.machine(unmeasured, index)) as machine:
                machine.boot()
                time.sleep(self.settle_seconds)

    @abstractmethod
    def install(self) -> None:
        """Puts the images on the storage, and fills `recordings`."""

    def reset(self, case: Case) -> None:  # noqa: B027
        """Undoes what the last run did to the images."""

    def programs(self, case: Case) -> list[Word]:
        """The engine, as `yoloctl binaries` takes it."""
        return []

    @abstractmethod
    def in_memory(self, setting: Setting) -> AbstractContextManager[Mapping[Path, Path]]:
        """Holds all that a boot may read in memory, and gives the views of the sources."""

    @contextmanager
    def accounted(self) -> Iterator[None]:
        """Around the policy's programs and `host`, which can then evict what they have read."""
        yield

    @contextmanager
    def counting(self) -> Iterator[dict[str, float]]:
        """Around the boots. Afterwards the dictionary has this workload's own measures."""
        yield {}

    @contextmanager
    def host(self, setting: Setting) -> Iterator[None]:
        """The daemons that the machines need."""
        yield

    @abstractmethod
    def machine(self, setting: Setting, index: int) -> Machine: ...
