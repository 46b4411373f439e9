"""Early stopping."""

import math
from typing import Any

import torch
from tensordict import TensorDict

from zsgzoo import Agent, Learner, Method, Store, option


class EarlyStopping(Method):
    """End with the weights that did best on the validation contexts, and stop once they no longer improve.

    The reported validation score is then one that was selected for, and is optimistic; test scores are not.
    Validation episodes do not count in `steps`.

    Equation: θ = argmax, over the checks, of the mean validation return; the earliest wins a tie.

    Source: the usual practice of supervised learning. The defaults are ours.

    Departures: none.

    Metrics: early_stopping/score, early_stopping/best_step.
    """

    name = "early_stopping"
    stage = "late"  # other methods' phases change the weights first
    checks: int = option(20, "How many times the budget is validated, evenly spaced", ge=1)
    patience: int | None = option(10, "Checks without improvement before it stops; null for never", ge=1)
    margin: float = option(0.0, "By how much a score must beat the best so far")

    def zero_strength(self) -> dict[str, Any]:
        return {"margin": -1e30}

    def build(self, agent: Agent) -> None:
        self.best = Store()
        self.best_score = torch.tensor(-torch.inf, dtype=torch.float64)
        self.best_iteration, self.failures = torch.tensor(0), torch.tensor(0)

    def phase(self, learner: Learner, rollout: TensorDict) -> None:
        done = learner.iterations + 1
        if done % math.ceil(self.setup.iterations / self.checks) == 0 and done < self.setup.iterations:
            if self._improves(learner, done):
                self.best.set({key.replace(".", "/"): x.clone() for key, x in learner.agent.state_dict().items()})
            elif self.patience is not None and self.failures >= self.patience:
                learner.stop()

    def finish(self, learner: Learner) -> None:
        if (self.patience is not None and self.failures >= self.patience) or not self._improves(
            learner, learner.iterations
        ):
            best = self.best.get()
            learner.agent.load_state_dict({key: best[key.replace(".", "/")] for key in learner.agent.state_dict()})
        self.best.set({})

    def _improves(self, learner: Learner, done: int) -> bool:
        score = learner.validate()
        improves = bool(score > self.best_score + self.margin)
        if improves:
            self.best_score = torch.full_like(self.best_score, score)
            self.best_iteration = torch.full_like(self.best_iteration, done)
        self.failures = (self.failures + 1) * (not improves)
        self.log("score", score)
        self.log("best_step", self.best_iteration * learner.steps_per_iteration)
        return improves
