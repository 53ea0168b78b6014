"""Mosaics of augmented crops, and their target maps."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageFilter

from dspsim.apps.traffic.scene import Scene
from dspsim.apps.traffic.train.lighting import augment_lighting
from dspsim.apps.traffic.vehicles import compute_intersections, encode_boxes
from dspsim.frontend.contrast import normalize_contrast
from dspsim.frontend.zoo import light
from dspsim.ir.graph import Array

INPUT_PIXELS = light.INPUT[-1]
CELL_PIXELS = light.FIRST_STRIDE * light.POOL
CROP_PIXELS = 128
MOSAIC_ROWS, MOSAIC_COLUMNS = 3, 4
_SYNTHETIC_FRACTION = 0.05
_UNNORMALIZED_FRACTION = 0.07
"""These crops skip contrast normalization, so that the model also accepts plain RGB arrays."""
_MAX_PASTED_PIXELS = 90


def generate_mosaics(
    cameras: Sequence[Sequence[Scene]], synthetic: Sequence[Scene], rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Yield images of shape (3, height, width) with values from 0 to 1, and their target maps.

    Small crops hold more vehicles per pixel. Tiling them into one image keeps the fraction of
    cells that read zero padding close to that of a whole photo.
    """
    # Square-root weights neither ignore nor overfit a camera with few photos.
    weights = np.sqrt([len(photos) for photos in cameras])
    cumulative = np.cumsum(weights / weights.sum() * (1 - _SYNTHETIC_FRACTION))
    groups = [*cameras, synthetic]

    def sample_scene() -> Scene:
        group = groups[np.searchsorted(cumulative, rng.random())]
        return group[int(rng.integers(len(group)))]

    def sample_crop() -> tuple[Array, Array]:
        image, boxes = _crop_scene(sample_scene(), rng)
        for _ in range(rng.integers(1, 3) if rng.random() < 0.35 else 0):
            boxes = _paste_vehicle(image, boxes, sample_scene(), rng)
        if rng.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            boxes[:, 0] = CROP_PIXELS - boxes[:, 0]
        if rng.random() < 0.12:
            image = image.filter(ImageFilter.SMOOTH)
        planes = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
        planes = augment_lighting(planes, boxes, rng)
        if rng.random() >= _UNNORMALIZED_FRACTION:
            planes = normalize_contrast(planes)
        return planes / 255, build_target_map(boxes / CELL_PIXELS, CROP_PIXELS // CELL_PIXELS)

    while True:
        rows = [[sample_crop() for _ in range(MOSAIC_COLUMNS)] for _ in range(MOSAIC_ROWS)]
        yield (
            np.block([[planes for planes, _ in row] for row in rows]),
            np.block([[target for _, target in row] for row in rows]),
        )


def build_target_map(boxes_cells: Array, side_cells: int) -> Array:
    """The ideal output: a Gaussian with peak 1 at each box's centre, and the box's encoding."""
    target = np.zeros((light.CLASSES, side_cells, side_cells), np.float32)
    if not len(boxes_cells):
        return target
    cell_centres = np.mgrid[:side_cells, :side_cells][::-1] + 0.5
    centres, sizes = boxes_cells[:, :2], boxes_cells[:, 2:]
    sigmas = np.maximum(sizes / 6, 0.5)[..., None, None]
    distances = np.square((cell_centres - centres[..., None, None]) / sigmas).sum(axis=1)
    is_inside = ((centres >= 0) & (centres < side_cells)).all(axis=1)
    distances -= (distances.min(axis=(1, 2)) * is_inside)[:, None, None]
    heatmap = np.exp(-distances.min(axis=0) / 2)
    mask = heatmap > 0.01
    nearest = distances.argmin(axis=0)[mask]
    target[0, mask] = heatmap[mask]
    target[1:, mask] = encode_boxes(centres[nearest].T - cell_centres[:, mask], sizes[nearest].T)
    return target


def _crop_scene(scene: Scene, rng: np.random.Generator) -> tuple[Image.Image, Array]:
    """A randomly scaled window, usually around a vehicle, and its boxes in crop pixels."""
    scale_sigma = 0.08 if rng.random() < 0.5 else 0.33
    zoom = np.exp(rng.normal(0, scale_sigma) + rng.normal(0, scale_sigma / 3, 2))
    extent = np.minimum(CROP_PIXELS / INPUT_PIXELS / zoom, 1)
    centre = rng.random(2)
    if len(scene.boxes) and rng.random() < 0.6:
        centre = scene.boxes[rng.integers(len(scene.boxes)), :2] + (centre - 0.5) * extent * 0.7
    corner = (centre - extent / 2).clip(0, 1 - extent)
    boxes = (scene.boxes - np.append(corner, (0, 0))) / np.tile(extent, 2) * CROP_PIXELS
    is_visible = abs(boxes[:, :2] - CROP_PIXELS / 2) < (CROP_PIXELS + boxes[:, 2:]) / 2
    image = _resample_window(scene.image, corner, extent, (CROP_PIXELS, CROP_PIXELS))
    return image, boxes[is_visible.all(axis=1)]


def _resample_window(
    image: Image.Image, corner: Array, extent: Array, size: tuple[int, int]
) -> Image.Image:
    window = np.append(corner, corner + extent).clip(0, 1) * np.tile(image.size, 2)
    return image.resize(size, Image.Resampling.BILINEAR, tuple(window))


def _paste_vehicle(
    image: Image.Image, boxes: Array, source: Scene, rng: np.random.Generator
) -> Array:
    """Copy one vehicle of ``source`` into ``image``, to decorrelate vehicles and backgrounds."""
    if not len(source.boxes):
        return boxes
    source_box = source.boxes[rng.integers(len(source.boxes))]
    size = source_box[2:] * INPUT_PIXELS * np.exp(rng.normal(0.1, 0.3))
    size = (size * min(1, _MAX_PASTED_PIXELS / size.max())).astype(int) + 2
    corner = rng.integers(0, CROP_PIXELS - size)
    box = np.append(corner + size / 2, size)
    is_occluded = compute_intersections(box, boxes) > 0.25 * boxes[:, 2:].prod(axis=1)
    overlaps = compute_intersections(source_box, source.boxes) > 0.2 * source_box[2:].prod()
    if is_occluded.any() or overlaps.sum() > 1:
        return boxes
    source_corner = source_box[:2] - source_box[2:] / 2
    patch = _resample_window(source.image, source_corner, source_box[2:], tuple(size))
    x, y = (np.linspace(-1, 1, length) ** 4 for length in size)
    opacity = (2.6 - 2 * (x + y[:, None])).clip(0, 1)
    image.paste(patch, tuple(corner), Image.fromarray((opacity * 255).astype(np.uint8)))
    return np.vstack([boxes, box])
