"""The replay buffer gives back what was played, and keeps each frame once."""

import io
from pathlib import Path

import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close

from zsgzoo import Continuous, Field, Rng, Spec, UsageError
from zsgzoo.learners.replay import Replay

ENVS, TIME = 3, 5
ACTION = Continuous((-1.0,), (1.0,))
FIELDS = {
    "camera": Field("image", (4, 2, 6), frames=3),
    "joints": Field("vector", (4,), frames=2),
    "gear": Field("index", (), count=200),
}


def played(rollouts, chance_of_end):
    """Steps [envs, time] with stacked random frames. Each has its own number as its reward."""
    torch.manual_seed(0)

    def fresh():
        frames = {key: torch.randint(200, (ENVS, *f.shape)).to(f.zeros().dtype) for key, f in FIELDS.items()}
        return TensorDict(frames, [ENVS])

    obs, count, steps = fresh(), torch.zeros(ENVS).long(), []
    for time in range(rollouts * TIME):
        following, done = fresh(), torch.rand(ENVS) < chance_of_end
        following["camera"][..., :4], following["joints"][:, :2] = obs["camera"][..., 2:], obs["joints"][:, 2:]
        step = {"obs": obs, "next_obs": following, "episode_step": count, "done": done}
        step |= {"terminated": done & (torch.rand(ENVS) < 0.5), "has_next": torch.ones(ENVS).bool()}
        steps.append(TensorDict(step | {"reward": time * ENVS + torch.arange(ENVS).float()}, [ENVS]))
        obs, count = fresh().where(done, following), (count + 1) * ~done
    return torch.stack(steps, 1)


def filled(steps, capacity, **keys):
    buffer = Replay(Spec(FIELDS, ACTION), ENVS, capacity, TIME, **keys)
    for rollout in steps.split(TIME, 1):
        buffer.add(rollout)
    return buffer


def draw(buffer, length=1, n_step=1):
    return buffer.draw(2000, length, n_step, 0.5, Rng(0, "test"), "cpu")


@pytest.mark.parametrize(("capacity", "chance_of_end"), [(10_000, 0.2), (60, 0.02), (300, 0.5), (300, 1), (1, 1)])
def test_every_drawn_step_has_its_own_observations_however_the_buffer_has_wrapped(capacity, chance_of_end):
    steps = played(40, chance_of_end)
    drawn = draw(filled(steps, capacity))[:, 0]
    numbers = drawn["reward"].long()
    assert (drawn.select("obs", "next_obs") == steps[numbers % ENVS, numbers // ENVS].select("obs", "next_obs")).all()
    assert numbers.max() >= steps.numel() - ENVS and numbers.min() >= steps.numel() - max(capacity, 2 * TIME * ENVS)
    if chance_of_end == 0.02:
        assert len(numbers.unique()) == capacity


def test_sequences_are_consecutive_steps_of_one_environment():
    drawn = draw(filled(played(20, 0.2), 90), length=4)
    assert (drawn["reward"].diff() == ENVS).all()


def test_n_step_sums_stop_at_an_episodes_end_and_bootstrap_unless_it_terminated():
    steps = played(8, 0.3)
    drawn = draw(filled(steps, 1000), n_step=3)[:150, 0]
    for step in drawn:
        time, env = divmod(int(step["reward"]), ENVS)
        ahead = steps[env, time : time + 3]
        taken = next((n + 1 for n in range(3) if ahead["done"][n]), 3)
        assert step["n_step_reward"] == sum(0.5**n * ahead["reward"][n] for n in range(taken))
        assert step["discount"] == (0 if ahead["terminated"][taken - 1] else 0.5**taken)
        assert (step["bootstrap_obs"] == ahead["next_obs"][taken - 1]).all()
        assert (step["next_obs"] == ahead["next_obs"][0]).all()


def test_no_sum_crosses_a_simulators_restart_and_nothing_bootstraps_from_a_missing_frame():
    steps = played(2, 0)
    steps["episode_step"][:, TIME:] -= TIME
    steps["has_next"][:, -1] = False
    drawn = draw(filled(steps, 1000), n_step=2)[:, 0]
    times = drawn["reward"].long() // ENVS
    assert_close(drawn["discount"], torch.tensor([0.25] * 4 + [0.5] + [0.25] * 3 + [0.0])[times])


@pytest.mark.parametrize("memmap", [None, "."])
def test_a_restored_buffer_goes_on_as_the_first_does(memmap):
    steps = played(30, 0.2)
    torch.save(filled(steps[:, :115], 90, memmap=memmap).state(), file := io.BytesIO())
    restored = Replay(Spec(FIELDS, ACTION), ENVS, 90, TIME, memmap)
    restored.restore(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for rollout in steps[:, 115:].split(TIME, 1):
        restored.add(rollout)
    assert (draw(restored) == draw(filled(steps, 90))).all()
    assert bool([*Path().rglob("*.memmap")]) == bool(memmap)
    del restored
    assert not [*Path().iterdir()]


def test_a_checkpoint_holds_only_the_rows_in_use_and_each_frame_once():
    buffer = filled(played(10, 0), 1_000_000)
    torch.save(buffer.state(), file := io.BytesIO())
    assert len(file.getvalue()) < 30_000 and buffer.frames["camera"].ring.written == ENVS * (3 + 50)


def test_a_missing_folder_is_named():
    with pytest.raises(UsageError, match="cannot go in nowhere"):
        filled(played(1, 0), 10, memmap="nowhere")
