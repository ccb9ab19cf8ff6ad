"""Describes the work that checks are handed: a launch of a Triton kernel, or a call of an eager operator."""

from __future__ import annotations

import copy
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from irscope.capture.keeping.caller import Caller
from irscope.capture.target import TARGET
from irscope.model.faults import WorkKind
from irscope.model.stages import TTIR

# A launcher takes the grid, the stream, the function, two kinds of metadata and two hooks before the arguments.
FIRST_ARGUMENT = 9
Place = tuple[int, str | None, int]  # a stack, a module and flags, for work of which CUPTI logs no launch


@dataclass(eq=False)
class OperatorCall:
    """This is an eager operator below autograd, or a library call in Inductor's output code."""

    operator: Any  # an `OpOverload`
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any = None  # once it has run
    issued: tuple[int, int] | None = None
    step: int | None = None
    place: Place | None = None
    kind: WorkKind = "operator"
    failed: tuple[str, ...] = ()  # the checks that raised an error
    notes: dict[str, Any] = field(default_factory=dict)  # what a check carries from before to after, under its name

    @property
    def name(self) -> str:
        return str(self.operator._schema.name)


@dataclass(eq=False)
class TritonLaunch:
    """It holds the script's tensors, and so their memory, for as long as a check holds it."""

    kernel: str  # its id in the trace
    kind: WorkKind
    compiled: Any  # Triton's `CompiledKernel`; its `src.signature` and `src.constants` say what was compiled in
    names: Sequence[str]  # of every parameter, constexprs too
    raw: tuple[Any, ...]  # as the launcher takes them
    issued: tuple[int, int] | None = None
    step: int | None = None
    place: Place | None = None
    failed: tuple[str, ...] = ()
    notes: dict[str, Any] = field(default_factory=dict)
    saved: dict[int, Any] = field(default_factory=dict)  # copies of storages, by the address of the original
    caller: Caller | None = None  # a field, so that `replace` carries it over

    def __post_init__(self) -> None:
        # A fault may show only after the launch, when the tuner and the grid's function are off the stack.
        self.caller = self.caller or Caller(getattr(self.compiled.src, "fn", None))

    @property
    def grid(self) -> tuple[int, int, int]:
        return int(self.raw[0]), int(self.raw[1]), int(self.raw[2])

    @property
    def ttir(self) -> str:
        return str(self.compiled.asm[TTIR.name])

    @functools.cached_property
    def arguments(self) -> dict[str, Any]:
        return dict(zip(self.names, self.raw[FIRST_ARGUMENT:]))

    @functools.cached_property
    def tensors(self) -> dict[str, Any]:
        """Gives each tensor by its path, such as `x` or `pair.1`. A descriptor stands for its base."""
        tensors: dict[str, Any] = {}
        _add_tensors(tensors, self.arguments.items())
        return tensors

    @property
    def has_values(self) -> bool:
        """A virtual GPU computes no Inductor kernel, and no handwritten one that the interpreter has refused."""
        if TARGET.is_real_gpu:
            return True
        from irscope.capture.virtual import values

        name = getattr(getattr(self.compiled.src, "fn", None), "__name__", "")
        return values.ENABLED and not values.is_dry() and f"kernel {name}" not in values.MISSING

    def save_inputs(self, paths: Collection[str] | None = None) -> None:
        """Copy the storages of these tensors, or of all, on their device. Call it before the launch."""
        for path, tensor in self.tensors.items():
            storage = tensor.untyped_storage()
            if (paths is None or path in paths) and storage.data_ptr() not in self.saved:
                self.saved[storage.data_ptr()] = storage.clone()

    def inputs_before(self) -> dict[str, Any]:
        """Give the arguments over new copies of their storages: as they were if saved, and else as they are."""
        copies: dict[int, Any] = {}

        def copied(tensor: Any) -> Any:
            storage = tensor.untyped_storage()
            if (address := storage.data_ptr()) not in copies:
                copies[address] = self.saved.get(address, storage).clone()
            return viewed_in(copies[address], tensor)

        return {name: with_tensors(value, copied) for name, value in self.arguments.items()}

    def compile(self, ttir: str, extra_types: Sequence[str] = ()) -> Any:
        """Compile and load rewritten TTIR with this kernel's options. Keep the result, since this is slow.

        Parameters that the rewrite has appended to the function have `extra_types`, such as `*i64` or `i64`.
        """
        compiler, metadata = sys.modules["triton.compiler.compiler"], self.compiled.metadata
        known = {option.name for option in fields(compiler.make_backend(metadata.target).parse_options({}))}
        options = {name: _hashable(value) for name, value in metadata._asdict().items() if name in known}
        with tempfile.TemporaryDirectory() as folder:
            with open(path := os.path.join(folder, f"{metadata.name}.{TTIR.name}"), "w") as file:
                file.write(ttir)
            variant = compiler.compile(path, metadata.target, options)
        # The launcher is made from the source, and so takes the constexprs and descriptors that the original does.
        variant.src = source = copy.copy(self.compiled.src)
        source.signature = {**source.signature, **{f"irscope_{at}": kind for at, kind in enumerate(extra_types)}}
        variant._init_handles()
        return variant

    def run(self, variant: Any, *extra: Any) -> None:
        """Launch a result of `compile` on the current stream."""
        stream = sys.modules["torch"].cuda.current_stream().cuda_stream
        head = *self.grid, stream, variant.function, variant.packed_metadata, None, None, None
        getattr(variant.run, "irscope_original", variant.run)(*head, *self.raw[FIRST_ARGUMENT:], *extra)


Work = TritonLaunch | OperatorCall


def _hashable(value: Any) -> Any:
    """Metadata has been through JSON, which made lists of its tuples."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _add_tensors(tensors: dict[str, Any], named: Iterable[tuple[str, Any]]) -> None:
    tensor_type = sys.modules["torch"].Tensor
    for path, value in named:
        if type(value) is int:
            continue
        if isinstance(value, tensor_type):
            tensors[path] = value
        elif isinstance(value, tuple | list):
            _add_tensors(tensors, ((f"{path}.{index}", item) for index, item in enumerate(value)))
        elif hasattr(value, "base"):
            _add_tensors(tensors, [(path, value.base)])


def free_bytes(device: Any) -> int:
    """Count what torch's allocator has cached, too."""
    cuda = sys.modules["torch"].cuda
    stats = cuda.memory_stats_as_nested_dict(device)
    reserved, allocated = (stats[name]["all"]["current"] for name in ("reserved_bytes", "allocated_bytes"))
    return int(cuda.mem_get_info(device)[0] + reserved - allocated)


def span_of(tensor: Any) -> int:
    """Count the elements from the tensor's first to its last, with those of others that lie between."""
    if tensor.is_contiguous():  # as an empty one is
        return int(tensor.numel())
    return int(1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride())))


def viewed_in(storage: Any, tensor: Any) -> Any:
    """Give the same view of a copy of the tensor's storage."""
    view = sys.modules["torch"].empty(0, dtype=tensor.dtype, device=tensor.device)
    return view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def with_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, sys.modules["torch"].Tensor):
        return change(value)
    if isinstance(value, tuple | list):
        items = [with_tensors(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if hasattr(value, "base"):
        value = copy.copy(value)
        value.base = with_tensors(value.base, change)
    return value
