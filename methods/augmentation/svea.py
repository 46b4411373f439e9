"""Stabilised value estimation under augmentation."""

from tensordict import TensorDict

from zsgzoo import Agent, Augment, AugmentationChoice, Terms, option

from .value_views import ValueViews


class SVEA(ValueViews):
    """Fit the value on a strongly augmented view as well, while its target and the actor never see one.

    Equation: (1 - weight)·L(Q(o, a), y) + weight·L(Q(strong(o), a), y), where o, and the next observation that y
    comes from, are only shifted.

    Source: Hansen et al. 2021, arXiv:2107.00644, and its code.

    Departures: overlays are generated clouds unless you name a folder; the paper's are from Places365. The
    on-policy port is ours: nothing is shifted, and it reaches the policy only through a shared tower.

    Metrics: none of its own; loss/value is the sum.
    """

    name = "svea"
    weight: float = option(0.5, "The strong view's share of the value loss", ge=0, le=1)
    strong: AugmentationChoice = option("auto", "The paper has overlay or sigmoid_conv; auto is overlay, or noise")

    def build(self, agent: Agent) -> None:
        super().build(agent)
        self.strongly = Augment(self.strong, agent.spec, auto=("overlay", "noise"))

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        weak, strong = self.value_losses(
            agent, batch, out, [self.strongly(batch["obs"], self.rng, agent.call.sequence)]
        )
        return {"value": (1 - self.weight) * weak + self.weight * strong}
