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
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
import triton

# An element may be off by this share of its own size plus the typical size of its tensor's results. That allows for
# a sum in another order. Integers must be equal.
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 2e-2}
FLOAT8_TOLERANCE = 0.25
UNWRITTEN = 0xFF  # in every byte, this is NaN or -1
_CHUNK = 1 << 24  # elements that are compared at a time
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

    # Memory

    @cached_property
    def inputs(self) -> list[Any]:
        """The memory as it was just before the launch."""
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
        """The memory as it was just after the launch, if the record `has_outputs`."""
        pairs = zip(self.record["storages"], self.inputs)
        return [self._read(storage, storage["after"]) if storage["after"] else same for storage, same in pairs]

    def _read(self, storage: Mapping[str, Any], file: Mapping[str, Any] | None) -> Any:
        if file is None:
            data = torch.zeros(storage["size"], dtype=torch.uint8)
        else:
            data = torch.from_file(str(self.folder / file["name"]), shared=False, size=file["size"], dtype=torch.uint8)
        return data.pin_memory() if storage["on_host"] else data.cuda()

    def memory(self) -> list[Any]:
        """A copy of the inputs for a kernel to work on."""
        memory = [torch.empty_like(one, pin_memory=one.is_cpu) for one in self.inputs]
        self.restore(memory)
        return memory

    def restore(self, memory: Sequence[Any], mark_unwritten: bool = False) -> None:
        """A buffer that the kernel only writes often held the same results already, from the step before.

        With `mark_unwritten` it is wiped, so that a kernel which skips a part of it cannot look right.
        """
        for storage, target, source in zip(self.record["storages"], memory, self.inputs):
            if mark_unwritten and storage["write_only"]:
                target.fill_(UNWRITTEN)
            else:
                target.copy_(source)

    def feed(self, memory: Sequence[Any]) -> None:
        """Writes what the launch reads once more, so that the L2 cache is as the kernel before would leave it."""
        for storage, one in zip(self.record["storages"], memory):
            if not (storage["write_only"] or storage["on_host"]):
                one.bitwise_or_(0)

    # Arguments

    def views(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each tensor among the arguments, with its path."""
        pending = list(self.record["arguments"].items())
        while pending:
            path, value = pending.pop(0)
            if value["view"]:
                yield path, value["view"]
            pending += [(f"{path}.{key}", part) for key, part in [*enumerate(value["items"]), *value["fields"].items()]]

    def arguments(self, memory: Sequence[Any] | None = None) -> dict[str, Any]:
        """Every parameter, in order. Without `memory` the tensors have no data, which is enough to compile."""

        def build(value: Mapping[str, Any]) -> Any:
            if value["kind"] == "tensor":
                return _tensor(memory, value["view"])
            if value["kind"] in ("tuple", "list"):
                return (tuple if value["kind"] == "tuple" else list)(map(build, value["items"]))
            if value["kind"] == "call":
                return self.caller.constants[value["code"]](**{key: build(one) for key, one in value["fields"].items()})
            return self.caller.constants[value["code"]] if value["kind"] == "code" else value["plain"]

        return {name: build(value) for name, value in self.record["arguments"].items()}

    def change(self, arguments: dict[str, Any], changes: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
        """Changes `arguments` in place, with what the caller's heuristics and pre-hook make of it.

        A name that is no parameter is a compiler option. Gives the options, and the grid if a function computes it.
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
        """With the types and the alignments of the run, but for those that a changed argument no longer has."""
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
                    attributes[name] = [one for one in attributes.get(name, ()) if one != _DIVISIBLE]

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
        hints = {indices(path): list(found) for path, found in attributes.items()}
        _use_ptxas(record.get("ptxas"))
        return triton.compile(source(self.function, signature, values, hints), target=target, options=dict(options))

    def runner(self, compiled: Any, arguments: Mapping[str, Any], grid: Sequence[int]) -> Callable[[], object]:
        # A kernel that makes tensor descriptors needs scratch memory.
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        run, values = compiled[(*grid, 1, 1)[:3]], list(arguments.values())
        return lambda: run(*values)

    # Checking and timing

    def errors(self, memory: Sequence[Any], expected: Sequence[Any]) -> dict[str, float]:
        """For each storage that differs by a bit, named by an argument: its worst error, where 1 is the tolerance."""
        views: dict[int, list[tuple[str, dict[str, Any]]]] = {}
        for path, view in self.views():
            views.setdefault(view["storage"], []).append((path, view))
        found = {}
        for index, named in views.items():
            got, wanted, before = memory[index], expected[index], self.inputs[index]
            if self.record["storages"][index].get("scratch") or torch.equal(got, wanted):
                continue
            if len({view["dtype"] for _, view in named}) == 1:  # whole, since a kernel may write outside its view
                whole = len(got) // _dtype(named[0][1]).itemsize
                named = [(named[0][0], {**named[0][1], "offset": 0, "shape": [whole], "strides": [1]})]
            for path, view in named:
                new, right, old = (_tensor({index: one}, view).reshape(-1) for one in (got, wanted, before))
                found[path] = _worst_error(new, right, old, self.record["storages"][index]["write_only"])
        return found

    def time_us(self, run: Callable[[], object], memory: Sequence[Any], cache: str, repeats: int = 20) -> float | None:
        """The median time on the GPU, from restored inputs. The L2 `cache` is `warm`, `fed` or `cold`."""
        filler = torch.empty(256 << 20 if cache == "cold" else 0, dtype=torch.uint8, device="cuda")
        self.restore(memory)
        run()
        # Copying any more than the launch reads and changes would push its inputs out of the cache.
        storages = zip(self.record["storages"], memory, self.inputs)
        updated = [(now, old) for storage, now, old in storages if not (storage["write_only"] or torch.equal(now, old))]

        def times(count: int) -> list[float]:
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                for _ in range(count):
                    for now, old in updated:
                        now.copy_(old)
                    if cache == "fed":
                        self.feed(memory)
                    if count == repeats:
                        filler.zero_()
                    run()
                torch.cuda.synchronize()
            return [event.device_time for event in profile.events() if event.name == self.record["name"]]

        found = times(2) and times(repeats)  # the first two warm up, and show whether there are times at all
        return float(statistics.median(found)) if found else None


def _use_ptxas(release: str | None) -> None:
    """Inductor makes Triton use torch's ptxas from then on, whose machine code differs from that of Triton's own."""
    path = str(Path(torch.__file__).absolute().with_name("bin") / "ptxas")
    tool = triton.knobs.NvidiaTool.from_path(path) if os.access(path, os.X_OK) else None
    wanted = path if tool and tool.version == release else None
    if os.environ.get("TRITON_PTXAS_PATH") in {None, path} - {wanted}:  # any other is the user's choice
        os.environ.pop("TRITON_PTXAS_PATH", None)
        os.environ.update({"TRITON_PTXAS_PATH": path} if wanted else {})
        importlib.import_module("triton.backends.nvidia.compiler").get_ptxas_version.cache_clear()


def _worst_error(got: Any, wanted: Any, before: Any, write_only: bool) -> float:
    if not got.dtype.is_floating_point:
        return 0.0 if torch.equal(got, wanted) else math.inf
    tolerance = TOLERANCES.get(str(got.dtype).removeprefix("torch."), FLOAT8_TOLERANCE)
    # Only results count toward the typical size: what the kernel did not write may be anything.
    total = count = worst = 0.0
    for new, old in zip(wanted.split(_CHUNK), before.split(_CHUNK)):
        new, old = new.double(), old.double()
        results = new.isfinite() & (new != 0) & (new.abs() < 1e30) & ((new != old) | write_only)
        total, count = total + new.abs().where(results, 0).sum().item(), count + results.sum().item()
    typical = total / count if count else 0.0
    for one, other in zip(got.split(_CHUNK), wanted.split(_CHUNK)):
        one, other = one.double(), other.double()
        error = ((one - other).abs() / (tolerance * (other.abs() + typical))).nan_to_num(math.inf, math.inf)
        worst = max(worst, error.masked_fill((one == other) | (one.isnan() & other.isnan()), 0).max().item())
    return worst


def _dtype(view: Mapping[str, Any]) -> Any:
    return getattr(torch, view["dtype"])


def _tensor(memory: Any, view: Mapping[str, Any]) -> Any:
    if memory is None:
        return torch.empty_strided(view["shape"], view["strides"], dtype=_dtype(view), device="meta")
    data = memory[view["storage"]]
    tensor = torch.empty(0, dtype=_dtype(view), device=data.device)
    return tensor.set_(data.untyped_storage(), view["offset"], view["shape"], view["strides"])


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
