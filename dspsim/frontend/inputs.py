"""Read a network's input values from arrays, array files or images, or generate them."""

import io
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from dspsim.errors import InputError
from dspsim.frontend import limits, seeded
from dspsim.frontend.shapes import add_batch_axis, format_shape, resolve_input_names
from dspsim.ir.graph import Array, Graph, Shape, Tensor
from dspsim.settings import Preprocess

Inputs = Mapping[str, Any] | str | os.PathLike[str] | Array | None
"""A value may be an array or a path. Without a mapping, it is for the only input."""

ARRAY_FILES = (".npy", ".npz")

_HEADER_BYTES = 2**14


@contextmanager
def _translate_array_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        ValueError,
        EOFError,
        RuntimeError,
        SyntaxError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"{path}: cannot be read as arrays of numbers ({error}); save it again with "
            "numpy.save or numpy.savez"
        ) from None


def _iterate_array_streams(path: Path) -> Iterator[tuple[str, Shape, IO[bytes]]]:
    """Yield each array of a file. A sole array has the empty name, for the only input."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as stream:
            yield "", _read_header_shape(stream, path.stat().st_size), stream
        return
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if not members:
            raise ValueError("it is empty")
        for member in members:
            with archive.open(member) as stream:
                name = member.filename.removesuffix(".npy") if len(members) > 1 else ""
                yield name, _read_header_shape(stream, member.file_size), stream


def _read_header_shape(stream: IO[bytes], size_bytes: int) -> Shape:
    """Validate the header, since NumPy allocates the array before it detects truncation."""
    header = io.BytesIO(stream.read(_HEADER_BYTES))
    stream.seek(0)
    is_version_1 = np.lib.format.read_magic(header) == (1, 0)
    read_header = (
        np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = read_header(header)
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype}")
    if math.prod(shape) > limits.MAX_TENSOR_ELEMENTS:
        raise ValueError(
            f"{format_shape(shape)} is over the limit of {limits.MAX_TENSOR_ELEMENTS:,} values"
        )
    if (required_bytes := header.tell() + math.prod(shape) * dtype.itemsize) > size_bytes:
        raise ValueError(f"it is truncated, at {size_bytes:,} of {required_bytes:,} bytes")
    return shape


def _iterate_inputs(inputs: Inputs) -> Iterator[tuple[str, Path | Array]]:
    entries = inputs if isinstance(inputs, Mapping) else {} if inputs is None else {"": inputs}
    for name, value in entries.items():
        if isinstance(value, str | os.PathLike):
            if not (os.path.isfile(value) or os.path.isdir(value)):  # noqa: PTH112, PTH113
                raise InputError(f"{os.fspath(value)}: no such file or directory; check the path")
            yield name, Path(value)
            continue
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"inputs: '{name}' is not an array ({error}); convert it") from None
        if not np.can_cast(array.dtype, np.float64, "same_kind"):
            raise InputError(f"inputs: '{name}' holds {array.dtype}; give it real numbers")
        yield name, array


def get_input_arrays(inputs: Inputs) -> dict[str, Array]:
    """Return the caller's arrays by input name."""
    arrays = {}
    for name, value in _iterate_inputs(inputs):
        if isinstance(value, Path):
            raise InputError(f"inputs: '{name}' is not an array; give arrays, or one file's path")
        arrays[name] = value
    return arrays


def get_input_shapes(inputs: Inputs) -> dict[str, Shape]:
    """Return the shapes that fix dynamic dimensions. Only the headers of files are read."""
    shapes: dict[str, Shape] = {}
    for name, value in _iterate_inputs(inputs):
        if not isinstance(value, Path):
            shapes[name] = value.shape
        elif value.suffix.lower() in ARRAY_FILES:
            with _translate_array_errors(value):
                shapes.update(
                    {key or name: shape for key, shape, _ in _iterate_array_streams(value)}
                )
        else:
            from dspsim.frontend.images import get_image_extent

            shapes[name] = get_image_extent(value)
    return shapes


