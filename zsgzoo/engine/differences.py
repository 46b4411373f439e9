"""What seeds hold, besides their parameters and buffers, that is not the same for all of them.

A graph takes such a value for a constant, and would give one seed's to the others. So a stack hides these
values, and a step that reaches for one is not stacked.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np
from torch import Tensor, nn

from zsgzoo.engine.lanes import UnstackableError
from zsgzoo.engine.rehearsal import MODULE_INTERNALS


class Differences:
    """Compares everything that can be reached from `root` with its counterparts in `others`."""

    def __init__(self, root: nn.Module, others: Sequence[nn.Module]) -> None:
        self.attributes: list[tuple[dict[str, Any], str, _Hidden]] = []
        self.outside_modules: list[Sequence[nn.Module]] = []
        """Modules that are not in the tree, such as a table of levels, with their counterparts."""
        self._in_tree = {id(part) for part in (*root.modules(), *root.parameters())}
        self._visited: set[int] = set()
        self._differ([root, *others])

    @contextmanager
    def hidden(self) -> Iterator[None]:
        values = [holder[name] for holder, name, _ in self.attributes]
        for holder, name, hidden in self.attributes:
            holder[name] = hidden
        try:
            yield
        finally:
            for (holder, name, _), value in zip(self.attributes, values, strict=True):
                holder[name] = value

    def _differ(self, values: Sequence[Any]) -> bool:
        """Whether the values differ as a whole. Objects do not: their attributes that differ are noted."""
        first = values[0]
        if all(value is first for value in values):
            return False
        if any(type(value) is not type(first) for value in values):
            return True
        if isinstance(first, Tensor):
            return id(first) not in self._in_tree and not all(first.equal(value) for value in values)
        if isinstance(first, np.ndarray):
            return not all(np.array_equal(first, value) for value in values)
        if _parts(first) is not None:
            parts = [_parts(value) or () for value in values]
            return len(set(map(len, parts))) > 1 or any([self._differ(column) for column in zip(*parts, strict=True)])  # noqa: C419
        if isinstance(first, type | ModuleType) or not hasattr(first, "__dict__"):
            return any(value != first for value in values)
        if id(first) not in self._visited:
            self._visited.add(id(first))
            self._compare_attributes(values)
        return False

    def _compare_attributes(self, owners: Sequence[Any]) -> None:
        first, names = owners[0], set(vars(owners[0]))
        if isinstance(first, nn.Module):
            names -= MODULE_INTERNALS - {"_modules"}
            if id(first) not in self._in_tree:
                self._in_tree |= {id(part) for part in (*first.modules(), *first.parameters())}
                self.outside_modules.append(owners)
        for name in sorted(names):
            if self._differ([vars(owner).get(name) for owner in owners]):
                if name == "_modules":
                    raise UnstackableError(f"the layers of {type(first).__name__} differ between seeds")
                self.attributes.append((vars(first), name, _Hidden(f"{type(first).__name__}.{name}")))


def _parts(value: Any) -> Sequence[Any] | None:
    """What a container or a function is made of."""
    match value:
        case dict():
            return [*value.items()]
        case list() | tuple():
            return value
        case MethodType():
            return value.__func__, value.__self__
        case FunctionType():
            return value.__code__, value.__defaults__, *(cell.cell_contents for cell in value.__closure__ or ())
        case partial():
            return value.func, value.args, value.keywords
    return None


class _Hidden:
    """Refuses every use."""

    def __init__(self, label: str) -> None:
        self.label = label

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnstackableError(f"{self.label} differs between seeds: keep it in a tensor attribute of a method")

    __getattr__ = __bool__ = __eq__ = __hash__ = __format__ = __str__ = refuse

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        next(x for x in (*args, *(kwargs or {}).values(), cls("A value")) if isinstance(x, cls)).refuse()


for _operator in ("call", "getitem", "iter", "len", "index", "float", "neg", "lt", "le", "gt", "ge"):
    setattr(_Hidden, f"__{_operator}__", _Hidden.refuse)
for _operator in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    setattr(_Hidden, f"__{_operator}__", _Hidden.refuse)
    setattr(_Hidden, f"__r{_operator}__", _Hidden.refuse)
