"""Factors as users write them, the context sets that they describe, and contexts back as plain values."""

import math
import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import yaml
from tensordict import TensorDict

from zsgzoo.contexts import Choice, ContextSet, Factors, Integers, Uniform, Values
from zsgzoo.envs.gym.simulator import Context
from zsgzoo.errors import UsageError

MOST_TRAIN_SEEDS = 2**30
# Every seed is below 2³¹, since some simulators take no more.
VALIDATION_SEEDS = Integers(2**30, 2**30 + 2**29)
TEST_SEEDS = Integers(2**30 + 2**29, 2**31)

_BOUNDS = {"low", "high", "start", "stop"}
_FORMS = "a value, a list of choices, {low: A, high: B}, a list of such ranges, or {start: A, stop: B}"


def plain_data(key: str, value: Any) -> Any:
    """`value` as a saved config would give it back."""
    try:
        return yaml.safe_load(yaml.safe_dump(value, sort_keys=False))
    except yaml.YAMLError:
        raise UsageError(
            f"{key}={value} cannot be saved in a config: use plain numbers, strings, lists and dicts. "
            "A subclass of GymEnvironment can build anything else in its `make`."
        ) from None


def plain_factors(key: str, factors: Any, prefix: str = "") -> dict[str, Any]:
    """One split's factors as checked plain data, by dotted name."""
    if not isinstance(factors, Mapping):
        raise UsageError(f"{key}={factors} is not valid: name each factor, as in {key}.mass=2.")
    flat: dict[str, Any] = {}
    for part, written in factors.items():
        name = f"{prefix}{part}"
        if name in ("seed", "id"):
            raise UsageError(f"{key}.{name} cannot be a factor, as every context has its own: see train_seeds.")
        if isinstance(written, Mapping) and written and not written.keys() & _BOUNDS:
            flat |= plain_factors(key, written, f"{name}.")
        else:
            flat[name] = plain_data(f"{key}.{name}", _spell(written))
            _parse(f"{key}.{name}", flat[name])
    return flat


def _spell(written: Any) -> Any:
    if isinstance(written, Uniform):
        ranges = [{"low": low, "high": high} for low, high in written.spans]
        return ranges if len(ranges) > 1 else ranges[0]
    if isinstance(written, Integers):
        return {"start": written.start, "stop": written.start + written.size}
    if isinstance(written, Choice):
        return _spell(written.values)
    if isinstance(written, list | tuple):
        return [_spell(item) for item in written]
    return written.tolist() if isinstance(written, np.ndarray | np.generic) else written


def _parse(key: str, written: Any) -> Values | list[Any]:
    """A range, or the list of choices."""
    items = written if isinstance(written, list) else [written]
    if items and not any(isinstance(item, dict) for item in items):
        return items
    try:
        if items and all(_has_bounds(item, "low", "high") for item in items):
            return reduce(operator.or_, (Uniform(**item) for item in items))
        if _has_bounds(written, "start", "stop") and all(type(end) is int for end in written.values()):
            return Integers(**written)
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from None
    raise UsageError(f"{key}={written} is not valid: write {_FORMS}.")


def extremes(key: str, written: Any) -> tuple[float, float]:
    """The least and the greatest value of a factor that must be a number."""
    parsed = _parse(key, written)
    if isinstance(parsed, list) and not all(map(_is_number, parsed)):
        raise UsageError(f"{key}={written} is not valid: it takes numbers.")
    return parsed.hull if isinstance(parsed, Values) else (min(parsed), max(parsed))


def _has_bounds(item: Any, *names: str) -> bool:
    return isinstance(item, dict) and item.keys() == set(names) and all(map(_is_number, item.values()))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def context_key(name: str) -> str:
    """Contexts may be kept as buffers, whose names cannot have dots."""
    return name.replace(".", "/")


class Splits:
    """The context sets. A factor with a choice that is not a number is held as an index into `labels`."""

    def __init__(self, prefix: str, written: dict[str, dict[str, Any]], train_seeds: int) -> None:
        parsed = {
            split: {name: _parse(f"{prefix}.{split}.{name}", value) for name, value in factors.items()}
            for split, factors in written.items()
        }
        self.names = sorted(parsed["train"])  # so that the order in a config changes no draw
        self.labels: dict[str, list[Any]] = {}
        order = ["train", *sorted(parsed.keys() - {"train"})]
        for name in self.names:
            given = [parsed[split][name] for split in order if name in parsed[split]]
            choices = [choice for values in given if isinstance(values, list) for choice in values]
            if all(map(_is_number, choices)):
                continue
            if any(isinstance(values, Values) for values in given):
                raise UsageError(f"The factor {name} has both a range and a value that is not a number: use lists.")
            self.labels[name] = [choice for i, choice in enumerate(choices) if choice not in choices[:i]]
        seeds = {"train": Integers(0, train_seeds), "validation": VALIDATION_SEEDS}
        self.sets: dict[str, ContextSet] = {}
        for split, changes in parsed.items():
            factors = parsed["train"] | changes
            values = {context_key(name): self._values(name, factors[name]) for name in self.names}
            self.sets[split] = Factors(seed=seeds.get(split, TEST_SEEDS), **values)

    def _values(self, name: str, parsed: Values | list[Any]) -> Values:
        if isinstance(parsed, Values):
            return parsed
        return Choice(*(map(self.labels[name].index, parsed) if name in self.labels else parsed))

    def columns(self, contexts: TensorDict) -> dict[str, np.ndarray]:
        return {name: contexts[context_key(name)].numpy(force=True) for name in ("seed", *self.names)}

    def context(self, columns: dict[str, np.ndarray], *position: int) -> Context:
        factors: dict[str, Any] = {}
        for name in self.names:
            value = columns[name][position]
            if name in self.labels:
                factors[name] = self.labels[name][int(value)]
            else:  # by way of text, float32's 0.1 is the 0.1 that the user wrote
                factors[name] = float(str(value)) if value.dtype.kind == "f" else int(value)
        return int(columns["seed"][position]), factors

    def examples(self, split: str, count: int) -> list[Context]:
        columns = self.columns(self.sets[split].fixed(count, "probe"))
        return [self.context(columns, index) for index in range(count)]
