"""One computation in two forms: torch operations, and a Triton program behind a `torch.library` operator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, ClassVar

import torch
from torch import Tensor

TRITON = "triton"


class Kernel(ABC):
    """Calling it uses the operator on a device where `verify` has passed it, and the torch form elsewhere."""

    name: ClassVar[str]
    schema: ClassVar[str]
    dtypes: ClassVar[tuple[torch.dtype, ...]] = (torch.float32, torch.float64)
    """Those of its first argument that the program handles."""

    torch_form: Callable[..., Tensor]
    empty_result: Callable[..., Tensor]
    launch: Callable[..., None]
    """Fills a result, which comes before the operator's arguments."""
    batched: Callable[..., Tensor]
    """The result for a stack, given its size, each argument's stacked axis or None, and the arguments."""

    def __init__(self) -> None:
        self.verdicts: dict[torch.device, str] = {}
        definition = torch.library.custom_op(f"zsgzoo::{self.name}", self._run, mutates_args=(), schema=self.schema)
        definition.register_fake(self.empty_result)
        definition.register_vmap(lambda info, axes, *args: (self.batched(info.batch_size, axes, *args), 0))
        self.operator = getattr(torch.ops.zsgzoo, self.name).default

    def __call__(self, first: Tensor, *rest: Any) -> Tensor:
        usable = self.handles(first) and not any(isinstance(x, Tensor) and x.requires_grad for x in (first, *rest))
        return (self.operator if usable else self.torch_form)(first, *rest)

    def handles(self, first: Tensor) -> bool:
        return self.verdicts.get(first.device) == TRITON and first.dtype in self.dtypes and first.numel() > 0

    @abstractmethod
    def examples(self, generator: torch.Generator) -> Iterator[tuple[Any, ...]]:
        """Small arguments of awkward sizes, on the CPU, that reach every branch of the program."""

    def program(self, *grid: int) -> Callable[..., None]:
        return getattr(import_module("zsgzoo.engine.kernels.programs"), self.name)[grid]

    def _run(self, *args: Any) -> Tensor:
        result = self.empty_result(*args)
        with torch.cuda.device_of(result):  # Triton launches on the current device, wherever the tensors are
            self.launch(result, *(x.contiguous() if isinstance(x, Tensor) else x for x in args))
        return result


def stack_first(x: Tensor, axis: int | None, size: int) -> Tensor:
    """An argument under `vmap` with the stack as its first axis, even if the stack shares it."""
    return x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)
