"""Evaluation on fixed contexts. Each is played exactly once, so short episodes get no extra weight."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote

import torch
from pydantic import NonNegativeInt
from tensordict import TensorDict

from zsgzoo.contexts import ContextSet, classify
from zsgzoo.engine import Plan
from zsgzoo.envs.base import Batch, Environment
from zsgzoo.errors import UsageError, unknown
from zsgzoo.evaluation.embeddings import EMBEDDINGS_FILE, record_embeddings
from zsgzoo.evaluation.videos import Camera, image_key
from zsgzoo.learners import Learner
from zsgzoo.learners.actor import Actor
from zsgzoo.metrics import Metrics
from zsgzoo.options import Configurable, option
from zsgzoo.rng import Rng, derive_seed, drawing_rows

POLICY = frozenset({"policy"})
FILMED_SPLITS = ("train", "test")


class Eval(Configurable):
    """How and when a policy is evaluated."""

    name = "eval"
    episodes: int = option(200, "Episodes for each split", ge=1, le=1_000_000)
    repeat: bool = option(True, "Play a small split's contexts again to reach eval.episodes, or else each once")
    actions: Literal["sample", "greedy"] = option("sample", "Sample from the policy, or take its likeliest action")
    every: NonNegativeInt | None = option(
        None, "Steps between evaluations in training; 0 for none; by default a fifth of the run, at least 50,000"
    )
    splits: list[str] | None = option(None, "The splits to evaluate; by default all")
    videos: int = option(0, "Episodes to film in each of eval.splits, or else in train and test", ge=0, le=100)
    embeddings: int = option(0, "Episodes in each of those splits whose latents a report maps", ge=0, le=100)


@dataclass
class Evaluation:
    splits: dict[str, dict[str, Any]]
    """Mean scores by split. They cover each trial's first episode; later ones are under `adapted`."""
    episodes: list[dict[str, Any]]
    videos: dict[str, bytes] = field(default_factory=dict)
    """GIFs by their paths in a run's folder, which their episodes hold under `video`."""
    arrays: dict[str, bytes] = field(default_factory=dict)
    """.npz files by their paths in a run's folder."""

    @property
    def gap(self) -> dict[str, float | None]:
        """The generalisation gap: train minus test."""
        train, test = self.splits.get("train", {}), self.splits.get("test", {})
        known = [key for key in ("return", "success") if None not in (train.get(key), test.get(key))]
        return {"return": None, "success": None} | {key: train[key] - test[key] for key in known}


