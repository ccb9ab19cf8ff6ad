"""Brings a trace within the reader's fixed limits. Whatever that costs is named in a warning of the run."""

from __future__ import annotations

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from irscope.model import UNTIMED, Argument, Trace
from irscope.store import codec, limits, schema
from irscope.store.coarsen import coarser
from irscope.store.texts import MemoryTexts, text_keys
from irscope.store.totals import counted_calls, counted_kernels


def fitted(trace: Trace) -> tuple[Trace, dict[str, str]]:
    """The trace to store, and the JSON of its parts, which is too slow to make twice."""
    trace = _with_short_texts(_with_possible_arguments(_with_possible_times(trace)))
    trace, calls = _with_fewer_calls(trace)
    trace = _with_fewer_launches(trace)
    parts = {"calls": calls}
    for name in schema.LISTS:
        parts[name] = codec.encode(getattr(trace, name))
        if len(parts[name]) > limits.MAX_INFLATED_BYTES and name != "kernels":  # every launch needs its kernel
            trace = _with_fewer_records(trace, name)
            parts[name] = codec.encode(getattr(trace, name))
    return trace, {"run": codec.encode(trace.run), **parts, "sources": codec.encode(dict(trace.sources))}


def _changed(trace: Trace, warning: str, **changes: Any) -> Trace:
    calls, launches = changes.pop("calls", trace.calls), changes.pop("launches", trace.launches)
    run = replace(trace.run, warnings=(*trace.run.warnings, warning))
    return replace(trace, run=run, load_calls=lambda: calls, load_launches=lambda: launches, **changes)


def _with_possible_times(trace: Trace) -> Trace:
    start, duration = trace.launches.start_ns, trace.launches.duration_ns
    wrong = (start < UNTIMED) | (duration < UNTIMED) | (start >= codec.MAX_NUMBER) | (duration >= codec.MAX_NUMBER)
    if not wrong.any():
        return trace
    start, duration = np.where(wrong, UNTIMED, start), np.where(wrong, UNTIMED, duration)
    launches = replace(trace.launches, start_ns=start, duration_ns=duration)
    counted = counted_kernels(trace.kernels, trace.calls, launches)
    return _changed(
        trace,
        f"launches with an impossible time are stored without one: {wrong.sum():,} of {len(wrong):,}",
        kernels=tuple(new if old.totals.counted else old for old, new in zip(trace.kernels, counted)),
        calls=counted_calls(trace.calls, launches),
        launches=launches,
    )


def _with_possible_arguments(trace: Trace) -> Trace:
    def is_huge(argument: Argument) -> bool:
        return argument.value is not None and abs(argument.value) >= codec.MAX_ARGUMENT

    names = sorted({one.name for call in trace.calls for one in call.arguments if is_huge(one)})
    if not names:
        return trace
    calls = tuple(
        replace(call, arguments=tuple(replace(one, value=None) if is_huge(one) else one for one in call.arguments))
        for call in trace.calls
    )
    return _changed(trace, f"values of {', '.join(names)} that exceed 128 bits are stored as unknown", calls=calls)


def _with_short_texts(trace: Trace) -> Trace:
    texts, limit = MemoryTexts(), limits.MAX_INFLATED_BYTES
    for key in dict.fromkeys(text_keys(trace)):
        texts.adopt(key, trace.texts)
        data = zlib.decompressobj().decompress(texts.compressed(key), limit + 1)
        if len(data) > limit:
            texts.put(key, data[: data.rfind(b"\n", 0, limit) + 1 or limit])
            trace = _changed(trace, f"{_title(trace, key)} is cut short at the limit of {limit >> 20} MiB")
    calls, launches = trace.calls, trace.launches
    return replace(trace, texts=texts, load_calls=lambda: calls, load_launches=lambda: launches)


def _title(trace: Trace, key: str) -> str:
    titles = {text: file for file, text in trace.sources.items()}
    for kernel in trace.kernels:
        titles |= dict.fromkeys(kernel.op_map.values(), f"the op map of {kernel.name}")
        titles |= {text: f"the {stage} of {kernel.name}" for stage, text in kernel.stages.items()}
    return titles.get(key, "an FX graph")


def _with_fewer_calls(trace: Trace) -> tuple[Trace, str]:
    text = codec.encode(trace.calls)
    if len(text) > limits.MAX_INFLATED_BYTES:
        for calls, launches, warning in coarser(trace.calls, trace.launches, limits.MAX_INFLATED_BYTES):
            if len(text := codec.encode(calls)) <= limits.MAX_INFLATED_BYTES:
                return _changed(trace, warning, calls=calls, launches=launches), text
    return trace, text


def _with_fewer_launches(trace: Trace) -> Trace:
    launches, room = trace.launches, limits.MAX_LAUNCH_CHUNKS * schema.LAUNCHES_PER_CHUNK
    if len(launches.call) <= room:
        return trace
    return _changed(
        trace,
        f"only the first {room:,} of {len(launches.call):,} launches are stored one by one, for the timeline and "
        "for comparing times; the totals of kernels and calls cover all of them",
        launches=replace(launches, **{name: column[:room] for name, column in vars(launches).items()}),
    )


def _with_fewer_records(trace: Trace, name: str) -> Trace:
    records, room, kept = getattr(trace, name), limits.MAX_INFLATED_BYTES - 1, []
    # A failed check must outlive the passed ones, or a gate would pass without it.
    for index in sorted(range(len(records)), key=lambda index: name == "checks" and records[index].passed):
        if (size := len(codec.encode(records[index])) + 1) <= room:
            room -= size
            kept.append(index)
    warning = f"only {len(kept):,} of {len(records):,} {name.replace('_', ' ')} fit in the trace; the rest are left out"
    return _changed(trace, warning, **{name: tuple(records[index] for index in sorted(kept))})
