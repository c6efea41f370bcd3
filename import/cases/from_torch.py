"""Exports PyTorch models with both exporters, and has ONNX Runtime quantise and run them.

Usage: from_torch.py OUT_DIR [SEED [NAME...]]. Needs torch, onnx, onnxscript and onnxruntime.
"""

import sys
import tempfile
from pathlib import Path

import case
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Example(nn.Module):
    # How it is written: by the tracing exporter, by the newer one, or by ONNX Runtime's quantiser.
    forms = "traced dynamo"
    # For each input, the axes that stay symbolic.
    symbolic: tuple[dict[int, str], ...] = ({0: "batch"},)

    def draw(self, batch: int, length: int) -> tuple[Tensor, ...]:
        raise NotImplementedError


class Residual(Example):
    """A classifier of images, whose last layer the manual replaces."""

    forms = "traced dynamo qdq qoperator"

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1), nn.BatchNorm2d(6), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(6, 6, 3, 1, 2, 2, 6), nn.ReLU6(), nn.Conv2d(6, 6, 1))
        self.head = nn.Linear(6, 4)

    def draw(self, batch: int, length: int) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 3, 10, 10),)

    def forward(self, x: Tensor) -> Tensor:
        h = F.max_pool2d(self.stem(x), 2, ceil_mode=True)
        return self.head(F.adaptive_avg_pool2d(F.relu(h + self.block(h)), 1).flatten(1))


class Pyramid(Example):
    """Takes images of any width."""

    symbolic = ({0: "batch", 3: "width"},)

    def __init__(self) -> None:
        super().__init__()
        conv = nn.Conv2d(2, 8, 3, padding=1, padding_mode="reflect")
        self.down = nn.Sequential(conv, nn.InstanceNorm2d(8, affine=True), nn.SiLU())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.up = nn.Sequential(nn.AvgPool2d(3, 2, 1), nn.PixelShuffle(2), nn.Mish())

    def draw(self, batch: int, length: int) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 2, 5, length),)

    def forward(self, x: Tensor) -> Tensor:
        h = self.down(x)
        return x + F.interpolate(self.up(h * self.gate(h)), x.shape[2:], mode="bilinear")


class Denoiser(Example):
    """A gated causal convolution and a GRU, whose state the caller carries."""

    forms = "traced dynamic_int8"
    symbolic = ({0: "batch", 2: "time"}, {1: "batch"})

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.gru = nn.Conv1d(4, 12, 3, dilation=2), nn.GRU(6, 5, 2, batch_first=True)
        self.mask = nn.Linear(5, 4)

    def draw(self, batch: int, length: int) -> tuple[Tensor, ...]:
        return torch.randn(batch, 4, length), torch.randn(2, batch, 5)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        h, state = self.gru(F.glu(self.conv(F.pad(x, (4, 0))), 1).transpose(1, 2), state)
        return x * self.mask(h).sigmoid().transpose(1, 2), state


class Tagger(Example):
    forms = "traced"
    symbolic = ({0: "batch", 1: "time"},)

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 6), nn.Linear(10, 3)
        self.lstm = nn.LSTM(6, 5, batch_first=True, bidirectional=True)

    def draw(self, batch: int, length: int) -> tuple[Tensor, ...]:
        return (torch.randint(20, (batch, length)),)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.head(self.lstm(self.embed(tokens))[0])
        return scores[:, -1].softmax(-1), scores.argmax(-1)


class Decoder(Example):
    """One block of a language model, with a mask of booleans and tied weights."""

    forms = "traced dynamo dynamic_int8"
    symbolic = ({0: "batch", 1: "time"}, {0: "batch", 1: "time"})

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.place = nn.Embedding(20, 8), nn.Embedding(16, 8)
        self.norm, self.qkv = nn.LayerNorm(8), nn.Linear(8, 24)
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU("tanh"), nn.Linear(16, 8))

    def draw(self, batch: int, length: int) -> tuple[Tensor, ...]:
        lengths = torch.randint(1, length, (batch, 1))
        return torch.randint(20, (batch, length)), torch.arange(length) < lengths

    def forward(self, tokens: Tensor, present: Tensor) -> Tensor:
        batch, time = tokens.shape
        h = self.embed(tokens) + self.place(torch.arange(time))
        q, k, v = self.qkv(self.norm(h)).view(batch, time, 3, 2, 4).permute(2, 0, 3, 1, 4)
        mask = torch.ones(time, time).tril().bool() & present[:, None, None]
        h = h + F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
        h = h + self.mlp(h * h.square().mean(-1, keepdim=True).add(1e-6).rsqrt())
        return h @ self.embed.weight.T


MODELS = [Residual, Pyramid, Denoiser, Tagger, Decoder]


def export(model: Example, path: Path, dynamo: bool) -> None:
    import onnx

    inputs = model.draw(2, 7)
    names = [f"input_{i}" for i in range(len(inputs))]
    if dynamo:
        options = dict(dynamic_shapes=model.symbolic, external_data=False, verbose=False)
    else:
        options = dict(dynamic_axes=dict(zip(names, model.symbolic)), opset_version=17)
    torch.onnx.export(model, inputs, path, input_names=names, dynamo=dynamo, **options)
    # The exporter's stack traces name local folders.
    file = onnx.load(path)
    for node in file.graph.node:
        del node.metadata_props[:]
    onnx.save(file, path)


def feed(model: Example, batch: int, length: int) -> dict[str, np.ndarray]:
    return {f"input_{i}": x.numpy() for i, x in enumerate(model.draw(batch, length))}


def quantize(model: Example, path: Path, form: str) -> None:
    from onnxruntime import quantization as Q

    class Calibration(Q.CalibrationDataReader):
        feeds = (feed(model, 2, 7) for _ in range(8))

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    with tempfile.TemporaryDirectory() as folder:
        export(model, floats := Path(folder, "model.onnx"), dynamo=False)
        if form == "dynamic_int8":
            Q.quantize_dynamic(floats, path, weight_type=Q.QuantType.QUInt8)
        else:
            style = Q.QuantFormat.QDQ if form == "qdq" else Q.QuantFormat.QOperator
            Q.quantize_static(floats, path, Calibration(), style, per_channel=True)


def write_case(model: Example, form: str, folder: Path) -> None:
    import onnxruntime as ort  # After torch, which needs the newer C++ library.

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    if form in ("traced", "dynamo"):
        export(model, path, dynamo=form == "dynamo")
    else:
        quantize(model, path, form)
    # Its fused integer kernels round otherwise than the operators that they replace.
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    runtime = ort.InferenceSession(path, options)
    feeds = [feed(model, 1, 10), feed(model, 3, 5)]
    samples = [(list(inputs.values()), runtime.run(None, inputs)) for inputs in feeds]
    case.write(folder, path.name, "ONNX Runtime", samples, 1e-4)


def main(out: str, seed: str = "0", *names: str) -> None:
    for kind in MODELS:
        if names and kind.__name__.lower() not in names:
            continue
        torch.manual_seed(int(seed))
        model = kind().eval()
        for p in model.parameters():
            p.data += 0.1 * torch.randn_like(p)
        for form in kind.forms.split():
            write_case(model, form, Path(out, f"{kind.__name__.lower()}_{form}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
