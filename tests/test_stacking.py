"""Seeds that train together, with stacked weights, stay the runs that they would be alone."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, outcome, stopped_at, training, words
from torch import nn
from torch.testing import assert_close

import zsgzoo
from zsgzoo import Method, Rng, UsageError, dense
from zsgzoo.engine import Adam, Plan, Step, program
from zsgzoo.engine.lanes import UnstackableError, lanes_of
from zsgzoo.engine.rewrites import rational_tanh
from zsgzoo.engine.stack import Stack
from zsgzoo.rng import seeded
from zsgzoo.runs.folder import RunFolder
from zsgzoo.state import Stateful
from zsgzoo.studies.stacks import Stackability, stack_seeds

# Three iterations, of a rollout that is not unrolled.
SHORT = {**TINY, "ppo.rollout": 5, "steps": 120, "eval.splits": ["test"], "jobs": 1}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("zsgzoo.studies.study.write_report", lambda *_: None)


def study(out, env="cartpole", **keys):
    zsgzoo.compare(quiet=True, **SHORT | {"env": env, "out": out, "stack": True} | keys)
    return {int(path.name[5:]): path for path in Path(out).glob("*/*/seed-*")}


def test_each_stacked_seed_trains_as_it_does_alone_on_its_own_levels():
    keys = {"env": "maze", "method": "drac+plr+recurrent", "maze.train_levels": 5, "maze.size": 5, "seeds": 2}
    stacked, alone = study("stacked", **keys), study("alone", stack=False, **keys)
    for seed in (0, 1):
        found, expected = (RunFolder(runs[seed]) for runs in (stacked, alone))
        assert found.read_result()["plan"]["stack"] == [0, 1]
        assert set(found.read_result()["plan"]["steps"].values()) == {"traced, stacked"}
        assert_close(found.load_checkpoint()["learner"], expected.load_checkpoint()["learner"], atol=2e-4, rtol=1e-3)
        for row, other in zip(outcome(found.path)[2], outcome(expected.path)[2], strict=True):
            assert row == pytest.approx(other, abs=1e-3)
    assert zsgzoo.load(stacked[1]).evaluate()["splits"] == outcome(stacked[1])[1]


class Fragile(Method):
    name = "fragile"

    def build(self, agent):
        self.is_doomed = torch.tensor(self.rng._origin[0] == 7)

    def loss(self, agent, batch, out):
        return {"fragile": out["value"] * torch.where(self.is_doomed & (self.iteration > 1), torch.inf, 0)}


def test_a_seed_depends_on_no_other_and_resumes_exactly():
    whole = study("whole", method=Fragile, seeds=[0, 1, 2])
    with stopped_at(2), suppress(KeyboardInterrupt):
        study("parted", method=Fragile, seeds=[0, 7, 2])
    parted = {seed: Path(f"parted/cartpole/fragile/seed-{seed}") for seed in (0, 7, 2)}
    assert [RunFolder(path).load_checkpoint()["steps"] for path in parted.values()] == [80] * 3
    shutil.copytree(parted[2], "copy")

    failures = zsgzoo.resume("parted", quiet=True).failures
    zsgzoo.resume("copy", quiet=True)

    assert list(failures) == [parted[7]] and "'fragile' is not finite after 80 steps" in failures[parted[7]]
    assert outcome(parted[0]) == outcome(whole[0]) != outcome(whole[2])
    assert outcome(parted[2]) == outcome(whole[2]) == outcome("copy")


class Counts(Method):
    name = "counts"

    def rollout(self, agent, rollout):
        self.log("episodes", float(np.sum(rollout["done"].numpy())))


def test_what_cannot_be_stacked_runs_in_processes_and_the_dry_run_says_so(cli, caplog):
    keys = {**SHORT, "env": "cartpole,gym:CartPole-v1", "method": "counts,ppg", "seeds": 4, "steps": 10**6}
    shown = " ".join(
        cli("compare", *words(**keys | {"compile": "auto", "eval.splits": "[test]"}), "--dry-run").out.split()
    )
    assert "in stacks" not in shown and shown.count("in processes") == 4
    for reason in ("rollout() reads a tensor into Python", "ppg has a phase", "is simulated outside torch"):
        assert reason in shown

    runs = study("s", method=Counts, seeds=2)

    assert "train in processes, because in the step 'advantages', rollout() reads" in caplog.text
    alone = {key: value for key, value in SHORT.items() if key != "jobs"}
    assert outcome(runs[1]) == outcome(zsgzoo.train(env="cartpole", method=Counts, seed=1, quiet=True, **alone).path)


def test_insisting_on_an_impossible_stack_is_refused():
    with pytest.raises(UsageError, match="stack=true is not possible, because ppg has a phase"):
        study("s", method="ppg")
    assert not Path("s").exists()


@pytest.mark.parametrize(
    ("keys", "seeds", "workers", "expected"),
    [
        ({}, 5, 1, [5]),
        ({}, 5, 2, [2, 3]),
        ({}, 70, 2, [23, 23, 24]),
        ({}, 2, 2, "a process to itself"),
        ({"steps": 5000}, 5, 1, "too short"),
        ({"compile": False}, 5, 1, "compile=false"),
        ({"env": "maze"}, 5, 1, "convolutions"),
        ({"wandb.mode": "offline"}, 20, 1, [10, 10]),
    ],
)
def test_auto_stacks_where_that_is_faster(keys, seeds, workers, expected):
    run = training(**{"steps": 500_000, "compile": "auto", "ppo.rollout": 128} | keys)
    stacks, reason = stack_seeds(Stackability.of(run, "auto", False), range(seeds), [], workers, workers)
    if isinstance(expected, str):
        assert stacks == {seed: [seed] for seed in range(seeds)} and expected in reason
    else:
        assert sorted(map(len, set(map(tuple, stacks.values())))) == expected
        assert all(seed in stacks[seed] for seed in range(seeds))


def test_seeds_keep_their_stacks_when_a_study_goes_on():
    cell = Stackability.of(training(steps=10**8, compile="auto"), "auto", False)
    earlier = stack_seeds(cell, range(6), [], 2, 2).added_to([])
    stacks, _ = stack_seeds(cell, [2, 3, 4, 5, 6, 7], earlier, 1, 1)
    assert stacks == {2: [0, 1, 2], 3: [3, 4, 5], 4: [3, 4, 5], 5: [3, 4, 5], 6: [6, 7], 7: [6, 7]}
    apart = stack_seeds(cell._replace(wanted=False, obstacle="stack=false"), [2], earlier, 1, 1)
    assert stack_seeds(cell, [1, 2], apart.added_to(earlier), 1, 1).stacks == {1: [0, 1, 2], 2: [2]}


class Regression(Stateful):
    """A learner in small."""

    def __init__(self, seed):
        super().__init__()
        with seeded(seed, "init"):
            self.network = nn.Sequential(dense(3, 20), nn.Tanh(), dense(20, 2))
        self.rng, self.adam, self.steps = Rng(seed, "data"), Adam([*self.parameters()], 0.1), torch.tensor(0)
        self.width, self.gain, self.scaled = 3, 1.0 + seed, lambda x: x * seed
        self.tables = [torch.full((2,), float(seed))]

    def draw(self):
        return self.rng.normal(4, 33, self.width)

    def descend(self, x):
        loss = (self.network(x) - x[:, :2].sin()).square().mean()
        self.steps = self.steps + 1
        return {"loss": loss, "norm": self.adam.step(torch.autograd.grad(loss, self.adam.trained), 0.01)}

    def train_on(self, plan):
        return Step("descend", self.descend, self, plan).scan(Step("draw", self.draw, self, plan, is_light=True)())


def test_a_compiled_stack_in_tiles_gives_each_seeds_own_result(monkeypatch):
    monkeypatch.setattr(program, "_lanes_per_tile", lambda graph, plan: 2)
    members, plan = [Regression(seed) for seed in range(4)], Plan(compile=True, stack=[0, 1, 2, 3])
    stack = Stack(Regression(0), members)
    with stack.running():
        results = stack.root.train_on(plan)
    assert plan.steps["descend"] == "compiled, stacked"
    for seed, member in enumerate(members):
        stack.hand_back(seed)
        alone = Regression(seed)
        assert_close({key: lanes_of(x)[seed] for key, x in results.items()}, alone.train_on(Plan()))
        assert_close(member.state_dict(), alone.state_dict(), atol=1e-4, rtol=0)


def test_the_compiled_tanh_is_right_to_float32():
    x = torch.cat(
        [torch.linspace(-12, 12, 100_001), torch.logspace(-30, 30, 1001), torch.tensor([torch.inf, torch.nan])]
    )
    assert_close(rational_tanh(x).double(), x.double().tanh(), rtol=4e-7, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda own: own.draw() * own.gain, "Regression.gain differs"),
        (lambda own: own.draw() if own.gain > 1 else -own.draw(), "Regression.gain differs"),
        (lambda own: own.scaled(own.draw()), "Regression.scaled differs"),
        (lambda own: own.tables[0] + own.steps, "Regression.tables differs"),
        (lambda own: own.rng.child("new").uniform(2), "Rng._origin differs"),
        (lambda own: torch.randn_like(own.draw()), "torch's generator"),
    ],
)
def test_a_step_that_would_mix_seeds_up_is_not_stacked(use, reason):
    stack = Stack(root := Regression(0), [Regression(0), Regression(1)])
    step = Step("test", lambda: use(root), root, Plan(stack=[0, 1]))
    with pytest.raises(UnstackableError, match=reason), stack.running():
        step()
    assert root.gain == 1


def test_between_steps_only_what_all_seeds_share_can_be_read():
    stack = Stack(root := Regression(0), [Regression(0), Regression(1)])
    step = Step("test", lambda: root.draw()[0, 0, 0], root, Plan(stack=[0, 1]))
    with stack.running():
        drawn = step()
        assert int(root.rng.counter) == 1
        with pytest.raises(UnstackableError, match="reads a value that differs between seeds"):
            float(drawn)
        with pytest.raises(UnstackableError, match="computes outside the learner's steps"):
            drawn + 1
