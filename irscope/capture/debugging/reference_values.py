"""Runs a kernel's FX nodes as a reference, and says whether rounding can explain what the kernel stored.

Each node runs four times: in f64, as eager would, and twice with noise of the size of its own rounding. Eager's error
is the yardstick, and the noisy runs keep it from being zero by luck. Near a tie they take one side each.
"""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from irscope.capture.debugging.reference_plan import (
    FLEX_ATTENTION,
    FUSED_PATTERNS,
    NotComparable,
    call_of,
    is_view,
    operator_name,
)
from irscope.capture.debugging.work import free_bytes

TOO_LARGE = "its reference does not fit in memory"
BYTES_PER_ELEMENT = 48  # the four runs of a node, and their temporaries
CHUNK = 1 << 24
# Sums in another order and approximate functions are right, so f32 and f64 get this many roundings for each node.
WIDE_ROUNDINGS = 64
LONGEST_DRIFT = 4096  # roundings
ATOMIC_ROUNDINGS = 16  # an atomic add rounds each partial sum to 16 bits
TF32_ROUNDING = 2.0**-10
# One element is wrong beyond FAR times its own yardstick plus LARGEST times the tensor's largest. That second part is
# at most LUCKY times its own, so that a mask of -1e38 hides nothing.
FAR, LARGEST, LUCKY = 8, 4, 2000
# A tensor of at least MANY elements is also wrong if this share of them is beyond NEAR times their yardsticks.
NEAR, WIDESPREAD, MANY = 3, 0.3, 32

_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward", *FLEX_ATTENTION}
_THRESHOLDS = {"lt", "le", "gt", "ge", "relu", "clamp_min", "clamp_max", "maximum", "minimum", "sign", "sgn", "signbit"}
_STAIRS = {"floor", "ceil", "round", "trunc", "frac", "remainder", "fmod", "floor_divide", "frexp"}
_SUMS = {"sum", "mean", "prod"}
_CASTS = {"convert_element_type", "_to_copy"}
_EXACT = {"clone", "copy", "copy_", "cat", "where", "neg", "abs", "amax", "amin", "max", "min", "argmax", "argmin"}
_EXACT |= {"sort", "constant_pad_nd", "slice_scatter", "select_scatter", "embedding", "gather", "index", "getitem"}
_EXACT |= {"_low_memory_max_pool_with_offsets", "inductor_force_stride_order", *_THRESHOLDS, "eq", "ne"}
_INDEX_LISTS = {"index", "_unsafe_index", "index_put", "index_put_", "_unsafe_index_put", "_unsafe_index_put_"}


class Runs(NamedTuple):
    truth: Any
    eager: Any
    up: Any
    down: Any


@dataclass(frozen=True)
class Judgement:
    """The errors are norms relative to that of the f64 result, or for integers the share of elements that differ."""

    elements: int
    wrong: int
    error: float
    eager_error: float
    difference: float  # from eager's result
    unequal: int  # elements that differ from eager's
    worst: int  # the flat index of the element that is furthest beyond its tolerance
    undecided: int = 0  # elements for which the reference has no number


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def rounding_of(dtype: torch.dtype) -> float:
    return float(torch.finfo(dtype).eps) / 2 * (WIDE_ROUNDINGS if dtype.itemsize >= 4 else 1)


def require_room(elements: int, device: torch.device) -> None:
    if elements < CHUNK:
        return
    room = free_bytes(device) if device.type == "cuda" else os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if elements * BYTES_PER_ELEMENT > room:
        raise NotComparable(TOO_LARGE)


