"""Each key affects the result, or the run notes that it has no effect."""

import numpy as np
import pytest
from PIL import Image

import dspsim
from dspsim.config.schema import build_json_schema
from tests.config.test_scenario import iterate_schema_keys

CLIP = {
    "input": [1, 8, 4, 12, 12],
    "layers": [
        {"op": "conv", "channels": 32, "kernel": 3, "pad": 1},
        {"op": "maxpool", "kernel": 2},
        {"op": "conv", "channels": 32, "kernel": 3, "pad": 1},
    ],
}
SPARSE = {"compression": {"sparsity": 0.8, "execute": "expand"}}
CACHE = {"platform.shared": {"mode": "cache", "size": "16 KiB", "ways": 8}}
STAGED = {"mapping.weights": "staged"}
FLOAT = "platform.arithmetic.float32"
ARRAY = {"dtype": "int8", "platform.accelerator": {"rows": 16, "columns": 16}}
INPUT_STATIONARY = {**ARRAY, "platform.accelerator.stationary": "inputs"}
RANK_ONE = {"platform.dma.max_rank": 1}

# key: a new value, and the overrides that it needs to take effect
TIMING_KEYS = {
    "network.input": ([1, 8, 4, 8, 8], {}),
    "input_shape": ([1, 8, 4, 8, 8], {}),
    "dtype": ("int8", {}),
    "platform.base": ("am572x", {}),
    "platform.cores": (3, {}),
    "platform.clock": ("2 GHz", {}),
    f"{FLOAT}.macs_per_cycle": (2, {}),
    f"{FLOAT}.mac_energy": ("1 nJ", {}),
    f"{FLOAT}.kernels.conv.call_cycles": (5000, {}),
    f"{FLOAT}.kernels.conv.output_cycles": (50, {}),
    f"{FLOAT}.kernels.conv.input_cycles": (50, {}),
    f"{FLOAT}.kernels.conv.efficiency": (0.1, {}),
    f"{FLOAT}.kernels.conv.block": ([7, 7, 7], {}),
    f"{FLOAT}.kernels.conv.row_block": (64, {}),
    f"{FLOAT}.kernels.conv.min_row_utilization": (0.9, {f"{FLOAT}.kernels.conv.row_block": 64}),
    f"{FLOAT}.kernels.sparse.relative_efficiency": (0.5, {"compression.sparsity": 0.8}),
    "platform.accelerator.rows": (64, ARRAY),
    "platform.accelerator.columns": (32, ARRAY),
    "platform.accelerator.dtypes": (
        ["int8", "int16"],
        {**ARRAY, "dtype": "int16", "platform.accelerator.dtypes": ["int16"]},
    ),
    "platform.accelerator.operators": (
        ["conv"],
        {**ARRAY, "platform.accelerator.operators": ["matvec"]},
    ),
    "platform.accelerator.stationary": ("inputs", ARRAY),
    "platform.accelerator.patch_height": (4, INPUT_STATIONARY),
    "platform.accelerator.double_buffered": (False, ARRAY),
    "platform.accelerator.fill_cycles": (900, ARRAY),
    "platform.accelerator.bank_size": (2, ARRAY),
    "platform.accelerator.load_cycles": (90, ARRAY),
    "platform.accelerator.vector_cycles": (3, ARRAY),
    "platform.accelerator.bit_cycles": (1, ARRAY),
    "platform.accelerator.weight_bits": (2, {**ARRAY, "platform.accelerator.bit_cycles": 1}),
    "platform.accelerator.drain_cycles": (900, ARRAY),
    "platform.library": ("tidl", {"dtype": "int8"}),
    "platform.libraries.tidl.default_for": (["int8"], {"dtype": "int8"}),
    "platform.default_dtype": ("int8", {}),
    "platform.ddr.part": ("DDR3-1066", {}),
    "platform.ddr.bus_bits": (16, {}),
    "platform.ddr.channels": (2, {}),
    "platform.dma.max_rank": (1, {}),
    "platform.dma.max_pitch": (8, {}),
    "platform.dma.descriptor_cycles": (9, RANK_ONE),
    "platform.decode.call_cycles": (5000, SPARSE),
    "platform.decode.symbol_cycles": (50, SPARSE),
    "platform.decode.clear_cycles": (5, SPARSE),
    "platform.local.size": ("4 KiB", {}),
    "platform.local.reserve": ("99.5%", {}),
    "platform.local.bandwidth": ("0.1 B/cycle", {}),
    "platform.local.pooled": (True, {}),
    "platform.local.byte_energy": ("1 nJ", {}),
    "platform.shared.size": (0, {}),
    "platform.shared.reserve": ("99.9%", {}),
    "platform.shared.banks": (1, STAGED),
    "platform.shared.bank_bandwidth": ("0.1 B/cycle", STAGED),
    "platform.shared.mode": ("cache", {}),
    "platform.shared.ways": (1, CACHE),
    "platform.shared.line": (1024, CACHE),
    "platform.shared.byte_energy": ("1 nJ", {}),
    "platform.ddr.bandwidth": ("100 MB/s", {}),
    "platform.ddr.efficiency": (0.05, {}),
    "platform.ddr.byte_energy": ("1 nJ", {}),
    "platform.dma.engines": (1, {}),
    "platform.dma.bandwidth": ("0.1 B/cycle", {}),
    "platform.dma.setup_cycles": (9000, {}),
    "platform.dma.row_cycles": (900, {}),
    "platform.dma.direct": (False, {}),
    "platform.staging.engines": (1, {**STAGED, "platform.staging.bandwidth": "0.1 B/cycle"}),
    "platform.staging.bandwidth": ("0.1 B/cycle", STAGED),
    "platform.staging.setup_cycles": (9000, STAGED),
    "platform.staging.row_cycles": (900, {"platform.dma.direct": False}),
    "platform.barrier_cycles": (1, {}),
    "platform.launch": ("blas", {}),
    "platform.launches.blas": ("1 s", {"platform.launch": "blas"}),
    "platform.static_power": ("99 W", {}),
    "platform.mapping.conv3d": ("native", {}),
    "mapping.partition": ("channel", {"mapping.partition": "region"}),
    "mapping.weights": ("direct", STAGED),
    "mapping.buffers": (1, {"mapping.buffers": 2}),
    "mapping.conv3d": ("native", {}),
    "mapping.pool3d": ("width", {"mapping.fusion": "none"}),
    "mapping.layout": ("planes", {}),
    "mapping.keep_maps": (False, {}),
    "mapping.prefetch": (False, STAGED),
    "mapping.fusion": ([["conv1", "maxpool1"]], {"mapping.fusion": "none"}),
    "mapping.synchronization": ("barrier", {}),
    "mapping.resident_weights": (True, {}),
    "mapping.layers.conv1.split.rows": (2, {}),
    "mapping.layers.conv1.tile.columns": (1, {}),
    "mapping.layers.conv1.buffers": (1, {"mapping.buffers": 2}),
    "mapping.layers.conv1.weights": ("direct", STAGED),
    "mapping.layers.conv1.order": (
        "channels",
        {"mapping.layers.conv1": {"order": "positions", "tile": {"columns": 2, "channels": 8}}},
    ),
    "compression.threshold": (0.05, SPARSE),
    "compression.sparsity": (0.5, SPARSE),
    "compression.codebook_bits": (2, SPARSE),
    "compression.coding": ("none", SPARSE),
    "compression.execute": ("skip_zeros", SPARSE),
    "compression.layers.conv2.sparsity": (0.1, SPARSE),
}
VALUE_KEYS = {
    "seed": 1,
    "preprocess.resize": "crop",
    "preprocess.channels": "bgr",
    "preprocess.scale": 1,
    "preprocess.mean": 0.5,
    "preprocess.std": [1, 2, 3],
}


