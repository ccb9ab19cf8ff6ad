"""Describes compiled graphs, their compile time, graph breaks, and the kernels that did not compile."""

from __future__ import annotations

from collections.abc import Sequence

from irscope import paths, text
from irscope.analysis.graph import caches
from irscope.analysis.graph.compile_time import compile_time
from irscope.analysis.graph.facts import PlacedBreak, compile_time_ns, function_name
from irscope.model import CompileError, Graph, Location, Program
from irscope.rules.recompile_findings import failed_guard, new_value
from irscope.views.caches import cache_counts, cache_reason, states_of_graph, states_of_run
from irscope.views.compile_time import compile_time_blocks
from irscope.views.parts import (
    Card,
    Facts,
    Item,
    Items,
    Text,
    ToFusion,
    Tone,
    filled,
    known_facts,
)
from irscope.views.passes import crash_blocks
from irscope.views.review import Review

FIRST_ITEMS = 5


def graph_title(graph: Graph) -> str:
    return f"{graph.id} {function_name(graph)}"


def graph_link(review: Review, graph: Graph) -> Text:
    return Text(graph_title(graph), link=review.to_graph(graph))


def half_name(program: Program) -> str:
    return "backward" if program.backward else "forward"


def fusion_link(review: Review, graph: Graph, program: Program, line: int | None = None) -> Text:
    link = ToFusion(review.to_graph(graph).number, graph.programs.index(program), line)
    return Text(f"the {half_name(program)} fusion graph of {graph.id}", link=link)


def why_no_graphs(review: Review) -> str:
    cause = "The script does not call torch.compile." if review.run.complete else "The run was cut short."
    cause = "It was read from an outside file, which may not record them." if review.run.imported else cause
    return f"This trace holds no compiled graphs and no graph breaks. {cause}"


def compile_card(review: Review, briefly: bool = False) -> Card | None:
    if not (graphs := review.trace.graphs):
        return None
    states = None if briefly else states_of_run(graphs)
    counts = [
        text.count(sum(graph.fx is not None for graph in graphs), "graph"),
        text.count(len(review.trace.breaks), "graph break"),
        *([] if states else [cache_counts(graphs)]),
        text.count(len(review.graphs.recompiles), "recompile"),
    ]
    total = text.duration(compile_time(graphs).total_ns)
    if briefly:
        return Card("compiles", "Compile time", [], text.joined(total, ", ".join(counts)))
    recompiles = [
        Item(
            "recompile",
            [graph_link(review, recompile.graph)],
            failed_guard(recompile),
            text.duration(compile_time_ns(recompile.graph)),
        )
        for recompile in review.graphs.recompiles
    ]
    note = text.joined(", ".join(counts), states, _triton_compiles(review))
    blocks = filled(*compile_time_blocks(graphs), note, Items(recompiles, FIRST_ITEMS))
    return Card("compiles", "Compile time", blocks, total)


def _triton_compiles(review: Review) -> str | None:
    """Each binary counts once, however many processes compiled or loaded it."""
    trace = review.trace
    compiled = {event.kernel for event in trace.compiles if not event.cached}
    in_workers = {event.kernel for event in trace.compiles if event.in_worker and not event.cached}
    cached = {event.kernel for event in trace.compiles} - compiled
    binaries = [kernel for kernel in trace.kernels if kernel.origin in ("triton", "inductor") and kernel.linked]
    # A cached graph brings its binaries along.
    if all(caches.state(graph, "inductor") == "hit" for graph in trace.graphs if graph.programs):
        cached |= {kernel.id for kernel in binaries if kernel.origin == "inductor"} - compiled
    unseen = {kernel.id for kernel in binaries} - compiled - cached
    if not (compiled or cached):
        return None
    counts = [
        text.count(len(compiled), "compile") + f" ({len(in_workers):,} in Inductor's workers)" * bool(in_workers),
        f"{len(cached):,} cached",
        f"{text.count(len(unseen), 'more binary', 'more binaries')} with no compile on record" if unseen else None,
    ]
    return f"Triton: {', '.join(filter(None, counts))}"


