"""What the control tasks of Packer et al. (2018) share: three versions of their hidden parameters."""

import math
from abc import ABC
from typing import Any, ClassVar, Literal

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

from zsgzoo.contexts import ContextSet, Factors, Uniform
from zsgzoo.envs.base import Environment
from zsgzoo.envs.tensor import TensorEnvironment
from zsgzoo.options import option

INK, ACCENT = (40, 44, 52), (214, 96, 40)
_PICTURE_HEIGHT = 256

Point = tuple[float, float]


def wrapped(angle: Tensor) -> Tensor:
    return (angle + math.pi) % (2 * math.pi) - math.pi


def sketch(corners: tuple[Point, Point], *bars: tuple[Point, Point, float, tuple[int, int, int]]) -> np.ndarray:
    """The scene between its lower left and upper right corners. A bar has two ends, a width and a colour."""
    (left, bottom), (right, top) = corners
    scale = _PICTURE_HEIGHT / (top - bottom)
    picture = Image.new("RGB", (round(scale * (right - left)), _PICTURE_HEIGHT), "white")
    for start, end, width, colour in bars:
        ends = [(scale * (x - left), scale * (top - y)) for x, y in (start, end)]
        ImageDraw.Draw(picture).line(ends, colour, max(round(scale * width), 1))
    return np.asarray(picture)


class Versioned(Environment, ABC):
    parameters: ClassVar[dict[str, tuple[float, Uniform, Uniform]]]
    """For each one: its default, its range in R, and the outer range that E is the rest of."""

    train: Literal["D", "R", "E"] = option("R", "The version to train on")

    def version(self, name: str) -> dict[str, Any]:
        values = {"D": lambda d, r, outer: d, "R": lambda d, r, outer: r, "E": lambda d, r, outer: outer - r}[name]
        return {key: values(*ranges) for key, ranges in self.parameters.items()}


class ControlTask(Versioned, TensorEnvironment, ABC):
    def splits(self, seed: int) -> dict[str, ContextSet]:
        versions = {"train": self.train, "validation": self.train, "test": "E", "test_D": "D", "test_R": "R"}
        return {split: Factors(**self.version(name)) for split, name in versions.items()}

    def default_context(self) -> ContextSet:
        return Factors(**self.version("D"))

    def shortest_limit(self) -> int:
        return 200

    def longest_episode(self) -> int:
        return self.shortest_limit()
