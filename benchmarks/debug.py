"""Checks that `irscope debug` names each planted fault, and raises no alarm on healthy programs.

python -m benchmarks debug FOLDER [record]

`record` first fills FOLDER, which needs a GPU, transformers, timm and liger-kernel. It debugs every program, gives some
kept launches to `repro` and `try`, and then times compiled GPT-2 steps with and without the checks.

The check reads every trace in FOLDER. It fails if a fault has the wrong rule, line or step, if a healthy program has a
fault, or if under 90% of its Inductor launches were compared. It also fails if `try` or `repro` misjudges a kept
launch, if `--only nan` costs over 2x, or if all checks cost over 5x.
"""

import json
import re
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks import overhead
from benchmarks.common import IRSCOPE, ROOT, WORKLOADS, caches, environment, print_table, record_and_judge, run


class Answer(NamedTuple):
    rule: str
    file: str | None
    line: int | None
    step: int | None

    def __str__(self) -> str:
        return f"{self.rule}, {self.file}:{self.line}, step {self.step}"


PLANTED = WORKLOADS / "planted_faults.py"
ANSWERS = {
    mark[1]: Answer(mark[2], PLANTED.name, number, int(mark[3]))
    for number, line in enumerate(PLANTED.read_text().splitlines(), 1)
    if (mark := re.search(r"# (\w+): ([\w-]+) at (\d+)$", line))
}
MODELS = "gpt2 llama resnet convnext scaled reduce_overhead gpt2_eager resnet_eager scaled_eager captured loaded"
HEALTHY = {
    "flex": [WORKLOADS / "flex.py", 256],
    "liger": [WORKLOADS / "liger.py", 256],
    **{name: [WORKLOADS / "healthy.py", name] for name in MODELS.split()},
}
PROGRAMS = {**HEALTHY, **{name: [PLANTED, name] for name in ANSWERS}}
# The kernel of a fault, and the edit that cures it.
CURES = {
    "triton_softmax": ("softmax_rows", "tl.exp(scores)", "tl.exp(scores - tl.max(scores, 0))"),
    "store_one_past": ("halve", "at <= count", "at < count"),
    "next_slice": ("fill_part", "tl.store(part + at, 1.0)", "tl.store(part + at, 1.0, at < count)"),
}
FAULT_RULES = ("non-finite", "out-of-bounds", "wrong-result", "gpu-fault")
ENOUGH = 0.9
MOST_COST = {"nan": 2, "debug": 5}
LAYERS = (12, 2)


# On the GPU


def logged(log: Path, *command, **variables) -> None:
    """The log's last line is the exit status, which is 1 for a fault."""
    with log.open("w") as stream:
        ended = subprocess.run(
            list(map(str, command)), cwd=ROOT, env=environment(**variables), stdout=stream, stderr=subprocess.STDOUT
        )
        print(f"exit {ended.returncode}", file=stream)
    print(f"{log.stem} exits {ended.returncode}", flush=True)


def settings(folder: Path, name: str) -> dict:
    threads = 3 if name in HEALTHY else 1  # a planted program has too few kernels to pay for a pool
    return {**caches(folder / name), "TORCHINDUCTOR_COMPILE_THREADS": threads, "OMP_NUM_THREADS": 1}


def record_program(folder: Path, name: str) -> None:
    trace = folder / f"{name}.irscope"
    logged(trace.with_suffix(".log"), *IRSCOPE, "debug", "-o", trace, *PROGRAMS[name], **settings(folder, name))
    if name in CURES:
        record_cure(folder, name)


def record_cure(folder: Path, name: str) -> None:
    kernel, faulty, cured = CURES[name]
    trace, repro, variables = folder / f"{name}.irscope", folder / f"{name}-repro", settings(folder, name)
    for trial, edit in (("cured", cured), ("uncured", f"({faulty})")):
        (source := folder / f"{name}-{trial}.py").write_text(PLANTED.read_text().replace(faulty, edit))
        logged(source.with_suffix(".log"), *IRSCOPE, "try", trace, kernel, "--source", source, **variables)
    run(*IRSCOPE, "repro", trace, kernel, "-o", repro)
    logged(repro.with_suffix(".log"), sys.executable, repro / "repro.py", **variables)


class TimedRun(overhead.Worker):
    """Runs the GPT-2 step plainly, with `--only nan`, or with all checks."""

    def __init__(self, folder: Path, layers: int, mode: str) -> None:
        (folder := folder / f"cost-{layers}").mkdir(parents=True, exist_ok=True)
        self.mode, self.output = mode, folder / f"gpt2-{mode}.irscope"
        checks = ["--only", "nan"] if mode == "nan" else []
        prefix = [sys.executable] if mode == "plain" else [*IRSCOPE, "debug", *checks, "-o", self.output]
        self.process = subprocess.Popen(
            [*prefix, WORKLOADS / "gpt2_turns.py", str(layers)],
            cwd=ROOT,
            env=environment(**caches(folder), TORCHINDUCTOR_COMPILE_THREADS=3),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.output.with_suffix(".log").open("w"),
            text=True,
        )
        self._answer()


