"""The jumping task, as in Agarwal et al. (2021)."""

from typing import Any, Literal

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.contexts import ContextSet, Listed
from zsgzoo.envs.spaces import Discrete, Field, Spec
from zsgzoo.envs.tensor import Context, Outcome, State, TensorEnvironment
from zsgzoo.errors import UsageError
from zsgzoo.options import option

SIDE, EXIT = 60, 56
AGENT_WIDTH, OBSTACLE_WIDTH, HEIGHT = 5, 9, 10
JUMP_STEPS, TAKE_OFF_DISTANCE, BONUS = 32, 14, 100
LEGAL = {"obstacle_position": (14, 47), "floor_height": (0, 40)}
OBSTACLE_COLOURS = {"white": (128,), "red": (128, 0, 0), "green": (0, 128, 0)}

Task = tuple[int, int]
POSITIONS, HEIGHTS = range(20, 46), range(10, 21)
GRIDS = {"wide": (range(20, 46, 5), (10, 15, 20)), "narrow": (range(28, 39, 2), (13, 15, 17))}
TRAINING_TASKS = 18


def training_tasks(grid: str, seed: int) -> list[Task]:
    if grid in GRIDS:
        positions, heights = GRIDS[grid]
        return [(position, height) for position in positions for height in heights]
    generator = np.random.RandomState(seed % 2**32)  # as the published runs drew them, repeats included
    drawn = [generator.choice(values, TRAINING_TASKS).tolist() for values in (POSITIONS, HEIGHTS)]
    return list(zip(*drawn, strict=True))


class Jumping(TensorEnvironment):
    """Run to the right and jump over an obstacle, from pixels. Only one moment of take-off clears it.

    Contexts: the obstacle's position, from 20 to 45, by the floor's height, from 10 to 20: 286 tasks, of which
    18 are for training. An episode succeeds by reaching the exit or, with a green obstacle, by running into it
    on the ground. It has an expert, for learner=imitation.

    Splits: test is every other task. As in the paper, validation lies within it: the tasks next to a training
    task, 54 on the wide grid. test_untouched is the rest, on which nothing is ever chosen.

    Source: Agarwal et al. 2021, arXiv:2101.05265, and the environment that it uses.
    """

    name = "jumping"
    color: Literal["white", "red", "green"] = option("white", "Of the obstacle. A green one is to be hit, not cleared")
    grid: Literal["wide", "narrow", "random"] = option("wide", "The training tasks; random draws them by the seed")
    frames: int = option(2, "The latest frames that an observation holds: 1, or 2 to show motion", ge=1, le=2)
    gymnasium_defaults = {"frames": 1}

    def defaults(self) -> dict[str, Any]:
        return {
            "steps": 2_048_000,
            "compile": False,  # a graph would compute every patch
            "net": {"encoder": "padded_nature", "init": "glorot", "sparse": True},
            "imitation": {"minibatches": 4, "balance": True, "decay": 0.999},
            "eval": {"actions": "greedy", "episodes": len(POSITIONS) * len(HEIGHTS), "repeat": False},
        }

    def spec(self) -> Spec:
        channels = self.frames * len(OBSTACLE_COLOURS[self.color])
        return Spec(Field("image", (SIDE, SIDE, channels)), Discrete((2,)), has_success=True)

    def splits(self, seed: int) -> dict[str, ContextSet]:
        train = training_tasks(self.grid, seed)
        test = [(p, f) for p in POSITIONS for f in HEIGHTS if (p, f) not in train]
        near = [(p, f) for p, f in test if any(abs(p - q) + abs(f - g) == 1 for q, g in train)]
        tasks = {"train": train, "validation": near, "test": test, "test_untouched": [t for t in test if t not in near]}
        return {name: Listed([dict(zip(LEGAL, task, strict=True)) for task in tasks[name]]) for name in tasks}

    def why_validation_is_tested(self) -> str:
        return "the paper's test set includes it, and test_untouched leaves it out"

    def why_tests_vary(self) -> str | None:
        return "it is whatever the seed did not draw for training" if self.grid == "random" else None

    def complete(self, given: TensorDict, default: TensorDict) -> TensorDict:
        context = super().complete(given, default)
        for key, (low, high) in LEGAL.items():
            if not low <= (value := int(context[key])) <= high:
                raise UsageError(f"{key}={value} does not fit the scene: give one from {low} to {high}.")
        return context

    def shortest_limit(self) -> int:
        return EXIT

    def reset(self, context: Context, noise: Tensor) -> State:
        """The agent's x is the number of steps taken. `jump` counts the steps since take-off, and is 0 on the floor."""
        zeros = torch.zeros_like(context["floor_height"])
        return {"jump": zeros, "last_jump": zeros, "has_hit": zeros > 0}

    def step(self, state: State, action: Tensor, context: Context, noise: Tensor) -> Outcome:
        x, obstacle = state["steps"], context["obstacle_position"]
        jump = (state["jump"] + ((state["jump"] > 0) | (action == 1))) % JUMP_STEPS
        touches = (obstacle - AGENT_WIDTH < x) & (x < obstacle + OBSTACLE_WIDTH) & (_lift(jump) < HEIGHT)
        hits, exits = touches & ~state["has_hit"], x >= EXIT
        after = {"jump": jump, "last_jump": state["jump"], "has_hit": state["has_hit"] | hits}
        reward = torch.where(hits, -1, 1 + BONUS * exits)
        if self.color == "green":
            collects = hits & (jump == 0)
            return Outcome(after, reward + BONUS * collects, exits, collects)
        return Outcome(after, reward, hits | exits, exits & ~hits)

    def expert(self, state: State, context: Context) -> Tensor:
        return ((state["steps"] == context["obstacle_position"] - TAKE_OFF_DISTANCE) & (self.color != "green")).long()

    def observe(self, state: State, context: Context) -> Tensor:
        x = state["steps"]
        frames = [self._frame(x, state["jump"], context)]
        if self.frames == 2:
            frames.insert(0, self._frame(x - 1, state["last_jump"], context) * (x > 0)[:, None, None, None])
        return torch.cat(frames, -1)

    def _frame(self, x: Tensor, jump: Tensor, context: Context) -> Tensor:
        """As in the original, row 0 is the bottom of a grey frame and the top of a coloured one."""
        floor, columns = context["floor_height"], torch.arange(SIDE, device=x.device)
        rows = columns if self.color == "white" else columns.flip(0)

        def box(left: Tensor, width: int, bottom: Tensor) -> Tensor:
            across, up = columns - left[:, None], rows - bottom[:, None]
            return ((up >= 0) & (up < HEIGHT))[:, :, None] & ((across >= 0) & (across < width))[:, None]

        edges = columns % (SIDE - 1) == 0
        lines = (edges | (rows == floor[:, None]))[:, :, None] | edges
        obstacle = box(context["obstacle_position"], OBSTACLE_WIDTH, floor) & ~lines
        white = (lines | (box(x, AGENT_WIDTH, floor + _lift(jump)) & ~obstacle)).byte() * 255
        return torch.stack([white + obstacle.byte() * shade for shade in OBSTACLE_COLOURS[self.color]], -1)

    def render(self, state: State, context: Context) -> np.ndarray:
        frame = self._frame(state["steps"], state["jump"], context)[0]
        return (frame.flip(0).repeat(1, 1, 3) if self.color == "white" else frame).numpy()


def _lift(jump: Tensor) -> Tensor:
    return torch.minimum(jump, JUMP_STEPS - jump)
