"""One yolofs daemon and its mount."""

import contextlib
import json
import os
import signal
import tempfile
from pathlib import Path

from harness import namespace
from harness.counts import Traffic, with_counts
from harness.programs import YOLOCTL, YOLOFS, run, spawn
from harness.reader import reader
from harness.system import has_ended, mounts_at, wait_until


class Mount:
    """Get one from the `mount` or `mounts` fixture, which stops it and checks how it ended.

    path        the mountpoint; the source itself with `in_place`
    behind      the source's own files, even where the mount covers them
    options     mount options beyond store=, as "ram_max=1M"; a store of None gives the default
    foreground  with -f, so that log() has the daemon's messages
    user        the uid that runs the daemon and yoloctl; it must own source and store
    rlimits     as prlimit names them: {"nofile": 1024}
    wrapper     a command that executes the daemon, as ["setpriv", ...]
    env         additions to the daemon's environment
    """

    def __init__(
        self,
        scratch,
        source,
        store,
        *,
        path=None,
        in_place=False,
        options=(),
        foreground=True,
        user=None,
        rlimits=None,
        wrapper=(),
        env=None,
        binary=YOLOFS,
    ):
        home = Path(tempfile.mkdtemp(prefix="mount", dir=scratch))
        home.chmod(0o755)
        self.source = self.behind = source
        self.store = store
        self.path = source if in_place else path or home / "mnt"
        self.options = list(options)
        self.foreground = foreground
        self.user = user
        self.rlimits = rlimits or {}
        self.wrapper = list(wrapper)
        self.env = env or {}
        self.binary = binary
        # How often the test makes the worker restart; math.inf if it cannot tell.
        self.expected_restarts = 0
        self.process = None
        self.keeper_pid = None
        self._log = home / "log"
        self._entry = None
        self._workers = set()

        if in_place:
            self.behind = home / "behind"
            self.behind.mkdir()
            namespace.bind(source, self.behind)
        elif path is None:
            self.path.mkdir()
            if user is not None:
                os.chown(self.path, user, user)
        if user is not None:
            namespace.give_runtime_directory(user)

    def command(self):
        limits = [f"--{name}={value}" for name, value in self.rlimits.items()]
        options = ([f"store={self.store}"] if self.store else []) + self.options
        return [
            *(["prlimit", *limits] if limits else []),
            *self.wrapper,
            *(self.binary, self.source, self.path),
            *(["-f"] if self.foreground else []),
            *(["-o", ",".join(options)] if options else []),
        ]

    def start(self):
        """Returns when the mount serves. Boot images may still be loading: see load()."""
        with self._log.open("a") as log:
            self.process = spawn(
                *self.command(), user=self.user, env=os.environ | self.env, stdout=log, stderr=log
            )
        if self.foreground:
            wait_until(self._answers, "the mount to serve")
        else:
            assert self.process.wait() == 0, self.log()
        return self.adopt()

    def _answers(self):
        assert self.process.poll() is None, f"yolofs ended:\n{self.log()}"
        if not mounts_at(self.path):
            return False
        result = self.ctl("status", "--json", check=False)
        return result.returncode == 0 and json.loads(result.stdout)["keeper_pid"] != self.keeper_pid

    def adopt(self):
        """Takes charge of the daemon at `path`, however it was started."""
        self._entry = mounts_at(self.path)[-1]
        self.keeper_pid = self.status()["keeper_pid"]
        return self

    def is_mounted(self):
        return self._entry is not None and self._entry.device in (
            entry.device for entry in mounts_at(self.path)
        )

    def stop(self):
        """Unmounts, and checks that the daemon ends well and restarted no worker unasked."""
        if self._entry is None:
            return
        try:
            restarts = 0
            if self.is_mounted():
                # A test may have killed the daemon whole, or have let it end.
                if not self.has_ended():
                    restarts = self.status()["restarts"]
                run("umount", "--no-canonicalize", self.path)
            wait_until(self.has_ended, "the keeper and the worker to end")
        except BaseException:
            self._destroy()
            raise
        finally:
            self._entry = None
            self._workers.clear()
        assert restarts <= self.expected_restarts, f"the worker died:\n{self.log()}"
        if self.process:
            assert self.process.wait() in (0, -signal.SIGKILL), self.log()

    def _destroy(self):
        if self.is_mounted():
            namespace.abort_connection(self._entry)
            run("umount", "--lazy", "--no-canonicalize", self.path)
        for pid in self._pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _pids(self):
        return [pid for pid in (self.keeper_pid, *self._workers) if pid > 0]

    def has_ended(self):
        return all(has_ended(pid) for pid in self._pids())

    def remount(self):
        """A new daemon and a cold kernel cache, with the store's images loaded."""
        self.stop()
        self.start().load()
        return self

    def kill_worker(self):
        """Declares one restart, causes it, and returns when the old worker has gone."""
        pid = self.status()["worker_pid"]
        self.expected_restarts += 1
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: has_ended(pid), "the worker to end")

    def log(self):
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def ctl(self, subcommand, *arguments, **settings):
        """Runs `yoloctl SUBCOMMAND MOUNTPOINT ARGUMENTS`, with the settings of run()."""
        return run(YOLOCTL, subcommand, self.path, *arguments, **{"user": self.user} | settings)

    def capture(self, name, *reads, command=None, options=(), **settings):
        """Captures these read()s, or `command`. Either starts in the mountpoint."""
        command = command or reader(*reads)
        return self.ctl("capture", name, *options, "--", *self.inside(command), **settings)

    def inside(self, command):
        return ["env", "--chdir", self.path, *command]

    def load(self, *names, **settings):
        return self.ctl("load", *names, **settings)

    def status(self):
        status = json.loads(self.ctl("status", "--json").stdout, object_hook=with_counts)
        self._workers.add(status["worker_pid"])
        return status

    def images(self):
        return {image["name"]: image for image in self.status()["images"]}

    def image_path(self, name):
        return self.store / f"{name}.yolo"

    def wait_until(self, condition, what="the status to change", timeout=30):
        """Polls until `condition(status)` is true, and returns that status."""
        return wait_until(lambda: condition(status := self.status()) and status, what, timeout)

    @contextlib.contextmanager
    def traffic(self):
        """Counts the bytes hit and missed inside the `with` block; read them after it."""
        traffic = Traffic()
        before = self.status()
        yield traffic
        after = self.status()
        traffic.hit = after["hit_bytes"] - before["hit_bytes"]
        traffic.miss = after["miss_bytes"] - before["miss_bytes"]
        traffic.prefill = after.get("prefill_bytes", 0) - before.get("prefill_bytes", 0)
