"""Finds the FX nodes that each call in Inductor's output code computes, from the names in its comment.

A forward node is listed by Dynamo's name, also where it is recomputed, and a backward node by its post-grad name.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from irscope import paths
from irscope.ir import fx
from irscope.ir.output_code import Code, ProgramCall
from irscope.model import Graph, Location, Nodes, Program, Trace


@dataclass(frozen=True)
class FxNode:
    """This is a node of Dynamo's graph or of the post-grad graph. Only Dynamo's have a module."""

    location: Location
    module: str | None
    function: str
    is_dynamos: bool
    neighbours: frozenset[str] = frozenset()  # the nodes that it takes or is taken by, in a graph with subgraphs


class CallNodes:
    def __init__(self, trace: Trace, graph: Graph, program: Program, code: Code, lines: dict[str, Location]) -> None:
        """`lines` has the model line of each post-grad node."""
        self._trace, self._program, self._steps = trace, program, code.steps
        self._listed = {step.line: step.nodes for step in code.steps}
        self._aten = {name: FxNode(line, None, name.rstrip("_0123456789"), False) for name, line in lines.items()}
        dynamo = _dynamo_nodes(trace, graph)
        # Backward nodes are numbered on from the forward ones, so a listed `mul_3` that both graphs have is Dynamo's.
        self._named = {name: [node] for name, node in self._aten.items()} | dynamo
        self._ambiguous = {name for name, nodes in dynamo.items() if len({node.location for node in nodes}) > 1}
        # Torch 2.9 lists no backward node.
        self._is_partial = program.backward and all(name in dynamo for step in code.steps for name in step.nodes)

    def of(self, step: ProgramCall) -> tuple[FxNode, ...]:
        # A library call also lists the views that lead to it. Its own node is the last.
        part = slice(-1 if step.kind == "extern" else 0, None)
        unlisted = self._unlisted(step)[part]
        own_lines = {node.location for node in unlisted} or self._possible_lines(step)
        near = {*step.nodes, *(name for use in step.reads for name in self._listed.get(use.writer or 0, ()))}

        def evidence(node: FxNode) -> tuple[bool, bool, int, bool]:
            """Ranks the nodes of one name. Each later sign serves where the earlier ones leave a choice."""
            has_op = bool(node.function) and any(node.function in op for op in step.ops[part])
            lacks_op = node.function in self._by_function and not has_op
            return node.location in own_lines, not lacks_op, len(node.neighbours & near), has_op

        choices = [self._named[name] for name in step.nodes if name in self._named]
        # A name is listed once, so the call's own stands earlier if a node that leads to it has the same.
        if step.kind == "extern" and self._ambiguous.intersection(step.nodes):
            choices = [among for among in choices if any(node.location in own_lines for node in among)] or choices
        nodes = [max(among, key=evidence) if len(among) > 1 else among[0] for among in choices[part]]
        listed_lines = {node.location for node in nodes}
        return (*nodes, *(node for node in unlisted if node.location not in listed_lines))[part]

    def _possible_lines(self, step: ProgramCall) -> set[Location]:
        """The output code alone tells this much, so it holds for a graph that was compiled outside any trace."""
        if step.kind != "extern":
            return self._mapped_lines(step)
        # A pass names an `mm` of its own `mm_default`. A reader often starts with a view on the call's line.
        lines = {line for ending in ("", "_default") for line in self._by_function.get(step.name + ending, ())}
        return lines & self._readers_lines[step.line] or lines

    def _mapped_lines(self, step: ProgramCall) -> set[Location]:
        return {self._aten[name].location for name in step.mapped if name in self._aten}

    @cached_property
    def _readers_lines(self) -> dict[int | None, set[Location]]:
        lines: dict[int | None, set[Location]] = defaultdict(set)
        for step in self._steps:
            for use in step.reads:
                lines[use.writer] |= self._mapped_lines(step)
        return lines

    def _unlisted(self, step: ProgramCall) -> list[FxNode]:
        """Gives a call's post-grad nodes where its comment does not settle them."""
        # A checkpoint's random op is wrapped in a higher-order one, which has no name in Dynamo's graph.
        is_wrapped = step.name.startswith("higher_order.")
        is_doubtful = is_wrapped or self._is_partial or self._ambiguous.intersection(step.nodes)
        if is_doubtful and (computed := self._computed.get(step.line)):
            return computed
        # Failing that, an op may have only one line in the graph.
        ops = (step.name,) if is_wrapped else step.ops if self._is_partial or not step.nodes else ()
        by_op = (self._by_function.get(op.partition(".")[2], {}) for op in ops)
        return [node for nodes in by_op if len(nodes) == 1 for node in nodes.values()]

    @cached_property
    def _by_function(self) -> dict[str, dict[Location, FxNode]]:
        nodes: dict[str, dict[Location, FxNode]] = defaultdict(dict)
        for node in self._aten.values():
            nodes[node.function][node.location] = node
        return nodes

    @cached_property
    def _computed(self) -> dict[int, list[FxNode]]:
        """Each call has the nodes of its results, and all that lead there from what it reads."""
        notes, text = self._program.fusion_notes, self._program.post_grad
        if notes is None or text is None:
            return {}
        inputs = fx.inputs(fx.scopes(self._trace.texts[text])[0])
        order = {name: index for index, name in enumerate(inputs)}
        held = {note.buffer: note.node for note in notes.nodes if note.node and note.node in inputs}
        results = {step.line: {held[name] for name, _ in step.writes if name in held} for step in self._steps}
        stored = set().union(*results.values())
        # The first half of a split reduction stores no node's value.
        generated = {step.line for step in self._steps if step.kind != "extern"}
        for step in reversed(self._steps):
            for use in step.reads:
                if use.writer in generated and not results[use.writer]:
                    results[use.writer] = results[step.line]
        computed = {}
        for line, latest in results.items():
            seen = set(latest)
            while latest := {name for node in latest for name in inputs[node]} - stored - seen:
                seen |= latest
            computed[line] = [self._aten[name] for name in sorted(seen, key=order.__getitem__) if name in self._aten]
        return computed


def _dynamo_nodes(trace: Trace, graph: Graph) -> dict[str, list[FxNode]]:
    """Gives the nodes of each name, the outer graph's first. A subgraph, such as a checkpoint's, uses names again."""
    outer = {name: (model_line(group), group.module) for group in graph.nodes if group.stack for name in group.names}
    scopes = fx.scopes(trace.texts[graph.fx] if graph.fx else "")
    named = defaultdict(list)
    for index, scope in enumerate(scopes):
        printed = {line.node: line for line in fx.lines(scope) if line.node}
        places: dict[str, tuple[Location, str | None]] = {
            name: (line.origin.location, None) for name, line in printed.items() if line.origin
        }
        neighbours = fx.neighbours(scope) if len(scopes) > 1 else {}
        for name, (location, module) in (places if index else places | outer).items():
            function = printed[name].function if name in printed else ""
            named[name].append(FxNode(location, module, function, True, frozenset(neighbours.get(name, ()))))
    return {name: list(dict.fromkeys(nodes)) for name, nodes in named.items()}  # each layer may repeat one subgraph


def model_line(group: Nodes) -> Location:
    """Gives the innermost line outside torch itself, which may be in a library of models."""
    frame = next((frame for frame in reversed(group.stack) if not paths.is_machinery(frame.file)), group.stack[-1])
    return frame.location
