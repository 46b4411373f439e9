"""Domain-adversarial reinforcement learning."""

from tensordict import TensorDict
from torch import Tensor

from zsgzoo import Agent, Terms, option

from .domains import KnowsDomains


def reversed_gradient(x: Tensor, scale: float) -> Tensor:
    """`x`, whose gradient is multiplied by -scale on its way back."""
    return x.detach() - scale * (x - x.detach())


class DARL(KnowsDomains):
    """Have a classifier tell the training domain from the latent, and the encoder make that as hard as it can.

    It does harm where the domain decides the best action.

    Equation: the classifier minimises the cross-entropy of the domain, and the tower gets -weight times its gradient.

    Source: Li et al. 2021, arXiv:2102.07097. It is from memory and unverified.

    Departures: the default weight is ours, and constant. The paper's learner is SAC, and the other ports are ours.

    Metrics: darl/accuracy, loss/darl.
    """

    name = "darl"
    weight: float = option(0.1, "Scale of the reversed gradient", ge=0)

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        latent = reversed_gradient(agent.embed_played(batch, out)["latent"], self.weight)
        return {self.name: self.classification_error(latent, self.domains(batch))}
