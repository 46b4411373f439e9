"""An environment with Procgen's frames and actions that costs almost nothing, for timing the learner on a GPU."""

import torch
from torch import Tensor

from zsgzoo import ContextSet, Discrete, Factors, Field, Integers, Outcome, Spec, TensorEnvironment
from zsgzoo.envs.tensor import Context, State

SIDE, ACTIONS, LIMIT = 64, 15, 100


def frames(number: Tensor) -> Tensor:
    pattern = torch.arange(SIDE * SIDE * 3, device=number.device).view(SIDE, SIDE, 3)
    return (pattern * (1 + number[:, None, None, None]) % 256).to(torch.uint8)


class Frames(TensorEnvironment):
    """Name the number behind a striped picture."""

    name = "frames"

    def spec(self) -> Spec:
        return Spec(Field("image", (SIDE, SIDE, 3)), Discrete((ACTIONS,)))

    def splits(self, seed: int) -> dict[str, ContextSet]:
        names = enumerate(("train", "validation", "test"))
        return {name: Factors(seed=Integers(100 * place, 100 * place + 100)) for place, name in names}

    def shortest_limit(self) -> int:
        return LIMIT

    def reset(self, context: Context, noise: Tensor) -> State:
        return {"number": context["seed"] % ACTIONS}

    def step(self, state: State, action: Tensor, context: Context, noise: Tensor) -> Outcome:
        is_right, never = action == state["number"], torch.zeros_like(action, dtype=torch.bool)
        return Outcome({"number": (state["number"] + action + 1) % ACTIONS}, is_right.float(), never, never)

    def observe(self, state: State, context: Context) -> Tensor:
        return frames(state["number"])
