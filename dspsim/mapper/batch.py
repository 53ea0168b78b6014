"""The measurements of several candidate schedules, as rows of one matrix."""

from typing import NamedTuple

import numpy as np

from dspsim.ir.graph import Array


class CandidateBatch(NamedTuple):
    """Each field has a last axis of candidates."""

    tiling_index: Array
    order_index: Array
    single_buffer_bytes: Array
    double_buffer_bytes: Array
    lower_bound: Array
    """Of the score: the kernels, and one transfer of each operand group, with the penalty."""
    penalty_factor: Array
    compute_cycles: Array
    step_count: Array
    unit_count: Array
    turn_count: Array
    """The number of units that share a DMA engine."""
    # The remaining fields have a first axis of operand groups.
    tile_count: Array
    fetch_count: Array
    reuse_distance: Array
    """The distinct tiles between two fetches of one tile."""
    part_count: Array
    """The distinct tiles that the units need in one step. A small region counts for less."""
    size_bytes: Array
    step_bytes: Array
    """The bytes of one transfer by every unit."""
    buffer_bytes: Array
    setup_cycles: Array
    staging_setup_cycles: Array
    run_count: Array
    pitch_bytes: Array


_SCALAR_FIELD_COUNT = CandidateBatch._fields.index("tile_count")
_GROUP_FIELD_COUNT = len(CandidateBatch._fields) - _SCALAR_FIELD_COUNT


def allocate_matrices(matrix_count: int, group_count: int, candidate_count: int) -> Array:
    row_count = _SCALAR_FIELD_COUNT + _GROUP_FIELD_COUNT * group_count
    return np.empty((matrix_count, row_count, candidate_count))


def unpack_batch(matrix: Array) -> CandidateBatch:
    """The fields as views of a matrix that has a column for each candidate."""
    by_group = matrix[_SCALAR_FIELD_COUNT:].reshape(_GROUP_FIELD_COUNT, -1, matrix.shape[1])
    return CandidateBatch(*matrix[:_SCALAR_FIELD_COUNT], *by_group)
