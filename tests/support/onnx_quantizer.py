"""onnxruntime's static quantizer."""

from onnxruntime import quantization
from onnxruntime.quantization import QuantType


def quantize_with_onnxruntime(
    builder, form, activation_type=QuantType.QUInt8, weights=QuantType.QInt8, **options
):
    """Statically quantize the model that ``builder`` has saved, calibrated on its inputs."""

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    feeds, path = iter([builder.inputs]), builder.path.with_name("quantized.onnx")
    quantization.quantize_static(
        builder.path,
        path,
        Reader(),
        form,
        activation_type=activation_type,
        weight_type=weights,
        **options,
    )
    return path
