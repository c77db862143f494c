"""scripts/check-rooms finds an include of a later directory, and modules that call each other."""

import pytest

from harness import run
from harness.namespace import CHECKOUT

pytestmark = pytest.mark.plain


def function(name, body=""):
    return f"void\nyolo_{name}(void)\n{{\n    {body}\n}}\n"


@pytest.mark.parametrize(
    ("low", "fault"),
    [
        (function("low", '/* yolo_high() */ puts("yolo_high()");'), None),
        (function("low", "yolo_high();"), "these modules call each other: "),
        ('#include "high/high.h"\n' + function("low"), "src/low/low.c includes high/high.h"),
    ],
    ids=["clean", "cycle", "include"],
)
def test_each_fault_is_named(scratch, low, fault):
    files = {
        "CMakeLists.txt": "add_subdirectory(low)\nadd_subdirectory(high)\n",
        "low/low.c": low,
        "high/high.c": '#include "low/low.h"\n' + function("high", "yolo_low();"),
    }
    for name, text in files.items():
        (scratch / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / "src" / name).write_text(text)
    result = run(CHECKOUT / "scripts/check-rooms", scratch, check=False)
    assert result.returncode == bool(fault)
    assert result.stderr.startswith(fault) if fault else not result.stderr
