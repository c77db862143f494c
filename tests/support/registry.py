"""Debian's docker-registry on loopback, and a relay that breaks a transfer."""

import contextlib
import json
import re
import socket
import threading
from dataclasses import dataclass
from pathlib import Path

from harness import run, spawn, wait_until
from harness.namespace import CACHE

PROGRAM = CACHE / "registry/usr/bin/docker-registry"
USER, PASSWORD = "operator", "right"
BCRYPT = "$2b$04$AweiLJ2yqeuZ6hV0M.ozs.l9TK2TcR4QngdyxF5MEp0Yj35B9xgiW"


@dataclass
class Registry:
    port: int
    blobs: Path
    certificates: Path

    def at(self, name, port=None):
        return f"docker://127.0.0.1:{port or self.port}/{name}"


@contextlib.contextmanager
def registry(home, *, secure):
    """A secure one has TLS, and wants USER and PASSWORD."""
    certificates, key, log = home / "certificates", home / "key", home / "log"
    certificates.mkdir(parents=True)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(home)}},
        "http": {"addr": "127.0.0.1:0"},
    }
    if secure:
        run(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", "/CN=registry", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", key, "-out", certificates / "ca.crt"),
        )
        (home / "users").write_text(f"{USER}:{BCRYPT}\n")
        config["http"]["tls"] = {"certificate": str(certificates / "ca.crt"), "key": str(key)}
        config["auth"] = {"htpasswd": {"realm": "tests", "path": str(home / "users")}}
    (home / "config.yml").write_text(json.dumps(config))
    with log.open("w") as output:
        # It would take skopeo's REGISTRY_AUTH_FILE for a setting of its own.
        server = spawn(PROGRAM, "serve", home / "config.yml", env={}, stdout=output, stderr=output)

    def listening():
        assert server.poll() is None, log.read_text()
        return re.search(r"listening on 127\.0\.0\.1:(\d+)\D", log.read_text())

    try:
        port = int(wait_until(listening, "the registry")[1])
        yield Registry(port, home / "docker/registry/v2/blobs/sha256", certificates)
    finally:
        server.kill()
        server.wait()


@contextlib.contextmanager
def relay(port, limit, *, stall=False):
    """Passes `limit` bytes of each connection in each direction, and then cuts it or stalls.

    Gives its port, and an event that is set when a limit has been reached.
    """
    reached = threading.Event()

    def pump(origin, target):
        left = limit
        with contextlib.suppress(OSError):
            while left and (data := origin.recv(min(left, 65536))):
                target.sendall(data)
                left -= len(data)
        if not left:
            reached.set()
        if left or not stall:
            hang_up(origin, target)

    def hang_up(*ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                sockets.extend(pair)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    listener = socket.create_server(("127.0.0.1", 0))
    sockets = [listener]
    threading.Thread(target=accept, daemon=True).start()
    try:
        yield listener.getsockname()[1], reached
    finally:
        hang_up(*sockets)
        for each in sockets:
            each.close()
