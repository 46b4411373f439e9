"""The imitation learner: its teachers, its sampling, and its way through every command."""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import BUILT_IN_METHODS, TINY, extra, outcome, stopped_at, words

import zsgzoo
from zsgzoo import Continuous, Method, Rng, UsageError
from zsgzoo.conformance import methods
from zsgzoo.envs import CartPole
from zsgzoo.learners import Imitation
from zsgzoo.learners.demonstrations import in_policy_units
from zsgzoo.learners.imitation import balanced_draws
from zsgzoo.runs.config import resolve
from zsgzoo.runs.settings import Settings
from zsgzoo.runs.training import Training
from zsgzoo.studies.report import embedding_plots, gallery

SHORT = {"learner": "imitation", "imitation.batch": 16, "imitation.minibatches": 2, "steps": 96, "eval.episodes": 4}
SHORT |= {"device": "cpu", "threads": 1}
JUMPING = SHORT | {"env": "jumping", "imitation.episodes": 3, "net.width": 0.125, "net.latent": 8}


def training(**keys):
    return Training(resolve(Settings().overridden(keys)))


def data_set(path="data.npz", **changes):
    """Two episodes of cartpole, pushing the way that the first number points."""
    obs = np.random.default_rng(0).normal(size=(200, 4))
    arrays = {"obs": obs, "action": (obs[:, 0] > 0).astype(int), "done": np.arange(200) % 100 == 99} | changes
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return SHORT | {"env": "cartpole", "imitation.teacher": path}


def test_actions_are_drawn_equally_often_and_samples_in_turn():
    classes = (torch.arange(1000) < 10).long()
    drawn = balanced_draws(classes, classes.bincount(), 1600, Rng(0, "test"))
    rare, common = drawn.bincount(minlength=1000).split([10, 990])
    assert 740 < rare.sum() < 860 and rare.max() - rare.min() <= 1 and common.max() == 1


def test_it_learns_to_balance_the_pole_from_an_expert():
    class Balanced(CartPole):
        name = "balanced"

        def expert(self, state, context):
            return (state["state"] @ torch.tensor([0.1, 0.5, 10, 2]) > 0).long()

    keys = {"steps": 20_000, "imitation": {"episodes": 8, "lr": 1e-2}, "eval": {"episodes": 8, "actions": "greedy"}}
    run = zsgzoo.train(env=Balanced, learner="imitation", out="run", **keys)
    assert run.result["splits"]["train"]["success"] == 1 and run.result["steps"] == 20_480


def test_pse_gets_the_experts_whole_trajectories_on_training_tasks_and_their_metric():
    with training(**JUMPING | {"method": "pse", "imitation.episodes": None}).started() as learner:
        steps, (pse,) = learner.gather()[0], learner.methods
    assert (len(steps), steps["action"].sum()) == (1008, 18) and learner.setup.train.contains(steps["context"]).all()
    drawn = pse.drawn.get()
    assert drawn["valid"].all() and len(drawn["obs"][:, 0].unique(dim=0)) == 18
    jumps = (drawn["obs"][:, 0, :, :, 1] == 128).any(1).byte().argmax(1) - 14
    for own, other, distances in zip(jumps, jumps[pse.partners], pse.distances, strict=True):
        assert distances[own, other] == 0 and distances[own, other - 1].item() == pytest.approx(1 + 0.999)


def test_the_loss_starts_at_the_cross_entropy_of_a_guess_and_the_rate_decays():
    with training(**data_set(), imitation={"lr": 0.1, "decay": 0.5}).started() as learner:
        trainer = learner.trainers["update_"]
        loss = trainer.losses(trainer.first_minibatch(learner.gather()))["imitation"]
        assert loss.mean().item() == pytest.approx(math.log(2), abs=0.01)
        learner.iterate(), learner.iterate()
        assert float(learner.learning_rate(learner.updates[0])) == pytest.approx(0.025)


def test_continuous_actions_come_in_the_environments_units():
    space = Continuous((0, -math.inf), (4, math.inf))
    assert in_policy_units(torch.tensor([[3.0, 7]]), space).tolist() == [[0.5, 7]]


def test_it_copies_a_saved_policy_with_memory_and_outlives_it():
    teacher = zsgzoo.train(env="pendulum", method="recurrent", out="teacher", **TINY | {"eval.actions": "greedy"})
    keys = SHORT | {"env": "pendulum", "imitation.teacher": "teacher", "imitation.episodes": 2}
    with training(**keys).started() as learner:
        steps = learner.gather()[0]
    teacher.policy.reset()
    acted = np.stack([teacher.policy.act(obs.numpy(), greedy=True) for obs in steps["obs"][:5]])
    assert len(steps) == 400 and acted == pytest.approx(2 * steps["action"][:5].numpy(), abs=1e-6)
    student = zsgzoo.train(out="student", **keys)
    with pytest.raises(UsageError, match="other observations"):
        zsgzoo.train(out="other", **keys | {"env": "cartpole"})
    Path("teacher").rename("gone")
    assert zsgzoo.load("student").evaluate()["splits"] == student.result["splits"]


