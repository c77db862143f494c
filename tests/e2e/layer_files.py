"""Layers with what overlays and filesystems find hard, as tar files."""

import io
import struct
import tarfile

from harness import seeded

CAP_NET_RAW = 13
CAPABILITY = struct.pack("<5I", 0x02000001, 1 << CAP_NET_RAW, 0, 0, 0)
LONG_VALUE = "0123456789" * 350


def member(name, data=b"", kind=tarfile.REGTYPE, xattrs=(), **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), 1_700_000_000
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    info.pax_headers = {
        f"SCHILY.xattr.{key}": value.decode(errors="surrogateescape")
        for key, value in dict(xattrs).items()
    }
    for key, value in fields.items():
        setattr(info, key, value)
    return info, io.BytesIO(data)


def directory(name, **fields):
    return member(name, kind=tarfile.DIRTYPE, **fields)


def write_layer(path, *members):
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for info, data in members:
            tar.addfile(info, data)
    return path


def hard_layers(scratch, base):
    with tarfile.open(base) as tar:
        grep, identity = (tar.extractfile(name).read() for name in ("./bin/grep", "./usr/bin/id"))
    lower = write_layer(
        scratch / "lower.tar",
        *(directory(f"t/{name}") for name in ("", "opaque", "merged", "moved", "removed")),
        *(member(f"t/{name}/old", b"old") for name in ("opaque", "merged", "moved", "removed")),
        member("t/whited-out", b"gone"),
        member("t/linked", b"one inode"),
        member("t/link", kind=tarfile.LNKTYPE, linkname="t/linked"),
        member("t/symlink", kind=tarfile.SYMTYPE, linkname="merged/../linked"),
        member("t/fifo", kind=tarfile.FIFOTYPE),
        member("t/null", kind=tarfile.CHRTYPE, devmajor=1, devminor=3),
        member("t/capable", grep, mode=0o755, xattrs={"security.capability": CAPABILITY}),
        member("t/setuid", identity, mode=0o4755, uid=1234),
        member("t/secret", b"secret", mode=0o600),
        member("t/xattrs", b"x", xattrs={"user.long": LONG_VALUE.encode()}),
        member("t/data", seeded(300_000)),
        member("t/é " + "n" * 250, b"long name"),
    )
    upper = write_layer(
        scratch / "upper.tar",
        *(directory(f"t/{name}") for name in ("", "opaque", "merged")),
        member("t/.wh.whited-out"),
        member("t/opaque/.wh..wh..opq"),
        *(member(f"t/{name}/new", b"new") for name in ("opaque", "merged")),
    )
    return [lower, upper]


def numbered_layers(scratch, count):
    return [
        write_layer(scratch / f"{number}.tar", member(f"layer{number}", b"%d\n" % number))
        for number in range(count)
    ]
