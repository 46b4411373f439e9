"""The GPU's fast paths: their logic on the CPU, with a stand-in for capture, and the real thing on a GPU."""

import pytest
import torch
from helpers import BUILT_IN_METHODS, TINY, first_minibatch, host_of, outcome, stopped_at, trained, training
from torch import nn
from torch.testing import assert_close

import zsgzoo
from zsgzoo import Method
from zsgzoo.engine import Plan, compiler, device, replay
from zsgzoo.engine.graph import move_constants, trace
from zsgzoo.envs import Transition
from zsgzoo.runs.folder import RunFolder

# What docs/gpu.md promises of the probability ratio, as an update begins.
RATIO_TOLERANCE = 0.02
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
SHORT = {"ppo.rollout": 5, "steps": 120}


def assert_same_state(first, second, tolerance):
    states = [{key: x.cpu() for key, x in run.learner.agent.state_dict().items()} for run in (first, second)]
    assert_close(*states, atol=tolerance, rtol=0)


def rerun_in_place(run, device):
    """As a CUDA graph does, it gives every call's results in the same tensors."""
    outputs = [output.clone() for output in run()]
    return lambda: [old.copy_(new) for old, new in zip(outputs, run(), strict=True)], outputs


@pytest.fixture
def replaying(monkeypatch, traced_only):
    monkeypatch.setattr(Plan, "replays", True)
    monkeypatch.setattr(replay, "capture", rerun_in_place)


@pytest.mark.parametrize("env", ["cartpole", "gym:Pendulum-v1"])
def test_replayed_steps_train_as_eager_ones(env, replaying):
    replayed = trained(env, compile=True, **SHORT)
    assert all(how.endswith("replayed as a CUDA graph") for how in replayed.plan.steps.values())
    eager = trained(env, **SHORT)
    assert_same_state(replayed, eager, 1e-6)
    assert replayed.metrics == pytest.approx(eager.metrics)


class Averages(Method):
    """It changes its state in place, in the two ways that torch's version counters miss."""

    name = "averages"

    def build(self, agent):
        self.norm, self.average = nn.BatchNorm1d(64, affine=False), torch.zeros(())

    def loss(self, agent, batch, out):
        self.average.data.mul_(0.5).add_(out["value"].detach().mean())
        return {"averages": 0.01 * self.norm(out["latent"]).tanh().mean()}


def test_state_that_is_changed_in_place_survives_replay(replaying):
    replayed, eager = (trained(method=Averages, compile=compiles, **SHORT) for compiles in (True, False))
    assert "replayed" in replayed.plan.steps["update"]
    assert_close(replayed.learner.methods.state_dict(), eager.learner.methods.state_dict())


def test_a_graph_sends_no_constant_from_the_host():
    table = torch.arange(3.0)
    module = trace(lambda x, y: x + (table * 2).to(x.device).mul_(3) + y.to(x.device), [table.to("meta"), table + 1])
    move_constants(module)
    (copy,) = module.graph.find_nodes(op="call_function", target=torch.ops.aten._to_copy.default)
    assert copy.args[0].op == "placeholder" and module(table.to("meta"), table).shape == (3,)


@pytest.mark.cuda
def test_training_goes_on_after_a_failed_capture():
    stream, x = torch.cuda.current_stream(), torch.ones(1, device="cuda")
    with pytest.raises(RuntimeError):
        replay.Replay(lambda x: [x * x.item()], [x], [])
    assert torch.cuda.current_stream() == stream and trained(device="cuda").learner.is_done


def failing(*_):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("owner", "name", "broken", "reason"),
    [
        (replay, "capture", failing, "replayed form failed: operation not permitted"),
        (
            replay,
            "capture",
            lambda run, _: (lambda: None, [x + 1 for x in run()]),
            "gives another result",
        ),
        (compiler, "compiled", lambda module, _: lambda *x: [y + 1 for y in module(*x)], "gives another result"),
    ],
)
def test_a_fast_form_that_fails_its_check_is_not_used(owner, name, broken, reason, replaying, monkeypatch, caplog):
    monkeypatch.setattr(owner, name, broken)
    with training(compile=True).started() as fast, training().started() as eager:
        assert_close(fast.collector.prepare(), eager.collector.prepare())
        assert reason in fast.collector.plan.steps["contexts"] and reason in caplog.text


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("method", ["none", "impoola+recurrent"])
def test_in_bfloat16_an_update_begins_with_a_ratio_of_1(where, method):
    keys = {"method": method, "net.encoder": "impala", "maze.train_levels": 4, "precision": "bfloat16"}
    run, types = training("maze", device=where, **keys), set()
    with torch.no_grad():  # as decided a policy as a trained one
        run.learner.agent.policy_head.weight.mul_(300)
    with run.started() as learner:
        pool = next(module for module in learner.modules() if isinstance(module, nn.MaxPool2d))
        pool.register_forward_hook(lambda module, inputs, output: types.add(output.dtype))
        trainer, batch = first_minibatch(learner)
        out = trainer.outputs(batch)
        ratio = (learner.agent.distribution(out).log_prob(batch["action"]) - batch["log_prob"]).exp()
        assert (run.plan.precision, types, out["features"].dtype) == ("bfloat16", {torch.bfloat16}, torch.float32)
        assert out["logits"].std() > 0.1 and (ratio - 1).abs().max() < RATIO_TOLERANCE
        types.clear()
        run.evaluator(learner, run.plan, ["test"])
        assert types == {torch.float32}


