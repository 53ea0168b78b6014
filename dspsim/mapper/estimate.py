"""The time that candidates would take: fill, steady state and drain.

Estimates only rank candidates. Every reported cycle comes from the simulator.
"""

from typing import NamedTuple

import numpy as np

from dspsim.caching import BoundedCache
from dspsim.cost.dma import compute_staging_cycles
from dspsim.cost.dram import compute_service_bytes
from dspsim.ir.arithmetic import ALIGNMENT_BYTES, Numeric, align_size
from dspsim.ir.graph import Array
from dspsim.ir.loop_nest import LoopNest
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import HOP_DEPTH, list_operand_groups
from dspsim.mapper.batch import CandidateBatch

_USABLE_FRACTION = 0.9
"""Of a port's time. Prefetching beyond it would delay the running nest's own transfers."""


class NestContext(NamedTuple):
    """Per-nest constraints: operand placement, ``workspace_bytes`` and prefetched weight bytes."""

    is_on_chip: tuple[bool, ...]
    """For each operand group, whether it is a feature map in shared memory."""
    workspace_bytes: int
    """Shared memory for staged weights and for tiles between two hops."""
    prefetched_bytes: int
    preloaded_bytes: int = 0
    """If positive, the weights are in a buffer of this size from the start."""
    ddr_penalty: float = 0.0
    """The fraction of the nest's DDR time by which it is taken to delay other nests."""


class Times(NamedTuple):
    busy_cycles: tuple[Array, Array]
    """With one buffer and with two, if the ports keep up."""
    floor_cycles: Array
    """The lower bound that the ports and the staging engines impose."""
    port_cycles: Array
    """How long the busier port is in use."""
    ddr_bytes: Array
    shared_bytes: Array
    """Through the two ports, while the nest runs."""
    workspace_bytes: Numeric


class _Staging(NamedTuple):
    """Transfers between DDR and the shared memory."""

    size_bytes: Numeric = 0.0
    cycles: Numeric = 0.0
    exposed_cycles: Numeric = 0.0
    """The cycles that do not overlap with computation."""
    workspace_bytes: Numeric = 0
    remaining_cycles: Numeric = 0.0
    """The work that is still to do when the last weights have arrived."""


class _Transfers(NamedTuple):
    """Between local memory and the next memory of each operand group."""

    cycles: Array
    """The cycles of one transfer by every unit, for each operand group."""
    end_cycles: Array
    """The first fetches and the last store."""
    busy_cycles: tuple[Array, Array]
    ddr_bytes: Array
    shared_bytes: Array


