"""Bidirectional layers on padded batches, against PyTorch's on packed sequences.

`tests/nn` has the layers' other options. These cases are the ones that every device plays.
"""

from functools import partial

import torch
from torch import nn

from draws import leaf, rng, sample, strided
from family import Draw, Family
from oracle import Case

family = Family()
TRACKED = {"weight_hh_l0_reverse", "weight_hr_l0"}
Kind = type[nn.GRU] | type[nn.LSTM]


def packed(
    kind: Kind, x: torch.Tensor, lengths: torch.Tensor, *weights: torch.Tensor, **options: int
) -> torch.Tensor:
    first = bool(options["batch_first"])
    layer = make(kind, x.shape[-1], options)
    named = dict(zip(layer.state_dict(), weights, strict=True))
    sequences = nn.utils.rnn.pack_padded_sequence(x, lengths.long(), first, enforce_sorted=False)
    output, state = torch.func.functional_call(layer, named, (sequences,))
    output, _ = nn.utils.rnn.pad_packed_sequence(output, first, total_length=x.shape[first])
    return torch.cat([it.flatten() for it in [output, *(state if kind is nn.LSTM else [state])]])


def make(kind: Kind, width: int, options: dict[str, int]) -> nn.Module:
    projection = {key: options[key] for key in ["proj_size"] if key in options}
    return kind(width, options["hidden"], bidirectional=True, **projection).double()


def arguments(case: Case, kind: Kind, **options: int) -> Draw:
    time, batch, width = rng.randint(2, 3), rng.randint(2, 3), rng.randint(1, 2)
    options["batch_first"] = first = rng.random() < 0.5
    x = leaf(case, [batch, time, width] if first else [time, batch, width])
    lengths = rng.sample([1, time, rng.randint(1, time)][:batch], batch)
    # Each tracked tensor adds two backward passes to a second derivative.
    weights = [
        leaf(case, dims) if name in TRACKED else strided(case, sample(dims))
        for name, weight in make(kind, width, options).named_parameters()
        for dims in [list(weight.shape)]
    ]
    return [x, strided(case, lengths, rng.choice(["i32", "i64"])), *weights], options


@family.operation(partial(packed, nn.GRU), draws=2)
def padded_gru(case: Case) -> Draw:
    return arguments(case, nn.GRU, hidden=2)


@family.operation(partial(packed, nn.LSTM), draws=2)
def padded_lstm(case: Case) -> Draw:
    return arguments(case, nn.LSTM, hidden=3, proj_size=2)
