"""Decompose a dilated window into undilated windows on subsampled views (space-to-batch).

Outputs one period apart read inputs one dilation apart. Each residue of the output index, a
*phase*, is therefore an undilated window on a strided view, and a tile's halo holds only taps that
it uses. Phases whose views have equal sizes and padding share a loop nest, as a batch dimension.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from dspsim.ir.graph import Shape
from dspsim.ir.view import View
from dspsim.ops.window import WindowAxis

PHASE_DIMENSION_NAMES = ("frame_phases", "row_phases", "column_phases")

MIN_PERIOD = 3
"""Below this period, the halo costs less than the additional loop nests."""
SMALL_INPUT_SIZE, MIN_SMALL_INPUT_PERIOD = 16384, 5
"""On fewer input values, the fixed cost of each loop nest matters more."""


class Lattice(NamedTuple):
    """The indices ``start + phase * phase_step + i * step``, for ``i`` below ``size``."""

    start: int
    size: int
    step: int = 1
    phase_step: int = 1


class Subgrid(NamedTuple):
    """Consecutive phases along one axis."""

    phase_count: int
    inputs: Lattice
    outputs: Lattice
    window: WindowAxis
    """Over the inputs of one phase."""


def get_period(window: WindowAxis) -> int:
    """The distance between outputs whose windows lie on the same subsampled inputs."""
    return 1 if window.taps == 1 else window.dilation // math.gcd(window.stride, window.dilation)


def _split_axis(window: WindowAxis, output_count: int, min_period: int) -> list[Subgrid]:
    period, stride, dilation = get_period(window), window.stride, window.dilation
    whole_axis = [Subgrid(1, Lattice(0, window.size), Lattice(0, output_count), window)]
    if period < min_period:
        return whole_axis
    subgrids, phase = [], 0
    while phase < min(period, output_count):
        shift, start = divmod(phase * stride - window.before, dilation)
        if start >= window.size:
            return whole_axis
        inputs = Lattice(start, len(range(start, window.size, dilation)), dilation, stride)
        outputs = Lattice(phase, len(range(phase, output_count, period)), period)
        # The run ends where the shift, the input count or the output count changes.
        input_limit = min(dilation, window.size - (inputs.size - 1) * dilation)
        output_limit = min(period, output_count - (outputs.size - 1) * period)
        phase_count = min(len(range(start, input_limit, stride)), output_limit - phase)
        phase_window = WindowAxis(inputs.size, window.taps, stride * period // dilation, 1, -shift)
        subgrids.append(Subgrid(phase_count, inputs, outputs, phase_window))
        phase += phase_count
    return subgrids


def list_subgrids(
    windows: Sequence[WindowAxis], output_shape: Shape, input_size: int, is_forced: bool = False
) -> list[tuple[Subgrid, ...]]:
    """Return a subgrid of each axis for every loop nest, or nothing if no axis is decomposed.

    With ``is_forced``, every dilated axis is decomposed, however small its period.
    """
    min_period = MIN_PERIOD if input_size >= SMALL_INPUT_SIZE else MIN_SMALL_INPUT_PERIOD
    if not is_forced and all(get_period(window) < min_period for window in windows):
        return []
    axes = [
        _split_axis(*each, 2 if is_forced else MIN_PERIOD) for each in zip(windows, output_shape)
    ]
    if all(subgrids[0].window is window for subgrids, window in zip(axes, windows)):
        return []
    return list(itertools.product(*axes))


def view_subgrids(view: View, first_axis: int, subgrids: Sequence[Subgrid], is_input: bool) -> View:
    """Replace three axes from ``first_axis`` on by their phases, then the indices in a phase."""
    lattices = [subgrid.inputs if is_input else subgrid.outputs for subgrid in subgrids]
    pairs, stop = list(zip(lattices, view.strides[first_axis:])), first_axis + len(subgrids)
    shape = (
        *(subgrid.phase_count for subgrid in subgrids),
        *(lattice.size for lattice in lattices),
    )
    strides = (
        *(lattice.phase_step * stride for lattice, stride in pairs),
        *(lattice.step * stride for lattice, stride in pairs),
    )
    return View(
        view.storage,
        (*view.shape[:first_axis], *shape, *view.shape[stop:]),
        (*view.strides[:first_axis], *strides, *view.strides[stop:]),
        view.offset + sum(lattice.start * stride for lattice, stride in pairs),
    )


def format_step(step: str, subgrids: Sequence[Subgrid]) -> str:
    starts = ",".join(
        str(subgrid.outputs.start) for subgrid in subgrids if subgrid.outputs.step > 1
    )
    return f"{step} from phase {starts}".strip()
