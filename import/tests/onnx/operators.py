"""Draws one-operator models with random dims, options and opsets.

Each function gives a node's operator, opset, inputs, number of outputs and attributes. An input is
an array, None if it is absent, or `Fed` if it is given at run time and not stored.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

rng = np.random.default_rng(0)


@dataclass
class Fed:
    array: np.ndarray


@dataclass
class Node:
    operator: str
    opset: int
    inputs: list[Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    # By how many levels a result may differ, where ONNX Runtime rounds its own way.
    slack: int = 0


def pick(*choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def ints(low: int, high: int, count: int) -> list[int]:
    return rng.integers(low, high + 1, count).tolist()


def one(low: int, high: int) -> int:
    return ints(low, high, 1)[0]


def reals(*dims: int) -> np.ndarray:
    """In sixteenths, which take few bytes."""
    return np.asarray((rng.normal(0, 16, dims).round() / 16), np.float32)


def levels(dtype: type, *dims: int) -> np.ndarray:
    limits: np.iinfo = np.iinfo(dtype)
    # ONNX Runtime's AVX2 products saturate on pairs of large signed levels.
    low, high = (0, 255) if limits.min == 0 else (-63, 63)
    return np.asarray(rng.integers(low, high + 1, dims), dtype)


def scales(size: float, *dims: int) -> np.ndarray:
    return np.asarray(size * rng.uniform(0.5, 1.5, dims), np.float32)


def int64(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def maybe(value: Any) -> Any:
    return pick(value, None)


def padding(kernel: list[int]) -> dict[str, Any]:
    pads = [one(0, size - 1) for size in kernel * 2]
    return pick({}, dict(pads=pads), dict(auto_pad=pick("SAME_UPPER", "SAME_LOWER", "VALID")))


def window(kernel: list[int]) -> dict[str, Any]:
    options = padding(kernel) | dict(strides=[one(1, min(2, size)) for size in kernel])
    dilations = None if "auto_pad" in options else ints(1, 2, len(kernel))
    return options | dict(dilations=dilations, kernel_shape=kernel)


def spatial() -> tuple[list[int], list[int]]:
    """The lengths of an image and of a kernel."""
    axes = one(1, 3)
    return (ints(3, 4, 3), ints(1, 2, 3)) if axes == 3 else (ints(5, 6, axes), ints(1, 3, axes))


def conv() -> Node:
    (image, kernel), groups = spatial(), one(1, 2)
    weight = reals(2, 2 // groups, *kernel)
    inputs = [Fed(reals(1, 2, *image)), pick(weight, Fed(weight)), maybe(reals(2))]
    return Node("Conv", one(11, 22), inputs, window(kernel) | dict(group=groups))


def conv_transpose() -> Node:
    (image, kernel), groups = spatial(), one(1, 2)
    image, options = [length - 1 for length in image], window(kernel)
    if "auto_pad" not in options:
        options["output_padding"] = [one(0, stride - 1) for stride in options["strides"]]
    if "pads" not in options and pick(True, False):
        lengths = zip(image, options["strides"], kernel)
        options["output_shape"] = [(n - 1) * stride + one(1, size) for n, stride, size in lengths]
    inputs = [Fed(reals(1, 2, *image)), reals(2, 1, *kernel), maybe(reals(groups))]
    return Node("ConvTranspose", one(11, 22), inputs, options | dict(group=groups))


def pool() -> Node:
    (image, kernel), operator = spatial(), pick("MaxPool", "AveragePool", "LpPool")
    options = window(kernel)
    if operator == "LpPool":
        options["p"] = maybe(one(1, 3))
    elif "auto_pad" not in options:
        options["ceil_mode"] = one(0, 1)
    if operator == "AveragePool":
        options["count_include_pad"] = maybe(one(0, 1))
        if options["count_include_pad"] and options.get("ceil_mode"):
            options["dilations"] = None  # A window that overhangs would be refused.
    return Node(operator, one(19, 22), [Fed(reals(2, 1, *image))], options)


def resize() -> Node:
    opset, image, mode = pick(11, 13, 18, 19), ints(2, 6, 2), pick("nearest", "linear", "cubic")
    way = pick("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    options = dict(mode=mode, coordinate_transformation_mode=way)
    if mode == "nearest":
        options["nearest_mode"] = pick(None, "round_prefer_ceil", "floor", "ceil")
    if mode == "cubic":
        options |= dict(cubic_coeff_a=maybe(-0.5), exclude_outside=one(0, 1))
    absent = reals(0) if opset == 11 else None
    factors = np.array([1, 1, pick(0.5, 0.75, 1.5, 2), pick(0.6, 1, 1.25, 3)], np.float32)
    target = pick([absent, int64([1, 2, *ints(2, 7, 2)])], [factors])
    return Node("Resize", opset, [Fed(reals(1, 2, *image)), absent, *target], options)


def recurrent() -> Node:
    operator, gates, functions = pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = pick("forward", "reverse", "bidirectional")
    count, (time, batch, width, hidden) = 1 + (direction == "bidirectional"), ints(1, 3, 4)
    options = dict(hidden_size=hidden, direction=direction, clip=maybe(0.75))
    options["activations"] = maybe(
        [pick("Sigmoid", "Tanh", "Relu") for _ in range(functions)] * count
    )
    inputs = [Fed(reals(time, batch, width))]
    inputs += [reals(count, gates * hidden, width), reals(count, gates * hidden, hidden)]
    inputs += [maybe(reals(count, 2 * gates * hidden))]
    inputs += [maybe(Fed(np.array(ints(1, time, batch), np.int32)))]
    inputs += [maybe(Fed(reals(count, batch, hidden)))]
    if operator == "GRU":
        options["linear_before_reset"] = one(0, 1)
    if operator == "LSTM":
        options["input_forget"] = one(0, 1)
        inputs += [maybe(Fed(reals(count, batch, hidden))), maybe(reals(count, 3 * hidden))]
    return Node(operator, one(11, 22), inputs, options, 2 + (operator == "LSTM"))


def dynamic_lstm() -> Node:
    per_direction = pick([2], [2, 8])
    inputs = [Fed(reals(3, 2, 3)), levels(np.int8, 2, 3, 8), levels(np.int8, 2, 2, 8)]
    inputs += [maybe(reals(2, 16)), None, None, None, None]
    for _ in range(2):
        inputs += [scales(0.01, *per_direction), np.zeros(per_direction, np.int8)]
    options = dict(hidden_size=2, direction="bidirectional")
    return Node("com.microsoft.DynamicQuantizeLSTM", 17, inputs, options, 3)


def along_axis() -> Node:
    """The default axis and its meaning changed in opset 13."""
    operator, options = pick("Softmax", "LogSoftmax", "Hardmax"), dict(axis=maybe(one(-3, 2)))
    return Node(operator, pick(11, 12, 13, 22), [Fed(reals(2, 3, 2))], options)


def reduce() -> Node:
    names = "Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp"
    operator, opset = "Reduce" + pick(*names.split()), one(11, 22)
    x, axes = Fed(reals(2, 3, 2)), pick(None, [0], [-1, 1], [2])
    options = dict(keepdims=maybe(0))
    if opset < (13 if operator == "ReduceSum" else 18):
        return Node(operator, opset, [x], options | dict(axes=axes))
    return Node(operator, opset, [x, axes and int64(axes)], options)


def rearrange() -> Node:
    """Options that were attributes before opset 13."""
    choices = ("Squeeze", "axes", [-2], 1), ("Unsqueeze", "axes", [4, 0], 1)
    (operator, name, value, outputs), opset = (
        pick(*choices, ("Split", "split", [1, 2], 2)),
        one(11, 15),
    )
    x = Fed(reals(3, 1, 2))
    if opset < 13:
        return Node(operator, opset, [x], {name: value}, outputs)
    return Node(operator, opset, [x, int64(value)], {}, outputs)


def pad_or_slice() -> Node:
    x, axes = Fed(reals(3, 4)), int64([-1, 0])
    ends = int64(pick([-9, -9], [0, -4]))
    mode = pick("constant", "reflect", "edge", "wrap")
    return pick(
        Node("Pad", 19, [x, int64(ints(0, 2, 4)), maybe(reals()), maybe(axes)], dict(mode=mode)),
        Node("Slice", 13, [x, int64([3, 2]), ends, axes, int64([-one(1, 3), -1])]),
        Node("Clip", 13, [x, *(pick(None, it, Fed(it)) for it in (reals(), reals()))]),
    )


def gemm() -> Node:
    (rows, depth, columns), (flip_a, flip_b) = ints(1, 3, 3), ints(0, 1, 2)
    a, b = reals(rows, depth), reals(depth, columns)
    addend = maybe(reals(*pick([columns], [], [rows, 1], [rows, columns])))
    options = dict(transA=flip_a, transB=flip_b, alpha=maybe(0.5), beta=maybe(-2.0))
    return Node("Gemm", 13, [Fed(a.T if flip_a else a), b.T if flip_b else b, addend], options)


def einsum() -> Node:
    equation = pick("ij,jk,kl", "...i,ij,...j->...", "bij,bj,i->b", "ii->i", "ba", "i,j,i,k->kj")
    terms = equation.replace("...", "z").split("->")[0].split(",")
    inputs = [Fed(reals(*(2 + ord(label) % 2 for label in term))) for term in terms]
    return Node("Einsum", 12, inputs, dict(equation=equation))


def norm() -> Node:
    x, axis, epsilon = Fed(reals(2, 4, 1, 3)), one(-3, 3), dict(epsilon=maybe(0.25))
    of_layer, channels = x.array.shape[axis:], [reals(4), reals(4)]
    return pick(
        Node("BatchNormalization", one(11, 22), [x, *channels, reals(4), scales(1, 4)], epsilon),
        Node("InstanceNormalization", 13, [x, *channels], epsilon),
        Node("GroupNormalization", 21, [x, *channels], epsilon | dict(num_groups=2)),
        Node(
            "LayerNormalization", 17, [x, reals(*of_layer), None], dict(axis=axis, epsilon=0.1), 3
        ),
        Node("LpNormalization", 13, [x], dict(axis=axis, p=one(1, 2))),
        Node("LRN", 13, [x], dict(size=3, alpha=0.5, bias=maybe(2.0))),
    )


def indexed() -> Node:
    x, index = Fed(reals(3, 2, 2)), Fed(int64([[-1, 0], [1, -1]]))
    elements, reduction = Fed(int64([[[2, -3]], [[1, 1]]])), dict(reduction=maybe("add"))
    return pick(
        Node("Gather", 13, [x, index], dict(axis=one(-3, 2))),
        Node("GatherND", 13, [x, index]),
        Node("GatherElements", 13, [x, elements]),
        Node("ScatterND", 16, [x, index, reals(2, 2)], reduction),
        Node("ScatterElements", 16, [x, elements, reals(2, 1, 2)], reduction),
        Node("OneHot", 11, [index, int64(3), reals(2)], dict(axis=one(-3, 2))),
        Node("TopK", 11, [x, int64([2])], dict(axis=one(-3, 2), largest=one(0, 1)), 2),
    )


def elementwise() -> Node:
    names = (
        "Asin Acos Atan Tan Sinh Cosh Asinh Atanh Softsign Selu Celu Elu HardSigmoid Shrink Mish"
    )
    return Node(pick(*names.split()), 18, [Fed((reals(6) / 4).clip(-0.9, 0.9))])


def quantize() -> Node:
    """Scales that are powers of two make many ties."""
    dtype, axis, block = pick(np.uint8, np.int8), one(-2, 1), pick(0, 0, 2)
    dims = [4, 3]
    dims[axis] = -(-dims[axis] // 2)
    dims = dims if block else pick([], [[4, 3][axis]])
    numbers = [np.full(dims, pick(1 / 8, 1 / 128), np.float32), levels(dtype, *dims)]
    options, stored = dict(axis=axis, block_size=block), levels(dtype, 4, 3)
    return pick(
        Node("QuantizeLinear", 21, [Fed(reals(4, 3)), *numbers], options),
        Node("DequantizeLinear", 21, [pick(stored, Fed(stored)), *numbers], options),
        Node("DynamicQuantizeLinear", 11, [Fed(reals(4, 3) * pick(0, 1, 1, 9))], {}, 3),
    )


def integer_product() -> Node:
    dtype, per_channel, flips = pick(np.uint8, np.int8), pick([], [3]), one(0, 1)
    zero, weight_zero = levels(dtype), np.zeros(per_channel, np.int8)
    image, filters = Fed(levels(dtype, 1, 2, 5, 5)), levels(np.int8, 3, 2, 2, 2)
    rows, weight = Fed(levels(dtype, 2, 4)), levels(np.int8, 4, 3)
    of_x, of_weight = [scales(0.1), zero], [scales(0.01, *per_channel), weight_zero]
    of_result, bias = [scales(0.1), levels(dtype)], maybe(np.array(ints(-999, 999, 3), np.int32))
    dense = [rows, *of_x, weight.T if flips else weight, *of_weight, bias, *pick(of_result, [])]
    convolution = [image, *of_x, filters, *of_weight, *of_result, bias]
    unsigned = [Fed(levels(np.uint8, 1, 2, 5, 5)), levels(np.uint8, 3, 2, 2, 2)]
    return pick(
        Node("MatMulInteger", 13, [rows, weight, maybe(zero), levels(np.int8, *per_channel)]),
        Node("ConvInteger", 13, [*unsigned, levels(np.uint8), levels(np.uint8)], window([2, 2])),
        Node("QLinearMatMul", 13, [rows, *of_x, weight, *of_weight, *of_result]),
        Node("QLinearConv", 13, convolution, window([2, 2])),
        Node("com.microsoft.QGemm", 13, dense, dict(transB=flips, alpha=maybe(0.5))),
    )


def on_levels() -> Node:
    dtype = pick(np.uint8, np.int8)
    a, b = ([Fed(levels(dtype, 1, 2, 3, 3)), scales(0.02), levels(dtype)] for _ in range(2))
    result, mask = [scales(0.03), levels(dtype)], Fed(reals(3) > 0)
    probability = [np.array(1 / 256, np.float32), np.array(np.iinfo(dtype).min, dtype)]
    operator, inputs, options = pick(
        (pick("Add", "Mul"), a + b + result, {}),
        (pick("Sigmoid", "LeakyRelu", "GlobalAveragePool"), a + result, {}),
        ("AveragePool", a + result, dict(kernel_shape=[2, 2], pads=[1, 0, 0, 1])),
        ("Softmax", a + probability, dict(axis=maybe(2), opset=pick(11, 13))),
        ("Concat", result + a + b, dict(axis=1)),
        ("Where", [mask, *a, *b, *result], {}),
    )
    return Node(f"com.microsoft.QLinear{operator}", 13, inputs, options, slack=1)


FAMILIES: list[Callable[[], Node]] = [
    *(conv, conv_transpose, pool, resize, recurrent, dynamic_lstm, along_axis, reduce, rearrange),
    *(pad_or_slice, gemm, einsum, norm, indexed, elementwise, quantize, integer_product, on_levels),
]
