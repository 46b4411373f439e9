"""Time zsgzoo beside the peers that are installed: python scripts/benchmark.py [GROUP | JOB]... [--out FILE]

Each measurement is a process of its own, held to the job's number of cores. A speed is that of whole iterations
of real training, with normalisation and logging, after the warm-up ones, which include any compiling.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmark_jobs import GPU, GROUPS, SHAPES, TARGETS, Job

Figures = dict[str, float]

JOBS = TARGETS | SHAPES | GPU
PEERS = {"sb3": "sb3_contrib", "rejax": "rejax", "plain": "torch"}
PACKAGES = {"zsgzoo", "torch", "stable_baselines3", "sb3_contrib", "rejax", "jax", "envpool", "gymnasium"}


def run(
    command: Sequence[str], cores: int | None, watched: Path | None = None, **variables: str
) -> tuple[Figures, str]:
    """What a process took, and printed. `watched` is a folder, whose first log line marks the first update."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(sys.path)}
    figures, started = {}, time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            command, stdout=out, stderr=errors, env=environment, preexec_fn=lambda: os.sched_setaffinity(0, allowed)
        )
        while watched and not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if any(watched.rglob("metrics.jsonl")):
                figures["first_update_seconds"], watched = round(time.perf_counter() - started, 1), None
            time.sleep(0.05)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        figures |= {"seconds": round(time.perf_counter() - started, 1), "peak_gb": round(usage.ru_maxrss * 1024e-9, 2)}
        out.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        return figures, out.read()


def python(code: str) -> list[str]:
    return [sys.executable, "-c", code]


def zsgzoo(through: str, verb: str, keys: dict[str, Any], *folder: str) -> list[str]:
    if through == "cli":
        pairs = (f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in keys.items())
        return [sys.executable, "-m", "zsgzoo", verb, *folder, *pairs]
    function = f"load({folder[0]!r}).evaluate" if verb == "eval" else verb
    return python(f"import zsgzoo; zsgzoo.{function}(**{keys!r})")


def train(job: Job, through: str, is_cold: bool = False) -> Figures:
    with tempfile.TemporaryDirectory() as home:
        out, cache = Path(home, "out"), dict.fromkeys(("TMPDIR", "TORCHINDUCTOR_CACHE_DIR") if is_cold else (), home)
        command = zsgzoo(through, "compare" if job.seeds > 1 else "train", job.keys() | {"out": str(out)})
        figures, _ = run(command, job.threads if job.device == "cpu" else None, out, **cache)
        log = next(out.rglob("metrics.jsonl")).read_text().splitlines()
    # A stacked run's seconds are its share of the stack's, so its own speed is that of all the seeds together.
    rows = [{"step": 0, "seconds": 0}, *(row for row in map(json.loads, log) if "seconds" in row)]
    first, last = rows[job.warm_up], rows[-1]
    rate = (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])
    return {"steps_per_second": round(rate, 3 if rate < 100 else None)} | figures


def train_peer(job: Job, peer: str) -> Figures:
    code = f"from benchmark_jobs import Job; import peer_{peer} as peer; print(peer.steps_per_second({job!r}))"
    figures, printed = run(python(code), job.threads)
    return {"steps_per_second": round(float(printed))} | figures


def time_job(job: Job, interfaces: Sequence[str]) -> dict[str, Figures]:
    found = {"cold": train(job, "cli", is_cold=True)} if job.starts_cold else {}
    if job.compile and job.device == "cpu":
        train(job, "api")  # fills the compile cache
    found |= {through: train(job, through) for through in interfaces}
    return found | {peer: train_peer(job, peer) for peer in job.peers if find_spec(PEERS[peer])}


def time_evaluation(job: Job, interfaces: Sequence[str]) -> dict[str, Figures]:
    """Evaluating a briefly trained run again, on 1,000 episodes of its test split."""
    with tempfile.TemporaryDirectory() as home:
        saved, keys = f"{home}/run", {"eval.episodes": 1000}
        run(zsgzoo("api", "train", replace(job, compile=False, timed=10).keys() | {"out": saved}), 1)
        return {through: run(zsgzoo(through, "eval", keys, saved), 1)[0] for through in interfaces}


def time_levels() -> dict[str, Figures]:
    found = {}
    for name in ("chosen", "plain"):
        figures, printed = run(python(f"import procgen_levels; print(procgen_levels.{name}())"), 2)
        found[name] = {"steps_per_second": round(float(printed))} | figures
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*GROUPS, "evaluation", "levels"]
    parser.add_argument("names", nargs="*", metavar="GROUP | JOB", help=f"Of {', '.join([*names, 'gpu', *JOBS])}")
    parser.add_argument("--through", nargs="+", choices=["cli", "api"], default=["cli", "api"])
    parser.add_argument("--out", type=Path, help="A JSON file whose figures to add to")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*names, "gpu", *JOBS}:
        parser.error(f"unknown group or job {unknown.pop()}")
    record = json.loads(arguments.out.read_text()) if arguments.out and arguments.out.exists() else {"jobs": {}}
    versions = {found.name: found.version for found in distributions() if found.name.replace("-", "_") in PACKAGES}
    record |= {"python": platform.python_version(), "versions": dict(sorted(versions.items()))}

    def keep(name: str, found: dict[str, Figures], job: Job | None = None) -> None:
        for label, figures in found.items():
            print(f"{name:26} {label:7}", *(f"{key}={value:,}" for key, value in figures.items()), flush=True)
        record["jobs"][name] = found | ({"settings": job.keys() | {"warm_up": job.warm_up}} if job else {})
        if arguments.out:
            arguments.out.write_text(json.dumps(record, indent=1) + "\n")

    for name in arguments.names or names:
        if name == "levels":
            keep(name, time_levels() if find_spec("envpool") else {})
        elif name == "evaluation":
            for label, job in {"cartpole": TARGETS["cartpole-4"], "maze": SHAPES["maze"]}.items():
                keep(f"{name}/{label}", time_evaluation(job, arguments.through))
        else:
            jobs = GROUPS[name]() if name in GROUPS else GPU if name == "gpu" else {name: JOBS[name]}
            for label, job in jobs.items():
                if not job.extra or find_spec(job.extra):
                    keep(label, time_job(job, arguments.through), job)


if __name__ == "__main__":
    main()
