"""Discount regularisation."""

from typing import Any, Literal

from tensordict import TensorDict

from zsgzoo import Agent, Method, Terms, option


def equivalent_penalty(factor: float) -> float:
    """(γ - γ′) / (2γ′), for γ′ = factor·γ."""
    return (1 - factor) / (2 * factor)


class DiscountReg(Method):
    """Train with a lower discount than the task's, which makes the value simpler. Scores are not discounted.

    Equation: γ′ = factor·γ. For TD(0) that equals, up to scale, keeping γ and adding (γ - γ′)/(2γ′)·V(s)² to the
    squared error's half, which form=penalty does, on Q(s, a) where there are action values.

    Source: Amit et al. 2020, arXiv:2007.02040. It is from memory and unverified.

    Departures: the default factor is ours. The penalty is not rescaled for a learner's own form of value loss.

    Metrics: loss/discount_reg, with form=penalty.
    """

    name = "discount_reg"
    needs = {"returns"}
    parts = {"value"}
    factor: float = option(0.96, "Multiplies the learner's discount", gt=0, le=1)
    form: Literal["discount", "penalty"] = option("discount", "Lower the discount, or penalise large values instead")

    def zero_strength(self) -> dict[str, Any]:
        return {"factor": 1}

    def training_discount(self, gamma: float) -> float:
        return self.factor * gamma if self.form == "discount" else gamma

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        if self.form == "discount":
            return {}
        value = out["q"] if "q" in out else out["value"]
        value = value.gather(1, batch["action"][:, None])[:, 0] if value.ndim == 2 else value
        return {self.name: equivalent_penalty(self.factor) * value.square()}
