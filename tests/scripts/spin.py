"""One kernel whose duration is set by a constant, so a launch's time shows which binary it was."""

import torch
import triton
import triton.language as tl

SHORT, LONG = 25, 4000


@triton.jit
def spin(x_ptr, ROUNDS: tl.constexpr):
    offsets = tl.arange(0, 128)
    x = tl.load(x_ptr + offsets)
    for _ in range(ROUNDS):
        x = tl.sqrt(x * x + 1.0) * 0.5
    tl.store(x_ptr + offsets, x)


def buffer():
    return torch.ones(128, device="cuda")


def alternate(x, times):
    for _ in range(times):
        spin[(1,)](x, SHORT)  # short
        spin[(1,)](x, LONG)  # long
