"""Hands each launch and operator to the checks that are on, counts what they covered, and stops at the first fault.

A check is a module that `hooks.CHECK_MODULES` names. It is imported just after torch, and calls `CHECKER.add`.
Its methods never run for a tuner's trials, a compile's own work or steps outside `--steps`. Those that hear of work
mostly read metadata, and enter `unseen()` when they touch data. If one raises, the trace gets a warning and the launch
counts as unchecked.
"""

from __future__ import annotations

import fcntl
import functools
import gc
import math
import os
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, ClassVar, NoReturn, cast

from irscope.capture import marks, process
from irscope.capture.debugging.work import FIRST_ARGUMENT, OperatorCall, TritonLaunch, Work
from irscope.capture.hooks.launches import describe_argument
from irscope.capture.keeping.keeper import KEEPER
from irscope.capture.native.observer import OBSERVER
from irscope.capture.recorder import RECORDER
from irscope.capture.spool import SPOOL, guarded
from irscope.capture.unobserved import Unobserved
from irscope.capture.virtual.operations import current_place
from irscope.model.events.faults import Checked, FaultFound
from irscope.model.faults import CheckName, Coverage, Debugging, Facts, Fault, RoundingNote, WorkKind
from irscope.model.spool import FAULT_FILE
from irscope.variables import CHECKS_VARIABLE

FAILED = "irscope failed to check it"
PASSED_OVER = "the check did not reach it"
STOPPED = "the run stopped first"
_MOST_OVERHEADS = 1024


class Check:
    """It calls `CHECKER.count` once for each launch of its `kinds`. Any that it leaves out count as unchecked."""

    name: ClassVar[CheckName]
    kinds: ClassVar[tuple[WorkKind, ...]]

    def before_launch(self, launch: TritonLaunch) -> None:
        pass

    def after_launch(self, launch: TritonLaunch) -> None:
        """The launch has been queued, and nothing has waited for it."""

    def before_operator(self, call: OperatorCall) -> None:
        """Only a check with `operator` among its kinds hears of them. Most views are left out."""

    def after_operator(self, call: OperatorCall) -> None:
        pass

    def end_step(self) -> None:
        """`CHECKER.step` is still the step that ends."""

    def finish(self) -> None:
        """The script has ended with no fault so far. A fault may still be reported."""


class _PerThread(threading.local):
    inside = 0
    excused: CheckName | None = None


_THREAD = _PerThread()
_overheads: list[tuple[int, int]] = []  # that are not written yet


class _OwnLaunch:
    def __enter__(self) -> None:
        self._start = time.time_ns()
        RECORDER.hide(+1)

    def __exit__(self, *_: object) -> None:
        RECORDER.hide(-1)
        _note_overhead(self._start)


class _Unseen(Unobserved):
    def __enter__(self) -> None:
        native = sys.modules["torch"]._C
        self._records_grad, self._start = native.is_grad_enabled(), time.time_ns()
        super().__enter__()
        native._set_grad_enabled(False)
        OBSERVER.hide(+1)
        _THREAD.inside += 1

    def __exit__(self, *_: object) -> None:
        _THREAD.inside -= 1
        OBSERVER.hide(-1)
        sys.modules["torch"]._C._set_grad_enabled(self._records_grad)
        super().__exit__()
        _note_overhead(self._start)


def _note_overhead(start_ns: int) -> None:
    _overheads.append((start_ns, time.time_ns()))
    if len(_overheads) >= _MOST_OVERHEADS:
        _write_overheads()


def _write_overheads() -> None:
    written = _overheads[:]
    del _overheads[: len(written)]
    marks.write_overheads(written)


