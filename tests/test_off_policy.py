"""SAC and DQN: their maths, which parameters each term trains, learning, and their runs."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import first_minibatch, losses, outcome, scores, stopped_at, tiny, trained, training, trains, words
from torch.testing import assert_close
from torchrl.modules import TanhNormal

import zsgzoo
from zsgzoo import Continuous, Discrete, Factors, Field, Integers, Outcome, Spec, TensorEnvironment, UsageError
from zsgzoo.agent.distributions import Squashed
from zsgzoo.engine.rehearsal import rehearsal
from zsgzoo.learners.off_policy import OffPolicy

TASKS = {"sac": "pendulum", "dqn": "cartpole"}


def test_the_squashed_gaussian_agrees_with_torchrls():
    torch.manual_seed(0)
    loc, scale, noise = torch.randn(50, 3) / 2, torch.rand(50, 3) + 0.1, torch.randn(50, 3)
    action, log_prob = Squashed(loc, scale).draw(noise)
    assert_close(action, (loc + scale * noise).tanh())
    assert_close(log_prob, TanhNormal(loc, scale).log_prob(action), rtol=1e-3, atol=1e-3)
    assert_close(log_prob, Squashed(loc, scale).log_prob(action), rtol=1e-3, atol=1e-3)
    assert Squashed(30 * loc, scale).draw(noise)[1].isfinite().all()


def critic_by_hand(agent, obs, action):
    """Each twin's value, from its own slice of the weights."""
    layers = [layer for layer in agent.value_head.children() if hasattr(layer, "weight")]
    values = []
    for twin in range(2):
        x = torch.cat([agent.inputs[0](obs), action], -1)
        for layer in layers:
            x = (x if layer is layers[0] else x.relu()) @ layer.weight[twin].T + layer.bias.view(2, -1)[twin]
        values.append(x[:, 0])
    return values


def test_sacs_target_and_terms_match_a_hand_computation():
    with training("pendulum", learner="sac", steps=6400, sac={"gamma": 0.9, "lr": 0.01}).started() as learner:
        learner.iterate()
        agent, alpha = learner.agent, learner.agent.temperature.item()
        with patch.object(type(learner.rng), "normal", lambda self, *shape: torch.full(shape, 0.3)):
            trainer, batch = first_minibatch(learner)
            terms = trainer.losses(batch)

        def act(obs):
            out = agent(obs)
            action = (out["loc"] + 0.3 * out["scale"]).tanh()
            return action, TanhNormal(out["loc"], out["scale"]).log_prob(action)

        action, log_prob = act(batch["next_obs"])
        with agent.target.in_use():
            following = torch.minimum(*critic_by_hand(agent, batch["next_obs"], action))
        target = batch["reward"] + 0.9 * (following - alpha * log_prob)
        close = {"rtol": 1e-3, "atol": 1e-3}
        assert_close(
            terms["value"],
            sum((q - target) ** 2 for q in critic_by_hand(agent, batch["obs"], batch["action"])),
            **close,
        )
        action, log_prob = act(batch["obs"])
        assert_close(
            terms["policy"], alpha * log_prob - torch.minimum(*critic_by_hand(agent, batch["obs"], action)), **close
        )
        assert_close(terms["temperature"], alpha * (1 - log_prob), **close)


@pytest.mark.parametrize("double", [False, True])
def test_dqns_target_and_loss_match_a_hand_computation(double):
    with losses("cartpole", learner="dqn", dqn={"double": double, "gamma": 0.9, "lr": 0.05, "batch": 256}) as step:
        agent, batch, rows = step.agent, step.batch, torch.arange(256)
        with agent.target.in_use():
            slow = agent(batch["next_obs"])["q"]
        fast = agent(batch["next_obs"])["q"]
        assert (slow.argmax(1) != fast.argmax(1)).any() and batch["terminated"].any()
        target = batch["reward"] + 0.9 * ~batch["terminated"] * slow[rows, (fast if double else slow).argmax(1)]
        error = (step.out["q"][rows, batch["action"]] - target).abs()
        assert_close(step.terms["value"], torch.where(error < 1, error**2 / 2, error - 0.5))


def test_a_duelling_head_adds_centred_advantages_to_a_value():
    with losses("cartpole", learner="dqn", dqn={"duelling": True}) as step:
        hidden, call = step.out["hidden"][:, None], step.agent.call
        assert_close(step.out["q"].mean(1), step.agent.value_head(hidden, call)[:, 0, 0])
        assert_close(step.out["q"].diff(), step.agent.policy_head(hidden, call)[:, 0].diff())


