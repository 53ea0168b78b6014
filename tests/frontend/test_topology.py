import math
import random
from pathlib import Path

import numpy as np
import pytest

from dspsim.errors import InputError
from dspsim.frontend import loading
from dspsim.frontend.onnx_export import open_session
from dspsim.frontend.topology_header import parse_integer
from dspsim.settings import NetworkSource

SHARED = Path(__file__).parents[3] / "shared" / "topologies"
HEADER = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, "
HEADER += "Channels, Num Filter, Strides,\n"
ROWS = "first, 12, 10, 3, 5, 2, 4, 2,\nsecond, 8, 8, 1, 1, 4, 1024, 1,\n"
CLEAN = HEADER + ROWS


@pytest.fixture
def read_topology(tmp_path):
    def read_topology(text):
        path = tmp_path / "net.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return loading.load_network(NetworkSource(path=path), 0)

    return read_topology


def list_layer_shapes(graph):
    return [
        (node.name, *(graph.tensors[name].shape for name in (*node.inputs, *node.outputs)))
        for node in graph.nodes
    ]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        ROWS,
        "\ufeff" + ROWS,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",\n", "\n").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(", ", ",\t"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace("1024", '"1,024"').replace("12", "12.0"),
        "My network, 2024\n\n" + HEADER + ",,,,\n" + ROWS + "\n# the end, 1, 2, 3\n",
        "My network,,,\n" + ROWS,
        "a,b,c,d,e,f,g,h\n" + ROWS,
        "name,H,W,R,S,C,K,stride\n" + ROWS,
        HEADER.replace(",\n", ",batch size,,Eh\n") + ROWS.replace(",\n", ",1,,110,#note\n"),
        "No,Name,Stride,W,H,Filter W,Filter H,Filters,Channels\n"
        "1,first,2,10,12,5,3,4,2\n2,second,1,8,8,1,1,1024,4",
    ],
)
def test_file_variants_parse_equally(read_topology, text):
    # The output is ceil((12 - 3 + 2) / 2) by ceil((10 - 5 + 2) / 2).
    assert list_layer_shapes(read_topology(text)) == [
        ("first", (1, 2, 12, 10), (4, 2, 3, 5), (1, 4, 6, 4)),
        ("second", (1, 4, 8, 8), (1024, 4, 1, 1), (1, 1024, 8, 8)),
    ]


@pytest.mark.parametrize(
    "text", ["g,3,5,16", "Layer,M,N,K,\ng,3,5,16,# 77", "Layer,M,K,N\ng,3,16,5"]
)
def test_matrix_products(read_topology, text):
    assert list_layer_shapes(read_topology(text)) == [("g", (3, 16), (5, 16), (3, 5))]


@pytest.mark.parametrize(("filters", "outputs"), [(1, 4), (4, 4), (2, 8)])
def test_depthwise(read_topology, filters, outputs):
    graph = read_topology(f"conv_DP,5,5,3,3,4,{filters},1")
    assert list_layer_shapes(graph) == [
        ("conv_DP", (1, 4, 5, 5), (outputs, 1, 3, 3), (1, outputs, 3, 3))
    ]


def test_layers_are_independent_and_run(read_topology):
    graph = read_topology(ROWS + ROWS)
    assert [node.name for node in graph.nodes] == ["first", "second", "first_2", "second_2"]
    feeds = {name: np.ones(graph.tensors[name].shape, np.float32) for name in graph.inputs}
    outputs = open_session(graph).run(None, feeds)
    assert [output.shape for output in outputs] == [(1, 4, 6, 4), (1, 1024, 8, 8)] * 2


@pytest.mark.parametrize("density", ["1:4", "01:04", "1:04:00"])
def test_density_is_in_the_weights(read_topology, density):
    weights = read_topology(f"g,3,5,16,{density},").tensors["g.weight"]
    assert weights.density == 0.25
    assert np.all(np.count_nonzero(weights.load().reshape(-1, 4), axis=1) == 1)
    assert read_topology("g,3,5,16,4:4").tensors["g.weight"].density is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,8,8,3,3,4", "line 1: this row is ambiguous"),
        (ROWS + "a,8,8,3", "line 3: this row is ambiguous"),
        (CLEAN + "a,8,8,3", "line 4: filter width is missing"),
        (CLEAN + "a,8,,3,3,4,4,1", "line 4: width is missing"),
        (CLEAN + "a,8,8,3,3,1.000,4,1", "line 4: channels is '1.000'"),
        (CLEAN + "a,8,8,3,3,4,4,0", "line 4: stride is '0'"),
        (CLEAN + "a,b,c,d", "line 4: height is 'b'"),
        (CLEAN + "a,2,2,3,3,4,4,1", "line 4: layer 'a': its filter is larger"),
        (CLEAN + "aDP,8,8,3,3,4,8,1", "line 4.*in all or for each channel"),
        (CLEAN + "a,99999,99999,3,3,4,8,1", "line 4.*over the limit"),
        (HEADER + '"' + ROWS, "check its quotes"),
        ("g,3,5,16,5:4", "line 1: the density '5:4'"),
        ("Layer,M,N,K,Sparsity\ng,3,5,16,0.5", "line 2: the density '0.5'"),
        ("Saved,2024,1,4\n" + CLEAN, "line 1: this row is ambiguous"),
        (CLEAN + "Total,20,18,4,6,6,1028,3", "line 4: 'Total' may be a sum"),
        (HEADER, "holds no layers"),
        (b"\xff\xfe\x00", "save it as CSV UTF-8"),
    ],
)
def test_invalid_rows_are_rejected_with_their_line(read_topology, text, message):
    with pytest.raises(InputError, match=message):
        read_topology(text)


