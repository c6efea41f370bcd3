"""Runs the workloads in PyTorch for the bench, which starts this script when given `--pytorch`.

A request is a line of JSON and a reply is a line of numbers. Raw floats follow either.
"""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

DEVICE = sys.argv[2]

Run = Callable[[], Tensor]
Layers = list[tuple[Tensor, Tensor]]


def mlp(x: Tensor, layers: Layers) -> Tensor:
    for layer in layers:
        x = F.linear(x, *layer).relu_()
    return x


def tdnn(x: Tensor, layers: Layers) -> Tensor:
    for dilation, layer in enumerate(layers, start=1):
        x = F.conv1d(x, *layer, dilation=dilation).relu_()
    return x.mean(2)


def cnn(x: Tensor, layers: Layers) -> Tensor:
    for weight, bias in layers:
        x = F.conv2d(x, weight, bias, padding=1, groups=x.shape[1] // weight.shape[1])
        x = F.max_pool2d(x.relu_(), 2)
    return x.flatten(1)


def rnn(x: Tensor, layers: Layers) -> Tensor:
    """What `nn.RNN` calls, which loops over time in C++."""
    (w, b), (u, c) = layers
    h = x.new_zeros(1, x.shape[1], u.shape[0])
    return torch.rnn_tanh(x, h, [w, u, b, c], True, 1, 0.0, True, False, False)[1][0]


NETWORKS = {"Mlp": mlp, "Tdnn": tdnn, "Cnn": cnn, "Rnn": rnn}


def operation(work: str, a: Tensor, b: Tensor) -> Run:
    return {
        "Add": lambda: a + b,
        "AddTransposed": lambda: a + b.T,
        "CopyTransposed": lambda: a.T.contiguous(),
        "Matmul": lambda: a @ b,
        "MatmulTransposed": lambda: F.linear(a, b),
        "Exp": a.exp,
        "Tanh": a.tanh,
        "Softmax": lambda: a.softmax(-1),
        "SumAxis0": lambda: a.sum(0),
        "SumAxis1": lambda: a.sum(1),
    }[work]


def whole(x: Tensor, count: int) -> Tensor:
    return (x.abs() * count).long().clamp(max=count - 1)


def gradient(forward: Callable[..., Tensor], seed: Tensor | None, *inputs: Tensor) -> Run:
    for tensor in inputs:
        tensor.requires_grad_()
    return lambda: torch.autograd.grad(forward(*inputs), inputs, seed)[0]


def adam(p: Tensor, g: Tensor) -> Run:
    p.requires_grad_().grad = g
    optimizer = torch.optim.Adam([p], lr=0.01, fused=True)
    return lambda: optimizer.step() or p


# The twins of those in src/operations.rs. Each takes the inputs, and gives what is timed.
OTHERS: dict[str, Callable[..., Run]] = {
    "add_row": lambda a, b: partial(a.add, b),
    "add_column": lambda a, b: partial(a.add, b),
    "add_short_rows": lambda a, b: partial(a.add, b),
    "add_channel": lambda a, b: partial(a.add, b),
    "add_i32": lambda a, b: partial(torch.add, whole(a, 256).int(), whole(b, 256).int()),
    "compare": lambda a, b: partial(a.lt, b),
    "compare_scalar": lambda a: partial(a.gt, 0),
    "where_cond": lambda a, b: partial(torch.where, a > 0, a, b),
    "masked_fill": lambda a, b: partial(a.masked_fill, b > 0, -9),
    "cast_u8": lambda a: whole(a, 256).byte().float,
    "pow_scalar": lambda a: partial(a.abs().pow, 1.7),
    "pow_cube": lambda a: partial(a.pow, 3),
    "sin": lambda a: (a * 8).sin,
    "cos": lambda a: (a * 8).cos,
    "gelu": lambda a: partial(F.gelu, a),
    "random_uniform": lambda a: a.uniform_,
    "random_normal": lambda a: a.normal_,
    "random_dropout": lambda a: partial(F.dropout, a, 0.1),
    "sum_all": lambda a: a.abs().sum,
    "sum_short_rows": lambda a: partial(a.sum, 1),
    "sum_short_columns": lambda a: partial(a.sum, 0),
    "max_rows": lambda a: partial(a.amax, 1),
    "var_rows": lambda a: partial(a.var, 1),
    "argmax_rows": lambda a: partial(a.argmax, 1),
    "argmax_columns": lambda a: partial(a.argmax, 0),
    "cumsum_rows": lambda a: partial(a.cumsum, 1),
    "cumsum_columns": lambda a: partial(a.cumsum, 0),
    "softmax_short_rows": lambda a: partial(a.softmax, 1),
    "softmax_columns": lambda a: partial(a.softmax, 0),
    "embedding": lambda w, i: partial(F.embedding, whole(i, 8192), w),
    "embedding_backward": lambda w, i, g: gradient(partial(F.embedding, whole(i, 8192)), g, w),
    "gather": lambda a, i: partial(a.gather, 1, whole(i, 1024)),
    "concat": lambda a, b: partial(torch.cat, [a, b], 1),
    "permute_heads": lambda a: a.transpose(1, 2).contiguous,
    "permute_channels": lambda a: a.permute(0, 3, 1, 2).contiguous,
    "mse_backward": lambda a, b: gradient(partial(F.mse_loss, target=b), None, a),
    "bce_backward": lambda a, b: gradient(
        partial(F.binary_cross_entropy_with_logits, target=b.abs()), None, a
    ),
    "cross_entropy_backward": lambda a, i: gradient(
        partial(F.cross_entropy, target=whole(i, 8192)), None, a
    ),
    "layer_norm": lambda x, w, b: partial(F.layer_norm, x, w.shape, w, b),
    "layer_norm_backward": lambda x, w, b, g: gradient(
        lambda x, w, b: F.layer_norm(x, w.shape, w, b), g, x, w, b
    ),
    "batch_norm_backward": lambda x, w, b, g: gradient(
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), g, x, w, b
    ),
    "avg_pool_backward": lambda x, g: gradient(lambda x: F.avg_pool2d(x, 2), g, x),
    "conv_pointwise": lambda x, w: partial(F.conv2d, x, w),
    "conv_strided": lambda x, w: partial(F.conv2d, x, w, stride=2, padding=1),
    "attention_scores": lambda q, k: partial(q.matmul, k.mT),
    "attention_backward": lambda q, k, v, g: gradient(F.scaled_dot_product_attention, g, q, k, v),
    "matmul_small_batches": lambda a, b: partial(a.matmul, b),
    "adam": adam,
    "add_f64": lambda a, b: partial(a.double().add, b.double()),
    "exp_f64": lambda a: a.double().exp,
    "matmul_f64": lambda a, b: partial(a.double().matmul, b.double()),
    "add_f16": lambda a, b: partial(a.half().add, b.half()),
    "add_bf16": lambda a, b: partial(a.bfloat16().add, b.bfloat16()),
    "softmax_bf16": lambda a: partial(a.bfloat16().softmax, 1),
    "matmul_bf16": lambda a, b: partial(a.bfloat16().matmul, b.bfloat16()),
}


