"""Reads Inductor's output code: each call that it makes, the FX nodes behind it, and the buffers that it touches.

The code is parsed and never run.
"""

from __future__ import annotations

import ast
import math
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from irscope.ir.symbolic import Extent, extent

_ORIGINS = re.compile(r"# (?:Topologically Sorted )?Source Nodes: \[([^#]*?)\], Original ATen: \[([^#]*?)\]")
_MAPPING = re.compile(r"#   \w+ => (.+)")
_DEFINITION = re.compile(r"def (\w+)\((?:(.*)\):$)?")
_SIGNATURE = re.compile(r"'signature': \{([^}]*)")
_VARIABLE = re.compile(r"(\w+) = async_compile\.triton\(")
_POINTER = re.compile(r"(\w+)'?: '\*(\w+)'")
_BITS = re.compile(r"[a-z]+(\d{1,3})(?!\d)")
_SYMBOL = re.compile(r"^ +[su]\d+ = ", re.MULTILINE)
_SYMBOL_NAME = re.compile(r"[su]\d+")
_MAX_ELEMENTS = 1 << 62
_MAX_RANK = 64
_VIEWS = ("reinterpret_tensor", "copy_misaligned_inputs", "copy_if_misaligned", "alloc_from_pool")
_PARSING = threading.Lock()  # in early releases of Python 3.11, two threads in `ast.parse` raise SystemError


@dataclass
class Tenant:
    """Stands for one of the values that an allocation holds in turn."""

    name: str
    line: int  # that gives it the memory, or 0 for an input
    extent: Extent | None = None
    call: ProgramCall | None = field(default=None, repr=False)  # the first that is given it


@dataclass(eq=False)
class Buffer:
    """Stands for one allocation. Inductor gives it a new name each time it reuses the memory."""

    elements: int | None = None
    dtype: str | None = None
    writer: ProgramCall | None = None
    is_input: bool = False
    name: str = ""  # its first, which for an input is that of the graph's placeholder
    tenants: list[Tenant] = field(default_factory=list, repr=False)

    @property
    def bytes(self) -> int | None:
        width = element_bytes(self.dtype)
        return None if self.elements is None or width is None else self.elements * width


@dataclass(frozen=True)
class BufferUse:
    name: str
    bytes: int | None
    writer: int | None  # the line of the step that last wrote it; None for an input of the graph
    buffer: Buffer | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Given:
    """Describes an argument of a library call: a tensor, or literal integers and booleans."""

    keyword: str | None
    buffer: Buffer | None = None
    shape: tuple[int, ...] | None = None
    values: tuple[int, ...] = ()
    elements: int | None = None  # in memory


@dataclass
class ProgramCall:
    line: int
    name: str
    kind: Literal["triton", "cpp", "extern"]
    nodes: tuple[str, ...]  # of Dynamo's graph or, where they have no origin there, of the post-grad graph
    ops: tuple[str, ...]
    reads: list[BufferUse] = field(default_factory=list)
    writes: list[tuple[str, Buffer]] = field(default_factory=list)
    operator: str | None = None  # of a library call, such as `aten::mm`
    given: tuple[Given, ...] = ()
    symbols: dict[str, str] = field(default_factory=dict)  # the dynamic size that each of these parameters is given
    mapped: tuple[str, ...] = ()  # the post-grad nodes behind `nodes`, if its kernel was written for the same names


@dataclass(frozen=True)
class Code:
    steps: list[ProgramCall]  # in the order of the text
    results: list[Buffer | None]  # what it returns
    arguments: dict[str, Buffer | None] = field(default_factory=dict)  # what it takes, in order


