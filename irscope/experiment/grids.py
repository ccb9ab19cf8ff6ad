"""Works out how a grid that the caller computed follows a change.

The kernel's source says which constexprs scale each program id. The kept numbers then say which argument the caller
divided by them. Where two readings fit and disagree, there is no answer.
"""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from irscope.errors import InputError
from irscope.model import Scalar
from irscope.model.kept import KeptLaunch

_MAX_SCALES = 3
Operand = str | int  # an argument's name, or a tensor's size
Formula = tuple[tuple[Operand, str | None], ...]  # the product of cdiv(operand, constexpr), or of the operand alone


class UnknownGrid(InputError):
    def __init__(self, grid: Sequence[int], names: str, example: str) -> None:
        super().__init__(f"cannot tell how the caller's grid {grid} follows {names}; give it, as in --grid '{example}'")
        self.names = names


@dataclass(frozen=True)
class _Axis:
    scales: tuple[str, ...]  # the constexprs that multiply its program id
    bounds: frozenset[str]  # the names that its offsets are compared with, or that are divided by a scale
    quotients: frozenset[tuple[str, str]]  # the kernel's own `cdiv(name, scale)`
    multiplied: bool  # by anything at all
    strides_over: bool  # it asks for the number of programs, and so copes with any


class Grids:
    def __init__(self, launch: KeptLaunch, sources: Iterable[str]) -> None:
        self._launch = launch
        self._integers = {name: value for name, value in launch.plain.items() if type(value) is int}
        nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
        constexprs = {name for name in launch.constexprs if self._integers.get(name, 0) > 0}
        self._axes = [_read_axis(nodes, axis, constexprs) for axis in range(3)]
        shapes = [value.view.shape for value in launch.arguments.values() if value.view]
        parts = (part for shape in shapes for part in (shape, shape[:-1], *zip(shape)))
        self._sizes = sorted({math.prod(part) for part in parts})

    def after(self, changes: Mapping[str, Scalar]) -> tuple[int, ...]:
        changed = {
            name: value
            for name, value in changes.items()
            if name in self._integers and type(value) is int and value != self._integers[name]
        }
        return tuple(self._axis_after(axis, changed) for axis in range(3))

    def _axis_after(self, number: int, changed: Mapping[str, int]) -> int:
        axis, size = self._axes[number], self._launch.grid[number]
        rescaled = [name for name in axis.scales if name in changed]
        if not changed or (size == 1 and not axis.scales) or any(changed[name] <= 0 for name in rescaled):
            return size
        fitting = next(filter(None, ([*self._fitting(tier, size)] for tier in self._tiers(axis))), [])
        answers = {_evaluate(formula, {**self._integers, **changed}) for formula in fitting}
        if len(answers) == 1 and None not in answers:
            return answers.pop() or 0
        if not answers and (axis.strides_over or not rescaled):
            return size
        names = " and ".join(rescaled or changed)
        example = f"cdiv({min(axis.bounds & self._integers.keys() - set(axis.scales), default='n')}, "
        example += f"{(rescaled or axis.scales or ['BLOCK'])[0]}),"
        raise UnknownGrid(self._launch.grid, names, example)

    def _fitting(self, formulas: Iterable[Formula], size: int) -> Iterator[Formula]:
        return (formula for formula in formulas if _evaluate(formula, self._integers) == size)

    def _tiers(self, axis: _Axis) -> Iterator[Iterable[Formula]]:
        """From the likeliest kind of formula to the least likely."""
        named = [name for name, value in self._integers.items() if name not in axis.scales and value > 0]
        bounds = [name for name in named if name in axis.bounds]
        alone = [((name, None),) for name in named]
        if not axis.scales:
            yield [((name, None),) for name in bounds]
            yield alone
            if not axis.multiplied:  # the program id goes where we cannot follow it
                yield [((name, by),) for name in named for by in self._launch.constexprs if by in named and by != name]
        elif len(axis.scales) <= _MAX_SCALES:
            if axis.strides_over:
                yield (formula for formula in alone if formula[0][0] in self._launch.constexprs)
            spelled = [[pair for pair in axis.quotients if pair[1] == by and pair[0] in named] for by in axis.scales]
            yield itertools.product(*spelled)
            groups: list[Sequence[Operand]] = [bounds, named, self._sizes]
            for operands in groups:
                yield _products(operands, axis.scales)
            factors: list[Operand] = [*named, *self._sizes]
            if bounds and not axis.strides_over:
                yield ((*formula, (factor, None)) for formula in _products(bounds, axis.scales) for factor in factors)


