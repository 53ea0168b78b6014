"""Trained weights as an ONNX model of the zoo's light network."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from dspsim.frontend import loading
from dspsim.frontend.onnx_export import export_onnx
from dspsim.ir.graph import Array, Graph
from dspsim.settings import NetworkSource

CREDIT = (
    'Trained on part of "Vehicle_Detection_YOLOv8" (v3), labelled and published by Roboflow user '
    "farzad under CC BY 4.0 (creativecommons.org/licenses/by/4.0): "
    "universe.roboflow.com/farzad/vehicle_detection_yolov8"
)
_USAGE = (
    "Finds vehicles in a road photo. Input: RGB, stretched bilinearly, normalized as by dspsim's "
    "preprocess.contrast=local, divided by 255. Output, for each cell: score, centre x and y, "
    "width and height, as in dspsim's docs/traffic.md."
)


def build_trained_graph(convolutions: Sequence[tuple[Array, Array]]) -> Graph:
    """``convolutions`` holds each one's weights and bias, in the order in which they run."""
    graph = loading.load_network(NetworkSource(zoo="light"), seed=0)
    tensors = dict(graph.tensors)
    nodes = [node for node in graph.nodes if node.op == "Conv"]
    for node, arrays in zip(nodes, convolutions, strict=True):
        for name, values in zip(node.inputs[1:], arrays):
            tensors[name] = replace(tensors[name], load=partial(np.ascontiguousarray, values))
    return replace(graph, name="traffic", tensors=tensors)


def export_model(graph: Graph, credit: str, training: str) -> onnx.ModelProto:
    model = export_onnx(graph)
    model.doc_string = _USAGE
    onnx.helper.set_model_props(model, {"data": credit, "training": training})
    return model