def element_bytes(dtype: str | None) -> int | None:
    bits = _BITS.match(dtype or "")
    return 1 if dtype == "bool" else max(int(bits[1]) // 8, 1) if bits else None


def steps(code: str, cpp_origins: Sequence[str] = ()) -> list[ProgramCall]:
    return read(code, cpp_origins).steps


def read(code: str, cpp_origins: Sequence[str] = ()) -> Code:
    """The result is empty for code that is not Python, such as cpp_wrapper's."""
    try:
        with _PARSING:
            tree = ast.parse(code)
        return _read(tree, _Reader(code, cpp_origins))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Code([], [])


def _read(tree: ast.Module, reader: _Reader) -> Code:
    statements = list(tree.body)
    for statement in statements:  # `ast.walk` would visit every expression too
        statements += getattr(statement, "body", []) + getattr(statement, "orelse", [])
    functions = [node for node in statements if isinstance(node, ast.FunctionDef)]
    # The benchmark at the end of the file is the one place that gives each input's dtype.
    for function in sorted(functions, key=lambda node: (not _is_benchmark(node), node.lineno)):
        for statement in _statements(function.body):
            reader.read(statement, inputs_only=_is_benchmark(function))
    return Code(reader.steps, reader.results, reader.arguments)


def _is_benchmark(function: ast.FunctionDef) -> bool:
    return function.name in ("get_args", "benchmark_compiled_module")


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.With | ast.If | ast.While):
            yield from _statements(statement.body + getattr(statement, "orelse", []))
        else:
            yield statement


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _elements(call: ast.Call, first: int) -> int | None:
    """Counts by the literal shape and strides at `first`. A dimension of stride 0 takes no memory."""
    parts = [getattr(argument, "elts", None) for argument in call.args[first : first + 2]]
    numbers = [[getattr(item, "value", None) for item in part] for part in parts if part is not None]
    if len(numbers) != 2 or not all(isinstance(number, int) for part in numbers for number in part):
        return None
    sizes = [size or 0 for size, stride in zip(*numbers) if stride]
    return math.prod(sizes) if len(sizes) <= _MAX_RANK and math.prod(sizes) <= _MAX_ELEMENTS else None


def _integers(node: ast.expr) -> tuple[int, ...] | None:
    """Reads a literal integer or boolean, or a sequence of them."""
    items = [getattr(item, "value", None) for item in getattr(node, "elts", [node])]
    numbers = tuple(int(item) for item in items if isinstance(item, int) and item <= _MAX_ELEMENTS)
    return numbers if len(numbers) == len(items) <= _MAX_RANK else None


def _operator(function: str) -> str:
    """`torch.ops.aten.sort.stable` is `aten::sort`."""
    return "::".join(function.removeprefix("torch.ops.").replace("extern_kernels.", "aten.").split(".")[:2])


def _dtype(call: ast.Call) -> str | None:
    names = (_dotted(node) for node in [*call.args, *(keyword.value for keyword in call.keywords)])
    return next((name.removeprefix("torch.") for name in names if name.startswith("torch.")), None)


def _result(name: str, call: ProgramCall) -> Buffer:
    return Buffer(writer=call, tenants=[Tenant(name, call.line, call=call)])


