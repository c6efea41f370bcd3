"""Random one-operator models, over every operator's options."""

from collections.abc import Callable
from typing import Any

import numpy as np
from one_operator import Operator, Value
from random_values import Draws


def ints(numbers: Any, dtype: str = "int32") -> Value:
    return Value(np.array(numbers, dtype)).constant()


def plain(dtype: str) -> Value:
    return Value(np.zeros((), dtype))


FIXED = {
    "LOGISTIC": (1 / 256, -128),
    "SOFTMAX": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
    "LOG_SOFTMAX": (1 / 16, 127),
}


def unary(d: Draws, code: str) -> Operator:
    x, y = d.value(d.dims()), d.value()
    if code in ("LOG", "SQRT", "RSQRT"):
        x.data, x.zero = (x.data.clip(-127), -128) if x.scales else (abs(x.data), 0)
    if code in FIXED and y.scales:
        y.scales, y.zero = [FIXED[code][0]], FIXED[code][1]
    options: dict[str, tuple[str, dict[str, Any]]] = {
        "SOFTMAX": ("Softmax", {"beta": d.pick(1.0, 0.5, 2.5)}),
        "LEAKY_RELU": ("LeakyRelu", {"alpha": d.pick(0.1, 0.3, 1.5)}),
        "GELU": ("Gelu", {"approximate": d.flag()}),
        "L2_NORMALIZATION": ("L2Norm", {}),
    }
    return Operator(code, [x], [x if code == "RELU6" else y], *options.get(code, ("", {})))


def binary(d: Draws, code: str) -> Operator:
    dims = d.dims()
    a, b, y = d.value(dims), d.value(d.broadcastable(dims)), d.value(scale=0.06)
    if code in ("MAXIMUM", "MINIMUM"):
        b, y = a.holding(b.data), a
    if code in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        b = b.holding(np.where(b.data == b.zero, b.zero + 9, b.data))
    if code == "DIV" and a.scales:
        # TFLite Micro shifts too far for a quotient below half a level.
        a, y = a.holding(np.where(abs(a.data - np.int32(a.zero)) < 30, 90, a.data)), d.value()
    if code == "POW":
        a.data = abs(a.data)
    if code.startswith(("EQUAL", "NOT", "LESS", "GREATER")):
        b, y = d.pick(b, a.holding(b.data), a.holding(np.flip(a.data))), plain("bool")
    inputs: list[Value | None] = [a, d.pick(b, b.constant())]
    if code in ("ADD", "SUB", "MUL", "DIV"):
        # TFLite Micro leaves out the activation of an int32 sum.
        suits_micro = (code, d.dtype) != ("ADD", "int32")
        return Operator(code, inputs, [y], code.title(), d.activation(), suits_micro)
    return Operator(code, inputs, [y])


def select(d: Draws, code: str) -> Operator:
    dims = d.dims()
    a, is_first = d.value(dims), code == "SELECT"
    shape = d.pick(dims, dims[:1]) if is_first else d.broadcastable(dims)
    b = d.like(a, dims if is_first else d.broadcastable(dims))
    return Operator(code, [Value(np.array(d.rng.random(shape) < 0.5)), a, b], [a])


def cast(d: Draws, code: str) -> Operator:
    return Operator(code, [d.value(d.dims())], [plain(d.pick("float32", "int32", "bool"))])


def convert(d: Draws, code: str) -> Operator:
    dims = d.dims()
    signed, real = d.value(dims), Value(d.rng.normal(0, 2, dims).astype("f4"))
    unsigned = Value(signed.data.view("u1"), d.value().scales, d.integer(90, 160))
    pairs = [(real, signed), (signed, d.value()), (signed, unsigned), (unsigned, signed)]
    x, y = d.pick(*pairs) if code == "QUANTIZE" else (d.pick(signed, unsigned), real)
    return Operator(code, [x], [y])


def reduce(d: Draws, code: str) -> Operator:
    x = d.value(d.dims())
    axes = ints([d.axis(x.data.ndim) for _ in range(d.integer(1, 3))])
    y = d.value(scale=0.06) if code in ("MEAN", "SUM") else x
    return Operator(code, [x, axes], [y], "Reducer", {"keepDims": d.flag()})


