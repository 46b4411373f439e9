"""Demonstrations: whole episodes, one after another, from an expert, a saved policy or a file."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.agent import POLICY
from zsgzoo.contexts import ContextSet
from zsgzoo.envs.base import Batch
from zsgzoo.envs.spaces import Continuous, Discrete, Observation, Spec
from zsgzoo.errors import UsageError
from zsgzoo.learners.actor import Actor
from zsgzoo.memory import refuse_unless_it_fits
from zsgzoo.rng import Rng


def in_policy_units(action: Tensor, space: Discrete | Continuous) -> Tensor:
    """The inverse of `space.to_env`."""
    if isinstance(space, Discrete):
        return action.long()
    low, high = torch.tensor([space.low, space.high], device=action.device)
    return torch.where((high - low).isfinite(), (2 * action - low - high) / (high - low), action).float()


def play(
    envs: Batch, contexts: TensorDict, spec: Spec, rng: Rng, actor: Actor | None = None, greedy: bool = True
) -> TensorDict:
    """An episode in each of `envs`, by `actor` or their expert: `obs`, `action`, `reward` and `done` [steps]."""
    count, device = len(contexts), rng.key.device
    queue = contexts[:, None].to(device if envs.traceable else "cpu")
    obs = envs.reset(queue, rng.uniform(count, envs.noise_size)).to(device)
    carry, playing = actor.start(count, device) if actor else {}, torch.arange(count, device=device)
    steps = []
    while len(playing):
        if actor:
            _, out = actor.look(obs, carry, POLICY)
            policy = actor.agent.distribution(out)
            action = policy.mode() if greedy else policy.sample(rng.uniform(count, actor.agent.noise_size))
        elif (best := envs.expert()) is not None:
            action = in_policy_units(best.to(device), spec.action)
        else:
            raise UsageError("This environment has no expert: set imitation.teacher to a run's folder or an .npz file.")
        step = envs.step(spec.action.to_env(action), rng.uniform(count, envs.noise_size)).to(str(device))
        outcome = {"action": action, "reward": step.reward, "done": step.terminated | step.truncated}
        carry = actor.advance(carry, out, outcome) if actor else carry
        steps.append(TensorDict({"obs": obs, **outcome}, [count])[playing].set("env", playing))
        obs, playing = step.obs, playing[~outcome["done"][playing]]
    played = TensorDict.cat(steps)
    return played[played.pop("env").argsort(stable=True)]


def episode_steps(done: Tensor) -> Tensor:
    """How many steps of its episode come before each step."""
    index = torch.arange(len(done), device=done.device)
    return index - (index * done.roll(1)).cummax(0).values


def with_contexts(steps: TensorDict, contexts: TensorDict) -> TensorDict:
    """`steps` with the `context` and `episode_step` of each, given each episode's context."""
    done = steps["done"]
    episode = done.cumsum(0) - done.long()
    steps["context"], steps["episode_step"] = contexts.to(done.device)[episode], episode_steps(done)
    return steps.set("raw_reward", steps["reward"])


def read_data_set(path: Path, spec: Spec, train: ContextSet) -> TensorDict:
    """The episodes in an .npz file. docs/imitation.md describes the format."""
    try:
        with zipfile.ZipFile(path) as archive:
            refuse_unless_it_fits({f"the data set {path}": 2 * sum(entry.file_size for entry in archive.infolist())})
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: np.asarray(file[name]) for name in file.files}
    except UsageError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy each have several ways to say so
        raise UsageError(
            f"{path} is no .npz file of plain arrays ({error}): write it with numpy.savez, without objects."
        ) from None
    count = len(np.atleast_1d(arrays.get("done", [])))

    def take(name: str, like: Tensor, is_valid: Callable[[Tensor], Tensor] = torch.isfinite, valid: str = "") -> Tensor:
        if name not in arrays:
            raise UsageError(f"{path} has no array '{name}': add one with a row for each step.")
        array, shape = arrays.pop(name), (count, *like.shape)
        if array.shape != shape or not count:
            raise UsageError(f"'{name}' in {path} has shape {array.shape}: give {shape}, for one step or more.")
        if array.dtype.kind not in ("biuf" if like.is_floating_point() else "biu"):
            wanted = "numbers" if like.is_floating_point() else "whole numbers"
            raise UsageError(f"'{name}' in {path} is {array.dtype}: give {wanted}.")
        converted = array.astype(like.numpy().dtype, copy=False)
        was_kept = like.is_floating_point() or np.array_equal(converted, array)
        if not (was_kept and is_valid(values := torch.from_numpy(converted)).all()):
            raise UsageError(f"'{name}' in {path} has a value that is out of range: give {valid or converted.dtype}.")
        return values

    def observations() -> Iterator[tuple[str, Tensor]]:
        for key, field in spec.fields.items():
            name = f"obs/{key}" if isinstance(spec.observation, dict) else "obs"
            yield key, take(name, field.zeros(), *_below([field.count]) if field.kind == "index" else ())

    done = take("done", torch.tensor(False))
    if not done[-1]:
        raise UsageError(f"The last step in {path} is not done: mark the last step of every episode.")
    fields = dict(observations())
    obs: Observation = TensorDict(fields, [count]) if isinstance(spec.observation, dict) else fields["obs"]
    if isinstance(spec.action, Discrete):
        action = take("action", torch.zeros(spec.action.shape).long(), *_below(list(spec.action.sizes)))
    else:
        action = in_policy_units(take("action", torch.zeros(spec.action.shape)), spec.action)
    reward = take("reward", torch.zeros(())) if "reward" in arrays else torch.zeros(count)
    example = train.factor_draws(1)[0].select(*train.factors)
    given = {key: take(f"context/{key}", like) for key, like in example.items() if f"context/{key}" in arrays}
    for name in arrays:
        known = ", ".join(["reward", *(f"context/{key}" for key in train.factors)])
        raise UsageError(f"{path} has an unknown array {name!r}. Besides obs, action and done, it may hold {known}.")
    steps = TensorDict({"obs": obs, "action": action, "reward": reward, "done": done}, [count])
    return with_contexts(steps, _recorded_contexts(TensorDict(given, [count])[done], train, path))


def _below(sizes: list[int]) -> tuple[Callable[[Tensor], Tensor], str]:
    return lambda x: (x >= 0) & (x < torch.tensor(sizes)), f"whole numbers from 0, below {', '.join(map(str, sizes))}"


def _recorded_contexts(factors: TensorDict, train: ContextSet, path: Path) -> TensorDict:
    """Episodes with equal factors share an id. Without any factors, each counts as a context of its own."""
    if factors.is_empty():
        return factors.set("id", torch.arange(len(factors)))
    if len(outside := (~train.contains(factors)).nonzero()):
        raise UsageError(f"Episode {int(outside[0])} in {path} is on a context outside the training set: remove it.")
    table = torch.stack([column.double() for column in factors.values()], 1)
    return factors.set("id", table.unique(dim=0, return_inverse=True)[1])
