"""The backbone under learners that value actions. Its heads are ensembles, of one member unless a method asks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent.backbone import Agent
from zsgzoo.agent.distributions import Greedy, Squashed
from zsgzoo.agent.layers import BOTH_PARTS, POLICY, Builder, Call, Fill, dense
from zsgzoo.agent.options import Net
from zsgzoo.agent.target import Target, Weights
from zsgzoo.agent.tower import ACTIVATIONS, Parts, Tower
from zsgzoo.envs.spaces import Spec
from zsgzoo.errors import UsageError

LEAST_LOG_STD, MOST_LOG_STD = -10.0, 2.0
PIXEL_LATENT = 50
TWINS = 2


class SideBySide(nn.Module):
    """`count` linear layers, on inputs [batch, count, size]. The bias is flat, so that it counts as no weight."""

    def __init__(self, count: int, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([dense(inputs, outputs, gain).weight.data for _ in range(count)]))
        self.bias = nn.Parameter(torch.zeros(count * outputs))

    def forward(self, x: Tensor) -> Tensor:
        return (x.transpose(0, 1).bmm(self.weight.mT) + self.bias.view(x.shape[1], 1, -1)).transpose(0, 1)


class ActionValues(Agent, ABC):
    """Besides the mean over members, a result holds each one's under `members`, a TensorDict [batch, members]."""

    def __init__(
        self, spec: Spec, net: Net, seed: int, fill: Fill, needs: Collection[str], widths: Sequence[int], members: int
    ) -> None:
        self.widths, self.members, self._head_activations = tuple(widths), members, 0
        super().__init__(spec, net, seed, fill, needs)
        self.target = Target(*self._followed())
        """The slow copy of all that action values depend on: first the towers, then the heads."""
        self.gradient_steps: Tensor = nn.Buffer(torch.tensor(0))

    @abstractmethod
    def q(self, out: TensorDict, action: Tensor) -> Tensor:
        """What each critic makes of each member's action [batch, members, ...], as [batch, members, its critics]."""

    @abstractmethod
    def _followed(self) -> tuple[nn.Module, nn.Module]: ...

    def for_each_member(self, x: Tensor) -> Tensor:
        return x[:, None].expand(-1, self.members, *x.shape[1:])

    @property
    def activations(self) -> int:
        return super().activations + self._head_activations

    def _suited(self, net: Net) -> Net:
        return net.filled(activation="relu")

    def _head(
        self, tower: Literal["policy", "critic"], count: int, sizes: Sequence[int], gain: float, fill: Fill
    ) -> nn.Module:
        """`count` networks whose inputs, hidden layers and outputs have these sizes."""
        layers = Builder((count, sizes[0]), tower, fill)
        for width in sizes[1:-1]:
            layers.slot("head", SideBySide(count, layers.shape[1], width, math.sqrt(2)))
            layers.add(ACTIVATIONS[self.net.activation]())
        layers.slot("head", SideBySide(count, layers.shape[1], sizes[-1], gain))
        self._head_activations += layers.activations
        return layers.take()


class QAgent(ActionValues):
    """For discrete actions: one tower, and `q` [batch, actions], which is also the policy's `logits`."""

    def __init__(self, *args: Any, duelling: bool) -> None:
        self.duelling = duelling
        super().__init__(*args)

    def _build_heads(self, fill: Fill) -> None:
        sizes = self.policy.hidden_size, *self.widths
        self.policy_head = self._head("policy", self.members, (*sizes, self.spec.action.width), 0.1, fill)
        self.value_head = self._head("critic", self.members, (*sizes, 1), 0.1, fill) if self.duelling else nn.Identity()

    def _heads(self, towers: Mapping[str, Tensor], call: Call) -> dict[str, Any]:
        if not call.parts & BOTH_PARTS:
            return {}
        hidden = self.for_each_member(towers["hidden"])
        q = self.policy_head(hidden, call)
        if self.duelling:
            q = self.value_head(hidden, call) + q - q.mean(-1, keepdim=True)
        return dict.fromkeys(("q", "logits"), q.mean(1)) | {"members": TensorDict({"q": q, "logits": q}, q.shape[:2])}

    def q(self, out: TensorDict, action: Tensor) -> Tensor:
        return out["members", "q"].gather(-1, action[..., None])

    def value(self, out: TensorDict) -> Tensor:
        return out["q"].amax(-1)

    def distribution(self, out: Mapping[str, Tensor]) -> Greedy:
        return Greedy(out["logits"])

    def _followed(self) -> tuple[nn.Module, nn.Module]:
        return self.policy, nn.ModuleList([self.policy_head, self.value_head])

    def _modules_by_part(self) -> dict[str, list[nn.Module]]:
        return {"policy": [*self._followed()], "value": [*self._followed()], "encoder": [self.policy]}