@pytest.mark.parametrize(
    ("shared", "by_the_critic", "by_the_actor"),
    [
        (None, {"policy.encoders", "critic.latent"}, {"policy.latent"}),
        (True, {"policy.encoders", "policy.latent"}, set()),
        (False, {"critic.encoders", "critic.latent"}, {"policy.encoders", "policy.latent"}),
    ],
)
def test_the_actor_never_trains_what_it_shares_with_the_critic(shared, by_the_critic, by_the_actor):
    with losses("distracting", learner="sac", net={"shared": shared}) as step:
        assert trains(step, "value") == {*by_the_critic, "value_head"}
        assert trains(step, "policy") == {*by_the_actor, "policy_head"}
        assert trains(step, "temperature") == {"temperature_shift"}


def test_the_target_network_moves_when_and_as_far_as_it_is_told():
    keys = {"replay_ratio": 1 / 64, "target_every": 2, "target_rate": 0.1, "encoder_rate": 0.5, "temperature_lr": 0.25}
    with training("distracting", learner="sac", steps=6400, sac=keys).started() as learner:
        target, heads = learner.agent.target, sum(p.numel() for p in learner.agent.value_head.parameters())
        first = target.average
        learner.iterate()
        assert target.average.equal(first)
        assert (learner.agent.temperature / 0.02).log().abs().item() == pytest.approx(
            0.25, rel=1e-3
        )  # Adam's first step
        learner.iterate()
        rates = torch.tensor([0.5] * (len(first) - heads) + [0.1] * heads)
        assert_close(target.average, first + rates * (target.weights.read() - first))


def test_dqn_explores_with_its_epsilon_and_sac_warms_up_uniformly():
    uniform = (torch.arange(1000)[:, None] + 0.5) / 1000
    with training("maze", learner="dqn", dqn={"epsilon": 0.2, "epsilon_share": 0.5}).started() as learner:
        policy = learner.agent.distribution({"logits": torch.tensor([0.0, 0, 1, 0]).expand(1000, 4)})
        learner.methods.progress.fraction = torch.tensor(0.25)
        assert learner.explore(policy, uniform).bincount().tolist() == [150, 150, 550, 150]
    with training("pendulum", learner="sac", sac={"warmup": 64}).started() as learner:
        policy = Squashed(torch.zeros(1000, 1), torch.full((1000, 1), 1e-3))
        assert_close(learner.explore(policy, uniform), 2 * uniform - 1)
        learner.iterate()
        assert learner.explore(policy, uniform).abs().max() < 0.01


class Cue(TensorEnvironment):
    """The first of three observations shows a side, and each step pays 1 for taking it. A time limit ends it."""

    reset_noise, is_continuous, hides = 1, False, False

    def spec(self):
        return Spec(Field("vector", (1,)), Continuous((-1.0,), (1.0,)) if self.is_continuous else Discrete((2,)))

    def splits(self, seed):
        return dict.fromkeys(("train", "validation", "test"), Factors(seed=Integers(0, 4)))

    def shortest_limit(self):
        return 3

    def reset(self, context, noise):
        return {"side": (noise[:, 0] > 0.5).float() * 2 - 1}

    def step(self, state, action, context, noise):
        reward = (1 + state["side"] * (action[:, 0] if self.is_continuous else 2 * action - 1)) / 2
        return Outcome({}, reward, (state["steps"] == 3) & self.hides, reward > 2)

    def observe(self, state, context):
        return (state["side"] * ((state["steps"] == 0) | (not self.hides)))[:, None]


def learnt(learner, hides=False, method="none", **options):
    env = type("Cue", (Cue,), {"name": "cue", "is_continuous": learner == "sac", "hides": hides})
    own = {"gamma": 0.5, "lr": 5e-3, "replay_ratio": 1 / 8, "batch": 48, "target_every": 1, "target_rate": 0.2}
    own |= {"hidden": [32, 32], "temperature": 1e-3, "temperature_lr": 0} if learner == "sac" else {}
    return trained(env, learner=learner, method=method, steps=1280, eval={"episodes": 16}, **{learner: own | options})


@pytest.mark.parametrize(("learner", "n_step"), [("sac", 1), ("dqn", 2)])
def test_a_time_limit_is_bootstrapped_and_the_best_action_is_learnt(learner, n_step):
    run = learnt(learner, n_step=n_step)
    assert scores(run)["test"]["return"] > 2.9
    value = run.learner.agent.value(run.learner.agent(torch.tensor([[1.0], [-1.0]])))
    assert_close(value, torch.tensor([2.0, 2.0]), rtol=0, atol=0.15)  # 1 / (1 - γ); 1.5 or less without bootstrapping


