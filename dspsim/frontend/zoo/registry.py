"""Well-known networks, with seeded weights. Classifiers end in logits."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from dspsim.errors import InputError, format_choices
from dspsim.frontend.builder import GraphBuilder
from dspsim.frontend.shapes import ImageExtent, resolve_input_shapes
from dspsim.frontend.zoo import classic, jacinto, light, mobile, pixelwise, residual, tiny
from dspsim.ir.graph import Graph, Shape
from dspsim.ops.base import UnsupportedNodeError
from dspsim.settings import NetworkSource

_IMAGE_SHAPE, _CLIP_SHAPE = (1, 3, 224, 224), (1, 3, 16, 112, 112)

_NETWORKS: Mapping[str, tuple[Callable[..., str], Shape]] = {
    "alexnet": (classic.build_alexnet, (1, 3, 227, 227)),
    "autoencoder": (tiny.build_autoencoder, (1, 640)),
    "c3d": (classic.build_c3d, _CLIP_SHAPE),
    "ds_cnn": (tiny.build_ds_cnn, (1, 1, 49, 10)),
    "fsrcnn": (pixelwise.build_fsrcnn, (1, 1, 540, 960)),
    "jacintonet11": (jacinto.build_jacintonet11, _IMAGE_SHAPE),
    "jsegnet21": (jacinto.build_jsegnet21, (1, 3, 512, 1024)),
    "light": (light.build_light, light.INPUT),
    "mobilenet_v1": (mobile.build_mobilenet_v1, _IMAGE_SHAPE),
    "mobilenet_v2": (mobile.build_mobilenet_v2, _IMAGE_SHAPE),
    "mobilenet_v3_small_lite": (mobile.build_mobilenet_v3_small_lite, _IMAGE_SHAPE),
    "plain": (light.build_plain, light.INPUT),
    "r2plus1d_18": (residual.build_r2plus1d_18, _CLIP_SHAPE),
    "regnet_x_400mf": (residual.build_regnet_x_400mf, _IMAGE_SHAPE),
    "resnet8": (tiny.build_resnet8, (1, 3, 32, 32)),
    "resnet18": (residual.build_resnet18, _IMAGE_SHAPE),
    "resnet50": (residual.build_resnet50, _IMAGE_SHAPE),
    "squeezenet1_1": (mobile.build_squeezenet1_1, _IMAGE_SHAPE),
    "unet": (pixelwise.build_unet, (1, 3, 256, 256)),
    "vgg16": (classic.build_vgg16, _IMAGE_SHAPE),
}
"""Each network's builder, whose keyword arguments are its options, and its default input shape."""

_ALIASES = {
    "jacintonet11v2": "jacintonet11",
    "jsegnet21v2": "jsegnet21",
    "mobilenet": "mobilenet_v1",
    "r2plus1d": "r2plus1d_18",
    "squeezenet": "squeezenet1_1",
    "vgg": "vgg16",
}

_MAX_OPTION_VALUE = 10**6

NAMES = tuple(_NETWORKS)


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_.() ]", "", name.lower().replace("+", "plus"))


def find_zoo_network(name: str) -> str | None:
    """The zoo's own spelling of a name such as ``VGG-16`` or ``R(2+1)D-18``."""
    return {
        **_ALIASES,
        **{_normalize_name(canonical_name): canonical_name for canonical_name in NAMES},
    }.get(_normalize_name(name))


def _parse_option(location: str, key: str, value: Any, default: Any) -> Any:
    """Every option is a positive number or a list of them, as its default is."""
    is_list, is_float = isinstance(default, tuple), isinstance(default, float)
    values = tuple(value) if is_list and isinstance(value, list | tuple) else (value,)
    if value == default and type(value) is type(default):
        return value
    kinds = (int, float) if is_float else (int,)
    if not values or not all(type(v) in kinds and 0 < v <= _MAX_OPTION_VALUE for v in values):
        kind = (
            "a list of whole numbers" if is_list else "a number" if is_float else "a whole number"
        )
        raise InputError(
            f"{location}: '{key}' must be {kind} above 0, at most {_MAX_OPTION_VALUE:,}, "
            f"not {value!r}"
        )
    return values if is_list else value


def build_zoo_network(source: NetworkSource, seed: int, data: Mapping[str, Shape]) -> Graph:
    """``data`` holds the shapes of the user's inputs. Images are resized, so they fix no shape."""
    name, options = source.zoo or "", source.options
    canonical_name = find_zoo_network(name)
    if canonical_name is None:
        from dspsim.config import bundled

        listed = f"the zoo has {', '.join(NAMES)}"
        if source.location == name:
            remedy = format_choices(name, [*NAMES, *bundled.list_scenarios()], listed)
            raise InputError(f"no network, scenario or file is named '{name}'; {remedy}")
        remedy = format_choices(name, [*NAMES, *bundled.list_models()], listed)
        raise InputError(f"{source.location}: no network or file is named '{name:.200}'; {remedy}")
    network, default_shape = _NETWORKS[canonical_name]
    location = name if source.location == name else f"{source.location}: {canonical_name}"
    spatial_rank = len(default_shape) - 2
    defaults = {"resolution": default_shape[-1]} if spatial_rank else {}
    defaults |= network.__kwdefaults__ or {}
    for key in options:
        if key not in defaults:
            listed = ", ".join(defaults) or "none"
            raise InputError(f"{location}: it has no option '{key}'; it has {listed}")
    arguments = {
        key: _parse_option(location, key, value, defaults[key]) for key, value in options.items()
    }
    has_arrays = any(not isinstance(shape, ImageExtent) for shape in data.values())
    declared: tuple[int | str, ...] = default_shape
    if "resolution" in arguments:
        declared = (*default_shape[:-2], *[arguments.pop("resolution")] * 2)
    elif has_arrays:
        declared = (*default_shape[:2], *("frames", "height", "width")[3 - spatial_rank :])
    if has_arrays:
        declared = ("batch", *declared[1:])
    shapes, notes = resolve_input_shapes(location, {"input": declared}, source.shapes, data)
    net = GraphBuilder(canonical_name, seed)
    try:
        output = network(net, net.add_input("input", shapes["input"]), **arguments)
    except UnsupportedNodeError as reason:
        after = f", after layer '{net.nodes[-1].name}'" if net.nodes else ""
        raise InputError(f"{location}{after}: {reason}") from None
    return net.build_graph(output, notes=notes)
