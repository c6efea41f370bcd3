"""Padded convolutions and pools, transposed convolutions, resizing and padding.

Settings that PyTorch takes go to it as they are. For others the input is padded first.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from draws import expect_gradients, leaf, rng, sample, some_dims, weighted
from family import Draw, Family
from oracle import Case

family = Family()

Sizes = list[int]
Padding = str | list[Sizes]
"""Either "same" or "same_lower", or the amounts before and after each axis."""
INF, NAN = math.inf, math.nan


def last_axis_first(amounts: Sequence[Sequence[int]]) -> Sizes:
    return [amount for pair in reversed(amounts) for amount in pair]


def reaches(kernel: Sequence[int], dilation: Sizes) -> Sizes:
    return [(k - 1) * d + 1 for k, d in zip(kernel, dilation)]


def sides(padding: Padding, needed: Sizes) -> list[Sizes]:
    """`[before, after]` for each axis, on which "same" takes `needed` in all."""
    if not isinstance(padding, str):
        return [list(pair) for pair in zip(*padding)]
    halves = [[max(n, 0) // 2, (max(n, 0) + 1) // 2] for n in needed]
    return halves if padding == "same" else [pair[::-1] for pair in halves]


def sliding_sides(x: torch.Tensor, padding: Padding, reach: Sizes, stride: Sizes) -> list[Sizes]:
    axes = zip(x.shape[-len(reach) :], reach, stride)
    return sides(padding, [(math.ceil(n / s) - 1) * s + r - n for n, r, s in axes])


def conv(x: torch.Tensor, w: torch.Tensor, padding: Padding, mode: str, **rest: Any) -> Any:
    reach = reaches(w.shape[2:], rest["dilation"])
    amounts = last_axis_first(sliding_sides(x, padding, reach, rest["stride"]))
    return getattr(F, f"conv{len(reach)}d")(F.pad(x, amounts, mode), w, **rest)


def transposed(x: torch.Tensor, w: torch.Tensor, padding: Padding, **rest: Any) -> Any:
    n, stride = w.ndim - 2, rest["stride"]
    function = getattr(F, f"conv_transpose{n}d")
    if padding[0] == padding[1]:
        return function(x, w, padding=padding[0], **rest)
    bias = rest.pop("bias", None)
    whole = function(x, w, **rest)
    surplus = [m - i * s for m, i, s in zip(whole.shape[-n:], x.shape[-n:], stride)]
    amounts = [[-a, -b] for a, b in sides(padding, surplus)]
    if isinstance(padding, str):
        amounts = [[a, -extra - a] for (a, _), extra in zip(amounts, surplus)]
    y = F.pad(whole, last_axis_first(amounts))
    return y if bias is None else y + bias.reshape([-1] + [1] * n)


def windows_of(x: torch.Tensor, amounts: list[Sizes], fill: float, s: dict[str, Any]) -> Any:
    """The taps of each window on a last axis, with `fill` on the padding and NaN past it."""
    n, reach = len(amounts), reaches(s["kernel"], s["dilation"])
    y = F.pad(x, last_axis_first(amounts), value=fill)
    if s["ceil_mode"]:
        y = F.pad(y, last_axis_first([[0, step - 1] for step in s["stride"]]), value=NAN)
    for i, axis in enumerate(range(x.ndim - n, x.ndim)):
        y = y.unfold(axis, reach[i], s["stride"][i])[..., :: s["dilation"][i]]
        starts_inside = math.ceil((amounts[i][0] + x.shape[axis]) / s["stride"][i])
        y = y.narrow(axis, 0, min(y.shape[axis], starts_inside))
    return y.flatten(-n)


def pytorch_takes(amounts: list[Sizes], kernel: Sizes) -> bool:
    return all(a == b and 2 * a <= k for (a, b), k in zip(amounts, kernel))


def max_pool(x: torch.Tensor, padding: Padding, **s: Any) -> Any:
    amounts = sliding_sides(x, padding, reaches(s["kernel"], s["dilation"]), s["stride"])
    if pytorch_takes(amounts, s["kernel"]):
        function = getattr(F, f"max_pool{len(amounts)}d")
        even = [a for a, _ in amounts]
        return function(x, s["kernel"], s["stride"], even, s["dilation"], s["ceil_mode"])
    return windows_of(x, amounts, -INF, s).nan_to_num(-INF, INF, -INF).max(-1).values


def avg_pool(x: torch.Tensor, padding: Padding, count_include_pad: bool, **s: Any) -> Any:
    amounts = sliding_sides(x, padding, reaches(s["kernel"], s["dilation"]), s["stride"])
    if pytorch_takes(amounts, s["kernel"]) and max(s["dilation"]) == 1:
        function = getattr(F, f"avg_pool{len(amounts)}d")
        even = [a for a, _ in amounts]
        return function(x, s["kernel"], s["stride"], even, s["ceil_mode"], count_include_pad)
    counts = windows_of(torch.ones_like(x), amounts, count_include_pad, s).nansum(-1)
    taps = windows_of(x, amounts, 0, s)
    return taps.masked_fill(taps.isnan(), 0).sum(-1) / counts


def each(n: int, choices: Sizes) -> Sizes:
    return [rng.choice(choices) for _ in range(n)]


def some_padding(most: Sizes) -> Padding:
    before, after = ([rng.randint(0, limit) for limit in most] for _ in range(2))
    choices: list[Padding] = ["same", "same_lower", [before, after], [before, after]]
    return rng.choice([*choices, [before, before], [before, before]])


def some_batch() -> Sizes:
    return rng.choice([[], [1], [2]])


def draw_conv(case: Case, n: int, is_transposed: bool) -> Draw:
    kernel, dilation = each(n, [1, 2, 3]), each(n, [1, 1, 2, 3 if n == 1 else 2])
    stride, reach = each(n, [1, 1, 2, 3]), reaches(kernel, dilation)
    groups, filters, channels = each(3, [1, 1, 2])
    params: dict[str, Any] = dict(stride=stride, dilation=dilation, groups=groups)
    if is_transposed:
        size, inputs, outputs = each(n, [3, 4, 5] if n == 1 else [3]), filters, channels
        params["output_padding"] = [rng.randrange(max(pair)) for pair in zip(stride, dilation)]
        params["padding"] = some_padding([(r + 1) // 2 for r in reach])
    else:
        size, inputs, outputs = [r + rng.randint(0, 4 - n) for r in reach], channels, filters
        params["mode"] = rng.choice(["constant"] * 5 + ["reflect", "replicate", "circular"])
        params["padding"] = some_padding([r - (params["mode"] != "constant") for r in reach])
    x = leaf(case, [*some_batch(), groups * inputs, *size])
    w = leaf(case, [groups * filters, channels, *kernel])
    params["bias"] = leaf(case, [groups * outputs]) if rng.random() < 0.6 else None
    return [x, w], params


@family.operation(conv, draws=10)
def padded_conv1d(case: Case) -> Draw:
    return draw_conv(case, 1, False)


@family.operation(conv, draws=10)
def padded_conv2d(case: Case) -> Draw:
    return draw_conv(case, 2, False)


@family.operation(transposed, draws=10)
def conv_transpose1d(case: Case) -> Draw:
    return draw_conv(case, 1, True)


@family.operation(transposed, draws=8)
def conv_transpose2d(case: Case) -> Draw:
    return draw_conv(case, 2, True)


def draw_pool(case: Case, n: int, **params: Any) -> Draw:
    kernel, dilation = each(n, [2, 3, 5 - 2 * n]), each(n, [1, 1, 1, 2])
    size = [r + rng.randint(0, 8 - 3 * n) for r in reaches(kernel, dilation)]
    params |= dict(kernel=kernel, stride=each(n, [1, 2, 2, 3]), dilation=dilation)
    params["padding"] = some_padding([rng.choice([k // 2, k - 1]) for k in kernel])
    params["ceil_mode"] = rng.random() < 0.5
    return [leaf(case, [*some_batch(), rng.randint(1, 2), *size])], params


@family.operation(max_pool, draws=10)
def max_pool1d_with(case: Case) -> Draw:
    return draw_pool(case, 1)


@family.operation(max_pool, draws=10)
def max_pool2d_with(case: Case) -> Draw:
    return draw_pool(case, 2)


@family.operation(avg_pool, draws=10)
def avg_pool1d_with(case: Case) -> Draw:
    return draw_pool(case, 1, count_include_pad=rng.random() < 0.5)


@family.operation(avg_pool, draws=10)
def avg_pool2d_with(case: Case) -> Draw:
    return draw_pool(case, 2, count_include_pad=rng.random() < 0.5)


@family.operation(lambda x, size: F.adaptive_avg_pool1d(x, size), draws=6)
def adaptive_avg_pool1d(case: Case) -> Draw:
    return [leaf(case, [*some_batch(), 2, rng.randint(1, 12)])], dict(size=rng.randint(1, 7))


@family.operation(lambda x, size: F.adaptive_avg_pool2d(x, size), draws=6)
def adaptive_avg_pool2d(case: Case) -> Draw:
    x = leaf(case, [*some_batch(), rng.randint(1, 2), *each(2, [2, 4, 5, 6, 7])])
    return [x], dict(size=rng.choice([[1, 1], [2, 2], each(2, [1, 2, 3, 5]), each(2, [3, 4])]))


def resize(x: torch.Tensor, mode: str, **params: Any) -> torch.Tensor:
    name = ["", "bi", "tri"][x.ndim - 3] + mode if mode == "linear" else mode
    return F.interpolate(x, mode=name, **params)


@family.operation(resize, draws=16)
def interpolate(case: Case) -> Draw:
    n = rng.choice([1, 2, 2, 3])
    mode = rng.choice(["nearest", "nearest-exact", "linear", "linear"])
    params: dict[str, Any] = dict(mode=mode)
    if mode == "linear":
        params["align_corners"] = rng.random() < 0.5
    if rng.random() < 0.5:
        params["size"] = [rng.randint(1, 10 - 2 * n) for _ in range(n)]
    else:
        params["scale_factor"] = [rng.choice([0.5, 0.75, 1.0, 1.5, 2.0]) for _ in range(n)]
    size = [rng.randint(2, 7 - n) for _ in range(n)]
    return [leaf(case, [*rng.choice([[1, 1], [1, 2], [2, 1]]), *size])], params


@family.operation(lambda x, amounts, value: F.pad(x, last_axis_first(amounts), value=value))
def pad_constant(case: Case) -> Draw:
    dims = some_dims(1, 3, largest=3)
    padded = dims[rng.randrange(len(dims)) :]
    amounts = [[rng.randint(-((dim - 1) // 2), 2) for _ in range(2)] for dim in padded]
    return [leaf(case, dims)], dict(amounts=amounts, value=rng.choice([0, -1.5, 2]))


def pad(x: torch.Tensor, amounts: list[Sizes], mode: str) -> torch.Tensor:
    if mode != "symmetric":
        return F.pad(x, last_axis_first(amounts), mode)
    places = np.arange(x.numel()).reshape(x.shape)
    unpadded = [[0, 0]] * (x.ndim - len(amounts))
    return x.flatten()[torch.tensor(np.pad(places, unpadded + amounts, "symmetric"))]


@family.operation(pad, draws=12)
def pad_with(case: Case) -> Draw:
    size = some_dims(1, 2) if rng.random() < 0.8 else [2, 1, 2]
    mode = rng.choice(["reflect", "symmetric", "replicate", "circular"])
    spare = dict(reflect=-1, replicate=1).get(mode, 0)
    amounts = [[rng.randint(0, dim + spare) for _ in range(2)] for dim in size]
    return [leaf(case, [rng.randint(1, 2), *size])], dict(amounts=amounts, mode=mode)


def check(case: Case, op: str, data: Any, **params: Any) -> None:
    x = case.require_grad(case.input(data))
    y = case.run(op, x, **params)
    case.expect(y)
    expect_gradients(case, weighted(case, y), [x], second_order=False)


RESNET_POOL: dict[str, Any] = dict(
    kernel=[3, 3], stride=[2, 2], dilation=[1, 1], padding=[[1, 1], [1, 1]], ceil_mode=False
)


@family.edge
def padding_never_wins_a_maximum(case: Case) -> None:
    for image in [np.full((1, 3, 4), -INF), np.full((1, 4, 3), -2.0)]:
        check(case, "max_pool2d_with", image, **RESNET_POOL)
    check(case, "max_pool2d_with", [[[NAN, 1, NAN], [2, NAN, INF], [0, 3, 3]]], **RESNET_POOL)
    negative = case.input([[[-128, -128, -7], [-128, -128, -9]]], "i32")
    case.expect(case.run("max_pool2d_with", negative, **RESNET_POOL))


@family.edge
def ceil_mode_at_the_end_of_the_input(case: Case) -> None:
    # A window that would start on the padding is left out, and one larger than the input is kept.
    for length, kernel, stride, amount in [(5, 2, 2, 1), (6, 3, 2, 1), (2, 3, 2, 0), (4, 1, 2, 0)]:
        params = dict(kernel=[kernel], stride=[stride], dilation=[1], ceil_mode=True)
        params["padding"] = [[amount], [amount]]
        check(case, "max_pool1d_with", sample([1, length]), **params)
        for counts in (False, True):
            check(case, "avg_pool1d_with", sample([1, length]), count_include_pad=counts, **params)


@family.edge
def infinity_stays_in_its_windows(case: Case) -> None:
    row = [[[1, 2, INF, 4, 5, 6, -INF]]]
    check(case, "adaptive_avg_pool1d", row, size=5)
    check(case, "interpolate", row, size=[10], mode="nearest")
    check(case, "pad_constant", row, amounts=[[1, -2]], value=-INF)
    check(case, "avg_pool2d_with", row, count_include_pad=False, **RESNET_POOL)


@family.edge
def half_precision_sums_do_not_overflow(case: Case) -> None:
    x = case.input(np.full((1, 1, 5, 5), 60000.0), "f16")
    case.expect(case.run("adaptive_avg_pool2d", x, size=[2, 3]))
    case.expect(case.run("interpolate", x, size=[3, 4], mode="linear"), np.full(12, 60000.0))


@family.edge
def nearest_elements_where_f32_rounds(case: Case) -> None:
    # Small images: on others PyTorch's forward pass rounds differently from its own gradient.
    # `tests/windows/resizing.rs` has the others.
    for mode in ["nearest", "nearest-exact"]:
        for length, size in [(26, 22), (2, 41), (2, 82), (14, 46), (28, 46)]:
            check(case, "interpolate", [[[range(length)]]], size=[1, size], mode=mode)


@family.edge
def scale_factors_that_give_no_whole_size(case: Case) -> None:
    for mode in ["nearest", "nearest-exact", "linear"]:
        for factor in [0.4375, 1.125, 2.125, 2.625]:
            params: dict[str, Any] = dict(scale_factor=[factor], mode=mode)
            if mode == "nearest" and factor in (1.125, 2.125):
                # PyTorch's gradient here is that of the whole factor, and so not of its result.
                case.expect(case.run("interpolate", case.input(sample([1, 1, 7])), **params))
            else:
                check(case, "interpolate", sample([1, 1, 7]), **params)


@family.edge
def refused_settings(case: Case) -> None:
    x, w = case.input(sample([1, 1, 3])), case.input(sample([1, 1, 2]))
    case.fails("pad_with", x, amounts=[[3, 0]], mode="reflect")
    case.fails("pad_with", x, amounts=[[0, 4]], mode="circular")
    case.fails("pad_constant", x, amounts=[[-2, -1]], value=0)
    case.fails("adaptive_avg_pool1d", x, size=0)
    case.fails("interpolate", x, scale_factor=[0.25], mode="nearest")
    case.fails("interpolate", case.input([[[1, 2]]], "i32"), size=[3], mode="linear")
    settings = dict(stride=[2], dilation=[1], groups=1)
    case.fails("conv_transpose1d", x, w, padding=[[0], [0]], output_padding=[2], **settings)
    case.fails("conv_transpose1d", x, w, padding=[[3], [3]], output_padding=[0], **settings)
    settings = dict(kernel=[2], stride=[1], dilation=[1], ceil_mode=False)
    case.fails("max_pool1d_with", x, padding=[[2], [0]], **settings)
