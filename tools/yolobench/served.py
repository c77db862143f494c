"""The policies that use yolofs, on images that the node already has."""

import shutil
from contextlib import ExitStack
from dataclasses import replace

from lab.pages import resident_bytes
from lab.process import LabError
from lab.yolofs import Daemon, hits_and_misses, yolofs

from .factors import FUSE_LAYER_POLICIES, LEARNING_POLICIES
from .machines.base import PULLED_STORE, await_learnt
from .policies import Held, Policy
from .programs import pinned
from .storage import evict_tree

RAM_MAX_SLACK_BYTES = 64 << 20
# What is learnt on a warm host includes the pages that other programs have used.
LEARNT_RAM_MAX_SLACK_BYTES = 4 << 30


class Served(Held):
    """Through yolofs, with one daemon for each of the workload's sources."""

    def prepare(self) -> None:
        recordings = self.workload.recorded(self.case)
        top = self.workload.place if self.case.store == "storage" else self.workload.home
        has_own_store = self.case.policy in LEARNING_POLICIES or self.case.fuse_layers
        kind = self.case.policy if has_own_store else "stores"
        # A learnt store goes on changing, so a warm host must not teach a cold one.
        self.top = top / f"{kind}-{len(recordings)}{'-warm' * self.case.warm}"
        sources = dict.fromkeys(each.source for each in recordings)
        self.stores = {source: self.top / str(number) for number, source in enumerate(sources)}
        self.mounts: list[Daemon] = []
        self.pinned_bytes = 0
        self.setting.served = True
        self.setting.views |= {
            source: self.setting.directory / f"mount-{store.name}"
            for source, store in self.stores.items()
        }
        try:
            self.fill_stores()
        except LabError:
            # Or a later case would take a half-filled store for a finished one.
            shutil.rmtree(self.top, ignore_errors=True)
            raise

    def fill_stores(self) -> None:
        case, is_new = self.case, not self.top.exists()
        for store in self.stores.values():
            store.mkdir(mode=0o700, parents=True, exist_ok=True)
        if is_new and case.policy == "yolofs-pulled":
            for image in (self.workload.home / PULLED_STORE).glob("*.yolo"):
                shutil.copy(image, *self.stores.values())
        elif is_new and not case.learns:
            for each in self.workload.recorded(case):
                shutil.copy(each.boot_image, self.stores[each.source])
            # The daemon keeps a layer's names in RAM only once a container has started on it.
            if case.fuse_layers:
                self._boot_beforehand()
        elif is_new:
            self._boot_beforehand()
        # The store remembers the comparison with the source across one clean remount, such as the
        # one that makes the storage cold. The runs of other cases have brought more, and those on
        # the guests' own disks have written to them too.
        if case.backing == "own":
            self._boot_beforehand()
        else:
            with ExitStack() as stack:
                self._mount(stack)
        evict_tree(self.top)

    def _boot_beforehand(self) -> None:
        """Boots each image from the cold storage, and unmounts cleanly."""
        workload = self.workload
        setting = workload.unmeasured(replace(self.setting, case=replace(self.case, warm=False)))
        workload.storage.make_cold(workload.place)
        with workload.accounted(), ExitStack() as stack:
            mounts = self._mount(stack)
            with workload.host(setting):
                workload.boot_each_image(setting)
                for mount in mounts:
                    count = workload.image_count(self.case) // len(mounts)
                    await_learnt(mount, count, setting.timeout)

    def _mount(self, stack: ExitStack, *, load: bool = True) -> list[Daemon]:
        size = sum(each.size for each in self.workload.ranges(self.case))
        size += LEARNT_RAM_MAX_SLACK_BYTES if self.case.learns else RAM_MAX_SLACK_BYTES
        tier = "ssd" if self.case.policy == "yolofs-ssd" else "ram"
        options = [*self.workload.mount_options, f"tier={tier}", f"ram_max={size >> 20}M"]
        options += ["learn"] if self.case.learns else []
        if self.case.policy in FUSE_LAYER_POLICIES:
            options.append("layers=fuse")
        mounts: list[Daemon] = []
        for source, store in self.stores.items():
            places = source, self.setting.views[source], store
            daemon = yolofs(*places, *options, load=load, wrapper=self.setting.limited)
            mounts.append(stack.enter_context(daemon))
        return mounts

    def ahead(self) -> None:
        self.mounts = self._mount(self.stack)
        if self.case.policy == "yolofs-pinned":
            programs = self.workload.programs(self.case)
            self.pinned_bytes = self.stack.enter_context(pinned(programs))
        if self.case.policy == "yolofs-ssd":
            evict_tree(self.top)

    def finish(self) -> None:
        """An unmount would discard what the daemon is still learning from these starts."""
        for mount in self.mounts if self.case.policy in LEARNING_POLICIES else []:
            await_learnt(mount, 0, self.setting.timeout)

    def _cached_on_mounts(self, served_bytes: int) -> int:
        """Layers are in a hidden directory, and opening a disk that was written drops its pages."""
        if self.case.fuse_layers or (self.case.backing == "own" and self.case.cache != "none"):
            recorded = sum(each.size for each in self.workload.ranges(self.case))
            return min(served_bytes, recorded)
        files = {
            self.setting.seen(recording.source, each.path)
            for recording in self.workload.recorded(self.case)
            for each in recording.ranges
        }
        return sum(resident_bytes(path, on_yolofs=True) for path in files)

    def measures(self) -> dict[str, float]:
        statuses = [mount.status() for mount in self.mounts]
        hit, miss = hits_and_misses(*statuses)
        for status in statuses:
            if status["starts_bypassed"]:
                raise LabError(f"yolofs was bypassed: {status['last_bypass_reason']}")

        stored = (path for store in self.stores.values() for path in store.glob("*.yolo"))
        memory = super().measures()["memory_bytes"] + sum(map(resident_bytes, stored))
        daemons = sum(mount.memory() for mount in self.mounts)
        memory += self.pinned_bytes + daemons
        blocks = sum(image["bytes"] for each in statuses for image in each["images"])
        common = {"daemon_memory_bytes": daemons, "boot_image_bytes": blocks}
        if self.case.native_layers:
            # The daemon maps the pages that it pins, which have been counted as page cache. The
            # mount's total counts once what several boot images pin.
            pins = sum(status["ram_bytes"] for status in statuses)
            return {"memory_bytes": memory - pins, **common}
        memory += self._cached_on_mounts(hit + miss)
        if self.case.distinct:
            for status in statuses:
                unshared = sum(image["ram_bytes"] for image in status["images"])
                memory += max(unshared - status["ram_bytes"], 0)
        return {"memory_bytes": memory, "hit_bytes": hit, "miss_bytes": miss, **common}


class Unloaded(Served):
    """As after a node's restart: the daemon starts on the clock, and nobody waits for its load."""

    def ahead(self) -> None:
        self.daemons = self.stack.enter_context(ExitStack())

    def beside(self) -> None:
        self.mounts = self._mount(self.daemons, load=False)

    def cold_bytes(self) -> int:
        """Each block comes from the store, where it is compressed, or from the image."""
        if self.case.store != "storage":
            return 0
        # Blocks that several images share need to be loaded only once.
        unlike = self.workload.recorded(self.case)[: None if self.case.distinct else 1]
        stored = sum(each.boot_image.stat().st_size for each in unlike)
        return min(stored, Policy.cold_bytes(self))


class Learning(Served):
    """The store is empty, so the measured boots are the ones that yolofs records."""

    def fill_stores(self) -> None:
        shutil.rmtree(self.top, ignore_errors=True)
        self.top.mkdir()

    def ahead(self) -> None:
        self.daemons = self.stack.enter_context(ExitStack())

    def last(self) -> None:
        self.mounts = self._mount(self.daemons)

    def cold_bytes(self) -> int:
        return Policy.cold_bytes(self)
