"""The jumping task against episodes recorded from the original."""

from hashlib import sha256

import gymnasium
import numpy as np
import pytest
import torch
from helpers import golden, trained

import zsgzoo
from zsgzoo import Rng, UsageError
from zsgzoo.envs import Jumping
from zsgzoo.learners.demonstrations import play

FACTORS = ("obstacle_position", "floor_height")


def tasks(contexts):
    table = contexts.at(torch.arange(contexts.size))
    return list(zip(*(table[key].tolist() for key in FACTORS), strict=True))


def test_the_gymnasium_form_repeats_the_golden_episodes():
    cases = golden("jumping")["cases"]
    assert {case["color"] for case in cases} == {"white", "red", "green"}
    for case in cases:
        env = gymnasium.make("zsgzoo:zsgzoo/Jumping-v0", color=case["color"])
        first, _ = env.reset(options={"context": {key: case[key] for key in FACTORS}})
        frames, rewards, ends, cuts, infos = zip(*map(env.step, case["actions"]), strict=True)
        assert (list(first.shape), first.dtype) == (case["frame_shape"], np.uint8)
        assert [sha256(frame.tobytes()).hexdigest() for frame in (first, *frames)] == case["frame_sha256"]
        assert (list(rewards), list(ends), any(cuts)) == (case["rewards"], case["done"], False)
        assert infos[-1]["is_success"] == (99 in rewards if case["color"] == "green" else rewards[-1] == 101)


def test_a_context_outside_the_scene_is_refused():
    with pytest.raises(UsageError, match="from 14 to 47"):
        gymnasium.make("zsgzoo:zsgzoo/Jumping-v0").reset(options={"context": {"obstacle_position": 50}})


@pytest.mark.parametrize(("color", "best"), [("white", 156), ("red", 156), ("green", 254)])
def test_the_expert_earns_the_best_return_and_sees_its_last_two_frames(color, best):
    env = Jumping(color=color)
    contexts = env.splits(0)["test"].fixed(12, "test")
    steps = play(env.open(12, 1), contexts, env.spec(), Rng(0, "test")).reshape(12, 56)
    assert steps["reward"].sum(1).tolist() == [best] * 12
    older, newer = steps["obs"].chunk(2, -1)
    assert not older[:, 0].any() and torch.equal(older[:, 1:], newer[:, :-1])


def test_the_splits_are_the_papers():
    wide = {name: set(tasks(contexts)) for name, contexts in Jumping().splits(0).items()}
    assert [len(split) for split in wide.values()] == [18, 54, 268, 214]
    assert wide["validation"] | wide["test_untouched"] == wide["test"] and not wide["train"] & wide["test"]
    assert set(tasks(Jumping(grid="narrow").splits(0)["train"])) >= {(28, 13), (38, 17)}
    for seed, expected in golden("jumping")["random_grids"].items():
        splits = Jumping(grid="random").splits(int(seed))
        assert tasks(splits["train"]) == [tuple(task) for task in expected]
        assert len({*tasks(splits["train"]), *tasks(splits["test"])}) == 286


def test_the_checks_name_where_the_protocol_overlaps():
    report = zsgzoo.check(Jumping(grid="random"))
    assert report and "Validation lies within test" in repr(report) and "depends on the run's seed" in repr(report)


def test_ppo_trains_on_it_with_its_own_defaults_for_the_methods():
    run = trained("jumping", method="dropout+l2+rand_conv+pse", net={"width": 0.125, "latent": 8})
    assert all(method.keeps_ratio() for method in run.learner.methods)
    assert run.metrics["loss/pse"] > 0 and run.metrics["loss/l2"] > 0
