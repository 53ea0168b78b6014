"""Seeded synthetic road images, with the ground-truth box of every vehicle."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from dspsim.ir.graph import Array

SIDE_PIXELS = 640
_OVERSAMPLING = 2
_CANVAS_PIXELS = SIDE_PIXELS * _OVERSAMPLING
_MIN_SCALE = 0.24
"""The scale of the farthest vehicle, relative to one at the bottom edge."""

Colour = tuple[int, ...]
_BODY_COLOURS = (
    (235, 235, 232),
    (222, 224, 228),
    (168, 172, 178),
    (96, 100, 106),
    (36, 38, 44),
    (176, 32, 36),
    (34, 66, 140),
    (226, 180, 44),
    (40, 98, 76),
)


@dataclass(frozen=True, eq=False)
class Scene:
    """An RGB image and its vehicles."""

    image: Image.Image
    boxes: Array
    """A row for each vehicle: centre x, centre y, width and height, as fractions of the image."""


@dataclass(frozen=True)
class _Road:
    """A flat road in perspective. Scale is 1 at the bottom edge and 0 on the horizon."""

    lanes: int
    lane_width: float
    horizon: float
    vanishing_x: float
    bend: float

    def project_point(self, lane: float, scale: float) -> tuple[float, float]:
        """The pixel that lies ``lane`` lanes from the left edge."""
        near = 0.5 + (lane - self.lanes / 2) * self.lane_width
        x = self.vanishing_x + (near - self.vanishing_x) * scale + self.bend * (1 - scale) ** 3
        return x * _CANVAS_PIXELS, (self.horizon + (1 - self.horizon) * scale) * _CANVAS_PIXELS

    def project_strip(
        self, left: float, right: float, near: float = 1, far: float = 0
    ) -> list[tuple[float, float]]:
        scales = np.linspace(near, far, 16)
        return [self.project_point(left, s) for s in scales] + [
            self.project_point(right, s) for s in scales[::-1]
        ]


def draw_scene(seed: int) -> Scene:
    """Draw a road of two to five lanes, each either flowing or queueing."""
    rng = np.random.default_rng(seed)
    road = _Road(
        lanes=int(rng.integers(2, 6)),
        lane_width=rng.uniform(0.17, 0.25),
        horizon=rng.uniform(0.03, 0.25),
        vanishing_x=rng.uniform(0.35, 0.65),
        bend=rng.uniform(-0.2, 0.2),
    )
    canvas = Image.new(
        "RGB", (_CANVAS_PIXELS, _CANVAS_PIXELS), _jitter_colour(rng, (104, 128, 78), 22)
    )
    draw = ImageDraw.Draw(canvas, "RGBA")
    _draw_background(draw, road, rng)
    _draw_road(draw, road, rng)
    boxes = [_draw_vehicle(draw, road, rng, *position) for position in _sample_positions(road, rng)]
    pixels = np.asarray(canvas.reduce(_OVERSAMPLING), np.float32)
    noise = rng.normal(0, 3, (SIDE_PIXELS, SIDE_PIXELS, 1))
    image = Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))
    return Scene(image, np.array(boxes, np.float32).reshape(-1, 4))


def _jitter_colour(rng: np.random.Generator, colour: Colour, spread: float) -> Colour:
    shift = rng.normal(0, 3, 3) + rng.uniform(-spread, spread)
    return tuple(int(value) for value in (colour + shift).clip(0, 255))


def _draw_background(draw: ImageDraw.ImageDraw, road: _Road, rng: np.random.Generator) -> None:
    skyline = road.horizon * _CANVAS_PIXELS
    draw.rectangle((0, 0, _CANVAS_PIXELS, skyline), _jitter_colour(rng, (184, 206, 228), 20))
    for left, width, height in rng.uniform((0, 30, 10), (_CANVAS_PIXELS, 110, 130), (14, 3)):
        wall = _jitter_colour(rng, (150, 152, 160), 40)
        draw.rectangle((left, skyline - height, left + width, skyline), wall)
    for scale in np.sort(rng.uniform(0.02, 0.9, 60)):
        offset_lanes = 1.2 + rng.exponential(1 / scale)
        x, y = road.project_point(
            -offset_lanes if rng.random() < 0.5 else road.lanes + offset_lanes, scale
        )
        radius = scale * rng.uniform(50, 100)
        draw.rectangle((x - radius / 8, y - radius, x + radius / 8, y), (78, 60, 44))
        for dx, dy in rng.normal(0, radius / 3, (6, 2)):
            leaves = _jitter_colour(rng, (52, 88, 48), 18)
            draw.circle((x + dx, y + dy - 1.6 * radius), radius * 0.6, leaves)


def _draw_road(draw: ImageDraw.ImageDraw, road: _Road, rng: np.random.Generator) -> None:
    paint = _jitter_colour(rng, (228, 228, 222), 12)
    draw.polygon(
        road.project_strip(-0.4, road.lanes + 0.4), _jitter_colour(rng, (156, 150, 138), 20)
    )
    draw.polygon(
        road.project_strip(-0.15, road.lanes + 0.15), _jitter_colour(rng, (122, 122, 126), 40)
    )
    for edge in (0, road.lanes):
        draw.polygon(road.project_strip(edge - 0.02, edge + 0.02), paint)
    for line in range(1, road.lanes):
        for distance in np.arange(rng.uniform(0.8, 1), 12, 0.36):
            dash = road.project_strip(line - 0.02, line + 0.02, 1 / distance, 1 / (distance + 0.14))
            draw.polygon(dash, paint)


def _sample_positions(road: _Road, rng: np.random.Generator) -> list[tuple[float, float]]:
    """The scale and the lane of each vehicle, farthest first."""
    queueing = rng.random()
    positions = []
    for lane in range(road.lanes):
        spacing = 0.02 if rng.random() < queueing else 0.5
        scale = 0.97 - rng.exponential(spacing)
        while scale > _MIN_SCALE:
            positions.append((scale, lane + 0.5 + rng.uniform(-0.08, 0.08)))
            scale *= 0.8 - rng.exponential(spacing)
    return sorted(positions)


def _draw_vehicle(
    draw: ImageDraw.ImageDraw, road: _Road, rng: np.random.Generator, scale: float, lane: float
) -> tuple[float, ...]:
    """Draw a car or a is_van from above and one end, and return its box."""
    is_van = rng.random() < 0.2
    x, bottom = road.project_point(lane, scale)
    width = road.lane_width * scale * _CANVAS_PIXELS * rng.uniform(0.52, 0.62)
    height = width * (rng.uniform(1.3, 1.5) if is_van else rng.uniform(1.05, 1.25))

    def draw_part(
        left: float, top: float, right: float, low: float, colour: Colour, r: float
    ) -> None:
        x0, y0 = x - width / 2, bottom - height
        box = (x0 + left * width, y0 + top * height, x0 + right * width, y0 + low * height)
        draw.rounded_rectangle([round(edge) for edge in box], int(r * width), colour)

    body = _jitter_colour(rng, _BODY_COLOURS[rng.integers(len(_BODY_COLOURS))], 12)
    glass = _jitter_colour(rng, (44, 54, 66), 16)
    lamp = (214, 40, 34) if lane > road.lanes // 2 else (250, 246, 214)
    window = 0.42 if is_van else 0.27
    draw_part(-0.06, 0.5, 1.1, 1.03, (0, 0, 0, 90), 0.15)
    for left in (0.03, 0.79):
        draw_part(left, 0.8, left + 0.18, 1, (18, 18, 20), 0.04)
    draw_part(0.08, 0, 0.92, 0.6, body, 0.08 if is_van else 0.2)
    draw_part(0, 0.36, 1, 0.92, body, 0.14)
    draw_part(0.18, 0.04, 0.82, window - 0.02, (255, 255, 255, 46), 0.06)
    draw_part(0.14, window, 0.86, window + 0.21, glass, 0.07)
    draw_part(0.02, 0.68, 0.98, 0.92, (0, 0, 0, 56), 0.08)
    for left in (0.05, 0.75):
        draw_part(left, 0.68, left + 0.2, 0.76, lamp, 0.02)
    draw_part(0.37, 0.78, 0.63, 0.85, (232, 230, 214), 0)
    return tuple(value / _CANVAS_PIXELS for value in (x, bottom - height / 2, width, height))
