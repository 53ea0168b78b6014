"""int8 accuracy beside onnxruntime's static quantizer, on trained models and real photos.

    python -m benchmarks.quantization resnet18.onnx FastestDet.onnx PHOTOS

``benchmarks/export_resnet18.py`` writes the first model. Photos are named ``camCAMERA_...``.
"""

import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.version_converter

import dspsim
from dspsim.analysis.output_error import measure_output_accuracy
from dspsim.config.loading import load_scenario
from dspsim.frontend.inputs import read_inputs
from dspsim.frontend.loading import load_network
from dspsim.ir.graph import Array

# isort: split
import onnxruntime  # after dspsim, which disables onnxruntime's telemetry
from onnxruntime import quantization

RESNET_PREPROCESS = {"resize": "crop", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
DETECTOR_PREPROCESS = {"channels": "bgr"}
PHOTOS_PER_CAMERA = 2

type Sample = Mapping[str, Array]


def split_photos(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return calibration photos from every other camera, and test photos from the rest."""
    cameras: dict[str, list[Path]] = {}
    for photo in sorted(directory.glob("cam*")):
        cameras.setdefault(photo.name.split("_")[0], []).append(photo)
    selected = [
        photos[:: -(-len(photos) // PHOTOS_PER_CAMERA)] for _, photos in sorted(cameras.items())
    ]
    calibration, test = ([p for photos in selected[start::2] for p in photos] for start in (0, 1))
    return calibration, test


def run_onnxruntime(path: Path, samples: Sequence[Sample]) -> Array:
    options = onnxruntime.SessionOptions()
    # Run QDQ models as written, since the fused kernels saturate on hosts without VNNI.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(path, options)
    return np.concatenate([session.run(None, dict(sample))[0] for sample in samples])


def quantize_with_onnxruntime(path: Path, samples: Sequence[Sample], directory: Path) -> Path:
    """Use QDQ form, min-max ranges and a scale for each weight channel, which needs opset 13."""

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Sample | None:
            return next(remaining, None)

    remaining, model = iter(samples), onnx.load(path)
    if model.opset_import[0].version < 13:
        model = onnx.version_converter.convert_version(model, 13)
    quantization.quantize_static(model, directory / "int8.onnx", Reader(), per_channel=True)
    return directory / "int8.onnx"


def compare_quantizers(
    path: Path, preprocess: Mapping[str, Any], photos: Path
) -> Iterator[tuple[str, Mapping[str, float | None]]]:
    """Yield each quantizer's name, and its accuracy over all test photos."""
    settings = load_scenario(path, {"preprocess": preprocess}).runs[0]
    graph = load_network(settings.network, settings.seed)
    calibration, test = (
        [read_inputs(graph, photo, settings.preprocess, 0) for photo in subset]
        for subset in split_photos(photos)
    )
    expected = {"y": run_onnxruntime(path, test)}
    with tempfile.TemporaryDirectory() as name:
        samples = Path(name, "samples.npy")
        np.save(samples, np.concatenate([sample[graph.inputs[0]] for sample in calibration]))
        overrides = {"dtype": "int8", "quantization.calibration": str(samples)}
        runs = (dspsim.run(path, overrides, sample, check=False) for sample in test)
        outputs = {
            "dspsim": np.concatenate([run.outputs[graph.outputs[0]] for run in runs]),
            "onnxruntime": run_onnxruntime(
                quantize_with_onnxruntime(path, calibration, Path(name)), test
            ),
        }
    print(f"{path.stem}: {len(calibration)} calibration and {len(test)} test photos")
    for quantizer, actual in outputs.items():
        yield quantizer, measure_output_accuracy({"y": actual}, expected)["y"]


def main() -> None:
    resnet, detector, photos = map(Path, sys.argv[1:])
    for path, preprocess in ((detector, DETECTOR_PREPROCESS), (resnet, RESNET_PREPROCESS)):
        for quantizer, accuracy in compare_quantizers(path, preprocess, photos):
            top1 = accuracy["top1_agreement"]
            agreement = "" if top1 is None else f", top-1 agreement {top1:.0%}"
            print(f"  {quantizer}: {accuracy['snr_db']:.1f} dB{agreement}", flush=True)


if __name__ == "__main__":
    main()
