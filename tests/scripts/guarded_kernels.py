"""Prints what the guards and the evaluator find in small kernels, as JSON. Only their TTIR is made, which is quick.

With `--compile`, every guarded form is also compiled to a binary. `--no-blocks` leaves out block pointers.
"""

import dataclasses
import json
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.language.extra import libdevice
from triton.runtime.jit import mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from irscope.capture.debugging import bounds, guard_ir, guarded_run, guilty_op, pointers
from irscope.capture.debugging.evaluator import Evaluator
from irscope.capture.debugging.work import TritonLaunch

TARGET = GPUTarget("cuda", 90, 32)
BACKEND = make_backend(TARGET)
CONTEXT = ir.context()
ir.load_dialects(CONTEXT)
BACKEND.load_dialects(CONTEXT)
_compiled = {}


def type_of(value):
    return tuple(map(type_of, value)) if isinstance(value, tuple) else mangle_type(value)


def launch_of(kernel, grid, *args):
    signature = {name: type_of(value) for name, value in zip(kernel.arg_names, args)}
    if (key := repr((kernel.__name__, signature))) not in _compiled:
        source, options = ASTSource(kernel, signature), BACKEND.parse_options({})
        tools = BACKEND.get_codegen_implementation(options), BACKEND.get_module_map(), CONTEXT
        ttir = str(BACKEND.make_ttir(source.make_ir(TARGET, options, *tools), {}, options, 90))
        _compiled[key] = SimpleNamespace(asm={"ttir": ttir}, src=source, hash=key, metadata=None)
        for writes in (False, True):
            with tempfile.NamedTemporaryFile("w", suffix=".ttir") as file:
                print(guard_ir.guarded_ir(pointers.PointerFlow(ttir), writes), file=file, flush=True)
                ir.parse_mlir_module(file.name, CONTEXT)  # which verifies it
                if "--compile" in sys.argv or kernel is walk:
                    triton.compile(file.name, TARGET)
    return TritonLaunch("id", "handwritten", _compiled[key], kernel.arg_names, (*(*grid, 1, 1)[:3], *[None] * 6, *args))


def stray(*args):
    launch = launch_of(*args)
    before = {path: tensor.clone() for path, tensor in launch.tensors.items()}
    try:
        fault = bounds.find_fault(launch)
    except pointers.Unchecked as reason:
        return str(reason)
    assert all(torch.equal(before[path], tensor) for path, tensor in launch.tensors.items())
    if fault is None:
        return None
    program = [at for name, at in fault.facts.items() if name.startswith("program")]
    return [fault.op, fault.facts["argument"], fault.facts["bytes_outside"], program]


def guilty(kernel, grid, element, *args):
    launch = launch_of(kernel, grid, *args)
    found = guilty_op.first_non_finite(launch, "y", element)
    line = found and found.ir_line and launch.ttir.split("\n")[found.ir_line - 1].split(" = ")[1].split()[0]
    return found and {**dataclasses.asdict(found), "ir_line": line}


def evaluated(kernel, grid, *args):
    """Gives the last argument as the kernel leaves it."""
    launch, out = launch_of(kernel, grid, *args), getattr(args[-1], "base", args[-1])
    values = [value for _, value in pointers.passed(launch)]
    evaluator = Evaluator(pointers.flow_of(launch), values, launch.grid, 60, lambda *_: None)
    for program in guarded_run.programs(launch.grid):
        evaluator.run(program)
    return out


@triton.jit
def copy(x, y, n, shift):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    tl.store(y + at, tl.load(x + at + shift, at < n))


@triton.jit
def walk(x, y, rows, stride):
    pointer, total = x + tl.program_id(1) * 8 + tl.arange(0, 8), tl.zeros([8], tl.float32)
    for _ in range(rows):
        total += tl.load(pointer)
        pointer += stride
    tl.store(y + tl.program_id(0), tl.sum(total))


@triton.jit
def choose(x, y, out, which, at):
    if tl.program_id(0) >= 4:
        return
    if which == 0:  # noqa: SIM108
        pointer = x + tl.load(out)
    else:
        pointer = y
    while at > 0:
        pointer += 1
        at -= 1
    tl.atomic_add(tl.where(which == 2, x, pointer), 1.0)


@triton.jit(noinline=True)
def put(pointer, at):
    tl.store(pointer + at, 1)
    return pointer + 1


@triton.jit
def casts(pair, at):
    first = put(pair[0], 0)
    address = pair[1].to(tl.int64) + at
    tl.store(address.to(tl.pointer_type(tl.int16)), tl.load(first).to(tl.int16))


