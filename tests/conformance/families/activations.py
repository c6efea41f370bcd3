"""The activations and logarithms that are composites."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from draws import (
    broadcast_from,
    expect_at,
    leaf,
    nonzero_leaf,
    rng,
    sample,
    some_axis,
    some_dims,
    strided,
)
from family import Draw, Family
from oracle import Case, Tensor

family = Family()
INF, NAN = math.inf, math.nan


def spread(case: Case) -> Tensor:
    """Values from -7.5 to 7.5, which reach past every corner."""
    return case.require_grad(strided(case, 5 * sample(some_dims(0, 3))))


def exact_hardsigmoid(x: torch.Tensor) -> torch.Tensor:
    """`F.hardsigmoid` rounds its slope to f32 even for doubles, and has no second derivative."""
    result = F.relu6(x + 3) / 6
    assert torch.allclose(result, F.hardsigmoid(x), equal_nan=True)
    return result


@family.operation(lambda x: F.gelu(x, approximate="tanh"))
def gelu_tanh(case: Case) -> Draw:
    return [spread(case)], {}


@family.operation(F.relu6)
def relu6(case: Case) -> Draw:
    return [spread(case)], {}


@family.operation(exact_hardsigmoid)
def hardsigmoid(case: Case) -> Draw:
    return [spread(case)], {}


@family.operation(F.hardswish)
def hardswish(case: Case) -> Draw:
    return [spread(case)], {}


@family.operation(F.elu)
def elu(case: Case) -> Draw:
    return [spread(case)], dict(alpha=rng.choice([1, 0.5, -2]))


@family.operation(F.prelu, draws=6)
def prelu(case: Case) -> Draw:
    dims = some_dims(0, 4, 3)
    slopes = rng.choice([[], [1]]) if len(dims) < 2 or rng.random() < 0.25 else [dims[1]]
    return [nonzero_leaf(case, dims), leaf(case, slopes)], {}


@family.operation(lambda x, axis: F.glu(x, axis))
def glu(case: Case) -> Draw:
    dims = some_dims(1, 3, 3)
    axis = some_axis(len(dims))
    dims[axis] *= 2
    return [leaf(case, dims)], dict(axis=axis)


@family.operation(torch.logaddexp)
def logaddexp(case: Case) -> Draw:
    dims = some_dims(0, 3)
    return [leaf(case, broadcast_from(dims)), leaf(case, broadcast_from(dims))], {}


@family.operation(torch.log10)
def log10(case: Case) -> Draw:
    return [leaf(case, some_dims(0, 3), positive=True)], {}


UNARY: list[tuple[str, dict[str, Any]]] = [
    ("gelu_tanh", {}),
    ("relu6", {}),
    ("hardsigmoid", {}),
    ("hardswish", {}),
    ("elu", dict(alpha=0.5)),
]


@family.edge
def corners(case: Case) -> None:
    for op, params in UNARY:
        expect_at(case, op, [[-200, -3, -0.0, 0, 3, 6, 200]], order=2, **params)
    expect_at(case, "prelu", [[-1, 0.0, 1], [0.25]], order=2)
    expect_at(case, "logaddexp", [[0.0, 1000, -1000, 40], [0.0, 1000, 0, 0]], order=1)


@family.edge
def infinities_and_nan(case: Case) -> None:
    for op, params in UNARY:
        expect_at(case, op, [[-INF, INF]], order=1, **params)
        # PyTorch's gradients at NaN differ between its scalar and its vector loops.
        expect_at(case, op, [[NAN]], order=0, **params)
    expect_at(case, "prelu", [[[INF, -INF, NAN]], [0.25, 0.5, 1]], order=1)
    expect_at(case, "glu", [[1, 1, INF, INF, -INF, 0]], order=1, axis=0)
    expect_at(case, "log10", [[0, -1, INF, NAN, 1000, 1e-30]], order=1)
    ends = [-INF, 1, INF, NAN]
    expect_at(case, "logaddexp", [[[x] * 4 for x in ends], [ends] * 4], order=1)


@family.edge
def elu_is_accurate_near_zero(case: Case) -> None:
    tiny = case.run("elu", case.input([-(2.0**-20), -(2.0**-60)]), alpha=1)
    case.expect(case.run("mul", tiny, case.input([2.0**20, 2.0**60])))


@family.edge
def half_precision_is_rounded_once(case: Case) -> None:
    # The cube of 300 overflows f16, and 3 + 2⁻¹⁰ rounds to 3.
    values = [-300, -2.5, -0.625, 2.0**-10, 0.875, 2.75, 300]
    for dtype in ["f16", "bf16"]:
        for op, params in UNARY:
            if op != "hardsigmoid":
                expect_at(case, op, [values], order=1, dtype=dtype, **params)
        case.expect(case.run("hardsigmoid", case.input([-2.25, 0, 1.5, 300], dtype)))
        expect_at(case, "logaddexp", [values, values[::-1]], order=0, dtype=dtype)
        expect_at(case, "log10", [values[3:]], order=0, dtype=dtype)
        expect_at(case, "glu", [values[1:]], order=0, dtype=dtype, axis=0)


@family.edge
def refusals(case: Case) -> None:
    integers, x = case.input([-1, 3, 7], "i32"), case.input([[1.0, 2, 3]])
    case.expect(case.run("relu6", integers))
    for op, params in [*UNARY, ("log10", {})]:
        if op != "relu6":
            case.fails(op, integers, **params)
    case.fails("glu", x, axis=1)
    case.fails("glu", x, axis=2)
    case.fails("prelu", x, case.input([1.0, 2]))
    case.fails("prelu", x, x)
    case.fails("prelu", case.input([1], "f16"), case.input([1], "f32"))
    case.fails("logaddexp", case.input([1], "f16"), case.input([1], "f32"))
