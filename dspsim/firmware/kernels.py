"""Select the reference kernel for a call, and define its parameters."""

from collections.abc import Mapping
from typing import NamedTuple, assert_never

import numpy as np

from dspsim.firmware.syntax import (
    FLOAT32,
    FLOAT64,
    Definitions,
    DType,
    format_list,
    format_literal,
    get_c_type,
    get_type_suffix,
)
from dspsim.ir import kernel_spec as specs
from dspsim.ir.program import Call
from dspsim.ir.scalar import ScalarQuantization


class KernelInstance(NamedTuple):
    """One instantiation of the template ``kernel_{kind}.c.j2``."""

    kind: str
    variant: str
    inputs: tuple[DType, ...]
    """Of the operands that the kernel itself reads."""
    real_inputs: tuple[DType, ...]
    """The same after dequantization."""
    result: DType
    has_float64_sums: bool = False

    @property
    def name(self) -> str:
        if self.kind == "elementwise":
            return self.kind
        name_parts = (
            [self.variant, self.kind] if self.variant == "sparse" else [self.kind, self.variant]
        )
        for stored, real in zip(self.inputs, self.real_inputs):
            name_parts.append("q" * (stored != real) + get_type_suffix(stored))
        name_parts += [get_type_suffix(self.result), "sum64" * self.has_float64_sums]
        return "_".join(filter(None, name_parts))

    @property
    def parameter_type(self) -> str:
        return self.kind.title().replace("_", "") + "Parameters"

    def format_load(self, index: int, address: str, quantization: str) -> str:
        """Format the real value of input ``index`` at the C expression ``address``."""
        stored = f"AT(const {get_c_type(self.inputs[index])}, {address})"
        if self.inputs[index] == self.real_inputs[index]:
            return stored
        return f"dequantize({stored}, {quantization}.scale, {quantization}.zero_point)"


def select_kernel(call: Call) -> KernelInstance:
    kind, parameters = call.kernel.name, call.kernel.parameters
    result, variant = (call.accumulators or call.output).dtype, ""
    quantizations: list[ScalarQuantization | None] = [None]
    match parameters:
        case specs.ElementwiseParameters():
            return KernelInstance(kind, "", (), (), FLOAT32)
        case specs.ContractionParameters() | specs.GatherParameters():
            quantizations, variant = [None, None], "sparse" if call.sparse_input else ""
        case specs.PoolParameters():
            variant = parameters.reduction
        case specs.ReduceParameters():
            quantizations, variant = [parameters.quantization], parameters.reduction
        case specs.ResampleParameters() | specs.LrnParameters():
            quantizations = [parameters.quantization]
            result = FLOAT32 if parameters.quantization else call.inputs[0].dtype
        case specs.GridSampleParameters():
            quantizations = [parameters.quantization, parameters.grid_quantization]
    inputs = tuple(region.dtype for region in call.inputs[: len(quantizations)])
    reals = tuple(
        FLOAT32 if quantization else dtype for dtype, quantization in zip(inputs, quantizations)
    )
    has_float64_sums = call.kernel.is_reproducible and kind == "contraction" and result == FLOAT32
    return KernelInstance(kind, variant, inputs, reals, result, has_float64_sums)


def define_parameters(call: Call, kernel: KernelInstance, definitions: Definitions) -> str:
    """Return a C expression for the kernel's second argument."""
    fields = _list_fields(call.kernel.parameters, definitions)
    if not fields:
        return "NULL"
    lines = [f"    .{name} = {_format_field(value)},\n" for name, value in fields.items()]
    declaration = f"static const {kernel.parameter_type} "
    body = f" = {{\n{''.join(lines)}}};"
    return "&" + definitions.add_definition(f"{kernel.kind}_parameters", declaration, body)


def _format_field(value: object) -> str:

    match value:
        case ScalarQuantization():
            return format_list(format_literal(each, FLOAT32) for each in value)
        case Mapping():
            return format_list(f".{name} = {_format_field(each)}" for name, each in value.items())
        case tuple() | list():
            return format_list(map(_format_field, value))
        case bool():
            return str(value).lower()
    return str(value)


def _list_fields(parameters: specs.KernelParameters, definitions: Definitions) -> dict[str, object]:
    fields: dict[str, object] = dict(vars(parameters))
    match parameters:
        case specs.ElementwiseParameters() | specs.GatherParameters() | specs.TopKParameters():
            pass
        case specs.ContractionParameters():
            fields |= _list_contraction_tables(parameters, definitions)
        case specs.PoolParameters() | specs.ReduceParameters():
            del fields["reduction"]
        case specs.ResampleParameters():
            fields["axis_count"] = len(parameters.axes)
            fields["axes"] = [_list_axis_fields(axis, definitions) for axis in parameters.axes]
            fields["axes"] = fields["axes"] or None
            fields["extrapolation_value"] = format_literal(parameters.extrapolation_value, FLOAT64)
        case specs.LrnParameters():
            for name in ("scale", "bias", "exponent"):
                fields[name] = format_literal(getattr(parameters, name), FLOAT32)
        case specs.GridSampleParameters():
            fields["spatial_rank"] = len(parameters.input_sizes)
            fields["mode"] = f"MODE_{parameters.mode.upper()}"
            fields["padding_mode"] = f"PADDING_{parameters.padding_mode.upper()}"
        case specs.HostParameters():
            raise ValueError("the host kernel has no C implementation")
        case _:
            assert_never(parameters)
    return {name: value for name, value in fields.items() if value is not None}


def _list_contraction_tables(
    parameters: specs.ContractionParameters, definitions: Definitions
) -> dict[str, object]:
    fields: dict[str, object] = {"weight_zero_points": None, "phase_windows": None}
    if parameters.weight_zero_points:
        zero_points = np.array(parameters.weight_zero_points, np.int32)
        fields["weight_zero_points"] = definitions.define_array("zero_points", zero_points)
        fields["channel_count"] = zero_points.shape[1]
    else:
        fields["has_centered_weights"] = None
    if parameters.phase_windows:
        fields["phase_windows"] = [
            definitions.add_definition(
                "phases", "static const PhaseWindow ", f"[] = {_format_field(axis)};"
            )
            for axis in parameters.phase_windows
        ]
    return fields


def _list_axis_fields(axis: specs.ResampleAxis, definitions: Definitions) -> dict[str, object]:
    fields: dict[str, object] = {**axis._asdict(), "tap_count": axis.indices.shape[1]}
    for name, dtype in (("indices", np.int32), ("weights", np.float32), ("is_outside", np.uint8)):
        table = fields.pop(name)
        if table is not None:
            fields[name] = definitions.define_array(f"filter_{name}", np.asarray(table, dtype))
    return fields