class Checker:
    def __init__(self, names: str) -> None:
        self.names = cast(tuple[CheckName, ...], tuple(filter(None, names.split(","))))
        self.step = 0
        self.has_steps = self._is_stopping = False
        self.checks: list[Check] = []
        self._listeners: dict[str, list[tuple[Check, Callable[..., None]]]] = defaultdict(list)  # by the method
        self.rounding: list[RoundingNote] = []  # a check replaces or extends this list
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        _overheads.clear()
        self._reporting = threading.RLock()
        self._counts: Counter[tuple[CheckName, WorkKind, str | None]] = Counter()
        self._launches: Counter[WorkKind] = Counter()
        self._notes: dict[str, None] = {}

    def add(self, check: Check) -> None:
        self.checks.append(check)
        for method in (name for name in vars(Check) if name in vars(type(check)) and not name.startswith("_")):
            self._listeners[method].append((check, getattr(check, method)))

    def is_on(self, name: CheckName) -> bool:
        return name in self.names

    @property
    def is_checking(self) -> bool:
        """What this thread launches now is the script's own, and in a step that was asked for."""
        return not _THREAD.inside and RECORDER.state == "recording"

    @contextmanager
    def resting(self) -> Iterator[None]:
        """The checks hear of nothing that this thread does in here."""
        _THREAD.inside += 1
        try:
            yield
        finally:
            _THREAD.inside -= 1

    @contextmanager
    def without(self, check: CheckName) -> Iterator[None]:
        """That check hears of nothing that this thread does in here, and counts it for itself."""
        _THREAD.excused = check
        try:
            with self.resting() if self.names == (check,) else nullcontext():
                yield
        finally:
            _THREAD.excused = None

    def is_checking_for(self, check: CheckName) -> bool:
        return self.is_checking and _THREAD.excused != check

    def unseen(self) -> AbstractContextManager[None]:
        """Neither the trace, the checks, autograd, autocast nor a mode of the script's sees the work in here."""
        return nullcontext() if _THREAD.inside else _Unseen()

    def own_launch(self) -> AbstractContextManager[None]:
        """The trace does not see the launch in here. It is quicker than `unseen`, and hides no operator of torch's."""
        return _OwnLaunch()

    def count(self, check: CheckName, kind: WorkKind, unchecked: str | None = None, launches: int = 1) -> None:
        """Count launches as checked, or else give the reason as a clause, such as "it has no FX nodes"."""
        self._counts[check, kind, unchecked] += launches

    def note(self, sentence: str) -> None:
        """Tell the user once how this run differs from a plain one."""
        self._notes[sentence] = None

    def report(self, fault: Fault, work: Work | None = None, expected: Mapping[str, Any] | None = None) -> NoReturn:
        """Record the fault, keep its launch with `inputs_before()`, and end the process from any thread.

        `expected` has the right values of the launch's outputs, by their paths.
        """
        with self._reporting:
            self._is_stopping = True
            kind = work.kind if work else "inductor"
            if (work or fault.kernel) and STOPPED in self._coverage(fault.check, kind).unchecked:
                self.count(fault.check, kind)  # the guilty launch
            # The command ends all processes once this file has a byte, and no process that reports still locks it.
            with suppress(OSError):
                signal = os.open(os.path.join(SPOOL.root, FAULT_FILE), os.O_RDWR | os.O_CREAT, 0o666)
                fcntl.flock(signal, fcntl.LOCK_SH)
                os.write(signal, b"!")
            with self.unseen():
                with guarded("recording a fault"):
                    self._record(fault, work)
                if isinstance(work, TritonLaunch) and work.arguments:
                    _keep(work, expected)
            self.write_progress()
            process.finish()
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            os._exit(1)  # no exception would do, since the script may catch it

    def _record(self, fault: Fault, work: Work | None) -> None:
        step = next(step for step in (fault.step, work.step if work else None, self.step) if step is not None)
        fault = replace(
            fault,
            kernel=fault.kernel or (work.kernel if isinstance(work, TritonLaunch) else None),
            operator=fault.operator or (work.name if isinstance(work, OperatorCall) else None),
            step=step if self.has_steps or _has_optimizer() else None,
            facts=_storable(fault.facts),
            values=_storable(fault.values),
        )
        place = (work and work.place) or ((0, None, 0) if work and work.issued else current_place(()))
        event = FaultFound(fault, work.issued if work else None, *place)
        if isinstance(work, TritonLaunch):
            described = (part for named in work.arguments.items() for part in describe_argument(*named))
            event = replace(event, grid=work.grid, arguments=tuple(described))
        SPOOL.write(event)

    # What the hooks call

    def run(self, work: Work, perform: Callable[[], Any]) -> Any:
        """Do the script's work between the checks."""
        is_launch = isinstance(work, TritonLaunch)
        self._launches[work.kind] += is_launch
        work.step = self.step
        if not (RECORDER.timing.timer.logs_calls and (is_launch or _is_on_gpu(work))):
            with guarded("placing a launch"):
                work.place = current_place(work.args if isinstance(work, OperatorCall) else ())
        with sys.modules["torch"]._C.DisableTorchFunction():
            self._tell("before_launch" if is_launch else "before_operator", work)
        start = time.time_ns()
        result = perform()
        work.issued = start, time.time_ns()
        if isinstance(work, OperatorCall):
            work.result = result
        with sys.modules["torch"]._C.DisableTorchFunction():
            self._tell("after_launch" if is_launch else "after_operator", work)
        return result

    def _tell(self, method: str, *work: Work) -> None:
        for check, listen in self._listeners[method]:
            if work and (check.name == _THREAD.excused or check.name in work[0].failed):
                continue
            try:
                listen(*work)
            except Exception:
                if work and work[0].kind in check.kinds:
                    work[0].failed += (check.name,)
                    self.count(check.name, work[0].kind, FAILED)
                with guarded(f"checking for {check.name}"):
                    raise

    def pass_over(self, kind: WorkKind, reason: str, launches: int = 1) -> None:
        """Count launches that no check can look at."""
        self._launches[kind] += launches * (kind != "operator")
        for check in self.checks:
            if kind in check.kinds:
                self.count(check.name, kind, reason, launches)

    def begin_step(self, number: int) -> None:
        if self.is_checking:
            with self.unseen():
                self._tell("end_step")
            self.write_progress()
        self.step, self.has_steps = number, True

    def finish(self) -> None:
        if SPOOL.is_open:
            with self.unseen() if self.checks else nullcontext():  # torch may never have been imported
                self._tell("finish")
            self.write_progress()

    def write_progress(self) -> None:
        _write_overheads()
        if SPOOL.is_open:
            coverage = (self._coverage(check.name, kind) for check in self.checks for kind in check.kinds)
            covered = tuple(row for row in coverage if row.total)
            SPOOL.write(Checked(Debugging(self.names, (), covered, tuple(self.rounding), tuple(self._notes))))

    def _coverage(self, check: CheckName, kind: WorkKind) -> Coverage:
        counts = {reason: count for (*key, reason), count in list(self._counts.items()) if key == [check, kind]}
        unchecked = {str(reason): count for reason, count in counts.items() if reason is not None and count}
        if (left := self._launches[kind] - sum(counts.values())) > 0:
            unchecked[STOPPED if self._is_stopping else PASSED_OVER] = left
        return Coverage(check, kind, counts.get(None, 0), unchecked)