def breaks_card(review: Review) -> Card | None:
    """List the breaks site by site. The summary has them among its findings instead."""
    items = [
        Item(
            "break",
            [_break_link(review, graph_break), Text(graph_break.site.reason)],
            detail=graph_break.cost.headline if graph_break.cost else "",
        )
        for graph_break in review.graphs.breaks
    ]
    card = Card("breaks", "Graph breaks", [Items(items, FIRST_ITEMS)], f"{len(items):,}", rank="detail")
    return card if items else None


def _break_link(review: Review, graph_break: PlacedBreak) -> Text:
    return Text(review.names.where(graph_break.place), link=review.to_break(graph_break.site))


def graph_cards(review: Review, graph: Graph) -> list[Card]:
    def place(location: Location | None) -> Text | None:
        return Text(review.names.where(location), link=review.to_graph(graph, location)) if location else None

    recompile = next((recompile for recompile in review.graphs.recompiles if recompile.graph is graph), None)
    notices = [
        *(f"Recompiled because a guard failed: {guard}" for guard in graph.failed_guards),
        graph.failure and f"It did not compile: {graph.failure}",
        "It hit the limit of recompiles." if graph.hit_limit else None,
        "From here on the function runs eagerly." if graph.runs_eagerly else None,
        "The error reached the script." if graph.raised else None,
        graph.cudagraph_skip and f"It runs without a CUDA graph: {graph.cudagraph_skip}",
    ]
    facts = {
        "source": place(graph.location),
        "guarded at": place(recompile.guard_location if recompile else None),
        "new value": new_value(recompile) if recompile else None,
        "cache": states_of_graph(review, graph),
        "not cached": cache_reason(review, graph),
        "compile time": text.duration(compile_time_ns(graph)),
    }
    rows = [
        *known_facts(facts).rows,
        *(
            ("ends at", _break_link(review, graph_break))
            for graph_break in review.graphs.breaks
            if graph.id in graph_break.site.graphs
        ),
        *(
            ("kernels", fusion_link(review, graph, program))
            for program in graph.programs
            if program.file in review.trace.sources
        ),
    ]
    blocks = filled(
        *(Text(notice, "warning") for notice in notices if notice),
        "Dynamo made no FX graph of this frame." if graph.fx is None else None,
        Facts(rows),
        *compile_time_blocks([graph]),
    )
    return [Card("graph", "", blocks, rank="leading")]


def break_cards(review: Review, group: Sequence[PlacedBreak]) -> list[Card]:
    """Describe one break, or several in a library that share a reason."""
    first, site = group[0], group[0].site

    def place(location: Location, words: str) -> Text:
        tone: Tone = "plain" if paths.is_users(location.file) else "muted"
        return Text(review.names.where(location) + words, tone, review.to_break(site, location))

    rows: list[tuple[str, str | Text]] = []
    for graph_break in group:
        rows.append(("site", place(graph_break.site.location, f" · met {text.count(graph_break.site.count, 'time')}")))
        rows.append(
            ("cost", graph_break.cost.headline if graph_break.cost else "unknown: no launch is tied to either side")
        )
    rows += [("ends graph", graph_link(review, graph)) for graph in first.before]
    rows += [("resumes in", graph_link(review, graph)) for graph in first.after]
    blocks = filled(Facts(rows), Text(site.explanation) if site.explanation else None)
    hints = Facts([("hint", hint) for hint in site.hints])
    frames = [place(frame.location, frame.function and f" in {frame.function}") for frame in site.stack]
    cards = [Card("break", "", filled(*blocks, hints), rank="leading"), Card("stack", "Stack, outermost first", frames)]
    return [card for card in cards if card.blocks]


def error_title(error: CompileError) -> str:
    return f"{error.name} did not compile" + (" while it was tuned" if error.tuning else "")


def error_cards(review: Review, error: CompileError) -> list[Card]:
    blocks = filled(
        Facts([("source", review.names.where(error.location))]), Text(error.message, "code"), *crash_blocks(error)
    )
    return [Card("error", "", blocks, rank="leading")]
