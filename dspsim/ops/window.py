"""The geometry of a window that slides over one, two or three axes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dspsim.ir.graph import Shape
from dspsim.ir.loop_nest import AffineAccess
from dspsim.ops.base import NodeContext, UnsupportedNodeError


class WindowAxis(NamedTuple):
    """A window along one axis."""

    size: int = 1
    """The length of the input."""
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    """Padding. A negative amount crops."""
    ceil: bool = False
    is_contiguous: bool = False
    """Whether to fetch the inputs between the taps too."""

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        last_start = self.size + self.before + self.after - self.span
        if not self.ceil:
            return last_start // self.stride + 1
        # As in onnxruntime, no window starts in the trailing padding.
        return min(-(-last_start // self.stride), (self.size + self.before - 1) // self.stride) + 1

    @property
    def step(self) -> int:
        """The distance between the inputs that any window touches; only those are fetched."""
        if self.is_contiguous:
            return 1
        return self.stride if self.taps == 1 else math.gcd(self.stride, self.dilation)

    def get_access(self, dim: int) -> AffineAccess:
        return AffineAccess(dim, self.stride, -self.before, self.span, self.step)


def get_tile_steps(windows: Sequence[WindowAxis]) -> tuple[Shape, Shape]:
    """Return the strides and the dilations, counted in fetched inputs."""
    return (
        tuple(s.stride // s.step for s in windows),
        tuple(max(1, s.dilation // s.step) for s in windows),
    )


def extend_to_3d(windows: Sequence[WindowAxis]) -> tuple[WindowAxis, ...]:
    return (WindowAxis(),) * (3 - len(windows)) + tuple(windows)


def read_window(context: NodeContext, taps: Sequence[int]) -> tuple[list[WindowAxis], str]:
    """The attributes that convolutions and pools share, with ``auto_pad`` not yet applied."""
    shape = context.get_input(0).shape
    rank = len(shape) - 2
    if not 1 <= rank <= 3:
        raise UnsupportedNodeError(
            f"needs batch, channels and 1 to 3 more axes, but its input is {shape}"
        )
    strides = context.get_attribute("strides") or (1,) * rank
    dilations = context.get_attribute("dilations") or (1,) * rank
    auto_pad = context.get_choice("auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    pads = (auto_pad == "NOTSET" and context.get_attribute("pads")) or (0,) * 2 * rank
    if {len(taps), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise UnsupportedNodeError(
            f"kernel, strides, dilations and pads must match its {rank}D input {shape}"
        )
    if min(*taps, *strides, *dilations) < 1 or min(pads) < 0:
        raise UnsupportedNodeError(
            "kernel, strides and dilations must be positive, and pads not negative"
        )
    return list(map(WindowAxis, shape[2:], taps, strides, dilations, pads, pads[rank:])), auto_pad


def read_window_axes(context: NodeContext, taps: Sequence[int]) -> tuple[WindowAxis, ...]:
    """The window of a Conv or a pool."""
    shape = context.get_input(0).shape
    (unpadded_windows, auto_pad) = read_window(context, taps)
    windows = []
    for window in unpadded_windows:
        if auto_pad.startswith("SAME"):
            total = max(
                0, (window.size - 1) // window.stride * window.stride + window.span - window.size
            )
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            window = window._replace(before=before, after=total - before)
        elif context.get_attribute("ceil_mode"):
            window = window._replace(ceil=True)
        if window.outputs < 1:
            raise UnsupportedNodeError(
                f"its window {tuple(taps)} is larger than its padded input {shape[2:]}; "
                "use a larger input, more padding or a smaller kernel"
            )
        windows.append(window)
    return tuple(windows)
