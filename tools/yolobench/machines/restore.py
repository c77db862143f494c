"""VMs that are restored from a snapshot, whose memory QEMU maps from a file on the storage.

The state of the devices and the guest's disk are on the local disk. QEMU describes the method in
docs/system/vm-templating.rst.
"""

import json
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from lab import qemu
from lab.guests import READY, Guest
from lab.process import LabError

from .. import catalogue
from . import inside
from .base import Machine, Setting
from .vms import Vm, Vms

REQUESTS = {
    "debian": "systemctl status --no-pager ssh",
    "tiny": "find /root/data/boot -type f -exec cat {} + | md5sum",
}

# What guest-shell is to the Debian guest. It runs in the initrd, in place of the usual init.
TINY_SHELL = (
    "mount -t devtmpfs dev /dev; modprobe -a virtio_pci virtio_blk; "
    "mount -t ext4 -o ro /dev/vda /root; exec <>/dev/ttyS1 >&0 2>&0; stty raw -echo; "
    f"echo {READY} >/dev/ttyS0; "
    f"while read -r line; do (eval $line); echo YOLO-STATUS $? {inside.ENDED}; done"
)


def _connect(path: Path, vm: Vm) -> socket.socket:
    """As soon as QEMU listens."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(vm.setting.timeout)

    def output() -> str:
        return vm.child.output() if connection.connect_ex(str(path)) else "connected"

    vm.await_text("connected", output, "QEMU")
    return connection


class Restore(Vm):
    """Ready when it has answered one request. With `saving`, its memory goes to the file."""

    def __init__(
        self, setting: Setting, workload: "Restores", memory: Path, index: int, saving: bool = False
    ) -> None:
        disk = workload.guest.disk if saving else workload.home / "disk.qcow2"
        super().__init__(setting, workload.guest, disk, index)
        self.request, self.state = REQUESTS[setting.case.image], workload.home / "state"
        self.monitor, self.channel = (self.port.with_suffix(end) for end in (".qmp", ".state"))
        backend = f"memory-backend-file,id=ram,size={workload.guest.memory_mib}M"
        backend += f",mem-path={qemu.option_value(memory)},share={'on' if saving else 'off'}"
        self.command += ["-object", backend, "-machine", "memory-backend=ram"]
        self.command += ["-qmp", f"unix:{self.monitor},server=on,wait=off"]
        self.command += [] if saving else ["-incoming", "defer"]

    @contextmanager
    def _migration(self, command: str) -> Iterator[None]:
        """Of all but the memory. The block sends or receives it, through `channel`."""
        with _connect(self.monitor, self) as connection, connection.makefile("rw") as stream:

            def execute(name: str, **arguments: object) -> Any:
                print(
                    json.dumps({"execute": name, "arguments": arguments}), file=stream, flush=True
                )
                for answer in map(json.loads, stream):
                    if "error" in answer:
                        raise LabError(f"QEMU refused {name}: {answer['error']['desc']}")
                    if "return" in answer:
                        return answer["return"]
                raise self.child.failure(f"ended during {name}")

            execute("qmp_capabilities")
            ignore_memory = {"capability": "x-ignore-shared", "state": True}
            execute("migrate-set-capabilities", capabilities=[ignore_memory])
            execute(command, uri=f"unix:{self.channel}")
            yield
            self.await_text("completed", lambda: execute("query-migrate")["status"], "QEMU")

    def save(self) -> None:
        """Boots the guest, and has it answer once, so that it will need nothing of its disk."""
        super().boot()
        self.shell(self.request)
        with socket.create_server(str(self.channel), family=socket.AF_UNIX) as listener:
            listener.settimeout(self.setting.timeout)
            with self._migration("migrate"), listener.accept()[0] as connection:
                self.state.write_bytes(connection.makefile("rb").read())

    def boot(self) -> float:
        self.start()
        with self._migration("migrate-incoming"), _connect(self.channel, self) as connection:
            connection.sendall(self.state.read_bytes())
        self.shell(self.request)
        return time.monotonic()


class Restores(Vms):
    # The guest's timers make each restore touch a few pages of its own.
    recorded_boots = 3

    def _guest(self) -> Guest:
        guest = catalogue.guest(self.case.image, {})
        if guest.kernel_arguments is not None:
            shell = f' rdinit=/bin/sh -- -c "{TINY_SHELL}"'
            return replace(guest, kernel_arguments=guest.kernel_arguments + shell)
        inside.furnish(guest.disk, self.home / "furnished.raw")
        return replace(guest, disk=self.home / "furnished.raw")

    def install(self) -> None:
        self.guest = self._guest()
        self.original, self.suffix = self.home / "memory", "memory"
        with closing(Restore(self.unmeasured(), self, self.original, 0, saving=True)) as first:
            first.save()
        assert first.vm.overlay
        shutil.move(first.vm.overlay, self.home / "disk.qcow2")
        self.install_files(self._record)

    def machine(self, setting: Setting, index: int) -> Machine:
        return Restore(setting, self, setting.seen(self.source(index), self.file(index)), index)
