"""Operations that repeat, move or leave out elements."""

import math

import torch
import torch.nn.functional as F

from draws import (
    broadcast_from,
    expect_at,
    indexes,
    leaf,
    regroup,
    rng,
    some_axis,
    some_dims,
    strided,
)
from family import Draw, Family
from oracle import Case

family = Family()


@family.operation(lambda x, dims: x.broadcast_to(dims).clone())
def broadcast_to(case: Case) -> Draw:
    dims = some_dims(0, 4, 3)
    return [leaf(case, broadcast_from(dims))], dict(dims=dims)


@family.operation(lambda x, counts: x.repeat(counts), draws=6)
def repeat(case: Case) -> Draw:
    dims = some_dims(0, 3, 2)
    return [leaf(case, dims)], dict(counts=some_dims(len(dims), 3, 3))


def torch_repeat_interleave(
    x: torch.Tensor, axis: int, count: int = 0, counts: torch.Tensor | None = None
) -> torch.Tensor:
    return x.repeat_interleave(count if counts is None else counts.long(), axis)


@family.operation(torch_repeat_interleave, draws=8)
def repeat_interleave(case: Case) -> Draw:
    dims = some_dims(1, 3, 3)
    axis = some_axis(len(dims))
    if rng.random() < 0.4:
        return [leaf(case, dims)], dict(axis=axis, count=rng.randint(1, 3))
    counts = [rng.randint(0, 2) for _ in range(dims[axis])]
    counts[rng.randrange(len(counts))] += 1
    return [leaf(case, dims)], dict(axis=axis, counts=strided(case, counts, "i64"))


@family.operation(lambda x, shift, axis: x.roll(shift, axis), draws=6)
def roll(case: Case) -> Draw:
    dims = some_dims(1, 3)
    return [leaf(case, dims)], dict(shift=rng.randint(-6, 6), axis=some_axis(len(dims)))


@family.operation(torch.tril)
def tril(case: Case) -> Draw:
    return [leaf(case, some_dims(2, 3))], dict(diagonal=rng.randint(-2, 2))


@family.operation(torch.triu)
def triu(case: Case) -> Draw:
    return [leaf(case, some_dims(2, 3))], dict(diagonal=rng.randint(-2, 2))


@family.operation(lambda x, offset, axes: x.diagonal(offset, *axes), draws=6)
def diagonal_offset(case: Case) -> Draw:
    dims = some_dims(2, 3)
    a, b = rng.sample(range(len(dims)), 2)
    offset = rng.randint(1 - dims[a], dims[b] - 1)
    return [leaf(case, dims)], dict(offset=offset, axes=[a, b - len(dims)])


@family.operation(lambda x, dims: x.reshape(dims))
def reshape_infer(case: Case) -> Draw:
    x = leaf(case, some_dims(0, 3))
    dims = regroup(math.prod(x.dims))
    dims[rng.randrange(len(dims))] = -1
    return [x], dict(dims=dims)


@family.operation(lambda x, classes: F.one_hot(x.long(), classes), derivatives=0)
def one_hot(case: Case) -> Draw:
    classes = rng.randint(1, 4)
    return [indexes(case, some_dims(0, 3, 3), classes)], dict(classes=classes)


@family.edge
def triangles_drop_infinities_and_nan(case: Case) -> None:
    matrix = [[math.nan, math.inf, 1], [-math.inf, 2, math.nan]]
    for diagonal in (0, -2, 3, 2**31 - 1, -(2**31)):
        expect_at(case, "tril", [matrix], order=1, diagonal=diagonal)
        expect_at(case, "triu", [matrix], order=1, diagonal=diagonal)


@family.edge
def other_dtypes(case: Case) -> None:
    for dtype in ["bool", "u8", "i64", "bf16"]:
        x = case.input([[1, 0, 1], [1, 1, 0]], dtype)
        case.expect(case.run("tril", x, diagonal=0))
        case.expect(case.run("roll", x, shift=-1, axis=1))
        case.expect(case.run("repeat", x, counts=[2, 1]))
        for counts in (2, [2], [200, 0, 100]):
            counts = case.input(counts, "u8")
            repeated = case.run("repeat_interleave", x, axis=1, counts=counts)
            case.expect(case.run("slice", repeated, axis=1, start=1, end=repeated.dims[1], step=66))


@family.edge
def six_axes(case: Case) -> None:
    x = leaf(case, [2, 1, 2, 1, 1, 2])
    case.expect(case.run("repeat", x, counts=[2, 1, 1, 2, 1, 2]))
    case.expect(case.run("repeat_interleave", x, axis=2, count=2))


@family.edge
def empty_results_are_refused(case: Case) -> None:
    x = leaf(case, [2, 3])
    case.fails("broadcast_to", x, dims=[0, 2, 3])
    case.fails("repeat", x, counts=[1, 0])
    case.fails("repeat_interleave", x, axis=0, count=0)
    case.fails("repeat_interleave", x, axis=0, counts=case.input([0, 0], "i32"))
    case.fails("reshape_infer", x, dims=[0, -1])
    case.fails("one_hot", case.input([0], "i32"), classes=0)
    for offset in (-2, 3):
        case.fails("diagonal_offset", x, offset=offset, axes=[0, 1])


@family.edge
def refusals(case: Case) -> None:
    x = leaf(case, [2, 3])
    for dims in ([3], [2, 1], [3, 3]):
        case.fails("broadcast_to", x, dims=dims)
    case.fails("broadcast_to", leaf(case, [1, 3]), dims=[3])
    case.fails("repeat", x, counts=[2])
    case.fails("repeat", x, counts=[1] * 7)
    case.fails("repeat_interleave", x, axis=0, count=-1)
    for counts in ([1, 1, 1], [2, -1], [2**31 - 1, 2], [2**32 + 1, 1]):
        case.fails("repeat_interleave", x, axis=0, counts=case.input(counts, "i64"))
    case.fails("repeat_interleave", x, axis=0, counts=case.input([1.0, 1]))
    for dims in ([-1, -1], [4, -1], [-2, 3], [2], [1, 1, 1, 1, 1, 1, -1]):
        case.fails("reshape_infer", x, dims=dims)
    case.fails("tril", leaf(case, [3]), diagonal=0)
    case.fails("diagonal_offset", x, offset=1, axes=[1, 1])
    for label in (-1, 3):
        case.fails("one_hot", case.input([0, label], "i32"), classes=3)
    case.fails("one_hot", x, classes=3)
