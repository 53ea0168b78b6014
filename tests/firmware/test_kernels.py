"""Each reference kernel and scalar operation, in one model for each precision."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import dspsim
from tests.support.firmware import (
    SANITIZER_FLAGS,
    assert_check_passes,
    assert_matches_interpreter,
    draw_inputs,
    run_network,
)
from tests.support.onnx_models import run_onnxruntime, save_model

TINY_CHIP = {"platform.cores": 2, "platform.local.size": "2 KiB", "platform.local.reserve": 0}
RNG = np.random.default_rng(0)
INPUTS = {
    "x": RNG.standard_normal((1, 6, 9, 11), np.float32),
    "grid": RNG.uniform(-1.3, 1.3, (1, 4, 5, 2)).astype(np.float32),
    "row": RNG.standard_normal((2, 700), np.float32),
}
CONSTANTS = {
    "kernel": RNG.standard_normal((6, 2, 3, 3), np.float32),
    "scales": np.float32([1, 1, 1.7, 0.6]),
    "k": np.int64([5]),
    "axis": np.int64([1]),
    "three": np.float32(3),
    "seven": np.int32(-7),
}


def save_branches(path, branches):
    """Save a model with an output for each (operator, inputs, attributes) without a consumer."""
    nodes = [
        make_node(op, inputs.split(","), name.split(","), name, **attributes)
        for name, (op, inputs, attributes) in branches.items()
    ]
    consumed = {name for node in nodes for name in node.input}
    outputs = [name for node in nodes for name in node.output if name not in consumed]
    inputs, constants = (
        {name: array for name, array in arrays.items() if name in consumed}
        for arrays in (INPUTS, CONSTANTS)
    )
    model = onnx.load(save_model(path, nodes, inputs, constants, outputs))
    for output in model.graph.output:
        output.ClearField("type")
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path, inputs


KERNEL_BRANCHES = {
    "transposed": ("ConvTranspose", "x,kernel", {"strides": [2, 2]}),
    "dilated": ("Conv", "x,kernel", {"dilations": [8, 8], "pads": [8] * 4, "group": 3}),
    "normalized": ("LRN", "x", {"size": 3, "alpha": 0.5}),
    "resized": ("Resize", "x,,scales", {"mode": "cubic"}),
    "sampled": ("GridSample", "x,grid", {"mode": "cubic", "padding_mode": "reflection"}),
    "swish": ("HardSwish", "x", {}),
    "instance": ("MeanVarianceNormalization", "x", {}),
    "probabilities": ("Softmax", "row", {}),
    "length": ("ReduceL2", "row,axis", {}),
    "values,indices": ("TopK", "row,k", {}),
    "last": ("ArgMax", "row", {"axis": 1, "select_last_index": 1}),
    "gathered": ("GatherElements", "row,last", {"axis": 1}),
}


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_kernels_match_interpreter(tmp_path, dtype):
    path, inputs = save_branches(tmp_path / "model.onnx", KERNEL_BRANCHES)
    result = dspsim.export(path, tmp_path / "out", TINY_CHIP | {"dtype": dtype}, inputs)
    kinds = ("contraction", "lrn", "resample", "grid_sample", "reduce", "top_k", "gather")
    assert {f"kernel_{kind}.c" for kind in kinds} <= set(result.file_names)
    tolerances = np.fromfile(result.directory / "golden_tolerance.bin", np.float32)
    assert tolerances.any() == (dtype == "float32")
    assert_check_passes(result.directory, SANITIZER_FLAGS if dtype == "int8" else "-O2")
    assert_matches_interpreter(result)


def test_scalar_operations_match_onnxruntime(tmp_path):
    unary_operators = ("Erf", "Tanh", "Sin", "Sign", "Round", "Floor", "Neg", "Softplus", "Elu")
    branches = {op: (op, "x", {}) for op in unary_operators} | {
        "scaled": ("Mul", "x,three", {}),
        "cubed": ("Pow", "scaled,three", {}),
        "integer": ("Cast", "cubed", {"to": onnx.TensorProto.INT32}),
        "quotient": ("Div", "integer,seven", {}),
        "remainder": ("Mod", "integer,seven", {}),
        "modulus": ("Mod", "cubed,three", {"fmod": 1}),
        "is_less": ("Less", "x,scaled", {}),
        "is_equal": ("Equal", "integer,seven", {}),
        "is_either": ("Xor", "is_less,is_equal", {}),
        "selected": ("Where", "is_less,x,scaled", {}),
    }
    path, inputs = save_branches(tmp_path / "model.onnx", branches)
    result = dspsim.export(path, tmp_path / "out", {"platform.cores": 1}, inputs, check=False)
    assert_check_passes(result.directory)
    inputs = draw_inputs(result, 1)
    actual = run_network(result, inputs)
    for name, expected in run_onnxruntime(path, inputs).items():
        assert actual[name].dtype == expected.dtype
        np.testing.assert_allclose(actual[name], expected, 1e-5, 1e-4, err_msg=name)


def test_inputs_and_outputs_keep_the_declared_float_types(tmp_path):
    types = {"half": onnx.TensorProto.FLOAT16, "brain": onnx.TensorProto.BFLOAT16}
    dtypes = {name: onnx.helper.tensor_dtype_to_np_dtype(each) for name, each in types.items()}
    inputs = {name: np.arange(2**16, dtype=np.uint16).view(dtype) for name, dtype in dtypes.items()}
    inputs["double"] = RNG.standard_normal(2**16) * 2.0 ** RNG.integers(-28, 18, 2**16)
    nodes = [make_node("Cast", ["double"], ["single"], to=onnx.TensorProto.FLOAT)]
    for name, element_type in types.items():
        nodes.append(make_node("Cast", [name], [f"from_{name}"], to=onnx.TensorProto.FLOAT))
        nodes.append(make_node("Cast", ["single"], [f"to_{name}"], to=element_type))
    names = [node.output[0] for node in nodes[1:]]
    model = onnx.load(path := save_model(tmp_path / "model.onnx", nodes, inputs, outputs=names))
    for output, element_type in zip(model.graph.output[1::2], types.values()):
        output.type.tensor_type.elem_type = element_type
    onnx.save(model, path)
    result = dspsim.export(path, tmp_path / "out", {"platform.cores": 1}, check=False)
    assert_check_passes(result.directory)
    actual = run_network(result, inputs)
    with np.errstate(all="ignore"):
        for name, dtype in dtypes.items():
            np.testing.assert_array_equal(actual[f"from_{name}"], inputs[name].astype(np.float32))
            rounded = inputs["double"].astype(np.float32).astype(dtype)
            assert actual[f"to_{name}"].tobytes() == rounded.tobytes()
