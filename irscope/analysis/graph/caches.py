"""Tells what each of torch.compile's caches did for a graph, and why one did not serve it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

from irscope.analysis import places
from irscope.analysis.graph.compile_time import compile_phases
from irscope.analysis.graph.provenance import Provenance
from irscope.ir import fx
from irscope.model import Graph, Location, Trace
from irscope.model.cache_keys import AUTOGRAD_CONFIG, GRAPH, INPUT, TORCH, KeyPart, key_parts
from irscope.model.graphs import Cache, CacheLookup, CacheState

_WORST_FIRST: tuple[CacheState, ...] = "bypass", "off", "miss", "hit"
_BLAMED_FUNCTION = re.compile(r"(?:Function name|HigherOrderOperator): (\w+)")
_SIGNATURE = re.compile(r"^ +def forward\(self, (.*)", re.MULTILINE)
_FOLLOWS_GRAPH = re.compile(r"aot_config|inputs_to_check|fx_kwargs\[(?:static_input_idxs|user_visible_outputs)")


@dataclass(frozen=True)
class KeyDifference:
    part: str  # torch's name for it
    old: str | None = None
    new: str | None = None
    input: str | None = None  # its name or its number, if the part is one of the graph's inputs
    aspect: str | None = None  # of that input, such as `stride`


@dataclass(frozen=True)
class Miss:
    """Explains a miss by another compile of the same function. Only a cause of `key` has differences."""

    cache: Cache
    cause: Literal["key", "guard", "folder", "no-entry"]
    differences: tuple[KeyDifference, ...] = ()
    ranks: tuple[int, int] | None = None  # the one that missed and the one that hit

    @property
    def is_of_another_graph(self) -> bool:
        return any(difference.part == GRAPH for difference in self.differences)


def lookups(graph: Graph) -> list[CacheLookup]:
    """They are this run's. AOTAutograd's come first, since its key is nearest to the script."""
    own = (lookup for lookup in graph.lookups if not lookup.is_earlier)
    return sorted(own, key=lambda lookup: (lookup.backward, lookup.cache, lookup.rank or 0))


def state(graph: Graph, cache: Cache) -> CacheState | None:
    """Of a graph's halves and ranks, the worst speaks for all."""
    states = [lookup.state for lookup in lookups(graph) if lookup.cache == cache]
    if not states and cache == "inductor" and graph.cache_hit is not None:
        return "hit" if graph.cache_hit else "miss"
    return min(states, key=_WORST_FIRST.index, default=None)


def is_hit(graph: Graph) -> bool | None:
    """A cache that is off was not asked, so the other speaks alone."""
    states = {state(graph, cache) for cache in get_args(Cache)} - {None}
    return states - {"off"} == {"hit"} if states else None


def triton_states(trace: Trace, provenance: Provenance) -> dict[str, CacheState]:
    """Gives the state by graph id, where the graph ran Triton kernels whose compiles are on record."""
    compiled = {event.kernel for event in trace.compiles if not event.cached}
    loaded = {event.kernel for event in trace.compiles}
    binaries = defaultdict(set)
    for call in trace.calls:
        if trace.kernel_by_id[call.kernel].origin in ("inductor", "triton") and (owner := provenance.program_of(call)):
            binaries[owner[0].id].add(call.kernel)
    is_off = trace.run.environment.get("TRITON_ALWAYS_COMPILE") == "1"
    states: dict[str, CacheState] = {}
    for graph in (graph for graph in trace.graphs if binaries[graph.id]):
        if binaries[graph.id] & compiled:
            states[graph.id] = "off" if is_off else "miss"
        elif binaries[graph.id] <= loaded or state(graph, "inductor") == "hit":  # a cached graph brings its binaries
            states[graph.id] = "hit"
    return states


def bypass(graph: Graph) -> CacheLookup | None:
    return next((lookup for lookup in lookups(graph) if lookup.state == "bypass"), None)


def bypass_place(trace: Trace, graph: Graph, lookup: CacheLookup) -> Location | None:
    """Gives the user's line of the call that the reason names, or else the function's."""
    if blamed := _BLAMED_FUNCTION.search(lookup.reason or ""):
        is_blamed = re.compile(rf"{blamed[1]}(?:_\d+)?").fullmatch
        stacks = [nodes.stack for nodes in graph.nodes if any(map(is_blamed, nodes.names))]
        printed = fx.lines(trace.texts[graph.fx]) if graph.fx and not stacks else ()
        stacks += [(line.origin,) for line in printed if line.origin and is_blamed(line.node or "")]
        if stacks and stacks[0]:
            return places.nearest([frame.location for frame in reversed(stacks[0])])
    return graph.location


def time_ns(graph: Graph, cache_state: CacheState) -> int:
    """Gives the time of the phases whose cache is in this state. It bounds what a hit would save."""
    phases = compile_phases(graph)
    names = ["aot_autograd"] * (state(graph, "aot_autograd") == cache_state)
    names += ["inductor", "backward"] * (state(graph, "inductor") == cache_state)
    return sum(phases.get(name, 0) for name in names)


