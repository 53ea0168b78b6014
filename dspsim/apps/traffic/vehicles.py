"""Decode the network's output map into a list of vehicles.

The map has five channels, each from 0 to 1: the score that a vehicle's centre lies in the cell,
that centre's offset in x and y, and the vehicle's width and height.
"""

from dataclasses import dataclass

import numpy as np

from dspsim.ir.graph import Array

MAX_VEHICLES = 1000
_OFFSET_SPAN_CELLS = 8
_SIZE_OCTAVES = 8
"""A size channel runs from half a cell to 128 cells, on a logarithmic scale."""
_NMS_IOU_THRESHOLD = 0.25
"""Two boxes whose intersection over union exceeds this are the same vehicle."""


@dataclass(frozen=True)
class Vehicle:
    """A box, by its centre and size as fractions of the image, and the network's score for it."""

    x: float
    y: float
    width: float
    height: float
    score: float


def encode_boxes(offsets_cells: Array, sizes_cells: Array) -> Array:
    """Encode offsets from a cell's centre, and sizes, as the four box channels."""
    sizes = (np.log2(sizes_cells) + 1) / _SIZE_OCTAVES
    return np.concatenate([offsets_cells / _OFFSET_SPAN_CELLS + 0.5, sizes]).clip(0, 1)


def find_vehicles(output: Array, min_score: float) -> tuple[Vehicle, ...]:
    """Decode one image's map with non-maximum suppression, in order of decreasing score."""
    rows, columns = np.nonzero(output[0] >= min_score)
    cells = output[:, rows, columns].T.astype(np.float64)
    grid = output.shape[:0:-1]
    offsets = (cells[:, 1:3] - 0.5) * _OFFSET_SPAN_CELLS
    centres = (np.stack([columns, rows], axis=1) + 0.5 + offsets) / grid
    sizes = 2 ** (cells[:, 3:] * _SIZE_OCTAVES - 1) / grid
    candidates = np.column_stack([centres, sizes, cells[:, 0]])[
        np.argsort(-cells[:, 0], kind="stable")
    ]
    vehicles: list[Vehicle] = []
    while len(candidates) and len(vehicles) < MAX_VEHICLES:
        best, candidates = candidates[0], candidates[1:]
        vehicles.append(Vehicle(*best.tolist()))
        intersection = compute_intersections(best, candidates)
        union = best[2] * best[3] + candidates[:, 2] * candidates[:, 3] - intersection
        candidates = candidates[intersection <= _NMS_IOU_THRESHOLD * union]
    return tuple(vehicles)


def compute_intersections(box: Array, boxes: Array) -> Array:
    """The intersection area of ``box`` with each of ``boxes``. Rows start x, y, width, height."""
    low = np.maximum(box[:2] - box[2:4] / 2, boxes[:, :2] - boxes[:, 2:4] / 2)
    high = np.minimum(box[:2] + box[2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2)
    return np.asarray((high - low).clip(0).prod(axis=1))
