"""The methods for control from pixels: their losses by hand, what each trains, and who sees which view."""

import math
from unittest.mock import patch

import pytest
import torch
from helpers import first_minibatch, losses, tiny, trained, training, trains
from tensordict import TensorDict
from torch.testing import assert_close
from zsgzoo.methods.adaptation.pad import action_error, adam_step
from zsgzoo.methods.augmentation.soda import cosine_error
from zsgzoo.methods.distillation.secant import cloning_error
from zsgzoo.methods.distillation.teacher import distillation_errors
from zsgzoo.methods.invariance.darl import reversed_gradient
from zsgzoo.methods.invariance.dribo import bottleneck_error
from zsgzoo.methods.invariance.misa import own_part

import zsgzoo
from zsgzoo import POLICY, VALUE, Augmentation
from zsgzoo.learners.actor import Actor

TOWER = {"policy.encoders", "policy.latent"}
CRITIC = {"policy.encoders", "critic.latent", "value_head"}


def under_sac(method, update="update", **keys):
    return losses("distracting", update, learner="sac", method=method, **keys)


@pytest.fixture
def marks():
    """Augmentations whose work shows: `negative` inverts, and `numbered` fills an image with the number of its call."""

    class Negative(Augmentation):
        name = "negative"

        def __call__(self, x, rng):
            return 255 - x

    class Numbered(Augmentation):
        name, calls = "numbered", [0]

        def __call__(self, x, rng):
            self.calls[0] += 1
            return torch.full_like(x, 40 * self.calls[0] % 256)

    return Numbered.calls


def squared_errors(step, obs):
    return (step.agent(obs, parts=VALUE)["members", "q"][:, 0] - step.batch["return"]).square().sum(-1)


@pytest.mark.parametrize(
    ("method", "update", "term", "trained_parts"),
    [
        ("drq", "update", "value", CRITIC),
        ("svea", "update", "value", CRITIC),
        ("svea", "update", "policy", {"policy.latent", "policy_head"}),
        ("drq", "update", "policy", {"policy.latent", "policy_head"}),
        ("soda", "soda", "soda", {"policy.encoders", "projection", "predictor"}),
        ("pad", "pad", "pad", {"policy.encoders", "projection", "inverse"}),
        ("curl", "curl", "curl", {*TOWER, "projection", "bilinear"}),
        ("dbc", "dbc", "dbc/bisimulation", TOWER),
        ("mico", "update", "mico", {"policy.encoders"}),
        ("darl", "update", "darl", {*TOWER, "classifier"}),
        ("misa", "misa", "misa/prediction", {*TOWER, "dynamics", "decoder", "private_encoders", "private_dynamics"}),
        ("misa", "misa", "misa/entropy", TOWER),
        ("misa", "misa", "misa/classifier", {"classifier"}),
        ("dribo", "dribo", "dribo/contrast", {*TOWER, "policy.memory", "bilinear"}),
        ("dribo", "dribo", "dribo/bottleneck", {*TOWER, "policy.memory"}),
        ("dribo", "update", "value", {*TOWER, "policy.memory", "value_head"}),
        ("dribo", "update", "policy", {"policy_head"}),
        ("secant", "secant", "secant", {*TOWER, "policy_head"}),
        ("inda", "inda", "inda/policy", {*TOWER, "policy_head"}),
        ("exda", "exda", "exda/policy", {*TOWER, "policy_head"}),
    ],
)
def test_under_sac_a_term_trains_only_its_own_parts(method, update, term, trained_parts):
    with under_sac(method, update, **{"sac.sequence": 4} if method == "dribo" else {}) as step:
        assert trains(step, term) == trained_parts
        assert (update == "update") == ("temperature" in step.terms)


def test_pse_pairs_the_latest_trajectories_of_different_backgrounds_under_sac():
    with under_sac("pse") as step:
        (pse,) = step.learner.methods
        assert trains(step, "pse") == {*TOWER, "projector"}
        assert pse.is_paired.any() and pse.drawn.get()["valid"].sum(1).max() == 16  # twice a rollout's length


