"""Runs the kernel of the NaN check in Triton's interpreter, on views that have a bad value inside or just outside."""

import random

import numpy as np
import triton
import triton.language as tl

from irscope.capture.debugging.scan_kernel import irscope_scan


def wide(number):
    """The interpreter would make a small number 32 bits wide."""
    return tl.tensor(triton.runtime.interpreter.TensorHandle(np.array([number], np.int64), tl.int64), tl.int64)


random.seed(0)
for _ in range(60):
    dtype, element = random.choice([(np.float16, tl.float16), (np.float32, tl.float32), (np.float64, tl.float64)])
    values, flag = np.full((2, 64), np.finfo(dtype).max, dtype), np.zeros(1, np.int32)
    first = random.randrange(1, 8)
    end = random.randrange(first + 1, 63)
    bad = random.choice([first - 1, first, (first + end) // 2, end - 1, end])
    values[1, bad] = random.choice([np.nan, np.inf, -np.inf])
    table = np.array([(values[0].ctypes.data, 0, 64), (values[1].ctypes.data, first, end)], np.int64)
    grid, row = random.choice([((-(-end // 16), 1), table[1]), ((2, 2), (table.ctypes.data, 0, 0))])
    triton.jit(irscope_scan)[grid](*map(wide, (*row, flag.ctypes.data)), element, 16)
    assert flag[0] == (first <= bad < end), (dtype, first, end, bad)
