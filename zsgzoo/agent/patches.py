"""Finding which patches of a batch of images are equal, layer after layer of convolutions.

Patches are compared by 64-bit hashes.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
# Small batches, such as one trajectory, tend to come again, and their layouts take little memory.
LARGEST_REMEMBERED, MOST_REMEMBERED = 2**19, 32


class Window(NamedTuple):
    """What a square convolution reads."""

    size: int
    stride: int
    padding: tuple[int, ...]
    """Left, right, top and bottom."""


@dataclass(frozen=True)
class Sums:
    """Which of `count` rows of one table add up to each row of another."""

    rows: Tensor
    count: int

    @cached_property
    def transposed(self) -> tuple[Tensor, Tensor]:
        """The sums that each row is part of, one row's after another's, and where each row's begin."""
        flat = self.rows.flatten()
        # NumPy sorts small integers by radix, ten times faster than torch.
        order = np.argsort(flat.numpy().astype(np.min_scalar_type(self.count)), kind="stable")
        uses = flat.bincount(minlength=self.count)
        return torch.from_numpy(order // self.rows.shape[1]), uses.cumsum(0) - uses


class Taps(NamedTuple):
    """A convolution of a table whose last row is padding. Rows meet the kernel's taps, and patches add those up."""

    meeting: Sums | None
    """The rows that meet the first tap, then as many for each other tap. With None, every row meets every tap."""
    products: Sums


class Layout(NamedTuple):
    pixels: Tensor
    """The distinct patches that the first window reads, with zeros for padding."""
    inside: Tensor
    """1 where those are no padding."""
    taps: list[Taps]
    """For each later window."""
    maps: Sums
    """The row of the last table at each position of each distinct image."""
    shape: torch.Size
    copies: Tensor
    """The number of each image among the distinct ones."""


def layout_of(images: Tensor, windows: tuple[Window, ...]) -> Layout:
    """For uint8 images [n, height, width, channels] that pass through convolutions with these windows."""
    if images.numel() > LARGEST_REMEMBERED:
        return _layout(images.contiguous(), windows)
    return _remembered(images.numpy().tobytes(), images.shape, windows)


@lru_cache(MOST_REMEMBERED)
def _remembered(content: bytes, shape: torch.Size, windows: tuple[Window, ...]) -> Layout:
    return _layout(torch.frombuffer(bytearray(content), dtype=torch.uint8).view(shape), windows)


def _layout(images: Tensor, windows: tuple[Window, ...]) -> Layout:
    words = _as_words(images.flatten(1), images[0].numel()).numpy()
    copies, (kept,) = _distinct(torch.from_numpy(np.einsum("ij,j->i", words, _multipliers(words.shape[1]))))
    pixels, inside, numbers = _first_patches(images.index_select(0, kept), windows[0])
    count, taps = len(pixels), []
    for size, stride, padding in windows[1:]:
        padded = pad(numbers, padding, value=count)
        numbers, places = _distinct(_hash_windows(padded, (size, size), (stride, stride)))
        rows = padded.unfold(1, size, stride).unfold(2, size, stride)[places].flatten(1)
        taps.append(_taps(rows, count + 1, stride))
        count = len(rows)
    return Layout(pixels, inside, taps, Sums(numbers.view(-1, 1), count), numbers.shape, copies)


def _taps(rows: Tensor, count: int, stride: int) -> Taps:
    """`rows` [patches, taps] holds which of the table's `count` rows lies under each tap."""
    taps = torch.arange(rows.shape[1])
    if stride == 1:
        return Taps(None, Sums(rows * len(taps) + taps, count * len(taps)))
    # With a stride, most rows meet few of the taps.
    pairs = (taps * count + rows).flatten()
    meets = torch.zeros(len(taps) * count, dtype=torch.bool).index_fill_(0, pairs, True)
    turns = meets.view(len(taps), count).cumsum(1)
    most = int(turns.max())
    products = (turns + (taps * most - 1)[:, None]).take(pairs)
    meeting = torch.full([len(taps) * most], count - 1).scatter_(0, products, rows.flatten())
    return Taps(Sums(meeting[:, None], count), Sums(products.view_as(rows), len(meeting)))


def _first_patches(images: Tensor, window: Window) -> tuple[Tensor, Tensor, Tensor]:
    (size, stride, padding), channels = window, images.shape[-1]
    # A last image marks what is no padding, so a patch that hangs over the edge equals none that does not.
    lines = pad(torch.cat([images, torch.ones_like(images[:1])]), (0, 0, *padding)).flatten(2)
    words = _as_words(lines, math.gcd(size * channels, stride * channels, lines.shape[-1]))
    across, step = (pixels * channels // words.element_size() for pixels in (size, stride))
    hashes = _hash_windows(words.long(), (size, across), (stride, step))
    numbers, (image, y, x) = _distinct(hashes[:-1].add_(hashes[-1], alpha=int(_multipliers(1)[0])))
    patches = words.unfold(1, size, stride).unfold(2, across, step)
    pixels, inside = (
        patches[i, y, x].reshape(-1).view(torch.uint8).view(-1, size, size, channels) for i in (image, -1)
    )
    return pixels, inside.float().permute(0, 3, 1, 2), numbers


def _as_words(data: Tensor, unit: int) -> Tensor:
    """Bytes as the widest integers that divide `unit` bytes and leave a hash 32 bits to spare."""
    return data.view(_WORDS[math.gcd(4, unit)])


@cache
def _multipliers(count: int) -> np.ndarray:
    return np.random.default_rng(count).integers(-(2**63), 2**63, count) | 1


def _hash_windows(numbers: Tensor, sizes: tuple[int, int], strides: tuple[int, int]) -> Tensor:
    """Of each window of int64 [n, height, width]."""
    multipliers = iter(_multipliers(sum(sizes)).tolist())
    for axis, size, stride in zip((1, 2), sizes, strides, strict=True):
        first, *others = numbers.unfold(axis, size, stride).unbind(-1)
        numbers = first * next(multipliers)
        for other in others:
            numbers.add_(other, alpha=next(multipliers))
    return numbers


def _distinct(keys: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The number of each key among the distinct ones, and the indices of one place where each of those occurs."""
    values, numbers = keys.unique(return_inverse=True)
    places = torch.empty_like(values).scatter_(0, numbers.flatten(), torch.arange(keys.numel()))
    return numbers, tuple(map(torch.from_numpy, np.unravel_index(places.numpy(), keys.shape)))
