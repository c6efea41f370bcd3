"""Cases of the operations that sum products or windows."""

from typing import Any

import numpy as np
from draws import Case, Draws, Step
from model import Value, constant, run

SAME, VALID = 0, 1


def weights(d: Draws, x: Value, dims: list[int], axis: int, zero: int = 0) -> list[Value]:
    """A weight and perhaps a bias."""
    w = d.levels(dims, d.scale(0.01), zero)
    if zero == 0 and d.chance(0.6):
        w.scales, w.axis = [d.scale(w.scales[0], 1) for _ in range(dims[axis])], axis
    if d.chance(0.2):
        return [w]
    reach = d.pick(10, 5000, 5000, 5000, 1 << 20)
    bias = d.rng.integers(-reach, reach, dims[axis]).astype(np.int32)
    return [w, Value(bias, [float(np.float32(x.scales[0] * it)) for it in w.scales])]


def output_of(d: Draws, x: Value, w: Value, depth: int, dims: list[int]) -> Value:
    return d.output(dims, x.scales[0] * w.scales[0] * 150 * depth**0.5)


def dense_step(d: Draws, x: Value) -> Step:
    depth, outputs, activation = x.data.shape[-1], d.integer(1, 3 * d.size), d.activation()
    w, *bias = weights(d, x, [outputs, depth], 0, d.pick(0, 0, 0, d.zero()))
    y = output_of(d, x, w, depth, [*x.data.shape[:-1], outputs])
    inputs = [x, w, bias[0] if bias else None]
    fields = dict(fusedActivationFunction=activation, keepNumDims=True)
    y = run("FULLY_CONNECTED", inputs, y, "FullyConnected", **fields)
    return Step("dense", {"activation": activation}, [w, *bias], y)


def dense(d: Draws) -> Case:
    x = d.levels([*d.dims(1, 2), d.integer(1, 6 * d.size)][-d.pick(2, 3) :])
    return x, [dense_step(d, x)]


def image(d: Draws, channels: int) -> Value:
    return d.levels([d.pick(1, 1, 2), d.integer(1, d.size + 2), d.integer(1, d.size + 2), channels])


