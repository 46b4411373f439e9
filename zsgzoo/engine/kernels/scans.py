"""Discounted sums along an axis, and along the diagonals of a matrix."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from zsgzoo.engine.kernels.kernel import Kernel, stack_first

BLOCK = 128


class LinearScan(Kernel):
    name = "linear_scan"
    schema = "(Tensor values, Tensor decay, bool reverse) -> Tensor"

    def torch_form(self, values: Tensor, decay: Tensor, reverse: bool) -> Tensor:
        """Each round doubles the span summed, so T steps take log2(T) rounds of whole-tensor operations."""
        span = 1
        while span < values.shape[-1]:
            shift = (-span, span) if reverse else (span, -span)
            values = values + decay * pad(values, shift)
            decay = decay * pad(decay, shift)
            span *= 2
        return values

    def empty_result(self, values: Tensor, decay: Tensor, reverse: bool) -> Tensor:
        return values.new_empty(torch.broadcast_shapes(values.shape, decay.shape))

    def launch(self, result: Tensor, values: Tensor, decay: Tensor, reverse: bool) -> None:
        values, decay = (x.expand_as(result).contiguous() for x in (values, decay))
        self.program(result.shape[:-1].numel())(result, values, decay, result.shape[-1], reverse, BLOCK)

    def batched(self, size: int, axes: Sequence[int | None], values: Tensor, decay: Tensor, reverse: bool) -> Tensor:
        pair = stack_first(values, axes[0], size), stack_first(decay, axes[1], size)
        rank = max(x.ndim for x in pair)
        return self.operator(*(x.unflatten(0, (size, *[1] * (rank - x.ndim))) for x in pair), reverse)

    def examples(self, generator: torch.Generator) -> Iterator[tuple[Any, ...]]:
        for dtype, reverse in product(self.dtypes, (False, True)):
            values, ends = torch.rand(2, 3, BLOCK + 5, generator=generator, dtype=dtype)
            yield values - 0.5, 0.97 * (ends > 0.03).to(dtype), reverse


class DiagonalScan(Kernel):
    name = "diagonal_scan"
    schema = "(Tensor costs, float gamma) -> Tensor"

    def torch_form(self, costs: Tensor, gamma: float) -> Tensor:
        """Each round doubles the steps summed, until every path has reached the corner, where it stays."""
        (rows, columns), total, span = costs.shape[-2:], costs, 1
        down, right = torch.arange(rows, device=costs.device), torch.arange(columns, device=costs.device)
        while span < max(rows, columns):
            later = total[..., (down + span).clamp(max=rows - 1), :][..., (right + span).clamp(max=columns - 1)]
            total, span = total + gamma**span * later, 2 * span
        return total + gamma**span / (1 - gamma) * costs[..., -1:, -1:]

    def empty_result(self, costs: Tensor, gamma: float) -> Tensor:
        return costs.new_empty(costs.shape)

    def launch(self, result: Tensor, costs: Tensor, gamma: float) -> None:
        rows, columns = costs.shape[-2:]
        blocks = math.ceil((rows + columns - 1) / BLOCK)
        self.program(costs.shape[:-2].numel(), blocks)(result, costs, rows, columns, gamma, BLOCK)

    def batched(self, size: int, axes: Sequence[int | None], costs: Tensor, gamma: float) -> Tensor:
        return self.operator(stack_first(costs, axes[0], size), gamma)

    def examples(self, generator: torch.Generator) -> Iterator[tuple[Any, ...]]:
        yield torch.rand(3, 7, 5, generator=generator), 0.9
        yield torch.rand(1, 5, BLOCK - 1, generator=generator, dtype=torch.float64), 0.9


LINEAR_SCAN, DIAGONAL_SCAN = LinearScan(), DiagonalScan()