def along_axis(d: Draws, code: str) -> Operator:
    x = d.value(d.dims())
    inputs: list[Value | None] = [x, ints(d.axis(x.data.ndim))]
    if code == "CUMSUM":
        return Operator(code, inputs, [x], "Cumsum", {"exclusive": d.flag(), "reverse": d.flag()})
    dtype, number = d.pick(("int32", 2), ("int64", 4))
    options = code.title().replace("_", "")
    return Operator(code, inputs, [plain(dtype)], options, {"outputType": number})


def dense(d: Draws, code: str) -> Operator:
    x, outputs = d.value(d.dims(2, 4)), d.integer(1, 5)
    keeps = d.flag()
    depth = x.data.shape[-1] if keeps or d.flag() else x.data[0].size
    weight = d.weight([outputs, depth], d.pick(0, None))
    if d.dtype == weight.data.dtype and len(weight.scales) <= 1 and d.flag():
        weight.role = "input"
    inputs = [x, weight, d.pick(None, d.bias(x, weight, outputs))]
    fields = d.activation() | {"keepNumDims": keeps}
    return Operator(code, inputs, [d.value()], "FullyConnected", fields)


def matmul(d: Draws, code: str) -> Operator:
    batch, (rows, depth, columns) = d.dims(0, 2), d.integers(3, 1, 4)
    adjoint = {"adjX": d.flag(), "adjY": d.flag()}
    a = d.value(batch + [rows, depth][:: -1 if adjoint["adjX"] else 1])
    b = d.value(d.broadcastable(batch) + [depth, columns][:: -1 if adjoint["adjY"] else 1])
    columns_axis = b.data.ndim - 1 - adjoint["adjY"]
    weight = d.weight(list(b.data.shape), None if a.scales else d.pick(None, columns_axis))
    inputs = [a, d.pick(b, weight, weight)]
    return Operator(code, inputs, [d.value(scale=0.2)], "BatchMatMul", adjoint)


def conv(d: Draws, code: str) -> Operator:
    kernel, dilation, times = d.integers(2, 1, 3), d.integers(2, 1, 2), d.integer(1, 2)
    *shape, channels = d.image(5)
    fields = d.window() | dict(zip(["dilationHFactor", "dilationWFactor"], dilation))
    if code == "CONV_2D":
        x, outputs, options = d.value([*shape, channels * times]), times * d.pick(1, 2), "Conv2D"
        weight = d.weight([outputs, *kernel, channels], d.pick(0, 0, None))
    else:
        x, outputs, options = d.value([*shape, channels]), channels * times, "DepthwiseConv2D"
        weight = d.weight([1, *kernel, outputs], d.pick(3, 3, None))
        fields["depthMultiplier"] = times
    return Operator(code, [x, weight, d.bias(x, weight, outputs)], [d.value()], options, fields)


