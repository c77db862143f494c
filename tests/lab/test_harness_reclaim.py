"""The harness repeats a test for a count that reclaim may have spoilt, and for nothing else."""

import os
import sys

from harness import namespace, run

CONFTEST = """
import itertools
from harness import reclaim
reclaim.disturbed_pages = itertools.count().__next__

def pytest_configure(config):
    config.pluginmanager.register(reclaim.Reclaim())
"""

# Each fails only the first time, but for the last.
TESTS = """
import collections, pytest
from harness import Count, Traffic
runs = collections.Counter()
pytestmark = pytest.mark.page_cache

@pytest.fixture
def first(request):
    runs[request.node.name] += 1
    return int(runs[request.node.name] == 1)

def test_count(first): assert Count(5 + first) - Count(5) == 0
def test_traffic(first): assert Traffic(miss=first) == Traffic()
def test_bytes(first): assert bytes([first]) == bytes(1)
def test_exit_code(first): assert first == 0
def test_both(first): assert Count(1) > 0 and not first
def test_error(first): 1 / (1 - first)
def test_bytes_and_then_a_count(first):
    try:
        if first: raise OSError
    finally:
        assert Count(first) == 0
def test_always(): assert Count(1) == 0
"""


def test_only_counts_are_repeated_and_each_repetition_is_listed(scratch):
    (scratch / "conftest.py").write_text(CONFTEST)
    (scratch / "test_inner.py").write_text(TESTS)
    path = {"PYTHONPATH": f"{namespace.CHECKOUT}/tests:{namespace.CHECKOUT}/tools"}
    words = [sys.executable, "-m", "pytest", "-rp", "--tb=no"]
    lines = run(*words, cwd=scratch, env=os.environ | path, check=False).stdout.splitlines()

    def names(mark):
        return [line.split("::test_")[1].split(":")[0] for line in lines if mark in line]

    assert names("PASSED") == ["count", "traffic"]
    assert names("were reclaimed") == ["count", "traffic", "always", "always"]
    assert "6 failed, 2 passed" in lines[-1]
