"""Writes one-operator models with TFLite Micro's results, or LiteRT's where it has none.

Usage: generate.py FILE.jsonl.gz [COUNT [SEED]]
COUNT is the cases of each operator and dtype. Needs: numpy, tflite-micro, ai-edge-litert.
"""

import gzip
import json
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from families import FAMILIES
from one_operator import Operator, Value, litert, micro, write
from random_values import Draws

# These have many options.
MORE = {"STRIDED_SLICE": 6, "GATHER": 2, "TRANSPOSE_CONV": 2, "FULLY_CONNECTED": 2, "CONV_2D": 2}
# These come with the dims of their results, and so need no help from LiteRT.
SIZED = ("TRANSPOSE_CONV", "UNIDIRECTIONAL_SEQUENCE_LSTM", "DIV", "ADD_N", "ZEROS_LIKE")
ATTEMPTS = 40


def attempt(run: Callable[[Operator], list[np.ndarray]], it: Operator) -> list[np.ndarray] | None:
    """Runs it in a child process, since a runtime may abort on what it does not support."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            with open(writer, "wb") as pipe:
                pickle.dump(run(it), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer) if answer else None


def listed(array: np.ndarray) -> dict[str, Any]:
    data = [float(f"{it:.9g}") for it in array.ravel().astype(float)]
    return {"dtype": array.dtype.name, "dims": list(array.shape), "data": data}


def widened(value: Value | None) -> Value | None:
    if not value or not value.scales:
        return value
    dims = [-1 if axis == value.axis else 1 for axis in range(value.data.ndim)]
    return Value((value.data * np.reshape(value.scales, dims)).astype("f4")).constant()


def case(written: Operator, dtype: str) -> dict[str, Any] | None:
    """None if neither runtime takes it, or if a result is empty."""
    # LiteRT would round a hybrid model's activations too, so it is given the weights as floats.
    it = replace(written, inputs=[*map(widened, written.inputs)]) if dtype == "hybrid" else written
    results = attempt(litert, it)
    if results:
        it.outputs = [value.holding(data) for value, data in zip(it.outputs, results)]
    elif it.code not in SIZED:
        return None
    elif it.code == "DIV":
        it.outputs = [it.outputs[0].holding(it.fed()[0])]
    exact = attempt(micro, it) if it.suits_micro else None
    if not (results := exact or results) or not all(result.size for result in results):
        return None
    # LiteRT rounds its own way, but has nothing to round where levels only move.
    is_rescaled = not any(x and x.scales == it.outputs[0].scales for x in it.inputs)
    return {
        "oracle": "TFLite Micro" if exact else "LiteRT",
        "levels": int(not exact and is_rescaled and bool(it.outputs[0].scales)),
        "model": write(replace(written, outputs=it.outputs)).hex(),
        "calls": it.calls,
        "inputs": [*map(listed, it.fed())],
        "outputs": [*map(listed, results)],
    }


def main(path: str, count: str = "2", seed: str = "0") -> None:
    with gzip.GzipFile(path, "wb", mtime=0) as file:
        for (code, dtype), draw in FAMILIES.items():
            family = f"{code}/{dtype}"
            for number in range(int(count) * MORE.get(code, 1)):
                draws = Draws([int(seed), zlib.crc32(family.encode()), number], dtype)
                attempts = (case(draw(draws, code), dtype) for _ in range(ATTEMPTS))
                found = next(filter(None, attempts), None)
                if not found:
                    print(f"no runtime takes {family}", file=sys.stderr)
                    break
                line = json.dumps({"name": f"{family}/{number}"} | found, separators=(",", ":"))
                file.write(f"{line}\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
