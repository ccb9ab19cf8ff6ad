"""Trains a small model with one planted fault, for the `debug` benchmark: planted_faults.py NAME

The guilty line of each ends in a comment that gives the program's name, the rule and the step.
"""

import sys
import tempfile

import torch
import triton
import triton.language as tl
from torch import nn

ROWS, WIDTH, STEPS = 64, 96, 7
aten = torch.ops.aten


def train(loss_of):
    """`loss_of` takes the output of a linear layer and the step's number."""
    layer, data = nn.Linear(WIDTH, WIDTH).cuda(), torch.randn(ROWS, WIDTH, device="cuda")
    optimizer = torch.optim.SGD(layer.parameters(), 1e-4)
    for step in range(STEPS):
        loss = loss_of(layer(data), step)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(step, loss.item())


def scalar(value):
    return torch.full((), value, device="cuda")


# NaNs and infinities in eager code


def eager_log():
    def loss_of(hidden, step):
        shifted = hidden.relu() + (0.25 - 0.1 * step)
        logarithms = shifted.log()  # eager_log: non-finite at 3
        return logarithms.mean()

    train(loss_of)


def eager_distance():
    def loss_of(hidden, step):
        targets = hidden.detach() + 1
        if step == 2:
            targets[5] = hidden.detach()[5]
        squares = (hidden - targets).square().sum(1)
        distances = squares.sqrt()  # eager_distance: non-finite at 2
        return distances.mean()

    train(loss_of)


def eager_half():
    def loss_of(hidden, step):
        features = (hidden * (1000 if step == 5 else 1)).half()
        similarities = features @ features.T  # eager_half: non-finite at 5
        return similarities.float().mean()

    train(loss_of)


def eager_empty_row():
    def loss_of(hidden, step):
        padding = torch.arange(WIDTH, device="cuda") >= (torch.arange(ROWS, device="cuda")[:, None] + 4 - step)
        scores = hidden.masked_fill(padding, float("-inf"))
        weights = scores.softmax(-1)  # eager_empty_row: non-finite at 4
        return (weights * hidden).mean()

    train(loss_of)


def eager_adam():
    table = nn.Embedding(100, WIDTH).cuda()
    optimizer = torch.optim.Adam(table.parameters())
    for step in range(STEPS):
        optimizer.param_groups[0]["eps"] = 1e-8 if step < 3 else 0.0
        table(torch.arange(50, device="cuda")).square().mean().backward()
        optimizer.step()  # eager_adam: non-finite at 3
        optimizer.zero_grad()


def trainer():
    import transformers

    class Examples(torch.utils.data.IterableDataset):
        def __iter__(self):
            for length in (40, 72, 56, 33, 90, 16, 64, 48):
                for tokens in torch.randint(512, (2, length)):
                    yield {"input_ids": tokens, "labels": tokens.masked_fill(torch.arange(length) < 20, -100)}

    class AnswerTrainer(transformers.Trainer):
        def compute_loss(self, model, inputs, **more):
            logits, labels = model(inputs["input_ids"]).logits[:, :-1], inputs["labels"][:, 1:]
            total = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")
            count = (labels != -100).sum()
            return total / count  # trainer: non-finite at 5

    torch.backends.cuda.enable_cudnn_sdp(False)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=512, use_cache=False, **sizes))
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder, per_device_train_batch_size=2, max_steps=8, bf16=True, save_strategy="no", report_to=[]
        )
        AnswerTrainer(model, settings, train_dataset=Examples()).train()


# NaNs and infinities in compiled code


def compiled_exp():
    @torch.compile
    def gate(hidden, sharpness):
        scores = hidden.tanh() * sharpness
        weights = scores.exp()  # compiled_exp: non-finite at 4
        return (weights / weights.sum(-1, keepdim=True) * hidden).mean()

    train(lambda hidden, step: gate(hidden, scalar(200.0 if step == 4 else 2.0)))


