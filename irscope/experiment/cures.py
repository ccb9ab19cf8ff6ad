"""Looks for the fault of a guilty launch in a trial of it. Only a worker process imports this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
import triton

from irscope import text
from irscope.experiment import replay
from irscope.experiment.jobs import Tolerance
from irscope.model.faults import WorkKind


@dataclass(frozen=True)
class ReadyTrial:
    """It runs on `memory`."""

    launch: replay.Launch
    memory: Sequence[Any]
    compiled: Any
    arguments: dict[str, Any]
    grid: tuple[int, ...]
    run: Callable[[], object]
    tolerance: Tolerance

    def fault(self) -> str | None:
        """Give the fault as a clause, or None if it is gone. A trial that would stray is never launched."""
        launch, check = self.launch, self.launch.record["fault"]
        launch.restore(self.memory)
        if stray := self._stray_access(must_see_all=check == "bounds"):
            return stray
        if check == "nan":
            counts = launch.non_finite(self.run, self.memory).items()
            return "; ".join(f"{path} has {text.count(count, 'non-finite value')}" for path, count in counts) or None
        self.run()
        torch.cuda.synchronize()
        wrong = self._wrong(launch.outputs).items() if check == "reference" else ()
        return "; ".join(f"{path} is off by {error:.3g} times the tolerance" for path, error in wrong) or None

    def changed_results(self, base: Sequence[Any]) -> list[str]:
        """Name the outputs that the last run got otherwise than the base, where the base's were finite."""
        expected, now = [stored.clone() for stored in base], self.launch.tensors(self.memory)
        for path, tensor in self.launch.tensors(expected).items():
            if tensor.is_floating_point() and 0 not in tensor.stride():
                tensor.copy_(torch.where(tensor.double().isfinite(), tensor, now[path]))
        return list(self._wrong(expected))

    def _wrong(self, expected: Sequence[Any]) -> dict[str, float]:
        errors = self.launch.errors(self.memory, expected, **asdict(self.tolerance))
        return {path: error for path, error in errors.items() if error > 1}

    def _stray_access(self, must_see_all: bool) -> str | None:
        from irscope.capture.debugging import bounds, pointers
        from irscope.capture.debugging.work import TritonLaunch

        compiled, driver = self.compiled, triton.runtime.driver.active
        stream = driver.get_current_stream(driver.get_current_device())
        head = (*self.grid, stream, compiled.function, compiled.packed_metadata, None, None, None)
        kind: WorkKind = "inductor" if self.launch.is_inductors else "handwritten"
        launch = TritonLaunch("", kind, compiled, list(self.arguments), (*head, *self.arguments.values()))
        try:
            fault = bounds.find_fault(launch)
        except pointers.Unchecked as reason:
            if must_see_all:
                raise ValueError(f"its accesses cannot be checked, since {reason}") from None
            return None
        if fault is None:
            return None
        outside = fault.facts.get("bytes_outside")
        how_far = f" by {text.count(abs(outside), 'byte')}" if isinstance(outside, int) else ""
        return f"its {fault.op} would leave {fault.facts.get('argument') or 'every allocation'}{how_far}"
