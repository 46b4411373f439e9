"""The actor-critic network."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from hashlib import sha256
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent.distributions import Categorical, Distribution, Gaussian
from zsgzoo.agent.encoders import choose_encoder
from zsgzoo.agent.inputs import Input
from zsgzoo.agent.layers import Call, Fill, call_in_force, carry_sizes, circumstances, dense, is_noisy
from zsgzoo.agent.options import Net
from zsgzoo.agent.tower import Tower
from zsgzoo.envs.spaces import Discrete, Observation, Spec
from zsgzoo.errors import UsageError, unknown
from zsgzoo.rng import seeded


class Agent(nn.Module):
    """`agent(obs)` maps a flat batch of observations to a TensorDict.

    - `features`, `latent`, `hidden`: what the policy's encoders, latent layer and memory give;
    - `logits`, or a Gaussian's `loc` and `scale`; `value`.

    Keyword arguments override fields of the `Call` in force, as in `agent(obs, noise=False)`. Inside a
    hook that is the call that the learner made, so memory and sequences are taken care of.
    """

    def __init__(self, spec: Spec, net: Net, seed: int, fill: Fill, separate_critic: bool = False) -> None:
        super().__init__()
        self.spec = spec
        for key in net.encoders.keys() - spec.fields.keys():
            raise unknown("observation key in net.encoders", key, spec.fields)
        alone = len(spec.fields) == 1
        parts = {key: (Input(f, net), choose_encoder(key, f, net, alone)) for key, f in spec.fields.items()}
        self.inputs = nn.ModuleList(source for source, _ in parts.values())
        self.convolutional = any(encoder.convolutional for _, encoder in parts.values())
        visible = {key: part for key, part in parts.items() if not spec.fields[key].critic_only}
        separate_critic = separate_critic or len(visible) < len(parts)
        if net.shared and separate_critic:
            raise UsageError("A method or a critic-only key needs a separate critic: remove net.shared=true.")
        shared = self.convolutional and not separate_critic if net.shared is None else net.shared
        with seeded(seed, "init/policy"):
            self.policy = Tower("policy", visible, net, fill)
        with seeded(seed, "init/critic"):
            self.critic = None if shared else Tower("critic", parts, net, fill)
        with seeded(seed, "init/heads"):
            self.policy_head = dense(self.policy.hidden_size, spec.action.width, gain=0.01)
            self.value_head = dense((self.critic or self.policy).hidden_size, 1, gain=1.0)
        if not isinstance(spec.action, Discrete):
            self.log_std = nn.Parameter(torch.full(spec.action.shape, net.log_std))
        if net.init == "glorot":
            with seeded(seed, "init/glorot"):
                for layer in self.modules():
                    if isinstance(layer, nn.Linear | nn.Conv2d):
                        # A draw in place would follow the weight's layout in memory.
                        layer.weight.data.copy_(nn.init.xavier_uniform_(torch.empty(layer.weight.shape)))
        self.carry_sizes = carry_sizes(self.modules())
        self.micro_batch: int | None = None
        self.is_narrow = False
        self._noisy = is_noisy(self)
        self._noisy_encoders = any(is_noisy(tower.encoders) for tower in (self.policy, self.critic) if tower)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def call(self) -> Call:
        """The circumstances in force."""
        return call_in_force()

    def using(self, **fields: Any) -> AbstractContextManager[None]:
        """Set fields of `Call` for every pass made inside."""
        return circumstances(**fields)

    def forward(self, obs: Observation, **fields: Any) -> TensorDict:
        call = replace(self.call, **fields, outputs={})
        features = {}
        if "policy" in call.parts or not self.critic:
            features["features"] = self._encode(self.policy, obs, call)
        if self.critic and "value" in call.parts:
            features["critic_features"] = self._encode(self.critic, obs, call)
        return self._decide(features, call)

    def from_features(self, out: Mapping[str, Tensor], **fields: Any) -> TensorDict:
        """Run everything after the encoders again, on the features of an earlier pass."""
        return self._decide(out, replace(self.call, **fields, outputs={}))

    def from_latents(self, latents: Tensor) -> TensorDict:
        """What the heads on the policy's tower give for several versions [versions, batch, size] of its latent."""
        carry = {key: torch.cat([value] * len(latents)) for key, value in self.call.carry.items()}
        hidden = self.policy.memory(latents.flatten(0, 1), replace(self.call, carry=carry, outputs={}))
        out = self._heads({"hidden": hidden}, self.call.parts - {"value"} if self.critic else self.call.parts)
        return TensorDict(out, hidden.shape[:1]).reshape(latents.shape[:2])

    def quiet(self, obs: Observation, out: TensorDict) -> TensorDict:
        """The noise-free result for `obs`, reusing as much of its ordinary result `out` as has no noise."""
        if self._noisy_encoders:
            return self(obs, noise=False)
        return self.from_features(out, noise=False) if self._noisy else out

    def embed(self, obs: Observation, **fields: Any) -> Mapping[str, Tensor]:
        """The policy's `features` and `latent` for any observations, in any order; by default without noise."""
        call = replace(self.call, **{"noise": False, "sequence": 1, "outputs": {}, **fields})
        features = self._encode(self.policy, obs, call)
        return {"features": features, "latent": self.policy.latent(features, call)}

    def embed_played(self, batch: TensorDict, out: TensorDict) -> Mapping[str, Tensor]:
        """`embed` of a minibatch as it was played, before any method mixed it. It reuses `out` where it can."""
        if "played_obs" in batch or self._noisy_encoders:
            return self.embed(batch.get("played_obs", batch["obs"]))
        if not self._noisy:
            return out
        quiet = replace(self.call, noise=False, outputs={})
        return {"features": out["features"], "latent": self.policy.latent(out["features"], quiet)}

    def _encode(self, tower: Tower, obs: Observation, call: Call) -> Tensor:
        if call.role == "evaluate":  # which is the same under every plan
            return tower.encode(self.spec.split(obs), call, None)
        if not self.is_narrow or call.is_narrow is False:
            return tower.encode(self.spec.split(obs), call, self.micro_batch)
        return tower.encode(self.spec.split(obs), replace(call, is_narrow=True), self.micro_batch).float()

    def _decide(self, features: Mapping[str, Tensor], call: Call) -> TensorDict:
        out: dict[str, Tensor] = {}
        if "policy" in call.parts or not self.critic:
            out |= self.policy(features["features"], call)
        if self.critic and "value" in call.parts:
            out |= {f"critic_{key}": x for key, x in self.critic(features["critic_features"], call).items()}
        return TensorDict(out | self._heads(out, call.parts) | call.outputs, next(iter(out.values())).shape[:1])

    def _heads(self, towers: Mapping[str, Tensor], parts: frozenset[str]) -> dict[str, Tensor]:
        out = {}
        if "policy" in parts:
            action = self.policy_head(towers["hidden"])
            if isinstance(self.spec.action, Discrete):
                out["logits"] = action
            else:
                out["loc"], out["scale"] = action, self.log_std.exp().expand_as(action)
        if "value" in parts:
            out["value"] = self.value_head(towers["critic_hidden" if self.critic else "hidden"])[:, 0]
        return out

    @property
    def policy_keys(self) -> tuple[str, ...]:
        """The outputs that define the action distribution."""
        return ("logits",) if isinstance(self.spec.action, Discrete) else ("loc", "scale")

    @property
    def noise_size(self) -> int:
        """How many uniform numbers sampling an action takes."""
        return (*self.spec.action.shape, 1)[0]

    def distribution(self, out: Mapping[str, Tensor]) -> Distribution:
        """The policy in a result of this agent, or in a stored batch."""
        if isinstance(self.spec.action, Discrete):
            return Categorical(out["logits"], self.spec.action.sizes)
        return Gaussian(out["loc"], out["scale"])

    def parameters_of(self, parts: frozenset[str] | None = None) -> list[nn.Parameter]:
        """The trainable parameters that "policy" and "value" depend on; by default, those now being trained."""
        parts = self.call.parts if parts is None else parts
        modules: list[nn.Module] = [self.policy, self.policy_head] if "policy" in parts else []
        modules += [self.critic or self.policy, self.value_head] if "value" in parts else []
        own = self.parameters(recurse=False) if "policy" in parts else ()
        every = dict.fromkeys([*own, *(p for module in modules for p in module.parameters())])
        return [parameter for parameter in every if parameter.requires_grad]

    def observe(self, obs: Observation) -> None:
        """Add observations to the normalisers' statistics."""
        fields = self.spec.split(obs)
        for key, source in zip(self.spec.fields, self.inputs, strict=True):
            source.observe(fields[key])  # type: ignore[operator]

    @property
    def activations(self) -> int:
        return self.policy.activations + (self.critic.activations if self.critic else 0)

    def weights_sha256(self) -> str:
        """A hash of the parameters' values, in order."""
        digest = sha256()
        for parameter in self.parameters():
            digest.update(parameter.detach().cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()
