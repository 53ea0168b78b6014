"""Resolve a network's input shapes from its declaration, the settings and the input data."""

from collections.abc import Collection, Mapping, Sequence

from dspsim.errors import InputError
from dspsim.ir.graph import Shape

type DeclaredShape = tuple[int | str, ...]
"""A shape with a name, which may be empty, for each dynamic dimension."""

IMAGE_CHANNEL_COUNTS = (1, 3, 4)


class ImageExtent(tuple[int, ...]):
    """The frame count, height and width of images, which can be resized to the input's shape."""


def format_shape(shape: Sequence[int | str]) -> str:
    return "[" + ", ".join(str(size or "?") for size in shape) + "]"


def is_channels_last(shape: Sequence[int | str]) -> bool:
    """Whether an image input has TensorFlow's layout."""
    return shape[-1] in IMAGE_CHANNEL_COUNTS and shape[1] not in IMAGE_CHANNEL_COUNTS


def resolve_input_names[T](
    values: Mapping[str, T], names: Collection[str], location: str
) -> dict[str, T]:
    """Check that each key is an input's name. The empty name stands for the only input."""
    known = ", ".join(f"'{name}'" for name in names)
    if "" in values and len(names) != 1:
        raise InputError(f"{location}: the network has several inputs; give each by name: {known}")
    for name in values:
        if name and name not in names:
            raise InputError(f"{location}: the network has no input '{name}'; it has {known}")
    return {name or next(iter(names)): value for name, value in values.items()}


def add_batch_axis(shape: Shape, rank: int) -> Shape:
    return (1, *shape) if len(shape) == rank - 1 else shape


def _fill_from_images(declared: DeclaredShape, extent: ImageExtent) -> DeclaredShape:
    if len(declared) not in (4, 5):
        return declared
    sizes = extent[5 - len(declared) :]
    batch = extent[0] if len(declared) == 4 else 1
    shape = (batch, *sizes, 3) if is_channels_last(declared) else (batch, 3, *sizes)
    return tuple(new if isinstance(old, str) else old for old, new in zip(declared, shape))


def _list_frame_count_notes(name: str, shape: Shape, extent: ImageExtent) -> list[str]:
    """Return a note if the image count differs from a clip's frame count or the batch size."""
    if len(shape) not in (4, 5):
        return []
    count = shape[0] if len(shape) == 4 else shape[1 if is_channels_last(shape) else 2]
    if extent[0] > count:
        return [f"Input '{name}' takes only the first {count} of the {extent[0]} images."]
    if 1 == extent[0] < count:
        return [f"Input '{name}' repeats the one image {count} times."]
    return []


def list_replaced_shape_notes(
    declared: Mapping[str, DeclaredShape | None], shapes: Mapping[str, Shape]
) -> list[str]:
    """Return a note for each input of which ``input_shape`` changed a static dimension."""
    return [
        f"Input '{name}' was saved as {format_shape(dims)}; input_shape replaces that."
        for name, dims in declared.items()
        if dims and any(old != new for old, new in zip(dims, shapes[name]) if isinstance(old, int))
    ]


def resolve_input_shapes(
    location: str,
    declared: Mapping[str, DeclaredShape | None],
    configured_shapes: Mapping[str, Shape],
    data_shapes: Mapping[str, Shape],
) -> tuple[dict[str, Shape], list[str]]:
    """Return each input's shape, and notes on the assumptions made.

    A configured shape replaces the declared one. Data only fills in dynamic dimensions.
    """
    configured_shapes = resolve_input_names(configured_shapes, declared, f"{location}: input_shape")
    data_shapes = resolve_input_names(data_shapes, declared, f"{location}: input")
    partial_shapes: dict[str, DeclaredShape] = {}
    symbol_values: dict[int | str, int | str] = {}
    for name, dims in declared.items():
        requested_shape = configured_shapes.get(name, data_shapes.get(name))
        if dims is None:
            if requested_shape is None or isinstance(requested_shape, ImageExtent):
                raise InputError(f"{location}: input '{name}' has no shape; set input_shape")
            dims = requested_shape
        if isinstance(requested_shape, ImageExtent):
            partial_shapes[name] = _fill_from_images(dims, requested_shape)
        elif requested_shape is None:
            partial_shapes[name] = dims
        else:
            partial_shapes[name] = shape = add_batch_axis(requested_shape, len(dims))
            matches = [old == new for old, new in zip(dims, shape) if isinstance(old, int)]
            if len(shape) != len(dims) or not (name in configured_shapes or all(matches)):
                origin = "input_shape" if name in configured_shapes else "the array given"
                raise InputError(
                    f"{location}: input '{name}' takes {format_shape(dims)}, but {origin} is "
                    f"{format_shape(requested_shape)}; give it that shape, "
                    "with its axes in that order"
                )
        for symbol, size in zip(dims, partial_shapes[name]):
            if symbol and isinstance(symbol, str) and isinstance(size, int):
                symbol_values[symbol] = size
    shapes, notes = {}, []
    for name, dims in partial_shapes.items():
        dims = tuple(symbol_values.get(size, size) for size in dims)
        if dims and isinstance(dims[0], str):
            notes.append(f"Input '{name}' has a dynamic batch, taken as 1; input_shape sets it.")
            dims = (1, *dims[1:])
        shapes[name] = tuple(size for size in dims if isinstance(size, int))
        if len(shapes[name]) != len(dims):
            example = format_shape([224 if isinstance(size, str) else size for size in dims])
            key = "input_shape" if len(declared) == 1 else f"input_shape.{name}"
            raise InputError(
                f"{location}: input '{name}' has dynamic dimensions, {format_shape(dims)}; give an "
                f"input, or set {key}, for example to {example}"
            )
        if 0 in shapes[name]:
            raise InputError(f"{location}: input '{name}' is empty, {shapes[name]}; give it values")
        if isinstance(extent := data_shapes.get(name), ImageExtent):
            notes += _list_frame_count_notes(name, shapes[name], extent)
    return shapes, notes
