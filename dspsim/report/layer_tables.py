"""The tables of a run's layers. Each builder returns None if its table has no rows."""

from collections.abc import Sequence

from dspsim.report.formatting import (
    COMPUTE_PARTS,
    format_cause,
    format_dimensions,
    format_factor,
    format_number,
    format_percentage,
    format_size,
    format_time,
    has_single_core,
)
from dspsim.report.summary_lines import Record
from dspsim.report.tables import Cell, Table, build_cell
from dspsim.report.time_lines import group_fused_layers

_WORKLOAD_AND_CHIP_KEYS = ("input_shape", "network.", "outputs", "platform", "stream")
_MIN_EVEN_SPEEDUP = 0.995
"""The smallest speed-up that is formatted as 1.00x."""


def build_layer_comparison_table(runs: Sequence[Record]) -> Table | None:
    columns = {f"in {run['name']}": compute_layer_seconds(run) for run in runs}
    rows = [
        {"layer": Cell(name)}
        | {title: build_cell(seconds.get(name), format_time) for title, seconds in columns.items()}
        for name in dict.fromkeys(name for seconds in columns.values() for name in seconds)
    ]
    return Table("Each layer's time in each run", rows) if len(runs) > 1 and rows else None


def build_layers_table(run: Record, baseline: Record | None) -> Table | None:
    rows, baseline_seconds = [], compute_layer_seconds(baseline)
    for layer in run["layers"]:
        seconds, cache = layer["cycles"] / run["clock_hz"], layer["cache"] or {"hits": 0}
        speedup = compute_ratio(baseline_seconds.get(layer["name"]), seconds)
        shape, stride = layer["output_shape"] or [], layer["stride"] or []
        row = {
            "layer": Cell(layer["name"]),
            "op": Cell(layer["op"]),
            "shape": Cell(format_dimensions(shape[shape[0] == 1 :] if len(shape) > 1 else shape)),
            "kernel": Cell(format_dimensions(layer["kernel"])),
            "stride": Cell(format_dimensions(stride[:1] if len(set(stride)) == 1 else stride)),
            "time": build_cell(seconds, format_time),
            "share": build_cell(compute_ratio(seconds, run["seconds"]), format_percentage),
            "speed-up": build_cell(speedup, format_factor),
            "util.": build_cell(layer["utilization"] if layer["macs"] else None, format_percentage),
            "bottleneck": Cell(format_cause(layer["bottleneck"], has_single_core(run))),
            "overhead": _build_overhead_cell(layer),
            "group": build_cell(layer["fusion_group"]),
            "SNR": build_cell(layer["snr_db"], "{:.1f} dB".format),
            "cycles": build_cell(layer["cycles"]),
            "MACs": build_cell(layer["macs"]),
            "split": Cell(layer["split"]),
            "cores": build_cell(layer["cores"]),
            "stages": build_cell(layer["weight_stages"]),
            "weights": build_cell(layer["weight_bytes"], format_size),
            "DDR": build_cell(layer["ddr_read_bytes"] + layer["ddr_write_bytes"], format_size),
            "hits": build_cell(
                compute_ratio(cache["hits"], sum(cache.values())), format_percentage
            ),
        }
        rows.append(row)
    optional = ("util.", "SNR", "share", "hits", "overhead", "group", "split", "stages", "DDR")
    weights = [layer["cycles"] for layer in run["layers"]]
    table = Table("Layers", rows, (*optional, "op", "cores", "weights", "MACs", "cycles"), weights)
    return table.drop_empty_columns() if rows else None


def build_fusion_table(run: Record) -> Table | None:
    rows = []
    for number, layers in group_fused_layers(run).items():
        cycles, saved_bytes, recomputed_macs = (
            sum(layer[key] for layer in layers)
            for key in ("cycles", "saved_ddr_bytes", "recomputed_macs")
        )
        row = {
            "group": build_cell(number),
            "time": build_cell(cycles / run["clock_hz"], format_time),
            "DDR saved": build_cell(saved_bytes, format_size),
            "MACs recomputed": build_cell(recomputed_macs),
            "layers": Cell(", ".join(layer["name"] for layer in layers)),
        }
        rows.append(row)
    return Table("Fusion groups", rows) if rows else None


