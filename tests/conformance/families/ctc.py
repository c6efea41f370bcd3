"""`ctc_loss`, against PyTorch's through `log_softmax`, and against a sum over every path.

PyTorch's gradient is right only through `log_softmax`, and it has no second derivative.
"""

import itertools
import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from draws import expect_gradients, leaf, rng, sample, strided, weighted
from family import Draw, Family
from oracle import Case, Tensor

family = Family()
SUM = dict(blank=0, reduction="sum", zero_infinity=False)


def through_log_softmax(x: torch.Tensor, *integers: torch.Tensor, **options: Any) -> torch.Tensor:
    targets, frames, lengths = (it.long() for it in integers)
    if x.ndim == 2:
        targets = targets[None]
    return F.ctc_loss(x.log_softmax(-1), targets, frames, lengths, **options)


def over_every_path(x: torch.Tensor, *integers: torch.Tensor, **options: Any) -> torch.Tensor:
    targets, frames, lengths = (it.tolist() for it in integers)
    losses = []
    for place, (target, count, length) in enumerate(zip(targets, frames, lengths, strict=True)):
        scores = [
            x[range(count), place, path].sum()
            for path in map(list, itertools.product(range(x.shape[2]), repeat=count))
            if [it for it, _ in itertools.groupby(path) if it != options["blank"]]
            == target[:length]
        ]
        losses.append(-torch.stack(scores).logsumexp(0))
    return torch.stack(losses) if options["reduction"] == "none" else torch.stack(losses).sum()


def integers(case: Case, *lists: Any) -> list[Tensor]:
    return [strided(case, it, rng.choice(["i32", "i64", "i8"])) for it in lists]


def possible(time: int, classes: int, blank: int) -> tuple[list[int], int]:
    """A target, and a number of frames that is enough for it."""
    path = [rng.randrange(classes) for _ in range(rng.choice([time, rng.randint(1, time)]))]
    return [it for it, _ in itertools.groupby(path) if it != blank], len(path)


def padded(targets: tuple[list[int], ...]) -> list[list[int]]:
    width = max(1, *map(len, targets)) + rng.randint(0, 1)
    return [it + [rng.choice([-1, 0, 99])] * (width - len(it)) for it in targets]


@family.operation(through_log_softmax, derivatives=1, draws=12)
def ctc_loss_of_logits(case: Case) -> Draw:
    time, batch, classes = rng.randint(1, 9), rng.randint(1, 3), rng.randint(2, 4)
    blank = rng.randrange(classes)
    targets, frames = zip(*(possible(time, classes, blank) for _ in range(batch)), strict=True)
    lengths, joined = [len(it) for it in targets], list(itertools.chain(*targets))
    options = dict(
        blank=blank, reduction=rng.choice(["none", "mean", "sum"]), zero_infinity=rng.random() < 0.5
    )
    if batch == 1 and rng.random() < 0.5:
        rest = integers(case, padded(targets)[0], frames[0], lengths[0])
        return [leaf(case, [time, classes]), *rest], options
    rest = integers(
        case, joined if joined and rng.random() < 0.4 else padded(targets), frames, lengths
    )
    return [leaf(case, [time, batch, classes]), *rest], options


@family.operation(over_every_path, draws=6)
def ctc_loss(case: Case) -> Draw:
    time, batch, classes = rng.randint(2, 5), rng.randint(1, 2), rng.randint(2, 3)
    blank = rng.randrange(classes)
    targets, frames = zip(*(possible(time, classes, blank) for _ in range(batch)), strict=True)
    rest = integers(case, padded(targets), frames, [len(it) for it in targets])
    options = SUM | dict(blank=blank, reduction=rng.choice(["none", "sum"]))
    return [leaf(case, [time, batch, classes]), *rest], options


def check(case: Case, op: str, values: Any, *lists: Any, **options: Any) -> Tensor:
    x = case.require_grad(case.input(values))
    loss = case.run(op, x, *integers(case, *lists), **SUM | options)
    case.expect(loss)
    expect_gradients(case, weighted(case, loss) if loss.dims else loss, [x], second_order=False)
    return x


@family.edge
def two_even_frames(case: Case) -> None:
    x = check(case, "ctc_loss", np.full([2, 1, 2], math.log(0.5)), [[1]], [2], [1])
    case.expect(case.grad_of(x), [[[-1 / 3, -2 / 3]]] * 2)


@family.edge
def empty_targets_and_no_frames(case: Case) -> None:
    for reduction in ["none", "mean"]:
        lists = [[1], [1], [2]], [3, 0, 2], [0, 0, 1]
        check(case, "ctc_loss_of_logits", sample([3, 3, 3]), *lists, reduction=reduction)


@family.edge
def repeated_labels(case: Case) -> None:
    lists = [[1, 1, 1], [2, 2, 1], [1, 2, 1]], [5, 4, 3], [3, 3, 3]
    for op in ["ctc_loss", "ctc_loss_of_logits"]:
        check(case, op, sample([5, 3, 3]), *lists, reduction="none")


@family.edge
def impossible_alignments(case: Case) -> None:
    # A repeat with no room for its blank, more labels than frames, no frames, and a sound one.
    lists = [[1, 1], [1, 2], [1, 0], [2, 1]], [2, 1, 0, 3], [2, 2, 1, 2]
    for zero_infinity, reduction in itertools.product([False, True], ["none", "mean"]):
        options = dict(zero_infinity=zero_infinity, reduction=reduction)
        check(case, "ctc_loss_of_logits", sample([3, 4, 3]), *lists, **options)


@family.edge
def probabilities_of_zero_and_junk_in_the_padding(case: Case) -> None:
    values = sample([4, 2, 3])
    values[0, 0, 0] = values[2, 0, 2] = values[1, 1, 2] = -math.inf
    values[3, 1] = [math.nan, math.inf, -math.inf]
    check(case, "ctc_loss", values, [[1, 2], [1, 2]], [4, 3], [2, 1], reduction="none")


@family.edge
def many_frames(case: Case) -> None:
    target = [rng.randint(1, 2) for _ in range(20)]
    check(case, "ctc_loss_of_logits", 2 * sample([100, 1, 3]), [target], [100], [20])


@family.edge
def refusals(case: Case) -> None:
    x = leaf(case, [3, 2, 3])
    sound = [[1, 2], [2, 0]], [3, 2], [2, 1]
    wrong: list[tuple[int, Any]] = [
        *((0, it) for it in ([[1, 3], [2, 0]], [[1, 0], [2, 0]], [[-1, 2], [2, 0]], [[1, 2]])),
        *((0, it) for it in ([1, 2], [1, 2, 2, 1], 1)),
        *((1, it) for it in ([4, 2], [3, -1], [3], [[3, 2]])),
        *((2, it) for it in ([3, 1], [2, -1], [2, 1, 1])),
    ]
    for place, value in wrong:
        lists = [value if i == place else it for i, it in enumerate(sound)]
        case.fails("ctc_loss", x, *integers(case, *lists), **SUM)
    targets, frames, lengths = integers(case, *sound)
    case.fails("ctc_loss", x, targets, frames, lengths, **SUM | dict(blank=3))
    case.fails("ctc_loss", x, case.input(sound[0]), frames, lengths, **SUM)
    case.fails("ctc_loss", x, targets, case.input([3, 2 + 2**32], "i64"), lengths, **SUM)
    case.fails("ctc_loss", leaf(case, [3]), targets, frames, lengths, **SUM)
