"""The factors that an experiment varies: their levels, their defaults and what goes together."""

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any

from lab.disk import MKFS, Filesystem
from lab.images import STARTS
from lab.qemu import CACHE_MODES, CacheMode

from . import UsageError
from .results import Level, spell

MOST_MACHINES = 16
MOST_CONTAINERS = 64

HYPERVISORS = ("qemu", "libvirt")
WITH_LAYERS = ("docker", "containerd", "cri", "podman")
ENGINES = (*WITH_LAYERS, "oci")
GUESTS = (*HYPERVISORS, "nested")
ON_DISK_FILES = (*GUESTS, "replay")
CONTAINERS = (*ENGINES, "nested")
MACHINES = (*HYPERVISORS, *CONTAINERS, "replay", "restore")

WORKLOADS = "workloads"
IDLE_IMAGES = (WORKLOADS, "sqlite", "sysbench")  # they start nothing, and are for the measures
BUILT_IMAGES = ("debian", "tiny", *STARTS, *IDLE_IMAGES)
DRIVERS = ("overlay", "fuse-overlayfs", "vfs", "btrfs")

EMULATED = ("hdd", "ssd", "network", "cloud", "instant")
# The factors that change an emulated disk's figures, and what one of their units is to yolo-disk.
STORAGE_FIGURES = {
    "storage_seek": 10**6,
    "storage_latency": 10**6,
    "storage_bandwidth": 10**6,
    "storage_iops": 1,
}
PLACES = ("local", "storage")

# These work through the page cache, so they are worth nothing under cache=none.
PAGE_CACHE_POLICIES = (
    *("one-first", "prefetch-time", "prefetch-offset", "prefetch-first", "vmtouch"),
    *("prefetch-whole", "vmtouch-whole"),
)
LEARNING_POLICIES = ("yolofs-learnt", "yolofs-pulled", "yolofs-learning")
YOLOFS_POLICIES = (
    *("yolofs", "yolofs-ssd", "yolofs-unloaded", "yolofs-pinned", "yolofs-fuse"),
    *LEARNING_POLICIES,
)
FUSE_LAYER_POLICIES = ("yolofs-fuse", "yolofs-ssd")
REMOTE_PEERS = ("download", "download-compressed", "copy-on-read", "nbdkit")
REMOTE_POLICIES = ("yolofs-stream", *REMOTE_PEERS)
PULLING_POLICIES = ("pull", "soci", "yolofs-attached")
REGISTRY_POLICIES = (*PULLING_POLICIES, "soci-fetched")
POLICIES = (
    *("plain", *PAGE_CACHE_POLICIES, *YOLOFS_POLICIES),
    *(*REMOTE_POLICIES, *REGISTRY_POLICIES, "floor"),
)


def unknown(word: str, known: Collection[str]) -> str:
    """The end of a message about a word that is not among the known ones."""
    close = difflib.get_close_matches(word.lower(), known, 1)
    return f'did you mean "{close[0]}"?' if close else f"choose from {', '.join(known)}"


def canonical(word: str, known: Collection[str]) -> str | None:
    def plain(text: str) -> str:
        return re.sub(r"[-_\s]+", "-", text.strip().lower())

    return next((each for each in known if plain(each) == plain(word)), None)


def choice(*known: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if found := canonical(text, known):
            return found
        hint = "write several as [a, b]" if "," in text else unknown(text, known)
        raise ValueError(f'"{text}" is unknown; {hint}')

    return parse


def number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"\+?[0-9]{1,9}(\.0)?", text) or not least <= float(text) <= most:
            raise ValueError(f'"{text}" is not a whole number from {least} to {most}')
        return int(float(text))

    return parse


def milliseconds(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,3})?) *(?:ms)?", text)
    if not found:
        raise ValueError(
            f'"{text}" is not a time in milliseconds below 1000; write it like 8 or 0.25'
        )
    value = float(found[1])
    return int(value) if value.is_integer() else value


def switch(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f'"{text}" is neither true nor false')
    return text.lower() in ("true", "yes", "on")


def mebibytes(text: str) -> int:
    """Of a size as yolofs takes it: every unit is a power of 1024, and a bare number is bytes."""
    found = re.fullmatch(r"([0-9]{1,16}(?:\.[0-9]+)?) *(?:([KMGT])(?:i?B|i)?|B)?", text, re.I)
    if not found or (not found[2] and "." in found[1]):
        raise ValueError(f'"{text}" is not a size; write it like 512M, 512MiB or 1.5G')
    size = int(Decimal(found[1]) * 1024 ** "BKMGT".index((found[2] or "B").upper()))
    if 0 < size < 1 << 20:
        raise ValueError(f'"{text}" is less than 1 MiB; give a unit, as in {found[1]}M')
    return size >> 20


def _storage(text: str) -> str:
    known = (*EMULATED, "local")
    if found := canonical(text, known):
        return found
    if "/" in text or text in (".", "..", "~"):
        return text
    raise ValueError(f'"{text}" is unknown; write {", ".join(known)} or a path such as ./{text}')