@triton.jit
def gather(x, index, y):
    at = tl.arange(0, 4)
    row = tl.load(index + at)
    tl.store(y + at, tl.load(x + row))


@triton.jit
def queue(counter, lock, y):
    while tl.atomic_cas(lock + tl.program_id(0) // 4, 0, 1) == 1:
        pass
    tl.store(y + tl.atomic_add(counter, 1), 1.0)
    tl.atomic_xchg(lock + tl.program_id(0) // 4, 0)


@triton.jit
def read_back(index, y, at):
    tl.store(index, at)
    tl.debug_barrier()
    tl.store(y + tl.load(index), 1.0)


@triton.jit
def padded(x, y, n):
    at = tl.arange(0, 16)
    tl.store(y + at, tl.load(x + at), at < n)


@triton.jit
def blocks(x, y, n):
    block = tl.make_block_ptr(x, [n], [1], [0], [16], [0])
    tl.store(y + tl.arange(0, 16), tl.load(tl.advance(block, [16]), boundary_check=[0]))


@triton.jit
def grouped(table, first, second):
    pointer = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(pointer + tl.arange(0, 8), 1.0)


@triton.jit
def product(a, b, out):
    tile = tl.make_tensor_descriptor(b, [12, 16], [16, 1], [16, 16]).load([0, 0])
    out.store([0, 0], tl.dot(a.load([0, 0]), tile.T))


@triton.jit
def root(x, y, n, floor):
    at = tl.program_id(0) * 4 + tl.arange(0, 4)
    value = tl.load(x + at, at < n, other=-1.0)
    discarded = tl.where(value > 100, tl.log(value - 100), 0.0)
    tl.store(y + at, libdevice.sqrt(value + floor) * 2 + discarded, at < n)


@triton.jit
def softmax(x, y, n, SHIFT):
    at = tl.arange(0, 4)
    value = tl.where(at < n, tl.load(x + at), float("-inf"))
    value = tl.exp(value - tl.max(value) if SHIFT else value)
    tl.store(y + at, value / tl.sum(value))


@triton.jit
def scaled(x, y, n):
    at = tl.arange(0, 4)
    tl.store(y + at, tl.where(at < n, tl.load(x + at) * 1000, float("-inf")))


@triton.jit
def square(x, y):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(y + at, tl.dot(1 / tl.load(x + at), tl.full([16, 16], 2.0, tl.float32)))


@triton.jit
def accumulate(x, y):
    tl.atomic_add(y, tl.load(x + tl.program_id(0)))


@triton.jit
def mixed(x, y):
    rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    value = tl.load(x + rows * 8 + columns).to(tl.float32)
    result = tl.cumsum(value, 1, reverse=True) + tl.argmax(value, 0)[None, :] + (columns - 4) // 3 + (columns - 4) % 3
    tl.store(y + rows * 8 + columns, result + tl.erf(value) + libdevice.tanh(value) + tl.sort(value))


def floats(count):
    return torch.zeros(count)


def ints(*values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype)


def through_table(shift):
    first, second = floats(8), floats(8)
    launch = launch_of(
        grouped, (2,), ints(first.data_ptr(), second.data_ptr() + shift, dtype=torch.int64), first, second
    )
    live = sorted([*map(guarded_run.storage_extent, (first, second)), (4096, 64), (1 << 60, 64), (8192, 64)])
    extents = [guarded_run.storage_extent(tensor) for tensor in launch.tensors.values()]
    strays = guarded_run.find_strays(launch, extents, guarded_run.must_write(launch), live)
    return [[found.program[0], found.address - second.data_ptr()] for found in strays]


def is_discarded(n):
    launch = launch_of(padded, (1,), floats(12), floats(16), n)
    return bounds._are_discarded(launch, guarded_run.find_strays(launch, bounds._extents(launch), writes=False))


def described(rows):
    """Describes 16 rows of a tensor that may have fewer."""
    return TensorDescriptor(torch.randn(rows, 16), [16, 16], [16, 1], [16, 16])


def error_of_product():
    a, b = described(16), torch.randn(12, 16)
    expected = a.base @ torch.cat([b, torch.zeros(4, 16)]).T
    return float((evaluated(product, (1,), a, b, described(16)) - expected).abs().max())


def error_of_mixed():
    x = torch.randn(4, 8).bfloat16()
    value, shifted = x.float(), torch.arange(8) - 4
    expected = (
        value.flip(1).cumsum(1).flip(1) + value.argmax(0) + shifted.div(3, rounding_mode="trunc") + shifted.fmod(3)
    )
    expected += value.erf() + value.tanh() + value.sort().values
    return float((evaluated(mixed, (1,), x, torch.zeros(4, 8)) - expected).abs().max())


torch.manual_seed(0)
pair = ints(0, 0), ints(0, 0)
STRAYS = {
    "healthy": stray(copy, (3,), floats(40), floats(48), 40, 0),
    "no mask": stray(copy, (3,), floats(40), floats(40), 40, 0),
    "before": stray(copy, (3,), floats(40), floats(48), 40, -2),
    "far": stray(copy, (3,), floats(40), floats(48), 40, 1 << 30),
    "healthy view": stray(copy, (3,), floats(50)[5:45], floats(60)[8:56], 40, 0),
    "into the next slice": stray(copy, (3,), floats(40), floats(80)[:40], 40, 0),
    "from the slice before": stray(copy, (3,), floats(80)[40:], floats(48), 40, -1),
    "healthy unused neighbours": stray(padded, (1,), floats(16)[:12], floats(12), 12),
    "store beside unused neighbours": stray(padded, (1,), floats(16)[:12], floats(16)[:11], 12),
    "healthy element as a pointer": stray(copy, (3,), floats(40), floats(56)[8], 40, 0),
    "past that element's storage": stray(copy, (3,), floats(40), floats(56)[9], 40, 0),
    "healthy loop": stray(walk, (2, 2), floats(48), floats(2), 3, 16),
    "loop": stray(walk, (2, 2), floats(48), floats(2), 4, 16),
    "healthy branch": stray(choose, (9,), floats(4), floats(8), ints(0), 3, 7),
    "branch": stray(choose, (9,), floats(4), floats(8), ints(0), 3, 8),
    "healthy casts": stray(casts, (1,), pair, 6),
    "casts": stray(casts, (1,), pair, 8),
    "call": stray(casts, (1,), (ints(0), pair[1]), 6),
    "healthy index": stray(gather, (1,), floats(9), ints(0, 8, 2, 3), floats(4)),
    "index": stray(gather, (1,), floats(9), ints(0, 9, 2, 3), floats(4)),
    "healthy queue": stray(queue, (4,), ints(0), ints(0), floats(4)),
    "queue": stray(queue, (4,), ints(0), ints(0), floats(3)),
    "lock": stray(queue, (8,), ints(0), ints(0), floats(8)),
    "healthy read back": stray(read_back, (1,), ints(99), floats(4), 3),
    "read back": stray(read_back, (1,), ints(0), floats(4), 4),
    "unused lanes": stray(padded, (1,), floats(12), floats(12), 12),
    "healthy descriptors": stray(product, (1,), described(16), floats(192), described(16)),
    "device descriptor": stray(product, (1,), described(16), floats(190), described(16)),
    "host descriptor": stray(product, (1,), described(16), floats(192), described(15)),
}
if "--no-blocks" not in sys.argv:
    STRAYS["healthy block"] = stray(blocks, (1,), floats(20), floats(16), 20)
    STRAYS["block"] = stray(blocks, (1,), floats(20), floats(16), 22)
GUILTY = {
    "sqrt": guilty(root, (3,), 9, torch.tensor([1.0] * 9 + [0.25]), floats(10), 10, -0.5),
    "finite": guilty(root, (3,), 9, torch.ones(10), floats(10), 10, -0.5),
    "exp": guilty(softmax, (1,), 1, torch.tensor([1.0, 200, 3, 4]), floats(4), 3, 0),
    "all masked": guilty(softmax, (1,), 1, floats(4), floats(4), 0, 2),
    "cast": guilty(scaled, (1,), 1, torch.tensor([1.0, 70, 3, 4]), floats(4).half(), 3),
    "mask": guilty(scaled, (1,), 3, floats(4), floats(4).half(), 3),
    "into a dot": guilty(square, (1,), 35, torch.arange(256.0) - 40, floats(256)),
    "dot": guilty(square, (1,), 35, torch.full((256,), 2.0**-125), floats(256)),
    "atomic": guilty(accumulate, (3,), 0, torch.tensor([2.0**127, 0, 2.0**127]), floats(1)),
}
OTHERS = {"table": [through_table(0), through_table(4)], "product": error_of_product(), "mixed": error_of_mixed()}
print(json.dumps({"strays": STRAYS, "discarded": [is_discarded(12), is_discarded(13)], "guilty": GUILTY, **OTHERS}))
