"""Imitation: supervised learning of a teacher's actions."""

from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, ClassVar

import torch
from pydantic import BeforeValidator, PositiveFloat, PositiveInt
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.agent import POLICY, Agent, Net
from zsgzoo.contexts import ContextSet
from zsgzoo.engine import Adam, Plan, Step, Workload
from zsgzoo.envs.base import Batch
from zsgzoo.envs.spaces import Discrete, Spec
from zsgzoo.errors import UsageError
from zsgzoo.learners.actor import Actor
from zsgzoo.learners.base import Learner, Update
from zsgzoo.learners.demonstrations import play, read_data_set, with_contexts
from zsgzoo.learners.trainer import Trainer
from zsgzoo.memory import BYTES_PER_WEIGHT
from zsgzoo.method import Method, Setup, Terms
from zsgzoo.metrics import log
from zsgzoo.options import option
from zsgzoo.rng import Rng

EXPERT = "expert"
USUAL_EPISODES, MOST_PLAYED_AT_ONCE = 200, 32
# Its probability is exactly 0, and unlike -inf it gives no NaN when multiplied by that.
LOGIT_OF_NEVER = -1e4
UNCALLED_HOOKS = {"choose": "a choice of contexts", "reward": "rewards"}


def balanced_draws(classes: Tensor, sizes: Tensor, count: int, rng: Rng) -> Tensor:
    """`count` samples, each from a uniformly random class. None repeats until its class has been gone through."""
    shuffled = ((classes << 32) + rng.words(len(classes))).argsort(stable=True)
    chosen = rng.integers(len(sizes), count)
    is_class = chosen[:, None] == torch.arange(len(sizes), device=sizes.device)
    turn = (is_class.cumsum(0) * is_class).sum(1) - 1
    return shuffled[(sizes.cumsum(0) - sizes)[chosen] + turn % sizes[chosen]]


class BalancedTrainer(Trainer):
    """Draws minibatches of one size from the demonstrations, however many there are."""

    def draw_from(self, classes: Tensor, batch: int) -> None:
        self.classes, self.sizes, self.batch = classes, classes.bincount(), batch

    def order(self, sequences: int) -> Tensor:
        count = self.update.minibatches * self.batch
        return balanced_draws(self.classes, self.sizes, count, self.rng).reshape(-1, self.batch)


def _teacher(name: Any) -> Any:
    return str(Path(name).expanduser().absolute()) if isinstance(name, str | Path) and name != EXPERT else name


