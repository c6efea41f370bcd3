"""Fills a folder with published models and their inputs, for the bench's `--models`.

Needs torch, onnxscript, huggingface_hub, safetensors and tokenizers.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

sys.path.append(str(Path(__file__).parent.parent / "import/cases"))
from pretrained import MINILM, RESNET, ResNet18

# The dims of each one's int8 input.
MLPERF_TINY = {
    "kws_ref_model": (1, 49, 10, 1),
    "pretrainedResnet_quant": (1, 32, 32, 3),
    "vww_96_int8": (1, 96, 96, 3),
}


def save_inputs(model: Path, inputs: list[np.ndarray]) -> None:
    for place, x in enumerate(inputs):
        np.save(model.with_suffix(f".input_{place}.npy"), x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--mlperf-tiny", type=Path, metavar="DIR", help=f"holds {', '.join(MLPERF_TINY)} as .tflite"
    )
    arguments = parser.parse_args()
    folder, rng = arguments.folder, np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)

    tokens = rng.integers(1000, 30000, (8, 37), np.int64)
    for name, file in [("minilm", "model"), ("minilm_quantized", "model_quantized")]:
        path = folder / f"{name}.onnx"
        shutil.copyfile(hf_hub_download(MINILM, f"onnx/{file}.onnx"), path)
        save_inputs(path, [tokens, np.ones_like(tokens), np.zeros_like(tokens)])

    resnet, image = ResNet18().eval(), rng.standard_normal((1, 3, 224, 224), np.float32)
    resnet.load_state_dict(load_file(hf_hub_download(RESNET, "model.safetensors")))
    path = folder / "resnet18.onnx"
    torch.onnx.export(resnet, (torch.from_numpy(image),), path, external_data=False, verbose=False)
    save_inputs(path, [image])

    if arguments.mlperf_tiny:
        for name, dims in MLPERF_TINY.items():
            path = folder / f"{name}.tflite"
            shutil.copyfile(arguments.mlperf_tiny / path.name, path)
            save_inputs(path, [rng.integers(-128, 128, dims, np.int8)])


if __name__ == "__main__":
    main()
