"""Makes cases of the operator tests in the `onnx` package. They are ONNX's, so commit none.

Usage: from_onnx.py OUT_DIR. Needs onnx 1.17, which has 1,288 of them. Those with an input or an
output of a type that .npy files and tensors do not share get no case.
"""

import shutil
import sys
from pathlib import Path

import case
import numpy as np
import onnx
from onnx.numpy_helper import to_array

TYPES = "FLOAT DOUBLE FLOAT16 INT8 INT16 INT32 INT64 UINT8 BOOL".split()


def arrays(test: Path, kind: str, count: int) -> list[np.ndarray]:
    paths = (test / "test_data_set_0" / f"{kind}_{i}.pb" for i in range(count))
    return [to_array(onnx.load_tensor(path)) for path in paths]


def main(out: str) -> None:
    for test in Path(onnx.__file__).with_name("backend").glob("test/data/node/*"):
        graph = onnx.load(test / "model.onnx").graph
        types = [value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]]
        if all(onnx.TensorProto.DataType.Name(kind) in TYPES for kind in types):
            inputs = arrays(test, "input", len(graph.input))
            outputs = arrays(test, "output", len(graph.output))
            case.write(Path(out, test.name), "model.onnx", "ONNX", [(inputs, outputs)], 1e-3)
            shutil.copy(test / "model.onnx", Path(out, test.name))


if __name__ == "__main__":
    main(*sys.argv[1:])
