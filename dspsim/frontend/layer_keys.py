"""Parse one entry of a layer list: its operator, its keys and their values."""

import difflib
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from dspsim.frontend import limits
from dspsim.frontend.builder import ACTIVATIONS
from dspsim.frontend.layer_types import LAYER_BUILDERS
from dspsim.ops.base import UnsupportedNodeError

_ALIASES = {
    "op": "type kind",
    "from": "input inputs",
    "channels": "outchannels filters units outfeatures outputs out",
    "kernel": "kernelsize kernelshape poolsize size window",
    "stride": "strides",
    "pad": "pads padding",
    "dilation": "dilations",
    "groups": "group",
    "act": "activation",
    "ceil": "ceilmode",
    "scale": "scalefactor factor",
    "conv": "convolution",
    "depthwise": "depthwiseconv dwconv",
    "deconv": "convtranspose",
    "dense": "fc linear gemm fullyconnected",
    "maxpool": "pool maxpooling",
    "avgpool": "averagepool averagepooling",
    "globalavgpool": "globalaveragepool globalaveragepooling globalpool gap",
    "batchnorm": "batchnormalization bn",
    "add": "sum",
    "mul": "multiply",
    "concat": "concatenate cat",
    "upsample": "resize",
    "silu": "swish",
}
_CANONICAL_NAMES = {
    alias: canonical for canonical, aliases in _ALIASES.items() for alias in aliases.split()
}
_PADDINGS = {
    "same": "SAME_UPPER",
    "sameupper": "SAME_UPPER",
    "samelower": "SAME_LOWER",
    "valid": "VALID",
}


class LayerSpec(NamedTuple):
    op: str
    name: str | None
    sources: tuple[str, ...]
    """Empty for the previous layer."""
    act: str | None
    rank: int | None
    """The spatial rank, if the operator's name states it, as ``conv3d`` does."""
    keys: Mapping[str, Any]


def _canonicalize_name(text: Any) -> str:
    word = re.sub(r"[-_ ]", "", str(text).lower())
    return _CANONICAL_NAMES.get(word, word)


def suggest_name(word: Any, known: Collection[str]) -> str:
    aliases = {
        alias: canonical for alias, canonical in _CANONICAL_NAMES.items() if canonical in known
    }
    matches = difflib.get_close_matches(str(word).lower(), [*known, *aliases], 1)
    return (
        f"did you mean '{aliases.get(matches[0], matches[0])}'?"
        if matches
        else f"use one of {', '.join(known)}"
    )


def _make_integer_parser(minimum: int) -> Callable[[Any], int]:
    def parse_value(value: Any) -> int:
        if (
            type(value) not in (int, float)
            or not minimum <= value <= limits.MAX_TENSOR_ELEMENTS
            or value % 1
        ):
            raise ValueError(f"an integer from {minimum} to {limits.MAX_TENSOR_ELEMENTS:,}")
        return int(value)

    return parse_value


def _make_sizes_parser(minimum: int) -> Callable[[Any], int | tuple[int, ...]]:
    def parse_value(value: Any) -> int | tuple[int, ...]:
        if isinstance(value, str) and re.fullmatch(r"\d{1,12}(x\d{1,12})+", value):
            value = [int(size) for size in value.split("x")]
        try:
            if isinstance(value, list | tuple) and value:
                return tuple(map(_make_integer_parser(minimum), value))
            return _make_integer_parser(minimum)(value)
        except ValueError as expected:
            raise ValueError(f"{expected}, or a list of those") from None

    return parse_value


def _parse_padding(value: Any) -> Any:
    try:
        return _PADDINGS.get(_canonicalize_name(value)) or _make_sizes_parser(0)(value)
    except ValueError as expected:
        raise ValueError(f"same, valid, {expected}") from None


def _parse_shape(value: Any) -> tuple[int, ...]:
    shape = _make_sizes_parser(-1)(value)
    return shape if isinstance(shape, tuple) else (shape,)