class Imitation(Learner):
    """Learn to take the actions of the environment's expert, of a saved policy, or in a recorded data set.

    The teacher plays on training contexts once, at the start. `steps` counts the demonstrated steps that are
    drawn for learning, repeats included.

    Equation: -log π(a|s), over the teacher's states and actions.

    Source: behaviour cloning. The balance of actions and the schedule follow the jumping-task code of Agarwal
    et al. 2021, arXiv:2101.05265.

    Departures: the demonstrations are shuffled anew in each iteration, rather than when they run out.

    Metrics: loss/imitation; policy/agreement, the share of discrete actions that match the teacher's.
    """

    name = "imitation"
    terms = {"imitation"}
    teacher: Annotated[str, BeforeValidator(_teacher)] = option(EXPERT, "expert, a run's folder, or an .npz data set")
    episodes: PositiveInt | None = option(None, "Episodes that it plays; by default one for each context, up to 200")
    batch: int = option(256, "Samples in each gradient step", ge=2, le=1_000_000)
    minibatches: int = option(16, "Gradient steps in each iteration", ge=1, le=10_000)
    balance: bool = option(False, "Draw each discrete action equally often, however rare it is")
    lr: float = option(1e-3, "Adam's learning rate", ge=0)
    decay: float = option(1.0, "Multiplies the learning rate after each iteration", gt=0, le=1)
    max_grad_norm: PositiveFloat | None = option(None, "Gradients are clipped to this norm; null for none")
    adam_eps: float = option(1e-7, "Adam's epsilon", gt=0)

    load_actor: ClassVar[Callable[..., tuple[Actor, bool]]]
    """Gives the policy in a run's folder, and whether it acts greedily. The run supplies it."""
    demonstrations: ClassVar[TensorDict]

    @classmethod
    def lacks(cls, method: Method | type[Method]) -> list[str]:
        own = type(method) if isinstance(method, Method) else method
        hooks = [what for hook, what in UNCALLED_HOOKS.items() if getattr(own, hook) is not getattr(Method, hook)]
        return super().lacks(method) + hooks

    def describe(self, spec: Spec, train: ContextSet, steps: int) -> Setup:
        self._episodes = self.episodes or min(train.size or USUAL_EPISODES, USUAL_EPISODES)
        envs, drawn = min(self._episodes, MOST_PLAYED_AT_ONCE), self.batch * self.minibatches
        return Setup(spec, train, envs, drawn, 1.0, steps, self.unlogged_objective, drawn)

    def build(self, spec: Spec, train: ContextSet, methods: Sequence[Method], net: Net, steps: int, seed: int) -> None:
        if self.balance and not isinstance(spec.action, Discrete):
            raise UsageError("imitation.balance needs discrete actions, but this environment's are continuous.")
        super().build(spec, train, methods, net, steps, seed)

    def own_update(self) -> Update:
        return Update("update", 1, self.minibatches, POLICY)

    def start(self, envs: Batch, plan: Plan) -> None:
        steps = self._demonstrate(envs, plan).to(plan.device)
        # They are made again on resuming, which keeps checkpoints small. Only their digest is saved.
        self.refer("demonstrations", steps.update(self._as_policy(steps["action"]), inplace=False)[None])
        self.digest = torch.tensor(list(self._digest_of(steps)))
        self._expected = self.digest.tolist()
        self.agent.micro_batch = plan.micro_batch
        self.to(plan.device)
        self.agent.observe(steps["obs"])
        adam = partial(Adam, max_norm=self.max_grad_norm, eps=self.adam_eps)
        labels = steps["action"] if self.balance else torch.zeros_like(steps["episode_step"])
        for update in self.updates:
            self.trainers[f"{update.name}_"] = trainer = BalancedTrainer(self, update, 1, plan, adam)
            trainer.draw_from(labels.unique(dim=0, return_inverse=True)[1], self.batch)
        self.to(plan.device)
        self.assess = Step("demonstrations", self._assess, self, plan)
        self.conclude = Step("progress", self.count_iteration, self, plan)

    def _demonstrate(self, envs: Batch, plan: Plan) -> TensorDict:
        spec, train, actor, greedy = self.setup.spec, self.setup.train, None, True
        if self.teacher != EXPERT:
            if Path(self.teacher).is_file():
                return read_data_set(Path(self.teacher), spec, train)
            if not Path(self.teacher).is_dir():
                raise UsageError(f"{self.teacher} does not exist: give expert, a run's folder or an .npz file.")
            actor, greedy = self.load_actor(self.teacher)
            if (actor.agent.spec.observation, actor.agent.spec.action) != (spec.observation, spec.action):
                raise UsageError(f"The teacher in {self.teacher} has other observations or actions than this run.")
            actor.agent.to(plan.device), actor.methods.to(plan.device)
        rng, width = Rng(self.seed, "demonstrations").to(plan.device), self.setup.envs
        contexts = train.fixed(-(-self._episodes // width) * width, f"demonstrations/{self.seed}")
        steps = TensorDict.cat([play(envs, wave, spec, rng, actor, greedy) for wave in contexts.split(width)])
        return with_contexts(steps, contexts)[: int(steps["done"].nonzero()[self._episodes - 1]) + 1]

    def _as_policy(self, action: Tensor) -> dict[str, Tensor]:
        """The teacher's actions as the outputs of a policy that is sure of them."""
        space = self.setup.spec.action
        if isinstance(space, Discrete):
            return {"logits": LOGIT_OF_NEVER * (1 - space.encode(action))}
        return {"loc": action, "scale": torch.ones_like(action)}

    def _digest_of(self, steps: TensorDict) -> bytes:
        digest = sha256()
        for part in (*self.setup.spec.split(steps["obs"]).values(), steps["action"], steps["done"]):
            digest.update(part.cpu().contiguous().numpy().data)
        return digest.digest()

    def restart_episodes(self) -> None:
        """None are under way."""

    def gather(self) -> TensorDict:
        return self.demonstrations.copy().update(self.assess(self.demonstrations))

    def iterate(self) -> None:
        if self.digest.tolist() != self._expected:
            raise UsageError(f"The teacher {self.teacher} has changed since the checkpoint: put it back to resume.")
        experience = self.gather()
        self.learn_from(experience)
        self.run_phases(experience)
        self.conclude()

    @torch.no_grad()
    def _assess(self, demonstrations: TensorDict) -> dict[str, Any]:
        """The fields that the methods add."""
        added: dict[str, Any] = {}
        with self.agent.using(role="update", parts=POLICY):
            for method in self.methods.using("rollout"):
                added |= method.rollout(self.agent, demonstrations.copy().update(added)) or {}
        return added

    def objective(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        policy = agent.distribution(out)
        if isinstance(agent.spec.action, Discrete):
            log("policy/agreement", policy.mode() == batch["action"])
        return {"imitation": -policy.log_prob(batch["action"])}

    def learning_rate(self, update: Update) -> float | Tensor:
        return (self.lr if update.lr is None else update.lr) * self.decay**self.methods.progress.iteration

    def workload(self, simulates_on_host: bool) -> Workload:
        return Workload(0, self.gradient_steps, self.batch, self.agent.activations, self.agent.convolutional, False)

    def memory_needs(self, plan: Plan) -> dict[str, int]:
        passing = min(self.batch, plan.micro_batch or self.batch)
        return {
            "the demonstrations, imitation.episodes": self._episodes * self.setup.spec.observation_bytes,
            "a minibatch, imitation.batch": self.batch * self.setup.spec.observation_bytes
            + 4 * passing * self.agent.activations,
            "the network": BYTES_PER_WEIGHT * sum(parameter.numel() for parameter in self.parameters()),
        }

    def shortened(self) -> dict[str, Any]:
        return {"minibatches": 1}
