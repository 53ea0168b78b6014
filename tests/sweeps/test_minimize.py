"""`minimize` finds the optimum of the exhaustive sweep, from bounds that are sound."""

import json
import random
import shlex

import pytest
from typer.testing import CliRunner

import dspsim
from dspsim.cli.app import app
from dspsim.config import bundled
from dspsim.config.goal import Goal
from dspsim.config.loading import load_scenario
from dspsim.sweeps.bounds import BoundEstimator
from dspsim.sweeps.evaluator import EvaluationOptions, PointEvaluator
from dspsim.sweeps.points import Point

LAYERS = [
    {"op": "conv", "channels": 32, "kernel": 3, "pad": 1, "act": "relu"},
    {"op": "depthwise", "kernel": 3, "pad": 1},
    {"op": "conv", "channels": 24, "kernel": 1, "stride": 2},
    {"op": "conv", "channels": 20, "kernel": 2, "stride": 3},
    {"op": "maxpool", "kernel": 2},
    {"op": "dense", "channels": 10},
]
SCENARIO = {
    "network": {"input": [1, 8, 32, 32], "layers": LAYERS[:1]},
    "sweep": {
        "input_shape": ["1x8x32x32", "1x16x24x24"],
        "platform.cores": [1, 2, 4, 8],
        "platform.local.size": ["16 B", "16 KiB", "256 KiB"],
        "platform.ddr.bandwidth": ["0.5 GB/s", "4 GB/s"],
        "platform.clock": ["500 MHz", "1 GHz"],
    },
}
DEADLINE_SECONDS, MAX_WATTS = 300e-6, 6.0


@pytest.fixture(scope="module")
def journal_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("journal")


@pytest.fixture(scope="module")
def design_rows(journal_directory):
    """The two rows of each design, from the exhaustive sweep."""
    rows = dspsim.sweep(SCENARIO, jobs=1, resume=journal_directory).rows()
    return list(zip(rows[:48], rows[48:]))


@pytest.mark.parametrize(
    ("objective", "key", "combine"),
    [("area", "area_mm2", max), ("power", "power_watts", max), ("energy", "energy_joules", sum)],
)
def test_the_optimum_is_that_of_the_exhaustive_sweep(
    design_rows, journal_directory, objective, key, combine
):
    def is_feasible(row):
        if row["error"]:
            return False
        return row["seconds"] <= DEADLINE_SECONDS and row["power_watts"] <= MAX_WATTS

    feasible = [rows for rows in design_rows if all(map(is_feasible, rows))]
    assert 1 < len(feasible) < 16
    goal = {"deadline": DEADLINE_SECONDS, "max_power": MAX_WATTS, "minimize": objective}
    result = dspsim.sweep(SCENARIO, jobs=1, resume=journal_directory, **goal)
    actual = combine(result.points[index].totals[key] for index in result.best_design)
    assert actual == pytest.approx(min(combine(row[key] for row in rows) for rows in feasible))
    assert result.to_dict()["best"]["meets_deadline"]
    assert result.reused == result.simulated_count < 0.25 * 96


def test_the_best_rows_command_reproduces_it():
    result = dspsim.sweep(SCENARIO, {"goal": {"deadline": "3000 fps", "minimize": "area"}}, jobs=1)
    for index in result.best_design:
        arguments = [*shlex.split(result.command(index))[1:], "--timing-only", "--json"]
        (run,) = json.loads(CliRunner().invoke(app, arguments).stdout)["runs"]
        for key in ("seconds", "area_mm2", "power_watts"):
            assert run[key] == result.points[index].totals[key]
    assert "Least area that meets 333.3 us for every network" in str(result)


def test_an_impossible_goal_simulates_only_the_nearest_design():
    scenario = SCENARIO | {"sweep": {"platform.cores": [1, 8, 2]}}
    result = dspsim.sweep(scenario, deadline="1 us", minimize="area", jobs=1)
    assert (result.best, [row["cores"] for row in result.rows()]) == (None, [8])
    assert "No design meets 1 us" in str(result)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"max_area": "12 W"}, "--max-area: '12 W' is not an area"),
        ({"max_power": 0}, "--max-power: should be greater than 0"),
        ({"minimize": "time"}, "--minimize: should be 'area', 'power' or 'energy'"),
    ],
)
def test_an_invalid_goal_names_its_option(option, message):
    with pytest.raises(dspsim.InputError, match=message):
        dspsim.sweep(SCENARIO, **option)


@pytest.mark.parametrize("preset", bundled.list_presets())
def test_no_simulation_is_below_its_lower_bounds(preset):
    rng = random.Random(preset)
    for workload in ("inference",) * 3 + ("stream", "stream", "tasks"):
        first = rng.randrange(4)
        scenario = {
            "network": {"input": [1, rng.choice([3, 40]), 24, 30], "layers": LAYERS[first:]},
            "platform": preset,
            "dtype": rng.choice(["int8", "int16"]),
            "platform.cores": rng.choice([1, 3, 8]),
            "platform.local.size": rng.choice(["32 KiB", "1 MiB"]),
            "platform.ddr.bandwidth": rng.choice(["20 MB/s", "unlimited"]),
            "platform.dma.bandwidth": rng.choice(["0.1 B/cycle", "64 B/cycle"]),
            "platform.shared.size": rng.choice(["32 KiB", "4 MiB"]),
            "platform.shared.mode": rng.choice(["scratchpad", "scratchpad", "cache"]),
            "compression": rng.choice([None, {"sparsity": 0.8}]),
        }
        timings = [
            {
                "schedule": rng.choice(["auto", "latency", "batch", "pipeline"]),
                "rate": rng.choice([None, 2, 200]),
            }
            for _ in range(2)
        ]
        if workload == "stream":
            scenario["stream"] = timings[0] | {"background_ddr": rng.choice([0, "10 MB/s"])}
        elif workload == "tasks":
            networks = [scenario.pop("network"), {"input": [1, 8, 8, 8], "layers": LAYERS[:2]}]
            scenario["platform.shared.size"] = "4 MiB"
            scenario["tasks"] = {
                name: {"network": network, **timing}
                for name, network, timing in zip("ab", networks, timings)
            }
        settings, options = load_scenario(scenario).runs[0], EvaluationOptions(None, False, False)
        outcome = PointEvaluator(options)(settings)
        assert not outcome.error, scenario
        point = Point((), (), outcome.totals)
        goal = Goal(deadline_seconds=point.totals["seconds"], objective="energy")
        bounds = BoundEstimator(options, goal).bound_point(settings)._asdict()
        ratio, bound_ratio = point.compute_deadline_ratio(goal), bounds.pop("deadline_ratio")
        assert bound_ratio <= ratio or ratio > 1, scenario
        for key in bounds if ratio <= 1 else ("latency_seconds", "period_seconds"):
            assert bounds[key] <= point.get_total(key), (key, scenario)


def test_an_infeasible_search_has_no_per_network_verdict():
    result = dspsim.sweep(SCENARIO, deadline="1 us", minimize="area", jobs=1)
    assert (result.best, sum(not point.error for point in result.points)) == (None, 1)
    assert "No design meets 1 us for every network. The nearest" in str(result)
