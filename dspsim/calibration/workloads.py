"""Convert a measurement's ``op`` and ``shape`` to a scenario's ``network``."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from dspsim.errors import format_choices

_WINDOW_KEYS = ("kh", "kw", "sh", "sw", "pad")
_SHAPE_KEYS = {
    "gemm": ("m", "n", "k"),
    "fc": ("in", "out"),
    "conv2d": ("cin", "h", "w", "cout", *_WINDOW_KEYS, "groups"),
    "dwconv2d": ("cin", "h", "w", "cout", *_WINDOW_KEYS, "groups"),
    "maxpool": ("c", "h", "w", *_WINDOW_KEYS),
    "avgpool": ("c", "h", "w", *_WINDOW_KEYS),
    "network": ("net", "alpha", "input", "layer", "pad"),
}
_TEXT_KEYS = ("net", "alpha", "input", "layer", "pad")


class MeasuredWorkload(NamedTuple):
    network: dict[str, Any]
    layer: str | dict[str, Any] | None = None
    """The part that was timed: a layer's name, or a network of one layer that has its shape."""


class _Shape(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise ValueError(f"shape needs '{key}'; add it, as in {key}=8")


def parse_workload(
    op: str, shape: str, network: dict[str, Any] | None, directory: Path
) -> MeasuredWorkload:
    """``network`` is the one that a layer ran in, if any. Raises ValueError."""
    if op not in _SHAPE_KEYS:
        raise ValueError(f"unknown op '{op}'; {format_choices(op, _SHAPE_KEYS)}")
    keys = _parse_shape(op, shape)
    if op == "network":
        return MeasuredWorkload(_build_network(keys, directory), keys.get("layer"))
    if network:
        return MeasuredWorkload(network, _build_layer(op, keys))
    return MeasuredWorkload(_build_layer(op, keys))


def parse_network(text: str, directory: Path) -> dict[str, Any]:
    """``text`` is a zoo name, a model file or the shape of a ``network`` row."""
    keys = _parse_shape("network", text) if re.search("(?i)\\bnet *=", text) else _Shape(net=text)
    return _build_network(keys, directory)


def _parse_shape(op: str, text: str) -> _Shape:
    keys = _Shape()
    for pair in filter(str.strip, text.split(";")):
        key, _, value = (part.strip() for part in pair.partition("="))
        key = key.lower()
        if key not in _SHAPE_KEYS[op]:
            raise ValueError(
                f"shape: {op} has no key '{key}'; {format_choices(key, _SHAPE_KEYS[op])}"
            )
        if key in keys:
            raise ValueError(f"shape: '{key}' is given twice; keep one")
        if key not in _TEXT_KEYS and not (value.isdecimal() and len(value) < 12 and int(value)):
            raise ValueError(f"shape: '{key}' must be a whole number above 0, not '{value}'")
        keys[key] = value if key in _TEXT_KEYS else int(value)
    return keys


def _build_network(keys: _Shape, directory: Path) -> dict[str, Any]:
    name = keys["net"]
    is_file = name.lower().endswith((".onnx", ".tflite", ".dspw", ".csv"))
    network: dict[str, Any] = {"name": str(directory / name) if is_file else name}
    try:
        if float(keys.get("alpha", 1)) != 1:
            network["width"] = float(keys["alpha"])
        if "pad" in keys:
            network["pad"] = int(keys["pad"])
        if "input" in keys:
            network["input"] = [1, *map(int, keys["input"].lower().split("x"))]
    except ValueError:
        raise ValueError("shape: write the numbers as in alpha=0.5;input=3x224x224") from None
    return network


def _build_layer(op: str, keys: _Shape) -> dict[str, Any]:
    layer: dict[str, Any]
    if op in ("gemm", "fc"):
        shape = [keys["m"], keys["k"]] if op == "gemm" else [1, keys["in"]]
        layer = {
            "op": "dense",
            "channels": keys["n" if op == "gemm" else "out"],
            "bias": op == "fc",
        }
        return {"input": shape, "layers": [layer]}
    pad = keys.get("pad", "valid")
    layer = {
        "op": op,
        "kernel": [keys["kh"], keys["kw"]],
        "stride": [keys.get("sh", 1), keys.get("sw", 1)],
        "pad": int(pad) if pad.isdecimal() else pad,
    }
    channels = keys["c" if "pool" in op else "cin"]
    if "conv" in op:
        groups = keys.get("groups", channels if op == "dwconv2d" else 1)
        layer |= {"op": "conv", "channels": keys["cout"], "groups": groups}
    return {"input": [1, channels, keys["h"], keys["w"]], "layers": [layer]}
