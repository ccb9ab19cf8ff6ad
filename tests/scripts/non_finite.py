"""Makes NaNs and infinities in many ways, harmless and not, and prints what `irscope debug` reports of each.

A report ends the process, so this script takes the reports of all cases but the last itself.
"""

import dataclasses
import json
import math

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import irscope
from irscope.capture.debugging import scans
from irscope.capture.debugging.checker import CHECKER

CASES = []
case = CASES.append


def gpu(*numbers, **options):
    return torch.tensor(numbers, device="cuda", **options)


def unwritten(count):
    """In deterministic mode, `torch.empty` holds the NaNs that an earlier tensor might have left."""
    torch.use_deterministic_algorithms(True)
    tensor = torch.empty(count, device="cuda")
    torch.use_deterministic_algorithms(False)
    return tensor


def train(loss_of, optimizer=torch.optim.SGD, start=(1.0, 4.0), **options):
    weight = gpu(*start, requires_grad=True)
    stepper = optimizer([weight], lr=0.1, **options)
    loss_of(weight).sum().backward()
    stepper.step()
    irscope.step()
    stepper.param_groups.clear()  # or a later case would be blamed for this weight


def train_scaled(loss_of):
    weight = gpu(1.0, 4.0, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], 0.1), torch.amp.GradScaler()
    scaler.scale(loss_of(weight.half()).float().sum()).backward()
    assert not math.isfinite(weight.grad.sum().item())
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_([weight], 1.0).item()
    scaler.step(optimizer)
    scaler.update()