def record(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(16) as pool:
        teams = [[pool.submit(TimedRun, folder, layers, mode) for mode in ("plain", *MOST_COST)] for layers in LAYERS]
        list(pool.map(lambda name: record_program(folder, name), PROGRAMS))
    for team in teams:
        overhead.take_turns("gpt2", [worker.result() for worker in team], 6)
    overhead.finish_all([worker.result() for team in teams for worker in team])


# The judgement


def summary_of(trace: Path) -> dict:
    return json.loads(run(*IRSCOPE, "summary", trace, "--json"))


def answers_in(summary: dict) -> list[Answer]:
    return [
        Answer(
            finding["rule"],
            finding["file"] and Path(finding["file"]).name,
            finding["line"],
            finding["data"].get("step"),
        )
        for finding in summary["findings"]
        if finding["rule"] in FAULT_RULES
    ]


def status_in(log: Path) -> str:
    return log.read_text().rstrip().rpartition("\n")[2]


def judge_planted(trace: Path) -> tuple[list, bool]:
    answers, right = answers_in(summary_of(trace)), ANSWERS[trace.stem]
    is_met = answers == [right] and status_in(trace.with_suffix(".log")) == "exit 1"
    return [trace.stem, right, "the same" if answers == [right] else "; ".join(map(str, answers)) or "nothing"], is_met


def judge_healthy(trace: Path) -> tuple[list, bool]:
    summary, status = summary_of(trace), status_in(trace.with_suffix(".log"))
    answers, shares = answers_in(summary), {}
    for check, kinds in (("nan", None), ("bounds", ("handwritten", "inductor")), ("reference", ("inductor",))):
        rows = [row for row in summary["debug"]["coverage"] if row["check"] == check]
        rows = [row for row in rows if kinds is None or row["kind"] in kinds]
        shares[check] = sum(row["checked"] for row in rows), sum(row["total"] for row in rows)
    compared, launches = shares["reference"]
    cells = [f"{checked} of {total}" if total else "" for checked, total in shares.values()]
    is_met = not answers and status == "exit 0" and compared >= ENOUGH * launches
    return [trace.stem, "; ".join(map(str, answers)) or "none", status, *cells], is_met


def judge_cure(repro_log: Path) -> tuple[list, bool]:
    name = repro_log.stem.removesuffix("-repro")
    cured, uncured = (repro_log.with_stem(f"{name}-{trial}").read_text() for trial in ("cured", "uncured"))
    checks = ["cures it" in cured, "does not cure it" in uncured, status_in(repro_log) == "exit 1"]
    return [name, *("right" if is_right else "wrong" for is_right in checks)], all(checks)


def judge_costs(turns: Path) -> list[tuple[list, bool]]:
    times = dict(json.loads(turns.read_text()))
    results = []
    for mode, most in MOST_COST.items():
        ratio = statistics.median(checked / plain for checked, plain in zip(times[mode], times["plain"]))
        milliseconds = (f"{statistics.median(times[name]) * 1e3:.1f}" for name in ("plain", mode))
        results.append(([turns.parent.name.removeprefix("cost-"), mode, *milliseconds, f"{ratio:.2f}x"], ratio <= most))
    return results


def judge(folder: Path) -> None:
    traces = sorted(folder.glob("*.irscope"))
    if not traces:
        sys.exit(f"{folder} holds no trace; `record` makes them")
    tables = {
        ("Fault", "Planted", "Reported"): [judge_planted(trace) for trace in traces if trace.stem in ANSWERS],
        ("Healthy program", "Alarm", "Status", "nan", "bounds", "reference"): [
            judge_healthy(trace) for trace in traces if trace.stem in HEALTHY
        ],
        ("Kept launch", "A cure", "No cure", "repro"): [judge_cure(log) for log in sorted(folder.glob("*-repro.log"))],
        ("Layers", "Checks", "Plain ms", "Checked ms", "Cost"): [
            result for turns in sorted(folder.glob("cost-*/gpt2.json")) for result in judge_costs(turns)
        ],
    }
    for headings, results in tables.items():
        print_table([*headings, "Met"], [[*row, "yes" if is_met else "no"] for row, is_met in results])
        print()
    if missing := sorted(set(PROGRAMS) - {trace.stem for trace in traces}):
        print("These left no trace:", ", ".join(missing))
    sys.exit(bool(missing) or not all(is_met for results in tables.values() for _, is_met in results))


if __name__ == "__main__":
    record_and_judge(__doc__, record, judge)
