"""Reading stored frames: picking sequences, moving them and turning bytes into floats, in one pass."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from zsgzoo.engine.kernels.kernel import Kernel, stack_first
from zsgzoo.errors import UsageError

BLOCK = 1024


def shifted(images: Tensor, offsets: Tensor) -> Tensor:
    """Each sequence [n, time, height, width, channels] read from `offsets` [n, 2] on, repeating its edges."""
    if offsets.shape != (len(images), 2) or offsets.is_floating_point():
        raise UsageError(f"shifted needs integer offsets of shape [{len(images)}, 2], one pair for each sequence.")
    return READ_FRAMES(images, None, offsets, False)


def _shift(images: Tensor, offsets: Tensor) -> Tensor:
    (height, width, channels), count, device = images.shape[2:], len(offsets), images.device
    time = images.shape[:2].numel() // count
    rows = (offsets[:, :1] + torch.arange(height, device=device)).clamp(0, height - 1)
    columns = (offsets[:, 1:] + torch.arange(width, device=device)).clamp(0, width - 1)
    frames = torch.arange(count * time, device=device).view(count, time, 1)
    # Whole rows are copied first, as that is much faster than picking each pixel.
    lines = images.reshape(-1, width * channels).index_select(0, (frames * height + rows[:, None]).flatten())
    within = (columns[..., None] * channels + torch.arange(channels, device=device)).view(count, 1, -1)
    return lines.view(count, time * height, -1).gather(2, within.expand(-1, time * height, -1)).view_as(images)


class ReadFrames(Kernel):
    """The sequences [n, time, height, width, channels] at `index`, moved by `offsets`, and over 255 if `scale`.

    The frames that are read fall into equal runs, one for each pair of offsets.
    """

    name = "read_frames"
    schema = "(Tensor images, Tensor? index, Tensor? offsets, bool scale) -> Tensor"
    dtypes = (torch.uint8, torch.float32)

    def torch_form(self, images: Tensor, index: Tensor | None, offsets: Tensor | None, scale: bool) -> Tensor:
        images = images if index is None else images[index]
        images = images if offsets is None else _shift(images, offsets)
        return images.float() / 255 if scale else images

    def empty_result(self, images: Tensor, index: Tensor | None, offsets: Tensor | None, scale: bool) -> Tensor:
        count = (images if index is None else index).shape[0]
        return images.new_empty(count, *images.shape[1:], dtype=torch.float32 if scale else images.dtype)

    def launch(self, result: Tensor, images: Tensor, index: Tensor | None, offsets: Tensor | None, scale: bool) -> None:
        frames, blocks = result.shape[:2].numel(), math.ceil(result.shape[2:].numel() / BLOCK)
        counts = *images.shape[:2], frames if offsets is None else frames // len(offsets)
        self.program(frames, blocks)(result, images, index, offsets, *counts, *images.shape[2:], scale, BLOCK)

    def batched(
        self,
        size: int,
        axes: Sequence[int | None],
        images: Tensor,
        index: Tensor | None,
        offsets: Tensor | None,
        scale: bool,
    ) -> Tensor:
        """The stack's sequences are laid end to end. A store that the stack shares is indexed, not copied."""
        is_shared = axes[0] is None and index is not None
        if not is_shared:
            images = stack_first(images, axes[0], size).flatten(0, 1)
        if index is not None:
            index = stack_first(index, axes[1], size)
            if not is_shared:
                each = images.shape[0] // size
                index = index % each + each * torch.arange(size, device=index.device)[:, None]
            index = index.flatten()
        if offsets is not None:
            offsets = stack_first(offsets, axes[2], size).flatten(0, 1)
        return self.operator(images, index, offsets, scale).unflatten(0, (size, -1))

    def examples(self, generator: torch.Generator) -> Iterator[tuple[Any, ...]]:
        images = torch.randint(256, (3, 2, 17, 21, 3), generator=generator, dtype=torch.uint8)
        index, offsets = torch.tensor([2, -3, 1]), torch.tensor([[-3, 2], [5, -30], [20, 0]])
        yield images, index, offsets, True
        yield images, index, None, True
        yield images, None, offsets, False
        yield images / 255, index, offsets, False


READ_FRAMES = ReadFrames()