def _products(operands: Sequence[Operand], scales: Sequence[str]) -> Iterator[Formula]:
    for chosen in itertools.product(operands, repeat=len(scales)):
        yield tuple(zip(chosen, scales))


def _evaluate(formula: Formula, integers: Mapping[str, int]) -> int | None:
    pairs = [(integers[one] if isinstance(one, str) else one, integers[by] if by else 1) for one, by in formula]
    return math.prod(-(-value // by) for value, by in pairs) if all(by > 0 for _, by in pairs) else None


def _read_axis(nodes: Sequence[ast.AST], axis: int, constexprs: set[str]) -> _Axis:
    """By names alone, across all the functions. A program id stops being one where a constexpr scales it."""
    ids: set[str] = set()
    offsets: set[str] = set()

    def scale_of(node: ast.AST) -> set[str]:
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
            return set()
        sides = ((node.left, node.right), (node.right, node.left))
        return {
            name for one, by in sides if isinstance(by, ast.Name) and holds_id(one) for name in {by.id} & constexprs
        }

    def holds_id(node: ast.AST) -> bool:
        if _asks(node, "program_id", axis) or (isinstance(node, ast.Name) and node.id in ids):
            return True
        return not scale_of(node) and any(map(holds_id, ast.iter_child_nodes(node)))

    def holds_offset(node: ast.AST) -> bool:
        return any(_asks(one, "program_id", axis) for one in ast.walk(node)) or bool(_names(node) & offsets)

    flows: list[tuple[set[str], ast.AST]] = []
    for node in nodes:
        if isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
            paired = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
            parts = zip(getattr(target, "elts", ()), getattr(value, "elts", ())) if paired else [(target, value)]
            flows += [(_names(one), other) for one, other in parts]
        elif isinstance(node, ast.For):
            flows.append((_names(node.target), node.iter))
    before = -1
    while before != (before := len(ids) + len(offsets)):
        for targets, given in flows:
            if not any(_is_call(one, "load") for one in ast.walk(given)):
                ids |= targets if holds_id(given) else set()
                offsets |= targets if holds_offset(given) else set()
    # `pid // (GROUP * columns) * GROUP` orders the tiles. Only a tile's own size is also the length of a range.
    ranges = {name for node in nodes if _is_call(node, "arange", "make_block_ptr", "zeros") for name in _names(node)}
    found = {name for node in nodes for name in scale_of(node)}
    scales = found & ranges or found
    compared = (node for node in nodes if isinstance(node, ast.Compare) and holds_offset(node))
    divided = [node for node in nodes if _is_call(node, "cdiv") and _names(node) & scales]
    operands = ([ast.unparse(one) for one in getattr(node, "args", ())] for node in divided)
    products = (node for node in nodes if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult))
    return _Axis(
        scales=tuple(sorted(scales)),
        bounds=frozenset(name for node in (*compared, *divided) for name in _names(node)),
        quotients=frozenset((pair[0], pair[1]) for pair in operands if len(pair) == 2),
        multiplied=any(map(holds_offset, products)),
        strides_over=any(_asks(node, "num_programs", axis) for node in nodes),
    )


def _names(node: ast.AST) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name)}


def _is_call(node: ast.AST, *names: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in names


def _asks(node: ast.AST, function: str, axis: int) -> bool:
    if not (isinstance(node, ast.Call) and _is_call(node, function)):
        return False
    given = [*node.args, *(keyword.value for keyword in node.keywords)]
    return bool(given) and getattr(given[0], "value", None) == axis