def _keep(launch: TritonLaunch, expected: Mapping[str, Any] | None) -> None:
    inputs = functools.cache(launch.inputs_before)

    def put_right() -> None:
        copies = replace(launch, raw=(*launch.raw[:FIRST_ARGUMENT], *inputs().values())).tensors
        for path, values in (expected or {}).items():
            copies[path].copy_(values.reshape(copies[path].shape))

    if KEEPER:
        KEEPER.keep_guilty(launch.kernel, launch.grid, launch.caller, inputs, put_right if expected else None)


def _has_optimizer() -> bool:
    """Then the first step is under way. With no sign of steps, the analysis tells them from the launches."""
    optimizer = sys.modules["torch"].optim.Optimizer
    return any(issubclass(type(held), optimizer) for held in gc.get_objects())


def _is_on_gpu(call: Any) -> bool:
    first = call.args[0] if call.args else None
    first = first[0] if isinstance(first, list) and first else first
    return getattr(first, "is_cuda", False) or getattr(call.kwargs.get("device"), "type", None) == "cuda"


def _storable(facts: Facts) -> Facts:
    """JSON has no NaN and no infinity, so they become `nan`, `inf` and `-inf`, which `float` reads."""
    return {
        name: str(value) if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in facts.items()
    }


CHECKER = Checker(os.environ.get(CHECKS_VARIABLE, ""))
