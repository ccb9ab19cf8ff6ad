"""Pages are the texts of a kernel or a compiled graph, from the model's line through each pass to the machine code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from irscope import text
from irscope.analysis import places
from irscope.analysis.graph.lines import ModelLine
from irscope.analysis.graph.provenance import Origin
from irscope.analysis.kernel.facts import main_stage
from irscope.analysis.kernel.passes.history import History, PassRun
from irscope.ir import fx, locations
from irscope.model import Graph, Kernel, Location, Program
from irscope.model.stages import CPP, PYTHON, TRITON, TTGIR, TTIR
from irscope.views.graphs import half_name
from irscope.views.listing import Listing, source_listing, stage_listing
from irscope.views.marks import Mark
from irscope.views.parts import ToKernel
from irscope.views.passes import effect_words, pass_key, pass_title, step_of
from irscope.views.review import Review
from irscope.views.shares import OUTSIDE_STEP, share_words

FUSED_TIME = "a fused kernel's time is split equally among its lines"
NO_CODE = "The trace holds no code for this."
# The keys of pages. A stage's is its name.
SOURCE, MODEL, CALLER, FX, INDUCTOR = PYTHON.name, "model", "caller", "fx", "inductor"


@dataclass(frozen=True)
class Page:
    """A page is a listing that is not yet read. `load` gives None where the trace lacks the text."""

    key: str
    title: str
    load: Callable[[], Listing | None]
    level: Literal["model", "kernel"] = "kernel"  # whose source lines its places are
    start: Location | None = None  # for a whole file, the line to open it at
    is_source: bool = False  # it may turn to whichever file a linked line is in
    quotes_code: bool = False  # as Inductor's output does, which holds its kernels in strings
    of_pass: str | None = None  # the key of the pass whose IR it shows


def program_key(index: int) -> str:
    return f"{INDUCTOR}-{index}"


def fusion_key(index: int) -> str:
    return f"fusion-{index}"


def source_page(
    review: Review, start: Location, kernel: Kernel | None = None, key: str = SOURCE, title: str = PYTHON.label
) -> Page:
    is_definition = key == SOURCE and kernel is not None and kernel.location is not None
    load = partial(source_listing if is_definition else _model_source, review, start.file, kernel)
    if is_definition and kernel and kernel.extension and not start.file.endswith(".py"):
        title = CPP.label
    elif is_definition and kernel and kernel.has(TRITON):
        title = "Helion"
    return Page(key, title, load, "kernel" if is_definition else "model", start, is_source=True)


def kernel_pages(review: Review, kernel: Kernel) -> list[Page]:
    calls = review.facts.calls(kernel)
    origins = review.graphs.origins(calls)
    model_line = (
        next(iter(review.facts.served_lines(kernel)), None) if any(origin.lines for origin in origins) else None
    )
    caller = next((call.caller for call in calls if call.caller), None)
    pages = []
    if model_line:
        pages.append(source_page(review, model_line, kernel, MODEL, "Model"))
    elif caller and kernel.location:
        pages.append(source_page(review, caller, kernel, CALLER, "Caller"))
    # Helion launches from the file that holds its Triton, which is named as Inductor's are.
    if not kernel.has(TRITON) and (call := next((call for call in calls if call.wrapper), None)):
        if (owner := review.graphs.provenance.program_of(call)) and (graph := owner[0]).fx:
            ours = [origin for origin in origins if origin.graph is graph]
            pages.append(_fx_page(review, FX, "FX", graph.fx, ours))
        assert call.wrapper
        load = partial(_output_code, review, call.wrapper.file, kernel)
        pages.append(Page(INDUCTOR, "Inductor", load, start=call.wrapper, quotes_code=True))
    stages = kernel.held_stages
    home = kernel.location or (None if model_line else review.facts.home(kernel))
    # The whole file, unless the trace holds only the kernel's own text.
    if home and CPP not in stages and (home.file in review.trace.sources or PYTHON not in stages):
        pages.insert(len(pages) if kernel.location else 0, source_page(review, home, kernel))
        stages = [stage for stage in stages if stage is not PYTHON]
    return pages + [Page(stage.name, stage.label, partial(stage_listing, review, kernel, stage)) for stage in stages]


def opening_keys(review: Review, kernel: Kernel, pages: Sequence[Page]) -> list[list[str]]:
    """List the pages to open each of three panes on, the best first: the source, the main stage and the last."""
    main = main_stage(kernel).name
    compiled = [stage.name for stage in kernel.held_stages if stage is not PYTHON]
    if kernel.origin != "triton" and not kernel.extension and any(page.key == MODEL for page in pages):
        return [[MODEL], [SOURCE, CPP.name, INDUCTOR], [main, FX]]
    if kernel.has(TRITON):
        return [[SOURCE], [TRITON.name], [main, *compiled[::-1]]]
    lacks_source = kernel.extension and review.facts.home(kernel) != kernel.location
    return [
        [CALLER] if lacks_source else [SOURCE, CALLER, CPP.name],
        [main, *compiled, INDUCTOR],
        [*compiled[::-1], FX],
    ]


def page_at(review: Review, kernel: Kernel, pages: Sequence[Page], link: ToKernel) -> Page | None:
    """Find the page that shows a link's place: the model, Inductor's output or the kernel's own source."""
    place, calls = link.place, review.ranking.calls(kernel)
    if place is None or place.file not in review.trace.sources:
        return None
    if link.stage is None:
        if any(call.wrapper == place for call in calls):
            return next((page for page in pages if page.key == INDUCTOR), None)
        served = {*review.graphs.lines_of(calls), *(call.caller for call in calls)}
        model = next((page for page in pages if page.is_source and page.level == "model"), None)
        if model and (place in served or kernel.location is None):
            return source_page(review, place, kernel, model.key, model.title)
    return source_page(review, place, kernel)


