"""Logging tensors from anywhere, traced code included, with one host read when a row is written."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_WEIGHT = "#weight"
_active: ContextVar["Metrics | None"] = ContextVar("metrics", default=None)


class Metrics:
    """Gathers what is logged while it is active."""

    def __init__(self, totals: dict[str, list[float]] | None = None) -> None:
        self.totals = {} if totals is None else totals
        """The sum and count of the settled means under each name."""
        self.entries: dict[tuple[str, ...], list[Tensor]] = defaultdict(list)

    @contextmanager
    def active(self) -> Iterator["Metrics"]:
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    def packed(self) -> tuple[tuple[str, ...], Tensor]:
        """The names, and the mean logged under each, along the last axis."""
        names = tuple(name for key in self.entries for name in key)
        means = [values[0] if len(values) == 1 else torch.stack(values).mean(0) for values in self.entries.values()]
        if not means:
            return names, torch.zeros(0)
        device = next((mean.device for mean in means if not mean.is_cpu), "cpu")  # a plain number is on the host
        return names, torch.cat([mean.to(device) for mean in means], -1)

    def settle(self) -> None:
        """Turn the tensors logged so far into plain totals, which do not grow and can be saved."""
        names, values = self.packed()
        self.entries.clear()
        self.add(names, values.tolist())

    def add(self, names: Sequence[str], values: Sequence[float]) -> None:
        for name, value in zip(names, values, strict=True):
            total, count = self.totals.get(name, (0.0, 0))
            self.totals[name] = [total + value, count + 1]

    def drain(self) -> dict[str, float]:
        """The means since the last call. A masked metric that nothing contributed to is left out."""
        self.settle()
        means = {name: total / count for name, (total, count) in sorted(self.totals.items())}
        self.totals.clear()
        weights = {name: means.get(name + _WEIGHT, 1.0) for name in means if not name.endswith(_WEIGHT)}
        return {name: means[name] / weight for name, weight in weights.items() if weight}


def log(name: str, value: Tensor | float, where: Tensor | None = None) -> None:
    """Log the mean of `value`, over the entries that `where` marks if it is given."""
    value = torch.as_tensor(value).detach().float()
    if where is not None:
        log(name + _WEIGHT, where)
        value = value * where
    log_packed((name,), value.mean().reshape(1))


def log_packed(names: tuple[str, ...], values: Tensor) -> None:
    metrics = _active.get()
    if metrics is not None and names:
        metrics.entries[names].append(values)
