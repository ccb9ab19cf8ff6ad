"""Finds the graphs on either side of each break, and what happened on the GPU between them."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from irscope import text
from irscope.analysis.graph.provenance import Provenance
from irscope.model import UNTIMED, Graph, GraphBreak, Location, Trace

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_EAGER, _OTHER = -1, -2


@dataclass(frozen=True)
class BreakCost:
    """The figures add up every crossing of the break. Crossings that waited for a compile are left out."""

    crossings: int
    eager_launches: int | None  # None on a virtual GPU, which sees no library kernel
    eager_time_ns: int | None
    idle_ns: int | None  # None if no graph follows the break
    median_idle_ns: int | None
    after: tuple[str, ...]  # the graphs that ran next

    @property
    def time_ns(self) -> int | None:
        return None if self.eager_time_ns is None else self.eager_time_ns + (self.idle_ns or 0)

    @property
    def headline(self) -> str:
        parts = [f"crossed {text.count(self.crossings, 'time')}"]
        if self.median_idle_ns is not None:
            parts.append(f"GPU idle {text.duration(self.median_idle_ns)} each, {text.duration(self.idle_ns)} in all")
        if self.eager_launches is not None:
            launches = text.count(self.eager_launches, "eager launch", "eager launches")
            parts.append(f"{launches} taking {text.duration(self.eager_time_ns)}" if self.eager_launches else launches)
        return " · ".join(parts)


@dataclass(frozen=True)
class _Crossing:
    eager_launches: int
    eager_ns: int
    idle_ns: int | None
    after: str | None


def graphs_before(trace: Trace, site: GraphBreak) -> list[Graph]:
    return [graph for graph in trace.graphs if graph.id in site.graphs and graph.fx]


def graphs_after(trace: Trace, site: GraphBreak, cost: BreakCost | None) -> list[Graph]:
    """Gives the graphs seen to run next, and those that resume a function on the break's stack."""
    resumes = {(frame.file, f"_at_{frame.line}") for frame in site.stack} | {
        (site.location.file, f"_at_{site.location.line}")
    }
    return [
        graph
        for graph in trace.graphs
        if (cost and graph.id in cost.after)
        or (
            graph.fx
            and graph.location
            and any(graph.location.file == file and (graph.function or "").endswith(end) for file, end in resumes)
        )
    ]


def break_costs(
    trace: Trace, provenance: Provenance, untraced_starts: Callable[[], NDArray[np.int64]]
) -> dict[Location, BreakCost]:
    """Gives the costs by `GraphBreak.location`. A break with no launch on either side has none."""
    if not trace.breaks or not trace.calls:
        return {}
    crossings: dict[Location, list[_Crossing]] = defaultdict(list)
    _Walk(trace, provenance, untraced_starts()).collect(crossings)
    timed = any(kernel.totals.timed for kernel in trace.kernels)
    costs = {}
    for location, seen in crossings.items():
        idle = [crossing.idle_ns for crossing in seen if crossing.idle_ns is not None]
        costs[location] = BreakCost(
            crossings=len(seen),
            eager_launches=sum(crossing.eager_launches for crossing in seen)
            if timed and trace.run.target != "cpu"
            else None,
            eager_time_ns=sum(crossing.eager_ns for crossing in seen) if timed and trace.run.target != "cpu" else None,
            idle_ns=sum(idle) if idle and trace.run.target != "cpu" else None,
            median_idle_ns=int(statistics.median(idle)) if idle and trace.run.target != "cpu" else None,
            after=tuple(dict.fromkeys(crossing.after for crossing in seen if crossing.after)),
        )
    return costs


class _Walk:
    """Cuts the launches into runs: of one forward graph, of eager work in a compiled call, or of anything else."""

    def __init__(self, trace: Trace, provenance: Provenance, untraced_starts: NDArray[np.int64]) -> None:
        import numpy as np

        self._trace = trace
        order = {graph.id: index for index, graph in enumerate(trace.graphs)}
        entries: dict[object, int] = {}
        labels = []
        for call in trace.calls:
            owner = provenance.program_of(call)
            inside = call.entry is not None and not (owner and owner[1].backward)
            label = _OTHER if not inside else order[owner[0].id] if owner else _EAGER
            labels.append((label, entries.setdefault((call.process, call.entry), len(entries)), call.tuning))
        launches = trace.launches
        columns = np.array(labels, np.int64)[launches.call].T
        kept = columns[2] == 0
        self._label, self._entry, self._call = columns[0][kept], columns[1][kept], launches.call[kept]
        self._start, self._duration = launches.start_ns[kept], launches.duration_ns[kept]
        self._untraced_start = untraced_starts[kept]
        self._tuned_before = np.cumsum(columns[2])[kept]
        self._compiles = [graph.start_ns for graph in trace.graphs if graph.start_ns]
        sites = sorted(trace.breaks, key=lambda site: site.time_ns or 0, reverse=True)  # the earliest wins below
        self._ended_by = {order[name]: site for site in sites for name in site.graphs if name in order}
        opening = [site for site in sites if not any(graph.programs for graph in graphs_before(trace, site))]
        self._opened_by = {frame.location: site for site in opening for frame in site.stack}

    def collect(self, crossings: dict[Location, list[_Crossing]]) -> None:
        import numpy as np

        changes = np.flatnonzero((np.diff(self._label) != 0) | (np.diff(self._entry) != 0)) + 1
        edges = [0, *changes.tolist(), len(self._label)] if len(self._label) else []
        runs = [(int(self._label[first]), int(self._entry[first]), first, end) for first, end in pairwise(edges)]
        for index, (label, entry, first, end) in enumerate(runs):
            following = [run for run in runs[index + 1 : index + 3] if run[1] == entry]
            following = following if following and following[0] is runs[index + 1] else []
            if label in self._ended_by:
                eager = following.pop(0)[2:] if following and following[0][0] == _EAGER else (end, end)
                # Graphs are compiled in the order that they first run, so an earlier one starts the next call.
                after = following[0][0] if following and following[0][0] > label else None
                if crossing := self._crossing(*eager, after):
                    crossings[self._ended_by[label].location].append(crossing)
            elif label == _EAGER and (index == 0 or runs[index - 1][1] != entry or runs[index - 1][0] == _OTHER):
                called_at = self._trace.calls[int(self._call[first])].entry
                if called_at in self._opened_by and (crossing := self._crossing(first, end, None)):
                    crossings[self._opened_by[called_at].location].append(crossing)

    def _crossing(self, first: int, end: int, after: int | None) -> _Crossing | None:
        """The eager launches are `first` to `end`. If a graph follows, its first launch is at `end`."""
        durations: NDArray[np.int64] = self._duration[first:end]
        busy = int(durations[durations != UNTIMED].sum())
        idle = None
        if after is not None and UNTIMED not in (self._duration[first - 1], self._duration[end]):
            stopped, resumed = int(self._start[first - 1] + self._duration[first - 1]), int(self._start[end])
            compiled = any(stopped <= start <= resumed for start in self._compiles)
            if compiled or self._tuned_before[first - 1] != self._tuned_before[end]:
                return None
            between = int(self._untraced_start[end] - self._untraced_start[first - 1] - self._duration[first - 1])
            idle = max(between - busy, 0)
        return _Crossing(end - first, busy, idle, None if after is None else self._trace.graphs[after].id)
