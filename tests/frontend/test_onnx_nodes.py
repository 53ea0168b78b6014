"""ONNX's own node tests: all cases of each DSP operator, and a sample of the other cases."""

import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from benchmarks.onnx_nodes import collect_cases, convert_values, is_close, run_case
from dspsim.frontend.expansion.registry import EXPANDERS
from dspsim.frontend.onnx_import import import_onnx
from dspsim.ops.registry import OPERATORS, lower_graph
from dspsim.settings import MappingOptions
from tests.support.tiles import run_tiles

SETTING_INDICES = {
    "Reshape|Expand|Tile|Squeeze|Unsqueeze|Slice|Split|Pad|Resize|Upsample|Dropout|Reduce.*": slice(
        1, None
    ),
    "TopK|AffineGrid|Trilu|Scatter.*|GatherND": slice(1, 2),
    "Loop": slice(0, 2),
}
"""The inputs that the node tests feed, and that exported models hold as constants."""

NOT_ON_THE_DSP = re.compile(
    "batchnorm_.*_training_mode|training_dropout(_default)?(_mask)?$|maxpool_with_argmax"
    "|constant_pad_negative_pads|(de)?quantizelinear_blocked|scan_sum"
    "|globallppool_1d_p3|scatter.*_mean|log1p_near_negative_one_float64"
)

# Its expected averages count the overhang that ceil_mode adds; onnxruntime's do not.
DISPUTED = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def is_numeric(value):
    """Sequences, strings, empty tensors, 8-bit floats and sub-byte integers are not."""
    is_array = isinstance(value, np.ndarray | np.generic)
    pattern = r"bool|u?int(8|16|32|64)|float\d\d"
    return is_array and value.size and re.fullmatch(pattern, value.dtype.name)


@pytest.fixture(scope="module")
def cases():
    return collect_cases()


def run_on_tiles(case, path):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    (node,), graph = model.graph.node, model.graph
    feeds = dict(zip((info.name for info in graph.input), convert_values(case.data_sets[0][0])))
    for pattern, indices in SETTING_INDICES.items():
        for name in filter(
            None, node.input[indices] if re.fullmatch(pattern, node.op_type) else ()
        ):
            graph.initializer.append(numpy_helper.from_array(np.asarray(feeds.pop(name)), name))
    imported = import_onnx(model, path)
    assert not imported.host_node_names, case.name
    outputs = run_tiles(lower_graph(imported, MappingOptions()), feeds, max_tile_count=4)
    return [outputs[info.name] for info in graph.output]


# The cases of Not have opset 1, which is older than dspsim reads.
@pytest.mark.parametrize("op", sorted(filter(onnx.defs.has, {*OPERATORS, *EXPANDERS} - {"Not"})))
def test_cases_of_a_dsp_operator(op, cases, tmp_path):
    selected = [
        case
        for case in cases
        if [node.op_type for node in case.model.graph.node] == [op]
        and all(is_numeric(v) for values in case.data_sets[0] for v in convert_values(values))
        and not NOT_ON_THE_DSP.match(case.name.removeprefix("test_"))
        and not case.name.endswith(DISPUTED)
    ]
    assert selected
    for case in selected:
        outputs = run_on_tiles(case, tmp_path / "case.onnx")
        for actual, expected in zip(outputs, convert_values(case.data_sets[0][1]), strict=True):
            assert is_close(actual, expected, case), case.name


def test_a_sample_of_all_cases_is_right_or_rejected(cases, tmp_path):
    sample = [case for case in cases[::29] if not case.name.endswith(DISPUTED)]
    outcomes = {case.name: run_case(case, tmp_path / "case.onnx")[0] for case in sample}
    assert not {name for name, o in outcomes.items() if not o.startswith(("right", "refused"))}
    assert sum(outcome.startswith("right") for outcome in outcomes.values()) > 0.75 * len(sample)
