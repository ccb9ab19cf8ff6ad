"""Reports the launch that `irscope debug` found to have made a NaN or an infinity."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import partial

from irscope.analysis.faults import PlacedFault
from irscope.analysis.run import RunFacts
from irscope.model.faults import Fault
from irscope.rules.fault_findings import fault_finding, faults, was_checked
from irscope.rules.finding import Finding
from irscope.rules.rule import RunRule

_VALUES = {"nan": "a NaN", "inf": "+inf", "-inf": "−inf"}
_SUMS = re.compile(r"aten::(mm|bmm|addmm|baddbmm|convolution|sum)")  # these can only overflow
_PLACES = {
    "loss": "the loss",
    "gradient": "a gradient",
    "parameter": "a parameter",
    "host": "the host",
}


def check(facts: RunFacts) -> Iterator[Finding]:
    for placed in faults(facts, "nan"):
        yield fault_finding(facts, placed, RULE.name, describe(placed))


def describe(placed: PlacedFault) -> str:
    return " ".join(filter(None, (_making(placed), _element(placed.fault), _harm(placed.fault), _cure(placed.fault))))


def _making(placed: PlacedFault) -> str:
    fault = placed.fault
    cause, value = fault.facts.get("cause"), _value(fault.facts.get("value"))
    name = fault.operator or (placed.kernel and placed.kernel.name)
    work = f"`{name}`" if name else "a launch"
    if cause == "host":
        return f"{value} came in with the host's data, through {work}."
    if cause == "rank":
        return f"{work} read {value} that a collective had brought from another rank."
    if cause == "unchecked":
        reader = f"{work} read" if name else "the loss held"
        makers = "A CUDA graph, or an unchecked kernel or step"
        return f"{reader} {value} that no checked launch had written. {makers} made it."
    if cause == "unwritten" and fault.op:
        return f"the store in {work} left part of its output unwritten, and that memory held {value}."
    if cause == "unwritten":
        return f"{work} read {value} in memory that was never written, such as that of `torch.empty`."
    if cause == "constant":
        return f"{work} wrote {value} as a constant, as for a mask."
    operands = _operands(fault)
    if fault.op:
        op = fault.op if re.search(r" |tion$|sion$", fault.op) else f"`{fault.op}`"  # a noun, or a function
        maker = f"the {op}{operands and f' of {operands}'} in {work}"
    else:
        maker = f"{work}{operands and f' of {operands}'}"
    if cause == "mask":
        mask = fault.facts.get("mask")
        hint = " A row that is masked throughout does that." * ("softmax" in str(name) and value == _VALUES["nan"])
        return f"{maker} made {value} from the infinity of a mask{f', which `{mask}` wrote' if mask else ''}.{hint}"
    if (made := _value(fault.facts.get("made", fault.facts.get("value")))) != value:
        return f"{maker} made {made}, which became {value}."
    return f"{maker} made {value}{'' if operands else ' from finite inputs'}."


def _value(kind: object) -> str:
    return _VALUES.get(str(kind), "a value that is not finite")


def _operands(fault: Fault) -> str:
    numbers = [_number(float(number or 0)) for name, number in fault.values.items() if name.startswith("operand_")]
    return " and ".join(filter(None, [", ".join(numbers[:-1]), *numbers[-1:]]))


def _number(number: float) -> str:
    whole = math.isfinite(number) and 1e4 <= abs(number) < 1e6
    return format(number, ".0f" if whole else ".4g").replace("-", "−")


def _element(fault: Fault) -> str | None:
    facts = fault.facts
    count, elements = facts.get("count"), facts.get("elements")
    if not isinstance(count, int) or not isinstance(elements, int) or elements == 1:
        return None
    index, shape = (str(facts.get(name)).split("_") for name in ("element", "shape"))
    tensor = {"result": "the result", "data": "the data"}.get(str(facts.get("tensor")), f"`{facts.get('tensor')}`")
    which = "It is" if count == 1 else f"The first of {count:,} is"
    return f"{which} element [{', '.join(index)}] of {tensor}, {facts.get('dtype')}[{', '.join(shape)}]."


def _harm(fault: Fault) -> str | None:
    place = fault.facts.get("reached")
    if place == "error":
        return "The script then raised an error."
    return f"It reached {_PLACES.get(str(place), f'`{place}`')}." if place else None


def _cure(fault: Fault) -> str | None:
    cause, work = fault.facts.get("cause"), fault.op or fault.operator or ""
    if cause == "computed" and fault.facts.get("dtype") == "float16" and _SUMS.fullmatch(work):
        return "float16 ends at 65,504, so compute it in bfloat16 or float32."
    if cause != "unwritten":
        return None
    return (
        f"{'Widen its grid or its mask' if fault.op else 'Write all of it first'}, or allocate it with `torch.zeros`."
    )


RULE = RunRule(
    name="non-finite",
    what="A launch made a NaN or an infinity from inputs that had none, and it reached a loss, a gradient, a parameter "
    "or the host. The finding gives the step, the module, the line and the element, and in a Triton kernel the op and "
    "its operands. Only `irscope debug` checks this. A mask of `-inf`, a value that is discarded or cleaned, and an "
    "overflow that `GradScaler` absorbs are no faults. Nor is memory that was never written, until it spoils training.",
    why="One such value spreads to every weight within a step, and shows far from the line that made it.",
    example="h = torch.sqrt(h + floor)  # floor has been annealed below zero",
    fix="Keep the op's operands inside its domain: clamp before `sqrt` and `log`, add an epsilon to a divisor, "
    "subtract the maximum before `exp`, and use f32 or bf16 where f16 overflows. In backward, clamp the input of the "
    "forward line, since a `where` after it does not stop a NaN gradient. Leave each row of a mask one position.",
    check=check,
    can_check=partial(was_checked, check="nan"),
)
