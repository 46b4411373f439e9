"""Running a step for its result alone, as tracing and checks must."""

import copy
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from zsgzoo.metrics import Metrics
from zsgzoo.state import rehearsing

MODULE_INTERNALS = frozenset(vars(nn.Module()))
# A tensor this large is a store of experience, which steps only read and a copy of which may not fit.
LARGEST_COPIED = 2**24
_CONTAINERS = (list, dict, set, deque, np.ndarray)


def buffer_places(root: nn.Module) -> list[tuple[dict[str, Any], str]]:
    modules = root.modules()
    return [(m._buffers, name) for m in modules for name, value in m._buffers.items() if value is not None]


@contextmanager
def rehearsal(root: nn.Module) -> Iterator[None]:
    """Weights, buffers, plain attributes, metrics and torch's generator are all put back afterwards."""
    originals = [(holder, dict(holder)) for module in root.modules() for holder in (vars(module), module._buffers)]
    weights = [(parameter, parameter.detach().clone()) for parameter in root.parameters()]
    for holder, name in buffer_places(root):
        if holder[name].numel() <= LARGEST_COPIED:
            holder[name] = holder[name].clone(memory_format=torch.contiguous_format)
    for attributes in map(vars, root.modules()):
        for name in attributes.keys() - MODULE_INTERNALS:
            if isinstance(attributes[name], _CONTAINERS):
                attributes[name] = copy.copy(attributes[name])
    token = rehearsing.set(True)
    try:
        with torch.random.fork_rng(devices={p.device for p, _ in weights if p.is_cuda}), Metrics().active():
            yield
    finally:
        rehearsing.reset(token)
        for holder, original in originals:
            holder.clear()
            holder.update(original)
        for parameter, weight in weights:
            parameter.data.copy_(weight)
