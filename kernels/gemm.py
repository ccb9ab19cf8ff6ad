"""Compares a float16 matrix product by cuBLAS, Triton and CUTLASS over three shapes."""

import argparse
import importlib.util
from pathlib import Path

import torch
from cuda_build import Unavailable, build, entry, require_toolkit, skip
from matmul import matmul

import irscope

SHAPES = [
    (4096, 4096, 4096),
    (8192, 1024, 1024),
    (64, 4096, 4096),  # too few tiles to fill a GPU
]
SMALL_SHAPES = [(64, 64, 64), (16, 128, 32)]


def cutlass_headers():
    """Found without an import, since the package's Python half needs more than its headers do."""
    package = importlib.util.find_spec("cutlass_library")
    for folder in (package and package.submodule_search_locations) or ():
        if (headers := Path(folder, "source", "include")).is_dir():
            return headers
    raise Unavailable("its headers were not found; `pip install --no-deps nvidia-cutlass`")


def load_cutlass():
    require_toolkit()
    library = build("gemm_cutlass.cu", [cutlass_headers()])

    def cutlass(a, b):
        (m, k), n = a.shape, b.shape[1]
        c = a.new_empty(m, n)
        entry(library.run_gemm, a, b, c, m, n, k)()
        return c

    return cutlass


def cublas(a, b):
    return a @ b


def compare(implementations, m, n, k, repeats):
    with irscope.paused():
        # Scaled so that the product's elements are near 1, and one tolerance fits every k.
        a, b = torch.randn(m, k, device="cuda").half(), (torch.randn(k, n, device="cuda") / k**0.5).half()
        expected = a.double() @ b.double()
    for name, implementation in implementations.items():
        with irscope.paused():
            implementation(a, b)  # compiles and tunes
        for repeat in range(1, repeats + 1):
            with irscope.region(name, m=m, n=n, k=k):
                c = implementation(a, b)
                if repeat == repeats:
                    irscope.check_close(c, expected, rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny shapes, for the virtual GPU")
    small = parser.parse_args().small

    implementations = {"cublas": cublas, "triton": matmul}
    try:
        implementations["cutlass"] = load_cutlass()
    except Unavailable as reason:
        skip("cutlass", reason)
    torch.manual_seed(0)
    for shape in SMALL_SHAPES if small else SHAPES:
        compare(implementations, *shape, repeats=2 if small else 20)
    print("gemm: correct")
