"""Running one update: minibatches, the methods' hooks, gradients and the optimiser."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NoReturn

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.engine import Gradients, Plan, Step, require
from zsgzoo.engine.optimiser import Optimiser
from zsgzoo.errors import TrainingError
from zsgzoo.learners.base import Learner, Update
from zsgzoo.method import Terms
from zsgzoo.metrics import log_packed
from zsgzoo.rng import Rng
from zsgzoo.state import Stateful


class Trainer(Stateful):
    """Owns the optimiser state and the minibatch order of one update."""

    learner: Learner

    def __init__(
        self,
        learner: Learner,
        update: Update,
        sequence: int,
        plan: Plan,
        make_optimiser: Callable[[Sequence[nn.Parameter]], Optimiser],
    ) -> None:
        super().__init__()
        self.refer("learner", learner)
        self.update, self.sequence = update, sequence
        # Each method's own parameters are clipped apart, so that they cannot shrink the agent's step.
        in_agent = set(learner.agent.parameters())
        groups = [learner.agent.parameters_of(update.parts)]
        for method in learner.methods.learning_in(update):
            groups.append([p for p in method.parameters() if p.requires_grad and p not in in_agent])
        self.optimisers = nn.ModuleList(make_optimiser(group) for group in groups if group)
        self.rng = Rng(learner.seed, f"minibatches/{update.name}")
        parameters = [parameter for group in groups for parameter in group]
        self.gradients = Gradients(update.name, self.losses, self.auxiliary_losses, parameters, learner, plan, sequence)
        self.step = Step(update.name, self.descend, learner, plan)
        # Micro-batches would unroll into a huge graph, and convolutions gain nothing from compiling.
        self.step.traces &= plan.micro_batch is None
        self.shuffle = Step("minibatches", self._shuffle, learner, plan, is_light=True)
        self.summarise = Step("losses", self._summarise, learner, plan, is_light=True)

    def forward(self, experience: TensorDict) -> None:
        order = self.shuffle(experience)
        results = self.step.scan(order, experience)
        require(self.summarise(results), self._blame, results, order, experience)

    def _shuffle(self, experience: TensorDict) -> Tensor:
        return self.order(experience.numel() // self.sequence)

    def _summarise(self, results: Terms) -> Tensor:
        """Log the minibatches' means, and say whether they are all finite."""
        means = torch.stack(list(results.values())).mean(1)
        log_packed(tuple(results), means)
        return means.isfinite().all()

    def order(self, sequences: int) -> Tensor:
        """The sequences of each minibatch [epochs * minibatches, size]. Any left over sit that epoch out."""
        minibatches = min(self.update.minibatches, sequences)
        size = sequences // minibatches
        shuffled = self.rng.permutation(self.update.epochs, sequences)
        return shuffled[:, : size * minibatches].reshape(-1, size)

    def minibatch(self, indices: Tensor, experience: TensorDict) -> TensorDict:
        """The sequences at `indices`, of those that experience [envs, time] is cut into."""

        def take(x: Tensor) -> Tensor:  # for images, index_select is several times faster than indexing
            return x.reshape(-1, self.sequence, *x.shape[2:]).index_select(0, indices).flatten(0, 1)

        batch = experience.apply(take, batch_size=[len(indices) * self.sequence])
        played = batch["obs"]
        with self._replaying(batch):
            if self.update.is_the_learners:
                batch = self.learner.complete(batch)
            for method in self.learner.methods:
                batch = method.minibatch(batch, self.update)
            if self.update.is_the_learners and self.learner.methods.using("view"):
                batch["unviewed_obs"], batch["obs"] = batch["obs"], self.learner.methods.view(batch["obs"], "update")
        if batch["obs"] is not played:
            batch["played_obs"] = played
        return self.learner.prepare(batch)

    def first_minibatch(self, experience: TensorDict) -> TensorDict:
        return self.minibatch(self._shuffle(experience)[0], experience)

    def outputs(self, batch: TensorDict) -> TensorDict:
        with self._replaying(batch):
            return self.learner.methods.policy(self.learner.agent, batch["obs"])

    def losses(self, batch: TensorDict) -> Terms:
        agent, methods, update = self.learner.agent, self.learner.methods, self.update
        if not (
            update.is_the_learners or update.objective or {*methods.using("loss")} & {*methods.learning_in(update)}
        ):
            return {}
        out = self.outputs(batch)
        with self._replaying(batch):
            if update.objective:
                return update.objective(agent, batch, out)
            own = self.learner.objective(agent, batch, out) if update.is_the_learners else {}
            return own | methods.terms("loss", update, agent, batch, out)

    def auxiliary_losses(self, batch: TensorDict) -> Terms:
        if self.update.objective or not self.learner.methods.using("auxiliary_loss"):
            return {}
        with self._replaying(batch):
            return self.learner.methods.terms("auxiliary_loss", self.update, self.learner.agent, batch)

    @torch.no_grad()
    def replay(self, experience: TensorDict, keys: Sequence[str]) -> TensorDict:
        parts = experience.reshape(-1, self.sequence).chunk(self.update.minibatches)
        return torch.cat([self.outputs(part.reshape(-1)).select(*keys) for part in parts]).reshape(experience.shape)

    def descend(self, indices: Tensor, experience: TensorDict) -> dict[str, Tensor]:
        terms, gradients = self.gradients(self.minibatch(indices, experience))
        lr, norms = self.learner.learning_rate(self.update), []
        for optimiser in self.optimisers:
            assert isinstance(optimiser, Optimiser)
            count = len(optimiser.trained)
            norms.append(optimiser.step(gradients[:count], lr))
            gradients = gradients[count:]
        if self.update.is_the_learners:
            self.learner.stepped()
        norm = norms[0] if len(norms) == 1 else torch.stack(norms).norm()
        return {f"loss/{name}": term for name, term in terms.items()} | {f"{self.update.name}/gradient_norm": norm}

    def _replaying(self, batch: TensorDict) -> AbstractContextManager[None]:
        own = {"noise": self.update.noise, "parts": self.update.parts, "sequence": self.sequence}
        given = {"action": batch["action"]} if "action" in batch else {}
        return self.learner.agent.using(role="update", carry=batch.get("carry", {}), given=given, **own)

    def _blame(self, results: Terms, order: Tensor, experience: TensorDict) -> NoReturn:
        first, what = int(torch.stack(list(results.values())).isfinite().all(0).int().argmin()), "is"
        names = [key[5:] for key, values in results.items() if key.startswith("loss/") and not values[first].isfinite()]
        if not names:
            what = "has a gradient that is"
            by_term = self.gradients.by_term(self.minibatch(order[first], experience))
            names = [name for name, flat in by_term.items() if not flat.norm().isfinite()] or list(by_term)
        terms = " or ".join(f"'{name}'" for name in names)
        raise TrainingError(
            f"The loss term {terms} {what} not finite after {self.learner.steps_done:,} steps. "
            "Check its maths, or lower its weight or the learning rate."
        )
