"""The keys under ``platform.arithmetic`` and ``platform.decode``, and the costs they imply."""

from dataclasses import replace
from typing import Annotated, Any, Self, get_args

from pydantic import Field, model_validator

from dspsim.config.fields import Cycles, Fraction, Integer, Joules, Number, Section, add_short_form
from dspsim.ir.platform import (
    KERNEL_KINDS,
    Arithmetic,
    DecodeCost,
    DerivedCost,
    KernelCost,
    KernelKind,
    Precision,
    SparseCost,
)

MAX_UNIT_COUNT = 1024

UnitCount = Annotated[Integer, Field(ge=1, le=MAX_UNIT_COUNT)]
Efficiency = Annotated[Fraction, Field(ge=1e-6, le=1)]
NUMBER_FORM = add_short_form({"type": "number"})

_SYMBOL_OPERATIONS = 4
"""A table look-up, a shift, a mask and a store, each of which needs the one before."""
_RELATED_KINDS: dict[KernelKind, tuple[KernelKind, ...]] = {
    "conv": ("pointwise", "depthwise", "matvec"),
    "pointwise": ("conv", "matvec", "depthwise"),
    "matvec": ("pointwise", "conv", "depthwise"),
    "depthwise": ("conv", "pointwise", "matvec"),
    "pool": ("elementwise", "depthwise", "conv", "pointwise", "matvec"),
    "elementwise": ("pool", "depthwise", "conv", "pointwise", "matvec"),
}
"""For each kind, the kinds that its omitted costs come from, the most similar first."""


class DerivedCosts(list[DerivedCost]):
    """Records each cost that a platform omits, with the key that it was derived from."""

    def resolve_cost[T](self, key: str, stated: T | None, derived: T, source: str) -> T:
        if stated is not None:
            return stated
        self.append(DerivedCost(key, derived, source))
        return derived


def get_stated_values(section: Section | None) -> dict[str, Any]:
    return {key: getattr(section, key) for key in section.model_fields_set} if section else {}


class _CallSection(Section):
    call_cycles: Cycles = 0.0
    output_cycles: Cycles = 0.0
    input_cycles: Cycles = 0.0
    efficiency: Efficiency = 1.0
    block: tuple[UnitCount, UnitCount, UnitCount] = (1, 1, 1)


class KernelSection(_CallSection):
    row_block: UnitCount = Field(default=1, description="The columns that reach the efficiency.")
    min_row_utilization: Annotated[Fraction, Field(le=1)] = 0.0


class SparseSection(_CallSection):
    relative_efficiency: Efficiency = Field(
        default=1.0, description="As a fraction of the dense kernel's efficiency."
    )

    def build_sparse_cost(self) -> SparseCost:
        stated = get_stated_values(self)
        if "efficiency" in stated:
            stated.pop("relative_efficiency", None)
        return SparseCost(**stated)


class KernelsSection(Section):
    default: KernelSection | None = Field(default=None, description="What the other kinds omit.")
    conv: KernelSection | None = None
    pointwise: KernelSection | None = None
    matvec: KernelSection | None = None
    depthwise: KernelSection | None = None
    pool: KernelSection | None = None
    elementwise: KernelSection | None = None
    sparse: SparseSection | None = None

    def build_kernel_costs(
        self, prefix: str, derived: DerivedCosts
    ) -> dict[KernelKind, KernelCost]:
        default = get_stated_values(self.default)
        stated = {kind: default | get_stated_values(getattr(self, kind)) for kind in KERNEL_KINDS}
        costs = {}
        for kind, values in stated.items():
            costs[kind] = KernelCost(**values)
            # Beside a `default`, an omitted overhead is zero. No omitted efficiency is ever 100%.
            keys = ["efficiency"] if default else ["efficiency", "call_cycles"]
            if not default and kind not in ("pool", "elementwise"):
                keys += ["output_cycles"] if values else ["output_cycles", "input_cycles"]
            for key in keys:
                source = next((each for each in _RELATED_KINDS[kind] if key in stated[each]), None)
                if key not in values and source:
                    value = stated[source][key]
                    derived.append(DerivedCost(f"{prefix}.{kind}.{key}", value, f"as for {source}"))
                    costs[kind] = replace(costs[kind], **{key: value})
        if not self.sparse:
            key = f"{prefix}.sparse.relative_efficiency"
            derived.append(DerivedCost(key, 1.0, "the dense kernel's costs for each non-zero"))
        return costs


class ArithmeticSection(Section):
    macs_per_cycle: Number = Field(ge=1e-3, le=1e9, description="One core's peak.")
    mac_energy: Joules | None = None
    kernels: KernelsSection = Field(default_factory=KernelsSection)

    @classmethod
    def expand_short_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"macs_per_cycle": value}

    def build_arithmetic(self, precision: Precision, derived: DerivedCosts) -> Arithmetic:
        costs = self.kernels.build_kernel_costs(f"arithmetic.{precision}.kernels", derived)
        sparse = self.kernels.sparse.build_sparse_cost() if self.kernels.sparse else SparseCost()
        return Arithmetic(self.macs_per_cycle, costs, sparse)


class PrecisionsSection(Section):
    float32: ArithmeticSection | None = Field(default=None, json_schema_extra=NUMBER_FORM)
    int16: ArithmeticSection | None = Field(default=None, json_schema_extra=NUMBER_FORM)
    int8: ArithmeticSection | None = Field(default=None, json_schema_extra=NUMBER_FORM)

    @classmethod
    def expand_short_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else dict.fromkeys(get_args(Precision), value)

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("is empty; describe at least one of float32, int16 and int8")
        return self

    def build_precisions(self, derived: DerivedCosts) -> dict[Precision, Arithmetic]:
        return {
            precision: arithmetic.build_arithmetic(precision, derived)
            for precision in get_args(Precision)
            if (arithmetic := getattr(self, precision))
        }


class DecodeSection(Section):
    call_cycles: Cycles | None = None
    symbol_cycles: Cycles | None = None
    clear_cycles: Cycles | None = None

    def build_decode_cost(self, arithmetic: Arithmetic, derived: DerivedCosts) -> DecodeCost:
        """Omitted costs follow the elementwise kernel of ``arithmetic``."""
        kernel = arithmetic.kernels["elementwise"]
        operation_cycles = 1 / (arithmetic.macs_per_cycle * kernel.efficiency)
        symbol_cycles = _SYMBOL_OPERATIONS * max(1.0, operation_cycles)
        fallbacks = {
            "call_cycles": (kernel.call_cycles, "as for elementwise"),
            "symbol_cycles": (symbol_cycles, f"{_SYMBOL_OPERATIONS} scalar operations"),
            "clear_cycles": (operation_cycles, "one elementwise operation"),
        }
        return DecodeCost(
            **{
                key: derived.resolve_cost(f"decode.{key}", getattr(self, key), *fallback)
                for key, fallback in fallbacks.items()
            }
        )
