"""Run state as module buffers, where checkpoints, device moves and the engine all find it."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDict, is_tensor_collection
from torch import Tensor, nn

rehearsing = ContextVar("rehearsing", default=False)


def is_rehearsal() -> bool:
    """Whether the engine is tracing or checking a step, which must then take none of its eager short cuts."""
    return rehearsing.get()


class Stateful(nn.Module):
    """A module on which assigning a tensor makes a buffer. Assign anew to change it, in traced code too."""

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            self._buffers[name] = value.detach() if value.requires_grad else value
        else:
            super().__setattr__(name, value)

    def refer(self, name: str, value: Any) -> None:
        """Keep a reference to a module that someone else owns and saves."""
        vars(self)[name] = value


class Dials(Stateful):
    """Some options as tensors, so that a compiled step serves every value of them, and a stack several."""

    def __init__(self, **values: float) -> None:
        super().__init__()
        for name, value in values.items():
            setattr(self, name, torch.tensor(float(value)))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...


class Store(nn.Module):
    """Holds a tensor, a flat dict of tensors or a TensorDict as buffers."""

    _NESTING = "::"

    def __init__(self, value: Any = None) -> None:
        super().__init__()
        self.set({} if value is None else value)

    def set(self, value: Any) -> None:
        self._buffers.clear()
        if is_tensor_collection(value):
            vars(self)["_form"], value = value.batch_size, value.flatten_keys(self._NESTING)
        else:
            vars(self)["_form"] = type(value)
        self._buffers.update({"value": value} if isinstance(value, Tensor) else value.items())

    def get(self) -> Any:
        form = vars(self)["_form"]
        if form is dict:
            return dict(self._buffers)
        if form is Tensor:
            return self._buffers["value"]
        return TensorDict({tuple(key.split(self._NESTING)): value for key, value in self._buffers.items()}, form)


def load_state(root: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Like `load_state_dict`, except that buffers may have been made or resized since `root` was built.

    Raises KeyError, naming the entry, if `root` has one that `state` lacks or a parameter of another shape.
    """
    for key, value in root.state_dict(keep_vars=True).items():
        if key not in state or (isinstance(value, nn.Parameter) and state[key].shape != value.shape):
            raise KeyError(key)
    device = next(root.parameters()).device
    for key, value in state.items():
        owner: Any = root
        while (path := key.partition("."))[0] in owner._modules:
            owner, key = owner._modules[path[0]], path[2]
        if key in owner._parameters:
            owner._parameters[key].data.copy_(value)
        else:
            owner._buffers[key] = value.to(device, copy=True)
