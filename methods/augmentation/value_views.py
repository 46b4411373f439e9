"""Fitting the value to one target from several views of an observation."""

from collections.abc import Sequence

from tensordict import TensorDict
from torch import Tensor

from zsgzoo import VALUE, Agent, Observation

from .weak import WeaklyAugmented


class ValueViews(WeaklyAugmented):
    needs = {"returns"}
    claims = {"augmented view"}
    replaces = {"value"}
    parts = {"value"}

    def value_losses(
        self, agent: Agent, batch: TensorDict, out: TensorDict, views: Sequence[Observation]
    ) -> list[Tensor]:
        """The learner's value loss on what it saw, and then on each of `views`."""
        with agent.using(parts=VALUE):
            return [self.setup.objective(agent, batch, result)["value"] for result in (out, *map(agent, views))]
