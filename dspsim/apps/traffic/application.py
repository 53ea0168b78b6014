"""The traffic application: the default input, notes and prediction of a ``traffic`` scenario."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from dspsim import driver
from dspsim.analysis.run import Run
from dspsim.frontend.zoo.light import CLASSES
from dspsim.ir.graph import Array, Graph
from dspsim.settings import Settings

_SYNTHETIC_NOTE = "The input is a road scene that dspsim drew, not a photo; give one with --input."
_INAPPLICABLE_NOTE = (
    "The traffic keys do not apply to this network: they need one input of 1x3xHxW and one "
    f"output of 1x{CLASSES}xHxW."
)


def select_inputs(settings: Settings, inputs: driver.Inputs) -> driver.Inputs:
    """Return ``inputs``, else the scenario's ``input``, else a traffic scenario's generator."""
    if inputs is not None:
        return inputs
    return settings.input or (_generate_inputs if settings.traffic else None)


def simulate_application(
    settings: Settings,
    cache: driver.CompilationCache,
    inputs: driver.Inputs = None,
    values: bool = False,
    check: bool = False,
    golden: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Run:
    """Call ``driver.simulate_run``, and add the prediction if ``settings.traffic`` is set."""
    if not settings.tasks:
        inputs = select_inputs(settings, inputs)
        run = driver.simulate_run(settings, cache, inputs, values, check, golden, progress)
        return _add_prediction(run, cache, inputs)
    task_inputs = {name: select_inputs(task, None) for name, task in settings.tasks.items()}
    run = driver.simulate_run(settings, cache, inputs, values, check, golden, progress, task_inputs)
    for name, task_run in run.task_runs.items():
        predicted = _add_prediction(task_run, cache, task_inputs[name])
        run = replace(run, task_runs={**run.task_runs, name: predicted})
        if predicted.prediction and not run.prediction:
            run = replace(run, prediction=predicted.prediction, picture=predicted.picture)
    return run


def _add_prediction(run: Run, cache: driver.CompilationCache, inputs: driver.Inputs) -> Run:
    settings = run.settings
    if not settings.traffic:
        return run
    graph = cache.get_graph(settings, inputs)
    if not _has_detection_output(graph):
        return replace(run, notes=(*run.notes, _INAPPLICABLE_NOTE))
    if run.outputs is None:
        return run

    from dspsim.apps.traffic.congestion import predict_congestion
    from dspsim.apps.traffic.images import load_background
    from dspsim.apps.traffic.picture import draw_prediction
    from dspsim.apps.traffic.scene import draw_scene

    (output,) = run.outputs.values()
    prediction = predict_congestion(output[0], settings.traffic)
    is_synthetic = inputs is _generate_inputs
    if is_synthetic and settings.preprocess.resize != "crop":
        background = draw_scene(settings.seed).image
    else:
        path = inputs if isinstance(inputs, Path) else None
        arrays = cache.get_arrays(graph, settings, inputs)
        background = load_background(path, arrays, settings.preprocess)
    return replace(
        run,
        notes=(*run.notes, *[_SYNTHETIC_NOTE] * is_synthetic),
        prediction=prediction.to_dict(),
        picture=draw_prediction(background, prediction, is_synthetic),
    )


def _has_detection_output(graph: Graph) -> bool:
    """Whether the network takes one colour image and returns one map of vehicles."""
    tensors = [graph.tensors.get(name) for name in (*graph.inputs, *graph.outputs)]
    shapes = [tensor and (*tensor.shape[:2], len(tensor.shape)) for tensor in tensors]
    return len(graph.inputs) == 1 and shapes == [(1, 3, 4), (1, CLASSES, 4)]


def _generate_inputs(graph: Graph, settings: Settings) -> Mapping[str, Array] | None:
    if not _has_detection_output(graph):
        return None
    from dspsim.apps.traffic.images import convert_to_inputs
    from dspsim.apps.traffic.scene import draw_scene

    return convert_to_inputs(draw_scene(settings.seed).image, graph, settings.preprocess)
