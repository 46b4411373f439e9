"""Counter-based random numbers: a pure function of (seed, stream, counter, position).

Unlike torch's generators these trace, give the same numbers compiled or stacked as eagerly, and let
each consumer have a stream that no other disturbs.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import sha256

import torch
from torch import Tensor

from zsgzoo.state import Stateful

_WORD = 0xFFFFFFFF
_FIRST_HELD, _DRAWS_PER_PERIOD = 2**30, 64
_rows: ContextVar[tuple[int, int] | None] = ContextVar("rows", default=None)


def derive_seed(seed: int, stream: str) -> int:
    """A 63-bit seed for the named stream of a run."""
    return int.from_bytes(sha256(f"{seed}/{stream}".encode()).digest()[:8]) >> 1


@contextmanager
def seeded(seed: int, stream: str) -> Iterator[None]:
    """Give torch's global CPU generator the named stream for a while, as layers need to initialise."""
    # Orthogonal weights come from a QR decomposition, whose rounding depends on the number of threads.
    with torch.random.fork_rng(devices=[]), using_threads(1):
        torch.default_generator.manual_seed(derive_seed(seed, stream))
        yield


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def drawing_rows(first: int, count: int) -> Iterator[None]:
    """Make draws for `count` samples (or sequences) give what those from `first` get in a larger batch."""
    token = _rows.set((first, count))
    try:
        yield
    finally:
        _rows.reset(token)


def scramble(words: Tensor, key: Tensor | int = 0) -> Tensor:
    """A keyed hash of 32-bit words held in int64. Its multipliers are below 2³¹, so nothing overflows."""
    words = words & _WORD
    words = ((words ^ (words >> 16)) * 0x21F0AAAD & _WORD) ^ key
    words = (words ^ (words >> 15)) * 0x735A2D97 & _WORD
    return words ^ (words >> 15)


def to_uniform(words: Tensor) -> Tensor:
    """32-bit words as float32 strictly between 0 and 1."""
    return ((words >> 9).float() + 0.5) * 2.0**-23


def to_normal(uniform: Tensor) -> Tensor:
    return torch.erfinv(2 * uniform - 1) * math.sqrt(2)


def pick(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Indices drawn from one distribution [n], one for each entry of `uniform`."""
    cumulative = probabilities.double().cumsum(0)
    return torch.searchsorted(cumulative, (uniform * cumulative[-1].expand_as(uniform)).contiguous())


class Rng(Stateful):
    """One stream. A draw's first axis is the batch: use 1 there for a draw that the batch shares."""

    def __init__(self, seed: int, stream: str, iteration: Callable[[], Tensor] | None = None) -> None:
        super().__init__()
        self._origin, self._iteration = (seed, stream), iteration
        key = derive_seed(seed, stream)
        self.key = torch.tensor([key & _WORD, key >> 32])
        self.counter = torch.zeros((), dtype=torch.int64)

    def child(self, name: str) -> "Rng":
        """A further, independent stream. Assign it to a module when building, so that it is saved."""
        return Rng(self._origin[0], f"{self._origin[1]}/{name}", self._iteration)

    @contextmanager
    def held(self, period: Tensor | None = None) -> Iterator[None]:
        """Draws inside repeat for as long as `period` is the same: by default, for a rollout and its updates."""
        if period is None:
            assert self._iteration is not None, "only a method's streams know the iteration"
            period = self._iteration()
        counter, self.counter = self.counter, _FIRST_HELD + period * _DRAWS_PER_PERIOD
        try:
            yield
        finally:
            self.counter = counter

    def words(self, *shape: int) -> Tensor:
        """Uniform 32-bit integers."""
        words = self._words(self.counter, shape)
        self.counter = self.counter + 1
        return words

    def uniform_draws(self, draws: int, *shape: int) -> Tensor:
        """What that many calls of `uniform(*shape)` give, stacked, for the cost of one."""
        words = self._words(self.counter + torch.arange(draws, device=self.key.device), shape)
        self.counter = self.counter + draws
        return to_uniform(words)

    def _words(self, counters: Tensor, shape: tuple[int, ...]) -> Tensor:
        count, start = math.prod(shape), 0
        rows = _rows.get()
        if rows and shape and shape[0] % rows[1] == 0:
            start = rows[0] * count // rows[1]
        offset, key = scramble(self.key + counters[..., None], self.key.flip(0)).split(1, -1)
        positions = torch.arange(start, start + count, device=self.key.device)
        return scramble(positions + offset, key).reshape(counters.shape + shape)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        unit = to_uniform(self.words(*shape))
        return unit if (low, high) == (0, 1) else low + (high - low) * unit

    def normal(self, *shape: int) -> Tensor:
        return to_normal(self.uniform(*shape))

    def integers(self, high: int | Tensor, *shape: int) -> Tensor:
        """Integers from 0 to `high` - 1, for `high` up to 2³¹."""
        return self.words(*shape) * high >> 32

    def permutation(self, *shape: int) -> Tensor:
        """Permutations along the last axis."""
        return self.words(*shape).argsort(dim=-1, stable=True)
