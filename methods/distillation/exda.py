"""Extra distillation with augmented observations."""

from tensordict import TensorDict

from zsgzoo import Learner

from .teacher import SelfDistillation


class ExDA(SelfDistillation):
    """Train without augmentation, and only then distil the agent into itself on clean and augmented frames.

    The frames are the last that training played, so the distillation takes no steps of its own.

    Equation: weight·Σ (KL(π̄(s) ‖ π(x)) + value·(V̄(s) - V(x))²) over x in {s, f(s)}, with π̄ and V̄ the trained
    agent.

    Source: Ko and Ok 2022, arXiv:2102.08581, and its code.

    Departures: the code plays fresh frames, and redraws the augmentation every third epoch; ours redraws it for
    each minibatch. The paper's learner is PPO, and the other ports are ours.

    Metrics: loss/exda/policy, loss/exda/value.
    """

    name = "exda"
    stage = "late"  # it distils the weights that other methods end with
    value, frames, epochs, batch, lr = 0.0, 491_520, 10, 120, 1e-3

    def phase(self, learner: Learner, rollout: TensorDict) -> None:
        self.keep(rollout, learner.iterations)

    def finish(self, learner: Learner) -> None:
        self.distil(learner, learner.iterations)
        super().finish(learner)
