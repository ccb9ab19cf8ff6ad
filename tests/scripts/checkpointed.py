"""Dynamo names a node after its variable, so each of the three graphs here has an `x`."""

# ruff: noqa: RET504

import torch
from torch.utils.checkpoint import checkpoint


def first(x, weight):
    x = x @ weight  # first matmul
    x = x.sin()  # first function
    return x


def second(x, weight):
    x = x.tanh()  # second function
    x = x @ weight  # second matmul
    return x


@torch.compile
def model(x, weight):
    x = x.cos()  # outer function
    x = x @ weight  # outer matmul
    x = checkpoint(first, x, weight, use_reentrant=False)
    x = x @ weight  # middle matmul
    return checkpoint(second, x, weight, use_reentrant=False)


model(torch.ones(32, 64, device="cuda"), torch.ones(64, 64, device="cuda", requires_grad=True))
