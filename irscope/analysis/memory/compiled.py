"""Tells which tensor each allocation of a compiled graph holds.

Inductor uses one allocation for several buffers in turn, and a backward program may take over a saved one. So the
answer depends on how far each program has run at the moment in question, which the allocations up to then tell.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from irscope import paths
from irscope.analysis.graph.call_nodes import model_line
from irscope.analysis.graph.facts import GraphFacts
from irscope.analysis.graph.saved import SavedBuffer
from irscope.analysis.memory.sizes import Sizing, possible_sizes, settled_shape, slack
from irscope.ir import fx
from irscope.ir.output_code import Buffer, Tenant, element_bytes
from irscope.model import Call, Graph, Location, Program
from irscope.model.fusion import BufferNode
from irscope.model.memory import Block
from irscope.model.spool import DTYPES

_IN_MLIR = dict(DTYPES.values()) | {"fp16": "f16", "fp32": "f32", "fp64": "f64", "u8": "ui8"}
_WIDTHS = (1, 2, 4, 8)


class _ProgramBuffers:
    """Holds what a program's code and notes say of its buffers."""

    def __init__(self, graphs: GraphFacts, graph: Graph, program: Program) -> None:
        self._graphs, self.graph, self.program = graphs, graph, program
        code, notes = graphs.provenance.code(graph, program), program.fusion_notes
        self.origins = graphs.provenance.origins(graph, program)
        self.returned, self.saved = set(code.results), graphs.saved(graph, program)
        self._nodes = {node.buffer: node for node in notes.nodes} if notes else {}
        # A subgraph, as of a checkpoint, names its nodes anew, so such a name may stand for another layer's node.
        names = Counter(line.node for line in fx.lines(graphs.provenance.trace.texts[graph.fx] if graph.fx else ""))
        self._groups = {name: group for group in graph.nodes if group.stack for name in group.names if names[name] < 2}
        self._ambiguous = {name for name, count in names.items() if name and count > 1}
        self.made_at: dict[int, list[Buffer]] = defaultdict(list)
        for buffer in dict.fromkeys(buffer for step in code.steps for _, buffer in step.writes):
            self.made_at[buffer.tenants[0].line].append(buffer)

    @cached_property
    def launched(self) -> dict[str, set[int]]:
        """These are the values of each dynamic size that kernels were given."""
        values = defaultdict(set)
        for call in self._graphs.provenance.trace.calls:
            if call.wrapper and call.wrapper.file == self.program.file and call.wrapper.line in self.origins:
                symbols = self.origins[call.wrapper.line].step.symbols
                for argument in call.arguments:
                    if argument.name in symbols and argument.value is not None:
                        values[symbols[argument.name]].add(argument.value)
        return values

    @cached_property
    def _post_grad_lines(self) -> dict[str, Location]:
        return self._graphs.provenance.post_grad_lines(self.graph, self.program)

    def dtype(self, buffer: Buffer) -> str | None:
        """Inductor reuses memory only for a buffer of the same dtype."""
        node, saved = self._nodes.get(buffer.tenants[0].name), self.saved.get(buffer)
        return (node and node.dtype) or (saved and saved.taken_as and saved.taken_as.dtype) or buffer.dtype

    def sizings(self, buffer: Buffer) -> list[Sizing]:
        """There are several if its dtype is not known."""
        extent, width = buffer.tenants[0].extent, element_bytes(self.dtype(buffer))
        return [Sizing(extent, each) for each in ([width] if width else _WIDTHS)] if extent else []

    def at_call(self, block: Block, line: int, name: str | None = None) -> Block:
        """Give a block the operator and the place of the buffer with this name, or else of the call that fills it."""
        origin, node = self.origins[line], self._nodes.get(name or "", BufferNode(""))
        step, home = origin.step, self._graphs.homes.of(origin)
        only_op = step.ops[0].replace(".", "::") if len(step.ops) == 1 else None
        block = replace(block, operator=step.operator or node.op or only_op)
        own_line = self._post_grad_lines.get(node.node or "")
        if group := self._groups.get(node.source or ""):
            users = (frame.location for frame in reversed(group.stack) if paths.is_users(frame.file))
            user_location = next(users, block.user_location)
            return replace(block, location=model_line(group), user_location=user_location, module=group.module)
        is_at_home = home and home.location == own_line and node.source not in self._ambiguous
        if own_line and not paths.is_machinery(own_line.file) and not is_at_home:
            location, module = own_line, self._graphs.homes.module_of_line(self.graph, own_line)
        elif home:
            location, module = home.location, home.module
        else:
            return block
        user_location = location if paths.is_users(location.file) else block.user_location
        return replace(block, location=location, user_location=user_location, module=module or None)


