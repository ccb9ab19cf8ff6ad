"""Gives a hand-written kernel its values, with Triton's interpreter."""

from __future__ import annotations

import ast
import ctypes
import importlib
import mmap
import os
import signal
import time
import types
import warnings
import zlib
from collections.abc import Iterator
from typing import Any, NoReturn

from irscope.capture.virtual import values

Memory = dict[int, int]  # address to size
_settled: set[object] = set()  # launches that are known to change nothing, with the contents of their tensors


def run(function: Any, grid: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
    if function is None:
        values.missing("a kernel compiled from IR", "there is no Python to interpret")
        return
    what = f"kernel {function.__name__}"
    if values.exhausted(function, what):
        return
    started = time.process_time()
    leaves = list(_leaves(arguments))
    tensors = [leaf for leaf in leaves if hasattr(leaf, "untyped_storage")]
    memory = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in tensors}
    # A benchmark repeats one launch. Once it has left its tensors as they were, it will do so again.
    launch = (function, grid, *(leaf.data_ptr() if hasattr(leaf, "data_ptr") else repr(leaf) for leaf in leaves))
    before, seconds = _contents(memory), 0.0
    if (launch, before) not in _settled:
        on_host = {tensor.untyped_storage().data_ptr() for tensor in tensors if not tensor.is_cuda}
        private = {address: size for address, size in memory.items() if address in on_host and size}
        failure, seconds = _in_fork(function, grid, arguments, private)
        if failure:
            values.missing(what, failure)
        # A table of addresses leads to memory that we do not watch.
        elif before == _contents(memory) and not any("int64" in str(tensor.dtype) for tensor in tensors):
            _settled.add((launch, before))
    values.spend(function, seconds + time.process_time() - started)


def _leaves(arguments: tuple[Any, ...]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _leaves(argument)
        elif hasattr(getattr(argument, "base", None), "untyped_storage"):  # a descriptor, or a reinterpreted tensor
            yield from (argument.base, getattr(argument, "shape", None), getattr(argument, "strides", None))
        else:
            yield argument


def _contents(memory: Memory) -> tuple[int, ...]:
    views = [(ctypes.c_char * size).from_address(address) for address, size in memory.items() if size]
    return tuple(checksum(view) for view in views for checksum in (zlib.crc32, zlib.adler32))


def _in_fork(function: Any, grid: tuple[int, ...], arguments: tuple[Any, ...], private: Memory) -> tuple[str, float]:
    """Return any failure and the CPU time. The interpreter patches `triton.language`, and may crash.

    CUDA tensors are in shared memory already. The `private` memory of CPU tensors comes back through a copy.
    """
    for name in ("bfloat16", "libdevice"):  # once here, and not in every fork
        importlib.import_module(f"irscope.capture.virtual.{name}")
    copies = {address: (ctypes.c_char * size).from_buffer(mmap.mmap(-1, size)) for address, size in private.items()}
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        child = os.fork()
    if child == 0:
        _interpret_and_exit(function, grid, arguments, copies, writing)
    os.close(writing)
    with open(reading, errors="replace") as pipe:
        failure = pipe.read()
    _, status, usage = os.wait4(child, 0)
    if os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGPROF:
        failure = values.OVER_BUDGET
    elif os.WIFSIGNALED(status):
        failure = f"the interpreter died of {signal.Signals(os.WTERMSIG(status)).name}; is an access out of bounds?"
    for address, copy in () if failure else copies.items():
        ctypes.memmove(address, copy, len(copy))
    return failure, usage.ru_utime + usage.ru_stime


def _interpret_and_exit(
    function: Any, grid: tuple[int, ...], arguments: tuple[Any, ...], copies: dict[int, Any], errors: int
) -> NoReturn:
    try:
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, values.remaining(function))
        warnings.simplefilter("ignore")  # NumPy's, of overflows that a GPU takes silently
        _interpreted()(function).run(*map(_as_passed, function.params, arguments), grid=grid, warmup=False)
        for address, copy in copies.items():
            ctypes.memmove(copy, address, len(copy))
    except BaseException as error:
        while error.__cause__ is not None:
            error = error.__cause__
        os.write(errors, f"the interpreter raised {error!r:.200}".encode())
    finally:
        os._exit(0)


def _as_passed(parameter: Any, argument: Any) -> Any:
    """A compiled kernel gets a float as a typed scalar, and the interpreter would leave it Python's."""
    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter

    if not isinstance(argument, float) or parameter.is_constexpr:
        return argument
    dtype, name = (tl.float64, "float64") if parameter.annotation_type == "fp64" else (tl.float32, "float32")
    return tl.tensor(interpreter.TensorHandle(np.array([argument], name), dtype), dtype)


def _interpreted() -> Any:
    """Turn this process's Triton into the interpreter, and return a wrapper for JIT functions."""
    from triton.runtime import JITFunction, interpreter

    from irscope.capture.virtual import bfloat16, libdevice

    bfloat16.install()
    libdevice.install()
    wrappers: dict[Any, Any] = {}

    def wrap(function: Any) -> Any:
        if function.fn not in wrappers:
            libdevice.install_in(function.fn.__globals__)
            wrappers[function.fn] = interpreter.InterpretedFunction(function.fn)
        return wrappers[function.fn]

    def bind(function: Any, owner: Any, _: Any = None) -> Any:
        return function if owner is None else types.MethodType(function, owner)

    JITFunction.__call__ = lambda function, *args, **kwargs: wrap(function)(*args, **kwargs)
    JITFunction.__get__ = bind
    # "Device" memory is the host's already, so nothing is copied in or out.
    interpreter.GridExecutor._init_args_hst = lambda _, args, kwargs: (args, kwargs)
    interpreter.GridExecutor._restore_args_dev = lambda *_: None
    patch_tensor = interpreter._patch_lang_tensor

    def with_index(tensor: Any, *args: Any) -> None:
        patch_tensor(tensor, *args)
        tensor.__index__ = lambda self: int(self.handle.data.item())  # NumPy 2.4 refuses int() of a 1-d array

    patch_language = interpreter._patch_lang
    patched: dict[int, Any] = {}

    def once_per_module(function: Any) -> Any:
        """Triton patches its whole language at each call of a helper such as `tl.sum`. Here nothing undoes it."""
        if id(function.__globals__) not in patched:
            patched[id(function.__globals__)] = patch_language(function)
        return patched[id(function.__globals__)]

    def with_tensor_counter(transformer: Any, loop: ast.For) -> Any:
        """A compiled loop's counter is a tensor, and an assignment makes it one here."""
        if isinstance(loop.target, ast.Name) and ast.unparse(loop.iter).startswith(("range(", "tl.range(")):
            loop.body.insert(0, ast.Assign([loop.target], ast.Name(loop.target.id, ast.Load()), lineno=loop.lineno))
        return transformer.generic_visit(loop)

    interpreter.ASTTransformer.visit_For = with_tensor_counter
    interpreter._patch_lang_tensor, interpreter._patch_lang = with_index, once_per_module
    return wrap
