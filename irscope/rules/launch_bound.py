from __future__ import annotations

from collections.abc import Iterator

from irscope import text
from irscope.analysis.run import RunFacts
from irscope.rules.finding import Finding
from irscope.rules.rule import RunRule
from irscope.rules.step_findings import by_line, of_step, saw_the_host, stake_grew, step_finding

WARNING_SHARE = 0.15  # nearly every step has a few late launches, and the cure is a large change
_AROUND_GRAPHS = (
    "CUDA graphs already replay most of them, so the time goes to the code between the replays. Capture more of the "
    "step in one graph, or raise the batch size."
)


def check(facts: RunFacts) -> Iterator[Finding]:
    steps = facts.steps.main
    if steps is None or not steps.late_launches:
        return
    time, launches = sum(steps.late_launches.values()), round(steps.launches)
    place, _, _ = max(by_line(steps.late_launches), key=lambda line: line[1])
    calls = facts.trace.calls
    replayed = sum(usage.launches for call, usage in steps.calls.items() if calls[call].replayed)
    advice = _AROUND_GRAPHS if 2 * replayed > steps.launches else "Use CUDA graphs, or give each launch more work."
    message = (
        f"The GPU finishes kernels faster than the host launches them, and idles for {of_step(steps, time)}. Its "
        f"{text.count(launches, 'launch runs', 'launches run')} for {text.duration(steps.busy_ns / launches)} on "
        f"average. {advice}"
    )
    yield from step_finding(RULE.name, steps, time, place, message, WARNING_SHARE, launches=launches)


RULE = RunRule(
    name="launch-bound",
    what="The GPU idled between kernels, because the host could not launch them fast enough.",
    why="Python and torch spend 5 to 30 µs on each launch. Where kernels are shorter than that, the host sets the "
    "pace, and faster kernels gain nothing. The line is the one whose launches came latest in all.",
    example="for _ in range(tokens):\n    logits = model(last_token, cache)  # hundreds of kernels of a few µs",
    fix='Replay the step as a CUDA graph, as `torch.compile(mode="reduce-overhead")` does. Otherwise raise the batch '
    "size, or launch less with `torch.compile` and with `fused=True` in the optimizer.",
    check=check,
    advisory=True,
    can_check=saw_the_host,
    is_worse=stake_grew,
)
