"""Whether speed costs learning, over 10 seeds: python scripts/parity.py. Writes results/parity.csv.

The budgets end well before the tasks are mastered, where a difference would show. A score is the mean return of
sampled episodes on the training contexts.
"""

import csv
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import peer_sb3
from benchmark_jobs import SHAPES, Job
from scipy.stats import ttest_ind
from stable_baselines3.common.evaluation import evaluate_policy

import zsgzoo

SEEDS, EPISODES = 10, 100
EAGER = {"compile": False, "stack": False}
FAST = {"stacked and compiled": {"compile": True, "stack": True}}
# Version D of a control task is Gymnasium's own.
TASKS: list[tuple[Job, dict[str, dict[str, Any]]]] = [
    (Job("cartpole", 4, timed=20, warm_up=0, more={"cartpole.train": "D"}), FAST),
    (Job("acrobot", 8, timed=30, warm_up=0, more={"acrobot.train": "D"}), FAST),
    (replace(SHAPES["maze"], timed=50, warm_up=0, peers=()), {"bfloat16": {"precision": "bfloat16"}}),
]


def ours(job: Job, plan: dict[str, Any]) -> list[float]:
    keys = job.keys() | {"seeds": SEEDS, "eval.episodes": EPISODES, "eval.splits": ["train"]} | plan
    with tempfile.TemporaryDirectory() as out:
        (runs,) = zsgzoo.compare(out=out, quiet=True, **keys).runs.values()
        return [run.result["splits"]["train"]["return"] for run in runs]


def sb3(job: Job, seed: int) -> float:
    model = peer_sb3.build(job, seed).learn(job.steps)
    model.env.training = False
    return float(evaluate_policy(model, model.env, EPISODES, deterministic=False)[0])  # type: ignore[arg-type]


def main() -> None:
    rows = []
    for job, plans in TASKS:
        scores = {name: ours(job, plan) for name, plan in {"eager": EAGER, **plans}.items()}
        scores |= {"sb3": [sb3(job, seed) for seed in range(SEEDS)]} if job.peers else {}
        for name, found in scores.items():
            chance = ttest_ind(found, scores["eager"], equal_var=False).pvalue
            print(f"{job.env:9} {name:21} {statistics.mean(found):8.3f} ± {statistics.stdev(found):.3f} p={chance:.2f}")
            rows += [[job.env, job.steps, name, seed, round(score, 4)] for seed, score in enumerate(found)]
    with (Path(__file__).parent.parent / "results" / "parity.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([["env", "steps", "path", "seed", "return"], *rows])


if __name__ == "__main__":
    main()
