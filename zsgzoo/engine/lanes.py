"""Tensors that stand for one of each stacked seed, and the rule that keeps those seeds apart.

Such a tensor is a view of the first seed's, so it has the shape that the code expects, and carries them all
as its lanes. Steps compute on the lanes. The loop between steps must only pass them on.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from zsgzoo.engine.graph import trace
from zsgzoo.engine.purity import HOST_READS, caller

_METADATA = {"shape", "ndim", "dtype", "device", "__len__", "dim", "size"}


class UnstackableError(Exception):
    """The seeds must train apart. The message completes the sentence "..., because"."""


def with_lanes(lanes: Tensor, holder: Tensor | None = None) -> Tensor:
    """The tensor that stands for `lanes` [seeds, ...]. A parameter is kept, as `holder`, and given new data."""
    if holder is None:
        holder = lanes[0]
    else:
        holder.data = lanes[0]
    vars(holder)["lanes"] = lanes
    return holder


def lanes_of(tensor: Tensor) -> Tensor:
    try:
        return vars(tensor)["lanes"]
    except KeyError:
        raise UnstackableError("a tensor is made outside the learner's steps") from None


def over_lanes(module: fx.GraphModule, inputs: Sequence[Tensor]) -> fx.GraphModule:
    """`module`, for inputs that each have a leading axis of seeds."""

    def stacked(*lanes: Tensor) -> list[Tensor]:
        return [result.contiguous() for result in torch.vmap(pure)(*lanes)]

    try:
        with torch.no_grad():
            pure = trace(torch.func.functionalize(module), [x[0].clone() for x in inputs])
            # Stacked tensors have other strides, so what was a view of one seed's may take a copy.
            for node in pure.graph.nodes:
                if node.target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
                    node.target = torch.ops.aten.reshape.default
                elif node.target is torch.ops.aten.fill.Scalar:  # which vmap would loop over
                    node.target = torch.ops.aten.full_like.default
            pure.recompile()
            result = trace(stacked, [x.clone() for x in inputs])
    except RuntimeError as error:
        raise UnstackableError(f"stacking it failed: {str(error).splitlines()[0]}") from error
    result.graph.eliminate_dead_code()
    result.graph.set_codegen(fx.graph.CodeGen())
    result.recompile()
    return result


class BetweenSteps(TorchFunctionMode):
    """In force while a stack's loop runs. Computing there would apply the first seed's values to them all."""

    in_force: "BetweenSteps | None" = None

    def __init__(self, on_failure: Callable[[int, Callable[[], None]], None]) -> None:
        super().__init__()
        self.on_failure = on_failure

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in HOST_READS:
            lanes = lanes_of(args[0])
            if not (lanes == lanes[0]).all():
                raise UnstackableError(caller("reads a value that differs between seeds"))
        elif name not in _METADATA:
            raise UnstackableError(caller("computes outside the learner's steps"))
        return func(*args, **(kwargs or {}))

    @contextmanager
    def watching(self) -> Iterator[None]:
        BetweenSteps.in_force = self
        try:
            with self:
                yield
        finally:
            BetweenSteps.in_force = None

    @contextmanager
    def lifted(self) -> Iterator[None]:
        self.__exit__(None, None, None)
        BetweenSteps.in_force = None
        try:
            yield
        finally:
            BetweenSteps.in_force = self.__enter__()
