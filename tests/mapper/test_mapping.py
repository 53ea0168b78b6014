"""The mapper's choices."""

import itertools

import numpy as np
import pytest

import dspsim
from dspsim.analysis.memory import list_group_starts

MIB = 2**20


def simulate_timing(source, **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return dspsim.run(source, overrides, timing_only=True).runs[0]


def make_conv(channels, size, inputs=None):
    layer = {"op": "conv", "name": "conv", "channels": channels, "kernel": 3, "pad": 1}
    return {"input": [1, inputs or channels, size, size], "layers": [layer]}


@pytest.fixture(scope="module")
def vgg():
    return simulate_timing(
        "vgg16", mapping__partition="region", mapping__weights="staged", mapping__fusion="none"
    )


def test_stage_count_depends_on_whether_weights_fit(vgg):
    layers = [layer for layer in vgg.layers if layer.macs]
    assert {layer.weight_bytes <= 4 * MIB for layer in layers} == {True, False}
    for layer in layers:
        assert (layer.weight_stages == 1) == (layer.weight_bytes <= 4 * MIB)
        assert layer.weight_stages >= layer.weight_bytes / (4 * MIB)


def test_each_stage_is_prefetched_once_for_all_cores(vgg):
    imported = sum(
        totals.size_bytes
        for site, totals in zip(vgg.trace.commands.sites, vgg.trace.totals)
        if vgg.program.queues[site.queue].role == "prefetch"
    )
    assert imported == vgg.compute_totals()["weight_bytes"] == 138_357_544 * 4


def test_region_falls_back_to_channel_only_without_enough_positions(vgg):
    splits = {layer.op: layer.split for layer in vgg.layers if layer.macs}
    assert splits == {"Conv": "region", "Gemm": "channel"}


def test_direct_weights_are_fetched_by_every_core():
    keys = {"network": make_conv(64, 56), "mapping__partition": "region"}
    staged, direct = (
        simulate_timing("x", mapping__weights=mode, **keys) for mode in ("staged", "direct")
    )
    assert direct.layers[0].weight_stages == 0
    extra = direct.layers[0].ddr_read_bytes - staged.layers[0].ddr_read_bytes
    assert extra >= 7 * 64 * 64 * 9 * 4


def test_the_next_layers_weights_are_fetched_early(vgg):
    weights = vgg.program.weights[1]
    group = vgg.program.source_map[weights.source_index].group_index
    first_transfer = vgg.trace.commands.queues[weights.prefetch_queue].first_id
    assert vgg.trace.end[first_transfer] < list_group_starts(vgg.trace)[group]


def test_c3d_convolutions_scale_to_eight_cores():
    runs = {run.name: run for run in dspsim.run("c3d", timing_only=True).runs}
    eight_cores, one_core = (
        sum(layer.cycles for layer in runs[name].layers if layer.op == "Conv")
        for name in ("c3d", "one core")
    )
    assert one_core >= 7 * eight_cores
    assert runs["c3d"].compute_totals()["macs"] == 38_548_959_232
    assert runs["planner's choice"].cycles <= runs["c3d"].cycles


def test_input_channels_are_tiled_in_a_small_memory():
    run = simulate_timing(
        "x", network=make_conv(32, 7, inputs=2048), platform__local__size="16 KiB"
    )
    assert run.to_dict()["peak_bytes"]["local"] <= 16 * 1024
    assert run.mapping.nests[0].schedule.tile[-1] < 2048


@pytest.mark.parametrize(("channels", "size"), [(64, 56), (256, 14), (512, 7)])
def test_no_common_schedule_is_faster_than_the_mapper(channels, size):
    network = make_conv(channels, size)
    best = simulate_timing("x", network=network).cycles
    splits = ({"rows": 7}, {"rows": 2, "columns": 4}, {"channels": 8}, {"rows": 2, "channels": 4})
    trial_count = 0
    for split, rows, outputs, inputs in itertools.product(splits, (2, 7), (16, 64), (32, 128)):
        tile = {"rows": rows, "channels": outputs, "inputs": inputs}
        try:
            run = simulate_timing(
                "x", network=network, mapping__layers={"conv": {"split": split, "tile": tile}}
            )
        except dspsim.InputError:
            continue
        trial_count += 1
        assert run.cycles >= 0.99 * best
    assert trial_count >= 16


def test_a_constraint_is_applied():
    tile = {"rows": 3, "columns": 5, "channels": 8, "inputs": 4}
    constraint = {
        "split": {"rows": 2, "channels": 2},
        "tile": tile,
        "order": "channels",
        "buffers": 1,
    }
    run = simulate_timing("x", network=make_conv(16, 12), mapping__layers={"conv": constraint})
    schedule = run.mapping.nests[0].schedule
    assert schedule.split == (1, 1, 2, 1, 1, 2, 1)
    assert schedule.tile == (1, 1, 3, 5, 1, 8, 4)
    assert (schedule.order, set(schedule.depths)) == ("channels", {1})
    assert run.layers[0].split == "mixed"


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"cnv": {"buffers": 1}}, "did you mean 'conv'"),
        ({"conv": {"tile": {"height": 2}}}, "no dimension 'height'"),
        ({"conv": {"split": {"rows": 16}}}, "needs 16 cores"),
        ({"conv": {"split": {"inputs": 2}}}, "split of a reduction dimension"),
        (
            {
                "conv": {
                    "split": {"rows": 1},
                    "tile": dict.fromkeys(("rows", "columns", "channels", "inputs"), 64),
                }
            },
            f"needs {(66 * 66 * 64 + 64 * 64 * 64 + 64 * 64 * 9 + 64) * 4} bytes of local",
        ),
    ],
)
def test_an_invalid_constraint_is_rejected(constraints, message):
    with pytest.raises(dspsim.InputError, match=message):
        simulate_timing("x", network=make_conv(64, 64), mapping__layers=constraints)


