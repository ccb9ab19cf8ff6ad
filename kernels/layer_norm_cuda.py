"""`layer_norm(x + residual)` by the kernels of layer_norm_cuda.cu, for dense float32 or bfloat16 matrices."""

import functools

import torch
from cuda_build import build, entry
from layer_norm_op import BACKWARD_PROGRAMS


@functools.cache
def library():
    """Raises `Unavailable` where it cannot be built or run."""
    return build("layer_norm_cuda.cu")


class AddLayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, bias, eps):
        rows, width = x.shape
        y, (mean, scale) = torch.empty_like(x), x.new_empty(2, rows, dtype=torch.float32)
        is_bfloat16 = x.dtype == torch.bfloat16
        entry(library().run_forward, x, residual, weight, bias, y, mean, scale, rows, width, eps, is_bfloat16)()
        ctx.save_for_backward(x, residual, weight, mean, scale)
        return y

    @staticmethod
    def backward(ctx, dy):
        saved = ctx.saved_tensors
        rows, width = dy.shape
        blocks = min(rows, BACKWARD_PROGRAMS)
        dx, partial = dy.new_empty(rows, width), dy.new_empty(blocks, 2, width, dtype=torch.float32)
        is_bfloat16 = dy.dtype == torch.bfloat16
        dy = dy.contiguous()
        entry(library().run_backward, dy, *saved, dx, partial, blocks, rows, width, is_bfloat16)()
        dweight, dbias = partial.sum(0).to(dy.dtype)
        return dx, dx, dweight, dbias, None


def cuda_cpp(x, residual, weight, bias, eps=1e-5):
    tensors = (x, residual, weight, bias)
    if x.dtype not in (torch.float32, torch.bfloat16) or any(one.dtype != x.dtype for one in tensors):
        raise TypeError("the tensors must all be float32, or all bfloat16")
    if not (x.dim() == 2 and x.shape == residual.shape and weight.shape == bias.shape == x.shape[1:]):
        raise ValueError("x and residual must be matrices of one shape, and weight and bias as long as a row")
    return AddLayerNorm.apply(*(one.contiguous() for one in tensors), float(eps))
