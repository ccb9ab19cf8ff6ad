"""Checks, before each Triton launch, that no access leaves the tensor that its pointer came from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from irscope.capture import driver
from irscope.capture.debugging import guarded_run, pointers
from irscope.capture.debugging.checker import CHECKER, Check
from irscope.capture.debugging.guard_ir import WORD, Extent, Stray
from irscope.capture.debugging.guarded_run import storage_extent, storage_extents
from irscope.capture.debugging.pointers import LOADED, Unchecked
from irscope.capture.debugging.work import TritonLaunch, span_of
from irscope.capture.target import TARGET
from irscope.model.faults import Facts, Fault

MAX_REMEMBERED = 1 << 16
MAX_TABLE = 4096  # of a table's addresses are looked up in the driver
_healthy: set[tuple[object, ...]] = set()
_hopeless: dict[str, str] = {}  # why the virtual GPU gave up on a kernel


class Bounds(Check):
    name = "bounds"
    kinds = ("handwritten", "inductor")

    def before_launch(self, launch: TritonLaunch) -> None:
        try:
            fault = find_fault(launch)
        except Unchecked as reason:
            CHECKER.count(self.name, launch.kind, str(reason))
            return
        CHECKER.count(self.name, launch.kind)
        if fault:
            CHECKER.report(fault, launch)


def find_fault(launch: TritonLaunch) -> Fault | None:
    """Call it before the launch. It raises `Unchecked` if it found nothing and could not see every access."""
    flow, values = pointers.flow_of(launch), pointers.passed(launch)
    extents = [storage_extent(value) for _, value in values]
    signature: tuple[object, ...] = ()
    if flow.has_fixed_addresses:
        deciding = (
            _placing(getattr(value, "base", value), extent) if extent else repr(value)
            for (_, value), extent, parameter in zip(values, extents, flow.parameters)
            if parameter in flow.deciding_values
        )
        signature = (launch.compiled.hash, launch.grid, *deciding)
    if signature not in _healthy and flow.accesses and 0 not in launch.grid:
        with CHECKER.unseen():
            fault = _look(launch)
        if fault:
            return fault
        if len(_healthy) >= MAX_REMEMBERED:
            _healthy.clear()
        _healthy.update([signature] if signature else [])
    if not flow.is_all_guarded:
        raise Unchecked("it gathers through a tensor descriptor, or hands one on")
    if any(origin != LOADED and extents[origin] is None for origin in flow.accessed):
        raise Unchecked("one of its pointers is no tensor")
    return None


def _placing(tensor: Any, storage: Extent) -> tuple[int, int, int]:
    return tensor.data_ptr() - storage[0], span_of(tensor), storage[1]


def _look(launch: TritonLaunch) -> Fault | None:
    flow = pointers.flow_of(launch)
    if not TARGET.is_real_gpu:
        _require_virtual_values(launch)
    writes = guarded_run.must_write(launch)
    probed = guarded_run.on_copies(launch) if writes else launch
    if LOADED in flow.accessed and torch.cuda.get_allocator_backend() != "native":
        raise Unchecked("it loads pointers, and the allocator does not list its blocks")
    segments = torch.cuda.memory_snapshot() if LOADED in flow.accessed else []
    live = sorted(set(_live_allocations(launch, segments))) if segments else []
    try:
        strays = guarded_run.find_strays(probed, _extents(probed), writes, live)
    except Unchecked as reason:
        if not TARGET.is_real_gpu:
            _hopeless[launch.compiled.hash] = str(reason)
        raise
    for stray in strays:
        if LOADED in stray.access.origins and stray.address and _foreign_allocation(stray.address, segments):
            raise Unchecked("it reaches memory that torch did not allocate")
    if not strays:
        return None
    if all(stray.access.kind == "load" for stray in strays):
        # Reading on into the rest of a storage is as safe as reading the tensor, unless the values are used.
        probed_again = guarded_run.on_copies(launch) if writes else launch
        is_safe = launch.kind == "inductor" or (
            LOADED not in flow.accessed
            and not guarded_run.find_strays(probed_again, storage_extents(probed_again), writes)
        )
        if is_safe and _are_discarded(launch, strays):
            return None
    gravest = min(strays, key=lambda stray: stray.access.kind == "load" and _is_in_storage(probed, stray))
    return _fault(probed, gravest, live)


def _extents(launch: TritonLaunch) -> list[Extent]:
    """Inductor reaches a view's neighbours on purpose. So may a descriptor, or one element that serves as a pointer."""
    extents = storage_extents(launch)
    for at, (_, value) in enumerate(pointers.passed(launch) if launch.kind == "handwritten" else ()):
        if isinstance(value, torch.Tensor) and (span := span_of(value)) > 1:
            extents[at] = value.data_ptr(), span * value.element_size()
    return extents


