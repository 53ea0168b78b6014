"""Small ONNX models, and onnxruntime's outputs for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def save_model(path, nodes, inputs, weights=None, outputs=("y",), opset=21):
    """``inputs`` and ``weights`` are arrays by name; the outputs are float."""
    graph = helper.make_graph(
        nodes,
        "model",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in inputs.items()
        ],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def run_onnxruntime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(str(path), options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs)))


def assert_close(outputs, expected):
    assert outputs.keys() == expected.keys()
    for name, array in expected.items():
        assert outputs[name].shape == array.shape
        np.testing.assert_allclose(outputs[name], array, rtol=0, atol=1e-4 * np.abs(array).max())