@dataclass
class _ProgramRun:
    buffers: _ProgramBuffers
    by_line: dict[int, list[int]] = field(default_factory=dict)  # the indices of the blocks that each line allocated
    reached: float = math.inf  # the line that it is at, at the moment in question
    backward: _ProgramRun | None = None  # of a forward run, if it has begun by then
    sizes: list[dict[str, int]] = field(default_factory=list)


class CompiledBuffers:
    def __init__(self, graphs: GraphFacts) -> None:
        self._graphs = graphs
        self._programs: dict[tuple[str, str], _ProgramBuffers] = {}
        self._owners: dict[tuple[str, Location | None], _ProgramBuffers | None] = {}
        self._saved: dict[Block, SavedBuffer] = {}

    def placed(self, blocks: Sequence[Block], at_ns: int | None = None) -> list[Block]:
        """Give the same blocks in the same order, each as the tensor that it holds at `at_ns`.

        A block that is not live then, as all are without a moment, is the last tensor that its own program put in it.
        """
        placed, runs = list(blocks), self._runs(blocks, at_ns)
        for run in runs:
            run.sizes = _sizes(run, blocks)
        for run in runs:
            for line, indices in run.by_line.items():
                for index, buffer in _matched(run, line, indices, blocks):
                    block = blocks[index]
                    if buffer:
                        placed[index] = self._holding(block, run, buffer, at_ns is not None and block.is_live_at(at_ns))
                    elif line in run.buffers.origins:  # such as a library's workspace
                        placed[index] = run.buffers.at_call(block, line)
        return placed

    def saved(self, placed: Block) -> SavedBuffer | None:
        """Tell why a compiled graph keeps a block that `placed` gave, and which calls of its backward pass read it."""
        return self._saved.get(placed)

    def _holding(self, block: Block, run: _ProgramRun, buffer: Buffer, is_live: bool) -> Block:
        tenant = _tenant(buffer, run.reached if is_live else math.inf)
        saved = run.buffers.saved.get(buffer) if tenant is buffer.tenants[-1] else None
        dtype = run.buffers.dtype(buffer)
        if is_live and saved and (donated := saved.taken_as) and run.backward:
            later = _tenant(donated, run.backward.reached)
            if later is not donated.tenants[0]:
                run, buffer, tenant, saved = run.backward, donated, later, None
                block = replace(block, phase="backward", role="temporary" if block.role == "saved" else block.role)
        if saved:
            block = replace(block, role="saved")
        elif tenant is not buffer.tenants[-1] or buffer not in run.buffers.returned:
            block = replace(block, role="temporary", name=None)
        if tenant.call and block.role not in ("parameter", "optimizer"):
            filled = run.buffers.at_call(block, tenant.call.line, tenant.name)
            block = replace(filled, module=block.module) if block.name else filled  # a name is within its module
        shape = settled_shape(tenant.extent, run.sizes)
        block = replace(block, shape=shape, dtype=dtype and _IN_MLIR.get(dtype, dtype))
        if saved:
            self._saved[block] = saved
        return block

    def _runs(self, blocks: Sequence[Block], at_ns: int | None) -> list[_ProgramRun]:
        """A program allocates from top to bottom, and backward passes undo forward ones from the latest back."""
        runs: list[_ProgramRun] = []
        earlier: dict[_ProgramBuffers, _ProgramRun] = {}
        waiting: dict[str, list[_ProgramRun]] = defaultdict(list)
        latest: tuple[_ProgramRun, int] | None = None
        run, last_line = None, 0
        for index, block in sorted(enumerate(blocks), key=lambda entry: entry[1].allocated_ns or 0):
            buffers = self._owner(block)
            is_by_then = at_ns is not None and (block.allocated_ns or 0) <= at_ns
            if buffers is None or block.wrapper is None:
                latest = None if is_by_then else latest
                continue
            line = block.wrapper.line
            if block.allocated_ns is None:  # an earlier step left it
                earlier.setdefault(buffers, _ProgramRun(buffers)).by_line.setdefault(line, []).append(index)
                continue
            is_same_call = line == last_line and line in buffers.origins
            if run is None or run.buffers is not buffers or (line <= last_line and not is_same_call):
                runs.append(run := _ProgramRun(buffers))
                forwards = waiting[buffers.graph.id]
                if not buffers.program.backward:
                    forwards.append(run)
                elif forwards:
                    forwards.pop().backward = run if is_by_then else None
            run.by_line.setdefault(line, []).append(index)
            latest, last_line = (run, line) if is_by_then else latest, line
        if latest:
            latest[0].reached = latest[1]
        return [*earlier.values(), *runs]

    def _owner(self, block: Block) -> _ProgramBuffers | None:
        if block.wrapper is None:
            return None
        if (key := (block.wrapper.file, block.location)) not in self._owners:
            owner = self._graphs.provenance.program_of(Call("", caller=block.location, wrapper=block.wrapper))
            if owner and (owner[0].id, key[0]) not in self._programs:
                self._programs[owner[0].id, key[0]] = _ProgramBuffers(self._graphs, *owner)
            self._owners[key] = owner and self._programs[owner[0].id, key[0]]
        return self._owners[key]


