"""One run of a study, in a form that another process or machine can carry out."""

import gc
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from zsgzoo.engine.lanes import UnstackableError
from zsgzoo.errors import TrainingError, UsageError
from zsgzoo.registry import adopt, defined_interactively, load_plugin, module_source, plugin_module
from zsgzoo.runs.config import RunConfig
from zsgzoo.runs.execution import carry_on
from zsgzoo.runs.folder import RunFolder, is_claimed


@dataclass(frozen=True)
class Job:
    """Running a job again is always safe: it goes on from its checkpoint, or does nothing if it has finished."""

    config: RunConfig
    path: Path
    """The run's folder, as an absolute path."""
    study: Path
    label: str
    keep_changed_code: bool = False
    most_threads: int | None = None
    patience: float = 0.0
    """Seconds to wait for the folder, which an attempt that was given up for dead may still hold."""

    @property
    def stack(self) -> tuple[object, ...]:
        """Equal for the jobs that train together."""
        seeds = self.config.general.stack
        return (self.path.parent, *seeds) if isinstance(seeds, list) else (self.path,)

    def has_finished(self) -> bool:
        """Listing the folders on the way makes a network file system show what another machine has just written."""
        with suppress(OSError):
            for folder in reversed(self.path.relative_to(self.study).parents):
                os.listdir(self.study / folder)
            os.listdir(self.path)
        return RunFolder(self.path).result.exists()


class Outcome(NamedTuple):
    errors: list[str | None]
    """What went wrong in each job, if anything did."""
    unstackable: str | None = None
    """Why the jobs must be run again, apart."""


def run(jobs: Sequence[Job], tick: Callable[[], None] = lambda: None) -> Outcome:
    """Train one job, or those of one stack."""
    first = jobs[0]
    gc.collect()  # the last run's modules refer to each other, and hold its tensors
    try:
        if not first.study.is_dir():
            raise UsageError(
                f"{first.study} does not exist on the worker: put out on a file system that all machines share."
            )
        deadline = time.monotonic() + first.patience
        while time.monotonic() < deadline and is_claimed(first.path):
            time.sleep(1)
        runs, names = [(job.config, RunFolder(job.path)) for job in jobs], (first.study.name, first.label)
        failures = carry_on(runs, lambda *_: tick(), first.keep_changed_code, first.most_threads, names)
        return Outcome([str(failures[job.path]) if job.path in failures else None for job in jobs])
    except UnstackableError as error:
        return Outcome([f"It cannot be stacked, because {error}: add stack=false."] * len(jobs), str(error))
    except (UsageError, TrainingError) as error:
        return failure(jobs, str(error))
    except Exception:
        return failure(jobs, traceback.format_exc())


def failure(jobs: Sequence[Job], error: str) -> Outcome:
    """An error that ended a whole stack, but for the seeds that had finished."""
    return Outcome([None if len(jobs) > 1 and job.has_finished() else error for job in jobs])


def pack(jobs: Sequence[Job]) -> bytes:
    """The jobs with their plug-ins: files as they were loaded here, and the classes of a script or notebook."""
    modules = {name: plugin_module(name) for name in jobs[0].config.plugins}
    files = {name: (m.__file__, module_source(m)) if name.endswith(".py") else None for name, m in modules.items()}
    # A job can be unpickled only once its plug-ins are loaded.
    return cloudpickle.dumps((os.getcwd(), sys.path, files, cloudpickle.dumps((defined_interactively(), [*jobs]))))


def unpack(payload: bytes) -> list[Job]:
    """The jobs that `pack` packed, with their plug-ins loaded in this process."""
    directory, search_path, files, packed_jobs = cloudpickle.loads(payload)
    with suppress(OSError):
        os.chdir(directory)
    sys.path += [entry for entry in search_path if entry not in sys.path]
    for name, file in files.items():
        load_plugin(name, file)
    classes, jobs = cloudpickle.loads(packed_jobs)
    adopt(classes)
    return jobs


def run_packed(payload: bytes, count: int = 1) -> Outcome:
    """`run`, in a worker, for `count` jobs."""
    try:
        jobs = unpack(payload)
    except Exception:
        return Outcome([traceback.format_exc()] * count)
    return run(jobs)
