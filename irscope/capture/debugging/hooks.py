"""Puts the checker on the paths of Triton's launches, eager operators, CUDA graphs and the ends of steps."""

from __future__ import annotations

import atexit
import importlib
import re
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from irscope.capture import process
from irscope.capture.debugging.checker import CHECKER
from irscope.capture.debugging.work import OperatorCall, TritonLaunch
from irscope.capture.hooks import launches, triton, window
from irscope.capture.hooks.torch_runtime import CAPTURES
from irscope.capture.import_hooks import on_import
from irscope.capture.patching import around, hide_our_frames
from irscope.capture.recorder import RECORDER
from irscope.capture.spool import SPOOL, guarded
from irscope.capture.target import TARGET
from irscope.capture.virtual import values
from irscope.model.faults import CheckName, WorkKind
from irscope.model.stages import TTIR

# In the order in which they hear of a launch: a stray access explains a NaN, and a NaN a wrong result.
CHECK_MODULES: dict[CheckName, str] = {"bounds": "bounds", "nan": "non_finite", "reference": "reference_hooks"}
IN_GRAPH = "it ran in a CUDA graph that the script captured"
_GENERATED_FILE = re.compile(r'/c[a-z2-7]{51}\.py"')
_captured: dict[int, Counter[WorkKind]] = defaultdict(Counter)  # the work in each CUDA graph


def _checked_launcher(launch: Callable[..., Any], kernel: str, names: Sequence[str], compiled: Any) -> Any:
    """The tracing goes between the checks and the launch, so that no launch of a check is taken for the script's."""
    # Inductor copies a handwritten kernel into a file of its own, and leaves it its name.
    is_inductors = compiled.name.startswith("triton_") and bool(_GENERATED_FILE.search(compiled.asm.get(TTIR.name, "")))
    kind: WorkKind = "inductor" if is_inductors else "handwritten"
    traced = launches.traced_launcher(launch, kernel, names, triton.FIRST_ARGUMENT)

    def checked(*args: Any) -> Any:
        if 0 in args[:3] or _is_captured(kind) or not CHECKER.is_checking:
            return traced(*args)
        work = TritonLaunch(kernel, kind, compiled, names, args)
        try:
            return CHECKER.run(work, partial(traced, *args))
        except BaseException as error:
            hide_our_frames(error)
            raise

    checked.__dict__.update(
        getattr(launch, "__dict__", {}), irscope=traced.__dict__["irscope"], irscope_original=launch
    )
    return checked


def _is_captured(kind: WorkKind) -> bool:
    """A graph that is captured before `--steps` begins may be replayed in them."""
    if RECORDER.capture and RECORDER.state != "muted" and not RECORDER.is_tuning:
        _captured[RECORDER.capture][kind] += 1
    return bool(RECORDER.capture)


triton.checked_launcher = _checked_launcher
window.WHEN_STEP_BEGINS.append(CHECKER.begin_step)
atexit.register(CHECKER.finish)  # after `process.finish`, so that it runs before it


def _finish_with_forked_child() -> None:
    """Such a child skips atexit."""
    if (util := sys.modules.get("multiprocessing.util")) and sys.modules["multiprocessing"].parent_process():
        util.Finalize(None, CHECKER.finish, exitpriority=-999)


process.WHEN_OPENED.append(_finish_with_forked_child)


@on_import("torch")
def _start_checks(torch: Any) -> None:
    if TARGET.is_cpu:  # where only a compile would open it
        SPOOL.folder()
    for name, module in CHECK_MODULES.items():
        if CHECKER.is_on(name):
            with guarded(f"starting the check for {name}"):
                importlib.import_module(f"{__package__}.{module}")
    if any("operator" in check.kinds for check in CHECKER.checks):
        _follow_operators(torch)


def _follow_operators(torch: Any) -> None:
    """Autograd's threads take the mode from the thread that calls backward(), and any other thread gets its own."""
    tracers = list(torch._C._TorchDispatchModeKey.__members__.values())

    class Operators(torch.utils._python_dispatch.TorchDispatchMode):
        supports_higher_order_operators = True

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # Dynamo passes over all of our files, and torch would import it to tell it so

        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            try:
                if not (CHECKER.is_checking or RECORDER.capture) or any(map(torch._C._get_dispatch_mode, tracers)):
                    return operator(*args, **kwargs)
                # A subclass such as DTensor comes back with its plain tensors.
                if any(kind.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl for kind in types):
                    return NotImplemented
                if _only_views(operator) or not _can_check(operator):
                    return operator(*args, **kwargs)
                return CHECKER.run(OperatorCall(operator, args, kwargs), partial(operator, *args, **kwargs))
            except BaseException as error:
                hide_our_frames(error)
                raise

    mode = Operators()  # torch 2.9 frees a mode as it pops it, if the stack held the only reference

    @contextmanager
    def following() -> Iterator[None]:
        # Entering the mode would also set flags of the whole process, by which torch chooses other paths.
        torch._C._push_on_torch_dispatch_stack(mode)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    @around(threading.Thread, "_bootstrap_inner")
    def _(run: Any, thread: Any) -> None:
        with following():
            run(thread)

    if not hasattr(torch._C._dynamo.guards, "set_is_in_mode_without_ignore_compile_internals"):

        @on_import("torch._dynamo.guards")
        def _guard_under_the_mode(guards: Any) -> None:
            """In torch 2.9, a guard that was made without the mode fails under it, so each call would compile."""

            @around(guards.CheckFunctionManager, "__init__")
            def _(make: Any, *args: Any, **kwargs: Any) -> None:
                with following(), CHECKER.resting():
                    make(*args, **kwargs)

    torch._C._push_on_torch_dispatch_stack(mode)


def _only_views(operator: Any) -> bool:
    """`lift_fresh` brings in a new tensor. In inference mode, `to` and `reshape` arrive whole, and may copy."""
    torch = sys.modules["torch"]
    is_view = getattr(operator, "is_view", False) and operator is not torch.ops.aten.lift_fresh.default
    return is_view and not torch.is_inference_mode_enabled()


def _can_check(operator: Any) -> bool:
    if getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None):
        return False
    if _is_captured("operator"):
        return False
    if not hasattr(operator, "_schema"):
        CHECKER.pass_over("operator", "it is a higher-order operator, such as uncompiled flex attention")
        return False
    if not (TARGET.is_real_gpu or TARGET.is_cpu) and (values.is_dry() or not values.ENABLED):
        if not operator.is_view:
            CHECKER.pass_over("operator", "the virtual GPU did not compute it")
        return False
    return True


@on_import("torch.cuda.graphs")
def _count_replays(graphs: Any) -> None:
    @around(graphs.CUDAGraph, "replay")
    def _(replay: Any, graph: Any) -> Any:
        if CHECKER.is_checking:
            for kind, count in _captured[CAPTURES.get(graph, 0)].items():
                CHECKER.pass_over(kind, IN_GRAPH, count)
        with CHECKER.resting():  # a virtual GPU replays by calling the operators
            return replay(graph)


@on_import("torch._inductor.output_code")
def _run_uncaptured(module: Any) -> None:
    @around(module.CompiledFxGraph, "post_compile")
    def _(post_compile: Any, graph: Any, inputs: Any, constants: Any, options: Any) -> Any:
        if options["cudagraphs"]:
            options["cudagraphs"].value = False
            CHECKER.note("Inductor's CUDA graphs ran uncaptured, so that each launch could be checked.")
        return post_compile(graph, inputs, constants, options)