def graph_pages(review: Review, graph: Graph) -> list[Page]:
    pages = [_fx_page(review, FX, "FX", graph.fx)] if graph.fx else []
    for index, program in enumerate(graph.programs):
        half = half_name(program).capitalize()
        if program.post_grad:
            pages.append(_fx_page(review, f"aten-{index}", f"{half} ATen", program.post_grad))
        load = partial(_program, review, graph, program)
        pages.append(Page(program_key(index), f"{half} code", load, "model", quotes_code=True))
    return pages


def _model_source(review: Review, file: str, kernel: Kernel | None) -> Listing | None:
    """Each line leads to the kernels that compute it."""
    listing = source_listing(review, file, kernel)
    if listing is None:
        return None
    counted = {line.location.line: line for line in review.facts.model_lines if line.location.file == file}
    ever = {line.location.line: line for line in review.graphs.model_lines if line.location.file == file}
    lines = ever | counted
    kernels = {number: sorted(line.kernels, key=lambda id: -line.kernels[id]) for number, line in lines.items()}
    return replace(
        listing,
        own=sorted(number for number, line in ever.items() if kernel and kernel.id in line.kernels),
        kernels=kernels,
        notes={number: _line_note(review, line, number in counted) for number, line in lines.items()},
    )


def _line_note(review: Review, line: ModelLine, is_counted: bool) -> str:
    """A line that a typical step does not run has the figures of the whole run."""
    words = [f"{text.count(line.launches, 'launch', 'launches')} of {text.count(len(line.kernels), 'kernel')}"]
    if line.time_ns is not None:
        share = share_words(review, line.time_ns) if is_counted else OUTSIDE_STEP
        words.insert(0, ", ".join(filter(None, [text.duration(line.time_ns), share])))
    if line.backward_ns:
        words.append(f"{text.duration(line.backward_ns)} in backward")
    if line.shared_ns:
        words.append(FUSED_TIME)
    return " · ".join(words)


def _fx_page(review: Review, key: str, title: str, text_key: str, origins: Sequence[Origin] = ()) -> Page:
    return Page(key, title, partial(_fx, review, title, text_key, origins), "model")


def _fx(review: Review, title: str, text_key: str, origins: Sequence[Origin]) -> Listing:
    code = review.trace.texts[text_key].strip("\n")
    lines = fx.lines(code)
    places = [line.origin.location if line.origin else None for line in lines]
    # A backward kernel's nodes are in another graph, and only share their names with these.
    names = {name for origin in origins if not origin.program.backward for name in origin.step.nodes}
    served = {place for origin in origins for place in origin.lines}
    on_lines = {number for number, line in enumerate(lines, 1) if line.node and places[number - 1] in served}
    uses = Counter(line.node for line in lines)  # a subgraph uses names again
    named = [number for number, line in enumerate(lines, 1) if line.node in names]
    own = [number for number in named if uses[lines[number - 1].node] == 1 or number in on_lines] or sorted(on_lines)
    ran = {line.location: list(line.kernels) for line in review.graphs.model_lines}
    kernels = {number: ran[place] for number, place in enumerate(places, 1) if place in ran}
    return Listing(title, PYTHON, code, places, own=own, kernels=kernels)


