"""Try settings of one arm of the preset packer on one version, and append their validation scores to a file.

    python scripts/packer_tuning.py OUT.csv ENV ARM VERSION "lr=1e-3" "lr=3e-3 entropy=0.01" ...

The trials are the lanes of one stack, with seeds from 100, so they may differ in the learner's dials only.
"""

import csv
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from zsgzoo.metrics import Metrics
from zsgzoo.runs.config import resolve
from zsgzoo.runs.lockstep import lockstep
from zsgzoo.runs.settings import parse_arguments, read_settings
from zsgzoo.runs.training import Training

COLUMNS = "env arm version setting seed steps episodes_played episodes_kept validation_return validation_success"


def trial(env: str, arm: str, version: str, setting: str, seed: int, stack: list[int]) -> Training:
    learner = arm.rpartition("-")[2]
    _, own = parse_arguments([f"{learner}.{word}" for word in setting.split()])
    keys = {
        "env": env,
        "arm": arm,
        f"{env}.train": version,
        "seed": seed,
        "stack": stack,
        "compile": True,
        "threads": 1,
    }
    return Training(resolve(read_settings("packer").without("seeds", "baseline").overridden(keys | own)))


def main(out: str, env: str, arm: str, version: str, *settings: str) -> None:
    seeds = list(range(100, 100 + len(settings)))
    trials = {
        trial(env, arm, version, setting, seed, seeds): setting for setting, seed in zip(settings, seeds, strict=True)
    }
    rows: list[list[Any]] = [] if Path(out).exists() else [COLUMNS.split()]
    with ExitStack() as stack:
        for training in trials:
            stack.enter_context(training.started())
        runs, going = stack.enter_context(lockstep([*trials])), {training: Metrics() for training in trials}
        while going:
            for training in [training for training, has_ended in runs.iterate(going).items() if has_ended]:
                del going[training]
                runs.refresh(training)
        for training, setting in trials.items():
            learner = training.learner
            first = training.evaluator(learner, training.plan, ["validation"]).splits["validation"]
            last = [first, *first.get("adapted", {}).values()][-1]
            spent = [learner.steps_done, *(learner.episodes_done() or {}).values()]
            rows.append([env, arm, version, setting, learner.seed, *spent, round(last["return"], 3), last["success"]])
    with Path(out).open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
