"""Runs a launch's guarded TTIR beside the launch itself, so that the script's results stay exactly as they would be.

Most kernels' addresses do not depend on what they write. Their guarded form writes nothing, and computes only the
addresses. Any other runs whole, on copies of its tensors. On a virtual GPU the same IR is evaluated.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from irscope.capture.debugging import pointers
from irscope.capture.debugging.guard_ir import WORD, Extent, Stray, TableLayout, guarded_ir
from irscope.capture.debugging.pointers import LOADED, PointerFlow, Unchecked
from irscope.capture.debugging.work import FIRST_ARGUMENT, TritonLaunch
from irscope.capture.target import TARGET

ANYWHERE = (0, WORD - 1)
_variants: dict[tuple[str, bool, int], Any] = {}


def on_copies(launch: TritonLaunch) -> TritonLaunch:
    return dataclasses.replace(launch, raw=(*launch.raw[:FIRST_ARGUMENT], *launch.inputs_before().values()), saved={})


def storage_extent(value: Any) -> Extent | None:
    tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
    if not isinstance(tensor, torch.Tensor):
        return None
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()


def storage_extents(launch: TritonLaunch) -> list[Extent]:
    return [storage_extent(value) or ANYWHERE for _, value in pointers.passed(launch)]


def must_write(launch: TritonLaunch) -> bool:
    """Say whether an address may depend on something that the kernel itself has written."""
    flow, values = pointers.flow_of(launch), pointers.passed(launch)
    written = {storage_extent(values[origin][1]) for origin in flow.written if origin != LOADED}
    for op in flow.deciding_reads:
        origins = flow.origins(op)
        if op.name.startswith("tt.atomic") or "isVolatile = true" in op.text:
            return True
        if any(storage_extent(values[origin][1]) in written for origin in origins if origin != LOADED):
            return True
    # Where a pointer was loaded, only the type can tell.
    reads = [access for access in flow.accesses if access.op in flow.deciding_ops]
    writes = [access for access in flow.accesses if access.kind != "load"]
    return any(
        read.element == write.element and LOADED in read.origins + write.origins for read in reads for write in writes
    )


def programs(grid: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    return ((x, y, z) for z, y, x in itertools.product(*map(range, reversed(grid))))


def find_strays(
    launch: TritonLaunch, extents: Sequence[Extent], writes: bool, live: Sequence[Extent] = (), fill: int = 0
) -> list[Stray]:
    """If it `writes`, the launch must be on copies."""
    flow = pointers.flow_of(launch)
    if flow.has_unknown_effects:
        raise Unchecked("it has assembly or an external function with side effects")
    if writes and LOADED in flow.written:
        raise Unchecked("it writes through loaded pointers, and may read back its addresses")
    layout = TableLayout(flow)
    bases = [value.base.data_ptr() if hasattr(value, "block_shape") else 0 for _, value in pointers.passed(launch)]
    words = layout.words(launch.grid, extents, bases, live, fill)
    run = _launch if TARGET.is_real_gpu else _evaluate
    return layout.strays(run(launch, flow, writes, words)[: layout.extents].tolist(), launch.grid, extents)


def _launch(launch: TritonLaunch, flow: PointerFlow, writes: bool, words: list[int]) -> Any:
    device = next((tensor.device for tensor in launch.tensors.values() if tensor.is_cuda), None)
    with torch.cuda.device(device):  # a NaN is looked into later, when the script may have gone on to another GPU
        if (key := (launch.compiled.hash, writes, torch.cuda.current_device())) not in _variants:
            _variants[key] = None  # so that a compile that fails is not tried again
            _variants[key] = launch.compile(guarded_ir(flow, writes), ["*i64"])
        if _variants[key] is None:
            raise Unchecked("its guarded form could not be compiled")
        table = torch.tensor(words, dtype=torch.int64, device="cuda")
        launch.run(_variants[key], table)
    return table


@functools.lru_cache(256)
def _guarded_flow(flow: PointerFlow, writes: bool) -> PointerFlow:
    return PointerFlow(guarded_ir(flow, writes))


def _evaluate(launch: TritonLaunch, flow: PointerFlow, writes: bool, words: list[int]) -> Any:
    from irscope.capture.debugging.evaluator import Evaluator
    from irscope.capture.virtual import values

    table = torch.tensor(words, dtype=torch.int64, device="cpu")
    arguments = [*(value for _, value in pointers.passed(launch)), table]
    evaluator = Evaluator(_guarded_flow(flow, writes), arguments, launch.grid, values.BUDGET_SECONDS)
    for program in programs(launch.grid):
        evaluator.run(program)
    return table
