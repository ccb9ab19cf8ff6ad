"""Judges made-up results of kernels, and then runs a compiled step whose backward pass has a wrong lowering."""

import json
import math

import torch
from torch._inductor import config, lowering
from torch.fx.experimental.proxy_tensor import make_fx

from irscope.capture.debugging.reference_values import Reference

torch.manual_seed(0)
aten, prims = torch.ops.aten, torch.ops.prims


def wrong_elements(function, inputs, stored):
    reference, values = Reference(), iter(inputs)
    *nodes, output = make_fx(function)(*inputs).graph.nodes
    for node in nodes:
        reference.take(node, next(values)) if node.op == "placeholder" else reference.run(node)
    return reference.judge(output.args[0], stored).wrong


def fused(function, *inputs, spoil=lambda result: result):
    """Like a kernel, this computes in f32 and rounds once."""
    result = function(*(tensor.float() for tensor in inputs)).to(function(*inputs).dtype)
    return wrong_elements(function, inputs, spoil(result))


def changed(index, value):
    return lambda result: result.index_put(tuple(map(torch.tensor, index)), torch.tensor(value, dtype=result.dtype))


def norm(x):
    return (x - x.mean(-1, keepdim=True)) * (x.var(-1, keepdim=True) + 1e-5).rsqrt()


def pooled(x):
    return prims._low_memory_max_pool_with_offsets(x, [2, 2], [2, 2], [0, 0], [1, 1], False)[1]


x, y = torch.randn(2, 256, 256).bfloat16()
rows = (x * torch.logspace(-6, 6, 256)[:, None]).bfloat16()
tenths = torch.full((4, 20_000), 0.1)
edge, tie = torch.tensor([0.1, 0.5]), torch.tensor([[1.0, 1.0, 0.0]])
window = torch.tensor([[[[1.0, 1.0], [0.0, 0.0]]]])
mask = torch.full((256, 256), torch.finfo(torch.bfloat16).min).triu(1).bfloat16()
right = {
    "norm": fused(norm, x),
    "cancellation": fused(lambda x, y: x * y - (x * 1.01) * y, rows, y),
    "floor": fused(lambda x, y: (x * y * 7).floor() * y, x, y),
    "relu's mask": fused(lambda x, y: torch.where((x * y - 0.3).relu() <= 0, 0, y), x, y),
    "saturated argmax": fused(lambda x: (x * 9).sigmoid().argmax(-1), x),
    "overflow": fused(lambda x: (x * 30000 * 4) / 4 - x * 30000, x.half()),
    "sum in a row": wrong_elements(lambda x: x.sum(-1), [tenths], torch.from_numpy(tenths.numpy().cumsum(-1)[:, -1])),
    "side of a tie": wrong_elements(lambda x: x * 3 > 0.3, [edge], torch.tensor([True, True])),
    "other side of a tie": wrong_elements(lambda x: x * 3 > 0.3, [edge], torch.tensor([False, True])),
    "tied index": wrong_elements(lambda x: x.argmax(-1), [tie], torch.tensor([1])),
    "tied window": wrong_elements(pooled, [window], torch.ones(1, 1, 1, 1, dtype=torch.int8)),
    "index at the edge": fused(lambda x: x[(torch.arange(256) * 1.0).ceil().long()], x),
}
wrong = {
    "one element": fused(norm, x, spoil=changed((3, 5), 7.0)),
    "one small element": fused(lambda x: x * 2, rows.float(), spoil=changed((0, 5), 0.0)),
    "one beside a mask": fused(lambda x, mask: x + mask, x, mask, spoil=changed((5, 3), 50.0)),
    "one NaN": fused(norm, x, spoil=changed((3, 5), math.nan)),
    "one bool": wrong_elements(lambda x: x * 3 > 0.3, [edge], torch.tensor([True, False])),
    "one index": wrong_elements(lambda x: x.argmax(-1), [tie], torch.tensor([2])),
    "one window": wrong_elements(pooled, [window], torch.full((1, 1, 1, 1), 2, dtype=torch.int8)),
}
scaled = {
    "bf16 by 3%": fused(norm, x, spoil=lambda result: result * 0.97),
    "f32 by 0.01%": fused(norm, x.float(), spoil=lambda result: result * 1.0001),
}
print(json.dumps({"right": right, "wrong": wrong, "scaled": scaled}))

# Scalar code with no precompiled header builds fastest.
config.cpp.simdlen, config.cpp.vec_isa_ok, config.cpp_cache_precompile_headers = 1, False, False
lowering.lowerings[aten.cos.default] = lowering.lowerings[aten.sin.default]
negate = lowering.lowerings[aten.neg.default]


def negate_into_a_buffer(tensor):
    (result := negate(tensor)).realize()
    return result


lowering.lowerings[aten.neg.default] = negate_into_a_buffer


@torch.compile
def step(x, total):
    wave = x.sin()  # its gradient is wrong
    total.add_(wave.detach())
    # These two are to overwrite the product, and then stay in registers. Their variables still hold the product.
    first = -(total @ total.T)
    second = -(first * 2)
    return torch.nn.functional.dropout(wave * 3, 0.5), second.tanh() + first


inputs, total = x[:8].clone().requires_grad_(), torch.zeros(8, 256)
torch.manual_seed(1)
for _ in range(2):
    result, _ = step(inputs, total)
drawn = torch.rand(1).item()
torch.manual_seed(1)
torch.randint(-(2**63), 2**63 - 1, [2])  # each call has drawn one seed
assert drawn == torch.rand(1).item(), "the check has drawn random numbers"
assert torch.allclose(total, 2 * inputs.float().sin(), atol=0.02), "the check has mutated an input"
result.sum().backward()
print("not reached")
