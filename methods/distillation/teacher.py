"""What the distillations share: a frozen copy of the agent, and the latest frames to learn from."""

import math

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import Agent, Augment, AugmentationChoice, Learner, Method, Store, Target, Terms, Update, option

# So that a short run, too, has several phases, and its last frames come from a trained policy.
MOST_OF_THE_RUN = 0.2


def distillation_errors(agent: Agent, teacher: TensorDict, student: TensorDict) -> tuple[Tensor, Tensor]:
    """KL(π̄ ‖ π) and (V̄ - V)², for each sample."""
    kl = agent.distribution(teacher).kl(agent.distribution(student))
    return kl, (teacher["teacher_value"] - agent.value(student)).square()


class SelfDistillation(Method):
    """Keeps the latest frames. `distil` then teaches the agent to act on their augmented views as it does on them."""

    needs = {"play"}
    defaults_under = {learner: {"frames": 10_000} for learner in ("sac", "dqn")}
    weight: float = option(1.0, "Multiplies its terms and its learning rate", ge=0)
    value: float = option(1.0, "Weight of the value's term among them", ge=0)
    augmentation: AugmentationChoice = option("auto", "Names joined by +; auto is crop, or amplitude for vectors")
    frames: int = option(40_960, "Frames that it distils on; at most a fifth of the run's", ge=1)
    epochs: int = option(3, "Passes over them", ge=1, le=1000)
    batch: int = option(1024, "Frames in each gradient step", ge=2)
    lr: float = option(1e-4, "Its learning rate, which is not annealed", gt=0)

    @property
    def rollouts(self) -> int:
        wanted = self.frames / (self.setup.envs * self.setup.rollout)
        return math.ceil(min(wanted, MOST_OF_THE_RUN * self.setup.iterations))

    def memory_need(self) -> int:
        return self.rollouts * self.setup.envs * self.setup.rollout * self.setup.spec.observation_bytes

    def build(self, agent: Agent) -> None:
        self.augment = Augment(self.augmentation, agent.spec, auto=("crop", "amplitude"))
        self._empty = TensorDict({}, [self.setup.envs, self.rollouts * self.setup.rollout])
        self.teacher, self.latest = Target(agent), Store(self._empty)

    def updates(self, updates: list[Update]) -> list[Update]:
        minibatches = math.ceil(self.rollouts * self.setup.envs * self.setup.rollout / self.batch)
        own = {
            "owner": self.name,
            "objective": self.imitate,
            "lr": self.weight * self.lr,
            "anneals": False,
            "noise": False,
        }
        self._update = Update(self.name, self.epochs, minibatches, every=0, **own)  # type: ignore[arg-type]
        return [*updates, self._update]

    def keep(self, rollout: TensorDict, iteration: int) -> None:
        """Write a rollout over the oldest of those kept."""
        steps, latest = rollout.select("obs", "carry", strict=False), self.latest.get()
        time = self.setup.rollout
        if latest.is_empty():
            shape = self._empty.shape
            self.latest.set(latest := steps.apply(lambda x: x.new_zeros(*shape, *x.shape[2:]), batch_size=shape))
        place = iteration % self.rollouts * time
        latest[:, place : place + time] = steps

    def distil(self, learner: Learner, played: int) -> None:
        """`played` counts the rollouts so far."""
        length = learner.sequence_length
        if time := min(played, self.rollouts) * self.setup.rollout // length * length:
            self.teacher.follow(1.0)
            learner.optimise(self._update, self.latest.get()[:, :time].contiguous())

    def imitate(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        with self.teacher.in_use():
            teacher = agent(batch["obs"])
            teacher["teacher_value"] = agent.value(teacher)
        changed = agent(self.augment(batch["obs"], self.rng, agent.call.sequence))
        policy, value = torch.stack([torch.stack(distillation_errors(agent, teacher, x)) for x in (out, changed)]).sum(
            0
        )
        return {f"{self.name}/policy": self.weight * policy, f"{self.name}/value": self.weight * self.value * value}

    def finish(self, learner: Learner) -> None:
        self.latest.set(self._empty)
