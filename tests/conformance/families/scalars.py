"""What PyTorch lets a tensor with no axes do, as if it had one."""

import torch

from draws import expect_gradients, leaf, rng, weighted
from family import Draw, Family
from oracle import Case

family = Family()


@family.operation(torch.t, draws=2)
def t(case: Case) -> Draw:
    return [leaf(case, [])], {}


@family.edge
def views_of_a_scalar(case: Case) -> None:
    x = leaf(case, [])
    for axis in (0, -1):
        for op, params in [
            ("squeeze", dict(axis=axis)),
            ("flip", dict(axis=axis)),
            ("transpose", dict(axes=[0, axis])),
        ]:
            # NumPy refuses these, so the view is stated: it is the scalar itself.
            case.step(op, x, **params)
            view = case.result(x.base, x.index)
            case.expect(view)
            expect_gradients(case, weighted(case, view), [x], second_order=False)
    for axis in (1, -2):
        case.fails("squeeze", x, axis=axis)
        case.fails("flip", x, axis=axis)
        case.fails("transpose", x, axes=[0, axis])
    case.fails("select", x, axis=0, index=0)
    case.fails("slice", x, axis=0, start=0, end=1, step=1)
    case.fails("concat", x, x, axis=0)


@family.edge
def reductions_of_a_scalar(case: Case) -> None:
    x = leaf(case, [])
    for op in ["sum", "mean", "max", "min", "logsumexp"]:
        case.expect(case.run(op, x, axes=[rng.choice([0, -1])], keep=rng.random() < 0.5))
    for op in ["argmax", "argmin", "cumsum", "softmax", "log_softmax"]:
        case.expect(case.run(op, x, axis=rng.choice([0, -1])))


@family.edge
def indexing_of_a_scalar(case: Case) -> None:
    x, pair = leaf(case, []), leaf(case, [2])
    zero, zeros = case.input(0, "i32"), case.input([0, 0], "i32")
    for table in (x, pair):
        case.expect(case.run("index_select", table, zero, axis=0))
        for index, source in [(zero, x), (zero, pair), (zeros, pair)]:
            case.expect(case.run("gather", table, index, axis=0))
            case.expect(case.run("scatter_add", table, index, source, axis=-1))
