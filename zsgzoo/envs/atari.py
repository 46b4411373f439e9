"""Atari games, with their modes and difficulties as contexts."""

from collections.abc import Callable
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import gymnasium

from zsgzoo.envs.gym import GymEnvironment
from zsgzoo.envs.simulators.arcade import Arcade, emulator
from zsgzoo.errors import UsageError, unknown
from zsgzoo.options import option


class Atari(GymEnvironment):
    """An Atari 2600 game, trained in its default flavour and tested in the others. Frames are grey.

    Contexts: the `mode` and `difficulty` that the game offers, and a seed for its sticky actions.

    Splits: train and validation have the first mode and difficulty. test has the modes that training lacks, at
    every difficulty, or if there are none the difficulties that it lacks; test_difficulty has only those.

    Source: Machado et al. 2018, arXiv:1709.06009; the protocol of Farebrother et al. 2018, arXiv:1810.00123.

    Departures: actions are the game's minimal set. A game with one flavour is tested on new seeds only.
    """

    name = "atari"
    variants = "a game, such as freeway or space_invaders"
    repeats_itself = True
    size: int = option(84, "Pixels a side.", ge=16, le=160)
    sticky: float = option(0.25, "The chance that a frame repeats the action before.", ge=0, le=1)
    apply, success, frames, repeat, max_steps = "options", False, 4, 4, 108_000

    def defaults(self) -> dict[str, Any]:
        dqn = {"envs": 1, "rollout": 32, "batch": 32, "lr": 1e-4, "capacity": 100_000, "warmup": 20_000}
        dqn |= {"target_every": 2000, "reward_clip": 1.0, "epsilon": 0.01}
        return {"dqn": dqn, "ppo": {"envs": 8, "lr": 2.5e-4, "clip": 0.1}, "eval.episodes": 10}

    @cached_property
    def game(self) -> str:
        if not find_spec("ale_py"):
            raise UsageError('atari needs ALE. Install it with: pip install ".[atari]"')
        from ale_py import roms

        games = {game.replace("_", ""): game for game in roms.get_all_rom_ids()}
        if (wanted := self.variant.lower().replace("_", "").replace("-", "")) not in games:
            raise unknown("game of atari", self.variant, games.values())
        return games[wanted]

    def usual_factors(self) -> dict[str, dict[str, Any]]:
        ale = emulator(self.game)
        offered = {"mode": ale.getAvailableModes(), "difficulty": ale.getAvailableDifficulties()}
        for factors in (self.train, self.validation, self.test, *self.tests.values()):
            for name, values in factors.items():
                if name not in offered:
                    raise unknown("factor of atari", name, offered)
                if any(value not in offered[name] for value in _listed(values)):
                    raise UsageError(f"{self.game} has no {name} {values}: list some of {offered[name]}.")
        train = {name: _listed(self.train.get(name, values[0])) for name, values in offered.items()}
        modes, levels = ([value for value in values if value not in train[name]] for name, values in offered.items())
        harder = {"difficulty": levels} if levels else {}
        sets = {"train": train, "test": {"mode": modes, "difficulty": offered["difficulty"]} if modes else harder}
        return sets | ({"test_difficulty": harder} if modes and levels else {})

    def _registered_factory(self) -> Callable[..., gymnasium.Env]:
        return partial(Arcade, self.game, self.repeat, self.size, self.sticky)


def _listed(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]
