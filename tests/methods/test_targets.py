"""The methods that change what the value is fitted to."""

import pytest
import torch
from helpers import first_minibatch, losses, training, trains, weights
from torch.testing import assert_close
from torchrl.modules import TanhNormal

from zsgzoo import Method


def test_munchausens_target_matches_its_equation_and_keeps_the_bonus_at_a_terminal():
    keys = {"munchausen": {"temperature": 0.02, "floor": -0.03}, "dqn": {"gamma": 0.9, "batch": 256, "lr": 0.05}}
    with losses("cartpole", learner="dqn", method="munchausen", **keys) as step:
        batch = step.batch
        with step.agent.target.in_use():
            now, following = (step.agent(batch[key])["q"] for key in ("obs", "next_obs"))
        bonus = 0.02 * (now / 0.02).log_softmax(1)[range(256), batch["action"]]
        policy = (following / 0.02).log_softmax(1)
        value = (policy.exp() * (following - 0.02 * policy)).sum(1)
        assert (bonus < -0.03).any() and (bonus > -0.03).any() and batch["terminated"].any()
        assert_close(batch["return"][:, 0], 1 + 0.9 * bonus.clamp(min=-0.03) + 0.9 * ~batch["terminated"] * value)
        assert not batch["return"].requires_grad


def test_under_sac_munchausens_bonus_is_the_actors_log_probability():
    with losses("pendulum", learner="sac", method="munchausen", sac={"gamma": 0}) as step:
        log_prob = TanhNormal(step.out["loc"], step.out["scale"]).log_prob(step.batch["action"])
        bonus = 0.9 * (step.agent.temperature * log_prob).clamp(-1, 0)
        assert_close(step.batch["return"][:, 0], step.batch["reward"] + bonus, rtol=0, atol=1e-3)
        assert trains(step, "value") == {"value_head"}


def test_averaged_dqn_takes_the_maximum_of_the_mean_over_the_last_targets():
    keys = {"dqn": {"target_every": 2, "lr": 0.05, "gamma": 0.5}, "averaged_dqn.networks": 3, "steps": 6400}
    with training("cartpole", learner="dqn", method="averaged_dqn", **keys).started() as learner:
        agent, targets = learner.agent, []
        for _ in range(4):
            learner.iterate()  # two gradient steps
            targets.append(agent.target.average)
        _, batch = first_minibatch(learner)
        each = []
        for target in targets[1:]:
            with agent.target.weights.replaced_by(target):
                each.append(agent(batch["next_obs"])["q"])
        assert_close(batch["return"][:, 0], 1 + 0.5 * ~batch["terminated"] * (sum(each) / 3).amax(1))
        assert not batch["return"].requires_grad


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_discount_regularisation_is_the_learner_with_a_lower_discount(learner):
    lower = weights(learner=learner, **{f"{learner}.gamma": 0.25})
    assert (
        weights(learner=learner, method="discount_reg", discount_reg={"factor": 0.5}, **{f"{learner}.gamma": 0.5})
        == lower
    )


def test_its_penalty_is_on_the_value_of_the_action_taken():
    with losses(
        "cartpole", learner="dqn", method="discount_reg", discount_reg={"factor": 0.8, "form": "penalty"}
    ) as step:
        assert_close(step.terms["discount_reg"], step.out["q"][range(16), step.batch["action"]] ** 2 / 8)
        assert step.learner.setup.gamma == 0.99 and trains(step, "discount_reg") == trains(step, "value")


def test_a_users_own_hook_changes_a_part_of_the_target():
    class Myopic(Method):
        name = "myopic"

        def td_target(self, agent, estimate, batch):
            parts = estimate(batch)
            return parts.set("discount", torch.zeros_like(parts["discount"]))

    with losses("pendulum", learner="sac", method="myopic") as step:
        assert_close(step.batch["return"][:, 0], step.batch["reward"])
