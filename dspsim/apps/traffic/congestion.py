"""Queue length and congestion class, by a rule: the training data has labels for neither."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dspsim.apps.traffic.vehicles import Vehicle, find_vehicles
from dspsim.ir.graph import Array
from dspsim.settings import TrafficThresholds

Congestion = Literal["free", "moderate", "congested"]

_MIN_OFFSET_HEIGHTS = 0.25
"""Vehicles whose centres differ by less than this in y are side by side, and not in a queue."""


@dataclass(frozen=True)
class Prediction:
    vehicles: tuple[Vehicle, ...]
    queue: tuple[Vehicle, ...]
    """The longest queue, from the top of the image down."""
    congestion: Congestion

    def to_dict(self) -> dict[str, int | str]:
        return {
            "vehicles": len(self.vehicles),
            "queue_length": len(self.queue),
            "congestion": self.congestion,
        }


def predict_congestion(output: Array, thresholds: TrafficThresholds) -> Prediction:
    """Compute the vehicles, the queue and the class from one image's output map."""
    vehicles = find_vehicles(output, thresholds.min_score)
    queue = find_longest_queue(vehicles, thresholds)
    return Prediction(vehicles, queue, classify_congestion(len(vehicles), len(queue), thresholds))


def find_longest_queue(
    vehicles: Sequence[Vehicle], thresholds: TrafficThresholds
) -> tuple[Vehicle, ...]:
    """The longest chain of vehicles, each close behind the next. The minimum length is 2."""
    chains: list[tuple[Vehicle, ...]] = []
    for vehicle in sorted(vehicles, key=lambda vehicle: vehicle.y):
        preceding = (chain for chain in chains if _is_in_line(chain[-1], vehicle, thresholds))
        chains.append((*max(preceding, key=len, default=()), vehicle))
    return max((chain for chain in chains if len(chain) > 1), key=len, default=())


def classify_congestion(
    vehicle_count: int, queue_length: int, thresholds: TrafficThresholds
) -> Congestion:
    if (
        vehicle_count >= thresholds.congested_vehicles
        and queue_length >= thresholds.congested_queue
    ):
        return "congested"
    if vehicle_count >= thresholds.moderate_vehicles or queue_length >= thresholds.moderate_queue:
        return "moderate"
    return "free"


def _is_in_line(upper: Vehicle, lower: Vehicle, thresholds: TrafficThresholds) -> bool:
    # Distances are in the vehicles' own sizes, so perspective needs no calibration.
    along = (lower.y - upper.y) / ((lower.height + upper.height) / 2)
    across = abs(lower.x - upper.x) / ((lower.width + upper.width) / 2)
    return (
        _MIN_OFFSET_HEIGHTS <= along <= 1 + thresholds.queue_gap
        and across <= thresholds.queue_offset
    )
