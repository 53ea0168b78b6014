"""Classify a photo with trained ResNet-18 on the simulated DSP, beside onnxruntime.

    pip install huggingface_hub safetensors
    python docs/examples/resnet18_top5.py photo.jpg

The weights are timm/resnet18.a1_in1k from Hugging Face (Apache-2.0). Classes are ImageNet-1k's
indices. The exit status is 1 if the two lists differ.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import dspsim
from dspsim.frontend import loading
from dspsim.frontend.inputs import read_inputs
from dspsim.frontend.onnx_export import export_onnx
from dspsim.settings import NetworkSource, Preprocess

# isort: split
import onnxruntime  # after dspsim, which disables onnxruntime's telemetry

PREPROCESS = {"resize": "crop", "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def fold_batch_norm(trained, layer):
    """A convolution's weights and bias, with the batch norm that follows it folded in."""
    shortcut = layer.endswith("downsample")
    conv, norm = (f"{layer}.0", f"{layer}.1") if shortcut else (layer, layer.replace("conv", "bn"))
    scale = trained[f"{norm}.weight"] / np.sqrt(trained[f"{norm}.running_var"] + 1e-5)
    return {
        f"{layer}.weight": trained[f"{conv}.weight"] * scale[:, None, None, None],
        f"{layer}.bias": trained[f"{norm}.bias"] - trained[f"{norm}.running_mean"] * scale,
    }


def build_trained_resnet18():
    """The zoo's ResNet-18, whose layers have timm's names, with the trained weights."""
    trained = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    graph = loading.load_network(NetworkSource(zoo="resnet18"), seed=0)
    values = {name: trained[name] for name in ("fc.weight", "fc.bias")}
    for node in graph.nodes:
        if node.op == "Conv":
            values |= fold_batch_norm(trained, node.name)
    weights = {k: replace(graph.tensors[k], load=lambda v=v: v) for k, v in values.items()}
    return replace(graph, tensors={**graph.tensors, **weights})


def list_top_classes(logits):
    shares = np.exp(logits[0] - logits.max())
    return {int(index): shares[index] / shares.sum() for index in np.argsort(-shares)[:5]}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", type=Path)
    photo, graph = parser.parse_args().photo, build_trained_resnet18()
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory) / "resnet18.onnx"
        onnx.save(export_onnx(graph), model)
        result = dspsim.run(model, {"preprocess": PREPROCESS}, inputs=photo, check=False)
        feeds = read_inputs(graph, photo, Preprocess(**PREPROCESS), seed=0)
        (expected,) = onnxruntime.InferenceSession(model).run(None, feeds)
    actual_classes = list_top_classes(result.outputs["fc"])
    expected_classes = list_top_classes(expected)
    print(f"{'dspsim':>12}{'onnxruntime':>16}")
    for (a, share_a), (b, share_b) in zip(actual_classes.items(), expected_classes.items()):
        print(f"{a:5}{share_a:7.1%}{b:9}{share_b:7.1%}")
    print(f"{result.to_dict()['runs'][0]['seconds'] * 1e3:.1f} ms on the simulated chip")
    return int(list(actual_classes) != list(expected_classes))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except dspsim.InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
