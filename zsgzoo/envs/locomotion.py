"""HalfCheetah and Hopper with hidden dynamics, as in Packer et al. (2018), on Gymnasium's MuJoCo."""

from abc import ABC
from functools import cached_property
from importlib.util import find_spec
from typing import Any, ClassVar

import gymnasium

from zsgzoo.contexts import ContextSet, Uniform
from zsgzoo.envs.base import Batch
from zsgzoo.envs.control import Versioned
from zsgzoo.envs.gym import GymEnvironment, LastStep
from zsgzoo.envs.spaces import Spec
from zsgzoo.errors import UsageError

TIME_LIMIT, GOAL = 1000, 20.0
BODY = {
    "density": (1000.0, Uniform(750, 1250), Uniform(500, 1500)),
    "friction": (0.8, Uniform(0.5, 1.1), Uniform(0.2, 1.4)),
}


class Robot(GymEnvironment):
    """Each factor scales Gymnasium's model by its ratio to the default, so that version D is that model."""

    usual: ClassVar[dict[str, float]]

    def apply_context(self, env: gymnasium.Env, context: dict[str, Any]) -> None:
        import mujoco

        robot: Any = env.unwrapped
        model, torso = robot.model, robot.model.body("torso")
        scaled = {
            "power": [model.actuator_gear],
            "density": [torso.mass, torso.inertia],
            "friction": [model.geom_friction[:, 0]],
        }
        if not hasattr(robot, "as_built"):
            robot.as_built = {name: [array.copy() for array in arrays] for name, arrays in scaled.items()}
        for name, arrays in scaled.items():
            for array, built in zip(arrays, robot.as_built[name], strict=True):
                array[:] = built * (context[name] / self.usual[name])
        mujoco.mj_setConst(model, robot.data)  # what the solver derives from the masses

    def is_success(self, env: gymnasium.Env, last: LastStep) -> bool:
        return last.info["x_position"] >= GOAL


class Locomotion(Versioned, ABC):
    gymnasium_id: ClassVar[str]

    @cached_property
    def robot(self) -> Robot:
        if not find_spec("mujoco"):
            raise UsageError(f'{self.name} needs MuJoCo. Install it with: pip install ".[mujoco]"')
        tests = {name: self.version(name) for name in "DR"}
        robot = Robot(self.gymnasium_id, train=self.version(self.train), test=self.version("E"), tests=tests)
        vars(robot).update(name=self.name, usual=self.version("D"))
        return robot

    def defaults(self) -> dict[str, Any]:
        ppo = {"envs": 16, "rollout": 128, "epochs": 10, "minibatches": 8, "lr": 1e-3, "entropy": 0.0}
        return {"ppo": ppo, "a2c.entropy": 0.0, "net.log_std": -0.5, "eval.episodes": 32}

    def longest_episode(self) -> int:
        return TIME_LIMIT

    def spec(self) -> Spec:
        return self.robot.spec()

    def splits(self, seed: int) -> dict[str, ContextSet]:
        return self.robot.splits(seed)

    def open(self, count: int, threads: int) -> Batch:
        return self.robot.open(count, threads)

    def open_filmed(self, count: int, threads: int) -> Batch:
        return self.robot.open_filmed(count, threads)

    def frames_per_second(self) -> float:
        return self.robot.frames_per_second()

    def why_no_pictures(self) -> str | None:
        return self.robot.why_no_pictures()


class HalfCheetah(Locomotion):
    """Run on two legs. The motors' power, the torso's density and the friction are hidden, and change each episode.

    Contexts: D has the default parameters, R draws each from a range around them, and E draws each from
    outside that range. An episode lasts 1,000 steps, and succeeds if it ends 20 m or more from the start.

    Splits: train and validation are separate draws from the training version; test is E; test_D and test_R
    are the other two.

    Source: Packer et al. 2018, arXiv:1810.12282.

    Departures: the robot is Gymnasium's HalfCheetah-v5, where the paper has Roboschool's, so scores differ.
    """

    name = "halfcheetah"
    gymnasium_id = "HalfCheetah-v5"
    parameters = {"power": (0.9, Uniform(0.7, 1.1), Uniform(0.5, 1.3)), **BODY}


class Hopper(Locomotion):
    """Hop on one leg. The motors' power, the torso's density and the friction are hidden, and change each episode.

    Contexts: D has the default parameters, R draws each from a range around them, and E draws each from
    outside that range. An episode lasts until a fall or 1,000 steps, and succeeds if it ends 20 m or more from
    the start.

    Splits: train and validation are separate draws from the training version; test is E; test_D and test_R
    are the other two.

    Source: Packer et al. 2018, arXiv:1810.12282.

    Departures: the robot is Gymnasium's Hopper-v5, where the paper has Roboschool's, so scores differ.
    """

    name = "hopper"
    gymnasium_id = "Hopper-v5"
    parameters = {"power": (0.75, Uniform(0.6, 0.9), Uniform(0.4, 1.1)), **BODY}
