"""The execution plan: where and how a run computes, as it is recorded."""

import ctypes
import logging
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import torch

from zsgzoo.errors import UsageError
from zsgzoo.rng import using_threads

logger = logging.getLogger("zsgzoo")

Precision = Literal["float32", "bfloat16"]


@dataclass
class Plan:
    device: str = "cpu"
    threads: int = 1
    compile: bool = False
    backend: Literal["inductor", "graph"] = "inductor"
    """With "graph", steps are traced but not turned into machine code, which shows quickly whether they trace."""
    micro_batch: int | None = None
    """The most samples that pass through the network at once, where the losses allow a split."""
    precision: Precision = "float32"
    """Of convolutions, in training."""
    stack: list[int] = field(default_factory=list)
    """The seeds that are trained together with stacked weights, if this is one of them."""
    steps: dict[str, str] = field(default_factory=dict)
    """How each step, and on a GPU each kernel, really ran."""

    @property
    def replays(self) -> bool:
        """Whether traced steps are captured as CUDA graphs."""
        return self.device.startswith("cuda")

    @property
    def is_narrow(self) -> bool:
        """Whether some sums have fewer bits than float32, as cuDNN's do by default."""
        return self.precision != "float32" or self.device.startswith("cuda")

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Compute as planned. The caller's thread count and random generators are put back afterwards."""
        gpus = [torch.device(self.device)] if self.device.startswith("cuda") else []
        _keep_freed_memory()
        with using_threads(self.threads), torch.random.fork_rng(devices=gpus), torch.enable_grad():
            yield

    def note(self, step: str, how: str, reason: str | None = None) -> None:
        """Record how a step runs, and tell the user if that is slower than planned."""
        self.steps[step] = f"{how}: {reason}" if reason else how
        if reason:
            logger.warning("The step '%s' runs %s, because %s.", step, how, reason)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def resolve_device(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = device.partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise UsageError(f"device={device} is not valid: use auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UsageError(f"device={device}, but torch finds {torch.cuda.device_count()} GPUs: use device=cpu.")
    return device


def _keep_freed_memory() -> None:
    """glibc returns large blocks to the system at once, so each activation would fault its pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 29)
        libc.mallopt(mmap_threshold, 1 << 25)
