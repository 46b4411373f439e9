"""Outputs recorded from the papers' own code."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import by_env, golden, training
from tensordict import TensorDict
from torch.testing import assert_close
from zsgzoo.methods.sampling.priorities import replay_distribution, staleness_after
from zsgzoo.methods.sampling.scores import POLICY_SCORES, policy_scores, value_scores

from zsgzoo import Categorical
from zsgzoo.learners.returns import RewardScaler, advantages


def test_advantages():
    for case in golden("gae")["cases"]:
        values, done = by_env(case["values"]), by_env(case["dones"], torch.bool)
        following = values[:, 1:] * ~done
        found = advantages(by_env(case["rewards"]), values[:, :-1], following, done, case["gamma"], case["lam"])
        assert_close(found, by_env(case["advantages"]), atol=1e-5, rtol=0)


@pytest.mark.parametrize("rollout", [1, 3, 100])
def test_reward_scaling_in_rollouts_of_any_length(rollout):
    for case in golden("reward_norm")["cases"]:
        reward, done = by_env(case["rewards"], torch.float64), by_env(case["dones"], torch.bool)
        scaler = RewardScaler(len(reward), case["gamma"])
        parts = [scaler(r, d)[0] for r, d in zip(reward.split(rollout, 1), done.split(rollout, 1), strict=True)]
        assert_close(torch.cat(parts, 1), by_env(case["scaled"], torch.float64), rtol=1e-6, atol=1e-8)
        assert scaler.moments.var.item() == pytest.approx(case["var"][-1], rel=1e-6)


def test_ppo_and_drac_loss(monkeypatch):
    for case in golden("ppo_drac_loss")["cases"]:
        learner = training("maze", method="drac", drac={"weight": case["aug_coef"]}, ppo={"entropy": 0.01}).learner
        agent, given = learner.agent, {key: torch.tensor(x) for key, x in case.items() if key != "grads"}
        leaves = {key: given[key].requires_grad_() for key in case["grads"]}
        size = [len(given["actions"])]
        out = TensorDict({"logits": leaves["logits"], "value": leaves["values"]}, size)
        changed = TensorDict({"logits": leaves["logits_aug"], "value": leaves["values_aug"]}, size)
        monkeypatch.setattr(agent, "forward", lambda obs, changed=changed, **_: changed)
        monkeypatch.setattr(Categorical, "sample", lambda self, noise, given=given: given["sampled_actions"])
        stored = {"action": "actions", "log_prob": "old_log_probs", "value": "old_values", "return": "returns"}
        batch = TensorDict({key: given[name] for key, name in stored.items()}, size)
        batch = batch.update({"obs": agent.spec.zeros(*size), "advantage": batch["return"] - batch["value"]})
        batch = learner.prepare(batch)

        terms = learner.objective(agent, batch, out)
        terms |= learner.methods.terms("loss", learner.updates[0], agent, batch, out)
        sum(term.mean() for term in terms.values()).backward()

        assert terms["policy"].mean().item() == pytest.approx(case["policy_loss"], abs=1e-5)
        assert terms["value"].mean().item() == pytest.approx(0.5 * case["value_loss"], abs=1e-5)
        assert terms["entropy"].mean().item() == pytest.approx(-0.01 * case["entropy"], abs=1e-7)
        for key, leaf in leaves.items():
            assert_close(leaf.grad, torch.tensor(case["grads"][key]), atol=1e-5, rtol=0)


def test_plr_replay_distributions():
    for case in golden("plr")["weight_cases"]:
        scores, seen = torch.tensor(case["scores"], dtype=torch.float64), torch.tensor(case["seen"]).bool()
        settings = case["transform"], case["temperature"], case["staleness_coef"]
        found = replay_distribution(scores, seen, torch.tensor(case["staleness"]), *settings)
        assert_close(found, torch.tensor(case["probs"], dtype=torch.float64), rtol=1e-6, atol=1e-12)


def test_plr_scores():
    data = golden("plr")
    # The two variants left out are slips of the reference code.
    cases = [c for c in data["score_cases"] if not c["bootstrap_row"] and c["strategy"] != "one_step_td_error"]
    assert len(cases) >= 6
    for case in cases:
        options = {"alpha": case["alpha"], "partial": "commit" if case["flush"] else "carry"}
        keys = {"maze.train_levels": data["num_levels"], "ppo.envs": 2}
        (plr,) = training("maze", method="plr", plr=options, **keys).learner.methods
        for played, expected in zip(data["rollouts"], case["after_rollout"], strict=True):
            if case["strategy"] in POLICY_SCORES:
                steps = policy_scores(case["strategy"], Categorical(by_env(played["logits"])))
            else:
                advantage = by_env(played["returns"]) - by_env(played["values"])[:, :-1]
                steps = value_scores(case["strategy"], {"advantage": advantage}, 0.99, None)
            plr.record(by_env(played["levels"], torch.int64), steps, by_env(played["dones"], torch.bool))
            assert_close(plr.scores, torch.tensor(expected["scores"]), atol=1e-5, rtol=0)
            assert plr.seen.int().tolist() == expected["seen"]


def test_plr_staleness():
    case = golden("plr")["staleness"]
    for count, expected in enumerate(case["counters"], 1):
        picks = torch.tensor(case["picks"][:count])
        found = staleness_after(torch.zeros(len(expected), dtype=torch.int64), picks, torch.ones(count, dtype=bool))
        assert found.tolist() == expected


@pytest.mark.parametrize("task", ["Acrobot", "CartPole", "MountainCar", "Pendulum"])
def test_control_episodes(task):
    env = gymnasium.make(f"zsgzoo:zsgzoo/{task}-v0").unwrapped
    for case in golden(task.lower())["cases"]:
        env.reset(options={"context": case["params"], "state": case["states"][0]})
        for t, action in enumerate(case["actions"]):
            env.state[:] = case["states"][t]
            obs, reward, terminated, truncated, info = env.step(action)
            np.testing.assert_allclose(env.state, case["states"][t + 1], atol=1e-9, rtol=0)
            np.testing.assert_allclose(obs, case["observations"][t + 1], rtol=1e-6, atol=1e-9)
            assert (reward, terminated or truncated) == (pytest.approx(case["rewards"][t]), case["done"][t])
        assert (terminated, info["is_success"]) == (case["terminated"], case["episode_success"])
