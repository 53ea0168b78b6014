"""Runs and descriptors of strided transfers, against hand arithmetic."""

import numpy as np
import pytest

from dspsim.cost.dma import legalize_transfer
from dspsim.ir.platform import DmaParameters

# Rows, columns, frames and channels of a spliced tile, from frames of 100x100x3 floats.
SHAPE = (5, 7, 2, 3)
SOURCE_STRIDES = (1200, 12, 120_000, 4)
TARGET_STRIDES = (168, 24, 12, 4)


@pytest.mark.parametrize("is_array", [False, True])
@pytest.mark.parametrize(
    ("max_rank", "max_pitch_bytes", "descriptor_count", "pitch_bytes"),
    [
        (4, 2**20, 1, 120_000),
        (3, 2**20, 5, 120_000),
        (3, 32767, 2, 12),  # only the frames are too far apart
        (2, 32767, 2 * 5, 12),
        (3, 1000, 2 * 5, 12),
        (1, 32767, 2 * 7 * 5, 120_000),
    ],
)
def test_dimensions_beyond_the_rank_or_pitch_repeat_the_descriptor(
    max_rank, max_pitch_bytes, descriptor_count, pitch_bytes, is_array
):
    dma = DmaParameters(1, 1.0, 0.0, 0.0, max_rank, max_pitch_bytes)
    shape = [np.array([extent]) for extent in SHAPE] if is_array else SHAPE
    geometry = legalize_transfer(shape, (SOURCE_STRIDES, TARGET_STRIDES), 4, dma)
    assert geometry == (5 * 7 * 2 * 12, 5 * 7 * 2, descriptor_count, pitch_bytes)


def test_evenly_spaced_axes_merge():
    dma = DmaParameters(1, 1.0, 0.0, 0.0, max_rank=2)
    assert legalize_transfer((5, 7, 3), ((140, 20, 4), (84, 12, 4)), 4, dma) == (420, 35, 1, 20)
    assert legalize_transfer((5, 7, 3), ((84, 12, 4), (84, 12, 4)), 4, dma) == (420, 1, 1, 0)
