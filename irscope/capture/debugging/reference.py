"""Compares each of Inductor's kernels with its FX nodes, the first time that its graph runs with a set of shapes.

`reference_hooks` gives the output code a line between its kernels, which hands its variables to a `Comparison`.
"""

from __future__ import annotations

import operator
import re
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar, NoReturn

import torch
from torch.fx import Node

from irscope.capture.debugging import pointers
from irscope.capture.debugging.checker import CHECKER, FAILED, Check
from irscope.capture.debugging.reference_plan import (
    NodeBuffer,
    NotComparable,
    Plan,
    Stretch,
    inputs_of,
    is_symbolic,
    is_view,
    operator_name,
)
from irscope.capture.debugging.reference_values import TOO_LARGE, Judgement, Reference, Runs, is_float, require_room
from irscope.capture.debugging.work import TritonLaunch
from irscope.capture.hooks import cpu
from irscope.capture.recorder import RECORDER
from irscope.capture.spool import guarded
from irscope.capture.target import TARGET
from irscope.model.faults import CheckName, Facts, Fault, RoundingNote, WorkKind

VIRTUAL = "a virtual GPU does not run Inductor's kernels"
NO_GRAPH = "its FX graph is not known"
NO_BUFFER = "the output code does not keep its buffers"
NO_REFERENCE = "eager cannot run its FX nodes in f64"
NOT_FINITE = "most of its values were not finite"
ATTEMPTS = 20  # `GradScaler` may overflow for as many steps before it has found its scale
ROUNDING_NOTES = 10
NOTABLE_DIFFERENCE = 1e-5  # any two orders of a sum in f32 differ by less
NOISE = 0.05  # a right result that is this far off has cancelled to nothing, as a bias's gradient does before a norm
MOST_NODES = 12
_SYMBOL = re.compile(r"[su]\d+")

Verdicts = dict[int, str | None]  # for each stretch that is a kernel, why it was not compared
PLANS: dict[str, tuple[Plan, dict[object, Verdicts]]] = {}


class _PerThread(threading.local):
    # The output code owns it, so that an exception there frees its copies.
    comparison: Callable[[], Comparison | None] = staticmethod(lambda: None)


_running = _PerThread()


class ReferenceCheck(Check):
    name: ClassVar[CheckName] = "reference"
    kinds: ClassVar[tuple[WorkKind, ...]] = ("inductor",)

    def before_launch(self, launch: TritonLaunch) -> None:
        if launch.kind == "inductor":
            _note_launch(launch.kernel, launch)


def _note_launch(kernel: str, launch: TritonLaunch | None = None) -> None:
    if comparison := _running.comparison():
        comparison.note_launch(kernel, launch)
    elif launch or CHECKER.is_checking:
        CHECKER.count("reference", "inductor", NO_GRAPH)


def begin(key: str, variables: dict[str, Any], constants: dict[str, Any]) -> Comparison | None:
    """The output code calls this as it starts."""
    if not CHECKER.is_checking or RECORDER.capture or key not in PLANS:
        return None
    sizes = tuple(value for name, value in variables.items() if _SYMBOL.fullmatch(name))
    return Comparison(*PLANS[key], sizes, variables, constants)


