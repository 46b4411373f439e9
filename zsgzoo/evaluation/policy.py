"""A trained policy as a TensorDictModule for TorchRL loops, and as `reset` and `act` for NumPy."""

import logging
from typing import Any

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, TensorDictModule
from tensordict.nn.probabilistic import interaction_type
from torch import Tensor, nn

from zsgzoo.agent import POLICY
from zsgzoo.envs import Discrete, Environment, Field
from zsgzoo.envs.tensor import where
from zsgzoo.evaluation.controller import Controller
from zsgzoo.learners import Learner
from zsgzoo.learners.actor import Actor

logger = logging.getLogger("zsgzoo")

_GREEDY = (InteractionType.MODE, InteractionType.DETERMINISTIC, InteractionType.MEAN)


class Policy(TensorDictModule):
    """Reads `observation`, `pixels` or a Dict observation's keys, and writes `action` in the environment's units.

    It samples, unless TorchRL's exploration type asks for a deterministic action. Discrete actions are
    one-hot, as TorchRL's Gymnasium wrapper expects; set `one_hot = False` for indices. Memory travels in
    the tensordict under `memory`, and starts afresh with each episode.
    """

    def __init__(self, learner: Learner, env: Environment, adapts: bool = True) -> None:
        spec = learner.agent.spec
        self.fields = {key: field for key, field in spec.fields.items() if not field.critic_only}
        in_keys = ["observation"] if isinstance(spec.observation, Field) else list(self.fields)
        super().__init__(nn.ModuleList([learner.agent, learner.methods]), in_keys, ["action"])
        self.actor, self.one_hot = Actor(learner.agent, learner.methods, "evaluate", adapts), True
        self._latest = TensorDict()
        self.controller, self._warned = Controller(self.actor, env), False
        self.reset()

    def reset(self) -> None:
        """Make `act` forget everything, as at the start of an episode on a new context."""
        self._memory = torch.zeros(1, self.controller.memory_size)

    def act(self, observation: Any, reward: float | None = None, done: bool = False, *, greedy: bool = False) -> Any:
        """The action for one observation, each in the form that the Gymnasium environment has.

        `reward` is what the last action earned, and `done` says that it ended an episode, so that this
        observation starts another on the same context. Only a policy with memory reads them.
        """
        if reward is None and self.controller.reads_outcomes and self._memory.any() and not self._warned:
            logger.warning("This policy reads rewards, and gets 0 unless you call act(observation, reward).")
            self._warned = True
        outcome = torch.tensor([float(reward or 0)]), torch.tensor([bool(done)])
        action, self._memory = self.controller(self.controller.batch_of(observation), self._memory, *outcome, greedy)
        return action[0].numpy() if action.ndim > 1 or action.is_floating_point() else int(action)

    def forward(self, tensordict: TensorDict) -> TensorDict:
        spec, batch, count = self.actor.agent.spec, tensordict.batch_size, tensordict.batch_size.numel()
        parts = {}
        for in_key, (key, field) in zip(self.in_keys, self.fields.items(), strict=True):
            is_renamed = in_key not in tensordict and field.kind == "image" and "pixels" in tensordict
            parts[key] = field.adapt(tensordict["pixels" if is_renamed else in_key], batch)
        obs = parts["obs"] if isinstance(spec.observation, Field) else TensorDict(parts, [count])
        device = next(iter(parts.values())).device
        carry = self._carry(tensordict, count, device)
        _, out = self.actor.look(obs, carry, POLICY)
        policy = self.actor.agent.distribution(out)
        noise = torch.rand(count, self.actor.agent.noise_size, device=device).clamp(min=1e-7)
        action = policy.mode() if interaction_type() in _GREEDY else policy.sample(noise)
        if carry:
            memory = {key: out.get(key, value) for key, value in carry.items()}
            memory |= {"action": action, "first": torch.zeros_like(carry["first"])}
            tensordict["memory"], self._latest = TensorDict(memory, [count]).reshape(batch), tensordict
        encodes = self.one_hot and isinstance(spec.action, Discrete)
        action = spec.action.encode(action).long() if encodes else spec.action.to_env(action)
        return tensordict.set("action", action.reshape(batch + action.shape[1:]))

    def _carry(self, tensordict: TensorDict, count: int, device: torch.device) -> dict[str, Tensor]:
        fresh = self.actor.start(count, device)
        if not fresh or "memory" not in tensordict:
            return fresh

        # TorchRL hands a policy neither the last reward nor, without an InitTracker, an episode's start. But
        # it has written both under "next" in the tensordict that this memory came from.
        came_from = self._latest.get(("memory", "action"), None)
        follows = came_from is not None and torch.equal(came_from, tensordict["memory", "action"])
        outcome = self._latest.get("next", tensordict) if follows else tensordict

        def column(source: TensorDict, key: str) -> Tensor:
            return source.get(key, torch.zeros(count, device=device)).reshape(count)

        memory = dict(tensordict["memory"].reshape(count).items())
        done = (column(tensordict, "is_init") if "is_init" in tensordict else column(outcome, "done")).bool()
        step = {"action": memory.pop("action"), "reward": column(outcome, "reward").float(), "done": done}
        return where(done, fresh, self.actor.advance(memory, {}, step))
