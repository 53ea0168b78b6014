"""Folding and fusion: the remaining nodes, and their agreement with onnxruntime."""

from dataclasses import replace

import numpy as np
import pytest

import dspsim
from dspsim.passes.fuse_epilogues import MAX_EPILOGUE_LENGTH
from dspsim.passes.pipeline import lower_model
from tests.support.model_builder import ModelBuilder, list_fused_nodes, load_graph, lower_model_file


def build_norm_chain(builder):
    y = builder.Mul(
        builder.add_batch_norm(builder.add_conv(builder.x)), builder.draw_normal(4, 1, 1)
    )
    return [
        builder.Relu(
            builder.Div(builder.Sub(builder.Add(builder.draw_normal(1, 4, 1, 1), y), 0.5), 3.0)
        )
    ]


def add_gemm(builder, **attrs):
    return builder.Gemm(
        builder.Flatten(builder.x),
        builder.draw_normal(5, 256),
        builder.draw_normal(1, 5),
        transB=1,
        **attrs,
    )


def build_residual(builder):
    return [
        builder.Relu(
            builder.Add(
                builder.add_batch_norm(builder.add_conv(builder.x)),
                builder.add_batch_norm(builder.add_conv(builder.x)),
            )
        )
    ]


def build_gelu(builder):
    y = builder.add_conv(builder.x)
    return [builder.Mul(builder.Mul(y, builder.Add(builder.Erf(builder.Div(y, 2**0.5)), 1.0)), 0.5)]


def add_pad(builder, pads=(0, 0, 1, 2, 0, 0, 0, 1), *fill, **attrs):
    return builder.Pad(builder.x, np.array(pads), *fill, **attrs)


