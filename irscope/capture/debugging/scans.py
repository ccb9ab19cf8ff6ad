"""Looks for NaNs and infinities in tensors, on a GPU without waiting for it.

One small kernel does that, and raises a flag in the host's memory. A torch operator for each tensor and a copy to
read its result would cost the host more than the script's own launch.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from irscope.capture.debugging.checker import CHECKER
from irscope.capture.debugging.work import span_of
from irscope.capture.spool import guarded
from irscope.capture.target import TARGET

NAN, INF, MINUS_INF = "nan", "inf", "-inf"
Kinds = frozenset[str]
_TYPES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32", torch.float64: "fp64"}
_BLOCK_BYTES = 16 << 10
_MOST_APART = 6  # tensors of one type that get a launch each. More share one, through a table
_MOST_PROGRAMS = 512  # for each row of a table
_SPARSEST = 4  # a view that spans this many times its elements is copied first
_FLAGS = 1024  # that are pinned at a time
_idle: dict[int, list[Scan]] = defaultdict(list)
_pinned: list[Any] = []


def plain(tensor: Any) -> Any:
    """Give the same numbers in a type that every reduction takes."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor.to(torch.bfloat16) if tensor.element_size() == 1 else tensor


def kinds_in(tensor: Any) -> Kinds:
    """This waits for the GPU. A NaN hides any infinity beside it."""
    return frozenset(str(end) for end in torch.stack(torch.aminmax(plain(tensor))).tolist() if not math.isfinite(end))


def worst(kinds: Kinds) -> str:
    return next(kind for kind in (NAN, INF, MINUS_INF) if kind in kinds)


class Scan:
    """It covers some tensors of one device. Its flag may also be raised by what lies between a view's rows."""

    def __init__(self, flag: ctypes.c_int32, device: int = -1) -> None:
        self.flag, self.device = flag, device
        self.event: Any = None if device < 0 else torch.cuda.Event()

    def is_done(self) -> bool:
        return self.event is None or torch._C._CudaEventBase.query(self.event)

    def finish(self) -> bool:
        """Wait for it, and say whether all was finite. The next scan may then take its place."""
        if self.event is not None and not self.is_done():
            with CHECKER.unseen():
                self.event.synchronize()
        is_finite, self.flag.value = not self.flag.value, 0
        if self.event is not None:
            _idle[self.device].append(self)
        return is_finite


def are_finite(scans: Sequence[Scan]) -> bool:
    return sum(map(Scan.finish, scans)) == len(scans)


def start(tensors: Sequence[Any]) -> list[Scan]:
    """Queue the scans behind the work that is on each device's current stream."""
    device = tensors[0].get_device()
    if not (TARGET.is_real_gpu and _has_kernel(device)):
        with CHECKER.unseen():
            return [Scan(ctypes.c_int32(any(map(kinds_in, tensors))))]
    if device == torch._C._cuda_getDevice() and all(tensor.get_device() == device for tensor in tensors[1:]):
        return [_start_on(device, tensors)]
    scans = []
    for device in {tensor.get_device() for tensor in tensors}:
        with torch.cuda.device(device):
            scans.append(_start_on(device, [tensor for tensor in tensors if tensor.get_device() == device]))
    return scans


def _start_on(device: int, tensors: Sequence[Any]) -> Scan:
    scan, stream = (_idle[device] or _more_scans(device)).pop(), torch._C._cuda_getCurrentRawStream(device)
    stretches: dict[Any, list[tuple[int, int, int]]] = defaultdict(list)
    copies = []  # which must outlive the launch
    for tensor in tensors:
        elements = span_of(tensor)
        if tensor.dtype not in _TYPES or elements > _SPARSEST * tensor.numel():
            with CHECKER.unseen():
                copies.append(tensor := plain(tensor).contiguous())
            elements = tensor.numel()
        first = (address := tensor.data_ptr()) % 16 // tensor.itemsize
        stretches[tensor.dtype].append((address & -16, first, first + elements))
    with CHECKER.own_launch():
        for dtype, rows in stretches.items():
            kernel, block = _kernel(dtype, device), _BLOCK_BYTES // dtype.itemsize
            launches = [(-(-row[2] // block), 1, row) for row in rows]
            if len(rows) > _MOST_APART:
                with CHECKER.unseen():
                    copies.append(torch.tensor(rows, dtype=torch.int64, device="cpu").cuda(non_blocking=True))
                launches = [(min(max(launches)[0], _MOST_PROGRAMS), len(rows), (copies[-1].data_ptr(), 0, 0))]
            for programs, listed, row in launches:
                head = programs, listed, 1, stream, kernel.function, kernel.packed_metadata, None, None, None
                kernel.run(*head, *row, ctypes.addressof(scan.flag), None, block)
    torch._C._CudaEventBase.record(scan.event, _stream(device, stream))
    return scan


@functools.cache
def _has_kernel(device: int) -> bool:
    """Triton needs a C compiler. Without the kernel, the host waits for each result."""
    with guarded("compiling its scan for NaNs, so that check is slower"), torch.cuda.device(device):
        return _kernel(torch.float32, device) is not None
    return False


@functools.cache
def _kernel(dtype: Any, device: int) -> Any:
    with CHECKER.unseen():
        from irscope.capture.debugging.scan_kernel import compile_scan  # which imports Triton

        kernel = compile_scan(_TYPES[dtype], _BLOCK_BYTES // dtype.itemsize)
        kernel._init_handles()
    return kernel


@functools.cache
def _stream(device: int, handle: int) -> Any:
    return torch.cuda.current_stream(device)


def _more_scans(device: int) -> list[Scan]:
    with CHECKER.unseen():
        _pinned.append(flags := torch.zeros(_FLAGS, dtype=torch.int32, device="cpu", pin_memory=True))
    _idle[device] += [Scan(ctypes.c_int32.from_address(flags.data_ptr() + 4 * at), device) for at in range(_FLAGS)]
    return _idle[device]
