"""Compares four implementations of layer norm plus residual, forward and backward, over four shapes."""

import argparse

import layer_norm_cuda
import torch
from cuda_build import Unavailable, skip
from layer_norm_op import compiled, eager, fused

import irscope

IMPLEMENTATIONS = {"eager": eager, "torch.compile": compiled, "triton": fused}
SHAPES = [
    (8192, 1024, torch.bfloat16),
    (2048, 4096, torch.bfloat16),
    (4096, 1001, torch.float32),  # rows that start at odd addresses
    (131072, 32, torch.bfloat16),  # one row is too little work for a program
]
SMALL_SHAPES = [(8, 64, torch.float32), (6, 33, torch.float32)]
TOLERANCES = {torch.bfloat16: {"rtol": 2e-2, "atol": 2e-2}, torch.float32: {"rtol": 1e-4, "atol": 1e-4}}


def make_inputs(rows, width, dtype):
    x, residual, dy = (torch.randn(rows, width, device="cuda") for _ in range(3))
    weight, bias = 0.5 + torch.rand(width, device="cuda"), 0.1 * torch.randn(width, device="cuda")
    return [one.to(dtype).requires_grad_() for one in (x, residual, weight, bias)], dy.to(dtype)


def step(implementation, inputs, dy):
    y = implementation(*inputs)
    return y, *torch.autograd.grad(y, inputs, dy)


def comparable(results):
    """The parameters' gradients are sums over rows. Scaled to the size of the rest, one tolerance fits all."""
    with irscope.paused():
        y, dx, _, dweight, dbias = (one.detach().double() for one in results)
        return y, dx, dweight / len(y) ** 0.5, dbias / len(y) ** 0.5


def compare(rows, width, dtype, repeats):
    with irscope.paused():
        inputs, dy = make_inputs(rows, width, dtype)
        expected = comparable(step(eager, [one.detach().double().requires_grad_() for one in inputs], dy.double()))
    for name, implementation in IMPLEMENTATIONS.items():
        with irscope.paused():
            step(implementation, inputs, dy)  # compiles and tunes
        for repeat in range(1, repeats + 1):
            with irscope.region(name, rows=rows, width=width, dtype=str(dtype).removeprefix("torch.")):
                results = step(implementation, inputs, dy)
                if repeat == repeats:
                    irscope.check_close(comparable(results), expected, **TOLERANCES[dtype])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny shapes, for the virtual GPU")
    small = parser.parse_args().small

    try:
        layer_norm_cuda.library()
        IMPLEMENTATIONS["cuda c++"] = layer_norm_cuda.cuda_cpp
    except Unavailable as reason:
        skip("cuda c++", reason)
    torch.manual_seed(0)
    for shape in SMALL_SHAPES if small else SHAPES:
        compare(*shape, repeats=2 if small else 20)
    print("layer_norm: correct")
