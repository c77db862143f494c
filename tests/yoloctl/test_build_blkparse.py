"""yoloctl build --blkparse on a real partition. tests/e2e has a trace that blktrace made."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

import pytest
from volumes import tmpfs

from harness import BLOCK, MIB, YOLOCTL, one_line, run, seeded, write_at
from harness.images import runs

START = 4096
SUMMARY = """CPU0 (loop0):
 Reads Queued:           3,       16KiB\t Writes Queued:           0,        0KiB
 IO unplugs:             0        \t Timer unplugs:           0

Throughput (R/W): 0KiB/s / 0KiB/s
Events (loop0): 9 entries
Skips: 0 forward (0 -   0.0%)
Input file loop0.blktrace.0 added
"""


@dataclass
class Partition:
    path: Path
    content: bytes  # of the whole disk
    disk: str
    own: str

    def sector(self, name, block):
        """Found by the block's bytes, so that it owes nothing to FIEMAP."""
        data = (self.path / name).read_bytes()[block * BLOCK :][:BLOCK]
        return self.content.index(data) // 512

    def event(self, name, block, sectors=8, kind="Q   R", device=None):
        place = f"{self.sector(name, block)} + {sectors}"
        return f"  {device or self.disk}   0   1   0.000001000   697  {kind} {place} [qemu, io]\n"

    def build(self, text, *options):
        words = [self.path, "-o", self.path / "out.yolo", "--blkparse", "-", *options]
        return run(YOLOCTL, "build", *words, input=text, stdin=None, check=False)

    def runs(self, text, *options):
        result = self.build(text, *options)
        assert result.returncode == 0, result.stderr
        return runs(self.path / "out.yolo")


@pytest.fixture
def partition(scratch, source):
    """Holds "plain", and "holey", which has more extents than one FIEMAP call returns."""
    backing = tmpfs(scratch / "memory") / "disk"
    backing.touch()
    os.truncate(backing, 16 * MIB)
    loop = Path(run("losetup", "--find", "--show", "--partscan", backing).stdout.strip())
    try:
        run("addpart", loop, 1, START, 16 * MIB // 512 - START)
        disk, own = (
            Path("/sys/block", loop.name, part, "dev").read_text().strip().replace(":", ",")
            for part in (".", f"{loop.name}p1")
        )
        node = backing.with_name("partition")
        os.mknod(node, stat.S_IFBLK | 0o600, os.makedev(*map(int, own.split(","))))
        run("mkfs.ext4", "-q", "-b", BLOCK, "-O", "^has_journal", node)
        run("mount", node, source)
    finally:
        # While it is mounted, this only marks the device to be freed at the unmount.
        run("losetup", "--detach", loop)
    (source / "plain").write_bytes(seeded(64 * BLOCK, "plain"))
    (source / "holey").touch()
    for block in range(0, 1200, 2):
        write_at(source / "holey", block * BLOCK, seeded(BLOCK, block))
    run("sync", "--file-system", source)
    return Partition(source, backing.read_bytes(), disk, own)


def test_sectors_are_mapped_to_files_in_the_order_of_the_reads(partition):
    event = partition.event
    text = (
        event("plain", 10, 24, "Q  RA")
        + event("plain", 30, kind="Q  WS")
        + event("plain", 31, device="259,99")
        + event("plain", 32, kind="A   R")
        + event("holey", 1198, 1, device=partition.own)
        + f"  {partition.disk} 0 2 0.1 697  P   N [qemu]\n"
        + f"  {partition.disk} 0 3 0.2 697  D   R 36 (12 00 00 00 24 00) [scsi_id]\n"
        + f"  {partition.disk} 0 4 0.3 697  Q  RM 0 + 8 [mount]\n"
        + event("plain", 10, 24, "C  RA")
        + event("plain", 2, kind="D   R")
    )
    expected = [(10, 3, "plain"), (1198, 1, "holey"), (2, 1, "plain")]
    assert partition.runs(text + SUMMARY) == expected
    assert partition.runs(text, "--path", "holey") == [(1198, 1, "holey")]

    saved = "".join(",".join(line.split()) + "\r\n\r\n" for line in text.splitlines())
    assert partition.runs("\ufeffdevice,cpu,sequence\r\n" + saved + "# the end") == expected


def test_a_read_counts_for_every_name_and_extent_that_it_covers(partition):
    os.link(partition.path / "plain", partition.path / "twin")
    assert partition.runs(partition.event("plain", 5)) == [(5, 1, "plain"), (5, 1, "twin")]
    everything = f"{partition.disk} 0 1 0.0 1 Q R {START} + 40000 [dd]"
    found = partition.runs(everything, "--path", "holey")
    assert sorted(found) == [(block, 1, "holey") for block in range(0, 1200, 2)]


def test_a_trace_of_another_numbering_is_refused_until_that_is_given(partition):
    text = f"253,77 0 1 0.0 1 Q R {partition.sector('plain', 7) - START} + 8 [qemu]"
    assert "reads device 253,77, and never" in one_line(partition.build(text), 1)
    assert partition.runs(text, "--device=253,77", "--start-sector=0") == [(7, 1, "plain")]


def test_a_bad_trace_is_refused_with_its_line(partition):
    good = partition.event("plain", 1)
    for text, cause in {
        "": "line 1: the trace ends without a read",
        SUMMARY: "line 8: the trace ends without a read",
        good + "\n8,0 0 1 0.0 1 Q R 12x4 + 8 [a]": 'line 3: "12x4" is not a sector',
        good + "8,0 0 1 0.0 1 Q R 1234": "line 2: a read lacks",
        good + "4096 8192 base.raw": "line 2: not an event",
        good + "rubbish": "line 2: not an event",
        "\x07tae\0\0": "line 1: a NUL byte",
        f"{partition.disk} 0 1 0.0 1 Q R 0 + 8 [a]": f"begin at sector {START}",
    }.items():
        assert cause in one_line(partition.build(text), 1)


def test_a_source_without_a_block_device_is_refused(mount, scratch):
    words = [mount.path, "-o", scratch / "out", "--blkparse", "-"]
    assert "not a yolofs mount" in one_line(run(YOLOCTL, "build", *words, check=False), 1)
