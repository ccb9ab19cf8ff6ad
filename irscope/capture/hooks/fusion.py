"""Notes why Inductor stores a value, and why it leaves two kernels apart.

It only listens and reads. Asking the scheduler's `can_fuse` again would reorder loops, and write to torch's logs.
"""

from __future__ import annotations

import json
import math
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from irscope.capture.hooks.partitioner import saved_results
from irscope.capture.import_hooks import on_import
from irscope.capture.patching import FOLDER, around
from irscope.capture.spool import guarded
from irscope.model.fusion import BufferNode, FusionNotes, Obstacle, SavedResult, StoredValue, UnfusedPair
from irscope.paths import cache_folder

_NEEDED_FOR = "the reasons why kernels were not fused"
_CALLERS = 2
_SPLITTER = "create_multilayer_helper"
_THRESHOLDS = ("mark_reuse", "realize_hint")  # these have counted the value's operations already
Refusals = dict[tuple[str, str], tuple[str, tuple[Any, ...]]]


@dataclass
class _Lowering:
    """Gathers the notes of one graph and its subgraphs."""

    realized: dict[str, StoredValue] = field(default_factory=dict)
    stored: list[StoredValue] = field(default_factory=list)
    pairs: list[UnfusedPair] = field(default_factory=list)
    nodes: list[BufferNode] = field(default_factory=list)
    is_fused: bool = False


class _Fusing(threading.local):
    def __init__(self) -> None:
        self.refusals: Refusals = {}  # the latest for each pair of nodes


_FUSING = _Fusing()
_lowerings: WeakKeyDictionary[Any, _Lowering] = WeakKeyDictionary()


def _lowering(graph: Any) -> _Lowering:
    while parent := getattr(graph, "parent", None):
        graph = parent
    return _lowerings.setdefault(graph, _Lowering())


@on_import("torch._inductor.ir")
def _follow_stores(module: Any) -> None:
    @around(module.StorageBox, "realize", needed_for="the reasons why values were stored")
    def _(realize: Any, box: Any) -> Any:
        loops = box.data
        name = realize(box)
        if isinstance(loops, module.Loops):
            with guarded("noting why a value was stored"):
                value = StoredValue(name, _callers())
                if isinstance(loops, module.Pointwise) and value.by[0] in _THRESHOLDS:
                    value = replace(value, inputs=loops.num_reads(), operations=loops.inner_fn_opcount().num_ops)
                _lowering(module.V.graph).realized[name] = value
        return name


def _callers() -> tuple[str, ...]:
    names: list[str] = []
    frame: FrameType | None = sys._getframe()
    while frame and len(names) < _CALLERS:
        code = frame.f_code
        is_inductors = "/_inductor/" in code.co_filename and not code.co_filename.startswith(FOLDER)
        if is_inductors and code.co_name not in ("realize", "wrapped", "fn", *names):
            names.append(code.co_name)
        frame = frame.f_back
    return tuple(names)


