"""The losses that take options."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from draws import (
    broadcast_from,
    expect_at,
    expect_gradients,
    indexes,
    leaf,
    rng,
    sample,
    some_dims,
    strided,
    weighted,
)
from family import Draw, Family
from oracle import Case, Tensor

family = Family()
INF, NAN = math.inf, math.nan
REDUCTIONS = ["none", "mean", "sum"]


def some_weight(case: Case, dims: list[int]) -> Tensor | None:
    """Untracked, since PyTorch has no gradient for it."""
    return strided(case, sample(dims, positive=True)) if rng.random() < 0.6 else None


def classified(case: Case) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Scores, labels of which the first is not ignored, and the options of both losses on them."""
    classes, batch = rng.randint(2, 4), some_dims(0, 3, 3)
    labels = indexes(case, batch, classes)
    others = [label for label in range(classes) if label != labels.value().flatten()[0]]
    options = dict(
        weight=some_weight(case, [classes]),
        ignore_index=rng.choice([-100, *others]),
        reduction=rng.choice(REDUCTIONS),
    )
    return leaf(case, [*batch[:1], classes, *batch[1:]]), labels, options


def torch_cross_entropy(x: torch.Tensor, target: torch.Tensor, **options: Any) -> torch.Tensor:
    return F.cross_entropy(x, target if target.is_floating_point() else target.long(), **options)


@family.operation(torch_cross_entropy, draws=24)
def cross_entropy_with(case: Case) -> Draw:
    logits, target, options = classified(case)
    if rng.random() < 0.35:
        target, options["ignore_index"] = leaf(case, logits.dims, positive=True), -100
    return [logits, target], dict(options, label_smoothing=rng.choice([0, 0.125, 1]))


@family.operation(lambda x, labels, **options: F.nll_loss(x, labels.long(), **options), draws=8)
def nll_loss(case: Case) -> Draw:
    scores, labels, options = classified(case)
    return [scores, labels], options


def pair(case: Case) -> list[Tensor]:
    dims = some_dims(0, 3)
    return [leaf(case, dims), leaf(case, rng.choice([dims, broadcast_from(dims)]))]


@family.operation(lambda *xs, **options: F.mse_loss(*torch.broadcast_tensors(*xs), **options))
def mse_loss_with(case: Case) -> Draw:
    return pair(case), dict(reduction=rng.choice(REDUCTIONS))


@family.operation(lambda *xs, **options: F.l1_loss(*torch.broadcast_tensors(*xs), **options))
def l1_loss(case: Case) -> Draw:
    return pair(case), dict(reduction=rng.choice(REDUCTIONS))


@family.operation(
    lambda *xs, **options: F.smooth_l1_loss(*torch.broadcast_tensors(*xs), **options), draws=6
)
def smooth_l1_loss(case: Case) -> Draw:
    return pair(case), dict(beta=rng.choice([1, 0.5, 0]), reduction=rng.choice(REDUCTIONS))


@family.operation(F.kl_div, draws=8)
def kl_div(case: Case) -> Draw:
    dims, reduction = some_dims(0, 3), rng.choice([*REDUCTIONS, "batchmean"])
    operands = [leaf(case, dims), leaf(case, dims, positive=True)]
    return operands, dict(log_target=rng.random() < 0.5, reduction=reduction)


@family.operation(F.binary_cross_entropy_with_logits, draws=8)
def bce_with_logits_with(case: Case) -> Draw:
    dims = some_dims(0, 3)
    weights = {name: some_weight(case, broadcast_from(dims)) for name in ["weight", "pos_weight"]}
    operands = [leaf(case, dims), leaf(case, dims, positive=True)]
    return operands, dict(weights, reduction=rng.choice(REDUCTIONS))


def expect_with_labels(case: Case, op: str, scores: Any, labels: Tensor, **options: Any) -> None:
    x = case.require_grad(case.input(scores))
    loss = case.run(op, x, labels, **options)
    case.expect(loss)
    expect_gradients(case, weighted(case, loss), [x], second_order=False)


@family.edge
def all_targets_ignored(case: Case) -> None:
    labels, weight = case.input([-100, -100], "i64"), case.input([1.0, 2, 3])
    for reduction in REDUCTIONS:
        scores = sample([2, 3])
        expect_with_labels(case, "nll_loss", scores, labels, reduction=reduction)
        options = dict(reduction=reduction, weight=weight, label_smoothing=0.25)
        expect_with_labels(case, "cross_entropy_with", scores, labels, **options)


