"""Simulators in this process or in workers, with one kind of error for whatever goes wrong in them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from zsgzoo.envs.gym.simulator import Context, Recipe, Simulators
from zsgzoo.envs.gym.workers import WorkerError, Workers
from zsgzoo.errors import TrainingError, UsageError


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, UsageError | WorkerError) else f"{type(error).__name__}: {error}"


class Pool:
    """`table` holds each simulator's latest observation and reward. An error closes the pool."""

    def __init__(self, label: str, recipe: Recipe, count: int, workers: int, timeout: float) -> None:
        self.label, self.closed = label, False
        self.contexts: dict[int, Context] = {}
        self.simulators: Simulators | Workers
        if workers:
            try:
                self.simulators = Workers(recipe, count, workers, timeout)
            except WorkerError as error:
                raise TrainingError(f"{label} failed to start in a worker process: {error}") from error
            self.table = np.frombuffer(self.simulators.memory, recipe.row)
        else:
            self.table = np.zeros(count, recipe.row)
            self.simulators = Simulators(recipe, self.table)

    def reset(self, contexts: Mapping[int, Context]) -> None:
        self.contexts.update(contexts)
        self.call("reset", contexts)

    def call(self, method: str, jobs: Mapping[int, Any]) -> dict[int, Any]:
        if self.closed:
            raise TrainingError(f"This batch of {self.label} is closed: open another.")
        try:
            return self.simulators.call(method, jobs)
        except Exception as error:
            index = error.index if isinstance(error, WorkerError) else int(self.table["busy"].argmax())
            self._fail(index, f"in {method}()", explain(error), error)
        except BaseException:  # after an interrupt, workers' answers would be out of step
            self.close()
            raise

    def read(self, column: str) -> np.ndarray:
        """A copy of one column of the table."""
        values = self.table[column].copy()
        if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
            index = int(np.argwhere(~np.isfinite(values))[0, 0])
            what = "reward" if column == "reward" else f"observation '{column.partition('/')[2]}'"
            self._fail(index, "during an episode", f"its {what} is not finite: {values[index]}")
        return values

    def close(self) -> None:
        self.closed = True
        self.simulators.close()

    def _fail(self, index: int, when: str, cause: str, error: Exception | None = None) -> NoReturn:
        with suppress(Exception):  # a broken simulator may also fail to close, which would hide the cause
            self.close()
        seed, factors = self.contexts[index]
        context = ", ".join(f"{name}={value!r}" for name, value in {"seed": seed, **factors}.items())
        raise TrainingError(f"{self.label} failed {when} on the context ({context}): {cause}") from error
