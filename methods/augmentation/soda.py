"""Soft data augmentation."""

from tensordict import TensorDict
from torch import Tensor, nn
from torch.nn.functional import normalize

from zsgzoo import Agent, Augment, AugmentationChoice, Target, Terms, dense, option

from ..own_step import OwnStep
from ..slow_copy import SlowCopy
from .weak import WeaklyAugmented


def cosine_error(predicted: Tensor, target: Tensor) -> Tensor:
    """The mean squared difference of the two as unit vectors, (2 - 2·cos) / size, for each sample."""
    return (normalize(predicted, dim=-1) - normalize(target.detach(), dim=-1)).square().mean(-1)


def _mlp(inputs: int, size: int) -> nn.Sequential:
    norm = nn.BatchNorm1d(size, track_running_stats=False)
    return nn.Sequential(dense(inputs, size), norm, nn.ReLU(), dense(size, size, gain=1.0))


class SODA(OwnStep, SlowCopy, WeaklyAugmented):
    """Teach the encoder to predict a clean view's features from a strongly augmented one, which RL never sees.

    Equation: weight·mean((û - v̂)²), with u = h(g(f(strong(o₁)))) and v = g⁻(f⁻(o₂)) as unit vectors. f is the
    encoder, or the latent if that has no layer; ⁻ marks a moving average; o₁ and o₂ are shifts of one observation.

    Source: Hansen and Wang 2021, arXiv:2011.13389, and its code.

    Departures: it learns from the learner's samples rather than from a batch of its own. Views are shifts rather
    than crops of a larger frame, and overlays are generated unless you name a folder. The paper's learner is SAC,
    and the other ports are ours.

    Metrics: loss/soda.
    """

    name = "soda"
    defaults_under = {learner: {"every": 2} for learner in ("sac", "dqn")}
    lr = 3e-4
    weight: float = option(1.0, "Weight of the term", ge=0)
    strong: AugmentationChoice = option("auto", "The paper has overlay or sigmoid_conv; auto is overlay, or noise")
    size: int = option(100, "Width of g and h", ge=2)
    rate = 0.005
    samples: int = option(256, "The most samples of a minibatch that it learns from", ge=2)

    def build(self, agent: Agent) -> None:
        super().build(agent)
        self.strongly = Augment(self.strong, agent.spec, auto=("overlay", "noise"))
        self._level, size, layers = agent.policy.encoded
        self.projection = _mlp(size, self.size)
        self.predictor = _mlp(self.size, self.size)
        self.target = Target(layers, self.projection)

    def auxiliary_loss(self, agent: Agent, batch: TensorDict) -> Terms:
        obs = batch.get("played_obs", batch["obs"])[self.rng.permutation(1, len(batch))[0, : self.samples]]
        with self.target.in_use():
            clean = self.projection(agent.embed(self.weakly(obs, self.rng))[self._level])
        changed = agent.embed(self.strongly(self.weakly(obs, self.rng), self.rng))[self._level]
        return {self.name: self.weight * cosine_error(self.predictor(self.projection(changed)), clean).mean()}
