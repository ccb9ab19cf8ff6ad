"""Finds the launch that made the NaN or the infinity which reaches a loss, a gradient, a parameter or the host.

Each output is scanned on its device, and the script runs on. Work whose scan finds something goes to `origins`.
"""

from __future__ import annotations

import math
import re
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from irscope import marking
from irscope.capture.debugging import operands, scans
from irscope.capture.debugging.checker import CHECKER, Check
from irscope.capture.debugging.operands import Operand, Operands, Unreadable
from irscope.capture.debugging.origins import UNWRITTEN, Origin, Origins, guilty_for, is_on_host, name_of
from irscope.capture.debugging.scans import MINUS_INF, NAN, Scan, kinds_in, worst
from irscope.capture.debugging.waiting import Done, Waiting
from irscope.capture.debugging.whole_graphs import WholeGraphs
from irscope.capture.debugging.work import OperatorCall, TritonLaunch, Work
from irscope.capture.import_hooks import on_import
from irscope.capture.memory_owners import OPTIMIZERS
from irscope.capture.patching import around, patch
from irscope.capture.recorder import RECORDER
from irscope.capture.spool import guarded
from irscope.capture.target import TARGET
from irscope.model.faults import Facts, Fault

NO_VALUES = "the virtual GPU does not compute its values"
COLLECTIVE = "it is a collective, whose result is checked where it is read"
OTHER_RANKS_SECONDS = 10
LEAST_SCALE = 2.0**-10  # a scaler that has backed off this far is not dealing with an overflow
ALLOCATING = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# These change a tensor's shape or storage in place, and compute nothing.
RESHAPING = {"resize_", "resize_as_", "set_", "record_stream", "_unsafe_view", "resize_storage_bytes_"}
# These turn a NaN into an ordinary integer, or into a device-side assert.
CHOOSING = {"argmax", "argmin", "multinomial", "binary_cross_entropy"}
CLEANING = {"nan_to_num", "nan_to_num_", "where", "masked_fill", "masked_fill_", "index_put_", "clamp", "clamp_"}
TRAINING = ("loss", "gradient", "parameter")
COMPLAINT = re.compile(r"\b(nans?|infs?|infinit\w+|finite)\b", re.IGNORECASE)


