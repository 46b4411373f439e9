"""Changes to a graph that leave its maths alone, and let Inductor write faster loops for a CPU."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

aten = torch.ops.aten

# A matrix product with a side this short is faster as a loop that fuses with its neighbours than as a library call.
THIN = 8
# A value that is broadcast this many times is computed once, where Inductor would repeat it for every element.
WIDE_BROADCAST = 16
# The minimax fit of tanh(x) / x by a ratio of quartics in x², up to where float32 cannot tell tanh from 1.
_TANH_SATURATES = 7.9
_TANH_POLYNOMIALS: tuple[tuple[Any, ...], ...] = (
    (1.54896355e-08, 2.20669428e-05, 0.00358164327, 0.134528587, 1.0),
    (8.62371929e-07, 0.000342798425, 0.0262023386, 0.467861884, 1.0),
)


def rewritten(module: fx.GraphModule, inputs: Sequence[Tensor]) -> fx.GraphModule:
    result = make_fx(_Rewriter(module).run, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)
    result.graph.set_codegen(fx.graph.CodeGen())
    result.recompile()
    return result


class _Rewriter(fx.Interpreter):
    def run_node(self, node: fx.Node) -> Any:
        if node.target in (aten.mm.default, aten.bmm.default):
            return _product(*self.fetch_args_kwargs_from_env(node)[0])
        if node.target is aten.addmm.default and not node.kwargs:
            bias, first, second = self.fetch_args_kwargs_from_env(node)[0]
            return _product(first, second) + bias  # which fuses with the activation, where addmm copies
        if node.target is aten.tanh.default and node.meta["val"].dtype == torch.float32:
            return _stored(rational_tanh(*self.fetch_args_kwargs_from_env(node)[0]))
        result = super().run_node(node)
        return _stored(result) if _is_broadcast(node) else result


def rational_tanh(x: Tensor) -> Tensor:
    """Within 4e-7 of tanh, relatively, and several times as fast as the C library's."""
    x = x.clamp(-_TANH_SATURATES, _TANH_SATURATES)
    square = x * x
    above, below = (reduce(lambda total, term: total * square + term, terms) for terms in _TANH_POLYNOMIALS)
    return x * above / below


def _product(first: Tensor, second: Tensor) -> Tensor:
    (rows, inner), columns = first.shape[-2:], second.shape[-1]
    if inner <= THIN < columns:  # as a first layer's is
        first, second = _stored(first), _stored(second)
        terms = [first[..., k, None] * second[..., k, None, :] for k in range(inner)]
        return sum(terms[1:], terms[0])
    if columns <= THIN < rows and first.stride(-2) == 1:  # as that layer's gradient is
        return _product(second.mT, first.mT).mT.contiguous()
    if rows <= THIN < columns and first.stride(-2) == 1 and second.stride(-1) == 1:
        first = _stored(first.mT)
        return torch.stack([(first[..., row, None] * second).sum(-2) for row in range(rows)], -2)
    return first @ second


def _is_broadcast(node: fx.Node) -> bool:
    def size(node: fx.Node) -> int:
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        return math.prod(node.meta["val"].shape) if is_pointwise and isinstance(node.meta["val"], Tensor) else 0

    if not size(node) or node.target._schema.is_mutable:  # type: ignore[union-attr]
        return False
    users = [*node.users, *(later for user in node.users if _is_view(user) for later in user.users)]
    return any(size(user) >= WIDE_BROADCAST * size(node) for user in users)


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False)


def _stored(x: Tensor) -> Tensor:
    """`x`, which Inductor must write out in order before anything reads it."""
    from torch._inductor.inductor_prims import force_stride_order

    return force_stride_order(x, torch.empty(x.shape, device="meta").stride())
