"""Runs the kernel of the NaN check in Triton's interpreter, on views that have a bad value inside or just outside."""

import ctypes
import random

import numpy as np
import triton
import triton.language as tl

from irscope.capture.debugging.scan_kernel import irscope_scan

random.seed(0)
for _ in range(60):
    dtype, element = random.choice([(np.float16, tl.float16), (np.float32, tl.float32), (np.float64, tl.float64)])
    values = np.full(64, np.finfo(dtype).max, dtype)
    first = random.randrange(1, 8)
    end = random.randrange(first + 1, 63)
    bad = random.choice([first - 1, first, (first + end) // 2, end - 1, end])
    values[bad], flag = random.choice([np.nan, np.inf, -np.inf]), ctypes.c_int32()
    triton.jit(irscope_scan)[(-(-end // 16),)](values.ctypes.data, first, end, ctypes.addressof(flag), element, 16)
    assert flag.value == (first <= bad < end), (dtype, first, end, bad)