def _parse_boolean(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("true or false")
    return bool(value)


def _parse_float(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < 1e30:
        raise ValueError("a number")
    return float(value)


def _parse_activation(value: Any) -> str | None:
    if str(value).lower() in ("none", "linear", "false"):
        return None
    if _canonicalize_name(value) not in ACTIVATIONS:
        raise ValueError(f"none or one of {', '.join(ACTIVATIONS)}")
    return _canonicalize_name(value)


def _parse_name(value: Any) -> str:
    if type(value) not in (str, int) or value == "":
        raise ValueError("a name")
    return str(value)


def _parse_names(value: Any) -> tuple[str, ...]:
    return tuple(map(_parse_name, value if isinstance(value, list | tuple) else [value]))


_PARSERS: Mapping[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("channels", "groups", "j", "l", "p"), _make_integer_parser(1)),
    **dict.fromkeys(("kernel", "stride", "dilation", "scale"), _make_sizes_parser(1)),
    **dict.fromkeys(("bias", "ceil"), _parse_boolean),
    "pad": _parse_padding,
    "shape": _parse_shape,
    "axis": _make_integer_parser(-8),
    "alpha": _parse_float,
    "mode": _canonicalize_name,
    "name": _parse_name,
    "from": _parse_names,
    "act": _parse_activation,
}


def _parse_operator(text: Any) -> tuple[str, int | None]:
    # Only as a key does `input` mean `from`.
    if str(text).lower() == "input":
        return "input", None
    match = re.fullmatch(r"(.+)([123])d", _canonicalize_name(text))
    return (
        (_canonicalize_name(match[1]), int(match[2])) if match else (_canonicalize_name(text), None)
    )


def _flatten_entry(entry: Any) -> list[tuple[Any, Any]]:
    """Return the keys and values of ``relu``, ``conv: {...}`` or ``{op: conv, ...}``."""
    if isinstance(entry, str):
        return [("op", entry)]
    if not isinstance(entry, Mapping):
        raise UnsupportedNodeError(
            f"should be like {{op: conv, channels: 8, kernel: 3}}, not {entry!r:.40}"
        )
    pairs = list(entry.items())
    if any(_canonicalize_name(key) == "op" for key in entry):
        return pairs
    for op, nested in pairs:
        if _parse_operator(op)[0] in LAYER_BUILDERS or (
            len(pairs) == 1 and isinstance(nested, Mapping)
        ):
            remaining = [(key, value) for key, value in pairs if key != op]
            if isinstance(nested, Mapping) or nested is None:
                return [("op", op), *(nested or {}).items(), *remaining]
            if len(pairs) == 1 and _parse_operator(op)[0] == "input":
                return [("op", op), ("shape", nested)]
            if _parse_operator(op)[0] != "input":
                raise UnsupportedNodeError(f"write '{op}' as {{op: {op}, KEY: VALUE}}")
    raise UnsupportedNodeError("needs 'op', as in {op: conv, channels: 8, kernel: 3}")


def parse_layer(entry: Any) -> LayerSpec:
    pairs = _flatten_entry(entry)
    op_text = next(value for key, value in pairs if _canonicalize_name(key) == "op")
    op, rank = _parse_operator(op_text)
    if op not in LAYER_BUILDERS:
        raise UnsupportedNodeError(
            f"unknown op '{op_text}'; {suggest_name(op_text, LAYER_BUILDERS)}"
        )
    parameters = [
        p
        for p in inspect.signature(LAYER_BUILDERS[op]).parameters.values()
        if p.kind == p.KEYWORD_ONLY
    ]
    known = [
        *(p.name for p in parameters),
        "name",
        *(() if op == "input" else ("from", "act")),
        "op",
    ]
    keys: dict[str, Any] = {}
    for key_text, value in pairs:
        key = _canonicalize_name(key_text)
        if key not in known:
            raise UnsupportedNodeError(
                f"{op} has no key '{key_text}'; {suggest_name(key_text, known)}"
            )
        if key in keys:
            raise UnsupportedNodeError(f"'{key_text}' gives '{key}' a second time; keep only one")
        try:
            keys[key] = value if key == "op" or value is None else _PARSERS[key](value)
        except ValueError as expected:
            raise UnsupportedNodeError(
                f"'{key_text}' must be {expected}, not {value!r:.40}"
            ) from None
    keys = {key: value for key, value in keys.items() if key != "op" and value is not None}
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in keys:
            raise UnsupportedNodeError(f"{op} needs '{parameter.name}'; add that key")
    return LayerSpec(
        op, keys.pop("name", None), keys.pop("from", ()), keys.pop("act", None), rank, keys
    )
