"""Changes to a graph that leave its maths alone, and let Inductor write faster loops for a CPU."""

import copy
import math
from functools import reduce
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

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


def rewritten(module: fx.GraphModule) -> fx.GraphModule:
    """A copy that calls the functions below, which Inductor traces only if its cache lacks the result."""
    graph = copy.deepcopy(module.graph)
    broadcast = [node for node in graph.nodes if _is_broadcast(node)]
    for node in graph.nodes:
        if node.target in (aten.mm.default, aten.bmm.default):
            node.target = product
        elif node.target is aten.addmm.default and not node.kwargs:
            node.target = biased_product
        elif node.target is aten.tanh.default and node.meta["val"].dtype == torch.float32:
            node.target = stored_tanh
    for node in broadcast:
        with graph.inserting_after(node):
            kept = graph.call_function(stored)
        node.replace_all_uses_with(kept)
        kept.args = (node,)
    return fx.GraphModule(module, graph)


def cache_keys() -> dict[str, str]:
    """Lets Inductor cache graphs that call those functions, for as long as this file stays as it is."""
    version = sha256(Path(__file__).read_bytes()).hexdigest()
    return {f"{__name__}.{call.__name__}": version for call in (product, biased_product, stored_tanh, stored)}


def stored_tanh(x: Tensor) -> Tensor:
    return stored(rational_tanh(x))


def biased_product(bias: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The sum fuses with the activation, where addmm would copy the bias."""
    return product(first, second) + bias


def rational_tanh(x: Tensor) -> Tensor:
    """Within 4e-7 of tanh, relatively, and several times as fast as the C library's."""
    x = x.clamp(-_TANH_SATURATES, _TANH_SATURATES)
    square = x * x
    above, below = (reduce(lambda total, term: total * square + term, terms) for terms in _TANH_POLYNOMIALS)
    return x * above / below


def product(first: Tensor, second: Tensor) -> Tensor:
    (rows, inner), columns = first.shape[-2:], second.shape[-1]
    if inner <= THIN < columns:  # as a first layer's is
        first, second = stored(first), stored(second)
        terms = [first[..., k, None] * second[..., k, None, :] for k in range(inner)]
        return sum(terms[1:], terms[0])
    if columns <= THIN < rows and first.stride(-2) == 1:  # as that layer's gradient is
        return product(second.mT, first.mT).mT.contiguous()
    if rows <= THIN < columns and first.stride(-2) == 1 and second.stride(-1) == 1:
        first = stored(first.mT)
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


def stored(x: Tensor) -> Tensor:
    """`x`, which Inductor must write out in order before anything reads it."""
    from torch._inductor.inductor_prims import force_stride_order

    return force_stride_order(x, torch.empty(x.shape, device="meta").stride())
