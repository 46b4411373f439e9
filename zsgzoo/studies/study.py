"""Carrying out a grid of runs: skipping what is finished, resuming what is not, and reporting."""

import math
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Group

from zsgzoo.errors import UsageError, unknown
from zsgzoo.memory import memory_of, refuse_unless_it_fits
from zsgzoo.runs.config import RunConfig, resolve
from zsgzoo.runs.display import progress_bars
from zsgzoo.runs.folder import RunFolder, claimed, default_path, refuse_if_used
from zsgzoo.runs.provenance import changed_code
from zsgzoo.runs.saved import Run
from zsgzoo.runs.settings import STUDY_KEYS, Settings, stored_settings
from zsgzoo.runs.training import Training
from zsgzoo.studies.estimate import preview
from zsgzoo.studies.grid import expand
from zsgzoo.studies.job import Job
from zsgzoo.studies.launcher import LAUNCHERS, Launch, launcher_class
from zsgzoo.studies.local import places
from zsgzoo.studies.manifest import FILE, Entry, Manifest
from zsgzoo.studies.progress import Display
from zsgzoo.studies.report import Report, ReportOptions, write_report
from zsgzoo.studies.stacks import Stackability, Stacking, stack_seeds


@dataclass
class Study:
    """What `compare` did. In a notebook it shows its report."""

    path: Path
    runs: dict[tuple[str, str], list[Run]] = field(default_factory=dict, repr=False)
    """The finished runs of each (environment, cell) that was asked for."""
    failures: dict[Path, str] = field(default_factory=dict)
    report: Report | None = field(default=None, repr=False)
    """None after a dry run, or if no run has finished."""
    preview: Group | None = field(default=None, repr=False)

    def table(self) -> Group:
        """For the terminal: the scores, or after a dry run the cells."""
        return self.report.table() if self.report else self.preview or Group()

    def _repr_html_(self) -> str | None:
        return self.report._repr_html_() if self.report else None


class Survey(NamedTuple):
    """What building one of a cell's runs showed. Doing so brings out every mistake before any run starts."""

    steps: int
    code: dict[str, Any]
    device: str
    memory_needs: dict[str, int]
    stackability: Stackability


class Work(NamedTuple):
    entry: Entry
    config: RunConfig
    survey: Survey
    seeds: list[int]


def compare(settings: Settings, request: dict[str, str | None], quiet: bool) -> Study:
    """Start a study, or add to one."""
    path = Path(settings.values.get("out") or default_path("study")).expanduser()
    if not (path / FILE).exists():
        refuse_if_used(path)
    conductor = Conductor(path, settings)
    cells, seeds = expand(settings.without("out", *STUDY_KEYS - {"seeds"}))
    surveys = [conductor.survey(cell.config.changed(seed=seeds[0])) for cell in cells]
    with conductor.claim():
        manifest = Manifest.read(path) if (path / FILE).exists() else Manifest()
        entries = manifest.admit(cells, [survey.steps for survey in surveys], seeds)
        manifest.requests += [] if request in manifest.requests else [request]
        work = [Work(e, cell.config, survey, seeds) for e, cell, survey in zip(entries, cells, surveys, strict=True)]
        return conductor.conduct(manifest, work, quiet)


def resume(path: Path, keys: dict[str, Any], quiet: bool) -> Study:
    """Finish every run that a study has been asked for."""
    conductor = Conductor(path, stored_settings(Manifest.read(path).launch, path / FILE).overridden(keys))
    with conductor.claim():
        manifest, work = Manifest.read(path), []
        for entry in manifest.cells:
            config = resolve(stored_settings(entry.config, path / FILE).overridden(keys).without(*STUDY_KEYS))
            work.append(Work(entry, config, conductor.survey(config.changed(seed=entry.seeds[0])), entry.seeds))
        return conductor.conduct(manifest, work, quiet)


