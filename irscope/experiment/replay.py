"""Rebuilds a kept launch from its folder, runs it and compares its outputs. It needs only torch and Triton.

`irscope repro` copies this file beside repro.py, and `irscope try` runs its trials with it.
"""

from __future__ import annotations

import importlib
import json
import math
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
import triton

# An element may be off by this share of its own size plus the size of the results around it. That allows for a sum
# in another order, and for partial results that are rounded at other places. Integers must be equal.
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "tf32": 8e-3, "bfloat16": 2e-2, "float8": 0.25}
_MOST_BIAS = 0.01  # rounding errs both ways, so a whole tensor is never this much too large or too small
_NEIGHBOURS = 64  # of a row
UNWRITTEN = 0xFF  # in every byte, this is NaN or -1
_CHUNK = 1 << 24  # elements that are compared at a time
_ATTEMPTS = 5
_MARGIN = 16 << 20  # bytes
_DIVISIBLE = ["tt.divisibility", 16]


class Launch:
    """Memory is one tensor of bytes for each storage. `sources` is another folder to take the Python files from."""

    def __init__(self, folder: str | Path, sources: str | Path | None = None) -> None:
        self.folder = Path(folder)
        self.record = json.loads((self.folder / "launch.json").read_text(encoding="utf-8"))
        kernel, self.caller = _import(Path(sources or folder), "kernel", "caller")
        self.function = getattr(kernel, self.record["function"])
        self.options: dict[str, Any] = self.record["options"]
        self.grid: tuple[int, ...] = tuple(self.record["grid"])
        self.is_inductors = bool(self.record["inductor"]) and self.record["name"].startswith("triton_")

    # Memory

    @cached_property
    def inputs(self) -> list[Any]:
        """Read the memory as it was just before the launch."""
        memory = [self._read(storage, storage["before"]) for storage in self.record["storages"]]
        generator = torch.Generator().manual_seed(0)
        for _, view in self.views():
            if self.record["storages"][view["storage"]]["noise"] and _dtype(view).is_floating_point:
                # Along a stride of 0, many elements are one.
                shape = [size if stride else min(size, 1) for size, stride in zip(view["shape"], view["strides"])]
                _tensor(memory, {**view, "shape": shape}).copy_(torch.randn(shape, generator=generator))
        return memory

    @cached_property
    def outputs(self) -> list[Any]:
        """Read the memory as it was just after the launch, if the record `has_outputs`."""
        pairs = zip(self.record["storages"], self.inputs)
        return [self._read(storage, storage["after"]) if storage["after"] else same for storage, same in pairs]

    def _read(self, storage: Mapping[str, Any], file: Mapping[str, Any] | None) -> Any:
        if file is None:
            data = torch.zeros(storage["size"], dtype=torch.uint8)
        else:
            data = torch.from_file(str(self.folder / file["name"]), shared=False, size=file["size"], dtype=torch.uint8)
        return data.pin_memory() if storage["on_host"] else data.cuda()

    def memory(self) -> list[Any]:
        """Make a copy of the inputs for a kernel to work on."""
        memory = [torch.empty_like(stored, pin_memory=stored.is_cpu) for stored in self.inputs]
        self.restore(memory)
        return memory

    def padded_memory(self) -> list[Any]:
        """Give each tensor memory of its own with room around it, where an access that strays does no harm."""
        parts: dict[tuple[int, int, int], int] = {}
        for path, view in self.views():
            size, start, end = _dtype(view).itemsize, 0, len(self.inputs[view["storage"]])
            span = 1 + sum((length - 1) * stride for length, stride in zip(view["shape"], view["strides"]))
            # Inductor, a descriptor and a pointer to one element may reach the rest of the storage.
            if span > 1 and 0 not in view["shape"] and not (self.is_inductors or path.endswith(".base")):
                start, end = view["offset"] * size, (view["offset"] + span) * size
            index = parts.setdefault((view["storage"], start, end), len(parts))
            view.update(storage=index, offset=view["offset"] - start // size)
        self.inputs = [self.inputs[storage][start:end] for storage, start, end in parts]
        self.record["storages"] = [self.record["storages"][storage] for storage, _, _ in parts]
        margins = [_MARGIN + start % 256 for _, start, _ in parts]  # so that each is aligned as it was
        return [
            stored.new_empty(len(stored) + 2 * margin)[margin:-margin] for stored, margin in zip(self.inputs, margins)
        ]

    def restore(self, memory: Sequence[Any], mark_unwritten: bool = False) -> None:
        """Copy the inputs into `memory`.

        A buffer that the kernel only writes often held the same results already, from the step before. With
        `mark_unwritten` it is wiped, so that a kernel which skips a part of it cannot look right.
        """
        for storage, target, source in zip(self.record["storages"], memory, self.inputs):
            if mark_unwritten and storage["write_only"]:
                target.fill_(UNWRITTEN)
            else:
                target.copy_(source)

    # Arguments

    def views(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each tensor among the arguments, with its path."""
        pending = list(self.record["arguments"].items())
        while pending:
            path, value = pending.pop(0)
            if value["view"]:
                yield path, value["view"]
            pending += [(f"{path}.{key}", part) for key, part in [*enumerate(value["items"]), *value["fields"].items()]]

    def tensors(self, memory: Sequence[Any]) -> dict[str, Any]:
        return {path: _tensor(memory, view) for path, view in self.views()}

    def arguments(self, memory: Sequence[Any] | None = None) -> dict[str, Any]:
        """Build every argument, in order. Without `memory` the tensors have no data, which is enough to compile."""

        def build(value: Mapping[str, Any]) -> Any:
            if value["kind"] == "tensor":
                return _tensor(memory, value["view"])
            if value["kind"] in ("tuple", "list"):
                return (tuple if value["kind"] == "tuple" else list)(map(build, value["items"]))
            if value["kind"] == "call":
                return self.caller.constants[value["code"]](
                    **{key: build(field) for key, field in value["fields"].items()}
                )
            return self.caller.constants[value["code"]] if value["kind"] == "code" else value["plain"]

        return {name: build(value) for name, value in self.record["arguments"].items()}

    def change(self, arguments: dict[str, Any], changes: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
        """Change `arguments` in place, with what the caller's heuristics and pre-hook make of it.

        A name that is no parameter is a compiler option. Give the options, and the grid if a function computes it.
        """
        options = {**self.options, **{name: value for name, value in changes.items() if name not in arguments}}
        options.update({name: changes[name] for name in ("num_warps", "num_stages") if name in changes})
        arguments.update({name: value for name, value in changes.items() if name in arguments})
        for name, heuristic in self.caller.heuristics.items() if changes else ():
            if name not in changes:
                (arguments if name in arguments else options)[name] = heuristic({**options, **arguments})
        if changes and self.caller.pre_hook:
            self.caller.pre_hook({**options, **arguments})
        grid = self.caller.grid and (*map(int, self.caller.grid({**options, **arguments})), 1, 1)[:3]
        return options, grid

    # Compiling and running

    def compile(self, arguments: Mapping[str, Any], options: Mapping[str, Any], target: Any = None) -> Any:
        """Compile with the run's types and alignments, but for those that a changed argument no longer has."""
        names, record = list(arguments), self.record
        signature = {name: _tuples(kind, arguments.get(name)) for name, kind in record["signature"].items()}
        constants, attributes = set(record["constants"]), dict(record["attributes"])
        for name, value in arguments.items():
            kept = record["arguments"][name]
            if hasattr(value, "block_shape") and isinstance(signature.get(name), str):
                signature[name] = re.sub(r"\[[\d, ]+\]", str(list(value.block_shape)), signature[name], count=1)
            elif type(value) is int and value != kept["plain"] and name not in record["constexprs"]:
                wide = signature.get(name) == "i64" or not -(2**31) <= value < 2**31
                signature[name] = "i64" if wide else "i32"
                constants.discard(name)
                if value % 16:
                    attributes[name] = [attribute for attribute in attributes.get(name, ()) if attribute != _DIVISIBLE]

        def indices(path: str) -> tuple[int, ...]:
            name, *inner = path.split(".")
            return (names.index(name), *map(int, inner))

        def value_at(path: str) -> Any:
            value: Any = list(arguments.values())
            for index in indices(path):
                value = value[index]
            return value

        source = triton.compiler.ASTSource
        if self.function.is_gluon():
            source = importlib.import_module("triton.experimental.gluon._runtime").GluonASTSource
        values = {indices(path): value_at(path) for path in sorted(constants)}
        hints = {indices(path): list(hints) for path, hints in attributes.items()}
        _use_ptxas(record.get("ptxas"))
        return triton.compile(source(self.function, signature, values, hints), target=target, options=dict(options))

    def runner(self, compiled: Any, arguments: Mapping[str, Any], grid: Sequence[int]) -> Callable[[], object]:
        # A kernel that makes tensor descriptors needs scratch memory.
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        run, values = compiled[(*grid, 1, 1)[:3]], list(arguments.values())
        return lambda: run(*values)

    # Checking and timing

    def non_finite(self, run: Callable[[], object], memory: Sequence[Any]) -> dict[str, int]:
        """Run on the inputs, and count the NaNs and infinities that this writes, by argument.

        `-inf` is taken for a mask, unless it was the fault.
        """
        self.restore(memory)
        for storage, stored in zip(self.record["storages"], memory):
            if storage["write_only"]:
                stored.zero_()
        before = self.tensors([stored.clone() for stored in memory])
        run()
        counts = {}
        for path, tensor in self.tensors(memory).items():
            if tensor.is_floating_point():
                new, old = tensor.double(), before[path].double()
                is_wrong = ~new.isfinite() & (new != old) & ~(new.isnan() & old.isnan())
                is_mask = (new == -math.inf) & (self.record["fault_value"] != "-inf")
                counts[path] = int((is_wrong & ~is_mask).sum())
        return {path: count for path, count in counts.items() if count}

    def strays(self, run: Callable[[], object], memory: Sequence[Any]) -> list[str]:
        """Run on `padded_memory`, and say what the launch did in the room around its tensors."""
        names = {view["storage"]: path for path, view in reversed([*self.views()])}
        outcomes = []
        strays: dict[str, None] = {}
        for fill in (UNWRITTEN, 0):
            for stored in memory:
                stored._base.fill_(fill)
            self.restore(memory)
            try:
                run()
                torch.cuda.synchronize()
            except torch.AcceleratorError as error:
                return [f"it goes so far that the GPU fails, with {str(error).splitlines()[0]}"]
            outcomes.append([stored.clone() for stored in memory])
            for index, stored in enumerate(memory):
                margin = stored.storage_offset()
                if (stored._base[:margin] != fill).any() or (stored._base[-margin:] != fill).any():
                    strays[f"it writes outside {names[index]}"] = None
        differing = (names[index] for index, pair in enumerate(zip(*outcomes)) if not torch.equal(*pair))
        return list(strays) or [f"{name} changes with the memory outside the tensors" for name in differing]

    def errors(
        self,
        memory: Sequence[Any],
        expected: Sequence[Any],
        rtol: float | None = None,
        atol: float | None = None,
        rounded: Mapping[str, str] | None = None,
    ) -> dict[str, float]:
        """Give the worst error of each storage that differs at all, by its argument's name. 1 is the tolerance.

        `rounded` gives, for an argument, a narrower type that its partial results are rounded to.
        """
        views: dict[int, list[tuple[str, dict[str, Any]]]] = {}
        for path, view in self.views():
            views.setdefault(view["storage"], []).append((path, view))
        by_argument = {}
        for index, named in views.items():
            got, wanted, before = memory[index], expected[index], self.inputs[index]
            if self.record["storages"][index].get("scratch") or torch.equal(got, wanted):
                continue
            write_only, first = self.record["storages"][index]["write_only"], named[0][1]
            types = [(rounded or {}).get(path.removesuffix(".base"), view["dtype"]) for path, view in named]
            if is_whole := len({view["dtype"] for _, view in named}) == 1:  # a kernel may write outside its view
                whole = len(got) // _dtype(first).itemsize
                named = [(named[0][0], {**first, "offset": 0, "shape": [whole], "strides": [1]})]
            for path, view in named:
                new, right, old = (_tensor({index: stored}, view).reshape(-1) for stored in (got, wanted, before))
                rows = _rows(first) if is_whole else (_NEIGHBOURS, 0)
                share = max(map(tolerance, [view["dtype"], *types * is_whole]))
                by_argument[path] = _worst_error(new, right, None if write_only else old, rows, share, rtol, atol)
        return by_argument

    def time_us(self, run: Callable[[], object], memory: Sequence[Any], cache: str, repeats: int = 20) -> float | None:
        """Give the median time on the GPU, or None if there are no times. `cache` is as for `GpuTimer.set_cache`."""
        self.restore(memory)
        run()
        storages = enumerate(zip(self.record["storages"], memory, self.inputs))
        updated = [at for at, (storage, now, old) in storages if not (storage["write_only"] or torch.equal(now, old))]
        timer, runs = GpuTimer(), [(self.record["name"], run)]
        try:
            timer.take_turns(self, memory, updated, runs, 0, "warm")  # a single launch shows whether there are times
            (times,) = timer.take_turns(self, memory, updated, runs, repeats, cache)
        except NoTimestamps:
            return None
        return statistics.median(times) / 1000


class NoTimestamps(RuntimeError):
    pass


class GpuTimer:
    """It times launches by the GPU's own timestamps, as a trace does. CUDA events would add microseconds."""

    def __init__(self) -> None:
        # In seconds. The profiler drops a record that the GPU's clock puts outside its window.
        self._margin = 0.0005

    def take_turns(
        self,
        launch: Launch,
        memory: Sequence[Any],
        updated: Sequence[int],
        runs: Sequence[tuple[str, Callable[[], object]]],
        rounds: int,
        cache: str,
    ) -> list[list[int]]:
        """Give each run's nanoseconds in every round, after a first round that is left out.

        A run is a kernel's name and the function that launches it. Only the `updated` storages, which a launch reads
        and changes, are restored in between: copying more would push the inputs out of the cache.
        """

        def launch_all() -> None:
            for _, run in list(runs) * (rounds + 1):
                for index in updated:
                    memory[index].copy_(launch.inputs[index])
                self.set_cache(cache, launch, memory)
                run()
            torch.cuda.synchronize()

        launch.restore(memory)
        for _ in range(_ATTEMPTS):
            times = self.durations(launch_all, {name for name, _ in runs})
            if len(times) == len(runs) * (rounds + 1):
                return [times[len(runs) + turn :: len(runs)] for turn in range(len(runs))]
            self._margin *= 4
        raise NoTimestamps("the GPU's timestamps cannot be read; is another profiler attached?")

    def set_cache(self, cache: str, launch: Launch, memory: Sequence[Any]) -> None:
        """Put the L2 cache in a state.

        `warm` leaves it. `fed` writes the inputs once more, as the kernel before would. `cold` fills it with other
        data that is read, and `dirty` with other data that is written.
        """
        if cache == "fed":
            for storage, stored in zip(launch.record["storages"], memory):
                if not (storage["write_only"] or storage["on_host"]):
                    stored.bitwise_or_(0)
        elif cache == "cold":
            _filler().max()
        elif cache == "dirty":
            _filler().zero_()

    def durations(self, work: Callable[[], object], names: set[str]) -> list[int]:
        """Give the nanoseconds of each launch that `work` makes of the named kernels, in the order of their starts."""
        profiler = torch.autograd.profiler
        profile = profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True)
        profiler._prepare_profiler(profile.config(), profile.kineto_activities)
        profiler._enable_profiler(profile.config(), profile.kineto_activities)
        try:
            time.sleep(self._margin)
            work()
            time.sleep(self._margin)
        finally:
            events = profiler._disable_profiler().events()
        on_gpu = (
            event for event in events if event.device_type() == torch.autograd.DeviceType.CUDA and event.name() in names
        )
        return [event.duration_ns() for event in sorted(on_gpu, key=lambda event: event.start_ns())]


@cache
def _filler() -> Any:
    size = max(3 * torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size, 64 << 20)
    return torch.zeros(size // 4, dtype=torch.int32, device="cuda")


def _use_ptxas(release: str | None) -> None:
    """Inductor makes Triton use torch's ptxas from then on, whose machine code differs from that of Triton's own."""
    path = str(Path(torch.__file__).absolute().with_name("bin") / "ptxas")
    tool = triton.knobs.NvidiaTool.from_path(path) if os.access(path, os.X_OK) else None
    wanted = path if tool and tool.version == release else None
    if os.environ.get("TRITON_PTXAS_PATH") in {None, path} - {wanted}:  # any other is the user's choice
        os.environ.pop("TRITON_PTXAS_PATH", None)
        os.environ.update({"TRITON_PTXAS_PATH": path} if wanted else {})
        importlib.import_module("triton.backends.nvidia.compiler").get_ptxas_version.cache_clear()


def tolerance(dtype: str) -> float:
    return TOLERANCES.get(dtype, TOLERANCES["float8"] if dtype.startswith("float") else 0.0)


def _worst_error(
    got: Any, wanted: Any, before: Any, rows: tuple[int, int], share: float, rtol: float | None, atol: float | None
) -> float:
    """Compare flat tensors, with `rows` as `_rows` gives them. `before` is None where the kernel only writes."""
    if not got.dtype.is_floating_point:
        if torch.equal(got, wanted):
            return 0.0
        return max(1.0, float((got.double() - wanted.double()).abs().max())) / atol if atol else math.inf
    width, start = rows
    share, step = share if rtol is None else rtol, _CHUNK // width * width
    ends = [*range(start or step, len(got), step), len(got)]
    parts = list(map(slice, [0, *ends], ends))

    def results(part: slice) -> Any:
        """Give the wanted values, with zeros for what the kernel did not write, which may be anything."""
        values = wanted[part].double()
        is_result = values.abs() < 1e30
        return values.where(is_result if before is None else is_result & (values != before[part].double()), 0)

    sums = [(sizes.sum().item(), (sizes > 0).sum().item()) for sizes in (results(part).abs() for part in parts)]
    typical = sum(total for total, _ in sums) / max(sum(count for _, count in sums), 1)
    worst = drift = squares = fourths = 0.0
    for part in parts:
        new, right, written = got[part].double(), wanted[part].double(), results(part)
        floor = share * _local_sizes(written.abs(), width).clamp(min=typical) if atol is None else atol
        error = ((new - right).abs() / (share * right.abs() + floor)).nan_to_num(math.inf, math.inf)
        worst = max(worst, error.masked_fill((new == right) | (new.isnan() & right.isnan()), 0).max().item())
        drift += ((new - right) * written).nan_to_num(0, 0, 0).sum().item()
        squares, fourths = squares + written.square().sum().item(), fourths + written.pow(4).sum().item()
    if rtol is None and atol is None and squares:  # the second term is what the rounding of a few elements can do
        worst = max(worst, abs(drift) / (_MOST_BIAS * squares + share * math.sqrt(fourths)))
    return worst


def _local_sizes(sizes: Any, width: int) -> Any:
    """Estimate how large the terms of each element's sum were, which its own size does not say if they cancel.

    That is the size of its neighbours in the row, and more in a column that is larger than its neighbours throughout.
    """
    matrix = torch.nn.functional.pad(sizes, (0, -len(sizes) % width)).view(-1, width)
    pieces = max(width // _NEIGHBOURS, 1)
    piece_of = torch.arange(width, device=sizes.device) * pieces // width
    near = (matrix.new_zeros(len(matrix), pieces).index_add_(1, piece_of, matrix) * (pieces / width))[:, piece_of]
    columns = (matrix.sum(0) / near.sum(0)).nan_to_num(1).clamp(min=1)
    return (near * columns).view(-1)[: len(sizes)]


def _rows(view: Mapping[str, Any]) -> tuple[int, int]:
    """Give the length of a tensor's rows in memory, and where in its storage the first whole one starts."""
    strides = sorted(stride for size, stride in zip(view["shape"], view["strides"]) if size > 1 and stride > 1)
    width = strides[0] if strides and strides[0] <= _CHUNK else _NEIGHBOURS
    return width, view["offset"] % width


def _dtype(view: Mapping[str, Any]) -> Any:
    return getattr(torch, view["dtype"])


def _tensor(memory: Any, view: Mapping[str, Any]) -> Any:
    if memory is None:
        return torch.empty_strided(view["shape"], view["strides"], dtype=_dtype(view), device="meta")
    data = memory[view["storage"]]
    tensor = torch.empty(0, dtype=_dtype(view), device=data.device)
    start = data.storage_offset() // tensor.element_size()
    return tensor.set_(data.untyped_storage(), start + view["offset"], view["shape"], view["strides"])


def _tuples(kind: Any, value: Any) -> Any:
    """The type of a named tuple is one too."""
    if not isinstance(kind, list):
        return kind
    kinds = map(_tuples, kind, value)
    return type(value)(*kinds) if hasattr(value, "_fields") else tuple(kinds)


@cache
def _import(folder: Path, *names: str) -> list[Any]:
    """The modules are forgotten afterwards, since those of another launch have the same names."""
    ours = [path.stem for path in folder.glob("*.py")]
    others = {name: sys.modules.pop(name) for name in ours if name in sys.modules}
    sys.path.insert(0, str(folder))
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        importlib.invalidate_caches()
        return [importlib.import_module(name) for name in names]
    finally:
        sys.dont_write_bytecode = writes_bytecode
        sys.path.remove(str(folder))
        for name in ours:
            sys.modules.pop(name, None)
        sys.modules.update(others)