class Comparison:
    """This is one call of a graph's output code. If its shapes have been compared before, it only counts launches."""

    def __init__(
        self,
        plan: Plan,
        seen: dict[object, Verdicts],
        key: object,
        variables: dict[str, Any],
        constants: dict[str, Any],
    ) -> None:
        self.is_new = key not in seen
        self._plan, self._seen, self._key, self._constants = plan, seen, key, constants
        self._verdicts = seen.get(key, {})
        self._held = {name: variables[name] for name in plan.held if name in variables} if self.is_new else {}
        self._copies: dict[int, dict[Node, Any]] = {}
        self._kernels: dict[int, list[str]] = defaultdict(list)
        self._launch: TritonLaunch | None = None
        self._outer, _running.comparison = _running.comparison, weakref.ref(self)
        self.at: int | None = None

    def note_launch(self, kernel: str, launch: TritonLaunch | None = None) -> None:
        if self.at is None:
            return
        self._kernels[self.at].append(kernel)
        if self.is_new and launch:
            self._launch = launch
            with CHECKER.unseen():
                launch.save_inputs([path for path in launch.tensors if path.startswith(("in_out_ptr", "out_ptr"))])

    def reach(self, following: int | None, variables: dict[str, Any] | None) -> None:
        """Judge the stretch that has just run, and copy the inputs of the one that follows."""
        if variables is not None:
            with CHECKER.unseen():
                self._wait()
                if self.at is not None:
                    self._attempt(self._judge, self.at, variables)
                    stretches = self._plan.stretches
                    self._copies = {
                        at: kept for at, kept in self._copies.items() if stretches[at].needed_until > self.at
                    }
                self._launch = None
                if following is not None:
                    self._attempt(self._copy, following, variables)
                    self._wait()
        self.at = following
        if following is None:
            _running.comparison = self._outer
            if self.is_new:
                if TARGET.is_real_gpu:
                    with CHECKER.unseen():  # or the blocks of the f64 runs would be lost to all but torch
                        torch.cuda.empty_cache()
                self._plan.attempts += (is_open := NOT_FINITE in self._verdicts.values())
                if not is_open or self._plan.attempts > ATTEMPTS:
                    self._seen[self._key] = self._verdicts
            self._count()

    def _count(self) -> None:
        for at, kernels in self._kernels.items():
            reason = self._verdicts.get(at, self._plan.stretches[at].obstacle)
            CHECKER.count("reference", "inductor", reason, len(kernels))

    def _wait(self) -> None:
        if self._plan.has_streams and TARGET.is_real_gpu:
            torch.cuda.synchronize()

    def _attempt(self, action: Any, at: int, variables: dict[str, Any]) -> None:
        reason = FAILED
        with guarded("comparing a kernel with its FX nodes"):
            try:
                action(at, self._plan.stretches[at], variables)
                return
            except NotComparable as obstacle:
                reason = str(obstacle)
            except torch.OutOfMemoryError:
                reason = TOO_LARGE
        for unjudged in (at, *self._plan.stretches[at].earlier):
            self._verdicts.setdefault(unjudged, reason)

    def _copy(self, at: int, stretch: Stretch, variables: dict[str, Any]) -> None:
        copies = {}
        for node, buffer in stretch.copies.items():
            tensor = self._tensor(node, buffer, variables)
            require_room(tensor.numel(), tensor.device)
            copies[node] = tensor.clone()
        self._copies[at] = copies

    def _tensor(self, node: Node, buffer: NodeBuffer, variables: dict[str, Any]) -> torch.Tensor:
        scopes = (variables, self._held, self._constants)
        tensor = next((scope[buffer.name] for scope in scopes if buffer.name in scope), None)
        wanted = node.meta["val"]
        if isinstance(tensor, int | float):  # the output code has taken the item of a scalar on the CPU
            tensor = torch.tensor(tensor, dtype=wanted.dtype, device=wanted.device)
        if not isinstance(tensor, torch.Tensor):
            raise NotComparable(NO_BUFFER)
        if tensor.is_cuda and not TARGET.is_real_gpu:
            raise NotComparable(VIRTUAL)
        for kind, detail in buffer.views:
            if kind == "strided":
                size, stride, offset = _evaluated(detail, variables)
                tensor = tensor.as_strided(size, stride, tensor.storage_offset() + offset)
            else:
                tensor = getattr(tensor, kind)(_evaluated(detail, variables))
        if tensor.dtype != wanted.dtype or list(tensor.shape) != _evaluated(tuple(wanted.shape), variables):
            raise NotComparable(NO_BUFFER)
        return tensor

    def _judge(self, at: int, stretch: Stretch, variables: dict[str, Any]) -> None:
        if not stretch.nodes or at in self._verdicts:
            return
        if any(source not in self._copies for source in stretch.inputs.values()):
            raise NotComparable(NO_BUFFER)
        kernels = [kernel for judged in (*sorted(stretch.earlier), at) for kernel in self._kernels.get(judged, ())]
        verdict: str | None = NO_BUFFER
        fault, right = None, []
        try:
            for node, stored, reference in self._references(stretch, variables):
                judgement, runs = reference.judge(node, stored), reference.values[node]
                right.append((stored, runs.truth.to(stored.dtype) if judgement.wrong or fault else stored))
                if judgement.wrong:
                    fault, verdict = fault or self._fault(stretch, node, stored, runs, judgement, kernels), None
                    continue
                if not is_float(stored):  # go on from the side of a tie that the kernel took
                    reference.take(node, stored)
                if 2 * judgement.undecided > judgement.elements:
                    verdict = verdict and NOT_FINITE
                    continue
                verdict = None
                if is_float(stored) and judgement.difference and stretch.is_kernel and kernels and not fault:
                    _note_rounding(kernels[-1], _ancestors(stretch, node), judgement)
        except Exception:
            if not fault:  # which stands, whatever becomes of the outputs after it
                raise
        if verdict:
            raise NotComparable(verdict)
        self._verdicts.update(dict.fromkeys((at, *stretch.earlier)))
        if fault:
            self._report(fault, right)

    def _references(self, stretch: Stretch, variables: dict[str, Any]) -> Iterator[tuple[Node, Any, Reference]]:
        """Run the nodes, and stop at each that the kernel has stored. A value is freed after its last reader."""
        reference = Reference()
        computed = {node for node in stretch.nodes if node not in stretch.inputs and node not in stretch.given}
        readers = Counter(argument for node in computed if not is_symbolic(node) for argument in inputs_of(node))

        def load(node: Node) -> None:
            if node in reference.values:
                return
            if is_symbolic(node):
                reference.take(node, _evaluated(node.meta["val"], variables))
            elif node in stretch.given:
                reference.take(node, self._tensor(node, stretch.outputs[node], variables), unrounded=True)
            else:
                reference.take(node, self._copies[stretch.inputs[node]][node], node in stretch.unrounded)

        for node in stretch.nodes:
            if node in computed and not is_symbolic(node):
                for argument in inputs_of(node):
                    load(argument)
                self._run(reference, node)
                readers.subtract(inputs_of(node))
            if node not in stretch.given and (stored := self._stored(node, stretch, variables)) is not None:
                load(node)
                if stored.numel():
                    yield node, stored, reference
            for done in [value for value in reference.values if _is_spent(value, readers)]:
                del reference.values[done]

    def _stored(self, node: Node, stretch: Stretch, variables: dict[str, Any]) -> torch.Tensor | None:
        try:
            return self._tensor(node, stretch.outputs[node], variables) if node in stretch.outputs else None
        except NotComparable:  # the kernel's other outputs can still be judged
            return None

    def _run(self, reference: Reference, node: Node) -> None:
        if node.op == "get_attr":
            reference.take(node, operator.attrgetter(str(node.target))(self._plan.module))
            return
        try:
            reference.run(node)
        except NotImplementedError as error:
            raise NotComparable(NO_REFERENCE) from error

    def _fault(
        self, stretch: Stretch, node: Node, stored: torch.Tensor, runs: Runs, judgement: Judgement, kernels: list[str]
    ) -> Fault:
        flat = torch.tensor(judgement.worst // (1 + stored.is_complex()))
        index = tuple(int(at) for at in torch.unravel_index(flat, stored.shape))
        nodes = _ancestors(stretch, node)
        facts: Facts = {
            "error": judgement.error,
            "eager_error": judgement.eager_error,
            "wrong_elements": judgement.wrong,
            "elements": judgement.elements,
            "element": "_".join(map(str, index)),
            "shape": "_".join(map(str, stored.shape)),
            "dtype": str(stored.dtype).removeprefix("torch."),
            "node_count": len(nodes),
            "judged_with": next((kernel for kernel in reversed(kernels) if kernel != kernels[-1]), None),
        }
        quoted = {"compiled": stored, "f64": runs.truth, "eager": runs.eager}
        values: Facts = {name: tensor[index].item() for name, tensor in quoted.items() if not stored.is_complex()}
        names = tuple(ancestor.name for ancestor in nodes[:MOST_NODES])
        kernel = kernels[-1] if kernels else None
        return Fault("reference", kernel, nodes=names, facts=facts, values=values)

    def _report(self, fault: Fault, right: list[tuple[torch.Tensor, torch.Tensor]]) -> NoReturn:
        """`right` has each output as it is stored and as it should be, by which `try` judges an edit."""
        wrong = next(stored for stored, values in right if values is not stored)
        expected, guilty = {}, None
        for (path, tensor), (stored, values) in product(self._launch.tensors.items() if self._launch else (), right):
            if (tensor.data_ptr(), tensor.numel(), tensor.dtype) == (stored.data_ptr(), stored.numel(), stored.dtype):
                expected[path] = tensor.new_empty_strided(tensor.shape, tensor.stride())
                expected[path].as_strided(stored.shape, stored.stride()).copy_(values)
                guilty = path if stored is wrong else guilty
        with guarded("finding a kernel's store"):
            if self._launch and guilty:
                fault = replace(fault, op="store", ir_line=pointers.store_line(self._launch, guilty))
        self._count()
        CHECKER.report(fault, self._launch, expected)


def _is_spent(node: Node, readers: Counter[Node]) -> bool:
    """What an index was chosen from is needed until the index has been judged."""
    tuples = (user for user in node.users if isinstance(user.meta.get("val"), tuple | list))
    return not readers[node] and not any(readers[user] for user in tuples)


def _evaluated(size: Any, variables: dict[str, Any]) -> Any:
    """The output code has a variable for each symbol of a dynamic shape."""
    if isinstance(size, tuple):
        return [_evaluated(item, variables) for item in size]
    if isinstance(size, int):
        return size
    expression = size.node.expr if hasattr(size, "node") else size
    if any(symbol.name not in variables for symbol in expression.free_symbols):
        raise NotComparable(NO_BUFFER)
    value = expression.subs({symbol: variables[symbol.name] for symbol in expression.free_symbols})
    return (
        bool(value)
        if isinstance(size, torch.SymBool)
        else float(value)
        if isinstance(size, torch.SymFloat)
        else int(value)
    )


def _ancestors(stretch: Stretch, output: Node) -> list[Node]:
    """Give the output and the nodes that compute it, the latest first."""
    reached, nodes = {output}, []
    for node in reversed(stretch.nodes):
        if node is output and node in stretch.inputs:
            return [output]
        if node in reached and node not in stretch.inputs and node not in stretch.given and not is_symbolic(node):
            reached.update(inputs_of(node))
            nodes += [node] if node is output or not (is_view(node) or node.op == "get_attr") else []
    return nodes


def _note_rounding(kernel: str, nodes: list[Node], judgement: Judgement) -> None:
    names = tuple(node.name for node in nodes[:MOST_NODES])
    facts: Facts = {"unequal_share": judgement.unequal / judgement.elements}
    errors = judgement.difference, judgement.error, judgement.eager_error
    if judgement.error > NOISE:
        return
    if not (setting := _matching_setting(nodes)) and judgement.difference < NOTABLE_DIFFERENCE:
        return
    notes = [*CHECKER.rounding, RoundingNote(kernel, names, *errors, setting, facts)]
    largest = {note.kernel: note for note in sorted(notes, key=lambda note: note.difference or 0)}
    CHECKER.rounding = sorted(largest.values(), key=lambda note: -(note.difference or 0))[:ROUNDING_NOTES]


def _matching_setting(nodes: list[Node]) -> str | None:
    """No setting makes a reduction add in eager's order."""
    from torch._inductor import config

    inner = [node.meta.get("val") for node in nodes[1:] if operator_name(node) not in ("clone", "getitem")]
    if any(is_float(value) and value.dtype.itemsize == 2 for value in inner):
        return None if config.emulate_precision_casts else "emulate_precision_casts"
    is_pointwise = all(torch.Tag.pointwise in getattr(node.target, "tags", ()) for node in nodes)
    names = {operator_name(node) for node in nodes}
    if not is_pointwise or not nodes[0].meta["val"].is_cuda:
        return None
    if "div" in names and not getattr(getattr(config, "eager_numerics", None), "division_rounding", True):
        return "eager_numerics.division_rounding"
    # The same setting stops Triton from contracting a product and a sum into one instruction.
    contracts = "mul" in names and names & {"add", "sub"} and not config.emulate_precision_casts
    return "emulate_precision_casts" if contracts else None


cpu.WHEN_KERNEL_RUNS.append(_note_launch)
CHECKER.add(ReferenceCheck())
