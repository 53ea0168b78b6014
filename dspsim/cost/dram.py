"""The time for which a transfer occupies DRAM: bursts, row activations, turnaround and refresh.

``ddr.bytes_per_cycle`` is the rate of a long linear read, so it already contains refresh and that
read's activations. A transfer is charged relative to that read, and no loss is counted twice.
"""

import numpy as np

from dspsim.ir.arithmetic import Numeric
from dspsim.ir.dram import DramChannel
from dspsim.ir.platform import MemoryParameters


def compute_stream_efficiency(channel: DramChannel) -> float:
    """The fraction of the peak bandwidth that a long linear read reaches."""
    timing = channel.timing
    return (1 - timing.t_rfc / timing.t_refi) * _compute_row_efficiency(channel)


def _compute_row_efficiency(channel: DramChannel) -> float:
    data_clocks = channel.row_bytes / channel.bytes_per_clock
    return data_clocks / (channel.timing.t_rcd + data_clocks + channel.timing.t_rp)


def compute_service_bytes(
    ddr: MemoryParameters,
    size_bytes: Numeric,
    run_count: Numeric,
    pitch_bytes: Numeric,
    is_write: Numeric,
) -> Numeric:
    """The bytes of a linear read that would occupy the DDR port as long as this transfer does.

    The transfer has ``run_count`` equal contiguous runs whose starts are ``pitch_bytes`` apart.
    Runs start on burst boundaries, and activations do not overlap with data in other banks.
    """
    channel = ddr.dram
    if channel is None:
        return size_bytes
    timing, row_bytes = channel.timing, channel.row_bytes
    runs = np.maximum(run_count, 1)
    run_bytes = size_bytes / runs
    data_clocks = np.ceil(run_bytes / channel.burst_bytes) * (runs * timing.burst)
    # Runs that are less than a row apart share activations.
    rows_per_pitch = np.minimum(np.abs(pitch_bytes) / row_bytes, np.ceil(run_bytes / row_bytes))
    row_count = np.ceil(run_bytes / row_bytes + (runs - 1) * rows_per_pitch)
    row_clocks = timing.t_rcd + timing.t_rp + is_write * timing.t_wr
    turnaround_clocks = timing.cl + is_write * (timing.t_wtr - timing.cl)
    clocks = np.maximum(data_clocks + row_count * row_clocks, row_count * timing.t_rc)
    clocks = clocks + (size_bytes > 0) * turnaround_clocks
    return clocks * (channel.bytes_per_clock * _compute_row_efficiency(channel))
