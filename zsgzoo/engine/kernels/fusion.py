"""Rewriting a traced graph so that frames go from the store to the network's floats in one pass.

A minibatch is gathered, shifted and scaled in three places that know nothing of each other. Only the
graph shows them together: index -> views -> shift -> views -> to float -> divide by 255.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from zsgzoo.engine.aliasing import owner, written_by
from zsgzoo.engine.kernels.frames import READ_FRAMES

aten = torch.ops.aten
# These leave the order of the elements as it is.
_VIEWS = {aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default, aten.alias.default, aten.detach.default}


@dataclass
class _Chain:
    nodes: list[fx.Node]
    """From the last to the first."""
    source: fx.Node
    shape: tuple[int, ...]
    """The source's, as the operator is to read it."""
    index: fx.Node | None
    offsets: fx.Node | None
    scale: bool


def fuse(module: fx.GraphModule) -> None:
    """Replace any two or three links of that chain by one operator, on devices where `verify` has passed it.

    Values that have other users are kept. The graph is one from `make_fx`, and may change tensors in place.
    """
    if not READ_FRAMES.verdicts:
        return
    graph = module.graph
    for node in reversed(graph.nodes):
        for with_index in (True, False):
            if (chain := _chain_ending_at(node, with_index)) and not _is_disturbed(chain):
                _replace(graph, chain)
                break
    module.recompile()


def _value(node: Any) -> Tensor:
    return node.meta["val"]


def _chain_ending_at(end: fx.Node, with_index: bool) -> _Chain | None:
    nodes: list[fx.Node] = []

    def before(*links: Any) -> Any:
        """Take these nodes and the views that feed them into the chain, and give what comes before those."""
        nodes.extend(links)
        earlier = links[-1].args[0]
        while earlier.target in _VIEWS:
            nodes.append(earlier)
            earlier = earlier.args[0]
        return earlier

    scale = _is_scaling(end)
    source: Any = before(end, end.args[0]) if scale else end
    offsets = index = None
    frame = torch.Size()
    if source.target is READ_FRAMES.operator and source.args[1] is None and not source.args[3]:
        offsets, frame = source.args[2], _value(source).shape[2:]
        source = before(source)
    if with_index and nodes and _is_gather(source) and _value(source.args[0]).shape[1:].numel() % frame.numel() == 0:
        nodes.append(source)
        source, index = source.args[0], _index_of(source)
    if scale + (offsets is not None) + (index is not None) < 2:
        return None
    stored = _value(source)
    # A source that is not contiguous would be copied whole, and what follows the chain relies on its strides.
    if not (READ_FRAMES.handles(stored) and stored.is_contiguous() and _value(end).is_contiguous()):
        return None
    frame = frame or torch.Size([1, 1, stored.shape[1:].numel()])
    sequences = stored.shape[0] if index else stored.numel() // frame.numel()
    shape = sequences, stored.numel() // sequences // frame.numel(), *frame
    return _Chain(nodes, source, shape, index, offsets, scale)


def _is_scaling(node: Any) -> bool:
    if node.target not in (aten.div.Tensor, aten.div_.Tensor) or node.args[1] != 255:
        return False
    floats = node.args[0]
    if floats.target is not aten._to_copy.default or (node.target is aten.div_.Tensor and len(floats.users) > 1):
        return False
    before, after = _value(floats.args[0]), _value(floats)
    return (before.dtype, after.dtype, before.device) == (torch.uint8, torch.float32, after.device)


def _index_of(node: Any) -> Any:
    """What picks the rows, if this node picks rows."""
    if node.target is aten.index_select.default:
        return node.args[2] if node.args[1] == 0 else None
    return node.args[1][0] if node.target is aten.index.Tensor and len(node.args[1]) == 1 else None


def _is_gather(node: Any) -> bool:
    if _index_of(node) is None:
        return False
    index = _value(_index_of(node))
    return index.dtype in (torch.int32, torch.int64) and index.device == _value(node).device


def _is_disturbed(chain: _Chain) -> bool:
    """Whether anything that the chain reads is changed in place while it runs, as fusing reads it all at the end."""
    read = {owner(value) for link in chain.nodes for value in link.all_input_nodes}
    node = chain.nodes[-1]
    while node is not chain.nodes[0]:
        if any(owner(value) in read for value in written_by(node)):
            return True
        node = node.next
    return False


def _replace(graph: fx.Graph, chain: _Chain) -> None:
    def add(target: Any, *args: Any, value: Tensor) -> fx.Node:
        node = graph.call_function(target, args)
        node.meta["val"] = value
        return node

    def reshaped(node: fx.Node, *shape: int) -> fx.Node:
        target = aten.view.default if _value(node).is_contiguous() else aten.reshape.default
        return add(target, node, list(shape), value=_value(node).new_empty(shape))

    end, result = chain.nodes[0], _value(chain.nodes[0])
    with graph.inserting_before(end):
        index = chain.index and reshaped(chain.index, _value(chain.index).numel())
        args = reshaped(chain.source, *chain.shape), index, chain.offsets, chain.scale
        count = _value(index).numel() if index else chain.shape[0]
        frames = add(READ_FRAMES.operator, *args, value=result.new_empty(count, *chain.shape[1:]))
        end.replace_all_uses_with(reshaped(frames, *result.shape))
    for node in chain.nodes:
        if not node.users:
            graph.erase_node(node)
