"""A task of the DeepMind Control Suite, whose looks and physics change from one episode to the next."""

import os
import sys
from copy import copy
from ctypes.util import find_library
from typing import Any

import gymnasium
import numpy as np

from zsgzoo.envs.simulators.backgrounds import background
from zsgzoo.errors import UsageError, unknown

LOOKS = {"colour": 0.0, "camera": 0.0, "light": 0.0, "background": -1, "floor": 1}
PHYSICS = {"mass": 1.0, "power": 1.0, "damping": 1.0, "friction": 1.0, "gravity": 1.0}
"""Each factor's value in the original task."""
# The parts of the model that each of the physics multiplies.
SCALED = {
    "mass": ("body_mass", "body_inertia"),
    "power": ("actuator_gainprm", "actuator_biasprm"),
    "damping": ("dof_damping",),
    "friction": ("geom_friction",),
}
LIT = (
    "mat_rgba",
    "geom_rgba",
    "geom_group",
    "cam_pos",
    "cam_pos0",
    "cam_quat",
    "cam_fovy",
    "light_pos",
    "light_diffuse",
)
HIDDEN_GROUP, PLANE = 5, 0
HEADLESS_GL = (("EGL_nvidia", "egl"), ("OSMesa", "osmesa"))
NO_GL = (
    "MuJoCo cannot render here ({}). On Debian or Ubuntu, run 'apt install libosmesa6' and set MUJOCO_GL=osmesa, or "
    "with a GPU install libegl1 and set MUJOCO_GL=egl. dmc.observation=states needs neither."
)


class ControlSuite(gymnasium.Env[Any, Any]):
    """`reset` takes the factors as options. `size` is None for states."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}

    def __init__(
        self, task: str, repeat: int, size: int | None, files: list[str], render_mode: str | None = None
    ) -> None:
        if sys.platform == "linux" and not {"MUJOCO_GL", "DISPLAY"} & os.environ.keys():
            # Left to itself, dm_control would look for a window.
            os.environ["MUJOCO_GL"] = next((name for library, name in HEADLESS_GL if find_library(library)), "off")
        try:
            from dm_control import suite
        except Exception as error:  # with MUJOCO_GL set, a missing library fails the import, in many ways
            raise UsageError(NO_GL.format(f"{type(error).__name__}: {error}")) from None
        known = {f"{domain}-{name}": (domain, name) for domain, name in suite.ALL_TASKS}
        if task not in known:
            raise unknown("task of dmc", task, known)
        self.env = suite.load(*known[task], task_kwargs={"random": 0})  # some tasks draw their model
        self.repeat, self.size, self.files = repeat, size, files
        self.render_mode, self.physics, self.model = render_mode, self.env.physics, self.env.physics.model
        self.camera = 2 if task.startswith("quadruped") else 0  # its first camera does not follow it
        parts = (*LIT, *(part for parts in SCALED.values() for part in parts))
        self.as_built = {part: getattr(self.model, part).copy() for part in parts}
        self.scene_size = {name: copy(getattr(self.model.stat, name)) for name in ("extent", "center", "meansize")}
        self.gravity, actions = self.model.opt.gravity.copy(), self.env.action_spec()
        low, high = (np.full(actions.shape, bound, np.float32) for bound in (actions.minimum, actions.maximum))
        self.action_space = gymnasium.spaces.Box(low, high)
        obs, _ = self.reset()
        least, most = (0, 255) if size else (-np.inf, np.inf)
        self.observation_space = gymnasium.spaces.Box(least, most, obs.shape, obs.dtype)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        import mujoco

        super().reset(seed=seed)
        factors = LOOKS | PHYSICS | (options or {})
        for part, built in self.as_built.items():
            getattr(self.model, part)[:] = built
        for factor, parts in SCALED.items():
            for part in parts:
                getattr(self.model, part)[:] *= factors[factor]
        self.model.opt.gravity[:] = self.gravity * factors["gravity"]
        self.env.task.random.seed(self.np_random.integers(2**32))
        self._change_looks(factors)
        mujoco.mj_setConst(self.model.ptr, self.physics.data.ptr)  # what is derived from masses and cameras
        for name, value in self.scene_size.items():  # which that derives too, though the model's file fixes it
            setattr(self.model.stat, name, value)
        number, self.time = int(factors["background"]), int(self.np_random.integers(1000))
        self.background = background(number, self.size, self.files) if self.size and number >= 0 else None
        return self._observe(self.env.reset()), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, self.time = 0.0, self.time + 1
        for _ in range(self.repeat):
            step = self.env.step(action)
            total += step.reward
            if step.last():
                break
        is_terminal = step.last() and step.discount == 0
        return self._observe(step), total, is_terminal, step.last() and not is_terminal, {}

    def render(self) -> Any:
        return self._picture(self.size or 240)

    def close(self) -> None:
        self.physics.free()

    def _change_looks(self, factors: dict[str, Any]) -> None:
        """The episode's seed gives each change its direction, and the factor its size."""
        model, rng, camera = self.model, self.np_random, self.camera
        for colours in (model.mat_rgba[:, :3], model.geom_rgba[:, :3]):
            colours += factors["colour"] * (rng.random(colours.shape) - colours)
        is_plain = model.geom_matid < 0  # any other geom takes its material's colour only while it has none of its own
        model.geom_rgba[~is_plain] = self.as_built["geom_rgba"][~is_plain]
        move, turn, zoom = np.split(factors["camera"] * rng.uniform(-1, 1, 7), [3, 6])
        if model.ncam:
            reach = min(1, model.cam_fovy[camera] / 45)  # a narrow view would lose the scene
            model.cam_pos[camera] += 0.15 * reach * np.linalg.norm(model.cam_pos[camera]) * move
            turned = model.cam_quat[camera] + 0.08 * reach * np.append(0, turn)
            model.cam_quat[camera] = turned / np.linalg.norm(turned) if factors["camera"] else turned
            model.cam_fovy[camera] *= 1 + 0.25 * zoom[0]
        model.light_pos[:] += factors["light"] * rng.uniform(-2, 2, model.light_pos.shape) * (1, 1, 0)
        model.light_diffuse[:] *= 2 ** (factors["light"] * rng.uniform(-2, 1, model.light_diffuse.shape))
        if not factors["floor"]:
            model.geom_group[model.geom_type == PLANE] = HIDDEN_GROUP

    def _observe(self, step: Any) -> np.ndarray:
        if self.size:
            return self._picture(self.size)
        return np.concatenate([np.ravel(part) for part in step.observation.values()], dtype=np.float32)

    def _picture(self, size: int) -> np.ndarray:
        camera = self.camera if self.model.ncam else -1
        try:
            picture = self.physics.render(size, size, camera)
        except Exception as error:
            raise UsageError(NO_GL.format(f"{type(error).__name__}: {str(error).strip()[:200]}")) from None
        if not self.background:
            return picture
        farthest = self.model.vis.map.zfar * self.model.stat.extent
        is_sky = self.physics.render(size, size, camera, depth=True) > 0.5 * farthest  # the sky is drawn at 0.7
        return np.where(is_sky[..., None], self.background(self.time), picture)
