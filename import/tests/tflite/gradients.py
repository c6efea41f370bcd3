"""Converts small Keras models, and writes the gradients that TensorFlow gives for the originals.

Usage: gradients.py FILE.jsonl.gz [SEED]. Needs: tensorflow-cpu.
"""

import gzip
import json
import sys
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def images() -> keras.Model:
    x = keras.Input([6, 8, 2])
    skip = layers.ReLU(6)(layers.Conv2D(3, 3, padding="same")(x))
    low = layers.DepthwiseConv2D(3, 2, "same", depth_multiplier=2, activation="relu")(skip)
    low = layers.LeakyReLU(0.2)(layers.Conv2D(4, 2, padding="same", dilation_rate=2)(low))
    grown = layers.Conv2DTranspose(2, 3, 2, "same")(low)
    smooth = layers.UpSampling2D(interpolation="bilinear")(low)
    joined = layers.AveragePooling2D(3, 2, "same")(layers.Concatenate()([skip, grown, smooth]))
    return keras.Model(x, layers.Dense(3, "softmax")(layers.Flatten()(layers.MaxPool2D()(joined))))


def sequences() -> keras.Model:
    x = keras.Input([5, 3])
    h = layers.Conv1D(4, 2, padding="causal", activation="tanh")(x)
    h = layers.GRU(4, unroll=True, return_sequences=True)(h, initial_state=h[:, 0])
    h = layers.LayerNormalization()(h + layers.MultiHeadAttention(2, 3)(h, h))
    return keras.Model(x, layers.Dense(2, "sigmoid")(layers.GlobalAveragePooling1D()(h)))


def listed(array: Any) -> dict[str, Any]:
    data = [float(f"{it:.9g}") for it in np.ravel(array)]
    return {"dtype": "float32", "dims": list(np.shape(array)), "data": data}


def case(model: keras.Model, rng: np.random.Generator) -> dict[str, Any]:
    for weight in model.weights:
        weight.assign_add(rng.uniform(-0.3, 0.3, weight.shape))
    x = tf.constant(rng.normal(0, 1, [1, *model.input_shape[1:]]), "float32")
    seed = rng.normal(0, 1, [1, *model.output_shape[1:]]).astype("f4")
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_sum(model(x) * seed)
    of_input, *of_weights = tape.gradient(loss, [x, *model.weights])

    call = tf.function(lambda x: model(x)).get_concrete_function(x)
    frozen = convert_variables_to_constants_v2(call)
    content = tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert()
    # The converter renames and transposes weights, but each random number is still its own.
    numbers = np.concatenate([weight.numpy().ravel() for weight in model.weights])
    by_number = dict(zip(numbers, np.concatenate([it.numpy().ravel() for it in of_weights])))
    file, gradients, found = schema.ModelT.InitFromPackedBuf(content, 0), {}, 0
    for tensor in file.subgraphs[0].tensors:
        data = file.buffers[tensor.buffer].data
        is_float = data is not None and tensor.type == schema.TensorType.FLOAT32
        if is_float and all(it in by_number for it in data.view("f4")):
            gradient = np.reshape([by_number[it] for it in data.view("f4")], tensor.shape)
            gradients[tensor.name.decode()], found = listed(gradient), found + gradient.size
    assert found == len(by_number) == len(numbers), (found, len(by_number), len(numbers))
    facts = {"model": content.hex(), "inputs": [listed(x)], "seed": listed(seed)}
    return facts | {"input_gradient": listed(of_input), "gradients": gradients}


def main(path: str, seed: str = "0") -> None:
    keras.utils.set_random_seed(int(seed))
    rng = np.random.default_rng(int(seed))
    with gzip.GzipFile(path, "wb", mtime=0) as file:
        for build in (images, sequences):
            facts = {"name": build.__name__} | case(build(), rng)
            file.write(json.dumps(facts, separators=(",", ":")).encode() + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