class Reference:
    def __init__(self) -> None:
        self.values: dict[Node, Runs] = {}
        self._generators: dict[torch.device, torch.Generator] = {}  # our own, so the script's state stays as it is

    def take(self, node: Node, value: Any, unrounded: bool = False) -> None:
        if not is_float(value):
            self.values[node] = Runs(value, value, value, value)
            return
        require_room(value.numel(), value.device)
        single = value.to(_noisy_dtype(value.dtype))
        up, down = (self._shaken(single, 2 * rounding_of(value.dtype)) if unrounded else single for _ in range(2))
        self.values[node] = Runs(value.double(), value, up, down)

    def run(self, node: Node) -> None:
        name, is_pointwise = operator_name(node), torch.Tag.pointwise in getattr(node.target, "tags", ())
        calls = [self._arguments(node, run) for run in range(4)]
        truth, eager, up, down = (args for args, _ in calls)
        if name in FLEX_ATTENTION:  # whose reference has every score in memory
            require_room(truth[0].shape[:-1].numel() * truth[1].shape[-2] * 2, truth[0].device)
        elif not is_view(node) and (tensors := [value for value in eager if isinstance(value, torch.Tensor)]):
            shapes = [tensor.shape for tensor in tensors]
            shapes = [torch.broadcast_shapes(*shapes)] if is_pointwise else shapes
            require_room(max(shape.numel() for shape in shapes), tensors[0].device)
        if node.target is torch.ops.aten.view.dtype:  # bits mean something only in their own type
            bits = [node.target(args[0].to(eager[0].dtype), eager[1]) for args in (truth, eager, up, down)]
            dtypes = (torch.float64, eager[1], _noisy_dtype(eager[1]), _noisy_dtype(eager[1]))
            self.values[node] = Runs(*(run.to(to) if is_float(run) else run for run, to in zip(bits, dtypes)))
            return
        operands = Runs(truth[0], eager[0], up[0], down[0]) if truth else None
        is_exact = (name in _EXACT and call_of(node)[0] is node.target) or is_view(node)
        if operands and is_float(operands.truth) and _is_stair(node):
            margin = _margin(operands)
            up[0], down[0] = (operands.truth + margin).to(up[0].dtype), (operands.truth - margin).to(up[0].dtype)
        elif operands and is_float(operands.truth) and name in _THRESHOLDS:
            other, margin, is_near = _nearness(truth, eager, up, down)
            for args, sign in ((up, 1), (down, -1)):
                edge = args[1] if len(args) > 1 else other
                args[0] = torch.where(is_near, edge + sign * margin, args[0]).to(args[0].dtype)
        elif not is_exact and not is_pointwise and name not in _CASTS:
            for args in (up, down):
                args[:] = [
                    self._shaken(value, _operand_rounding(name, own)) if is_float(value) else value
                    for value, own in zip(args, eager)
                ]
        results = [_call(node, name, args, kwargs) for args, kwargs in calls]
        if is_float(results[0]):  # an integer times a number is f32 in every run
            results[0] = results[0].double()
        if operands and is_float(operands.truth) and name in ("eq", "ne"):
            is_near = _nearness(truth, eager, up, down)[2]
            results[2:] = results[2] | is_near, results[3] & ~is_near
        elif operands and is_float(operands.truth) and name in ("argmax", "argmin", "max", "min"):
            results[2] = _runner_up(node, operands, results[0], results[2])
        elif not is_exact:
            terms = eager[0].numel() // max(results[1].numel(), 1) if name in _SUMS else 0
            results[2:] = [self._rounded(result, results[1], terms) for result in results[2:]]
        self.values[node] = Runs(*results)

    def _arguments(self, node: Node, run: int) -> tuple[list[Any], dict[str, Any]]:
        def widened(value: Any) -> Any:
            if run != 1 and isinstance(value, torch.dtype) and value.is_floating_point:
                return _noisy_dtype(value) if run else torch.float64
            return value

        literal = map_aggregate(call_of(node)[1:], widened)
        args, kwargs = map_arg(literal, lambda argument: self.values[argument][run])
        return list(args), dict(kwargs)

    def _shaken(self, value: torch.Tensor, size: float) -> torch.Tensor:
        if value.device not in self._generators:
            self._generators[value.device] = torch.Generator(value.device).manual_seed(0)
        noise = torch.empty(value.shape, dtype=value.dtype, device=value.device)
        return noise.uniform_(1 - size, 1 + size, generator=self._generators[value.device]).mul_(value)

    def _rounded(self, result: Any, own: Any, terms: int = 0) -> Any:
        """A long sum of equal terms rounds the same way each time, so its error grows with its length."""
        if isinstance(result, tuple | list):
            return [self._rounded(*pair) for pair in zip(result, own)]
        if not (is_float(result) and is_float(own)):
            return result
        drift = min(terms / 16, LONGEST_DRIFT) * torch.finfo(result.dtype).eps / 2
        return self._shaken(result, rounding_of(own.dtype) + drift)

    def judge(self, node: Node, stored: torch.Tensor) -> Judgement:
        runs = self.values[node]
        if stored.is_complex():
            return _judge_floats(torch.view_as_real(stored), Runs(*map(torch.view_as_real, runs)))
        if is_float(stored):
            return _judge_floats(stored, runs)
        is_wrong = (
            (stored != runs.truth) & (runs.truth == runs.eager) & (runs.truth == runs.up) & (runs.up == runs.down)
        )
        if (ties := self._ties(node, stored)) is not None:
            is_wrong &= ~ties
        masks = (is_wrong, stored != runs.truth, runs.eager != runs.truth, stored != runs.eager)
        wrong, off, eager_off, unequal = torch.stack([mask.sum() for mask in masks]).tolist()
        count, worst = stored.numel(), int(is_wrong.flatten().byte().argmax()) if wrong else 0
        return Judgement(count, wrong, off / count, eager_off / count, unequal / count, unequal, worst)

    def _ties(self, node: Node, stored: torch.Tensor) -> torch.Tensor | None:
        """An index is right if it points at a value that is as good as the best."""
        chooser = node.all_input_nodes[0] if node.target is operator.getitem else node
        name = operator_name(chooser)
        if name not in ("max", "min", "argmax", "argmin", "sort", "topk", "_low_memory_max_pool_with_offsets"):
            return None
        if torch.equal(stored, self.values[node].truth):
            return None
        args = self._arguments(chooser, 0)[0]
        values, indices = args[0], [stored.long(), self.values[node].truth.long()]
        margin = _margin(self.values[chooser.all_input_nodes[0]])
        if "pool" in name:
            rank, convert = len(args[1]), torch.ops.prims._low_memory_max_pool_offsets_to_indices
            indices = [convert(at, args[1], values.shape[-rank:], *args[2:5]).flatten(-rank) for at in indices]
            values, margin, dim = values.flatten(-rank), margin.flatten(-rank), -1
        elif (dim := _dimension(chooser)) is None:
            values, margin, dim, indices = values.flatten(), margin.flatten(), 0, [at.flatten() for at in indices]
        elif stored.dim() < values.dim():
            indices = [at.unsqueeze(dim) for at in indices]
        got, best = (at.clamp(0, values.shape[dim] - 1) for at in indices)
        gap = (values.gather(dim, got).double() - values.gather(dim, best)).abs()
        is_tie = ~(gap > margin.gather(dim, got) + margin.gather(dim, best)) & (got == indices[0])
        return is_tie.reshape(stored.shape)


