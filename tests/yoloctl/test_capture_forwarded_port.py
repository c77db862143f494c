"""--until-port behind QEMU or docker-proxy, which accept connections before any server is up."""

import socket

import pytest

from harness import BLOCK, read_direct, wait_until
from harness.capturing import capturing, hits

QEMU = "qemu-system-x86_64 -machine none -nodefaults -display none"


def test_a_forwarded_port_with_no_guest_behind_it_does_not_answer(mount, base):
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        options = ["--until-port", f"127.0.0.1:{port}", "--timeout", "4"]
        with capturing(mount, "boot", *options) as capture:
            read_direct(mount.path / base.name, 0, BLOCK)
            forward = f"hostfwd=tcp:127.0.0.1:{port}-:22"
            capture.tell(f"exec {QEMU} -netdev user,id=n,restrict=on,{forward}")
            code, messages = capture.wait()
    assert code == 1
    assert "--timeout" in messages
    assert not mount.image_path("boot").exists()


@pytest.mark.parametrize("speaks_first", [True, False])
def test_a_port_answers_under_qemu_once_it_sends_something(mount, base, speaks_first):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*server.getsockname())
        with capturing(mount, "boot", "--until-port", address) as capture:
            capture.tell(f"exec {QEMU} -qmp stdio")
            assert "QMP" in capture.process.stdout.readline()
            server.listen()
            connection, _ = server.accept()
            with connection:
                read_direct(mount.path / base.name, 0, BLOCK)
                if not speaks_first:
                    assert connection.recv(4) == b"HEAD"
                connection.sendall(b"hello\r\n")
                code, messages = capture.wait()
    assert code == 0, messages
    assert hits(mount, base.name) == BLOCK


def test_a_port_behind_docker_proxy_answers_once_its_server_listens(mount, base, scratch):
    with socket.socket() as front, socket.socket() as server:
        front.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        for each in (front, server):
            each.bind(("127.0.0.1", 0))
        port, behind = (each.getsockname()[1] for each in (front, server))
        proxy = f"docker-proxy -host-ip 127.0.0.1 -host-port {port} -container-ip 127.0.0.1"
        log = scratch / "proxy.log"
        log.touch()
        with capturing(mount, "boot", "--until-port", f"127.0.0.1:{port}") as capture:
            capture.tell(f"exec {proxy} -container-port {behind} 3>/dev/null 2>{log}")
            wait_until(lambda: log.read_text().count("refused") > 2, "three tries of the port")
            read_direct(mount.path / base.name, 0, BLOCK)
            server.listen()
            code, messages = capture.wait()
    assert code == 0, messages
    assert hits(mount, base.name) == BLOCK