class Conductor:
    """Acts on the keys that only a study has."""

    def __init__(self, path: Path, settings: Settings) -> None:
        values = {key: value for key, value in settings.values.items() if key.partition(".")[0] in STUDY_KEYS}
        for key in values.keys() & {"report", *LAUNCHERS}:
            raise UsageError(f"{key} is not a value but holds options: write {key}.OPTION=VALUE.")
        self.path, self.baseline, self.from_file = path, values.get("baseline"), settings.from_file
        self.launch = Launch(**{key: values[key] for key in values.keys() & Launch.declared_options().keys()})
        for key in sorted(values.keys() - settings.from_file):
            if (owner := key.partition(".")[0]) in LAUNCHERS and owner != self.launch.launcher:
                raise UsageError(f"{key} is set, but the launcher is {self.launch.launcher}: add launcher={owner}.")
        self.launcher = launcher_class(self.launch.launcher)(**settings.section(self.launch.launcher))
        self.report_options = ReportOptions(**settings.section("report"))
        self.kept = {key: values[key] for key in values if key not in ("seeds", "baseline", "changed_code", "dry_run")}

    def claim(self) -> AbstractContextManager[None]:
        return nullcontext() if self.launch.dry_run else claimed(self.path)

    def survey(self, config: RunConfig) -> Survey:
        training = Training(config.changed(stack=False, **{"device": "cpu"} if self.launcher.is_remote else {}))
        if not self.launcher.is_remote:
            training.refuse_unless_it_fits()
        training.initialise()
        stackability = Stackability.of(training, config.general.stack, self.launcher.is_remote)
        return Survey(training.total_steps, training.code, training.plan.device, training.memory_needs, stackability)

    def conduct(self, manifest: Manifest, work: list[Work], quiet: bool) -> Study:
        manifest.baseline, manifest.launch = self._baseline(manifest), self.kept
        outdated = self._outdated(work)
        left = [
            item._replace(seeds=[seed for seed in item.entry.seeds if self._is_left(item, seed, outdated)])
            for item in work
        ]
        at_once = self._fit([item for item in left if item.seeds])
        stackings = self._stack(left, at_once)
        if self.launch.dry_run:
            here = {"device": "auto"} if self.launcher.is_remote else {}
            cells = [(w.entry, w.config.changed(**here), w.seeds, how) for w, how in zip(left, stackings, strict=True)]
            return Study(self.path, preview=preview(self.path, cells, at_once))
        if configs := [item.config for item in left if item.seeds]:
            self.launcher.check(self.launch, self.path.absolute(), configs, self.from_file)
        manifest.write(self.path)
        self._set_aside(outdated)
        asked = sum(len({*whole.seeds, *rest.seeds}) for whole, rest in zip(work, left, strict=True))
        study = Study(self.path, failures=self._run(left, stackings, asked, quiet))
        for entry, config, _, seeds in work:
            folders = {seed: RunFolder(entry.folder(self.path, seed)) for seed in seeds}
            runs = [Run(f.path, config=config.changed(seed=seed)) for seed, f in folders.items() if f.result.exists()]
            study.runs[entry.env, entry.label] = runs
        if any(study.runs.values()):
            study.report = write_report([self.path], self.path, self.report_options)
        return study

    def _baseline(self, manifest: Manifest) -> str | None:
        if self.baseline is None:
            return manifest.baseline
        names = {name for entry in manifest.cells for name in (entry.arm, entry.label)}
        if str(self.baseline) not in names:
            raise unknown("baseline", str(self.baseline), names)
        return str(self.baseline)

    def _outdated(self, work: list[Work]) -> set[Path]:
        """The runs to do again, because their code has changed."""
        changes = {}
        for entry, _, survey, _ in work if self.launch.changed_code != "keep" else ():
            for folder in (RunFolder(entry.folder(self.path, seed)) for seed in entry.seeds):
                record = folder.read_result()
                if not record and folder.checkpoint.exists():
                    with suppress(UsageError):  # a damaged checkpoint fails its own run, and no other
                        record = folder.load_checkpoint()["record"]
                if record and (names := changed_code(record["code"], survey.code)):
                    changes[folder.path] = names
        if changes and self.launch.changed_code == "stop":
            raise UsageError(
                f"The code of {', '.join(sorted(set().union(*changes.values())))} has changed since {len(changes)} "
                f"of the runs in {self.path} were made. Add changed_code=redo to set those aside and run them again, "
                "or changed_code=keep to use them anyway; or choose another out."
            )
        return set(changes)

    def _is_left(self, item: Work, seed: int, outdated: set[Path]) -> bool:
        folder = RunFolder(item.entry.folder(self.path, seed))
        return folder.path in outdated or (seed in item.seeds and not folder.result.exists())

    def _set_aside(self, outdated: set[Path]) -> None:
        shelf = next(path for n in count(1) if not (path := self.path / "superseded" / str(n)).exists())
        for folder in outdated:
            target = shelf / folder.relative_to(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            folder.rename(target)

    def _fit(self, left: list[Work]) -> int:
        """How many runs go at once. Left to itself, a local study starts no more than fit in memory."""
        runs = sum(len(item.seeds) for item in left)
        if self.launcher.is_remote or not runs:
            return max(1, runs if self.launch.jobs == "auto" else min(runs, self.launch.jobs))
        at_once = min(runs, places({item.config.general.device for item in left}, self.launch))
        largest = max((item.survey for item in left), key=lambda survey: sum(survey.memory_needs.values()))
        if largest.device != "cpu":
            refuse_unless_it_fits(largest.memory_needs, largest.device, min(runs, self.launch.runs_per_gpu))
        elif self.launch.jobs == "auto":
            # The needs are lower bounds, so they get twice the room.
            at_once = max(1, min(at_once, memory_of("cpu") // (2 * sum(largest.memory_needs.values()))))
        else:
            refuse_unless_it_fits(largest.memory_needs, "cpu", at_once)
        self.launch.jobs = at_once
        return at_once

    def _stack(self, left: list[Work], at_once: int) -> list[Stacking]:
        """A cell's seeds are shared among as many processes as the cells would otherwise leave idle."""
        workers, stackings = math.ceil(at_once / max(1, sum(bool(item.seeds) for item in left))), []
        for entry, _, survey, seeds in left:
            earlier = entry.stacks
            if survey.stackability.obstacle:  # as on a cluster, where only a stack that has begun is worth keeping
                earlier = [
                    stack for stack in earlier if RunFolder(entry.folder(self.path, stack[0])).checkpoint.exists()
                ]
            stackings.append(stack_seeds(survey.stackability, seeds, earlier, workers, at_once))
            entry.stacks = stackings[-1].added_to(entry.stacks)
        return stackings

    def _run(self, left: list[Work], stackings: list[Stacking], asked: int, quiet: bool) -> dict[Path, str]:
        """Seed by seed, so that a study that is cut short has some of every cell."""
        root, keeps, failures = self.path.absolute(), self.launch.changed_code == "keep", {}
        jobs, totals = [], {}
        for (entry, config, _, seeds), stacking in zip(left, stackings, strict=True):
            for seed in seeds:
                own = config.changed(seed=seed, stack=stacking.key(seed))
                jobs.append(Job(own, entry.folder(root, seed), root, entry.label, keeps))
                totals[jobs[-1].path] = entry.steps
        jobs.sort(key=lambda job: job.config.general.seed)
        if not jobs:
            return {}
        with progress_bars(quiet) as bars:
            display = Display(bars, root, totals, asked - len(jobs))
            with closing(self.launcher.run(jobs, self.launch, display.refresh)) as outcomes:
                for job, error in outcomes:
                    display.end(job.path, bool(error))
                    if error:
                        failures[self.path / job.path.relative_to(root)] = error
                        with suppress(OSError):  # the disk may be what failed
                            job.path.mkdir(parents=True, exist_ok=True)
                            RunFolder(job.path).error.write_text(error + "\n", encoding="utf-8")
        return failures