def _noisy_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def _operand_rounding(name: str, own: torch.Tensor) -> float:
    """A reduction adds in f32, but a product may round its operands, and its partial results, to fewer bits."""
    if own.dtype.itemsize < 4 and name.lstrip("_").startswith(
        ("index_put", "unsafe_index_put", "scatter", "index_add")
    ):
        return ATOMIC_ROUNDINGS * rounding_of(own.dtype)
    if name not in _PRODUCTS:
        return rounding_of(_noisy_dtype(own.dtype))
    if own.dtype != torch.float32:
        return 2 * rounding_of(own.dtype)
    return 2 * TF32_ROUNDING if own.is_cuda and _may_use_tf32(name) else rounding_of(own.dtype)


def _may_use_tf32(name: str) -> bool:
    # cuDNN picks among algorithms whose errors differ as much, whatever the setting.
    precision = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    return name.startswith("convolution") or precision == "tf32"


def _is_stair(node: Node) -> bool:
    name = operator_name(node)
    if name in _CASTS:
        return not node.meta["val"].is_floating_point()
    return name in _STAIRS or node.kwargs.get("rounding_mode") is not None


def _margin(runs: Runs) -> torch.Tensor:
    """Give how far each element may be from the truth. It is zero for one that was loaded and not computed."""
    truth = runs.truth.double()
    spread = torch.zeros_like(truth)
    for run in runs[1:]:
        torch.maximum(spread, (run.double() - truth).abs_().nan_to_num_(0, 0, 0), out=spread)
    return 2 * (spread + torch.minimum(spread.mean(), LUCKY * spread))


