"""Policy similarity embeddings."""

import math
from typing import Literal

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo import Agent, Method, Observation, Rng, Store, Terms, dense, option

from .similarity import contrastive_error, distance_error, metric_from_costs


def take(table: TensorDict, rows: Tensor) -> TensorDict:
    """`table[rows]`, copied a row at a time, which for images is several times faster."""
    batch_size = [*rows.shape, *table.shape[1:]]
    return table.apply(lambda x: x.index_select(0, rows.flatten()).unflatten(0, rows.shape), batch_size=batch_size)


def draw_trajectories(rollout: TensorDict, count: int, length: int, rng: Rng) -> TensorDict:
    """Stretches [count, length] of single episodes. Past its end, each repeats its last step, as not `valid`.

    They start where an episode or the rollout does, or a whole number of lengths after that.
    """
    envs, time = rollout.shape
    steps = torch.arange(time, device=rollout["done"].device)
    is_start = rollout["episode_step"].minimum(steps) % length == 0
    starts = (rng.uniform(1, envs * time)[0] + is_start.flatten()).topk(count).indices
    rows, first = starts // time, starts[:, None] % time
    is_last = (rollout["done"][rows] | (steps == time - 1)) & (steps >= first)
    last = is_last.byte().argmax(1, keepdim=True)
    places = rows[:, None] * time + (first + steps[:length]).minimum(last)
    return take(rollout.reshape(-1), places).set("valid", first + steps[:length] <= last)


def _unplayed(agent: Agent, *shape: int) -> TensorDict:
    """Steps on no context, which are never paired."""
    steps = {key: torch.ones(*shape, agent.spec.action.width) for key in agent.policy_keys}
    steps |= {"done": torch.zeros(shape).bool(), "episode_step": torch.ones(shape).long()}
    others = {
        "obs": agent.spec.zeros(*shape),
        "raw_reward": torch.zeros(shape),
        "context": {"id": torch.full(shape, -1)},
    }
    return TensorDict(steps | others, shape)


