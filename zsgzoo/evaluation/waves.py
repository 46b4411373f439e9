"""Playing a trial on each of some contexts, all at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.agent import POLICY
from zsgzoo.envs.base import Batch
from zsgzoo.evaluation.videos import Camera
from zsgzoo.learners.actor import Actor
from zsgzoo.rng import Rng, drawing_rows

STEPS_DRAWN_AT_ONCE = 32


class Wave(NamedTuple):
    """Consecutive contexts of a split, with the split's random stream."""

    contexts: TensorDict
    first: int
    rng: Rng


def play(
    actor: Actor, envs: Batch, waves: Sequence[Wave], width: int, greedy: bool, camera: Camera
) -> list[TensorDict]:
    """Each wave's scores [contexts, episodes of a trial]. Each takes `width` of the environments."""
    agent, trial, device = actor.agent, actor.methods.episodes_per_trial, waves[0].rng.key.device
    queue = torch.cat([wave.contexts[torch.arange(width) % len(wave.contexts)] for wave in waves])
    queue = queue[:, None].expand(len(queue), trial).contiguous().to(device if envs.traceable else "cpu")
    obs = envs.reset(queue, _draw(waves, width, envs.noise_size, 1)[0])
    camera.shoot(obs)
    rows = torch.arange(width, device=device)
    numbers = torch.cat([wave.first + rows for wave in waves])
    playing = torch.cat([place * width + rows[: len(wave.contexts)] for place, wave in enumerate(waves)])
    episode, carry = torch.zeros_like(playing), actor.start(len(playing), device)
    totals = torch.zeros(len(queue) * trial, 3, dtype=torch.float64, device=device)
    for noise in _noise(waves, width, agent.noise_size + envs.noise_size):
        with agent.using(given={"episode": numbers[playing]}):
            _, out = actor.look(obs.to(device)[playing], carry, POLICY)
        policy = agent.distribution(out)
        action = policy.mode() if greedy else policy.sample(noise[playing, : agent.noise_size])
        actions = action.new_zeros(len(queue), *action.shape[1:]).index_copy(0, playing, action)
        step = envs.step(agent.spec.action.to_env(actions), noise[:, agent.noise_size :]).to(str(device))
        ended = step.terminated | step.truncated
        camera.shoot(step.next_obs, ended)
        obs, reward, done = step.obs, step.reward[playing], ended[playing]
        gains = torch.stack([reward, torch.ones_like(reward), step.success[playing] & done], 1)
        totals.index_add_(0, playing * trial + episode, gains.double())
        carry = actor.advance(carry, out, {"action": action, "reward": reward, "done": done})
        if done.any():
            episode = episode + done
            goes_on = episode < trial
            playing, episode = playing[goes_on], episode[goes_on]
            carry = {key: value[goes_on] for key, value in carry.items()}
            if not len(playing):
                break
    columns = totals.cpu().view(len(waves), width, trial, 3).unbind(-1)
    scores = TensorDict(dict(zip(("return", "length", "success"), columns, strict=True)), columns[0].shape)
    return [scores[place, : len(wave.contexts)] for place, wave in enumerate(waves)]


def _noise(waves: Sequence[Wave], width: int, size: int) -> Iterator[Tensor]:
    while True:
        yield from _draw(waves, width, size, STEPS_DRAWN_AT_ONCE)


def _draw(waves: Sequence[Wave], width: int, size: int, steps: int) -> Tensor:
    parts = []
    for wave in waves:
        with drawing_rows(wave.first, width):  # an episode's luck does not depend on its neighbours
            parts.append(wave.rng.uniform_draws(steps, width, size))
    return torch.cat(parts, 1)
