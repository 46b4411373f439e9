"""Running a study's runs as Ray tasks."""

import logging
import os
import re
import signal
import socket
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any, Literal
from unittest.mock import patch

from zsgzoo.errors import UsageError
from zsgzoo.options import option
from zsgzoo.runs.config import RunConfig
from zsgzoo.studies.cluster import Cluster
from zsgzoo.studies.job import Job, run_packed
from zsgzoo.studies.launcher import Launch, Outcomes

logger = logging.getLogger("zsgzoo")

CONNECT_SECONDS = 10
SECONDS_BETWEEN_LOOKS = 10


class Ray(Cluster):
    """Tasks on a Ray cluster, of which `jobs` go at once.

    With no address, it uses the Ray session that this process has open, or else starts one on this machine. A run
    whose worker or node dies goes on elsewhere from its checkpoint. The runs end with the command that started them.
    """

    name = "ray"
    library = "ray"

    gpus: Literal[0, 1, "auto"] = option("auto", "1 gives runs_per_gpu runs a GPU; auto does if the cluster has any")
    address: str | None = option(None, "An existing cluster: auto, or HOST:PORT, which is never taken from a file")
    resources: dict[str, float] = option({}, "Custom resources for each run, such as {'accelerator_type:A100': 0.001}")
    retries: int = option(3, "How often a run goes on after its worker or node has died", ge=0)
    wait: int = option(0, "Seconds to wait for a node that can hold a run, on a cluster that grows", ge=0)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self.address is not None and not re.fullmatch(r"auto|([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", self.address):
            raise UsageError(f"ray.address={self.address} is not valid: use auto, or the head node's HOST:PORT.")
        for name, amount in self.resources.items():
            if name in ("CPU", "GPU", "memory", "object_store_memory"):
                raise UsageError(f"ray.resources cannot hold {name}: use ray.cpus, ray.gpus or ray.memory.")
            if not (1e-4 <= amount < 1 or (amount >= 1 and amount.is_integer())):
                raise UsageError(f"ray.resources asks for {amount} of {name}: use a whole number or 0.0001 to 1.")

    def check(self, launch: Launch, study: Path, configs: Sequence[RunConfig], from_file: Collection[str]) -> None:
        # A cluster is sent the plug-ins, and what it sends back is unpickled.
        if "ray.address" in from_file and self.address not in (None, "auto"):
            raise UsageError(
                f"A file names the Ray cluster {self.address}, which could run code on this machine. If it is yours, "
                f"add ray.address={self.address} to the command; or use ray.address=null for a local one."
            )
        super().check(launch, study, configs, from_file)

    def run(self, jobs: Sequence[Job], launch: Launch, tick: Callable[[], None]) -> Outcomes:
        import ray

        waiting, running, deaths = deque(jobs), dict[Any, Job](), Counter[Path]()
        limit = len(jobs) if launch.jobs == "auto" else launch.jobs
        with self._session():
            needs = self._needs({job.config.general.device for job in jobs}, launch)
            # Each run gets a new process, which frees all of its memory. Retries are ours, so as to be reported.
            task = ray.remote(max_calls=1, max_retries=0)(_run_in_worker)
            nodes = _Nodes(list(needs.values()), self.wait)
            try:
                while waiting or running:
                    nodes.refuse_unless_runs_fit()
                    while waiting and len(running) < limit:
                        job = waiting.popleft()
                        placed = task.options(name=job.label, **_as_options(needs[job.config.general.device]))
                        running[placed.remote(self.pack(job))] = job
                    tick()
                    for reference in ray.wait(list(running), timeout=0.5)[0]:
                        job = running.pop(reference)
                        error, has_died = _outcome(reference)
                        deaths[job.path] += has_died
                        if job.has_finished():
                            yield job, None
                        elif has_died and deaths[job.path] <= self.retries:
                            logger.warning("The worker of %s has died, so the run goes on in another.", job.path)
                            waiting.appendleft(job)
                        else:
                            yield job, error or f"Its result is not in {job.path}: put out on a shared file system."
            finally:
                _stop(list(running))

    def _needs(self, devices: set[str], launch: Launch) -> dict[str, dict[str, float]]:
        """The resources of a run, for each value of `device`."""
        import ray

        needs = {"CPU": self.cpus, "memory": (self.megabytes or 0) * 2**20, **self.resources}
        wants_gpu = self.gpus == 1 or launch.runs_per_gpu > 1 or "GPU" in ray.cluster_resources()
        with_gpu = {"cuda", "auto"} if self.gpus and wants_gpu else {"cuda"}
        share = 10_000 // launch.runs_per_gpu / 10_000  # rounded down to Ray's resolution
        return {device: needs | {"GPU": share * (device in with_gpu)} for device in devices}

    @contextmanager
    def _session(self) -> Iterator[None]:
        import ray

        if ray.is_initialized():
            if self.address not in (None, "auto", ray.get_runtime_context().gcs_address):
                raise UsageError("This process is connected to Ray already: leave out ray.address to use that cluster.")
            yield
            return
        try:
            self._connect()
            yield
        finally:
            ray.shutdown()

    def _connect(self) -> None:
        import ray

        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():  # Ray replaces this handler
                stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            # Workers import from the current folder, which may be someone else's study, and under uv it is uploaded.
            stack.enter_context(chdir(sys.prefix))
            stack.enter_context(patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
            if self.address is None:
                stack.enter_context(_kept_to_this_machine())
            try:
                if self.address not in (None, "auto"):  # Ray itself would go on trying for minutes
                    host, _, port = self.address.rpartition(":")
                    socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
                ray.init(self.address or "local", include_dashboard=False, logging_level=logging.ERROR)
            except (OSError, RuntimeError, ray.exceptions.RayError) as error:
                where = f"the Ray cluster at ray.address={self.address}" if self.address else "a local Ray"
                raise UsageError(f"Cannot reach {where}: {error}") from None


@contextmanager
def _kept_to_this_machine() -> Iterator[None]:
    """While Ray starts. It reads its variables when first imported, which this process may have done long ago.

    Even with the dashboard and usage statistics off, its API server would ask cloud metadata addresses where it is.
    """
    with (
        patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # listen on loopback only
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


class _Nodes:
    """Ray would keep a task that no node can hold waiting for ever."""

    def __init__(self, needs: list[dict[str, float]], patience: int) -> None:
        self.needs, self.patience = needs, patience
        self.fitted = self.next_look = time.monotonic()

    def refuse_unless_runs_fit(self) -> None:
        import ray

        if time.monotonic() < self.next_look:
            return
        self.next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        unmet = [n for n in self.needs if not any(all(node.get(key, 0) >= n[key] for key in n) for node in nodes)]
        if not unmet:
            self.fitted = time.monotonic()
        elif time.monotonic() - self.fitted >= self.patience:
            need = {key: amount for key, amount in unmet[0].items() if amount}
            most = {key: max((node.get(key, 0) for node in nodes), default=0) for key in need}
            raise UsageError(
                f"No Ray node can hold a run, which needs {_in_words(need)}; the most on any is {_in_words(most)}. "
                "Ask for less with the ray.* keys, or add ray.wait=SECONDS if such a node is on its way."
            )


def _in_words(amounts: dict[str, float]) -> str:
    return ", ".join(f"{n / 2**30:.1f}G of memory" if key == "memory" else f"{n:g} {key}" for key, n in amounts.items())


def _as_options(needs: dict[str, float]) -> dict[str, Any]:
    rest = dict(needs)
    return {"num_cpus": rest.pop("CPU"), "num_gpus": rest.pop("GPU"), "memory": rest.pop("memory"), "resources": rest}


def _outcome(reference: Any) -> tuple[str | None, bool]:
    """What went wrong with a task that has ended, and whether its process died."""
    import ray
    from ray.exceptions import RayError, RayTaskError, TaskCancelledError

    try:
        return ray.get(reference), False
    except (RayTaskError, TaskCancelledError) as error:
        return str(error), False
    except RayError as error:
        return f"Its worker died more often than ray.retries allows. {' '.join(str(error).split())}", True


def _stop(references: list[Any]) -> None:
    """Have each run under way save and end. Cancelling a task is a Ctrl-C to it."""
    import ray

    if not references:
        return
    logger.warning("Waiting for the runs to save. Press Ctrl-C to end them at once.")
    try:
        for reference in reversed(references):  # those that wait first, or they would take the places set free
            ray.cancel(reference)
        while references:
            references = ray.wait(references, num_returns=len(references), timeout=0.5)[1]
    finally:
        for reference in references:
            ray.cancel(reference, force=True)


def _run_in_worker(payload: bytes) -> str | None:
    if sys.platform != "win32":  # Ray blocks it, but a run that has saved raises it again in order to end
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    return run_packed(payload).errors[0]