def _nearness(*calls: list[Any]) -> tuple[Any, torch.Tensor, torch.Tensor]:
    """Give the threshold that the first operand is held against, the margin, and where it is within that."""
    margin = _margin(Runs(*(args[0] for args in calls)))
    other = calls[0][1] if len(calls[0]) > 1 else 0
    if isinstance(other, torch.Tensor):
        margin = margin + _margin(Runs(*(args[1] for args in calls)))
    return other, margin, ((calls[0][0] - other).abs() <= margin) & (margin > 0)


def _dimension(node: Node) -> Any:
    schema = node.target._schema
    for at, parameter in enumerate(schema.arguments):
        if parameter.name == "dim":
            return node.args[at] if at < len(node.args) else node.kwargs.get("dim", parameter.default_value)
    return None


def _runner_up(node: Node, operand: Runs, truth: Any, noisy: Any) -> Any:
    """Give the second best index where it is nearly as good, since the kernel may go on from either."""
    best = truth[1] if isinstance(truth, tuple) else truth
    values, margin, dim = operand.truth, _margin(operand), _dimension(node)
    if dim is None:
        values, margin, dim = values.flatten(), margin.flatten(), 0
    if is_float(best) or not values.dim() or values.shape[dim] < 2:
        return noisy
    top, at = values.topk(2, dim, largest="max" in operator_name(node))
    slack = margin.gather(dim, at).sum(dim)
    is_near = ((top.select(dim, 0) - top.select(dim, 1)).abs() <= slack) & (slack > 0)
    first, second = (at.select(dim, rank).reshape(best.shape) for rank in range(2))
    index = torch.where(is_near.reshape(best.shape), torch.where(first == best, second, first), best)
    return (noisy[0], index) if isinstance(truth, tuple) else index


