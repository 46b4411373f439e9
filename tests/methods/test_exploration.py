"""Exploration: noise, ensembles and bonuses."""

import math

import pytest
import torch
from helpers import first_minibatch, losses, reached, trained, training, trains
from tensordict import TensorDict
from torch import nn
from torch.testing import assert_close
from zsgzoo.methods.exploration.bootstrapped import votes
from zsgzoo.methods.exploration.count_bonus import earlier_visits
from zsgzoo.methods.exploration.ensemble import bootstrap_masks
from zsgzoo.methods.exploration.noisy_net import Noisy
from zsgzoo.methods.exploration.rnd import novelty
from zsgzoo.methods.exploration.smirl import log_density, refitted
from zsgzoo.methods.exploration.sunrise import confidence

from zsgzoo import Call, Rng
from zsgzoo.learners.actor import Actor


def test_a_noisy_layer_has_factorised_noise_and_none_in_a_quiet_pass():
    plain, x = nn.Linear(4, 2), torch.eye(4)[:3] + 1
    layer, draws = Noisy(plain, Rng(0, "noise"), 0.5, held=False), Rng(0, "noise").normal(1, 6)[0]
    after, before = (draws.sign() * draws.abs().sqrt()).split([2, 4])
    assert_close(layer(x, Call(noise=True)), plain(x) + 0.25 * ((x @ before)[:, None] + 1) * after)
    assert_close(layer(x, Call()), plain(x))


def test_noisy_net_learns_its_noise_and_takes_the_place_of_epsilon():
    with losses("cartpole", learner="dqn", method="noisy_net") as step:
        sigmas = {name for name, _ in step.learner.named_parameters() if "sigma" in name}
        assert len(sigmas) == 4 and sigmas <= reached(step.terms["value"], step.learner)
        policy = step.agent.distribution({"logits": torch.tensor([[0.0, 1.0]] * 50)})
        assert step.learner.explore(policy, torch.linspace(0.001, 0.999, 50)[:, None]).all()


def test_masks_keep_their_share_and_at_least_one_member():
    masks = bootstrap_masks(Rng(0, "masks"), 0.5, 4000, 3)
    assert masks.any(1).all() and masks.float().mean().item() == pytest.approx(0.5 + 0.125 / 3, abs=0.02)


def test_members_vote_and_mean_values_settle_a_tie():
    assert votes(torch.tensor([[[1.0, 0], [1, 0], [0, 90]]])).argmax() == 0
    assert votes(torch.tensor([[[1.0, 0], [0, 2]]])).argmax() == 1


def test_one_member_plays_a_whole_episode():
    with training(
        "cartpole", learner="dqn", method="bootstrapped", dqn={"rollout": 64}, steps=6400
    ).started() as learner:
        rollout = learner.play()
        member, ended = rollout["next_carry", "acting_member"][..., 0].long(), rollout["done"][:, :-1]
        assert (member.diff()[~ended] == 0).all() and (member.diff()[ended] != 0).any()
        q = learner.agent(rollout["obs"].flatten(0, 1))["members", "q"]
        assert rollout["action"].flatten().equal(q[range(512), member.flatten()].argmax(-1))


def test_each_member_has_its_own_target_and_learns_only_from_its_own_steps():
    keys = {"bootstrapped": {"members": 3, "share": 0.3}, "dqn.gamma": 0.5}
    with losses("cartpole", learner="dqn", method="bootstrapped", **keys) as step:
        batch = step.batch
        with step.agent.target.in_use():
            following = step.agent(batch["next_obs"])["members", "q"].amax(-1)
        target = 1 + 0.5 * ~batch["terminated"][:, None] * following
        errors = nn.functional.huber_loss(
            step.out["members", "q"][range(16), :, batch["action"]], target, reduction="none"
        )
        assert_close(step.terms["value"], (errors * batch["weight"]).mean(1))
        (gradient,) = torch.autograd.grad(step.terms["value"][0], next(step.agent.policy_head.parameters()))
        assert gradient.flatten(1).any(1).tolist() == batch["weight"][0].bool().tolist()


def test_sunrise_weights_errors_by_the_targets_agreement_and_acts_optimistically():
    assert_close(confidence(torch.tensor([0, math.log(3) / 20, 9]), 20), torch.tensor([1, 0.75, 0.5]))
    with losses("cartpole", learner="dqn", method="sunrise", sunrise={"bonus": 2}) as step:
        batch, agent = step.batch, step.agent
        with agent.target.in_use():
            following = agent(batch["next_obs"])["members", "q"]
        weight = confidence(following.std(1, correction=0).gather(1, following.argmax(-1)), 20)
        q = step.out["members", "q"]
        errors = nn.functional.huber_loss(q[range(16), :, batch["action"]], batch["return"], reduction="none")
        assert_close(step.terms["value"], (errors * weight * batch["weight"]).mean(1))
        _, acting = Actor(agent, step.learner.methods, "act").look(batch["obs"], {}, frozenset({"policy"}))
        assert_close(acting["logits"], q.mean(1) + 2 * q.std(1, correction=0))


