"""Small models with random geometry, one family of operators each."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import dspsim
from dspsim.frontend.onnx_import import import_onnx


class RandomModel:
    """Builds an ONNX model. An array given as a node's input becomes a constant."""

    def __init__(self, seed=0, opset=21):
        self.rng, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.constants, self.feeds = [], [], {}
        self.names = (f"t{index}" for index in itertools.count())

    def draw_integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def draw_integers(self, count, low, high):
        return [self.draw_integer(low, high) for _ in range(count)]

    def draw_choice(self, *choices):
        return choices[self.draw_integer(0, len(choices) - 1)]

    def draw_values(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def add_feed(self, values):
        self.feeds[name := next(self.names)] = values
        return name

    def add_input(self, *shape):
        return self.add_feed(self.draw_values(*shape))

    def get_name(self, operands):
        if isinstance(operands, str):
            return operands
        self.constants.append(
            numpy_helper.from_array(np.asarray(operands), name := next(self.names))
        )
        return name

    def add_node(self, op, *inputs, outputs=1, **attrs):
        names = [next(self.names) for _ in range(outputs)]
        self.nodes.append(
            helper.make_node(op, map(self.get_name, inputs), names, names[0], **attrs)
        )
        return names[0] if outputs == 1 else names

    def make_proto(self):
        """Every tensor without a consumer is an output."""
        used_names = {name for node in self.nodes for name in node.input}
        output_names = [
            name for node in self.nodes for name in node.output if name not in used_names
        ]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in self.feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in output_names]
        graph = helper.make_graph(self.nodes, "model", inputs, outputs, self.constants)
        imports = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def import_graph(self):
        return import_onnx(self.make_proto(), Path("model.onnx"))

    def run_model(self, directory, overrides=None):
        onnx.save(self.make_proto(), directory / "model.onnx")
        return dspsim.run(directory / "model.onnx", overrides, self.feeds)

    def run_reference(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self.make_proto().SerializeToString(), options)
        return dict(zip((o.name for o in session.get_outputs()), session.run(None, self.feeds)))


def add_pool(model):
    model.opset, rank = 22, model.draw_integer(1, 3)
    taps = model.draw_integers(rank, 1, 3)
    dilations = model.draw_choice([1] * rank, model.draw_integers(rank, 1, 2))
    size = [(k - 1) * d + model.draw_integer(1, 6) for k, d in zip(taps, dilations)]
    op = model.draw_choice("MaxPool", "AveragePool")
    attrs = {"strides": model.draw_integers(rank, 1, 3)}
    if model.draw_integer(0, 3):
        pads = [model.draw_integer(0, k - 1) for k in taps * 2]
        attrs.update(pads=pads, dilations=dilations, ceil_mode=model.draw_integer(0, 1))
    else:
        attrs["auto_pad"] = model.draw_choice("SAME_UPPER", "SAME_LOWER", "VALID")
        attrs["strides"] = [model.draw_integer(1, k) for k in taps]
    if op == "AveragePool":
        attrs["count_include_pad"] = model.draw_integer(0, 1)
    model.add_node(
        op,
        model.add_input(model.draw_integer(1, 2), model.draw_integer(1, 5), *size),
        kernel_shape=taps,
        **attrs,
    )


