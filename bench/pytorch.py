"""Runs the workloads in PyTorch for the bench, which starts this script for `--pytorch`."""

import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from peer import Array, Trial, serve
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


def ctc(a: Tensor, i: Tensor) -> Run:
    labels, (frames, batch, _) = whole(i, 32) + 1, a.shape
    lengths = torch.full([batch], frames), torch.full([batch], i.shape[1])
    return gradient(lambda a: F.ctc_loss(a.log_softmax(2), labels, *lengths), None, a)


def gru(x: Tensor, w: Tensor, u: Tensor, b: Tensor) -> Tensor:
    h = x.new_zeros(1, x.shape[1], u.shape[1])
    return torch.gru(x, h, [w, u, b, b], True, 1, 0.0, w.requires_grad, False, False)[0]


def lstm(x: Tensor, w: Tensor, u: Tensor, b: Tensor) -> Tensor:
    h = x.new_zeros(1, x.shape[1], u.shape[1])
    return torch.lstm(x, [h, h], [w, u, b, b], True, 1, 0.0, w.requires_grad, False, False)[0]


bilinear = partial(F.interpolate, scale_factor=2, mode="bilinear")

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
    "sum_rows_of_4": lambda a: partial(a.sum, 1),
    "softmax_rows_of_10": lambda a: partial(a.softmax, 1),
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
    "linear_1_row": lambda x, w: partial(F.linear, x, w),
    "linear_2_rows": lambda x, w: partial(F.linear, x, w),
    "linear_16_rows": lambda x, w: partial(F.linear, x, w),
    "linear_2_rows_transposed": lambda x, w: partial(x.matmul, w),
    "linear_1_row_bf16": lambda x, w: partial(F.linear, x.bfloat16(), w.bfloat16()),
    "linear_bf16": lambda x, w: partial(F.linear, x.bfloat16(), w.bfloat16()),
    "linear_f16": lambda x, w: partial(F.linear, x.half(), w.half()),
    "attention_long": lambda q, k, v: partial(F.scaled_dot_product_attention, q, k, v),
    "attention_long_causal": lambda q, k, v: partial(
        F.scaled_dot_product_attention, q, k, v, is_causal=True
    ),
    "cast_to_i8": lambda a: (a * 64).char,
    "clamp_i32": lambda a: partial(whole(a, 256).int().clamp, 10, 200),
    "remainder": lambda a: partial((a * 8).remainder, 0.75),
    "atan2": lambda a, b: partial(a.atan2, b),
    "logaddexp": lambda a, b: partial(a.logaddexp, b),
    "gelu_tanh": lambda a: partial(F.gelu, a, approximate="tanh"),
    "gelu_tanh_backward": lambda a, g: gradient(partial(F.gelu, approximate="tanh"), g, a),
    "hardswish": lambda a: partial(F.hardswish, a * 4),
    "hardswish_backward": lambda a, g: gradient(F.hardswish, g, a * 4),
    "hardsigmoid_backward": lambda a, g: gradient(F.hardsigmoid, g, a * 4),
    "relu6_backward": lambda a, g: gradient(F.relu6, g, a * 8),
    "elu_backward": lambda a, g: gradient(F.elu, g, a),
    "prelu_backward": lambda x, w, g: gradient(F.prelu, g, x, w),
    "glu_backward": lambda a, g: gradient(F.glu, g, a),
    "rms_norm": lambda x, w: partial(F.rms_norm, x, w.shape, w, 1e-5),
    "rms_norm_backward": lambda x, w, g: gradient(
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), g, x, w
    ),
    "group_norm": lambda x, w, b: partial(F.group_norm, x, 8, w, b),
    "group_norm_backward": lambda x, w, b, g: gradient(
        lambda x, w, b: F.group_norm(x, 8, w, b), g, x, w, b
    ),
    "normalize": lambda x: partial(F.normalize, x),
    "cosine_backward": lambda a, b, g: gradient(F.cosine_similarity, g, a, b),
    "smoothed_labels_backward": lambda a, i: gradient(
        partial(F.cross_entropy, target=whole(i, 4096), label_smoothing=0.1), None, a
    ),
    "smooth_l1_backward": lambda a, b: gradient(partial(F.smooth_l1_loss, target=b), None, a),
    "kl_div_backward": lambda a, b: gradient(
        partial(F.kl_div, target=b.abs(), reduction="batchmean"), None, a
    ),
    "weighted_bce_backward": lambda a, b, w: gradient(
        partial(F.binary_cross_entropy_with_logits, target=b.abs(), pos_weight=w.abs()), None, a
    ),
    "ctc_backward": ctc,
    "pad_constant": lambda x: partial(F.pad, x, [1] * 4, value=0.5),
    "pad_reflect_backward": lambda x, g: gradient(lambda x: F.pad(x, [1] * 4, "reflect"), g, x),
    "resize_nearest": lambda x: partial(F.interpolate, x, scale_factor=2),
    "resize_bilinear": lambda x: partial(bilinear, x),
    "resize_bilinear_backward": lambda x, g: gradient(bilinear, g, x),
    "conv_transpose_backward": lambda x, w, g: gradient(
        partial(F.conv_transpose2d, stride=2, padding=1), g, x, w
    ),
    "padded_max_pool_backward": lambda x, g: gradient(lambda x: F.max_pool2d(x, 3, 2, 1), g, x),
    "padded_avg_pool_backward": lambda x, g: gradient(lambda x: F.avg_pool2d(x, 3, 1, 1), g, x),
    "adaptive_pool": lambda x: partial(F.adaptive_avg_pool2d, x, 7),
    "sort": lambda a: lambda: a.sort(dim=1, stable=True)[0],
    "topk": lambda a: lambda: a.topk(40)[0],
    "scatter": lambda a, i, b: partial(a.scatter, 1, whole(i, 1024), b),
    "one_hot": lambda i: partial(F.one_hot, whole(i, 256), 256),
    "tril": lambda a: a.tril,
    "roll": lambda a: partial(a.roll, 3, 1),
    "repeat_interleave": lambda a: partial(a.repeat_interleave, 2, 1),
    "gru_backward": lambda x, g, w, u, b: gradient(gru, g, x, w / 8, u / 8, b / 8),
    "lstm": lambda x, w, u, b: partial(lstm, x, w / 8, u / 8, b / 8),
    "lstm_backward": lambda x, g, w, u, b: gradient(lstm, g, x, w / 8, u / 8, b / 8),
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


def prepare(work: str, arrays: list[Array], labels: list[int], rate: float) -> Trial:
    inputs = [torch.from_numpy(array).to(DEVICE, copy=True) for array in arrays]
    parameters = inputs[1:] if work in NETWORKS else []
    if work in NETWORKS:
        run = step(work, inputs[0], parameters, torch.tensor(labels, device=DEVICE), rate)
    elif work.startswith("Other("):
        run = OTHERS[work[len("Other(") : -1]](*inputs)
    else:
        run = operation(work, inputs[0], inputs[-1])

    def results() -> list[Array]:
        return [tensor.detach().float().cpu().numpy() for tensor in [run(), *parameters]]

    return Trial(run, torch.cuda.synchronize if DEVICE == "cuda" else lambda: None, results)


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    # Convolutions on a GPU would otherwise round to TF32, and keep their first guess at a method.
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    serve(prepare)
