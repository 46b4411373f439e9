"""Deploying a policy: NumPy's `act`, and exported files."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gym_fixtures import Spaced
from gymnasium import spaces
from helpers import ROOT, TINY, words
from tensordict import TensorDict

import zsgzoo
from zsgzoo import GymEnvironment, Method, UsageError
from zsgzoo.agent import POLICY

QUICK = {**TINY, "quiet": True}
STEPS = 6


class Awkward(GymEnvironment):
    """Nested keys, channels first, offsets and a key for the critic alone."""

    name = "awkward"
    critic_only = ["luck"]
    workers = 0
    actions = spaces.MultiDiscrete([3, 2], start=[-1, 5])

    def make(self):
        body = spaces.Dict(mode=spaces.Discrete(3, start=2), joints=spaces.Box(-3, 9, (2, 2), np.float64))
        space = spaces.Dict(body=body, camera=spaces.Box(0, 255, (3, 8, 10), np.uint8), luck=spaces.Box(0, 1, (1,)))
        space.seed(0)
        return Spaced(space, space.sample(), self.actions, [])


def as_stored(raw):
    """A batch of `Awkward`'s observations, as the agent reads them."""
    fields = {"body_mode": raw["body_mode"] - 2, "body_joints": raw["body_joints"].flatten(1)}
    return TensorDict(fields | {"camera": raw["camera"].permute(0, 2, 3, 1)}, [len(raw["camera"])])


def observations(env, count):
    if env is Awkward:
        camera = torch.randint(256, (count, 3, 8, 10), dtype=torch.uint8)
        return {"camera": camera, "body_mode": torch.randint(2, 5, (count,)), "body_joints": torch.randn(count, 2, 2)}
    if env == "maze":
        return torch.randint(256, (count, 18, 18, 3), dtype=torch.uint8)
    return torch.randn(count, 4 if env == "cartpole" else 3)


def played_by_the_agent(run, env, count, greedy):
    """Steps as evaluation takes them. Every second one ends an episode."""
    actor, steps = run.policy.actor, []
    carry, reward, done = actor.start(count, "cpu"), torch.zeros(count), torch.zeros(count, dtype=torch.bool)
    for step in range(STEPS):
        torch.manual_seed(100 + step)
        raw = observations(env, count)
        _, out = actor.look(as_stored(raw) if env is Awkward else raw, carry, POLICY)
        policy = actor.agent.distribution(out)
        torch.manual_seed(step)
        action = policy.mode() if greedy else policy.sample(torch.rand(count, actor.agent.noise_size))
        expected = actor.agent.spec.action.to_env(action) + (torch.tensor([-1, 5]) if env is Awkward else 0)
        steps.append(
            {"obs": raw, "reward": reward, "done": done, "action": expected, "memory": out.get("policy_memory")}
        )
        reward, done = torch.randn(count), torch.full([count], step % 2 == 1)
        carry = actor.advance(carry, out, {"action": action, "reward": reward, "done": done})
        carry = actor.restart(carry, done & ((step + 1) % (2 * actor.methods.episodes_per_trial) == 0))
    return steps


ALONE = """
import json, sys
sys.modules.update(zsgzoo=None, tensordict=None, gymnasium=None)
import torch

for path, plays in torch.load("expected.pt").items():
    files = {"policy.json": ""}
    policy = torch.export.load(path, extra_files=files).module()
    size = json.loads(files["policy.json"])["memory_size"]
    for steps in plays:
        memory = torch.zeros(len(steps[0]["reward"]), size)
        for seed, step in enumerate(steps):
            torch.manual_seed(seed)
            if step["memory"] is None:
                action = policy(step["obs"])
            else:
                action, memory = policy(step["obs"], memory, step["reward"], step["done"])
                pieces = memory.unfold(1, step["memory"].shape[1], 1)
                assert pieces.isclose(step["memory"][:, None], atol=1e-5).all(2).any(1).all(), path
            torch.testing.assert_close(action, step["action"], msg=lambda text: f"{path}: {text}")
    print(path)
"""


def test_exported_policies_act_as_the_agent_does_without_zsgzoo():
    cases = [
        ("cartpole", "recurrent", "sample"),
        ("pendulum", "rl2", "greedy"),
        ("maze", "batch_norm", "sample"),
        (Awkward, "rl2", "sample"),
    ]
    expected = {}
    for index, (env, method, actions) in enumerate(cases):
        run = zsgzoo.train(**QUICK, env=env, method=method, out=str(index))
        path = zsgzoo.export(run.path, eval={"actions": actions})
        expected[str(path)] = [played_by_the_agent(run, env, count, actions == "greedy") for count in (1, 33)]
    torch.save(expected, "expected.pt")
    done = subprocess.run([sys.executable, "-c", ALONE], capture_output=True, text=True)
    assert done.stdout.split() == list(expected), done.stderr


