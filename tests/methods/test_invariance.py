import math

import pytest
import torch
from helpers import golden, losses, trained, training, trains
from tasks import Aim, Lengths, Task
from torch import nn
from torch.testing import assert_close
from zsgzoo.methods.invariance.bisimulation import Ball, Prediction, bisimulation_error, prediction_error
from zsgzoo.methods.invariance.curl import info_nce
from zsgzoo.methods.invariance.mico import mico_distances, mico_error
from zsgzoo.methods.invariance.pse import draw_trajectories
from zsgzoo.methods.invariance.similarity import contrastive_error, distance_error, metric_from_costs

from zsgzoo import Categorical, Discrete, Field, Gaussian, Outcome, Rng, Spec, Target

T = torch.tensor
TOWER = {"policy.encoders", "policy.latent"}


@pytest.mark.parametrize(
    ("form", "stochastic", "expected"),
    [
        # Δz = (3, 4), Δr = 1, Δμ = (0.6, 0.8), Δσ = (0.8, 0.6), γ = ½. Huber: 3 → 2.5, 4 → 3.5, 1 → 0.5.
        ("code", False, ((2.5 - 0.5 - 0.09) ** 2 + (3.5 - 0.5 - 0.16) ** 2) / 2),
        ("code", True, ((2.5 - 0.5 - 0.5) ** 2 + (3.5 - 0.5 - 0.5) ** 2) / 2),
        ("paper", False, (7 - 1 - 0.5) ** 2),
        ("paper", True, (7 - 1 - 0.5 * math.sqrt(2)) ** 2),
        ("l1", False, (7 - 1 - 0.7) ** 2),
        ("l2", False, (5 - 1 - 0.5) ** 2),
    ],
)
def test_bisimulation_by_hand_with_a_fixed_target(form, stochastic, expected):
    latent, mean = T([[3.0, 4.0], [0, 0]], requires_grad=True), T([[0.6, 0.8], [0, 0]], requires_grad=True)
    following = Prediction(mean, T([[1.8, 1.6], [1, 1]]) if stochastic else None)
    error = bisimulation_error(latent, T([1.0, 0.0]), following, T([1, 0]), 0.5, form)
    assert error.tolist() == pytest.approx([expected, expected])
    error[0].backward()
    assert latent.grad.all() and mean.grad is None


@pytest.mark.parametrize("form", ["code", "paper", "l1", "l2"])
def test_a_sample_that_is_its_own_partner_gives_a_finite_gradient(form):
    latent = torch.ones(1, 2, requires_grad=True)
    bisimulation_error(latent, T([1.0]), Prediction(latent, latent), T([0]), 0.9, form).backward()
    assert latent.grad.tolist() == [[0, 0]]


def test_prediction_error_and_the_norm_bound_by_hand():
    assert prediction_error(Prediction(T([3.0, 0.0])), T([1.0, 0.0])).item() == 1
    assert prediction_error(Prediction(T([3.0]), T([2.0])), T([1.0])).item() == pytest.approx(0.5 + math.log(2))
    assert_close(Ball(5)(T([[6.0, 8.0], [0.3, 0.4]])), T([[3.0, 4.0], [0.3, 0.4]]))


@pytest.mark.parametrize("env", ["maze", Aim])
def test_dbcs_terms_train_their_own_models(env):
    with losses(
        env, method="dbc", dbc={"inverse": 10, "probabilistic": True, "norm_bound": True, "discount": 0.5}
    ) as step:
        assert trains(step, "dbc/dynamics") == {*TOWER, "dynamics"}
        assert trains(step, "dbc/reward") == {*TOWER, "dynamics", "reward_model"}
        assert trains(step, "dbc/inverse") == {*TOWER, "inverse_model"}
        assert env is Aim or trains(step, "dbc/bisimulation") == TOWER
        assert step.out["latent"].norm(dim=-1).max() <= 1 + 1e-6


def test_dbcs_reward_and_inverse_terms_by_hand():
    with losses("cartpole", method="dbc", dbc={"inverse": 10, "weight": 2, "reward_scale": 3}) as step:
        (dbc,) = step.learner.methods
        for model, output in ((dbc.reward_model, 1.0), (dbc.inverse_model, 0.25)):
            model[-1].weight.data.zero_(), model[-1].bias.data.fill_(output)
        terms = dbc.loss(step.agent, step.batch, step.out)
        assert_close(terms["reward"], torch.full((32,), 2.0 * (1 - 3) ** 2))
        assert_close(terms["inverse"], torch.full((32,), 2 * 10 * (0.75 + 0.25) / 2))


