"""Evaluation on fixed contexts. Each is played exactly once, so short episodes get no extra weight."""

import math
from collections.abc import Iterable, Iterator, Sequence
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
from zsgzoo.evaluation.waves import Wave, play
from zsgzoo.learners import Learner
from zsgzoo.learners.actor import Actor
from zsgzoo.metrics import Metrics
from zsgzoo.options import Configurable, option
from zsgzoo.rng import Rng, derive_seed

FILMED_SPLITS = ("train", "test")


class Eval(Configurable):
    """How and when a policy is evaluated."""

    name = "eval"
    episodes: int = option(200, "Episodes for each split", ge=1, le=1_000_000)
    repeat: bool = option(True, "Play a small split's contexts again to reach eval.episodes, or else each once")
    actions: Literal["sample", "greedy"] = option("sample", "Sample from the policy, or take its likeliest action")
    adapt: bool = option(True, "Let methods adapt within each episode, without rewards; none carries that over")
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
        self._envs: dict[int, Batch] = {}

    def __call__(self, learner: Learner, plan: Plan, names: Sequence[str], film: bool = False) -> Evaluation:
        actor = Actor(learner.agent, learner.methods, "evaluate", self.options.adapt)
        evaluation, played = Evaluation({}, []), dict[str, tuple[TensorDict, list[bytes]]]()
        for group in self._groups(actor, names):
            filmed = self.options.videos if film and group[0] in (self.options.splits or FILMED_SPLITS) else 0
            with _own_randomness(learner, group[0]), Metrics().active():
                played |= self._play(actor, group, learner.seed, plan, filmed)
        for name in names:
            contexts, (scores, gifs) = self.contexts(name), played[name]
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
        for envs in self._envs.values():
            envs.close()

    def _groups(self, actor: Actor, names: Iterable[str]) -> list[list[str]]:
        """The splits that are played as one batch, which a small network takes in little more time than one split."""
        draws = any(actor.methods.using(hook) for hook in ("view", "policy"))  # perhaps, and each split has its own
        is_light = self.env.traceable and not (actor.agent.convolutional or draws or self.options.videos)
        kinds: dict[str, list[str]] = {}
        for name in names:
            layout = sorted((key, x.dtype, x.shape[1:]) for key, x in self.contexts(name).items())
            kinds.setdefault(str(layout), []).append(name)
        size = max(1, self.env.evaluation_width // self.options.episodes) if is_light else 1
        return [alike[first : first + size] for alike in kinds.values() for first in range(0, len(alike), size)]

    def _play(
        self, actor: Actor, splits: list[str], seed: int, plan: Plan, filmed: int
    ) -> dict[str, tuple[TensorDict, list[bytes]]]:
        """For each split, its scores [contexts, episodes of a trial] and the videos of its first `filmed` contexts."""
        if (count := self.width * len(splits)) not in self._envs:
            self._envs[count] = (self.env.open_filmed if self.options.videos else self.env.open)(count, plan.threads)
        envs, greedy, scores, gifs = self._envs[count], self.options.actions == "greedy", [], []
        for first in range(0, len(self.contexts(splits[0])), self.width):
            streams = {name: Rng(seed, f"evaluation/{name}").to(plan.device) for name in splits}
            waves = [Wave(self.contexts(name)[first : first + self.width], first, rng) for name, rng in streams.items()]
            shot = min(filmed - first, len(waves[0].contexts))
            camera = Camera(envs, actor.agent.spec, shot, self.env.frames_per_second())
            scores.append(play(actor, envs, waves, self.width, greedy, camera))
            gifs += [bytes(film.content) for film in camera.films]
        return {name: (torch.cat(parts), gifs) for name, *parts in zip(splits, *scores, strict=True)}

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