def _find_dense_run(result: Record, run: Record) -> Record | None:
    """Of the dense runs of the same workload and chip, the one with the fewest other settings."""
    settings = result["differences"][run["name"]]

    def list_changed_keys(other: Record) -> list[str]:
        other_settings = result["differences"][other["name"]]
        return [key for key, value in settings.items() if other_settings[key] != value]

    dense_runs = (
        other
        for other in result["runs"]
        if not other["compression"]
        and all(other[field] == run[field] for field in ("network", "dtype"))
        and not any(key.startswith(_WORKLOAD_AND_CHIP_KEYS) for key in list_changed_keys(other))
    )
    return min(dense_runs, key=lambda other: len(list_changed_keys(other)), default=None)


def build_compression_table(result: Record, run: Record) -> Table | None:
    """Compare ``run`` with a dense run in ``result``, if there is a comparable one."""
    if not run["compression"]:
        return None
    dense_run = _find_dense_run(result, run)
    dense_seconds = compute_layer_seconds(dense_run)
    layers = [layer for layer in run["layers"] if layer["compression"]]
    rows, regressions = [], {"time": list[str](), "size": list[str]()}
    for layer in layers:
        compression, seconds = layer["compression"], layer["cycles"] / run["clock_hz"]
        dense_bytes, sparse_bytes, delta_bytes, coded_bytes = compression["bytes"].values()
        speedup = compute_ratio(dense_seconds.get(layer["name"]), seconds)
        if speedup is not None and speedup < _MIN_EVEN_SPEEDUP:
            regressions["time"].append(layer["name"])
        if coded_bytes > dense_bytes:
            regressions["size"].append(layer["name"])
        sparsity = 1 - compression["nonzeros"] / compression["weights"]
        row = {
            "layer": Cell(layer["name"]),
            "zeros": build_cell(sparsity, format_percentage),
            "dense": build_cell(dense_bytes, _format_kibibytes),
            "sparse": build_cell(sparse_bytes, _format_kibibytes),
            "diffs": build_cell(delta_bytes, _format_kibibytes),
            "coded": build_cell(coded_bytes, _format_kibibytes),
            "execute": Cell(compression["execute"]),
            "DDR": build_cell(layer["ddr_read_bytes"] + layer["ddr_write_bytes"], format_size),
            "decode": build_cell(layer["causes"]["decode"], _format_cycles),
            "speed-up": build_cell(speedup, format_factor),
            "change": build_cell(compression["output_change"], format_percentage),
        }
        rows.append(row)
    sizes = ", ".join(f"{step} {format_size(n)}" for step, n in run["compression"]["bytes"].items())
    scope = f" in '{run['name']}'" * (run["name"] != result["runs"][0]["name"])
    notes = [f"All weights{scope}: {sizes}; decode {run['causes']['decode']:,.0f} cycles a core."]
    if dense_run and (speedup := compute_ratio(dense_run["seconds"], run["seconds"])):
        warning = ": compression LOSES" if speedup < _MIN_EVEN_SPEEDUP else ""
        notes.append(f"Speed-up over '{dense_run['name']}' {format_factor(speedup)}{warning}.")
    for quantity, names in regressions.items():
        if names:
            remainder = f" and {len(names) - 3} more" * (len(names) > 3)
            notes.append(f"Compression loses {quantity} in {', '.join(names[:3])}{remainder}.")
    title = f"Compression{scope}, with {'estimated ' * run['compression']['estimated']}sizes in KiB"
    weights = [layer["cycles"] for layer in layers]
    table = Table(title, rows, ("zeros", "execute", "DDR"), weights, " ".join(notes))
    return table.drop_empty_columns()


def compute_layer_seconds(run: Record | None) -> dict[str, float]:
    return {row["name"]: row["cycles"] / run["clock_hz"] for row in run["layers"]} if run else {}


def compute_ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator is not None and denominator else None


def _build_overhead_cell(layer: Record) -> Cell:
    """The largest part of the compute time other than MACs, as a fraction of the layer's time."""
    parts = {name: cycles for name, cycles in layer["compute_breakdown"].items() if name != "macs"}
    name = max(parts, key=parts.__getitem__)
    fraction = compute_ratio(parts[name], layer["cycles"]) or 0
    return Cell(f"{COMPUTE_PARTS[name]} {fraction:.0%}" if fraction >= 0.005 else "-")


def _format_kibibytes(size_bytes: float) -> str:
    return format_number(size_bytes / 1024)


def _format_cycles(cycles: float) -> str:
    scale, prefix = (1e6, "M") if cycles >= 1e6 else (1e3, "k") if cycles >= 1e3 else (1, "")
    return f"{format_number(cycles / scale)} {prefix}cyc"