class NonFinite(Check):
    name = "nan"
    kinds = ("handwritten", "inductor", "operator")

    def __init__(self) -> None:
        self.origins = Origins()
        self._waiting = Waiting(self.origins.clear, self._follow)
        self.graphs = WholeGraphs(self.origins, self._waiting)
        self._gradients: set[Origin] = set()  # what backward left behind, unless the script cleans it
        self.scaler: Any = None  # that has scaled a loss in this step
        self.is_scaling = False

    # Launches and operators

    def before_launch(self, launch: TritonLaunch) -> None:
        if launch.has_values:
            used = launch.notes[self.name] = operands.of_launch(launch)
            if updated := _updated_in_place(used):
                with CHECKER.unseen():
                    launch.save_inputs([operand.name for operand in updated])
            self._waiting.before_writing(used.changed, launch.saved)

    def after_launch(self, launch: TritonLaunch) -> None:
        has_values = launch.has_values and _has_values()
        if has_values:
            used = launch.notes.pop(self.name)
            used.written = _on_device(used.written)
            self._watch(launch, used)
        CHECKER.count(self.name, launch.kind, None if has_values else NO_VALUES)

    def before_operator(self, call: OperatorCall) -> None:
        about = operands.signature(call.operator)
        if about.is_view:
            return
        try:
            used = operands.of_arguments(call)
        except Unreadable:
            return
        scans_before: Sequence[Scan] = ()
        if about.is_collective:  # whose schema need not say what it overwrites
            with CHECKER.unseen():
                self._waiting.settle()
                self.origins.forget_cleaned(used.read + used.written)
        elif used.changed:
            is_unknown = self._waiting.before_writing(used.changed)
            updated = _on_device(_updated_in_place(used))
            if updated and about.name not in RESHAPING and (is_unknown or self.origins.suspects_among(updated)):
                scans_before = scans.start([operand.tensor for operand in updated])
        call.notes[self.name] = used, scans_before
        if about.name in CHOOSING and used.read:
            with CHECKER.unseen():
                self.reach(_floats([used.read[0].tensor]), about.name, only_nan=True)
        elif about.name in CLEANING and self._gradients:
            for operand in used.read:
                if taint := self.origins.taints.get(operand.storage):
                    self._gradients.discard(taint.origin)

    def after_operator(self, call: OperatorCall) -> None:
        about = operands.signature(call.operator)
        if about.name in RESHAPING or (about.is_view and about.name != "lift_fresh" and _is_view(call)):
            return
        try:
            used, scans_before = call.notes.pop(self.name, None) or (operands.of_arguments(call), ())
            if about.mutated and not used.changed:  # `out` was empty, and has been resized
                used = operands.of_arguments(call)
            operands.add_results(used, call)
        except Unreadable as reason:
            CHECKER.count(self.name, "operator", str(reason))
            return
        written, used.written = used.written, _on_device(used.written)
        if not (used.written or _on_device(used.read)):
            return
        if not _has_values():
            CHECKER.count(self.name, "operator", NO_VALUES)
        elif about.is_collective:
            self.origins.exchange([operand.storage for operand in used.read + used.written], self._is_scaled())
            CHECKER.count(self.name, "operator", COLLECTIVE)
        elif about.name in ALLOCATING:
            storages = [operand.storage for operand in used.written]
            self.origins.unseen.update(dict.fromkeys(storages, UNWRITTEN))  # until the scan has found them finite
            done = Done(call, [], used.written, False, scans.start([operand.tensor for operand in used.written]))
            self._waiting.add(done, storages, needs_values=False)
        else:
            if len(used.written) < len(written) or isinstance(call.result, float | complex):
                with CHECKER.unseen():
                    self.reach([operand.tensor for operand in used.read], "host")
                    if isinstance(call.result, float) and math.isnan(call.result):
                        self._report_unexplained(used.read[0].tensor, call)
            self._watch(call, used, scans_before)
            CHECKER.count(self.name, "operator")

    def _watch(self, work: Work, used: Operands, scans_before: Sequence[Scan] = ()) -> None:
        self.graphs.note(work, used)
        if used.written:
            started = scans.start([operand.tensor for operand in used.written])
            self._waiting.add(Done(work, used.read, used.written, self._is_scaled(), started, scans_before), used.used)

    def _is_scaled(self) -> bool:
        return self.scaler is not None and (self.is_scaling or torch._C._current_graph_task_id() != -1)

    def _follow(self, done: Done) -> None:
        name = operands.signature(done.work.operator).name if isinstance(done.work, OperatorCall) else None
        if name == "lift_fresh":
            self.origins.arrive(done)
        elif name not in ALLOCATING:
            self.origins.follow(done)

    # Where such a value does harm

    def reach(self, tensors: Iterable[Any], place: str, only_nan: bool = False) -> None:
        """Report the origin of what these tensors hold, unless it is harmless in this place."""
        with self._waiting.lock:
            self._waiting.settle()
            for tensor in tensors if self.origins.taints else ():
                if not ((taint := self.origins.taint_of(tensor)) and _has_values() and (kinds := kinds_in(tensor))):
                    continue
                if place in TRAINING:
                    self._judge(taint.origin, place, may_be_mask=place == "parameter" and NAN not in kinds)
                elif NAN in kinds or not (only_nan or (kinds == {MINUS_INF} and tensor.numel() > 1)):
                    self._judge(taint.origin, place, may_be_mask=True)

    def _report_unexplained(self, scalar: Any, reader: Work | None = None) -> None:
        """A CUDA graph or an extension may have written it."""
        unseen = self.origins.unseen.get(scalar.untyped_storage())
        is_explained = self.origins.taint_of(scalar) or (reader and unseen)  # another rank speaks for itself
        if not is_explained and _has_values() and (kinds := kinds_in(scalar)):
            CHECKER.report(Fault(self.name, facts={"value": worst(kinds), "cause": "unchecked"}), reader)

    def _judge(self, origin: Origin, place: str, may_be_mask: bool) -> None:
        guilty = guilty_for(origin)
        if guilty.is_scaled and place != "parameter" and not (guilty.is_undefined or self._has_scaler_given_up()):
            return
        if guilty.cause == "unwritten" and place not in TRAINING:  # the script may yet slice that part away
            CHECKER.note(f"`{name_of(guilty.work)}` met NaNs or infinities in memory that was never written.")
            return
        is_meant = guilty.cause == "constant" or (guilty.cause == "mask" and guilty.value != NAN)
        if not (may_be_mask and is_meant):
            if guilty.cause == "rank":  # which knows more, and whose report ends this process too
                CHECKER.write_progress()
                time.sleep(OTHER_RANKS_SECONDS)
            facts: Facts = {"value": guilty.value, "cause": guilty.cause, "reached": place, **guilty.facts}
            fault = Fault(self.name, op=guilty.op, ir_line=guilty.ir_line, facts=facts, values=guilty.values)
            CHECKER.report(fault, guilty.work)

    def _has_scaler_given_up(self) -> bool:
        return self.scaler is not None and float(self.scaler._scale) < LEAST_SCALE

    def before_backward(self, roots: list[Any]) -> None:
        self._judge_gradients()
        self.reach(losses := [root for root in roots if root.numel() == 1], "loss")
        for loss in losses:
            self._report_unexplained(loss)

    def after_backward(self, roots: list[Any]) -> None:
        self._waiting.settle()
        for leaf in _leaves(roots) if self.origins.taints else ():
            for operand in _floats([leaf.grad]):
                if (taint := self.origins.taint_of(operand)) and kinds_in(operand):
                    self._gradients.add(taint.origin)

    def _judge_gradients(self) -> None:
        with self._waiting.lock:
            origins, self._gradients = sorted(self._gradients, key=lambda origin: origin.serial), set()
            for origin in origins:
                self._judge(origin, "gradient", may_be_mask=False)

    def end_step(self) -> None:
        self._waiting.settle()
        self._judge_gradients()
        if self.origins.taints:
            groups = (group for optimizer in list(OPTIMIZERS) for group in optimizer.param_groups)
            self.reach(_floats(parameter for group in groups for parameter in group["params"]), "parameter")
        self.scaler = None

    def finish(self) -> None:
        self.end_step()
        error = getattr(sys, "last_value", None)
        if isinstance(error, AssertionError) or (error and COMPLAINT.search(str(error))):
            for taint in sorted(self.origins.taints.values(), key=lambda taint: taint.origin.serial):
                if taint.kinds != {MINUS_INF}:
                    self._judge(taint.origin, "error", may_be_mask=True)


