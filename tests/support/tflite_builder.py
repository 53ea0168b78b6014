"""Small TFLite models, written with LiteRT's own schema, and LiteRT's outputs for them."""

import flatbuffers
import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
litert = pytest.importorskip("ai_edge_litert.interpreter")

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


class TfliteBuilder:
    """Tensors are indices. ``dtype`` is that of activations: float32, int8 or uint8."""

    def __init__(self, shape=(1, 6, 7, 4), dtype="float32"):
        self.dtype, self.rng, self.inputs = np.dtype(dtype), np.random.default_rng(0), {}
        self.graph = schema.SubGraphT(tensors=[], inputs=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )
        self.x = self.add_input("x", shape)

    def add_tensor(self, name, shape, dtype, scale=None, zero_point=0, axis=0):
        tensor_type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        tensor = schema.TensorT(shape=list(shape), type=tensor_type, name=name)
        if scale is not None:
            scales = np.ravel(scale).astype(np.float32)
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=np.full(len(scales), zero_point), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_activation(self, name, shape=(), dtype=None, scale=0.03, zero_point=3):
        """``zero_point`` is that of int8; uint8 has 128 more."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype not in (np.int8, np.uint8):
            return self.add_tensor(name, shape, dtype)
        return self.add_tensor(name, shape, dtype, scale, zero_point + 128 * (dtype == np.uint8))

    def generate_values(self, shape, dtype):
        if dtype.kind == "f":
            return self.rng.normal(size=shape).astype(dtype)
        return self.rng.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype)

    def add_input(self, name, shape, **encoding):
        self.graph.inputs.append(self.add_activation(name, shape, **encoding))
        self.inputs[name] = self.generate_values(shape, np.dtype(encoding.get("dtype", self.dtype)))
        return self.graph.inputs[-1]

    def add_constant(self, values, *quantization):
        """A list becomes int32."""
        values = np.array(values, np.int32) if isinstance(values, list) else np.asarray(values)
        name = f"constant{len(self.graph.tensors)}"
        index = self.add_tensor(name, values.shape, values.dtype, *quantization)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return index

    def add_weights(self, *shape, axis=None, dtype=None):
        """int8 weights have a scale for each index of ``axis``."""
        dtype = np.dtype(dtype or self.dtype)
        values = self.generate_values(shape, dtype)
        if dtype.kind == "f":
            return self.add_constant(values / 4)
        if dtype == np.uint8 or axis is None:
            return self.add_constant(values, 0.002, 120 * (dtype == np.uint8))
        return self.add_constant(values, self.rng.uniform(0.001, 0.003, shape[axis]), 0, axis)

    def add_bias(self, x, weights, count):
        if self.dtype.kind == "f":
            return self.add_weights(count)
        x_scale, scales = (self.graph.tensors[index].quantization.scale for index in (x, weights))
        values = self.rng.integers(-5000, 5000, count, np.int32)
        return self.add_constant(values, x_scale * scales)

    def add_operator(self, op, *inputs, options=None, outputs=1, encoding={}, **fields):  # noqa: B006
        """``options`` names the options table. Inputs that are not indices become constants."""
        code = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(
                deprecatedBuiltinCode=min(code, 127),
                builtinCode=code,
                version=2 if op == "BROADCAST_TO" else 1,
                customCode=op if code == schema.BuiltinOperator.CUSTOM else None,
            )
        )
        name = f"{op.lower()}{len(self.graph.operators)}"
        operator = schema.OperatorT(
            opcodeIndex=len(self.graph.operators),
            inputs=[x if type(x) is int else self.add_constant(x) for x in inputs],
            outputs=[self.add_activation(name + ":" * i, **encoding) for i in range(outputs)],
        )
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.graph.operators.append(operator)
        return operator.outputs[0] if outputs == 1 else operator.outputs

    def add_conv(self, x, shape=(5, 3, 2, 4), stride=(1, 1), **fields):
        weights = self.add_weights(*shape, axis=0)
        fields |= {"strideH": stride[0], "strideW": stride[1]}
        bias = self.add_bias(x, weights, shape[0])
        return self.add_operator("CONV_2D", x, weights, bias, options="Conv2D", **fields)

    def add_dense(self, x, input_count, output_count=5, **fields):
        weights = self.add_weights(output_count, input_count)
        bias = self.add_bias(x, weights, output_count)
        return self.add_operator(
            "FULLY_CONNECTED", x, weights, bias, options="FullyConnected", **fields
        )

    def serialize_model(self, outputs):
        self.graph.outputs = np.ravel(outputs).tolist()
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save_model(self, directory, outputs):
        (path := directory / "model.tflite").write_bytes(self.serialize_model(outputs))
        return path


def run_interpreter(path, inputs):
    interpreter = litert.Interpreter(
        str(path),
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], inputs[port["name"]])
    interpreter.invoke()
    ports = interpreter.get_output_details()
    return {port["name"]: np.asarray(interpreter.get_tensor(port["index"])) for port in ports}
