"""What benchmark.py times."""

import json
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

FAMILIES = ("gym", "procgen", "dmc", "atari")
EXTRAS = {"procgen": "envpool", "halfcheetah": "mujoco", "hopper": "mujoco"}


@dataclass(frozen=True)
class Job:
    """One piece of training, at settings that zsgzoo and its peers can all take."""

    env: str
    envs: int
    timed: int
    warm_up: int = 2
    """Iterations."""
    rollout: int = 128
    epochs: int = 4
    minibatches: int = 4
    width: int = 64
    learner: str = "ppo"
    method: str = "none"
    seeds: int = 1
    threads: int = 1
    compile: bool = True
    device: str = "cpu"
    peers: tuple[str, ...] = ("sb3",)
    starts_cold: bool = False
    """Whether to time it with an empty compile cache as well."""
    more: dict[str, Any] = field(default_factory=dict)

    @property
    def extra(self) -> str | None:
        """The module without which it is left out."""
        return EXTRAS.get(self.env.partition(":")[0])

    @property
    def steps(self) -> int:
        return self.envs * self.rollout * (self.warm_up + self.timed)

    def keys(self) -> dict[str, Any]:
        keys = {
            key: getattr(self, key) for key in ("env", "learner", "method", "steps", "threads", "compile", "device")
        }
        if self.learner == "ppo":
            keys |= {f"ppo.{key}": getattr(self, key) for key in ("envs", "rollout", "epochs", "minibatches")}
        if self.width != 64:
            keys |= {"net.hidden": [self.width], "net.latent": self.width}
        if self.seeds > 1:
            keys |= {"seeds": self.seeds, "stack": True, "jobs": 1}
        return keys | {"eval.every": 0, "eval.episodes": 1, "eval.splits": ["test"]} | self.more


_PROCGEN = Job(
    "procgen:coinrun", 64, timed=1, warm_up=0, rollout=256, epochs=3, minibatches=8, threads=2, compile=False
)
_FRAMES = {"plugins": str(Path(__file__).with_name("benchmark_frames.py")), "net.encoder": "impala"}
_LSTM = {"recurrent.cell": "lstm"}


# Compiling is what compile=auto chooses for these at a real length.
TARGETS = {
    "cartpole-4": Job("cartpole", 4, timed=150, peers=("sb3", "rejax"), starts_cold=True),
    "cartpole-64": Job("cartpole", 64, timed=50, peers=("sb3", "rejax")),
    "cartpole-4x32": Job("cartpole", 4, timed=60, seeds=32, peers=("rejax",), starts_cold=True),
    "gym-8": Job("gym:CartPole-v1", 8, timed=80),
    "recurrent": Job("cartpole", 16, timed=20, method="recurrent", more=_LSTM),
    "recurrent-eager": Job("cartpole", 16, timed=8, method="recurrent", compile=False, peers=(), more=_LSTM),
    "procgen": _PROCGEN,
    "procgen-bfloat16": replace(_PROCGEN, peers=(), more={"precision": "bfloat16"}),
}
# Sizes and tasks that the engine was not tuned on.
SHAPES = {
    "cartpole-13": Job("cartpole", 13, timed=60),
    "cartpole-200": Job("cartpole", 200, timed=12),
    "cartpole-wide": Job("cartpole", 16, timed=20, width=200),
    "cartpole-13x5": Job("cartpole", 13, timed=60, seeds=5, peers=("rejax",)),
    "acrobot": Job("acrobot", 16, timed=30),
    "maze": Job("maze", 128, timed=6, warm_up=1, rollout=16, epochs=2, minibatches=8, compile=False),
}
GPU = {
    "gpu-impala": replace(
        _PROCGEN, env="frames", warm_up=2, timed=8, compile=True, device="cuda", peers=("plain",), more=_FRAMES
    ),
    "gpu-cartpole-64x256": Job("cartpole", 64, timed=20, seeds=256, device="cuda", peers=()),
    "gpu-cartpole-4x256": Job("cartpole", 4, timed=60, seeds=256, device="cuda", peers=()),
}


def cards(kind: str) -> list[dict[str, Any]]:
    """Asked of another process, as a child's peak memory starts from its parent's."""
    command = [sys.executable, "-m", "zsgzoo", "list", kind, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def _eager(env: str, **settings: Any) -> Job:
    return Job(env, 16, timed=4, warm_up=1, rollout=64, compile=False, peers=(), **settings)


def environments() -> dict[str, Job]:
    names = [card["name"] for card in cards("envs") if card["name"] not in FAMILIES]
    return {f"env/{name}": _eager(name) for name in names}


def learners() -> dict[str, Job]:
    return {f"learner/{name}": _eager("jumping", learner=name) for name in ("a2c", "imitation", "ppo")}


def methods() -> dict[str, Job]:
    names = [card["name"] for card in cards("methods") if "ppo" in card["learners"]]
    return {f"method/{name}": _eager("maze", method=name) for name in ["none", *names]}


GROUPS = {
    "targets": TARGETS.copy,
    "shapes": SHAPES.copy,
    "envs": environments,
    "learners": learners,
    "methods": methods,
}