def _has_values() -> bool:
    """What follows from the output of a kernel that the virtual GPU could not compute is made up too."""
    if TARGET.is_real_gpu or "irscope.capture.virtual.values" not in sys.modules:
        return True
    values = sys.modules["irscope.capture.virtual.values"]
    return bool(values.ENABLED and not values.is_dry() and not values.MISSING)


def _is_view(call: OperatorCall) -> bool:
    """In inference mode, `to`, `reshape` and `contiguous` arrive whole, and may copy."""
    return not isinstance(call.result, torch.Tensor) or torch._C._is_alias_of(call.result, call.args[0])


def _floats(values: Iterable[Any]) -> list[Any]:
    found = Operands()
    for value in values:
        with suppress(Unreadable):
            found.add("", value, is_read=True, is_written=False)
    return [operand.tensor for operand in _on_device(found.read)]


def _on_device(among: list[Operand]) -> list[Operand]:
    return [operand for operand in among if not is_on_host(operand.tensor)]


def _updated_in_place(used: Operands) -> list[Operand]:
    read = {operand.storage for operand in used.read}
    return [operand for operand in used.written if operand.storage in read]


def _leaves(roots: list[Any]) -> list[Any]:
    pending = [root.grad_fn for root in roots if root.grad_fn]
    seen = set(pending)
    while pending:
        following = {node for node, _ in pending.pop().next_functions if node is not None} - seen
        seen |= following
        pending += following
    return [node.variable for node in seen if isinstance(node, torch._C._functions.AccumulateGrad)]


def _follow_script(check: NonFinite) -> None:
    def tell(method: Any, *args: Any) -> None:
        if CHECKER.is_checking and not RECORDER.capture:  # a wait would end the capture of a CUDA graph
            with CHECKER.unseen(), guarded("checking for nan"):
                method(*args)

    @around(torch.autograd, "_engine_run_backward")
    def _(run: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        # A nested backward is a checkpoint's, and `autograd.grad` hands its results to the script.
        if torch._C._current_graph_task_id() != -1 or not kwargs.get("accumulate_grad"):
            return run(outputs, *args, **kwargs)
        tell(lambda: check.before_backward(_floats(outputs)))
        result = run(outputs, *args, **kwargs)
        tell(lambda: check.after_backward(_floats(outputs)))
        return result

    @around(torch._tensor_str, "_str")
    def _(format_tensor: Any, tensor: Any, **kwargs: Any) -> Any:
        tell(lambda: check.reach(_floats([tensor]), "host"))  # it turns every mode off
        return format_tensor(tensor, **kwargs)

    @around(torch._C._dynamo.guards, "_empty_strided_cuda")  # by which Inductor's code goes round the operators
    def _(allocate: Any, *args: Any) -> Any:
        tensor = allocate(*args)
        if CHECKER.is_checking_for("nan") and not RECORDER.capture:
            with torch._C.DisableTorchFunction():
                check.origins.unseen[tensor.untyped_storage()] = UNWRITTEN
        return tensor

    @on_import("torch._inductor.output_code")
    def _follow_graphs(module: Any) -> None:
        @around(module.CompiledFxGraph, "__call__")
        def _(call: Any, graph: Any, inputs: Any) -> Any:
            return check.graphs.run(graph, partial(call, graph), inputs)

    scale = torch.amp.GradScaler.scale

    def scaling(scaler: Any, outputs: Any) -> Any:
        check.scaler, check.is_scaling = scaler if scaler.is_enabled() else None, True
        try:
            return scale(scaler, outputs)
        finally:
            check.is_scaling = False

    patch(torch.amp.GradScaler, "scale", marking.unless_compiled(scale, scaling))


CHECK = NonFinite()
CHECKER.add(CHECK)
_follow_script(CHECK)
