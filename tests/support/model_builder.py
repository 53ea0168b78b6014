"""Small ONNX models, written node by node."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dspsim.config.loading import load_scenario
from dspsim.frontend import loading
from dspsim.passes.lookup import list_source_nodes
from dspsim.passes.pipeline import lower_model


class ModelBuilder:
    """``builder.Conv(x, weights, pads=...)`` adds a node; arrays become constants."""

    def __init__(self, directory, shape=(1, 4, 8, 8), opset=21, dtype=np.float32):
        self.path, self.opset = directory / "model.onnx", opset
        self.random = np.random.default_rng(0)
        self.nodes, self.constants, self.inputs = [], [], {}
        self.x = self.add_input("x", shape, dtype)

    def add_input(self, name, shape, dtype=np.float32):
        if dtype == np.float32:
            self.inputs[name] = self.draw_normal(*shape, deviation=1)
        else:
            limits = np.iinfo(dtype)
            self.inputs[name] = self.random.integers(limits.min, limits.max + 1, shape, dtype)
        return name

    def draw_normal(self, *shape, deviation=0.3):
        return self.random.normal(0, deviation, shape).astype(np.float32)

    def add_constant(self, values):
        values = np.float32(values) if type(values) is float else values
        self.constants.append(numpy_helper.from_array(np.array(values), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, op):
        def add_node(*inputs, name=None, **attrs):
            name = name or f"{op.lower()}{len(self.nodes)}"
            names = [
                operand if isinstance(operand, str) else self.add_constant(operand)
                for operand in inputs
            ]
            self.nodes.append(helper.make_node(op, names, [name], name, **attrs))
            return name

        return add_node

    def add_conv(self, x, inputs=4, outputs=4, **attrs):
        weights, bias = self.draw_normal(outputs, inputs, 3, 3), self.draw_normal(outputs)
        return self.Conv(x, weights, bias, **{"pads": [1] * 4, **attrs})

    def add_batch_norm(self, x, channels=4):
        gain, offset, mean, deviation = self.draw_normal(4, channels)
        return self.BatchNormalization(x, gain + 1, offset, mean, deviation**2 + 0.5, epsilon=0.01)

    def save_model(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in self.inputs.items()
        ]
        output_infos = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "model", inputs, output_infos, self.constants)
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        onnx.save(onnx.shape_inference.infer_shapes(model), self.path)
        return self.path


def load_graph(source, **overrides):
    settings = load_scenario(source, overrides).runs[0]
    return loading.load_network(settings.network, settings.seed), settings


def lower_model_file(source, **overrides):
    return lower_model(*load_graph(source, **overrides))


def list_fused_nodes(lowered_model):
    """Each node's operator, joined with those of its epilogue."""
    return [
        "+".join(part.op for part in list_source_nodes(node)) for node in lowered_model.graph.nodes
    ]