def test_cores_stay_idle_where_they_would_slow_a_layer():
    slow = {
        "network": make_conv(8, 8),
        "platform__dma__engines": 1,
        "platform__dma__setup_cycles": 5000,
    }
    one_core, many_cores = (
        simulate_timing("x", platform__cores=cores, **slow) for cores in (1, 64)
    )
    assert many_cores.cycles <= one_core.cycles
    assert many_cores.layers[0].cores < 8


# In 62, 339 and 500 a layer takes DDR time from a later one; in 197 and 575 a ring is too small.
@pytest.mark.parametrize("seed", [*range(12), 62, 197, 339, 500, 575])
def test_more_memory_is_never_much_slower(seed):
    rng = np.random.default_rng(seed)
    layers = []
    for _ in range(rng.integers(2, 5)):
        kernel, stride = int(rng.choice([1, 3, 3, 5])), int(rng.choice([1, 1, 2]))
        channels = int(rng.choice([8, 24, 64, 128]))
        layers.append(
            {"op": "conv", "channels": channels, "kernel": kernel, "stride": stride, "pad": "same"}
        )
    size = int(rng.integers(14, 56))
    fixed = {
        "network": {
            "input": [1, 16, size, size],
            "layers": [*layers, {"op": "dense", "channels": 10}],
        },
        "platform__cores": int(rng.choice([1, 2, 4, 8, 16])),
        "platform__ddr__bandwidth": float(rng.choice([2e9, 1e10])),
    }
    for key, sizes in (("local", range(14, 21)), ("shared", range(14, 24))):
        cycles = [
            simulate_timing("x", **fixed, **{f"platform__{key}__size": 2**n}).cycles for n in sizes
        ]
        assert (cycles <= 1.02 * np.minimum.accumulate(cycles)).all(), (key, cycles)


def test_code_tables_that_exceed_the_shared_memory_are_not_staged():
    # One block of 72 weights is smaller than the five tables of a float32 code.
    small = {
        "network": make_conv(1, 8, 8),
        "compression__sparsity": 0.5,
        "platform__shared__size": 256,
    }
    assert simulate_timing("x", **small).layers[0].weight_stages == 0
    with pytest.raises(dspsim.InputError, match="bytes of shared memory"):
        simulate_timing("x", mapping__weights="staged", **small)


def test_staging_without_shared_memory_falls_back_to_direct_with_a_note():
    run = simulate_timing(
        "x", network=make_conv(16, 12), mapping__weights="staged", platform__shared__size=0
    )
    assert run.layers[0].weight_stages == 0
    assert any("no shared memory" in note for note in run.notes)


def test_an_oversized_program_is_rejected_before_expansion():
    with pytest.raises(dspsim.InputError, match=r"commands, over the limit.*local\.size"):
        simulate_timing("vgg16", platform__local__size=256)


def test_a_stride_along_contiguous_columns_does_not_split_the_rows_of_a_transfer():
    layer = {"op": "conv", "channels": 8, "kernel": 1, "stride": 2}
    run = simulate_timing(
        "x", network={"input": [1, 4, 16, 16], "layers": [layer]}, platform="gap8-dory"
    )
    descriptor_count = sum(
        totals.descriptor_count
        for site, totals in zip(run.trace.commands.sites, run.trace.totals)
        if run.program.queues[site.queue].role == "inbound"
    )
    assert 0 < descriptor_count < 4 * 8  # fewer than the rows that it reads
