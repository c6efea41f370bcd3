"""Floored division, its remainder, and atan2."""

import math
from functools import partial

import numpy as np
import torch

from draws import broadcast_from, expect_at, leaf, rng, sample, some_dims, strided
from family import Draw, Family
from oracle import Case

family = Family()

# `torch.floor_divide` has the same values, but no derivative.
floored = partial(torch.div, rounding_mode="floor")


def pair(case: Case) -> Draw:
    """Two operands that broadcast, the second with no zeros."""
    dims = some_dims(0, 3)
    second = sample(broadcast_from(dims))
    second = case.require_grad(strided(case, np.where(second == 0, -0.25, second)))
    return [leaf(case, broadcast_from(dims)), second], {}


def by_number(case: Case) -> Draw:
    return [leaf(case, some_dims(0, 3))], dict(divisor=rng.choice([0.375, -0.5, 1]))


@family.operation(torch.remainder, draws=6)
def remainder(case: Case) -> Draw:
    return pair(case)


@family.operation(lambda x, divisor: x.remainder(divisor))
def remainder_by(case: Case) -> Draw:
    return by_number(case)


@family.operation(floored)
def floor_divide(case: Case) -> Draw:
    return pair(case)


@family.operation(lambda x, divisor: floored(x, divisor), derivatives=1)
def floor_divide_by(case: Case) -> Draw:
    return by_number(case)


@family.operation(torch.atan2, draws=6)
def atan2(case: Case) -> Draw:
    return pair(case)


SPECIAL = [0.0, -0.0, 1.5, -1.5, 3.0, -3.0, math.inf, -math.inf, math.nan]
EVERY_PAIR = [np.repeat(SPECIAL, len(SPECIAL)), np.tile(SPECIAL, len(SPECIAL))]


@family.edge
def zeros_infinities_and_nan(case: Case) -> None:
    for op in ["remainder", "floor_divide", "atan2"]:
        expect_at(case, op, EVERY_PAIR, order=1)
        # The reciprocals show the signs of the zeros.
        case.expect(case.run("recip", case.run(op, *map(case.input, EVERY_PAIR))))


@family.edge
def quotients_that_round(case: Case) -> None:
    """`a - floor(a / b) * b` fails these."""
    a = [1.0, -1.0, 6.0, 1e30, -1e30, 3e38, 16777216.0, -1e-30, 1e-40]
    b = [0.1, 0.1, 0.3, 7.0, 0.1, 1e30, 3.0, 1.0, 3e-42]
    for dtype in ["f32", "f64"]:
        inputs = case.input(a, dtype), case.input(b, dtype)
        case.expect(case.run("floor_divide", *inputs))
        case.expect(case.run("div", case.run("remainder", *inputs), inputs[1]))


@family.edge
def half_floats(case: Case) -> None:
    for dtype in ["f16", "bf16"]:
        a, b = case.input([1000, -37, 0.5], dtype), case.input([0.75, 5, -300], dtype)
        case.expect(case.run("remainder", a, b))
        case.expect(case.run("remainder_by", a, divisor=0.1))
        case.expect(case.run("floor_divide_by", a, divisor=0.3))
        case.expect(case.run("atan2", a, b))


@family.edge
def integers(case: Case) -> None:
    for dtype, bits in [("i8", 8), ("i16", 16), ("i32", 32), ("i64", 64)]:
        least = -(2 ** (bits - 1))
        a = case.input([[7], [-7], [6], [0], [least], [-least - 1]], dtype)
        b = case.input([3, -3, 1, least, -least - 1], dtype)
        for op in ["remainder", "floor_divide"]:
            case.expect(case.run(op, a, b))
            case.expect(case.run(f"{op}_by", a, divisor=-2))
    a = case.input([255, 7], "u8")
    case.expect(case.run("remainder_by", a, divisor=200))
    case.expect(case.run("floor_divide_by", a, divisor=200))


@family.edge
def integer_division_by_zero_gives_zero_and_overflow_wraps(case: Case) -> None:
    """PyTorch raises an error or traps, so the results are stated."""
    for dtype, least in [("i8", -(2**7)), ("i32", -(2**31)), ("i64", -(2**63))]:
        a, b = case.input([5, -5, 0, least], dtype), case.input([0, 0, 0, -1], dtype)
        for op, results in [("remainder", [0, 0, 0, 0]), ("floor_divide", [0, 0, 0, least])]:
            case.step(op, a, b)
            case.expect(case.fresh(torch.tensor(results)))


@family.edge
def refusals(case: Case) -> None:
    whole, truth = case.input([1, 2], "i8"), case.input([1, 0], "bool")
    for op in ["remainder", "floor_divide"]:
        case.fails(op, truth, truth)
        case.fails(op, whole, leaf(case, [2]))
        case.fails(op, leaf(case, [3]), leaf(case, [2]))
        for divisor in (0.5, 300):
            case.fails(f"{op}_by", whole, divisor=divisor)
    case.fails("atan2", whole, whole)
