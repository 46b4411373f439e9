"""L2 regularisation."""

from collections.abc import Iterable

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import Agent, Method, Terms, option


def weights_of(agent: Agent, biases: bool = False) -> list[Tensor]:
    """The weights that the current update trains. Biases, scales and the like are left out by default."""
    return [parameter for parameter in agent.parameters_of() if biases or parameter.ndim > 1]


def half_squared_norm(weights: Iterable[Tensor]) -> Tensor:
    return 0.5 * torch.stack([(weight * weight).sum() for weight in weights]).sum()


class L2(Method):
    """Penalise large weights.

    Equation: weight·½Σw², by default without biases. It is part of the loss, and so is clipped with it; this is
    not AdamW.

    Source: Cobbe et al. 2019, arXiv:1812.02341, and its code.

    Departures: none.

    Metrics: loss/l2.
    """

    name = "l2"
    parts = {"policy", "value"}
    weight: float = option(1e-4, "Weight of the penalty", ge=0)
    biases: bool = option(False, "Penalise biases and scales as well")

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        return {self.name: self.weight * half_squared_norm(weights_of(agent, self.biases))}
