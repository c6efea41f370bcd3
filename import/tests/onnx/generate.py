"""Writes the cases of the ONNX tests, as gzipped lines of JSON.

Usage: generate.py operators FILE [COUNT [SEED]], for COUNT models of each family, run by ONNX Runtime;
       generate.py gradients FILE [SEED], for networks through both exporters, with PyTorch's gradients.
Needs torch, onnx, onnxscript and onnxruntime.
"""

import gzip
import io
import json
import sys
from collections.abc import Iterator
from typing import Any

import networks
import numpy as np
import operators
import torch
from onnx import ModelProto, helper, load_from_string, numpy_helper

Case = dict[str, Any]


def listed(array: np.ndarray) -> Case:
    """Floats get no more digits than f32 has."""
    values = [float(f"{float(x):.9g}") for x in array.ravel()]
    return dict(dtype=array.dtype.name, dims=array.shape, values=values)


def one_operator(node: operators.Node) -> tuple[ModelProto, dict[str, np.ndarray]]:
    names = ["" if x is None else f"x{i}" for i, x in enumerate(node.inputs)]
    given = [(name, x) for name, x in zip(names, node.inputs) if name]
    feed = {name: x.array.copy() for name, x in given if isinstance(x, operators.Fed)}
    outputs = [f"y{i}" for i in range(node.outputs)]
    domain, _, operator = node.operator.rpartition(".")
    graph = helper.make_graph(
        [helper.make_node(operator, names, outputs, domain=domain, **node.attributes)],
        "graph",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in given if name not in feed],
    )
    opsets = [helper.make_opsetid("", node.opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def operator_cases(count: int = 16, seed: int = 0) -> Iterator[Case]:
    import onnxruntime as ort  # After torch, which needs the newer C++ library.

    operators.rng = np.random.default_rng(seed)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    for family in operators.FAMILIES:
        for _ in range(count):
            model, feed = one_operator(node := family())
            content = model.SerializeToString()
            outputs = ort.InferenceSession(content, options).run(None, feed)
            yield dict(
                name=f"{node.operator}-{node.opset} {node.attributes}",
                model=content.hex(),
                inputs=[listed(x) for x in feed.values()],
                outputs=[listed(y) for y in outputs],
                slack=node.slack,
            )


def exported(network: torch.nn.Module, x: torch.Tensor, dynamo: bool) -> ModelProto:
    """Without folding, weights keep their names and their layout."""
    if dynamo:
        program = torch.onnx.export(network, (x,), dynamo=True, optimize=False, verbose=False)
        assert program
        model = program.model_proto
    else:
        file: Any = io.BytesIO()
        torch.onnx.export(network, (x,), file, dynamo=False, do_constant_folding=False)
        model = load_from_string(file.getvalue())
    # The exporter's notes name local folders.
    del model.graph.metadata_props[:], model.graph.value_info[:]
    for node in model.graph.node:
        del node.metadata_props[:]
    return model


def gradient_cases(seed: int = 0) -> Iterator[Case]:
    """The loss is the sum of the sines of the output."""
    for kind in networks.NETWORKS:
        torch.manual_seed(seed)
        network, x = kind().eval(), torch.randn(kind.dims, requires_grad=True)
        (y := network(x)).sin().sum().backward()
        gradients = {name: p.grad for name, p in network.named_parameters()} | {"": x.grad}
        for dynamo in (False, True):
            yield dict(
                name=f"{kind.__name__}, {'dynamo' if dynamo else 'traced'}",
                model=exported(network, x, dynamo).SerializeToString().hex(),
                inputs=[listed(x.detach().numpy())],
                outputs=[listed(y.detach().numpy())],
                gradients={name: listed(np.asarray(grad)) for name, grad in gradients.items()},
            )


if __name__ == "__main__":
    draw: Any = dict(operators=operator_cases, gradients=gradient_cases)[sys.argv[1]]
    lines = "".join(json.dumps(case) + "\n" for case in draw(*map(int, sys.argv[3:])))
    with open(sys.argv[2], "wb") as out:
        out.write(gzip.compress(lines.encode(), mtime=0))
