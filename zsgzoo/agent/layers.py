"""The pieces that towers are built from, and the slots between them that methods fill."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from zsgzoo.memory import BYTES_PER_WEIGHT, refuse_unless_it_fits
from zsgzoo.state import Stateful

Role = Literal["act", "update", "target", "evaluate"]
POLICY, VALUE = frozenset({"policy"}), frozenset({"value"})
BOTH_PARTS = POLICY | VALUE
ENCODER = frozenset({"encoder"})
"""The policy's tower without any head."""


@dataclass(frozen=True)
class Call:
    """The circumstances of one forward pass."""

    role: Role = "evaluate"
    noise: bool = False
    """Whether stochastic layers are on. They are in training, unless a method asks for a quiet pass."""
    parts: frozenset[str] = BOTH_PARTS
    carry: Mapping[str, Tensor] = field(default_factory=dict)
    """Each sample's per-environment state, such as memory, as it was when the agent acted."""
    sequence: int = 1
    """The batch is a run of sequences of this many consecutive steps."""
    is_narrow: bool | None = None
    """Whether convolutions compute in bfloat16; by default as planned. Layers that methods add still get float32."""
    given: Mapping[str, Tensor] = field(default_factory=dict)
    """What a method tells its own layers about this pass. Updates give `action`, and evaluation `episode`."""
    outputs: dict[str, Tensor] = field(default_factory=dict)
    """What layers add to the agent's result. One under a key of `carry` is that state's next value."""


_in_force: ContextVar[Call] = ContextVar("call", default=Call())  # noqa: B039


def call_in_force() -> Call:
    return _in_force.get()


@contextmanager
def circumstances(**fields: Any) -> Iterator[None]:
    token = _in_force.set(replace(_in_force.get(), **fields))
    try:
        yield
    finally:
        _in_force.reset(token)


class Layer(Stateful):
    """A module that is called as `layer(x, call)`. Ordinary modules fit in slots too."""

    noisy: ClassVar[bool] = False
    """Whether `call.noise` changes what it computes."""
    keeps_statistics: ClassVar[bool] = False
    """Whether it evaluates by statistics of clean observations, and so is wrong for any others."""

    def reach(self, call: Call) -> tuple[int, int] | None:
        """The pixels that it reads before and after each, zeros past the edge, if it treats all images alike."""
        return None

    def carry(self) -> dict[str, int]:
        """The per-environment state vectors that this layer reads from `call.carry`, with their sizes."""
        return {}


def is_noisy(module: nn.Module) -> bool:
    return any(isinstance(layer, Layer) and layer.noisy for layer in module.modules())


def run(module: nn.Module, x: Tensor, call: Call) -> Tensor:
    if call.is_narrow:
        if type(module) is nn.Conv2d:
            bias = None if module.bias is None else module.bias.bfloat16()
            return module._conv_forward(x.bfloat16(), module.weight.bfloat16(), bias)
        if x.dtype == torch.bfloat16 and type(module) not in _ANY_PRECISION:
            x = x.float()
    return module(x, call) if isinstance(module, Layer) else module(x)


class Chain(Layer):
    """Layers and ordinary modules in sequence. Empty, it changes nothing."""

    def __init__(self, *modules: nn.Module) -> None:
        super().__init__()
        flat = (part for m in modules for part in (m.children() if type(m) is Chain else [m]))
        for index, module in enumerate(flat):
            self.add_module(str(index), module)

    def forward(self, x: Tensor, call: Call) -> Tensor:
        for module in self._modules.values():
            x = run(module, x, call)  # type: ignore[arg-type]
        return x


class Residual(Chain):
    def forward(self, x: Tensor, call: Call) -> Tensor:
        return x + super().forward(x, call)