def simulate_timing(overrides):
    result = dspsim.run("clip", {"network": CLIP, **overrides}, timing_only=True)
    return result.to_dict()["runs"][0]


@pytest.mark.parametrize("key", TIMING_KEYS)
def test_a_key_changes_the_time_or_the_energy(key):
    value, context = TIMING_KEYS[key]
    before, after = simulate_timing(context), simulate_timing({**context, key: value})
    metric = "energy_joules" if key.endswith(("energy", "power")) else "seconds"
    assert before[metric] != after[metric]
    assert not any(key in note for note in after["notes"])


@pytest.mark.parametrize("key", VALUE_KEYS)
def test_a_key_changes_the_outputs(tmp_path, key):
    image_path = tmp_path / "picture.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (9, 20, 3), np.uint8)).save(
        image_path
    )
    network = {"input": [1, 3, 6, 6], "layers": [{"op": "conv", "channels": 4, "kernel": 3}]}
    base = {"network": network, "input": image_path}
    (before,), (after,) = (
        dspsim.run("small", overrides, check=False).outputs.values()
        for overrides in (base, {**base, key: VALUE_KEYS[key]})
    )
    assert not np.allclose(before, after)


def test_every_key_is_tested():
    schema = build_json_schema()
    tested = {part for key in (*TIMING_KEYS, *VALUE_KEYS) for part in key.split(".")}
    tested_elsewhere = {"name", "origin", "compare", "baseline", "sweep", "sample", "int16", "int8"}
    tested_elsewhere |= {"split_reductions", "fast_forward"}
    tested_elsewhere |= {"window", "fuse_residuals", "description"}
    tested_elsewhere |= {"simulation", "outputs", "host_nodes", "contrast", "wait_cycles"}
    # Area, power, quantization, streams and tasks have tests of their own.
    skipped = (
        "traffic",
        "goal",
        "stream",
        "tasks",
        "quantization",
        "platform.validation",
        "platform.area",
        "platform.power",
        "platform.process",
        "platform.operating",
    )
    keys = [key for key in iterate_schema_keys(schema, schema) if not key.startswith(skipped)]
    assert {key.rpartition(".")[2] for key in keys} <= tested | tested_elsewhere


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("mapping.conv3d", "splice"),
        ("mapping.pool3d", "width"),
        ("preprocess", {"mean": 0.5}),
        ("platform.shared.ways", 2),
        ("platform.decode", {"symbol_cycles": 99}),
        ("platform.arithmetic.int8", 1),
    ],
)
def test_a_key_that_does_not_apply_is_noted(key, value):
    flat = {"network": {"input": [1, 3, 6, 6], "layers": ["relu"]}}
    before, after = simulate_timing(flat), simulate_timing({**flat, key: value})
    assert (before["notes"], before["cycles"]) == ([], after["cycles"])
    assert [note.partition(":")[0] for note in after["notes"]] == [f"{key} has no effect"]
