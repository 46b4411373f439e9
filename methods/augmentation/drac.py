"""Data-regularised actor-critic."""

from typing import Literal

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import Agent, Augment, AugmentationChoice, Method, Observation, Terms, option


def value_consistency(value: Tensor, augmented_value: Tensor) -> Tensor:
    """½(sg V(s) - V(f(s)))², for each sample."""
    return 0.5 * (value.detach() - augmented_value).square()


class Consistency(Method):
    """DrAC's loss, for subclasses that say how observations are augmented."""

    parts = {"policy", "value"}
    defaults_under = {"dqn": {"policy_term": "kl"}}
    weight: float = option(0.1, "Weight of both terms", ge=0)
    policy_term: Literal["sample", "kl"] = option("sample", "One sampled action, as published, or the exact KL")

    def augmented(self, obs: Observation, sequence: int) -> Observation:
        raise NotImplementedError

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        with torch.no_grad():
            clean = agent.quiet(batch["obs"], out).detach()
        changed = agent(self.augmented(batch["obs"], agent.call.sequence), noise=False)
        terms = {}
        if "policy" in agent.call.parts:
            target, policy = agent.distribution(clean), agent.distribution(changed)
            if self.policy_term == "kl":
                terms["policy"] = target.kl(policy)
            else:
                terms["policy"] = -policy.log_prob(target.sample(self.rng.uniform(len(batch), agent.noise_size)))
        if "value" in agent.call.parts:
            terms["value"] = value_consistency(agent.value(clean), agent.value(changed))
        return {name: self.weight * term for name, term in terms.items()}


class DrAC(Consistency):
    """Make the policy and the value agree between an observation and an augmented view of it.

    The agent acts and computes its own loss on clean observations, so the probability ratio stays right.

    Equation: weight·(-log π(a′|f(s)) + ½(sg V(s) - V(f(s)))²), with a′ drawn afresh from π(·|s).

    Source: Raileanu et al. 2021, arXiv:2006.12862, and its code.

    Departures: the crop's padding scales with the image, and is the paper's 12 pixels at 64x64. Vector
    observations get amplitude scaling, which is ours. Both views pass without the noise of other methods.
    The ports to SAC and DQN are ours: V is the value of the policy's likeliest action.

    Metrics: loss/drac/policy, loss/drac/value.
    """

    name = "drac"
    augmentation: AugmentationChoice = option("auto", "Names joined by +; auto is crop, or amplitude for vectors")

    def build(self, agent: Agent) -> None:
        self.augment = Augment(self.augmentation, agent.spec, auto=("crop", "amplitude"))

    def augmented(self, obs: Observation, sequence: int) -> Observation:
        return self.augment(obs, self.rng, sequence)
