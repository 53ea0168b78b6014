"""Export the trained ResNet-18 ``timm/resnet18.a1_in1k``: ``python export_resnet18.py OUT.onnx``.

Needs ``torch``, ``timm`` and ``onnxscript``, and downloads the weights from Hugging Face.
"""

import sys

import timm
import torch


def main() -> None:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        sys.argv[1],
        input_names=["image"],
        output_names=["logits"],
        external_data=False,
    )


if __name__ == "__main__":
    main()
