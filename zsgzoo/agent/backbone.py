"""The actor-critic network."""

from collections.abc import Collection, Mapping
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
from zsgzoo.agent.layers import Call, Fill, Slot, call_in_force, carry_sizes, circumstances, dense, is_noisy, run
from zsgzoo.agent.options import Net
from zsgzoo.agent.tower import Parts, Tower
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

    def __init__(self, spec: Spec, net: Net, seed: int, fill: Fill, needs: Collection[str] = ()) -> None:
        """`needs` are the methods', of which "separate_critic" and "one_tower" count here."""
        super().__init__()
        self.spec = spec
        for key in net.encoders.keys() - spec.fields.keys():
            raise unknown("observation key in net.encoders", key, spec.fields)
        alone = len(spec.fields) == 1
        parts = {key: (Input(f, net), choose_encoder(key, f, net, alone)) for key, f in spec.fields.items()}
        self.inputs = nn.ModuleList(source for source, _ in parts.values())
        self.convolutional = any(encoder.convolutional for _, encoder in parts.values())
        visible = {key: part for key, part in parts.items() if not spec.fields[key].critic_only}
        shared = _is_shared(net.shared, "separate_critic" in needs or len(visible) < len(parts), "one_tower" in needs)
        self.net = net = self._suited(net)
        self._visible = visible
        with seeded(seed, "init/policy"):
            self.policy = Tower("policy", visible, net, fill)
        with seeded(seed, "init/critic"):
            self.critic = self._critic_tower(shared, parts, fill)
        with seeded(seed, "init/heads"):
            self._build_heads(fill)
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

    def _suited(self, net: Net) -> Net:
        return net

    def _critic_tower(self, shared: bool | None, parts: Parts, fill: Fill) -> Tower | None:
        return None if (self.convolutional if shared is None else shared) else Tower("critic", parts, self.net, fill)

    def _build_heads(self, fill: Fill) -> None:
        action, inputs, critic_inputs = (
            self.spec.action,
            self.policy.hidden_size,
            (self.critic or self.policy).hidden_size,
        )
        self.policy_head = fill(Slot("head", (inputs,), "policy", 0, None), dense(inputs, action.width, gain=0.01))
        self.value_head = fill(Slot("head", (critic_inputs,), "critic", 0, None), dense(critic_inputs, 1, gain=1.0))
        if not isinstance(action, Discrete):
            self.log_std = nn.Parameter(torch.full(action.shape, self.net.log_std))

    def new_tower(self) -> Tower:
        """A fresh network of the policy tower's shape, without the methods' layers. Call it with `agent.through`."""
        tower = Tower("policy", self._visible, self.net, lambda slot, module: module)
        return tower.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def through(self, tower: Tower, obs: Observation) -> Tensor:
        """The latent that such a network gives."""
        return tower.latent(tower.encode(self.spec.split(obs), Call(), self.micro_batch), Call())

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
        if call.parts - {"value"} or not (self.critic and self.critic.encoders):
            features["features"] = self._encode(self.policy, obs, call)
        if self.critic and self.critic.encoders and "value" in call.parts:
            features["critic_features"] = self._encode(self.critic, obs, call)
        return self._decide(features, call)

    def from_features(self, out: Mapping[str, Tensor], **fields: Any) -> TensorDict:
        """Run everything after the encoders again, on the features of an earlier pass."""
        return self._decide(out, replace(self.call, **fields, outputs={}))

    def from_latents(self, latents: Tensor) -> TensorDict:
        """What the heads on the policy's tower give for several versions [versions, batch, size] of its latent."""
        carry = {key: torch.cat([value] * len(latents)) for key, value in self.call.carry.items()}
        hidden = self.policy.memory(latents.flatten(0, 1), replace(self.call, carry=carry, outputs={}))
        parts = self.call.parts - {"value"} if self.critic else self.call.parts
        out = self._heads({"hidden": hidden}, replace(self.call, parts=parts))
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
        if call.parts - {"value"} or not self.critic:
            out |= self.policy(features["features"], call)
        if self.critic and "value" in call.parts:
            read = features["critic_features" if self.critic.encoders else "features"]
            out |= {f"critic_{key}": x for key, x in self.critic(read, call).items()}
        return TensorDict(out | self._heads(out, call) | call.outputs, next(iter(out.values())).shape[:1])

    def _heads(self, towers: Mapping[str, Tensor], call: Call) -> dict[str, Any]:
        out = {}
        if "policy" in call.parts:
            action = run(self.policy_head, towers["hidden"], call)
            if isinstance(self.spec.action, Discrete):
                out["logits"] = action
            else:
                out["loc"], out["scale"] = action, self.log_std.exp().expand_as(action)
        if "value" in call.parts:
            out["value"] = run(self.value_head, towers["critic_hidden" if self.critic else "hidden"], call)[:, 0]
        return out

    def value(self, out: TensorDict) -> Tensor:
        """The state's value [batch] in a result, under any learner."""
        return out["value"]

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
        """The trainable parameters that those parts depend on; by default, those now being trained."""
        parts = self.call.parts if parts is None else parts
        modules = [module for part, own in self._modules_by_part().items() if part in parts for module in own]
        own = self.parameters(recurse=False) if "policy" in parts else ()
        every = dict.fromkeys([*own, *(p for module in modules for p in module.parameters())])
        return [parameter for parameter in every if parameter.requires_grad]

    def _modules_by_part(self) -> dict[str, list[nn.Module]]:
        critic = [self.critic or self.policy, self.value_head]
        return {"policy": [self.policy, self.policy_head], "value": critic, "encoder": [self.policy]}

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


def _is_shared(wanted: bool | None, needs_two: bool, needs_one: bool) -> bool | None:
    """Whether policy and critic have one tower, or None if that is left open."""
    if needs_two and (wanted or needs_one):
        fix = "remove net.shared=true" if wanted else "but the learner or another method needs one network: drop one"
        raise UsageError(f"A method or a critic-only key needs a separate critic{':' if wanted else ','} {fix}.")
    if needs_one and wanted is False:
        raise UsageError("The learner or a method needs one network for policy and value: remove net.shared=false.")
    return needs_one if needs_one or needs_two else wanted
