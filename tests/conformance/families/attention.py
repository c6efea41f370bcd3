"""Scaled dot-product attention."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from draws import broadcast_from, expect_gradients, leaf, rng, sample, strided, weighted
from family import Draw, Family, Writer
from oracle import Case, Tensor

family = Family()
ATTENTION = "scaled_dot_product_attention"


def attend(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None = None,
    second_mask: torch.Tensor | None = None,
    causal: str | None = None,
    scale: float | None = None,
    true_hides: bool = False,
) -> torch.Tensor:
    """PyTorch takes one mask, so ours are merged. Only its plain backend has second derivatives."""
    queries, keys = q.shape[-2], k.shape[-2]
    bias = q.new_zeros(queries, keys)
    if causal:
        seen = torch.ones(queries, keys).tril(keys - queries if causal == "last" else 0)
        bias = bias.masked_fill(seen == 0, -math.inf)
    for m in (mask, second_mask):
        if m is not None:
            bias = bias + m if m.is_floating_point() else bias.where(m != true_hides, -math.inf)
    is_grouped = q.ndim > 2 and k.ndim > 2 and 1 < k.shape[-3] < q.shape[-3]
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(q, k, v, bias, scale=scale, enable_gqa=is_grouped)


def weigh(q: torch.Tensor, k: torch.Tensor, **options: Any) -> torch.Tensor:
    identity = torch.eye(k.shape[-2], dtype=k.dtype).expand(*k.shape[:-1], -1)
    return attend(q, k, identity, **options)


def some_mask(case: Case, dims: list[int]) -> Tensor:
    if rng.random() < 0.5:
        return leaf(case, dims)
    return strided(case, sample(dims) > -0.5, "bool")


def draw(case: Case) -> Draw:
    queries, keys, width, value_width = (rng.randint(1, 4) for _ in range(4))
    batch, key_batch = rng.choice(
        [([], []), ([3], [3]), ([2, 2], [2, 2]), ([2, 4], [2, 2]), ([6], [2]), ([2, 3], [1, 1])]
    )
    inputs = [
        leaf(case, [*batch, queries, width]),
        leaf(case, [*key_batch, keys, width]),
        leaf(case, [*key_batch, keys, value_width]),
    ]
    options: dict[str, Any] = dict(
        causal=rng.choice([None, "first", "last"]),
        scale=rng.choice([None, None, 0.75, -1]),
        true_hides=rng.random() < 0.3,
    )
    for name, chance in [("mask", 0.6), ("second_mask", 0.3)]:
        if rng.random() < chance:
            options[name] = some_mask(case, broadcast_from([*batch, queries, keys]))
    return inputs, options


@family.operation(attend, draws=16)
def scaled_dot_product_attention(case: Case) -> Draw:
    return draw(case)


@family.operation(weigh)
def attention_weights(case: Case) -> Draw:
    inputs, options = draw(case)
    return inputs[:2], options


def long(name: str, dims: list[list[int]], masks: list[list[int]], **options: Any) -> None:
    """Adds cases with enough queries to be computed in tiles."""

    def writer(second_order: bool) -> Writer:
        def write(case: Case) -> None:
            leaves = [leaf(case, each) for each in dims]
            named = {}
            if masks:
                named["mask"] = strided(case, sample(masks[0]) > -0.5, "bool")
                named["second_mask"] = leaf(case, masks[1])
            out = case.run(ATTENTION, *leaves, **named, **options)
            case.expect(out)
            loss = weighted(case, case.run("square", out) if second_order else out)
            expect_gradients(case, loss, leaves + list(named.values())[1:], second_order)

        write.__name__ = f"long/{name}" + "/second_order" * second_order
        return write

    family.edge(writer(False))
    family.edge(writer(True))


long("causal", [[67, 2], [66, 2], [66, 1]], [], causal="first")
long("after_a_cache", [[65, 1], [90, 1], [90, 2]], [], causal="last")
long("fewer_keys", [[70, 2], [30, 2], [30, 1]], [], causal="last")
long("grouped_and_masked", [[4, 65, 1], [2, 5, 1], [2, 5, 1]], [[65, 5], [4, 1, 5]], scale=0.5)


@family.edge
def a_query_that_sees_no_key_gives_zeros(case: Case) -> None:
    leaves = [leaf(case, [2, 2]) for _ in range(3)]
    for mask in [
        case.input([[False, False], [True, False]], "bool"),
        case.input([[-math.inf, -math.inf], [0, 1]]),
    ]:
        out = case.run(ATTENTION, *leaves, mask=mask)
        case.expect(out)
        expect_gradients(case, weighted(case, out), leaves, second_order=False)


@family.edge
def scores_beyond_16_bits(case: Case) -> None:
    for dtype in ("f16", "bf16"):
        # Both heads' scores are near 80,000, and differ by 100 or not at all.
        q = case.require_grad(case.input(np.full([2, 2, 4], 200.0), dtype))
        keys = np.full([2, 2, 4], 200.0)
        keys[0, 0, 0] = 201
        k = case.require_grad(case.input(keys, dtype))
        v = case.require_grad(case.input([[[1.0], [2.0]], [[3.0], [5.0]]], dtype))
        out = case.run(ATTENTION, q, k, v)
        case.expect(out)
        case.expect(case.run("attention_weights", q, k))
        expect_gradients(case, case.run("sum_all", out), [q, k, v], second_order=False)


@family.edge
def refusals(case: Case) -> None:
    def ones(*dims: int, dtype: str = "float") -> Tensor:
        return case.input(np.ones(dims), dtype)

    x = ones(4, 3, 2)
    case.fails(ATTENTION, ones(2), x, x)
    case.fails(ATTENTION, x, ones(4, 3, 1), x)
    case.fails(ATTENTION, x, x, ones(4, 1, 2))
    case.fails(ATTENTION, x, ones(3, 3, 2), ones(3, 3, 2))
    case.fails(ATTENTION, x, x, ones(4, 3, 2, dtype="f16"))
    case.fails(ATTENTION, *[ones(3, 2, dtype="i32")] * 3)
    case.fails(ATTENTION, x, x, x, mask=ones(2, 3))
    case.fails(ATTENTION, x, x, x, mask=ones(2, 4, 3, 3))
    case.fails(ATTENTION, x, x, x, mask=ones(3, 3, dtype="i32"))
