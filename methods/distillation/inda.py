"""Intra distillation with augmented observations."""

from tensordict import TensorDict

from zsgzoo import Learner, option

from .teacher import SelfDistillation


class InDA(SelfDistillation):
    """Now and then, distil the agent into itself on clean and augmented frames. RL never sees the augmentation.

    A phase runs each time that `frames` new ones have been played, between `start` and `end`.

    Equation: weight·Σ (KL(π̄(s) ‖ π(x)) + value·(V̄(s) - V(x))²) over x in {s, f(s)}, with π̄ and V̄ the agent as
    the phase starts.

    Source: Ko and Ok 2022, arXiv:2102.08581, and its code.

    Departures: the phase runs without other methods' noise and losses. The paper's learner is PPO, and the other
    ports are ours: with action values, V is that of the likeliest action.

    Metrics: loss/inda/policy, loss/inda/value.
    """

    name = "inda"
    start: float = option(0.0, "The share of the budget from which phases run", ge=0, le=1)
    end: float = option(1.0, "The share after which they stop", ge=0, le=1)

    def phase(self, learner: Learner, rollout: TensorDict) -> None:
        self.keep(rollout, learner.iterations)
        if (learner.iterations + 1) % self.rollouts == 0 and self.start <= self.progress <= self.end:
            self.distil(learner, learner.iterations + 1)
