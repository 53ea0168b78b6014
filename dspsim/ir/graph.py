"""A network: an immutable list of nodes that use ONNX's operator names and attributes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from dspsim.ir.platform import Precision

if TYPE_CHECKING:
    from onnx import ModelProto

Array = npt.NDArray[Any]
Shape = tuple[int, ...]

OPSET = 21
"""The ONNX operator set of networks that dspsim builds itself."""

LOOKUP_OPERATOR = "Lookup"
"""The operator of a node that maps 8-bit values through its ``table``, which computes ``body``."""

HOST_OPERATOR = "Host"
"""The operator of a node whose ``subgraph`` attribute is a ``HostSubgraph`` with one output."""


@dataclass(frozen=True, eq=False)
class Quantization:
    """The encoding of reals as integers: ``real = (stored - zero_point) * scale``.

    Each array is 0-dimensional, or has the tensor's rank and broadcasts against it. The latter
    gives each channel of a constant, or each concatenated part of a feature map, its own scale.
    """

    scale: Array
    zero_point: Array
    _: KW_ONLY
    group: Quantization | None = None
    """Shared by the tensors between which data movement copies integers without rescaling."""
    limits: tuple[int, int] | None = None
    """The stored values at which ``quantize`` saturates, if narrower than the type's."""

    def get_limits(self, dtype: np.dtype) -> tuple[int, int]:
        return self.limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def dequantize(self, stored: Array) -> Array:
        values = stored.astype(np.float32)
        values -= self.zero_point
        values *= self.scale
        return values

    def quantize(self, values: Array, dtype: np.dtype) -> Array:
        """Round half to even and saturate, as QuantizeLinear does. NaN gives the lowest value."""
        low, high = self.get_limits(dtype)
        rounded = np.rint(values / self.scale) + self.zero_point
        stored: Array = np.minimum(np.fmax(rounded, low), high).astype(dtype)
        return stored


@dataclass(frozen=True, eq=False)
class Tensor:
    """A feature map or a constant. Shapes are ONNX's: batch, channels, then space."""

    name: str
    shape: Shape
    dtype: np.dtype
    load: Callable[[], Array] | None = None
    """Returns a constant's values, the same array each time. Dense timing never loads weights."""
    quant: Quantization | None = None
    missing: bool = False
    """The model does not hold this constant's values, so ``load`` raises ``InputError``."""
    density: float | None = None
    """The fraction of non-zeros in pruned weights, which are stored coded."""
    codebook_bits: int | None = None
    """Set if those weights are quantized to a codebook."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Node:
    """One operator. An omitted optional input is the empty string."""

    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """Numbers, strings, tuples of those, or arrays."""
    opset: int = OPSET
    fused: tuple[Node, ...] = ()
    """Elementwise nodes that run, in order, on each tile of the output while it is on the core.

    Only the last one's output reaches memory.
    """

    @property
    def results(self) -> tuple[str, ...]:
        """The tensors that the node and its fused epilogue leave in memory."""
        return self.fused[-1].outputs if self.fused else self.outputs


@dataclass(frozen=True, eq=False)
class HostSubgraph:
    """Nodes that the reference runtime executes on the host, untimed."""

    node_names: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    opset: int
    load_model: Callable[[], ModelProto]
    """Builds a self-contained model with these inputs and outputs. Timing never calls it."""


@dataclass(frozen=True, eq=False)
class Postprocessing:
    """Host nodes that run after the program, on the graph's inputs and outputs."""

    subgraph: HostSubgraph
    model_outputs: tuple[str, ...]
    """Each is an output of ``subgraph`` or of the graph."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in topological order, and every tensor that they name."""

    name: str
    nodes: tuple[Node, ...]
    tensors: Mapping[str, Tensor]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    notes: tuple[str, ...] = ()
    """Messages for the report, such as a dynamic batch taken as 1."""
    source: Path | None = None
    """The ONNX file that gives this graph's outputs when onnxruntime runs it as it is."""
    precision: Precision | None = None
    """The default precision of a float graph whose file states one without scales."""
    postprocessing: Postprocessing | None = None
    declared_dtypes: Mapping[str, np.dtype] = field(default_factory=dict)
    """The inputs and outputs that run as float32, but have another float type in the model."""

    @property
    def model_outputs(self) -> tuple[str, ...]:
        """The outputs after postprocessing. ``outputs`` are those of the DSP's program."""
        return self.postprocessing.model_outputs if self.postprocessing else self.outputs

    @property
    def host_node_names(self) -> tuple[str, ...]:
        subgraphs = [node.attrs["subgraph"] for node in self.nodes if node.op == HOST_OPERATOR]
        subgraphs += [self.postprocessing.subgraph] if self.postprocessing else []
        return tuple(dict.fromkeys(name for subgraph in subgraphs for name in subgraph.node_names))
