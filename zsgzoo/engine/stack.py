"""Several seeds of one learner, trained at once by a further copy of it whose tensors have lanes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from zsgzoo.engine.differences import Differences
from zsgzoo.engine.graph import Place, parameter_places
from zsgzoo.engine.lanes import BetweenSteps, UnstackableError, lanes_of, with_lanes
from zsgzoo.engine.rehearsal import buffer_places
from zsgzoo.errors import TrainingError


class Stack:
    """Makes `root` stand for all of `members`, which are built as it is. A member may fill several lanes."""

    def __init__(self, root: nn.Module, members: Sequence[nn.Module]) -> None:
        self.root, self.members, self.failures = root, members, dict[int, TrainingError]()
        self.live = set(range(len(members)))
        """The lanes whose results are wanted."""
        self._differences = Differences(root, members)
        for own, *others in [(root, *members), *self._differences.outside_modules]:
            for key, (holder, name) in _places(own).items():
                values = [_value(other, key) for other in others]
                _install(holder, name, _stacked(values))
        self._places = _places(root)
        root.add_module("_outside", nn.ModuleList(own for own, *_ in self._differences.outside_modules))
        self._between = BetweenSteps(self._fail)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Inside, the root's steps compute for every lane."""
        with self._differences.hidden(), self._between.watching():
            yield

    @torch.no_grad()
    def hand_back(self, lane: int) -> None:
        """Bring a lane's member up to date."""
        for key, (holder, name) in self._places.items():
            value, (own, _) = lanes_of(holder[name])[lane], _locate(self.members[lane], key)
            if isinstance(own[name], nn.Parameter):
                own[name].copy_(value)
            else:
                own[name] = value.clone()

    def _fail(self, lane: int, explain: Callable[[], None]) -> None:
        """Let `explain` raise for one lane, with the root in that lane's state. The others go on."""
        if lane not in self.live:
            return
        state = [(holder, name, lanes_of(holder[name])) for holder, name in _places(self.root).values()]
        for holder, name, lanes in state:
            _install(holder, name, lanes[lane : lane + 1])
        try:
            explain()
        except TrainingError as error:
            self.failures[lane] = error
            self.live.remove(lane)
        finally:
            for holder, name, lanes in state:
                _install(holder, name, lanes)


def require(holds: Tensor, explain: Callable[..., None], *args: Any) -> None:
    """Call `explain(*args)`, which raises `TrainingError`, unless a step's result `holds`. Only that seed ends."""
    if (between := BetweenSteps.in_force) is None:
        return None if holds else explain(*args)
    with between.lifted():
        for lane in (~lanes_of(holds)).nonzero()[:, 0].tolist():
            own = pytree.tree_map(lambda x, lane=lane: lanes_of(x)[lane], args)
            between.on_failure(lane, lambda own=own: explain(*own))  # type: ignore[misc]


def _places(root: nn.Module) -> dict[tuple[str, str], Place]:
    """Each parameter and buffer, by its module's path and its name."""
    paths = {id(holder): path for path, m in root.named_modules() for holder in (m._parameters, m._buffers)}
    return {(paths[id(holder)], name): (holder, name) for holder, name in parameter_places(root) + buffer_places(root)}


def _locate(root: nn.Module, key: tuple[str, str]) -> Place:
    module, name = root.get_submodule(key[0]), key[1]
    return module._parameters if name in module._parameters else module._buffers, name


def _value(root: nn.Module, key: tuple[str, str]) -> Tensor:
    holder, name = _locate(root, key)
    return holder[name]


@torch.no_grad()
def _stacked(values: Sequence[Tensor]) -> Tensor:
    first = values[0]
    if any(value.shape != first.shape for value in values):
        raise UnstackableError("the seeds keep tensors of different shapes")
    lanes = torch.stack(list(values)).contiguous()
    if isinstance(first, nn.Parameter) and not first.is_contiguous():  # as channels-last weights are not
        lanes = lanes.new_empty_strided(lanes.shape, (first.numel(), *first.stride())).copy_(lanes)
    return lanes


def _install(holder: dict[str, Any], name: str, lanes: Tensor) -> None:
    holder[name] = with_lanes(lanes, holder[name] if isinstance(holder[name], nn.Parameter) else None)
