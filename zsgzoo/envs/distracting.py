"""A small control task from pixels, in front of moving distractors."""

import math
from typing import Any

import torch
from torch import Tensor

from zsgzoo.contexts import ContextSet, Factors, Integers
from zsgzoo.envs.diagnostics.base import level_noise
from zsgzoo.envs.spaces import Continuous, Field, Spec
from zsgzoo.envs.tensor import Context, Outcome, State, TensorEnvironment
from zsgzoo.options import option

HELD_OUT = 2**20
EPISODE, BLOBS = 40, 3
# In units where the picture spans -1 to 1.
WALL, NEAR, PUCK, RIM, BLOB = 0.85, 0.2, 0.12, 0.2, 0.22
PUSH, SLOPE, KEPT_SPEED = 0.06, 0.03, 0.7


class Distracting(TensorEnvironment):
    """Push a puck, white with a black rim, to the top of a hill in the middle of the picture, and hold it there.

    Contexts: `background` gives the colours and motion of waves and of three blobs behind the puck, none of
    which touches it, and `brightness` scales them. An episode lasts 40 steps. Each earns exp(-(distance / 0.4)²),
    where the picture spans -1 to 1, and an episode succeeds if it ends within 0.2 of the middle.

    Splits: train has a few dim backgrounds, the same in every run. Validation and test each have a million others,
    at full brightness. test_easy has those of test, as dim as in training.

    Source: our own design, after the Distracting Control Suite of Stone et al. 2021, arXiv:2101.02722.
    """

    name = "distracting"
    train_backgrounds: int = option(2, "Backgrounds in training", ge=1, le=HELD_OUT)
    brightness: float = option(0.4, "How bright the distractors can be in training, where white is 1", ge=0, le=1)
    size: int = option(24, "Pixels a side", ge=16, le=128)
    frames: int = option(2, "Frames stacked in an observation", ge=1, le=8)
    reset_noise = 3

    def defaults(self) -> dict[str, Any]:
        sac = {"envs": 8, "rollout": 4, "replay_ratio": 0.25, "batch": 64, "hidden": [128, 128], "warmup": 640}
        sac |= {"lr": 1e-3, "gamma": 0.9, "target_rate": 0.02, "temperature": 0.02}
        return {"steps": 9_600, "sac": sac, "ppo": {"rollout": 40, "gamma": 0.9, "entropy": 0.0}}

    def spec(self) -> Spec:
        image = Field("image", (self.size, self.size, 3 * self.frames), frames=self.frames)
        return Spec(image, Continuous((-1.0, -1.0), (1.0, 1.0)), has_success=True)

    def splits(self, seed: int) -> dict[str, ContextSet]:
        train = Factors(background=Integers(0, self.train_backgrounds), brightness=self.brightness)
        validation, test = (
            Factors(background=Integers(n * HELD_OUT, (n + 1) * HELD_OUT), brightness=1.0) for n in (1, 2)
        )
        return {
            "train": train,
            "validation": validation,
            "test": test,
            "test_easy": test.but(brightness=self.brightness),
        }

    def shortest_limit(self) -> int:
        return EPISODE

    def longest_episode(self) -> int:
        return EPISODE

    def reset(self, context: Context, noise: Tensor) -> State:
        place, time = WALL * (2 * noise[:, :2].float() - 1), 1000 * noise[:, 2].float()
        frames = self._picture(place, time, context).repeat(1, 1, 1, self.frames)
        return {"place": place, "speed": torch.zeros_like(place), "time": time, "frames": frames}

    def step(self, state: State, action: Tensor, context: Context, noise: Tensor) -> Outcome:
        speed = KEPT_SPEED * state["speed"] + PUSH * action.float().clamp(-1, 1) + SLOPE * state["place"]
        place, time = (state["place"] + speed).clamp(-WALL, WALL), state["time"] + 1
        frames = torch.cat([state["frames"][..., 3:], self._picture(place, time, context)], -1)
        moved = {"place": place, "speed": place - state["place"], "time": time, "frames": frames}
        distance = place.norm(dim=-1)
        has_won = (distance < NEAR) & (state["steps"] == EPISODE)
        return Outcome(moved, (-(distance / 0.4).square()).exp(), torch.zeros_like(has_won), has_won)

    def observe(self, state: State, context: Context) -> Tensor:
        return state["frames"]

    def expert(self, state: State, context: Context) -> Tensor:
        """Not the best there is, but close: it aims to halve the distance on each step."""
        return (-((0.5 + SLOPE) * state["place"] + KEPT_SPEED * state["speed"]) / PUSH).clamp(-1, 1)

    def _picture(self, place: Tensor, time: Tensor, context: Context) -> Tensor:
        """uint8 [n, size, size, 3]. Planes come first until the end, as that is much faster on a CPU."""
        axis = (torch.arange(self.size, device=place.device) + 0.5) * (2 / self.size) - 1
        looks = level_noise(context["background"], 0, 9 + 7 * BLOBS)[..., None, None]
        time, waves, blobs = time.view(-1, 1, 1, 1), looks[:, :9], looks[:, 9:].unflatten(1, (BLOBS, 7))

        def offsets(centre: Tensor) -> tuple[Tensor, Tensor]:
            return axis - centre[:, :1], axis[:, None] - centre[:, 1:]

        def covered(depth: Tensor) -> Tensor:  # edges are soft, so a picture shows less than a pixel's move
            return (depth * (self.size / 2) + 0.5).clamp(0, 1)

        across, down, pace = (2 * waves[:, 6:] - 1).split(1, 1)
        image = waves[:, :3].lerp(
            waves[:, 3:6], 0.5 + 0.5 * (8 * (across * axis + down * axis[:, None]) + pace * time).sin()
        )
        for blob in blobs.unbind(1):
            x, y = offsets(WALL * ((0.1 + 0.2 * blob[:, 3:5]) * time + 2 * math.pi * blob[:, 5:]).sin())
            image = image.lerp(blob[:, :3], covered(BLOB - (x * x + y * y).sqrt()))
        x, y = offsets(place[..., None, None])
        rim, centre = (covered(side - x.abs()) * covered(side - y.abs()) for side in (RIM, PUCK))
        image = context["brightness"].float().view(-1, 1, 1, 1) * image * (1 - rim) + centre
        return (255 * image + 0.5).to(torch.uint8).permute(0, 2, 3, 1).contiguous()