def add_large_pool(model):
    size = model.draw_choice([1200], [50, 47], [9, 20, 20])
    taps = {1: [520], 2: [23, 23], 3: [4, 12, 12]}[len(size)]
    attrs = model.draw_choice(
        {"strides": taps}, {"strides": [k // 2 for k in taps], "pads": [1, 1] * len(taps)}
    )
    model.add_node(
        model.draw_choice("MaxPool", "AveragePool"),
        model.add_input(1, 2, *size),
        kernel_shape=taps,
        **attrs,
    )


def add_conv_transpose(model):
    rank, groups = model.draw_integer(1, 3), model.draw_integer(1, 3)
    taps = model.draw_integers(rank, 1, 4)
    strides = model.draw_integers(rank, 1, 5 - rank)
    size = model.draw_integers(rank, 3, 5)
    inputs, outputs = model.draw_integer(1, 3), model.draw_choice(1, 2, 3, 8)
    dilations = model.draw_choice([1] * rank, model.draw_integers(rank, 1, 3))
    attrs = {"output_padding": [model.draw_integer(0, stride - 1) for stride in strides]}
    full = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(size, strides, taps, dilations)]
    attrs |= model.draw_choice(
        {"pads": model.draw_integers(2 * rank, 0, 1)},
        {"pads": [model.draw_integer(0, (n - 1) // 2) for n in full * 2]},
        {"auto_pad": model.draw_choice("SAME_UPPER", "SAME_LOWER", "VALID")},
        {"output_shape": [n - model.draw_integer(0, s - 1) for n, s in zip(full, strides)]},
    )
    x = model.add_input(model.draw_integer(1, 2), groups * inputs, *size)
    w = model.draw_values(groups * inputs, outputs, *taps)
    bias = model.draw_choice([], [model.draw_values(groups * outputs)])
    model.add_node(
        "ConvTranspose", x, w, *bias, strides=strides, dilations=dilations, group=groups, **attrs
    )


def add_dilated_window(model):
    """A convolution or a pool whose dilation is large enough to be decomposed."""
    model.opset, rank, groups = 22, model.draw_integer(1, 3), model.draw_choice(1, 1, 2)
    taps, dilations = model.draw_integers(rank, 1, 3), model.draw_integers(rank, 2, 9 - rank)
    spans = [(k - 1) * d + 1 for k, d in zip(taps, dilations)]
    attrs = {"dilations": dilations, "strides": [model.draw_choice(1, 1, 2, 3) for _ in taps]}
    op = model.draw_choice("Conv", "Conv", "MaxPool", "AveragePool")
    pads = [model.draw_integer(0, n - 1) for n in (spans if op == "Conv" else taps) * 2]
    size = [
        max(0, span - (before + after) * (op == "Conv") - 1) + model.draw_integer(1, 12 // rank)
        for span, before, after in zip(spans, pads, pads[rank:])
    ]
    x = model.add_input(model.draw_integer(1, 2), 2, *size)
    if op == "Conv":
        weights = model.draw_values(4, 2 // groups, *taps)
        model.add_node(op, x, weights, model.draw_values(4), group=groups, pads=pads, **attrs)
    else:
        model.add_node(op, x, kernel_shape=taps, pads=pads, **attrs)


def add_strided_slices(model):
    """Slices that tile a tensor, concatenated in row-major, column-major or random order."""
    rank, stride = model.draw_integer(1, 2), model.draw_integer(2, 3)
    size = [stride * n for n in model.draw_integers(rank, 1, 3)]
    x = model.add_input(model.draw_integer(1, 2), model.draw_integer(1, 3), *size)
    starts = list(np.ndindex((stride,) * rank))
    starts = model.draw_choice(
        starts, [start[::-1] for start in starts], model.rng.permutation(starts)
    )
    axes = list(range(2, 2 + rank))
    slices = [
        model.add_node("Slice", x, list(start), size, axes, [stride] * rank) for start in starts
    ]
    model.add_node("Concat", *slices, axis=model.draw_choice(1, 1, 0, 2))


def add_matmul(model):
    rows, inner, columns = model.draw_integers(3, 1, 6)
    second = model.draw_choice(model.add_input, model.draw_values)
    if model.draw_integer(0, 2):
        batch = model.draw_integers(model.draw_integer(0, 3), 1, 3)
        a, b = (
            [model.draw_choice(1, n, n) for n in batch[model.draw_integer(0, len(batch)) :]]
            for _ in "ab"
        )
        a = model.draw_choice([*a, rows, inner], [*a, 1, inner], [inner])
        b = model.draw_choice([*b, inner, columns], [inner])
        model.add_node("MatMul", model.add_input(*a), second(*b))
        return
    is_transposed = model.draw_integers(2, 0, 1)
    a, b = (pair[:: 1 - 2 * t] for pair, t in zip(([rows, inner], [inner, columns]), is_transposed))
    bias = model.draw_values(*model.draw_choice([], [columns], [rows, 1], [rows, columns]))
    model.add_node(
        "Gemm",
        model.add_input(*a),
        second(*b),
        bias,
        transA=is_transposed[0],
        transB=is_transposed[1],
        alpha=0.5,
    )


def add_resize(model):
    mode = model.draw_choice("nearest", "linear", "cubic")
    rank = 2 if mode == "cubic" else model.draw_integer(1 if mode == "nearest" else 2, 3)
    shape = [model.draw_integer(1, 2), model.draw_integer(1, 3), *model.draw_integers(rank, 4, 11)]
    x, coordinates = model.add_input(*shape), ["half_pixel", "asymmetric", "align_corners"]
    attrs = {
        "mode": mode,
        "coordinate_transformation_mode": model.draw_choice(
            *coordinates, "pytorch_half_pixel", "half_pixel_symmetric"
        ),
        "nearest_mode": model.draw_choice(
            "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
        ),
    }
    if mode == "cubic":
        attrs.update(
            exclude_outside=model.draw_integer(0, 1), cubic_coeff_a=model.draw_choice(-0.5, -0.75)
        )
    if mode != "nearest" and rank == 2:
        attrs["antialias"] = model.draw_integer(0, 1)
    if model.draw_integer(0, 1):
        model.add_node(
            "Resize", x, "", "", [*shape[:2], *model.draw_integers(rank, 1, 20)], **attrs
        )
    else:
        scales = [
            1,
            1,
            *(model.draw_choice(0.25, 0.5, 0.7, 1, 1.5, 2, 2.3, 3) for _ in range(rank)),
        ]
        model.add_node("Resize", x, "", np.float32(scales), **attrs)


def add_old_resize(model):
    model.opset = model.draw_choice(7, 9, 10)
    factors = (1.0, 1.5, 2.0, 3.0, *((0.5, 0.7) if model.opset == 10 else ()))
    scales = [1.0, 1.0, model.draw_choice(*factors), model.draw_choice(*factors)]
    mode = model.draw_choice("nearest", "linear")
    x = model.add_input(1, 2, *model.draw_integers(2, 2, 7))
    if model.opset == 7:
        model.add_node("Upsample", x, scales=scales, mode=mode)
    else:
        model.add_node(
            "Upsample" if model.opset == 9 else "Resize", x, np.float32(scales), mode=mode
        )


def add_pad(model):
    model.opset = model.draw_choice(10, 21)
    shape = model.draw_integers(model.draw_integer(1, 4), 3, 6)
    mode = model.draw_choice("constant", "reflect", "edge", "wrap" if model.opset > 10 else "edge")
    pads = model.draw_integers(2 * len(shape), -1 if mode == "constant" else 0, 2)
    if model.opset == 10:
        model.add_node("Pad", model.add_input(*shape), pads=pads, mode=mode, value=0.75)
    else:
        model.add_node("Pad", model.add_input(*shape), pads, np.float32(-0.5), mode=mode)


def add_reduction(model):
    model.opset = model.draw_choice(11, 21)
    shape = model.draw_integers(model.draw_integer(1, 5), 1, 5)
    axes = [
        int(axis) - model.draw_choice(0, len(shape)) for axis in model.rng.permutation(len(shape))
    ]
    x = model.add_input(*shape)
    axes = axes[: model.draw_integer(1, len(shape))]
    keep = model.draw_integer(0, 1)
    op = "Reduce" + model.draw_choice(
        "Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"
    )
    if model.opset == 11:
        model.add_node(op, x, axes=axes, keepdims=keep)
    else:
        model.add_node(op, x, axes, keepdims=keep)
    if len(shape) > 2:
        model.add_node(model.draw_choice("GlobalAveragePool", "GlobalMaxPool"), x)


def add_normalization(model):
    shape = [
        model.draw_integer(1, 2),
        model.draw_choice(2, 6),
        *model.draw_integers(model.draw_integer(1, 3), 2, 5),
    ]
    x, axis = model.add_input(*shape), model.draw_integer(-len(shape), len(shape) - 1)
    affine = model.draw_values(shape[1]), model.draw_values(shape[1])
    model.add_node("InstanceNormalization", x, *affine)
    model.add_node("GroupNormalization", x, *affine, num_groups=2, epsilon=0.01)
    model.add_node("LayerNormalization", x, model.draw_values(*shape[axis:]), axis=axis)
    model.add_node(
        "BatchNormalization",
        x,
        *affine,
        model.draw_values(shape[1]),
        0.5 + model.draw_values(shape[1]) ** 2,
    )
    if len(shape) == 4:
        model.add_node("LRN", x, size=model.draw_choice(1, 3, 5), alpha=0.5)


def add_softmax(model):
    model.opset = model.draw_choice(11, 13)
    shape = model.draw_integers(model.draw_integer(1, 4), 1, 6)
    x = model.add_feed(model.draw_values(*shape) + np.float32(model.draw_choice(0, 1e4, -1e4)))
    model.add_node(
        model.draw_choice("Softmax", "LogSoftmax"),
        x,
        axis=model.draw_integer(-len(shape), len(shape) - 1),
    )


def add_arithmetic(model):
    shape = model.draw_integers(model.draw_integer(0, 5), 1, 4)
    a, b = (
        [
            model.draw_choice(1, n, n)
            for n in shape[model.draw_choice(0, model.draw_integer(0, len(shape))) :]
        ]
        for _ in "ab"
    )
    other = model.draw_choice(model.add_input, model.draw_values)(*b)
    y = model.add_node(
        model.draw_choice("Add", "Sub", "Mul", "Max", "Min", "Sum"), model.add_input(*a), other
    )
    model.add_node(
        model.draw_choice(
            "Relu", "Sigmoid", "HardSwish", "Gelu", "Tanh", "LeakyRelu", "Mish", "Elu"
        ),
        y,
    )


def add_layouts(model):
    """A chain of views, then an operator that reads the last one."""
    shape = model.draw_integers(model.draw_integer(1, 4), 2, 6)
    x = model.add_input(*shape)
    for _ in range(model.draw_integer(1, 4)):
        axis, op = model.draw_integer(0, len(shape) - 1), model.draw_integer(0, 6)
        size = shape[axis]
        if op == 0:
            order = model.rng.permutation(len(shape)).tolist()
            x, shape = model.add_node("Transpose", x, perm=order), [shape[a] for a in order]
        elif op == 1:
            shape = model.rng.permutation([*shape[2:], np.prod(shape[:2]), 1]).tolist()
            x = model.add_node("Reshape", x, shape)
        elif op == 2:
            start, end, step = model.draw_choice(
                (0, 99, 2), (-1, -99, -1), (-1, -99, -2), (size // 2, 99, 1)
            )
            x = model.add_node("Slice", x, [start], [end], [axis], [step])
            shape[axis] = len(range(size)[start:end:step])
        elif op == 3:
            indices = model.draw_integers(model.draw_integer(1, 4), -size, size - 1)
            x = model.add_node(
                "Gather",
                x,
                model.draw_choice(model.get_name, model.add_feed)(np.array(indices)),
                axis=axis,
            )
            shape[axis] = len(indices)
        elif op == 4:
            x = model.add_node("Tile", x, [1 + (a == axis) for a in range(len(shape))])
            shape[axis] = 2 * size
        elif op == 5 and size > 1:
            x = model.add_node("Split", x, [1, size - 1], axis=axis, outputs=2)[1]
            shape[axis] -= 1
        else:
            shape = [2, *shape]
            x = model.add_node("Expand", x, shape)
    model.add_node(model.draw_choice("Neg", "Identity", "Softmax"), x)


def add_blocks(model):
    block_size = model.draw_integer(2, 3)
    x = model.add_input(
        model.draw_integer(1, 2),
        model.draw_integer(1, 2) * block_size**2,
        *model.draw_integers(2, 1, 4),
    )
    y = model.add_node(
        "DepthToSpace", x, blocksize=block_size, mode=model.draw_choice("DCR", "CRD")
    )
    model.add_node(
        "Flatten",
        model.add_node("SpaceToDepth", y, blocksize=block_size),
        axis=model.draw_integer(0, 4),
    )


def add_concats(model):
    """Any tensor may be joined again, along any axis, any number of times."""
    tensors = [(model.add_input(1, 2, 3, 2), (1, 2, 3, 2))]
    for _ in range(model.draw_integer(3, 10)):
        (x, shape), axis = model.draw_choice(*tensors), model.draw_choice(1, 1, 1, 0, 3)
        if model.draw_integer(0, 1):
            tensors.append((model.add_node("Add", x, model.draw_values(*shape)), shape))
            continue
        compatible = [t for t in tensors if all(t[1][a] == shape[a] for a in range(4) if a != axis)]
        parts = model.draw_choice(
            [model.draw_choice(*compatible) for _ in range(model.draw_integer(1, 3))],
            compatible[-3:],
        )
        shape = (*shape[:axis], sum(part[1][axis] for part in parts), *shape[axis + 1 :])
        tensors.append((model.add_node("Concat", *(part[0] for part in parts), axis=axis), shape))


FAMILIES = (
    *(
        add_pool,
        add_large_pool,
        add_conv_transpose,
        add_matmul,
        add_resize,
        add_old_resize,
        add_pad,
        add_reduction,
        add_normalization,
        add_softmax,
    ),
    *(add_arithmetic, add_layouts, add_blocks, add_concats, add_dilated_window, add_strided_slices),
)