def test_bfloat16_is_dropped_if_it_disagrees_with_float32(monkeypatch, caplog):
    monkeypatch.setattr(device, "MOST_FEATURE_ERROR", 1e-5)
    keys = {"maze.train_levels": 4, "steps": 64}
    run = trained("maze", precision="bfloat16", **keys)
    assert run.plan.precision == "float32" and "bfloat16 gives other features" in caplog.text
    assert_same_state(run, trained("maze", **keys), 0)


def test_bfloat16_keeps_micro_batches():
    run = trained("maze", micro_batch=8, precision="bfloat16", steps=64, maze={"train_levels": 4})
    assert (run.plan.precision, run.plan.steps["update gradients"]) == ("bfloat16", "in micro-batches")


@pytest.mark.cuda
@pytest.mark.parametrize("env", ["cartpole", "maze", "gym:Pendulum-v1"])
@pytest.mark.parametrize("compiles", [False, True])
def test_an_iteration_on_a_gpu_agrees_with_the_cpu(env, compiles, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    keys = {"method": "drac+plr+l2+recurrent", "precision": "float32", "ppo.rollout": 5, "steps": 40}
    on_gpu = trained(env, device="cuda", compile=compiles, **keys)
    assert all(x.is_cuda for x in on_gpu.learner.state_dict().values())
    assert all(how == "triton" for step, how in on_gpu.plan.steps.items() if step.startswith("kernel"))
    expected = "compiled, replayed as a CUDA graph" if compiles else "eager"
    assert [on_gpu.plan.steps[step] for step in ("act", "rollout", "advantages", "update")] == [expected] * 4
    assert_same_state(on_gpu, trained(env, **keys), 5e-3)


@pytest.mark.cuda
@pytest.mark.parametrize(("learner", "env"), [("sac", "distracting"), ("dqn", "cartpole")])
def test_an_off_policy_learner_on_a_gpu_agrees_with_the_cpu(learner, env):
    on_gpu = trained(env, learner=learner, device="cuda", compile=True, precision="float32")
    assert "replayed" in on_gpu.plan.steps["update"]
    assert_same_state(on_gpu, trained(env, learner=learner), 5e-3)


@pytest.mark.cuda
@pytest.mark.parametrize("method", BUILT_IN_METHODS)
def test_every_method_replays_and_never_waits_inside_an_update(method, traced_only):
    learner = host_of(method, "maze")
    run = training(
        "maze", learner=learner, method=method, device="cuda", compile=True, **SHORT if learner == "ppo" else {}
    )
    with run.started() as learner:
        learner.iterate()
        assert all("replayed" in how for step, how in run.plan.steps.items() if not step.startswith("kernel"))
        trainer, rollout = next(iter(learner.trainers.values())), learner.gather()
        torch.cuda.set_sync_debug_mode("error")
        try:
            trainer.step.scan(trainer.shuffle(rollout), rollout)
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
def test_a_stack_on_a_gpu_resumes_and_agrees_with_its_seeds_on_the_cpu(traced_only):
    keys = {**TINY, **SHORT, "env": "cartpole", "seeds": 3, "jobs": 1, "quiet": True}
    with stopped_at(2), pytest.raises(KeyboardInterrupt):
        zsgzoo.compare(**keys | {"device": "cuda", "compile": True, "stack": True, "out": "gpu"})
    assert not zsgzoo.resume("gpu", quiet=True).failures and not zsgzoo.compare(out="cpu", **keys).failures
    found, expected = (RunFolder(f"{out}/cartpole/none/seed-2") for out in ("gpu", "cpu"))
    assert found.read_result()["plan"]["steps"]["update"] == "compiled, replayed as a CUDA graph, stacked"
    assert_close(found.load_checkpoint()["learner"], expected.load_checkpoint()["learner"], atol=5e-3, rtol=1e-2)
    assert len(outcome(found.path)[2]) == len(outcome(expected.path)[2])


@pytest.mark.cuda
def test_frames_travel_as_bytes_once_and_without_waiting():
    frames, flags = torch.randint(256, (64, 64, 64, 3), dtype=torch.uint8), torch.zeros(64, dtype=torch.bool)
    torch.cuda.set_sync_debug_mode("error")
    try:
        moved = Transition(torch.ones(64), flags, flags, flags, frames, frames).to("cuda")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert moved.obs is moved.next_obs and moved.obs.is_cuda and torch.equal(moved.obs.cpu(), frames)


@pytest.mark.cuda
def test_the_default_plan_on_a_gpu_learns_the_maze():
    result = zsgzoo.train(env="maze", device="cuda", compile=True, quiet=True, eval={"every": 0}).result
    assert result["plan"]["precision"] == "bfloat16" and result["splits"]["train"]["success"] > 0.85
