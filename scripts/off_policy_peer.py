"""SAC and DQN beside SB3's, at equal settings: python scripts/off_policy_peer.py [learning | speed | memory]...

Adds its figures to results/off_policy_peer.json. Both sides' greedy policies are scored on the same episodes of
Gymnasium's own task. A speed is that of whole iterations on one core, after those of the warm-up and two more.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
import stable_baselines3
import torch
from benchmark import train as time_a_run
from peer_networks import sac_cnn
from peer_sb3 import Clock, Features
from stable_baselines3.common.env_util import make_vec_env

import zsgzoo
from zsgzoo.learners import SAC
from zsgzoo.runs.config import resolve
from zsgzoo.runs.settings import Settings
from zsgzoo.runs.training import Training

SEEDS, EPISODES = 5, 100
OUT = Path(__file__).parent.parent / "results" / "off_policy_peer.json"


@dataclass(frozen=True)
class Task:
    learner: str
    env: dict[str, Any]
    gymnasium: dict[str, Any]
    steps: int
    options: dict[str, Any] = field(default_factory=dict)
    compile: bool = True
    seeds, threads, device = 1, 1, "cpu"

    def keys(self) -> dict[str, Any]:
        own = {f"{self.learner}.{key}": value for key, value in self.options.items()}
        plan = {"compile": self.compile, "threads": 1, "device": "cpu", "net.normalise": False}
        brief = {"eval.every": 0, "eval.episodes": 1, "eval.splits": ["test"]}
        return self.env | {"learner": self.learner, "steps": self.steps} | own | plan | brief

    def training(self) -> Training:
        return Training(resolve(Settings().overridden(self.keys())))

    @property
    def warm_up(self) -> int:
        ours: Any = self.training().learner
        return ours.warmup // ours.steps_per_iteration + 2


# Version D of a control task is Gymnasium's own.
PENDULUM = Task("sac", {"env": "pendulum", "pendulum.train": "D"}, {"id": "Pendulum-v1"}, 8_000)
CARTPOLE = Task(
    "dqn", {"env": "cartpole", "cartpole.train": "D"}, {"id": "CartPole-v1", "max_episode_steps": 200}, 30_000
)
PIXELS = Task(
    "sac",
    {"env": "distracting", "distracting.size": 84, "distracting.frames": 3, "net.encoder": "sac_cnn"},
    {"id": "zsgzoo:zsgzoo/Distracting-v0", "size": 84, "frames": 3},
    20,
    {"envs": 1, "rollout": 2, "replay_ratio": 1, "batch": 128, "hidden": [1024, 1024], "warmup": 0},
    compile=False,
)
TIMED = {
    "sac": replace(PENDULUM, steps=3_200),
    "sac, 256 wide": replace(PENDULUM, steps=2_400, options={"hidden": [256, 256], "batch": 256}),
    "dqn": replace(CARTPOLE, steps=12_800),
    "pixel sac": PIXELS,
}


def peer(task: Task, seed: int = 0) -> Any:
    """Stable-Baselines3's learner, with the settings that ours has on this task."""
    ours: Any = task.training().learner
    keys = {"learning_rate": ours.lr, "batch_size": ours.batch, "gamma": ours.gamma, "tau": ours.target_rate}
    keys |= {"train_freq": ours.rollout, "gradient_steps": ours.own_update().minibatches, "seed": seed, "device": "cpu"}
    keys |= {"n_steps": ours.n_step, "learning_starts": ours.warmup, "buffer_size": min(ours.capacity, task.steps)}
    envs = make_vec_env(lambda: gymnasium.make(**task.gymnasium), ours.envs, seed)
    if task.learner == "dqn":
        keys |= {"exploration_fraction": ours.epsilon_share, "exploration_final_eps": ours.epsilon}
        keys |= {"target_update_interval": round(ours.target_every / ours.replay_ratio)}  # which counts actions
        return stable_baselines3.DQN("MlpPolicy", envs, max_grad_norm=ours.max_grad_norm, **keys)
    network = {"net_arch": ours.hidden}
    if ours.agent.convolutional:
        network |= {"features_extractor_class": Features, "features_extractor_kwargs": {"layers": sac_cnn}}
        network |= {"share_features_extractor": True}
    return stable_baselines3.SAC("MlpPolicy", envs, ent_coef=f"auto_{ours.temperature}", policy_kwargs=network, **keys)


def score(task: Task, act: Callable[[np.ndarray], np.ndarray]) -> float:
    envs = gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make(**task.gymnasium)] * EPISODES)
    obs, returns, playing = envs.reset(seed=10_000)[0], np.zeros(EPISODES), np.ones(EPISODES, bool)
    while playing.any():
        obs, reward, terminated, truncated, _ = envs.step(act(obs))
        returns, playing = returns + reward * playing, playing & ~(terminated | truncated)
    return round(float(returns.mean()), 1)


def our_score(task: Task, seed: int) -> float:
    with tempfile.TemporaryDirectory() as home:
        agent = zsgzoo.train(out=f"{home}/run", seed=seed, quiet=True, **task.keys()).agent
    policy = lambda obs: agent.distribution(agent(torch.from_numpy(obs)))  # noqa: E731
    return score(task, lambda obs: agent.spec.action.to_env(policy(obs).mode()).numpy(force=True))


def peers_score(task: Task, seed: int) -> float:
    model = peer(task, seed).learn(task.steps)
    return score(task, lambda obs: model.predict(obs, deterministic=True)[0])


def learning() -> dict[str, Any]:
    sides = {"zsgzoo": our_score, "sb3": peers_score}
    return {
        task.learner: {"steps": task.steps}
        | {name: [side(task, s) for s in range(SEEDS)] for name, side in sides.items()}
        for task in (PENDULUM, CARTPOLE)
    }


def speed() -> dict[str, Any]:
    """In seconds for each gradient step, with the acting that goes with it."""
    found = {}
    for name, task in TIMED.items():
        ratio, clock = task.training().learner.options()["replay_ratio"], Clock()
        rates = {through: time_a_run(task, through)["steps_per_second"] for through in ("cli", "api")}  # type: ignore[arg-type]
        model = peer(task).learn(task.steps, clock)
        steps = model.num_timesteps * (1 - task.warm_up / (len(clock.times) - 1))
        rates["sb3"] = steps / (clock.times[-1] - clock.times[task.warm_up])
        found[name] = {side: round(1 / (ratio * rate), 6) for side, rate in rates.items()}
    return found


def memory() -> dict[str, Any]:
    """What the process grows by while 100,000 steps of 3 stacked 84x84 RGB frames are kept, in episodes of 40."""
    options = {"envs": 10, "rollout": 40, "replay_ratio": 0.001, "capacity": 100_000}
    with replace(PIXELS, steps=10**6, options=options).training().started() as learner:
        assert isinstance(learner, SAC) and learner.buffer
        rollout, buffer = learner.play(), learner.buffer
        before = psutil.Process().memory_info().rss
        for _ in range(300):  # past its capacity, so that every page is in use
            buffer.add(rollout)
        return {"steps": buffer.length * 10, "gb": round((psutil.Process().memory_info().rss - before) / 1e9, 2)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    for part in (part for part in (memory, speed, learning) if part.__name__ in (sys.argv[1:] or [part.__name__])):
        figures = part()
        print(part.__name__, json.dumps(figures), flush=True)
        earlier = json.loads(OUT.read_text()) if OUT.exists() else {}
        OUT.write_text(json.dumps(earlier | {part.__name__: figures}, indent=1) + "\n")
