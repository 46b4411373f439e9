"""The replay buffer, in TorchRL's storages on the host. Each frame is kept once, however many stacks it is in.

Rows are drawn by the run's own random stream rather than by a TorchRL sampler, so that resuming repeats them.
"""

import logging
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.envs.spaces import Field, Observation, Spec
from zsgzoo.errors import UsageError
from zsgzoo.rng import Rng

# Each episode's first observation takes rows of its own. Where episodes are too short for this, fewer steps are kept.
FRAMES_PER_STEP = 1.1


@contextmanager
def _without_torchrls_notices() -> Iterator[None]:
    """It announces each storage that it allocates."""
    logger = logging.getLogger("torchrl")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


class Ring:
    """The latest `capacity` rows, each known by how many were written before it."""

    def __init__(self, capacity: int, folder: Path | None) -> None:
        from torchrl.data import LazyMemmapStorage, LazyTensorStorage  # which takes over a second

        self.storage = LazyMemmapStorage(capacity, scratch_dir=folder) if folder else LazyTensorStorage(capacity)
        self.capacity, self.written = capacity, 0

    def extend(self, rows: TensorDict) -> None:
        with nullcontext() if self.written else _without_torchrls_notices():
            self.storage.set((self.written + torch.arange(len(rows))) % self.capacity, rows.cpu())
        self.written += len(rows)

    def __getitem__(self, numbers: Tensor) -> TensorDict:
        places = numbers.flatten() % self.capacity

        def take(x: Tensor) -> Tensor:  # for images, index_select is several times faster than indexing
            return x.index_select(0, places).unflatten(0, numbers.shape)

        return self.storage.get(slice(None)).apply(take, batch_size=numbers.shape, device=None)

    def state(self) -> dict[str, Any]:
        rows = self.storage.get(slice(None)).items(True, True) if self.written else ()
        # By way of NumPy, the rows in use are saved without a copy, and without the rest of their memory.
        return {"written": self.written, "rows": {key: torch.from_numpy(x.numpy()) for key, x in rows}}

    def restore(self, state: Mapping[str, Any]) -> None:
        if state["written"]:
            self.extend(TensorDict(state["rows"], [min(state["written"], self.capacity)]))
        self.written = state["written"]


class Frames:
    """One field of the observations. A step refers to the frames of its observation, and the one that followed."""

    def __init__(self, field: Field, envs: int, capacity: int, folder: Path | None) -> None:
        self.field, self.ring = field, Ring(capacity, folder)
        self.latest = torch.zeros(envs, field.frames, dtype=torch.int64)

    def add(self, obs: Tensor, next_obs: Tensor, begins: Tensor) -> Tensor:
        """Keep what is new in a rollout [envs, time], and give each step's rows [envs, time, frames + 1]."""
        count = self.field.frames
        frames = torch.cat([self._apart(obs), self._apart(next_obs)[:, :, -1:]], 2)
        is_new = begins[..., None] | (torch.arange(count + 1) == count)
        # Each environment's new frames lie in one run, which its latest ones come before.
        ends = is_new.sum(2).cumsum(1)
        places = ends[..., None] + torch.arange(-count - 1, 0)
        firsts = self.ring.written + ends[:, -1].cumsum(0) - ends[:, -1]
        earlier = self.latest.gather(1, (places + count).clamp(max=count - 1).flatten(1)).view_as(places)
        rows = torch.where(places < 0, earlier, firsts[:, None, None] + places)
        new = frames.flatten(0, 2).index_select(0, is_new.flatten().nonzero()[:, 0].to(frames.device))
        self.ring.extend(TensorDict({"frame": new}, [len(new)]))
        self.latest = rows[:, -1, 1:]
        return rows

    def read(self, rows: Tensor, device: str) -> Tensor:
        """The observations [..., *field] made of those rows [..., frames]."""
        frames = self.ring[rows]["frame"].to(device)
        return frames.transpose(-3, -2).reshape(*rows.shape[:-1], *self.field.shape)

    def _apart(self, x: Tensor) -> Tensor:
        """[envs, time, frames, pixels, a frame's channels]."""
        channels = (1, *self.field.shape)[-1] // self.field.frames
        return x.reshape(*x.shape[:2], -1, self.field.frames, channels).transpose(2, 3)


