"""Sets of contexts.

A context is a flat TensorDict of fixed shape: an `id`, usually a `seed`, factor values, and optionally
the level itself. In a finite set the `id` is the context's index; otherwise it is a random label.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.contexts.values import Choice, Values
from zsgzoo.errors import UsageError
from zsgzoo.rng import Rng
from zsgzoo.state import Store

# Finite sets up to this size are built once and kept; larger ones are built as they are drawn.
LARGEST_KEPT = 20_000


class ContextSet(ABC):
    """A distribution over contexts. `a | b` is a union and `a - b` a difference."""

    size: int | None = None
    """How many contexts there are, or None if they cannot be listed."""

    @property
    @abstractmethod
    def factors(self) -> dict[str, list[Values]]:
        """The values that each factor, and the seed, takes somewhere in the set."""

    @abstractmethod
    def contains(self, contexts: TensorDict) -> Tensor:
        """Which of `contexts` are in the set, judged by the keys that they have."""

    def at(self, index: Tensor) -> TensorDict:
        """The contexts of a finite set at `index` [n]."""
        raise TypeError(f"{type(self).__name__} cannot be listed")

    def sample(self, count: int, rng: Rng) -> TensorDict:
        assert self.size is not None
        return self.at(rng.integers(self.size, count))

    def fixed(self, count: int, stream: str) -> TensorDict:
        """The same `count` contexts in every run. A small set is covered evenly, without repeats if possible."""
        rng = Rng(0, f"fixed/{stream}")
        if self.size is None or self.size > LARGEST_KEPT:
            return self.sample(count, rng)
        return self.at(rng.permutation(self.size)[torch.arange(count) % self.size])

    def factor_draws(self, count: int) -> TensorDict:
        """Fixed contexts of which only the factors are wanted, so that no level need be built."""
        return self.fixed(count, "factors")

    def built(self, factors: TensorDict) -> TensorDict:
        """Whole contexts from such factors."""
        return factors

    def __or__(self, other: "ContextSet") -> "ContextSet":
        return Union(self, other)

    def __sub__(self, other: "ContextSet") -> "ContextSet":
        return Difference(self, other)


class Factors(ContextSet):
    """Every combination of independent factors: `Factors(seed=Integers(0, 200), mass=Uniform(1, 2), size=9)`."""

    def __init__(self, **factors: Values | float) -> None:
        self.values = {name: v if isinstance(v, Values) else Choice(v) for name, v in factors.items()}
        size = math.prod(values.size or math.inf for values in self.values.values())
        self.size = int(size) if size <= 2**31 else None

    @property
    def factors(self) -> dict[str, list[Values]]:
        return {name: [values] for name, values in self.values.items()}

    def contains(self, contexts: TensorDict) -> Tensor:
        inside = torch.ones(contexts.batch_size, dtype=torch.bool, device=contexts.device)
        for name in self.values.keys() & set(contexts.keys()):
            inside = inside.to(contexts[name].device) & self.values[name].contains(contexts[name])
        return inside

    def at(self, index: Tensor) -> TensorDict:
        columns, stride = {"id": index}, 1
        for name, values in self.values.items():
            assert values.size is not None
            columns[name] = values.at(index // stride % values.size)
            stride *= values.size
        return TensorDict(columns, index.shape)

    def sample(self, count: int, rng: Rng) -> TensorDict:
        if self.size is not None:
            return super().sample(count, rng)
        label, *words = rng.words(count, 1 + len(self.values)).unbind(1)
        columns = {name: v.draw(w) for (name, v), w in zip(self.values.items(), words, strict=True)}
        return TensorDict({"id": label >> 1, **columns}, [count])

    def but(self, **changes: Values | float) -> "Factors":
        """This set with some factors changed."""
        return Factors(**{**self.values, **changes})


class Listed(ContextSet):
    """The given contexts: `Listed([{"mass": 1.0}, {"mass": 2.0}])`, or a TensorDict of them."""

    size: int

    def __init__(self, contexts: TensorDict | Sequence[Mapping[str, object]]) -> None:
        if len(contexts) == 0:
            raise UsageError("A list of contexts cannot be empty.")
        if not isinstance(contexts, TensorDict):
            if any(row.keys() != contexts[0].keys() for row in contexts):
                raise UsageError("Every listed context must have the same keys.")
            columns = {key: torch.tensor([row[key] for row in contexts]) for key in contexts[0]}
            contexts = TensorDict(columns, [len(contexts)])
        self._store, self.size = Store(contexts), len(contexts)  # as a module, so that seeds' tables can be stacked

    @property
    def table(self) -> TensorDict:
        return self._store.get()

    @cached_property
    def factors(self) -> dict[str, list[Values]]:
        scalars = {name: column for name, column in self.table.exclude("id").items() if column.ndim == 1}
        return {name: [Choice(*column.unique().tolist())] for name, column in scalars.items()}

    def contains(self, contexts: TensorDict) -> Tensor:
        keys = sorted(set(self.table.keys()) & set(contexts.keys()) - {"id"})

        def rows(table: TensorDict) -> list[tuple[float, ...]]:
            columns = [table[key].reshape(table.numel(), -1).double().cpu() for key in keys]
            return [tuple(row) for row in torch.cat([torch.zeros(table.numel(), 1), *columns], 1).tolist()]

        known = set(rows(self.table))
        return torch.tensor([row in known for row in rows(contexts)]).reshape(contexts.batch_size)

    def at(self, index: Tensor) -> TensorDict:
        return self._store.to(index.device).get()[index].set("id", index)


class Generated(ContextSet):
    """The contexts of `source`, each completed by `build`, which might turn a seed into a level."""

    def __init__(self, source: ContextSet, build: Callable[[TensorDict], TensorDict]) -> None:
        self.source, self.build, self.size = source, build, source.size

    @cached_property
    def _kept(self) -> Listed | None:
        if self.size is None or self.size > LARGEST_KEPT:
            return None
        return Listed(self.build(self.source.at(torch.arange(self.size))))

    @property
    def factors(self) -> dict[str, list[Values]]:
        return self.source.factors

    def contains(self, contexts: TensorDict) -> Tensor:
        return self.source.contains(contexts)

    def factor_draws(self, count: int) -> TensorDict:
        return self.source.factor_draws(count)

    def built(self, factors: TensorDict) -> TensorDict:
        return self.build(self.source.built(factors))

    def at(self, index: Tensor) -> TensorDict:
        return self.build(self.source.at(index)) if self._kept is None else self._kept.at(index)

    def sample(self, count: int, rng: Rng) -> TensorDict:
        return self.build(self.source.sample(count, rng)) if self.size is None else super().sample(count, rng)


class Union(ContextSet):
    """Two finite sets are joined into one; otherwise each part gives an equal share of the draws."""

    def __init__(self, first: ContextSet, second: ContextSet) -> None:
        if first.factors.keys() != second.factors.keys():
            raise UsageError("Only sets with the same factors can be joined.")
        self.parts: list[ContextSet] = [*first.parts, second] if isinstance(first, Union) else [first, second]
        self._listed = None
        if _listable(first) and _listable(second):
            extra = _everything(second)
            self._listed = Listed(_concatenate([_everything(first), extra[~first.contains(extra)]]))
            self.size = self._listed.size

    @property
    def factors(self) -> dict[str, list[Values]]:
        return {name: [v for part in self.parts for v in part.factors[name]] for name in self.parts[0].factors}

    def contains(self, contexts: TensorDict) -> Tensor:
        return torch.stack([part.contains(contexts) for part in self.parts]).any(0)

    def at(self, index: Tensor) -> TensorDict:
        return self._listed.at(index) if self._listed else super().at(index)

    def sample(self, count: int, rng: Rng) -> TensorDict:
        if self._listed:
            return self._listed.sample(count, rng)
        draws = _concatenate([part.sample(count, rng) for part in self.parts])
        part = rng.integers(len(self.parts), count)
        chosen = draws[part * count + torch.arange(count, device=part.device)]
        return chosen.set("id", chosen["id"] * len(self.parts) + part)


class Difference(ContextSet):
    """The contexts of one set that are not in another."""

    ATTEMPTS = 1000

    def __init__(self, kept: ContextSet, removed: ContextSet) -> None:
        self.kept, self.removed, self._listed = kept, removed, None
        if _listable(kept):
            contexts = _everything(kept)
            self._listed = Listed(contexts[~removed.contains(contexts)])
            self.size = self._listed.size

    @property
    def factors(self) -> dict[str, list[Values]]:
        return (self._listed or self.kept).factors

    def contains(self, contexts: TensorDict) -> Tensor:
        if self._listed:
            return self._listed.contains(contexts)
        return self.kept.contains(contexts) & ~self.removed.contains(contexts)

    def at(self, index: Tensor) -> TensorDict:
        return self._listed.at(index) if self._listed else super().at(index)

    def sample(self, count: int, rng: Rng) -> TensorDict:
        if self._listed:
            return self._listed.sample(count, rng)
        accepted = []
        for _ in range(self.ATTEMPTS):
            draws = self.kept.sample(max(count, 64), rng)
            accepted.append(draws[~self.removed.contains(draws)])
            if sum(map(len, accepted)) >= count:
                return torch.cat(accepted)[:count]
        raise UsageError("Almost nothing is left of this context set once the other is taken out of it.")


def _listable(contexts: ContextSet) -> bool:
    return contexts.size is not None and contexts.size <= LARGEST_KEPT


def _everything(contexts: ContextSet) -> TensorDict:
    return contexts.at(torch.arange(contexts.size or 0))


def _concatenate(tables: list[TensorDict]) -> TensorDict:
    """Unlike TensorDict's own, this promotes a column of integers that meets one of floats."""
    columns = {key: torch.cat([table[key] for table in tables]) for key, _ in tables[0].items()}
    return TensorDict(columns, [sum(map(len, tables))])