def _image(text: str) -> str:
    """The user's own names keep their spelling."""
    return canonical(text, BUILT_IMAGES) or text


@dataclass(frozen=True)
class Case:
    """One level of every factor; docs/experiments.md explains them."""

    machine: str
    image: str
    policy: str
    count: int
    distinct: bool
    backing: str
    cache: CacheMode
    accelerator: str
    runtime: str
    driver: str
    rootless: bool
    container_cpu: int
    container_memory: int
    storage: str
    storage_seek: float
    storage_latency: float
    storage_bandwidth: int
    storage_iops: int
    filesystem: Filesystem
    busy: bool
    warm: bool
    latency: int
    bandwidth: int
    overlay: str
    store: str
    programs: str
    io_load: int
    cpu_load: int
    memory_load: int
    memory_limit: int
    network_load: int

    @property
    def native_layers(self) -> bool:
        """Whether yolofs, if the policy uses it, pins the engine's layers and serves no read."""
        return self.machine in WITH_LAYERS and self.policy not in FUSE_LAYER_POLICIES

    @property
    def fuse_layers(self) -> bool:
        return self.machine in WITH_LAYERS and not self.native_layers

    @property
    def learns(self) -> bool:
        """Whether yolofs, if the policy uses it, makes its own boot images."""
        return self.policy in LEARNING_POLICIES or self.backing == "own"


@dataclass(frozen=True)
class Factor:
    parse: Callable[[str], Level]
    default: Level
    machines: Collection[str] = MACHINES  # those on which it may differ from its default


FACTORS = {
    "machine": Factor(choice(*MACHINES), "qemu"),
    "image": Factor(_image, "debian"),
    "policy": Factor(choice(*POLICIES), "plain"),
    "count": Factor(number(1, MOST_CONTAINERS), 1),
    "distinct": Factor(switch, False),
    "backing": Factor(choice("shared", "copy", "own"), "shared", ON_DISK_FILES),
    "cache": Factor(choice(*CACHE_MODES), "none", ON_DISK_FILES),
    "accelerator": Factor(choice("tcg", "kvm"), "tcg", (*GUESTS, "restore")),
    "runtime": Factor(str, "runc", CONTAINERS),
    "driver": Factor(choice(*DRIVERS), "overlay", ("docker", "podman")),
    "rootless": Factor(switch, False, ("podman",)),
    "container_cpu": Factor(number(0, 100_000), 0, ENGINES),
    "container_memory": Factor(mebibytes, 0, ENGINES),
    "storage": Factor(_storage, "hdd"),
    "storage_seek": Factor(milliseconds, 0),
    "storage_latency": Factor(milliseconds, 0),
    "storage_bandwidth": Factor(number(0, 100_000), 0),
    "storage_iops": Factor(number(0, 1_000_000), 0),
    "filesystem": Factor(choice(*MKFS), "ext4"),
    "busy": Factor(switch, False),
    "warm": Factor(switch, False),
    "latency": Factor(number(0, 10_000), 0, ("qemu", "replay", "containerd")),
    "bandwidth": Factor(number(0, 100_000), 0, ("qemu", "replay", "containerd")),
    "overlay": Factor(choice(*PLACES), "local", GUESTS),
    "store": Factor(choice(*PLACES), "local"),
    "programs": Factor(choice(*PLACES), "local", ("qemu", *CONTAINERS)),
    "io_load": Factor(number(0, 1_000_000), 0),
    "cpu_load": Factor(number(0, 100), 0),
    "memory_load": Factor(mebibytes, 0),
    "memory_limit": Factor(mebibytes, 0, ("qemu", "nested", "replay", "restore")),
    "network_load": Factor(number(0, 1_000_000), 0),
}


def complete(given: Mapping[str, Level]) -> Case:
    """Fills in the defaults, which give each policy its best settings."""
    levels: dict[str, Any] = {name: factor.default for name, factor in FACTORS.items()}
    machine, policy = (given.get(name, levels[name]) for name in ("machine", "policy"))
    if machine in CONTAINERS:
        levels["image"] = "minimal"
    if machine in ON_DISK_FILES and policy in (*PAGE_CACHE_POLICIES, *REMOTE_PEERS):
        levels["cache"] = "writeback"
    if given.get("driver") == "btrfs":
        levels["filesystem"] = "btrfs" if given.get("storage", "hdd") in EMULATED else "ext4"
    if policy == "yolofs-unloaded":
        levels["store"] = "storage"
    return Case(**{**levels, **given})


def all_levels(given: Mapping[str, Level]) -> dict[str, Level]:
    """A saved run's factors, and the defaults of those that its experiment did not mention."""
    known = {name: level for name, level in given.items() if name in FACTORS}
    return asdict(complete(known)) | dict(given)


def spell_level(factor: str, level: Level) -> str:
    """Results hold a size as a number of MiB, and an experiment's file needs the unit."""
    is_size = level and factor in FACTORS and FACTORS[factor].parse is mebibytes
    return f"{level}M" if is_size else spell(level)


