"""Random dims, options and tensors."""

from typing import Any

import numpy as np
from one_operator import Value


class Draws:
    """All the real values of one model are of one dtype. "hybrid" is float32 with int8 weights."""

    def __init__(self, seed: list[int], dtype: str) -> None:
        self.rng, self.has_int8_weights = np.random.default_rng(seed), dtype in ("int8", "hybrid")
        self.dtype = "float32" if dtype == "hybrid" else dtype

    def integer(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, most + 1))

    def integers(self, count: int, least: int, most: int) -> list[int]:
        return [self.integer(least, most) for _ in range(count)]

    def pick(self, *choices: Any) -> Any:
        return choices[self.integer(0, len(choices) - 1)]

    def flag(self) -> bool:
        return self.pick(False, True)

    def dims(self, least: int = 1, most: int = 4) -> list[int]:
        return self.integers(self.integer(least, most), 1, 4)

    def image(self, least: int = 1) -> list[int]:
        return [self.integer(1, 2), *self.integers(2, least, least + 4), self.integer(1, 3)]

    def axis(self, rank: int) -> int:
        return self.integer(-rank, rank - 1)

    def broadcastable(self, dims: list[int]) -> list[int]:
        return [self.pick(1, dim, dim) for dim in dims[self.integer(0, len(dims)) :]]

    def value(self, dims: Any = (), scale: float = 0.03) -> Value:
        if self.dtype == "int8":
            levels = self.rng.integers(-128, 128, dims).astype("i1")
            scale = float(np.float32(scale * self.rng.uniform(0.6, 1.6)))
            return Value(np.array(levels), [scale], self.integer(-40, 40))
        spread = 20 if self.dtype == "int32" else 2
        numbers = self.rng.normal(0, spread, dims)
        return Value(np.array(numbers > 0 if self.dtype == "bool" else numbers, self.dtype))

    def like(self, other: Value, dims: Any) -> Value:
        return other.holding(self.value(dims).data)

    def weight(self, dims: list[int], axis: int | None) -> Value:
        """With a scale for each place on `axis`, or with one."""
        if not self.has_int8_weights:
            return self.value(dims).constant()
        scales = self.rng.uniform(0.002, 0.006, 1 if axis is None else dims[axis]).astype("f4")
        levels = self.rng.integers(-127, 128, dims).astype("i1")
        return Value(levels, scales.tolist(), 0, axis or 0).constant()

    def bias(self, x: Value, weight: Value, count: int) -> Value:
        if not x.scales:
            return self.value([count]).constant()
        scales = [x.scales[0] * scale for scale in weight.scales]
        return Value(self.rng.integers(-3000, 3000, count).astype("i4"), scales).constant()

    def activation(self) -> dict[str, int]:
        return {"fusedActivationFunction": self.integer(0, 3)}

    def window(self) -> dict[str, int]:
        steps = dict(zip(["strideH", "strideW"], self.integers(2, 1, 3)))
        return steps | {"padding": self.integer(0, 1)} | self.activation()
