"""Run host nodes in the reference runtime."""

from collections.abc import Mapping

import numpy as np

from dspsim.errors import InputError
from dspsim.ir.graph import Array, HostSubgraph, Postprocessing
from dspsim.ir.kernel_spec import HostParameters
from dspsim.ir.loop_nest import KernelArguments


def _run_subgraph(subgraph: HostSubgraph, values: Mapping[str, Array]) -> dict[str, Array]:
    # Programs without host nodes need not import onnx.
    from dspsim.kernels.onnx_runtime import OnnxRuntimeError, run_onnx_model

    feeds = {name: np.asarray(values[name], order="C") for name in subgraph.inputs}
    try:
        return run_onnx_model(subgraph.load_model(), feeds, thread_count=1)
    except OnnxRuntimeError as error:
        raise InputError(
            f"the host cannot compute '{subgraph.outputs[0]}': {error}; correct the input, "
            "or use --timing-only"
        ) from None


def run_host_kernel(parameters: HostParameters, tile: KernelArguments) -> Array:
    subgraph, operands, values = parameters.subgraph, iter(tile.inputs), {}
    for name, tensor in zip(subgraph.inputs, parameters.inputs):
        stored = tensor.load() if tensor.load else next(operands).reshape(tensor.shape)
        values[name] = tensor.quant.dequantize(stored) if tensor.quant else stored
    (output,) = _run_subgraph(subgraph, values).values()
    if output.shape != parameters.output_shape:
        raise InputError(
            f"host node '{subgraph.node_names[-1]}' has an output of shape {output.shape} for "
            f"this input; the nodes that follow it were compiled for {parameters.output_shape}"
        )
    return output.reshape(tile.output.shape)


def run_postprocessing(
    postprocessing: Postprocessing, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> dict[str, Array]:
    """Return the model's outputs, given the program's ``inputs`` and ``outputs``."""
    values = {**outputs, **_run_subgraph(postprocessing.subgraph, {**outputs, **inputs})}
    # NumPy can store an array of objects only as a pickle.
    arrays = {name: np.asarray(values[name]) for name in postprocessing.model_outputs}
    return {name: a.astype(str) if a.dtype == object else a for name, a in arrays.items()}
