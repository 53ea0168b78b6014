"""Build a network from a scenario's list of layers."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from dspsim.errors import InputError
from dspsim.frontend.builder import ACTIVATIONS, GraphBuilder
from dspsim.frontend.layer_keys import LayerSpec, parse_layer, suggest_name
from dspsim.frontend.layer_types import LAYER_BUILDERS, LayerContext
from dspsim.frontend.shapes import DeclaredShape, format_shape, resolve_input_shapes
from dspsim.ir.graph import Graph, Shape
from dspsim.ops.base import UnsupportedNodeError
from dspsim.settings import NetworkSource


@contextmanager
def _locate_errors(location: str, layer: Any) -> Iterator[None]:
    try:
        yield
    except UnsupportedNodeError as error:
        raise InputError(f"{location}: layer {layer!r}: {error}") from None


def _assign_layer_names(specs: Sequence[LayerSpec]) -> list[str]:
    """An unnamed layer is named after its op: conv1, conv2 and so on."""
    used_names, counts, names = {spec.name for spec in specs}, Counter[str](), []
    for spec in specs:
        counts[spec.op] += 1
        name = spec.name or ("input" if spec.op == "input" else f"{spec.op}{counts[spec.op]}")
        while not spec.name and name in used_names:
            counts[spec.op] += 1
            name = f"{spec.op}{counts[spec.op]}"
        used_names.add(name)
        names.append(name)
    return names


def _get_declared_inputs(
    source: NetworkSource, specs: Mapping[str, LayerSpec], data_shapes: Mapping[str, Shape]
) -> dict[str, DeclaredShape | None]:
    listed_shapes = {
        name: spec.keys.get("shape") for name, spec in specs.items() if spec.op == "input"
    }
    if listed_shapes:
        return {k: v and tuple(n if n > 0 else "" for n in v) for k, v in listed_shapes.items()}
    if not source.shapes and not data_shapes:
        raise InputError(
            f"{source.location}: a layer list needs its input's shape; add, beside 'layers', "
            "a line such as input: [1, 3, 32, 32]"
        )
    shapes = source.shapes or dict.fromkeys(data_shapes)
    return {name or "input": shape for name, shape in shapes.items()}


def _check_rank(spec: LayerSpec, shape: Shape) -> None:
    """Reject a shape without its batch axis, which would be read with a lower spatial rank."""
    kernel = spec.keys.get("kernel")
    rank = spec.rank or (len(kernel) if isinstance(kernel, tuple) else None)
    remedy = f"start the input's shape with its batch, as in {format_shape((1, *shape))}"
    if kernel and rank and len(shape) == rank + 1:
        raise UnsupportedNodeError(f"a {rank}D layer cannot take {format_shape(shape)}; {remedy}")
    if kernel and rank and len(shape) != rank + 2:
        raise UnsupportedNodeError(
            f"a {rank}D layer cannot take {format_shape(shape)}; correct its op or its kernel"
        )


def _check_batch(spec: LayerSpec, shape: Shape) -> None:
    if (
        isinstance(spec.keys.get("kernel"), int)
        and not spec.rank
        and len(shape) == 3
        and shape[0] > 1
    ):
        raise UnsupportedNodeError(
            f"its input {format_shape(shape)} may be one image or a batch of signals; "
            "write the shape "
            f"as {format_shape((1, *shape))}, or the op as {spec.op}1d"
        )


def build_layer_list(source: NetworkSource, seed: int, data_shapes: Mapping[str, Shape]) -> Graph:
    """Each layer without a consumer is an output."""
    entries = source.layers or ()
    locations = source.layer_locations or (source.location,) * len(entries)
    specs = []
    for number, (location, entry) in enumerate(zip(locations, entries), 1):
        with _locate_errors(
            location, entry.get("name", number) if isinstance(entry, Mapping) else number
        ):
            specs.append(parse_layer(entry))
    names, builder = _assign_layer_names(specs), GraphBuilder("layers", seed)
    declared = _get_declared_inputs(source, dict(zip(names, specs)), data_shapes)
    shapes, notes = resolve_input_shapes(source.location, declared, source.shapes, data_shapes)
    for name, shape in shapes.items():
        with _locate_errors(source.location, name):
            builder.add_input(name, shape)
    outputs_by_layer = {name: name for name in shapes}
    unconsumed = dict[str, str]()
    previous = next(iter(shapes))
    for location, name, spec, next_spec in zip(locations, names, specs, [*specs[1:], None]):
        if spec.op == "input":
            previous = name
            continue
        with _locate_errors(location, name):
            if name in outputs_by_layer:
                raise UnsupportedNodeError("an earlier layer has that name; give each its own")
            for origin in spec.sources:
                if origin not in outputs_by_layer:
                    raise UnsupportedNodeError(
                        f"no earlier layer is named '{origin}'; "
                        f"{suggest_name(origin, outputs_by_layer)}"
                    )
            origins = spec.sources or (previous,)
            sources = tuple(outputs_by_layer[origin] for origin in origins)
            _check_rank(spec, builder.get_shape(sources[0]))
            if origins[0] in shapes:
                _check_batch(spec, shapes[origins[0]])
            has_activation = spec.act or (next_spec and next_spec.op in (*ACTIVATIONS, "batchnorm"))
            output = LAYER_BUILDERS[spec.op](
                LayerContext(builder, name, sources, math.sqrt(2) if has_activation else 1),
                **spec.keys,
            )
            outputs_by_layer[name] = builder.apply_activation(output, spec.act)
        for origin in origins:
            unconsumed.pop(origin, None)
        unconsumed[name], previous = outputs_by_layer[name], name
    if not unconsumed:
        raise InputError(f"{source.location}: the list has only inputs; add a layer")
    return builder.build_graph(*unconsumed.values(), notes=notes)