class Replay:
    """The latest `capacity` steps. `span` is the most steps in a row that are written or read at once."""

    def __init__(self, spec: Spec, envs: int, capacity: int, span: int, memmap: str | None = None) -> None:
        self.spec, self.envs, self.oldest = spec, envs, 0
        try:
            self._scratch = TemporaryDirectory(prefix="replay-", dir=Path(memmap).expanduser()) if memmap else None
        except OSError as error:
            raise UsageError(
                f"The replay buffer cannot go in {memmap} ({error.strerror}): name another folder."
            ) from None

        def folder(name: object) -> Path | None:
            return Path(self._scratch.name, str(name)) if self._scratch else None

        self.steps = Ring(envs * max(math.ceil(capacity / envs), 2 * span), folder("steps"))
        self.frames = {
            key: Frames(field, envs, _frames_kept(field, envs, capacity, span), folder(index))
            for index, (key, field) in enumerate(spec.fields.items())
        }

    @staticmethod
    def bytes_needed(spec: Spec, envs: int, capacity: int, span: int) -> int:
        frames = (f.zeros().nbytes // f.frames * _frames_kept(f, envs, capacity, span) for f in spec.fields.values())
        return sum(frames) + 64 * capacity

    @property
    def length(self) -> int:
        """How many steps of each environment can be drawn."""
        return self.steps.written // self.envs - self.oldest

    def add(self, rollout: TensorDict) -> None:
        """Keep a rollout [envs, time]."""
        obs, next_obs = self.spec.split(rollout["obs"]), self.spec.split(rollout["next_obs"])
        begins = rollout["episode_step"].cpu() == 0
        rows = {key: frames.add(obs[key], next_obs[key], begins) for key, frames in self.frames.items()}
        self.steps.extend(rollout.exclude("obs", "next_obs").set("rows", rows).transpose(0, 1).reshape(-1))
        newest = self.steps.written // self.envs
        self.oldest = max(self.oldest, newest - self.steps.capacity // self.envs)
        if not self._has_its_frames(self.oldest):
            self.oldest = bisect_left(range(newest), True, self.oldest, key=self._has_its_frames)

    def draw(self, count: int, length: int, n_step: int, gamma: float, rng: Rng, device: str) -> TensorDict:
        """Sequences [count, length] of steps. Either `length` or `n_step` is 1.

        Each step has its `next_obs`. It also has the `n_step_reward` until `bootstrap_obs`, which is left out where
        it is the same, and the `discount` of what follows that.
        """
        span = max(length, n_step)
        firsts = self.oldest * self.envs + rng.integers((self.length - span + 1) * self.envs, count).cpu()
        steps = last = self.steps[firsts[:, None] + self.envs * torch.arange(span)]
        reward, discount = steps["reward"], torch.tensor(gamma)
        if n_step > 1:
            # A simulator's restart breaks an episode off without ending it, which the count of its steps shows.
            ahead = torch.arange(n_step)
            follows = (steps["episode_step"] == steps["episode_step"][:, :1] + ahead).cumprod(1)
            taken = follows.sum(1, keepdim=True)
            reward, discount = (reward * follows * gamma**ahead).sum(1, keepdim=True), gamma**taken
            steps, last = steps[:, :1].copy(), steps[torch.arange(count)[:, None], taken - 1]
            steps["bootstrap_obs"] = self._observations(last["rows"], slice(1, None), device)
            steps.update({"bootstrap_carry": last["next_carry"]} if "next_carry" in last else {})
        steps["n_step_reward"], steps["discount"] = reward, discount * (~last["terminated"] & last["has_next"])
        rows = steps.pop("rows")
        steps["obs"], steps["next_obs"] = (self._observations(rows, at, device) for at in (slice(-1), slice(1, None)))
        return steps.apply(lambda x: x.to(device))

    def state(self) -> dict[str, Any]:
        frames = {key: {"latest": part.latest, **part.ring.state()} for key, part in self.frames.items()}
        return {"oldest": self.oldest, "steps": self.steps.state(), "frames": frames}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.oldest = state["oldest"]
        self.steps.restore(state["steps"])
        for key, part in self.frames.items():
            part.latest = state["frames"][key]["latest"].clone()
            part.ring.restore(state["frames"][key])

    def _observations(self, rows: TensorDict, which: slice, device: str) -> Observation:
        parts = {key: frames.read(rows[key][..., which], device) for key, frames in self.frames.items()}
        return parts["obs"] if isinstance(self.spec.observation, Field) else TensorDict(parts, rows.shape)

    def _has_its_frames(self, time: int) -> bool:
        overwritten = {key: frames.ring.written - frames.ring.capacity for key, frames in self.frames.items()}
        if max(overwritten.values()) <= 0:
            return True
        rows = self.steps[time * self.envs + torch.arange(self.envs)]["rows"]
        return all(rows[key].min() >= count for key, count in overwritten.items())


def _frames_kept(field: Field, envs: int, capacity: int, span: int) -> int:
    """At least enough for the latest steps to have theirs, even if each begins an episode."""
    return max(math.ceil(FRAMES_PER_STEP * capacity), (2 + field.frames) * span * envs * (field.frames + 1))