@pytest.mark.parametrize(("env", "method"), [("pendulum", "rl2"), ("pendulum", "recurrent"), (Awkward, "none")])
def test_act_follows_the_agent_and_reset_forgets(env, method):
    run = zsgzoo.load(zsgzoo.train(**QUICK, env=env, method=method).path)
    for greedy in (False, True):
        run.policy.reset()
        for seed, step in enumerate(played_by_the_agent(run, env, 1, greedy)):
            if env is Awkward:
                raw = {key: value[0].numpy() for key, value in step["obs"].items()}
                body = {"mode": int(raw["body_mode"]), "joints": raw["body_joints"].astype(np.float64)}
                observation = {"body": body, "camera": raw["camera"]}
            else:
                observation = step["obs"][0].numpy()
            torch.manual_seed(seed)
            action = run.policy.act(observation, step["reward"].item(), step["done"].item(), greedy=greedy)
            np.testing.assert_allclose(action, step["action"][0], rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiBinary((2, 2)),
        spaces.Box(0.1, 0.3, (2, 1), np.float64),
        spaces.Box(-2, 2, (2,), np.int32),
    ],
    ids=str,
)
def test_actions_are_members_of_the_environments_space(space):
    class Acting(Awkward):
        name, actions = "acting", space

    policy, observation = zsgzoo.train(**QUICK, env=Acting).policy, Acting().make().obs
    actions = [policy.act(observation) for _ in range(30)]
    assert all(action in space for action in actions) and len({str(action) for action in actions}) > 2


def test_act_takes_a_tuple_and_names_a_wrong_observation(caplog):
    policy = zsgzoo.train(**QUICK, env="gym:Blackjack-v1", method="rl2").policy
    observation, _ = gymnasium.make("Blackjack-v1").reset(seed=0)
    assert policy.act(observation) in (0, 1) and not caplog.messages
    for _ in range(2):
        policy.act(observation)
    assert len(caplog.messages) == 1 and "reads rewards" in caplog.text
    for wrong, cause in [
        ((1, 2), "missing"),
        (([1, 2], 2, 0), "shape"),
        ((1.5, 2, 0), "whole"),
        ((99, 2, 0), "outside"),
    ]:
        with pytest.raises(UsageError, match=cause):
            policy.act(wrong)


def test_a_methods_own_random_draws_stay_random_in_the_file_and_leave_the_run_alone():
    class Jitter(Method):
        name = "jitter"

        def view(self, obs, role):
            return obs + self.rng.normal(1, 3)

    run, obs = zsgzoo.train(**QUICK, env="pendulum", method=Jitter), torch.zeros(2, 3)
    before, generator = {key: x.clone() for key, x in run.policy.state_dict().items()}, torch.get_rng_state()
    path = run.export(eval={"actions": "greedy"})
    assert torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close(dict(run.policy.state_dict()), before, rtol=0, atol=0)
    policy = torch.export.load(path).module()
    assert not torch.equal(policy(obs), policy(obs))


def counting(self, obs):
    self.seen = getattr(self, "seen", torch.zeros(())) + 1
    return obs


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (counting, "acting changes '.*seen' of its Odd"),
        (lambda self, obs: obs + obs.mean().item() if obs.sum() > 0 else obs, "cannot trace"),
        (lambda self, obs: obs + np.random.normal(), "acts differently"),
    ],
)
def test_a_policy_that_a_file_cannot_hold_is_refused_with_the_reason(change, cause):
    class Odd(Method):
        name = "odd"

        def view(self, obs, role):
            return change(self, obs) if role == "evaluate" else obs

    run = zsgzoo.train(**QUICK, env="pendulum", method=Odd)
    with pytest.raises(UsageError, match=cause):
        run.export()
    assert not list(run.path.glob("policy*"))


def test_the_manuals_examples_run_and_export_overwrites_nothing(cli):
    for language, text in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL):
        if language == "python":
            exec(text, {})
        else:
            assert cli(*shlex.split(text)[1:], *words(**TINY) * (" train " in text)).status == 0
    written = Path("runs/a/policy.pt2").read_bytes()
    for arguments, cause in [
        ([], "never overwritten"),
        (["out=policy"], ".pt2"),
        (["out=runs/a/config.yaml/b.pt2"], "Cannot write"),
        (["out=b.pt2", "ppo.lr=1"], "not ppo.lr"),
        (["out=b.pt2", "eval.actions=best"], "eval.actions"),
    ]:
        status, _, err = cli("export", "runs/a", *arguments)
        assert status == 2 and cause in err
    assert Path("runs/a/policy.pt2").read_bytes() == written
