"""Running modules with other weights than their own, such as a slowly moving copy."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor, nn

from zsgzoo.state import Stateful


class Weights:
    """The parameters of some modules, as one vector."""

    def __init__(self, *modules: nn.Module) -> None:
        owners = dict.fromkeys(owner for module in modules for owner in module.modules())
        self._places = tuple((owner, name) for owner in owners for name, _ in owner.named_parameters(recurse=False))
        self.size = sum(parameter.numel() for parameter in self._parameters())

    def _parameters(self) -> list[Tensor]:
        return [getattr(owner, name) for owner, name in self._places]

    def _split(self, vector: Tensor) -> list[Tensor]:
        shapes = [parameter.shape for parameter in self._parameters()]
        parts = vector.split([shape.numel() for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def read(self) -> Tensor:
        return torch.cat([parameter.detach().reshape(-1) for parameter in self._parameters()])

    @torch.no_grad()
    def write(self, vector: Tensor) -> None:
        for parameter, part in zip(self._parameters(), self._split(vector), strict=True):
            parameter.copy_(part)

    def replaced_by(self, vector: Tensor) -> AbstractContextManager[None]:
        """Inside, the modules compute with `vector`, which gradients reach."""
        return self._installed(self._split(vector))

    def frozen(self) -> AbstractContextManager[None]:
        """Inside, gradients pass through the modules, but do not reach their parameters."""
        return self._installed([parameter.detach() for parameter in self._parameters()])

    @contextmanager
    def _installed(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        def install(tensors: Sequence[Tensor]) -> None:
            for (owner, name), tensor in zip(self._places, tensors, strict=True):
                owner._parameters[name] = tensor  # type: ignore[assignment]

        own = self._parameters()
        try:
            install(tensors)
            yield
        finally:
            install(own)


class Target(Stateful):
    """A moving average of some modules' parameters, which they can be run with."""

    def __init__(self, *modules: nn.Module) -> None:
        super().__init__()
        self.weights, self._sizes = Weights(*modules), tuple(Weights(module).size for module in modules)
        self.average = self.weights.read()

    def follow(self, *rates: float | Tensor) -> None:
        """Move this share of the way to the current parameters: one share for all the modules, or one for each."""
        sizes = self._sizes if len(rates) > 1 else (self.weights.size,)
        parts = zip(self.average.split(sizes), self.weights.read().split(sizes), rates, strict=True)
        self.average = torch.cat([average.lerp(current, rate) for average, current, rate in parts])

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside, the modules compute with the average, and without gradient."""
        with self.weights.replaced_by(self.average), torch.no_grad():
            yield

    @contextmanager
    def holding(self, average: Tensor) -> Iterator[None]:
        """Inside, the average is this one."""
        own, self.average = self.average, average
        try:
            yield
        finally:
            self.average = own
