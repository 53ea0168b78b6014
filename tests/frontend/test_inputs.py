import numpy as np
import pytest
from PIL import Image

from dspsim.errors import InputError
from dspsim.frontend.inputs import get_input_shapes, read_inputs
from dspsim.frontend.shapes import ImageExtent, resolve_input_shapes
from dspsim.ir.graph import Graph, Tensor
from dspsim.settings import Preprocess

PIXELS = np.arange(2 * 5 * 3, dtype=np.uint8).reshape(2, 5, 3) * 8
CHANNELS_FIRST = PIXELS.transpose(2, 0, 1)[None]


def make_graph(dtype=np.float32, **shapes):
    tensors = {name: Tensor(name, shape, np.dtype(dtype)) for name, shape in shapes.items()}
    return Graph("net", (), tensors, tuple(shapes), ())


def read_input(source, shape=(1, 3, 2, 5), dtype=np.float32, **preprocess):
    return read_inputs(make_graph(dtype, x=shape), source, Preprocess(**preprocess), 0)["x"]


@pytest.fixture
def save_image(tmp_path):
    def write_image(pixels=PIXELS, name="photo.png", **options):
        Image.fromarray(pixels).save(tmp_path / name, **options)
        return tmp_path / name

    return write_image


def test_seeded_inputs():
    graph = make_graph(a=(4, 5), b=(4, 5))
    first, repeated, other = (read_inputs(graph, None, Preprocess(), seed) for seed in (0, 0, 1))
    assert np.array_equal(first["a"], repeated["a"])
    assert not np.array_equal(first["a"], first["b"])
    assert not np.array_equal(first["a"], other["a"])
    assert np.ptp(read_input(None, (999,), np.uint8)) > 200


def test_arrays_of_any_real_type_with_or_without_a_batch(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(CHANNELS_FIRST[0].astype(">f8")))
    np.savez_compressed(tmp_path / "a.npz", CHANNELS_FIRST)
    for source in (
        tmp_path / "a.npy",
        str(tmp_path / "a.npz"),
        {"x": CHANNELS_FIRST.tolist()},
        CHANNELS_FIRST,
    ):
        values = read_input(source)
        assert values.dtype == np.float32 and values.flags.c_contiguous
        assert np.array_equal(values, CHANNELS_FIRST)
    assert get_input_shapes(tmp_path / "a.npz") == {"": (1, 3, 2, 5)}


def test_several_inputs_go_by_name(tmp_path):
    graph = make_graph(a=(1,), b=(2,))
    np.savez(tmp_path / "both.npz", b=[2, 3], a=[1])
    values = read_inputs(graph, tmp_path / "both.npz", Preprocess(), 0)
    assert {name: array.tolist() for name, array in values.items()} == {"a": [1], "b": [2, 3]}
    for source, message in [
        ({"a": [1]}, "nothing is given for 'b'"),
        ({"c": [1]}, "no input 'c'"),
        ([1], "several inputs"),
    ]:
        with pytest.raises(InputError, match=message):
            read_inputs(graph, source, Preprocess(), 0)


def test_invalid_arrays(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    np.save(tmp_path / "cut.npy", CHANNELS_FIRST)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-4])
    for name in ("text.npz", "text.jpg"):
        (tmp_path / name).write_text("hello")
    for name in ("objects.npy", "cut.npy", "text.npz", "text.jpg", "absent.npy"):
        with pytest.raises(InputError, match=name):
            read_input(tmp_path / name)
    with pytest.raises(InputError, match=r"takes \[1, 3, 2, 5\], but the array is \[2, 5, 3\]"):
        read_input(PIXELS)
    with pytest.raises(InputError, match="takes uint8, which cannot hold"):
        read_input(CHANNELS_FIRST / 255, dtype=np.uint8)