def step(work: str, x: Tensor, parameters: list[Tensor], labels: Tensor, rate: float) -> Run:
    *hidden, last = zip(parameters[::2], parameters[1::2], strict=True)
    optimizer = torch.optim.SGD([p.requires_grad_() for p in parameters], lr=rate, foreach=True)

    def run() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(F.linear(NETWORKS[work](x, hidden), *last), labels)
        loss.backward()
        optimizer.step()
        return loss

    return run


def median_nanoseconds(run: Run, budget: float) -> float:
    """Times as the Rust side does: in batches long enough for the clock, after warming up."""

    def batch(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            run()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    runs = 1
    batch(1)
    while batch(runs) < budget / 32:
        runs *= 2
    end = time.perf_counter() + budget
    samples: list[float] = []
    while len(samples) < 3 or time.perf_counter() < end:
        samples.append(batch(runs) * 1e9 / runs)
    return statistics.median(samples)


def wait_until_idle() -> None:
    """OpenMP's workers spin for a while, which must not count against the next library."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def read(dims: list[int]) -> Tensor:
    data = bytearray(sys.stdin.buffer.read(4 * math.prod(dims)))
    return torch.frombuffer(data, dtype=torch.float32).view(dims).to(DEVICE, copy=True)


def reply(numbers: list[float], tensors: list[Tensor]) -> None:
    sys.stdout.buffer.write(" ".join(map(str, numbers)).encode() + b"\n")
    for tensor in tensors:
        sys.stdout.buffer.write(tensor.detach().float().cpu().numpy().tobytes())
    sys.stdout.buffer.flush()


def main() -> None:
    torch.set_num_threads(int(sys.argv[1]))
    # Convolutions on a GPU would otherwise round to TF32, and keep their first guess at a method.
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    while line := sys.stdin.buffer.readline():
        match json.loads(line):
            case ["prepare", work, dims, labels, rate]:
                inputs = [read(each) for each in dims]
                if work in NETWORKS:
                    parameters = inputs[1:]
                    classes = torch.tensor(labels, device=DEVICE)
                    run = step(work, inputs[0], parameters, classes, rate)
                elif work.startswith("Other("):
                    parameters, run = [], OTHERS[work[len("Other(") : -1]](*inputs)
                else:
                    parameters, run = [], operation(work, inputs[0], inputs[-1])
                reply([], [])
            case ["results"]:
                results = [run(), *parameters]
                reply([result.numel() for result in results], results)
            case ["time", budget]:
                nanoseconds = median_nanoseconds(run, budget)
                wait_until_idle()
                reply([nanoseconds], [])


if __name__ == "__main__":
    main()
