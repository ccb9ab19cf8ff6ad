"""Builds a .cu file of this folder whose entry points are plain C. Without torch's headers that takes seconds."""

import ctypes
import os
import sys
from functools import partial
from pathlib import Path

import torch
from torch.utils import cpp_extension


class Unavailable(Exception):
    """Says why an implementation is left out."""


def skip(name, reason):
    print(f"skipping {name}: {reason}", file=sys.stderr)


def require_toolkit():
    if os.environ.get("IRSCOPE_TARGET", "gpu") != "gpu":
        raise Unavailable("the virtual GPU cannot run CUDA C++")
    if torch.version.hip or torch.cuda.get_device_capability() < (8, 0):
        raise Unavailable("it needs an NVIDIA GPU of sm_80 or later")
    if not cpp_extension.CUDA_HOME or not Path(cpp_extension.CUDA_HOME, "bin", "nvcc").exists():
        raise Unavailable("nvcc was not found; install the CUDA toolkit, or set CUDA_HOME")
    if not cpp_extension.is_ninja_available():
        raise Unavailable("ninja was not found; `pip install ninja`")


def build(file, includes=()):
    require_toolkit()
    source = Path(__file__).resolve().with_name(file)
    arch = "{}{}".format(*torch.cuda.get_device_capability())
    # -lineinfo links machine code to source lines and changes no instruction. `code=compute_…` keeps the PTX.
    flags = ["-O3", "-lineinfo", *(f"-gencode=arch=compute_{arch},code={kind}_{arch}" for kind in ("sm", "compute"))]
    try:
        path = cpp_extension.load(
            source.stem,
            [str(source)],
            extra_cuda_cflags=flags,
            extra_include_paths=list(map(str, includes)),
            is_python_module=False,
        )
    except (RuntimeError, OSError) as error:
        lines = str(error).strip().splitlines()
        reason = next((line for line in lines if "error" in line or "fatal" in line), lines[0])
        raise Unavailable(f"{file} did not build: {reason}") from error
    return ctypes.CDLL(path)


def entry(function, *arguments):
    """An entry point, ready to be called on the current stream, which is its last parameter.

    The caller makes the call, so that the launch is charged to the caller's line.
    """

    def as_c(value):
        if isinstance(value, torch.Tensor):
            return ctypes.c_void_p(value.data_ptr())
        return ctypes.c_float(value) if isinstance(value, float) else ctypes.c_int(value)

    def check(error, *_):
        if error:
            raise RuntimeError(f"{function.__name__}: {error.decode()}")

    function.restype, function.errcheck = ctypes.c_char_p, check
    return partial(function, *map(as_c, arguments), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