@on_import("torch._inductor.scheduler")
def _follow_fusion(module: Any) -> None:
    @around(getattr(module, "WhyNoFuse", None), "__call__", needed_for="torch's words for a fusion that it refused")
    def _(log: Any, why: Any, reason: str, *args: Any) -> Any:
        with guarded("noting a refused fusion"):
            holds_nodes = hasattr(why, "node1")  # in torch 2.16, and before that only their names
            pair = (why.node1.get_name(), why.node2.get_name()) if holds_nodes else (why.name1, why.name2)
            _FUSING.refusals[pair] = reason, args
        return log(why, reason, *args)

    @around(module.Scheduler, "fuse_nodes", needed_for=_NEEDED_FOR)
    def _(fuse: Any, scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        outer, _FUSING.refusals = _FUSING.refusals, {}
        try:
            nodes = fuse(scheduler, *args, **kwargs)
            with guarded("noting why kernels were not fused"):
                _note(module.V.graph, scheduler, nodes, _FUSING.refusals)
            return nodes
        finally:
            _FUSING.refusals = outer


def _note(graph: Any, scheduler: Any, nodes: list[Any], refusals: Refusals) -> None:
    lowering, saved = _lowering(graph), _saved_for_backward(graph)
    writers = {name: node for node in nodes for name in node.get_buffer_names()}
    loads: dict[str, float] = defaultdict(float)

    def in_code(names: Any) -> tuple[str, ...]:
        """A buffer that is changed in place has a new name after each change, but only in the scheduler."""
        return tuple(dict.fromkeys(scheduler.mutation_real_name.get(name, name) for name in names))

    for reader in nodes:
        reads = defaultdict(list)
        for part in reader.get_nodes():
            for read in part.read_writes.reads:
                if (writer := writers.get(read.name)) is not None and type(read).__name__ != "WeakDep":
                    loads[read.name] += _iterations(part)
                    if writer is not reader and not (writer.is_extern() or reader.is_extern() or _is_nop(reader)):
                        reads[writer].append((part, read))
        for writer, between in reads.items():
            words, values = refusals.get((writer.get_name(), reader.get_name()), (None, ()))
            pair = UnfusedPair(
                buffers=in_code(read.name for _, read in between),
                reader=in_code(reader.get_buffer_names()),
                refusal=words and (words % values if values else words),
                obstacle=next(_obstacles(scheduler, lowering, writers, writer, reader, between), None),
                writer_nodes=len(writer.get_nodes()),
                reader_nodes=len(reader.get_nodes()),
            )
            lowering.pairs.append(pair)
    crossing = {name for pair in lowering.pairs for name in pair.buffers}
    for name in writers:
        if name in saved or (name in crossing and name in lowering.realized):
            value = replace(lowering.realized.get(name, StoredValue(name)), saved=name in saved)
            each = loads[name] / (_iterations(scheduler.name_to_buf[name].defining_op) or math.nan)
            lowering.stored.append(value if value.inputs is None or math.isnan(each) else replace(value, loads=each))
    lowering.nodes += (_buffer_node(name, scheduler.name_to_buf[name].node) for name in writers)
    lowering.is_fused = True


def _buffer_node(name: str, buffer: Any) -> BufferNode:
    dtype = getattr(getattr(buffer, "layout", None), "dtype", None)
    described = BufferNode(name, dtype and str(dtype).removeprefix("torch."))
    if (node := buffer.get_origin_node()) is None:
        return described
    op = getattr(node.meta.get("original_aten") or node.target, "_schema", None)
    sources = node.meta.get("from_node")
    return replace(described, op=op and op.name, node=node.name, source=sources[0].name if sources else None)


def _is_nop(node: Any) -> bool:
    return type(node).__name__ == "NopKernelSchedulerNode"


def _is_scatter(node: Any) -> bool:
    return type(getattr(node.node, "data", None)).__name__ == "Scatter"


def _iterations(node: Any) -> float:
    """It is NaN for a node that has no loops, or dynamic ones."""
    if not hasattr(node, "get_ranges"):
        return math.nan
    count = _elements(node)
    return math.nan if getattr(count, "free_symbols", None) else float(count)


def _saved_for_backward(graph: Any) -> set[str]:
    """A forward half returns them after what the model's function returns."""
    visible = graph.module.graph.find_nodes(op="output")[0].meta.get("user_visible_output_idxs")
    if graph.is_inference or graph.is_backward or not visible:
        return set()
    return {name for output in graph.graph_outputs[max(visible) + 1 :] if (name := output.maybe_get_name())}


def _obstacles(
    scheduler: Any, lowering: _Lowering, writers: dict[str, Any], writer: Any, reader: Any, between: list[Any]
) -> Iterator[Obstacle]:
    """The most telling comes first."""
    if _is_nop(writer):
        if type(writer.node).__name__ == "ConcatKernel":
            yield "concatenation"
        return
    writes = {write.name: write for part in writer.get_nodes() for write in part.read_writes.writes}
    unmatched = []
    for part, read in between:
        maker, value = scheduler.name_to_buf[read.name].defining_op, lowering.realized.get(read.name)
        if (value and value.by[0] == _SPLITTER) or part.node.get_reduction_type() == "welford_combine":
            yield "split-reduction"
        if _is_scatter(maker) or (_is_scatter(part) and not hasattr(read, "var_names")):
            yield "scatter"
        write = writes.get(read.name)
        if not (hasattr(write, "var_names") and hasattr(read, "var_names") and _is_same_element(read, write)):
            unmatched.append((maker, part, read))
    if any(hasattr(read, "var_names") and read.is_indirect() for _, _, read in unmatched):
        yield "gather"
    # A mean is a sum and then a division, which runs once for each of its results.
    reduced = {_elements(part) for part in writer.get_nodes() if part.is_reduction()}
    if any(maker.is_reduction() or reduced - {_elements(maker)} for maker, _, _ in unmatched):
        yield "reduction"
    if any(_elements(maker) != _elements(part) for maker, part, _ in unmatched):
        yield "size-mismatch"
    if unmatched:
        yield "index-mismatch"
    own = writer.get_operation_names()
    others = (writers.get(read.name) for read in reader.unmet_dependencies)
    if any(other not in (None, writer, reader) and not own.isdisjoint(other.ancestors) for other in others):
        yield "node-between"
    if any(type(node).__name__ in ("FusedMixOrderReductions", "FusedNestedReductions") for node in (writer, reader)):
        yield "closed-kernel"
    # Pointwise work joins a reduction whose rows or whose elements it loops over, so only like kinds are compared.
    is_alike = writer.is_reduction() == reader.is_reduction() and not (writer.is_foreach() or reader.is_foreach())
    if is_alike and writer.group != reader.group:
        yield "size-mismatch"


def _elements(node: Any) -> Any:
    return math.prod(size for sizes in node.get_ranges() for size in sizes)


def _is_same_element(read: Any, write: Any) -> bool:
    """Each turn of the reader's loops needs just what the same turn of the writer's makes, or a row's one result."""
    if read.index == write.index and read.size[: len(write.size)] == write.size:
        return True
    read, write = read.normalize(), write.normalize()
    return bool(read.index == write.index and read.size[: len(write.size)] == write.size)


@on_import("torch._inductor.graph")
def _keep_notes(module: Any) -> None:
    """A hit in Inductor's cache runs no scheduler, so ours keeps the notes under the key of the output code."""

    @around(module.GraphLowering, "compile_to_module", needed_for=_NEEDED_FOR)
    def _(compile_to_module: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = compile_to_module(graph, *args, **kwargs)
        with guarded("keeping the reasons why kernels were not fused"):
            if (lowering := _lowerings.pop(graph, None)) and lowering.is_fused and graph.cache_key:
                path = _path(graph.cache_key)
                draft = path.with_suffix(f".{os.getpid()}")  # several ranks compile the same code at once
                notes = FusionNotes(
                    tuple(lowering.stored), tuple(lowering.pairs), saved_results(), tuple(lowering.nodes)
                )
                draft.write_text(json.dumps(asdict(notes)))
                draft.replace(path)
        return compiled


def _path(key: str) -> Path:
    return Path(cache_folder("fusion-notes"), key)


def fusion_notes(key: str) -> FusionNotes | None:
    """There are none for code that was compiled outside any trace."""
    with guarded("reading the reasons why kernels were not fused"):
        if (path := _path(key)).exists():
            kept = json.loads(path.read_text())
            return FusionNotes(
                tuple(StoredValue(**value) for value in kept["stored"]),
                tuple(UnfusedPair(**pair) for pair in kept["pairs"]),
                tuple(SavedResult(**result) for result in kept.get("saved", ())),
                tuple(BufferNode(**node) for node in kept.get("nodes", ())),
            )
    return None
