"""The policies for a node's first boot, when its disk is still on a web server."""

import json
import math
import time
from pathlib import Path

from lab.link import HOST, emulated_link, find_server, show_as_registry
from lab.mounts import tmpfs
from lab.pages import resident_bytes
from lab.process import Word, background, program, run
from lab.yolofs import hits_and_misses, kib_fields, yolofs

from .machines.base import Backing
from .machines.disk_files import DiskFiles
from .policies import Held

NAME = "disk"
URL = f"http://{HOST}/{NAME}"
SMALLEST_WINDOW_BYTES = 64 << 10
LARGEST_CLUSTER_BYTES = 2 << 20


def cached_bytes(path: Path) -> int:
    """A fill that is under way replaces its files."""
    try:
        return resident_bytes(path)
    except FileNotFoundError:
        return 0


class Remote(Held):
    """The server has its files in memory. The node starts with nothing, on the storage."""

    workload: DiskFiles

    def published(self) -> Path:
        return self.workload.original

    def ahead(self) -> None:
        case, setting = self.case, self.setting
        self.root = self.stack.enter_context(tmpfs(setting.directory / "server"))
        run("cp", "--sparse=always", self.published(), self.root / NAME, timeout=setting.timeout)
        timing = case.latency / 1000, case.bandwidth * 1e6
        link = emulated_link(setting.directory / "link", self.root, *timing)
        self.link = self.stack.enter_context(link)
        setting.limited = [*setting.limited, *self.link.inside]
        setting.backing = self.backing()

    def backing(self) -> Backing:
        raise NotImplementedError

    def window(self) -> int:
        """What a peer fetches at a time: the power of two nearest to what a round trip carries."""
        carried = max(self.case.latency * self.case.bandwidth * 1000, SMALLEST_WINDOW_BYTES)
        return 1 << round(math.log2(carried))

    def call(self, *command: Word) -> None:
        run(*self.setting.limited, *command, timeout=self.setting.timeout)

    def kept(self) -> set[Path]:
        """The files in which the node keeps what it has fetched."""
        overlays = self.setting.directory.glob("*.qcow2")
        return {path for path in (*self.setting.on_storage.rglob("*"), *overlays) if path.is_file()}

    def daemon_bytes(self) -> int:
        return 0

    def measures(self) -> dict[str, float]:
        fetched = self.link.received_bytes()
        memory = self.daemon_bytes() + sum(map(cached_bytes, self.kept()))
        return {"link_bytes": fetched, "memory_bytes": memory}


class Download(Remote):
    def backing(self) -> Backing:
        return Backing(str(self.setting.on_storage / NAME), self.workload.suffix)

    def beside(self) -> None:
        self.call("curl", "--fail", "--no-progress-meter", "--output", self.backing().name, URL)


class DownloadCompressed(Download):
    """As cloud images are published. The guest boots from the compressed file."""

    def published(self) -> Path:
        path, timeout = self.workload.home / "compressed.qcow2", self.setting.timeout
        if not path.exists():
            convert = ("qemu-img", "convert", "-c", "-Oqcow2", "-ocompression_type=zstd")
            partial = path.with_suffix(".partial")
            run(*convert, self.workload.original, partial, timeout=timeout)
            partial.rename(path)
        return path

    def backing(self) -> Backing:
        return super().backing()._replace(format="qcow2")


class CopyOnRead(Remote):
    """The overlay keeps whole clusters, so large ones do better than the driver's readahead."""

    def backing(self) -> Backing:
        file = {"driver": "http", "url": URL, "readahead": 0, "timeout": 600}
        name = "json:" + json.dumps({"driver": self.workload.suffix, "file": file})
        return Backing(name, self.workload.suffix, min(self.window(), LARGEST_CLUSTER_BYTES))


class Nbdkit(Remote):
    """In nbdkit 1.32 the readahead filter does nothing with curl, but large cache blocks do."""

    def backing(self) -> Backing:
        nbdkit, socket = find_server("nbdkit"), self.setting.directory / "nbdkit"
        assert nbdkit

        def module(name: str) -> Path:
            return next(nbdkit.parents[1].glob(f"lib/*/nbdkit/*/nbdkit-{name}.so"))

        command: list[Word] = [
            *("env", f"TMPDIR={self.setting.on_storage}", nbdkit, "--foreground", "--readonly"),
            *("--unix", socket, "--pidfile", socket.with_suffix(".pid")),
            *(f"--filter={module(f'{name}-filter')}" for name in ("readahead", "cache")),
            *(module("curl-plugin"), f"url={URL}", "cache-on-read=true"),
            f"cache-min-block-size={self.window()}",
        ]
        server = self.stack.enter_context(background([*self.setting.limited, *command], "nbdkit"))
        server.wait_until(socket.with_suffix(".pid").exists, "its socket")
        self.pid = server.process.pid
        return Backing(f"nbd+unix:///?socket={socket}", self.workload.suffix)

    def kept(self) -> set[Path]:
        """The cache filter unlinks its file."""
        return super().kept() | {
            fd
            for fd in Path(f"/proc/{self.pid}/fd").iterdir()
            if fd.is_file() and fd.readlink().is_relative_to(self.setting.on_storage)
        }

    def daemon_bytes(self) -> int:
        return kib_fields(self.pid, "status")["VmRSS"]


class Streamed(Remote):
    """yolofs is mounted on an empty source and store, and the pull is on the clock."""

    def prepare(self) -> None:
        self.layout = self.workload.home / "pushed"
        if not (self.layout / "index.json").exists():
            image, disk = self.workload.recordings[0].boot_image, self.workload.file(0)
            target = (f"oci:{self.layout}:latest", "--disk", disk, "--disk-url", URL)
            self.call(program("yoloctl"), "push", image, *target)

    def backing(self) -> Backing:
        self.origin = show_as_registry(self.layout, self.root)
        node = self.setting.on_storage
        (node / "source").mkdir()
        store = (node if self.case.store == "storage" else self.setting.directory) / "store"
        places = node / "source", self.setting.directory / "mount", store
        self.mount = self.stack.enter_context(yolofs(*places, wrapper=self.setting.limited))
        self.mounts = [self.mount]
        return Backing(str(self.mount.path / NAME), self.workload.suffix)

    def beside(self) -> None:
        pull = ("pull", self.mount.path, self.origin, "--stream", NAME, "--insecure")
        begin = time.monotonic()
        self.call(program("yoloctl"), *pull)
        self.pull_seconds = time.monotonic() - begin

    def daemon_bytes(self) -> int:
        return self.mount.memory()

    def measures(self) -> dict[str, float]:
        hit, miss = hits_and_misses(self.mount.status())
        own = {"pull_seconds": self.pull_seconds, "hit_bytes": hit, "miss_bytes": miss}
        measures = super().measures()
        measures["memory_bytes"] += resident_bytes(self.mount.path / NAME, on_yolofs=True)
        return measures | own