class SoftAgent(ActionValues):
    """For continuous actions: a squashed Gaussian actor, twin critics, and the temperature of the entropy bonus.

    By default actor and critic share convolutions, and each projects their features by itself. Without
    convolutions the critic's tower has no latent layer, so that the action joins at the first layer.
    In an update, `q` [batch] is the critics' mean value of the stored action.
    """

    def __init__(self, *args: Any, temperature: float, temperature_gain: float) -> None:
        self._first_temperature, self._temperature_gain = temperature, temperature_gain
        super().__init__(*args)

    def _suited(self, net: Net) -> Net:
        if self.convolutional:
            return super()._suited(net).filled(latent=PIXEL_LATENT, projection="norm_tanh")
        return super()._suited(net).filled(latent=self.widths[0])

    def _critic_tower(self, shared: bool | None, parts: Parts, fill: Fill) -> Tower | None:
        reads = self.policy if self.convolutional and shared is None else None
        return None if shared else Tower("critic", parts, self.net, fill, reads, has_latent=self.convolutional)

    def _build_heads(self, fill: Fill) -> None:
        if not LEAST_LOG_STD < self.net.log_std < MOST_LOG_STD:
            raise UsageError(f"net.log_std must lie between {LEAST_LOG_STD:g} and {MOST_LOG_STD:g} for this learner.")
        actions, critic_inputs = self.spec.action.width, (self.critic or self.policy).hidden_size
        widths = self.widths if self.convolutional else self.widths[1:]  # the latent is then the first layer
        self.policy_head = self._head(
            "policy", self.members, (self.policy.hidden_size, *widths, 2 * actions), 0.01, fill
        )
        self.value_head = self._head(
            "critic", TWINS * self.members, (critic_inputs + actions, *self.widths, 1), 1, fill
        )
        self._critics = Weights(self.value_head)
        self.temperature_shift = nn.Parameter(torch.zeros(self.members))

    @property
    def temperature(self) -> Tensor:
        """α for each member. Adam's steps have one size, so a gain on the parameter is a learning rate of its own."""
        return self._first_temperature * (self._temperature_gain * self.temperature_shift).exp()

    def _heads(self, towers: Mapping[str, Tensor], call: Call) -> dict[str, Any]:
        members = {}
        if "policy" in call.parts:
            members["loc"], spread = self.policy_head(self.for_each_member(towers["hidden"]), call).chunk(2, -1)
            start = math.log((self.net.log_std - LEAST_LOG_STD) / (MOST_LOG_STD - self.net.log_std))
            members["scale"] = (LEAST_LOG_STD + (MOST_LOG_STD - LEAST_LOG_STD) * (2 * spread + start).sigmoid()).exp()
        out: dict[str, Any] = {key: x.mean(1) for key, x in members.items()}
        if "value" in call.parts and "action" in call.given:
            members["q"] = self._q(towers, self.for_each_member(call.given["action"]), call)
            out["q"] = members["q"].mean((1, 2))
        return out | {"members": TensorDict(members, next(iter(members.values())).shape[:2])} if members else out

    def q(self, out: TensorDict, action: Tensor) -> Tensor:
        return self._q(out, action, self.call)

    def fixed_q(self, out: TensorDict, action: Tensor) -> Tensor:
        """`q`, with a gradient for the action alone."""
        with self._critics.frozen():
            return self.q(out.select("critic_hidden" if self.critic else "hidden").detach(), action)

    def _q(self, towers: Mapping[str, Tensor], action: Tensor, call: Call) -> Tensor:
        hidden = self.for_each_member(towers["critic_hidden" if self.critic else "hidden"])
        inputs = torch.cat([hidden, action], -1)[:, :, None].expand(-1, -1, TWINS, -1).flatten(1, 2)
        return self.value_head(inputs, call).unflatten(1, (-1, TWINS))[..., 0]

    def actor_alone(self, out: TensorDict) -> TensorDict:
        """The members' policies in `out`, with no gradient for what the actor shares with the critic."""
        if not self.critic:
            return self._heads({"hidden": out["hidden"].detach()}, replace(self.call, parts=POLICY))["members"]
        if not self.critic.encoders:
            return self.from_features({"features": out["features"].detach()}, parts=POLICY)["members"]
        return out["members"]

    def value(self, out: TensorDict) -> Tensor:
        return self.q(out, out["members", "loc"].detach().tanh()).amin(-1).mean(1)

    def distribution(self, out: Mapping[str, Tensor]) -> Squashed:
        return Squashed(out["loc"], out["scale"])

    def _followed(self) -> tuple[nn.Module, nn.Module]:
        reads = [self.policy.encoders] if self.critic and not self.critic.encoders else []
        return nn.ModuleList([*reads, self.critic or self.policy]), self.value_head

    def _modules_by_part(self) -> dict[str, list[nn.Module]]:
        return super()._modules_by_part() | {"value": [*self._followed()]}
