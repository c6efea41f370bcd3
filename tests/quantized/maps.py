"""Cases of the operations on single levels, pairs and rows."""

import numpy as np
from draws import Case, Draws, Step
from model import Value, constant, run


def quantize(d: Draws) -> Case:
    y = d.output(d.dims(1, 3), 0.05, 4)
    # Halves of a step, and their neighbours among the floats.
    x = (d.rng.integers(-600, 600, y.data.shape) / 2 * y.scales[0]).astype(np.float32)
    x = np.nextafter(x, x * d.rng.integers(0, 3, x.shape).astype(np.float32))
    return Value(x), [Step("quantize", {}, [], run("QUANTIZE", [Value(x)], y))]


def dequantize(d: Draws) -> Case:
    x = d.levels(d.dims(1, 3))
    y = run("DEQUANTIZE", [x], Value(x.data.astype(np.float32)))
    return x, [Step("dequantize", {}, [], y)]


def requantize(d: Draws) -> Case:
    x = d.every_level()
    y = d.output(x.data.shape, x.scales[0], 2)
    if end := d.pick(None, None, x, y):
        end.data, end.zero = end.data.view(np.uint8), end.zero + 128
    return x, [Step("requantize", {}, [], run("QUANTIZE", [x], y))]


def rescaling(d: Draws, op: str, code: str) -> Case:
    x = d.every_level()
    y = d.output(x.data.shape, x.scales[0], 1)
    if op == "rsqrt":
        x.data = np.maximum(x.data, x.zero)
        y = d.output(x.data.shape, x.scales[0] ** -0.5 / 300, 1)
    return x, [Step(op, {}, [], run(code, [x], y))]


def fine_elu(d: Draws) -> Case:
    """Steps so small that the rounding of the exponential shows."""
    x = d.every_level(d.scale(1e-7, 1))
    return x, [Step("elu", {}, [], run("ELU", [x], d.output(x.data.shape, x.scales[0], 1)))]


def coarse_hardswish(d: Draws) -> Case:
    """An output so coarse, or an input so fine, that a shift passes 16 bits."""
    scale, ratio = d.pick((0.05, 512), (1e-7, 0.5))
    x = d.every_level(d.scale(scale, 1))
    y = d.output(x.data.shape, x.scales[0] * ratio, 1)
    return x, [Step("hardswish", {}, [], run("HARD_SWISH", [x], y))]


def relu6(d: Draws) -> Case:
    x = d.every_level()
    return x, [Step("relu6", {}, [], run("RELU6", [x], x.holding(x.data)))]


def leaky_relu(d: Draws) -> Case:
    x, slope = d.every_level(), float(np.float32(d.pick(0.2, 0.01, 0.5, 1.7, -0.3, 0)))
    y = run("LEAKY_RELU", [x], d.output(x.data.shape, x.scales[0]), "LeakyRelu", alpha=slope)
    return x, [Step("leaky_relu", {"slope": slope}, [], y)]


def fixed(d: Draws, op: str, code: str, scale: float, zero: int) -> Case:
    """An operation whose output has one quantisation only."""
    x, options = d.every_level(d.scale(0.05, 3.5)), {}
    if op in ("softmax", "l2_normalize", "log_softmax"):
        x = d.levels([*d.dims(1, 2)[:1], d.integer(1, 10 * d.size)], x.scales[0])
    y = Value(x.data, [scale], zero)
    if op == "softmax":
        options["beta"] = float(np.float32(d.pick(1, 1, 0.3, 2.5)))
        y = run(code, [x], y, "Softmax", **options)
    else:
        y = run(code, [x], y, "L2Norm" if op == "l2_normalize" else "")
    return x, [Step(op, options, [], y)]


def pair(d: Draws) -> tuple[Value, Value, tuple[int, ...]]:
    dims = d.dims(1, 4)
    a, b = ([d.pick(1, dim, dim, dim) for dim in dims] for _ in range(2))
    b = d.pick(a, b, b[d.integer(0, len(b) - 1) :])
    x = d.levels(a)
    return x, d.levels(b, d.scale(x.scales[0], 2)), np.broadcast_shapes(a, b)


def avoid_undefined_quotients(x: Value, divisor: Value, y: Value) -> None:
    """TFLite Micro stops at a divisor of 0, and for a tiny quotient it shifts by 32 bits or more."""
    divisor.data[divisor.data == divisor.zero] ^= 1
    y.scales = [min(y.scales[0], float(np.float32(x.scales[0] / divisor.scales[0])))]
    shift = np.frexp(np.float32(x.scales[0]) / np.float32(divisor.scales[0] * y.scales[0]))[1]
    b = divisor.data.astype(int) - divisor.zero
    a = (x.data.astype(int) - x.zero) * np.sign(b)
    is_tiny = np.frexp(np.where(a < 0, ~a, a))[1] + shift < np.frexp(b)[1] - 1
    x.data = np.where(is_tiny, np.int8(127 if x.zero < 0 else -128), x.data)


def arithmetic(d: Draws, op: str) -> Case:
    x, other, dims = pair(d)
    a, b = x.scales[0], other.scales[0]
    if op == "prelu":
        x = d.levels(list(dims), a)
        other.scales = [d.scale(0.01, 1)]
    nears = {
        "div": a / b / 50,
        "mul": a * b * 100,
        "squared_difference": (a + b) ** 2 * 100,
        "prelu": a,
    }
    y = d.output(dims, nears.get(op, a + b))
    if op == "div":
        avoid_undefined_quotients(x, other, y)
    if op in ("prelu", "squared_difference"):
        return x, [Step(op, {}, [other], run(op.upper(), [x, other], y))]
    activation = d.activation()
    y = run(op.upper(), [x, other], y, op.title(), fusedActivationFunction=activation)
    return x, [Step(op, {"activation": activation}, [other], y)]


def compare(d: Draws) -> Case:
    x, other, dims = pair(d)
    # TFLite Micro stops at a scale of 1 or more.
    x.scales, other.scales = [min(x.scales[0], 0.75)], [min(other.scales[0], 0.75)]
    op = d.pick("less", "equal", "greater_equal")
    return x, [Step(op, {}, [other], run(op.upper(), [x, other], Value(np.zeros(dims, bool))))]


def pad(d: Draws) -> Case:
    x = d.levels(d.dims(1, 4))
    amounts = d.rng.integers(0, 2, (x.data.ndim, 2)).tolist()
    y = run("PAD", [x, constant(amounts)], x.holding(np.pad(x.data, amounts)))
    return x, [Step("pad", {"amounts": amounts}, [], y)]


def resize(d: Draws, op: str, code: str, options: str) -> Case:
    x, size = d.levels(d.dims(4, 4)), [d.integer(1, 2 * d.size), d.integer(1, 2 * d.size)]
    coordinates = d.pick("asymmetric", "half_pixel", "align_corners")
    y = x.holding(np.zeros([len(x.data), *size, x.data.shape[3]], np.int8))
    fields = dict(
        alignCorners=coordinates == "align_corners", halfPixelCenters=coordinates == "half_pixel"
    )
    y = run(code, [x, constant(size)], y, options, **fields)
    return x, [Step(op, {"coordinates": coordinates}, [], y)]
