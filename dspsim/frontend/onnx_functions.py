"""Inline an ONNX model's local functions, with their attribute defaults."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnx.inliner

from dspsim.frontend import limits
from dspsim.kernels.onnx_runtime import iterate_messages
from dspsim.ops.base import UnsupportedNodeError

type FunctionId = tuple[str, str, str]


def _get_callee(node: onnx.NodeProto) -> FunctionId:
    return node.domain, node.op_type, node.overload


def _list_nodes(message: Any) -> list[onnx.NodeProto]:
    return list(iterate_messages(message, onnx.NodeProto))


def _inline_level(
    model: onnx.ModelProto, functions: Mapping[FunctionId, onnx.FunctionProto]
) -> onnx.ModelProto:
    """Inline ``functions``, which do not call each other."""
    body_sizes = {key: len(_list_nodes(function)) for key, function in functions.items()}
    nodes = _list_nodes(model.graph)
    if sum(body_sizes.get(_get_callee(node), 1) for node in nodes) > limits.MAX_NODE_COUNT:
        raise UnsupportedNodeError(
            f"its functions expand to more than {limits.MAX_NODE_COUNT:,} nodes, the limit"
        )
    for node in nodes:
        if function := functions.get(_get_callee(node)):
            explicit_names = {attribute.name for attribute in node.attribute}
            if unknown := explicit_names.difference(
                function.attribute, (default.name for default in function.attribute_proto)
            ):
                raise UnsupportedNodeError(
                    f"function '{function.name}' has no attribute '{min(unknown)}', which node "
                    f"'{node.name}' sets; remove it"
                )
            node.attribute.extend(
                a for a in function.attribute_proto if a.name not in explicit_names
            )
    model.functions.extend(functions.values())
    try:
        inlined = onnx.inliner.inline_local_functions(model, convert_version=True)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise UnsupportedNodeError(
            f"its functions cannot be inlined ({error}); export it without functions"
        ) from None
    del inlined.functions[:]
    domains = {opset.domain for opset in inlined.opset_import}
    imports = {o.domain: o for function in functions.values() for o in function.opset_import}
    inlined.opset_import.extend(o for domain, o in imports.items() if domain not in domains)
    return inlined


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model without local functions.

    onnx's inliner ignores attribute defaults, so they are set on each call first. A nested call's
    attributes are known only once its caller is inlined, so callers go before callees.
    """
    if not model.functions:
        return model
    remaining = {(f.domain, f.name, f.overload): f for f in model.functions}
    callees = {key: set(map(_get_callee, _list_nodes(f))) for key, f in remaining.items()}
    model = onnx.ModelProto.FromString(model.SerializeToString())
    del model.functions[:]
    for _ in range(limits.MAX_FUNCTION_DEPTH):
        called = set().union(*(callees[key] for key in remaining))
        level = {key: remaining.pop(key) for key in list(remaining) if key not in called}
        model = _inline_level(model, level)
        if not remaining:
            return model
    raise UnsupportedNodeError(
        f"its functions are recursive, or nest deeper than {limits.MAX_FUNCTION_DEPTH}, the limit"
    )