CASES = {
    "affine chain": (build_norm_chain, ["Conv+Relu"]),
    "no bias": (
        lambda builder: [
            builder.add_batch_norm(
                builder.Conv(builder.x, builder.draw_normal(4, 2, 1, 1), group=2)
            )
        ],
        ["Conv"],
    ),
    "transposed": (
        lambda builder: [
            builder.add_batch_norm(
                builder.ConvTranspose(builder.x, builder.draw_normal(4, 3, 2, 2), strides=[2, 2]), 3
            )
        ],
        ["ConvTranspose"],
    ),
    "transposed depthwise": (
        lambda builder: [
            builder.add_batch_norm(
                builder.ConvTranspose(builder.x, builder.draw_normal(4, 1, 2, 2), group=4)
            )
        ],
        ["ConvTranspose"],
    ),
    "transposed groups": (
        lambda builder: [
            builder.add_batch_norm(
                builder.ConvTranspose(builder.x, builder.draw_normal(4, 2, 2, 2), group=2)
            )
        ],
        ["ConvTranspose+BatchNormalization"],
    ),
    "gemm factors": (
        lambda builder: [builder.add_batch_norm(add_gemm(builder, alpha=2.0, beta=0.5), 5)],
        ["Flatten", "Gemm"],
    ),
    "matmul bias": (
        lambda builder: [
            builder.Add(
                builder.MatMul(builder.x, builder.draw_normal(8, 4)), builder.draw_normal(4)
            )
        ],
        ["MatMul"],
    ),
    "norm across a matmul's rows": (
        lambda builder: [
            builder.add_batch_norm(builder.MatMul(builder.x, builder.draw_normal(8, 4)))
        ],
        ["MatMul+BatchNormalization"],
    ),
    "factor for each column": (
        lambda builder: [builder.Mul(builder.add_conv(builder.x), builder.draw_normal(8))],
        ["Conv+Mul"],
    ),
    "subtracted from a constant": (
        lambda builder: [builder.Sub(1.0, builder.add_conv(builder.x))],
        ["Conv+Sub"],
    ),
    "norm first": (
        lambda builder: [builder.add_conv(builder.Relu(builder.add_batch_norm(builder.x)))],
        ["BatchNormalization+Relu", "Conv"],
    ),
    "residual": (build_residual, ["Conv", "Conv+Add+Relu"]),
    "swish": (
        lambda builder: [builder.Mul(y := builder.add_conv(builder.x), builder.Sigmoid(y))],
        ["Conv+Sigmoid+Mul"],
    ),
    "gelu": (build_gelu, ["Conv+Div+Erf+Add+Mul+Mul"]),
    "prelu": (
        lambda builder: [builder.PRelu(builder.add_conv(builder.x), builder.draw_normal(4, 1, 1))],
        ["Conv+PRelu"],
    ),
    "an output stays": (
        lambda builder: [y := builder.add_conv(builder.x), builder.add_batch_norm(y)],
        ["Conv", "BatchNormalization"],
    ),
    "a second reader": (
        lambda builder: [builder.Relu(y := builder.add_conv(builder.x)), builder.add_conv(y)],
        ["Conv", "Relu", "Conv"],
    ),
    "the shape would grow": (
        lambda builder: [
            builder.Mul(
                builder.Sigmoid(builder.add_conv(builder.GlobalAveragePool(builder.x))), builder.x
            )
        ],
        ["GlobalAveragePool", "Conv+Sigmoid", "Mul"],
    ),
    "identities": (
        lambda builder: [
            builder.Relu(builder.Dropout(builder.Identity(builder.add_conv(builder.x))))
        ],
        ["Conv+Relu"],
    ),
    "pad": (
        lambda builder: [
            builder.add_conv(y := add_pad(builder)),
            builder.add_conv(y, pads=[0] * 4),
        ],
        ["Conv", "Conv"],
    ),
    "pad of named axes": (
        lambda builder: [builder.add_conv(add_pad(builder, [2, 1], "", np.array([-1])))],
        ["Conv"],
    ),
    "pad with ones": (
        lambda builder: [builder.add_conv(add_pad(builder, [0, 0, 1, 1] * 2, 1.0))],
        ["Pad", "Conv"],
    ),
    "reflection": (
        lambda builder: [builder.add_conv(add_pad(builder, mode="reflect"))],
        ["Pad", "Conv"],
    ),
    "pad of channels": (
        lambda builder: [builder.add_conv(add_pad(builder, [0, 1, 0, 0] * 2), 6)],
        ["Pad", "Conv"],
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_folded_graph_matches_reference(tmp_path, case, dtype):
    build, expected_nodes = CASES[case]
    builder = ModelBuilder(tmp_path)
    (run,) = dspsim.run(builder.save_model(*build(builder)), {"dtype": dtype}, builder.inputs).runs
    assert list_fused_nodes(run.model) == expected_nodes
    assert run.check.ok, run.check.problem
    assert run.check.max_abs_error < 0.05 * run.check.max_reference


def test_a_group_keeps_the_name_and_the_index_of_its_convolution(tmp_path):
    builder = ModelBuilder(tmp_path)
    path = builder.save_model(
        builder.Relu(
            builder.Add(
                builder.add_conv(builder.x, name="main"),
                builder.add_conv(builder.x, name="shortcut"),
            )
        )
    )
    assert [layer.name for layer in lower_model_file(path).nest_graph.nests] == ["main", "shortcut"]


def test_long_chain_is_split_into_epilogues(tmp_path):
    builder = ModelBuilder(tmp_path)
    y = builder.x
    for _ in range(3 * (MAX_EPILOGUE_LENGTH + 1)):
        y = builder.Tanh(y)
    assert [len(node.fused) for node in lower_model_file(builder.save_model(y)).graph.nodes] == [
        MAX_EPILOGUE_LENGTH
    ] * 3


@pytest.mark.parametrize("dtype", ["float32", "int16", "int8"])
def test_timing_loads_no_weights(dtype):
    graph, settings = load_graph("resnet18", dtype=dtype)
    tensors = {
        name: replace(tensor, load=lambda: pytest.fail("loaded")) if tensor.load else tensor
        for name, tensor in graph.tensors.items()
    }
    layers = lower_model(replace(graph, tensors=tensors), settings).nest_graph.nests
    assert sum(layer.macs for layer in layers) == 1_814_073_344
    assert not {"BatchNormalization", "Relu", "Add"} & {layer.op for layer in layers}


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_of_elementwise_nodes_and_convolutions(tmp_path, seed):
    builder, rng = ModelBuilder(tmp_path, (1, 4, 3, 3)), np.random.default_rng(seed)
    feature_maps = [builder.x]

    def add_scale(x):
        return builder.Mul(x, builder.draw_normal(4, 1, 1))

    for _ in range(14):
        a, b = rng.choice(feature_maps[-3:]), rng.choice(feature_maps)
        if rng.random() < 0.35:
            feature_maps.append(rng.choice([builder.Add, builder.Max, builder.Sub])(a, b))
        else:
            feature_maps.append(
                rng.choice(
                    [
                        builder.add_conv,
                        builder.add_batch_norm,
                        builder.Tanh,
                        builder.Identity,
                        add_scale,
                    ]
                )(a)
            )
    path = builder.save_model(*{feature_maps[-1]: 0, rng.choice(feature_maps[1:]): 0})
    (run,) = dspsim.run(path, {"dtype": ("float32", "int16")[seed % 2]}, builder.inputs).runs
    assert run.check.ok and run.check.max_abs_error < 1e-3 * run.check.max_reference


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("bits", "expected_nodes"), [(None, "Conv"), (3, "Conv+BatchNormalization")]
)
def test_zeros_and_a_codebook_survive(tmp_path, dtype, bits, expected_nodes):
    builder = ModelBuilder(tmp_path)
    overrides = {"dtype": dtype, "compression": {"sparsity": 0.5, "codebook_bits": bits}}
    (run,) = dspsim.run(
        builder.save_model(builder.add_batch_norm(builder.add_conv(builder.x))),
        overrides,
        builder.inputs,
    ).runs
    graph = run.model.graph
    weights = graph.tensors[graph.nodes[0].inputs[1]].load()
    assert run.check.ok and list_fused_nodes(run.model) == [expected_nodes]
    assert np.count_nonzero(weights) == weights.size // 2
    assert (len(np.unique(weights[weights != 0])) <= 8) == bool(bits)
