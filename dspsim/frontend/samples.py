"""Read the calibration samples that ``quantization.calibration`` names."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from dspsim.errors import InputError
from dspsim.frontend.inputs import ARRAY_FILES, read_array_file, read_inputs
from dspsim.frontend.shapes import format_shape, is_channels_last, resolve_input_names
from dspsim.ir.graph import Array, Graph, Tensor
from dspsim.settings import Preprocess

_KEY = "quantization.calibration"


def iterate_samples(graph: Graph, path: Path, preprocess: Preprocess) -> Iterator[dict[str, Array]]:
    """Yield the graph's inputs for each sample in ``path``: a file, or a directory of files."""
    from dspsim.frontend.images import IMAGE_SUFFIX, get_natural_sort_key

    try:
        files = [f for f in sorted(path.iterdir()) if f.name[0] != "."] if path.is_dir() else [path]
    except OSError as error:
        raise InputError(f"{_KEY}: {path} cannot be read ({error.strerror})") from None
    arrays = [file for file in files if file.suffix.lower() in ARRAY_FILES]
    images = [file for file in files if IMAGE_SUFFIX.fullmatch(file.suffix.lower())]
    if not arrays and not images:
        raise InputError(
            f"{_KEY}: {path} should be an image, an .npy or .npz file, or a directory of those; "
            "subdirectories are not searched"
        )
    for file in arrays:
        yield from _split_arrays(graph, file, preprocess)
    if images:
        yield from _group_images(graph, sorted(images, key=get_natural_sort_key), preprocess)


def _group_images(
    graph: Graph, images: list[Path], preprocess: Preprocess
) -> Iterator[dict[str, Array]]:
    """Fill a batch, or a clip, with consecutive images. The last group wraps to the first image."""
    from dspsim.frontend.images import read_images

    if len(graph.inputs) != 1:
        raise InputError(
            f"{_KEY}: {images[0]} is an image, but the model has {len(graph.inputs)} inputs; give "
            "an .npz file with samples for each input"
        )
    tensor = frame = graph.tensors[graph.inputs[0]]
    shape, axis, count = tensor.shape, 0, 1
    if len(shape) in (4, 5):
        axis = 0 if len(shape) == 4 else 1 if is_channels_last(shape) else 2
        count, frame = shape[axis], replace(tensor, shape=(*shape[:axis], 1, *shape[axis + 1 :]))
    for start in range(0, len(images), count):
        files = (images[(start + offset) % len(images)] for offset in range(count))
        frames = [read_images(file, frame, preprocess) for file in files]
        yield read_inputs(graph, np.concatenate(frames, axis), preprocess, 0)


def _split_arrays(graph: Graph, file: Path, preprocess: Preprocess) -> Iterator[dict[str, Array]]:
    arrays: Mapping[str, Array] = resolve_input_names(
        read_array_file(file), graph.inputs, str(file)
    )
    if missing := [name for name in graph.inputs if name not in arrays]:
        raise InputError(f"{_KEY}: {file} has no array for the input '{missing[0]}'")
    batches = {name: _split_batches(file, graph.tensors[name], a) for name, a in arrays.items()}
    counts = {name: len(array) for name, array in batches.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"{_KEY}: {file} has different sample counts for its inputs: {counts}")
    for sample in zip(*batches.values()):
        yield read_inputs(graph, dict(zip(batches, sample)), preprocess, 0)


def _split_batches(file: Path, tensor: Tensor, array: Array) -> Array:
    """Reshape ``array`` to a sequence of inputs. The last batch wraps to the first sample."""
    batch_size, *sample_shape = tensor.shape or (1,)
    trailing_shape = array.shape[max(array.ndim - len(sample_shape), 0) :]
    if trailing_shape != tuple(sample_shape) or not array.size:
        raise InputError(
            f"{_KEY}: {file} holds {format_shape(array.shape)}, but input '{tensor.name}' takes "
            f"{format_shape(tensor.shape)}; stack the samples along the first axis"
        )
    samples = array.reshape(-1, *sample_shape)
    batch_count = math.ceil(len(samples) / batch_size)
    if len(samples) % batch_size:
        samples = np.resize(samples, (batch_count * batch_size, *sample_shape))
    return samples.reshape(batch_count, *tensor.shape)
