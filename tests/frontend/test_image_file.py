"""An image reads as a viewer displays it, or is rejected with the cause."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from dspsim.errors import InputError
from dspsim.frontend.image_file import open_image
from dspsim.frontend.images import get_image_extent, read_images
from dspsim.ir.graph import Tensor
from dspsim.settings import Preprocess

GRAY = np.linspace(0, 255, 32).round().astype(np.uint8).reshape(4, 8)
TAGS = ExifTags.Base


@pytest.fixture
def save_image(tmp_path):
    def write_image(pixels, name, **options):
        Image.fromarray(pixels).save(tmp_path / name, **options)
        return tmp_path / name

    return write_image


def read_gray(path):
    return np.asarray(open_image(path, 1))


def write_rgb16_png(path, samples):
    """Pillow cannot write 16-bit color."""

    def make_chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in samples)
    header = b"IHDR" + struct.pack(">IIBBBBB", *samples.shape[::-1], 16, 2, 0, 0, 0)
    chunks = (header, b"IDAT" + zlib.compress(rows), b"IEND")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(make_chunk, chunks)))
    return path


@pytest.mark.parametrize(
    ("samples", "name"),
    [
        (GRAY / np.float32(255), "float.tiff"),
        (GRAY / np.float32(255), "float.pfm"),
        (np.rint(GRAY / 255 * (2**31 - 1)).astype(np.int32), "int32.tiff"),
        (GRAY.astype(np.uint16) * 257, "uint16.tiff"),
        (GRAY.astype(np.uint16) * 257, "uint16.png"),
        (GRAY.astype(np.uint16) * 257, "uint16.pgm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_full_range_samples_are_scaled(save_image, samples, name):
    assert np.array_equal(read_gray(save_image(samples, name)), GRAY)


def test_a_dark_image_widened_from_8_bits_is_accepted(save_image):
    assert np.array_equal(read_gray(save_image(GRAY // 8 * np.uint16(257), "a.png")), GRAY // 8)


@pytest.mark.parametrize(
    ("samples", "name", "message"),
    [
        (GRAY.astype(np.uint16) * 16, "a.png", "16-bit samples reach only 6.2%"),
        (GRAY.astype(np.uint16) * 64, "a.tiff", "16-bit samples reach only 24.9%"),
        (GRAY.astype(np.int32), "a.tiff", "32-bit samples reach only 0.0%"),
        (GRAY.astype(np.int32) - 9, "a.tiff", "int32 samples range from -9 to 246"),
        (GRAY.astype(np.float32), "a.tiff", "float32 samples range from 0 to 255"),
        (GRAY * np.float32("nan"), "a.tiff", "range from nan"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ambiguous_range_is_rejected(save_image, samples, name, message):
    with pytest.raises(InputError, match=message):
        open_image(save_image(samples, name))


def test_16_bit_color(tmp_path):
    path = tmp_path / "a.png"
    assert np.array_equal(read_gray(write_rgb16_png(path, GRAY * np.uint16(257))), GRAY)
    with pytest.raises(InputError, match="16-bit samples reach only"):
        open_image(write_rgb16_png(path, GRAY * np.uint16(16)))


def test_transparent_pixels_are_white(save_image):
    black = np.zeros_like(GRAY)
    for channels in ([black] * 3, [black]):
        ink = save_image(np.dstack([*channels, GRAY]), "ink.png")
        assert np.array_equal(read_gray(ink), 255 - GRAY)
        assert np.array_equal(np.asarray(open_image(ink, 4))[..., 3], GRAY)
    for samples, name in ((GRAY, "a.png"), (GRAY, "a.gif"), (GRAY * np.uint16(257), "b.png")):
        keyed = save_image(samples, name, transparency=0)
        assert np.array_equal(read_gray(keyed), np.where(GRAY, GRAY, 255))
    with pytest.raises(InputError, match="nothing in it is visible on a white background"):
        open_image(save_image(np.dstack([~black, GRAY]), "white.png"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tiff", {}),
        ("a.tiff", {"compression": "tiff_lzw"}),
        ("a.png", {}),
        ("a.webp", {"lossless": True}),
    ],
)
def test_exif_orientations(save_image, name, options):
    stored = [GRAY, GRAY[:, ::-1], GRAY[::-1, ::-1], GRAY[::-1]]
    stored += [GRAY.T, np.rot90(GRAY), GRAY[::-1, ::-1].T, np.rot90(GRAY, -1)]
    for orientation, pixels in enumerate(stored, 1):
        exif = Image.Exif()
        exif[TAGS.Orientation] = orientation
        path = save_image(pixels.copy(), name, exif=exif, **options)
        assert get_image_extent(path) == (1, 4, 8)
        assert np.array_equal(read_gray(path), GRAY)


@pytest.mark.parametrize("name", ["a.tiff", "a.gif", "a.png"])
def test_a_file_with_several_frames_is_a_clip(save_image, tmp_path, name):
    later = [Image.fromarray(GRAY // divisor) for divisor in (2, 4)]
    path = save_image(GRAY, name, save_all=True, append_images=later)
    tensor = Tensor("x", (1, 1, 3, 4, 8), np.dtype(np.uint8))
    assert get_image_extent(path) == (3, 4, 8)
    assert np.array_equal(
        read_images(path, tensor, Preprocess())[0, 0], [GRAY, GRAY // 2, GRAY // 4]
    )
    with pytest.raises(InputError, match="it has several frames"):
        read_images(tmp_path, Tensor("x", (1, 1, 4, 8), tensor.dtype), Preprocess())
