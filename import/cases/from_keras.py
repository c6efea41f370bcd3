"""Converts Keras models with TensorFlow's converter, and has TFLite Micro run them.

Usage: from_keras.py OUT_DIR [SEED [NAME...]]. Needs tensorflow-cpu, tf-keras, tflite-micro and
ai-edge-litert.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
import tflite_oracles
from keras import layers as L
from keras import ops


def chain(x: Any, *layers: Callable) -> Any:
    for layer in layers:
        x = layer(x)
    return x


def vibration() -> keras.Model:
    """One-dimensional convolutions: strided, separable, dilated and transposed."""
    x = keras.Input([50, 3])
    h = chain(
        x, L.Conv1D(7, 6, 3, "same", activation="relu6"), L.SeparableConv1D(6, 3, depth_multiplier=2),
        L.ELU(), L.DepthwiseConv1D(3, dilation_rate=3, padding="same"), L.AveragePooling1D(2),
        L.Conv1DTranspose(4, 3, 2), L.UpSampling1D(2), L.Cropping1D((1, 2)),
    )  # fmt: skip
    return keras.Model(x, chain(h, L.Flatten(), L.Dense(4, "softmax")))


def keywords() -> keras.Model:
    """A depthwise-separable classifier, whose last layer the manual replaces."""
    x = keras.Input([20, 8, 1], name="features")
    h = chain(
        x, L.Conv2D(8, (5, 3), 2, "same", name="stem"), L.BatchNormalization(), L.ReLU(),
        L.DepthwiseConv2D(3, padding="same", activation="relu", name="depthwise"),
        L.Conv2D(12, 1, activation="relu", name="pointwise"), L.GlobalAveragePooling2D(name="pool"),
        L.Dense(4, name="head"), L.Softmax(name="softmax"),
    )  # fmt: skip
    return keras.Model(x, h, name="keywords")


def squeeze_excite() -> keras.Model:
    x = keras.Input([13, 11, 3])
    h = chain(x, L.Rescaling(0.5, -0.1), L.Conv2D(8, 3, 2), L.BatchNormalization(), ops.silu)
    h = chain(h, L.Conv2D(8, 3, padding="same", groups=2), L.PReLU(shared_axes=[1, 2]))
    gate = chain(h, L.GlobalAveragePooling2D(), L.Dense(3, "relu"), L.Dense(8, "hard_sigmoid"))
    h = L.Multiply()([h, L.Reshape([1, 1, 8])(gate)])
    return keras.Model(x, chain(h, L.GlobalMaxPooling2D(), L.Dense(6), L.UnitNormalization()))


def atrous_unet() -> keras.Model:
    """With a free batch, TFLite Micro gives wrong results for these dilated convolutions."""
    x = keras.Input([10, 14, 2], batch_size=1)
    skip = L.Conv2D(4, 3, padding="same", activation="relu")(x)
    low = L.MaxPooling2D(3, 2, "same")(skip)
    low = L.Add()([L.Conv2D(4, 3, padding="same", dilation_rate=d)(low) for d in (1, 2, (3, 2))])
    smooth = L.UpSampling2D(interpolation="bilinear")(low)
    learned = L.Conv2DTranspose(3, 2, 2, activation="relu")(low)
    scores = L.Conv2D(3, 1)(L.Concatenate()([skip, smooth, learned]))
    return keras.Model(x, [scores, L.Lambda(lambda s: tf.argmax(s, -1, tf.int32))(scores)])


def super_resolution() -> keras.Model:
    x = keras.Input([6, 7, 2])
    mirrored = ops.pad(x, [[0, 0], [2, 2], [2, 2], [0, 0]], "reflect")
    h = L.Conv2D(8, 5, activation="tanh")(mirrored)
    h = L.Lambda(lambda h: tf.nn.depth_to_space(h, 2))(h)
    return keras.Model(x, ops.clip(h + L.Resizing(12, 14, "nearest")(x), -1, 1))


def detector() -> keras.Model:
    """Two scales, each with boxes and classes."""
    x = keras.Input([16, 16, 3])
    fine = chain(x, L.ZeroPadding2D(1), L.Conv2D(6, 3, 4), L.LeakyReLU(0.2))
    coarse = chain(fine, L.Conv2D(6, 3, 2, "same"), L.LeakyReLU(0.2))
    heads = [L.Reshape([-1, 7])(L.Conv2D(14, 1)(h)) for h in (fine, coarse)]
    boxes, classes = ops.split(L.Concatenate(1)(heads), [4], -1)
    return keras.Model(x, [ops.sigmoid(boxes), ops.softmax(classes), ops.max(classes, -1)])


def text() -> keras.Model:
    """An embedding, and causal attention."""
    tokens = keras.Input([9], dtype="int32")
    h = L.Embedding(tflite_oracles.TOKENS, 16)(tokens)
    h = h + L.MultiHeadAttention(2, 4)(h, h, use_causal_mask=True)
    h = chain(h, L.LayerNormalization(), L.Dense(8, "relu"), L.GlobalAveragePooling1D())
    return keras.Model(tokens, L.Dense(3, "log_softmax")(h))


def fusion() -> keras.Model:
    """Inputs of different dims and outputs of different ranges."""
    motion, sound, level = keras.Input([12, 6]), keras.Input([8, 5, 1]), keras.Input([1])
    a = chain(motion, L.Normalization(mean=0.3, variance=2.0), L.Conv1D(5, 3), L.Permute([2, 1]))
    b = chain(sound, L.Conv2D(5, 3), L.AveragePooling2D(2, padding="same"), L.Reshape([-1, 5]))
    a, b = ops.mean(a, -1), ops.sum(b, 1)
    h = L.Concatenate()([L.Maximum()([a, b]), L.Subtract()([a, b]), L.Dot(1)([a, b]), level])
    return keras.Model([motion, sound, level], [L.Dense(3, "softmax")(h), L.Dense(1)(h)])


def anomaly() -> keras.Model:
    """An autoencoder that scores its own error, with weights enough to be stored as int8."""
    x = keras.Input([44])
    rebuilt = chain(x, L.Dense(24, "relu"), L.Dense(4), L.Dense(24, "relu"), L.Dense(44))
    error = ops.mean(ops.square(rebuilt - x), -1)
    return keras.Model(x, [ops.where(rebuilt > x, rebuilt, x), error, error > 1.5])


def unrolled_lstm() -> keras.Model:
    """The caller carries the state from one call to the next."""
    x, h, c = (keras.Input(dims, batch_size=1) for dims in ([3, 4], [5], [5]))
    y, *state = L.LSTM(5, unroll=True, return_state=True)(x, initial_state=[h, c])
    both_ways = L.Bidirectional(L.SimpleRNN(3, unroll=True, return_sequences=True))(x)
    return keras.Model([x, h, c], [L.Dense(2)(y), *state, both_ways])


def stateful_gru() -> keras.Model:
    """The model keeps its state in a variable."""
    x = keras.Input([2, 4], batch_size=1)
    return keras.Model(x, chain(x, L.GRU(5, stateful=True, unroll=True), L.Dense(2)))


def fused_lstm() -> tf_keras.Model:
    """Only Keras 2's LSTM becomes a single operator."""
    old = tf_keras.layers
    x = old.Input([6, 5], batch_size=1)
    h = old.Bidirectional(old.LSTM(4, return_sequences=True))(x)
    return tf_keras.Model(x, chain(h, old.LSTM(3), old.Dense(3, "softmax")))


