"""A case: a model file, inputs, and the outputs that the format's own runtime gave.

Its folder has `case.json`, with the model's path and the tolerances, and a numbered folder for each
sample, with `input_N.npy` and `output_N.npy` in the model's order.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

# Inputs and outputs.
Sample = tuple[Sequence[np.ndarray], Sequence[np.ndarray]]


def write(
    folder: Path, model: str, oracle: str, samples: Iterable[Sample], floats: float, levels: int = 0
) -> None:
    """Floats may differ by `floats`, relative and absolute, and integers by `levels`."""
    for number, sample in enumerate(samples):
        (place := folder / str(number)).mkdir(parents=True, exist_ok=True)
        for kind, arrays in zip(("input", "output"), sample):
            for i, array in enumerate(arrays):
                np.save(place / f"{kind}_{i}.npy", array)
    facts = {"model": model, "oracle": oracle, "tolerance": {"float": floats, "integer": levels}}
    (folder / "case.json").write_text(json.dumps(facts) + "\n")
