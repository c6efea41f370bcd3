"""Writes the cases that compare layers, optimisers and schedules with PyTorch.

Usage: generate.py [SEED [FOLDER]]
The tests read tests/nn/cases, or the folder that DEMITASSE_NN_CASES names.

A file has one case a line. A tensor is [dims, values]. Inputs are multiples of 1/16, so every float
dtype holds them exactly, and results are computed in f64.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import lr_scheduler

STEPS = 10


def draw(*dims):
    return torch.randint(-16, 17, dims).double() / 16


def flags(*dims):
    return torch.rand(dims) < 0.3


def encode(tensor):
    values = tensor.detach().flatten().tolist()
    if tensor.is_floating_point():
        values = [str(x) if abs(x) == torch.inf else float(f"{x:.12g}") for x in values]
    return [list(tensor.shape), values]


def encode_all(named):
    return {name: encode(tensor) for name, tensor in named if tensor is not None}


def flatten(result):
    if isinstance(result, torch.Tensor):
        return [result]
    return [tensor for part in result if part is not None for tensor in flatten(part)]


def call(layer, inputs):
    if isinstance(layer, nn.MultiheadAttention):
        return attend(layer, **inputs)
    if "lengths" in inputs:
        return run_packed(layer, **inputs)
    if "c" in inputs:
        return layer(inputs["x"], (inputs["h"], inputs["c"]))
    return layer(*inputs.values())


def run_packed(layer, x, lengths, h=None, c=None):
    first = layer.batch_first
    packed = nn.utils.rnn.pack_padded_sequence(x, lengths, first, enforce_sorted=False)
    output, state = layer(packed, h if c is None else (h, c))
    return nn.utils.rnn.pad_packed_sequence(output, first, total_length=x.shape[first])[0], state


def attend(layer, x, key=None, value=None, causal=None, weights=None, **masks):
    key, value = (x, x) if key is None else (key, value)
    if causal is not None:
        time = -2 if layer.batch_first else 0
        future = torch.ones(x.shape[time], key.shape[time], dtype=torch.bool).triu(1)
        masks["attn_mask"] = future | masks.get("attn_mask", False)
    return layer(
        x, key, value, need_weights=weights is not None, average_attn_weights=False, **masks
    )


def run(layer, training, inputs):
    layer.train(training).zero_grad()
    inputs = {name: x.clone().requires_grad_(x.is_floating_point()) for name, x in inputs.items()}
    outputs = flatten(call(layer, inputs))
    seeds = [draw(*output.shape) for output in outputs]
    sum((output * seed).sum() for output, seed in zip(outputs, seeds)).backward()
    leaves = [*inputs.items(), *layer.named_parameters()]
    return {
        "training": training,
        "inputs": encode_all(inputs.items()),
        "outputs": [encode(output) for output in outputs],
        "seeds": [encode(seed) for seed in seeds],
        "grads": encode_all((name, leaf.grad) for name, leaf in leaves),
        "buffers": encode_all(layer.named_buffers()),
    }


def layer_case(kind, sizes, *runs, **options):
    """Each run is a dict of inputs, in training mode unless it has `training=False`."""
    layer = getattr(nn, kind)(*sizes, **options)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.copy_(draw(*parameter.shape))
    return {
        "kind": kind,
        "sizes": sizes,
        "options": options,
        "state": [[name, encode(tensor)] for name, tensor in layer.state_dict().items()],
        "parameters": [name for name, _ in layer.named_parameters()],
        "runs": [run(layer, inputs.pop("training", True), inputs) for inputs in runs],
    }


def x(*dims, **others):
    return {"x": draw(*dims), **others}


def feed_forward_cases():
    yield layer_case("Linear", [4, 3], x(2, 4), x(4), x(2, 1, 3, 4))
    yield layer_case("Linear", [1, 2], x(3, 1), bias=False)
    yield layer_case("Conv1d", [2, 3, 3], x(2, 2, 5), x(2, 3))
    yield layer_case("Conv1d", [4, 2, 2], x(1, 4, 7), stride=2, padding=1, dilation=3, groups=2)
    yield layer_case("Conv2d", [2, 2, 2], x(2, 2, 3, 3), x(2, 2, 3), bias=False)
    uneven = {"stride": [2, 1], "padding": [0, 1], "dilation": [1, 2], "groups": 2}
    yield layer_case("Conv2d", [2, 4, [3, 2]], x(1, 2, 5, 3), **uneven)
    indexes = torch.tensor([[1, 4, 1], [0, 2, 1]])
    yield layer_case("Embedding", [5, 2], {"x": indexes}, {"x": torch.tensor(3)})
    yield layer_case("Embedding", [5, 2], {"x": indexes}, padding_idx=1)
    yield layer_case("Dropout", [0.0], x(4))
    yield layer_case("Dropout", [1.0], x(4), x(4, training=False))


def window_cases() -> Iterator[dict[str, Any]]:
    yield layer_case("Conv1d", [2, 2, 4], x(2, 2, 5), padding="same")
    yield layer_case("Conv2d", [1, 2, 3], x(1, 1, 3, 4), padding=[1, 2], padding_mode="reflect")
    yield layer_case("ConvTranspose1d", [2, 3, 3], x(2, 2, 4), x(2, 1))
    spread = {"stride": [2, 1], "padding": 1, "output_padding": [1, 0], "dilation": [1, 2]}
    yield layer_case("ConvTranspose2d", [2, 4, [3, 2]], x(1, 2, 2, 3), groups=2, **spread)
    yield layer_case("ConvTranspose2d", [2, 1, 2], x(2, 2, 2), stride=2, bias=False)


def norm_cases():
    yield layer_case("LayerNorm", [[5]], x(2, 2, 5), x(5))
    yield layer_case("LayerNorm", [[2, 3]], x(2, 2, 3), eps=0.1, bias=False)
    yield layer_case("LayerNorm", [[4]], x(2, 4), elementwise_affine=False)
    yield layer_case("BatchNorm1d", [3], x(5, 3), x(2, 3, 3), x(1, 3, training=False), x(4, 3))
    runs = x(2, 2, 2, 3), x(1, 2, 2, 2, training=False)
    yield layer_case("BatchNorm2d", [2], *runs, eps=0.01, momentum=0.4)
    yield layer_case("BatchNorm1d", [2], x(5, 2), x(2, 2, training=False), affine=False)
    yield layer_case("GroupNorm", [2, 4], x(2, 4, 3), x(1, 4, 2, 2, training=False))
    yield layer_case("GroupNorm", [1, 3], x(2, 3), eps=0.1, affine=False)
    yield layer_case("InstanceNorm1d", [2], x(2, 2, 4), x(1, 2, 3, training=False), affine=True)
    yield layer_case("InstanceNorm2d", [2], x(1, 2, 2, 3), eps=0.1, affine=False)
    yield layer_case("RMSNorm", [[5]], x(2, 2, 5), x(5))
    yield layer_case("RMSNorm", [[2, 3]], x(2, 2, 3), eps=0.1, elementwise_affine=False)
    yield layer_case("PReLU", [1], x(5), x(2, 3))
    yield layer_case("PReLU", [3], x(2, 3), x(2, 3, 2))


def recurrent_cases():
    for kind, parts in ("GRU", "h"), ("LSTM", "hc"):

        def state(*dims, parts=parts):
            return {part: draw(*dims) for part in parts}

        yield layer_case(kind + "Cell", [3, 2], x(2, 3, **state(2, 2)), x(3))
        yield layer_case(kind + "Cell", [1, 2], x(1, **state(2)), bias=False)
        yield layer_case(kind, [3, 2], x(4, 2, 3), x(3, 3, **state(1, 2)))
        yield layer_case(kind, [1, 2], x(1, 1, 1), x(3, 1), bidirectional=True, bias=False)
        both = {"num_layers": 2, "bidirectional": True, "batch_first": True}
        yield layer_case(kind, [1, 2], x(2, 3, 1, **state(4, 2, 2)), **both)
        runs = x(2, 2, 2), x(2, 2, 2, training=False)
        yield layer_case(kind, [2, 1], *runs, num_layers=3, dropout=1.0)


def padded_cases():
    both = {"num_layers": 2, "bidirectional": True, "batch_first": True}
    lengths = torch.tensor([2, 4, 1])
    for kind, parts in ("GRU", "h"), ("LSTM", "hc"):
        junk = x(5, 3, 2, lengths=lengths)
        junk["x"][4], junk["x"][2, 0] = torch.inf, -torch.inf
        yield layer_case(kind, [2, 2], junk)
        state = {part: draw(4, 3, 2) for part in parts}
        yield layer_case(kind, [1, 2], x(3, 4, 1, lengths=lengths, **state), **both)
    runs = x(3, 2, 2), x(3, 2, h=draw(1, 2), c=draw(1, 3))
    yield layer_case("LSTM", [2, 3], *runs, proj_size=2, bias=False)
    runs = x(3, 4, 1, lengths=lengths, h=draw(4, 3, 2), c=draw(4, 3, 3)), x(1, 2, 1)
    yield layer_case("LSTM", [1, 3], *runs, proj_size=2, **both)


def attention_cases():
    kind, yes = "MultiheadAttention", torch.tensor(True)
    padding = torch.tensor([[False, False, True], [False, False, False]])
    # The first query of the first sample may then see no key at all.
    left_padding = padding.flip(1)
    per_head = flags(4, 2, 3).index_fill(2, torch.tensor(0), False)
    bias = draw(3, 3).masked_fill(torch.eye(3, dtype=torch.bool), -torch.inf)

    def memory(*dims):
        return {"key": draw(*dims), "value": draw(*dims)}

    yield layer_case(
        kind,
        [4, 2],
        x(3, 2, 4, weights=yes),
        x(2, 2, 4, **memory(3, 2, 4), attn_mask=per_head, key_padding_mask=padding),
        x(3, 4, causal=yes, key_padding_mask=padding[0], weights=yes),
    )
    yield layer_case(
        kind,
        [2, 2],
        x(2, 3, 2, attn_mask=bias, key_padding_mask=draw(2, 3)),
        x(2, 3, 2, causal=yes, key_padding_mask=left_padding),
        x(1, 2, 2, **memory(1, 4, 2), causal=yes, attn_mask=flags(2, 4)),
        batch_first=True,
    )
    others = {"key": draw(3, 1, 2), "value": draw(3, 1, 1)}
    yield layer_case(kind, [3, 1], x(2, 1, 3, **others), kdim=2, vdim=1)
    yield layer_case(kind, [2, 1], x(2, 1, 2), x(2, 1, 2, training=False), dropout=1.0, bias=False)


def initial_case(kind, sizes, **options):
    """The spread of each tensor's first values, over many layers."""
    states = [getattr(nn, kind)(*sizes, **options).state_dict() for _ in range(100)]
    spreads = {}
    for name in states[0]:
        values = torch.stack([state[name] for state in states]).double()
        spreads[name] = [
            float(f"{it:.4g}") for it in (values.mean(), values.std(), values.abs().max())
        ]
    return {"kind": kind, "sizes": sizes, "options": options, "spreads": spreads}