def windows(d: Draws, x: Value, kernel: list[int], dilates: bool) -> tuple[Any, ...]:
    """Gives our options, the input and padding for TFLite, and the output's height and width."""
    stride = np.array([d.pick(1, 1, 2, 3), d.pick(1, 1, 2, 3)])
    dilation = np.array([d.pick(1, 1, 2, 3) if dilates else 1 for _ in range(2)])
    size, reach = np.array(x.data.shape[1:3]), (np.array(kernel) - 1) * dilation + 1
    options = {"stride": stride.tolist(), "dilation": dilation.tolist()}
    if d.chance(0.4) or (not dilates and (size < reach).any()):
        return options, x, SAME, (-(-size // stride)).tolist()
    # TFLite has no explicit padding, so its input is padded beforehand.
    before, after = d.rng.integers(0, 3, (2, 2)) * (dilates and d.chance(0.7))
    after = np.maximum(after, reach - size - before)
    padded = np.pad(x.data, [(0, 0), *zip(before, after), (0, 0)], constant_values=x.zero)
    options["padding"] = [before.tolist(), after.tolist()]
    return (
        options,
        x.holding(padded),
        VALID,
        ((size + before + after - reach) // stride + 1).tolist(),
    )


def conv_step(d: Draws, x: Value, depthwise: bool, groups: int = 1) -> Step:
    kernel, channels = d.pick([1, 1], [3, 3], [d.integer(1, 4), d.integer(1, 4)]), x.data.shape[3]
    if depthwise:
        outputs, depth = channels * d.pick(1, 1, 2, 3), 1
        w, *bias = weights(d, x, [1, *kernel, outputs], 3)
    else:
        outputs, depth = groups * d.integer(1, d.size + 1), channels // groups
        w, *bias = weights(d, x, [outputs, *kernel, depth], 0)
    options, fed, padding, size = windows(d, x, kernel, True)
    options |= {"activation": d.activation(), "groups": groups}
    y = output_of(d, x, w, depth * kernel[0] * kernel[1], [len(x.data), *size, outputs])
    fields = dict(padding=padding, fusedActivationFunction=options["activation"])
    fields |= zip(["strideH", "strideW"], options["stride"])
    fields |= zip(["dilationHFactor", "dilationWFactor"], options["dilation"])
    if depthwise:
        fields["depthMultiplier"] = outputs // channels
        y = run("DEPTHWISE_CONV_2D", [fed, w, *bias], y, "DepthwiseConv2D", **fields)
    else:
        y = run("CONV_2D", [fed, w, *bias], y, "Conv2D", **fields)
    return Step("depthwise_conv2d" if depthwise else "conv2d", options, [w, *bias], y)


def conv2d(d: Draws) -> Case:
    groups = d.pick(1, 1, 1, 2, 3)
    x = image(d, groups * d.integer(1, d.size + 1))
    return x, [conv_step(d, x, False, groups)]


def depthwise_conv2d(d: Draws) -> Case:
    x = image(d, d.integer(1, d.size + 2))
    return x, [conv_step(d, x, True)]


def conv_transpose2d(d: Draws) -> Case:
    x, outputs = image(d, d.integer(1, d.size)), d.integer(1, d.size)
    kernel, stride = d.rng.integers(1, 4, (2, 2))
    dilation = np.array([d.pick(1, 1, 2), d.pick(1, 1, 2)])
    w, *bias = weights(d, x, [outputs, *kernel.tolist(), x.data.shape[3]], 0)
    # TFLite does not dilate this operator, so it gets a kernel with zeros between the taps.
    reach, size = (kernel - 1) * dilation + 1, np.array(x.data.shape[1:3])
    spread = np.zeros([outputs, *reach, x.data.shape[3]], np.int8)
    spread[:, :: dilation[0], :: dilation[1]] = w.data
    padding, activation = d.pick(SAME, VALID), d.activation()
    size = size * stride if padding == SAME else (size - 1) * stride + reach
    dims = [len(x.data), *size.tolist(), outputs]
    y = output_of(d, x, w, x.data.shape[3] * 2, dims)
    fields = dict(padding=padding, fusedActivationFunction=activation)
    fields |= zip(["strideH", "strideW"], stride.tolist())
    inputs = [constant(dims), w.holding(spread), x, *bias]
    y = run("TRANSPOSE_CONV", inputs, y, "TransposeConv", **fields)
    options = {"stride": stride.tolist(), "dilation": dilation.tolist(), "activation": activation}
    if padding == VALID:
        before, after = d.rng.integers(0, (size + 1) // 2, (2, 2))
        options["padding"] = [before.tolist(), after.tolist()]
        y.data = y.data[:, before[0] : size[0] - after[0], before[1] : size[1] - after[1]]
    return x, [Step("conv_transpose2d", options, [w, *bias], y)]


def pool(d: Draws, op: str, code: str) -> Case:
    x, kernel = image(d, d.integer(1, d.size)), [d.integer(1, 4), d.integer(1, 4)]
    options, _, padding, size = windows(d, x, kernel, False)
    options |= {"kernel": kernel, "activation": d.activation()}
    y = x.holding(np.zeros([len(x.data), *size, x.data.shape[3]], np.int8))
    fields = dict(padding=padding, fusedActivationFunction=options["activation"])
    fields |= zip(["strideH", "strideW", "filterHeight", "filterWidth"], options["stride"] + kernel)
    return x, [Step(op, options, [], run(code, [x], y, "Pool2D", **fields))]


def reduce_step(d: Draws, x: Value, op: str, axes: list[int]) -> Step:
    keep = d.chance(0.5) or len(axes) == x.data.ndim
    dims = [
        1 if it in axes else dim for it, dim in enumerate(x.data.shape) if keep or it not in axes
    ]
    count = x.data.size / np.prod(dims)
    y = d.output(dims, x.scales[0] * (count if op == "sum" else 1))
    if d.chance(0.2):
        y = x.holding(y.data)
    y = run(op.upper(), [x, constant(axes)], y, "Reducer", keepDims=keep)
    return Step(op, {"axes": axes, "keep": keep}, [], y)


def reduce(d: Draws, op: str) -> Case:
    x = d.levels(d.dims(1, 4))
    axes = d.rng.permutation(x.data.ndim)[: d.integer(1, x.data.ndim)]
    return x, [reduce_step(d, x, op, axes.tolist())]


def matmul(d: Draws) -> Case:
    rows, depth, columns = (d.integer(1, 2 * d.size) for _ in range(3))
    batch = [d.integer(1, 3) for _ in range(d.integer(0, 2))]
    own = [[d.pick(1, dim, dim) for dim in batch][d.integer(0, 1) :] for _ in range(2)]
    x, other = d.levels([*own[0], rows, depth]), d.levels([*own[1], depth, columns])
    y = output_of(d, x, other, depth, [*np.broadcast_shapes(*own), rows, columns])
    return x, [Step("matmul", {}, [other], run("BATCH_MATMUL", [x, other], y, "BatchMatMul"))]


def lstm(d: Draws) -> Case:
    batch, steps, inputs, units = (
        d.pick(1, 2),
        d.integer(1, 8),
        *(d.integer(1, 3 * d.size) for _ in "iu"),
    )
    x = d.levels([batch, steps, inputs], d.scale(0.02, 1))
    y = d.output([batch, steps, units], 1 / 128, 0.5)
    hidden = Value(np.zeros([batch, units], np.int8), y.scales, y.zero, is_state=True)
    cell = Value(np.zeros([batch, units], np.int16), [2.0 ** -d.integer(8, 15)], is_state=True)
    from_x = [d.levels([units, inputs], d.scale(0.005, 1), 0) for _ in range(4)]
    from_hidden = [d.levels([units, units], d.scale(0.005, 1), 0) for _ in range(4)]
    biases = [
        Value(d.rng.integers(-20000, 20000, units).astype(np.int32), [x.scales[0] * w.scales[0]])
        for w in from_x
    ]
    clip = float(np.float32(d.pick(0, 0, 10, 0.7, 1000)))
    absent = [None]
    operands = [
        x,
        *from_x,
        *from_hidden,
        *absent * 3,
        *biases,
        *absent * 2,
        hidden,
        cell,
        *absent * 4,
    ]
    fields = dict(fusedActivationFunction=4, cellClip=clip)
    y = run("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, y, "UnidirectionalSequenceLSTM", **fields)
    options = {"cell_scale": cell.scales[0], "cell_clip": clip}
    return x, [Step("lstm", options, from_x + from_hidden + biases, y)]


def network(d: Draws) -> Case:
    """The keyword model in small."""
    x = d.levels([d.pick(1, 2), d.size + 4, d.size + 2, 1])
    steps = [conv_step(d, x, False)]
    for depthwise in [True, False]:
        steps.append(conv_step(d, steps[-1].y, depthwise))
    steps.append(reduce_step(d, steps[-1].y, "mean", [1, 2]))
    return x, [*steps, dense_step(d, steps[-1].y)]