def _call(node: Node, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    target = call_of(node)[0]
    if name in FUSED_PATTERNS:
        return FUSED_PATTERNS[name](*args, **kwargs)
    args = _within_bounds(name, list(args))
    if isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable:
        for at, parameter in enumerate(target._schema.arguments[: len(args)]):
            if parameter.alias_info and parameter.alias_info.is_write:
                args[at] = map_aggregate(args[at], lambda value: value.clone() if torch.is_tensor(value) else value)
    if name in FLEX_ATTENTION:
        at = next(at for at, value in enumerate(args) if isinstance(value, tuple) and value and callable(value[-1]))
        args[at] = (*args[at][:-1], _mask_within_blocks(args[at]))
    if target is torch.ops.aten.view.default:  # our copies may have other strides
        return args[0].reshape(args[1])
    result = target(*args, **kwargs)
    return result if target is node.target else (result or args[0])[0]  # an item of a `_foreach` operator


def _mask_within_blocks(block_mask: tuple[Any, ...]) -> Callable[..., Any]:
    """The kernel skips the blocks that are not listed and does not mask full ones, while eager asks only `mask_mod`."""
    rows, columns, mask_mod = block_mask[-3:]

    def listed(counts: Any, indices: Any) -> Any:
        width = max(indices.shape[-1], -(-block_mask[1] // columns))
        is_used = torch.arange(indices.shape[-1], device=indices.device) < counts.unsqueeze(-1)
        dense = torch.zeros((*counts.shape, width + 1), dtype=torch.bool, device=indices.device)
        return dense.scatter_(-1, torch.where(is_used, indices.long(), width).clamp(0, width), True)

    partial = listed(*block_mask[2:4])
    full = torch.zeros_like(partial) if block_mask[4] is None else listed(*block_mask[4:6])

    def mask(batch: Any, head: Any, query: Any, key: Any, *captured: Any) -> Any:
        def within(blocks: Any) -> Any:
            place = (batch, head, query // rows, key // columns)
            return torch.ops.aten.index(blocks, [at % size for at, size in zip(place, blocks.shape)])

        return within(full) | (within(partial) & mask_mod(batch, head, query, key, *captured))

    return mask


def _within_bounds(name: str, args: list[Any]) -> list[Any]:
    """Noise may push a computed index over the edge, and the assert that follows would end the process."""
    if name in _INDEX_LISTS and all(at is None or at.dtype not in (torch.bool, torch.uint8) for at in args[1]):
        args[1] = [at if at is None else at.clamp(-size, size - 1) for at, size in zip(args[1], args[0].shape)]
    elif name == "embedding":
        args[1] = args[1].clamp(0, args[0].shape[0] - 1)
    elif name.startswith(("gather", "scatter", "index_select", "index_add", "index_copy")) and args[0].dim():
        args[2] = args[2].clamp(0, args[0].shape[args[1]] - 1)
    return args


def _chunks(stored: torch.Tensor, runs: Runs) -> Iterator[tuple[int, torch.Tensor, Runs, torch.Tensor]]:
    """Give each part in f64, with the yardstick of each element: infinite where the runs do not bound it."""
    limits = torch.finfo(stored.dtype)
    # A GPU flushes denormal f32 to zero, and the spacing of the small numbers of a narrow type does not shrink.
    floor = max(limits.tiny * limits.eps, torch.finfo(_noisy_dtype(stored.dtype)).tiny)
    flat = [tensor.reshape(-1) for tensor in (stored, *runs)]
    for start in range(0, stored.numel(), CHUNK):
        got, *rest = (tensor[start : start + CHUNK].double().clamp(limits.min, limits.max) for tensor in flat)
        part = Runs(*rest)
        yardstick = part.truth.abs() * (limits.eps / 2) + floor
        for run in part[1:]:
            torch.maximum(yardstick, (run - part.truth).abs_(), out=yardstick)
        # Whether infinities give a NaN depends on their order.
        yardstick.masked_fill_(flat[1][start : start + CHUNK].isinf() & got.isnan(), math.inf)
        yield start, got, part, yardstick.nan_to_num_(math.inf, math.inf)


def _judge_floats(stored: torch.Tensor, runs: Runs) -> Judgement:
    whole = list(_chunks(stored, runs)) if stored.numel() <= CHUNK else None  # larger ones are made twice
    parts = whole or _chunks(stored, runs)
    largest = torch.stack([yardstick.nan_to_num(0, 0).max() for *_, yardstick in parts]).max()
    totals = torch.zeros(9, dtype=torch.float64, device=stored.device)
    worst = []
    for start, got, part, yardstick in whole or _chunks(stored, runs):
        error = (got - part.truth).abs_().nan_to_num_(math.inf, math.inf)
        is_far = error > FAR * yardstick + (LUCKY * yardstick).clamp_(max=LARGEST * largest)
        excess, at = ((error / yardstick).nan_to_num_(0, 1e150).clamp_(max=1e150) * (is_far + 1e-150)).max(0)
        worst.append(torch.stack([excess, at.double() + start]))
        is_number = part.truth.abs() < torch.finfo(stored.dtype).max  # which leaves out masks
        gaps = (part.truth, got - part.truth, part.eager - part.truth, got - part.eager)
        squares = [torch.where(is_number, gap, 0).nan_to_num_(0).square_().sum() for gap in gaps]
        unequal = (got != part.eager) & ~(got.isnan() & part.eager.isnan())
        masks = (is_far, error > NEAR * yardstick, (got != 0) | (part.truth != 0), unequal, yardstick.isinf())
        counts = [mask.sum() for mask in masks]
        totals += torch.stack([*squares, *(count.double() for count in counts)])
    size, *squared, far, near, nonzero, differing, undecided = totals.tolist()
    is_widespread = nonzero >= MANY and near > WIDESPREAD * nonzero
    error, eager_error, difference = (math.sqrt(square / (size or stored.numel())) for square in squared)
    wrong = int(near if is_widespread else far)
    furthest = int(max(torch.stack(worst).tolist())[1]) if wrong else 0
    return Judgement(stored.numel(), wrong, error, eager_error, difference, int(differing), furthest, int(undecided))
