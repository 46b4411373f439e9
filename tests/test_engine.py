"""However a step runs, it computes the same thing."""

import numpy as np
import pytest
import torch
from helpers import first_minibatch, trained, training
from torch import nn
from torch.testing import assert_close

from zsgzoo import Method, Rng, UsageError
from zsgzoo.engine import Adam, Plan, Step
from zsgzoo.state import Stateful


def assert_same_weights(first, second, tolerance=1e-5):
    for a, b in zip(first.learner.parameters(), second.learner.parameters(), strict=True):
        assert_close(a.cpu(), b.cpu(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("fewest_fused", [1, 1000], ids=["fused", "plain"])
def test_adam_with_clipping_matches_torchs(fewest_fused, monkeypatch):
    monkeypatch.setattr("zsgzoo.engine.optimiser.FEWEST_FUSED", fewest_fused)
    rng, shapes = Rng(0, "test"), [(3, 2, 2, 2), (4, 3), (5,)]
    ours = [nn.Parameter(rng.normal(*shape)) for shape in shapes]
    ours[0].data = ours[0].data.contiguous(memory_format=torch.channels_last)
    theirs = [nn.Parameter(parameter.detach().clone()) for parameter in ours]
    adam, reference = Adam(ours, max_norm=2.0, eps=1e-5), torch.optim.Adam(theirs, 0.1, eps=1e-5)
    for scale in (0.1, 5, 1):
        for parameter in theirs:
            parameter.grad = scale * rng.normal(*parameter.shape)
        norm = adam.step([parameter.grad for parameter in theirs], 0.1)
        assert_close(norm, nn.utils.clip_grad_norm_(theirs, 2.0))
        reference.step()
    assert_close(ours, theirs)


def test_compiled_training_agrees_with_eager_training():
    keys = {"method": "drac+l2", "ppo.rollout": 2, "steps": 48}
    compiled, eager = trained(compile=True, **keys), trained(**keys)
    assert set(compiled.plan.steps.values()) == {"compiled", "traced"}
    assert_same_weights(compiled, eager)
    assert compiled.metrics == pytest.approx(eager.metrics, abs=1e-4)


def test_the_traced_graphs_of_a_composition_agree_with_eager_training(traced_only):
    keys = {"method": "drac+plr+l2+recurrent", "maze.train_levels": 5, "ppo.rollout": 4, "steps": 96}
    traced = trained("maze", compile=True, **keys)
    assert set(traced.plan.steps.values()) == {"compiled", "traced"}
    assert_same_weights(traced, trained("maze", **keys))


class Counter(Stateful):
    def __init__(self):
        super().__init__()
        self.total, self.calls, self.gain = torch.zeros(()), 0, 1.0


def calls_numpy(state, x):
    return x + float(np.square(x.numpy()).sum())


def branches(state, x):
    return x if x.sum() > 4 else -x


def masks(state, x):
    return x[x > 1].sum()


def counts_in_python(state, x):
    state.calls += 1
    return x * state.calls


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (calls_numpy, "calls_numpy() reads a tensor into Python"),
        (branches, "branches() reads a tensor into Python"),
        (masks, "a shape depends on data"),
        (counts_in_python, "changes the Python value Counter.calls"),
    ],
)
def test_what_a_graph_would_get_wrong_runs_eagerly_and_says_why(function, reason, traced_only, caplog):
    state, plain, plan = Counter(), Counter(), Plan(compile=True)
    step = Step("test", lambda x: function(state, x), state, plan)
    for x in (torch.ones(2), torch.full((2,), 3.0), torch.arange(2.0) + 1):
        assert torch.equal(step(x), function(plain, x))
    assert reason in plan.steps["test"] and reason in caplog.text


def test_a_graph_keeps_state_and_follows_a_changed_python_value(traced_only):
    state, plan = Counter(), Plan(compile=True)

    def add(x):
        state.total = state.total + state.gain * x
        return state.total

    step = Step("test", add, state, plan)
    assert [step(torch.tensor(x)).item() for x in (1.0, 2.0)] == [1, 3]
    state.gain = 10.0
    assert (step(torch.tensor(1.0)), state.total, plan.steps["test"]) == (13, 13, "compiled")


def test_auto_compiles_only_long_runs_of_small_networks():
    def compiles(env, **keys):
        return training(env, compile="auto", ppo={"envs": 4, "rollout": 128}, **keys).plan.compile

    assert compiles("cartpole", steps=5_000_000)
    assert not compiles("cartpole", steps=50_000)
    assert not compiles("maze", steps=5_000_000, maze={"cell": 7}, net={"encoder": "impala"})


def test_without_a_compiler_the_run_is_eager(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert set(trained(compile=True).plan.steps.values()) == {"eager"}
    assert "No C++ compiler" in caplog.text


class Contrast(Method):
    name = "contrast"
    averaged: bool = True

    def loss(self, agent, batch, out):
        term = (out["latent"] @ out["latent"].T).logsumexp(1)
        return {"negatives": term.mean() if self.averaged else term}


def gradient(micro_batch, **keys):
    run = training("maze", ppo={"envs": 16, "minibatches": 1}, **keys)
    run.plan.micro_batch = micro_batch
    with run.started() as learner:
        trainer, batch = first_minibatch(learner)
        return trainer.gradients(batch), run.plan.steps.get("update gradients")


@pytest.mark.parametrize("method", ["none", "drac+l2", "recurrent+drac"])
def test_micro_batches_give_the_whole_minibatchs_gradient(method):
    split, how = gradient(24, method=method)
    assert how == "in micro-batches"
    assert_close(split, gradient(None, method=method)[0])


@pytest.mark.parametrize("averaged", [True, False])
def test_a_contrastive_loss_keeps_its_negatives(averaged):
    split, how = gradient(24, method=Contrast(averaged=averaged))
    assert "'contrast/negatives' depends on other samples" in how
    assert_close(split, gradient(None, method=Contrast(averaged=averaged))[0])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_asking_for_an_absent_gpu_is_refused():
    with pytest.raises(UsageError, match="finds 0 GPUs"):
        training(device="cuda")
