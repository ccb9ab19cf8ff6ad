"""Says which tensors a launch or an operator reads, and which it writes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from irscope.capture.debugging.pointers import read_paths, written_paths
from irscope.capture.debugging.work import OperatorCall, TritonLaunch

FLOATS = {
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
}
# These treat the tensors at one position of their lists apart from the others.
LISTWISE = ("aten::_foreach_", "aten::_fused_", "aten::_amp_foreach_")
# These write their first argument without reading it.
OVERWRITING = {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", "normal_", "uniform_", "bernoulli_"}
# These take only a shape or a type from their tensor.
SHAPED_LIKE = ("_like", "new_full", "new_zeros", "new_ones", "new_empty", "new_empty_strided")
# Attention and recurrent layers hand their backward some statistics or scratch memory, which is padded with anything.
WITH_SCRATCH = ("attention", "_rnn", "cudnn_batch_norm", "ctc_loss")
SCRATCH = {"logsumexp", "log_sumexp", "softmax_logsumexp", "lse", "reserve", "reserveSpace", "log_alpha"}
_NO_TENSORS = {int, float, bool, type(None)}
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__


class Operand(NamedTuple):
    name: str
    tensor: Any
    storage: Any
    position: int | None = None  # in a list of a listwise operator


class Operands:
    __slots__ = "changed", "read", "used", "written"

    def __init__(self) -> None:
        self.read: list[Operand] = []  # those with floating-point elements, as are the written ones
        self.written: list[Operand] = []
        self.used: list[Any] = []  # the storages of all, integers too
        self.changed: list[Any] = []

    def add(self, name: str, value: Any, is_read: bool, is_written: bool, is_listwise: bool = False) -> None:
        """`value` is a tensor, a list of them, or anything else."""
        if isinstance(value, torch.Tensor):
            self._add(name, value, is_read, is_written, None)
        elif isinstance(value, list | tuple):
            for at, item in enumerate(value):
                if isinstance(item, torch.Tensor):
                    self._add(f"{name}.{at}", item, is_read, is_written, at if is_listwise else None)

    def _add(self, name: str, tensor: Any, is_read: bool, is_written: bool, position: int | None) -> None:
        is_float = tensor.dtype in FLOATS
        if (storage := storage_of(tensor)) is None:
            if is_float and (reason := _why_unreadable(tensor)):
                raise Unreadable(reason)
            return
        self.used.append(storage)
        if is_written:
            self.changed.append(storage)
        if is_float:
            operand = Operand(name, tensor, storage, position)
            if is_read:
                self.read.append(operand)
            if is_written:
                self.written.append(operand)


class Signature(NamedTuple):
    name: str  # without the namespace
    arguments: tuple[str, ...]
    mutated: frozenset[str]
    unread: frozenset[str]
    results: tuple[str | None, ...]  # None for one that is an argument, or scratch memory
    is_listwise: bool
    is_view: bool
    is_collective: bool


class Unreadable(Exception):
    """Its message is the reason why the work counts as unchecked."""


@functools.cache
def signature(operator: Any) -> Signature:
    schema = operator._schema
    name = schema.name.partition("::")[2]
    arguments = tuple(argument.name for argument in schema.arguments)
    mutated = [argument for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write]
    unread = {argument.name for argument in mutated if argument.kwarg_only and not name.startswith("_fused_")}
    if name in OVERWRITING or name.endswith(SHAPED_LIKE):
        unread.add(arguments[0])
    has_scratch = any(part in name for part in WITH_SCRATCH)
    results = tuple(
        None
        if (result.alias_info and result.alias_info.is_write) or (at and has_scratch and "backward" not in name)
        else result.name or "result"
        for at, result in enumerate(schema.returns)
    )
    return Signature(
        name,
        arguments,
        frozenset(argument.name for argument in mutated),
        frozenset(unread | SCRATCH if has_scratch else unread),
        results,
        schema.name.startswith(LISTWISE),
        operator.is_view,
        "c10d" in operator.namespace,
    )


def named_arguments(call: OperatorCall) -> Iterator[tuple[str, Any]]:
    return itertools.chain(zip(signature(call.operator).arguments, call.args), call.kwargs.items())


def of_arguments(call: OperatorCall) -> Operands:
    about, operands = signature(call.operator), Operands()
    # With no weight, `addmm` and its kin do not read their first argument, and so are often given `torch.empty`.
    unread = about.unread | {"self"} if call.kwargs.get("beta") == 0 and "add" in about.name else about.unread
    for name, value in named_arguments(call):
        if type(value) not in _NO_TENSORS:
            operands.add(name, value, name not in unread, name in about.mutated, about.is_listwise)
    return operands


def add_results(operands: Operands, call: OperatorCall) -> None:
    about = signature(call.operator)
    for name, result in zip(about.results, call.result if len(about.results) > 1 else (call.result,)):
        if name:
            operands.add(name, result, False, True, about.is_listwise)


def of_launch(launch: TritonLaunch) -> Operands:
    operands, read, written = Operands(), read_paths(launch), written_paths(launch)
    for path, tensor in launch.tensors.items():
        operands.add(path, tensor, read is None or path in read, written is None or path in written)
    return operands


def storage_of(tensor: Any) -> Any:
    """Give None unless the tensor has elements in memory."""
    return None if _why_unreadable(tensor) or not (tensor.numel() and tensor.data_ptr()) else tensor.untyped_storage()


def _why_unreadable(tensor: Any) -> str | None:
    if type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH:
        return "it takes a subclass of Tensor"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return "it takes a sparse or nested tensor"
    return None
