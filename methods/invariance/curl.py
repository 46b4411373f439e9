"""Contrastive unsupervised representations."""

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo import Agent, Augment, AugmentationChoice, Target, Terms, dense, option

from ..augmentation.weak import WeaklyAugmented
from ..own_step import OwnStep
from ..slow_copy import SlowCopy


def info_nce(queries: Tensor, keys: Tensor, bilinear: Tensor) -> Tensor:
    """For each query, the cross-entropy of finding its own key under the logits qᵢᵀ·W·sg kⱼ."""
    return -(queries @ bilinear @ keys.detach().T).log_softmax(1).diagonal()


class CURL(OwnStep, SlowCopy, WeaklyAugmented):
    """Teach the encoder to recognise two augmented views of one observation among those of others.

    Equation: weight·cross-entropy of the logits qᵢᵀ·W·kⱼ with label i, where q encodes one view, and k the
    other, through a moving average of the encoder.

    Source: Srinivas et al. 2020, arXiv:2004.04136, and its code.

    Departures: it contrasts a projection of the policy's latent, on a random part of the minibatch, and keeps a
    moving average of its own rather than the critic's. Views are shifts rather than crops of a larger frame. The
    ports to on-policy learners and imitation are ours: there the learner sees clean observations, unless you add rad.

    Metrics: loss/curl.
    """

    name = "curl"
    defaults_under = {learner: {"lr": 1e-3, "weight": 1} for learner in ("sac", "dqn")}
    weight: float = option(0.01, "Weight of the term", ge=0)
    augmentation: AugmentationChoice = option("auto", "Names joined by +; auto is shift, or amplitude for vectors")
    size: int = option(50, "Width of queries and keys", ge=2)
    samples: int = option(128, "The most samples of a minibatch that are contrasted", ge=2)

    def build(self, agent: Agent) -> None:
        super().build(agent)
        self.augment = Augment(self.augmentation, agent.spec, auto=("shift", "amplitude"))
        self.projection = nn.Sequential(dense(agent.policy.latent_size, self.size, gain=1.0), nn.LayerNorm(self.size))
        self.bilinear = nn.Parameter(torch.rand(self.size, self.size))
        self.target = Target(agent.policy.encoders, agent.policy.latent, self.projection)

    def auxiliary_loss(self, agent: Agent, batch: TensorDict) -> Terms:
        obs = batch.get("played_obs", batch["obs"])[self.rng.permutation(1, len(batch))[0, : self.samples]]

        def encode_a_view() -> Tensor:
            return self.projection(agent.embed(self.augment(obs, self.rng))["latent"])

        with self.target.in_use():
            keys = encode_a_view()
        return {self.name: self.weight * info_nce(encode_a_view(), keys, self.bilinear).mean()}
