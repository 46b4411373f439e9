"""Each method's time for an iteration, relative to plain PPO's: python scripts/method_costs.py [METHOD...]

A method that PPO cannot host is timed beside DQN. Iterations alternate with the bare learner's, so that a
machine's drift affects both alike, and the median ratio is given.
Both run eagerly, as compile=auto has them. Procgen's rollout is cut to 16 steps and one minibatch, which
keeps the work for each sample. Writes results/method_costs.csv if no method is named.
"""

import csv
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from zsgzoo.learners import Learner
from zsgzoo.method import Method
from zsgzoo.runs.config import resolve
from zsgzoo.runs.settings import Settings
from zsgzoo.runs.training import Training

# For each environment: the timed iterations, and the settings. A phase follows every rollout, so that it counts.
EVERY_ROLLOUT = {"ppg.rollouts": 1, "inda.frames": 1, "exda.frames": 1, "dqn.warmup": 0, "dqn.capacity": 10_000}
ENVIRONMENTS: dict[str, tuple[int, dict[str, Any]]] = {
    "maze": (9, {"threads": 1} | EVERY_ROLLOUT),
    "procgen:coinrun": (
        1,
        {"threads": 2, "ppo.rollout": 16, "ppo.minibatches": 1, "ppg.minibatches": 1} | EVERY_ROLLOUT,
    ),
}


def training(env: str, learner: str, method: str) -> Training:
    keys = {"env": env, "learner": learner, "method": method, "steps": 10**9, "device": "cpu", "compile": False}
    return Training(resolve(Settings(keys | ENVIRONMENTS[env][1]), unused=set()))


def seconds(learner: Learner) -> float:
    started = time.perf_counter()
    learner.iterate()
    return time.perf_counter() - started


def relative_costs(env: str, methods: list[str]) -> dict[str, float]:
    costs = {}
    with training(env, "ppo", "none").started() as ppo, training(env, "dqn", "none").started() as dqn:
        seconds(ppo), seconds(dqn)
        for method in methods:
            plain = ppo if "ppo" in Learner.hosts_of(Method.named(method)) else dqn
            with training(env, plain.name, method).started() as learner:
                seconds(learner)
                ratios = [seconds(learner) / seconds(plain) for _ in range(ENVIRONMENTS[env][0])]
            costs[method] = round(statistics.median(ratios), 2)
            print(f"{env:16} {method:16} {costs[method]:5.2f}", flush=True)
    return costs


def main() -> None:
    methods = sys.argv[1:] or list(Method.registered())
    costs = {env: relative_costs(env, methods) for env in ENVIRONMENTS}
    if not sys.argv[1:]:
        with (Path(__file__).parent.parent / "results" / "method_costs.csv").open("w", newline="") as file:
            rows = [[method, *(column[method] for column in costs.values())] for method in methods]
            csv.writer(file, lineterminator="\n").writerows([["method", *costs], *rows])


if __name__ == "__main__":
    main()