class _Reader:
    def __init__(self, code: str, cpp_origins: Sequence[str]) -> None:
        self._cpp_origins = list(cpp_origins)
        self.steps: list[ProgramCall] = []
        self._lines = code.split("\n")
        self._parameters: dict[str, list[str]] = {}
        self._pointers: dict[str, dict[str, str]] = {}
        self._mapped: dict[tuple[str, str], list[str]] = {}  # by the kernel and the nodes that its heading lists
        variable, pointers, listed = "", {}, ""
        mapped: list[str] = []
        for line in self._lines:
            if heading := _ORIGINS.match(line):
                listed, mapped = heading[1], []
            elif mapping := _MAPPING.match(line):
                mapped += mapping[1].split(", ")
            elif assigned := _VARIABLE.match(line):
                variable = assigned[1]
                self._mapped[variable, listed], mapped = mapped, []
            elif signature := _SIGNATURE.search(line):
                pointers = dict(_POINTER.findall(signature[1]))
            elif defined := _DEFINITION.match(line):
                # Up to torch 2.5 each kernel is named `triton_`, and its signature numbers the parameters.
                name = variable if defined[1] == "triton_" else defined[1]
                parameters = self._parameters[name] = defined[2].split(", ") if defined[2] is not None else []
                numbered = {str(at): parameter for at, parameter in enumerate(parameters)}
                self._pointers[name], pointers = (
                    {numbered.get(key, key): pointer for key, pointer in pointers.items()},
                    {},
                )
        self._buffers: dict[str, Buffer] = {}
        self._shapes: dict[str, tuple[int, ...] | None] = {}  # by name, since each may be another view of a buffer
        self._is_dynamic = bool(_SYMBOL.search(code))  # then the benchmark's shapes are only examples
        self.results: list[Buffer | None] = []
        self.arguments: dict[str, Buffer | None] = {}
        self._last_line = 0

    def read(self, statement: ast.stmt, inputs_only: bool) -> None:
        value = statement.value if isinstance(statement, ast.Assign | ast.Expr) else None
        target = _dotted(statement.targets[0]) if isinstance(statement, ast.Assign) else ""
        function = _dotted(value.func) if isinstance(value, ast.Call) else ""
        if isinstance(value, ast.Call) and function.startswith(("empty_strided", "rand_strided")):
            self._buffers[target] = Buffer(_elements(value, 0), _dtype(value), is_input=inputs_only, name=target)
            self._buffers[target].tenants = [Tenant(target, 0 if inputs_only else value.lineno, extent(value, 0))]
            if value.args and not (inputs_only and self._is_dynamic):
                self._shapes[target] = _integers(value.args[0])
        elif isinstance(value, ast.Call) and function == "torch.as_strided" and inputs_only and value.args:
            # Inputs that share their memory are views of one example.
            dtype = self._buffers.get(_dotted(value.args[0]), Buffer()).dtype
            tenants = [Tenant(target, 0, extent(value, 1))]
            self._buffers[target] = Buffer(_elements(value, 1), dtype, is_input=True, name=target, tenants=tenants)
        elif isinstance(statement, ast.Return) and isinstance(statement.value, ast.Tuple) and not inputs_only:
            self.results = [(self._tensor(item) or (None, None))[1] for item in statement.value.elts]
        elif inputs_only or value is None:
            return
        elif isinstance(statement, ast.Assign) and _dotted(value) == "args":
            names = map(_dotted, getattr(statement.targets[0], "elts", ()))
            self.arguments = {name: self._buffers.get(name) for name in names}
        elif isinstance(value, ast.Subscript) and (whole := self._buffers.get(_dotted(value.value))) and whole.writer:
            self._buffers[target] = _result(target, whole.writer)  # one of a library call's several
            whole.writer.writes = [entry for entry in whole.writer.writes if entry[1] is not whole]
            whole.writer.writes.append((target, self._buffers[target]))
        elif (
            isinstance(value, ast.Call)
            and function in ("assert_size_stride", "assert_tensor_metadata")
            and value.args
            and (tensor := self._tensor(value.args[0]))
        ):
            tensor[1].elements = tensor[1].elements or _elements(value, 1)
            tensor[1].dtype = tensor[1].dtype or _dtype(value)
            self._shapes[tensor[0]] = _integers(value.args[1]) if len(value.args) > 1 else None
            tensor[1].tenants[-1].extent = tensor[1].tenants[-1].extent or extent(value, 1)
        elif target and (tensor := self._tensor(value)):
            self._buffers[target], self._shapes[target] = tensor[1], self._shape(value)
            if self._lines[value.lineno - 1].endswith("# reuse"):  # and not an alias of a part of it
                reshaped = extent(value, 1) if isinstance(value, ast.Call) else None
                tensor[1].tenants.append(Tenant(target, value.lineno, reshaped or tensor[1].tenants[-1].extent))
        elif isinstance(value, ast.Call):
            self._call(value, function, target)

    def _tensor(self, node: ast.expr) -> tuple[str, Buffer, int | None] | None:
        """Gives the buffer behind an argument, and how many of its elements the argument covers."""
        if isinstance(node, ast.Call) and _dotted(node.func) in _VIEWS and node.args:
            tensor = self._tensor(node.args[0])
            return tensor and (*tensor[:2], _elements(node, 1) if len(node.args) > 2 else tensor[2])
        buffer = self._buffers.get(_dotted(node))
        return (_dotted(node), buffer, buffer.elements) if buffer else None

    def _shape(self, node: ast.expr) -> tuple[int, ...] | None:
        if not isinstance(node, ast.Call) or not node.args:
            return self._shapes.get(_dotted(node))
        return _integers(node.args[1]) if len(node.args) > 2 else self._shape(node.args[0])

    def _given(self, keyword: str | None, node: ast.expr) -> Given:
        tensor = self._tensor(node)
        if tensor is None:
            return Given(keyword, values=_integers(node) or ())
        return Given(keyword, tensor[1], self._shape(node), elements=tensor[2])

    def _call(self, call: ast.Call, function: str, target: str) -> None:
        kind: Literal["triton", "cpp", "extern"]
        if function.endswith(".run"):
            kind, name = "triton", function.removesuffix(".run")
        elif function.startswith("cpp_"):
            kind, name = "cpp", function
        elif function.startswith(("extern_kernels.", "torch.ops.", "aten.")):
            kind, name = "extern", re.sub(r"^(extern_kernels|torch\.ops(\.aten)?|aten)\.|\.default$", "", function)
        else:
            return
        above = (
            _ORIGINS.search(line)
            for line in reversed(self._lines[max(self._last_line, call.lineno - 12) : call.lineno])
        )
        origins = next(filter(None, above), None)
        if noted := next((line for line in self._cpp_origins if line.startswith(f"{name} ")), None):
            self._cpp_origins.remove(noted)
            origins = _ORIGINS.search(noted)
        nodes, ops = (tuple(filter(None, listed.split(", "))) for listed in (origins.groups() if origins else ("", "")))
        step = ProgramCall(call.lineno, name, kind, nodes, ops)
        step.mapped = tuple(self._mapped.get((name, ", ".join(nodes)), ()))
        if kind == "extern":
            step.operator = _operator(function)
            step.given = (
                *(self._given(None, node) for node in call.args),
                *(self._given(keyword.arg, keyword.value) for keyword in call.keywords),
            )
        self._last_line = call.lineno
        self.steps.append(step)
        roles = self._parameters.get(name, [])
        arguments = [(roles[at] if at < len(roles) else "", node) for at, node in enumerate(call.args)]
        step.symbols = {role: _dotted(node) for role, node in arguments if _SYMBOL_NAME.fullmatch(_dotted(node))}
        for role, node in arguments + [(keyword.arg or "", keyword.value) for keyword in call.keywords]:
            for item in node.elts if isinstance(node, ast.List | ast.Tuple) else [node]:
                if tensor := self._tensor(item):
                    tensor[1].dtype = tensor[1].dtype or self._pointers.get(name, {}).get(role)
                    self._touch(step, role, *tensor)
        if target:
            self._buffers[target] = _result(target, step)
            step.writes.append((target, self._buffers[target]))

    def _touch(self, step: ProgramCall, role: str, name: str, buffer: Buffer, elements: int | None) -> None:
        buffer.tenants[-1].call = buffer.tenants[-1].call or step
        unwritten = buffer.writer is None and not buffer.is_input
        only_written = role in ("out", "ws_ptr") or role.startswith("out_ptr") or unwritten
        if not only_written and buffer.writer is not step:
            writer = buffer.writer.line if buffer.writer else None
            step.reads.append(BufferUse(name, Buffer(elements, buffer.dtype).bytes, writer, buffer))
        if only_written or role.startswith("in_out_ptr"):
            buffer.writer = step
            step.writes.append((name, buffer))
