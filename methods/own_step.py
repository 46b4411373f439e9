"""Losses that may have a gradient step to themselves."""

from dataclasses import replace

from pydantic import PositiveFloat

from zsgzoo import ENCODER, Method, Update, option


class OwnStep(Method):
    """With a learning rate, its terms train the policy's tower after the learner's steps, by an optimiser of their own.

    Their scale then no longer competes with that of the learner's terms, and `out` has no heads. Such an optimiser
    ignores the scale of its loss, so an option `weight` multiplies the learning rate as well.
    """

    lr: PositiveFloat | None = option(None, "Rate of a step of its own, times any weight; null joins the learner's")
    every: int = option(1, "Its own steps follow every this many rollouts", ge=1)

    def learns_in(self, update: Update) -> bool:
        return update.owner == self.name if self.lr else super().learns_in(update)

    def updates(self, updates: list[Update]) -> list[Update]:
        if not self.lr:
            return updates
        own = replace(updates[0], name=self.name, owner=self.name, parts=ENCODER, every=self.every)
        return [*updates, replace(own, lr=self.lr * self.options().get("weight", 1))]
