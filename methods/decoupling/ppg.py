"""Phasic policy gradient."""

from dataclasses import replace

from pydantic import PositiveFloat
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo import Agent, Learner, Method, Store, Terms, Update, UsageError, dense, option

from .daac import apart


def _without_gradient(head: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].detach()


class PPG(Method):
    """Train policy and value apart, and now and then distil the value's features into the policy's network.

    The auxiliary phase replays the last `rollouts` rollouts, whose frames stay uint8. The two epoch options
    of the policy phase take the place of ppo.epochs.

    Equation: clone·KL(π_old ‖ π) + ½(V_aux - R)² + ½(V - R)², with π_old recomputed as the phase starts and
    V_aux an extra head on the policy's network.

    Source: Cobbe et al. 2021, arXiv:2009.04416, and its code.

    Departures: the backbone keeps its initialisation. A run shorter than `rollouts` has one phase, at its end.
    The phase runs without other methods' noise and losses, and shuffles frames where the code takes whole
    rollouts of four environments. Under batch statistics its KL starts slightly above 0. Clipping and Adam are
    the learner's, which the preset procgen_ppg sets as the code does.

    Metrics: loss/ppg/clone, /auxiliary_value and /value.
    """

    name = "ppg"
    claims = {"critic"}
    learners = {"ppo"}
    rollouts: int = option(32, "Rollouts between auxiliary phases", ge=1, le=10_000)
    policy_epochs: int = option(1, "Passes of the policy over each rollout", ge=1, le=1000)
    value_epochs: int = option(1, "Passes of the value over each rollout", ge=1, le=1000)
    epochs: int = option(6, "Passes of the auxiliary phase over its rollouts", ge=1, le=1000)
    minibatches: int = option(16, "Its gradient steps in a pass, for each rollout", ge=1)
    clone: float = option(1.0, "Weight of staying close to the policy that began the phase", ge=0)
    lr: PositiveFloat | None = option(None, "Its learning rate, if not the learner's")
    detach: bool = option(False, "One network, which the value head reads without gradient; uses policy_epochs")

    def requirements(self) -> set[str]:
        return set() if self.detach else {"separate_critic"}

    def memory_need(self) -> int:
        return len(self._kept) * self.setup.envs * self.setup.rollout * self.setup.spec.observation_bytes

    def build(self, agent: Agent) -> None:
        if self.detach and agent.critic:
            raise UsageError(f"{self.name}.detach needs one network for policy and value: set net.shared=true.")
        if self.detach:
            agent.value_head.register_forward_pre_hook(_without_gradient)
        self.auxiliary_head = dense(agent.policy.hidden_size, 1, gain=0.1)
        self._empty = TensorDict({}, [self.setup.envs, self.setup.rollout])
        self._kept = tuple(Store(self._empty) for _ in range(min(self.rollouts, self.setup.iterations)))
        self.buffer = nn.ModuleList(self._kept)

    def updates(self, updates: list[Update]) -> list[Update]:
        minibatches = self.minibatches * len(self._kept)
        self._phase = Update(
            "auxiliary",
            self.epochs,
            minibatches,
            every=0,
            owner=self.name,
            objective=self.distil,
            lr=self.lr,
            noise=False,
        )
        if self.detach:
            return [replace(updates[0], epochs=self.policy_epochs), *updates[1:], self._phase]
        return [*apart(updates, self.policy_epochs, self.value_epochs), self._phase]

    def phase(self, learner: Learner, rollout: TensorDict) -> None:
        place = learner.iterations % len(self._kept)
        self._kept[place].set(rollout.select("obs", "return", "carry", strict=False))
        if place == len(self._kept) - 1:
            experience = self._take()
            experience.update(learner.replay(self._phase, experience, learner.agent.policy_keys))
            learner.optimise(self._phase, experience)

    def finish(self, learner: Learner) -> None:
        for store in self._kept:
            store.set(self._empty)

    def _take(self) -> TensorDict:
        """The rollouts as one. Each is freed as it is copied, so that frames are never held twice."""
        joined = (
            self._kept[0]
            .get()
            .apply(lambda x: x.new_empty(len(self._kept), *x.shape), batch_size=[len(self._kept), *self._empty.shape])
        )
        for place, store in enumerate(self._kept):
            joined[place] = store.get()
            store.set(self._empty)
        return joined.flatten(0, 1)

    def distil(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        return {
            f"{self.name}/clone": self.clone * agent.distribution(batch).kl(agent.distribution(out)),
            f"{self.name}/auxiliary_value": 0.5 * (self.auxiliary_head(out["hidden"])[:, 0] - batch["return"]).square(),
            f"{self.name}/value": 0.5 * (out["value"] - batch["return"]).square(),
        }
