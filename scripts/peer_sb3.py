"""Stable-Baselines3's PPO with zsgzoo's networks and settings, and sb3-contrib's recurrent form."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from benchmark_jobs import Job
from peer_networks import impala, small_cnn
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize
from torch import Tensor, nn

SAME_TASKS: dict[str, Any] = {
    "cartpole": lambda: gymnasium.make("CartPole-v1", max_episode_steps=200),
    "acrobot": lambda: gymnasium.make("Acrobot-v1"),
    "gym:CartPole-v1": lambda: gymnasium.make("CartPole-v1"),
    "maze": lambda: gymnasium.make("zsgzoo:zsgzoo/Maze-v0"),
}


class Features(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.Space[Any], layers: Callable[[], nn.Sequential]) -> None:
        made = layers()
        super().__init__(space, len(made[-2].get_parameter("bias")))
        self.layers = made

    def forward(self, frames: Tensor) -> Tensor:
        # Channels-last input, as CleanRL has it, nearly doubles this peer's speed.
        return self.layers(frames.contiguous(memory_format=torch.channels_last))


class Pool(VecEnv):
    """EnvPool's own batch. Its reset steps count as steps here, in the peer's favour."""

    def __init__(self, game: str, envs: int, threads: int) -> None:
        import envpool

        self.pool = envpool.make_gymnasium(f"{game.title()}Easy-v0", num_envs=envs, num_threads=threads, num_levels=200)
        super().__init__(envs, self.pool.observation_space, self.pool.action_space)

    def reset(self) -> Any:
        return self.pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.pool.send(actions)

    def step_wait(self) -> Any:
        frames, reward, terminated, truncated, _ = self.pool.recv()
        return frames, reward, terminated | truncated, [{} for _ in reward]

    def close(self) -> None:
        self.pool.close()

    def _absent(self, *args: Any, **kwargs: Any) -> list[Any]:
        return [None] * self.num_envs

    get_attr = set_attr = env_method = env_is_wrapped = _absent  # type: ignore[assignment]


class Clock(BaseCallback):
    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        self.times.append(time.perf_counter())

    _on_training_end = _on_rollout_start


def build(job: Job, seed: int = 0) -> Any:
    torch.set_num_threads(job.threads)
    network: dict[str, Any] = {"net_arch": [job.width, job.width]}
    algorithm: Any = PPO
    if job.env.startswith("procgen:"):
        batch = VecNormalize(VecMonitor(Pool(job.env.partition(":")[2], job.envs, job.threads)), norm_obs=False)
    else:
        batch = VecNormalize(make_vec_env(SAME_TASKS[job.env], job.envs, seed), norm_obs=job.env != "maze")
    if layers := {"maze": small_cnn, "procgen": impala}.get(job.env.partition(":")[0]):
        network = {
            "features_extractor_class": Features,
            "features_extractor_kwargs": {"layers": layers},
            "net_arch": [],
        }
    if job.method == "recurrent":  # its dense layers follow the memory, where zsgzoo's come before
        algorithm, network["lstm_hidden_size"] = RecurrentPPO, job.width
    return algorithm(
        "MlpLstmPolicy" if job.method == "recurrent" else "MlpPolicy",
        batch,
        learning_rate=lambda left: 1e-3 * left,
        n_steps=job.rollout,
        n_epochs=job.epochs,
        batch_size=job.envs * job.rollout // job.minibatches,
        clip_range_vf=0.2,
        ent_coef=0.01,
        vf_coef=0.25,  # its squared error has no factor of a half
        policy_kwargs=network,
        seed=seed if job.env in SAME_TASKS else None,
        device="cpu",
    )


def steps_per_second(job: Job) -> float:
    clock = Clock()
    build(job).learn(job.steps, clock)
    return job.envs * job.rollout * job.timed / (clock.times[-1] - clock.times[job.warm_up])
