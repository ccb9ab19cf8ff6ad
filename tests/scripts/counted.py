"""Kernels whose counters are known by construction, launched in each way that `--counters` has to follow."""

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import irscope

PROGRAMS = 2048


@gluon.jit
def flip(x_ptr, out_ptr, PHASES: gl.constexpr):
    """A warp writes rows and reads columns. Unswizzled, with one phase, a column lies in one bank."""
    by_rows: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    by_columns: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1])
    start = gl.program_id(0) * 1024
    rows = gl.arange(0, 32, layout=gl.SliceLayout(1, by_rows))[:, None]
    columns = gl.arange(0, 32, layout=gl.SliceLayout(0, by_rows))[None, :]
    tile = gl.allocate_shared_memory(gl.float32, [32, 32], gl.SwizzledSharedLayout(1, 1, PHASES, [1, 0]))
    tile.store(gl.load(x_ptr + start + rows * 32 + columns))
    flipped = tile.load(by_columns)  # the columns
    down = gl.arange(0, 32, layout=gl.SliceLayout(1, by_columns))[:, None]
    across = gl.arange(0, 32, layout=gl.SliceLayout(0, by_columns))[None, :]
    gl.store(out_ptr + start + down + across * 32, flipped)


@triton.jit
def strided(x_ptr, out_ptr):
    offsets = tl.program_id(0) * 128 + tl.arange(0, 128)
    x = tl.load(x_ptr + offsets * 8)  # one word of each sector
    tl.store(out_ptr + offsets, x)


@triton.autotune([triton.Config({"SCALE": scale}) for scale in (2, 3, 5, 7)], key=[])
@triton.jit
def tied(x_ptr, out_ptr, SCALE: tl.constexpr):
    """Any candidate may win."""
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets) * SCALE)


@triton.jit
def replayed(x_ptr, out_ptr):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets) + 1)


x = torch.ones(PROGRAMS * 1024, device="cuda")
out = torch.empty_like(x)
with irscope.paused():
    replayed[(PROGRAMS,)](x, out)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    replayed[(PROGRAMS,)](x, out)
for _ in range(4):
    strided[(1,)](x, out)
for _ in range(5):
    flip[(PROGRAMS,)](x, out, 1)
    flip[(PROGRAMS,)](x, out, 32)
    strided[(PROGRAMS,)](x, out)
    tied[(PROGRAMS,)](x, out)
    graph.replay()
torch.cuda.synchronize()
print("counted: done")
