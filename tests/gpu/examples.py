"""Traces the examples side by side on a real GPU, and checks that each trace is whole.

python -m tests.gpu.examples
"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import ROOT, irscope

STAGES = ["python", "ttir", "ttgir", "llir", "ptx", "sass"]
COUNTED = "transpose"  # it also gets a second run, under Nsight Compute
ARGUMENTS = {"slow_step": ["--compile"]}  # without it there is no compiled kernel to check


def faults(name, report):
    run, kernels = report["run"], report["kernels"]
    compiled = [kernel for kernel in kernels if kernel["origin"] in ("triton", "inductor")]
    claims = {
        "complete": run["complete"] and not run["virtual"],
        "timed": run["gpu_time_ns"] and all(kernel["timed"] == kernel["launches"] for kernel in kernels),
        "linked": run["linked_time_ns"] == run["gpu_time_ns"],
        "with every stage": compiled and all(kernel["stages"] == STAGES for kernel in compiled),
        "with its extension's SASS": all("sass" in kernel["stages"] for kernel in kernels if kernel["extension"]),
        "with an op map": any(kernel["op_map"] for kernel in compiled),
        "with counters": name != COUNTED or any(kernel["counters"] for kernel in compiled),
    }
    return [f"not {claim}" for claim, holds in claims.items() if not holds] + run["warnings"]


def is_whole(script):
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "run.irscope")
        counters = ["--counters", "top:1"] if script.stem == COUNTED else []
        command = [script, *ARGUMENTS.get(script.stem, [])]
        result = irscope("trace", "--target", "gpu", *counters, "-o", output, *command, status=None)
        if result.returncode or "Next: " not in result.stderr:
            print(f"{script.stem}: exit {result.returncode}\n{result.stderr[-1500:]}", flush=True)
            return False
        report = json.loads(irscope("summary", output, "--json").stdout)  # `summary()` would take every thread's output
    found = faults(script.stem, report)
    skipped = [line for line in result.stderr.splitlines() if line.startswith("skipping ")]
    launches = sum(kernel["launches"] for kernel in report["kernels"])
    counts = f"{len(report['kernels'])} kernels, {launches} launches"
    print(f"{script.stem}: {'; '.join([*(found or ['whole']), counts, *skipped])}", flush=True)
    return not found


if __name__ == "__main__":
    scripts = [path for path in sorted((ROOT / "kernels").glob("*.py")) if "__main__" in path.read_text()]
    with ThreadPoolExecutor(len(scripts)) as pool:
        sys.exit(not all(list(pool.map(is_whole, scripts))))
