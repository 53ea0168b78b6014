"""Decode an image file to upright 8-bit pixels, or reject it if its meaning is ambiguous."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from dspsim.errors import InputError
from dspsim.frontend import limits

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
"""Listed, because Pillow reads some other formats by running a program on the file."""

_TAGS = ExifTags.Base
_TIFF_PREFIXES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SIGNED_FORMAT, _WHITE_IS_ZERO = 2, 0
_MIN_PEAK_FRACTION = 0.25
"""An image with over 8 bits a sample that stays below this may hold data of 14 bits or fewer."""
_FLOAT_TOLERANCE = 0.02
"""Resampling overshoots the range from 0 to 1 slightly."""
_NEAR_WHITE = 240
_RANGE_REMEDY = "save it with 8 bits a sample, or give the values as an .npy file"


@contextmanager
def _open_image_file(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as image:
            _check_pixel_count(image)
            yield image
    except Image.DecompressionBombError:
        raise InputError(
            f"{path}: it is over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels; shrink it"
        ) from None
    except UnidentifiedImageError:
        with path.open("rb") as stream:
            is_tiff = stream.read(4) in _TIFF_PREFIXES
        if is_tiff:
            raise InputError(
                f"{path}: this TIFF is corrupt, or has an unsupported sample format such as color "
                f"in floats or 32 bits; {_RANGE_REMEDY}"
            ) from None
        raise InputError(
            f"{path}: this is not an input that dspsim reads; give .npy, .npz, a directory of "
            f"frames, or an image ({', '.join(FORMATS)})"
        ) from None
    except (OSError, EOFError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"{path}: the image cannot be read ({error}); save it again") from None


def _check_pixel_count(image: Image.Image) -> None:
    if image.width * image.height > limits.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError


def list_frame_indices(path: Path) -> list[int]:
    """Return the frames of an animation or the pages of a TIFF, without thumbnails."""
    with _open_image_file(path) as image:
        if image.format == "TIFF":
            pages = enumerate(ImageSequence.Iterator(image))
            return [
                i for i, page in pages if not _get_tags(page).get(_TAGS.NewSubfileType, 0) & 1
            ] or [0]
        # A camera's JPEG may carry previews and depth maps as further frames.
        return list(range(1 if image.format == "MPO" else getattr(image, "n_frames", 1)))


def read_image_size(path: Path, frame_index: int = 0) -> tuple[int, int]:
    """Return the height and width of the upright image."""
    with _open_image_file(path) as image:
        image.seek(frame_index)
        orientation = image.getexif().get(_TAGS.Orientation)
        # Pillow applies the orientation to a TIFF's size by itself.
        is_transposed = image.format != "TIFF" and orientation in _TRANSPOSED_ORIENTATIONS
        return image.size if is_transposed else image.size[::-1]


def _get_tags(image: Image.Image) -> dict[int, Any]:
    return getattr(image, "tag_v2", {})


def _get_first_value(tags: dict[int, Any], tag: int, default: int) -> int:
    return int(np.ravel(tags.get(tag, default))[0])


def _has_truncated_samples(image: Any) -> bool:
    """Whether the file has 16-bit color, which Pillow reduces to 8 bits while it decodes."""
    if image.format == "TIFF":
        return _get_first_value(_get_tags(image), _TAGS.BitsPerSample, 1) == 16
    arguments = image.tile[0].args if image.tile else None
    return ";16" in str(arguments) if image.format == "PNG" else arguments == ("RGB", 65535)


def _make_range_error(path: Path, bit_count: int, peak_fraction: float) -> InputError:
    return InputError(
        f"{path}: its {bit_count}-bit samples reach only {peak_fraction:.1%} of their range, so it "
        f"may be a dark image or data of fewer bits; scale it to the full range, {_RANGE_REMEDY}"
    )


def _reduce_bit_depth(image: Image.Image, tags: dict[int, Any], path: Path) -> Image.Image:
    """Scale 16-bit, 32-bit or float gray to 8 bits, where Pillow would clip it."""
    samples = np.asarray(image)
    if image.mode == "F":
        full_scale, tolerance = 1, _FLOAT_TOLERANCE
    else:
        bit_count = _get_first_value(tags, _TAGS.BitsPerSample, 16)
        is_signed = _get_first_value(tags, _TAGS.SampleFormat, 1) == _SIGNED_FORMAT
        full_scale, tolerance = 2 ** (bit_count - is_signed) - 1, 0
        samples = samples.view(np.uint32) if bit_count == 32 and not is_signed else samples
    low, high = samples.min().item(), samples.max().item()
    if not -tolerance <= low <= high <= full_scale + tolerance:
        raise InputError(
            f"{path}: its {samples.dtype.name} samples range from {low:g} to {high:g}; expected 0 "
            f"(black) to {full_scale:,} (white); {_RANGE_REMEDY}"
        )
    is_dark = image.mode != "F" and high < _MIN_PEAK_FRACTION * full_scale
    # Multiples of 257 are 8-bit samples that were widened to the full 16-bit range.
    if is_dark and (samples % (full_scale // 255)).any():
        raise _make_range_error(path, bit_count, high / full_scale)
    pixels = np.rint(samples * np.float32(255 / full_scale)).clip(0, 255).astype(np.uint8)
    if tags.get(_TAGS.PhotometricInterpretation) == _WHITE_IS_ZERO:
        pixels = 255 - pixels
    if (key := image.info.get("transparency")) is not None:
        pixels = np.dstack([pixels, np.where(samples == key, 0, 255).astype(np.uint8)])
    return Image.fromarray(pixels)


def _composite_on_white(image: Image.Image, path: Path) -> Image.Image:
    foreground = image.convert("RGBA")
    result = Image.alpha_composite(Image.new("RGBA", image.size, "white"), foreground)
    if np.min(foreground.getchannel("A").getextrema()) < 255 and (
        np.min(result.getextrema()) >= _NEAR_WHITE
    ):
        raise InputError(
            f"{path}: it is transparent, and nothing in it is visible on a white background; save "
            "it on the background that the network should see"
        )
    return result


def open_image(path: Path, channel_count: int = 3, frame_index: int = 0) -> Image.Image:
    """Return the upright 8-bit image. With under 4 channels, transparent pixels become white."""
    with _open_image_file(path) as file:
        file.seek(frame_index)
        _check_pixel_count(file)
        tags, is_truncated = dict(_get_tags(file)), _has_truncated_samples(file)
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith(("I", "F")):
            image = _reduce_bit_depth(image, tags, path)
        elif is_truncated:
            peak_fraction = float(np.max(image.convert("RGB").getextrema()) + 1) / 256
            if peak_fraction <= _MIN_PEAK_FRACTION:
                raise _make_range_error(path, 16, peak_fraction)
        if channel_count < 4 and image.has_transparency_data:
            image = _composite_on_white(image, path)
        return image.convert(_MODES[channel_count])
