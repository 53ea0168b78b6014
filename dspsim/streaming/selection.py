"""Choose each task's schedule: by estimate where that is clear, and else by simulation."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from dspsim.analysis.stream import StreamResult
from dspsim.errors import InputError, name_task
from dspsim.mapper.streams.candidates import TaskPlanner
from dspsim.mapper.streams.plans import StreamPlan
from dspsim.mapper.streams.ranking import Rank, compute_rank
from dspsim.settings import StreamOptions
from dspsim.streaming.steady_state import SteadyState, StreamingPlatform, simulate_steady_state

_MIN_POSSIBLE_GAIN = 1.019
"""Another plan is simulated only if it could be this many times as fast as the best."""
_MIN_GAIN = 1.009
"""A schedule with a longer latency must be this many times as fast."""


def select_schedules(planners: Mapping[str, TaskPlanner], chip: StreamingPlatform) -> SteadyState:
    """``auto`` takes the highest rate that meets the deadline, one task after another."""
    streams = {name: planner.stream for name, planner in planners.items()}

    def simulate_plans(select_plan: Callable[[TaskPlanner], StreamPlan]) -> SteadyState:
        plans = {}
        for name, planner in planners.items():
            with name_task(name):
                plans[name] = select_plan(planner)
        return simulate_steady_state(plans, streams, chip)

    try:
        best = simulate_plans(TaskPlanner.select_first_plan)
    except InputError:  # only the program shows whether the frames in flight fit
        best = simulate_plans(TaskPlanner.select_smallest_plan)
    for name, planner in planners.items():
        rank = _rank_result(planner.stream, best.results[name])
        for plan in planner.list_alternatives(best.plans[name], rank):
            min_rank = _rank_result(planner.stream, best.results[name], _MIN_POSSIBLE_GAIN)
            if plan.estimate_max_rank(chip.available, planner.stream) > min_rank:
                with suppress(InputError):
                    state = simulate_steady_state({**best.plans, name: plan}, streams, chip)
                    best = state if _is_better(state, best, name, streams) else best
    return best


def _rank_result(stream: StreamOptions, result: StreamResult, gain: float = 1.0) -> Rank:
    rank = compute_rank(stream, result["max_frames_per_second"], result["latency_seconds"])
    return rank._replace(speed=rank.speed * gain)


def _is_better(
    state: SteadyState, best: SteadyState, name: str, streams: Mapping[str, StreamOptions]
) -> bool:
    """Whether task ``name`` gains, and no task loses its rate or its deadline."""
    if any(
        _rank_result(stream, state.results[task])[:2] < _rank_result(stream, best.results[task])[:2]
        for task, stream in streams.items()
    ):
        return False
    new, old = state.results[name], best.results[name]
    gain = _MIN_GAIN if new["latency_seconds"] > old["latency_seconds"] else 1 / _MIN_GAIN
    return _rank_result(streams[name], new) > _rank_result(streams[name], old, gain)
