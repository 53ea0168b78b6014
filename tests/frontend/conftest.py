import numpy as np
import onnx
import pytest
from onnx import numpy_helper


@pytest.fixture
def save_model(tmp_path):
    """Save a model given as ONNX text or as a ModelProto. Keyword arguments are initializers."""

    def write_model(model, opset=13, path="net.onnx", **initializers):
        if isinstance(model, str):
            header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
            model = onnx.parser.parse_model(f"{header} net {model}")
        model.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(values), name)
            for name, values in initializers.items()
        )
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(model.SerializeToString())
        return tmp_path / path

    return write_model
