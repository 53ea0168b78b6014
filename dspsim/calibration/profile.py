"""Match the rows of a per-layer profile to the layers that the simulator runs."""

from dataclasses import replace

from dspsim.calibration.measurements import Measurement, MeasurementFile
from dspsim.calibration.predict import TimePrediction, predict_rows
from dspsim.driver import CompilationCache
from dspsim.spreadsheets import unescape_formula


def merge_fused_rows(measurements: MeasurementFile, cache: CompilationCache) -> MeasurementFile:
    """Add the time of each node that is no layer, such as a fused Relu, to its producer's row."""
    rows: list[Measurement] = []
    merged_names, omitted_names = [], []
    reference: TimePrediction | None = None
    row_indices: dict[str, int] = {}
    node_names: dict[str, str] = {}
    for row in measurements.rows:
        name = row.workload.layer
        if not isinstance(name, str):
            rows.append(row)
            continue
        network_row = replace(row, name="", location="", value=1, unit="s")
        network_row = replace(network_row, workload=row.workload._replace(layer=None))
        if reference is None or replace(reference.measurement, location="") != network_row:
            (reference,) = predict_rows([replace(network_row, location=row.location)], cache=cache)
            row_indices = {}
            node_names = _index_node_names(reference)
        name = node_names.get(name) or node_names.get(unescape_formula(name).strip(), name)
        row = replace(row, workload=row.workload._replace(layer=name))
        producer_name = _find_producer_layer(name, reference)
        if producer_name == name:
            row_indices[name] = len(rows)
            rows.append(row)
        elif producer_name in row_indices and _is_additive(rows[row_indices[producer_name]], row):
            index = row_indices[producer_name]
            rows[index] = replace(rows[index], value=rows[index].value + row.value)
            merged_names.append(name)
        else:
            omitted_names.append(name)
    notes = [
        f"{description}: {', '.join(names[:3])}{' and others' * (len(names) > 3)}"
        for description, names in (
            ("these nodes' times are added to the layers that run them", merged_names),
            ("these nodes are no layers of their own, and are left out", omitted_names),
        )
        if names
    ]
    if not rows:
        return measurements
    return measurements._replace(rows=rows, notes=(*measurements.notes, *notes))


def _index_node_names(reference: TimePrediction) -> dict[str, str]:
    """Return each node's name by itself, and by its form in a CSV cell, which collapses spaces."""
    names = [node.name for node in reference.run.model.reference_graph.nodes]
    names += [nest.name for nest in reference.nests]
    return {" ".join(name.split()): name for name in names} | {name: name for name in names}


def _is_additive(first: Measurement, second: Measurement) -> bool:
    unit = first.unit.lower()
    is_duration = unit in ("s", "ms", "us", "ns") or unit.endswith("cycles")
    return is_duration and unit == second.unit.lower()


def _find_producer_layer(name: str, reference: TimePrediction) -> str | None:
    """Return the layer that node ``name`` is fused or folded into, or ``name`` if it is unknown."""
    graph, nests = reference.run.model.reference_graph, reference.nests
    layer_names = {nest.name for nest in nests}
    for nest in nests:
        if name in nest.fused and name not in layer_names:
            return nest.name
    producers = {output: node for node in graph.nodes for output in node.outputs}
    node = next((node for node in graph.nodes if node.name == name), None)
    if node is None:
        return name
    while node is not None and node.name not in layer_names:
        node = producers.get(node.inputs[0]) if node.inputs else None
    return node.name if node else None
