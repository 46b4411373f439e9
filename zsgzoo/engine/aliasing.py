"""Which memory the nodes of a traced graph share, and which of it they write."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

aten = torch.ops.aten
# Their schemas do not say that they update the running statistics.
_BATCH_NORMS = (aten.native_batch_norm.default, aten.cudnn_batch_norm.default)


def written_by(node: Any) -> Iterator[fx.Node]:
    for place, argument in enumerate(node.target._schema.arguments if hasattr(node.target, "_schema") else ()):
        if argument.is_write or (node.target in _BATCH_NORMS and argument.name.startswith("running_")):
            given = node.args[place] if place < len(node.args) else node.kwargs.get(argument.name)
            yield from (value for value in pytree.tree_leaves(given) if isinstance(value, fx.Node))


def changed_in_place(graph: fx.Graph) -> set[Any]:
    """The owners of all the memory that it writes."""
    return {owner(value) for node in graph.nodes for value in written_by(node)}


def owner(node: Any) -> Any:
    """What holds the memory that this value views."""
    returns = node.target._schema.returns if hasattr(node.target, "_schema") else ()
    if node.target in (operator.getitem, aten._unsafe_view.default) or (returns and returns[0].alias_info):
        return owner(node.kwargs.get("out") or node.args[0])
    return node.target if node.op == "get_attr" else node