class BatchEstimator:
    """Keeps the terms that do not depend on a nest's context, or on the chip's bandwidths."""

    def __init__(self, batch: CandidateBatch, nest: LoopNest, platform: Platform) -> None:
        self.batch, groups = batch, list_operand_groups(nest)
        index = len(groups) - 2 if len(groups) > 1 and groups[-2].is_weights else None
        self._weight_index = index
        self._table_bytes = align_size(nest.coded.table_bytes) if nest.coded else 0
        self._service_bytes = batch.size_bytes
        """The equivalent bytes for which one transfer occupies DDR."""
        if platform.ddr.dram:
            is_write = np.arange(len(groups))[:, None] == len(groups) - 1
            geometry = (batch.size_bytes, batch.run_count, batch.pitch_bytes)
            self._service_bytes = compute_service_bytes(platform.ddr, *geometry, is_write)
        self._ddr_step_bytes = batch.step_bytes * (self._service_bytes / batch.size_bytes)
        self._setup_cycles = batch.turn_count * batch.setup_cycles
        self._engine_cycles = batch.size_bytes * (batch.turn_count / platform.fetch_bytes_per_cycle)
        counts = batch.fetch_count
        # Loops nest, so a step that fetches an operand also fetches each that changes more often.
        ranks = counts * len(counts) - np.arange(len(counts))[:, None]
        self._precedes = ranks > ranks[:, None]
        self._step_cycles = batch.compute_cycles / batch.step_count
        self._transfers = BoundedCache[_Transfers](4)
        if index is not None:
            tile_count, part_count = batch.tile_count[index], batch.part_count[index]
            self._weight_count = tile_count * part_count
            self._weight_bytes = self._weight_count * batch.size_bytes[index] + self._table_bytes
            self._weight_bytes += tile_count * np.ceil(part_count) * ALIGNMENT_BYTES
            self._max_weight_bytes = float(self._weight_bytes.max())
            first_pass_fraction = 1 / tile_count - 1 / counts[index]
            self._remaining_cycles = (
                batch.reuse_distance[index] * first_pass_fraction * batch.compute_cycles
            )

    def _compute_staging_cycles(self, index: int, count: Numeric, platform: Platform) -> Numeric:
        setup_cycles = self.batch.staging_setup_cycles[index]
        return compute_staging_cycles(count, self._service_bytes[index], setup_cycles, platform)

    def _estimate_hop(self, index: int, platform: Platform) -> _Staging:
        batch = self.batch
        cycles = self._compute_staging_cycles(index, batch.unit_count, platform)
        later_count = batch.fetch_count[index] - 1
        workspace_bytes = batch.buffer_bytes[index] * batch.unit_count * HOP_DEPTH
        later_bytes = later_count * batch.step_bytes[index]
        return _Staging(later_bytes, later_count * cycles, cycles, workspace_bytes)

    def _estimate_weights(
        self, index: int, fetch_cycles: Array, context: NestContext, platform: Platform
    ) -> _Staging:
        """Weights that reach all units through a ring of ``context.workspace_bytes``."""
        if context.preloaded_bytes:
            is_too_large = self._weight_bytes > context.preloaded_bytes
            return _Staging(workspace_bytes=np.where(is_too_large, np.inf, 0))
        batch, ring_bytes = self.batch, context.workspace_bytes
        is_resident = self._weight_bytes <= ring_bytes
        is_always_resident = is_resident.all()
        if is_always_resident and self._max_weight_bytes <= context.prefetched_bytes:
            return _Staging(remaining_cycles=self._remaining_cycles)
        size_bytes, slot_bytes = batch.size_bytes[index], batch.buffer_bytes[index]
        part_count, early_count = batch.part_count[index], context.prefetched_bytes / size_bytes
        exposed = self._compute_staging_cycles(index, part_count - early_count, platform)
        if is_always_resident:
            late_count = np.maximum(0, self._weight_count - early_count)
            cycles = self._compute_staging_cycles(index, late_count, platform)
            return _Staging(late_count * size_bytes, cycles, exposed, 0, self._remaining_cycles)
        # A tile is transferred again if the ring has moved on before its next use.
        reuse_count = batch.reuse_distance[index] * np.ceil(part_count) + 1
        is_retained = is_resident | (reuse_count * slot_bytes <= ring_bytes)
        late_count = np.where(
            is_retained, self._weight_count, part_count * batch.fetch_count[index]
        )
        late_count = np.maximum(0, late_count - early_count)
        cycles = self._compute_staging_cycles(index, late_count, platform)
        # With capacity for less than two steps, prefetching and fetching alternate.
        slot_count = np.minimum(np.maximum(ring_bytes // slot_bytes, 1), part_count)
        is_serial = ~is_resident & (2 * part_count * slot_bytes > ring_bytes)
        cycles = cycles + late_count * fetch_cycles / slot_count * is_serial
        # Units that share tiles should have all of a step's at once.
        is_shared = (part_count > 1) & (batch.step_bytes[index] > 1.5 * size_bytes * part_count)
        required_bytes = slot_bytes * np.where(is_shared, np.ceil(part_count) + 1, 1)
        return _Staging(
            late_count * size_bytes,
            cycles,
            exposed,
            np.maximum(required_bytes, self._table_bytes) * ~is_resident,
            self._remaining_cycles * is_retained,
        )

    def _estimate_transfers(
        self, is_on_chip: tuple[bool, ...], shared_rate: float, ddr_rate: float
    ) -> _Transfers:
        batch, on_chip = self.batch, np.array(is_on_chip)
        step_bytes = np.where(on_chip[:, None], batch.step_bytes, self._ddr_step_bytes)
        streaming = step_bytes / np.where(on_chip, shared_rate, ddr_rate)[:, None]
        # Units with equal tiles run in lockstep, so that no set-up overlaps another's streaming.
        cycles = self._setup_cycles + np.maximum(self._engine_cycles, streaming)
        ends, moved_bytes = np.add.reduce(cycles), batch.fetch_count * step_bytes
        before = np.add.reduce(self._precedes * cycles, 1) - self._step_cycles
        stall = np.maximum(before + cycles, 0) - np.maximum(before, 0)
        single = batch.compute_cycles + np.add.reduce(batch.fetch_count * cycles)
        double = batch.compute_cycles + ends + np.add.reduce((batch.fetch_count - 1) * stall)
        return _Transfers(
            cycles, ends, (single, double), ~on_chip @ moved_bytes, on_chip @ moved_bytes
        )

    def estimate_times(self, context: NestContext, is_staged: bool, platform: Platform) -> Times:
        index, is_on_chip = self._weight_index, list(context.is_on_chip)
        staging = _Staging()
        for other in () if platform.direct else range(len(is_on_chip)):
            if other != index and not is_on_chip[other]:
                is_on_chip[other] = True
                staging = _Staging(*map(np.add, staging, self._estimate_hop(other, platform)))
        if is_staged and index is not None:
            is_on_chip[index] = True
        shared_rate, ddr_rate = platform.shared.bytes_per_cycle, platform.ddr.bytes_per_cycle
        key = (tuple(is_on_chip), shared_rate, 1.0 if all(is_on_chip) else ddr_rate)
        transfers = self._transfers.get_or_create(key, lambda: self._estimate_transfers(*key))
        weights = _Staging()
        if is_staged and index is not None:
            context = context._replace(
                workspace_bytes=context.workspace_bytes - staging.workspace_bytes
            )
            weights = self._estimate_weights(index, transfers.cycles[index], context, platform)
        staged_bytes = weights.size_bytes + staging.size_bytes
        shared_bytes = transfers.shared_bytes + staged_bytes
        ddr_bytes = transfers.ddr_bytes + staged_bytes
        exposed = weights.exposed_cycles + staging.exposed_cycles
        single, double = transfers.busy_cycles
        ports = np.maximum(ddr_bytes / ddr_rate, shared_bytes / shared_rate)
        staged = weights.cycles + np.maximum(staging.cycles, weights.remaining_cycles)
        # After the last byte has arrived, its tile is still to be computed.
        floor = np.maximum(ports, staged + transfers.end_cycles)
        floor += self._step_cycles + staging.exposed_cycles
        workspace_bytes = weights.workspace_bytes + staging.workspace_bytes
        busy = (single + exposed, double + exposed)
        return Times(busy, floor, ports, ddr_bytes, shared_bytes, workspace_bytes)


def compute_idle_bytes(
    cycles: float, ddr_bytes: float, shared_bytes: float, is_staged: bool, platform: Platform
) -> float:
    """The bytes that later nests could prefetch in that time, besides this traffic."""
    staging_rate = platform.staging.engines * platform.staging.bytes_per_cycle
    ports = (
        (platform.ddr.bytes_per_cycle, ddr_bytes),
        (platform.shared.bytes_per_cycle, shared_bytes),
        (staging_rate, ddr_bytes * is_staged),
    )
    return max(0.0, min(_USABLE_FRACTION * rate * cycles - used for rate, used in ports))
