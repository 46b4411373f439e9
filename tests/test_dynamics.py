"""A2C, budgets in episodes, weighted experience, the MuJoCo tasks, and the table of Packer et al."""

import json
from contextlib import closing
from pathlib import Path

import pytest
import torch
from helpers import TINY, extra, first_minibatch, scores, trained, training
from made_up_runs import Study
from tasks import Aim, Endless, Lengths, Recall
from torch.testing import assert_close
from zsgzoo.methods.robustness.epopt import step_weights, worst_episodes

import zsgzoo
from zsgzoo import Factors, Integers, Method, Rng, UsageError
from zsgzoo.engine.optimiser import RMSProp
from zsgzoo.envs import HalfCheetah, Hopper
from zsgzoo.learners.returns import standardise
from zsgzoo.runs.config import resolve
from zsgzoo.runs.lockstep import why_a_stack_fails
from zsgzoo.runs.settings import Settings, read_settings
from zsgzoo.runs.training import Training
from zsgzoo.studies.grid import expand
from zsgzoo.studies.report import ReportOptions
from zsgzoo.studies.report.analysis import analyse
from zsgzoo.studies.report.versions import version_sheets

T = torch.tensor


def a2c(env, method="none", steps=128, **options):
    keys = {key: value for key, value in TINY.items() if not key.startswith("ppo.")}
    keys |= {"env": env, "learner": "a2c", "method": method, "steps": steps, "a2c": {"envs": 8} | options}
    return Training(resolve(Settings().overridden(keys)))


def finished(run):
    with run.started() as learner:
        while not learner.is_done:
            learner.iterate()
    return run


def test_rmsprop_is_adam_without_momentum():
    rng = Rng(0, "test")
    ours, theirs = (torch.nn.Parameter(torch.ones(3, 2)) for _ in range(2))
    optimiser, oracle = RMSProp([ours], None, 1e-5, 0.9), torch.optim.Adam([theirs], 0.1, (0.0, 0.9), 1e-5)
    for _ in range(5):
        theirs.grad = rng.normal(3, 2)
        optimiser.step([theirs.grad], 0.1)
        oracle.step()
    assert_close(ours, theirs)


def test_a2c_learns_from_raw_n_step_returns():
    with a2c(Endless(limit=100), rollout=2, gamma=0.5, scale_rewards=False).started() as learner:
        rollout = learner.gather()
        trainer = learner.trainers["update_"]
        batch = trainer.minibatch(torch.arange(16), rollout)
        terms, value = trainer.losses(batch), rollout["value"][0, 0]
    returns = torch.stack([1.5 + value / 4, 1 + value / 2]).repeat(8)
    assert_close(terms["policy"], -batch["log_prob"] * (returns - value))
    assert_close(terms["value"], 0.25 * (returns - value).square())


def test_a2c_learns_continuous_actions():
    assert scores(finished(a2c(Aim, steps=64 * 120, lr=0.01)))["test"]["return"] > -0.6


@pytest.mark.parametrize("method", ["recurrent", "rl2"])
def test_a2c_learns_to_remember(method):
    assert scores(finished(a2c(Recall(limit=3), method, 64 * 80, lr=0.01)))["test"]["success"] == 1


def test_a2c_refuses_methods_made_for_ppo():
    with pytest.raises(UsageError, match="use learner=ppo"):
        a2c("cartpole", "ppg")


def test_a2c_stacks_with_weights_and_memory():
    assert why_a_stack_fails(a2c(Lengths, "epopt+rl2", rollout=2).config.changed(episodes=50), [0, 1]) is None


def test_the_worst_episodes_are_kept_with_their_ties():
    returns, done = T([[9.0, 1, -7, 5], [3, 0, 1, -9]]), T([[False, True, False, True], [True, False, True, False]])
    for share in (0.01, 0.3, 0.5, 2 / 3, 0.9, 1.0):
        expected = done & (returns <= returns[done].double().quantile(share) + 1e-9)
        assert torch.equal(worst_episodes(returns, done, T(share)), expected)
    kept = worst_episodes(returns, done, T(0.1))
    assert step_weights(kept, done).tolist() == [[1, 1, 0, 0], [0, 1, 1, 0.5]]


