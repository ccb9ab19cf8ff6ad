"""Lets a compiled graph run at full speed and scans only its outputs, once a call of it has shown that to be safe.

A NaN that reaches no output does no harm. If one does, the graph runs again from the same inputs and random state,
with each launch checked. The script keeps the results of the first run.
"""

from __future__ import annotations

import functools
import re
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from irscope.capture.debugging import scans
from irscope.capture.debugging.checker import CHECKER
from irscope.capture.debugging.operands import FLOATS, Operands, storage_of
from irscope.capture.debugging.origins import Origins, Taint, guilty_for, is_on_host
from irscope.capture.debugging.waiting import Waiting
from irscope.capture.debugging.work import Work, free_bytes, span_of, viewed_in
from irscope.capture.recorder import RECORDER
from irscope.capture.spool import guarded
from irscope.capture.target import TARGET
from irscope.model.faults import WorkKind

# A custom operator or a collective must run only once, and a branch may differ from the call that was watched.
_UNREPEATABLE = re.compile(
    r"^ +(?![ #]).*(torch\.ops\.(?!aten\.|prims\.)\w+\.|inductor_ops\.|aten\.(set_|resize_|_print)|(true|body)_graph)",
    re.MULTILINE,
)
ROOM = 3  # times a call's inputs and outputs must be free, to hold the former and to make the latter twice
_PLAIN_INPUTS = (torch.Tensor, int, float, type(None))
Call = Callable[[list[Any]], Any]


@dataclass
class _Habits:
    """This is what one call of a graph did, with each launch checked."""

    overwritten: set[int]  # among its inputs
    positions: weakref.WeakKeyDictionary[Any, int]  # of those, by storage
    launches: Counter[WorkKind] = field(default_factory=Counter)
    masks: dict[int, Taint] = field(default_factory=dict)  # among its outputs
    scratch: set[int] = field(default_factory=set)  # outputs that a library pads with anything
    output_bytes: int = 0  # of its last call

    def note_outputs(self, outputs: Sequence[Any], inputs: Container[Any]) -> list[tuple[int, Any, Any]]:
        """Give the floating-point ones that are in none of these storages."""
        made = [(at, tensor, storage) for at, tensor, storage in _floats(outputs) if storage not in inputs]
        self.output_bytes = sum(storage.nbytes() for _, _, storage in made)
        return made


class _Start(NamedTuple):
    """A call can be made again from this."""

    inputs: list[Any]
    positions: dict[Any, int]  # of those, by storage
    copies: dict[Any, Any]  # of the storages that it overwrites
    random_state: list[tuple[Any, Any]]  # each generator with its state


class _PerThread(threading.local):
    learning: _Habits | None = None


