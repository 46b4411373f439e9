"""Moving backgrounds, generated or from a user's pictures and videos."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from zsgzoo.errors import UsageError

PICTURES, VIDEOS = {".jpg", ".jpeg", ".png", ".bmp", ".webp"}, {".mp4", ".avi", ".mov", ".mkv", ".webm", ".gif"}
POOL, POOLS = 1000, 3
"""Backgrounds are numbered in pools of this size: for training, validation and test."""
MOST_VIDEO_FRAMES = 300

Background = Callable[[int], np.ndarray]
"""From a time in frames to a uint8 picture [size, size, 3]."""


def files_in(folder: str) -> list[str]:
    """The first 3,000 by name, all of which can be read."""
    root = Path(folder).expanduser()
    found = (path for path in root.rglob("*") if path.suffix.lower() in PICTURES | VIDEOS and path.is_file())
    files = sorted(str(path) for path in found if not any(part[0] == "." for part in path.relative_to(root).parts))
    if len(files) < POOLS:
        raise UsageError(
            f"{folder} holds {len(files)} pictures or videos, but training, validation and test each need their own: "
            f"give at least {POOLS}, of the kinds {' '.join(sorted(PICTURES | VIDEOS))}."
        )
    for file in files[: POOL * POOLS]:  # now, rather than when the test comes to it
        _read(file, 2, most=1)
    return files[: POOL * POOLS]


def file_of(number: int, files: list[str]) -> str:
    """Files are dealt to the pools in turn, so that no two pools share one."""
    pool = files[number // POOL % POOLS :: POOLS]
    return pool[number % POOL % len(pool)]


def background(number: int, size: int, files: list[str]) -> Background:
    if not files:
        return _waves(number, size)
    frames = _read(file_of(number, files), size)
    if len(frames) > 1:
        return lambda time: frames[_back_and_forth(time, len(frames) - 1)]
    margin = frames.shape[1] - size

    def drifting(time: int) -> np.ndarray:
        top, left = _back_and_forth(time // 3, margin), _back_and_forth(time // 2, margin)
        return frames[0, top : top + size, left : left + size]

    return drifting


def _back_and_forth(time: int, last: int) -> int:
    return last - abs(time % (2 * last) - last)


def _waves(number: int, size: int) -> Background:
    rng, axis = np.random.default_rng(number), np.linspace(-1, 1, size, dtype=np.float32)
    colours, (across, down), pace = rng.normal(size=(6, 3)), rng.normal(0, 5, (2, 6)), rng.normal(0, 0.2, 6)
    phase = across * axis[:, None] + down * axis[:, None, None]
    return lambda time: (127.5 * (1 + np.tanh(0.6 * np.sin(phase + pace * time) @ colours))).astype(np.uint8)


def _read(file: str, size: int, most: int = MOST_VIDEO_FRAMES) -> np.ndarray:
    """A video's first frames, or a picture that is larger than `size`, so that it can drift."""
    try:
        if Path(file).suffix.lower() in PICTURES:
            with Image.open(file) as picture:
                picture.draft("RGB", (2 * size, 2 * size))
                return np.asarray(ImageOps.fit(ImageOps.exif_transpose(picture).convert("RGB"), (3 * size // 2,) * 2))[
                    None
                ]
        from imageio.v3 import imiter

        frames = [Image.fromarray(frame).convert("RGB") for frame in islice(imiter(file), most)]
        return np.stack(
            [np.asarray(ImageOps.fit(frame, (size, size))) for frame in (frames * 2 if len(frames) == 1 else frames)]
        )
    except Exception as error:
        raise UsageError(f"Cannot read the background {file} ({str(error).splitlines()[0]}): remove it.") from None