def test_pse_keeps_its_pairs_while_one_environment_stays_on_one_context():
    keys = {"sac": {"envs": 1, "rollout": 8}, "pse": {"trajectories": 4, "length": 4}, "steps": 6400}
    with training(
        "distracting", learner="sac", method="pse", distracting={"train_backgrounds": 999}, **keys
    ).started() as learner:
        (pse,), paired = learner.methods, []
        for _ in range(9):
            learner.play()
            paired.append(bool(pse.is_paired.any()))
    assert paired == [False] * 5 + [True] * 4


def test_a_weight_scales_a_step_of_its_own():
    def moved(weight):
        learner = training("pendulum", learner="sac", method="dbc", dbc={"weight": weight}).learner
        return learner.learning_rate(learner.updates[1])

    assert moved(0.1) == pytest.approx(0.1 * moved(1))


def test_dbcs_metric_leaves_out_other_methods_bonuses():
    with losses("pendulum", "dbc", learner="sac", method="dbc+count_bonus", count_bonus={"weight": 100}) as step:
        assert step.batch["reward"].max() > 100 and step.terms["dbc/reward"].max() < 20**2


def test_svea_fits_both_views_to_a_target_that_never_sees_the_strong_one(marks):
    keys = {"svea": {"strong": "negative", "weight": 0.25}, "sac.lr": 1e-30}  # so that the two agents stay equal
    with under_sac("svea", **keys) as step, under_sac("svea", **keys | {"svea": {"strong": "numbered"}}) as other:
        assert_close(step.batch["return"], other.batch["return"])
        assert_close(step.terms["policy"], other.terms["policy"])
    with under_sac("svea", **keys) as step:
        obs = step.batch["obs"]
        assert not obs.equal(step.batch["played_obs"])
        assert_close(step.terms["value"], 0.75 * squared_errors(step, obs) + 0.25 * squared_errors(step, 255 - obs))


def test_drq_averages_the_targets_and_the_losses_of_its_views(marks):
    with training(
        "maze", learner="dqn", method="drq", drq={"weak": "numbered"}, dqn={"gamma": 0.5}
    ).started() as learner:
        trainer, batch = first_minibatch(learner)
        views = [learner.agent(torch.full_like(batch["obs"], 40 * call))["q"] for call in (1, 2, 3, 4)]
        target = batch["reward"] + 0.5 * ~batch["terminated"] * (views[0].amax(1) + views[1].amax(1)) / 2
        errors = [
            torch.nn.functional.huber_loss(q[range(16), batch["action"]], target, reduction="none") for q in views[2:]
        ]
        assert_close(trainer.losses(batch)["value"], sum(errors) / 2)


@pytest.mark.parametrize("method", ["rad", "curl", "curl+pad", "curl+drq", "secant+soda"])
def test_with_replay_one_method_augments_once_and_the_buffer_stays_clean(method, marks):
    keys = {f"{name}.{'augmentation' if name == 'rad' else 'weak'}": "negative" for name in method.split("+")}
    with training("distracting", learner="sac", method=method, **keys).started() as learner:
        _, batch = first_minibatch(learner)
        assert batch["obs"].equal(255 - batch["played_obs"]) and batch["played_obs"].median() < 110
        assert learner.methods.view(batch["next_obs"], "target").equal(255 - batch["next_obs"])
        assert learner.methods.view(batch["next_obs"], "act") is batch["next_obs"]


def test_mixreg_blends_td_targets():
    with losses("cartpole", learner="dqn", method="mixreg") as step:
        (mixreg,), targets = step.learner.methods, step.batch["return"]
        mixed = mixreg.mix(step.batch.copy(), torch.arange(16).flip(0), torch.full((16,), 0.75))
        assert_close(mixed["return"], 0.75 * targets + 0.25 * targets.flip(0))


