"""Counting episodes, for a budget that is stated in them."""

import torch
from torch import Tensor

from zsgzoo.state import Stateful


class EpisodeBudget(Stateful):
    """An episode is played once it ends, and kept unless a method gave its last step no weight."""

    def __init__(self) -> None:
        super().__init__()
        self.limit = 0
        """Of kept episodes; 0 for none."""
        self.played, self.kept = torch.tensor(0), torch.tensor(0)

    def spend(self, done: Tensor, weight: Tensor | None) -> None:
        self.played = self.played + done.sum()
        counts = True if weight is None else (weight > 0).reshape(*done.shape, -1).any(-1)
        self.kept = self.kept + (done & counts).sum()

    def share_spent(self) -> Tensor:
        return self.kept / self.limit
