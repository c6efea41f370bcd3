"""Builds a .tflite model of one operator, and runs it in TFLite Micro or in LiteRT."""

from dataclasses import dataclass, field, replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime


@dataclass
class Value:
    """A tensor. It has no scales if it is not quantised."""

    data: np.ndarray
    scales: list[float] = field(default_factory=list)
    zero: int = 0
    axis: int = 0
    # "input", "constant" or "state".
    role: str = "input"

    def holding(self, data: Any) -> "Value":
        return replace(self, data=np.array(data, self.data.dtype))

    def constant(self) -> "Value":
        return replace(self, role="constant")


@dataclass
class Operator:
    """The outputs need not have the right dims, which LiteRT works out."""

    code: str
    inputs: list[Value | None]
    outputs: list[Value]
    options: str = ""
    fields: dict[str, Any] = field(default_factory=dict)
    # Whether TFLite Micro may judge it. It ignores some options without a word.
    suits_micro: bool = True
    # More than one shows that state is kept.
    calls: int = 1

    def fed(self) -> list[np.ndarray]:
        return [it.data for it in self.inputs if it and it.role == "input"]


def describe(value: Value, buffer: int) -> schema.TensorT:
    tensor = schema.TensorT()
    tensor.shape, tensor.buffer = list(value.data.shape), buffer
    tensor.type = getattr(schema.TensorType, value.data.dtype.name.upper())
    tensor.isVariable = value.role == "state"
    if value.scales:
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale = value.scales
        tensor.quantization.zeroPoint = [value.zero] * len(value.scales)
        tensor.quantization.quantizedDimension = value.axis
    return tensor


def write(it: Operator) -> bytes:
    model, graph, operator = schema.ModelT(), schema.SubGraphT(), schema.OperatorT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    number = getattr(schema.BuiltinOperator, it.code)
    # LiteRT has no first version of this one.
    version = 2 if it.code == "BROADCAST_TO" else 1
    model.operatorCodes = [schema.OperatorCodeT(min(number, 127), None, version, number)]
    if it.options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{it.options}Options")
        operator.builtinOptions = getattr(schema, f"{it.options}OptionsT")(**it.fields)
    graph.tensors, graph.operators = [describe(value, 0) for value in it.outputs], [operator]
    operator.outputs = graph.outputs = list(range(len(it.outputs)))
    operator.inputs, graph.inputs = [], []
    for value in it.inputs:
        operator.inputs.append(len(graph.tensors) if value else -1)
        if value and value.role == "constant":
            graph.tensors.append(describe(value, len(model.buffers)))
            model.buffers.append(schema.BufferT(np.frombuffer(value.data.tobytes(), np.uint8)))
        elif value:
            graph.inputs += operator.inputs[-1:] if value.role == "input" else []
            graph.tensors.append(describe(value, 0))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def litert(it: Operator) -> list[np.ndarray]:
    kernels = OpResolverType.BUILTIN_REF
    model = Interpreter(model_content=write(it), experimental_op_resolver_type=kernels)
    model.allocate_tensors()
    for _ in range(it.calls):
        for facts, data in zip(model.get_input_details(), it.fed()):
            model.set_tensor(facts["index"], data)
        model.invoke()
    return [model.get_tensor(facts["index"]) for facts in model.get_output_details()]


def micro(it: Operator) -> list[np.ndarray]:
    model = runtime.Interpreter.from_bytes(write(it), arena_size=1 << 20)
    for _ in range(it.calls):
        for place, data in enumerate(it.fed()):
            model.set_input(data.copy(), place)
        model.invoke()
    return [model.get_output(at).reshape(y.data.shape).copy() for at, y in enumerate(it.outputs)]
