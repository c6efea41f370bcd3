"""Normalisations by group, by instance and by length."""

import math

import torch.nn.functional as F

from draws import broadcast_from, expect_at, leaf, nonzero_leaf, rng, some_axis, some_dims
from family import Draw, Family
from oracle import Case, Tensor

family = Family()
INF, NAN = math.inf, math.nan


def maybe(case: Case, dims: list[int]) -> Tensor | None:
    return leaf(case, dims) if rng.random() < 0.7 else None


def weight_and_bias(case: Case, channels: int) -> dict[str, Tensor | None]:
    # PyTorch cannot differentiate a group norm that has only a bias.
    weight = maybe(case, [channels])
    return dict(weight=weight, bias=weight and maybe(case, [channels]))


@family.operation(lambda x, groups, **rest: F.group_norm(x, groups, **rest), draws=6)
def group_norm(case: Case) -> Draw:
    groups = rng.randint(1, 3)
    channels = groups * rng.randint(2, 3)
    x = leaf(case, [rng.randint(1, 2), channels, *some_dims(0, 2, 2)])
    return [x], dict(groups=groups, eps=0.01, **weight_and_bias(case, channels))


@family.operation(F.instance_norm)
def instance_norm(case: Case) -> Draw:
    dims = [*some_dims(2, 3, 3), rng.randint(2, 4)]
    return [leaf(case, dims)], dict(eps=0.01, **weight_and_bias(case, dims[1]))


@family.operation(lambda x, dims, eps, weight=None: F.rms_norm(x, dims, weight, eps), draws=6)
def rms_norm(case: Case) -> Draw:
    dims = some_dims(1, 2, 3)
    x = leaf(case, some_dims(0, 2, 2) + dims)
    return [x], dict(dims=dims, weight=maybe(case, dims), eps=0.01)


@family.operation(lambda x, p, axis, eps: F.normalize(x, p, axis, eps), draws=10)
def normalize(case: Case) -> Draw:
    dims, p = some_dims(1, 3), rng.choice([2, 2, 1, 3, 1.5, INF])
    x = nonzero_leaf(case, dims)
    return [x], dict(p=p, axis=some_axis(len(dims)), eps=rng.choice([1e-12, 0.9]))


@family.operation(lambda a, b, axis, eps: F.cosine_similarity(a, b, axis, eps), draws=8)
def cosine_similarity(case: Case) -> Draw:
    dims = some_dims(1, 3)
    operands = [leaf(case, dims, positive=True), leaf(case, broadcast_from(dims))]
    rng.shuffle(operands)
    return operands, dict(axis=some_axis(len(dims)), eps=rng.choice([1e-8, 0.9]))


@family.edge
def vectors_of_no_length(case: Case) -> None:
    rows = [[0.0, 0, 0], [0, 3, -4], [0.125, 0, 0]]
    for p in [0.5, 1, 2, 3, INF]:
        expect_at(case, "normalize", [rows], order=1, p=p, axis=1, eps=0.25)
    expect_at(case, "cosine_similarity", [rows, rows[::-1]], order=1, axis=1, eps=0.25)
    expect_at(case, "rms_norm", [rows], order=2, dims=[3], eps=0.25)
    expect_at(case, "group_norm", [rows], order=2, groups=1, eps=0.25)
    expect_at(case, "normalize", [-2.0], order=1, p=2, axis=0, eps=0.25)


@family.edge
def infinities_and_nan(case: Case) -> None:
    rows = [[INF, 1], [NAN, 1], [1, 2]]
    expect_at(case, "normalize", [rows], order=0, p=2, axis=1, eps=1e-12)
    expect_at(case, "cosine_similarity", [rows, [1.0, 3]], order=0, axis=1, eps=1e-8)
    expect_at(case, "rms_norm", [rows], order=0, dims=[2], eps=0.25)
    expect_at(case, "group_norm", [rows], order=0, groups=1, eps=0.25)


@family.edge
def six_axes(case: Case) -> None:
    x = leaf(case, [2, 4, 1, 2, 1, 2])
    case.expect(case.run("group_norm", x, groups=2, eps=0.01, bias=leaf(case, [4])))
    case.expect(case.run("instance_norm", x, eps=0.01, bias=leaf(case, [4])))


@family.edge
def squares_that_overflow_half_precision(case: Case) -> None:
    rows = [[[49152.0, -49152, 49152, -49152], [2.0**-14] * 4]]
    for dtype in ["f16", "bf16"]:
        x = case.input(rows, dtype)
        signs = [[[1, -1, 1, -1], [1, 1, 1, 1]]]
        case.expect(case.run("rms_norm", x, dims=[4], eps=0), signs)
        # PyTorch rounds lengths and deviations to 16 bits, so the exact results are stated.
        halves = [[[sign / 2 for sign in row] for row in signs[0]]]
        case.expect(case.run("normalize", x, p=2, axis=2, eps=1e-12), halves)
        case.expect(case.run("cosine_similarity", x, x, axis=2, eps=0), [[1, 1]])
        case.expect(case.run("instance_norm", x, eps=1), [[signs[0][0], [0] * 4]])


@family.edge
def refusals(case: Case) -> None:
    x, pair = leaf(case, [2, 3, 2]), leaf(case, [2])
    for groups in (0, 2, 6):
        case.fails("group_norm", x, groups=groups, eps=0.01)
    case.fails("group_norm", pair, groups=1, eps=0.01)
    case.fails("group_norm", x, groups=1, eps=0.01, weight=pair)
    case.fails("group_norm", x, groups=1, eps=-1)
    case.fails("instance_norm", leaf(case, [2, 3, 1]), eps=0.01)
    case.fails("rms_norm", x, dims=[3], eps=0.01)
    case.fails("rms_norm", x, dims=[3, 2], eps=0.01, weight=pair)
    for p in (0, -1, NAN):
        case.fails("normalize", x, p=p, axis=0, eps=0.01)
    case.fails("cosine_similarity", x, leaf(case, [3]), axis=0, eps=0.01)
    case.fails("cosine_similarity", x, pair, axis=3, eps=0.01)
