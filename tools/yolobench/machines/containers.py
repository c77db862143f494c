"""Containers under Docker, containerd, Podman, the CRI or a bare OCI runtime."""

import tarfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from lab import oci
from lab.engines import CriContainerd, Docker, DockerLike, Engine, Podman, RootlessPodman, Site
from lab.engines.containerd import NamespacedContainerd
from lab.extents import Extents
from lab.images import Image, built_layers
from lab.pages import read_tree
from lab.process import Word, program
from lab.reclaim import charged_to, reclaim
from lab.yolofs import yolofs

from .. import catalogue, runtimes
from ..factors import Case
from .base import PULLED_STORE, Machine, Recording, Setting, Workload, await_learnt, traced_ranges
from .lifecycles import CtrContainer, DockerContainer, OciContainer, Pod

# A server goes on reading just after it is ready, and an engine tidies its store.
SETTLE_SECONDS = 1
UNPACKED_FACTOR = 2  # containerd keeps the tar files too


SITES: dict[str, type[Site]] = {
    "docker": Docker,
    "containerd": NamespacedContainerd,
    "podman": Podman,
    "oci": Site,
}


def _new_site(case: Case, root: Path) -> Site:
    if case.machine == "cri":
        sandbox = Image("sandbox", built_layers("minimal"), ["sleep", "infinity"], "")
        return CriContainerd(root, sandbox)
    site = RootlessPodman(root) if case.rootless else SITES[case.machine](root)
    if isinstance(site, DockerLike):
        site.driver = case.driver
    return site


