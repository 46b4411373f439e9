"""Augmentations that move pixels. They keep uint8 as uint8."""

import torch
from torch import Tensor

from zsgzoo import Augmentation, Rng, UsageError, option, shifted


def per_sequence(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1, 1)


class Shift(Augmentation):
    """Move the image by a few pixels, repeating its edges, as DrQ does."""

    name = "shift"
    pad: int | None = option(None, "The largest move in pixels; by default 4 in every 84", ge=0)
    _usual_share = 4 / 84

    def __call__(self, x: Tensor, rng: Rng) -> Tensor:
        return shifted(x, self.offsets(x, rng))

    def offsets(self, x: Tensor, rng: Rng) -> Tensor:
        pad = max(1, round(self._usual_share * min(x.shape[2:4]))) if self.pad is None else self.pad
        return rng.integers(2 * pad + 1, len(x), 2) - pad


class Crop(Shift):
    """Pad the image by repeating its edges and crop it back to size, as DrAC does: a large shift."""

    name = "crop"
    pad: int | None = option(None, "The padding in pixels; by default 12 in every 64", ge=0)
    _usual_share = 12 / 64


class Translate(Shift):
    """Move the image on a black canvas of its own size. RAD's canvas is larger, so that nothing is cut off."""

    name = "translate"

    def __call__(self, x: Tensor, rng: Rng) -> Tensor:
        offsets, (height, width) = self.offsets(x, rng), x.shape[2:4]
        rows = per_sequence(offsets[:, 0]) + torch.arange(height, device=x.device)[:, None, None]
        columns = per_sequence(offsets[:, 1]) + torch.arange(width, device=x.device)[:, None]
        return shifted(x, offsets) * ((rows >= 0) & (rows < height) & (columns >= 0) & (columns < width))


class Flip(Augmentation):
    """Mirror the image. Actions are not mirrored with it."""

    name = "flip"
    probability: float = option(0.5, "The chance that a sample is mirrored", ge=0, le=1)
    vertical: bool = option(False, "Turn it upside down, as DrAC's code does, rather than left to right")

    def __call__(self, x: Tensor, rng: Rng) -> Tensor:
        flipped = x.flip(2 if self.vertical else 3)
        return torch.where(per_sequence(rng.uniform(len(x)) < self.probability), flipped, x)


class Rotate(Augmentation):
    """Turn the image by 0 to 3 quarter turns. Actions are not turned with it."""

    name = "rotate"

    def check(self, shape: tuple[int, ...]) -> None:
        if shape[0] != shape[1]:
            raise UsageError(f"The augmentation rotate needs square images, and these are {shape[0]}x{shape[1]}.")

    def __call__(self, x: Tensor, rng: Rng) -> Tensor:
        turns = per_sequence(rng.integers(4, len(x)))
        x = torch.where(turns % 2 == 1, x.rot90(1, (2, 3)), x)
        return torch.where(turns >= 2, x.flip(2, 3), x)