@triton.jit
def root(x, y, n, floor, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    value = tl.sqrt(tl.load(x + at, at < n, other=-1.0) + floor)
    tl.store(y + at, tl.where(at == 3, -float("inf"), value), at < n)


@triton.jit
def shifted_root(x, y, start, end, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    inside = (at >= start) & (at < end)
    tl.store(y + at, tl.sqrt(tl.load(x + at, inside, other=1.0)), inside)


@torch.library.custom_op("scripts::root", mutates_args=())
def custom_root(x: torch.Tensor) -> torch.Tensor:
    root[(1,)](x, y := torch.empty_like(x), len(x), 0.0, 8)
    return y


@case
def division():
    (gpu(1.0, 0.0, 2.0) / gpu(1.0, 0.0, 4.0) + 1).sum().item()


@case
def overflow_then_nan():
    grown = gpu(1.0, 100.0).exp()
    (grown / grown.sum()).cpu()


@case
def cast():
    str(gpu(1.0, 70000.0).half())


@case
def in_place_then_overwritten():
    values = gpu(4.0, -1.0)
    copy = values.sqrt_() * 2
    values.zero_()
    copy.tolist()


@case
def beside_a_discarded_one():
    values = gpu(-1.0, 4.0)
    torch.where(values > 0, values.sqrt(), values.log()).cpu()


@case
def backward():
    train(lambda weight: (weight - 1).sqrt())


@case
def loss():
    train(lambda weight: (weight - 1).log())


@case
def foreach_optimizer():
    train(lambda weight: weight[0], torch.optim.Adam, eps=0.0, foreach=True)


@case
def fused_optimizer():
    train(lambda weight: weight[0], torch.optim.Adam, eps=0.0, fused=True)


@case
def fully_masked_row():
    scores = torch.ones(2, 2, device="cuda").masked_fill(gpu([False, True], [True, True]), -math.inf)
    scores.softmax(-1).cpu()


@case
def masked_target():
    train(lambda weight: F.cross_entropy((weight + gpu(0.0, -math.inf))[None], gpu(1)))


@case
def host_data():
    train(lambda weight: weight * torch.tensor([1.0, math.nan]).cuda())


@case
def host_list():
    (gpu(1.0, math.nan) * 2).cpu()


@case
def chosen_token():
    gpu(-1.0, 1.0).log().argmax()


@case
def inference():
    with torch.inference_mode():
        F.layer_norm(gpu(1.0, 1.0), (2,), eps=0.0).sum().item()


@case
def forward_overflow_under_scaler():
    train_scaled(lambda weight: weight * 30000)


@case
def division_by_zero_under_scaler():
    train_scaled(lambda weight: (weight.float() - 1).sqrt())


@case
def kernel_in_place():
    values = gpu(4.0, 9.0, 0.25)
    root[(1,)](values, values, 3, -0.5, 8)
    values.cpu()


@case
def kernel_in_a_custom_operator():
    custom_root(gpu(4.0, -9.0)).cpu()


@case
def operands_overwritten_later():
    values, chosen = gpu(4.0, -1.0), gpu(True, True)
    result = torch.where(chosen, values.log(), gpu(-4.0, -4.0).sqrt())
    values.fill_(1)
    chosen.fill_(False)
    result.cpu()


@case
def kernel_whose_buffers_are_reused():
    values, roots = gpu(4.0, -9.0), gpu(0.0, 0.0)
    root[(1,)](values, roots, 2, 0.0, 8)
    result = roots * 2
    root[(1,)](gpu(1.0, 1.0), values, 2, 0.0, 8)
    root[(1,)](values, roots, 2, 0.0, 8)
    result.cpu()


@case
def resized_output():
    torch.log(gpu(1.0, -2.0), out=gpu()).cpu()


@case
def kernel_skips_an_element():
    root[(1,)](gpu(1.0, 4.0), roots := unwritten(2), 1, 0.0, 8)
    train(lambda weight: weight * roots)


@case
def unwritten_factor():
    factors = unwritten(2)
    factors[:1] = 1
    train(lambda weight: weight * factors)


@case
def unwritten_total():
    total = unwritten(2)
    total.add_(1)
    train(lambda weight: weight * total)


@case
def kernel_beside_unwritten_memory():
    values, roots = unwritten(8), unwritten(8)
    values[5:7] = gpu(4.0, -9.0)
    shifted_root[(1,)](values, roots, 5, 7, 8)
    roots.cpu()


@case
def in_place_once_written_in_parts():
    values = unwritten(2)
    values[:1], values[1:] = 1, -1
    values.log_().cpu()


@case
def product_onto_unwritten_memory():
    column = gpu(1e30, 1.0)[:, None]
    torch.addmm(unwritten(2), column, column.T, beta=0).cpu()


@case
def buffer_that_was_cleaned_in_parts():
    values = gpu(-1.0, -1.0).sqrt()
    values[:1], values[1:] = 1, -2
    values[1:].log_()
    values.cpu()


@case
def replayed_graph():
    value = gpu(1.0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logarithm = value.log()
    value.fill_(-1)
    graph.replay()
    logarithm.item()


@case
def healthy_masks():
    allowed = gpu(1.0, 0.0)
    for mask in (allowed.log(), torch.where(allowed > 0, 0.0, -math.inf), gpu(0.0, -3e38) * 2):
        train(lambda weight, mask=mask: (weight + mask).softmax(-1).square())
        mask.cpu()
    best = torch.full((), math.inf, device="cuda")
    (-best).item()
    torch.tensor(math.nan, device="cuda").item()


@case
def healthy_attention():
    query = torch.ones(1, 1, 2, 8, device="cuda", requires_grad=True)
    mask = gpu([True, False], [False, False])
    F.scaled_dot_product_attention(query, query, query, mask).sum().backward()


@case
def healthy_cleaning():
    values = gpu(-1.0, 4.0)
    torch.where(values > 0, values.sqrt(), 0).cpu()
    values.log().nan_to_num().cpu()
    values.sqrt()[1:].cpu()
    values.sqrt().nansum().item()
    torch.tensor([1.0, math.nan]).cuda().nan_to_num_().cpu()
    weight = gpu(0.0, 4.0, requires_grad=True)
    weight.sqrt().sum().backward()
    weight.grad.nan_to_num_()


@case
def healthy_unwritten():
    buffer = unwritten(64)
    root[(1,)](gpu(1.0, 4.0, 9.0, 16.0, 25.0), buffer, 5, 0.0, 8)
    assert buffer.cpu()[3] == -math.inf
    assert buffer.cpu()[5].isnan(), "the check has changed the script's memory"
    train(lambda weight: weight * buffer[:2])
    (buffer * 2).cpu()
    buffer.argmax()


@case
def healthy_captured_backward():
    weight = gpu(1.0, 4.0, requires_grad=True)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        weight.sqrt().sum().backward()
    graph.replay()


@case
def healthy_large_sum():
    (gpu(3e38, 3e38) * 1).cpu()


@case
def healthy_scaler():
    train_scaled(lambda weight: weight * 100)


def reports():
    found = {}
    for make in CASES:

        def note(fault, work=None, name=make.__name__):
            found[name] = found[name] or {**dataclasses.asdict(fault), "operator": getattr(work, "name", None)}

        found[make.__name__], CHECKER.report = None, note
        make()
        irscope.step()
    del CHECKER.report
    return found


def misjudged_scans():
    """Each view has a bad value at its ends, in its middle, or just outside."""
    length, misjudged = 100_003, []
    places = {2: math.nan, 3: math.inf, length // 2: math.nan, length + 2: -math.inf, length + 3: math.nan}
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.float8_e5m2):
        for at, value in places.items():
            whole = torch.full((length + 8,), 50000.0, device="cuda")
            whole[at] = value
            view = whole.to(dtype)[3 : length + 3]
            for tensors in ([view], [view[1:2]] * 20 + [view, view[5:9000]]):
                if scans.start(tensors)[0].finish() == (3 <= at < length + 3):
                    misjudged.append(f"{dtype} at {at} of {len(tensors)}")
    return misjudged


at_once = reports()
scans.Scan.is_done = lambda scan: False  # as on a GPU that is behind the host
behind = reports()
with CHECKER.resting():
    print(json.dumps({"at once": at_once, "behind": behind, "misjudged": misjudged_scans()}))


class Gate(torch.nn.Module):
    def forward(self, x):
        return x.sqrt()  # whose gradient at 0 is infinite


model = torch.nn.Sequential(torch.nn.Identity(), Gate())
train(lambda weight: model(weight - 1))
print("went on")
