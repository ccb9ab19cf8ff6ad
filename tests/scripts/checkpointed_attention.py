"""Both graphs have a linear layer named `x`, and the checkpoint has a random op that torch wraps."""

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def block(query, weight, bias):
    mixed = functional.scaled_dot_product_attention(query, query, query, dropout_p=0.1)  # attention
    x = functional.linear(mixed, weight, bias)  # inner layer
    return x.sin()


@torch.compile
def model(query, weight, bias):
    x = functional.linear(checkpoint(block, query, weight, bias, use_reentrant=False), weight, bias)  # outer layer
    return x.cos()


model(*(torch.ones(shape, device="cuda", requires_grad=True) for shape in ((2, 2, 32, 64), (64, 64), (64,))))