class Containers(Workload):
    """`site` has the images. `active` is the one that runs: that one, or a policy's own."""

    settle_seconds = SETTLE_SECONDS

    def _distinct(self, image: Image, index: int) -> Image:
        """Over a lowest layer of its own, an engine unpacks every other layer again."""
        path = self.home / f"lowest-{index}.tar"
        with tarfile.open(path, "w") as tar:
            tar.addfile(tarfile.TarInfo(f"image-{index}"))
        return replace(image, name=f"{image.name}-{index}", layers=[path, *image.layers])

    def install(self) -> None:
        image = catalogue.container(self.case.image, self.experiment.images, self.home)
        count = self.image_count(self.case)
        self.images = [self._distinct(image, i) for i in range(count)] if count > 1 else [image]
        size = sum(layer.stat().st_size for layer in image.layers)
        self.storage.need_room(UNPACKED_FACTOR * count * size)

        case = self.case = replace(self.case, container_cpu=0, container_memory=0)
        runtimes.check(case, self.experiment.runtime(case))
        self.site = _new_site(case, self.place / "engine")
        self.mount_options = ["allow_other"] + ["immutable"] * (case.machine == "oci")
        setting = replace(self.unmeasured(), views={self.site.root: self.home / "mount"})
        # Only what is read through the mount is recorded exactly.
        through_fuse = case.driver == "overlay" and not case.rootless
        with self._running(setting, wrapped=through_fuse):
            self.layers = [self._load(each) for each in self.images]
            if isinstance(self.site, CriContainerd):
                self.layers[0] += self._load(self.site.sandbox)
            if any(each.policy == "yolofs-pulled" for each in self.experiment.cases):
                self._learn_while_cached(setting)
            if case.driver == "overlay":
                self._record(setting, *["layers=fuse"] * through_fuse)
        # Btrfs does not tell where on the device its extents are.
        has_extents = self.storage.disk and self.recordings and case.filesystem != "btrfs"
        self.extents = Extents(self.tops(case), case.filesystem) if has_extents else None

    def _record(self, setting: Setting, *options: str) -> None:
        source, store = self.site.root, self.home / "captured"
        with yolofs(source, setting.views[source], store, *self.mount_options, *options) as mount:
            for index in range(len(self.images)):
                with closing(self.machine(setting, index)) as one, mount.capturing(str(index)):
                    one.boot()
                    time.sleep(SETTLE_SECONDS)
                path = store / f"{index}.yolo"
                self.recordings.append(Recording(source, path, traced_ranges(path, source)))

    def _learn_while_cached(self, setting: Setting) -> None:
        places = self.site.root, self.home / "mount", self.home / PULLED_STORE
        with yolofs(*places, *self.mount_options, "learn") as mount:
            self.boot_each_image(setting)
            await_learnt(mount, len(self.images), setting.timeout)

    def tops(self, case: Case) -> list[Path]:
        return list(dict.fromkeys(top for tops in self.layers[: case.count] for top in tops))

    def _load(self, image: Image) -> list[Path]:
        if not isinstance(self.site, Engine):
            oci.unpack(image.layers, self.site.root / image.name)
            return [self.site.root / image.name]
        self.site.load(image)
        return self.site.layers(image)

    def programs(self, case: Case) -> list[Word]:
        runtime = str(self.experiment.runtime(case))
        if case.machine == "oci":
            return [runtime]
        client = ["/usr/bin/docker"] if case.machine == "docker" else []
        engine = "containerd" if case.machine == "cri" else case.machine
        return [engine, *client, runtime, program("yolo-runc")]

    @contextmanager
    def in_memory(self, setting: Setting) -> Iterator[Mapping[Path, Path]]:
        """The layers stay where the engine has them; `host` reads them."""
        yield {}

    @contextmanager
    def _running(self, setting: Setting, *, wrapped: bool) -> Iterator[None]:
        path = str(self.experiment.runtime(setting.case))
        runtime: list[Word] = [path]
        if wrapped and isinstance(self.site, Engine):
            runtime = [program("yolo-runc"), f"--yolo-runtime={path}"]
        self.active = setting.node.engine if setting.node else self.site
        self.runtime = self.active.set_runtime(*runtime, *runtimes.options(path))
        with self.active.running():
            yield

    @contextmanager
    def accounted(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.storage.disk:
                stack.enter_context(charged_to(f"{self.site.cgroup}-host"))
            yield

    @contextmanager
    def counting(self) -> Iterator[dict[str, float]]:
        measures: dict[str, float] = {}
        if not self.storage.disk or not self.extents or self.active is not self.site:
            yield measures
            return
        with self.storage.disk.logging_reads() as reads:
            yield measures
        of_layers = len(self.extents.owners(reads))
        measures |= {"layer_reads": of_layers, "other_reads": len(reads) - of_layers}

    def reclaim(self) -> None:
        """Makes the emulated disk cold under the running engine."""
        assert self.storage.disk
        reclaim(self.storage.disk, f"{self.site.cgroup}-host", self.active.cgroup)

    @contextmanager
    def host(self, setting: Setting) -> Iterator[None]:
        case, disk = setting.case, self.storage.disk
        with self._running(setting, wrapped=setting.served and not case.native_layers):
            time.sleep(SETTLE_SECONDS)
            if disk and case.programs == "storage":
                # The running engine keeps the pages that it has mapped.
                disk.forget_metadata()
            elif disk and not case.warm:
                self.reclaim()
            for layer in self.tops(case) if setting.in_memory or case.warm else []:
                read_tree(layer)
            yield

    def machine(self, setting: Setting, index: int) -> Machine:
        site, name = self.active, f"machine-{index}"
        image = setting.node.image if setting.node else self.images[index % len(self.images)]
        if isinstance(site, CriContainerd):
            return Pod(setting, site, image, name)
        if isinstance(site, DockerLike):
            runtime = self.runtime if isinstance(site, Podman) else "runc"
            container = DockerContainer(setting, site.client(), image, name)
            container.options = [f"--runtime={runtime}", *site.container_options(name)]
            return container
        if isinstance(site, Engine):
            return CtrContainer(setting, site.client(), image, name)

        bare = OciContainer(setting, [self.runtime, "--root", site.state / "oci"], image, name)
        bare.bundle, writable = setting.directory / name, setting.on_storage / name
        writable.mkdir()
        writable.chmod(0o1777)
        root = setting.seen(site.root, site.root / image.name)
        oci.write_bundle(bare.bundle, image, root, f"/{site.cgroup}/{name}", writable, bare.limits)
        return bare
