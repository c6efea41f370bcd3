"""Runs the training steps compiled by JAX for the bench, which starts this script for `--jax`.

Channels are last and weights have their outputs last, as XLA prefers.
"""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array as Tensor
from jax import lax
from peer import Array, Trial, serve

Layers = list[tuple[Tensor, Tensor]]


def convolve(x: Tensor, weight: Tensor, padding: int, dilation: int) -> Tensor:
    axes = x.ndim - 2
    places = "HW"[-axes:]
    return lax.conv_general_dilated(
        x,
        weight,
        window_strides=[1] * axes,
        padding=[(padding, padding)] * axes,
        rhs_dilation=[dilation] * axes,
        dimension_numbers=(f"N{places}C", f"{places}IO", f"N{places}C"),
        feature_group_count=x.shape[-1] // weight.shape[-2],
    )


def mlp(x: Tensor, layers: Layers) -> Tensor:
    for weight, bias in layers:
        x = jax.nn.relu(x @ weight + bias)
    return x


def tdnn(x: Tensor, layers: Layers) -> Tensor:
    for dilation, (weight, bias) in enumerate(layers, start=1):
        x = jax.nn.relu(convolve(x, weight, 0, dilation) + bias)
    return x.mean(1)


def cnn(x: Tensor, layers: Layers) -> Tensor:
    window = (1, 2, 2, 1)
    for weight, bias in layers:
        x = jax.nn.relu(convolve(x, weight, 1, 1) + bias)
        x = lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID")
    # The last layer's weights follow PyTorch's order of features.
    return jnp.moveaxis(x, -1, 1).reshape(len(x), -1)


def rnn(x: Tensor, layers: Layers) -> Tensor:
    (w, b), (u, c) = layers
    start = jnp.zeros((x.shape[1], len(u)))
    last: Tensor = lax.scan(lambda h, wx: (jnp.tanh(wx + h @ u + c), None), start, x @ w + b)[0]
    return last


NETWORKS = {"Mlp": mlp, "Tdnn": tdnn, "Cnn": cnn, "Rnn": rnn}


def prepare(work: str, inputs: list[Array], labels: list[int], rate: float) -> Trial:
    def loss(parameters: list[Tensor], x: Tensor, classes: Tensor) -> Tensor:
        *hidden, (weight, bias) = zip(parameters[::2], parameters[1::2], strict=True)
        logs = jax.nn.log_softmax(NETWORKS[work](x, hidden) @ weight + bias)
        return -jnp.take_along_axis(logs, classes[:, None], 1).mean()

    def step(parameters: list[Tensor], x: Tensor, classes: Tensor) -> list[Tensor]:
        value, gradients = jax.value_and_grad(loss)(parameters, x, classes)
        return [value, *(p - rate * g for p, g in zip(parameters, gradients, strict=True))]

    def order(rank: int) -> list[int]:
        """The axes of one of PyTorch's weights, in the order that they have here."""
        return [*range(2, rank), 1, 0] if rank > 1 else [0][:rank]

    compiled = jax.jit(step, donate_argnums=0)
    x = jnp.asarray(np.moveaxis(inputs[0], 1, -1) if work in ("Tdnn", "Cnn") else inputs[0])
    classes = jnp.asarray(labels)
    # The last loss, and then the parameters.
    state = [jnp.zeros(()), *(jnp.array(p.transpose(order(p.ndim))) for p in inputs[1:])]

    def run() -> None:
        state[:] = compiled(state[1:], x, classes)

    def results() -> list[Array]:
        run()
        return [np.array(each).transpose(np.argsort(order(each.ndim))) for each in state]

    return Trial(run, lambda: jax.block_until_ready(state), results)


if __name__ == "__main__":
    # XLA starts a thread for each core that the process may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
    jax.config.update("jax_platforms", sys.argv[2])
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    # Products on a GPU would otherwise round to TF32.
    jax.config.update("jax_default_matmul_precision", "float32" if sys.argv[2] == "cuda" else None)
    serve(prepare)
