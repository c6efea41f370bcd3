"""The bench's side of a peer that runs in Python.

A request is a line of JSON and a reply is a line of numbers. Raw floats follow either.
"""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float32]


@dataclass
class Trial:
    """A problem that is ready to run."""

    run: Callable[[], object]
    # Returns once the runs so far are over.
    wait: Callable[[], object]
    # Runs once, and gives the output, or for a step the loss and then every updated parameter.
    results: Callable[[], list[Array]]


def median_nanoseconds(trial: Trial, budget: float) -> float:
    """Times as the Rust side does: in batches long enough for the clock, after warming up."""
    run = trial.run

    def batch(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            run()
        trial.wait()
        return time.perf_counter() - start

    runs = 1
    batch(1)
    while batch(runs) < budget / 32:
        runs *= 2
    end = time.perf_counter() + budget
    samples: list[float] = []
    while len(samples) < 3 or time.perf_counter() < end:
        samples.append(batch(runs) * 1e9 / runs)
    return statistics.median(samples)


def wait_until_idle() -> None:
    """A peer's workers spin for a while, which must not count against the next library."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def read(dims: list[int]) -> Array:
    data = bytearray(sys.stdin.buffer.read(4 * math.prod(dims)))
    return np.frombuffer(data, np.float32).reshape(dims)


def reply(numbers: list[float], arrays: list[Array]) -> None:
    sys.stdout.buffer.write(" ".join(map(str, numbers)).encode() + b"\n")
    for array in arrays:
        sys.stdout.buffer.write(array.tobytes())
    sys.stdout.buffer.flush()


def requests() -> Iterator[list[Any]]:
    while line := sys.stdin.buffer.readline():
        yield json.loads(line)


def answer(request: list[Any], trial: Trial) -> None:
    match request:
        case ["results"]:
            results = trial.results()
            reply([result.size for result in results], results)
        case ["time", budget]:
            nanoseconds = median_nanoseconds(trial, budget)
            wait_until_idle()
            reply([nanoseconds], [])


def serve(prepare: Callable[[str, list[Array], list[int], float], Trial]) -> None:
    """Answers requests until the input ends. `prepare` takes the work, inputs, labels and rate."""
    for request in requests():
        match request:
            case ["prepare", work, dims, labels, rate]:
                trial = prepare(work, [read(each) for each in dims], labels, rate)
                reply([], [])
            case _:
                answer(request, trial)
