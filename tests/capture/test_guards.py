"""Each expected distance follows from the sizes in the script: a float has four bytes."""

import json
import math
import subprocess
import sys

import pytest

from tests.support import SCRIPTS, environment, release

STRAYS = {
    "no mask": ["store", "y", 32, [2]],
    "before": ["load", "x", -8, [0]],
    "far": ["load", "x", 1 << 32, [2]],
    "into the next slice": ["store", "y", 32, [2]],
    "from the slice before": ["load", "x", -4, [0]],
    "store beside unused neighbours": ["store", "y", 4, [0]],
    "past that element's storage": ["store", "y", 4, [2]],
    "loop": ["load", "x", 64, [0, 1]],
    "branch": ["atomic", "y", 4, [0]],
    "casts": ["store", "pair.1", 2, [0]],
    "call": ["load", "pair.0", 4, [0]],
    "index": ["load", "x", 4, [0]],
    "queue": ["store", "y", 4, [3]],
    "lock": ["atomic", "lock", 4, [4]],
    "read back": ["store", "y", 4, [0]],
    "unused lanes": ["load", "x", 16, [0]],
    "device descriptor": ["load", "b", 8, [0]],
    "host descriptor": ["store", "out", 64, [0]],
}
BLOCK_STRAYS = {"block": ["load", "x", 8, [0]]}
GUILTY = {
    "sqrt": ("sqrt", "tt.extern_elementwise", [-0.25], "nan", 2),
    "exp": ("exp", "math.exp", [200], "inf", 0),
    "all masked": ("subtraction", "arith.subf", [-math.inf, -math.inf], "nan", 0),
    "cast": ("cast to fp16", "arith.truncf", [70000], "inf", 0),
    "mask": (None, None, [], "-inf", 0),
    "into a dot": ("division", "arith.divf", [1, 0], "inf", 0),
    "dot": ("dot", "tt.dot", [], "inf", 0),
    "atomic": ("atomic addition", "tt.atomic_rmw", [2.0**127, 2.0**127], "inf", 2),
}


def test_the_guards_and_the_evaluator_on_small_kernels():
    """It is one test, so that no second worker runs the script."""
    has_blocks = release("triton") < (3, 9)
    command = [sys.executable, SCRIPTS / "guarded_kernels.py", *([] if has_blocks else ["--no-blocks"])]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    printed = json.loads(result.stdout)

    healthy = [name for name in printed["strays"] if name.startswith("healthy")]
    assert len(healthy) == 11 + has_blocks
    assert printed["strays"] == dict.fromkeys(healthy) | STRAYS | (BLOCK_STRAYS if has_blocks else {})
    assert printed["discarded"] == [True, False]
    assert printed["table"] == [[], [[1, 32]]]

    assert printed["guilty"].pop("finite") is None
    assert {
        name: (op["op"], op["ir_line"], op["operands"], str(op["result"]), op["program"][0])
        for name, op in printed["guilty"].items()
    } == GUILTY
    assert printed["product"] == pytest.approx(0, abs=1e-4)
    assert printed["mixed"] == pytest.approx(0, abs=1e-4)
