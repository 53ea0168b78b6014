"""The child process of ``litert.py``: read a pickled request, and write LiteRT's outputs."""

import copy
import pickle
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def _load_model(path: Path) -> Any:
    content = path.read_bytes()
    model = schema.ModelT.InitFromPackedBuf(content)
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    model.signatureDefs = model.metadata = None
    return model


def _dequantize_constant(model: Any, tensor: Any) -> None:
    dtype = np.int8 if tensor.type == schema.TensorType.INT8 else np.uint8
    values = model.buffers[tensor.buffer].data.view(dtype).reshape(tensor.shape)
    quantization, shape = tensor.quantization, [1] * values.ndim
    shape[quantization.quantizedDimension if len(quantization.scale) > 1 else 0] = -1
    reals = (values - quantization.zeroPoint.reshape(shape)) * quantization.scale.reshape(shape)
    buffer = schema.BufferT()
    buffer.data = reals.astype(np.float32).ravel().view(np.uint8)
    tensor.type = schema.TensorType.FLOAT32
    tensor.quantization = None
    tensor.buffer = len(model.buffers)
    model.buffers.append(buffer)


def run_model(
    path: Path,
    operators: Sequence[int],
    inputs: Mapping[int, Any],
    overrides: Mapping[int, Any],
    outputs: Sequence[int],
    hybrid_weights: Sequence[int],
) -> dict[int, Any]:
    model, feeds, replacements = _load_model(path), dict(inputs), {}
    subgraph = model.subgraphs[0]
    for index in hybrid_weights:
        _dequantize_constant(model, subgraph.tensors[index])
    for index, values in overrides.items():
        replacements[index] = len(subgraph.tensors)
        feeds[len(subgraph.tensors)] = values
        subgraph.tensors.append(copy.copy(subgraph.tensors[index]))
    for index, values in feeds.items():
        subgraph.tensors[index].shape, subgraph.tensors[index].shapeSignature = values.shape, None
    subgraph.operators = [subgraph.operators[index] for index in operators]
    for operator in subgraph.operators:
        operator.inputs = [replacements.get(index, index) for index in operator.inputs]
    subgraph.inputs, subgraph.outputs = list(feeds), outputs
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = Interpreter(
        model_content=bytes(builder.Output()),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    for index, values in feeds.items():
        interpreter.set_tensor(index, np.array(values, order="C"))
    interpreter.invoke()
    return {index: np.asarray(interpreter.get_tensor(index)) for index in outputs}


if __name__ == "__main__":
    pickle.dump(run_model(**pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