def test_a_rollout_in_which_nothing_ends_is_learnt_from_whole():
    done = torch.zeros(2, 3, dtype=torch.bool)
    assert step_weights(worst_episodes(torch.zeros(2, 3), done, T(0.1)), done).eq(1).all()


def test_epopt_ranks_whole_episodes_once_it_has_warmed_up():
    with training(Lengths(limit=3), method="epopt", epopt={"warmup": 0.5}).started() as learner:
        assert learner.gather()["weight"].eq(1).all()
        learner.iterate()
        rollout = learner.gather()
    is_short, done = rollout["context", "seed"] % 2 == 0, rollout["done"]
    assert torch.equal(rollout["weight"][done], is_short[done].float())


def test_dropped_steps_do_not_move_the_standardising():
    found = standardise(T([1.0, 3, 100, -50]), T([2.0, 2, 0, 0]))
    assert_close(found[:2], T([-1.0, 1]) * 0.75**0.5, atol=1e-4, rtol=0)
    assert standardise(T([1.0, 3]), torch.zeros(2)).isfinite().all()


class Odd(Method):
    """Learns from odd contexts alone."""

    name = "odd_contexts"

    def rollout(self, agent, rollout):
        return {"weight": 7.0 * (rollout["context", "seed"] % 2)}


def test_every_term_of_the_learner_respects_weights():
    with training(Lengths, method=Odd).started() as learner:
        trainer, batch = first_minibatch(learner)
        terms, plain = trainer.losses(batch), trainer.losses(batch.exclude("weight"))
    is_odd = batch["context", "seed"] % 2 == 1
    assert not is_odd.all() and batch["advantage"][is_odd].mean().abs() < 1e-5
    for name in ("policy", "entropy", "value"):
        assert_close(terms[name].mean(), plain[name][is_odd].mean())


def test_a_budget_in_episodes_ends_training_and_drives_progress():
    with training(Endless(limit=4), steps=10_000, episodes=40).started() as learner:  # 16 end in each rollout
        fractions = []
        while not learner.is_done:
            learner.iterate()
            fractions.append(learner.methods.progress.fraction.item())
    assert fractions == pytest.approx([0.4, 0.8, 1])
    assert learner.episodes_done() == {"played": 48, "kept": 48}


def test_steps_still_cap_a_budget_in_episodes():
    assert trained(Endless(limit=4), steps=128, episodes=1000).learner.episodes_done()["played"] == 32


def test_stacked_seeds_each_stop_on_their_own_kept_episodes():
    keys = TINY | {"steps": 10_000, "episodes": 40, "seeds": 3, "stack": True, "jobs": 1, "out": "s"}
    zsgzoo.compare(env=Lengths(limit=3), method=Odd, **keys)
    results = [json.loads(path.read_text()) for path in Path("s").rglob("result.json")]
    assert [result["plan"]["stack"] for result in results] == [[0, 1, 2]] * 3
    for result in results:
        assert 40 <= result["episodes"]["kept"] < min(40 + 24, result["episodes"]["played"])


def test_early_stopping_considers_the_last_policy_of_a_budget_in_episodes():
    keys = {"steps": 100_000, "episodes": 40}
    hashes = {trained(Endless, method=m, **keys).learner.agent.weights_sha256() for m in ("none", "early_stopping")}
    assert len(hashes) == 1


