"""Running a study's runs on this machine."""

import logging
import os
import signal
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace

import psutil
import torch
from loky import ProcessPoolExecutor

from zsgzoo.engine.plan import available_cores
from zsgzoo.runs.interruption import HeldSignals
from zsgzoo.studies.job import Job, Outcome, failure, pack, run, run_packed
from zsgzoo.studies.launcher import Launch, Launcher, Outcomes

logger = logging.getLogger("zsgzoo")


class Local(Launcher):
    """Processes on this machine, spread over its GPUs if it has any."""

    name = "local"
    is_remote = False

    def run(self, jobs: Sequence[Job], launch: Launch, tick: Callable[[], None]) -> Outcomes:
        count, stacks = min(len(jobs), places({job.config.general.device for job in jobs}, launch)), defaultdict(list)
        for job in jobs:
            share = job.most_threads or (max(1, available_cores() // count) if count > 1 else None)
            stacks[job.stack].append(replace(job, most_threads=share))
        waiting = deque(stacks.values())
        while waiting and (count == 1 or len(waiting) == 1 == len(stacks)):
            stack = waiting.popleft()
            yield from _settled(stack, run(stack, tick), waiting)
        workers = [_Worker(index) for index in range(count)]
        with HeldSignals() as signals:
            try:
                while waiting or any(worker.jobs for worker in workers):
                    signals.hold()
                    for worker in workers:
                        if waiting and not worker.jobs:
                            worker.begin(waiting.popleft())
                    tick()
                    wait([worker.outcome for worker in workers if worker.jobs], 0.5, FIRST_COMPLETED)
                    if signals.waiting:
                        waiting.extendleft(_stop(workers))
                        signals.release()
                    for worker in workers:
                        if worker.jobs and worker.outcome.done():
                            yield from _settled(*worker.end(), waiting)
            finally:
                for worker in workers:
                    worker.close()


def _settled(jobs: list[Job], outcome: Outcome, waiting: deque[list[Job]]) -> Outcomes:
    """The jobs that have ended. Those that turned out not to stack wait again, each for a process."""
    if outcome.unstackable:
        logger.warning("The seeds of '%s' train in processes, because %s.", jobs[0].label, outcome.unstackable)
        waiting.extend([replace(job, config=job.config.changed(stack=False))] for job in jobs)
    else:
        yield from zip(jobs, outcome.errors, strict=True)


def places(devices: set[str], launch: Launch) -> int:
    """How many runs with these values of `device` go at once."""
    if launch.jobs != "auto":
        return launch.jobs
    if devices == {"cpu"} or not torch.cuda.device_count():
        return available_cores()
    return launch.runs_per_gpu * (torch.cuda.device_count() if devices & {"auto", "cuda"} else 1)


def placed(job: Job, index: int) -> Job:
    """The job on the GPU of the worker with that index, unless it names a device of its own."""
    gpus = torch.cuda.device_count()
    if not gpus or job.config.general.device not in ("auto", "cuda"):
        return job
    return replace(job, config=job.config.changed(device=f"cuda:{index % gpus}"))


class _Worker:
    """A process to itself, so that a crash takes one stack with it. loky neither forks nor imports the script."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.jobs: list[Job] = []
        self.pool: ProcessPoolExecutor | None = None

    def begin(self, jobs: list[Job]) -> None:
        if self.pool is None:
            # loky would take a run's memory for a leak, and put a process that has not settled in in its place.
            self.pool = ProcessPoolExecutor(1, env={"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"})
            self.pid: Future[int] = self.pool.submit(_settle_in, os.getpid())
        self.jobs, payload = jobs, pack([placed(job, self.index) for job in jobs])
        self.outcome: Future[Outcome] = self.pool.submit(run_packed, payload, len(jobs))

    def end(self) -> tuple[list[Job], Outcome]:
        jobs, self.jobs = self.jobs, []
        if error := self.outcome.exception():
            self.close()
            return jobs, failure(jobs, f"Its process ended abruptly. {' '.join(str(error).split())}")
        return jobs, self.outcome.result()

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown(kill_workers=True)
        self.pool = None


def _stop(workers: list[_Worker]) -> list[list[Job]]:
    """Have each run under way save and end. Returns their jobs."""
    busy = {worker: worker.jobs for worker in workers if worker.jobs}
    saving = [worker for worker in busy if worker.pid.done() and not worker.pid.exception()]
    for worker in saving:
        with suppress(OSError):  # Ctrl-C reaches the workers too, so it may have ended already
            os.kill(worker.pid.result(), signal.SIGTERM)
    wait([worker.outcome for worker in saving])
    for worker in busy:
        worker.jobs = []
        worker.close()
    return list(busy.values())


def _settle_in(parent: int) -> int:
    """Make a worker end quietly on Ctrl-C, and at once if the study is killed, which frees its run's folder."""

    def watch(study: psutil.Process) -> None:
        with suppress(psutil.NoSuchProcess):
            while study.is_running() and study.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        threading.Thread(target=watch, args=[psutil.Process(parent)], daemon=True).start()
    except psutil.NoSuchProcess:
        os._exit(1)
    return os.getpid()
