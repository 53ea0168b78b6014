"""Decide whether a model runs in its own number format, or is converted to another."""

from dataclasses import replace
from typing import NamedTuple

from dspsim.errors import InputError
from dspsim.ir.graph import Graph
from dspsim.ir.platform import Precision
from dspsim.passes.fold_qdq import fold_qdq_nodes
from dspsim.passes.fuse_epilogues import fuse_epilogues
from dspsim.passes.integer_arithmetic import uses_integer_arithmetic
from dspsim.passes.precision import choose_precision, get_native_precision, get_required_precision
from dspsim.passes.quantize import QuantizationTarget
from dspsim.passes.simplify import drop_identities
from dspsim.settings import Settings


class Conversion(NamedTuple):
    precision: Precision
    note: str | None = None
    """Set if the model is converted."""
    target: QuantizationTarget | None = None
    """Set if the conversion quantizes."""


def choose_conversion(graph: Graph, settings: Settings) -> Conversion:
    """``graph`` is the model after ``fold_qdq_nodes``."""
    platform, options = settings.platform, settings.quantization
    for name, dtype in options.layers.items():
        if dtype not in platform.arithmetic:
            raise InputError(
                f"quantization.layers.{name}.dtype: the platform '{platform.name}' has no {dtype} "
                f"arithmetic; use {' or '.join(platform.arithmetic)}"
            )
    native = get_native_precision(graph)
    keeps_integers = native == "float32" and uses_integer_arithmetic(graph)
    declared = "int8" if keeps_integers else graph.precision
    precision = choose_precision(declared or native, settings)
    supports_int16 = "int16" in platform.arithmetic
    target = QuantizationTarget(precision, options.layers, supports_int16, keeps_integers)
    method = f"with ranges taken from the {'calibration set' if options.calibration else 'input'}"
    if precision == "float32" and set(options.layers.values()) <= {"float32"}:
        note = f"The {native} model runs as float32, without its rounding"
        return Conversion(precision, None if native == "float32" else f"{note}.")
    if keeps_integers:
        note = f"The model's integer arithmetic, which it writes in floats, runs as {precision}."
    elif precision != native:
        reason = ""
        if precision not in (settings.dtype, declared):
            reason = f", as on {platform.name} unless dtype is set"
            if native not in platform.arithmetic:
                reason = f", since {platform.name} has no {native} arithmetic"
        note = f"The {native} model runs as {precision}, {method}{reason}."
    elif options.layers:
        note = f"The model is quantized as quantization.layers specifies, {method}."
    elif "float32" not in platform.arithmetic and _lacks_arithmetic(graph, settings):
        reason = f"{platform.name} lacks the arithmetic for some of its nodes"
        note = f"The model was quantized again, {method}, since {reason}."
    else:
        return Conversion(precision)
    return Conversion(precision, note, target)


def _lacks_arithmetic(graph: Graph, settings: Settings) -> bool:
    fused = fuse_epilogues(drop_identities(graph), settings.mapping.fuse_residuals)
    required = {get_required_precision(node, fused) for node in fused.nodes}
    return not required <= {None, *settings.platform.arithmetic}


def analyze_conversion(graph: Graph, settings: Settings) -> Conversion:
    """``graph`` is the model as imported."""
    return choose_conversion(fold_qdq_nodes(drop_identities(graph)), settings)


def select_library(graph: Graph, settings: Settings) -> Settings:
    """Return ``settings`` with the platform's default kernel library for the model's type."""
    if not settings.by_precision:
        return settings
    selected = settings.by_precision.get(analyze_conversion(graph, settings).precision)
    if selected is None:
        return settings
    return replace(settings, platform=selected.platform, mapping=selected.mapping, by_precision={})
