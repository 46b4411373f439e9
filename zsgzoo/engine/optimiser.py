"""Optimisers with gradient clipping, on flat tensors so that they trace, stack and take few operations."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from zsgzoo.state import Stateful, is_rehearsal

# Below this many weights, a step's time goes to calls rather than to passes over memory.
FEWEST_FUSED = 2**18


def _memory_order(weight: Tensor) -> tuple[int, ...]:
    """The order of axes that flattens it without a copy. Kernels are channels-last, and a matrix may be transposed."""
    if weight.ndim == 2 and not weight.is_contiguous():
        return 1, 0
    return (0, 2, 3, 1) if weight.ndim == 4 else tuple(range(weight.ndim))


class Optimiser(Stateful, ABC):
    """Optimises one group of parameters, whose gradient is clipped as a whole."""

    def __init__(self, parameters: Sequence[nn.Parameter], max_norm: float | None) -> None:
        super().__init__()
        self.trained, self.max_norm = tuple(parameters), max_norm
        self.orders = tuple(map(_memory_order, parameters))
        self.sizes = tuple(parameter.numel() for parameter in parameters)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], lr: float | Tensor) -> Tensor:
        """Take a step and return the gradient's norm before clipping."""
        gradient = torch.cat(
            [part.permute(order).reshape(-1) for part, order in zip(gradients, self.orders, strict=True)]
        )
        norm = torch.linalg.vector_norm(gradient)
        if self.max_norm is not None:
            gradient = gradient.mul_((self.max_norm / (norm + 1e-6)).clamp(max=1))
        self._descend(gradient, lr)
        return norm

    @abstractmethod
    def _descend(self, gradient: Tensor, lr: float | Tensor) -> None:
        """The run stops on a non-finite gradient. Zero it here, as intact weights let it find the term to blame."""

    def _subtract(self, change: Tensor) -> None:
        for parameter, part in zip(self.trained, self._unflattened(change), strict=True):
            parameter.sub_(part)

    def _unflattened(self, flat: Tensor) -> list[Tensor]:
        parts = zip(flat.split(self.sizes), self.trained, self.orders, strict=True)
        return [part.view([p.shape[a] for a in order]).movedim(tuple(range(p.ndim)), order) for part, p, order in parts]


def _finite(gradient: Tensor) -> Tensor:
    return gradient.where(gradient.abs() < torch.inf, 0)  # compiled, nan_to_num is not vectorised


class Adam(Optimiser):
    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        max_norm: float | None = None,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        super().__init__(parameters, max_norm)
        self.eps, self.betas = eps, betas
        self.mean = parameters[0].new_zeros(sum(self.sizes))
        self.square = torch.zeros_like(self.mean)
        self.count = parameters[0].new_zeros(())

    def _descend(self, gradient: Tensor, lr: float | Tensor) -> None:
        self.count = self.count + 1
        if (gradient.is_cuda or len(gradient) >= FEWEST_FUSED) and not is_rehearsal() and self._is_dense():
            self._step_fused(gradient.nan_to_num_(0, 0, 0), lr)
            return
        gradient, (beta1, beta2) = _finite(gradient), self.betas
        self.mean = self.mean.lerp(gradient, 1 - beta1)
        self.square = self.square.lerp(gradient.square(), 1 - beta2)
        spread = (self.square / (1 - beta2**self.count)).sqrt_().add_(self.eps)
        self._subtract((self.mean / spread).mul_(lr / (1 - beta1**self.count)))

    def _step_fused(self, gradient: Tensor, lr: float | Tensor) -> None:
        """torch's kernel, which is to an eager step what the compiler is to a traced one."""
        tensors = [[*self.trained], *map(self._unflattened, (gradient, self.mean, self.square))]
        (beta1, beta2), counts = self.betas, [self.count] * len(self.trained)
        settings = {"weight_decay": 0, "eps": self.eps, "amsgrad": False, "maximize": False}
        torch._fused_adam_(*tensors, [], counts, lr=lr, beta1=beta1, beta2=beta2, **settings)  # type: ignore[call-overload]

    def _is_dense(self) -> bool:
        return all(p.permute(order).is_contiguous() for p, order in zip(self.trained, self.orders, strict=True))


class RMSProp(Optimiser):
    """The average of squared gradients is corrected for its start at 0, so steps have their size from the first."""

    def __init__(self, parameters: Sequence[nn.Parameter], max_norm: float | None, eps: float, decay: float) -> None:
        super().__init__(parameters, max_norm)
        self.eps, self.decay = eps, decay
        self.square, self.count = parameters[0].new_zeros(sum(self.sizes)), parameters[0].new_zeros(())

    def _descend(self, gradient: Tensor, lr: float | Tensor) -> None:
        gradient, self.count = _finite(gradient), self.count + 1
        self.square = self.square.lerp(gradient.square(), 1 - self.decay)
        spread = (self.square / (1 - self.decay**self.count)).sqrt_().add_(self.eps)
        self._subtract((gradient / spread).mul_(lr))
