"""A directory of labelled photos, and its split into training and test sets."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dspsim.apps.traffic.scene import Scene
from dspsim.errors import InputError
from dspsim.frontend.image_file import open_image

TEST_FRAME_STEP = 5
"""Every fifth frame of each camera is kept for testing."""


@dataclass(frozen=True, eq=False)
class Photo(Scene):
    path: Path
    camera: str
    frame: int


@dataclass(frozen=True)
class Split:
    training: tuple[Photo, ...]
    new_frames: tuple[Photo, ...]
    new_cameras: tuple[Photo, ...]


def read_photos(directory: Path) -> list[Photo]:
    """Read ``images/camCAMERA_frameFRAME_COPY.jpg`` and the files in ``labels`` that match."""
    paths = sorted(directory.glob("images/*.jpg"))
    if not paths:
        raise InputError(
            f"{directory}: no images/*.jpg; name a directory that holds images/ and labels/"
        )
    return [_read_photo(path, directory / "labels" / f"{path.stem}.txt") for path in paths]


def split_photos(photos: Sequence[Photo], test_cameras: Collection[str]) -> Split:
    """Hold out ``test_cameras`` and some frames of the others, each with all its copies."""
    known = [photo for photo in photos if photo.camera not in test_cameras]
    test_frames = set()
    for camera in {photo.camera for photo in known}:
        frames = sorted({photo.frame for photo in known if photo.camera == camera})
        test_frames |= {
            (camera, frame) for frame in frames[TEST_FRAME_STEP // 2 :: TEST_FRAME_STEP]
        }
    return Split(
        training=tuple(photo for photo in known if (photo.camera, photo.frame) not in test_frames),
        new_frames=tuple(photo for photo in known if (photo.camera, photo.frame) in test_frames),
        new_cameras=tuple(photo for photo in photos if photo.camera in test_cameras),
    )


def group_by_camera(photos: Sequence[Photo]) -> dict[str, list[Photo]]:
    cameras = sorted({photo.camera for photo in photos})
    return {name: [photo for photo in photos if photo.camera == name] for name in cameras}


def _read_photo(path: Path, labels: Path) -> Photo:
    name = re.fullmatch(r"cam(.+)_frame(\d+)_\d+", path.stem)
    if not name:
        raise InputError(f"{path}: no camera and frame; name it like cam3_frame12_1.jpg")
    image = open_image(path)
    try:
        lines = labels.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"{labels}: cannot be read ({error}); give each photo its labels"
        ) from None
    boxes = [_parse_box(line, f"{labels}:{n}") for n, line in enumerate(lines, 1) if line.strip()]
    return Photo(image, np.array(boxes, np.float32).reshape(-1, 4), path, name[1], int(name[2]))


def _parse_box(line: str, location: str) -> list[float]:
    try:
        box = [float(field) for field in line.split()[1:]]
    except ValueError:
        box = []
    if len(box) != 4 or not all(0 <= value <= 1 for value in box) or 0 in box[2:]:
        raise InputError(
            f"{location}: not a box; write the class, then centre x, centre y, width and height "
            "as fractions of the image"
        )
    return box