def transpose_conv(d: Draws, code: str) -> Operator:
    (batch, *size, channels), fields = d.image(3), d.window()
    kernel, outputs = d.integers(2, 1, 3), d.integer(1, 3)
    strides = [fields["strideH"], fields["strideW"]]
    reach = kernel if fields["padding"] else [1, 1]
    x = d.value([batch, *((n - k) // s + 1 for n, k, s in zip(size, reach, strides)), channels])
    weight, dims = d.weight([outputs, *kernel, channels], 0), [batch, *size, outputs]
    inputs: list[Value | None] = [ints(dims), weight, x, d.bias(x, weight, outputs)]
    return Operator(code, inputs[: d.integer(3, 4)], [d.value(dims)], "TransposeConv", fields)


def pool(d: Draws, code: str) -> Operator:
    x, kernel = d.value(d.image(3)), dict(zip(["filterHeight", "filterWidth"], d.integers(2, 1, 3)))
    return Operator(code, [x], [x], "Pool2D", d.window() | kernel)


def lstm(d: Draws, code: str) -> Operator:
    (batch, steps, width, units), time_major = d.integers(4, 1, 3), d.flag()
    leading = [steps, batch] if time_major else [batch, steps]
    x, y = d.value([*leading, width]), d.value([*leading, units], 1 / 128)
    weights = [d.weight([units, depth], None) for depth in [width] * 4 + [units] * 4]
    biases = [d.bias(x, weight, units) for weight in weights[:4]]
    hidden = y.holding(np.zeros([batch, units]))
    cell = Value(np.zeros([batch, units], "i2" if y.scales else "f4"), [2**-11] * len(y.scales))
    hidden.role = cell.role = "state"
    inputs = [x, *weights, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
    fields = {"fusedActivationFunction": 4, "cellClip": d.pick(0, 0.4, 10), "timeMajor": time_major}
    return Operator(code, inputs, [y], "UnidirectionalSequenceLSTM", fields, calls=2)


def resize(d: Draws, code: str) -> Operator:
    x, (corners, centres) = d.value(d.image()), d.pick((0, 0), (0, 1), (1, 0))
    fields = {"alignCorners": corners, "halfPixelCenters": centres}
    options = code.title().replace("_", "")
    return Operator(code, [x, ints(d.integers(2, 1, 9))], [x], options, fields)


def blocks(d: Draws, code: str) -> Operator:
    (batch, *size, channels), side = d.image(), d.integer(1, 3)
    if code == "SPACE_TO_DEPTH":
        x = d.value([batch, size[0] * side, size[1] * side, channels])
        return Operator(code, [x], [x], "SpaceToDepth", {"blockSize": side})
    if code == "DEPTH_TO_SPACE":
        x = d.value([batch, *size, channels * side * side])
        return Operator(code, [x], [x], "DepthToSpace", {"blockSize": side})
    axes = d.integer(1, 2)
    block, margins = np.array(d.integers(axes, 1, 3)), d.rng.integers(0, 2, [axes, 2])
    size = np.array(d.integers(axes, 3, 4))
    if code == "SPACE_TO_BATCH_ND":
        x = d.value([batch, *(size * block - margins.sum(1)), channels])
    else:
        x = d.value([batch * block.prod(), *size, channels])
    # TFLite Micro pads with whatever its arena held.
    suits_micro = code == "BATCH_TO_SPACE_ND"
    return Operator(code, [x, ints(block), ints(margins)], [x], suits_micro=suits_micro)


def pad(d: Draws, code: str) -> Operator:
    x = d.value(d.dims())
    if code == "MIRROR_PAD":
        mode = d.integer(0, 1)
        amounts = [d.integers(2, 0, dim - 1 + mode) for dim in x.data.shape]
        return Operator(code, [x, ints(amounts)], [x], "MirrorPad", {"mode": mode})
    value = [d.like(x, ()).constant()] if code == "PADV2" else []
    return Operator(code, [x, ints(d.rng.integers(0, 3, [x.data.ndim, 2])), *value], [x])


def strided_slice(d: Draws, code: str) -> Operator:
    x = d.value(d.integers(d.integer(1, 4), 2, 5))
    rank, is_simple = x.data.ndim, d.rng.random() < 0.7
    items = rank if is_simple else d.integer(1, rank)

    def mask(share: float) -> int:
        return sum(1 << item for item in range(items) if d.rng.random() < share)

    fields = {"beginMask": mask(0.3), "endMask": mask(0.3), "shrinkAxisMask": mask(0.2)}
    if not is_simple:
        ellipsis = d.pick(0, 1 << d.integer(0, items - 1))
        fields |= {"ellipsisMask": ellipsis, "newAxisMask": mask(0.3) & ~ellipsis}
        fields["shrinkAxisMask"] &= ~(ellipsis | fields["newAxisMask"])
    starts, ends = d.integers(items, -7, 7), d.integers(items, -7, 7)
    steps = [d.pick(1, 1, 2, 3, -1, -2) for _ in range(items)]
    for item in range(items):
        if fields["shrinkAxisMask"] >> item & 1:
            starts[item], steps[item] = d.integer(-2, 1), 1
    if is_simple and d.rng.random() < 0.2:
        # With offsets LiteRT reads past the tensor, unless they lie within it and have no mask.
        starts = [d.integer(0, dim - 1) for dim in x.data.shape]
        ends = [d.integer(1, dim - start) for dim, start in zip(x.data.shape, starts)]
        steps, fields = d.integers(items, 1, 2), {"offset": True}
    inputs: list[Value | None] = [x, ints(starts), ints(ends), ints(steps)]
    return Operator(code, inputs, [x], "StridedSlice", fields, suits_micro=is_simple)


def rearrange(d: Draws, code: str) -> Operator:
    dims = d.dims()
    x, rank = d.value(dims), len(dims)
    starts = [d.integer(0, dim - 1) for dim in dims]
    sizes = [d.pick(-1, d.integer(1, dim - start)) for dim, start in zip(dims, starts)]
    operands: dict[str, list[Any]] = {
        "RESHAPE": [[-1, *dims[:0:-1]]],
        "EXPAND_DIMS": [d.axis(rank + 1)],
        "TRANSPOSE": [d.rng.permutation(rank)],
        "REVERSE_V2": [[d.integer(0, rank - 1)]],
        "TILE": [d.integers(rank, 1, 3)],
        "BROADCAST_TO": [[2] + [3 if dim == 1 else dim for dim in dims]],
        "SLICE": [starts, sizes],
        "ZEROS_LIKE": [],
    }
    if code == "SQUEEZE":
        axes = [axis - d.pick(0, rank) for axis in range(rank) if dims[axis] == 1 and d.flag()]
        return Operator(code, [x], [x], "Squeeze", {"squeezeDims": axes})
    if code == "SHAPE":
        return Operator(code, [x], [plain("int32")], "Shape", {"outType": 2})
    if code == "FILL":
        return Operator(code, [ints(dims), d.like(x, ())], [x])
    return Operator(code, [x, *map(ints, operands[code])], [x])


def arange(d: Draws, code: str) -> Operator:
    start, step = d.integer(-5, 5), d.pick(1, 2, -3)
    numbers = [start, start + d.integer(1, 9) * np.sign(step), step]
    return Operator(code, [Value(np.array(it, d.dtype)) for it in numbers], [plain(d.dtype)])


def join(d: Draws, code: str) -> Operator:
    dims, count = d.dims(1, 3), d.integer(2, 3)
    x, axis, sizes = d.value(dims), d.axis(len(dims)), d.integers(count, 1, 3)

    def sized(size: int) -> Value:
        return d.like(x, [size if at == axis % len(dims) else dim for at, dim in enumerate(dims)])

    alike: list[Value | None] = [d.like(x, dims) for _ in sizes]
    match code:
        case "CONCATENATION":
            return Operator(code, [*map(sized, sizes)], [x], "Concatenation", {"axis": axis})
        case "ADD_N":
            return Operator(code, alike, [d.value(dims, 0.06) if x.scales else x])
        case "PACK":
            fields = {"valuesCount": count, "axis": d.axis(len(dims) + 1)}
            return Operator(code, alike, [x], "Pack", fields)
        case "UNPACK":
            return Operator(
                code, [sized(count)], [x] * count, "Unpack", {"num": count, "axis": axis}
            )
        case "SPLIT":
            inputs: list[Value | None] = [ints(axis), sized(2 * count)]
            return Operator(code, inputs, [x] * count, "Split", {"numSplits": count})
    inputs = [sized(sum(sizes)), ints([d.pick(-1, sizes[0]), *sizes[1:]]), ints(axis)]
    return Operator(code, inputs, [x] * count, "SplitV", {"numSplits": count})


def gather(d: Draws, code: str) -> Operator:
    dims = d.dims(2, 4)
    x, axis = d.value(dims), d.axis(len(dims))
    if code == "EMBEDDING_LOOKUP":
        table = d.weight(dims, None)
        rows = Value(np.array(d.integers(3, 0, dims[0] - 1), "i4"))
        return Operator(code, [rows, table], [Value(table.data, table.scales)])
    if code == "GATHER_ND":
        shape = d.dims(0, 2)
        places = [d.rng.integers(0, dim, shape) for dim in dims[: d.integer(1, len(dims))]]
        return Operator(code, [x, Value(np.stack(places, -1).astype("i4"))], [x])
    shared = d.integer(0, axis % len(dims))
    index = Value(np.array(d.rng.integers(0, dims[axis], dims[:shared] + d.dims(0, 2)), "i4"))
    stated = shared - index.data.ndim if shared < index.data.ndim and d.flag() else shared
    inputs = [x, d.pick(index, index.constant())]
    return Operator(code, inputs, [x], "Gather", {"axis": axis, "batchDims": stated})


def indexes(d: Draws, code: str) -> Operator:
    dims = d.dims(1, 3)
    x = d.value(dims)
    match code:
        case "BROADCAST_ARGS":
            shapes = [ints(d.broadcastable(dims) or [1]) for _ in range(2)]
            return Operator(code, [*shapes], [plain("int32")])
        case "ONE_HOT":
            index = Value(d.rng.integers(-1, 5, dims).astype("i4"))
            inputs = [index, ints(d.integer(1, 4)), d.value().constant(), d.value().constant()]
            return Operator(code, [*inputs], [x], "OneHot", {"axis": d.integer(-1, len(dims))})
        case "TOPK_V2":
            with_ties = x.holding(x.data // 3 if x.scales else x.data.round())
            return Operator(code, [with_ties, ints(d.integer(1, dims[-1]))], [x, plain("int32")])
    part = d.like(x, [d.integer(1, dim) for dim in dims])
    return Operator(code, [x, part, ints(d.integers(len(dims), -1, 4))], [x])


BOTH = "float32 int8"
LAYERS = BOTH + " hybrid"
GROUPS: list[tuple[Callable[[Draws, str], Operator], str, str]] = [
    (unary, BOTH, "ABS ELU EXP GELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG LOGISTIC RSQRT"),
    (unary, BOTH, "LOG_SOFTMAX RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SOFTMAX SQRT TANH"),
    (unary, "float32", "CEIL COS FLOOR NEG ROUND SIGN SIN SQUARE"),
    (unary, "bool", "LOGICAL_NOT"),
    (binary, BOTH + " int32", "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE"),
    (binary, BOTH, "PRELU EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"),
    (binary, "float32 int32", "FLOOR_DIV FLOOR_MOD"),
    (binary, "float32", "POW"),
    (binary, "bool", "LOGICAL_AND LOGICAL_OR"),
    (select, BOTH, "SELECT SELECT_V2"),
    (cast, BOTH + " int32 bool", "CAST"),
    (convert, "int8", "QUANTIZE DEQUANTIZE"),
    (reduce, BOTH, "MEAN SUM REDUCE_MAX REDUCE_MIN"),
    (reduce, "float32", "REDUCE_PROD"),
    (reduce, "bool", "REDUCE_ANY REDUCE_ALL"),
    (along_axis, BOTH, "ARG_MAX ARG_MIN"),
    (along_axis, "float32", "CUMSUM"),
    (dense, LAYERS, "FULLY_CONNECTED"),
    (matmul, LAYERS, "BATCH_MATMUL"),
    (conv, LAYERS, "CONV_2D DEPTHWISE_CONV_2D"),
    (transpose_conv, LAYERS, "TRANSPOSE_CONV"),
    (pool, BOTH, "MAX_POOL_2D AVERAGE_POOL_2D"),
    (pool, "float32", "L2_POOL_2D"),
    (lstm, LAYERS, "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    (resize, BOTH, "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"),
    (blocks, BOTH, "SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND"),
    (pad, BOTH, "PAD PADV2 MIRROR_PAD"),
    (strided_slice, BOTH + " int32", "STRIDED_SLICE"),
    (rearrange, BOTH, "RESHAPE EXPAND_DIMS SQUEEZE TRANSPOSE REVERSE_V2 TILE BROADCAST_TO SLICE"),
    (rearrange, BOTH, "SHAPE FILL"),
    (rearrange, BOTH + " int32", "ZEROS_LIKE"),
    (arange, "float32 int32", "RANGE"),
    (join, BOTH, "CONCATENATION PACK UNPACK SPLIT SPLIT_V"),
    (join, BOTH, "ADD_N"),
    (gather, BOTH, "GATHER GATHER_ND EMBEDDING_LOOKUP"),
    (indexes, BOTH, "TOPK_V2 DYNAMIC_UPDATE_SLICE"),
    (indexes, "float32 int32", "ONE_HOT"),
    (indexes, "int32", "BROADCAST_ARGS"),
]

# By operator and dtype.
FAMILIES = {
    (code, dtype): draw
    for draw, dtypes, codes in GROUPS
    for code in codes.split()
    for dtype in dtypes.split()
}