def initial_cases():
    yield initial_case("Linear", [7, 20])
    yield initial_case("Conv1d", [6, 20, 3], groups=2)
    yield initial_case("Conv2d", [2, 20, [3, 2]])
    yield initial_case("Embedding", [3, 20], padding_idx=1)
    yield initial_case("LayerNorm", [[3]])
    yield initial_case("BatchNorm1d", [3])
    yield initial_case("GRUCell", [2, 6])
    yield initial_case("LSTM", [2, 5], num_layers=2, bidirectional=True)
    yield initial_case("MultiheadAttention", [6, 2])
    yield initial_case("MultiheadAttention", [6, 2], kdim=3, vdim=12)
    yield initial_case("LSTM", [2, 7], proj_size=3)
    yield initial_case("GroupNorm", [2, 4])
    yield initial_case("InstanceNorm1d", [3], affine=True)
    yield initial_case("RMSNorm", [[3]])
    yield initial_case("PReLU", [3])
    yield initial_case("ConvTranspose1d", [20, 6, 3], groups=2)


def optimizer_case(kind, clip=None, **options):
    """The second parameter has a gradient only in some steps, and none in the first."""
    parameters = [nn.Parameter(draw(*dims)) for dims in ([2, 2], [2], [])]
    optimizer = getattr(torch.optim, kind)(parameters, **options)
    case = {"kind": kind, "options": options, "clip": clip, "start": list(map(encode, parameters))}
    case["steps"] = []
    for step in range(STEPS):
        for place, parameter in enumerate(parameters):
            parameter.grad = None if place == 1 and step % 3 == 0 else draw(*parameter.shape)
        record = {"grads": [None if it.grad is None else encode(it.grad) for it in parameters]}
        if clip and "norm" in clip:
            record["norm"] = nn.utils.clip_grad_norm_(parameters, clip["norm"]).item()
        elif clip:
            nn.utils.clip_grad_value_(parameters, clip["value"])
        optimizer.step()
        case["steps"].append(record | {"parameters": list(map(encode, parameters))})
    states = enumerate(optimizer.state[parameter] for parameter in parameters)
    case["state"] = encode_all(
        (f"{i}.{key}", it) for i, state in states for key, it in state.items()
    )
    return case


