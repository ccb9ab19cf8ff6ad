"""Ties each call in Inductor's output code to the model lines and modules that it computes."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from irscope.analysis.graph.call_nodes import CallNodes, FxNode
from irscope.ir import fx, output_code
from irscope.model import Call, Frame, Graph, Location, Program, Trace

_CallIdentity = tuple[str, frozenset[str]]  # its kind and its nodes


@dataclass(frozen=True)
class Origin:
    """This tells where one launch line of the output code comes from."""

    graph: Graph
    program: Program
    step: output_code.ProgramCall
    nodes: tuple[FxNode, ...]

    @cached_property
    def lines(self) -> tuple[Location, ...]:
        """There are several where the kernel is fused from several."""
        return tuple(dict.fromkeys(node.location for node in self.nodes))

    @cached_property
    def modules(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.module for node in self.nodes if node.module))


class Provenance:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._origins: dict[tuple[str, str], dict[int, Origin]] = {}
        self._code: dict[tuple[str, str], output_code.Code] = {}

    @cached_property
    def _owners(self) -> dict[str, list[tuple[Graph, Program]]]:
        owners = defaultdict(list)
        for graph in self.trace.graphs:
            for program in graph.programs:
                owners[program.file].append((graph, program))
        return owners

    def programs(self) -> list[tuple[Graph, Program]]:
        """Gives each program once, with the first graph that has it."""
        return [owners[0] for owners in self._owners.values()]

    def code(self, graph: Graph, program: Program) -> output_code.Code:
        self.origins(graph, program)
        return self._code[graph.id, program.file]

    def program_of(self, call: Call) -> tuple[Graph, Program] | None:
        """Two functions with equal graphs share one cached program. The calling line tells which is running."""
        owners = self._owners.get(call.wrapper.file, []) if call.wrapper else []
        caller = call.caller
        enclosing = [
            (start, index)
            for index, (graph, _) in enumerate(owners)
            if caller and (start := _start(graph)) and start.file == caller.file and start.line <= caller.line
        ]
        return owners[max(enclosing)[1] if enclosing else 0] if owners else None

    def origin(self, call: Call) -> Origin | None:
        owner = self.program_of(call)
        return self.origins(*owner).get(call.wrapper.line) if owner and call.wrapper else None

    def origins(self, graph: Graph, program: Program) -> dict[int, Origin]:
        """Gives the origins by line of the output code."""
        key = (graph.id, program.file)
        if key not in self._origins:
            self._origins[key] = self._read(graph, program)
        return self._origins[key]

    def is_recomputed(self, call: Call) -> bool:
        """Tell whether a checkpoint repeats forward work in this launch. A kernel with backward work too does not."""
        if (operation := self.trace.operation(call)) and operation.recomputed:
            return True
        origin = self.origin(call) if self._checkpointed else None
        if origin is None or not origin.program.backward:
            return False
        # The repeat may have fewer ops, as where the cast of a matmul's weight was saved.
        forward_ops = self._checkpointed[origin.graph.id].get(_identity(origin.step))
        return forward_ops is not None and forward_ops.issuperset(origin.step.ops)

    def is_partly_recomputed(self, call: Call) -> bool:
        """Tell whether a generated kernel of a checkpointed backward pass has forward nodes beside its own work."""
        origin = self.origin(call) if self._checkpointed else None
        if origin is None or not origin.program.backward or origin.step.kind == "extern" or self.is_recomputed(call):
            return False
        return any(not nodes.isdisjoint(origin.step.nodes) for _, nodes in self._checkpointed[origin.graph.id])

    @cached_property
    def _checkpointed(self) -> dict[str, dict[_CallIdentity, set[str]]]:
        """Each graph that holds a checkpoint has the calls of its forward program, with their ops."""
        forward: dict[str, dict[_CallIdentity, set[str]]] = defaultdict(dict)
        for graph in self.trace.graphs:
            if any(name.startswith("tag_activation_checkpoint") for group in graph.nodes for name in group.names):
                programs = (program for program in graph.programs if not program.backward)
                steps = (origin.step for program in programs for origin in self.origins(graph, program).values())
                forward[graph.id] = {_identity(step): set(step.ops) for step in steps if step.nodes}
        return forward

    def saved(self, graph: Graph, program: Program) -> dict[str, output_code.Buffer]:
        """Gives the buffers that a forward program returns, by the names under which its backward one takes them."""
        backward = next((other for other in graph.programs if other.backward), None)
        arguments = self.code(graph, backward).arguments if backward else {}
        # Inductor's passes rename nodes, so only the order tells: sizes come first in one and last in the other.
        taken = list(takewhile(lambda name: not name.startswith("tangents"), arguments))
        sizes = len(list(takewhile(lambda name: arguments[name] is None, taken)))
        results = self.code(graph, program).results
        if len(taken) > len(results):
            return {}
        return {name: buffer for name, buffer in zip(taken[sizes:], results[len(results) - len(taken) :]) if buffer}

    def _read(self, graph: Graph, program: Program) -> dict[int, Origin]:
        code = output_code.read(self.trace.source(program.file) or "", program.cpp_origins)
        self._code[graph.id, program.file] = code
        nodes = CallNodes(self.trace, graph, program, code, self.post_grad_lines(graph, program))
        origins = {step.line: Origin(graph, program, step, nodes.of(step)) for step in code.steps}
        # What Inductor's own passes add, such as padding, has no line. It serves whatever reads its result.
        for step in reversed(code.steps):
            for use in step.reads:
                if use.writer in origins and not origins[use.writer].lines and origins[use.writer].step.ops:
                    origins[use.writer] = replace(origins[use.writer], nodes=origins[step.line].nodes)
        return origins

    def post_grad_lines(self, graph: Graph, program: Program) -> dict[str, Location]:
        """Gives the model line of each ATen node.

        A cached graph names the lines as they were when it was compiled, and an edit elsewhere in the file moves them
        without a recompile. Dynamo's graph is always fresh, so each line is found again there by its text.
        """
        if program.post_grad is None:
            return {}
        fresh: dict[tuple[str, str], list[Frame]] = defaultdict(list)
        for line in fx.lines(self.trace.texts[graph.fx]) if graph.fx else ():
            if line.origin and line.code:
                fresh[line.origin.function, line.code].append(line.origin)
        node_lines = {}
        nodes = [line for line in fx.lines(self.trace.texts[program.post_grad]) if line.node]
        for line, following in zip(nodes, [*nodes[1:], fx.FxLine()]):
            # The wrapper of a checkpoint's random op has no line, but the result that is taken from it has.
            placed = following if line.origin is None and following.function == "getitem" else line
            if line.node and (then := placed.origin):
                now = fresh.get((then.function, placed.code)) or [then]
                nearest = min(now, key=lambda location: (location.file != then.file, abs(location.line - then.line)))
                node_lines[line.node] = nearest.location
        return node_lines


def _identity(step: output_code.ProgramCall) -> _CallIdentity:
    return step.kind, frozenset(step.nodes)


def _start(graph: Graph) -> Location | None:
    """A resumed function keeps its first line, but its name says where it resumes."""
    resumed = (graph.function or "").rpartition("_at_")[2]
    return Location(graph.location.file, int(resumed)) if graph.location and resumed.isdecimal() else graph.location
