"""The keys under ``platform.accelerator``."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dspsim.config.fields import Cycles, FieldError, Integer, Joules, Section
from dspsim.config.kernel_costs import DerivedCosts, Efficiency, UnitCount, get_stated_values
from dspsim.ir.accelerator import Accelerator, ArrayKernel
from dspsim.ir.platform import Arithmetic, Precision

MAX_ARRAY_SIZE = 4096

ArraySize = Annotated[Integer, Field(ge=1, le=MAX_ARRAY_SIZE)]
ArrayKind = Literal["conv", "pointwise", "matvec", "depthwise"]


class ArrayKernelSection(Section):
    call_cycles: Cycles | None = None
    efficiency: Efficiency | None = None
    bank_size: ArraySize | None = Field(default=None, description="The vectors in one step.")
    load_cycles: Cycles | None = Field(default=None, description="To load the stationary operand.")
    vector_cycles: Cycles = Field(default=1.0, description="For each streamed vector.")
    bit_cycles: Cycles = Field(default=0.0, description="For each vector and bit of its weights.")
    drain_cycles: Cycles = Field(default=0.0, description="For each bank of results.")
    window: tuple[UnitCount, UnitCount] | None = Field(
        default=None, description="The only filter size that it takes."
    )


class AcceleratorSection(ArrayKernelSection):
    rows: ArraySize = Field(description="The values of the reduction in one step.")
    columns: ArraySize = Field(description="Output channels, or positions for stationary inputs.")
    stationary: Literal["weights", "inputs"] = "weights"
    patch_height: UnitCount = 1
    double_buffered: bool = True
    fill_cycles: Cycles | None = None
    weight_bits: Annotated[Integer, Field(ge=1, le=32)] = 8
    dtypes: tuple[Precision, ...] = Field(default=("int8", "int16"), min_length=1)
    operators: tuple[ArrayKind, ...] = Field(default=("conv", "pointwise", "matvec"), min_length=1)
    kernels: dict[ArrayKind, ArrayKernelSection] = Field(
        default={}, description="The costs in which a kind of kernel differs."
    )
    mac_energy: Joules | None = None

    @model_validator(mode="after")
    def _check_vector_cycles(self) -> Self:
        for kind in self.operators:
            costs = get_stated_values(self) | get_stated_values(self.kernels.get(kind))
            if costs.get("vector_cycles", 1) + costs.get("bit_cycles", 0) < 1e-3:
                message = f"is 0 for {kind}, as is bit_cycles; a vector must take some time"
                raise FieldError("vector_cycles", message, f"kernels.{kind}.vector_cycles")
        return self

    def build_accelerator(
        self, arithmetic: Mapping[Precision, Arithmetic], derived: DerivedCosts
    ) -> Accelerator:
        """Omitted costs follow the array's size and the core's fastest convolution."""
        core = max(arithmetic.values(), key=lambda each: each.macs_per_cycle)
        fallbacks = {
            "call_cycles": (core.kernels["conv"].call_cycles, "as for the core's conv"),
            "efficiency": (core.kernels["conv"].efficiency, "as for the core's conv"),
            "bank_size": (self.rows, "as many vectors as hide the load"),
            "load_cycles": (self.rows, "one row a cycle"),
            "fill_cycles": (self.rows + self.columns, "rows + columns"),
        }
        values: dict[str, Any] = dict(self) | {
            key: derived.resolve_cost(f"accelerator.{key}", getattr(self, key), *fallback)
            for key, fallback in fallbacks.items()
        }
        common = {key: values[key] for key in ArrayKernelSection.model_fields}
        return Accelerator(
            self.rows,
            self.columns,
            self.stationary,
            self.patch_height,
            self.double_buffered,
            values["fill_cycles"],
            self.weight_bits,
            self.dtypes,
            {
                kind: ArrayKernel(**common | get_stated_values(self.kernels.get(kind)))
                for kind in self.operators
            },
        )