def test_order_scale_mean_and_deviation(save_image):
    assert np.allclose(read_input(save_image()), CHANNELS_FIRST / 255)
    values = read_input(save_image(), channels="bgr", scale=2, mean=(1, 2, 3), std=(4,))
    assert np.allclose(
        values, (CHANNELS_FIRST[:, ::-1] * 2.0 - np.reshape([1, 2, 3], (3, 1, 1))) / 4
    )
    with pytest.raises(InputError, match=r"preprocess\.mean: it has 2 values"):
        read_input(save_image(), mean=(1, 2))


def test_channels_last_and_integer_inputs(save_image):
    assert np.array_equal(read_input(save_image(), (1, 2, 5, 3), np.uint8)[0], PIXELS)
    assert np.array_equal(read_input(save_image(), dtype=np.int8), CHANNELS_FIRST.astype(int) - 128)


def test_gray_16_bit_opaque_and_rotated_images(save_image):
    gray = PIXELS[..., 0]
    for pixels in (gray, gray.astype(np.uint16) * 257):
        assert np.array_equal(read_input(save_image(pixels), scale=1)[0], [gray] * 3)
    assert np.array_equal(read_input(save_image(gray), (1, 1, 2, 5), scale=1)[0, 0], gray)
    assert np.array_equal(
        read_input(save_image(np.dstack([PIXELS, np.full_like(gray, 255)])), scale=1),
        CHANNELS_FIRST,
    )
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = save_image(np.rot90(PIXELS), exif=exif)
    assert np.array_equal(read_input(rotated, scale=1), CHANNELS_FIRST)
    assert get_input_shapes(rotated) == {"": (1, 2, 5)}


def test_resizing(save_image):
    stripes = np.repeat([[0, 0, 90, 90, 200, 200]], 2, axis=0).astype(np.uint8)
    assert np.all(read_input(save_image(stripes), (1, 1, 2, 2), resize="crop", scale=1) == 90)
    ramp = read_input(save_image(np.array([[0, 200]], np.uint8)), (1, 1, 1, 4), scale=1)
    assert ramp.ravel().tolist() == [0, 50, 150, 200]
    with pytest.raises(InputError, match=r"preprocess\.resize"):
        read_input(save_image(stripes), resize="none")


def test_a_directory_is_a_clip_in_natural_order(save_image, tmp_path):
    for number in (10, 2, 1):
        save_image(np.full((2, 2), number, np.uint8), f"frame{number}.PNG")
    (tmp_path / "notes.txt").write_text("")
    (tmp_path / "._frame1.png").write_text("")
    assert read_input(tmp_path, (1, 3, 3, 2, 2), scale=1)[0, 0, :, 0, 0].tolist() == [1, 2, 10]
    with pytest.raises(InputError, match="takes 4 frames, but this has 3"):
        read_input(tmp_path, (1, 3, 4, 2, 2))


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        (("N", 3, "H", "W"), (1, 3, 2, 5)),
        (("N", "", "", 3), (1, 2, 5, 3)),
        ((1, 1, 8, 8), (1, 1, 8, 8)),
    ],
)
def test_an_image_fixes_dynamic_sizes(save_image, declared, shape):
    assert resolve_input_shapes("net", {"x": declared}, {}, get_input_shapes(save_image()))[0] == {
        "x": shape
    }


@pytest.mark.parametrize(("image_count", "note"), [(20, "first 16 of the 20"), (1, "repeats")])
def test_unused_or_repeated_images_are_noted(image_count, note):
    _, notes = resolve_input_shapes(
        "net", {"x": (1, 3, 16, 8, 8)}, {}, {"": ImageExtent((image_count, 8, 8))}
    )
    assert note in notes[0]


def test_a_truncated_image(save_image):
    path = save_image(
        np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8), "a.jpg"
    )
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match=r"a\.jpg: the image cannot be read"):
        read_input(path)


def test_a_truncated_array_is_rejected_by_its_header(tmp_path):
    path = tmp_path / "short.npy"
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (1, 3, 30_000, 30_000)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="truncated, at 128 of 21,600,000,128 bytes"):
        get_input_shapes(path)
