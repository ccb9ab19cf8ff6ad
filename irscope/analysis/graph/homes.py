"""Finds the one line and module that each compiled launch is charged to, forward or backward."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from irscope.analysis.graph.call_nodes import FxNode
from irscope.analysis.graph.lines import eager_line
from irscope.analysis.graph.provenance import Origin, Provenance
from irscope.model import Call, Graph, Location, Program

VIEWS = frozenset(
    {"view", "_unsafe_view", "reshape", "flatten", "unflatten", "permute", "transpose", "t", "expand", "squeeze"}
    | {"unsqueeze", "split", "split_with_sizes", "chunk", "unbind", "slice", "select", "getitem", "alias", "detach"}
)
# A fused kernel holds only the casts and the bias of a library's operator.
_SLIGHT = re.compile(r"linear|mm$|matmul|conv|attention|^(to|float|type_as|contiguous|clone)$")
_REDUCING = re.compile(r"norm|softmax|entropy|loss|^(sum|mean|var|var_mean|amax)$")
_LAYER_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass(frozen=True)
class Home:
    location: Location
    module: str | None  # with repeated layers folded; empty outside every submodule


@lru_cache(4096)
def folded(module: str) -> str:
    """`layers.3.mlp` becomes `layers.*.mlp`."""
    return _LAYER_NUMBER.sub("*", module)


class Homes:
    def __init__(self, provenance: Provenance) -> None:
        self.provenance = provenance
        self._on_line: dict[str, dict[Location, list[str]]] = {}
        self._by_program: dict[tuple[str, str], dict[int, Home]] = {}

    def of(self, origin: Origin) -> Home | None:
        key = origin.graph.id, origin.program.file
        if key not in self._by_program:
            self._by_program[key] = self._read(origin.graph, origin.program)
        return self._by_program[key].get(origin.step.line)

    def line_of(self, call: Call) -> Location | None:
        """Compiled code that no model line explains has none: its caller is only the `def` of the compiled function."""
        if call.wrapper is None:
            return eager_line(self.provenance.trace, call)
        origin = self.provenance.origin(call)
        home = self.of(origin) if origin else None
        return home.location if home else None

    def module_of_line(self, graph: Graph, location: Location) -> str | None:
        """Gives the innermost module that holds all the nodes of a line."""
        if graph.id not in self._on_line:
            on_line = self._on_line[graph.id] = defaultdict(list)
            for group in graph.nodes:
                for frame in group.stack:
                    on_line[frame.location].append(group.module or "")
        return _holder(self._on_line[graph.id][location])

    def _read(self, graph: Graph, program: Program) -> dict[int, Home]:
        """A post-grad node has a line but no module, and one line may serve many modules.

        So it takes the module that used the same saved tensor on that line in the forward pass. Lacking one, it takes
        that of the nearest launch of its line that has one, or else the module that holds all those of the line.
        """
        origins = [origin for origin in self.provenance.origins(graph, program).values() if origin.nodes]
        users = self._users_of_saved(graph) if program.backward else {}
        homes = {origin.step.line: _home(origin, users) for origin in origins}
        settled = defaultdict(list)
        for line, home in homes.items():
            if home.module is not None:
                settled[home.location].append((line, home))
        for line, home in homes.items():
            if home.module is None and (others := settled[home.location]):
                homes[line] = min(others, key=lambda other: abs(other[0] - line))[1]
            elif home.module is None:
                homes[line] = Home(home.location, self.module_of_line(graph, home.location))
        return homes

    def _users_of_saved(self, graph: Graph) -> dict[str, list[Origin]]:
        """Gives the launches that wrote or read each tensor that the forward pass saves."""
        forward = next((program for program in graph.programs if not program.backward), None)
        if forward is None:
            return {}
        origins, users = self.provenance.origins(graph, forward), defaultdict(list)
        for origin in origins.values():
            for use in origin.step.reads:
                users[use.buffer, use.writer].append(origin)
        return {
            name: [*users[buffer, buffer.writer.line], origins[buffer.writer.line]]
            if buffer.writer
            else users[buffer, None]
            for name, buffer in self.provenance.saved(graph, forward).items()
        }


def _home(origin: Origin, users: dict[str, list[Origin]]) -> Home:
    """A fused kernel is at home where most of its arithmetic is."""
    weights = Counter[tuple[Location, str | None]]()
    for node in reversed(origin.nodes):
        weights[node.location, folded(node.module or "") if node.is_dynamos else None] += _weight(node, origin)
    (location, module), _ = weights.most_common(1)[0]
    if module is not None:
        return Home(location, module)
    saved = [users.get(use.buffer.name, []) for use in origin.step.reads if use.buffer and use.writer is None]
    # A matmul's input was written by another module's kernel, perhaps on the same line.
    alike = [[user for user in some if user.step.kind == origin.step.kind] for some in saved]
    for candidates in ([origin], *alike, *saved):
        nodes = [
            node
            for candidate in candidates
            for node in candidate.nodes
            if node.is_dynamos and node.location == location
        ]
        heaviest = max((_weight(node, origin) for node in nodes), default=0)
        if heaviest:
            return Home(location, _holder(node.module or "" for node in nodes if _weight(node, origin) == heaviest))
    return Home(location, None)


def _weight(node: FxNode, origin: Origin) -> int:
    if node.function in VIEWS:
        return 0
    if _SLIGHT.search(node.function):
        return 100 if origin.step.name.startswith("triton_tem") and not node.function.startswith("convert") else 1
    return 16 if _REDUCING.search(node.function) else 4


def _holder(modules: Iterable[str]) -> str | None:
    """Gives the innermost module that holds all of these."""
    paths = [folded(module).split(".") for module in modules]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*paths))
    return ".".join(names[0] for names in shared) if paths else None