def test_under_sac_sunrise_takes_the_best_proposal_and_its_actors_train_no_convolution():
    with losses("distracting", learner="sac", method="sunrise", sunrise={"bonus": 0}, net={"log_std": -9.9}) as step:
        assert trains(step, "policy") == {"policy.latent", "policy_head"}
        agent, proposals = step.agent, step.out["members", "loc"]
        values = [agent.q(step.out, agent.for_each_member(loc.tanh())).mean((1, 2)) for loc in proposals.unbind(1)]
        _, acting = Actor(agent, step.learner.methods, "act").look(step.batch["obs"], {}, frozenset({"policy"}))
        assert_close(acting["loc"], proposals[range(16), torch.stack(values, 1).argmax(1)], rtol=0, atol=1e-3)


def test_the_count_bonus_falls_with_each_visit_in_the_order_of_time():
    assert earlier_visits(torch.tensor([7, 3, 7, 7, 3])).tolist() == [0, 0, 1, 2, 1]
    learner = training(method="count_bonus", count_bonus={"weight": 2, "cell": 1}).learner
    seen = torch.tensor([[0.1, 0.9, -0.5], [0.5, 5.0, 0.2]])[..., None].expand(2, 3, 4)
    known = torch.tensor([[True, True, True], [True, False, True]])
    rollout = TensorDict(next_obs=seen, has_next=known, reward=torch.ones(2, 3), batch_size=[2, 3])
    (bonus,) = learner.methods
    for visits in ([[0, 2, 0], [1, 0, 3]], [[4, 6, 1], [5, 0, 7]]):
        assert_close(bonus.reward(learner.agent, rollout), 1 + 2 * known / (torch.tensor(visits) + 0.01).sqrt())


def test_rnd_trains_only_its_predictor_and_its_bonus_runs_on_across_episodes():
    assert novelty(torch.tensor([[1.0, 2.0]]), torch.tensor([[0.0, 0.0]])) == 2.5
    keys = {"rnd": {"gamma": 0.5, "gae_lambda": 1, "weight": 3}, "ppo.rollout": 32}
    with losses("cartpole", method="rnd", **keys) as step:
        assert trains(step, "rnd/prediction") == {"predictor", "predictor_head"}
        assert all(
            name.startswith("methods.rnd_.value_head") for name in reached(step.terms["rnd/value"], step.learner)
        )
        (rnd,), rollout = step.learner.methods, step.learner.gather()
        rnd.refer("bonus", lambda agent, rollout: torch.ones(8, 32))
        nn.init.zeros_(rnd.value_head[-1].weight), nn.init.zeros_(rnd.value_head[-1].bias)
        added = rnd.rollout(step.agent, rollout)["advantage"] - rollout["advantage"]
        assert rollout["done"].any()
        assert_close(added, (3 * (2 - 0.5 ** torch.arange(32.0).flip(0))).expand(8, 32))


def test_rnd_finds_what_it_has_seen_less_novel():
    learner = trained("pendulum", learner="sac", method="rnd", steps=1280, sac={"lr": 3e-3}).learner
    (rnd,), usual = learner.methods, torch.tensor([[-1.0, 0.0, 0.0], [-0.8, 0.6, 2.0]])
    assert rnd.errors(learner.agent, usual).max() < rnd.errors(learner.agent, usual + 4).min() / 2


def test_smirl_scores_an_observation_by_the_fit_of_those_before_it():
    fit = refitted(refitted(torch.zeros(1, 3), torch.tensor([[1.0]])), torch.tensor([[3.0]]))
    assert fit.tolist() == [[2, 2, 1]]
    assert log_density(fit, torch.tensor([[4.0]]), 0.1).item() == pytest.approx(-2 - math.log(2 * math.pi) / 2)
    assert log_density(fit, torch.tensor([[400.0]]), 0.1) == -300
    with training("cartpole", learner="dqn", method="smirl", dqn={"rollout": 40}, steps=6400).started() as learner:
        rollout = learner.play()[0]
        time = int((rollout["episode_step"] == 3).nonzero()[-1])
        seen = rollout["obs"][time - 3 : time + 1]
        fitted = torch.distributions.Normal(seen.mean(0), seen.std(0, correction=0).clamp(min=0.1))
        assert time > 3
        assert_close(rollout["reward"][time], 1 + 0.1 * fitted.log_prob(rollout["next_obs"][time]).mean())
        trainer, batch = first_minibatch(learner)
        assert trainer.losses(batch).keys() == {"value"}


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
@pytest.mark.parametrize("method", ["count_bonus", "rnd", "smirl"])
def test_no_bonus_enters_a_reported_return(method, learner):
    run = trained("cartpole", learner=learner, method=method, steps=320)
    assert run.metrics[f"{method}/bonus"] != 0
    assert run.metrics["episode/return"] == pytest.approx(run.metrics["episode/length"])
