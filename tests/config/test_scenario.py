import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dspsim import InputError
from dspsim.cli.options import parse_override_options
from dspsim.config import bundled
from dspsim.config.document import SourceLocation
from dspsim.config.loading import load_platform, load_scenario
from dspsim.config.schema import build_json_schema
from dspsim.config.yaml_parser import format_cli_value, parse_cli_value
from dspsim.ir.platform import KERNEL_KINDS, KernelCost
from dspsim.settings import MappingConstraint, Pruning

CLEAN = """name: mine
network: resnet18
platform:
  cores: 4
  clock: 1 GHz
  shared: {size: 4 MiB}
"""


@pytest.fixture
def write_file(tmp_path):
    def write_scenario(content, name="scenario.yaml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_scenario


def load_first_run(source, overrides=None):
    return load_scenario(source, overrides).runs[0]


def test_quantities_become_bytes_and_cycles():
    platform = load_platform(
        "c6678",
        {
            "clock": "500 MHz",
            "ddr": {"bandwidth": "4 GB/s", "efficiency": "50%"},
            "shared": {"banks": 3, "bank_bandwidth": "8 B/cycle"},
            "local": {"size": "4 KiB", "reserve": "25%"},
            "dma.bandwidth": "unlimited",
            "launches.blas": "2 ms",
            "launch": "blas",
        },
    )
    assert (platform.ddr.bytes_per_cycle, platform.shared.bytes_per_cycle) == (4, 24)
    assert (platform.local.usable_bytes, platform.launch_cycles) == (3072, 1_000_000)
    assert platform.dma.bytes_per_cycle == float("inf")


def test_a_number_is_an_ideal_core():
    arithmetic = load_platform("c6678", {"arithmetic.int8": 3}).arithmetic
    assert arithmetic["int8"].macs_per_cycle == 3
    assert arithmetic["int8"].kernels == dict.fromkeys(KERNEL_KINDS, KernelCost())
    assert arithmetic["float32"].kernels["conv"].block == (4, 8, 1)


def test_kinds_inherit_from_the_default():
    kernels = {"default": {"call_cycles": 7, "efficiency": 0.5}, "pool": {"efficiency": 0.25}}
    costs = load_platform("ideal", {"arithmetic.int8.kernels": kernels}).arithmetic["int8"].kernels
    assert costs["pool"] == KernelCost(call_cycles=7, efficiency=0.25)
    assert costs["conv"] == KernelCost(call_cycles=7, efficiency=0.5)


def test_the_platform_is_chosen_before_its_keys_are_set(write_file):
    platform = load_first_run(
        write_file(CLEAN), {"platform.shared.banks": 2, "platform": "gap8-dory"}
    ).platform
    assert (platform.preset, platform.cores, platform.changed) == (
        "gap8-dory",
        8,
        ("shared.banks",),
    )
    assert load_first_run(write_file(CLEAN), {"platform.base": "gap8-dory"}).platform.cores == 4


def test_compare_follows_the_overrides(write_file):
    path = write_file(
        "network: c3d\ncompression: {threshold: 0.1}\nbaseline: dense\ncompare:\n"
        "  dense: {compression: null}\n  v1.5: {platform: am572x, compression.sparsity: 90%}\n"
    )
    scenario = load_scenario(path, {"platform.cores": np.int64(3), "compare.v1.5.seed": 7})
    assert [run.name for run in scenario.runs] == ["scenario", "dense", "v1.5"]
    assert [run.platform.cores for run in scenario.runs] == [3, 3, 3]
    assert [run.seed for run in scenario.runs] == [0, 0, 7]
    prunings = [run.compression and run.compression.pruning for run in scenario.runs]
    assert prunings == [Pruning(threshold=0.1), None, Pruning(sparsity=0.9)]
    single_run = load_scenario(path, {"compare": None})
    assert (len(single_run.runs), single_run.baseline, scenario.baseline) == (1, None, "dense")


def test_names_in_dotted_keys_may_hold_dots_and_slashes():
    name = "/layer1/layer1.0/conv1/Conv"
    run = load_first_run(
        "resnet18",
        {
            f"mapping.layers.{name}.tile.rows": 4,
            f"mapping.layers.{name}": {"buffers": 1},
            f"compression.layers.{name}.sparsity": 0.5,
            "input_shape.input.1": "1x3x64x64",
        },
    )
    assert run.mapping.layers == {name: MappingConstraint(tile={"rows": 4}, buffers=1)}
    assert run.compression.layers == {name: Pruning(sparsity=0.5)}
    assert run.network.shapes == {"input.1": (1, 3, 64, 64)}


def test_network_forms(write_file):
    zoo = load_first_run("mobilenet_v1", {"network.width": 0.25}).network
    assert (zoo.zoo, zoo.options) == ("mobilenet_v1", {"width": 0.25})
    path = write_file("input_shape: [1, 3, 8, 8]\nnetwork:\n- relu\n- {op: conv, name: a.b}\n")
    listed = load_first_run(path, {"network.layers.a.b.channels": 5}).network
    assert listed.layers == ("relu", {"op": "conv", "name": "a.b", "channels": 5})
    assert (listed.shapes, listed.layer_locations[1]) == ({"": (1, 3, 8, 8)}, f"{path}, line 4")


def test_paths_are_relative_to_the_file_that_holds_them(write_file):
    model = write_file("", "模型 é/net.onnx")
    write_file("base: c6678\ncores: 3\nmapping: {buffers: 1, prefetch: no}", "模型 é/board.yaml")
    text = "network: net.onnx\ninput: x.npy\nplatform: board.yaml\nmapping: {buffers: 2}"
    path = write_file(text, "模型 é/s.yaml")
    run = load_first_run(path)
    assert (run.network.path, run.input) == (model, model.with_name("x.npy"))
    assert (run.platform.name, run.platform.cores) == ("board", 3)
    assert (run.mapping.buffers, run.mapping.prefetch) == (2, False)
    assert load_first_run(path, {"input": "y.npy"}).input == Path("y.npy")


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("\n", "\r\n"),
        "\N{ZERO WIDTH NO-BREAK SPACE}" + CLEAN,
        CLEAN.encode("utf-16"),
        "---\n# café\n" + CLEAN + "mapping:\n",
        CLEAN.replace("1 GHz", "1e9").replace("4 MiB", "4_194_304"),
        CLEAN.replace("shared: {size: 4 MiB}", "shared.size: 4MB"),
        CLEAN.replace("  cores: 4\n", "") + "platform.cores: '4'\n",
        CLEAN.replace("cores: 4", "<<: {cores: 4, clock: 2 GHz}"),
    ],
)
def test_encoding_and_whitespace_variants_parse_equally(write_file, variant):
    assert load_first_run(write_file(variant)) == load_first_run(write_file(CLEAN))


