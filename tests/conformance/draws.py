"""Random operands, and the steps that check their gradients."""

import math
import random
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oracle import Case, Tensor

rng = random.Random()


def sample(dims: list[int], positive: bool = False) -> np.ndarray:
    """Multiples of 1/16: exact in every float dtype, with some ties and zeros."""
    low = 4 if positive else -24
    return np.reshape([rng.randint(low, 24) / 16 for _ in range(math.prod(dims))], dims)


def some_dims(low: int, high: int, largest: int = 4) -> list[int]:
    return [rng.randint(1, largest) for _ in range(rng.randint(low, high))]


def some_axis(rank: int) -> int:
    return rng.randrange(-rank, rank)


def regroup(size: int) -> list[int]:
    dims: list[int] = []
    while size > 1 and len(dims) < 3:
        dims.append(rng.choice([d for d in range(1, size + 1) if size % d == 0]))
        size //= dims[-1]
    return dims + [size]


def broadcast_from(dims: list[int]) -> list[int]:
    return [rng.choice([dim, dim, 1]) for dim in dims[rng.randint(0, len(dims) // 2) :]]


def strided(case: Case, data: ArrayLike, dtype: str = "float") -> Tensor:
    """`data` behind a random layout: permuted, flipped, or every other element of a wider base."""
    data = np.array(data)
    if data.ndim == 0 or rng.random() < 0.25:
        return case.input(data, dtype)
    order, axis = rng.sample(range(data.ndim), data.ndim), rng.randrange(data.ndim)
    stored, kind = data.transpose(order), rng.choice(["dense", "flipped", "stepped"])
    if kind == "flipped":
        x = case.run("flip", case.input(np.flip(stored, axis), dtype), axis=axis)
    elif kind == "stepped":
        wide = np.insert(stored, range(stored.shape[axis]), 99, axis)
        x = case.input(wide, dtype)
        x = case.run("slice", x, axis=axis, start=1, end=wide.shape[axis], step=2)
    else:
        x = case.input(stored, dtype)
    return case.run("permute", x, axes=np.argsort(order).tolist())


def leaf(case: Case, dims: list[int], positive: bool = False) -> Tensor:
    x = strided(case, sample(dims, positive))
    return case.require_grad(case.detach(x) if rng.random() < 0.5 else x)


def nonzero_leaf(case: Case, dims: list[int]) -> Tensor:
    """For operations whose second derivative at 0 is PyTorch's accident."""
    return case.require_grad(strided(case, sample(dims) + 1 / 32))


def indexes(case: Case, dims: list[int], bound: int) -> Tensor:
    data = np.reshape([rng.randrange(bound) for _ in range(math.prod(dims))], dims)
    return strided(case, data, rng.choice(["i32", "i64"]))


def weighted(case: Case, x: Tensor) -> Tensor:
    return case.run("sum_all", case.run("mul", x, case.input(sample(x.dims))))


def total(case: Case, terms: list[Tensor]) -> Tensor:
    result = terms[0]
    for term in terms[1:]:
        result = case.run("add", result, term)
    return result


def expect_gradients(case: Case, loss: Tensor, leaves: list[Tensor], second_order: bool) -> None:
    if second_order:
        slopes = [case.grad(loss, x) for x in leaves]
        loss = total(case, [weighted(case, slope) for slope in slopes])
        for x in leaves:
            case.expect(case.grad(loss, x))
    else:
        case.backward(loss)
        for x in leaves:
            case.expect(case.grad_of(x))


def expect_at(
    case: Case, op: str, operands: list[Any], order: int, dtype: str = "float", **params: Any
) -> None:
    """Checks an operation on the given numbers: its value, and `order` derivatives."""
    leaves = [case.require_grad(case.input(data, dtype)) for data in operands]
    out = case.run(op, *leaves, **params)
    case.expect(out)
    if order > 0:
        loss = case.run("sum_all", out)
        slopes = [case.grad(loss, x) for x in leaves]
        for slope, x in zip(slopes, leaves):
            case.expect(slope)
            if order > 1:
                case.expect(case.grad(case.run("sum_all", slope), x))