def test_sodas_error_is_two_minus_twice_the_cosine_over_the_size():
    assert_close(cosine_error(torch.tensor([[3.0, 4.0]]), torch.tensor([[2.0, 0.0]])), torch.tensor([(2 - 1.2) / 2]))


def test_pads_errors_and_its_adam():
    assert action_error(torch.tensor([[1.0, 2.0]]), torch.tensor([[0.0, 0.0]]), None) == 2.5
    assert_close(
        action_error(torch.tensor([[0, math.log(3)]]), torch.tensor([[1.0, 0.0]]), (2,))[0].item(), math.log(4)
    )
    weight, state = torch.zeros(3, requires_grad=True), torch.zeros(1, 3, 3)
    adam = torch.optim.Adam([weight], lr=0.1)
    for count, weight.grad in enumerate(torch.tensor([[1.0, -2, 0], [0.5, 3, 1]]), 1):
        adam.step()
        state = adam_step(state, weight.grad[None], torch.tensor([[count]]), 0.1)
    assert_close(state[0, 0], weight.detach())


def test_pad_adapts_each_episode_by_itself_and_forgets_at_its_end():
    learner = trained("distracting", learner="sac", method="pad", pad={"copies": 2, "test_lr": 0.01}).learner
    frames = torch.randint(256, (4, 3, 24, 24, 6), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)

    def means(frames, adapts=True, ends_after=None):
        actor, found = Actor(learner.agent, learner.methods, "evaluate", adapts), []
        carry = actor.start(frames.shape[1], "cpu")
        for time, obs in enumerate(frames):
            found.append((out := actor.look(obs, carry, POLICY)[1])["loc"])
            done = torch.full((len(obs),), time == ends_after)
            carry = actor.advance(carry, out, {"action": torch.full((len(obs), 2), 0.5), "done": done})
        return torch.stack(found)

    fixed, adapted = means(frames, adapts=False), means(frames)
    assert_close(adapted[0], fixed[0])
    assert (adapted[1:] - fixed[1:]).abs().amax(-1).min() > 1e-4
    assert_close(means(frames[:, 1:2]), adapted[:, 1:2], rtol=0, atol=1e-4)
    assert_close(means(frames, ends_after=1)[2:], means(frames[2:]), rtol=0, atol=1e-5)


def test_a_pad_run_is_scored_again_without_adapting_and_is_deployed_adapting():
    run = zsgzoo.train(
        env="pendulum",
        method="pad",
        pad={"copies": 2, "test_lr": 0.03},
        out="run",
        quiet=True,
        **tiny("sac") | {"eval.splits": ["test"]},
    )
    still = run.evaluate(eval={"adapt": False})["splits"]["test"]["return"]
    assert still != run.result["splits"]["test"]["return"]
    first, *later = (run.policy.act(torch.ones(3).numpy(), greedy=True) for _ in range(3))
    assert all(action != first for action in later)
    with pytest.raises(zsgzoo.UsageError, match=r"add eval\.adapt=false"):
        run.export()
    assert torch.export.load(run.export(eval={"adapt": False})).module()(torch.ones(2, 3))[0].numpy() == pytest.approx(
        first
    )


def test_the_errors_of_cloning_and_distilling():
    agent = training("distracting", learner="sac").learner.agent
    means = torch.tensor([[[0.0, 0.0]], [[0.3, -0.4]]]).atanh()
    expert, student = (TensorDict(loc=loc, scale=torch.ones(1, 2), batch_size=[1]) for loc in means)
    assert_close(cloning_error(agent, expert, student), torch.tensor([0.5]))
    assert_close(cloning_error(agent, expert, student.set("scale", math.e * expert["scale"])), torch.tensor([0.6]))
    teacher = TensorDict(logits=torch.zeros(1, 2), teacher_value=torch.tensor([3.0]), batch_size=[1])
    student = TensorDict(logits=torch.tensor([[0, math.log(3)]]), value=torch.ones(1), batch_size=[1])
    kl, value = distillation_errors(training().learner.agent, teacher, student)
    assert kl.item() == pytest.approx(0.5 * math.log(2) + 0.5 * math.log(2 / 3)) and value == 4


