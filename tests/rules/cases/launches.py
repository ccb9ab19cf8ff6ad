"""Each fault of a launch, beside its healthy twin."""

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma
from triton.experimental.gluon.nvidia import hopper
from triton.tools.tensor_descriptor import TensorDescriptor

async_store = getattr(tma, "async_store", tma.async_copy_shared_to_global)  # Triton 3.9 has only the former


@triton.jit
def narrow(x_ptr, stride):
    start = tl.program_id(0) * stride  # the product
    tl.store(x_ptr + start + tl.arange(0, 512), 0)  # the store


@triton.jit
def widened(x_ptr, stride):
    tl.store(x_ptr + tl.program_id(0).to(tl.int64) * stride + tl.arange(0, 512), 0)


@triton.jit
def by_elements(x_ptr, n):
    offsets = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(x_ptr + offsets, 1, offsets < n)


@triton.jit
def triangle(x_ptr):
    row, column = tl.program_id(0), tl.program_id(1)
    if column > row:
        return
    tl.store(x_ptr + (row * 32 + column) * 512 + tl.arange(0, 512), 1)


@triton.jit
def persistent(source, target, tiles):
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        target.store([tile * 16, 0], source.load([tile * 16, 0]))


@triton.jit
def pipelined(x_ptr, y_ptr, rows):
    for row in tl.range(rows, num_stages=3):
        offsets = row * 512 + tl.arange(0, 512)
        total = tl.load(x_ptr + offsets) + tl.load(y_ptr + offsets, row > 0, 0)
        tl.atomic_add(y_ptr + offsets, total, sem="relaxed")


@triton.jit
def strided(x_ptr, y_ptr, size):
    start, total = tl.program_id(0) * 512, tl.zeros((512,), tl.float32)
    while start < size:
        total += tl.exp2(tl.load(x_ptr + start + tl.arange(0, 512)))  # the awaited load
        start += tl.num_programs(0) * 512
    tl.store(y_ptr + tl.program_id(0) * 512 + tl.arange(0, 512), total)


@triton.jit
def columns(x_ptr, y_ptr):
    rows = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(y_ptr + rows, tl.load(x_ptr + rows * 16))


@triton.jit
def chase(next_ptr, y_ptr, steps):
    node = tl.program_id(0)
    for _ in range(steps):
        node = tl.load(next_ptr + node)  # the next node
    tl.store(y_ptr + tl.program_id(0), node)


@gluon.jit
def fill(tiles, count):
    buffer = gl.allocate_shared_memory(tiles.dtype, tiles.block_type.shape, tiles.layout)
    for column in range(count):
        async_store(tiles, [gl.program_id(0) * 16, column * 32], buffer)
    tma.store_wait(0)


@triton.jit
def specialised(x_ptr, size):
    left = tl.make_tensor_descriptor(x_ptr, [size, size], [size, 1], [128, 64])
    right = tl.make_tensor_descriptor(x_ptr, [size, size], [size, 1], [64, 64])
    out = tl.make_tensor_descriptor(x_ptr, [size, size], [size, 1], [128, 64])
    total = tl.zeros((128, 64), tl.float32)
    for step in tl.range(0, size, 64, warp_specialize=True):
        total = tl.dot(left.load([tl.program_id(0) * 128, step]), right.load([step, 0]), total)
    out.store([tl.program_id(0) * 128, 0], total.to(tl.float16))


slabs = torch.empty(300, 1 << 23, device="cuda", dtype=torch.int8)
for _ in range(3):
    narrow[(256,)](slabs, slabs.stride(0))
narrow[(300,)](slabs, slabs.stride(0))
widened[(300,)](slabs, slabs.stride(0))
by_elements[(10_000,)](slabs, 10_000)  # the grid
triangle[(32, 32)](slabs)
ragged = (TensorDescriptor.from_tensor(torch.empty(1000, 32, device="cuda"), [16, 32]) for _ in range(2))
persistent[(10,)](*ragged, triton.cdiv(1000, 16))
pipelined[(1,)](*torch.empty(2, 9, 512, device="cuda"), 9)
floats = torch.empty(1 << 22, device="cuda")
strided[(1056,)](floats, floats, 1 << 22)
strided[(1024,)](floats, floats, 1 << 22, num_ctas=2)
columns[(132,)](floats, floats)
chase[(2048,)](*torch.empty(2, 2048, device="cuda", dtype=torch.int32), 64)
layout = gl.NVMMASharedLayout.get_default_for([16, 32], gl.float32)
fill[(63,)](hopper.TensorDescriptor.from_tensor(torch.empty(1000, 128, device="cuda"), [16, 32], layout), 3)
triton.set_allocator(lambda size, align, stream: torch.empty(size, device="cuda", dtype=torch.int8))
specialised[(8,)](torch.empty(1024, 1024, device="cuda", dtype=torch.float16), 1024)
