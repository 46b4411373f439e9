"""Whatever makes a comparison less than like for like, or less than complete."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from zsgzoo.studies.report import ReportOptions
from zsgzoo.studies.report.reading import Found, Run, differing_keys
from zsgzoo.studies.report.tasks import Task, is_env_option, is_tunable
from zsgzoo.studies.report.text import counted, printable, some, spanned

STEPS_TOLERANCE = 1.05
"""Budgets are rounded up to whole rollouts, so runs may differ by this factor in the steps that they took."""
UNFAIR = ("budgets", "evaluation modes", "environment options")
"""Runs that differ in one of these have no winner. Other differences can be the point of a study."""


@dataclass(frozen=True)
class Flag:
    title: str
    text: str


def differences(task: Task) -> Iterator[tuple[str, str]]:
    """What is unequal among the task's entries, and how."""
    entries = list(task.entries.values())
    named_runs = [(entry.name, run) for entry in entries for run in entry.cell.runs]
    keys = differing_keys([entry.cell for entry in entries])
    # Where episodes end every run, the steps are only a cap that none met.
    by_episodes = all(_spent_its_episodes(run, entry.cell.config) for entry in entries for run in entry.cell.runs)
    budgets = ("episodes",) if by_episodes else ("steps", "episodes")
    for key in keys:
        holders = [entry for entry in entries if key in entry.cell.config]
        aspect = "budgets" if key in budgets else "networks" if key.startswith("net.") else None
        if is_env_option(key, task.env):
            aspect = "environment options"
        elif key.startswith(f"{holders[0].cell.config.get('learner')}."):
            aspect = None if all(key in entry.cell.setting for entry in holders) else "learner options"
        if aspect:
            yield aspect, f"{key} is {_who_has((entry.cell.config[key], entry.name) for entry in holders)}"
    taken = [(run.result.steps, e.name) for e in entries for run in e.cell.runs if _spent_its_steps(run, e.cell.config)]
    played = [(run.result.episodes.played, name) for name, run in named_runs if run.result.episodes]
    if by_episodes and "episodes" not in keys and played and max(played)[0] > STEPS_TOLERANCE * min(played)[0]:
        yield "budgets", f"the episodes played, kept or not, were {_who_has(played)}"
    if "steps" not in keys and taken and max(taken)[0] > STEPS_TOLERANCE * min(taken)[0]:
        yield "budgets", f"whole rollouts made the steps taken {_who_has(taken)}"
    facts: list[tuple[str, str, Callable[[Run], Hashable]]] = [
        ("evaluation modes", "eval.actions", lambda run: run.result.splits[task.split].actions),
        ("evaluation modes", "eval.episodes", lambda run: run.result.splits[task.split].episodes),
        ("starting points", "init_from", lambda run: "saved weights" if run.result.init_from else "unset"),
    ]
    for aspect, key, fact in facts:
        if len({fact(run) for _, run in named_runs}) > 1:
            yield aspect, f"{key} is {_who_has((fact(run), name) for name, run in named_runs)}"


def code_differences(runs: list[Run]) -> Iterator[tuple[str, str]]:
    for aspect, field, length in (("code", "sha256", 8), ("package versions", "versions", None)):
        seen: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
        for run in runs:
            for key, value in getattr(run.result.code, field).items():
                seen[key][str(value)].append(run)
        for key, holders in seen.items():
            if len(holders) > 1:
                parts = (
                    f"{v[:length]} in {counted(len(held), 'run')} (such as {held[0].path})"
                    for v, held in holders.items()
                )
                yield aspect, f"{key} is {some(parts)}"


def raise_flags(found: Found, tasks: list[Task], options: ReportOptions) -> list[Flag]:
    where = defaultdict(list)
    for task in tasks:
        for title, text in _task_flags(task, options):
            where[title, text].append(task.env if title == "Swept" else task.title)
    flags = [
        *_run_flags(found),
        *((f"Unequal {aspect}", text) for aspect, text in code_differences(found.runs)),
        *((title, f"On {some(titles)}, {text}") for (title, text), titles in where.items()),
    ]
    return [Flag(title, printable(f"{text}.")) for title, text in flags]


def _run_flags(found: Found) -> Iterator[tuple[str, str]]:
    if failed := found.lost("failed"):
        yield "Failed runs", f"{counted(len(failed), 'run')} failed, which the scores leave out: {some(failed)}"
    if unfinished := found.lost("unfinished"):
        yield "Unfinished runs", f"{counted(len(unfinished), 'run')} not finished: {some(unfinished)}"
    for path, why in found.damaged.items():
        yield "Damaged file", f"{path} {why}, and is left out"
    if found.repeats:
        text = f"{counted(len(found.repeats), 'seed')} met twice, and counted once; left out: "
        text += some(again.path for _, again in found.repeats)
        if unlike := sum(first.result.weights_sha256 != again.result.weights_sha256 for first, again in found.repeats):
            text += f". The final weights differ in {unlike:,} of them"
        yield "Repeated seeds", text
    if restarted := [run.path for run in found.runs if any(r.episodes_restarted for r in run.result.resumes)]:
        yield "Inexact resumes", f"episodes restarted on resuming {some(restarted)}, so a repeat will differ"


def _task_flags(task: Task, options: ReportOptions) -> Iterator[tuple[str, str]]:
    entries = list(task.entries.values())
    yield from ((f"Unequal {aspect}", text) for aspect, text in differences(task))
    if task.setting:
        yield "Swept", f"each value of {some(task.setting)} is ranked apart"
    if len(counts := {len(entry.cell.runs) for entry in entries}) > 1:
        yield "Unequal seeds", f"methods have {spanned(counts)} finished seeds"
    if early := [e.name for e in entries if any(_stopped_early(run, e.cell.config) for run in e.cell.runs)]:
        yield "Stopped early", f"runs of {some(early)} ended before their budget"
    if unranked := [cell.label for cell in task.cells if task.split not in cell.splits]:
        yield "Not ranked", f"{task.split} was not evaluated for {some(unranked)}"
    tuned = [entry.cell.arm for entry in entries if any(is_tunable(key, task.env) for key in entry.setting)]
    if len(set(tuned)) < len(tuned):
        if options.select == "validation":
            yield "Not selected", "no setting can be picked where validation was not evaluated"
        elif task.split not in ("train", "validation"):
            yield "Every setting shown", "the best setting's test score flatters it: add report.select=validation"


def _stopped_early(run: Run, config: dict[str, str]) -> bool:
    return not (_spent_its_steps(run, config) or _spent_its_episodes(run, config))


def _spent_its_steps(run: Run, config: dict[str, str]) -> bool:
    return not config.get("steps", "").isdecimal() or run.result.steps >= int(config["steps"])


def _spent_its_episodes(run: Run, config: dict[str, str]) -> bool:
    budget, spent = config.get("episodes", ""), run.result.episodes
    return budget.isdecimal() and spent is not None and spent.kept >= int(budget)


def _who_has(pairs: Iterable[tuple[Hashable, str]]) -> str:
    names = defaultdict(list)
    for value, name in pairs:
        names[value].append(name)
    return some((f"{value} ({some(holders, 2)})" for value, holders in names.items()), 4)
