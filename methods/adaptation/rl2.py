"""RL², fast reinforcement learning by a recurrent network."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from zsgzoo import Call, Chain, Layer, Slot, option

from .recurrent import Recurrent


class PreviousStep(Layer):
    """Appends the last action, reward and episode end, which are zeros at the start of a trial."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def carry(self) -> dict[str, int]:
        return {"previous_step": self.size}

    def forward(self, latent: Tensor, call: Call) -> Tensor:
        return torch.cat([latent, call.carry["previous_step"]], -1)


class RL2(Recurrent):
    """Let a memory see the last action and reward, and keep it over a trial of episodes on one context.

    Returns are summed over the trial, so the agent learns to explore in early episodes for the sake of later
    ones. Only a trial's first episode is reported as zero-shot, and the policy needs rewards at test time.
    Gradients reach back ppo.sequence or a2c.sequence steps, which should cover a trial.

    Equation: h_t = cell([φ(s_t), a_(t-1), r_(t-1), done_(t-1)], h_(t-1)), with h = 0 at a trial's start.

    Source: Duan et al. 2016, arXiv:1611.02779, as in the code of Packer et al. 2018, arXiv:1810.12282.

    Departures: the extra inputs join after the latent rather than before it, and the cell is recurrent's. The
    reward is raw in training and evaluation alike, and a trial's last step keeps its reward and action;
    that code slips on both. It has no KL penalty, which that code never applies.

    Metrics: none of its own; results list later episodes under `adapted`.
    """

    name = "rl2"
    needs = {"sequences", "trials"}
    reads_rewards = True
    episodes: int = option(2, "Episodes in a trial", ge=1, le=1000)

    def episodes_per_trial(self) -> int:
        return self.episodes

    def layer(self, slot: Slot, module: nn.Module) -> nn.Module:
        if slot.name != "memory":
            return module
        previous = PreviousStep(self.setup.spec.action.width + 2)
        return Chain(module, previous, self.memory(slot, slot.shape[0] + previous.size))

    def remember(self, step: Mapping[str, Tensor]) -> dict[str, Tensor]:
        outcome = torch.stack([step["reward"], step["done"].float()], -1)
        return {"previous_step": torch.cat([self.setup.spec.action.encode(step["action"]), outcome], -1)}