def test_a_missing_final_observation_reaches_no_loss():
    class Blind(Lengths):
        name = "blind"

        def spec(self):
            return Spec(Field("vector", (2,)), Discrete((2,)), final_observations=False)

    with losses(Blind(limit=2), method="dbc+mico", dbc={"inverse": 1}) as step:
        assert step.batch["truncated"].any() and step.batch["terminated"].any()
        spoilt = step.batch.copy().set("next_obs", step.batch["next_obs"] + 9 * step.batch["done"][:, None])
        for method in step.learner.methods:
            with method.rng.held():
                real = method.loss(step.agent, step.batch, step.out)
            with method.rng.held():
                assert_close(method.loss(step.agent, spoilt, step.out), real)


def test_the_intrinsic_reward_is_capped_and_never_reported():
    options = {"intrinsic": 2, "intrinsic_max": 1e-6}
    with losses(Lengths, method="dbc", dbc=options, ppo={"scale_rewards": False}) as step:
        assert_close(step.batch["reward"], step.batch["raw_reward"] + 2e-6, atol=1e-7, rtol=0)
        assert torch.equal(step.batch["episode_return"], step.batch["episode_step"] + 1.0)


def test_dbc_distances_approach_the_exact_metric_of_a_small_mdp():
    class Slide(Task):
        """States 0 to 3 slide down to 3, where they stay; state s pays s/3. Each has two looks."""

        name = "slide"
        reset_noise = 1

        def spec(self):
            return Spec(Field("vector", (8,)), Discrete((2,)))

        def reset(self, context, noise):
            return {"place": (4 * noise[:, 0]).long()}

        def step(self, state, action, context, noise):
            return Outcome({"place": (state["place"] + 1).clamp(max=3)}, state["place"] / 3, action < 0, action < 0)

        def observe(self, state, context):
            return nn.functional.one_hot(state["place"] + 4 * (context["seed"] % 2), 8).float()

    keys = {"ppo": {"lr": 5e-3, "epochs": 4, "entropy": 0}, "net": {"normalise": False, "latent": 8}}
    run = trained(
        Slide(limit=1), method="dbc", dbc={"form": "l2", "discount": 0.5, "weight": 50}, steps=64 * 120, **keys
    )
    latents = run.learner.agent(torch.eye(8))["latent"]
    # d(s, t) = |s - t|/3 + ½·d(s + 1, t + 1), which adds up along a line.
    line = T([0, 7 / 12, 7 / 12 + 1 / 2, 7 / 12 + 1 / 2 + 1 / 3]).repeat(2)
    assert_close(torch.cdist(latents, latents), (line[:, None] - line).abs(), atol=0.06, rtol=0)


def test_mico_by_hand_with_a_fixed_target():
    x = T([[1.0, 0.0], [0.0, 2.0]], requires_grad=True)
    expected = T([[1, 2.5 + 0.1 * math.pi / 2], [2.5 + 0.1 * math.pi / 2, 4]])
    assert_close(mico_distances(x, x, 0.1), expected, atol=1e-4, rtol=0)
    following = T([[2.0, 0.0], [9.0, 9.0]], requires_grad=True)
    # Targets, with β = 0 and the second transition ending: ½·4; 1 + ½·2; the same; 0. U: 1, 2.5, 2.5, 4.
    error = mico_error(x, x.detach(), following, T([1.0, 0.0]), T([False, True]), gamma=0.5, beta=0)
    assert_close(error, T([[0.5, 0.125], [0.125, 3.5]]))
    mico_error(x, x.detach(), following, T([1.0, 0.0]), T([False, False]), 0.5, 0.1).sum().backward()
    assert x.grad.isfinite().all() and following.grad is None


def test_info_nce_by_hand_with_fixed_keys():
    queries, keys = torch.eye(2, requires_grad=True), torch.eye(2, requires_grad=True)
    error = info_nce(queries, keys, T([[2.0, 1.0], [0.0, 0.0]]))
    assert error.tolist() == pytest.approx([math.log(1 + math.exp(-1)), math.log(2)])
    error.sum().backward()
    assert keys.grad is None


