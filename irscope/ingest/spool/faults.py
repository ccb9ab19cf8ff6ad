"""Gives a trace of `irscope debug` its faults and its coverage, and takes away its times, which the checks spoil."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from irscope.ingest.spool.events import ProcessSpool
from irscope.ingest.spool.folder import Spool
from irscope.ingest.spool.operations import Places, module_names, phase_of
from irscope.model import UNTIMED, Call, Launches, Trace, Tuning
from irscope.model.events import Checked, FaultFound, Finished
from irscope.model.faults import Coverage, Debugging, Fault, WorkKind, joined
from irscope.model.step import shown_names
from irscope.store.totals import counted_calls, counted_kernels

BYPASSED = "it did not come through Triton's launcher, as under cpp_wrapper"
IN_CPP = {
    "nan": "it is a C++ kernel, whose work is checked if TORCHDYNAMO_DISABLE=1 keeps it eager",
    "bounds": "it is a C++ kernel",
}
CUT_SHORT = "its process ended before it said what it had checked"


def with_debugging(trace: Trace, spool: Spool) -> Trace:
    if not spool.invocation.checks:
        return trace
    reports = [(event, log, process) for process, log in enumerate(spool.processes) for event in log.of(FaultFound)]
    reports.sort(key=lambda report: (report[0].fault.step or 0, report[0].issued or (np.inf,)))
    for report in reports:
        trace = _with_stopped_launch(trace, *report)
    faults = tuple(_placed(trace, *report) for report in reports)
    trace, parts = _without_times(trace), [Debugging(spool.invocation.checks, faults)]
    for process, log in enumerate(spool.processes):
        progress = log.of(Checked)[-1].debugging if log.of(Checked) else Debugging(spool.invocation.checks)
        reason = BYPASSED if log.of(Finished) else CUT_SHORT
        parts += [progress, Debugging(coverage=tuple(_uncounted(trace, progress, process, reason)))]
    return replace(trace, debugging=joined(parts))


def _uncounted(trace: Trace, progress: Debugging, process: int, reason: str) -> Iterator[Coverage]:
    """The trace may hold launches that the checks never heard of."""
    launches = Counter[str]()
    for call in trace.calls:
        if call.process == process and 0 not in (call.grid or ()):
            launches[trace.kernel_by_id[call.kernel].origin] += call.totals.launches
    for check in progress.checks:
        heard = Counter[str]({row.kind: row.total for row in progress.coverage if row.check == check})
        handwritten = 0 if check == "reference" else launches["triton"] - heard["handwritten"]
        inductors = launches["inductor"] - heard["inductor"]
        # The trace and the checks may differ on whose a kernel is.
        missing: dict[WorkKind, int] = {
            "handwritten": handwritten + min(inductors, 0),
            "inductor": inductors + min(handwritten, 0),
        }
        yield from (Coverage(check, kind, 0, {reason: count}) for kind, count in missing.items() if count > 0)
        if check in IN_CPP and (count := launches["inductor-cpp"]):
            yield Coverage(check, "inductor", 0, {IN_CPP[check]: count})


def _with_stopped_launch(trace: Trace, event: FaultFound, log: ProcessSpool, process: int) -> Trace:
    """A launch that was stopped before it could do harm still counts as one that the script made."""
    if event.issued or event.grid is None or event.fault.kernel not in trace.kernel_by_id:
        return trace
    issued = trace.launches.issued_ns if trace.launches.issued_ns is not None else trace.launches.start_ns
    is_own = np.array([call.process == process for call in trace.calls], bool)[trace.launches.call]
    own = np.flatnonzero(is_own)
    last = trace.calls[trace.launches.call[own[-1]]] if len(own) else Call("")
    caller, wrapper = log.site(event.stack)
    call = Call(event.fault.kernel, event.grid, event.arguments, caller, wrapper, log.entry(event.stack), process)
    calls, at = (*trace.calls, replace(call, device=last.device)), own[-1] + 1 if len(own) else len(issued)
    moment = int(issued.max(initial=trace.run.started_ns or 0)) + 1
    event.issued = moment, moment
    columns = trace.launches.call, trace.launches.start_ns, trace.launches.duration_ns, issued
    launches = Launches(*map(np.insert, columns, [at] * 4, (len(trace.calls), UNTIMED, UNTIMED, moment)))
    return replace(trace, load_calls=lambda: calls, load_launches=lambda: launches)


def _placed(trace: Trace, event: FaultFound, log: ProcessSpool, process: int) -> Fault:
    """The launch's own record says where it was made. Work that launched nothing has what Python saw."""
    fault = replace(event.fault, process=process, call=_guilty_call(trace, event, process))
    call = None if fault.call is None else trace.calls[fault.call]
    if call and (operation := trace.operation(call)):
        module, phase, location = operation.module, operation.phase, operation.location or call.caller
    else:
        place = Places(log).of(event.stack)
        module = event.module and (shown_names([event.module]) | module_names(log)).get(event.module, event.module)
        phase, location = phase_of(event.flags, place.in_optimizer), place.location or (call.caller if call else None)
    return replace(
        fault,
        kernel=fault.kernel if fault.kernel in trace.kernel_by_id else call.kernel if call else None,
        module=module if fault.module is None else fault.module,
        phase=fault.phase or phase,
        location=fault.location or location,
    )


def _guilty_call(trace: Trace, event: FaultFound, process: int) -> int | None:
    """An operator may launch several kernels, of which the last wrote its result."""
    issued = trace.launches.issued_ns
    if issued is None or (event.issued is None and event.fault.kernel is None):
        return None
    start, end = event.issued or (-np.inf, np.inf)
    during = trace.launches.call[(start <= issued) & (issued <= end)].tolist()
    calls = ((index, trace.calls[index]) for index in reversed(during))
    own = (index for index, call in calls if call.process == process and event.fault.kernel in (None, call.kernel))
    return next(own, None)


def _without_times(trace: Trace) -> Trace:
    """The ends of steps stay. So does memory that ran out, though the checks may have held some of it."""
    untimed = np.full(len(trace.launches.call), UNTIMED, np.int64)
    launches = Launches(trace.launches.call, untimed, untimed, trace.launches.issued_ns)
    calls, host = counted_calls(trace.calls, launches), trace.host
    if host:
        kept = np.array([site.kind in ("mark", "optimizer", "profiler") for site in trace.host_sites], bool)[host.site]
        host = replace(host, site=host.site[kept], start_ns=host.start_ns[kept], duration_ns=host.duration_ns[kept])
    return replace(
        trace,
        kernels=counted_kernels(trace.kernels, trace.calls, launches),
        load_calls=lambda: calls,
        load_launches=lambda: launches,
        load_host=lambda: host,
        compiles=(),
        tunings=tuple(map(_untimed, trace.tunings)),
        graphs=tuple(replace(graph, phases_ns={}, spans=()) for graph in trace.graphs),
        memory=tuple(memory for memory in trace.memory if memory.failures),
    )


def _untimed(tuning: Tuning) -> Tuning:
    candidates = tuple(replace(candidate, time_ns=None) for candidate in tuning.candidates)
    return replace(tuning, candidates=candidates, duration_ns=None)