class Flatten(nn.Module):
    """Flattens feature maps in channels-last order, which takes no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return (x.permute(0, 2, 3, 1) if x.ndim == 4 else x).flatten(1)


_ANY_PRECISION = {Chain, Residual, Flatten, nn.ReLU, nn.Tanh, nn.ELU, nn.MaxPool2d, nn.ZeroPad2d}


def dense(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Linear:
    """A linear layer with orthogonal weights and zero biases."""
    refuse_unless_it_fits({f"a layer of {inputs:,} by {outputs:,} weights": BYTES_PER_WEIGHT * inputs * outputs})
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def carry_sizes(modules: Iterable[nn.Module]) -> dict[str, int]:
    return {key: size for m in modules if isinstance(m, Layer) for key, size in m.carry().items()}


def initial_carry(sizes: Mapping[str, int], count: int, device: torch.device | str = "cpu") -> dict[str, Tensor]:
    """The state at the start of a trial: zeros, and `first` to mark it. Empty for an agent with no state."""
    carry = {key: torch.zeros(count, size, device=device) for key, size in sizes.items()}
    return {"first": torch.ones(count, dtype=torch.bool, device=device), **carry} if carry else {}


@dataclass(frozen=True)
class Slot:
    """A place in a tower that methods may fill or wrap.

    | name   | where                                      | holds by default   |
    |--------|--------------------------------------------|--------------------|
    | input  | before each encoder, on scaled floats      | nothing            |
    | conv   | after each convolution, before activation  | nothing            |
    | dense  | after each layer of the mlp encoder        | nothing            |
    | stage  | after each resolution of a CNN             | nothing            |
    | pool   | from feature maps to a vector              | flatten            |
    | latent | from all encoders' features to the latent  | dense + activation |
    | memory | between the latent and the heads           | nothing            |
    | head   | each linear layer of the heads             | that layer         |
    """

    name: str
    shape: tuple[int, ...]
    """Of one sample entering the slot; feature maps are (channels, height, width)."""
    tower: Literal["policy", "critic"]
    index: int
    """How many slots of this name come earlier in the same encoder."""
    kind: str | None
    """The kind of observation field that is being encoded, or None after the encoders."""
    key: str = ""
    """That field's key."""

    @property
    def path(self) -> str:
        """A name that no other slot of the agent has."""
        return f"{self.tower}/{self.key}/{self.name}/{self.index}"


Fill = Callable[[Slot, nn.Module], nn.Module]


class Builder:
    """Assembles a chain, keeping track of shapes and offering each slot to the methods."""

    def __init__(
        self,
        shape: tuple[int, ...],
        tower: Literal["policy", "critic"],
        fill: Fill,
        kind: str | None = None,
        key: str = "",
    ) -> None:
        self.shape, self.tower, self.fill, self.kind, self.key = shape, tower, fill, kind, key
        self.activations = 0
        self.untouched = True
        """Whether every slot holds its default."""
        self._modules: list[nn.Module] = []
        self._slots: Counter[str] = Counter()

    def add(self, *modules: nn.Module) -> None:
        for module in modules:
            call = Call(carry=initial_carry(carry_sizes(module.modules()), 2))
            with torch.no_grad():
                self.shape = tuple(run(module, torch.zeros(2, *self.shape), call).shape[1:])
            self.activations += math.prod(self.shape) if next(module.parameters(), None) is not None else 0
            self._modules.append(module)

    def slot(self, name: str, *default: nn.Module) -> None:
        slot = Slot(name, self.shape, self.tower, self._slots[name], self.kind, self.key)
        self._slots[name] += 1
        usual = Chain(*default)
        module = self.fill(slot, usual)
        self.untouched &= module is usual
        self.add(module)

    def conv(self, channels: int, kernel: int, stride: int = 1, padding: int = 0, xavier: bool = False) -> None:
        layer = nn.Conv2d(self.shape[0], channels, kernel, stride, padding)
        if xavier:
            nn.init.xavier_uniform_(layer.weight)
        else:
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
        nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        self.add(layer)
        self.slot("conv")

    def residual(self, build: Callable[[], None]) -> None:
        """Put a skip connection around whatever `build` adds."""
        start = len(self._modules)
        build()
        self._modules[start:] = [Residual(*self._modules[start:])]

    def take(self) -> Chain:
        """Everything added since the last call."""
        chain, self._modules = Chain(*self._modules), []
        return chain
