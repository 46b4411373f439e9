"""Count-based exploration."""

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import Agent, Method, option

from ..coarse import coarse, coarse_size


def earlier_visits(cells: Tensor) -> Tensor:
    """For each entry, how many equal ones come before it."""
    ordered, order = cells.sort(stable=True)
    ranks = torch.arange(len(cells), device=cells.device) - torch.searchsorted(ordered, ordered)
    return ranks[order.argsort()]


class CountBonus(Method):
    """Reward the agent for reaching what it has seldom seen.

    Observations are rounded to a grid, images after shrinking, and counted over the whole run. Where every level
    looks new the bonus is constant, and explores nothing.

    Equation: r + weight / √(N(s′) + 0.01), with N the earlier visits to the cell of s′.

    Source: Bellemare et al. 2016, arXiv:1606.01868. It is from memory and unverified.

    Departures: counts come from a hash table of cells, rather than from a density model. With replay, a step
    keeps the bonus that it got when it was played. Without replay it sees the frames that rad has augmented.

    Metrics: count_bonus/bonus.
    """

    name = "count_bonus"
    needs = {"next_observations"}
    weight: float = option(0.05, "Size of the bonus, β", ge=0)
    cell: float = option(0.125, "A cell's side, in the observation's units; pixels run from 0 to 1", gt=0)
    side: int = option(8, "Images are shrunk to this many pixels a side", ge=1)
    table: int = option(2**18, "Counts that it keeps; cells beyond that share them", ge=1, le=2**28)

    def build(self, agent: Agent) -> None:
        self.counts = torch.zeros(self.table)
        self.multipliers = self.rng.integers(2**24, coarse_size(agent.spec, self.side))

    def cells(self, seen: Tensor) -> Tensor:
        return ((seen / self.cell).floor().long() % 2**20 * self.multipliers).sum(-1) % self.table

    def reward(self, agent: Agent, rollout: TensorDict) -> Tensor:
        steps = rollout.select("next_obs", "has_next").transpose(0, 1).reshape(-1)  # in the order of time
        cells, is_real = self.cells(coarse(agent.spec, steps["next_obs"], self.side)), steps["has_next"]
        visits = self.counts[cells] + earlier_visits(cells.where(is_real, -1))
        self.counts = self.counts.index_add(0, cells, is_real.float())
        bonus = self.weight * is_real * (visits + 0.01).rsqrt()
        self.log("bonus", bonus)
        return rollout["reward"] + bonus.view(rollout.shape[::-1]).T
