"""Follows a kernel's pointers through its TTIR: where each access's came from, and what decides its addresses."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from irscope.ir import mlir
from irscope.ir.mlir import MlirValue, Op

if TYPE_CHECKING:
    from irscope.capture.debugging.work import TritonLaunch

LOADED = -1  # the origin of a pointer that no argument gave. Any other is the position of a parameter
ACCESSES = {"tt.load": "load", "tt.store": "store", "tt.atomic_rmw": "atomic", "tt.atomic_cas": "atomic"}
MASK_POSITIONS = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2}
DESCRIPTOR_READS = ("tt.descriptor_load", "tt.descriptor_gather")
DESCRIPTOR_WRITES = ("tt.descriptor_store", "tt.descriptor_scatter", "tt.descriptor_reduce")
_BLOCK_ACCESSES = {"tt.descriptor_load": "load", "tt.descriptor_store": "store", "tt.descriptor_reduce": "atomic"}
_MOVES = ("tt.splat", "tt.unsplat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans", "tt.gather")
_KEEPS_FIRST = (*_MOVES, "tt.bitcast", "tt.split", "tt.ptr_to_int", "tt.int_to_ptr", "tt.make_tensor_descriptor")
_KEEPS_ANY = ("tt.addptr", "tt.join", "tt.cat", "arith.addi", "arith.andi", "arith.ori")
_SYMBOL = re.compile(r'@("(?:[^"\\]|\\.)*"|[\w$.-]+)')
_POINTEE = re.compile(r"!tt\.ptr<([\w!.]+)")
# These wait or read a register, so a second run of them does no harm.
_HARMLESS_ASSEMBLY = re.compile(r"griddepcontrol|%globaltimer|%smid|%clock")
_Route = tuple[str, str, tuple[int | str, ...]]  # a path, its argument, and the items and attributes on the way
_routes: dict[str, list[_Route]] = {}
_known_paths: dict[tuple[str, str], set[str] | None] = {}


class Unchecked(Exception):
    """Its message is a clause that says why a launch cannot be checked."""


@dataclass(frozen=True)
class DescribedBlock:
    """This is a block of a tensor descriptor. The hardware clips it to the shape, which it takes on trust."""

    base: MlirValue | None  # None where the descriptor is a parameter
    shape: list[MlirValue]
    strides: list[MlirValue]
    corner: list[MlirValue]
    sizes: list[int]


@dataclass(frozen=True)
class Access:
    op: Op
    origins: tuple[int, ...]
    pointer_type: str  # with its shape
    block: DescribedBlock | None = None

    @property
    def kind(self) -> str:
        return (_BLOCK_ACCESSES if self.block else ACCESSES)[self.op.name]

    @property
    def element(self) -> str:
        return str(_POINTEE.findall(self.pointer_type)[0])

    @property
    def element_bytes(self) -> int:
        return element_bytes(self.element)

    @property
    def mask(self) -> MlirValue | None:
        position = MASK_POSITIONS.get(self.op.name, len(self.op.operands))
        return next(iter(self.op.operands[position:]), None)

    @property
    def inputs(self) -> list[MlirValue]:
        """Gives the values that decide its addresses."""
        placing = [*self.block.shape, *self.block.strides, *self.block.corner] if self.block else []
        return [self.op.operands[0], *placing, *filter(None, [self.mask])]


def element_bytes(element: str) -> int:
    width = re.match(r"[a-z]+(\d+)", element)
    return max(int(width[1]) // 8, 1) if width else 8


def block_sizes(op: Op) -> list[int]:
    return [int(size) for size in re.findall(r"tensordesc<(?:tensor<)?([0-9x]+)x", op.text)[0].split("x")]


def symbol(op: Op) -> str:
    return str(_SYMBOL.findall(op.text)[0])


class PointerFlow:
    def __init__(self, ttir: str) -> None:
        self.lines = ttir.split("\n")
        self.module = mlir.parse(ttir)
        self.functions = {symbol(op): op for op in self.module.named("tt.func")}
        self.entry = next(op for op in self.functions.values() if not op.text.startswith("tt.func private"))
        self.parameters = parameters(self.entry)
        self._sources = self._find_sources()
        self._origins = self._find_origins()
        self.accesses = list(filter(None, map(self._access, self.module.named(*ACCESSES, *_BLOCK_ACCESSES))))
        guarded = [access.op for access in self.accesses]
        self.deciding_ops, self.deciding_values = self.behind(
            [*guarded, *self.module.named("scf.while")], (value for access in self.accesses for value in access.inputs)
        )
        self.accessed = self.origins(*guarded)
        self.deciding_reads = [op for op in self.module.named(*ACCESSES, *DESCRIPTOR_READS) if op in self.deciding_ops]
        # Then launches with the same sizes and offsets touch the same elements.
        self.has_fixed_addresses = not self.deciding_reads and not any(
            op.name in ("tt.ptr_to_int", "tt.int_to_ptr") or "pure = false" in op.text for op in self.deciding_ops
        )
        self.is_all_guarded = set(self.module.named(*DESCRIPTOR_READS, *DESCRIPTOR_WRITES)) <= set(guarded)
        self.has_unknown_effects = any(
            "pure = false" in op.text and not _HARMLESS_ASSEMBLY.search(op.text) for op in self.module.ops
        )

    def _access(self, op: Op) -> Access | None:
        if op.name in ACCESSES:
            return Access(op, self.origins(op), next(kind for kind in op.types[0] if "!tt.ptr" in kind))
        descriptor, sizes = op.operands[0], block_sizes(op)
        rank, base = len(sizes), None
        if descriptor in self.parameters:
            described = self.parameters[descriptor.index + 1 :]
        elif descriptor.op.name == "tt.make_tensor_descriptor":
            base, *described = descriptor.op.operands
        else:
            return None
        element = op.text.partition(" : ")[2].rpartition("x")[2].rstrip(">")
        block = DescribedBlock(base, described[:rank], described[rank : 2 * rank], op.operands[1 : 1 + rank], sizes)
        return Access(op, self.origins(op), f"!tt.ptr<{element}>", block)

    def origins(self, *ops: Op) -> tuple[int, ...]:
        """Give the origins of the pointers or descriptors that these ops go through."""
        return tuple(sorted({origin for op in ops for origin in self._origins.get(op.operands[0]) or [LOADED]}))

    @functools.cached_property
    def written(self) -> tuple[int, ...]:
        return self.origins(*self.module.named("tt.store", "tt.atomic_rmw", "tt.atomic_cas", *DESCRIPTOR_WRITES))

    @functools.cached_property
    def read(self) -> tuple[int, ...]:
        return self.origins(*self.module.named("tt.load", "tt.atomic_rmw", "tt.atomic_cas", *DESCRIPTOR_READS))

    def depends_on_data(self, access: Access) -> bool:
        return not self.behind((), access.op.operands[:1])[0].isdisjoint(self.deciding_reads)

    def behind(self, ops: Iterable[Op], values: Iterable[MlirValue]) -> tuple[set[Op], set[MlirValue]]:
        """Give the ops and values that decide these values, and whether these ops run."""
        needed_ops: set[Op] = set()
        needed: set[MlirValue] = set()
        waiting = [*values, *(op.operands[0] for op in self.module.named("cf.cond_br"))]
        entered: set[Op] = set()

        def enter(op: Op | None) -> None:
            while op is not None and op not in entered:
                entered.add(op)
                waiting.extend(_control(op))
                if op.name == "tt.func":
                    for call in self._calls(op):
                        enter(call)
                op = op.parent

        for op in ops:
            enter(op)
        while waiting:
            if (value := waiting.pop()) in needed:
                continue
            needed.add(value)
            needed_ops.add(value.op)
            enter(value.op)
            waiting.extend(self._sources.get(value, () if value.op.name == "tt.func" else value.op.operands))
        return needed_ops, needed

    def _calls(self, function: Op) -> list[Op]:
        return [call for call in self.module.named("tt.call") if symbol(call) == symbol(function)]

    def _find_sources(self) -> dict[MlirValue, list[MlirValue]]:
        """Find what may arrive in each value that a loop, a branch or a call hands on."""
        sources: dict[MlirValue, list[MlirValue]] = {}

        def hand_on(given: Iterable[MlirValue], receivers: Iterable[MlirValue]) -> None:
            for value, receiver in zip(given, receivers):
                sources.setdefault(receiver, []).append(value)

        for op in self.module.ops:
            yields = [child.operands for child in op.children if child.name == "scf.yield"]
            if op.name == "scf.for":
                sources[op.arguments[0]] = op.operands[:3]
                for given in (op.operands[3:], *yields):
                    hand_on(given, op.arguments[1:])
                    hand_on(given, op.results)
            elif op.name == "scf.if":
                for given in yields:
                    hand_on(given, op.results)
            elif op.name == "scf.while":
                passed = next(child.operands[1:] for child in op.children if child.name == "scf.condition")
                for given in (op.operands, *yields):
                    hand_on(given, op.arguments)
                hand_on(passed, op.arguments[len(op.operands) :])
                hand_on(passed, op.results)
            elif op.name == "tt.call":
                function = self.functions[symbol(op)]
                hand_on(op.operands, parameters(function))
                for child in function.children:
                    hand_on(child.operands if child.name == "tt.return" else (), op.results)
            elif op.name.startswith("cf.") and op.parent:
                for label, given in jumps(op):
                    hand_on(given, (value for value in op.parent.arguments if value.line == self.label_line(op, label)))
            elif op.children and op.name != "tt.func":  # a reduction or a scan, whose region may use outer values
                for result in op.results:
                    sources[result] = [*op.operands, *op.children[-1].operands]
        return sources

    def label_line(self, jump: Op, label: str) -> int:
        assert jump.parent
        numbers = range(jump.parent.line, jump.parent.end_line)
        return next(number + 1 for number in numbers if re.match(rf"\s*\{label}[(:]", self.lines[number]))

    def second_region(self, op: Op) -> int:
        """Give the line of a branch's `else` or a loop's `do`, or else the op's last."""
        inner = {number for child in op.children for number in range(child.line, child.end_line + 1)}
        own = (number for number in range(op.line + 1, op.end_line + 1) if number not in inner)
        return next(number for number in own if self.lines[number - 1].lstrip().startswith("}"))

    def _find_origins(self) -> dict[MlirValue, set[int]]:
        """An integer has origins too while it is an argument's address with something added to it."""
        types = re.findall(r"%[\w$.-]+: (\S+)", self.entry.text)
        origins = {value: {at} for at, value in enumerate(self.parameters) if types[at].startswith("!tt.")}
        inherits = dict(self._sources)
        for op in self.module.ops:
            if op.name in _KEEPS_FIRST or op.name == "arith.subi":
                inherits.update(dict.fromkeys(op.results, op.operands[:1]))
            elif op.name in _KEEPS_ANY or op.name == "arith.select":
                inherits.update(dict.fromkeys(op.results, op.operands))

        def spread() -> None:
            grown = True
            while grown:
                grown = False
                for value, sources in inherits.items():
                    arriving = {origin for source in sources for origin in origins.get(source, ())}
                    if not arriving <= origins.get(value, set()):
                        origins[value] = arriving | origins.get(value, set())
                        grown = True

        spread()
        for op in self.module.ops:
            # An integer that was chosen among several may be a loaded address as well.
            is_made = op.name == "tt.int_to_ptr" and not (op.operands[0] in origins and _is_sum(op.operands[0]))
            if is_made or (op.name == "tt.load" and "ptr<!tt.ptr" in op.text):
                origins[op.results[0]] = {LOADED}
        spread()
        return origins


