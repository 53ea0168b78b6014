"""One time step of an RNN, a GRU or an LSTM. Gates are indexed in the order of ONNX's weights."""

from collections.abc import Sequence

import numpy as np

from dspsim.frontend.expansion.activations import Activation, add_activation
from dspsim.frontend.expansion.builder import NodeInput, SubgraphBuilder

type CellState = tuple[str, ...]
"""The hidden state and, in an LSTM, the cell state."""

_UPDATE_AND_RESET_GATES, _CANDIDATE_GATE = range(2), range(2, 3)
_INPUT_GATE, _OUTPUT_GATE, _FORGET_GATE, _CELL_GATE = (range(i, i + 1) for i in range(4))
_SIGMOID_GATES = range(3)


class CellBuilder:
    """Add the nodes of one direction. An omitted tensor is the empty string."""

    def __init__(
        self,
        builder: SubgraphBuilder,
        prefix: str,
        hidden_size: int,
        activations: Sequence[Activation],
        recurrent_weights: str,
        peepholes: str,
    ) -> None:
        self.builder, self.activations, self.peepholes = builder, activations, peepholes
        self._prefix = self._step_prefix = prefix
        self._hidden_size, self._recurrent_weights = hidden_size, recurrent_weights
        self._recurrent_bias = self._projection = self._step_projection = ""
        self._slices: dict[tuple[str, range], str] = {}

    def add_node(self, op: str, label: str, *inputs: NodeInput, **attrs: object) -> str:
        return self.builder.add_node(op, self._step_prefix + label, *inputs, **attrs)

    def slice_gates(self, source: str, gates: range, axis: int = 1) -> str:
        """Slice ``gates`` from ``source`` once, so that all time steps share a weight tensor."""
        if (source, gates) not in self._slices:
            label = f"{source.rpartition('/')[2]}[{gates.start}:{gates.stop}]"
            bounds = [gates.start * self._hidden_size], [gates.stop * self._hidden_size]
            self._slices[source, gates] = self.add_node("Slice", label, source, *bounds, [axis])
        return self._slices[source, gates]

    def project_inputs(self, x: str, weights: str, bias: str) -> None:
        """Multiply all time steps of ``x`` by ``weights``, and add the biases."""
        transposed = self.add_node("Transpose", "W/transpose", weights, perm=(1, 0))
        self._projection = self.add_node("MatMul", "input_projection", x, transposed)
        if not bias:
            return
        halves = self.add_node("Reshape", "B/halves", bias, [2, -1])
        if self.builder.context.get_attribute("linear_before_reset"):
            # The reset gate multiplies the recurrent bias, so the two cannot be summed.
            bias = self.add_node("Gather", "Wb", halves, np.array(0, np.int64))
            self._recurrent_bias = self.add_node("Gather", "Rb", halves, np.array(1, np.int64))
        else:
            bias = self.add_node("ReduceSum", "B/sum", halves, [0], keepdims=0)
        self._projection = self.add_node("Add", "input_bias", self._projection, bias)

    def begin_step(self, step: int) -> None:
        self._step_prefix = f"{self._prefix}step{step}/"
        index = np.array(step, np.int64)
        self._step_projection = self.add_node("Gather", "x", self._projection, index)

    def add_gates(
        self, label: str, gates: range, hidden: str, reset: str = "", peephole_term: str = ""
    ) -> str:
        """Add ``reset * (hidden @ R[gates].T + Rb[gates]) + x[gates] + peephole_term``."""
        projection = self.slice_gates(self._step_projection, gates)
        parameters = filter(None, (self._recurrent_weights, self._recurrent_bias))
        operands = [self.slice_gates(parameter, gates, axis=0) for parameter in parameters]
        y = self.add_node("Gemm", label, hidden, *operands, transB=1)
        # Firmware also multiplies a constant initial state, so its MACs count.
        self.builder.unfoldable_names.add(y)
        if reset:
            y = self.add_node("Mul", f"{label}/reset", y, reset)
        for term in filter(None, (projection, peephole_term)):
            y = self.add_node("Add", f"{label}/add", y, term)
        if threshold := self.builder.context.get_attribute("clip"):
            y = self.add_node("Clip", f"{label}/clip", y, -threshold, threshold)
        return y

    def add_activation(self, index: int, label: str, x: str) -> str:
        label = f"{self._step_prefix}{label}/activation"
        return add_activation(self.builder, self.activations[index], label, x)


def add_rnn_step(cell: CellBuilder, state: CellState) -> CellState:
    return (cell.add_activation(0, "hidden", cell.add_gates("hidden", range(1), state[0])),)


def add_gru_step(cell: CellBuilder, state: CellState) -> CellState:
    (hidden,) = state
    gates = cell.add_activation(
        0, "gates", cell.add_gates("gates", _UPDATE_AND_RESET_GATES, hidden)
    )
    update, reset = cell.slice_gates(gates, range(1)), cell.slice_gates(gates, range(1, 2))
    if cell.builder.context.get_attribute("linear_before_reset"):
        candidate = cell.add_gates("candidate", _CANDIDATE_GATE, hidden, reset)
    else:
        reset_hidden = cell.add_node("Mul", "reset", reset, hidden)
        candidate = cell.add_gates("candidate", _CANDIDATE_GATE, reset_hidden)
    candidate = cell.add_activation(1, "candidate", candidate)
    difference = cell.add_node("Sub", "difference", hidden, candidate)
    retained = cell.add_node("Mul", "update", difference, update)
    return (cell.add_node("Add", "hidden", retained, candidate),)


def add_lstm_step(cell: CellBuilder, state: CellState) -> CellState:
    hidden, cell_state = state

    def add_gate(label: str, gate: range, peephole_state: str) -> str:
        if not cell.peepholes:
            return cell.slice_gates(gates, gate)
        weights = cell.slice_gates(cell.peepholes, gate, axis=0)
        term = cell.add_node("Mul", f"{label}/peephole", peephole_state, weights)
        return cell.add_activation(0, label, cell.add_gates(label, gate, hidden, "", term))

    if not cell.peepholes:
        gates = cell.add_activation(0, "gates", cell.add_gates("gates", _SIGMOID_GATES, hidden))
    input_gate = add_gate("input_gate", _INPUT_GATE, cell_state)
    if cell.builder.context.get_attribute("input_forget"):
        forget_gate = cell.add_node("Sub", "forget_gate", 1.0, input_gate)
    else:
        forget_gate = add_gate("forget_gate", _FORGET_GATE, cell_state)
    retained = cell.add_node("Mul", "forget", forget_gate, cell_state)
    candidate = cell.add_activation(1, "candidate", cell.add_gates("candidate", _CELL_GATE, hidden))
    admitted = cell.add_node("Mul", "input", candidate, input_gate)
    cell_state = cell.add_node("Add", "cell", admitted, retained)
    output_gate = add_gate("output_gate", _OUTPUT_GATE, cell_state)
    activated = cell.add_activation(2, "cell", cell_state)
    return cell.add_node("Mul", "hidden", activated, output_gate), cell_state
