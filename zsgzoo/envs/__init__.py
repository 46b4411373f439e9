"""One batched interface, the built-in tensor environments, and adapters for outside ones."""

from zsgzoo.envs import diagnostics
from zsgzoo.envs.acrobot import Acrobot
from zsgzoo.envs.atari import Atari
from zsgzoo.envs.base import Batch, Environment, Transition
from zsgzoo.envs.cartpole import CartPole
from zsgzoo.envs.distracting import Distracting
from zsgzoo.envs.dmc import DMC
from zsgzoo.envs.gym import GymEnvironment
from zsgzoo.envs.jumping import Jumping
from zsgzoo.envs.locomotion import HalfCheetah, Hopper
from zsgzoo.envs.maze import Maze
from zsgzoo.envs.mountaincar import MountainCar
from zsgzoo.envs.pendulum import Pendulum
from zsgzoo.envs.procgen import Procgen
from zsgzoo.envs.spaces import Continuous, Discrete, Field, Observation, Spec
from zsgzoo.envs.tensor import Outcome, TensorEnvironment

__all__ = [
    "DMC",
    "Acrobot",
    "Atari",
    "Batch",
    "CartPole",
    "Continuous",
    "Discrete",
    "Distracting",
    "Environment",
    "Field",
    "GymEnvironment",
    "HalfCheetah",
    "Hopper",
    "Jumping",
    "Maze",
    "MountainCar",
    "Observation",
    "Outcome",
    "Pendulum",
    "Procgen",
    "Spec",
    "TensorEnvironment",
    "Transition",
    "diagnostics",
]
