"""Holds the kernel of `scans`. It is apart, so that Triton is imported only once the script has used the GPU."""

from typing import Any

import triton
import triton.language as tl


def irscope_scan(
    address: tl.tensor, first: tl.tensor, end: tl.tensor, flag: tl.tensor, TYPE: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Raise the flag unless the elements from `first` to `end` are finite. `address` is aligned to 16 bytes.

    If the grid has several rows, `address` is that of a table, which has these three for each.
    """
    if tl.num_programs(1) > 1:
        row = address.to(tl.pointer_type(tl.int64)) + 3 * tl.program_id(1)
        address, first, end = tl.load(row), tl.load(row + 1), tl.load(row + 2)
    lanes = tl.arange(0, BLOCK)
    for tile in range(tl.program_id(0), tl.cdiv(end, BLOCK).to(tl.int32), tl.num_programs(0)):
        start = tl.cast(tile, tl.int64) * BLOCK
        pointers = tl.multiple_of(address.to(tl.pointer_type(TYPE)), 16) + start + lanes
        if (start >= first) & (start + BLOCK <= end):  # with no mask, the loads are vectors
            values = tl.load(pointers)
        else:
            values = tl.load(pointers, (start + lanes >= first) & (start + lanes < end), 0.0)
        if tl.sum(values - values) != 0:
            tl.store(flag.to(tl.pointer_type(tl.int32)), 1)


def compile_scan(element: str, block: int, target: Any = None) -> Any:
    """Addresses are integers, so that the launcher does not ask the driver about each."""
    signature = dict.fromkeys(("address", "first", "end", "flag"), "i64") | {"TYPE": "constexpr", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(
        triton.JITFunction(irscope_scan), signature, {"TYPE": tl.dtype(element), "BLOCK": block}
    )
    return triton.compile(source, target, {"num_warps": 8})
