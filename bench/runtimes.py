"""Runs one model in ONNX Runtime or LiteRT for the bench, which starts this script for each.

The arguments are the threads, the model and its inputs. All else is at the runtime's defaults.
"""

import sys

import numpy as np
from peer import Array, Trial, answer, requests


def onnx_runtime(model: str, inputs: list[np.ndarray], threads: int) -> Trial:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feed = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}

    def run() -> list[np.ndarray]:
        return session.run(None, feed)

    return Trial(run, lambda: None, lambda: [y.astype(np.float32) for y in run()])


def litert(model: str, inputs: list[np.ndarray], threads: int) -> Trial:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model, num_threads=threads)
    ports = [port["index"] for port in interpreter.get_input_details()]
    for port, x in zip(ports, inputs, strict=True):
        interpreter.resize_tensor_input(port, x.shape)
    interpreter.allocate_tensors()
    # Once only, since Python's copies would count against a model of some microseconds.
    for port, x in zip(ports, inputs, strict=True):
        interpreter.set_tensor(port, x)

    def results() -> list[Array]:
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        return [interpreter.get_tensor(port["index"]).astype(np.float32) for port in outputs]

    return Trial(interpreter.invoke, lambda: None, results)


if __name__ == "__main__":
    threads, model, *paths = sys.argv[1:]
    runtime = litert if model.endswith(".tflite") else onnx_runtime
    trial = runtime(model, [np.load(path) for path in paths], int(threads))
    for request in requests():
        answer(request, trial)