def compiled_angle():
    @torch.compile
    def angles(hidden, gain):
        cosines = (hidden * gain).tanh()
        turns = cosines.acos()  # compiled_angle: non-finite at 3
        return turns.mean()

    train(lambda hidden, step: angles(hidden, scalar(50.0 if step == 3 else 0.5)))


def compiled_optimizer():
    class SignDescent(torch.optim.Optimizer):
        def step(self):
            with torch.no_grad():
                for weight in self.param_groups[0]["params"]:
                    update(weight, weight.grad, scalar(self.param_groups[0]["eps"]))

    @torch.compile
    def update(weight, gradient, eps):
        size = gradient.abs() + eps
        direction = gradient / size  # compiled_optimizer: non-finite at 2
        weight.sub_(1e-3 * direction)

    table = nn.Embedding(100, WIDTH).cuda()
    optimizer = SignDescent(table.parameters(), {"eps": 1e-8})
    for step in range(STEPS):
        optimizer.param_groups[0]["eps"] = 1e-8 if step < 2 else 0.0
        table(torch.arange(50, device="cuda")).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


# NaNs and infinities in handwritten kernels


@triton.jit
def softmax_rows(source, target, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    scores = tl.load(source + at, mask=columns < width, other=float("-inf"))
    weights = tl.exp(scores)  # triton_softmax: non-finite at 3
    tl.store(target + at, weights / tl.sum(weights, 0), mask=columns < width)


def triton_softmax():
    def loss_of(hidden, step):
        scores = hidden.detach() * (300 if step == 3 else 1)
        weights = torch.empty_like(scores)
        softmax_rows[(ROWS,)](scores, weights, WIDTH, 128)
        return (weights * hidden).mean()

    train(loss_of)


@triton.jit
def root_gradient(upstream, roots, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gradient = tl.load(upstream + at, mask=at < count, other=0.0)
    root = tl.load(roots + at, mask=at < count, other=0.0)
    gradient = gradient / (2 * root)  # triton_gradient: non-finite at 4
    tl.store(target + at, gradient, mask=at < count)


def triton_gradient():
    class Root(torch.autograd.Function):
        @staticmethod
        def forward(context, squares):
            context.save_for_backward(roots := squares.sqrt())
            return roots

        @staticmethod
        def backward(context, upstream):
            gradient = torch.empty(ROWS, WIDTH, device="cuda")
            root_gradient[(2,)](upstream.contiguous(), *context.saved_tensors, gradient, ROWS * WIDTH, 4096)
            return gradient

    train(lambda hidden, step: Root.apply((hidden * (hidden > 0)).square() + (0.0 if step == 4 else 0.1)).mean())


# Accesses outside a tensor


@triton.jit
def row_sums(source, target, width, pitch, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(source + row * pitch + columns, mask=columns < width)  # load_past: out-of-bounds at 2
    tl.store(target + row, tl.sum(tl.where(columns < width, values, 0.0), 0))


def load_past():
    def loss_of(hidden, step):
        sums = torch.empty(ROWS, device="cuda")
        row_sums[(ROWS,)](hidden.detach(), sums, WIDTH, 112 if step == 2 else WIDTH, 128)
        return (hidden * sums[:, None]).mean()

    train(loss_of)


@triton.jit
def halve(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + at, mask=at < count, other=0.0)
    tl.store(target + at, values / 2, mask=at <= count)  # store_one_past: out-of-bounds at 3


def store_one_past():
    def loss_of(hidden, step):
        count = 1000 if step == 3 else 1024
        halves = torch.empty(count, device="cuda")
        halve[(4,)](hidden.detach(), halves, count, 256)
        return hidden.mean() * halves.mean()

    train(loss_of)


@triton.jit
def histogram(source, counts, bins, BLOCK: tl.constexpr):
    shares = tl.load(source + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.atomic_add(counts + (shares * bins).to(tl.int32), 1.0)  # atomic_bin: out-of-bounds at 5


def atomic_bin():
    def loss_of(hidden, step):
        shares, counts = (hidden.detach() * (100 if step == 5 else 1)).sigmoid(), torch.zeros(10, device="cuda")
        histogram[(ROWS * WIDTH // 256,)](shares, counts, 10, 256)
        return hidden.mean() * counts.max()

    train(loss_of)


@triton.jit
def delayed(source, target, lag, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    earlier = tl.load(source + at - lag, mask=at >= 3, other=0.0)  # load_before: out-of-bounds at 4
    tl.store(target + at, earlier)


def load_before():
    def loss_of(hidden, step):
        earlier = torch.empty_like(hidden)
        delayed[(ROWS * WIDTH // 256,)](hidden.detach(), earlier, step, 256)
        return (hidden * earlier).mean()

    train(loss_of)


@triton.jit
def clear_all(addresses, counts, BLOCK: tl.constexpr):
    start = tl.load(addresses + tl.program_id(1)).to(tl.pointer_type(tl.float32))
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < tl.load(counts + tl.program_id(1))
    tl.store(start + at, 0.0, mask=inside)  # loaded_pointer: out-of-bounds at 3


def loaded_pointer():
    size = 1 << 19  # nothing else is this large, so free memory follows the second buffer
    buffers = [torch.ones(size, device="cuda") for _ in range(2)]
    addresses = torch.tensor([buffer.data_ptr() for buffer in buffers], device="cuda")

    def loss_of(hidden, step):
        counts = torch.tensor([size, size + 4096 * (step == 3)], device="cuda")
        clear_all[(size // 1024 + 4, 2)](addresses, counts, 1024)
        return hidden.mean()

    train(loss_of)


@triton.jit
def scatter_rows(upstream, rows, target, WIDTH: tl.constexpr):
    columns = tl.arange(0, 128)
    values = tl.load(upstream + tl.program_id(0) * WIDTH + columns, mask=columns < WIDTH)
    start = target + tl.load(rows + tl.program_id(0)) * WIDTH
    tl.store(start + columns, values, mask=columns < WIDTH)  # backward_scatter: out-of-bounds at 2


def backward_scatter():
    class Pick(torch.autograd.Function):
        @staticmethod
        def forward(context, hidden, rows):
            context.save_for_backward(rows)
            return hidden[rows]

        @staticmethod
        def backward(context, upstream):
            gradient = torch.zeros(ROWS, WIDTH, device="cuda")
            scatter_rows[(len(upstream),)](upstream.contiguous(), *context.saved_tensors, gradient, WIDTH)
            return gradient, None

    train(lambda hidden, step: Pick.apply(hidden, torch.arange(8, device="cuda") + 1 - step).mean())


@triton.jit
def append(source, cache, position, WIDTH: tl.constexpr):
    columns = tl.arange(0, 128)
    values = tl.load(source + columns, mask=columns < WIDTH)
    start = cache + tl.load(position) * WIDTH
    tl.store(start + columns, values, mask=columns < WIDTH)  # compiled_cache: out-of-bounds at 5


def compiled_cache():
    cache = torch.zeros(5, WIDTH, device="cuda")

    @torch.compile
    def remember(hidden, position):
        append[(1,)](hidden.mean(0), cache, position, WIDTH)
        return cache.sum()

    train(lambda hidden, step: hidden.mean() * remember(hidden.detach(), scalar(step)))


@triton.jit
def tile_sums(source, target, rows, WIDTH: tl.constexpr):
    tile = tl.make_block_ptr(source, (rows, WIDTH), (WIDTH, 1), (tl.program_id(0) * 16, 0), (16, 128), (1, 0))
    values = tl.load(tile, boundary_check=(1,), padding_option="zero")  # block_pointer: out-of-bounds at 4
    tl.store(target + tl.program_id(0), tl.sum(values))


def block_pointer():
    def loss_of(hidden, step):
        rows, sums = 50 if step == 4 else ROWS, torch.empty(4, device="cuda")
        tile_sums[(4,)](hidden.detach()[:rows].clone(), sums, rows, WIDTH)
        return hidden.mean() * sums.mean()

    train(loss_of)


# Miscompiles, made by changing Inductor


def lower_wrongly(operator, wrong_of):
    """`wrong_of` takes the right lowering."""
    from torch._inductor.lowering import lowerings

    lowerings[operator] = wrong_of(lowerings[operator])


def wrong_rsqrt():
    from torch._inductor.codegen.triton import TritonKernelOverrides

    TritonKernelOverrides.rsqrt = staticmethod(lambda square: f"libdevice.rsqrt({square} * 1.06)")

    @torch.compile
    def normed(hidden):
        return hidden * hidden.square().mean(-1, keepdim=True).rsqrt()  # wrong_rsqrt: wrong-result at 0

    train(lambda hidden, step: normed(hidden).mean())


def wrong_gradient():
    from torch._inductor.lowering import lowerings

    lower_wrongly(aten.cos.default, lambda right: lowerings[aten.sin.default])

    @torch.compile
    def wave(hidden):
        return (hidden * 3).sin()  # wrong_gradient: wrong-result at 0

    train(lambda hidden, step: wave(hidden).mean())


def wrong_element():
    from torch._inductor.ir import Pointwise
    from torch._inductor.virtualized import ops

    def spoiled(tensor):
        load = tensor.make_loader()

        def element(index):
            is_hit = ops.eq(ops.index_expr(index[0] * WIDTH + index[1], torch.int64), ops.constant(293, torch.int64))
            return ops.where(is_hit, ops.constant(7.0, tensor.get_dtype()), load(index))

        return Pointwise.create(
            device=tensor.get_device(), dtype=tensor.get_dtype(), inner_fn=element, ranges=tensor.get_size()
        )

    lower_wrongly(aten.tanh.default, lambda right: lambda tensor: spoiled(right(tensor)))

    @torch.compile
    def squashed(hidden):
        return hidden.bfloat16().tanh()  # wrong_element: wrong-result at 0

    train(lambda hidden, step: squashed(hidden).float().mean())


def wrong_sum():
    from torch._inductor.lowering import slice_

    def without_last(right):
        return lambda tensor, axes, *more, **named: right(slice_(tensor, axes[0], 0, -1), axes, *more, **named)

    lower_wrongly(aten.sum.dim_IntList, without_last)
    bias = torch.zeros(WIDTH, device="cuda", requires_grad=True)

    @torch.compile
    def biased(hidden):
        return hidden + bias  # wrong_sum: wrong-result at 0

    train(lambda hidden, step: biased(hidden).square().mean())


def wrong_index():
    from torch._inductor.lowering import lowerings

    lower_wrongly(aten.argmax.default, lambda right: lowerings[aten.argmin.default])

    @torch.compile
    def best(hidden):
        return hidden.argmax(-1)  # wrong_index: wrong-result at 3

    train(lambda hidden, step: hidden.mean() + (best(hidden.detach()).sum() if step == 3 else 0))


# Memory that was never written, or that is a neighbour's


@triton.jit
def whole_blocks(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, at < count), at < count)  # skipped_tail: non-finite at 2


def skipped_tail():
    torch.use_deterministic_algorithms(True, warn_only=True)  # so that `torch.empty` holds NaNs in every run

    def loss_of(hidden, step):
        source = hidden.detach()[: ROWS - (step == 2)]
        whole_blocks[(source.numel() // 256,)](source, copied := torch.empty_like(source), source.numel(), 256)
        return hidden.mean() * copied.mean()

    train(loss_of)


@triton.jit
def fill_part(part, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(part + at, 1.0)  # next_slice: out-of-bounds at 2


def next_slice():
    def loss_of(hidden, step):
        count = 1000 if step == 2 else 1024
        first, second = torch.zeros(2, count, device="cuda")
        fill_part[(4,)](first, count, 256)
        return hidden.mean() * (first + second).mean()

    train(loss_of)


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
