"""The attributes of those onnxruntime operators that the front end rewrites.

onnx has no schemas for them, and a timing-only run does not import onnxruntime.
"""

from collections.abc import Mapping

_WINDOW = "auto_pad kernel_shape pads strides"
_PRODUCT = "alpha transA transB"
_ATTRIBUTES = {
    "BiasGelu DynamicQuantizeMatMul FastGelu Gelu MatMulIntegerToFloat": "",
    "QLinearAdd QLinearMul QLinearSigmoid QLinearWhere": "",
    "DequantizeLinear QLinearConcat QuantizeLinear": "axis",
    "FusedConv": f"{_WINDOW} dilations group activation activation_params",
    "FusedGemm": f"{_PRODUCT} beta activation activation_alpha activation_beta activation_gamma",
    "FusedMatMul": f"{_PRODUCT} transBatchA transBatchB",
    "QGemm TransposeMatMul": _PRODUCT,
    "QLinearAveragePool": f"{_WINDOW} ceil_mode count_include_pad channels_last",
    "QLinearConv": f"{_WINDOW} dilations group channels_last",
    "QLinearGlobalAveragePool": "channels_last",
    "QLinearLeakyRelu QuickGelu": "alpha",
    "QLinearSoftmax": "axis opset",
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": "epsilon",
}

CONTRIB_ATTRIBUTES: Mapping[str, list[str]] = {
    f"com.microsoft.{op}": names.split() for ops, names in _ATTRIBUTES.items() for op in ops.split()
} | {"SimplifiedLayerNormalization": ["axis", "epsilon", "stash_type"]}
