"""A dry run: what a study would do, and about how long that would take on this machine."""

import statistics
import time
from dataclasses import astuple, replace
from datetime import timedelta
from pathlib import Path

from rich.console import Group
from rich.text import Text

from zsgzoo.runs.config import RunConfig
from zsgzoo.runs.display import new_table
from zsgzoo.runs.folder import RunFolder
from zsgzoo.runs.lockstep import why_a_stack_fails
from zsgzoo.runs.training import Training
from zsgzoo.studies.manifest import Entry
from zsgzoo.studies.stacks import Stacking

# After this long, the cells that are left are taken to be as fast as the average of those timed.
TIMING_SECONDS = 120.0
SECONDS_PER_CELL = 0.3
# An iteration that computes more activations than this takes seconds, so a part of one is timed.
MOST_TIMED_ACTIVATIONS = 3 * 10**8


def preview(study: Path, cells: list[tuple[Entry, RunConfig, list[int], Stacking]], at_once: int) -> Group:
    """`cells` holds each cell with its config, the seeds that are still to be run, and how they stack."""
    table = new_table("Dry run", ["env", "cell", "trained"], ["to run", "finished", "each"])
    timer, total, longest, reasons = _Timer(), 0.0, 0.0, dict[str, list[str]]()
    for entry, config, seeds, stacking in cells:
        stacks, reason = timer.tried(config, stacking)
        if reason and len(seeds) > 1:
            reasons.setdefault(reason, []).append(f"{entry.env} {entry.label}")
        runs = [RunFolder(entry.folder(study, seed)) for seed in entry.seeds if seed not in seeds]
        times = [result["seconds"]["total"] for run in runs if (result := run.read_result())]
        each = statistics.mean(times) if times else timer.seconds(config) if seeds else 0
        left = [1 - RunFolder(entry.folder(study, seed)).latest_row()["step"] / entry.steps for seed in seeds]
        total, longest = total + each * sum(left), max(longest, each * max(left, default=0))
        ways = {f"in stacks of {len(stacks[seed])}" if len(stacks[seed]) > 1 else "in processes" for seed in seeds}
        names = map(Text, (entry.env, entry.label, ", ".join(sorted(ways))))
        table.add_row(*names, str(len(seeds)), str(len(times)), _clock(each))
    count = sum(len(seeds) for _, _, seeds, _ in cells)
    return Group(
        table,
        *(Text(f"{_some(names)} not stacked, because {reason}.") for reason, names in reasons.items()),
        Text(f"{count} runs to do: about {_clock(max(longest, total / at_once))} with {at_once} at once."),
        Text("Times come from a cell's finished runs, or else from a few eager iterations here, without evaluation."),
        Text("Runs that are stacked or compiled take less."),
    )


def _some(cells: list[str]) -> str:
    return f"{cells[0]} is" if len(cells) == 1 else f"{cells[0]} and {len(cells) - 1} more are"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class _Timer:
    def __init__(self) -> None:
        self.seconds_per_step: dict[tuple[object, ...], float] = {}
        self.obstacles: dict[tuple[str, ...], str | None] = {}
        self.deadline = time.perf_counter() + TIMING_SECONDS

    def tried(self, config: RunConfig, stacking: Stacking) -> Stacking:
        """`stacking`, unless two seeds of such a cell turn out not to stack."""
        kind = (config.env_label, config.learner.cls.name, config.method_label)
        if len(seeds := max(stacking.stacks.values(), key=len, default=[])) < 2:
            return stacking
        if kind not in self.obstacles and time.perf_counter() < self.deadline:
            self.obstacles[kind] = why_a_stack_fails(config, seeds[:2])
        obstacle = self.obstacles.get(kind)
        return Stacking({seed: [seed] for seed in stacking.stacks}, obstacle) if obstacle else stacking

    def seconds(self, config: RunConfig) -> float:
        training = Training(config.changed(compile=False, stack=False))
        kind = (config.env_label, config.method_label, *astuple(training.workload))
        if kind not in self.seconds_per_step:
            if time.perf_counter() > self.deadline:
                return training.total_steps * statistics.mean(self.seconds_per_step.values())
            self.seconds_per_step[kind] = _seconds_per_step(training)
        return training.total_steps * self.seconds_per_step[kind]


def _seconds_per_step(training: Training) -> float:
    learner, config = training.learner, training.config
    computed = training.workload.updates / training.iterations * training.workload.minibatch * learner.agent.activations
    if changes := learner.steady() | (learner.shortened() if computed > MOST_TIMED_ACTIVATIONS else {}):
        training = Training(replace(config, learner=replace(config.learner, options=config.learner.options | changes)))
    times: list[float] = []
    with training.started() as learner:
        while sum(times[1:]) < SECONDS_PER_CELL and sum(times) < 10 * SECONDS_PER_CELL:
            started = time.perf_counter()
            learner.iterate()
            times.append(time.perf_counter() - started)
    return statistics.median(times[1:] or times) / learner.steps_per_iteration
