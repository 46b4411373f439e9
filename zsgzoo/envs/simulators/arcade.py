"""An Atari game, as Machado et al. (2018) play it."""

from typing import Any

import gymnasium
import numpy as np
from PIL import Image


def emulator(game: str, seed: int = 0, sticky: float = 0.0, reused: Any = None) -> Any:
    """ALE with the game loaded. It reads its seed only then."""
    from ale_py import ALEInterface, LoggerMode, roms

    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = reused or ALEInterface()
    ale.setInt("random_seed", seed)
    ale.setFloat("repeat_action_probability", sticky)
    ale.loadROM(str(roms.get_rom_path(game)))
    return ale


class Arcade(gymnasium.Env[Any, Any]):
    """An observation is the grey maximum of an action's last two frames. `reset` takes a `mode` and a `difficulty`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}

    def __init__(self, game: str, repeat: int, size: int, sticky: float, render_mode: str | None = None) -> None:
        self.game, self.repeat, self.size, self.sticky, self.render_mode = game, repeat, size, sticky, render_mode
        self.ale = emulator(game)
        self.actions = self.ale.getMinimalActionSet()
        self.action_space = gymnasium.spaces.Discrete(len(self.actions))
        self.observation_space = gymnasium.spaces.Box(0, 255, (size, size, 1), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        emulator(self.game, int(self.np_random.integers(2**31)), self.sticky, self.ale)
        assert options
        self.ale.setMode(options["mode"])
        self.ale.setDifficulty(options["difficulty"])
        self.ale.reset_game()
        return self._shrunk(self.ale.getScreenGrayscale()), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, screens = 0.0, []
        for left in reversed(range(self.repeat)):
            total += self.ale.act(self.actions[action])
            is_over = self.ale.game_over(with_truncation=False)
            if left < 2 or is_over:  # sprites flicker, so one frame can miss them
                screens.append(self.ale.getScreenGrayscale())
            if is_over:
                break
        return self._shrunk(np.maximum.reduce(screens)), total, is_over, False, {}

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def _shrunk(self, screen: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(screen).resize((self.size, self.size), Image.Resampling.BOX))[..., None]
