"""``plan.json``: the mapping and the transfers of the simulated program, for firmware."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dspsim.analysis.run import Run
from dspsim.cost.dma import legalize_transfer
from dspsim.ir.arithmetic import divide_up
from dspsim.ir.commands import CommandSite
from dspsim.ir.expression import Evaluator, list_distinct_tiles
from dspsim.ir.loop_nest import LoopNest, Operand
from dspsim.ir.mapping import FusionGroup, NestMapping
from dspsim.ir.program import Copy, WeightStages
from dspsim.ir.tiling import list_operand_groups, order_dims, partition_tile
from dspsim.report.summary_lines import MAX_LISTED

type Json = dict[str, Any]

PLAN_FORMAT = 2
_COLUMNS = (
    *("buffer", "unit", "engine", "source", "source_address", "target", "target_address"),
    *("size_bytes", "rows", "box", "start_cycle", "end_cycle", "descriptors"),
)


def write_plan(path: Path, run: Run, list_all_transfers: bool = False) -> None:
    """Write one line per layer field. ``list_all_transfers`` lifts the ``MAX_LISTED`` limit."""
    platform = run.settings.platform
    is_complete = list_all_transfers or run.trace.commands.command_count <= MAX_LISTED
    head = {
        "format": PLAN_FORMAT,
        "name": run.name,
        "platform": platform.name,
        "cores": platform.cores,
        "pooled": platform.pooled,
        "synchronization": "barrier" if run.mapping.has_barriers else "dependencies",
        "complete": is_complete,
        "transfer_columns": _COLUMNS,
    }
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write(f'{{{_format_fields(head)},\n "layers": [')
        for index, layer in enumerate(_describe_nests(run, is_complete)):
            file.write(f"{',' * bool(index)}\n {{{_format_fields(layer, '  ')}\n }}")
        file.write("\n]}\n")


def _format_fields(fields: Json, indent: str = " ") -> str:
    encode = json.JSONEncoder(separators=(",", ":"), default=int).encode
    return ",".join(f'\n{indent}"{key}": {encode(value)}' for key, value in fields.items())


def _describe_nests(run: Run, is_complete: bool) -> Iterator[Json]:
    copies: dict[int, list[CommandSite]] = defaultdict(list)
    for site in run.trace.commands.sites:
        if isinstance(site.command, Copy):
            copies[site.command.source_index].append(site)
    weights = {each.source_index: each for each in run.program.weights}
    index = 0
    for group_index, group in enumerate(run.mapping.groups):
        frame = run.mapping.frames[group.frame_index] if run.mapping.frames else None
        if frame and frame.number:  # a stream lists the first frame of each task
            index += len(group.nests)
            continue
        address = group.loops.local_bytes if group.loops else 0
        for mapped in group.nests:
            transfers = (
                [row for site in copies[index] for row in _list_transfers(run, site)]
                if is_complete
                else None
            )
            yield {
                **_describe_schedule(mapped, group, run.settings.platform.pooled),
                "task": frame.task or None if frame else None,
                "group": group_index,
                "first_core": group.first_unit,
                "line_buffers": _describe_line_buffers(group) if mapped is group.nests[-1] else [],
                "buffers": _describe_buffers(mapped, group, address),
                "workspace": group.workspace,
                "weight_stages": _describe_stages(run, weights[index]) if index in weights else [],
                "weight_tiles": _describe_weight_tiles(run, weights.get(index)),
                "transfer_count": sum(math.prod(site.shape) for site in copies[index])
                if transfers is None
                else len(transfers),
                "transfers": transfers and sorted(transfers, key=lambda row: row[-3]),
            }
            address += mapped.schedule.local_bytes
            index += 1


def _describe_schedule(mapped: NestMapping, group: FusionGroup, is_pooled: bool) -> Json:
    nest, schedule = mapped.nest, mapped.schedule
    names, sizes = [dim.name for dim in nest.dims], tuple(dim.size for dim in nest.dims)
    split = (1,) * len(sizes) if is_pooled else schedule.split
    regions = [
        {"box": box, "tiles": [divide_up(b - a, n) for (a, b), n in zip(box, schedule.tile)]}
        for box in partition_tile(sizes, split, schedule.alignments)
    ]
    return {
        "name": nest.name,
        "step": nest.step,
        "op": nest.op,
        "fused": nest.fused,
        "precision": nest.precision,
        "unit": "host" if nest.kind == "host" else schedule.variant.unit,
        "dims": [{"name": dim.name, "size": dim.size, "role": dim.role} for dim in nest.dims],
        "split": dict(zip(names, schedule.split)),
        "tile": dict(zip(names, schedule.tile)),
        "order": schedule.order,
        "loops": [names[dim] for dim in order_dims(nest.dims, schedule.order)],
        "weights": "staged" if schedule.is_staged else "direct",
        "execute": nest.coded and ("skip_zeros" if schedule.variant.skip_zeros else "expand"),
        "regions": regions if mapped is group.nests[-1] else None,
        "tile_shares": partition_tile(schedule.tile, schedule.split, schedule.alignments)
        if is_pooled
        else None,
    }


def _describe_line_buffers(group: FusionGroup) -> list[Json]:
    described, address = [], 0
    for buffer in group.loops.line_buffers if group.loops else ():
        fields = {"address": address, "size_bytes": buffer.size_bytes, "extents": buffer.extents}
        halos = "kept" if buffer.has_halo else "recomputed"
        described.append({"name": buffer.storage.name, **fields, "halos": halos})
        address += buffer.size_bytes
    return described


def _describe_buffers(mapped: NestMapping, group: FusionGroup, address: int) -> list[Json]:
    """All local memories are laid out alike, in the order of this list."""
    nest, sizes = mapped.nest, mapped.schedule.buffer_sizes
    described: list[Json] = []
    slots = list(zip(sizes.operand_groups, mapped.schedule.depths))
    for operands, (_, depth) in zip(list_operand_groups(nest), slots):
        first = operands.operands[0]
        if operands.is_weights:
            described.append(
                {
                    "role": "weights",
                    "tensors": [operand.view.storage.name for operand in operands.operands],
                }
            )
        else:
            role = "input" if operands.input_indices else "output"
            described.append(
                {"role": role, "map": _describe_feature_map(first, nest, group, depth > 0)}
            )
    for role, size_bytes in (
        ("sums", sizes.accumulators),
        ("tables", sizes.tables),
        ("decoded", sizes.decoded),
    ):
        if size_bytes:
            described.append({"role": role})
            slots.append((size_bytes, 1))
    for entry, (size_bytes, depth) in zip(described, slots):
        entry |= {
            "addresses": [address + i * size_bytes for i in range(depth)],
            "size_bytes": size_bytes * (depth > 0),
        }
        address += depth * size_bytes
    return described


def _describe_feature_map(
    operand: Operand, nest: LoopNest, group: FusionGroup, is_transferred: bool
) -> Json:
    view, item_bytes = operand.view, operand.view.storage.dtype.itemsize
    memory, address, _ = group.allocations[view.storage] if is_transferred else ("local", None, 0)
    return {
        "name": view.storage.name,
        "dtype": view.storage.dtype.name,
        "memory": memory,
        "address": address,
        "offset_bytes": view.offset * item_bytes,
        "shape": view.shape,
        "strides_bytes": [stride * item_bytes for stride in view.strides],
        "axes": [
            access._asdict() | {"dim": None if access.dim is None else nest.dims[access.dim].name}
            for access in operand.axes
        ],
    }


def _describe_weight_tiles(run: Run, weights: WeightStages | None) -> list[Json]:
    if weights is None:
        return []
    described: list[Json] = []
    if weights.table_bytes:
        described.append(
            {"box": None, "address": weights.table_address, "size_bytes": weights.table_bytes}
        )
    indices = [weights.condition, weights.address, weights.size_bytes]
    indices += [each for start, extent in weights.bounds for each in (start, start + extent)]
    for address, size_bytes, *edges in list_distinct_tiles(indices).tolist():
        described.append(
            {
                "box": list(zip(edges[::2], edges[1::2])),
                "address": address,
                "size_bytes": size_bytes,
            }
        )
    return described


def _describe_stages(run: Run, weights: WeightStages) -> list[Json]:
    if weights.prefetch_queue is None or not weights.stage_count:
        return []
    table = run.trace.commands
    transfers = list(
        _list_transfers(run, table.sites[table.queues[weights.prefetch_queue].sites[-1]])
    )
    return [
        {
            "address": stage[0][6],
            "start_cycle": stage[0][10],
            "size_bytes": sum(row[7] for row in stage),
            "transfers": len(stage),
        }
        for stage in itertools.batched(transfers, weights.transfers_per_stage, strict=False)
    ]


def _list_transfers(run: Run, site: CommandSite) -> Iterator[Sequence[Any]]:
    """Rows of ``_COLUMNS``, in the order of the site's iterations."""
    copy, queue, evaluator = site.command, run.program.queues[site.queue], Evaluator()
    assert isinstance(copy, Copy)
    assert queue.engine is not None
    architecture, source, target = run.program.architecture, copy.source, copy.target
    dma = next(
        engine.parameters for engine in architecture.dma_engines if engine.name == queue.engine
    )
    remote, local = (target, source) if copy.kind == "outputs" else (source, target)
    strides = (
        evaluator.evaluate_all(remote.strides_bytes),
        evaluator.evaluate_all(local.strides_bytes),
    )
    size_bytes, run_count, descriptor_count, _ = legalize_transfer(
        evaluator.evaluate_all(source.shape), strides, source.dtype.itemsize, dma
    )
    lanes = np.arange(queue.instance_count) + queue.first_lane
    engines = np.array(
        [architecture.get_engine_index(queue.engine, lane) for lane in lanes.tolist()]
    )
    edges = [each for start, extent in copy.bounds for each in (start, start + extent)]
    columns = [
        size_bytes * (evaluator.evaluate_index(copy.condition) > 0),
        *(lanes, engines, run_count, descriptor_count),
        *(
            site.select_rows(each).round().astype(np.int64)
            for each in (run.trace.start, run.trace.end)
        ),
        *evaluator.evaluate_all((source.address, target.address, *edges)),
    ]
    # The transposition puts outer loops first, and the instances stay innermost.
    order = (*reversed(range(len(site.loops))), len(site.loops))
    rows = np.stack(
        [np.broadcast_to(c, site.shape).transpose(order).ravel() for c in columns], axis=1
    )
    nonempty_rows = rows[rows[:, 0] > 0].tolist()
    for size, lane, engine, runs, descriptors, start, end, first, second, *box in nonempty_rows:
        addresses = (source.memory, first, target.memory, second)
        bounds = list(zip(box[::2], box[1::2])) or None
        yield (
            copy.buffer_index,
            lane,
            engine,
            *addresses,
            size,
            runs,
            bounds,
            start,
            end,
            descriptors,
        )
