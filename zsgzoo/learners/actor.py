"""One step of acting, shared by training, evaluation and loaded policies."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.agent import Agent, Role
from zsgzoo.agent.layers import initial_carry
from zsgzoo.composition import Composition
from zsgzoo.envs.spaces import Observation
from zsgzoo.envs.tensor import where

Carry = dict[str, Tensor]


@dataclass(frozen=True)
class Actor:
    """The agent as the methods wrap it. Per-environment state, the carry, is passed in and returned."""

    agent: Agent
    methods: Composition
    role: Role
    adapts: bool = False
    """Whether methods may adapt within an episode."""

    @property
    def carry_sizes(self) -> dict[str, int]:
        adapting = {key: size for method in self.methods if self.adapts for key, size in method.adaptation().items()}
        return self.agent.carry_sizes | adapting

    def start(self, count: int, device: torch.device | str) -> Carry:
        return initial_carry(self.carry_sizes, count, device)

    @torch.no_grad()
    def look(self, obs: Observation, carry: Carry, parts: frozenset[str]) -> tuple[Observation, TensorDict]:
        """The observation as the methods show it, and the network's result for it."""
        noise = self.role != "evaluate"
        with self.agent.using(role=self.role, noise=noise, parts=parts, carry=carry, sequence=1):
            obs = self.methods.view(obs, self.role)
            return obs, self.methods.policy(self.agent, obs)

    @torch.no_grad()
    def view(self, obs: Observation) -> Observation:
        """The observation as the methods would show it, with no pass of the network to follow."""
        with self.agent.using(role=self.role, parts=frozenset(), sequence=1):
            return self.methods.view(obs, self.role)

    def advance(self, carry: Carry, out: Mapping[str, Tensor], step: Mapping[str, Tensor]) -> Carry:
        """The carry after a step with this `action`, `reward` and `done`, if the trial goes on."""
        if not carry:
            return carry
        carry = {key: out.get(key, value) for key, value in carry.items()}
        for method in self.methods:
            carry |= {key: value for key, value in method.remember(step).items() if key in carry}
        return carry | {"first": torch.zeros_like(carry["first"])}

    def restart(self, carry: Carry, ended: Tensor) -> Carry:
        """The carry with the trials that `ended` begun afresh."""
        return where(ended, self.start(len(ended), ended.device), carry) if carry else carry
