"""Unroll RNN, GRU and LSTM over time.

One matrix product projects the inputs of all time steps. Each step then multiplies the hidden
state by the recurrent weights; nodes are ordered so that the gates fuse into these products.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dspsim.frontend import limits
from dspsim.frontend.expansion.activations import Activation, parse_activation
from dspsim.frontend.expansion.builder import Expander, SubgraphBuilder
from dspsim.frontend.expansion.cells import (
    CellBuilder,
    CellState,
    add_gru_step,
    add_lstm_step,
    add_rnn_step,
)
from dspsim.ops.base import NodeContext, UnsupportedNodeError

_WEIGHTS, _RECURRENT_WEIGHTS, _BIAS, _LENGTHS, _INITIAL_STATE, _PEEPHOLES = 1, 2, 3, 4, 5, 7


class _CellType(NamedTuple):
    add_step: Callable[[CellBuilder, CellState], CellState]
    gate_count: int
    default_activations: tuple[str, ...]
    state_count: int = 1


_CELL_TYPES = {
    "RNN": _CellType(add_rnn_step, 1, ("Tanh",)),
    "GRU": _CellType(add_gru_step, 3, ("Sigmoid", "Tanh")),
    "LSTM": _CellType(add_lstm_step, 4, ("Sigmoid", "Tanh", "Tanh"), state_count=2),
}


class _Sizes(NamedTuple):
    step_count: int
    batch_size: int
    hidden_size: int
    direction_count: int


def _get_direction(context: NodeContext) -> str:
    return context.get_choice("direction", ("forward", "reverse", "bidirectional"))


def _validate_shapes(context: NodeContext) -> _Sizes:
    context.require_real_input()
    x_shape = context.get_input(0).shape
    recurrent_shape = context.get_input(_RECURRENT_WEIGHTS).shape
    if len(x_shape) != 3 or len(recurrent_shape) != 3 or 0 in (*x_shape, *recurrent_shape):
        raise UnsupportedNodeError(
            f"X has shape {x_shape} and R {recurrent_shape}; expected 3 non-empty axes in each"
        )
    is_batch_first = context.get_attribute("layout", 0)
    step_count, batch_size = x_shape[1::-1] if is_batch_first else x_shape[:2]
    hidden_size = context.get_attribute("hidden_size", recurrent_shape[2])
    direction_count = 2 if _get_direction(context) == "bidirectional" else 1
    row_count = _CELL_TYPES[context.node.op].gate_count * hidden_size
    state_axes = (batch_size, direction_count) if is_batch_first else (direction_count, batch_size)
    expected_shapes = {
        "W": (direction_count, row_count, x_shape[2]),
        "R": (direction_count, row_count, hidden_size),
        "B": (direction_count, 2 * row_count),
        "sequence_lens": (batch_size,),
        "initial_h": (*state_axes, hidden_size),
        "initial_c": (*state_axes, hidden_size),
        "P": (direction_count, 3 * hidden_size),
    }
    for index, (name, expected) in enumerate(expected_shapes.items(), _WEIGHTS):
        if (tensor := context.get_optional_input(index)) and tensor.shape != expected:
            raise UnsupportedNodeError(f"{name} has shape {tensor.shape}; expected {expected}")
    return _Sizes(step_count, batch_size, hidden_size, direction_count)


def _parse_activations(context: NodeContext, direction_count: int) -> list[list[Activation]]:
    """Return each direction's activations."""
    defaults = _CELL_TYPES[context.node.op].default_activations
    names, count = context.get_attribute("activations") or defaults * direction_count, len(defaults)
    if len(names) < count * direction_count:
        raise UnsupportedNodeError(
            f"activations has {len(names)} entries; expected {count * direction_count}"
        )
    alphas, betas = (
        iter(context.get_attribute(f"activation_{key}", ())) for key in ("alpha", "beta")
    )
    parsed = [parse_activation(name, alphas, betas) for name in names]
    return [parsed[index * count : (index + 1) * count] for index in range(direction_count)]


