"""Model-irrelevance state abstractions."""

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import Agent, Categorical, Terms, Weights, dense, option

from ..coarse import coarse, coarse_size
from ..own_step import OwnStep
from .domains import KnowsDomains


def own_part(outputs: Tensor, model: Tensor, models: int) -> Tensor:
    """Of the `outputs` of several models side by side, each sample's own model's."""
    return outputs.unflatten(1, (models, -1))[torch.arange(len(model), device=model.device), model]


class MISA(OwnStep, KnowsDomains):
    """Predict the next observation from the latent and from a private code of each domain, which takes what differs.

    Equation: weight·(‖D(T(z, a), T_d(E_d(o), a)) - o′‖² + sparsity·‖w‖₁ - entropy·H(C(z))), where z is the latent,
    w the weights of its tower, and E_d and T_d are private to domain d. C learns the domain from sg z.

    Source: Zhang et al. 2020, arXiv:2003.06016, and its RL code, which ships with entropy=0.

    Departures: private models are linear, and they and the decoder work on shrunk images. Domains beyond `models`
    share private models. A minibatch mixes the domains. The paper's learner is SAC, and the other ports are ours.

    Metrics: misa/accuracy, loss/misa/prediction, /sparsity, /entropy and /classifier.
    """

    name = "misa"
    needs = {"context_choice", "next_observations"}
    defaults_under = {learner: {"lr": 1e-3} for learner in ("sac", "dqn")}
    weight: float = option(1.0, "Weight of all its terms", ge=0)
    sparsity: float = option(1e-6, "Weight of the L1 penalty among them", ge=0)
    entropy: float = option(0.01, "Weight of leaving the classifier unsure", ge=0)
    size: int = option(16, "Width of a private code", ge=1)
    models: int = option(16, "The most private models", ge=1, le=1024)
    side: int = option(16, "Images are shrunk to this many pixels a side", ge=1)

    def build(self, agent: Agent) -> None:
        super().build(agent)
        latent, action, seen = agent.policy.latent_size, agent.spec.action.width, coarse_size(agent.spec, self.side)
        self._models = min(self.models, len(self.values))
        self.dynamics, self.decoder = self.mlp(latent + action, latent), self.mlp(latent + self.size, seen)
        self.private_encoders = dense(seen, self._models * self.size, gain=1.0)
        self.private_dynamics = dense(self.size + action, self._models * self.size, gain=1.0)
        self._classifier = Weights(self.classifier)

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        latent, action = agent.embed_played(batch, out)["latent"], agent.spec.action.encode(batch["action"])
        seen, following = (
            coarse(agent.spec, x, self.side) for x in (batch.get("played_obs", batch["obs"]), batch["next_obs"])
        )
        domains = self.domains(batch)
        code = own_part(self.private_encoders(seen), domains % self._models, self._models).tanh()
        code = own_part(self.private_dynamics(torch.cat([code, action], -1)), domains % self._models, self._models)
        predicted = self.decoder(torch.cat([self.dynamics(torch.cat([latent, action], -1)), code], -1))
        with self._classifier.frozen():
            doubt = Categorical(self.classifier(latent)).entropy()
        terms = {
            "prediction": (predicted - following).square().mean(-1) * batch["has_next"],
            "sparsity": self.sparsity * sum(w.abs().sum() for w in agent.policy.parameters() if w.ndim > 1),
            "entropy": -self.entropy * doubt,
            "classifier": self.classification_error(latent.detach(), domains),
        }
        return {name: self.weight * term for name, term in terms.items()}