@family.edge
def impossible_classes(case: Case) -> None:
    scores = [[-INF, 0, 1], [0, -INF, 1], [-INF, 2, 1]]
    for labels in ([1, 1, 255], [2, 0, 255]):
        for op in ["cross_entropy_with", "nll_loss"]:
            options = dict(reduction="none", ignore_index=255)
            expect_with_labels(case, op, scores, case.input(labels, "u8"), **options)
    targets = [[0, 0.5, 0.5], [0.5, 0.5, 0], [1, 0, 0]]
    expect_at(case, "cross_entropy_with", [scores, targets], order=0, reduction="none")


@family.edge
def corners(case: Case) -> None:
    operands = [[-1.5, -0.5, 0, 0.25, 0.5], [0.0] * 5]
    expect_at(case, "l1_loss", operands, order=2, reduction="none")
    expect_at(case, "smooth_l1_loss", operands, order=2, beta=0.5, reduction="none")
    operands = [[-1.0, -2, -3], [0, 0.5, -0.5]]
    expect_at(case, "kl_div", operands, order=1, log_target=False, reduction="none")
    operands = [[0, 0, -100, 100, -100, 100], [0.0, 1, 0, 0, 1, 1]]
    expect_at(case, "bce_with_logits_with", operands, order=2, reduction="none")


@family.edge
def infinities_and_nan(case: Case) -> None:
    operands = [[INF, -INF], [1.0, 1]]
    expect_at(case, "l1_loss", operands, order=1, reduction="none")
    expect_at(case, "mse_loss_with", operands, order=1, reduction="none")
    expect_at(case, "smooth_l1_loss", operands, order=1, beta=1, reduction="none")
    expect_at(case, "smooth_l1_loss", [[NAN, INF], [0, INF]], order=0, beta=1, reduction="none")
    for log_target, never in [(False, 0), (True, -INF)]:
        operands = [[-INF, -INF, -1, NAN], [never, 0.5, never, never]]
        expect_at(case, "kl_div", operands, order=0, log_target=log_target, reduction="none")
    operands = [[INF, INF, -INF, -INF, NAN], [0, 1, 0, 0.5, 1]]
    expect_at(case, "bce_with_logits_with", operands, order=0, reduction="none")


@family.edge
def terms_that_overflow_half_precision(case: Case) -> None:
    # PyTorch rounds each term to f16, so the means are stated.
    x, zeros = case.input([512, 0, 0, 0, 0, 0, 0, 0], "f16"), case.input([0] * 8, "f16")
    case.expect(case.run("mse_loss_with", x, zeros, reduction="mean"), 32768)
    high, low = case.input([49152, 0], "f16"), case.input([-49152, 0], "f16")
    case.expect(case.run("l1_loss", high, low, reduction="mean"), 49152)
    case.expect(case.run("smooth_l1_loss", high, low, beta=1, reduction="mean"), 49152)
    logits, labels = case.input([[49152, -49152]] * 2, "f16"), case.input([1, 0], "i32")
    case.expect(case.run("cross_entropy_with", logits, labels, reduction="mean"), 49152)


@family.edge
def refusals(case: Case) -> None:
    x, labels, op = leaf(case, [2, 3]), case.input([0, 2], "i32"), "cross_entropy_with"
    for bad in ([0, 3], [0, -1], [0], [[0, 1]]):
        case.fails(op, x, case.input(bad, "i32"), reduction="mean")
        case.fails("nll_loss", x, case.input(bad, "i32"), reduction="none")
    case.fails(op, x, leaf(case, [2]), reduction="mean")
    case.fails(op, x, x, reduction="mean", ignore_index=0)
    case.fails(op, x, labels, reduction="mean", weight=leaf(case, [2]))
    for share in (-0.5, 1.5, NAN):
        case.fails(op, x, labels, reduction="mean", label_smoothing=share)
    case.fails("nll_loss", x, x, reduction="mean")
    case.fails("smooth_l1_loss", x, x, beta=-1, reduction="mean")
    case.fails("l1_loss", x, leaf(case, [2]), reduction="mean")
    case.fails("bce_with_logits_with", x, leaf(case, [3]), reduction="mean")
    case.fails("bce_with_logits_with", x, x, reduction="mean", weight=leaf(case, [2, 2, 3]))
