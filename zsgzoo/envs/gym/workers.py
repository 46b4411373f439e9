"""Simulators in worker processes, which write to a table in shared memory."""

import mmap
import os
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from zsgzoo.envs.gym import simulator
from zsgzoo.envs.gym.sources import plugin_files
from zsgzoo.errors import UsageError

START_SECONDS = 120.0
CLOSE_SECONDS = 3.0
WITHOUT_TORCH = "zsgzoo.envs.simulators."


class WorkerError(Exception):
    def __init__(self, index: int, cause: str, traceback: str = "") -> None:
        super().__init__(cause)
        self.index = index
        if traceback:
            self.add_note(traceback)


def pack(recipe: simulator.Recipe) -> bytes:
    """What a worker needs to build its simulators, with the code that it cannot import, or not cheaply."""
    games = [module for name, module in list(sys.modules.items()) if name.startswith(WITHOUT_TORCH)]
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in (simulator, *games, *plugin_files().values()) if module.__name__ not in already]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(partial(simulator.Simulators, recipe))
    except Exception as error:
        raise UsageError(
            f"The environment cannot be sent to worker processes ({error}). Create that object inside "
            "`make`, or set its option workers=0."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class Worker:
    def __init__(self, table: int) -> None:
        self.connection, far_end = Pipe()
        watched, self.lifeline = Pipe(duplex=False)
        with far_end, watched:
            descriptors = [far_end.fileno(), watched.fileno(), table]
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("serve.py")), *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env={"OMP_NUM_THREADS": "1", **os.environ},
                start_new_session=True,  # a group of its own, so that a simulator's children end with it
            )

    def send(self, message: object) -> None:
        with suppress(OSError):  # a death is reported when the answer is awaited
            self.connection.send(message)

    def kill(self) -> None:
        if not self.lifeline.closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.connection.close()
            self.lifeline.close()

    def cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(CLOSE_SECONDS)
        self.kill()
        code = self.process.returncode
        how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"
        return f"its worker process crashed with {how}."


def _stop(workers: list[Worker]) -> None:
    for worker in workers:
        worker.send(None)
    deadline = time.monotonic() + CLOSE_SECONDS
    for worker in workers:
        with suppress(subprocess.TimeoutExpired):
            worker.process.wait(max(deadline - time.monotonic(), 0))
        worker.kill()


class Workers:
    """`Simulators`, dealt out in turn among several processes."""

    def __init__(self, recipe: simulator.Recipe, count: int, processes: int, timeout: float) -> None:
        payload, self.timeout = pack(recipe), timeout
        self.workers: list[Worker] = []
        self.close = weakref.finalize(self, _stop, self.workers)
        with tempfile.TemporaryFile() as file:
            file.truncate(count * recipe.row.itemsize)
            self.memory = mmap.mmap(file.fileno(), 0)
            self.workers.extend(Worker(file.fileno()) for _ in range(processes))
        self.busy = np.frombuffer(self.memory, recipe.row)["busy"]
        try:
            for worker in self.workers:
                worker.send((sys.path, payload))
            for index, worker in enumerate(self.workers):
                self._answer(worker, [index], max(timeout, START_SECONDS))
        except BaseException:
            self.close()
            raise

    def call(self, method: str, jobs: Mapping[int, Any]) -> dict[int, Any]:
        shares: dict[Worker, dict[int, Any]] = {}
        for index, argument in jobs.items():
            shares.setdefault(self.workers[index % len(self.workers)], {})[index] = argument
        for worker, share in shares.items():
            worker.send((method, share))
        results: dict[int, Any] = {}
        for worker, share in shares.items():
            results |= self._answer(worker, list(share), self.timeout)
        return results

    def _answer(self, worker: Worker, indices: list[int], timeout: float) -> dict[int, Any]:
        def current() -> int:
            return next((index for index in indices if self.busy[index]), indices[0])

        # The limit is for one call of one simulator, so moving on to the next renews it.
        awaited = indices[0]
        while not worker.connection.poll(timeout):
            if worker.process.poll() is not None:
                raise WorkerError(current(), worker.cause_of_death())
            if current() == awaited and not worker.connection.poll(0):
                worker.kill()
                cause = f"it hung for {timeout:g} seconds. If it is only slow, raise its option `timeout`."
                raise WorkerError(awaited, cause)
            awaited = current()
        try:
            results, failure = worker.connection.recv()
        except (EOFError, OSError):
            raise WorkerError(current(), worker.cause_of_death()) from None
        if failure:
            raise WorkerError(current(), *failure)
        return results
