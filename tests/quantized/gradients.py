"""Adds PyTorch's gradients to some of the cases that generate.py wrote.

Usage: gradients.py LEVELS GRADIENTS [COUNT]
Each step runs on floats. Its result is then replaced by the case's levels, and its gradient passes
straight through, except where a level is at a limit. COUNT is the most cases of each operation.
Needs: numpy, torch.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Json = dict[str, Any]
LAYERS = ["dense", "conv2d", "depthwise_conv2d", "conv_transpose2d"]
LIMITS = [(-np.inf, np.inf), (0, np.inf), (-1, 1), (0, 6)]


def levels(value: Json) -> Tensor:
    data = value["data"]
    numbers = np.frombuffer(bytes.fromhex(data), np.int8) if isinstance(data, str) else data
    return torch.tensor(numbers, dtype=torch.float64).reshape(value["dims"])


def reals(value: Json) -> Tensor:
    shape = [1] * len(value["dims"])
    shape[value["axis"]] = -1
    return (levels(value) - value["zero"]) * torch.tensor(value["scales"]).reshape(shape)


def rounded(x: Tensor, value: Json, activation: int = 0) -> Tensor:
    steps = np.array(LIMITS[activation], np.float32) / np.float32(value["scales"][0])
    least, most = np.clip(np.trunc(steps + np.sign(steps) / 2) + value["zero"], -128, 127)
    x = x * ((levels(value) > least) & (levels(value) < most))
    return x + (reals(value) - x).detach()


def sides(step: Json, size: Any, kernel: Any) -> Any:
    """The padding before and after each axis, where a convolution has an input of `size`."""
    if "padding" in step:
        return np.array(step["padding"])
    size, stride = np.array(size), np.array(step["stride"])
    reach = (np.array(kernel) - 1) * step["dilation"] + 1
    total = np.maximum((size - 1) // stride * stride + reach - size, 0)
    return np.array([total // 2, total - total // 2])


def padded(step: Json, x: Tensor, kernel: Any, value: float = 0) -> Tensor:
    before, after = sides(step, x.shape[2:], kernel).tolist()
    return F.pad(x, [before[1], after[1], before[0], after[0]], value=value)


def on_image(step: Json, x: Tensor, w: Any = None, bias: Any = 0) -> Tensor:
    x, op, stride, dilation = x.permute(0, 3, 1, 2), step["op"], step["stride"], step["dilation"]
    kernel = step.get("kernel") or w.shape[1:3]
    if op == "max_pool2d":
        y = F.max_pool2d(padded(step, x, kernel, -np.inf), kernel, stride)
    elif op == "avg_pool2d":
        y, inside = (
            F.avg_pool2d(padded(step, it, kernel), kernel, stride) for it in (x, x * 0 + 1)
        )
        y = y / inside.detach()
    elif op == "conv_transpose2d":
        size = step["y"]["dims"][1:3]
        y = F.conv_transpose2d(x, w.permute(3, 0, 1, 2), None, stride, dilation=dilation)
        top, left = sides(step, size, kernel)[0]
        y = F.pad(y, [0, 3, 0, 3])[..., top : top + size[0], left : left + size[1]]
    else:
        w = w.permute(0, 3, 1, 2) if op == "conv2d" else w.permute(3, 0, 1, 2)
        y = F.conv2d(
            padded(step, x, kernel), w, None, stride, 0, dilation, x.shape[1] // w.shape[1]
        )
    return y.permute(0, 2, 3, 1) + bias


OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys([*LAYERS[1:], "max_pool2d", "avg_pool2d"], on_image),
    "dense": lambda _, *operands: F.linear(*operands),
    "matmul": lambda _, a, b: a @ b,
    "mean": lambda step, x: x.mean(step["axes"], step["keep"]),
    "sum": lambda step, x: x.sum(step["axes"], step["keep"]),
    "requantize": lambda _, x: x,
    "relu": lambda _, x: x.relu(),
    "relu6": lambda _, x: x,
    "leaky_relu": lambda step, x: F.leaky_relu(x, step["slope"]),
    "abs": lambda _, x: x.abs(),
    "elu": lambda _, x: F.elu(x),
    "rsqrt": lambda _, x: x.clamp_min(1e-30).rsqrt(),
    "hardswish": lambda _, x: F.hardswish(x),
    "sigmoid": lambda _, x: x.sigmoid(),
    "tanh": lambda _, x: x.tanh(),
    "softmax": lambda step, x: (x * step["beta"]).softmax(-1),
    "log_softmax": lambda _, x: x.log_softmax(-1),
    "div": lambda _, a, b: a / b,
    "l2_normalize": lambda _, x: F.normalize(x, dim=-1),
    "add": lambda _, a, b: a + b,
    "sub": lambda _, a, b: a - b,
    "mul": lambda _, a, b: a * b,
    "squared_difference": lambda _, a, b: (a - b) ** 2,
    "prelu": lambda _, x, slope: torch.where(x > 0, x, x * slope),
}


def gradients(case: Json) -> list[Tensor]:
    """Those of the input, and then of each step's operands."""
    tracked = [reals(case["x"]).requires_grad_()]
    x = rounded(tracked[0], case["x"])
    for step in case["steps"]:
        operands = [reals(it).requires_grad_() for it in step["operands"]]
        tracked += operands
        if step["op"] not in LAYERS:
            operands = [rounded(*pair) for pair in zip(operands, step["operands"])]
        activation = step.get("activation", {"relu": 1, "relu6": 3}.get(step["op"], 0))
        x = rounded(OPERATIONS[step["op"]](step, x, *operands), step["y"], activation)
    seed = torch.arange(x.numel()) * 7 % 11 - 4.5
    return list(torch.autograd.grad((x.flatten() * seed).sum(), tracked))


def main(source: str, target: str, count: str = "2") -> None:
    taken: Counter[str] = Counter()
    with open(source) as lines, open(target, "w") as file:
        for case in map(json.loads, lines):
            family, last = case["name"].split("/")[0], case["steps"][-1]
            is_signed = case["x"]["dtype"] == last["y"]["dtype"] == "int8"
            wanted = int(count) * (2 if last["op"] in LAYERS else 1)
            if not is_signed or last["op"] not in OPERATIONS or taken[family] == wanted:
                continue
            found = gradients(case)
            # A gradient that is all but zero would show little.
            if all(it.abs().max() > 1e-2 for it in found):
                taken[family] += 1
                case["gradients"] = [[float(f"{v:.7g}") for v in it.flatten()] for it in found]
                print(json.dumps(case, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
