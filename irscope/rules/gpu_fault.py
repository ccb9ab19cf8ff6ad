from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from irscope import paths, text
from irscope.analysis.run import RunFacts
from irscope.model import Call, Kernel, Location
from irscope.model.gpu_faults import ASSERT_STATUS, FATAL_ERRORS, GpuFault, OddArgument, Suspect
from irscope.rules.finding import Finding
from irscope.rules.rule import RunRule

_LISTED, _ODD_LISTED, _LONGEST_NAME, _LONGEST_CONDITION = 3, 3, 64, 120
_PHASES = {"backward": ", in the backward pass", "optimizer": ", in the optimizer"}


def check(facts: RunFacts) -> Iterator[Finding]:
    """Ranks that fail alike have one finding. Once one has failed, the others only wait for it."""
    has_failure = any(process.gpu_fault and process.gpu_fault.status for process in facts.run.processes)
    findings: dict[object, Finding] = {}
    for process in facts.run.processes:
        if (fault := process.gpu_fault) and (fault.status or not has_failure):
            finding = _finding(facts, fault, process.rank if facts.run.processes[1:] else None)
            findings.setdefault((fault.status, finding.kernel, finding.location), finding)
    yield from findings.values()


def _finding(facts: RunFacts, fault: GpuFault, rank: int | None) -> Finding:
    guilty = _only_one(facts, fault.suspects)
    likeliest = guilty or _only_one(facts, [suspect for suspect in fault.suspects if suspect.odd])
    kernel, assertion = _kernel(facts, likeliest) if likeliest else None, fault.assertion
    place = _line(facts, likeliest) if likeliest else fault.failed_at
    if assertion and assertion.location and _is_users(facts, assertion.location):
        place = assertion.location
    elif assertion and fault.suspects and not likeliest:  # each of them holds the assert
        place = _line(facts, fault.suspects[0])
    sentences = [
        _what_happened(facts, fault, "The GPU" if rank is None else f"The GPU of rank {rank}"),
        *(_named(facts, fault, guilty) if guilty else _listed(facts, fault, likeliest)),
    ]
    data = {
        "error": "hang" if fault.status is None else _error(fault.status),
        "certain": guilty is not None,
        "step": guilty.step if guilty else None,
        "rank": rank,
        "stalled_ns": fault.stalled_ns,
        "assert": {"condition": assertion.condition, **_place_data(facts, assertion.location)} if assertion else None,
        "candidates": fault.count,
        "launches": [_suspect_data(facts, suspect) for suspect in fault.suspects],
    }
    if likeliest and likeliest.odd:
        data["argument"] = likeliest.odd[0].name
    message, ir_line = " ".join(sentences), _assert_line(facts, fault, kernel)
    return Finding(RULE.name, "error", message, place, kernel.id if kernel else None, ir_line, data, leads=True)


def _only_one(facts: RunFacts, suspects: Sequence[Suspect]) -> Suspect | None:
    """Launches of one kernel from one line count as one, since the same line is to be mended."""
    return suspects[0] if len({(suspect.kernel, _line(facts, suspect)) for suspect in suspects}) == 1 else None


def _is_users(facts: RunFacts, place: Location) -> bool:
    return place.file in facts.trace.sources and not paths.is_generated(place.file)


def _error(status: int) -> str:
    return FATAL_ERRORS.get(status, f"CUDA error {status}")


def _what_happened(facts: RunFacts, fault: GpuFault, gpu: str) -> str:
    if fault.status is None:
        return f"{gpu} had finished nothing for {text.duration(fault.stalled_ns)} when the script was interrupted."
    if fault.assertion is None:
        return f"{gpu} failed: {_error(fault.status)}."
    condition, place = fault.assertion.condition[:_LONGEST_CONDITION], fault.assertion.location
    if place is None or paths.is_generated(place.file):
        return f"{gpu} failed the assert `{condition}`."
    return f"{gpu} failed the assert `{condition}`, at {place.file.rpartition('/')[2]}:{place.line}."


def _named(facts: RunFacts, fault: GpuFault, guilty: Suspect) -> Iterator[str]:
    operation = guilty.operation
    module = f" in `{operation.module}`" if operation and operation.module else ""
    phase = _PHASES.get(operation.phase or "", "") if operation else ""
    step = "" if guilty.step is None else f"{' of' if phase else ', in'} step {guilty.step:,}"
    tuning = ", while it was being tuned" * guilty.tuning
    yield f"The launch that did not finish is {_launch(facts, guilty)}{module}{phase}{step}{tuning}."
    earlier = text.count(guilty.earlier, "earlier launch", "earlier launches")
    kernel = _kernel(facts, guilty)
    if fault.status is None and kernel and kernel.name.startswith("nccl"):
        yield "A collective waits for every rank, so look at the one that did not reach it."
    elif guilty.odd:
        yield f"Unlike in its {earlier}, {_odd(guilty)}."
    elif guilty.earlier:
        yield f"No recorded shape or integer sets it apart from its {earlier}, so look at its tensors' contents."
    elif guilty.kernel:
        yield "It has no earlier launch to compare with."
    if fault.status is None and guilty.longest_ns is not None:
        yield f"It had taken at most {text.duration(guilty.longest_ns)}."
    is_checkable = fault.status not in (None, ASSERT_STATUS) and kernel and kernel.origin != "library"
    if is_checkable and not facts.trace.debugging:
        yield f"For the access itself, run `{_debug_command(facts)}`."


