"""Builds a .tflite model of one operator, and runs it in TFLite Micro."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_micro.python.tflite_micro import runtime


@dataclass
class Value:
    """A tensor of a model. It has no scales if it is not quantised."""

    data: np.ndarray
    scales: list[float] = field(default_factory=list)
    zero: int = 0
    axis: int = 0
    is_state: bool = False

    def holding(self, data: np.ndarray) -> "Value":
        return Value(data, self.scales, self.zero, self.axis)

    def to_json(self) -> dict[str, Any]:
        is_bytes = self.data.dtype.itemsize == 1
        data = self.data.tobytes().hex() if is_bytes else self.data.ravel().tolist()
        entry = {"dtype": self.data.dtype.name, "dims": list(self.data.shape), "data": data}
        return entry | {"scales": self.scales, "zero": self.zero, "axis": self.axis}


def constant(numbers: Any) -> Value:
    return Value(np.array(numbers, np.int32))


def describe(value: Value, buffer: int) -> schema.TensorT:
    tensor = schema.TensorT()
    tensor.shape, tensor.buffer = list(value.data.shape), buffer
    tensor.type = getattr(schema.TensorType, value.data.dtype.name.upper())
    tensor.isVariable = value.is_state
    if value.scales:
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale = value.scales
        tensor.quantization.zeroPoint = [value.zero] * len(value.scales)
        tensor.quantization.quantizedDimension = value.axis
    return tensor


def run(
    code: str, inputs: Sequence[Value | None], output: Value, options: str = "", **fields: Any
) -> Value:
    """Gives `output` with the operator's result. All but one input are constants."""
    model, graph, operator = schema.ModelT(), schema.SubGraphT(), schema.OperatorT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    model.operatorCodes = [schema.OperatorCodeT()]
    number = getattr(schema.BuiltinOperator, code)
    model.operatorCodes[0].builtinCode = number
    model.operatorCodes[0].deprecatedBuiltinCode = min(number, 127)
    if options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
        operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)

    fed = inputs[2 if code == "TRANSPOSE_CONV" else 0]
    assert fed
    graph.tensors, graph.outputs, graph.operators = [describe(output, 0)], [0], [operator]
    operator.inputs, operator.outputs = [], [0]
    for value in inputs:
        operator.inputs.append(len(graph.tensors) if value else -1)
        if value is fed:
            graph.inputs = operator.inputs[-1:]
        if value and (value is fed or value.is_state):
            graph.tensors.append(describe(value, 0))
        elif value:
            graph.tensors.append(describe(value, len(model.buffers)))
            model.buffers.append(schema.BufferT(np.frombuffer(value.data.tobytes(), np.uint8)))

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = runtime.Interpreter.from_bytes(bytes(builder.Output()), arena_size=1 << 20)
    interpreter.set_input(np.ascontiguousarray(fed.data), 0)
    interpreter.invoke()
    return output.holding(interpreter.get_output(0).reshape(output.data.shape).copy())
