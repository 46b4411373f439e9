"""What the launchers that ask a scheduler for resources have in common."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from zsgzoo.errors import UsageError
from zsgzoo.options import option
from zsgzoo.runs.config import RunConfig
from zsgzoo.studies.job import Job, pack
from zsgzoo.studies.launcher import Launch, Launcher

MEGABYTES = {"M": 1, "G": 2**10, "T": 2**20}
PATIENCE_SECONDS = 300


class Cluster(Launcher):
    """Its extra has its name."""

    library: ClassVar[str]

    cpus: int = option(1, "CPUs for each run, and so the most threads that it uses", ge=1, le=1024)
    memory: str | int | None = option(None, "Memory for each run, such as 500M or 8G")

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.megabytes = None if self.memory is None else self.amount("memory", MEGABYTES, "500M or 8G")

    def amount(self, key: str, units: dict[str, int], examples: str) -> int:
        """An option that is written with one of these units, in the smallest of them."""
        value = getattr(self, key)
        match = re.fullmatch(rf"([0-9]{{1,9}}(?:\.[0-9]+)?)([{''.join(units)}])", str(value))
        if not match or float(match[1]) * units[match[2]] < 1:
            raise UsageError(f"{self.name}.{key} is not valid: write a number with its unit, such as {examples}.")
        return round(float(match[1]) * units[match[2]])

    def check(self, launch: Launch, study: Path, configs: Sequence[RunConfig], from_file: Collection[str]) -> None:
        name, has_gpu = self.name, self.options()["gpus"] != 0
        if not find_spec(self.library):
            raise UsageError(f"launcher={name} needs {self.library}: pip install 'zsgzoo[{name}]'")
        if launch.runs_per_gpu > 1 and not has_gpu:
            raise UsageError(f"runs_per_gpu={launch.runs_per_gpu}, but the runs get no GPU: add {name}.gpus=1.")
        for general in (config.general for config in configs):
            if general.threads != "auto" and general.threads > self.cpus:
                raise UsageError(
                    f"threads={general.threads} is more than {name}.cpus={self.cpus}: "
                    f"add {name}.cpus={general.threads}, or use threads=auto."
                )
            if general.device not in ("auto", "cpu", "cuda"):
                raise UsageError(f"device={general.device} cannot be asked of a cluster: use auto, cpu or cuda.")
            if general.device == "cuda" and not has_gpu:
                raise UsageError(f"device=cuda, but the runs get no GPU: add {name}.gpus=1.")

    def pack(self, job: Job) -> bytes:
        return pack([replace(job, most_threads=self.cpus, patience=PATIENCE_SECONDS)])
