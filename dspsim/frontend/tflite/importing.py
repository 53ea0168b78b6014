"""Import a TFLite file as a graph with the file's input and output names, layouts and types."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dspsim.errors import InputError
from dspsim.frontend import limits
from dspsim.frontend.builder import make_unique_names
from dspsim.frontend.cutting import check_output_names
from dspsim.frontend.node_importer import NodeImporter
from dspsim.frontend.shapes import DeclaredShape, list_replaced_shape_notes, resolve_input_shapes
from dspsim.frontend.tflite import arithmetic, detection, layout, slicing, windows
from dspsim.frontend.tflite.context import OperatorContext, TranslationFunction
from dspsim.frontend.tflite.model import TfliteModel, TfliteTensor, read_tflite_model
from dspsim.frontend.tflite.translator import Translator, Value, get_native_order
from dspsim.frontend.unsupported import find_cut, format_unsupported
from dspsim.ir.graph import Graph, Postprocessing, Shape, Tensor
from dspsim.ops.base import UnsupportedNodeError
from dspsim.reading import get_file_title
from dspsim.settings import NetworkSource

TRANSLATIONS: Mapping[str, TranslationFunction] = {
    name: function
    for family in (arithmetic, detection, layout, slicing, windows)
    for name, function in family.TRANSLATIONS.items()
}
_MULTIPLE_OUTPUT_OPERATORS = ("SPLIT", "SPLIT_V", "UNPACK", *detection.TRANSLATIONS)


def _get_declared_shape(tensor: TfliteTensor) -> DeclaredShape:
    has_signature = len(tensor.shape_signature) == len(tensor.shape)
    return tuple(
        n if n > 0 else "" for n in (tensor.shape_signature if has_signature else tensor.shape)
    )


def _name_operators(model: TfliteModel) -> list[str]:
    """Name each operator after its output, whose name lists all fused TensorFlow operations."""
    outputs = [model.tensors[op.outputs[0]].name if op.outputs else "" for op in model.operators]
    return list(make_unique_names([name.partition(";")[0] or "operator" for name in outputs]))


def _translate_operator(context: OperatorContext, blocked: set[int]) -> None:
    """Translate an operator, or add its outputs to ``blocked`` if it reads a blocked tensor."""
    translator, operator = context.translator, context.operator
    if operator.op not in TRANSLATIONS:
        raise UnsupportedNodeError("this operator is not supported")
    inputs = [index for index in operator.inputs if index >= 0]
    for index in (*inputs, *operator.outputs):
        if reason := translator.model.tensors[index].unsupported_reason:
            raise UnsupportedNodeError(reason)
    if not blocked.isdisjoint(inputs):
        blocked.update(operator.outputs)
        return
    if len(operator.outputs) > 1 and operator.op not in _MULTIPLE_OUTPUT_OPERATORS:
        raise UnsupportedNodeError(f"it has {len(operator.outputs)} outputs; expected 1")
    TRANSLATIONS[operator.op](context)


def _translate_operators(
    translator: Translator, names: Sequence[str], outputs: Sequence[int]
) -> None:
    model, blocked = translator.model, set[int]()
    unsupported: dict[tuple[str, str], list[str]] = defaultdict(list)
    live = [(names[index], model.operators[index]) for index in model.list_live_operators(outputs)]
    for name, operator in live:
        try:
            _translate_operator(OperatorContext(translator, operator, name), blocked)
        except UnsupportedNodeError as error:
            unsupported[operator.op, str(error)].append(name)
            blocked.update(operator.outputs)
    if unsupported:

        def get_names(indices: Sequence[int]) -> list[str]:
            return [model.tensors[index].name for index in indices if index >= 0]

        dataflow = [(name, get_names(op.inputs), get_names(op.outputs)) for name, op in live]
        cut = find_cut(dataflow, get_names(model.inputs), set().union(*unsupported.values()))
        raise UnsupportedNodeError(format_unsupported(unsupported, cut))


def _name_host_operators(postprocessing: Postprocessing, names: Sequence[str]) -> Postprocessing:
    """List the file's operators as the host nodes, instead of the nodes that each became."""
    subgraph, operator_names = postprocessing.subgraph, set(names)
    prefixes = (name.rpartition("/")[0] for name in subgraph.node_names)
    node_names = [p if p in operator_names else n for p, n in zip(prefixes, subgraph.node_names)]
    subgraph = replace(subgraph, node_names=tuple(dict.fromkeys(node_names)))
    return replace(postprocessing, subgraph=subgraph)


def _convert_model(
    model: TfliteModel, path: Path, source: NetworkSource, data_shapes: Mapping[str, Shape]
) -> Graph:
    names, indices = _name_operators(model), {t.name: i for i, t in enumerate(model.tensors)}
    outputs_by_node = {
        name: [model.tensors[index].name for index in operator.outputs]
        for name, operator in zip(names, model.operators)
    }
    computed = dict.fromkeys(name for outputs in outputs_by_node.values() for name in outputs)
    check_output_names(str(path), source.outputs, computed, outputs_by_node)
    outputs = [indices[name] for name in source.outputs] or model.outputs
    declared = {model.tensors[i].name: _get_declared_shape(model.tensors[i]) for i in model.inputs}
    shapes, notes = resolve_input_shapes(str(path), declared, source.shapes, data_shapes)
    notes += list_replaced_shape_notes(declared, shapes)
    importer = NodeImporter(path, {}, ())
    translator = Translator(model, importer)
    for name, shape in shapes.items():
        tensor = model.tensors[indices[name]]
        if tensor.unsupported_reason:
            raise UnsupportedNodeError(f"input '{name}': {tensor.unsupported_reason}")
        input_tensor = limits.check_tensor(Tensor(name, shape, tensor.dtype))
        importer.known_tensors[name] = importer.tensors[name] = input_tensor
        translator.values[indices[name]] = Value(name, get_native_order(len(shape)))
    _translate_operators(translator, names, outputs)
    output_names = [translator.export_tensor(index) for index in outputs]
    graph_outputs, postprocessing = importer.bind_outputs(output_names, shapes)
    if model.list_hybrid_weights():
        notes.append(
            "The model has dynamic-range quantization; its weights are dequantized, and it runs as "
            "float32. Set dtype: int8 to run it in integers."
        )
    # LiteRT's 16-bit kernels interpolate in tables, and are off by many quantization steps.
    has_int16 = any(tensor.quantization and tensor.dtype == "int16" for tensor in model.tensors)
    has_reference = not has_int16 and indices.keys() >= set(graph_outputs)
    return Graph(
        get_file_title(path),
        tuple(importer.nodes),
        importer.tensors,
        tuple(shapes),
        graph_outputs,
        tuple(notes),
        source=path if has_reference else None,
        postprocessing=postprocessing and _name_host_operators(postprocessing, names),
    )


def import_tflite(path: Path, source: NetworkSource, data_shapes: Mapping[str, Shape]) -> Graph:
    try:
        return _convert_model(read_tflite_model(path), path, source, data_shapes)
    except UnsupportedNodeError as error:
        raise InputError(f"{path}: {error}") from None
