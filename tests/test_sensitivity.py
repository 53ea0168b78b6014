"""``--advise``."""

import shlex

import numpy as np
import pytest
from onnx.helper import make_node

import dspsim
from tests.support.onnx_models import save_model

NETWORK = {"input": [1, 3, 64, 64], "layers": [{"op": "conv", "channels": 8, "kernel": 1}]}


def get_advice(source, **options):
    advice = dspsim.run(source, advise=True, **options).to_dict()["advice"]
    return {entry["change"]: entry for entry in advice}


def test_speedups_on_a_chip_without_overheads():
    advice = get_advice({"network": NETWORK, "platform": "ideal"}, timing_only=True)
    speedups = {change: entry["speedup"] for change, entry in advice.items()}
    assert list(speedups)[:2] == ["32x32 input", "2x cores"]
    assert speedups == pytest.approx(dict.fromkeys(speedups, 1) | {"32x32 input": 4, "2x cores": 2})


def test_each_option_reproduces_its_time():
    advice = get_advice({"network": NETWORK}, timing_only=True)
    assert {"library tidl", "no fusion", "int16", "int8", "2x DDR bandwidth"} <= advice.keys()
    for entry in advice.values():
        key, value = shlex.split(entry["option"])[1].split("=")
        overrides = {key: int(value) if value.isdigit() else value}
        (run,) = dspsim.run({"network": NETWORK}, overrides, timing_only=True).runs
        assert run.seconds == entry["seconds"]


def test_a_change_that_cannot_be_simulated_gives_its_reason():
    scenario = {"network": NETWORK, "platform.cores": 1024}
    result = dspsim.run(scenario, timing_only=True, advise=True)
    assert (result.advice[-1].change, result.advice[-1].seconds) == ("2x cores", None)
    assert "1024" in result.advice[-1].error.replace(",", "")
    assert "2x cores: " in str(result)


def test_a_type_whose_outputs_fail_is_not_ranked(tmp_path):
    # The output reads only values that are under half of an int8 step of the input.
    inputs = {"x": np.random.default_rng(0).random((1, 2, 8, 8), np.float32)}
    inputs["x"][:, 0] *= 1000
    weights = {"w": np.float32([0, 1]).reshape(1, 2, 1, 1)}
    nodes = [make_node("Conv", ["x", "w"], ["y"], "select")]
    model = save_model(tmp_path / "model.onnx", nodes, inputs, weights, ["y"])
    advice = get_advice(model, inputs=inputs)
    assert advice["int8"]["seconds"] is advice["int8"]["speedup"] is None
    assert "outputs fail" in advice["int8"]["error"]
    assert advice["int16"]["speedup"]


def test_the_summary_names_the_node_that_prevents_a_change(tmp_path):
    nodes = [make_node("Reshape", ["x", "shape"], ["flat"], "fixed_size")]
    nodes.append(make_node("Relu", ["flat"], ["y"]))
    inputs, weights = {"x": np.zeros((1, 3, 64, 64), "f")}, {"shape": np.array([3, 4096])}
    model = save_model(tmp_path / "model.onnx", nodes, inputs, weights)
    text = " ".join(str(dspsim.run(model, timing_only=True, advise=True)).split())
    assert "to (3, 4096): Reshape 'fixed_size'." in text


def test_an_option_quotes_the_name_of_a_library():
    platform = {"base": "c6678", "libraries": {"Bob's kernels": {"description": "Hand-written"}}}
    result = dspsim.run({"network": NETWORK, "platform": platform}, timing_only=True, advise=True)
    options = [shlex.split(advice["option"]) for advice in result.to_dict()["advice"]]
    assert ["--set", "platform.library=Bob's kernels"] in options
