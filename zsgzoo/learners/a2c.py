"""Advantage actor-critic."""

from collections.abc import Sequence

from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.engine.optimiser import RMSProp
from zsgzoo.errors import UsageError
from zsgzoo.learners.base import Update
from zsgzoo.learners.on_policy import OnPolicy
from zsgzoo.options import option


class A2C(OnPolicy):
    """Synchronous advantage actor-critic: one step of RMSProp on each short rollout.

    Equation: -log π(a|s)·Â + value·½(V - R)² - entropy·H, with R the return up to the rollout's end and the
    value from there on, and Â = R - V.

    Source: Mnih et al. 2016, arXiv:1602.01783, as run by Packer et al. 2018, arXiv:1810.12282.

    Departures: a time limit is bootstrapped wherever the environment gives the final observation. RMSProp's
    average is corrected for its start at 0. In that code it starts at 1, which stalls the first thousand steps.

    Metrics: policy/entropy.
    """

    name = "a2c"
    rollout = 8
    lr = 3e-3
    gae_lambda = 1.0
    standardise = False
    rms_decay: float = option(0.99, "Decay of RMSProp's average of squared gradients", ge=0, lt=1)
    rms_eps: float = option(1e-5, "RMSProp's epsilon", gt=0)

    def own_update(self) -> Update:
        if self.standardise and self.envs * self.rollout < 2:
            raise UsageError("a2c.standardise needs at least 2 steps in a rollout: raise a2c.envs or a2c.rollout.")
        return Update("update", epochs=1, minibatches=1)

    def optimiser(self, parameters: Sequence[nn.Parameter]) -> RMSProp:
        return RMSProp(parameters, self.max_grad_norm, self.rms_eps, self.rms_decay)

    def policy_loss(self, log_prob: Tensor, batch: TensorDict) -> Tensor:
        return -log_prob * batch["advantage"]

    def value_loss(self, value: Tensor, batch: TensorDict) -> Tensor:
        return 0.5 * (value - batch["return"]).square()
