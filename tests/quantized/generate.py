"""Writes cases of the quantised operations, with TFLite Micro's results.

Usage: generate.py FILE [COUNT [SIZE [SEED]]]
COUNT is the cases of each operation, and SIZE is about the greatest dim.
Needs: numpy, tflite-micro, ai-edge-litert (for its schema).
"""

import json
import sys
import zlib
from collections.abc import Callable
from functools import partial

import layers
import maps
from draws import Case, Draws

FAMILIES: dict[str, Callable[[Draws], Case]] = {
    "dense": layers.dense,
    "conv2d": layers.conv2d,
    "depthwise_conv2d": layers.depthwise_conv2d,
    "conv_transpose2d": layers.conv_transpose2d,
    "matmul": layers.matmul,
    "max_pool2d": partial(layers.pool, op="max_pool2d", code="MAX_POOL_2D"),
    "avg_pool2d": partial(layers.pool, op="avg_pool2d", code="AVERAGE_POOL_2D"),
    "mean": partial(layers.reduce, op="mean"),
    "sum": partial(layers.reduce, op="sum"),
    "lstm": layers.lstm,
    "network": layers.network,
    "quantize": maps.quantize,
    "dequantize": maps.dequantize,
    "requantize": maps.requantize,
    "relu": partial(maps.rescaling, op="relu", code="RELU"),
    "abs": partial(maps.rescaling, op="abs", code="ABS"),
    "elu": partial(maps.rescaling, op="elu", code="ELU"),
    "rsqrt": partial(maps.rescaling, op="rsqrt", code="RSQRT"),
    "hardswish": partial(maps.rescaling, op="hardswish", code="HARD_SWISH"),
    "relu6": maps.relu6,
    "leaky_relu": maps.leaky_relu,
    "sigmoid": partial(maps.fixed, op="sigmoid", code="LOGISTIC", scale=1 / 256, zero=-128),
    "tanh": partial(maps.fixed, op="tanh", code="TANH", scale=1 / 128, zero=0),
    "softmax": partial(maps.fixed, op="softmax", code="SOFTMAX", scale=1 / 256, zero=-128),
    "log_softmax": partial(
        maps.fixed, op="log_softmax", code="LOG_SOFTMAX", scale=1 / 16, zero=127
    ),
    "div": partial(maps.arithmetic, op="div"),
    "l2_normalize": partial(
        maps.fixed, op="l2_normalize", code="L2_NORMALIZATION", scale=1 / 128, zero=0
    ),
    "add": partial(maps.arithmetic, op="add"),
    "sub": partial(maps.arithmetic, op="sub"),
    "mul": partial(maps.arithmetic, op="mul"),
    "squared_difference": partial(maps.arithmetic, op="squared_difference"),
    "prelu": partial(maps.arithmetic, op="prelu"),
    "compare": maps.compare,
    "pad": maps.pad,
    "resize_bilinear": partial(
        maps.resize, op="resize_bilinear", code="RESIZE_BILINEAR", options="ResizeBilinear"
    ),
    "resize_nearest": partial(
        maps.resize,
        op="resize_nearest",
        code="RESIZE_NEAREST_NEIGHBOR",
        options="ResizeNearestNeighbor",
    ),
    "fine_elu": maps.fine_elu,
    "coarse_hardswish": maps.coarse_hardswish,
}


def main(path: str, count: str = "8", size: str = "3", seed: str = "0") -> None:
    with open(path, "w") as file:
        for family, draw in FAMILIES.items():
            for number in range(int(count)):
                x, steps = draw(Draws([int(seed), zlib.crc32(family.encode()), number], int(size)))
                listed = [
                    {"op": it.op, "operands": [v.to_json() for v in it.operands]}
                    | {"y": it.y.to_json(), **it.options}
                    for it in steps
                ]
                case = {"name": f"{family}/{number}", "x": x.to_json(), "steps": listed}
                print(json.dumps(case, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