@pytest.mark.parametrize("learner", TASKS)
def test_a_memory_learns_from_replayed_sequences(learner):
    assert scores(learnt(learner, hides=True, method="recurrent", sequence=4))["test"]["return"] > 2.8


@pytest.mark.parametrize(("learner", "memmap"), [("sac", None), ("dqn", ".")])
def test_a_resumed_run_has_its_buffer_back_and_a_finished_one_drops_it(learner, memmap, cli):
    keys = tiny(learner) | {
        "env": TASKS[learner],
        "steps": 640,
        f"{learner}.capacity": 200,
        f"{learner}.memmap": memmap,
    }
    with stopped_at(6, kind=OffPolicy), pytest.raises(KeyboardInterrupt):
        zsgzoo.train(out="broken", quiet=True, **keys)
    assert torch.load("broken/checkpoint.pt", weights_only=True)["experience"]["steps"]["written"] == 384
    assert cli("resume", "broken").status == cli("train", *words(out="whole", **keys)).status == 0
    assert outcome("broken") == outcome("whole")
    assert torch.load("whole/checkpoint.pt", weights_only=True)["experience"] == {}


@pytest.mark.parametrize("learner", TASKS)
def test_a_saved_policy_acts_and_exports(learner):
    run = zsgzoo.train(env=TASKS[learner], out="run", quiet=True, **tiny(learner))
    agent, loaded = run.agent, zsgzoo.load("run")
    obs = torch.linspace(-1, 1, agent.spec.observation.shape[0])[None]
    expected = agent.spec.action.to_env(agent.distribution(agent(obs)).mode()).detach()
    assert np.allclose(loaded.policy.act(obs[0].numpy(), greedy=True), expected[0])
    assert_close(torch.export.load(loaded.export()).module()(obs.expand(2, -1))[:1], expected)


@pytest.mark.parametrize("learner", TASKS)
def test_a_traced_run_equals_an_eager_one(learner, traced_only):
    eager, traced = (trained(TASKS[learner], learner=learner, compile=how) for how in (False, True))
    assert not any(how.startswith("eager") for how in traced.plan.steps.values())
    assert_close(traced.learner.state_dict(), eager.learner.state_dict())


def test_micro_batches_give_sacs_gradient():
    with training("distracting", learner="sac").started() as learner:
        trainer, batch = first_minibatch(learner)
        with rehearsal(learner):
            assert trainer.gradients.terms_changed_by_splitting(batch) == []


def test_a_budget_in_episodes_ends_an_off_policy_run():
    assert 10 <= trained("cartpole", learner="dqn", episodes=10, steps=10_000).learner.episodes_done()["kept"] < 20


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"learner": "sac", "env": "cartpole"}, "use learner=dqn"),
        ({"learner": "dqn", "env": "pendulum"}, "use learner=sac"),
        ({"learner": "dqn", "dqn.warmup": 1000}, "nothing would be learnt"),
        ({"learner": "dqn", "method": "secant", "dqn.warmup": 500, "steps": 640}, "nothing would be learnt"),
        ({"learner": "dqn", "method": "rl2"}, "lacks trials of several episodes: use learner=a2c or ppo"),
        ({"learner": "dqn", "method": "recurrent", "dqn.n_step": 3}, "set dqn.n_step=1"),
        ({"learner": "dqn", "method": "munchausen", "dqn.double": True}, "each decides the next value"),
        ({"learner": "dqn", "method": "bootstrapped+noisy_net"}, "each decides the exploration"),
        ({"learner": "dqn", "method": "rad+svea"}, "each decides the augmented view"),
        ({"learner": "dqn", "method": "rad", "rad.when": "act"}, "rad.when=update"),
        ({"learner": "dqn", "method": "darl"}, "a factor with 2 to"),
        ({"method": "sunrise"}, "lacks action values: use learner=dqn or sac"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(keys, message):
    with pytest.raises(UsageError, match=message):
        training(**keys)


def test_a_buffer_that_cannot_fit_is_refused_at_once():
    with pytest.raises(UsageError, match=r"sac\.capacity, unless sac\.memmap"):
        training("distracting", learner="sac", steps=10**9, sac={"capacity": 10**9}).refuse_unless_it_fits()
