"""Compares `demitasse run` with ONNX Runtime on published models, which it downloads.

Usage: pretrained.py COMMAND..., as in `pretrained.py target/release/demitasse run`.
Needs torch, onnxscript, onnxruntime, huggingface_hub, safetensors and tokenizers.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn

MINILM, RESNET = "Xenova/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
SENTENCES = ["The pump hums louder every morning.", "Is the valve open?"]


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    """With the names of timm's weights."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(64, width // 2), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


def run_both(command: list[str], model: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """The first output: ours, and ONNX Runtime's."""
    import onnxruntime  # After torch, which needs the newer C++ library.

    runtime = onnxruntime.InferenceSession(model)
    theirs = runtime.run(None, {port.name: x for port, x in zip(runtime.get_inputs(), inputs)})[0]
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/input_{i}.npy" for i in range(len(inputs))]
        for path, x in zip(paths, inputs):
            np.save(path, x)
        subprocess.run([*command, model, *paths, "--out", folder], check=True, stdout=sys.stderr)
        return [np.load(f"{folder}/output_0.npy"), theirs]


def is_close(name: str, ours: np.ndarray, theirs: np.ndarray) -> bool:
    distance = abs(ours - theirs).max()
    print(f"{name}: differs by at most {distance:.1e}")
    return ours.shape == theirs.shape and distance <= 1e-4


def check_minilm(command: list[str]) -> list[bool]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = [(it.ids, it.attention_mask, it.type_ids) for it in tokenizer.encode_batch(SENTENCES)]
    inputs = [np.array(column, np.int64) for column in zip(*rows)]
    floats, levels = (
        run_both(command, hf_hub_download(MINILM, f"onnx/{name}.onnx"), inputs)
        for name in ("model", "model_quantized")
    )
    ours, theirs = (torch.from_numpy((it * inputs[1][..., None]).sum(1)) for it in levels)
    cosine = F.cosine_similarity(ours, theirs).min().item()
    print(f"MiniLM, quantised: the mean embeddings have a cosine of at least {cosine:.5f}")
    return [cosine >= 0.99, is_close("MiniLM", *floats)]


def check_resnet(command: list[str], dynamo: bool) -> bool:
    torch.manual_seed(0)
    model, image = ResNet18().eval(), torch.randn(1, 3, 224, 224)
    model.load_state_dict(load_file(hf_hub_download(RESNET, "model.safetensors")))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "resnet18.onnx")
        torch.onnx.export(model, (image,), path, dynamo=dynamo, verbose=False)
        name = f"ResNet-18, {'dynamo' if dynamo else 'traced'}"
        return is_close(name, *run_both(command, str(path), [image.numpy()]))


if __name__ == "__main__":
    run = sys.argv[1:]
    sys.exit(not all([*check_minilm(run), check_resnet(run, False), check_resnet(run, True)]))
