"""Augmentations that put something over the image."""

from functools import cache
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from zsgzoo import Augmentation, Rng, UsageError, as_bytes, as_float, colour_planes, option

MOST_PICTURES = 1024


class Cutout(Augmentation):
    """Black out a box whose sides are 7 to 21 in every 64 pixels."""

    name = "cutout"
    position: Literal["tied", "uniform"] = option("tied", "Tied to the box's size, as in RAD and DrAC, or anywhere")

    def __call__(self, x: Tensor, rng: Rng) -> Tensor:
        return torch.where(self.box(x, rng), self.filling(x, rng), x)

    def box(self, x: Tensor, rng: Rng) -> Tensor:
        def within(pixels: int, margin: int) -> Tensor:
            size = 7 + rng.integers(15, len(x), 1)
            start = margin + size if self.position == "tied" else rng.integers(65 - size, len(x), 1)
            centres = (torch.arange(pixels, device=x.device) + 0.5) * (64 / pixels)
            return (centres >= start) & (centres < start + size)

        return within(x.shape[2], 12)[:, None, :, None, None] & within(x.shape[3], 24)[:, None, None, :, None]

    def filling(self, x: Tensor, rng: Rng) -> Tensor:
        return x.new_zeros(())


class CutoutColour(Cutout):
    """Fill such a box with one random colour."""

    name = "cutout_colour"

    def filling(self, x: Tensor, rng: Rng) -> Tensor:
        planes = colour_planes(x.shape[-1])
        colour = rng.integers(256, len(x), 1, 1, 1, planes).to(torch.uint8).repeat(1, 1, 1, 1, x.shape[-1] // planes)
        return as_float(colour) if x.is_floating_point() else colour


@cache
def pictures(folder: str | None, height: int, width: int, device: torch.device) -> Tensor:
    """uint8 [pictures, height, width, 3], from a folder or else generated."""
    if device.type != "cpu":  # a step may be the first to ask, and must do no more on the host than copy
        return pictures(folder, height, width, torch.device("cpu")).to(device)
    if folder is None:
        rng, sides = Rng(0, "overlay"), (2, 4, 8, 16)
        layers = [interpolate(rng.normal(256, 3, n, n) / n**0.5, (height, width), mode="bilinear") for n in sides]
        images = (2 * torch.stack(layers).sum(0)).sigmoid()
    else:
        files = sorted(p for p in Path(folder).expanduser().rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
        if not files:
            raise UsageError(f"The overlay's folder {folder} holds no JPEG or PNG file.")
        spaced = files[:: (len(files) - 1) // MOST_PICTURES + 1]
        images = torch.cat([interpolate(_read(path), (height, width), mode="area") for path in spaced])
    return as_bytes(images).movedim(1, -1).contiguous()


def _read(path: Path) -> Tensor:
    from kornia.io import ImageLoadType, load_image

    try:
        return load_image(path, ImageLoadType.RGB32)[None]
    except Exception as error:
        raise UsageError(f"Cannot read the overlay's picture {path}: {error}") from None


class Overlay(Augmentation):
    """Blend the image with a random picture. SVEA and SODA take theirs from Places365."""

    name = "overlay"
    folder: str | None = option(None, f"Pictures to use, {MOST_PICTURES} at most; by default generated clouds")
    opacity: float = option(0.5, "The picture's share in the result", ge=0, le=1)

    def check(self, shape: tuple[int, ...]) -> None:
        pictures(self.folder, *shape[:2], torch.device("cpu"))

    def __call__(self, x: Tensor, rng: Rng) -> Tensor:
        bank, planes = pictures(self.folder, *x.shape[2:4], x.device), colour_planes(x.shape[-1])
        chosen = as_float(bank[rng.integers(len(bank), len(x))][:, None, :, :, :planes])
        return torch.lerp(as_float(x), chosen.repeat(1, 1, 1, 1, x.shape[-1] // planes), self.opacity)
