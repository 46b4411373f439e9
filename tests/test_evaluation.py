import pytest
import torch
from helpers import TINY, scores, trained, training
from tasks import Lengths, Task

import zsgzoo
from zsgzoo import Method


@pytest.mark.parametrize("width", [1, 3, 64])
def test_short_episodes_get_no_extra_weight(width, monkeypatch):
    monkeypatch.setattr(Task, "evaluation_width", width)
    assert scores(training(Lengths(limit=100), eval={"episodes": 8}))["test"]["return"] == 50.5


def test_an_episodes_score_does_not_depend_on_those_played_beside_it(monkeypatch):
    def episodes():
        run = training(method="recurrent", eval={"episodes": 12})
        return run.evaluator(run.learner, run.plan, ["test"]).episodes

    together = episodes()
    monkeypatch.setattr(zsgzoo.envs.CartPole, "evaluation_width", 5)
    assert episodes() == together
    assert len({row["return"] for row in together}) > 3


def test_evaluating_leaves_the_learner_as_it_was():
    run = trained(method="recurrent+plr+drac")
    before = {key: value.clone() for key, value in run.learner.state_dict().items()}
    assert scores(run) == scores(run)
    assert all(torch.equal(value, before[key]) for key, value in run.learner.state_dict().items())


def test_how_often_one_evaluates_changes_no_weight():
    class Jitter(Method):
        name = "jitter"

        def view(self, obs, role):
            return obs + 0.1 * torch.randn_like(obs) + 0.1 * self.rng.normal(*obs.shape)

    keys = {**TINY, "steps": 640, "env": "cartpole", "method": Jitter, "quiet": True}
    never, often = (zsgzoo.train(**keys, eval={"every": every}) for every in (0, 128))
    assert never.result["weights_sha256"] == often.result["weights_sha256"]
    assert never.result["splits"] == often.result["splits"]
    assert [row["step"] for row in often.metrics if "eval/test/return" in row] == [128, 256, 384, 512, 640]


def test_greedy_actions_are_taken_on_request_and_recorded():
    runs = {mode: training("maze", eval={"actions": mode, "episodes": 200}) for mode in ("sample", "greedy")}
    for run in runs.values():
        run.learner.agent.policy_head.bias.data[0] = 0.5
    found = {mode: scores(run)["test"] for mode, run in runs.items()}
    assert found["greedy"]["success"] < found["sample"]["success"]  # walking straight up rarely arrives
    assert [entry["actions"] for entry in found.values()] == ["sample", "greedy"]


def test_every_method_and_seed_meets_the_same_test_contexts():
    first, second = (training(method=method, seed=seed).evaluator for method, seed in (("none", 0), ("plr", 1)))
    assert (first.contexts("test") == second.contexts("test")).all()
    assert (first.contexts("train")["length"] != first.contexts("validation")["length"]).all()


def test_splits_that_are_played_together_score_as_they_do_alone():
    run = trained(method="rl2", eval={"episodes": 7})
    names = run.evaluator.names
    together = scores(run, *names)
    assert list(together) == names and len({split["return"] for split in together.values()}) > 2
    assert together == {name: scores(run, name)[name] for name in names}
