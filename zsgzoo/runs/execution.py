"""Carrying a run, or a stack of seeds, from the first step or the last checkpoint to the result."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from zsgzoo.errors import TrainingError, UsageError
from zsgzoo.runs.config import RunConfig
from zsgzoo.runs.folder import RunFolder, claimed, refuse_if_used
from zsgzoo.runs.interruption import HeldSignals
from zsgzoo.runs.journal import Journal
from zsgzoo.runs.lockstep import Alone, lockstep
from zsgzoo.runs.training import Training

logger = logging.getLogger("zsgzoo")

MOST_METRIC_ROWS = 500
FEWEST_STEPS_BETWEEN_EVALUATIONS = 50_000
# A checkpoint that is slow to write, as one with a large buffer is, waits this many times as long for the next.
CHECKPOINT_PATIENCE = 10

OnProgress = Callable[[int, int, dict[str, float]], None]
"""Gets the steps taken, the steps in all, and the latest row of metrics."""
Failures = dict[Path, UsageError | TrainingError]


def start(config: RunConfig, folder: RunFolder, on_progress: OnProgress) -> None:
    """Train a run in a folder of its own."""
    refuse_if_used(folder.path)
    training = Training(config)
    with claimed(folder.path):
        refuse_if_used(folder.path)
        raise_any(Execution([Journal(training, folder)], on_progress).run())


def carry_on(
    runs: Sequence[tuple[RunConfig, RunFolder]],
    on_progress: OnProgress,
    keep_changed_code: bool = False,
    most_threads: int | None = None,
    study: tuple[str, str] | None = None,
) -> Failures:
    """Finish a run, or the seeds of a stack, from wherever each has got to. `study` names their study and cell."""
    failures: Failures = {}
    by_step: dict[int, list[Journal]] = defaultdict(list)  # a kill between two seeds' checkpoints parts them
    with ExitStack() as claims:
        for config, folder in runs:
            try:
                claims.enter_context(claimed(folder.path))
                if not folder.result.exists():
                    journal = Journal.reopened(config, folder, keep_changed_code, most_threads, study)
                    by_step[journal.saved_steps].append(journal)
            except UsageError as error:
                failures[folder.path] = error
        for journals in by_step.values():
            failures |= Execution(journals, on_progress).run()
    return failures


def raise_any(failures: Failures) -> None:
    for error in failures.values():
        raise error


class Execution:
    """Runs that differ only by seed. They log, evaluate and save at the same iterations."""

    def __init__(self, journals: Sequence[Journal], on_progress: OnProgress) -> None:
        self.journals, self.on_progress, self.training = journals, on_progress, journals[0].training
        self.failures: Failures = {}
        self.logging_seconds = 0.0
        self.next_save = time.perf_counter() + self.training.config.general.checkpoint_seconds

    def run(self) -> Failures:
        with ExitStack() as stack:
            for journal in self.journals:
                stack.enter_context(journal.opened(sharing=len(self.journals)))
            if active := [journal for journal in self.journals if not journal.learner.is_done]:
                with lockstep([journal.training for journal in active]) as runs, HeldSignals() as signals:
                    while active:
                        active = self._iterate(runs, active, signals)
            for journal in self.journals:
                if journal.folder.path not in self.failures:
                    journal.conclude()
        return self.failures

    def _iterate(self, runs: Alone, active: list[Journal], signals: HeldSignals) -> list[Journal]:
        """One iteration, with what is due after it. Returns the runs that go on."""
        started = time.perf_counter()
        outcomes = runs.iterate({journal.training: journal.metrics for journal in active})
        signals.hold()  # until now there was nothing to save
        iterated, iteration = time.perf_counter(), runs.learner.iterations
        share = (iterated - started + self.logging_seconds) / len(active)
        logs = iteration % math.ceil(self.training.iterations / MOST_METRIC_ROWS) == 0
        steps, going, done = runs.learner.steps_done, list[Journal](), list[Journal]()
        for journal in active:
            journal.record.training_seconds += share
            if isinstance(outcome := outcomes[journal.training], TrainingError):
                self.failures[journal.folder.path] = outcome
                continue
            if outcome:
                runs.refresh(journal.training)
                journal.finish_training()
            if logs or outcome:
                journal.log_metrics(steps)
            (done if outcome else going).append(journal)
        self.on_progress(steps, self.training.total_steps, active[0].latest_row)
        self.logging_seconds = time.perf_counter() - iterated  # which the next row counts
        if evaluates := iteration % self._evaluation_interval() == 0:
            for journal in going:
                runs.refresh(journal.training)
                journal.evaluate()
        is_signalled = bool(signals.waiting)
        is_due = is_signalled or evaluates or time.perf_counter() >= self.next_save
        if done or is_due:
            self._save(runs, going if is_due else [], done)
        if is_signalled:
            saved = (
                active[0].folder.path if len(active) == 1 else f"Each stacked seed of {active[0].folder.path.parent}"
            )
            logger.warning("%s is saved at step %s, and can be resumed.", saved, steps)
            signals.release()
            signals.hold()
        return going

    def _save(self, runs: Alone, going: list[Journal], done: list[Journal]) -> None:
        started, interval = time.perf_counter(), self.training.config.general.checkpoint_seconds
        for journal in going:
            runs.refresh(journal.training)
        for journal in (*going, *done):
            journal.save()
        if going:
            now = time.perf_counter()
            self.next_save = now + (interval and max(interval, CHECKPOINT_PATIENCE * (now - started)))

    def _evaluation_interval(self) -> float:
        """In iterations."""
        steps = self.training.config.eval.every
        if steps is None:
            steps = max(self.training.total_steps // 5, FEWEST_STEPS_BETWEEN_EVALUATIONS)
        return math.ceil(steps / self.training.learner.steps_per_iteration) or math.inf
