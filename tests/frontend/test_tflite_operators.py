"""Each TFLite operator on the simulated chip, against LiteRT's interpreter."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import dspsim
from dspsim.frontend.tflite import schema as own_schema
from dspsim.frontend.tflite.importing import TRANSLATIONS
from tests.support.tflite_builder import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    TfliteBuilder,
    run_interpreter,
    schema,
)

PROBABILITY = {"scale": 1 / 256, "zero_point": -128}
BOOL, INT32 = {"dtype": bool}, {"dtype": "int32"}


def build_convolutions(b):
    depthwise = b.add_weights(1, 3, 3, 8, axis=3)
    return [
        b.add_conv(b.x, stride=(2, 3), padding=SAME, fusedActivationFunction=RELU6),
        b.add_conv(b.x, padding=VALID, dilationHFactor=2, fusedActivationFunction=RELU),
        b.add_conv(b.x, padding=SAME, dilationWFactor=3, fusedActivationFunction=RELU_N1_TO_1),
        b.add_conv(b.x, (6, 1, 1, 2)),
        b.add_operator(
            "DEPTHWISE_CONV_2D", b.x, depthwise, b.add_bias(b.x, depthwise, 8),
            options="DepthwiseConv2D", strideH=2, strideW=1, depthMultiplier=2,
        ),
    ]  # fmt: skip


def build_transposed_convolutions(b):
    weights = b.add_weights(3, 3, 4, 4, axis=0)
    return [
        b.add_operator(
            "TRANSPOSE_CONV", [1, *sizes, 3], weights, b.x, b.add_bias(b.x, weights, 3),
            options="TransposeConv", strideH=2, strideW=2, padding=padding,
        )
        for padding, sizes in ((SAME, (12, 14)), (SAME, (11, 13)), (VALID, (14, 16)))
    ]  # fmt: skip


def build_dense_layers(b):
    return [
        b.add_dense(b.add_conv(b.x), 6 * 7 * 5, fusedActivationFunction=RELU),
        b.add_dense(b.x, 4, keepNumDims=True, fusedActivationFunction=RELU6),
        b.add_dense(b.x, 28),
    ]


def build_matrix_products(b):
    encoding = {"scale": 0.2}
    return [
        b.add_operator("BATCH_MATMUL", b.x, b.x, options="BatchMatMul", encoding=encoding, **fields)
        for fields in ({"adjX": True}, {"adjY": True})
    ]


def build_pools(b):
    fields = {"filterHeight": 3, "filterWidth": 2, "strideH": 2, "strideW": 3}
    return [
        b.add_operator(op, b.x, options="Pool2D", padding=padding, **fields)
        for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D")
        for padding in (SAME, VALID)
    ]


def build_resizes(b):
    return [
        b.add_operator(op, b.x, sizes, options=options, **fields)
        for op, options in (
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        )
        for fields in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
        for sizes in ([12, 14], [4, 13])
    ]


def build_broadcasts(b):
    row = b.add_input("row", (7, 4), scale=0.02, zero_point=-9)
    return [
        b.add_operator("ADD", b.x, row, options="Add", fusedActivationFunction=RELU),
        b.add_operator("SUB", b.add_weights(6, 1, 1), b.x, options="Sub"),
        b.add_operator("MUL", b.x, b.add_weights(4), options="Mul"),
        b.add_operator("PRELU", b.x, b.add_weights(1, 1, 4)),
        b.add_operator("MAXIMUM", b.x, b.add_input("column", (6, 1, 1))),
        b.add_operator("MINIMUM", b.x, b.add_input("scalar", ())),
    ]


def build_activations(b):
    return [
        *(b.add_operator(op, b.x) for op in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")),
        b.add_operator("HARD_SWISH", b.x),
        b.add_operator("LEAKY_RELU", b.x, options="LeakyRelu", alpha=0.3),
        b.add_operator("GELU", b.x, options="Gelu", approximate=True),
        b.add_operator("LOGISTIC", b.x, encoding=PROBABILITY),
        b.add_operator("TANH", b.x, encoding={"scale": 1 / 128, "zero_point": 0}),
        b.add_operator("SOFTMAX", b.x, options="Softmax", beta=0.5, encoding=PROBABILITY),
        b.add_operator(
            "L2_NORMALIZATION", b.x, options="L2Norm", encoding={"scale": 1 / 128, "zero_point": 0}
        ),
    ]


def build_reductions(b):
    return [
        *(
            b.add_operator(op, b.x, axes, options="Reducer", keepDims=keep_dims)
            for op in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
            for axes, keep_dims in (([1, 2], False), ([-1], False), ([1], False), ([2], True))
        ),
        b.add_operator("ARG_MAX", b.x, [3], options="ArgMax", outputType=2, encoding=INT32),
        b.add_operator("ARG_MIN", b.x, [1], options="ArgMin", outputType=2, encoding=INT32),
    ]


def build_reshapes(b):
    expanded = b.add_operator("EXPAND_DIMS", b.add_conv(b.x), [-2])
    return [
        b.add_operator("RESHAPE", b.add_conv(b.x), [1, -1, 10]),
        b.add_operator("RESHAPE", b.x, options="Reshape", newShape=[2, 3, 14, 2]),
        b.add_operator("SQUEEZE", expanded, options="Squeeze", squeezeDims=[0]),
        b.add_operator("SQUEEZE", expanded, options="Squeeze"),
        b.add_operator("TRANSPOSE", b.add_conv(b.x), [2, 0, 3, 1]),
        b.add_operator("TILE", b.x, [1, 2, 1, 3]),
        b.add_operator("BROADCAST_TO", b.x, [2, 6, 7, 4]),
        b.add_operator("PACK", b.x, b.x, options="Pack", valuesCount=2, axis=2),
        *(
            b.add_operator("CONCATENATION", b.x, b.x, options="Concatenation", axis=a)
            for a in (1, -1)
        ),
    ]


def build_blocks(b):
    wide = b.add_operator("DEPTH_TO_SPACE", b.x, options="DepthToSpace", blockSize=2)
    batches = b.add_operator("SPACE_TO_BATCH_ND", b.x, [2, 3], [[1, 1], [2, 0]])
    return [
        wide,
        batches,
        b.add_operator("SPACE_TO_DEPTH", wide, options="SpaceToDepth", blockSize=2),
        b.add_operator("BATCH_TO_SPACE_ND", batches, [2, 3], [[0, 1], [1, 2]]),
    ]


def build_pads(b):
    pads = [[0, 0], [1, 0], [1, 1], [0, 1]]
    fill = b.add_constant(b.dtype.type(7), *(() if b.dtype.kind == "f" else (0.03, 3)))
    return [
        b.add_operator("PAD", b.x, pads),
        b.add_conv(b.add_operator("PAD", b.x, [[0, 0], [0, 1], [2, 1], [0, 0]]), padding=VALID),
        b.add_operator("PADV2", b.x, pads, fill),
        *(b.add_operator("MIRROR_PAD", b.x, pads, options="MirrorPad", mode=m) for m in (0, 1)),
    ]


def build_slices(b):
    def add_strided_slice(*arguments, **masks):
        return b.add_operator("STRIDED_SLICE", b.x, *arguments, options="StridedSlice", **masks)

    return [
        b.add_operator("SLICE", b.x, [0, 1, 2, 1], [1, -1, 3, 2]),
        add_strided_slice([0, 1, -1, 0], [1, 9, 0, 0], [1, 2, -3, 1], endMask=12),
        add_strided_slice([0, -2], [0, -1], [1, 1], shrinkAxisMask=2, beginMask=1, endMask=1),
        add_strided_slice([0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsisMask=1, newAxisMask=2),
        *b.add_operator("SPLIT", [3], b.x, options="Split", numSplits=2, outputs=2),
        *b.add_operator("SPLIT_V", b.x, [2, -1], [2], options="SplitV", numSplits=2, outputs=2),
        *b.add_operator("UNPACK", b.x, options="Unpack", num=4, axis=3, outputs=4),
        b.add_operator("GATHER", b.x, [3, 0, 1], options="Gather", axis=-1),
        b.add_operator("GATHER", b.x, [[3, 0], [1, 1]], options="Gather", axis=1),
    ]


def build_shape_arithmetic(b):
    shape = b.add_operator("SHAPE", b.x, options="Shape", outType=2, encoding=INT32)
    batch = b.add_operator(
        "STRIDED_SLICE", shape, [0], [1], [1], options="StridedSlice", shrinkAxisMask=1,
        encoding=INT32,
    )  # fmt: skip
    target = b.add_operator(
        "PACK", batch, np.int32(-1), options="Pack", valuesCount=2, encoding=INT32
    )
    return [b.add_operator("RESHAPE", b.x, target)]


def build_conversions(b):
    integers = b.add_operator("QUANTIZE", b.x, encoding={"dtype": "int8", "scale": 0.02})
    unsigned = b.add_operator("QUANTIZE", integers, encoding={"dtype": "uint8", "scale": 0.02})
    return [
        unsigned,
        b.add_operator(
            "DEQUANTIZE",
            b.add_operator("RELU", integers, encoding={"dtype": "int8", "scale": 0.02}),
        ),
    ]


def build_float_functions(b):
    y = b.add_input("y", (7, 1))
    positive = b.add_operator("EXP", b.x)
    half = b.add_operator("DEQUANTIZE", b.add_weights(4, dtype="float16"))
    unary = "ABS CEIL COS ELU FLOOR NEG ROUND SIGN SIN SQUARE LOG_SOFTMAX"
    return [
        *(b.add_operator(op, b.x) for op in unary.split()),
        *(b.add_operator(op, positive) for op in ("LOG", "SQRT", "RSQRT")),
        *(b.add_operator(op, positive, y) for op in ("POW", "SQUARED_DIFFERENCE")),
        b.add_operator("DIV", half, positive, options="Div"),
        b.add_operator("ADD_N", b.x, positive, b.x),
        b.add_operator("ADD", b.x, b.add_operator("FILL", [7, 1], np.float32(2)), options="Add"),
        b.add_operator("REDUCE_PROD", b.x, [3], options="Reducer"),
        b.add_operator(
            "LOCAL_RESPONSE_NORMALIZATION", b.x, options="LocalResponseNormalization",
            radius=1, bias=2.0, alpha=0.3, beta=0.75,
        ),
        b.add_operator(
            "CONV_3D", b.add_input("clip", (1, 4, 5, 6, 2)), b.add_weights(2, 3, 1, 2, 3),
            options="Conv3D", strideD=1, strideH=2, strideW=3, dilationDFactor=2,
        ),
    ]  # fmt: skip


def build_comparisons(b):
    y = b.add_input("y", (7, 1))
    names = "LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL"
    masks = [b.add_operator(op, b.x, y, encoding=BOOL) for op in names.split()]
    return [
        *masks,
        *(b.add_operator(op, *masks[1:3], encoding=BOOL) for op in ("LOGICAL_AND", "LOGICAL_OR")),
        b.add_operator("LOGICAL_NOT", masks[0], encoding=BOOL),
        b.add_operator("SELECT_V2", masks[0], y, b.x),
        b.add_operator("CAST", masks[0]),
    ]


def build_sparse_weights(b):
    """Two 1x2 blocks of a 2x4 matrix: row 0 has block 1, and row 1 has block 0."""

    def make_indices(*values):
        return schema.Uint8VectorT(values=np.uint8(values))

    compressed = schema.DimensionMetadataT(
        format=1, arraySegmentsType=3, arraySegments=make_indices(0, 1, 2),
        arrayIndicesType=3, arrayIndices=make_indices(1, 0),
    )  # fmt: skip
    dense = schema.DimensionMetadataT(denseSize=2)
    sparse = b.add_weights(4)
    b.graph.tensors[sparse].shape = [2, 4]
    b.graph.tensors[sparse].sparsity = schema.SparsityParametersT(
        traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=[dense, compressed, dense]
    )
    weights = b.add_operator("DENSIFY", sparse)
    return [b.add_operator("FULLY_CONNECTED", b.x, weights, -1, options="FullyConnected")]


QUANTIZABLE = [
    build_convolutions,
    build_transposed_convolutions,
    build_dense_layers,
    build_matrix_products,
    build_pools,
    build_resizes,
    build_broadcasts,
    build_activations,
    build_reductions,
    build_reshapes,
    build_blocks,
    build_pads,
    build_slices,
    build_shape_arithmetic,
]
FLOAT_ONLY = [build_conversions, build_float_functions, build_comparisons, build_sparse_weights]
CASES = [(build, "float32") for build in QUANTIZABLE + FLOAT_ONLY]
CASES += [(build, "int8") for build in QUANTIZABLE]
CASES += [(build, "uint8") for build in (build_dense_layers, build_pools, build_broadcasts)]


def assert_matches_litert(builder, outputs, directory):
    path = builder.save_model(directory, outputs)
    expected = run_interpreter(path, builder.inputs)
    result = dspsim.run(path, inputs=builder.inputs, check=False)
    assert list(result.outputs) == list(expected)
    for name, actual in result.outputs.items():
        assert (actual.shape, actual.dtype) == (expected[name].shape, expected[name].dtype), name
        tolerance = 1 if actual.dtype in (np.int8, np.uint8) else 1e-5
        np.testing.assert_allclose(
            actual.astype(float), expected[name], rtol=1e-5, atol=tolerance, err_msg=name
        )
    return result


@pytest.mark.parametrize(("build", "dtype"), CASES, ids=lambda v: getattr(v, "__name__", v))
def test_operators_match_litert(build, dtype, tmp_path):
    builder = TfliteBuilder(dtype=dtype)
    result = assert_matches_litert(builder, build(builder), tmp_path)
    assert not result.to_dict()["runs"][0]["host_nodes"]


def build_detection(b, **options):
    """Return the outputs of a head with 2 anchors at each of 6x7 positions, and 3 classes."""
    boxes, scores = (
        b.add_operator("RESHAPE", b.add_conv(b.x, (8, 1, 1, 4)), [1, 84, 4]) for _ in range(2)
    )
    scores = b.add_operator("LOGISTIC", scores, encoding=PROBABILITY)
    anchors = b.rng.uniform(0.3, 0.6, (84, 4)).astype(np.float32)
    if b.dtype == np.int8:
        boxes, scores = (
            b.add_operator("DEQUANTIZE", x, encoding={"dtype": "float32"}) for x in (boxes, scores)
        )
    elif b.dtype == np.uint8:
        anchors = b.add_constant((anchors * 200).astype(np.uint8), 0.005)
    outputs = b.add_operator(
        "TFLite_Detection_PostProcess", boxes, scores, anchors, outputs=4,
        encoding={"dtype": "float32"},
    )  # fmt: skip
    options = {
        "max_detections": 5, "max_classes_per_detection": 1, "num_classes": 3,
        "nms_score_threshold": 0.5, "nms_iou_threshold": 0.4,
        "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, **options,
    }  # fmt: skip
    b.graph.operators[-1].customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
    return outputs


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float32", {}),
        ("float32", {"max_classes_per_detection": 2, "num_classes": 4}),
        ("float32", {"use_regular_nms": True, "detections_per_class": 3, "max_detections": 20}),
        ("float32", {"use_regular_nms": True, "nms_score_threshold": 2.0}),
        ("int8", {}),
        ("uint8", {"use_regular_nms": True}),
    ],
)
def test_detection_postprocessing_runs_on_the_host(dtype, options, tmp_path):
    builder = TfliteBuilder(dtype=dtype)
    result = assert_matches_litert(builder, build_detection(builder, **options), tmp_path)
    (host_node,) = result.to_dict()["runs"][0]["host_nodes"]
    assert host_node.startswith("tflite_detection_postprocess")


def test_every_translation_is_tested():
    codes = set()
    for build in QUANTIZABLE + FLOAT_ONLY:
        build(builder := TfliteBuilder())
        codes.update(code.builtinCode for code in builder.model.operatorCodes)
    tested = {own_schema.OPERATOR_NAMES[code] for code in codes}
    assert set(TRANSLATIONS) - tested == {"custom TFLite_Detection_PostProcess"}