def _check_shape(location: str, tensor: Tensor, shape: Shape) -> None:
    if add_batch_axis(shape, len(tensor.shape)) != tensor.shape:
        raise InputError(
            f"{location}: input '{tensor.name}' takes {format_shape(tensor.shape)}, but the "
            f"array is {format_shape(shape)}; give it that shape, with its axes in that order"
        )


def _is_exact_type(dtype: np.dtype[Any]) -> bool:
    """ml_dtypes types such as bfloat16 and int4 have no kind of their own."""
    return "float" not in dtype.name


def _cast_to_tensor(location: str, tensor: Tensor, values: Array) -> Array:
    _check_shape(location, tensor, values.shape)
    with np.errstate(all="ignore"):
        converted = values.astype(tensor.dtype, order="C", copy=False)
    if _is_exact_type(tensor.dtype) and not np.array_equal(converted, values):
        raise InputError(
            f"{location}: input '{tensor.name}' takes {tensor.dtype}, which cannot hold the values "
            "given; round and scale them to that type"
        )
    return converted.reshape(tensor.shape)


def _generate_input(tensor: Tensor, seed: int) -> Array:
    if not _is_exact_type(tensor.dtype):
        return seeded.sample_normal(seed, tensor.name, tensor.shape).astype(
            tensor.dtype, copy=False
        )
    # Bytes are pixels. Wider integers are likely indices, for which 0 and 1 are safe.
    upper_bound = 256 if tensor.dtype.kind in "iu" and tensor.dtype.itemsize == 1 else 2
    values = seeded.make_generator(seed, tensor.name).integers(
        upper_bound, size=tensor.shape, dtype=np.uint8
    )
    return np.asarray(values).astype(tensor.dtype)


def read_inputs(
    graph: Graph, inputs: Inputs, preprocess: Preprocess, seed: int
) -> dict[str, Array]:
    """Return an array for each of the graph's inputs. ``preprocess`` applies only to images."""
    if inputs is None:
        return {name: _generate_input(graph.tensors[name], seed) for name in graph.inputs}
    arrays: dict[str, Array] = {}

    def find_input(name: str, location: str) -> Tensor:
        (input_name,) = resolve_input_names({name: None}, graph.inputs, location)
        return graph.tensors[input_name]

    for name, value in _iterate_inputs(inputs):
        location = str(value) if isinstance(value, Path) else "inputs"
        if isinstance(value, Path) and value.suffix.lower() in ARRAY_FILES:
            with _translate_array_errors(value):
                for key, shape, stream in _iterate_array_streams(value):
                    tensor = find_input(key or name, location)
                    _check_shape(location, tensor, shape)
                    values = np.lib.format.read_array(stream, allow_pickle=False)
                    arrays[tensor.name] = _cast_to_tensor(location, tensor, values)
            continue
        tensor = find_input(name, location)
        if isinstance(value, Path):
            from dspsim.frontend.images import read_images

            value = read_images(value, tensor, preprocess)
        arrays[tensor.name] = _cast_to_tensor(location, tensor, value)
    if missing_names := [name for name in graph.inputs if name not in arrays]:
        raise InputError(
            f"inputs: nothing is given for {', '.join(map(repr, missing_names))}; give every "
            "input, by name, in a mapping or an .npz file"
        )
    return {name: arrays[name] for name in graph.inputs}


def read_later_clip(
    graph: Graph, inputs: object, preprocess: Preprocess, index: int
) -> dict[str, Array] | None:
    """Return the input of frame ``index`` of a stream, if ``inputs`` has that many images."""
    if not isinstance(inputs, Path) or inputs.suffix.lower() in ARRAY_FILES:
        return None
    from dspsim.frontend.images import read_images

    (name,) = graph.inputs
    values = read_images(inputs, graph.tensors[name], preprocess, index)
    return (
        {name: _cast_to_tensor(str(inputs), graph.tensors[name], values)} if values.size else None
    )


def read_array_file(path: Path) -> dict[str, Array]:
    """Return the arrays of an .npy or .npz file. A lone array has the empty name."""
    with _translate_array_errors(path):
        return {
            name: np.lib.format.read_array(stream, allow_pickle=False)
            for name, _, stream in _iterate_array_streams(path)
        }
