"""What `auto` chooses. It goes by the config and by rough costs, never by a timing, so that it repeats."""

import logging
import os
import platform
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from zsgzoo.engine.plan import Plan, Precision, available_cores, resolve_device

logger = logging.getLogger("zsgzoo")

Auto = Literal["auto"]

# Costs on one CPU core, which only have to put a run on the right side of a break-even point.
COMPILE_SECONDS, STACKING_SECONDS = 40.0, 6.0
SECONDS_SAVED_PER_ACTING_STEP = 2.5e-4
SECONDS_SAVED_PER_UPDATE = 1e-3
SECONDS_SAVED_PER_ACTIVATION = 1e-8
SAVING_ON_SMALL_IMAGES = 3
# The cost of calls, as a share of an eager run's.
CALLS_WHEN_COMPILED, CALLS_WHEN_STACKED = 0.08, 1.4
# A second thread repays its hand-overs only on minibatches with this many activations.
ACTIVATIONS_PER_THREAD = 400_000
# A micro-batch whose activations number about this many for each thread keeps each layer's share in cache.
ACTIVATIONS_PER_MICRO_BATCH = 7_000_000
# Beyond these, a stack's time is all arithmetic, and a larger one only has more to lose.
MOST_STACKED_ON_A_CPU, MOST_STACKED_ON_A_GPU = 32, 256
ACTIVATIONS_THAT_FILL_A_GPU = 200_000_000

_DEFAULT_COMPILERS = {"Darwin": "clang++", "Windows": "cl"}


@dataclass(frozen=True)
class Workload:
    """What a run will ask of the engine."""

    acting_steps: int
    updates: int
    minibatch: int
    activations: int
    """Numbers that the network computes for one sample."""
    convolutional: bool
    simulates_on_host: bool

    @property
    def call_seconds(self) -> float:
        """The time of an eager run that goes to calls, rather than to arithmetic."""
        seconds = self.acting_steps * SECONDS_SAVED_PER_ACTING_STEP + self.updates * SECONDS_SAVED_PER_UPDATE
        return seconds * (SAVING_ON_SMALL_IMAGES if self.convolutional else 1)

    def seconds_saved_by_compiling(self, seeds: int) -> float:
        if seeds == 1:
            return self.call_seconds
        fused = seeds * self.updates * self.minibatch * self.activations * SECONDS_SAVED_PER_ACTIVATION
        return CALLS_WHEN_STACKED * self.call_seconds + fused


def choose_plan(
    work: Workload,
    device: str,
    compile: bool | Auto,
    threads: int | Auto,
    precision: Precision | Auto = "auto",
    stack: Sequence[int] = (),
) -> Plan:
    device, seeds = resolve_device(device), len(stack) or 1
    on_cpu = device.startswith("cpu")
    if threads == "auto":
        useful = work.minibatch * work.activations // ACTIVATIONS_PER_THREAD
        threads = available_cores() if work.simulates_on_host and work.convolutional else max(1, useful)
        threads = min(threads, available_cores())
    micro_batch = max(16, ACTIVATIONS_PER_MICRO_BATCH // work.activations)
    splits = on_cpu and work.convolutional and work.minibatch >= 2 * micro_batch and not stack
    micro_batch = min(micro_batch * threads, work.minibatch // 2)
    if compile == "auto":  # on a CPU, large convolutions are no faster compiled
        compile = not splits and work.seconds_saved_by_compiling(seeds) > COMPILE_SECONDS
    if compile and on_cpu and not shutil.which(os.environ.get("CXX", _DEFAULT_COMPILERS.get(platform.system(), "g++"))):
        logger.warning("No C++ compiler was found, so this run is not compiled. Install one, or set CXX, to compile.")
        compile = False
    if precision == "auto":
        precision = "bfloat16" if not on_cpu and torch.cuda.get_device_capability(device) >= (8, 0) else "float32"
    plan = Plan(device, threads, compile, micro_batch=micro_batch if splits else None, stack=[*stack])
    plan.precision = precision if work.convolutional else "float32"
    return plan


def largest_stack(work: Workload, device: str) -> int:
    if device.startswith("cpu"):
        return MOST_STACKED_ON_A_CPU
    return max(1, min(MOST_STACKED_ON_A_GPU, ACTIVATIONS_THAT_FILL_A_GPU // (work.minibatch * work.activations)))


def why_stacking_is_slower(work: Workload, device: str, seeds: int, compile: bool | Auto) -> str | None:
    """Why that many seeds are better trained one after another, if they are."""
    if device.startswith("cpu") and work.convolutional:
        return "on a CPU, convolutions gain little from stacking"
    if compile is False:
        return "compile=false asks for eager steps"
    calls, saved = work.call_seconds, work.seconds_saved_by_compiling(seeds)
    compiled = COMPILE_SECONDS + CALLS_WHEN_COMPILED * calls
    apart = compiled + (seeds - 1) * CALLS_WHEN_COMPILED * calls
    if compile == "auto":
        fused = saved - CALLS_WHEN_STACKED * calls  # which runs that are apart go without as well
        apart, compiled = apart if calls > COMPILE_SECONDS else seeds * calls + fused, min(compiled, saved)
    return None if STACKING_SECONDS + compiled < apart else "the runs are too short to repay tracing a stack"