def test_it_learns_a_data_set_for_an_outside_environment():
    keys = data_set() | {"env": "gym:CartPole-v1", "steps": 3200, "imitation.lr": 1e-2}
    rows = [row for row in zsgzoo.train(out="run", **keys).metrics if "policy/agreement" in row]
    assert np.mean([row["policy/agreement"] for row in rows[-10:]]) > 0.95


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action": None}, "no array 'action'"),
        ({"obs": np.zeros((200, 5))}, r"give \(200, 4\)"),
        ({"obs": np.full((200, 4), np.nan)}, "out of range"),
        ({"obs": np.array([print] * 200)}, "without objects"),
        ({"action": np.full(200, 2)}, "below 2"),
        ({"action": np.full(200, 0.5)}, "whole numbers"),
        ({"done": np.zeros(200, bool)}, "is not done"),
        ({"done": np.full(200, 7)}, "out of range"),
        ({"rewards": np.zeros(200)}, "unknown array 'rewards'"),
        ({"context/length": np.full(200, 0.9)}, "outside the training set"),
    ],
)
def test_a_bad_data_set_is_refused_and_leaves_no_folder(changes, message):
    with pytest.raises(UsageError, match=message):
        zsgzoo.train(out="run", **data_set(**changes))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "has no expert"),
        ({"imitation.teacher": "absent"}, "does not exist"),
        ({"imitation.teacher": __file__}, "no .npz file"),
        ({"imitation.teacher": "."}, "not a run folder"),
        ({"env": "pendulum", "imitation.balance": True}, "needs discrete actions"),
    ],
)
def test_a_missing_teacher_is_refused(keys, message):
    with pytest.raises(UsageError, match=message):
        zsgzoo.train(out="run", **SHORT | {"env": "cartpole"} | keys)
    assert not Path("run").exists()


@pytest.mark.parametrize("name", BUILT_IN_METHODS)
def test_every_method_trains_under_it_or_is_refused_by_its_declarations(name):
    keys = JUMPING | {
        "method": name,
        "imitation.episodes": 2,
        "imitation.minibatches": 1,
        "steps": 16,
        "eval.episodes": 1,
    }
    if "imitation" not in Imitation.hosts_of(Method.named(name)):
        with pytest.raises(UsageError, match="does not work with imitation"):
            training(**keys)
        return
    with training(**keys).started() as learner:
        before = learner.agent.weights_sha256()
        learner.iterate()
    assert learner.agent.weights_sha256() != before


def interrupted(out, **keys):
    with stopped_at(2, kind=Imitation), pytest.raises(KeyboardInterrupt):
        zsgzoo.train(out=out, **keys)


def test_a_resumed_run_equals_an_uninterrupted_one():
    keys = JUMPING | {"method": "dropout+l2+rand_conv+pse", "pse.trajectories": 3, "eval.splits": ["validation"]}
    keys |= {"rand_conv.test_draws": 2}
    zsgzoo.train(out="whole", **keys)
    interrupted("halved", **keys)
    assert zsgzoo.resume("halved").result["resumes"][0]["step"] == 64
    assert outcome("halved") == outcome("whole")


def test_a_policy_with_sparse_layers_exports():
    run = zsgzoo.train(out="run", **JUMPING | {"eval.splits": ["train"]})
    program = torch.export.load(run.export())
    assert sum("conv2d" in str(node.target) or "convolution" in str(node.target) for node in program.graph.nodes) == 3


def test_resuming_on_changed_data_is_refused():
    interrupted("run", **data_set())
    data_set(action=np.zeros(200, int))
    with pytest.raises(UsageError, match="has changed since the checkpoint"):
        zsgzoo.resume("run")
    data_set()
    assert zsgzoo.resume("run").result["steps"] == 96


def test_a_method_can_be_checked_under_it(monkeypatch):
    monkeypatch.setattr(methods, "_seconds", lambda config: 1.0)
    report = zsgzoo.check("dropout", learner="imitation", steps=64, imitation={"batch": 16, "episodes": 2})
    assert report and "Yes" in repr(report)


def test_the_preset_reports_the_grid_and_maps_the_embeddings(cli, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # compiling takes far longer than mapping a few states
    umap = extra("umap", "umap")
    monkeypatch.setattr(umap, "UMAP", partial(umap.UMAP, n_epochs=11))
    for slow in ("_of_rankings", "_of_learning"):
        monkeypatch.setattr(gallery, slow, lambda *args: ())
    keys = JUMPING | {
        "eval.embeddings": 1,
        "eval.splits": ["train", "test"],
        "arm": "dropout+l2",
        "seeds": 1,
        "jobs": 1,
    }
    assert cli("compare", "jumping_pse", *words(**keys), "out=s").status == 0
    assert {"factor-pairs-jumping.pdf", "embeddings-jumping.pdf"} <= {p.name for p in Path("s").glob("*/*")}
    (path,) = Path("s").rglob("embeddings.npz")
    found = embedding_plots.read_embeddings(path)
    assert found.latent.shape == (112, 8) and found.is_trained.sum() == 56 and found.event == 1
    played = [json.loads(line) for line in path.with_name("episodes.jsonl").read_text().splitlines()]
    assert found.time[0] == 14 - played[0]["context"]["obstacle_position"]

    monkeypatch.setattr(gallery, "_of_shifts", lambda *args: ())
    path.write_bytes(path.read_bytes()[:500])
    assert "embeddings are damaged" in zsgzoo.report("s").path.read_text()
    monkeypatch.setattr(embedding_plots, "can_map", lambda: False)
    assert "install the umap extra" in zsgzoo.report("s").path.read_text()


def test_any_saved_run_can_record_embeddings_along_its_own_episodes():
    run = zsgzoo.train(env="cartpole", out="run", **TINY)
    assert run.evaluate(out="mapped", eval={"embeddings": 2})["splits"] == run.result["splits"]
    found = embedding_plots.read_embeddings(Path("mapped/embeddings.npz"))
    assert not found.by_expert and found.event is None and (found.time == 0).sum() == 4