# How each is converted. `float_ends` and `uint8_ends` are int8 inside.
MODELS = {
    vibration: "float int8",
    keywords: "float int8",
    squeeze_excite: "f16_weights int8",
    atrous_unet: "float int8",
    super_resolution: "float int8",
    detector: "float uint8_ends",
    text: "float int8",
    fusion: "float float_ends",
    anomaly: "int8_weights int8",
    unrolled_lstm: "int8",
    stateful_gru: "float",
    fused_lstm: "float int8",
}


def convert(model: keras.Model, form: str, rng: np.random.Generator) -> bytes:
    def sample() -> dict[str, np.ndarray]:
        """By name, since the converter may give the inputs another order."""
        return {
            x.name: tflite_oracles.draw(rng, [1, *x.shape[1:]], tf.as_dtype(x.dtype).as_numpy_dtype)
            for x in model.inputs
        }

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if form != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "f16_weights":
        converter.target_spec.supported_types = [tf.float16]
    if ends := {"int8": tf.int8, "uint8_ends": tf.uint8, "float_ends": tf.float32}.get(form):
        converter.representative_dataset = lambda: (sample() for _ in range(30))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = ends
    return converter.convert()


def main(out: str, seed: str = "0", *names: str) -> None:
    for build, forms in MODELS.items():
        if names and build.__name__ not in names:
            continue
        keras.utils.set_random_seed(int(seed))
        tf_keras.utils.set_random_seed(int(seed))
        rng, model = np.random.default_rng(int(seed)), build()
        # Biases start at zero, which would hide a fault in adding them.
        for weight in model.trainable_weights:
            weight.assign_add(rng.uniform(-0.2, 0.2, weight.shape).astype(np.float32))
        for form in forms.split():
            folder = Path(out, f"{build.__name__}_{form}")
            tflite_oracles.write_case(folder, convert(model, form, rng), rng)


if __name__ == "__main__":
    main(*sys.argv[1:])
