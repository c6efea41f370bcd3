"""Sorting, the top k, and scatter, which undoes a sort."""

import math
from typing import Any

import numpy as np
import torch

from draws import expect_gradients, indexes, leaf, rng, some_axis, some_dims, strided, weighted
from family import Draw, Family
from oracle import Case, Tensor

family = Family()


def coin() -> bool:
    return rng.random() < 0.5


def stable_sort(x: torch.Tensor, axis: int, descending: bool) -> Any:
    return x.sort(dim=axis, descending=descending, stable=True)


def with_ties(case: Case) -> Draw:
    dims = some_dims(1, 3)
    axis = some_axis(len(dims))
    dims[axis] = rng.choice([dims[axis], 7, 19])
    return [leaf(case, dims)], dict(axis=axis, descending=coin())


def without_ties(case: Case) -> Draw:
    """PyTorch does not say which of equal elements `topk` takes."""
    dims = some_dims(1, 3, largest=5)
    axis, size = some_axis(len(dims)), math.prod(dims)
    data = np.reshape(rng.sample(range(size), size), dims) / 32 - 1
    x = case.require_grad(strided(case, data))
    return [x], dict(k=rng.randint(1, dims[axis]), axis=axis, largest=coin())


@family.operation(lambda x, **params: stable_sort(x, **params).values)
def sort(case: Case) -> Draw:
    return with_ties(case)


@family.operation(lambda x, **params: stable_sort(x, **params).indices, derivatives=0)
def sort_positions(case: Case) -> Draw:
    return with_ties(case)


@family.operation(lambda x, **params: stable_sort(x, **params).indices, derivatives=0, draws=2)
def argsort(case: Case) -> Draw:
    return with_ties(case)


@family.operation(lambda x, k, axis, largest: x.topk(k, axis, largest).values)
def topk(case: Case) -> Draw:
    return without_ties(case)


@family.operation(lambda x, k, axis, largest: x.topk(k, axis, largest).indices, derivatives=0)
def topk_positions(case: Case) -> Draw:
    return without_ties(case)


def distinct_indexes(case: Case, dims: list[int], axis: int) -> Tensor:
    """An index that fits within `dims`, and names no place twice."""
    part = [rng.choice([dim, rng.randint(1, dim)]) for dim in dims]
    rows = np.moveaxis(np.zeros(part, int), axis, -1)
    for at in np.ndindex(rows.shape[:-1]):
        rows[at] = rng.sample(range(dims[axis]), part[axis])
    return strided(case, np.moveaxis(rows, -1, axis), rng.choice(["i32", "i64", "u8"]))


@family.operation(lambda x, index, source, axis: x.scatter(axis, index.long(), source), draws=6)
def scatter(case: Case) -> Draw:
    dims = some_dims(1, 3)
    axis = some_axis(len(dims))
    index = distinct_indexes(case, dims, axis)
    return [leaf(case, dims), index, leaf(case, index.dims)], dict(axis=axis)


@family.operation(lambda x, index, axis, value: x.scatter(axis, index.long(), value))
def scatter_value(case: Case) -> Draw:
    dims = some_dims(1, 3)
    axis = some_axis(len(dims))
    index = indexes(case, [rng.randint(1, dim) for dim in dims], dims[axis])
    return [leaf(case, dims), index], dict(axis=axis, value=rng.choice([0.5, -2]))


SPECIAL = [0.0, math.nan, -0.0, math.inf, 1.0, -math.inf, math.nan, 0.0, 1.0, -0.0, -1.0]


@family.edge
def nan_is_greatest_and_zeros_tie(case: Case) -> None:
    for dtype in ["float", "f16", "bf16"]:
        x = case.input(SPECIAL, dtype)
        for descending in (False, True):
            case.expect(case.run("sort_positions", x, axis=0, descending=descending))
            # The reciprocals show the signs of the zeros.
            case.expect(case.run("recip", case.run("sort", x, axis=0, descending=descending)))
            case.expect(case.run("topk", x, k=4, axis=0, largest=descending))


