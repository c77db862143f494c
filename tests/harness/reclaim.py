"""Repeats a test whose count was off, if the kernel reclaimed or moved pages while it ran.

Some hosts reclaim cached pages at random even with memory to spare, as DAMON does. Only a test with
the marker `page_cache` is repeated, and only if what failed is a comparison of a Count. Wrong
bytes, errors and exit codes fail at once. Each repetition is listed at the end of the run.
"""

import operator
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from harness.counts import Count, Traffic

ATTEMPTS = 3
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _counter(name):
    counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counters.get(name, 0))


def reclaimed_pages():
    return _counter("pgsteal_file")


def disturbed_pages():
    """A page that compaction is moving is unmapped for a moment, and cannot be evicted."""
    return reclaimed_pages() + _counter("pgmigrate_success")


class Reclaim:
    def __init__(self):
        self._repeated = []
        self._compared = []
        self._only_a_count_failed = False

    def pytest_assertrepr_compare(self, op, left, right):
        """Called for each comparison that a failing assertion has evaluated, true ones too."""
        counts = op in COMPARISONS and any(isinstance(x, Count | Traffic) for x in (left, right))
        self._compared.append(COMPARISONS[op](left, right) if counts else None)

    def pytest_runtest_makereport(self, call):
        if call.when == "call":
            self._only_a_count_failed = (
                call.excinfo is not None
                and call.excinfo.errisinstance(AssertionError)
                and call.excinfo.value.__context__ is None
                and None not in self._compared
                and self._compared[-1:] == [False]
            )
        self._compared.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item, nextitem):
        if not item.get_closest_marker("page_cache"):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for attempt in range(1, ATTEMPTS + 1):
            before = disturbed_pages()
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
            failed = [report for report in reports if report.failed]
            pages = disturbed_pages() - before
            is_excused = [r.when for r in failed] == ["call"] and self._only_a_count_failed
            if not is_excused or not pages or attempt == ATTEMPTS:
                break
            reason = failed[0].longrepr.reprcrash.message.splitlines()[0]
            cause = f"{pages} pages were reclaimed or moved"
            self._repeated.append(f"{item.nodeid}: {reason} ({cause})")
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_terminal_summary(self, terminalreporter):
        if self._repeated:
            terminalreporter.section("repeated after reclaim", yellow=True)
            for line in self._repeated:
                terminalreporter.line(line)