class WholeGraphs:
    def __init__(self, origins: Origins, waiting: Waiting) -> None:
        self._origins, self._waiting, self._thread = origins, waiting, _PerThread()
        self._habits: dict[str, _Habits] = {}  # by the key of the output code

    def note(self, work: Work, used: Operands) -> None:
        if habits := self._thread.learning:
            habits.launches[work.kind] += 1
            habits.overwritten.update(habits.positions[part] for part in used.changed if part in habits.positions)

    def run(self, graph: Any, call: Call, inputs: list[Any]) -> Any:
        """`call` empties the list of inputs, so that each is freed after its last reader."""
        habits, start = self._habits.pop(graph.cache_key, None), None
        # Where the script marks no steps, they are told from the launches, which a second run would upset.
        if CHECKER.is_checking and CHECKER.has_steps and not RECORDER.capture and (TARGET.is_real_gpu or TARGET.is_cpu):
            with CHECKER.unseen(), guarded("preparing a compiled graph's check for nan"):
                start = self._prepare(graph, inputs, habits)
        if start is None:
            return call(inputs)
        if habits:
            return self._run_whole(graph, call, inputs, start, habits)
        habits = _Habits(set(graph.mutated_input_idxs), weakref.WeakKeyDictionary(start.positions))
        del start
        self._thread.learning = habits
        try:
            outputs = call(inputs)
        finally:
            self._thread.learning = None
        with CHECKER.unseen(), guarded("watching a compiled graph's outputs"):
            if self._learn(habits, outputs):
                self._habits[graph.cache_key] = habits
        return outputs

    def _prepare(self, graph: Any, inputs: list[Any], habits: _Habits | None) -> _Start | None:
        """Give None if this call must be checked launch by launch."""
        has_other_modes = torch._C._len_torch_dispatch_stack() > 1
        if has_other_modes or len(graph.device_idxs) > 1 or not _is_repeatable(graph.source_code):
            return None
        if not all(isinstance(value, _PLAIN_INPUTS) for value in inputs):
            return None
        storages = {storage: at for at, _, storage in _tensors(inputs)}
        if TARGET.is_real_gpu:
            needed = sum(storage.nbytes() for storage in storages) + (habits.output_bytes if habits else 0)
            if not graph.device_idxs or ROOM * needed > free_bytes(next(iter(graph.device_idxs))):
                return None
        self._waiting.settle()
        # A C++ kernel does not say what it writes.
        changed = [] if not habits else inputs if TARGET.is_cpu else [inputs[at] for at in habits.overwritten]
        copies = {storage: storage.clone() for storage in {storage for *_, storage in _tensors(changed)}}
        generators = [torch.default_generator, *(torch.cuda.default_generators[at] for at in graph.device_idxs)]
        return _Start(list(inputs), storages, copies, [(generator, generator.get_state()) for generator in generators])

    def _learn(self, habits: _Habits, outputs: Sequence[Any]) -> bool:
        """Say whether all was well. A handwritten kernel may skip elements, or write where no argument shows."""
        self._waiting.settle()
        if habits.launches["handwritten"] or not (habits.launches["inductor"] or TARGET.is_cpu):
            return False
        if any(at in habits.overwritten and part in self._origins.taints for part, at in habits.positions.items()):
            return False
        made = habits.note_outputs(outputs, habits.positions)
        for at, tensor, storage in made if not _are_finite([tensor for _, tensor, _ in made]) else ():
            if not (kinds := scans.kinds_in(tensor)):
                continue
            if not (taint := self._origins.taints.get(storage)):
                habits.scratch.add(at)
            elif kinds == {scans.MINUS_INF} and guilty_for(taint.origin).cause == "constant":
                habits.masks[at] = taint
            else:
                return False
        return TARGET.is_real_gpu or not habits.scratch  # on a CPU, those may be from a C++ kernel

    def _run_whole(self, graph: Any, call: Call, inputs: list[Any], start: _Start, habits: _Habits) -> Any:
        with CHECKER.without("nan"), torch._C._DisableTorchDispatch():
            outputs = call(inputs)
        for kind, launches in habits.launches.items():
            CHECKER.count("nan", kind, launches=launches)
        with guarded("checking a compiled graph's outputs for nan"):
            with CHECKER.unseen():
                if self._is_clean(start, outputs, habits):
                    self._habits[graph.cache_key] = habits
                    return outputs
            self._run_again(call, start, outputs)
        return outputs

    def _is_clean(self, start: _Start, outputs: Sequence[Any], habits: _Habits) -> bool:
        updated = [
            part for _, part, storage in _floats(start.inputs if start.copies else ()) if storage in start.copies
        ]
        made = habits.note_outputs(outputs, start.positions)
        scanned = [tensor.max() if at in habits.masks else tensor for at, tensor, _ in made if at not in habits.scratch]
        if not _are_finite(scanned + updated):
            return False
        for at, _, storage in made:
            if mask := habits.masks.get(at):
                self._origins.taints[storage], mask.origin.work.step = mask, CHECKER.step
        return True

    def _run_again(self, call: Call, start: _Start, outputs: Any) -> None:
        taints, inputs, copies = self._origins.taints, list(start.inputs), start.copies
        with CHECKER.unseen():
            for at, tensor, storage in _tensors(start.inputs):
                inputs[at] = viewed_in(copies[storage], tensor) if storage in copies else tensor
            taints.update({copy: taints.pop(storage) for storage, copy in copies.items() if storage in taints})
        with _random_state_of(start.random_state):
            again = call(inputs)
        with CHECKER.unseen():
            self._waiting.settle()
            twins = {first: second for (*_, first), (*_, second) in zip(_tensors(outputs), _tensors(again))}
            taints.update({first: taints[second] for first, second in (twins | copies).items() if second in taints})


@functools.cache
def _is_repeatable(output_code: str) -> bool:
    return not _UNREPEATABLE.search(output_code)


def _tensors(values: Sequence[Any]) -> Iterator[tuple[int, Any, Any]]:
    """Yield each that has elements, between its position and its storage."""
    for at, value in enumerate(values):
        if isinstance(value, torch.Tensor) and (storage := storage_of(value)) is not None:
            yield at, value, storage


def _floats(values: Sequence[Any]) -> Iterator[tuple[int, Any, Any]]:
    return (entry for entry in _tensors(values) if entry[1].dtype in FLOATS and not is_on_host(entry[1]))


def _are_finite(tensors: list[Any]) -> bool:
    if not tensors or scans.are_finite(scans.start(tensors)):
        return True
    # The scan also saw what lies in the padding between rows.
    exact = [scans.plain(part).sum(dtype=torch.float32) if span_of(part) > part.numel() else part for part in tensors]
    return scans.are_finite(scans.start(exact))


@contextmanager
def _random_state_of(states: list[tuple[Any, Any]]) -> Iterator[None]:
    with CHECKER.unseen():
        present = [(generator, generator.get_state()) for generator, _ in states]
        for generator, state in states:
            generator.set_state(state)
    try:
        yield
    finally:
        with CHECKER.unseen():
            for generator, state in present:
                generator.set_state(state)
