"""The input image, annotated with the prediction."""

from itertools import pairwise

from PIL import Image, ImageDraw, ImageFont, ImageOps

from dspsim.apps.traffic.congestion import Prediction

_SIDE_PIXELS = 720
_CAPTION_PIXELS = 68
_VEHICLE_COLOUR = "#22d3ee"
_QUEUE_COLOUR = "#ff9f1c"
_BACKGROUND_COLOUR = "#14181f"
_CLASS_COLOURS = {"free": "#6ee7a0", "moderate": "#fde047", "congested": "#ff8080"}


def draw_prediction(image: Image.Image, prediction: Prediction, is_synthetic: bool) -> Image.Image:
    """Draw each vehicle's box, a line along the longest queue, and a caption."""
    view = ImageOps.contain(image, (_SIDE_PIXELS, _SIDE_PIXELS))
    draw = ImageDraw.Draw(view)
    width, height = view.size
    for vehicle in prediction.vehicles:
        x, y = vehicle.x * width, vehicle.y * height
        dx, dy = vehicle.width * width / 2, vehicle.height * height / 2
        colour = _QUEUE_COLOUR if vehicle in prediction.queue else _VEHICLE_COLOUR
        draw.rectangle((x - dx, y - dy, x + dx, y + dy), outline=colour, width=2)
    centres = [(vehicle.x * width, vehicle.y * height) for vehicle in prediction.queue]
    for link in pairwise(centres):
        draw.line(link, _QUEUE_COLOUR, 3)
    for centre in centres:
        draw.circle(centre, 4, _QUEUE_COLOUR, _BACKGROUND_COLOUR)

    picture = Image.new("RGB", (_SIDE_PIXELS, height + _CAPTION_PIXELS), _BACKGROUND_COLOUR)
    picture.paste(view, ((_SIDE_PIXELS - width) // 2, 0))
    _draw_caption(ImageDraw.Draw(picture), height, prediction, is_synthetic)
    return picture


def _draw_caption(
    draw: ImageDraw.ImageDraw, top: int, prediction: Prediction, is_synthetic: bool
) -> None:
    fields = (
        (f"Vehicles: {len(prediction.vehicles)}", _VEHICLE_COLOUR),
        (f"Longest queue: {len(prediction.queue)}", _QUEUE_COLOUR),
        (f"Class: {prediction.congestion}", _CLASS_COLOURS[prediction.congestion]),
    )
    for column, (text, colour) in enumerate(fields):
        left = 14 + column * _SIDE_PIXELS // len(fields)
        draw.text((left, top + 9), text, colour, ImageFont.load_default(22))
    note = "Queue and class follow from the boxes by a rule."
    if is_synthetic:
        note = f"Drawn scene, not a photo. {note}"
    draw.text((14, top + 41), note, "#d5dae1", ImageFont.load_default(15))