class Evaluator:
    """Plays a learner's policy on an environment's splits, and leaves no trace on the learner."""

    def __init__(self, env: Environment, splits: dict[str, ContextSet], options: Eval, trained_on: ContextSet) -> None:
        for name in set(options.splits or ()) - splits.keys():
            raise unknown("split in eval.splits", name, splits)
        if options.videos and not image_key(env.spec()) and (reason := env.why_no_pictures()):
            raise UsageError(f"{env.label} has nothing to film: it observes no image, and {reason}. Set eval.videos=0.")
        self.env, self.splits, self.options, self.trained_on = env, splits, options, trained_on
        self._has_success = env.spec().has_success
        self.names = [name for name in splits if options.splits is None or name in options.splits]
        self.width = math.ceil(options.episodes / math.ceil(options.episodes / env.evaluation_width))
        self._contexts: dict[str, TensorDict] = {}
        self._envs: Batch | None = None

    def __call__(self, learner: Learner, plan: Plan, names: Iterable[str], film: bool = False) -> Evaluation:
        actor = Actor(learner.agent, learner.methods, "evaluate")
        evaluation = Evaluation({}, [])
        for name in names:
            contexts = self.contexts(name)
            filmed = self.options.videos if film and name in (self.options.splits or FILMED_SPLITS) else 0
            with _own_randomness(learner, name), Metrics().active():
                firsts = range(0, len(contexts), self.width)
                waves = [self._play(actor, name, first, learner.seed, plan, filmed) for first in firsts]
            scores, gifs = torch.cat([part for part, _ in waves]), [gif for _, some in waves for gif in some]
            videos = {f"videos/{quote(name, safe='')}-{index}.gif": gif for index, gif in enumerate(gifs)}
            evaluation.videos |= videos
            evaluation.splits[name] = self._summarise(name, scores)
            evaluation.episodes += self._rows(name, contexts, scores, list(videos))
        if film and (count := self.options.embeddings):
            shown = {name: self.contexts(name)[:count] for name in self.options.splits or FILMED_SPLITS}
            greedy, rng = self.options.actions == "greedy", Rng(learner.seed, "embeddings").to(plan.device)
            with _own_randomness(learner, "embeddings"), Metrics().active():
                evaluation.arrays[EMBEDDINGS_FILE] = record_embeddings(actor, self.env, shown, greedy, plan, rng)
        return evaluation

    def contexts(self, split: str) -> TensorDict:
        if split not in self._contexts:
            contexts, count = self.splits[split], self.options.episodes
            count = count if self.options.repeat else min(count, contexts.size or count)
            self._contexts[split] = contexts.fixed(count, split)
        return self._contexts[split]

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()

    def _play(
        self, actor: Actor, split: str, first: int, seed: int, plan: Plan, filmed: int
    ) -> tuple[TensorDict, list[bytes]]:
        """One trial on each context from `first` on: scores [contexts, episodes of a trial], and videos.

        `filmed` counts from the split's first context.
        """
        if self._envs is None:
            self._envs = (self.env.open_filmed if self.options.videos else self.env.open)(self.width, plan.threads)
        envs, agent, device, trial = self._envs, actor.agent, plan.device, actor.methods.episodes_per_trial
        contexts = self.contexts(split)[first : first + self.width]
        queue = contexts[torch.arange(self.width) % len(contexts)][:, None].expand(self.width, trial)
        rng = Rng(seed, f"evaluation/{split}").to(device)

        def noise(size: int) -> torch.Tensor:
            with drawing_rows(first, self.width):  # an episode's luck does not depend on its neighbours
                return rng.uniform(self.width, size)

        obs = envs.reset(queue.contiguous().to(device if envs.traceable else "cpu"), noise(envs.noise_size))
        camera = Camera(envs, agent.spec, min(filmed - first, len(contexts)), self.env.frames_per_second())
        camera.shoot(obs)
        playing = torch.arange(len(contexts), device=device)
        episode, carry = torch.zeros_like(playing), actor.start(len(playing), device)
        totals = torch.zeros(3, len(contexts), trial, dtype=torch.float64, device=device)
        while len(playing):
            with agent.using(given={"episode": first + playing}):
                _, out = actor.look(obs.to(device)[playing], carry, POLICY)
            policy, draws = agent.distribution(out), noise(agent.noise_size + envs.noise_size)
            greedy = self.options.actions == "greedy"
            action = policy.mode() if greedy else policy.sample(draws[playing, : agent.noise_size])
            actions = action.new_zeros(self.width, *action.shape[1:]).index_copy(0, playing, action)
            step = envs.step(agent.spec.action.to_env(actions), draws[:, agent.noise_size :]).to(device)
            ended = step.terminated | step.truncated
            camera.shoot(step.next_obs, ended)
            obs, reward, done = step.obs, step.reward[playing], ended[playing]
            totals[:, playing, episode] += torch.stack([reward, torch.ones_like(reward), step.success[playing] & done])
            carry = actor.advance(carry, out, {"action": action, "reward": reward, "done": done})
            if done.any():
                episode = episode + done
                goes_on = episode < trial
                playing, episode = playing[goes_on], episode[goes_on]
                carry = {key: value[goes_on] for key, value in carry.items()}
        scores = dict(zip(("return", "length", "success"), totals.cpu(), strict=True))
        return TensorDict(scores, totals.shape[1:]), [bytes(film.content) for film in camera.films]

    def _summarise(self, split: str, scores: TensorDict) -> dict[str, Any]:
        def means(episode: int) -> dict[str, Any]:
            mean = {key: column[:, episode].mean().item() for key, column in scores.items()}
            return {**mean, "success": mean["success"] if self._has_success else None, "episodes": len(scores)}

        summary = means(0) | {"actions": self.options.actions}
        summary["shift"] = classify(self.splits[split], self.trained_on)
        if scores.shape[1] > 1:
            summary["adapted"] = {f"episode_{n + 1}": means(n) for n in range(1, scores.shape[1])}
        return summary

    def _rows(
        self, split: str, contexts: TensorDict, scores: TensorDict, videos: list[str]
    ) -> Iterator[dict[str, Any]]:
        factors = {key: column.tolist() for key, column in contexts.items() if column.ndim == 1}
        returns, lengths, successes = (scores[key].tolist() for key in ("return", "length", "success"))
        for index in range(len(contexts)):
            for episode in range(scores.shape[1]):
                yield {
                    "split": split,
                    "context": {key: column[index] for key, column in factors.items()},
                    "episode_in_trial": episode + 1,
                    "return": returns[index][episode],
                    "length": int(lengths[index][episode]),
                    "success": bool(successes[index][episode]) if self._has_success else None,
                } | ({"video": videos[index]} if index < len(videos) and episode == 0 else {})


@contextmanager
def _own_randomness(learner: Learner, split: str) -> Iterator[None]:
    """Lend the methods and torch streams that depend on the run's seed alone, and not on when this happens."""
    streams = {name: module for name, module in learner.named_modules() if isinstance(module, Rng)}
    counters = {name: stream.counter for name, stream in streams.items()}
    seed = derive_seed(learner.seed, f"evaluation/{split}")
    with torch.random.fork_rng(devices={p.device for p in learner.parameters() if p.is_cuda}):
        torch.manual_seed(seed)
        for stream in streams.values():
            stream.counter = torch.full_like(stream.counter, 2**31 + seed % 2**30)  # far beyond training's
        try:
            yield
        finally:
            for name, stream in streams.items():
                stream.counter = counters[name]
