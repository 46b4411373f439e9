"""What runs inside a Slurm job."""

import signal
import subprocess
import sys
from contextlib import suppress
from types import FrameType
from typing import Any

from submitit import JobEnvironment
from submitit.core.utils import UncompletedJobError
from submitit.helpers import Checkpointable

from zsgzoo.runs.folder import RunFolder
from zsgzoo.studies.job import Job, unpack
from zsgzoo.studies.launcher import Launch
from zsgzoo.studies.local import Local
from zsgzoo.studies.slurm_queue import slurm


class Runs(Checkpointable):
    """The runs that share a job. They answer through their folders, so that nothing is unpickled on the way back."""

    def __call__(self, payloads: list[bytes]) -> None:
        self._heed_signals()
        jobs, has_failed = [job for payload in payloads for job in unpack(payload)], False
        try:
            for job, error in Local().run(jobs, Launch(jobs=len(jobs)), lambda: None):
                if error:
                    _record(job, error)
                    has_failed = True
        except _OutOfTime:
            for job in (job for job in jobs if not job.has_finished() and not RunFolder(job.path).error.exists()):
                _record(job, "It ran out of time, and of requeues. Raise slurm.time or slurm.requeues, and resume.")
            has_failed = True
        if has_failed:
            sys.exit(1)

    def _heed_signals(self) -> None:
        """A run that is training saves before any of these handlers is called."""
        warning = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]
        requeue: Any = signal.getsignal(warning)

        def on_warning(number: int, frame: FrameType | None) -> None:
            try:
                requeue(number, frame)
            except UncompletedJobError:
                raise _OutOfTime from None

        signal.signal(signal.SIGUSR1, lambda number, frame: sys.exit(128 + number))
        signal.signal(signal.SIGTERM, _on_termination)
        signal.signal(warning, on_warning)


class _OutOfTime(BaseException):
    """Passes through the run, as a signal to stop does."""


def _on_termination(number: int, frame: FrameType | None) -> None:
    """submitit ignores SIGTERM, though it is all that a cancelled job gets, and on most clusters a pre-empted one."""
    signal.signal(number, signal.SIG_IGN)  # requeueing sends another
    task = JobEnvironment().job_id
    if slurm("squeue", "--noheader", f"--jobs={task}", "--Format=PreemptTime", check=False).strip() not in ("", "N/A"):
        subprocess.run(["scontrol", "requeue", task], check=False)  # it fails if Slurm has done so itself
    sys.exit(128 + number)


def _record(job: Job, error: str) -> None:
    print(f"{job.path} failed: {error}", file=sys.stderr)
    with suppress(OSError):  # the disk may be what failed
        job.path.mkdir(parents=True, exist_ok=True)
        RunFolder(job.path).error.write_text(error + "\n", encoding="utf-8")