def _program(review: Review, graph: Graph, program: Program) -> Listing | None:
    """Each launch line of the output code is placed at the model line that it computes."""
    listing = source_listing(review, program.file)
    if listing is None:
        return None
    origins = review.graphs.provenance.origins(graph, program)
    placed = {number: origin.lines[0] for number, origin in origins.items() if origin.lines}
    places = [placed.get(number) for number in range(1, len(listing.lines) + 1)]
    return replace(listing, places=places, kernels=_launched(review, program.file))


def _launched(review: Review, file: str) -> dict[int, list[str]]:
    by_line: dict[int, dict[str, None]] = {}
    for call in review.trace.calls:
        if call.wrapper and call.wrapper.file == file and not call.tuning:
            by_line.setdefault(call.wrapper.line, {})[call.kernel] = None
    return {line: list(kernels) for line, kernels in by_line.items()}


def _output_code(review: Review, file: str, kernel: Kernel) -> Listing | None:
    """Inductor's output holds a copy of the kernel, whose lines are given the places of the compiled one."""
    listing = source_listing(review, file, kernel)
    if listing is None:
        return None
    launched = _launched(review, file)
    listing = replace(listing, kernels=launched, own=[line for line, ids in launched.items() if kernel.id in ids])
    source = review.trace.source(kernel.location.file) if kernel.location else None
    if kernel.location is None or source is None:
        return listing
    definition = f"def {kernel.name}("
    own = source.split("\n")
    there, here = (
        next((index for index, line in enumerate(lines) if line.startswith(definition)), None)
        for lines in (own, listing.lines)
    )
    if there is None or here is None:
        return listing
    places = list(listing.places)
    for offset, (line, copy) in enumerate(zip(own[there:], listing.lines[here:])):
        if line != copy:
            break
        places[here + offset] = Location(kernel.location.file, there + offset + 1)
    return replace(listing, places=places)


def pass_listing(review: Review, kernel: Kernel, step: PassRun) -> Listing:
    history = review.facts.of(kernel).history
    assert history
    code = history.text(step.after).removesuffix("\n")
    sources = [places.place(kernel, chain) for chain in locations.chains(TTGIR, code)]
    by_line = history.op_ids(step)
    ids = [by_line.get(line, 0) for line in range(1, len(sources) + 1)]
    marks = {
        line: [Mark("added", f"added by {step.name}") if added else Mark("retyped", f"retyped by {step.name}")]
        for line, added in history.touched(step).items()
    }
    title = f"pass {step.index} of {len(history.steps)}" if step.index else pass_title(step)
    title = text.joined(title, step.name if step.index else None)
    return Listing(title, TTGIR, code, sources, marks, op_ids=ids, effect=effect_words(history, step))


def pass_page(review: Review, kernel: Kernel, key: str | None) -> Page | None:
    """It takes the place of the TTGIR among a pane's pages."""
    step = step_of(review.facts.of(kernel).history, key)
    if step is None:
        return None
    return Page(TTGIR.name, f"pass {step.index}", partial(pass_listing, review, kernel, step), of_pass=key)


def neighbour(history: History, shown: str | None, direction: int) -> str | None:
    """Return the key of what `<` or `>` leads to from a pass or a stage.

    Before a stage comes the pass that finished it, and after the last pass the TTGIR.
    """
    stops = history.stops
    if step := step_of(history, shown):
        at = stops.index(step) + direction
    elif shown == TTIR.name:
        at = max(sum(stop.index == 0 or stop.stage == TTIR.name for stop in stops) - (direction < 0), 0)
    else:
        at = len(history.until_ttgir) - (direction < 0)
    if 0 <= at < len(stops):
        return pass_key(stops[at])
    return TTGIR.name if step and direction > 0 else None
