"""Tasks: the cells that were set the same problem, and so can be compared."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from zsgzoo.errors import UsageError
from zsgzoo.evaluation import statistics
from zsgzoo.evaluation.statistics import Estimate
from zsgzoo.studies.report import ReportOptions
from zsgzoo.studies.report.reading import Cell, Run, differing_keys
from zsgzoo.studies.report.text import labelled


def is_env_option(key: str, env: str) -> bool:
    return key.startswith(f"{env.partition(':')[0]}.")


def sets_problem(key: str, env: str) -> bool:
    """Whether the key changes the problem, the budget or the yardstick, rather than the method."""
    return key in ("steps", "episodes") or key.startswith("eval.") or is_env_option(key, env)


def is_tunable(key: str, env: str) -> bool:
    return key not in ("learner", "method") and not sets_problem(key, env)


@dataclass(eq=False)
class Entry:
    """A cell as it stands in a task."""

    name: str
    """The same in every task that the method takes part in."""
    cell: Cell
    setting: dict[str, str]
    """The part of the cell's setting that is in the name."""
    means: dict[str, Estimate] = field(default_factory=dict)
    """By split."""
    gap: Estimate | None = None
    picked_from: list[Cell] = field(default_factory=list)
    """The cells that validation chose among, if it did."""

    @property
    def picked(self) -> str:
        """The setting that validation chose."""
        tuned = {key: value for key, value in self.cell.setting.items() if is_tunable(key, self.cell.env)}
        return labelled("", tuned) if self.picked_from else ""

    @property
    def seconds(self) -> float:
        """Of training, for an average run."""
        return float(np.mean([run.result.seconds.training for run in self.cell.runs]))


@dataclass(eq=False)
class Task:
    env: str
    setting: dict[str, str]
    """Its values of the problem's options that were swept."""
    cells: list[Cell]
    score: str
    """"success" or "return"."""
    entries: dict[str, Entry] = field(default_factory=dict)
    """The best first."""

    @property
    def title(self) -> str:
        setting = {k.partition(".")[2] if is_env_option(k, self.env) else k: v for k, v in self.setting.items()}
        return labelled(self.env, setting) + (" (diagnostic)" if self.is_diagnostic else "")

    @cached_property
    def runs(self) -> list[Run]:
        return [run for cell in self.cells for run in cell.runs]

    @cached_property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(name for cell in self.cells for name in cell.splits))

    @cached_property
    def split(self) -> str:
        """The one to rank on."""
        return min(self.splits, key=lambda name: {"test": 0, "validation": 2, "train": 3}.get(name, 1))

    @cached_property
    def is_diagnostic(self) -> bool:
        return any(run.result.problem.diagnostic for run in self.runs)

    @cached_property
    def has_score_range(self) -> bool:
        return all(run.result.problem.score_range for run in self.runs)

    def shift(self, split: str) -> str:
        """The kind of shift from the training contexts, if the runs agree on it."""
        kinds = {run.result.splits[split].shift for run in self.runs if split in run.result.splits}
        return (kinds.pop() or "") if len(kinds) == 1 and split != "train" else ""


def make_tasks(cells: list[Cell], options: ReportOptions) -> list[Task]:
    by_env = defaultdict(list)
    for cell in cells:
        if cell.splits:
            by_env[cell.env].append(cell)
    tasks = []
    for env, of_env in by_env.items():
        swept, score, groups = _swept_keys(of_env), _score(of_env, options), defaultdict(list)
        for cell in of_env:
            groups[tuple(cell.config.get(key, "unset") for key in swept)].append(cell)
        tasks += [Task(env, dict(zip(swept, values, strict=True)), group, score) for values, group in groups.items()]
    for task in tasks:
        entries = [entry for entry in _entries(task, options) if task.split in entry.cell.splits]
        for entry in entries:
            _describe(entry, task)
        task.entries = {entry.name: entry for entry in sorted(entries, key=lambda e: -e.means[task.split].value)}
    return [task for task in tasks if task.entries]


def _swept_keys(cells: list[Cell]) -> list[str]:
    """The problem's keys of which one arm met several values. Any other difference is between arms, and is flagged."""
    by_arm = defaultdict(list)
    for cell in cells:
        by_arm[cell.arm].append(cell)
    keys = (key for group in by_arm.values() for key in differing_keys(group))
    return [key for key in dict.fromkeys(keys) if sets_problem(key, cells[0].env)]


def _score(cells: list[Cell], options: ReportOptions) -> str:
    results = [run.result for cell in cells for run in cell.runs]
    splits = [split for result in results for split in result.splits.values()]
    has_success = all(played.success is not None for split in splits for played in (split, *split.adapted.values()))
    if options.score == "success" and not has_success:
        raise UsageError(f"{cells[0].env} defines no success: use report.score=return, or leave it out.")
    if options.score != "auto":
        return options.score
    return "success" if has_success and not all(result.problem.score_range for result in results) else "return"


def _entries(task: Task, options: ReportOptions) -> Iterator[Entry]:
    def named(cell: Cell, keeps_tunable: bool) -> Entry:
        setting = {
            key: value
            for key, value in cell.setting.items()
            if ".".join(key.split(".")[:2]) not in task.setting and (keeps_tunable or not is_tunable(key, task.env))
        }
        return Entry(labelled(cell.arm, setting), cell, setting)

    candidates = defaultdict(list)
    for cell in task.cells:
        candidates[named(cell, keeps_tunable=False).name].append(cell)
    for cells in candidates.values():
        if options.select == "validation" and all("validation" in cell.splits for cell in cells):
            entry = named(max(cells, key=lambda cell: cell.scores("validation", task.score).mean()), False)
            entry.picked_from = cells if len(cells) > 1 else []
            yield entry
        else:
            yield from (named(cell, keeps_tunable=True) for cell in cells)


def _describe(entry: Entry, task: Task) -> None:
    splits = entry.cell.splits
    scores = [entry.cell.scores(split, task.score) for split in splits]
    if has_gap := "train" in splits and task.split != "train":
        scores.append(scores[splits.index("train")] - scores[splits.index(task.split)])
    estimates = statistics.estimates(statistics.mean, [np.stack(scores)])
    entry.means, entry.gap = dict(zip(splits, estimates, strict=False)), estimates[-1] if has_gap else None
