"""The checks of an environment. Each is a function whose name is what it shows."""

from contextlib import closing
from functools import cached_property
from itertools import combinations

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.conformance.report import Conformance, Failed, Skipped
from zsgzoo.contexts import ContextSet
from zsgzoo.envs import Discrete, Environment, Transition
from zsgzoo.rng import Rng
from zsgzoo.runs.training import PERIODIC_SPLITS

CONTEXTS, STEPS = 8, 48


class EnvironmentChecks:
    def __init__(self, env: Environment) -> None:
        self.env, self.spec = env, env.spec()

    def run(self, report: Conformance) -> None:
        if report.attempt(self.env.label, self.fits_its_spaces):
            for check in (self.is_seeded, self.splits_are_disjoint, self.every_factor_changes_something):
                report.attempt(self.env.label, check)

    @cached_property
    def splits(self) -> dict[str, ContextSet]:
        return self.env.splits(0)

    def fits_its_spaces(self) -> None:
        if missing := [name for name in PERIODIC_SPLITS if name not in self.splits]:
            raise Failed(f"It has no '{missing[0]}' split.")
        expected = self.spec.split(self.spec.zeros(CONTEXTS))
        for split, contexts in self.splits.items():
            for step in self._play(contexts.fixed(CONTEXTS, split), steps=STEPS // 4):
                seen = self.spec.split(step.obs)
                if seen.keys() != expected.keys():
                    raise Failed(f"Observations have the keys {list(seen.keys())}, not {list(expected.keys())}.")
                for key, like in expected.items():
                    if (seen[key].shape, seen[key].dtype) != (like.shape, like.dtype):
                        found, wanted = (f"{x.dtype} {list(x.shape[1:])}" for x in (seen[key], like))
                        raise Failed(f"In the split '{split}', '{key}' is {found}, but the spec says {wanted}.")
                if any(x.shape != (CONTEXTS,) for x in (step.reward, step.terminated, step.success)):
                    raise Failed("Rewards and flags must have one entry for each environment.")
                if not all(x.isfinite().all() for x in (step.reward, *seen.values())):
                    raise Failed(f"In the split '{split}', a reward or observation is not finite.")

    def is_seeded(self) -> str:
        contexts = self.splits["train"].fixed(CONTEXTS, "train")
        if not torch.equal(self._record(contexts), self._record(contexts)):
            raise Failed("The same contexts, noise and actions give different episodes: draw from those alone.")
        if reason := self.env.why_tests_vary():
            return f"The test set depends on the run's seed: {reason}."
        if not (self.splits["test"].fixed(64, "test") == self.env.splits(1)["test"].fixed(64, "test")).all():
            raise Failed("The test set depends on the run's seed, so runs could not be compared.")
        return ""

    def splits_are_disjoint(self) -> str:
        shared, reason = [], self.env.why_validation_is_tested()
        for first, second in combinations(PERIODIC_SPLITS, 2):
            if reason and (first, second) == ("validation", "test"):
                continue
            one, other = self.splits[first], self.splits[second]
            if one.contains(other.fixed(256, second)).any() or other.contains(one.fixed(256, first)).any():
                if one.size is not None and other.size is not None and not one.size == other.size == 1:
                    raise Failed(f"The splits '{first}' and '{second}' share contexts.")
                shared.append(f"{first} and {second}")
        drawn = f"Separate draws from overlapping distributions: {'; '.join(shared)}. " if shared else ""
        return (drawn + (f"Validation lies within test: {reason}." if reason else "")).strip()

    def every_factor_changes_something(self) -> str:
        draws = {name: contexts.factor_draws(CONTEXTS) for name, contexts in self.splits.items()}
        fixed = []
        for factor in self.splits["train"].factors:
            # Values from within one split are sure to suit its other factors.
            within = [(name, table[factor].roll(1)) for name, table in draws.items()]
            between = [("train", table[factor]) for table in draws.values()]
            changes = [(name, values) for name, values in within + between if (values != draws[name][factor]).any()]
            if not changes:
                fixed.append(factor)
            elif not any(self._changes(name, draws[name], factor, values) for name, values in changes[:3]):
                raise Failed(f"Changing the factor '{factor}' changes no observation, reward or episode end.")
        if len(fixed) == len(self.splits["train"].factors):
            raise Skipped("No factor varies.")
        return f"The same in every split, so not tried: {', '.join(fixed)}." if fixed else ""

    def _changes(self, split: str, factors: TensorDict, factor: str, values: Tensor) -> bool:
        before, after = (self.splits[split].built(table) for table in (factors, factors.copy().set(factor, values)))
        return not torch.equal(self._record(before), self._record(after))

    def _record(self, contexts: TensorDict) -> Tensor:
        parts = (
            (step.reward, step.terminated, step.truncated, *self.spec.split(step.obs).values())
            for step in self._play(contexts)
        )
        return torch.cat([x.flatten().float() for step in parts for x in step])

    def _play(self, contexts: TensorDict, steps: int = STEPS) -> list[Transition]:
        rng, action = Rng(0, "check"), self.spec.action

        def random_actions() -> Tensor:
            if isinstance(action, Discrete):
                return rng.integers(torch.tensor(action.sizes), CONTEXTS, len(action.sizes)).view(-1, *action.shape)
            return action.to_env(rng.uniform(CONTEXTS, action.width, low=-1, high=1))

        with closing(self.env.open(CONTEXTS, 1)) as envs:
            queue = contexts[:, None].expand(CONTEXTS, steps + 1).contiguous()
            envs.reset(queue, rng.uniform(CONTEXTS, envs.noise_size))
            return [envs.step(random_actions(), rng.uniform(CONTEXTS, envs.noise_size)) for _ in range(steps)]
