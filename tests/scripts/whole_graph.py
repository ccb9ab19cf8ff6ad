"""A compiled product overflows at step 3, where the script drops it, and again at step 6, where it is read."""

import torch
from torch._inductor import config, lowering

import irscope
from irscope.capture.debugging.checker import CHECKER, Check

# Scalar code with no precompiled header builds fastest.
config.cpp.simdlen, config.cpp.vec_isa_ok, config.cpp_cache_precompile_headers = 1, False, False
pad = torch.ops.aten.constant_pad_nd.default
lowering.lowerings[pad] = lowering.fallback_handler(pad)  # on a CPU, only a library's calls are checked
torch._dynamo.config.error_on_recompile = True
products = []


class Products(Check):
    name, kinds = "nan", ()

    def before_operator(self, call):
        if call.name == "aten::mm":
            products.append(CHECKER.step)


@torch.compile
def product(x, calls):
    calls.add_(1)
    kept = x * (torch.rand(64, 64) < 0.5)
    return kept @ kept.T, pad(x[0], [0, 1], -torch.inf)


CHECKER.add(Products())
torch.manual_seed(0)
calls = torch.zeros(1)
for step in range(8):
    x = torch.full((64, 64), 1e30 if step in (3, 6) else 1.0)
    result, mask = product(x, calls)
    if step == 6:
        drawn = torch.rand(1).item()
        torch.manual_seed(0)
        torch.randint(-(2**63), 2**63 - 1, [7])  # each call has drawn one seed
        print(products, calls.item(), drawn == torch.rand(1).item(), flush=True)
    mask.min().item()  # a mask is no fault
    if step != 3:
        result.sum().item()
    irscope.step()
