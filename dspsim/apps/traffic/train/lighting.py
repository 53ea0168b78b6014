"""Photometric augmentation: exposure, gamma, colour, shadows, dusk, glare and sensor noise."""

import numpy as np

from dspsim.ir.graph import Array

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_WARM_TINT = np.array([1, 0, -1], np.float32).reshape(3, 1, 1)
"""The logarithm of each channel's gain in warm light. Its negative is the blue of shade."""
_HEADLAMP = np.array([1, 0.9, 0.65], np.float32).reshape(3, 1, 1)
_TAIL_LAMP = np.array([1, 0.25, 0.12], np.float32).reshape(3, 1, 1)


def augment_lighting(planes: Array, boxes: Array, rng: np.random.Generator) -> Array:
    """Relight a square crop of shape (3, side, side), with values from 0 to 255.

    ``boxes`` has the centre and size of each vehicle, in pixels.
    """
    strength = 0.4 if rng.random() < 0.4 else 1.0
    planes = _mix_channels(planes / np.float32(255), strength, rng)
    is_dusk = rng.random() < 0.22
    gamma = np.exp(rng.uniform(0, 0.8) if is_dusk else rng.normal(0, 0.35 * strength))
    exposure = rng.uniform(-1.4, -0.2) if is_dusk else rng.normal(0, 0.3 * strength)
    tint = _WARM_TINT * rng.normal(0, 0.18 if is_dusk else 0.08 * strength)
    planes **= np.float32(gamma)
    planes *= np.exp(exposure + tint + rng.normal(0, 0.03, (3, 1, 1))).astype(np.float32)
    if not is_dusk and rng.random() < 0.22:
        _add_shadow(planes, rng)
    if rng.random() < (0.7 if is_dusk else 0.05):
        _add_lamps(planes, boxes, rng)
    planes.clip(0, 1, out=planes)
    if rng.random() < 0.2:
        _add_glare(planes, rng)
    planes *= 255
    if rng.random() < 0.3:
        planes += (rng.random(planes.shape[1:], np.float32) - 0.5) * rng.uniform(2, 10)
    return np.rint(planes.clip(0, 255, out=planes), out=planes)


def _mix_channels(planes: Array, strength: float, rng: np.random.Generator) -> Array:
    saturation = 0.0 if rng.random() < 0.06 else 1 + strength * rng.uniform(-0.6, 0.5)
    matrix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    if rng.random() < 0.15:
        matrix = rng.permutation(matrix)
    mixed = matrix.astype(np.float32) @ planes.reshape(3, -1)
    return np.asarray(mixed.clip(1e-3, 1, out=mixed).reshape(planes.shape))


def _add_shadow(planes: Array, rng: np.random.Generator) -> None:
    """Darken a half-plane, or parallel bands, with a soft edge."""
    side = planes.shape[-1]
    axis = np.arange(side, dtype=np.float32) - side / 2
    angle = rng.uniform(0, 2 * np.pi)
    distance = axis * float(np.cos(angle)) + axis[:, None] * float(np.sin(angle))
    distance += rng.uniform(-0.4, 0.4) * side
    if rng.random() < 0.35:
        period = rng.uniform(30, 160)
        distance = np.sin(distance * (2 * np.pi / period)) * (period / (2 * np.pi))
    coverage = (distance / rng.uniform(2, 20) + 0.5).clip(0, 1)
    transmission = rng.uniform(0.2, 0.7) * np.exp(-_WARM_TINT * rng.uniform(0, 0.15))
    planes *= 1 - coverage * (1 - transmission)


def _add_glare(planes: Array, rng: np.random.Generator) -> None:
    """Blend towards the sun's colour: haze everywhere, and more around one point."""
    side = planes.shape[-1]
    axis, radius = np.arange(side, dtype=np.float32), side * rng.uniform(0.25, 1.2)
    rows, columns = (
        np.exp(-np.square((axis - side * rng.uniform(-0.3, 1.3)) / radius)) for _ in range(2)
    )
    opacity = rng.uniform(0, 0.35) + np.outer(rows * rng.uniform(0.1, 0.55), columns)
    colour = np.exp((_WARM_TINT - 1) * rng.uniform(0, 0.3))
    planes += opacity * (colour - planes)


def _add_lamps(planes: Array, boxes: Array, rng: np.random.Generator) -> None:
    """Add a pair of lamps to most vehicles, and single lamps elsewhere as negative examples."""
    side = planes.shape[-1]
    lit = boxes[rng.random(len(boxes)) < 0.75]
    y = lit[:, 1] + lit[:, 3] * rng.uniform(0.08, 0.32, len(lit))
    offset = lit[:, 2] * rng.uniform(0.26, 0.38, len(lit))
    radius = 0.6 + lit[:, 2] * rng.uniform(0.03, 0.09, len(lit))
    lamps = np.vstack(
        [
            np.column_stack([lit[:, 0] - offset, y, radius]),
            np.column_stack([lit[:, 0] + offset, y, radius]),
            rng.uniform((0, 0, 0.8), (side, side, 3), (rng.integers(4), 3)),
        ]
    ).astype(np.float32)
    axis = np.arange(side, dtype=np.float32) + 0.5
    columns, rows = (
        np.exp(-np.square((axis - lamps[:, [index]]) / lamps[:, 2:]).clip(max=20))
        for index in range(2)
    )
    colour = _HEADLAMP if rng.random() < 0.55 else _TAIL_LAMP
    planes += colour * rng.uniform(0.3, 1.3) * (rows.T @ columns)
