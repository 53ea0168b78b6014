"""Execute a stream's program with different frames in flight, and check each of them.

Each distinct frame also runs alone, with the same tiles, where it is compared with the reference
layer by layer. In the stream, its outputs must then be the same bit for bit.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from dspsim.analysis.reference.compare import Check
from dspsim.analysis.reference.model import ReferenceModel
from dspsim.analysis.run import Run
from dspsim.codegen.generate import generate_program
from dspsim.execution import PreparedNetwork, attach_values
from dspsim.interpreter.execute import execute_program
from dspsim.ir.graph import Array
from dspsim.ir.mapping import Frame
from dspsim.ir.program import format_port_name
from dspsim.kernels.host import run_postprocessing
from dspsim.mapper.streams.assembly import assemble_inference
from dspsim.mapper.streams.plans import StreamPlan
from dspsim.streaming.steady_state import SteadyState, StreamingPlatform

type Arrays = Mapping[str, Array]


def _list_inputs(network: PreparedNetwork, plan: StreamPlan) -> list[Arrays]:
    """Return more distinct frames than a FIFO has slots.

    They are the clips that follow in the input, or else the first frame rotated, which keeps the
    ranges that it was quantized for.
    """
    assert network.arrays is not None
    frames = [network.arrays]
    for index in range(1, max(3, len(plan.stages) + 1)):
        rotated = {
            name: np.roll(array, index, tuple(range(array.ndim))) if array.ndim else array
            for name, array in network.arrays.items()
        }
        frames.append(network.read_clip(index) or rotated)
    return frames


def _iterate_frames(frames: tuple[Frame, ...], task: str, count: int) -> Iterator[tuple[int, int]]:
    """Yield each frame's number and input. Neighbours in a batch and in time differ."""
    for frame in frames:
        for position in range(frame.batch_size) if frame.task == task else ():
            yield frame.number * frame.batch_size + position, (frame.number + position) % count


def execute_frames(
    runs: Mapping[str, Run],
    networks: Mapping[str, PreparedNetwork],
    state: SteadyState,
    chip: StreamingPlatform,
    check: bool,
    golden: bool,
    progress: Callable[[float], None] | None,
) -> dict[str, Run]:
    """Return ``runs`` with the values of their first frames, and the check of all frames."""
    frames, table = state.mapping.frames, state.trace.commands
    inputs = {task: _list_inputs(network, state.plans[task]) for task, network in networks.items()}
    ports = {
        format_port_name(task, number, name): array
        for task, task_inputs in inputs.items()
        for number, index in _iterate_frames(frames, task, len(task_inputs))
        for name, array in task_inputs[index].items()
    }
    outputs = execute_program(table.program, ports, (), progress, table=table).outputs

    def get_outputs(task: str, number: int, arrays: Arrays) -> Arrays:
        graph, names = networks[task].graph, networks[task].model.nest_graph.outputs
        frame_outputs = {name: outputs[format_port_name(task, number, name)] for name in names}
        return (
            run_postprocessing(graph.postprocessing, arrays, frame_outputs)
            if graph.postprocessing
            else frame_outputs
        )

    results = {}
    for task, run in runs.items():
        network, task_inputs = networks[task], inputs[task]
        if check or golden:
            mapping = assemble_inference(state.plans[task], chip.available, chip.shared_stop)
            single_frame_run = replace(run, program=generate_program(mapping))
            run = attach_values(single_frame_run, network, check, golden)
        if run.check:
            checked = {0: run}
            for number, index in _iterate_frames(frames, task, len(task_inputs)):
                if index not in checked:
                    reference = partial(ReferenceModel, inputs=task_inputs[index])
                    other = network._replace(arrays=task_inputs[index], get_reference=reference)
                    checked[index] = attach_values(single_frame_run, other, True, False)
                failure = _check_frame(
                    checked[index], get_outputs(task, number, task_inputs[index]), number
                )
                if failure:
                    run = replace(run, check=failure)
                    break
        results[task] = replace(
            run, program=table.program, outputs=get_outputs(task, 0, task_inputs[0])
        )
    return results


def _check_frame(single_frame_run: Run, outputs: Arrays, number: int) -> Check | None:
    """Return the failed check of frame ``number``, whose ``outputs`` come from the stream."""
    assert single_frame_run.check is not None and single_frame_run.outputs is not None
    if not single_frame_run.check.ok:
        return replace(
            single_frame_run.check, problem=f"frame {number}: {single_frame_run.check.problem}"
        )
    for name, expected in single_frame_run.outputs.items():
        if not np.array_equal(outputs[name], expected, equal_nan=True):
            problem = f"frame {number}: output '{name}' differs from that of the frame run alone"
            return replace(single_frame_run.check, problem=problem, stage="arithmetic")
    return None
