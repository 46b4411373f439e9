"""The DeepMind Control Suite, with changes of looks and of physics as contexts."""

from collections.abc import Callable
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, Literal

import gymnasium

from zsgzoo.envs.gym import GymEnvironment
from zsgzoo.envs.gym.factors import extremes
from zsgzoo.envs.simulators.backgrounds import POOL, POOLS, files_in
from zsgzoo.envs.simulators.control_suite import LOOKS, PHYSICS, ControlSuite
from zsgzoo.errors import UsageError, unknown
from zsgzoo.options import option

# What the papers on pixels use; others have 4.
REPEATS = {"cartpole": 8, "finger": 2}


def _looks(low: float, high: float, pool: int, floor: int) -> dict[str, Any]:
    strengths = dict.fromkeys(("colour", "camera", "light"), {"low": low, "high": high})  # noqa: RUF024
    return strengths | {"background": {"start": pool * POOL, "stop": (pool + 1) * POOL}, "floor": floor}


def _physics(near: float, far: float) -> dict[str, Any]:
    scales = [{"low": round(1 / far, 3), "high": round(1 / near, 3)}, {"low": near, "high": far}]
    return {"mass": scales, "power": scales}


def _refuse_unless_in_range(split: str, name: str, written: Any) -> None:
    low, high = extremes(key := f"dmc.{split}.{name}", written)
    least, most, why = (0.001 if name == "mass" else 0, 1 if name in LOOKS else 1000, "")
    if name == "background":
        least, most = -1, POOL * {"train": 1, "validation": 2}.get(split, POOLS) - 1
        why = ", as higher ones are held out" if most < POOL * POOLS - 1 else ""
    is_whole = all(isinstance(end, int) for end in (low, high)) or name not in ("background", "floor")
    if not (least <= low <= high <= most and is_whole):
        kind = "whole numbers" if name in ("background", "floor") else "numbers"
        raise UsageError(f"{key}={written} is not valid: give {kind} from {least} to {most}{why}.")


class DMC(GymEnvironment):
    """A task of the DeepMind Control Suite from pixels or states, trained as it is and tested on changed versions.

    Contexts: `colour`, `camera` and `light` are the strengths, from 0 to 1, of changes that the episode's seed
    draws. `background` numbers a moving background, or is -1 for the sky; `floor` is 1, or 0 to hide it. `mass`,
    `power`, `damping`, `friction` and `gravity` multiply the model's.

    Splits: train is the original task. From pixels, test changes the looks strongly and hides the floor, test_easy
    and validation change them mildly, and test_physics changes mass and power. From states, test changes those two
    strongly, and test_easy and validation mildly.

    Source: Tassa et al. 2018, arXiv:1801.00690.

    Departures: the changes are ours, after DMC-GB and the Distracting Control Suite, so scores are not comparable
    to those on their sets.
    """

    name = "dmc"
    variants = "a domain and its task, such as cartpole-swingup"
    repeats_itself = True
    observation: Literal["pixels", "states"] = option("pixels", "What the agent sees.")
    size: int = option(84, "Pixels a side.", ge=16, le=480)
    backgrounds: str | None = option(None, "A folder of pictures or videos; by default they are generated.")
    apply, success = "options", False

    def __init__(self, variant: str = "", /, **options: Any) -> None:
        if options.get("observation", self.declared_options()["observation"].default) == "pixels":
            options = {"frames": 3, "repeat": REPEATS.get(variant.partition("-")[0], 4)} | options
        super().__init__(variant, **options)
        known = PHYSICS | (LOOKS if self.observation == "pixels" else {})
        tests = {f"tests.{name}": factors for name, factors in self.tests.items()}
        for split, factors in ({"train": self.train, "validation": self.validation, "test": self.test} | tests).items():
            for name, written in factors.items():
                if name not in known:
                    raise unknown(f"factor of dmc from {self.observation}", name, known)
                _refuse_unless_in_range(split, name, written)

    def defaults(self) -> dict[str, Any]:
        usual: dict[str, Any] = {"ppo.envs": 8, "ppo.entropy": 0.0, "eval.episodes": 10, "sac.envs": 1}
        if self.observation == "states":
            return usual
        sac = {"sac.capacity": 100_000, "sac.batch": 128, "sac.lr": 1e-3, "sac.target_rate": 0.005}
        return usual | sac | {"sac.encoder_rate": 0.025, "sac.temperature_lr": 1e-4, "net.encoder": "sac_cnn"}

    def score_range(self) -> tuple[float, float]:
        return 0.0, 1000.0

    def usual_factors(self) -> dict[str, dict[str, Any]]:
        mild, strong = _physics(1.05, 1.25), _physics(1.25, 2.0)
        if self.observation == "states":
            return {"train": PHYSICS, "validation": mild, "test": strong, "test_easy": mild}
        sets = {"validation": _looks(0.1, 0.3, 1, 1), "test": _looks(0.5, 1, 2, 0), "test_easy": _looks(0.1, 0.3, 2, 1)}
        return {"train": LOOKS | PHYSICS, **sets, "test_physics": strong}

    def _registered_factory(self) -> Callable[..., gymnasium.Env]:
        if not find_spec("dm_control"):
            raise UsageError('dmc needs dm_control. Install it with: pip install ".[dmc]"')
        if not self.variant:
            raise UsageError("Name a domain and its task, as in env=dmc:cartpole-swingup.")
        size = self.size if self.observation == "pixels" else None
        return partial(ControlSuite, self.variant, self.repeat, size, self._files)

    @cached_property
    def _files(self) -> list[str]:
        return files_in(self.backgrounds) if self.backgrounds else []
