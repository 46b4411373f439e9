"""The mild augmentation that pixel methods with replay are published on top of."""

from typing import Any

from zsgzoo import Agent, Augment, AugmentationChoice, Method, Observation, Role, option


class WeaklyAugmented(Method):
    """With replay, the learner sees each observation and each next one through `weak`.

    Only one method of a run does this: one that claims the "augmented view", or else the first of these.
    """

    weak: AugmentationChoice | None = option("auto", "The mild augmentation; auto is shift, or amplitude for vectors")

    def zero_strength(self) -> dict[str, Any] | None:
        return {"weak": None, **(super().zero_strength() or {})}

    def build(self, agent: Agent) -> None:
        self.weakly = Augment(self.weak or {}, agent.spec, auto=("shift", "amplitude"))
        able = [method for method in self.setup.methods if "augmented view" in method.claims]
        able += [method for method in self.setup.methods if issubclass(method, WeaklyAugmented)]
        self._shows = self.setup.replays and able[0] is type(self)

    def view(self, obs: Observation, role: Role) -> Observation:
        return self.weakly(obs, self.rng, self.call.sequence) if self._shows and role in ("update", "target") else obs
