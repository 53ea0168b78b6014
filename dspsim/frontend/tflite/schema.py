"""The enumerations and option tables of TFLite's schema (version 3) that dspsim reads."""

from collections.abc import Mapping

OPERATOR_NAMES = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS
    SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE
    UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT
    LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG
    PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE
    EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD
    REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV
    REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU
    SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE
    RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D
    IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS
    RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE
    RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT
""".split()  # noqa: SIM905
"""By builtin code."""

TENSOR_TYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64
    resource variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
""".split()  # noqa: SIM905
ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")
PADDING_SAME, PADDING_VALID = 0, 1

_POOL = (5, "padding:b stride_w:i stride_h:i filter_w:i filter_h:i activation:b")

OPTION_LAYOUTS: Mapping[str, tuple[int, str]] = {
    "ADD": (11, "activation:b"),
    "AVERAGE_POOL_2D": _POOL,
    "BATCH_MATMUL": (101, "adj_x:? adj_y:?"),
    "CONCATENATION": (10, "axis:i activation:b"),
    "CONV_2D": (1, "padding:b stride_w:i stride_h:i activation:b dilation_w:i dilation_h:i"),
    "CONV_3D": (
        106,
        "padding:b stride_d:i stride_w:i stride_h:i activation:b dilation_d:i dilation_w:i "
        "dilation_h:i",
    ),
    "DEPTH_TO_SPACE": (94, "block_size:i"),
    "DEPTHWISE_CONV_2D": (
        2,
        "padding:b stride_w:i stride_h:i depth_multiplier:i activation:b dilation_w:i dilation_h:i",
    ),
    "DIV": (29, "activation:b"),
    "FULLY_CONNECTED": (8, "activation:b weights_format:b keep_num_dims:?"),
    "GATHER": (23, "axis:i batch_dims:i"),
    "GELU": (116, "approximate:?"),
    "L2_NORMALIZATION": (12, "activation:b"),
    "LEAKY_RELU": (75, "alpha:f"),
    "LOCAL_RESPONSE_NORMALIZATION": (13, "radius:i bias:f alpha:f beta:f"),
    "MAX_POOL_2D": _POOL,
    "MIRROR_PAD": (77, "is_symmetric:b"),
    "MUL": (21, "activation:b"),
    "PACK": (59, "values_count:i axis:i"),
    "RESHAPE": (17, "new_shape:v"),
    "RESIZE_BILINEAR": (15, "new_height:i new_width:i align_corners:? half_pixel_centers:?"),
    "RESIZE_NEAREST_NEIGHBOR": (74, "align_corners:? half_pixel_centers:?"),
    "SOFTMAX": (9, "beta:f"),
    "SPACE_TO_DEPTH": (19, "block_size:i"),
    "SQUEEZE": (30, "squeeze_dims:v"),
    "STRIDED_SLICE": (
        32,
        "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i offset:?",
    ),
    "SUB": (28, "activation:b"),
    "TRANSPOSE_CONV": (49, "padding:b stride_w:i stride_h:i activation:b"),
    "UNPACK": (64, "num:i axis:i"),
    **dict.fromkeys(
        ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), (27, "keep_dims:?")
    ),
}
"""Each operator's tag in the ``BuiltinOptions`` union, and the leading fields of that table.

A field is ``name:code``, with a ``struct`` format character, or ``v`` for a vector of int32.
Dilations default to 1, and all other scalars to 0.
"""
