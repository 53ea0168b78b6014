"""Export the model corpus with both of PyTorch's ONNX exporters.

    python -P benchmarks/export_models.py DIRECTORY [NAME...]

Needs torch, torchvision, timm and onnxscript, but not dspsim. Weights are random and resolutions
are small. A file that exists is not exported again. ``benchmarks.exported_models`` runs the files.
"""

import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import timm
import torch
import torchvision
from torch import nn

TORCHSCRIPT_MAX_OPSET = 20
CLASS_OFFSET_PIXELS = 1024
SPECTROGRAM_SHAPE = (1, 49, 40)


class CorpusEntry(NamedTuple):
    build_model: Callable[[], nn.Module]
    input_shape: tuple[int, ...]
    opset: int | None = None


class KeywordSpotter(nn.Module):
    """A convolution over time, recurrent layers, and a classifier of the last step."""

    def __init__(self, recurrent_type: type[nn.RNNBase], **options: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(SPECTROGRAM_SHAPE[-1], 32, 5, stride=2)
        self.recurrent = recurrent_type(32, 64, batch_first=True, **options)
        self.classifier = nn.Linear(64 * (1 + self.recurrent.bidirectional), 12)

    def forward(self, spectrogram: torch.Tensor) -> torch.Tensor:
        features = self.conv(spectrogram.transpose(1, 2)).relu().transpose(1, 2)
        return self.classifier(self.recurrent(features)[0][:, -1])


def suppress_by_class(
    boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor, iou_threshold: float
) -> torch.Tensor:
    """Replace ``batched_nms``, which branches on the box count, and so fails in torch.export."""
    offsets = classes.to(boxes) * CLASS_OFFSET_PIXELS
    return torchvision.ops.nms(boxes + offsets[:, None], scores, iou_threshold)


def describe_torchvision(name: str, side: int = 64, **options: object) -> CorpusEntry:
    return CorpusEntry(lambda: torchvision.models.get_model(name, **options), (1, 3, side, side))


def describe_timm(name: str, side: int = 64, **options: object) -> CorpusEntry:
    return CorpusEntry(lambda: timm.create_model(name, **options), (1, 3, side, side))


VIDEO_SHAPE = (1, 3, 4, 32, 32)
CORPUS = {
    "gru_keywords": CorpusEntry(lambda: KeywordSpotter(nn.GRU, num_layers=2), SPECTROGRAM_SHAPE),
    "lstm_keywords": CorpusEntry(
        lambda: KeywordSpotter(nn.LSTM, bidirectional=True), SPECTROGRAM_SHAPE
    ),
    "ssdlite320_mobilenet_v3_large": describe_torchvision(
        "ssdlite320_mobilenet_v3_large", 320, weights_backbone=None, num_classes=4
    ),
    "vit_tiny_patch16": describe_timm("vit_tiny_patch16_224", img_size=64)._replace(opset=23),
    "lraspp_mobilenet_v3_large": describe_torchvision(
        "lraspp_mobilenet_v3_large", weights_backbone=None
    ),
    "deeplabv3_mobilenet_v3_large": describe_torchvision(
        "deeplabv3_mobilenet_v3_large", weights_backbone=None
    ),
    **{
        name: describe_torchvision(name)._replace(input_shape=VIDEO_SHAPE)
        for name in ("mc3_18", "r2plus1d_18")
    },
    **{
        name: describe_torchvision(name)
        for name in (
            "resnet18",
            "squeezenet1_1",
            "mobilenet_v2",
            "mobilenet_v3_small",
            "shufflenet_v2_x0_5",
            "mnasnet0_5",
            "efficientnet_b0",
            "regnet_y_400mf",
        )
    },
    "googlenet": describe_torchvision("googlenet", aux_logits=False, init_weights=False),
    **{
        name: describe_timm(name)
        for name in (
            "mobilenetv4_conv_small",
            "convnextv2_atto",
            "lcnet_050",
            "ghostnet_050",
            "repghostnet_050",
            "tf_efficientnet_lite0",
            "mobilevit_xxs",
            "edgenext_xx_small",
            "efficientvit_b0",
            "poolformer_s12",
            "hgnetv2_b0",
            "starnet_s050",
            "fasternet_t0",
        )
    },
    "swin_tiny": describe_timm(
        "swin_tiny_patch4_window7_224", img_size=64, window_size=4, depths=(2, 2, 2, 2)
    ),
    "eva02_tiny": describe_timm("eva02_tiny_patch14_224", 56, img_size=56, depth=4),
}


@torch.no_grad()
def randomize_model(model: nn.Module, input_shape: tuple[int, ...]) -> None:
    """Make every branch contribute to the output, with activations of about unit variance.

    Default initialization leaves residual gains and some classifiers at or near zero.
    """
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-3:
            parameter.normal_(0, 0.1)
    model.eval()
    norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(torch.rand(4, *input_shape[1:]) * 2 - 1)
    for norm in norms:
        norm.eval().running_var.clamp_(min=0.1 * float(norm.running_var.mean()))


def export_model(entry: CorpusEntry, path: Path, dynamo: bool) -> None:
    torch.manual_seed(0)
    # TorchScript cannot trace the fused attention call of some timm models.
    timm.layers.set_fused_attn(dynamo or entry.opset is not None)
    model = entry.build_model()
    randomize_model(model, entry.input_shape)
    opset = entry.opset if dynamo else entry.opset and min(entry.opset, TORCHSCRIPT_MAX_OPSET)
    example = (torch.rand(entry.input_shape),)
    batched_nms = suppress_by_class if dynamo else torchvision.ops.batched_nms
    with mock.patch("torchvision.ops.boxes.batched_nms", batched_nms):
        torch.onnx.export(model, example, path, dynamo=dynamo, opset_version=opset, verbose=False)


def main() -> None:
    directory, names = Path(sys.argv[1]), sys.argv[2:] or list(CORPUS)
    directory.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name in names:
        for exporter in ("torchscript", "dynamo"):
            path, start = directory / f"{name}.{exporter}.onnx", time.process_time()
            if path.exists():
                continue
            try:
                export_model(CORPUS[name], path, exporter == "dynamo")
                print(f"{path.name}: {time.process_time() - start:.0f} s", flush=True)
            except Exception as error:  # the exporters' exceptions have no common base
                cause = str(error.__cause__ or error).strip().splitlines()[0]
                print(f"{path.name}: PyTorch cannot export it: {cause}", flush=True)


if __name__ == "__main__":
    main()