def test_corrupt_files_give_layers_or_a_message(read_topology):
    rng, outcomes = random.Random(0), set()
    for _ in range(600):
        data = bytearray(rng.choice([CLEAN, ROWS, "Layer,M,N,K,Sparsity\ng,3,5,16,2:4"]).encode())
        for _ in range(rng.randint(1, 5)):
            index = rng.randrange(len(data))
            data[index : index + rng.randint(0, 3)] = rng.choices(
                b'0199,,;\t\n\r":.-#DP\0\xc2', k=2
            )
        try:
            outcomes.add(min(t.size for t in read_topology(bytes(data)).tensors.values()) > 0)
        except InputError as error:
            assert "net.csv" in str(error)
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


@pytest.mark.skipif(not SHARED.is_dir(), reason="SCALE-Sim's files are not beside the checkout")
def test_real_files():
    graphs = {p.stem: loading.load_network(NetworkSource(path=p), 0) for p in SHARED.glob("*.csv")}
    counts = {name.partition("__")[2]: len(graph.nodes) for name, graph in graphs.items()}
    expected = {"Resnet18": 21, "Resnet50": 54, "UNet_maestro": 23, "mobilnet_paper": 28}
    assert counts.items() >= expected.items()
    _, _, weights, output = list_layer_shapes(graphs["conv_nets__alexnet"])[0]
    assert math.prod(output) * math.prod(weights[1:]) == 55 * 55 * 96 * 11 * 11 * 3


def count_macs(graph):
    ((_, _, weights, output),) = list_layer_shapes(graph)
    return math.prod(output) * math.prod(weights[1:])


@pytest.mark.parametrize(
    ("headings", "cells", "expected_macs"),
    [
        ("Stride height, Stride width", "2,1", 16 * 30 * 16 * 72),
        ("Stride W, Stride H", "2,1", 30 * 16 * 16 * 72),
        ("Strides, Batch Size", "1,4", 4 * 30 * 30 * 16 * 72),
        ("Strides, Batch Size", "1,", 30 * 30 * 16 * 72),
        ("Strides, Groups", "1,4", 30 * 30 * 16 * 18),
        ("Strides, Padding", "1,1", 32 * 32 * 16 * 72),
        ("Strides, Padding", "2,1", 16 * 16 * 16 * 72),
        ("Strides, Padding", "3,same", 11 * 11 * 16 * 72),
        ("Strides, Pad H, Pad W, OFMAP Height", "1,1,0,32", 32 * 30 * 16 * 72),
        ("Strides, Dilation", "1,2", 28 * 28 * 16 * 72),
        ("Strides, Notes, MACs, Activation", "1,stem,5,", 30 * 30 * 16 * 72),
    ],
)
def test_optional_columns(read_topology, headings, cells, expected_macs):
    graph = read_topology(f"{HEADER.replace('Strides,', headings)}c,32,32,3,3,8,16,{cells}")
    assert count_macs(graph) == expected_macs


@pytest.mark.parametrize(
    ("headings", "cells", "message"),
    [
        ("Strides, Precision", "1,int8", "the column 'Precision' is unknown"),
        ("Strides, Stride", "1,2", "the column 'Stride' is unknown or repeated"),
        ("Strides", "2,1", "'1' in column 9 has no heading"),
        ("Strides, Groups", "1,#REF!", "groups is '#REF!'"),
        ("Strides, Groups", "1,3", "groups 3 must divide"),
        ("Strides, Output width", "1,32", "output width is 32, but the other columns give 30"),
        ("Padding", "1", "no column is recognized as 'stride'"),
        ("Stride width", "1", "no column is recognized as 'stride'"),
    ],
)
def test_columns_that_cannot_be_honoured(read_topology, headings, cells, message):
    with pytest.raises(InputError, match=message):
        read_topology(f"{HEADER.replace('Strides,', headings)}c,32,32,3,3,8,16,{cells}")


def test_an_eighth_number_needs_a_header(read_topology):
    with pytest.raises(InputError, match="ambiguous without a header"):
        read_topology("c,32,32,3,3,8,16,2,1")


def test_a_batch_multiplies_the_rows_of_a_matrix_product(read_topology):
    assert count_macs(read_topology("Layer,M,N,K,Batch\ng,3,5,16,2")) == 2 * 3 * 5 * 16


@pytest.mark.parametrize(
    ("old", "new"), [("IFMAP Height", "IFMAP Width"), ("Filter Width", "Filter Height")]
)
def test_a_repeated_heading_is_read_by_position(read_topology, old, new):
    expected = list_layer_shapes(read_topology(CLEAN))
    assert list_layer_shapes(read_topology(CLEAN.replace(old, new))) == expected


def test_sparsity_groups_restart_at_each_filter(read_topology):
    weights = read_topology("c,8,8,3,3,3,16,1,2:4").tensors["c.weight"]
    is_nonzero = weights.load().reshape(16, 27) != 0
    assert np.all(is_nonzero[:, :24].reshape(-1, 4).sum(axis=1) == 2)
    assert np.all(is_nonzero[:, 24:].sum(axis=1) == 2)
    assert weights.density == 14 / 27


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("3.2E+01", 32), ("1.024000000000000000e+03", 1024), ("1.02E+03", None), ("3.25e1", None)],
)
def test_an_exponent_is_read_if_it_hides_no_digit(cell, expected):
    assert parse_integer(cell) == expected
