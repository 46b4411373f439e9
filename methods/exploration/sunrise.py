"""SUNRISE, a simple unified framework for ensembles."""

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import POLICY, VALUE, ActionValues, Agent, Estimate, Network, Observation, option

from .ensemble import Ensemble, chosen

# The scale of a policy that has chosen its action.
CERTAIN = 1e-6


def confidence(spread: Tensor, temperature: float) -> Tensor:
    """sigmoid(-T·std) + ½, from 1 where the members agree to ½."""
    return (-temperature * spread).sigmoid() + 0.5


def opinions(agent: ActionValues, out: TensorDict, actions: Tensor) -> Tensor:
    """Every critic's value of each member's action: [batch, actions, critics]."""
    return torch.stack([agent.q(out, agent.for_each_member(action)).flatten(1) for action in actions.unbind(1)], 1)


class SUNRISE(Ensemble):
    """Keep an ensemble, trust a target less where its members disagree, and try the actions that they disagree on.

    Under SAC each actor proposes an action, and the best by mean + bonus·std of the critics is taken. Under DQN
    all actions compete, in place of ε-greedy. Evaluation takes the members' mean.

    Equation: the mean over members of mₖ·(sigmoid(-T·std Q⁻(s′, a′ₖ)) + ½)·L(Qₖ(s, a), yₖ), with the mask m drawn
    once for each step. It also weights each actor's and temperature's term.

    Source: Lee et al. 2021, arXiv:2007.04938, and its SAC code, whose default bonus of 0 explores no more. The
    DQN form and the mean at test time are from memory and unverified.

    Departures: members share the towers, and differ in their heads. The std is over all the critics at once.

    Metrics: sunrise/confidence.
    """

    name = "sunrise"
    members: int = option(5, "Copies of the heads", ge=2, le=256)
    share = 0.5
    temperature: float = option(20.0, "How sharply disagreement lowers a target's weight, T", ge=0)
    bonus: float = option(1.0, "Weight of the critics' standard deviation in choosing an action, λ", ge=0)

    def optimistic(self, values: Tensor, dim: int) -> Tensor:
        return values.mean(dim) + self.bonus * values.std(dim, correction=0)

    def policy(self, agent: Agent, network: Network, obs: Observation) -> TensorDict:
        assert isinstance(agent, ActionValues)
        if agent.call.role != "act":
            return network(obs)
        out = network(obs, parts=POLICY | VALUE)
        if "logits" in out:
            return out.set("logits", self.optimistic(out["members", "q"], 1))
        proposed = out["members", "loc"] + out["members", "scale"] * self.rng.normal(*out["members", "loc"].shape)
        best = chosen(proposed, self.optimistic(opinions(agent, out, proposed.tanh()), 2).argmax(1))
        return out.update({"loc": best, "scale": torch.full_like(best, CERTAIN)})

    def td_target(self, agent: Agent, estimate: Estimate, batch: TensorDict) -> TensorDict:
        assert isinstance(agent, ActionValues)
        parts = estimate(batch)
        with agent.target.in_use():
            weight = confidence(
                opinions(agent, parts["next"], parts["next_action"]).std(-1, correction=0), self.temperature
            )
        self.log("confidence", weight)
        return parts.set("weight", weight * parts.get("weight", 1.0))
