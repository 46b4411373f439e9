"""Which seeds of a cell train together, with stacked weights."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

from zsgzoo.engine.choice import largest_stack, why_stacking_is_slower
from zsgzoo.errors import UsageError
from zsgzoo.memory import memory_of
from zsgzoo.runs.training import Training

# Each run that logs to W&B keeps a process of its own for that.
MOST_STACKED_WITH_WANDB = 16


class Stackability(NamedTuple):
    """What building one of a cell's runs showed."""

    wanted: bool | None
    """None leaves it to whichever is faster."""
    obstacle: str | None
    largest: int
    fitting: int
    """How many seeds the device has memory for."""
    why_slower: Callable[[int], str | None]

    @classmethod
    def of(cls, training: Training, stack: object, is_remote: bool) -> Self:
        config, work, device = training.config, training.workload, training.plan.device
        obstacle = "a cluster gives each run resources of its own" if is_remote else training.why_not_stacked()
        if stack is True and obstacle:
            raise UsageError(f"stack=true is not possible, because {obstacle}: use stack=auto.")
        largest = largest_stack(work, device)
        return cls(
            wanted=stack if isinstance(stack, bool) else None,
            obstacle="stack=false" if stack is False else obstacle,
            largest=largest if config.wandb.mode == "off" else min(largest, MOST_STACKED_WITH_WANDB),
            fitting=memory_of(device) // (2 * training.bytes_per_seed),  # the needs are lower bounds
            why_slower=partial(why_stacking_is_slower, work, device, compile=config.general.compile),
        )


class Stacking(NamedTuple):
    stacks: dict[int, list[int]]
    """For each seed, all those that train with it, itself included."""
    reason: str | None
    """Why some train alone."""

    def key(self, seed: int) -> list[int] | bool:
        """That seed's value of the key `stack`."""
        return len(self.stacks[seed]) > 1 and self.stacks[seed]

    def added_to(self, earlier: Sequence[list[int]]) -> list[list[int]]:
        """A record of every stack, in which a seed's last is the one that holds."""
        now = [*{stack[0]: stack for stack in self.stacks.values()}.values()]
        return [stack for stack in earlier if stack not in now] + now


def stack_seeds(
    cell: Stackability, seeds: Sequence[int], earlier: Sequence[list[int]], workers: int, at_once: int
) -> Stacking:
    """Seeds keep their `earlier` stacks. The rest keep `workers` of the `at_once` processes busy."""
    latest = {seed: stack for stack in earlier for seed in stack}
    stacks = {s: latest[s] for s in seeds if s in latest and cell.wanted in (None, len(latest[s]) > 1)}
    fresh, limit = [seed for seed in seeds if seed not in stacks], max(1, min(cell.largest, cell.fitting // at_once))
    count = max(math.ceil(len(fresh) / limit), 1 if cell.wanted else workers)
    groups = [fresh[len(fresh) * part // count : len(fresh) * (part + 1) // count] for part in range(count)]
    size, reason = max(map(len, groups)), cell.obstacle
    if size < 2:
        reason = reason or ("each has a process to itself" if fresh else "the study began so")
    reason = reason or (None if cell.wanted else cell.why_slower(size))
    stacks |= {seed: [seed] if reason else group for group in groups for seed in group}
    return Stacking(stacks, reason if any(len(stack) == 1 for stack in stacks.values()) else None)