class PSE(Method):
    """Give similar embeddings to states of different contexts from which the policy goes on to act alike.

    Each iteration draws trajectories, of the current policy or of imitation's teacher, and pairs each with one
    on another training context.

    Equation: d[i, j] = dist(π(xᵢ), π(yⱼ)) + γ·d[i + 1, j + 1], with dist the total variation or the gap between
    mean actions. Each state's positive is its nearest in the other trajectory, under a contrastive loss on
    cosine similarities, summed over both directions.

    Source: Agarwal et al. 2021, arXiv:2101.05265, and its jumping-task code, whose default is the unweighted
    loss although the paper's equation is the weighted one.

    Departures: the paper uses optimal policies, under imitation and SAC. Ours under reinforcement learning, and the
    defaults there, are our own; with replay the trajectories come from the latest steps played
    that hold two contexts. Under imitation
    the defaults are the paper's for its jumping task, with the loss chosen on validation tasks. A trajectory
    that `length` or the rollout cuts short is treated as ending there.

    Metrics: pse/nearest, the mean distance to a positive; loss/pse.
    """

    name = "pse"
    needs = {"context_choice"}
    defaults_under = {
        "imitation": {
            "weight": 5,
            "objective": "unweighted",
            "discount": 0.999,
            "beta": 0.01,
            "length": 56,
            "pairs": 1,
            "trajectories": 18,
            "noise": True,
        },
        **{learner: {"weight": 1, "trajectories": 16, "length": 16} for learner in ("sac", "dqn")},
    }
    weight: float = option(0.1, "Weight of the term", ge=0)
    objective: Literal["weighted", "unweighted", "l2"] = option(
        "weighted", "A contrastive loss, with or without the metric's weights, or regression on the latent"
    )
    metric: Literal["psm", "bisimulation"] = option("psm", "Compare policies, or rewards")
    discount: float = option(0.9, "The metric's discount", ge=0, lt=1)
    temperature: float = option(0.5, "Of the cosine similarities", gt=0)
    beta: float = option(0.1, "The distance at which two states stop counting as alike", gt=0)
    size: int = option(64, "Width of the embedding", ge=1)
    length: int = option(32, "The most steps of one trajectory", ge=2, le=1024)
    pairs: int = option(2, "Pairs of trajectories in each gradient step", ge=1, le=256)
    trajectories: int = option(64, "Trajectories that are drawn and paired in each iteration", ge=2, le=1024)
    noise: bool = option(False, "Embed with the stochastic layers on, drawn apart for the two sides of a pair")

    def build(self, agent: Agent) -> None:
        self.projector = nn.Sequential(dense(agent.policy.latent_size, self.size), nn.ReLU())
        self._time, envs = self.setup.rollout, self.setup.envs
        if self.setup.replays:  # whose rollouts are too short to hold a trajectory
            self._time = max(self._time, self.length * math.ceil(self.trajectories / envs))
            self.latest = Store(_unplayed(agent, envs, self._time))
        count = min(self.trajectories, envs * self._time)
        shape = count, min(self.length, self._time)
        self.drawn = Store(TensorDict(obs=agent.spec.zeros(*shape), valid=torch.ones(shape).bool(), batch_size=shape))
        self.partners, self.distances = torch.arange(count), torch.zeros(*shape, shape[1])
        self.is_paired = torch.zeros(count, dtype=torch.bool)

    def rollout(self, agent: Agent, rollout: TensorDict) -> None:
        wanted = rollout.select("obs", "done", "episode_step", "raw_reward", ("context", "id"), *agent.policy_keys)
        if self.setup.replays:
            self.latest.set(wanted := torch.cat([self.latest.get()[:, rollout.shape[1] :], wanted], 1))
        count, length = min(self.trajectories, wanted.numel()), min(self.length, wanted.shape[1])
        drawn = draw_trajectories(wanted, count, length, self.rng)
        contexts = drawn["context", "id"][:, 0]
        differs = (contexts[:, None] != contexts) & (contexts[:, None] >= 0) & (contexts >= 0)
        partners, acts = (self.rng.uniform(*differs.shape) * differs).argmax(1), drawn.exclude("obs")
        distances = metric_from_costs(self.costs(agent, acts[:, :, None], acts[partners][:, None]), self.discount)

        def latest(new: Tensor, old: Tensor) -> Tensor:  # few environments may all stay on one context for long
            return new.where(differs.any(), old) if self.setup.replays else new

        self.partners, self.is_paired = latest(partners, self.partners), latest(differs.any(1), self.is_paired)
        self.distances = latest(distances, self.distances)
        kept = drawn.select("obs", "valid")
        self.drawn.set(kept.apply(latest, self.drawn.get()) if self.setup.replays else kept)

    def costs(self, agent: Agent, first: TensorDict, second: TensorDict) -> Tensor:
        if self.metric == "bisimulation":
            return (first["raw_reward"] - second["raw_reward"]).abs()
        return agent.distribution(first).distance(agent.distribution(second))

    def auxiliary_loss(self, agent: Agent, batch: TensorDict) -> Terms:
        chosen = self.rng.integers(len(self.partners), 1, self.pairs)[0]
        both, metric = take(self.drawn.get(), torch.stack([chosen, self.partners[chosen]])), self.distances[chosen]
        latents = self.latents(agent, both["obs"].flatten(1, 2)).reshape(*both.shape, -1)
        self.log("nearest", metric.amin(-1), where=both["valid"][0] & self.is_paired[chosen, None])
        return {self.name: self.weight * (self.errors(latents, both["valid"], metric) * self.is_paired[chosen]).mean()}

    def latents(self, agent: Agent, sides: Observation) -> Tensor:
        """Of the observations [2, states] on the two sides of the pairs."""
        if not self.noise:
            return agent.embed(sides.flatten(0, 1))["latent"]
        return torch.cat([agent.embed(side, noise=True)["latent"] for side in sides.unbind(0)])

    def errors(self, latents: Tensor, valid: Tensor, metric: Tensor) -> Tensor:
        """The loss of each pair, from the latents and validity [2, pairs, length] of its trajectories."""
        if self.objective == "l2":
            mask = valid[0, :, :, None] & valid[1, :, None, :]
            return (distance_error(latents[0], latents[1], metric) * mask).sum((1, 2)) / mask.sum((1, 2))
        embedded, beta = self.projector(latents), self.beta if self.objective == "weighted" else None
        metrics = torch.stack([metric, metric.mT])
        error = contrastive_error(embedded, embedded.flip(0), metrics, valid.flip(0), self.temperature, beta)
        return ((error * valid).sum(-1) / valid.sum(-1)).sum(0)
