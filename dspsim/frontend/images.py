"""Preprocess an image, or a sequence of frames, into a network's input."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dspsim.errors import InputError
from dspsim.frontend.contrast import normalize_contrast
from dspsim.frontend.image_file import list_frame_indices, open_image, read_image_size
from dspsim.frontend.shapes import IMAGE_CHANNEL_COUNTS, ImageExtent, format_shape, is_channels_last
from dspsim.ir.graph import Array, Tensor
from dspsim.settings import Preprocess

IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|p[bgpnf]m|hei[cf]|avif|jxl|jp2)"
)
"""Includes unsupported formats, so that such a frame is rejected instead of skipped."""


def get_natural_sort_key(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _list_frames(path: Path) -> list[tuple[Path, int]]:
    """Return the file and the frame index of each frame of a file or a directory."""
    if not path.is_dir():
        return [(path, index) for index in list_frame_indices(path)]
    try:
        files = [file for file in sorted(path.iterdir()) if not file.name.startswith(".")]
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    files = [file for file in files if IMAGE_SUFFIX.fullmatch(file.suffix.lower())]
    if not files:
        raise InputError(f"{path}: this directory has no images; fill it with a clip's frames")
    return [(file, 0) for file in sorted(files, key=get_natural_sort_key)]


def get_image_extent(path: Path) -> ImageExtent:
    frames = _list_frames(path)
    return ImageExtent((len(frames), *read_image_size(*frames[0])))


def resize_image(
    image: Image.Image, location: object, height: int, width: int, resize: str
) -> Array:
    if resize == "none" and image.size != (width, height):
        raise InputError(
            f"{location}: it is {image.width} wide and {image.height} high, but the network takes "
            f"{width} by {height}; set preprocess.resize to stretch or crop"
        )
    resample = ImageOps.fit if resize == "crop" else Image.Image.resize
    resized = resample(image, (width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(height, width, -1)


def normalize_image(pixels: Array, tensor: Tensor, preprocess: Preprocess) -> Array:
    channel_count = pixels.shape[-1]
    if preprocess.contrast == "local":
        planes = np.moveaxis(pixels, -1, -3).astype(np.float32, order="C")
        pixels = np.rint(np.moveaxis(normalize_contrast(planes), -3, -1)).astype(np.uint8)
    if preprocess.channels == "bgr" and channel_count > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channel_count]]
    for key, count in (("mean", len(preprocess.mean)), ("std", len(preprocess.std))):
        if count not in (1, channel_count):
            raise InputError(
                f"preprocess.{key}: it has {count} values, but input '{tensor.name}' has "
                f"{channel_count} channels; give one value, or one for each"
            )
    scale, is_integer = preprocess.scale, tensor.dtype.kind != "f"
    # A model with integer inputs scales them itself, and 1/255 would leave only 0 and 1.
    if is_integer and scale == Preprocess.scale:
        scale = 1
        if tensor.dtype == np.int8 and preprocess.mean == Preprocess.mean:
            pixels = pixels.astype(np.int16) - 128
    mean, std = np.array(preprocess.mean, np.float32), np.array(preprocess.std, np.float32)
    values: Array = (pixels * np.float32(scale) - mean) / std
    return np.rint(values) if is_integer else values


def read_images(path: Path, tensor: Tensor, preprocess: Preprocess, clip_index: int = 0) -> Array:
    """Frames fill the time axis of a clip, or else the batch axis. A single image is repeated.

    A later clip follows the previous one's frames, and is empty if too few remain.
    """
    shape = (1, *tensor.shape) if len(tensor.shape) == 3 else tensor.shape
    has_channels_last = len(shape) in (4, 5) and is_channels_last(shape)
    if len(shape) not in (4, 5) or not (has_channels_last or shape[1] in IMAGE_CHANNEL_COUNTS):
        raise InputError(
            f"{path}: input '{tensor.name}' takes {format_shape(tensor.shape)}, which is not an "
            "image or a clip of 1, 3 or 4 channels; give it an .npy file"
        )
    shape = shape if has_channels_last else (shape[0], *shape[2:], shape[1])
    frame_count, height, width, channel_count = shape[-4:]
    frames = _list_frames(path)[clip_index * frame_count :]
    if clip_index and len(frames) < frame_count:
        return np.empty(0)
    if len(frames) < frame_count and (path.is_dir() or len(frames) > 1):
        raise InputError(
            f"{path}: input '{tensor.name}' takes {frame_count} frames, but this has "
            f"{len(frames)}; add frames, or set input_shape"
        )
    pixels = []
    for file, index in frames[:frame_count]:
        if file != path and len(list_frame_indices(file)) > 1:
            raise InputError(f"{file}: it has several frames; give it as the input by itself")
        image = open_image(file, channel_count, index)
        pixels.append(resize_image(image, file, height, width, preprocess.resize))
    values = np.broadcast_to(normalize_image(np.stack(pixels), tensor, preprocess), shape)
    return (values if has_channels_last else np.moveaxis(values, -1, 1)).reshape(tensor.shape)
