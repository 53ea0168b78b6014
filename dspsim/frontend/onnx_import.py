"""Import an ONNX model as a graph."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from dspsim.errors import InputError
from dspsim.frontend import limits, onnx_file, onnx_nodes
from dspsim.frontend.cutting import check_output_names
from dspsim.frontend.host.policy import match_node_names
from dspsim.frontend.node_importer import NodeImporter
from dspsim.frontend.onnx_functions import inline_functions
from dspsim.frontend.onnx_source import set_outputs
from dspsim.frontend.quantized import has_sub_byte_weights
from dspsim.frontend.same_padding import make_pads_explicit
from dspsim.frontend.shapes import list_replaced_shape_notes, resolve_input_shapes
from dspsim.frontend.unsupported import find_cut, format_unsupported
from dspsim.ir.graph import Graph, Node, Shape, Tensor
from dspsim.ir.platform import Precision
from dspsim.ops.base import UnsupportedNodeError

_OTHER_FLOATS = ("float16", "bfloat16", "float64")
_INTEGERS = ("int8", "uint8", "int16", "int32")
_PRECISIONS: Mapping[str, Precision] = {"int8": "int8", "uint8": "int8", "int16": "int16"}


def _detect_declared_precision(
    nodes: Sequence[Node], constants: Mapping[str, Tensor]
) -> Precision | None:
    """Design-space exploration tools declare a precision by giving Conv unscaled integers."""
    weights = (n.inputs[1] for n in nodes if n.op in ("Conv", "Gemm", "MatMul") and n.inputs[1:])
    types = (constants[name].dtype.name for name in weights if name in constants)
    return next((_PRECISIONS[name] for name in types if name in _PRECISIONS), None)


def _select_outputs(graph: onnx.GraphProto, names: Sequence[str], path: Path) -> None:
    tensors = [info.name for info in graph.input] + [n for node in graph.node for n in node.output]
    outputs_by_node = {node.name: node.output for node in graph.node}
    check_output_names(str(path), names, dict.fromkeys(tensors), outputs_by_node)
    set_outputs(graph, names)


def _convert_model(
    model: onnx.ModelProto,
    path: Path,
    configured_shapes: Mapping[str, Shape],
    data_shapes: Mapping[str, Shape],
    output_names: Sequence[str],
    host_patterns: Sequence[str],
) -> Graph:
    model = inline_functions(model)
    onnx_file.resolve_nested_tensors(model, path)
    if output_names:
        _select_outputs(model.graph, output_names, path)
    nodes = onnx_nodes.read_nodes(model.graph, onnx_nodes.get_opset_version(model))
    constants = onnx_file.read_constants(model.graph, path)
    precision = _detect_declared_precision(nodes, constants)
    importer = NodeImporter(
        path, constants, _OTHER_FLOATS + _INTEGERS if precision else _OTHER_FLOATS
    )
    infos = {
        info.name: info for info in model.graph.input if info.name not in importer.known_tensors
    }
    declared = {name: onnx_file.get_declared_shape(info) for name, info in infos.items()}
    shapes, notes = resolve_input_shapes(str(path), declared, configured_shapes, data_shapes)
    replaced_shape_notes = list_replaced_shape_notes(declared, shapes)
    notes += replaced_shape_notes
    is_unmodified = not replaced_shape_notes
    for name, info in infos.items():
        if not info.type.HasField("tensor_type"):
            raise UnsupportedNodeError(f"input '{name}' is not a tensor; export it with tensors")
        dtype = onnx_file.get_numpy_dtype(info.type.tensor_type.elem_type)
        tensor = importer.convert_to_float32(limits.check_tensor(Tensor(name, shapes[name], dtype)))
        importer.known_tensors[name] = importer.tensors[name] = tensor
    importer.host.requested_names = match_node_names(host_patterns, nodes)
    importer.host.domain_versions = {opset.domain: opset.version for opset in model.opset_import}
    if is_unmodified:
        importer.host.declared_types = {info.name: info.type for info in model.graph.value_info}
    importer.import_nodes(nodes, model.graph)
    if importer.unsupported:
        unsupported = {name for names in importer.unsupported.values() for name in names}
        cut = find_cut(((n.name, n.inputs, n.outputs) for n in nodes), infos, unsupported)
        raise UnsupportedNodeError(format_unsupported(importer.unsupported, cut))
    model_outputs = tuple(dict.fromkeys(info.name for info in model.graph.output))
    outputs, postprocessing = importer.bind_outputs(model_outputs, infos)
    is_unmodified &= all(make_pads_explicit(n, importer.tensors) is n for n in importer.nodes)
    if postprocessing:
        # The reference cannot cut the file at a tensor inside an expanded node.
        names = {*infos, *constants, *(name for node in nodes for name in node.outputs)}
        is_unmodified &= names.issuperset(outputs)
    if precision:
        notes.append(
            f"The model gives its layers {precision} without scales, which ONNX does not define; "
            f"it is read as a float model whose dtype is {precision}."
        )
    elif importer.converted_dtypes:
        notes.append(
            f"The model's {' and '.join(sorted(importer.converted_dtypes))} values run as float32."
        )
    if any(has_sub_byte_weights(node, constants) for node in nodes):
        notes.append("The model's weights of under 8 bits are stored and multiplied as int8.")
    source = path if is_unmodified and not importer.converted_dtypes else None
    return Graph(
        path.stem,
        tuple(importer.nodes),
        importer.tensors,
        tuple(infos),
        outputs,
        tuple(notes),
        source,
        precision,
        postprocessing,
        {
            info.name: dtype
            for info in (*infos.values(), *model.graph.output)
            if (element_type := info.type.tensor_type.elem_type)
            and (dtype := onnx_file.get_numpy_dtype(element_type)).name in _OTHER_FLOATS
        },
    )


def import_onnx(
    model: onnx.ModelProto,
    path: Path,
    configured_shapes: Mapping[str, Shape] = {},
    data_shapes: Mapping[str, Shape] = {},
    output_names: Sequence[str] = (),
    host_patterns: Sequence[str] = (),
) -> Graph:
    """``path`` names the model in messages, and its directory holds any external weights."""
    try:
        return _convert_model(
            model, path, configured_shapes, data_shapes, output_names, host_patterns
        )
    except UnsupportedNodeError as error:
        raise InputError(f"{path}: {error}") from None
