"""Random tensors and quantisations, with their extremes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from model import Value


@dataclass
class Step:
    """An operation on the result of the step before, with its further operands and its result."""

    op: str
    options: dict[str, Any]
    operands: list[Value]
    y: Value


Case = tuple[Value, list[Step]]


class Draws:
    def __init__(self, seed: list[int], size: int) -> None:
        self.rng, self.size = np.random.default_rng(seed), size

    def integer(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, most + 1))

    def pick(self, *choices: Any) -> Any:
        return choices[self.integer(0, len(choices) - 1)]

    def chance(self, share: float) -> bool:
        return bool(self.rng.random() < share)

    def dims(self, least: int, most: int) -> list[int]:
        rank = self.integer(least, most)
        return [self.integer(1, self.size * (1 if rank > 2 else 3)) for _ in range(rank)]

    def scale(self, near: float = 0.05, octaves: float = 3) -> float:
        """Powers of two make ties, which tell roundings apart."""
        power = np.log2(near) + self.rng.uniform(-octaves, octaves) * self.pick(1, 1, 1, 1, 2.5)
        return float(np.float32(2 ** (round(power) if self.chance(0.25) else power)))

    def zero(self) -> int:
        return self.pick(-128, 127, 0, *[self.integer(-128, 127)] * 2, *[self.integer(-30, 30)] * 2)

    def levels(self, dims: list[int], scale: float = 0, zero: int | None = None) -> Value:
        zero = self.zero() if zero is None else zero
        data = self.pick(
            *[self.rng.integers(-128, 128, dims)] * 5,
            self.rng.choice([-128, 127], dims),
            np.clip(zero + self.rng.integers(-4, 5, dims), -128, 127),
        )
        return Value(data.astype(np.int8), [scale or self.scale()], zero)

    def every_level(self, scale: float = 0) -> Value:
        """All 256 levels, and sometimes more than a kernel's table has."""
        x = self.levels([1, self.integer(1, 8 * self.size)], scale)
        if self.chance(0.5):
            return x
        return x.holding(np.arange(self.pick(256, 260)).astype(np.int8)[None])

    def output(self, dims: Any, near: float, octaves: float = 1.5) -> Value:
        return Value(np.zeros(dims, np.int8), [self.scale(near, octaves)], self.zero())

    def activation(self) -> int:
        """As the schema counts them: none, ReLU, a clip to ±1, and ReLU6."""
        return self.pick(0, 0, 0, 1, 2, 3)