def _is_sum(address: MlirValue) -> bool:
    op = address.op
    if op.name in (*_MOVES, *_KEEPS_ANY, "arith.subi"):
        return any(map(_is_sum, op.operands))
    return op.name == "tt.ptr_to_int"


def _control(op: Op) -> list[MlirValue]:
    if op.name == "scf.while":
        return [child.operands[0] for child in op.children if child.name == "scf.condition"]
    return op.operands[: {"scf.for": 3, "scf.if": 1}.get(op.name, 0)]


def parameters(function: Op) -> list[MlirValue]:
    return [value for value in function.arguments if value.line == function.line]


def jumps(branch: Op) -> Iterator[tuple[str, list[MlirValue]]]:
    """Yield each label that a `cf` op may go to, with what it passes."""
    position = int(branch.name == "cf.cond_br")
    for label, passed in re.findall(r"(\^\w+)(\([^:]*)?", branch.text):
        yield label, branch.operands[position : (position := position + passed.count("%"))]


@functools.lru_cache(4096)
def _flow(ttir: str) -> PointerFlow:
    return PointerFlow(ttir)


def flow_of(launch: TritonLaunch) -> PointerFlow:
    if "ttir" not in launch.compiled.asm:
        raise Unchecked("it has no TTIR")
    if getattr(launch.compiled.metadata, "ir_override", None):
        raise Unchecked("its IR is overridden")
    return _flow(launch.ttir)


