"""Makes a case of a .tflite file. TFLite Micro judges it, or LiteRT if that refuses the model."""

from collections.abc import Sequence
from pathlib import Path

import case
import numpy as np

# Inputs of i32 are indexes below this.
TOKENS = 70


def draw(rng: np.random.Generator, dims: Sequence[int], dtype: type, zero: int = 0) -> np.ndarray:
    """Noise around the zero point, with an offset so that pooling does not average it away."""
    if dtype == np.int32:
        return rng.integers(0, TOKENS, dims, dtype)
    values = rng.normal(rng.normal(0, 0.5), rng.choice([0.5, 1, 2]), dims)
    if dtype == np.float32:
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    return (zero + 25 * values).round().clip(limits.min, limits.max).astype(dtype)


def micro(content: bytes, rng: np.random.Generator) -> case.Sample:
    from ai_edge_litert import schema_py_generated as schema
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    graph = schema.ModelT.InitFromPackedBuf(content, 0).subgraphs[0]
    runtime, inputs = Interpreter.from_bytes(content, arena_size=16 << 20), []
    for i in range(len(graph.inputs)):
        facts = runtime.get_input_details(i)
        zeros = facts["quantization_parameters"]["zero_points"]
        inputs.append(draw(rng, facts["shape"], facts["dtype"], zeros[0] if len(zeros) else 0))
        runtime.set_input(inputs[-1], i)
    runtime.invoke()
    return inputs, [runtime.get_output(i).copy() for i in range(len(graph.outputs))]


def litert(content: bytes, rng: np.random.Generator) -> case.Sample:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF
    runtime = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    runtime.allocate_tensors()
    inputs = []
    for facts in runtime.get_input_details():
        inputs.append(draw(rng, facts["shape"], facts["dtype"], facts["quantization"][1]))
        runtime.set_tensor(facts["index"], inputs[-1])
    runtime.invoke()
    return inputs, [runtime.get_tensor(facts["index"]) for facts in runtime.get_output_details()]


def with_float_weights(content: bytes) -> bytes:
    """Dequantises a float model's int8 weights, since LiteRT would round the activations too."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(content, 0)
    tensors, types = model.subgraphs[0].tensors, schema.TensorType
    levels = [t for t in tensors if t.type == types.INT8]
    if any(model.buffers[t.buffer].data is None for t in levels):
        return content
    for tensor in levels:
        buffer, shape = model.buffers[tensor.buffer], [1] * len(tensor.shape)
        shape[tensor.quantization.quantizedDimension] = -1
        scales = tensor.quantization.scale.reshape(shape)
        buffer.data = (buffer.data.view("i1").reshape(tensor.shape) * scales).ravel().view("u1")
        tensor.type, tensor.quantization = types.FLOAT32, None
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def write_case(folder: Path, content: bytes, rng: np.random.Generator, samples: int = 2) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.tflite").write_bytes(content)
    content = with_float_weights(content)
    try:
        oracle, levels, runs = "TFLite Micro", 0, [micro(content, rng) for _ in range(samples)]
    except RuntimeError:
        # LiteRT rounds otherwise, so integers get some room.
        oracle, levels, runs = "LiteRT", 2, [litert(content, rng) for _ in range(samples)]
    case.write(folder, "model.tflite", oracle, runs, 1e-4, levels)
