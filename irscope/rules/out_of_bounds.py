from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from irscope import text
from irscope.analysis.run import RunFacts
from irscope.model.faults import Fault
from irscope.rules.fault_findings import fault_finding, faults, was_checked
from irscope.rules.finding import Finding
from irscope.rules.rule import RunRule

_FAR_BYTES = 1 << 30


def check(facts: RunFacts) -> Iterator[Finding]:
    for placed in faults(facts, "bounds"):
        kernel = f" of `{placed.kernel.name}`" if placed.kernel else ""
        yield fault_finding(facts, placed, RULE.name, _sentence(placed.fault, kernel))


def _sentence(fault: Fault, kernel: str) -> str:
    argument, outside = fault.facts.get("argument"), fault.facts.get("bytes_outside")
    axes = [str(fault.facts[name]) for name in ("program_x", "program_y", "program_z") if name in fault.facts]
    program = axes[0] if len(axes) == 1 else f"({', '.join(axes)})"
    through = f"`{argument}`" if argument else "a pointer that it loaded"
    access = f"{'an' if fault.op == 'atomic' else 'a'} {fault.op}{kernel} through {through}"
    if not isinstance(outside, int) or (not argument and abs(outside) > _FAR_BYTES):
        return f"{access} is far from {'its tensor' if argument else 'any live allocation'}, in program {program}."
    width, size = (int(fault.facts.get(name) or 0) for name in ("element_bytes", "tensor_bytes"))
    distance = f"{text.count(-(-abs(outside) // max(width, 1)), 'element')} ({text.size(abs(outside))})"
    side = "past the end" if outside > 0 else "before the start"
    whole = f"its tensor of {text.count(size // max(width, 1), 'element')}"
    whole = whole if argument else f"the nearest live allocation, of {text.size(size)}"
    view = " That tensor is a view, and the access lands in the rest of its storage." * bool(
        fault.facts.get("is_in_storage")
    )
    return f"{access} reaches {distance} {side} of {whole}, in program {program}.{view}"


RULE = RunRule(
    name="out-of-bounds",
    what="`irscope debug` found a load, a store or an atomic of a Triton kernel outside the tensor that "
    "its pointer came from. The finding gives the line, the argument, the program that went farthest, and how far. "
    "The run stopped before the kernel was launched.",
    why="torch's allocator puts tensors side by side, so a small overrun reads or overwrites a neighbour and raises no "
    "error. A large one ends the process at some later line.",
    example="tl.store(y + row * stride + tl.arange(0, BLOCK), values)  # the row is shorter than BLOCK",
    fix="Mask the access in every dimension, and check the strides and the grid that the kernel is given. An address "
    "gigabytes before its tensor is usually a 32-bit offset that overflowed, so cast the index to `tl.int64`. In one "
    "of Inductor's kernels, look for an index tensor that holds too large a value.",
    check=check,
    can_check=partial(was_checked, check="bounds"),
)
