"""The codec's sizes and its speed on the host: ``python -m benchmarks.codec``."""

import timeit
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dspsim.codec.coded import CodedWeights, get_extents
from dspsim.codec.decode import decode_dense_tile
from dspsim.codec.encode import encode_weights, extract_symbols
from dspsim.config.loading import load_scenario
from dspsim.frontend import loading
from dspsim.ir.graph import Array
from dspsim.passes.compress import prune_weights
from dspsim.passes.pipeline import lower_model

METHOD = """\
The weights are seeded, not trained. Sizes include tables and offsets; the ratio is against the
dense weights of the same type, without biases. The entropy is that of each layer's symbols, and
the streams above it include their blocks' offsets. Rates are on one thread, best of several runs:
encoding takes whole layers, and decoding fills dense tiles of 64 outputs."""

# Han et al., Deep Compression, arXiv 1510.00149, which reports 35x with trained weights.
_ALEXNET_DENSITIES = {
    **{"conv1": 0.84, "conv2": 0.38, "conv3": 0.35, "conv4": 0.37, "conv5": 0.37},
    **{"fc6": 0.09, "fc7": 0.09, "fc8": 0.25},
}
_ALEXNET = {
    name: {"sparsity": 1 - density, "codebook_bits": 8 if name.startswith("conv") else 5}
    for name, density in _ALEXNET_DENSITIES.items()
}
CASES = {
    "ResNet-18, int8, 90% zeros": ("resnet18", "int8", {"sparsity": 0.9}),
    "ResNet-18, int8, 50% zeros": ("resnet18", "int8", {"sparsity": 0.5}),
    "ResNet-18, int8, not pruned": ("resnet18", "int8", {"sparsity": 0}),
    "ResNet-18, int8, 90% zeros, 5-bit codebook": (
        *("resnet18", "int8"),
        {"sparsity": 0.9, "codebook_bits": 5},
    ),
    "ResNet-18, float32, 90% zeros": ("resnet18", "float32", {"sparsity": 0.9}),
    "MobileNetV2, int8, 70% zeros": ("mobilenet_v2", "int8", {"sparsity": 0.7}),
    "AlexNet, float32, published densities and codebooks": (
        *("alexnet", "float32"),
        {"layers": _ALEXNET},
    ),
}
_TILE_OUTPUTS = 64


class CodecMeasurement(NamedTuple):
    size_bytes: int
    ratio: float
    above_entropy: float
    encoded_per_second: float
    decoded_per_second: float
    """Both in non-zeros."""


def _iterate_tiles(coded: CodedWeights) -> Iterator[tuple[Array, Array]]:
    """Each tile's stream, and a buffer for its weights."""
    groups, inputs, outputs = get_extents(coded.shape)
    memory = np.empty(coded.dense_bytes // coded.dtype.itemsize, coded.dtype)
    for start in range(0, outputs, _TILE_OUTPUTS):
        stop = min(outputs, start + _TILE_OUTPUTS)
        out = np.ndarray((*coded.shape[:5], stop - start), coded.dtype, memory.data)
        yield coded.get_tile_stream((0, groups), (0, inputs), (start, stop)), out


def measure_codec(
    network: str, dtype: str, compression: object, repeats: int = 5
) -> CodecMeasurement:
    settings = load_scenario(network, {"dtype": dtype, "compression": compression}).runs[0]
    graph = prune_weights(
        loading.load_network(settings.network, settings.seed), settings.compression
    )
    layers = [layer for layer in lower_model(graph, settings).nest_graph.nests if layer.coded]
    weights = [
        x.inputs[x.weight_index].view.load_values() for x in layers if x.weight_index is not None
    ]
    codes = [layer.coded for layer in layers if layer.coded]
    tiles = [(coded.get_tables(), *tile) for coded in codes for tile in _iterate_tiles(coded)]
    seconds = (
        min(timeit.repeat(operation, number=1, repeat=repeats))
        for operation in (
            lambda: list(map(encode_weights, weights)),
            lambda: [decode_dense_tile(*t) for t in tiles],
        )
    )
    size_bytes, dense_bytes, table_bytes, nonzeros = (
        sum(getattr(coded, name) for coded in codes)
        for name in ("size_bytes", "dense_bytes", "table_bytes", "nonzeros")
    )
    entropy_bytes = sum(extract_symbols(array).entropy_bits for array in weights) / 8
    return CodecMeasurement(
        size_bytes,
        dense_bytes / size_bytes,
        (size_bytes - table_bytes) / entropy_bytes - 1,
        *(nonzeros / duration for duration in seconds),
    )


def main() -> None:
    print(METHOD)
    print("\n| Weights | Coded bytes | Ratio | Above entropy | Encode, M/s | Decode, M/s |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, case in CASES.items():
        size_bytes, ratio, gap, *rates = measure_codec(*case)
        speeds = " | ".join(f"{rate / 1e6:.0f}" for rate in rates)
        print(f"| {name} | {size_bytes:,} | {ratio:.2f}x | {gap:.1%} | {speeds} |", flush=True)


if __name__ == "__main__":
    main()
