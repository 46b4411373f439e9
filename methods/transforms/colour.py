"""Augmentations that change colours. Stacked RGB frames all get the same change."""

import math

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from zsgzoo import Augmentation, Rng, UsageError, as_float, colour_planes, option

from .geometric import per_sequence


def as_frames(images: Tensor) -> Tensor:
    """Sequences [n, time, height, width, channels] as floats [n, frames, planes, height, width]: kornia's layout."""
    return as_float(images).movedim(-1, 2).reshape(len(images), -1, colour_planes(images.shape[-1]), *images.shape[2:4])


def as_sequences(frames: Tensor, like: Tensor) -> Tensor:
    return frames.reshape(*like.shape[:2], -1, *like.shape[2:4]).movedim(2, -1).contiguous()


def convolve_each(frames: Tensor, kernels: Tensor, edges: str = "constant") -> Tensor:
    """Convolve each sequence's frames with its own kernel [n, planes, planes, k, k]."""
    grouped = frames.transpose(0, 1).flatten(1, 2)
    margin = kernels.shape[-1] // 2
    if edges != "constant":
        grouped, margin = pad(grouped, [margin] * 4, edges), 0
    mixed = conv2d(grouped, kernels.flatten(0, 1), padding=margin, groups=len(frames))
    return mixed.unflatten(1, (len(frames), -1)).transpose(0, 1)


def adjust_hsv(frames: Tensor, turn: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    """Add `turn`, in whole turns, to the hue, and scale saturation and value.

    These are the pixels of kornia's rgb_to_hsv and hsv_to_rgb, about three times as fast.
    """
    red, green, blue = frames.split(1, 2)
    high, low = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    spread = (high - low).clamp(min=1e-8)
    rest = torch.where(green == high, (blue - red) / spread + 2, (red - green) / spread + 4)
    sixths = torch.where(red == high, (green - blue) / spread, rest) + 6 * turn
    place = sixths + frames.new_tensor([5.0, 3.0, 1.0]).view(3, 1, 1)
    distance = (place - 6 * (place / 6).floor_() - 2).abs_()
    depth = ((high - low) / high.clamp(min=1e-8) * saturation).clamp_(max=1)
    return (high * value).clamp_(max=1) * (1 - depth * (2 - distance).clamp_(0, 1))


class NeedsRGB(Augmentation):
    def check(self, shape: tuple[int, ...]) -> None:
        if colour_planes(shape[-1]) != 3:
            raise UsageError(f"The augmentation {self.name} needs RGB frames, and these have {shape[-1]} channels.")


class Greyscale(NeedsRGB):
    """Replace each colour by its brightness."""

    name = "greyscale"
    probability: float = option(1.0, "The chance that a sample turns grey; RAD's is 0.5", ge=0, le=1)

    def __call__(self, x: Tensor, rng: Rng) -> Tensor:
        from kornia.color import rgb_to_grayscale

        frames, chosen = as_frames(x), per_sequence(rng.uniform(len(x)) < self.probability)
        return as_sequences(torch.where(chosen, rgb_to_grayscale(frames), frames), x)


class ColourJitter(NeedsRGB):
    """Change contrast, brightness, saturation and hue. One coin for the batch puts the contrast first or last."""

    name = "colour_jitter"
    contrast: float = option(0.4, "Contrast is scaled by a factor within this distance of 1", ge=0, le=1)
    brightness: float = option(0.4, "The same for HSV's value", ge=0, le=1)
    saturation: float = option(0.4, "The same for saturation", ge=0, le=1)
    hue: float = option(0.5 * 255 / 360, "The largest change of hue, in whole turns", ge=0, le=0.5)

    def __call__(self, x: Tensor, rng: Rng) -> Tensor:
        sizes = self.contrast, self.hue, self.saturation, self.brightness
        contrast, turn, saturation, value = (per_sequence(rng.uniform(len(x), low=-s, high=s)) for s in sizes)
        comes_first = rng.uniform(1) < 0.5

        def stretch(frames: Tensor, change: Tensor) -> Tensor:
            return torch.addcmul(-change * frames.mean((3, 4), keepdim=True), frames, 1 + change).clamp_(0, 1)

        frames = stretch(as_frames(x).contiguous(), contrast * comes_first)
        frames = adjust_hsv(frames, turn, 1 + saturation, 1 + value)
        return as_sequences(stretch(frames, contrast * ~comes_first), x)


class RandomConv(Augmentation):
    """Pass the image through a random 3x3 convolution, which changes colours and textures but not shapes."""

    name = "random_conv"
    mix: float = option(1.0, "The share of the convolved image in the result", ge=0, le=1)

    def __call__(self, x: Tensor, rng: Rng) -> Tensor:
        frames, planes = as_frames(x), colour_planes(x.shape[-1])
        xavier_std = math.sqrt(1 / (9 * planes))
        mixed = convolve_each(frames, xavier_std * rng.normal(len(x), planes, planes, 3, 3))
        return as_sequences(mixed if self.mix == 1 else torch.lerp(frames, mixed, self.mix), x)


class SigmoidConv(Augmentation):
    """A standard normal 3x3 convolution and then a sigmoid: the strong augmentation of SVEA and SODA."""

    name = "sigmoid_conv"

    def __call__(self, x: Tensor, rng: Rng) -> Tensor:
        planes = colour_planes(x.shape[-1])
        mixed = convolve_each(as_frames(x), rng.normal(len(x), planes, planes, 3, 3), "replicate")
        return as_sequences(mixed.sigmoid(), x)


class Intensity(Augmentation):
    """Scale all pixels by a factor near 1, as DrQ does on Atari."""

    name = "intensity"
    std: float = option(0.05, "The factor's standard deviation; it stays within two of them", ge=0, le=0.5)

    def __call__(self, x: Tensor, rng: Rng) -> Tensor:
        return (as_float(x) * per_sequence(1 + self.std * rng.normal(len(x)).clamp(-2, 2))).clamp_(max=1)