@pytest.mark.parametrize(
    ("method", "options", "trained_parts"),
    [
        ("mico", {}, {"policy.encoders"}),
        ("curl", {}, {*TOWER, "projection", "bilinear"}),
        ("pse", {}, {*TOWER, "projector"}),
        ("pse", {"objective": "l2", "metric": "bisimulation"}, TOWER),
    ],
)
def test_representation_losses_train_no_head(method, options, trained_parts):
    with losses(method=f"{method}+recurrent", **{method: options}) as step:
        assert trains(step, method) == trained_parts


def test_a_target_follows_its_module_and_gives_it_back():
    layer = nn.Linear(1, 1, bias=False)
    layer.weight.data.fill_(1)
    target = Target(layer)
    layer.weight.data.fill_(5)
    target.follow(0.25)
    with target.in_use():
        assert layer(T([1.0])).item() == 2 and not layer(T([1.0])).requires_grad
    assert layer(T([1.0])).item() == 5 and isinstance(layer.weight, nn.Parameter)


def golden_metric(case, kind):
    first, second = (T(case[f"{kind}_{side}"], dtype=torch.float64) for side in "xy")
    gaps = (first[:, None] - second).abs()
    return metric_from_costs(gaps if kind == "rewards" else (gaps > 0).double(), case["gamma"])


def test_metrics_match_the_golden_set():
    for case in golden("psm")["metrics"]:
        for kind, key in (("actions", "psm"), ("rewards", "bisimulation")):
            assert_close(golden_metric(case, kind), T(case[key], dtype=torch.float64), rtol=1e-6, atol=1e-6)
        assert golden_metric(case, "actions").argmin(1).tolist() == case["nearest_y_for_x"]
        assert golden_metric(case, "actions").argmin(0).tolist() == case["nearest_x_for_y"]


@pytest.mark.parametrize("objective", ["weighted", "unweighted", "l2"])
def test_embedding_losses_match_the_golden_set_however_trajectories_are_padded(objective):
    data = golden("psm")
    for case in data["losses"]:
        metric = golden_metric(next(m for m in data["metrics"] if m["name"] == case["metric"]), "actions")
        options = {"objective": objective, "temperature": case["temperature"], "beta": case["beta"]}
        (pse,) = training(method="pse", pse=options).learner.methods
        pse.projector, steps = nn.Identity(), torch.arange(60)
        rows, columns = (steps.clamp(max=size - 1) for size in metric.shape)
        latents = torch.stack([T(case["z_x"])[rows], T(case["z_y"])[columns]])[:, None].double()
        valid = torch.stack([steps < size for size in metric.shape])[:, None]
        expected = case["l2"] if objective == "l2" else case[f"cme_{objective}"]["total"]
        assert pse.errors(latents, valid, metric[rows][:, columns][None]).item() == pytest.approx(expected, rel=1e-5)


def test_the_metric_and_its_losses_by_hand():
    # The corner is 1/(1 - ½) = 2, and every other entry is its cost plus half of the next on its diagonal.
    assert_close(metric_from_costs(T([[0.0, 1, 0], [1, 0, 1]]), 0.5), T([[0.5, 2, 1], [1.5, 1, 2]]))
    first, second, metric, valid = T([[1.0, 0]]), T([[0.0, 1], [2, 0]]), T([[1.0, 0]]), T([True, True])
    assert contrastive_error(first, second, metric, valid, 0.5, None).item() == pytest.approx(math.log(1 + math.e**-2))
    weighted = math.log(1 + (1 - math.e**-1) * math.e**-2)
    assert contrastive_error(first, second, metric, valid, 0.5, 1.0).item() == pytest.approx(weighted)
    assert_close(distance_error(first, second, metric), T([[(math.sqrt(2) - 1) ** 2, 1]]))
    assert Categorical(T([0.5, 0.5]).log()).distance(Categorical(T([0.9, 0.1]).log())).item() == pytest.approx(0.4)
    assert Gaussian(T([0.0, 1]), None).distance(Gaussian(T([1.0, 4]), None)).item() == 2


def test_trajectories_stay_within_one_episode_and_pair_different_contexts():
    with training(Lengths(limit=5), method="pse", pse={"length": 4}).started() as learner:
        rollout, (pse,) = learner.gather(), learner.methods
    drawn = draw_trajectories(rollout, 30, 4, Rng(0, "test"))
    seeds, steps = drawn["obs"].unbind(-1)
    assert torch.equal(seeds, seeds[:, :1].expand(-1, 4)) and drawn["valid"].all(1).any()
    assert torch.equal(steps.diff(), drawn["valid"][:, 1:].float())
    seeds = pse.drawn.get()["obs"][:, 0, 0]
    assert (seeds != seeds[pse.partners]).all()
