"""Hand-written kernels against torch, on whichever device the first argument names. Prints a line for each case."""

import sys

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.libdevice import erf

DEVICE = sys.argv[1]
torch.manual_seed(0)


@triton.jit
def bf16_math(x_ptr, y_ptr, out_ptr, bits_ptr, sum_ptr):
    i = tl.arange(0, 256)
    x, y = tl.load(x_ptr + i), tl.load(y_ptr + i, mask=i < 200, other=1.5)
    tl.store(out_ptr + i, tl.where(x > y, x * y + x, (x.to(tl.float32) / 3).to(tl.bfloat16)))
    tl.store(bits_ptr + i, x.to(tl.int16, bitcast=True))
    tl.atomic_add(sum_ptr + i, x)


@triton.jit
def bf16_dot(a_ptr, out_ptr):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    a = tl.load(a_ptr + tile)
    tl.store(out_ptr + tile, tl.dot(a, a))


@triton.jit
def special(x_ptr, out_ptr):
    i = tl.arange(0, 256)
    x = tl.load(x_ptr + i)
    tl.store(out_ptr + i, libdevice.tanh(x) + erf(x) + libdevice.pow(x * x, 1.5) + libdevice.rsqrt(1 + x * x))


@triton.jit
def scalars(out_ptr, single, double: tl.float64, CONSTANT: tl.constexpr):
    tl.store(out_ptr, single.to(tl.float64))
    tl.store(out_ptr + 1, double * CONSTANT)


@triton.jit
def counted(out_ptr, count):
    for i in range(count):
        tl.store(out_ptr + i.to(tl.int64), (i - 3) // 2)


@triton.jit
def increment(x_ptr, out_ptr):
    tl.store(out_ptr, tl.load(x_ptr) + 1)


def same(name, actual, expected, tolerance=0.0):
    torch.testing.assert_close(actual.cpu(), expected, rtol=tolerance, atol=tolerance)
    print(name, "correct")


x, y = torch.randn(2, 256).bfloat16()
out, bits, total = (
    torch.empty_like(x).to(DEVICE),
    torch.empty(256, dtype=torch.int16, device=DEVICE),
    y.clone().to(DEVICE),
)
bf16_math[(1,)](x.to(DEVICE), y.to(DEVICE), out, bits, total, enable_fp_fusion=False)
padded = torch.where(torch.arange(256) < 200, y, 1.5)
same("bf16 arithmetic", out, torch.where(x > padded, x * padded + x, (x.float() / 3).bfloat16()))
same("bf16 bitcast", bits, x.view(torch.int16))
same("bf16 atomic", total, x + y)
out = torch.empty(256, device=DEVICE)
bf16_dot[(1,)](x.to(DEVICE), out)
same("bf16 dot", out.view(16, 16), x.view(16, 16).float() @ x.view(16, 16).float(), 1e-5)
x = x.float()
special[(1,)](x.to(DEVICE), out)
same("libdevice", out, x.tanh() + x.erf() + (x * x) ** 1.5 + (1 + x * x).rsqrt(), 1e-5)
out = torch.empty(2, dtype=torch.float64, device=DEVICE)
scalars[(1,)](out, 0.1, 0.1, CONSTANT=0.5)
same("float arguments", out, torch.tensor([torch.tensor(0.1).item(), 0.05], dtype=torch.float64))
counted[(1,)](out := torch.empty(4, dtype=torch.int32, device=DEVICE), 4)
same("loop counter", out, torch.tensor([-1, -1, 0, 0], dtype=torch.int32))  # a GPU divides towards zero
counter, result = torch.zeros(2, 1, device=DEVICE)
for _ in range(3):
    increment[(1,)](counter, counter)
    for _ in range(1000):
        increment[(1,)](counter, result)
same("benchmark loop", result, torch.tensor([4.0]))