def _tenant(buffer: Buffer, line: float) -> Tenant:
    """Memory that no call has filled yet counts for the last buffer that has it when one does."""
    now = [buffer.tenants[0], *(tenant for tenant in buffer.tenants if tenant.line <= line)][-1]
    return next((tenant for tenant in buffer.tenants if tenant.line >= now.line and tenant.call), now)


def _sizes(run: _ProgramRun, blocks: Sequence[Block]) -> list[dict[str, int]]:
    """A library call's blocks are no evidence, since any of them may be a workspace."""
    allocations = [
        (sizing, blocks[index].bytes)
        for line, indices in run.by_line.items()
        if line not in run.buffers.origins
        for buffer in run.buffers.made_at.get(line, ())
        for sizing in run.buffers.sizings(buffer)
        for index in indices
        if sizing.extent.symbols
    ]
    return possible_sizes(allocations, run.buffers.launched)


def _matched(
    run: _ProgramRun, line: int, indices: list[int], blocks: Sequence[Block]
) -> Iterator[tuple[int, Buffer | None]]:
    """A library call's results are told by their sizes, and from its workspaces by outliving them."""
    buffers = run.buffers.made_at.get(line, [])
    if line not in run.buffers.origins:
        yield from ((index, buffers[0] if buffers else None) for index in indices)
        return
    alike = defaultdict(list)
    for buffer in buffers:
        sizes = (sizing.bytes(values) for sizing in run.buffers.sizings(buffer) for values in run.sizes)
        alike[frozenset(filter(None, sizes))].append(buffer)
    left = sorted(indices, key=lambda index: -(blocks[index].freed_ns or math.inf))
    for requests, results in sorted(alike.items(), key=lambda entry: -max(entry[0], default=0)):
        fitting = [index for index in left if any(slack(size, blocks[index].bytes) == 0 for size in requests)]
        for index, buffer in zip(sorted(fitting[: len(results)]), results):
            left.remove(index)
            yield index, buffer
    yield from ((index, None) for index in left)
