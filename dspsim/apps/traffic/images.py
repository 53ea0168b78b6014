"""Conversion between an image and the network's input array."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from dspsim.frontend.image_file import open_image
from dspsim.frontend.images import normalize_image, resize_image
from dspsim.frontend.inputs import ARRAY_FILES
from dspsim.ir.graph import Array, Graph
from dspsim.settings import Preprocess


def convert_to_inputs(image: Image.Image, graph: Graph, preprocess: Preprocess) -> dict[str, Array]:
    """Preprocess ``image`` as if it had been read from a file."""
    tensor = graph.tensors[graph.inputs[0]]
    height, width = tensor.shape[2:]
    pixels = resize_image(image, "the road scene", height, width, preprocess.resize)
    return {tensor.name: normalize_image(pixels, tensor, preprocess).transpose(2, 0, 1)[None]}


def load_background(
    path: Path | None, arrays: Mapping[str, Array], preprocess: Preprocess
) -> Image.Image:
    """The image to draw boxes on: the file at ``path`` if uncropped, or else the input array."""
    is_image = path and path.is_file() and path.suffix.lower() not in ARRAY_FILES
    if path and is_image and preprocess.resize != "crop":
        return open_image(path)
    (array,) = arrays.values()
    values = np.nan_to_num(array[0].transpose(1, 2, 0), posinf=0, neginf=0)
    values = values * preprocess.std + preprocess.mean
    # An array may be on any scale, so its own range becomes black to white.
    pixels = np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    return Image.fromarray(pixels[..., ::-1] if preprocess.channels == "bgr" else pixels)
