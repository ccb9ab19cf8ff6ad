"""Follows each NaN and infinity from the launch that made it, through the tensors that it spreads to.

Only work whose output is known to hold one comes here, so this may wait for the GPU as often as it likes.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
import weakref
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import torch

from irscope.capture.debugging import guarded_run, operands
from irscope.capture.debugging.operands import Operand
from irscope.capture.debugging.pointers import Unchecked, store_line
from irscope.capture.debugging.scans import MINUS_INF, NAN, Kinds, kinds_in, plain, worst
from irscope.capture.debugging.waiting import Done
from irscope.capture.debugging.work import FIRST_ARGUMENT, OperatorCall, TritonLaunch, Work
from irscope.capture.spool import guarded
from irscope.capture.target import TARGET
from irscope.model.faults import Facts

# It was computed from finite inputs, written on purpose, made from such a constant, or not made by checked work.
Cause = Literal["computed", "constant", "mask", "host", "unchecked", "unwritten", "rank"]
COPIES_BYTES = 8 << 30  # of the inputs of launches that may yet turn out guilty
NORMALIZING = re.compile("softmax|attention")  # these take -inf as a mask, whatever made it
_serials = itertools.count()


@dataclass(eq=False)
class Origin:
    """This work wrote a kind of value that none of its inputs held."""

    work: Work  # without the script's tensors
    value: str
    cause: Cause
    facts: Facts
    values: Facts
    is_scaled: bool  # a gradient scaler expects it, and will skip the step
    parent: Origin | None = None  # of an infinity among its inputs
    copied_bytes: int = 0
    offset: int | None = None  # of the element in a kernel's output, until the op that made it has been looked for
    op: str | None = None
    ir_line: int | None = None
    serial: int = field(default_factory=lambda: next(_serials))

    @property
    def is_undefined(self) -> bool:
        """It is no overflow, but such as a division by zero or the root of a negative number, which no scale mends."""
        numbers = [float(number or 0) for number in self.values.values()]
        is_simple = self.cause == "computed" and len(numbers) in (1, 2) and all(map(math.isfinite, numbers))
        return is_simple and (0 in numbers or self.facts.get("made", self.value) == NAN)


class Taint(NamedTuple):
    origin: Origin
    kinds: Kinds


class Unseen(NamedTuple):
    """A storage may hold such values that no scan has seen, until all of it has been written again."""

    cause: Cause
    is_scaled: bool = False


UNWRITTEN = Unseen("unwritten")


def is_on_host(tensor: Any) -> bool:
    return bool(tensor.is_cpu and not TARGET.is_cpu)


class Origins:
    def __init__(self) -> None:
        self.taints: weakref.WeakKeyDictionary[Any, Taint] = weakref.WeakKeyDictionary()  # by storage
        self.unseen: weakref.WeakKeyDictionary[Any, Unseen] = weakref.WeakKeyDictionary()  # by storage
        self._with_copies: weakref.WeakSet[Origin] = weakref.WeakSet()

    def taint_of(self, tensor: Any) -> Taint | None:
        """What its storage was last known to hold. The tensor may be a finite part of that."""
        return self.taints.get(tensor.untyped_storage())

    def clear(self, done: Done) -> None:
        """All that it wrote is finite."""
        for output in self.suspects_among(done.written):
            self._clear(output)

    def _clear(self, output: Operand) -> None:
        if _is_whole(output.tensor):
            self.unseen.pop(output.storage, None)
            self.taints.pop(output.storage, None)

    def follow(self, done: Done) -> None:
        earlier = {output.storage: self.taints.get(output.storage) for output in done.written}
        held_by = functools.cache(lambda at: _held_before(done, done.read[at], earlier))
        tainted: list[tuple[Operand, Taint]] = []
        copies: dict[Work, Work] = {}  # one serves all outputs
        for output in done.written:
            if not (kinds := kinds_in(output.tensor)):
                self._clear(output)
                continue
            before = earlier[output.storage]
            if before and _is_inside(before.origin, done.work):
                continue
            sources = {
                operand.name: self._source(done, operand, held)
                for at, operand in enumerate(done.read)
                if _feeds(done.work, operand, output, worst(kinds)) and (held := held_by(at))
            }
            tainted.append((output, Taint(self._origin(done, copies, output, kinds, sources, before), kinds)))
        for output, taint in tainted:
            if (rest := self.taints.get(output.storage)) and _has_others_beside(output.tensor):
                # What an earlier step left, as in a bucket of gradients, is about to be overwritten too.
                is_old = rest.origin.work.step != done.work.step and taint.origin.cause == "computed"
                taint = Taint((taint if is_old else min(rest, taint, key=_gravity)).origin, rest.kinds | taint.kinds)
            self.taints[output.storage] = taint

    def _source(self, done: Done, operand: Operand, held: Kinds) -> Taint:
        taint = self.taints.get(operand.storage)
        if taint is None or not (held <= taint.kinds or NAN in taint.kinds):
            taint = self._arrival(done, operand, held)
        return Taint(taint.origin, held)

    def _origin(
        self,
        done: Done,
        copies: dict[Work, Work],
        output: Operand,
        kinds: Kinds,
        sources: dict[str, Taint],
        before: Taint | None,
    ) -> Origin:
        inherited = _inherited(kinds, list(sources.values()))
        if inherited and inherited.cause != "unwritten":
            return inherited
        # A kernel need not read all of an input, nor write all of an output.
        stale = [name for name, source in sources.items() if source.origin.cause == "unwritten"]
        may_leave = kinds != {MINUS_INF} and (done.work.kind == "handwritten" or before is not None)
        if isinstance(done.work, TritonLaunch) and (stale or may_leave) and (again := _rerun(done, done.work, stale)):
            done, result = again
            own = kinds_in(result.tensors[output.name])
            if own <= {MINUS_INF} and own != kinds:
                return inherited or (
                    before.origin if before else _left_unwritten(result, output, kinds, done.is_scaled)
                )
            kinds, output = own, output._replace(tensor=result.tensors[output.name])
            sources = {name: source for name, source in sources.items() if name not in stale}
            inherited = _inherited(kinds, list(sources.values()))
        return inherited or self._made(done, copies, output, kinds, list(sources.values()))

    def _arrival(self, done: Done, operand: Operand, kinds: Kinds, is_data: bool = False) -> Taint:
        """The work read a value that nothing was seen to write."""
        value = worst(kinds)
        from_host = is_on_host(operand.tensor) or is_data
        cause: Cause = "host" if from_host else "unchecked"
        unseen = self.unseen.get(operand.storage)
        if unseen and (unseen is UNWRITTEN or value != MINUS_INF):
            cause = unseen.cause
        elif value == MINUS_INF or (from_host and operand.tensor.numel() == 1):
            cause = "constant"
        facts, _ = locate(operand._replace(name="data") if from_host else operand, value)
        is_scaled = done.is_scaled or bool(unseen and unseen.is_scaled)
        taint = Taint(Origin(_bare(done.work), value, cause, facts, {}, is_scaled), kinds)
        if not is_on_host(operand.tensor):
            self.taints[operand.storage] = taint
        return taint

    def arrive(self, done: Done) -> None:
        """torch has filled this tensor from a list or an array, where no operator shows."""
        if kinds := kinds_in(done.written[0].tensor):
            self._arrival(done, done.written[0], kinds, is_data=True)

    def forget_cleaned(self, among: list[Operand]) -> None:
        """A storage that was written again in parts still has its taint."""
        for operand in among:
            if operand.storage in self.taints and not kinds_in(_whole_of(operand.tensor)):
                del self.taints[operand.storage]

    def suspects_among(self, among: list[Operand]) -> list[Operand]:
        """Give those that may hold such a value."""
        if not (self.unseen or self.taints):
            return []
        return [operand for operand in among if operand.storage in self.unseen or operand.storage in self.taints]

    def exchange(self, storages: list[Any], is_scaled: bool) -> None:
        """A collective is filling these with what other ranks made, and with what any of them held here."""
        own = min(filter(None, map(self.taints.get, storages)), key=_gravity, default=None)
        for storage in storages:
            self.unseen[storage] = Unseen("rank", is_scaled)
            if own:
                self.taints.setdefault(storage, own)

    def _made(
        self, done: Done, copies: dict[Work, Work], output: Operand, kinds: Kinds, sources: list[Taint]
    ) -> Origin:
        value, work = worst(kinds.difference(*(source.kinds for source in sources)) or kinds), done.work
        facts, index = locate(output, value)
        parent = min(sources, key=_gravity).origin if sources else None
        cause: Cause = "mask" if parent else "computed"
        origin = Origin(copies.get(work) or _bare(work), value, cause, facts, {}, done.is_scaled, parent)
        origin.is_scaled |= bool(parent and parent.is_scaled)
        if isinstance(work, TritonLaunch):
            origin.offset = sum(at * stride for at, stride in zip(index, output.tensor.stride()))
            if work not in copies:
                self._copy_inputs(origin, work)
                copies[work] = origin.work
        elif value in _constants(work):
            origin.cause, origin.parent = "constant", None
        else:
            inputs = [operand for operand in done.read if operand.position in (None, output.position)]
            origin.values = _operands_at(work, inputs, output, index)
        return origin

    def _copy_inputs(self, origin: Origin, launch: TritonLaunch) -> None:
        """Masks are the likeliest to be innocent, so theirs are dropped first."""
        size = sum(storage.nbytes() for storage in {tensor.untyped_storage() for tensor in launch.tensors.values()})
        others = sorted(self._with_copies, key=lambda other: (other.value != MINUS_INF, -other.serial))
        excess = size + sum(other.copied_bytes for other in others) - COPIES_BYTES
        for other in others:
            if excess > 0 and other.value == MINUS_INF:
                excess -= other.copied_bytes
                other.work, other.copied_bytes = _bare(other.work), 0
                self._with_copies.discard(other)
        if excess <= 0 or (origin.value != MINUS_INF and excess <= size):
            with suppress(torch.OutOfMemoryError):
                origin.work, origin.copied_bytes = guarded_run.on_copies(launch), size
                self._with_copies.add(origin)


def _left_unwritten(launch: TritonLaunch, output: Operand, kinds: Kinds, is_scaled: bool) -> Origin:
    facts, _ = locate(output, worst(kinds))
    line = store_line(launch, output.name)
    return Origin(_bare(launch), worst(kinds), "unwritten", facts, {}, is_scaled, op="store", ir_line=line)


def guilty_for(origin: Origin) -> Origin:
    """Go back from a NaN to an infinity that was computed, but not to one that was meant."""
    if isinstance(origin.work, TritonLaunch) and origin.offset is not None:
        _find_op(origin, origin.work, origin.offset)
    if origin.parent is None:
        return origin
    source = guilty_for(origin.parent)
    is_normalized = NORMALIZING.search(name_of(origin.work)) and source.value == MINUS_INF
    if source.cause not in ("constant", "mask") and not is_normalized:
        return source
    origin.facts["mask"] = source.facts.get("mask") or name_of(source.work)
    return origin


def _find_op(origin: Origin, launch: TritonLaunch, offset: int) -> None:
    origin.offset, guilty = None, None
    with guarded("finding the op that made a NaN"):
        from irscope.capture.debugging.guilty_op import first_non_finite  # which needs NumPy

        guilty = first_non_finite(launch, str(origin.facts["tensor"]), offset) if launch.arguments else None
    if guilty and guilty.op:
        origin.op, origin.ir_line = guilty.op, guilty.ir_line
        origin.values = {f"operand_{at}": number for at, number in enumerate(guilty.operands)}
        if guilty.operands and all(map(math.isfinite, guilty.operands)):
            origin.cause, origin.parent = "computed", None
            origin.facts["made"] = str(guilty.result)
        elif any(map(math.isinf, guilty.operands)):
            origin.cause = "mask"
    elif origin.parent is None and (guilty or origin.value == MINUS_INF):
        origin.cause = "constant"


def name_of(work: Work) -> str:
    return work.name.partition("::")[2] if isinstance(work, OperatorCall) else str(work.compiled.name)


def _bare(work: Work) -> Work:
    if isinstance(work, OperatorCall):
        return replace(work, args=(), kwargs={}, result=None, notes={})
    return replace(work, raw=work.raw[:FIRST_ARGUMENT], notes={}, saved={})


def _is_inside(origin: Origin, work: Work) -> bool:
    """A custom operator returns what the kernels that it launched have made."""
    inner, outer = origin.work.issued, work.issued
    return bool(origin.cause not in ("unchecked", "rank") and inner and outer and inner[0] > outer[0])


def _is_whole(tensor: Any) -> bool:
    return bool(tensor.numel() * tensor.element_size() >= tensor.untyped_storage().nbytes())


def _has_others_beside(view: Any) -> bool:
    """Say whether the rest of its storage holds such values too."""
    if _is_whole(view):
        return False
    inside, anywhere = (plain(part).isfinite().logical_not_().count_nonzero() for part in (view, _whole_of(view)))
    return bool(anywhere > inside)


def _whole_of(view: Any) -> Any:
    return view.new_empty(0).set_(view.untyped_storage())


def _gravity(taint: Taint) -> tuple[bool, bool, bool, bool, int]:
    """Sorts first the one that is the likeliest to be a fault."""
    origin = taint.origin
    is_unwritten, is_constant = origin.cause == "unwritten", origin.cause == "constant"
    return NAN not in taint.kinds, is_unwritten, is_constant, origin.value == MINUS_INF, origin.serial


def _inherited(kinds: Kinds, sources: list[Taint]) -> Origin | None:
    """Give the origin that explains these kinds of value. An infinity explains only infinities of its own sign."""
    if with_nan := [source for source in sources if NAN in source.kinds]:
        return min(with_nan, key=_gravity).origin
    if kinds.difference(*(source.kinds for source in sources)):
        return None
    return min((source for source in sources if source.kinds & kinds), key=_gravity).origin


def _held_before(done: Done, operand: Operand, earlier: dict[Any, Taint | None]) -> Kinds:
    """What an operator has updated in place is gone, so there it goes by what was known."""
    if operand.storage not in earlier or isinstance(done.work, TritonLaunch):
        return kinds_in(operand.tensor)
    if (taint := earlier[operand.storage]) and not done.was_finite:
        return taint.kinds
    return kinds_in(operand.tensor) if done.was_finite is False else frozenset()


def _feeds(work: Work, operand: Operand, output: Operand, value: str) -> bool:
    """The branch that a `where` has discarded at the element in question does not."""
    if not (isinstance(work, OperatorCall) and work.name == "aten::where"):
        return operand.position in (None, output.position)
    is_met = work.args[0].expand(output.tensor.shape)[locate(output, value)[1]]
    return operand.name == ("self" if is_met else "other")


def _rerun(done: Done, launch: TritonLaunch, stale: list[str]) -> tuple[Done, TritonLaunch] | None:
    """Run it on copies that have zeros where nothing was written. Give it with those inputs, and with its results."""
    read = {operand.storage for operand in done.read}
    with suppress(Unchecked, torch.OutOfMemoryError):
        cleaned = guarded_run.on_copies(launch)
        for output in (output for output in done.written if output.storage not in read):
            cleaned.tensors[output.name].zero_()
        for tensor in (cleaned.tensors[name] for name in stale):
            whole = _whole_of(tensor)  # a view's elements may overlap
            whole.copy_(plain(whole).nan_to_num(0, 0, 0))
        result = guarded_run.on_copies(cleaned)
        if not guarded_run.find_strays(result, guarded_run.storage_extents(result), writes=True):
            return replace(done, work=cleaned), result
    return None


def _constants(call: OperatorCall) -> set[str]:
    return {str(value) for _, value in operands.named_arguments(call) if isinstance(value, float)}


def locate(operand: Operand, value: str) -> tuple[Facts, tuple[int, ...]]:
    """Describe the tensor, and give the index of its first element with this value."""
    tensor = operand.tensor
    numbers = plain(tensor)
    matches = numbers.isnan() if value == NAN else numbers == float(value)
    matches = (matches.any(-1) if tensor.is_complex() else matches).reshape(-1)
    first, count = torch.stack([matches.view(torch.uint8).argmax(), matches.count_nonzero()]).tolist()
    index: list[int] = []
    for size in reversed(tensor.shape):
        first, at = divmod(first, size)
        index.insert(0, at)
    facts: Facts = {
        "tensor": operand.name,
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": "_".join(map(str, tensor.shape)),
        "element": "_".join(map(str, index)),
        "count": count,
        "elements": tensor.numel(),
    }
    return facts, tuple(index)


def _operands_at(call: OperatorCall, inputs: list[Operand], output: Operand, index: tuple[int, ...]) -> Facts:
    """Give what an elementwise operator computed that element from, unless it has overwritten it."""
    about = operands.signature(call.operator)
    is_elementwise = torch.Tag.pointwise in call.operator.tags or about.name in ("_to_copy", "copy_")
    is_elementwise |= about.name.startswith("_foreach_") and all(
        operand.tensor.shape == output.tensor.shape for operand in inputs if operand.position is not None
    )
    target = output.storage
    if not is_elementwise or any(operand.storage is target or operand.tensor.is_complex() for operand in inputs):
        return {}
    numbers = []
    for name, value in operands.named_arguments(call):
        if isinstance(value, list | tuple) and output.position is not None:
            value = value[output.position]
        if isinstance(value, torch.Tensor) and name not in about.unread:
            numbers.append(float(value.expand(output.tensor.shape)[index]))
        elif type(value) in (int, float) and name not in ("alpha", "value"):
            numbers.append(float(value))
    return {f"operand_{at}": number for at, number in enumerate(numbers)}
