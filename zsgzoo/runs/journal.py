"""Everything that one run writes as it goes: its config, log, checkpoints and result, here and in W&B."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import torch

from zsgzoo.engine.lanes import UnstackableError
from zsgzoo.errors import UsageError
from zsgzoo.evaluation import Evaluation
from zsgzoo.metrics import Metrics
from zsgzoo.rng import derive_seed
from zsgzoo.runs.config import RunConfig, meaning
from zsgzoo.runs.folder import RunFolder
from zsgzoo.runs.provenance import changed_code
from zsgzoo.runs.saved import save_videos
from zsgzoo.runs.tracking import Tracker
from zsgzoo.runs.training import PERIODIC_SPLITS, Training

logger = logging.getLogger("zsgzoo")


@dataclass
class Record:
    """What a checkpoint keeps besides the training state, so that the log goes on as if nothing had happened."""

    config: dict[str, Any]
    code: dict[str, Any]
    init_from: dict[str, str] | None = None
    lines: list[str] = field(default_factory=list)
    unlogged: dict[str, list[float]] = field(default_factory=dict)
    training_seconds: float = 0.0
    total_seconds: float = 0.0
    resumes: list[dict[str, Any]] = field(default_factory=list)


class Journal:
    def __init__(
        self,
        training: Training,
        folder: RunFolder,
        checkpoint: dict[str, Any] | None = None,
        study: tuple[str, str] | None = None,
    ) -> None:
        self.training, self.learner, self.folder, self.checkpoint = training, training.learner, folder, checkpoint
        training.refuse_unless_it_fits()
        self.config = training.config.to_dict() | {"threads": training.plan.threads}
        self.config["stack"] = training.plan.stack or (self.config["stack"] is not False and "auto")
        if checkpoint:
            self.record = Record(**checkpoint["record"])
        else:
            self.record = Record(self.config, training.code, training.initialise())
        self.saved_steps = checkpoint["steps"] if checkpoint else 0
        self.metrics, self.latest_row = Metrics(self.record.unlogged), dict[str, float]()
        self.tracker = Tracker(training.config.wandb, folder, self.config, study)

    @classmethod
    def reopened(
        cls,
        config: RunConfig,
        folder: RunFolder,
        keep_changed_code: bool,
        most_threads: int | None,
        study: tuple[str, str] | None,
    ) -> Self:
        """The run as of its checkpoint, if it has one."""
        checkpoint = folder.load_checkpoint() if folder.checkpoint.exists() else None
        training = Training(config, checkpoint["plan"] if checkpoint else None, most_threads)
        if checkpoint:
            _reconcile(Record(**checkpoint["record"]), training, folder, keep_changed_code)
        return cls(training, folder, checkpoint, study)

    @contextmanager
    def opened(self, sharing: int) -> Iterator[None]:
        """With the learner ready to go on. The time until it ends is split among `sharing` runs."""
        self._sharing, self._clocked, is_new = sharing, time.perf_counter(), not self.folder.config.exists()
        if not self.checkpoint:
            self.folder.save_config(self.config)
        elif self.checkpoint["plan"]["stack"] != self.training.plan.stack:
            self.record.config["stack"] = self.config["stack"]
            self.folder.save_config(self.record.config)
        try:
            with self.training.started():
                self._restore()
                with self.tracker:
                    yield
        except (UsageError, UnstackableError):
            if is_new and not self.record.lines:  # a mistake that showed only once the run was tried
                self.folder.config.unlink()
            raise

    def _restore(self) -> None:
        if self.checkpoint:
            self.training.restore(self.checkpoint)
            restarted = not self.training.env.traceable and not self.learner.is_done
            if restarted:
                self.learner.restart_episodes()
                logger.warning("%s cannot be saved, so its episodes under way start again.", self.training.env.label)
            self.record.resumes.append({"step": self.learner.steps_done, "episodes_restarted": restarted})
            self.checkpoint = None
        self.folder.rewind_log(self.record.lines)
        self.folder.error.unlink(missing_ok=True)

    def log_metrics(self, steps: int) -> None:
        self.latest_row = self.metrics.drain()
        self._log({"step": steps, "seconds": self.record.training_seconds, **self.latest_row})

    def evaluate(self) -> None:
        evaluator = self.training.evaluator
        names = [name for name in PERIODIC_SPLITS if name in evaluator.names]
        self._log_scores(evaluator(self.learner, self.training.plan, names))

    def finish_training(self) -> None:
        started = time.perf_counter()
        torch.manual_seed(derive_seed(self.learner.seed, "finish"))  # stacked seeds share the generator
        with self.metrics.active():
            self.learner.finish()
        self.record.training_seconds += time.perf_counter() - started

    def save(self) -> None:
        self._clock()
        self.folder.save_checkpoint(self.training.checkpoint() | {"record": asdict(self.record)})

    def conclude(self) -> None:
        """Evaluate on every split, and write the result. Stacked runs do so in turn, each on its own time."""
        training, record, started = self.training, self.record, time.perf_counter()
        evaluation = training.evaluator(self.learner, training.plan, training.evaluator.names, film=True)
        self._log_scores(evaluation)
        seconds = {"training": record.training_seconds, "total": record.total_seconds + time.perf_counter() - started}
        history = {"seconds": seconds, "code": record.code, "init_from": record.init_from, "resumes": record.resumes}
        result = training.result(evaluation) | history
        save_videos(self.folder, evaluation)
        self.folder.save_result(result, evaluation.episodes)
        self.tracker.finish(result)

    def _clock(self) -> None:
        now = time.perf_counter()
        self.record.total_seconds += (now - self._clocked) / self._sharing
        self._clocked = now

    def _log_scores(self, evaluation: Evaluation) -> None:
        row: dict[str, Any] = {"step": self.learner.steps_done}
        for split, scores in (*evaluation.splits.items(), ("gap", evaluation.gap)):
            row |= {f"eval/{split}/{key}": scores[key] for key in ("return", "success") if scores[key] is not None}
        self._log(row)

    def _log(self, row: dict[str, Any]) -> None:
        self.record.lines.append(json.dumps(row))
        self.folder.log(self.record.lines[-1])
        self.tracker.log(row)


def _reconcile(record: Record, training: Training, folder: RunFolder, keep_changed_code: bool) -> None:
    """Refuse to continue a checkpoint under another config, or silently under other code."""
    now = meaning(training.config.to_dict())
    for key, value in meaning(record.config).items():
        if now.get(key) != value:
            raise UsageError(f"The checkpoint in {folder.path} was made with {key}={value}: put that back to resume.")
    changed, hashes = changed_code(record.code, training.code), record.code["sha256"]
    if changed and not keep_changed_code:
        raise UsageError(
            f"The code of {', '.join(changed)} has changed since the checkpoint in {folder.path}. Train anew, "
            "or add changed_code=keep to go on with the new code, which the run then records."
        )
    # Neither version's hash describes such a run, so it matches no other.
    hashes |= {name: f"{hashes[name]}+{training.code['sha256'][name]}" for name in changed}