def miss_since_last_run(trace: Trace, graph: Graph) -> Miss | None:
    return _miss(trace, [lookup for lookup in graph.lookups if lookup.is_earlier], trace, graph)


def miss_between_ranks(trace: Trace, graph: Graph) -> Miss | None:
    """Explains why one rank missed where another hit. With equal keys, the one that hit may only have come later."""
    ranked = [(lookup.rank, lookup) for lookup in lookups(graph) if lookup.rank is not None]
    for rank, lookup in (pair for pair in ranked if pair[1].state == "miss"):
        for other_rank, other in ranked:
            if other_rank != rank and other.state == "hit" and _asks_the_same(other, lookup):
                miss = _explained(trace, other, trace, graph, lookup)
                if miss and miss.cause != "no-entry":
                    return replace(miss, ranks=(rank, other_rank))
                break
    return None


def miss_between_runs(old: Trace, before: Graph, new: Trace, after: Graph) -> Miss | None:
    return _miss(old, lookups(before), new, after)


def _asks_the_same(first: CacheLookup, second: CacheLookup) -> bool:
    return (first.cache, first.backward) == (second.cache, second.backward)


def _miss(old: Trace, earlier: list[CacheLookup], new: Trace, graph: Graph) -> Miss | None:
    for lookup in (lookup for lookup in lookups(graph) if lookup.state == "miss"):
        others = [other for other in earlier if other.key and _asks_the_same(other, lookup)]
        other = min(others, key=lambda other: other.rank != lookup.rank, default=None)
        if other and (miss := _explained(old, other, new, graph, lookup)):
            return miss
    return None


def _explained(old: Trace, before: CacheLookup, new: Trace, graph: Graph, after: CacheLookup) -> Miss | None:
    if after.guard_failed:
        return Miss(after.cache, "guard")
    if after.key and before.key == after.key:
        has_moved = before.folder and after.folder and before.folder != after.folder
        return Miss(after.cache, "folder" if has_moved else "no-entry")
    if not (before.parts and after.parts):
        return None
    old_parts, new_parts = _parts(old, before), _parts(new, after)
    names = _input_names(new, graph, new_parts) if after.cache == "aot_autograd" else {}
    differences = list(_differences(old_parts, new_parts, names))
    if any(difference.part == TORCH for difference in differences):  # most of the rest then follows
        old_version, new_version = (trace.run.versions.get("torch") for trace in (old, new))
        differences = [KeyDifference(TORCH, *((old_version, new_version) if old_version != new_version else ()))]
    return Miss(after.cache, "key", tuple(differences))


def _parts(trace: Trace, lookup: CacheLookup) -> dict[str, KeyPart]:
    return {part.name: part for text in lookup.parts for part in key_parts(trace.texts[text])}


def _inputs(parts: Iterable[str]) -> list[str]:
    return [name for name in parts if name.startswith(INPUT)]


def _input_names(trace: Trace, graph: Graph, parts: Iterable[str]) -> dict[str, str]:
    """Dynamo spells `self.fc.weight` as `L_self_modules_fc_parameters_weight_`."""
    signature = _SIGNATURE.search(trace.texts[graph.fx]) if graph.fx else None
    spelled = re.findall(r"(?:^|, )(\w+) ?: ", signature[1]) if signature else []
    names = [re.sub(r"_(?:modules|parameters|buffers)_", ".", re.sub(r"^[LG]_(.+)_$", r"\1", name)) for name in spelled]
    inputs = _inputs(parts)
    return dict(zip(inputs, names)) if len(inputs) == len(names) else {}


def _differences(
    old: Mapping[str, KeyPart], new: Mapping[str, KeyPart], input_names: Mapping[str, str]
) -> Iterator[KeyDifference]:
    """The parts that only follow from another graph are left out."""

    def differs(name: str) -> bool:
        if name not in old or name not in new:
            return not name.startswith(AUTOGRAD_CONFIG)  # a TORCH_TRACE log has these settings only as a whole
        if name == AUTOGRAD_CONFIG and any(differs(member) for member in new if member.startswith(f"{name}[")):
            return False
        return bool(old[name].digest and new[name].digest) and old[name].digest != new[name].digest

    has_same_inputs = _inputs(old) == _inputs(new)
    for name in filter(differs, {**new, **old}):
        before, after = (parts[name].value or None if name in parts else None for parts in (old, new))
        if name.startswith(INPUT):
            if has_same_inputs:
                yield from _input_differences(name, input_names.get(name, name[len(INPUT) + 1 : -1]), before, after)
        elif not (differs(GRAPH) and _FOLLOWS_GRAPH.match(name)):
            yield KeyDifference(name, *((before, after) if before != after else ()))


def _input_differences(part: str, name: str, before: str | None, after: str | None) -> Iterator[KeyDifference]:
    old, new = (dict(field.partition("=")[::2] for field in (value or "").split("; ")) for value in (before, after))
    aspects = [aspect for aspect in new if aspect in old and old[aspect] != new[aspect]]
    if "shape" in aspects and "stride" in aspects:
        aspects.remove("stride")
    yield from (KeyDifference(part, old[aspect], new[aspect], name, aspect) for aspect in aspects)
    if not aspects:
        yield KeyDifference(part, input=name)