def optimizer_cases():
    yield optimizer_case("SGD", lr=0.1)
    yield optimizer_case("SGD", lr=0.1, weight_decay=0.2)
    yield optimizer_case("SGD", lr=0.1, momentum=0.9)
    yield optimizer_case("SGD", lr=0.1, momentum=0.8, weight_decay=0.2)
    yield optimizer_case("SGD", lr=0.1, momentum=0.9, nesterov=True)
    yield optimizer_case("SGD", lr=0.1, momentum=0.8, weight_decay=0.2, nesterov=True)
    yield optimizer_case("SGD", lr=0.1, clip={"norm": 1.5})
    yield optimizer_case("SGD", lr=0.1, clip={"value": 0.4})
    for kind in "Adam", "AdamW":
        yield optimizer_case(kind, lr=0.1)
        yield optimizer_case(kind, lr=0.05, betas=[0.7, 0.9], eps=0.01, weight_decay=0.3)
    yield optimizer_case("Adam", lr=0.1, betas=[0.0, 0.0])


def schedule_case(kind, warm_up=None, **options):
    lr = 0.01 + torch.rand(()).item()
    optimizer = torch.optim.SGD([nn.Parameter(draw(1))], lr)
    schedule = getattr(lr_scheduler, kind)(optimizer, **options)
    if warm_up:
        steps, start_factor = warm_up
        rise = lr_scheduler.LinearLR(optimizer, start_factor, total_iters=steps)
        schedule = lr_scheduler.SequentialLR(optimizer, [rise, schedule], [steps])
    rates = []
    for _ in range(STEPS + 1):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return {"kind": kind, "lr": lr, "options": options, "warm_up": warm_up, "rates": rates}


def schedule_cases():
    for warm_up in None, [3, 0.1]:
        yield schedule_case("StepLR", warm_up, step_size=3, gamma=0.3)
        yield schedule_case("ExponentialLR", warm_up, gamma=0.8)
        yield schedule_case("CosineAnnealingLR", warm_up, T_max=10)
        yield schedule_case("CosineAnnealingLR", warm_up, T_max=4, eta_min=0.005)
        yield schedule_case("ConstantLR", warm_up, factor=1.0)


FILES = {
    "feed_forward": feed_forward_cases,
    "windows": window_cases,
    "norm": norm_cases,
    "recurrent": recurrent_cases,
    "padded": padded_cases,
    "attention": attention_cases,
    "initial": initial_cases,
    "optimizers": optimizer_cases,
    "schedules": schedule_cases,
}


def main(seed="0", folder=Path(__file__).parent / "cases"):
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, cases in FILES.items():
        torch.manual_seed(int(seed))
        lines = [json.dumps(case, separators=(",", ":"), allow_nan=False) for case in cases()]
        (Path(folder) / f"{name}.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
