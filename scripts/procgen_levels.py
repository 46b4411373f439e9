"""Steps per second of 64 coinrun games on two threads, played at random, with and without a choice of levels."""

import time

import envpool
import numpy as np
import torch

from zsgzoo.envs import Procgen
from zsgzoo.rng import Rng

ENVS, THREADS, ROLLOUT, ROLLOUTS = 64, 2, 256, 8
ACTIONS = np.random.default_rng(0).integers(15, size=(ROLLOUTS, ROLLOUT, ENVS))


def chosen() -> float:
    """As training plays it: each episode is on the level that the sampler drew."""
    torch.set_num_threads(THREADS)
    env, rng, no_noise = Procgen("coinrun"), Rng(0, "levels"), torch.zeros(ENVS, 0)
    queues = env.splits(0)["train"].sample(ROLLOUTS * ENVS * (ROLLOUT + 1), rng).reshape(ROLLOUTS, ENVS, -1)
    batch = env.open(ENVS, THREADS)
    batch.reset(queues[0], no_noise)
    started = time.perf_counter()
    for queue, actions in zip(queues, torch.from_numpy(ACTIONS), strict=True):
        batch.refill(queue)
        for action in actions:
            batch.step(action, no_noise)
    return ACTIONS.size / (time.perf_counter() - started)


def plain() -> float:
    """EnvPool's own batch, which picks its levels itself."""
    pool = envpool.make_gymnasium("CoinrunEasy-v0", num_envs=ENVS, num_threads=THREADS, num_levels=200)
    pool.reset()
    started = time.perf_counter()
    for action in ACTIONS.reshape(-1, ENVS):
        pool.step(action)
    return ACTIONS.size / (time.perf_counter() - started)
