"""Checking a faster form of a computation against the plain one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Flat = Callable[..., Sequence[Tensor]]
# With 8 bits of precision, reordering a deep network's sums moves its gradient by a few per cent.
NARROW_ERROR = 0.1


def agree(first: Sequence[Tensor], second: Sequence[Tensor], is_narrow: bool = False) -> bool:
    """Whether results match within rounding, which may tip the odd threshold, such as a pixel's value."""

    def matches(a: Tensor, b: Tensor) -> bool:
        if (~torch.isclose(a, b, 1e-3, 1e-4, equal_nan=True)).sum() <= a.numel() // 100:
            return True
        return is_narrow and bool((a.double() - b.double()).norm() <= NARROW_ERROR * b.double().norm())

    return all(a.shape == b.shape and matches(a, b) for a, b in zip(first, second, strict=True))


@torch.no_grad()
def effects(function: Flat, inputs: Sequence[Tensor], written: Sequence[int]) -> list[Tensor]:
    """What `function` returns, and what it would make of the inputs that it changes in place."""
    copies = [x.clone() if index in written else x for index, x in enumerate(inputs)]
    return [*function(*copies), *(copies[index] for index in written)]
