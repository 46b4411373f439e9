"""distracting, dmc and atari, and frame stacking and action repeat."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from helpers import extra, tiny, words
from PIL import Image

import zsgzoo
from zsgzoo import Rng, UsageError
from zsgzoo.envs import DMC, Atari, Distracting, GymEnvironment
from zsgzoo.envs.simulators.backgrounds import POOL, background, file_of, files_in
from zsgzoo.learners.demonstrations import play


def test_the_distractors_move_and_differ_but_never_touch_the_task():
    env, played = gymnasium.make("zsgzoo:zsgzoo/Distracting-v0"), []
    for number in (0, 1):
        steps = [env.reset(seed=0, options={"context": {"background": number}})]
        played.append(steps + [env.step(np.array([0.5, -1], "f4")) for _ in range(3)])
    (first, second, *_), other = played
    assert [step[1] for step in played[0][1:]] == [step[1] for step in other[1:]]
    assert (first[0] != other[0][0]).mean() > 0.5 and (second[0][..., :3] != second[0][..., 3:]).mean() > 0.3
    assert (second[0][..., :3] == first[0][..., 3:]).all()


def test_the_expert_of_distracting_succeeds():
    env = Distracting()
    steps = play(env.open(16, 1), env.splits(0)["test"].fixed(16, "test"), env.spec(), Rng(0, "test"))
    assert len(steps) == 16 * 40 and steps["reward"][steps["done"]].min() > 0.99


def test_frames_stack_and_actions_repeat_in_any_gymnasium_environment():
    def observations(actions, **options):
        env = GymEnvironment("CartPole-v1", **options)
        with closing(env.open(1, 1)) as envs:
            first = envs.reset(env.splits(0)["train"].fixed(1, "train")[:, None], None)
            steps = [envs.step(torch.tensor([action]), None) for action in actions]
        return [first[0], *(step.obs[0] for step in steps)], [step.reward.item() for step in steps]

    plain, _ = observations([0, 0, 1, 1])
    stacked, rewards = observations([0, 1], frames=2, repeat=2)
    assert rewards == [2, 2]
    assert all(map(torch.equal, stacked, (torch.cat([plain[a], plain[b]]) for a, b in ((0, 0), (0, 2), (2, 4)))))


@pytest.mark.parametrize(
    ("shape", "stored"), [((3, 8, 9), (8, 9, 6)), ((8, 9, 3), (8, 9, 6)), ((2, 9), (2, 9, 2)), ((7,), (14,))]
)
def test_a_stack_of_any_layout_ends_with_the_newest_frame(shape, stored):
    class Counting(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Box(0, 255, shape, np.uint8), gymnasium.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return np.zeros(shape, np.uint8), {}

        def step(self, action):
            return np.ones(shape, np.uint8), 0, False, False, {}

    env = type("Mine", (GymEnvironment,), {"make": lambda self: Counting()})(frames=2, success=False, workers=0)
    with closing(env.open(1, 1)) as envs:
        envs.reset(env.splits(0)["train"].fixed(1, "train")[:, None], None)
        older, newer = envs.step(torch.tensor([0]), None).obs[0].chunk(2, -1)
    assert env.spec().observation.shape == stored and not older.any() and newer.all()


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_a_budget_counts_repeated_steps(learner):
    keys = tiny(learner) | {"env": "gym:CartPole-v1", "gym.repeat": 4, "gym.frames": 2, "steps": 512}
    run = zsgzoo.train(out="run", quiet=True, **keys)
    assert [row["step"] for row in run.metrics if "seconds" in row] == [256, 512]
    assert run.policy.act(np.zeros((2, 4), "f4")) in (0, 1)


def record(env, factors, steps=3):
    """The observations of one episode of the simulator."""
    action = np.full(env.action_space.shape, 0.7) if env.action_space.shape else 1
    return np.stack([env.reset(seed=3, options=factors)[0], *(env.step(action)[0] for _ in range(steps))])


@pytest.mark.parametrize(
    ("task", "observation", "changes"),
    [
        ("cartpole-swingup", "pixels", {"colour": 0.2, "camera": 0.2, "light": 0.2, "background": 5, "floor": 0}),
        ("hopper-stand", "states", {"mass": 1.2, "power": 1.2, "damping": 2, "friction": 0.1, "gravity": 0.8}),
    ],
)
def test_each_factor_of_dmc_changes_frames_or_motion_and_leaves_no_trace(task, observation, changes):
    extra("dm_control", "dmc")
    with closing(DMC(task, observation=observation).make()) as env:
        steps = 1 if observation == "pixels" else 60
        plain = record(env, {}, steps)
        for name, value in changes.items():
            changed = record(env, {name: value}, steps)
            assert (changed != plain).mean() > 0.05, name
            assert (record(env, {name: value}, steps) == changed).all(), name
        assert (record(env, {}, steps) == plain).all()


def test_dmc_from_states_is_the_original_task():
    extra("dm_control", "dmc")
    ours = DMC("cheetah-run", observation="states", repeat=2).make()
    from dm_control import suite

    theirs, (obs, _) = suite.load("cheetah", "run"), ours.reset(seed=0)
    theirs.task.random.seed(np.random.default_rng(0).integers(2**32))
    step = theirs.reset()
    for action in np.random.default_rng(1).uniform(-1, 1, (5, 6)):
        obs, reward, *_ = ours.step(action)
        first, step = theirs.step(action), theirs.step(action)
        assert reward == pytest.approx(first.reward + step.reward)
    assert obs == pytest.approx(np.concatenate([*step.observation.values()]), abs=1e-5)


def test_dmcs_training_frames_are_the_original_tasks():
    extra("dm_control", "dmc")
    with closing(DMC("walker-walk").make()) as ours:
        from dm_control import suite

        theirs = suite.load("walker", "walk", {"random": np.random.default_rng(0).integers(2**32)})
        theirs.reset()
        assert (ours.reset(seed=0)[0] == theirs.physics.render(84, 84, 0)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": {"background": {"start": 0, "stop": 3000}}}, "from -1 to 999, as higher ones are held out"),
        ({"test": {"mass": [1, 0]}}, "numbers from 0.001"),
        ({"tests": {"mine": {"floor": 0.5}}}, "whole numbers from 0 to 1"),
        ({"observation": "states", "test": {"colour": 1}}, "Unknown factor of dmc from states"),
    ],
)
def test_dmc_refuses_values_that_leak_or_mean_nothing(options, message):
    with pytest.raises(UsageError, match=message):
        DMC("walker-walk", **options)


def test_pixel_sac_runs_on_dmc_and_is_tested_on_every_set(cli):
    extra("dm_control", "dmc")
    keys = {
        "sac.warmup": 4,
        "sac.rollout": 2,
        "sac.batch": 4,
        "dmc.max_steps": 24,
        "eval.episodes": 1,
        "dmc.workers": 0,
    }
    ended = cli("train", *words(env="dmc:cartpole-swingup", learner="sac", method="drq", steps=64, out="run", **keys))
    result = zsgzoo.load("run").result
    assert ended.status == 0 and result["steps"] == 64 and result["episodes"]["played"] == 2
    assert {name: split["length"] for name, split in result["splits"].items()} == dict.fromkeys(
        ("train", "validation", "test", "test_easy", "test_physics"), 3
    )


def test_a_missing_gl_library_gets_its_fix():
    extra("dm_control", "dmc")
    command = [sys.executable, "-m", "zsgzoo", "train", "env=dmc:cartpole-swingup", "out=run"]
    done = subprocess.run(command, env=os.environ | {"MUJOCO_GL": "off"}, capture_output=True, text=True)
    assert done.returncode == 2 and "apt install libosmesa6" in done.stderr and "Traceback" not in done.stderr
    assert not Path("run").exists()


def test_a_users_pictures_and_videos_move_and_no_two_splits_share_one():
    extra("imageio_ffmpeg", "dmc")
    from imageio.v3 import imwrite

    Path("scenes/.cache").mkdir(parents=True)
    ramp = np.broadcast_to(np.arange(0, 256, 4, dtype=np.uint8)[:, None, None], (64, 64, 3))
    Image.fromarray(ramp).convert("L").save("scenes/a grey.PNG"), Image.fromarray(ramp).save("scenes/b.jpg")
    Path("scenes/.cache/junk.jpg").write_text("not a picture")
    with pytest.raises(UsageError, match="holds 2 pictures or videos"):
        files_in("scenes")
    imwrite("scenes/c.mp4", np.stack([ramp // (time + 1) for time in range(4)]))
    files = files_in("scenes")
    assert [{file_of(pool * POOL + n, files) for n in range(9)} for pool in range(3)] == [{file} for file in files]
    for pool in range(3):
        scene = background(pool * POOL, 32, files)
        assert scene(0).shape == (32, 32, 3) and (scene(0) != scene(9)).mean() > 0.5
    Path("scenes/d.mp4").write_text("not a video")
    with pytest.raises(UsageError, match=r"Cannot read the background scenes/d\.mp4"):
        files_in("scenes")


def test_modes_and_difficulties_change_an_atari_game_and_training_ones_are_never_tested():
    extra("ale_py", "atari")
    env = Atari("SpaceInvaders", train={"mode": [0, 1]})
    game, usual = env.make(), {"mode": 0, "difficulty": 0}
    plain = record(game, usual, 40)
    assert (record(game, usual, 40) == plain).all()
    assert all((record(game, usual | {name: 1}, 40) != plain).any() for name in usual)
    assert env.usual_factors()["test"] == {"mode": list(range(2, 16)), "difficulty": [0, 1]}
    with pytest.raises(UsageError, match="has no mode 99"):
        Atari("freeway", test={"mode": 99}).spec()
    with pytest.raises(UsageError, match="Did you mean 'freeway'"):
        Atari("freway").spec()


def test_dqn_runs_on_atari_in_a_worker(cli):
    extra("ale_py", "atari")
    keys = {"dqn.warmup": 8, "dqn.rollout": 8, "dqn.batch": 4, "atari.max_steps": 40, "eval.episodes": 1}
    keys |= {"dqn.double": True, "dqn.duelling": True, "dqn.n_step": 3, "atari.workers": 1, "eval.splits": "[test]"}
    ended = cli("train", *words(env="atari:freeway", learner="dqn", steps=96, out="run", **keys))
    result = zsgzoo.load("run").result
    assert ended.status == 0 and result["steps"] == 96 and result["splits"]["test"]["length"] == 10
