"""Finds what stood between the script and a launch: a grid function, heuristics, an autotuner, or Inductor."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from types import FrameType
from typing import Any, Literal

from irscope.capture.keeping.names import CannotKeep
from irscope.capture.keeping.sources import Bundle
from irscope.model import Scalar
from irscope.model.kept import Config, Inductor

_MOST_FRAMES = 24
_LAYERS = ("/triton/runtime/jit.py", "/triton/runtime/autotuner.py", "/_inductor/runtime/triton_heuristics.py")


class Caller:
    """The caller is read from the stack at the launch, so that no other launch pays for a hook."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self.grid_from: Literal["function", "tuple", "opaque"] = "tuple"
        self.heuristics: dict[str, Any] = {}
        self.notes: list[str] = []
        self._grid: Any = None
        self._autotuner: Any = None
        self._inductor: Any = None
        frame: FrameType | None = sys._getframe()
        for _ in range(_MOST_FRAMES):
            if frame is None or self._inductor is not None:
                break
            if frame.f_code.co_filename.endswith(_LAYERS) and frame.f_code.co_name in ("run", "<lambda>"):
                self._read(frame.f_locals)
            frame = frame.f_back

    @cached_property
    def function(self) -> Any:
        """A kernel from a compile worker or the cache has lost its Python function, which is slow to load again."""
        if (tuner := self._inductor) is None:
            return self._function
        return tuner.fn if tuner.fn.fn is not None else tuner._reload_kernel().fn

    def _read(self, variables: Mapping[str, Any]) -> None:
        layer: Any = variables.get("self")
        inner = layer
        if hasattr(layer, "inductor_meta"):
            self._inductor = layer
            return
        while hasattr(inner, "fn") and not hasattr(inner, "src"):
            inner = inner.fn
        if getattr(inner, "src", None) != getattr(self._function, "src", ""):  # a hook of another kernel launched it
            return
        if callable(grid := variables.get("grid") or variables.get("kwargs", {}).get("grid")):
            self._grid = grid
        if hasattr(layer, "best_config"):
            self._autotuner = layer
        self.heuristics = {**getattr(layer, "values", {}), **self.heuristics}

    def write(self, bundle: Bundle, constants: Mapping[str, str], values: Mapping[str, Any], grid: Any) -> None:
        """Fill caller.py. `constants` are expressions in it, and `values` the launch's plain arguments."""
        lifted = {
            name: self._lift(bundle, heuristic, f"The heuristic for {name}")
            for name, heuristic in self.heuristics.items()
        }
        self.heuristics = {name: text for name, text in lifted.items() if text}
        hook = self._autotuner and self._autotuner.best_config.pre_hook
        last = [f"constants = {_table(constants)}", f"heuristics = {_table(self.heuristics)}"]
        last.append(f"pre_hook = {hook and self._lift(bundle, hook, 'The pre-hook')}")
        if definition := self._inductor and _inductor_grid(self._inductor, values, grid):
            self.grid_from = "function"
            last.append(definition)
        else:
            text = self._grid and self._lift(bundle, self._grid, "The grid function")
            self.grid_from = "function" if text else "opaque" if self._grid else "tuple"
            last += [f"grid = {text}"] * (text != "grid")
        bundle.caller.statements += last

    def _lift(self, bundle: Bundle, function: Any, what: str) -> str | None:
        try:
            rehearsal = Bundle()  # so that a failure leaves no half of it behind
            rehearsal.expression(rehearsal.caller, function)
            text = bundle.expression(bundle.caller, function)
            if {"constants", "heuristics"} & bundle.caller.bound.keys():
                raise CannotKeep("it uses a name that is taken")
            return text
        except Exception as error:
            self.notes.append(f"{what} is not kept: {error}.")
            return None

    def configs(self) -> tuple[Config, ...]:
        listed = []
        for config in getattr(self._autotuner, "configs", []):
            options = {name: value for name, value in config.all_kwargs().items() if name not in config.kwargs}
            constants = _plain(config.kwargs)
            listed.append(
                Config(constants, _plain(options), tuple(name for name in config.kwargs if name not in constants))
            )
        return tuple(listed)

    def inductor(self) -> Inductor | None:
        if (tuner := self._inductor) is None:
            return None
        key = getattr(sys.modules[type(tuner).__module__], "generate_lookup_hash_from_source_code", None)
        return Inductor(
            heuristic=tuner.heuristic_type.name.lower(),
            size_hints=tuner.size_hints and {str(name): int(size) for name, size in tuner.size_hints.items()},
            lookup_key=key and key(str(tuner.size_hints), tuner.fn.src),
            meta=_plain(tuner.inductor_meta),
            mix_order_values=_mix_order_values(tuner),
        )


def _mix_order_values(tuner: Any) -> dict[str, tuple[int, ...]]:
    """Inductor is asked, since it passes over an entry beyond its limits in silence."""
    is_valid = getattr(sys.modules[type(tuner).__module__], "is_valid_mix_order_reduction_config", None)
    if not is_valid or not (split := tuner.inductor_meta.get("RSPLIT_SIZE")):
        return {}
    own, facts = tuner.launchers[0].config.kwargs, (split, tuner.size_hints.get("r0_"), tuner.inductor_meta)
    offered = {"XBLOCK": [1 << bit for bit in range(split.bit_length())], "NUM_STAGES": list(range(1, 9))}
    return {name: tuple(value for value in offered[name] if is_valid({**own, name: value}, *facts)) for name in offered}


class _Symbol(str):
    """It stands for a block size by its name. Inductor asserts that some of them divide others."""

    def __mod__(self, other: object) -> Any:
        return 0


def _inductor_grid(tuner: Any, values: Mapping[str, Any], grid: Any) -> str | None:
    """Return Inductor's own formula, if it gives this launch's grid. A template's grid is computed by its caller."""
    with suppress(Exception):
        blocks = {name: _Symbol(name) for name in tuner.launchers[0].config.kwargs}
        expression = sys.modules["torch._inductor.runtime.triton_heuristics"].GridExpr.from_meta(
            tuner.inductor_meta, blocks
        )
        lines = [*expression.prefix, f"return {expression.x_grid}, {expression.y_grid}, {expression.z_grid}"]
        used = [name for name in dict.fromkeys(re.findall(r"\w+", " ".join(lines))) if name in values]
        text = "\n    ".join(["def grid(meta):", *(f'{name} = meta["{name}"]' for name in used), *lines])
        exec(text, scope := {})  # type: ignore[var-annotated]
        if used and scope["grid"](values) == grid:
            return text
    return None


def _table(expressions: Mapping[str, str]) -> str:
    return (
        "{" + "".join(f"\n    {name!r}: {text}," for name, text in expressions.items()) + "\n" * bool(expressions) + "}"
    )


def _plain(values: Mapping[str, Any]) -> dict[str, Scalar]:
    return {name: value for name, value in values.items() if type(value) in (bool, int, float, str, type(None))}
