"""Activations that an operator names in a string attribute."""

from collections.abc import Iterator
from typing import NamedTuple

from dspsim.frontend.expansion.builder import SubgraphBuilder
from dspsim.ops.base import UnsupportedNodeError

_DEFAULT_PARAMETERS: dict[str, dict[str, float]] = {
    "Relu": {},
    "Tanh": {},
    "Sigmoid": {},
    "Softsign": {},
    "Softplus": {},
    "HardSwish": {},
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 1.0},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Affine": {"alpha": 1.0, "beta": 0.0},
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
    "Clip": {"alpha": -float("inf"), "beta": float("inf")},
}
_OPERATORS_BY_LOWERCASE_NAME = {op.lower(): op for op in _DEFAULT_PARAMETERS}


class Activation(NamedTuple):
    op: str
    parameters: dict[str, float]


def parse_activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    """Consume a value from ``alphas`` and from ``betas`` only if the activation takes one."""
    op = _OPERATORS_BY_LOWERCASE_NAME.get(name.lower())
    if op is None:
        raise UnsupportedNodeError(
            f"activation is '{name}'; expected one of {', '.join(_DEFAULT_PARAMETERS)}"
        )
    values = {"alpha": alphas, "beta": betas}
    defaults = _DEFAULT_PARAMETERS[op]
    return Activation(op, {key: next(values[key], default) for key, default in defaults.items()})


def add_activation(builder: SubgraphBuilder, activation: Activation, label: str, x: str) -> str:
    op, parameters = activation
    match op:
        case "Affine":
            scaled = builder.add_node("Mul", f"{label}/scale", x, parameters["alpha"])
            return builder.add_node("Add", label, scaled, parameters["beta"])
        case "ScaledTanh":
            scaled = builder.add_node("Mul", f"{label}/scale", x, parameters["beta"])
            tanh = builder.add_node("Tanh", f"{label}/tanh", scaled)
            return builder.add_node("Mul", label, tanh, parameters["alpha"])
        case "Clip":
            return builder.add_node(op, label, x, *parameters.values())
    return builder.add_node(op, label, x, **parameters)
