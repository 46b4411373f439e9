"""Bootstrapped DQN."""

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo import Agent, Call, Chain, Layer, Network, Observation, Slot

from .ensemble import Ensemble, chosen

KEY = "acting_member"


def votes(q: Tensor) -> Tensor:
    """How many members of `q` [batch, members, actions] prefer each action. Mean values settle a tie."""
    is_best = q.argmax(-1, keepdim=True) == torch.arange(q.shape[-1], device=q.device)
    return is_best.sum(1) + 0.5 * q.mean(1).softmax(-1)


class ActingMember(Layer):
    """Only gives each environment a place to keep its member."""

    def carry(self) -> dict[str, int]:
        return {KEY: 1}

    def forward(self, x: Tensor, call: Call) -> Tensor:
        return x


class Bootstrapped(Ensemble):
    """Keep several heads, each with its own target, and let one of them play a whole episode.

    In evaluation the heads vote. It takes the place of ε-greedy.

    Equation: the mean over heads of mₖ·L(Qₖ(s, a), yₖ), with the mask m drawn once for each step.

    Source: Osband et al. 2016, arXiv:1602.04621. It is from memory and unverified.

    Departures: heads are linear unless dqn.hidden gives them layers. The port to SAC is ours: a member is an
    actor's head with its twin critics, and evaluation takes their mean action.

    Metrics: none of its own.
    """

    name = "bootstrapped"

    def layer(self, slot: Slot, module: nn.Module) -> nn.Module:
        return Chain(module, ActingMember()) if (slot.name, slot.tower) == ("memory", "policy") else module

    def policy(self, agent: Agent, network: Network, obs: Observation) -> TensorDict:
        out, call = network(obs), agent.call
        if call.role == "act":
            drawn = self.rng.integers(self.members, len(out))
            member = torch.where(call.carry["first"], drawn, call.carry[KEY][:, 0].long())
            out.update({key: chosen(out["members", key], member) for key in agent.policy_keys})
            out[KEY] = member[:, None].float()
        elif call.role == "evaluate" and "logits" in out:
            out["logits"] = votes(out["members", "q"])
        return out