def _is_in_storage(launch: TritonLaunch, stray: Stray) -> bool:
    storages, address = storage_extents(launch), stray.address
    extents = (storages[origin] for origin in stray.access.origins if origin != LOADED)
    return address is not None and any(0 <= address - start < size for start, size in extents)


def _require_virtual_values(launch: TritonLaunch) -> None:
    from irscope.capture.virtual import values

    flow = pointers.flow_of(launch)
    if launch.kind == "inductor" or not launch.has_values or (flow.deciding_reads and values.MISSING):
        raise Unchecked("it has no values on the virtual GPU")
    if LOADED in flow.accessed:
        raise Unchecked("the virtual GPU does not follow loaded pointers")
    if launch.compiled.hash in _hopeless:
        raise Unchecked(_hopeless[launch.compiled.hash])


def _are_discarded(launch: TritonLaunch, strays: list[Stray]) -> bool:
    """Inductor leaves out the masks of some loads whose stray lanes it never uses. Then no value there matters."""

    def outcome(fill: int) -> list[Any]:
        copied = guarded_run.on_copies(launch)
        guarded_run.find_strays(copied, _extents(copied), True, (), fill)
        return [_bytes(copied.tensors[path]) for path in sorted(pointers.written_paths(launch) or ())]

    with_zeros = outcome(0)
    if all(map(torch.equal, with_zeros, outcome(-1))):
        return True
    is_indirect = any(pointers.flow_of(launch).depends_on_data(stray.access) for stray in strays)
    if not is_indirect and not all(map(torch.equal, with_zeros, outcome(0))):
        raise Unchecked("its results vary, so irscope cannot tell whether it uses what a stray load gives")
    return False


def _bytes(tensor: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _foreign_allocation(address: int, segments: list[Any]) -> Extent | None:
    if not (extent := driver.allocation_at(address)):
        return None
    spans = ((segment["address"], segment["total_size"]) for segment in segments)
    return None if any(start < sum(extent) and extent[0] < start + size for start, size in spans) else extent


def _live_allocations(launch: TritonLaunch, segments: list[Any]) -> Iterator[Extent]:
    """Yield torch's, and any pinned memory or other library's among the addresses that the kernel is given."""
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] != "inactive":
                yield address, block["requested_size"]
            address += block["size"]
    flow, values = pointers.flow_of(launch), pointers.passed(launch)
    addresses = {value for _, value in values if isinstance(value, int)}
    for origin in set(flow.origins(*flow.deciding_reads)) - {LOADED}:
        table = values[origin][1]
        if isinstance(table, torch.Tensor) and table.dtype in (torch.int64, torch.uint64):
            addresses.update(table.flatten()[:MAX_TABLE].tolist())
    yield from filter(None, (_foreign_allocation(address, segments) for address in addresses if address >= 1 << 32))


def _fault(launch: TritonLaunch, stray: Stray, live: list[Extent]) -> Fault:
    access, address, values, extents = stray.access, stray.address, pointers.passed(launch), _extents(launch)
    named: list[tuple[str | None, Extent]] = [(values[at][0], extents[at]) for at in access.origins if at != LOADED]
    named += [(None, extent) for extent in live if LOADED in access.origins]

    def gap(extent: Extent) -> int:
        """Count the bytes past the end, or those before the start as a negative number."""
        assert address is not None
        offset = (address - extent[0] + WORD // 2) % WORD - WORD // 2
        return offset if offset < 0 else offset + access.element_bytes - extent[1]

    path, extent = named[0] if address is None else min(named, key=lambda pair: abs(gap(pair[1])))
    axes = 3 if launch.grid[2] > 1 else 2 if launch.grid[1] > 1 else 1
    facts: Facts = {
        "argument": path,
        **{f"program_{axis}": at for axis, at in zip("xyz"[:axes], stray.program)},
        "bytes_outside": None if address is None else gap(extent),
        "element_bytes": access.element_bytes,
        "tensor_bytes": extent[1],
        "is_in_storage": _is_in_storage(launch, stray),
    }
    return Fault("bounds", op=access.kind, ir_line=access.op.line, facts=facts)


CHECKER.add(Bounds())
