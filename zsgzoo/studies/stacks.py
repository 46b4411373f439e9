"""Which seeds of a cell train together, with stacked weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

from zsgzoo.engine.choice import largest_stack, why_stacking_is_slower
from zsgzoo.errors import UsageError
from zsgzoo.memory import memory_of
from zsgzoo.runs.folder import RunFolder
from zsgzoo.runs.settings import read_settings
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
    """For each seed that is stacked, all the seeds of its stack."""
    reason: str | None
    """Why the others are not."""


def stack_seeds(
    cell: Stackability, seeds: Sequence[int], begun: Mapping[int, RunFolder], workers: int, at_once: int
) -> Stacking:
    """Seeds that have `begun` keep their stack. The rest keep `workers` of the `at_once` processes busy."""
    recorded = {
        seed: read_settings(run.config).values.get("stack") for seed, run in begun.items() if run.config.exists()
    }
    stacks = {seed: stack for seed, stack in recorded.items() if isinstance(stack, list) and cell.wanted is not False}
    fresh, limit = [seed for seed in seeds if seed not in begun], max(1, min(cell.largest, cell.fitting // at_once))
    count = max(math.ceil(len(fresh) / limit), 1 if cell.wanted else workers)
    groups = [fresh[len(fresh) * part // count : len(fresh) * (part + 1) // count] for part in range(count)]
    size, reason = max(map(len, groups)), cell.obstacle
    if size < 2:
        reason = reason or ("each has a process to itself" if fresh else "they began so")
    if not (reason := reason or (None if cell.wanted else cell.why_slower(size))):
        stacks |= {seed: group for group in groups if len(group) > 1 for seed in group}
    return Stacking(stacks, reason)
