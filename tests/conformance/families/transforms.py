"""What takes a function: `checkpoint` and `jvp`, on one small network."""

import torch
import torch.utils.checkpoint

from draws import leaf, rng, some_dims
from family import Draw, Family
from oracle import Case

family = Family()


def network(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return ((x @ w).tanh() @ w.mT).softmax(-1) * x


@family.operation(
    lambda x, w: torch.utils.checkpoint.checkpoint(network, x, w, use_reentrant=False)
)
def checkpoint(case: Case) -> Draw:
    dims = [*some_dims(0, 2, 3), rng.randint(2, 4)]
    return [leaf(case, dims), leaf(case, [dims[-1], rng.randint(1, 4)])], {}


@family.operation(lambda x, w, dx, dw: torch.stack(torch.func.jvp(network, (x, w), (dx, dw))))
def jvp(case: Case) -> Draw:
    inputs, _ = checkpoint(case)
    return inputs + [leaf(case, x.dims) for x in inputs], {}