def _listed(facts: RunFacts, fault: GpuFault, likeliest: Suspect | None) -> Iterator[str]:
    """The list comes last, since a summary may cut it short."""
    if fault.failed_at and not (likeliest or fault.assertion):
        yield f"This line only heard of it, in `{fault.failed_call}`."
    if not fault.suspects:
        yield "No launch that was recorded is unfinished."
    else:
        yield f"Any of {text.count(fault.count, 'launch', 'launches')} could be the one."
    if likeliest:
        yield f"The likeliest is {_launch(facts, likeliest)}: {_odd(likeliest)}."
    others = (suspect for suspect in fault.suspects if not (likeliest and suspect.odd))
    named = list(
        dict.fromkeys(_launch(facts, other) + (f", where {_odd(other)}" * bool(other.odd)) for other in others)
    )
    if named:
        subject = "The others" if likeliest else "They"
        yield f"{subject} {'include' if named[_LISTED:] else 'are'} {'; '.join(named[:_LISTED])}."
    if not facts.trace.debugging:  # last, since a long message loses its middle
        yield f"To be sure, run `{_debug_command(facts)}`."


def _debug_command(facts: RunFacts) -> str:
    command = facts.run.command
    is_plain = command[:1] == ("python",) and command[1:] and (command[1] == "-m" or command[1][:1] != "-")
    return shlex.join(["irscope", "debug", "--only", "bounds", *(command[1:] if is_plain else ("--", *command))])


def _kernel(facts: RunFacts, suspect: Suspect) -> Kernel | None:
    return facts.trace.kernel_by_id.get(suspect.kernel or "")


def _line(facts: RunFacts, suspect: Suspect) -> Location | None:
    """Gives the model's line for compiled code, and the forward one for a backward launch."""
    call = Call(suspect.kernel or "", caller=suspect.caller, wrapper=suspect.wrapper)
    compiled = facts.graphs.homes.line_of(call) if suspect.wrapper else None
    return compiled or (suspect.operation and suspect.operation.location) or suspect.caller


def _launch(facts: RunFacts, suspect: Suspect) -> str:
    if suspect == Suspect():
        return "a launch that was not recorded"
    kernel, operator = _kernel(facts, suspect), suspect.operation and suspect.operation.name
    name = f"`{kernel.name.partition('<')[0][:_LONGEST_NAME]}`" if kernel else "a kernel"
    of = f" of {operator}" if operator and (kernel is None or kernel.origin == "library") else ""
    line = _line(facts, suspect)
    return f"{name}{of}{f' at {facts.names.where(line)}' if line else ''}"


def _odd(suspect: Suspect) -> str:
    return ", and ".join(map(_odd_argument, suspect.odd[:_ODD_LISTED]))


def _odd_argument(odd: OddArgument) -> str:
    value, least, most = (
        f"[{', '.join(map(str, numbers))}]" if odd.is_shape else ", ".join(f"{number:,}" for number in numbers)
        for numbers in (odd.value, odd.least, odd.most)
    )
    return f"`{odd.name}` is {value} (it was {least if least == most else f'{least} to {most}'})"


def _assert_line(facts: RunFacts, fault: GpuFault, kernel: Kernel | None) -> int | None:
    if fault.assertion is None or kernel is None or kernel.origin == "library":
        return None
    asserts = facts.of(kernel).module.named("tt.assert")
    alike = [op.line for op in asserts if f'"{fault.assertion.condition}"' in op.text]
    places = facts.of(kernel).ttgir_places
    printed = fault.assertion.location
    on_line = [line for line in alike if (place := places[line - 1]) and printed and place.line == printed.line]
    return next(iter(on_line or alike), None)


def _place_data(facts: RunFacts, place: Location | None) -> dict[str, object]:
    return {"file": place and facts.names.file(place.file), "line": place and place.line}


def _suspect_data(facts: RunFacts, suspect: Suspect) -> dict[str, object]:
    kernel, operation = _kernel(facts, suspect), suspect.operation
    return {
        "kernel": kernel and kernel.name,
        "op": (operation and operation.name) or None,
        "module": operation and operation.module,
        "phase": operation and operation.phase,
        **_place_data(facts, _line(facts, suspect)),
        "earlier_launches": suspect.earlier if kernel else None,
        "odd_arguments": {
            odd.name: {
                key: list(numbers) if odd.is_shape else next(iter(numbers), None)
                for key, numbers in (("value", odd.value), ("least", odd.least), ("most", odd.most))
            }
            for odd in suspect.odd
        },
    }


RULE = RunRule(
    name="gpu-fault",
    what="A kernel ended the GPU's context, with an illegal access or a failed assert, say, or hung until the script "
    "was interrupted. The finding names the launch that did not finish, its line, and the arguments that differ from "
    "those of its earlier launches. Where several launches could be the one, it lists them. It is an error.",
    why="Launches are asynchronous, so the traceback shows whichever later call first heard of the failure.",
    example="copy_rows[(rows,)](x, y, y.stride(1) * rows)  # a wrong stride\nloss.item()  # the error is raised here",
    fix="Check the arguments that differ. If none does, check the indices that the kernel reads from its tensors. "
    "`irscope debug --only bounds` waits for each launch, so it names a library's kernel exactly, and in a Triton "
    "kernel it finds the access.",
    check=check,
    identified_by=("error",),
)