def test_episodes_alone_bring_enough_steps():
    def steps(**keys):
        return resolve(Settings().overridden({"env": "acrobot", "episodes": 100, "ppo.envs": 4} | keys)).general.steps

    assert (steps(), steps(method="epopt", epopt={"warmup": 0.5}), steps(steps=7)) == (52_000, 277_000, 7)
    with pytest.raises(UsageError, match="add steps"):
        steps(env="maze")
    with pytest.raises(UsageError, match="plays no episodes"):
        Training(resolve(Settings({"env": "jumping", "learner": "imitation", "steps": 10, "episodes": 10})))


@pytest.mark.parametrize(
    ("budget", "played", "flagged"), [(100, 103, None), (100, 900, "episodes played"), (50, 103, "episodes is")]
)
def test_the_report_compares_budgets_in_episodes(budget, played, flagged):
    study = Study()
    study.add("a", [0.5] * 3, keys={"episodes": 100}, steps=300, episodes={"played": 101, "kept": 101})
    spent = {"steps": 900, "episodes": {"played": played, "kept": 103}}
    study.add("b", [0.6] * 3, keys={"episodes": budget, "steps": 5000}, **spent)
    flags = analyse([study.folder], ReportOptions(), None).flags
    assert [(flag.title, flagged in flag.text) for flag in flags] == ([("Unequal budgets", True)] if flagged else [])


def test_the_three_scores_stand_beside_the_published_ones():
    study = Study()
    for env in ("cartpole", "acrobot"):
        for version, (d, r, e) in {"D": (0.9, 0.8, 0.1), "R": (0.3, 0.7, 0.1)}.items():
            rates, keys = [{"test_D": d, "test_R": r, "test": e}] * 2, {"setting": {f"{env}.train": version}}
            study.add("ppo", rates, env, method="none", episodes={"played": 20, "kept": 10}, **keys)
            for folder in study.add("rl2", rates, env, **keys):
                result = json.loads((folder / "result.json").read_text())
                for split in result["splits"].values():
                    split["adapted"] = {"episode_2": {"return": 0, "success": 0.5, "episodes": 10}}
                (folder / "result.json").write_text(json.dumps(result))
    sheets = version_sheets(analyse([study.folder], ReportOptions(), None).tasks)
    mean, cartpole, _ = ({row.name: [value.text for value in row.values] for row in s.rows} for s in sheets)
    assert cartpole["ppo"] == ["2", "90.0 (0.0)", "100.0", "70.0 (0.0)", "100.0", "20.0 (0.0)", "86.2", "10", "20"]
    assert cartpole["rl2"][1:3] == ["90.0 (0.0)", "-"]
    assert cartpole["rl2, episode 2 (not zero-shot)"][1:3] == ["50.0 (0.0)", "87.2"]
    assert mean["ppo"][1:3] == ["90.0 (0.0)", "93.6"]


@pytest.mark.parametrize(("preset", "count"), [("packer", 4 * 2 * 6), ("packer_mujoco", 2 * 2 * 6)])
def test_the_presets_train_every_arm_on_both_versions(preset, count):
    cells, seeds = expand(read_settings(preset).without("baseline"))
    assert (len(cells), len(seeds)) == (count, 5)
    assert {cell.config.general.episodes for cell in cells} == {15_000}


@pytest.mark.parametrize("task", [HalfCheetah, Hopper])
def test_each_factor_changes_a_robots_trajectory_and_leaves_no_trace(task):
    extra("mujoco", "mujoco")
    env = task()
    with closing(env.open(1, 1)) as batch:

        def end(**changes):
            contexts = Factors(seed=Integers(0, 1), **env.version("D") | changes).fixed(1, "test")
            batch.reset(contexts[:, None].expand(1, 40).contiguous(), torch.zeros(1, 0))
            action = torch.full((1, env.spec().action.width), 0.1)
            return [batch.step(action, torch.zeros(1, 0)) for _ in range(30)][-1].next_obs

        usual = end()
        for name, (_, _, outer) in env.parameters.items():
            assert (end(**{name: outer.hull[0]}) - usual).abs().max() > 1e-3, name
        assert torch.equal(end(), usual)