ALIAS_EXPANSION = "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(9))


@pytest.mark.parametrize(
    ("extra_yaml", "message"),
    [
        ("platform:\n  coers: 4", "line 3: platform.coers: unknown key; did you mean 'cores'"),
        ("platform:\n  shared: {size: 1 KiB, reserve: 10%, mode: cache}", "reserve and one set"),
        ("maping: {}", "line 2: maping: unknown key; did you mean 'mapping'"),
        ("seed: 1\nseed: 2", "line 3: duplicate key 'seed' .first on line 2"),
        ("platform: {cores: 2}\nplatform.cores: 4", "line 3: duplicate key 'platform.cores'"),
        ("platform: {cores: 1025}", "line 2: platform.cores: .* 1024, not 1025"),
        ("platform: {cores: 0}", "platform.cores: .* 1, not 0"),
        ("platform: {cores: true}", "platform.cores: should be a number"),
        ("platform: {cores: }", "platform.cores: is missing"),
        ("platform:\n  local:\n    size: 4 MHz", "line 4: platform.local.size: .* not a size"),
        ("platform: {local: {size: 1 KiB, reserve: 2 KiB}}", "does not exceed the reserve"),
        ("platform: {local: {reserve: 1 MiB}}", "line 2: platform.local.size: 512 KiB does"),
        ("platform: {clock: 1.2}", "write it like 750 MHz"),
        ("platform: {ddr: {bandwidth: 10.67}}", "write it like 10.67 GB/s"),
        ("platform: {ddr: {efficiency: 1.5}}", "platform.ddr.efficiency"),
        ("platform: {shared: {line: 100}}", "power of two"),
        ("platform: {base: gap8-dory, launch: blas}", "no host call 'blas'"),
        ("platform: c6687", "line 2: .*did you mean 'c6678'"),
        ("mapping: {partition: regoin}", "mapping.partition: .*'region'"),
        ("compression: {threshold: 1, sparsity: 0.5}", "keep only one"),
        ("compression: {sparsity: 90}", "compression.sparsity"),
        ("compare:\n  a: {}\n  b: {platform.coers: 1}", "line 4: platform.coers: unknown key"),
        ("compare: {a: {baseline: a}}", "cannot differ by run"),
        ("compare: {dense: {}}\nbaseline: dens", "line 3: baseline: .*did you mean 'dense'"),
        ("seed:\N{NO-BREAK SPACE}1\ndtype: int8", "non-breaking spaces"),
        ("seed: 0x" + "f" * 9000, "line 2: .*not a valid int"),
        ("seed: [1", "line 2: not valid YAML"),
        ("\tseed: 1", "line 2: not valid YAML"),
        ("seed: !!python/object/apply:os.getpid []", "line 2: the tag"),
        ("seed: " + "[" * 500, "nested more than 32 deep"),
        ("seed: &a [*a]", "nested more than 32 deep"),
        ("a0: &a0 0\n" + ALIAS_EXPANSION, "more than 50,000 keys and values"),
        ("a: [" + "1," * 50_000 + "\n@ is never reached", "line 2: more than 50,000"),
        ("network.shape: 1x3x8x8\nnetwork.input: 1x3x8x8", "means the same as shape"),
        ("input: [1, 3, 8, 8]", "write input_shape"),
        ("#" * 2**20, "limit of 1 MiB"),
        ("name: caf\udce9", "save it as UTF-8"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_invalid_input_is_rejected_with_its_location(write_file, extra_yaml, message):
    path = write_file(f"network: c3d\n{extra_yaml}".encode(errors="surrogateescape"))
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}.*{message}"):
        load_scenario(path)


@pytest.mark.parametrize("name", bundled.list_presets())
def test_a_shown_preset_is_complete_and_equal(write_file, name):
    text = bundled.read_bundled_text(bundled.list_presets()[name])
    assert not re.search("^base:", text, re.MULTILINE)
    assert load_platform(write_file(text)) == load_platform(name)
    edited = load_platform(write_file(re.sub(r"(?m)^cores: \d+", "cores: 5", text)))
    assert (edited.cores, edited.preset, edited.changed) == (5, name, ("cores",))
    without_clock = write_file(re.sub(r"(?m)^clock:.*", "", text))
    assert load_platform(without_clock) == load_platform(name)  # taken from its origin


@pytest.mark.parametrize("name", bundled.list_scenarios())
def test_a_shown_scenario_works_from_another_directory(write_file, name):
    assert (
        load_scenario(write_file(bundled.read_bundled_text(bundled.list_scenarios()[name]))).runs
        == load_scenario(name).runs
    )


@pytest.mark.parametrize("name", ["1.10", "007", "1e3", "0x10", "true", "1_0", ".5", "2.5"])
def test_a_name_that_looks_like_a_number_keeps_its_spelling(write_file, name):
    text = f"name: {name}\nnetwork: [{{op: relu, name: {name}}}]\nplatform.name: {name}\n"
    scenario = load_scenario(write_file(f"{text}baseline: {name}"))
    (run,) = scenario.runs
    names = (run.name, run.platform.name, str(run.network.layers[0]["name"]), scenario.baseline)
    assert names == (name,) * 4
    assert load_scenario("resnet18", parse_override_options(None, [f"name={name}"])).name == name


@pytest.mark.parametrize(
    "header",
    [
        "%YAML 1.3\n---",
        "%YAML 1.0\n---",
        "%YAML 2.0\n---",
        'name: "\\UFFFFFFFF"',
        'name: "\\U00110000"',
    ],
)
def test_an_unsupported_directive_or_escape_is_rejected(write_file, header):
    with pytest.raises(InputError, match=r"scenario.yaml, line \d: not valid YAML"):
        load_scenario(write_file(f"{header}\nnetwork: c3d"))


def test_a_mapping_is_a_scenario(write_file):
    mapping = {"name": "mine", "network": "resnet18", "platform.cores": 4}
    assert load_first_run(mapping) == load_first_run(write_file(CLEAN))


def test_a_cycle_of_bases_is_rejected(write_file):
    with pytest.raises(InputError, match="loop"):
        load_platform(write_file("base: scenario.yaml"))


def test_overrides_do_not_mutate_presets():
    before = dataclasses.asdict(load_platform("c6678"))
    load_platform("c6678", {"arithmetic.int16.kernels.conv.efficiency": 0.1, "local.size": 999})
    assert dataclasses.asdict(load_platform("c6678")) == before


def iterate_schema_keys(schema, node, prefix=""):
    for option in (node, *node.get("anyOf", ())):
        option = schema["$defs"][option["$ref"].split("/")[-1]] if "$ref" in option else option
        for key, inner in option.get("properties", {}).items():
            yield prefix + key
            yield from iterate_schema_keys(schema, inner, f"{prefix}{key}.")


SCHEMA = json.loads(json.dumps(build_json_schema(), allow_nan=False))
KEYS = sorted(iterate_schema_keys(SCHEMA, SCHEMA))
WORDS = st.sampled_from(["", "a", "4 MiB", "c6678", "1", "a.b", "\0", "~x", "sparsity", "layers"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=2))
def test_any_value_is_read_or_rejected(overrides):
    try:
        assert load_scenario("resnet18", overrides).runs[0].platform.cores >= 1
    except InputError as error:
        assert str(error).startswith(("overrides", "resnet18"))


@settings(derandomize=True, deadline=None)
@given(st.text() | st.sampled_from(["1", "null", "[a]", " a", "1e3", "4 MiB", "-", "a: b"]))
def test_a_formatted_value_round_trips(value):
    assert parse_cli_value(format_cli_value(value), SourceLocation("")) == value


def test_the_manual_names_every_key():
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    manual = "".join(page.read_text("utf-8") for page in pages)
    assert "platform.shared.banks" in KEYS
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    assert {key.rpartition(".")[2] for key in KEYS} <= words


@pytest.mark.parametrize(
    ("source", "name"), [("squeezenet1.1", "squeezenet1.1"), ("a/net.v2.onnx", "net.v2")]
)
def test_a_run_is_named_after_its_source(write_file, tmp_path, monkeypatch, source, name):
    monkeypatch.chdir(tmp_path)
    write_file("", "a/net.v2.onnx")
    assert load_scenario(source).name == name


@pytest.mark.parametrize("key", ["input", "input_shape", "shape"])
def test_spellings_of_a_layer_lists_shape(write_file, key):
    path = write_file(f"network: {{{key}: [1, 3, 8, 8], layers: [relu]}}")
    assert load_first_run(path).network.shapes == {"": (1, 3, 8, 8)}


def test_the_trained_network_has_a_name(write_file):
    assert (
        load_first_run(write_file("network: traffic")).network.path
        == load_first_run("traffic").network.path
    )


def test_a_platform_given_as_the_source_is_rejected(write_file):
    with pytest.raises(InputError, match=r"this is a platform; .* --platform"):
        load_scenario(write_file(bundled.read_bundled_text(bundled.list_presets()["c6678"])))
