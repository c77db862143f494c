"""The images that an experiment can name: the laboratory's, and the user's own."""

import json
import shlex
import tarfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lab.guests import FORMATS, Guest, debian_guest, describe_disk, tiny_guest
from lab.images import STARTS, Image, built_layers, debian_image
from lab.process import LabError
from lab.replay import BLOCK, parse_list

from .document import Value, resolve
from .factors import BUILT_IMAGES, CONTAINERS, IDLE_IMAGES, WORKLOADS, canonical, mebibytes

GUESTS = {"debian": debian_guest, "tiny": tiny_guest}
DISK_KEYS = ("disk", "ready", "memory", "kernel", "initrd", "append", "reads")
ARCHIVE_KEYS = ("archive", "ready", "command")
FILE_KEYS = ("disk", "kernel", "initrd", "reads", "archive")
LEAST_MEMORY_MIB = 32

# A container has to outlast its start, to be entered and destroyed.
THEN_STAY = "; exec sleep infinity"


def _version(path: Path) -> str:
    """Tells a resumed experiment that a file was replaced. No directory: reports are passed on."""
    status = path.stat()
    modified = datetime.fromtimestamp(status.st_mtime, UTC)
    return f"{path.name}, {status.st_size:,} bytes of {modified:%Y-%m-%d %H:%M:%S} UTC"


@dataclass(frozen=True)
class OwnImage:
    disk: Path | None = None
    kernel: Path | None = None
    initrd: Path | None = None
    reads: Path | None = None
    archive: Path | None = None
    ready: str = ""
    memory: int = 1024
    append: str = "console=ttyS0"
    command: tuple[str, ...] = ()

    def settings(self) -> dict[str, str]:
        return {
            key: _version(value) if isinstance(value, Path) else str(value)
            for key, value in asdict(self).items()
            if value != getattr(OwnImage, key)
        }

    def files(self) -> list[Path]:
        return [path for key in FILE_KEYS if (path := getattr(self, key))]

    def suits(self, machine: str) -> bool:
        if machine in CONTAINERS:
            return bool(self.archive)
        return bool(self.disk and (self.ready or machine == "replay"))


def image_names(machine: str, own: Mapping[str, OwnImage]) -> list[str]:
    if machine == "restore":
        return list(GUESTS)
    built = [*STARTS, *IDLE_IMAGES] if machine in CONTAINERS else [*GUESTS, WORKLOADS]
    return [*built, *(name for name, image in own.items() if image.suits(machine))]


def _check_disk(path: Path) -> None:
    disk = describe_disk(path)
    if disk["format"] not in FORMATS or "backing-filename" in disk:
        raise LabError("it is not one raw or QCOW2 file; make one with qemu-img convert")


def _file(key: str, value: Value, directory: Path) -> Path:
    path = resolve(directory, value.parse(str))
    if not path.is_file():
        raise value.mistake(f"there is no file {path}")
    try:
        if key == "disk":
            _check_disk(path)
        elif key == "reads":
            parse_list(path)
        elif key == "archive":
            _manifest(path)
    except (LabError, OSError) as error:
        raise value.mistake(" ".join(str(error).split())) from None
    return path


def _command(value: Value) -> tuple[str, ...]:
    words = value.items()
    return tuple(value.parse(shlex.split) if words == [value] else map(Value.text, words))


def own_image(name: str, value: Value, directory: Path) -> OwnImage:
    if canonical(name, BUILT_IMAGES):
        raise value.mistake("a built-in image has this name; choose another")
    given = value.mapping(dict.fromkeys(DISK_KEYS + ARCHIVE_KEYS))
    if "disk" not in given and "archive" not in given:
        raise value.mistake("give disk for a VM, or archive for a container")
    value.mapping(DISK_KEYS if "disk" in given else ARCHIVE_KEYS)
    if "ready" not in given and "reads" not in given:
        raise value.mistake("give ready, the text that it prints when it has started")
    for key in ("initrd", "append"):
        if key in given and "kernel" not in given:
            raise given[key].mistake("it needs kernel")

    fields: dict[str, Any] = {}
    for key, each in given.items():
        if key in FILE_KEYS:
            fields[key] = _file(key, each, directory)
        elif key == "command":
            fields[key] = _command(each)
        else:
            fields[key] = each.parse(mebibytes) if key == "memory" else each.parse(str)
    image = OwnImage(**fields)
    if image.memory < LEAST_MEMORY_MIB:
        raise given["memory"].mistake(f"{image.memory} MiB is too little; write such as 2G")
    if image.disk and image.reads:
        # A trace rounds each read up to whole blocks.
        last = max(max(offset, offset + size - BLOCK) for offset, size in parse_list(image.reads))
        if last >= (size := image.disk.stat().st_size):
            raise given["reads"].mistake(
                f"it reads at byte {last}, and {image.disk.name} ends at {size}; "
                "give the disk that they were recorded on"
            )
    return image


def guest(name: str, own: Mapping[str, OwnImage]) -> Guest:
    """The Debian guest carries the workloads and the nested containers."""
    image = own.get(name)
    if not image or not image.disk:
        return GUESTS.get(name, debian_guest)()
    arguments = image.append if image.kernel else None
    kernel = image.kernel or image.disk
    return Guest(image.disk, kernel, image.initrd, image.memory, arguments, image.ready)


def _manifest(archive: Path) -> tuple[list[str], dict[str, Any]]:
    """The first image's layers and configuration."""

    def member(tar: tarfile.TarFile, name: str) -> Any:
        file = tar.extractfile(name)
        return json.load(file) if file else None

    try:
        with tarfile.open(archive) as tar:
            manifest = member(tar, "manifest.json")[0]
            return list(manifest["Layers"]), dict(member(tar, manifest["Config"])["config"])
    except (tarfile.TarError, LookupError, TypeError, ValueError, EOFError):
        raise LabError("it is not an image's archive; make one with docker save") from None


def _unarchived(own: OwnImage, directory: Path) -> Image:
    assert own.archive
    names, config = _manifest(own.archive)
    layers = [directory / f"layer-{number}.tar" for number in range(len(names))]
    try:
        with tarfile.open(own.archive) as tar:
            for name, path in zip(names, layers, strict=True):
                # A layer's digest is that of its tar file, however that was compressed.
                with tarfile.open(fileobj=tar.extractfile(name)) as layer, path.open("wb") as file:
                    layer.fileobj.seek(0)
                    while data := layer.fileobj.read(1 << 20):
                        file.write(data)
    except (tarfile.TarError, KeyError, ValueError, EOFError):
        raise LabError(f"{own.archive} has a damaged layer; save the image again") from None
    command = own.command or [*(config.get("Entrypoint") or []), *(config.get("Cmd") or [])]
    environment = tuple(config.get("Env") or Image.environment)
    return Image("own", layers, [*command], own.ready, environment, config.get("WorkingDir") or "/")


def container(name: str, own: Mapping[str, OwnImage], directory: Path) -> Image:
    """An archive's layers are unpacked into `directory`."""
    if name in own:
        return _unarchived(own[name], directory)
    if name not in ("minimal", *IDLE_IMAGES):
        return debian_image(name)
    (*shell, script), ready = STARTS["minimal"]
    return Image(name, built_layers(name), [*shell, script + THEN_STAY], ready)