def parse_levels(option: str, argument: str) -> tuple[str, list[Level]]:
    """FACTOR=LEVEL,... from the command line."""
    word, equals, texts = argument.partition("=")
    try:
        if not equals:
            raise ValueError("write FACTOR=LEVEL")
        name = choice(*FACTORS)(word)
        return name, [FACTORS[name].parse(text.strip()) for text in texts.split(",")]
    except ValueError as error:
        raise UsageError(f"{option} {argument}: {error}") from None


def _link_conflict(case: Case) -> tuple[str, str] | None:
    fetching = PULLING_POLICIES if case.machine in ENGINES else REMOTE_POLICIES
    what = "image" if case.machine in ENGINES else "disk"
    if case.policy in REGISTRY_POLICIES and case.machine != "containerd":
        return "policy", f"{case.policy} pulls from a registry; use machine: containerd"
    if case.policy in REMOTE_POLICIES and case.machine in ENGINES:
        return "policy", f"{case.policy} fetches a VM's disk; use {', '.join(fetching)}"
    if case.policy in fetching and not case.bandwidth:
        return "policy", f"{case.policy} fetches the {what} over a link; give bandwidth, in MB/s"
    if case.bandwidth and case.policy not in (*fetching, "floor"):
        return "policy", f"the {what} is behind a link; use floor, {', '.join(fetching)}"
    if case.latency and not case.bandwidth:
        return "latency", "the link needs a bandwidth too, in MB/s"
    if case.bandwidth and (case.distinct or case.warm or case.backing != "shared"):
        return "bandwidth", "a link serves one image, once; leave out distinct, warm and backing"
    if case.policy in REGISTRY_POLICIES and case.programs == "storage":
        return "programs", f"{case.policy} leaves the engine's programs in memory; leave it out"
    if case.policy == "soci-fetched" and (case.distinct or case.warm):
        return "policy", "soci-fetched starts one image, cold; leave out distinct and warm"
    if case.policy == "soci-fetched" and case.storage not in EMULATED:
        return "policy", "only an emulated disk can be made cold under SOCI; choose one"
    return None


def _engine_conflict(case: Case) -> tuple[str, str] | None:
    if case.count > MOST_MACHINES and case.machine not in ENGINES:
        return "count", f"only containers can be more than {MOST_MACHINES}"
    if case.machine == "cri" and case.runtime.rpartition("/")[2] == "runsc":
        return "runtime", "in a pod, runsc needs gVisor's shim, which Debian lacks; use containerd"
    if case.driver != "overlay" and case.policy not in ("plain", "one-first"):
        return "policy", f"yolofs cannot record a start under {case.driver}; use plain or one-first"
    if case.driver == "btrfs" and case.storage in EMULATED and case.filesystem != "btrfs":
        return "filesystem", "the btrfs driver needs btrfs; leave it out"
    if case.rootless and case.policy in FUSE_LAYER_POLICIES:
        return "policy", "layers=fuse needs an engine that runs as root; use yolofs"
    for limit in ("container_cpu", "container_memory"):
        if case.rootless and getattr(case, limit):
            return limit, "a rootless container gets no cgroup to limit; leave it out"
    return None


def conflict(case: Case) -> tuple[str, str] | None:
    """The factor whose level does not go with the others, and why."""
    for name, factor in FACTORS.items():
        if getattr(case, name) != factor.default and case.machine not in factor.machines:
            return name, (
                f"it does not apply to the machine {case.machine}; "
                f"set it in a case for {', '.join(factor.machines)}"
            )
    figures = [name for name in STORAGE_FIGURES if getattr(case, name)]
    if figures and case.storage not in EMULATED:
        return figures[0], "a directory has its own speed; choose an emulated storage"
    has_queue = set(figures) - {"storage_latency"} or case.storage != "instant"
    if case.busy and not (case.storage in EMULATED and has_queue):
        return "busy", "only an emulated disk with delays can be busy; load another with io_load"
    if case.filesystem != "ext4" and case.storage not in EMULATED:
        return "filesystem", "a directory has its own; choose an emulated storage"
    if found := _link_conflict(case) or _engine_conflict(case):
        return found
    if case.policy == "yolofs-pulled" and case.machine not in WITH_LAYERS:
        return "policy", "only an engine unpacks an image; use yolofs-learnt"
    if case.policy in LEARNING_POLICIES and case.machine == "oci":
        return "policy", "yolofs learns only an engine's containers; use yolofs"
    if case.warm and case.policy == "yolofs-unloaded":
        return "warm", "yolofs-unloaded stands for a host that has just started; leave it out"
    if case.policy == "yolofs-pinned" and case.machine == "replay":
        return "policy", "a replay has no engine to pin; use yolofs"
    if case.policy == "yolofs-fuse" and case.machine not in WITH_LAYERS:
        return "policy", "only an engine's layers have a second way to be served; use yolofs"
    if case.backing != "shared" and case.overlay == "storage":
        return "overlay", "a full copy has no overlay; leave it out"
    if case.machine == "oci" and case.image == "postgres":
        return "image", "postgres cannot start on the read-only root of oci; choose another"
    if case.memory_limit and case.memory_load >= case.memory_limit:
        return "memory_load", "it must be less than memory_limit, which includes it"
    return None