@family.edge
def topk_takes_the_first_of_equals(case: Case) -> None:
    x = case.input(SPECIAL)
    for k in (1, 4, 6):
        for largest in (False, True):
            top = case.run("topk_positions", x, k=k, axis=0, largest=largest)
            case.expect(top, stable_sort(x.value(), 0, largest).indices[:k])


@family.edge
def integers_and_bools(case: Case) -> None:
    for dtype, data in [
        ("i64", [2**62 + 1, -(2**63), 2**62, 2**63 - 1, 0]),
        ("i8", [127, -128, 0, -1, 127]),
        ("u8", [255, 0, 128, 127, 0]),
        ("bool", [1, 0, 1, 0, 0]),
    ]:
        x = case.input(data, dtype)
        for descending in (False, True):
            case.expect(case.run("sort", x, axis=0, descending=descending))
            case.expect(case.run("argsort", x, axis=0, descending=descending))
        case.expect(case.run("scatter", x, case.input([4, 1, 0], "i32"), x, axis=0))
        case.expect(case.run("scatter_value", x, case.input([4, 1], "i32"), axis=0, value=1))


@family.edge
def scalars(case: Case) -> None:
    x, zero = leaf(case, []), case.input(0, "i32")
    case.expect(case.run("sort", x, axis=0, descending=False))
    case.expect(case.run("topk_positions", x, k=1, axis=-1, largest=True))
    case.expect(case.run("scatter", x, zero, leaf(case, []), axis=0))
    case.expect(case.run("scatter", x, case.input([0, 0], "i32"), leaf(case, [2]), axis=0))
    case.expect(case.run("scatter", leaf(case, [2]), zero, x, axis=0))


@family.edge
def scatter_replaces_and_copies_any_value(case: Case) -> None:
    x = case.input([math.nan, math.inf, -0.0, 0.0, math.nan])
    source = case.input([-0.0, 2.0, math.nan, -math.inf, 9.0, 9.0])
    out = case.run("scatter", x, case.input([3, 0, 4, 1], "i32"), source, axis=0)
    case.expect(case.run("recip", out))


@family.edge
def the_last_of_repeated_indexes_wins(case: Case) -> None:
    x, source = leaf(case, [2, 5]), leaf(case, [2, 13])
    case.expect(case.run("scatter", x, indexes(case, [2, 13], 4), source, axis=1))
    # PyTorch gives a gradient to the overwritten elements too, so the true one is stated.
    source = case.require_grad(case.input([1.0, 2.0, 3.0]))
    out = case.run("scatter", leaf(case, [3]), case.input([2, 0, 2], "i32"), source, axis=0)
    case.expect(case.grad(case.run("sum_all", out), source), [0.0, 1.0, 1.0])


@family.edge
def scatter_undoes_a_sort(case: Case) -> None:
    x = leaf(case, [3, 9])
    values = case.run("sort", x, axis=1, descending=True)
    positions = case.run("argsort", x, axis=1, descending=True)
    out = case.run("scatter", case.input(np.zeros((3, 9))), positions, values, axis=1)
    case.expect(out, x.value().detach())
    expect_gradients(case, weighted(case, out), [x], second_order=False)


@family.edge
def refusals(case: Case) -> None:
    x, index = leaf(case, [2, 3]), case.input([[0, 1]], "i32")
    for k in (0, 4):
        case.fails("topk", x, k=k, axis=1, largest=True)
    case.fails("sort", x, axis=2, descending=False)
    case.fails("scatter", x, index, leaf(case, [1, 1]), axis=1)
    case.fails("scatter", x, index, case.input([[1, 2]], "i32"), axis=1)
    case.fails("scatter", x, x, x, axis=1)
    case.fails("scatter_value", x, case.input([0], "i32"), axis=1, value=1)
    for outside in (-1, 3):
        case.fails("scatter_value", x, case.input([[outside]], "i32"), axis=1, value=1)