def passed(launch: TritonLaunch) -> list[tuple[str, Any]]:
    """Give the path and the value of each of the TTIR's parameters. A descriptor is followed by its sizes."""
    if (routes := _routes.get(launch.compiled.hash)) is None:
        routes = _routes[launch.compiled.hash] = _find_routes(launch)
    values = []
    for path, name, steps in routes:
        value = launch.arguments[name]
        for step in steps:
            value = value[step] if isinstance(step, int) else getattr(value, step)
        values.append((path, value))
    return values


def _find_routes(launch: TritonLaunch) -> list[_Route]:
    flow, source = flow_of(launch), launch.compiled.src
    constants = getattr(source, "constants", {})

    def flattened(index: int, name: str, steps: tuple[int, ...], kind: Any, value: Any) -> Iterator[_Route]:
        if kind == "constexpr" or (index, *steps) in constants:
            return
        if isinstance(kind, tuple | list):
            for step, (item_kind, item) in enumerate(zip(kind, value)):
                yield from flattened(index, name, (*steps, step), item_kind, item)
            return
        yield (path := ".".join(map(str, (name, *steps)))), name, steps
        if kind.startswith("tensordesc"):
            if "!tt.tensordesc" not in flow.entry.text:  # before Hopper it is lowered to a pointer and more
                raise Unchecked("its tensor descriptors were lowered to pointers")
            for sizes in ("shape", "strides"):
                yield from ((path, name, (*steps, sizes, axis)) for axis in range(len(value.shape)))

    kinds = {str(name): kind for name, kind in source.signature.items()}
    routes = [
        route
        for index, (name, value) in enumerate(launch.arguments.items())
        for route in flattened(index, name, (), kinds.get(name, "constexpr"), value)
    ]
    if len(routes) != len(flow.parameters):
        raise Unchecked("its arguments do not match its TTIR's parameters")
    return routes


def store_line(launch: TritonLaunch, path: str) -> int | None:
    """Give the TTIR's line of the first op that writes this tensor."""
    parameter = [name for name, _ in passed(launch)].index(path)
    writes = (access for access in flow_of(launch).accesses if access.kind != "load")
    return next((access.op.line for access in writes if parameter in access.origins), None)


def written_paths(launch: TritonLaunch) -> set[str] | None:
    """Name the tensors that the kernel may write, or give None if that is not known."""
    return _paths(launch, "written")


def read_paths(launch: TritonLaunch) -> set[str] | None:
    return _paths(launch, "read")


def _paths(launch: TritonLaunch, use: str) -> set[str] | None:
    if (key := (launch.compiled.hash, use)) not in _known_paths:
        try:
            flow, values = flow_of(launch), passed(launch)
            origins = getattr(flow, use)
            is_known = LOADED not in origins and not flow.has_unknown_effects
            _known_paths[key] = {values[origin][0] for origin in origins} if is_known else None
        except Unchecked:
            _known_paths[key] = None
    return _known_paths[key]