def test_secant_freezes_its_expert_and_starts_a_fresh_student_that_comes_to_copy_it():
    keys = {"steps": 1280, "secant": {"expert_share": 0.5, "lr": 1e-2}, "sac.lr": 1e-2}
    with training("pendulum", learner="sac", method="secant", **keys).started() as learner:
        (secant,), agent, obs = learner.methods, learner.agent, torch.eye(3)
        first, fresh = agent(obs)["loc"], [p.clone() for p in agent.value_head.parameters()]
        for _ in range(10):
            learner.iterate()
        expert, wanted = secant.expert.weights.read(), agent(obs)["loc"].tanh()
        while not learner.is_done:
            learner.iterate()
        assert secant.expert.average.equal(expert) and all(map(torch.equal, fresh, agent.value_head.parameters()))
        assert (agent(obs)["loc"].tanh() - wanted).norm() < 0.5 * (first - wanted).norm()


@pytest.mark.parametrize(("method", "phases"), [("inda", [3, 5]), ("exda", [10])])
def test_self_distillation_runs_when_due_on_the_latest_clean_frames(method, phases):
    window = {"inda.start": 0.2, "inda.end": 0.6} if method == "inda" else {}
    with training("cartpole", method=method, steps=640, **window).started() as learner:
        played, seen = [], []

        def note(update, experience):
            (seen if update.owner else played).append((learner.iterations, experience["obs"].clone()))

        with patch.object(learner, "optimise", note):
            while not learner.is_done:
                learner.iterate()
            learner.finish()
    assert [iteration for iteration, _ in seen] == phases
    last = min(phases[-1], 9)
    assert seen[-1][1].equal(torch.cat([played[last - 1][1], played[last][1]], 1))


def test_darl_reverses_the_gradient_and_labels_domains_by_background():
    x = torch.tensor([2.0], requires_grad=True)
    assert reversed_gradient(x, 0.25) == 2 and torch.autograd.grad(3 * reversed_gradient(x, 0.25), x)[0] == -0.75
    with under_sac("darl") as step:
        (darl,), labels = step.learner.methods, step.batch["context", "background"]
        expected = torch.nn.functional.cross_entropy(darl.classifier(step.out["latent"]), labels, reduction="none")
        assert_close(step.terms["darl"], expected)


def test_misa_predicts_through_each_domains_own_models():
    assert own_part(torch.arange(12).view(2, 6), torch.tensor([2, 0]), 3).tolist() == [[4, 5], [6, 7]]
    with under_sac("misa", "misa", misa={"side": 1, "sparsity": 2}) as step:
        (misa,), batch = step.learner.methods, step.batch
        seen, following = (batch[key][0, ..., 3:].float().mean((0, 1)) / 255 for key in ("obs", "next_obs"))
        own, action = slice(*(16 * (batch["context", "background"][0] + torch.arange(2)))), batch["action"][0]
        code = misa.private_dynamics(torch.cat([misa.private_encoders(seen)[own].tanh(), action]))[own]
        guess = misa.decoder(torch.cat([misa.dynamics(torch.cat([step.out["latent"][0], action])), code]))
        assert_close(step.terms["misa/prediction"][0], (guess - following).square().mean())


def test_dribos_bottleneck_is_a_symmetrised_and_a_balanced_kl():
    unit = math.log(math.expm1(0.9))  # a standard deviation of 1
    own, other, prior = (torch.tensor([[mean, unit]], requires_grad=True) for mean in (0.0, 2.0, 1.0))
    error = bottleneck_error(own, other, prior)
    assert error.item() == pytest.approx(2 + 0.5)
    by_own, by_prior = torch.autograd.grad(error, [own, prior])
    assert (by_own[0, 0].item(), by_prior[0, 0].item()) == pytest.approx((-2 - 0.2, 0.8))