def _add_step_mask(builder: SubgraphBuilder, step_count: int) -> str | None:
    """Add a [step, batch, 1] mask of the steps below sequence_lens, unless all steps are."""
    lengths = builder.context.get_optional_input(_LENGTHS)
    if lengths is None or (lengths.load and (lengths.load() == step_count).all()):
        return None
    steps = np.arange(step_count, dtype=lengths.dtype).reshape(-1, 1, 1)
    column = builder.add_node("Unsqueeze", "lengths", lengths.name, [1])
    return builder.add_node("Less", "mask", steps, column)


def _unroll_direction(
    builder: SubgraphBuilder,
    sizes: _Sizes,
    x: str,
    mask: str | None,
    direction_index: int,
    activations: Sequence[Activation],
) -> tuple[list[str], CellState]:
    """Return the output of each step in time order, and the final state."""
    context, cell_type = builder.context, _CELL_TYPES[builder.context.node.op]
    is_reverse = direction_index == 1 or _get_direction(context) == "reverse"
    prefix = "reverse/" if is_reverse else ""

    def select_direction(input_index: int, label: str, axis: int = 0) -> str:
        tensor = context.get_optional_input(input_index)
        index = np.array(direction_index, np.int64)
        if tensor is None:
            return ""
        return builder.add_node("Gather", prefix + label, tensor.name, index, axis=axis)

    cell = CellBuilder(
        builder,
        prefix,
        sizes.hidden_size,
        activations,
        select_direction(_RECURRENT_WEIGHTS, "R"),
        select_direction(_PEEPHOLES, "P"),
    )
    cell.project_inputs(x, select_direction(_WEIGHTS, "W"), select_direction(_BIAS, "B"))
    state = tuple(
        select_direction(
            _INITIAL_STATE + index, "initial_state", context.get_attribute("layout", 0)
        )
        or builder.add_node("Expand", "zeros", 0.0, [sizes.batch_size, sizes.hidden_size])
        for index in range(cell_type.state_count)
    )
    outputs = []
    for step in range(sizes.step_count)[:: -1 if is_reverse else 1]:
        cell.begin_step(step)
        is_active = mask and cell.add_node("Gather", "mask", mask, np.array(step, np.int64))
        previous_state, state = state, cell_type.add_step(cell, state)
        output = state[0]
        if is_active:
            state = tuple(
                cell.add_node("Where", "state", is_active, new, previous)
                for new, previous in zip(state, previous_state)
            )
            if builder.is_output_used(0):
                output = cell.add_node("Where", "output", is_active, state[0], 0.0)
        outputs.append(output)
        if len(builder.nodes) > limits.MAX_NODE_COUNT:
            raise UnsupportedNodeError(
                f"unrolling {sizes.step_count:,} time steps exceeds the limit of "
                f"{limits.MAX_NODE_COUNT:,} nodes; use a shorter sequence"
            )
    return outputs[:: -1 if is_reverse else 1], state


def _expand_recurrent(builder: SubgraphBuilder) -> None:
    context = builder.context
    sizes, is_batch_first = _validate_shapes(context), context.get_attribute("layout", 0)
    x = context.get_input(0).name
    if is_batch_first:
        x = builder.add_transpose("time_major", x, (1, 0, 2))
    mask = _add_step_mask(builder, sizes.step_count)
    outputs, states = zip(
        *(
            _unroll_direction(builder, sizes, x, mask, index, activations)
            for index, activations in enumerate(_parse_activations(context, sizes.direction_count))
        )
    )
    state_shape = (sizes.direction_count, sizes.batch_size, sizes.hidden_size)
    sequence = [name for step_outputs in zip(*outputs) for name in step_outputs]
    for index, parts in enumerate((sequence, *zip(*states))):
        if builder.is_output_used(index):
            label = ("Y", "Y_h", "Y_c")[index]
            shape = state_shape if index else (sizes.step_count, *state_shape)
            y = parts[0] if len(parts) == 1 else builder.add_node("Concat", label, *parts, axis=0)
            y = builder.add_node("Reshape", f"{label}/reshape", y, shape)
            if is_batch_first:
                order = (1, 0, 2) if index else (2, 0, 1, 3)
                y = builder.add_transpose(f"{label}/batch_major", y, order)
            builder.bind_output(y, index)


EXPANDERS: Mapping[str, Expander] = dict.fromkeys(_CELL_TYPES, _expand_recurrent)
