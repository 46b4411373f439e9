"""Catching code that a traced graph would get silently wrong."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import is_
from pathlib import Path
from traceback import extract_stack
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode

from zsgzoo.engine.rehearsal import MODULE_INTERNALS

HOST_READS = {"numpy", "tolist", "item", "__array__", "__bool__", "__int__", "__float__", "__index__"}
_SCALARS = (bool, int, float, str, type(None), np.generic)
_MUTABLE = (list, dict, np.ndarray)


class UntraceableError(Exception):
    """The step must run as ordinary Python. The message completes the sentence "..., because"."""


class RejectHostReads(TorchFunctionMode):
    """A value read into Python or NumPy would be frozen into the graph."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in HOST_READS and is_tracing():
            raise UntraceableError(caller(f"reads a tensor into Python ({name})"))
        return func(*args, **(kwargs or {}))


def caller(deed: str) -> str:
    """Says which line did the deed that a function mode has just caught."""
    frames = reversed(extract_stack()[:-2])
    place = next(frame for frame in frames if not {"torch", "tensordict"} & set(Path(frame.filename).parts))
    return f"{place.name}() {deed} at {place.filename}:{place.lineno}"


def is_tracing() -> bool:
    return get_proxy_mode() is not None


def _fingerprint(value: Any) -> Any:
    """Something that compares equal for as long as a graph that used `value` is right."""
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict):
        return [(key, _fingerprint(item)) for key, item in value.items()]
    if isinstance(value, list):
        return [_fingerprint(item) for item in value]
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        return id(value), value._version
    return value if isinstance(value, tuple) and all(isinstance(x, _SCALARS) for x in value) else id(value)


class Guards:
    """The plain Python attributes of modules that a trace read, and so took for constants."""

    def __init__(self) -> None:
        self.seen: dict[tuple[int, str], tuple[nn.Module, str, Any, Any]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        def spy(module: nn.Module, name: str) -> Any:
            value = object.__getattribute__(module, name)
            is_data = not name.startswith("__") and name not in MODULE_INTERNALS and not callable(value)
            if is_data and not isinstance(getattr(type(module), name, None), property):
                self.seen.setdefault((id(module), name), (module, name, value, _fingerprint(value)))
            return value

        patched: Callable[..., Any] = spy
        nn.Module.__getattribute__ = patched  # type: ignore[method-assign]
        try:
            yield
        finally:
            del nn.Module.__getattribute__
            plain = [entry for entry in self.seen.values() if not isinstance(entry[2], _MUTABLE)]
            self._plain: list[list[Any]] = [[entry[column] for entry in plain] for column in range(3)]
            self._mutable = [entry for entry in self.seen.values() if isinstance(entry[2], _MUTABLE)]

    def broken(self) -> str | None:
        """The first attribute that has changed since."""
        modules, names, values = self._plain
        are_untouched = all(map(is_, map(getattr, modules, names), values))  # quick, as every call asks
        for module, name, _, fingerprint in self._mutable if are_untouched else self.seen.values():
            if _fingerprint(getattr(module, name)) != fingerprint:
                return f"{type(module).__name__}.{name}"
        return None
