"""A step: a function of fixed-shape tensors that the engine runs eagerly or as a program, as the plan says."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from zsgzoo.engine.graph import Graph
from zsgzoo.engine.lanes import BetweenSteps, UnstackableError
from zsgzoo.engine.plan import Plan
from zsgzoo.engine.program import Program
from zsgzoo.engine.purity import UntraceableError
from zsgzoo.startup import uncollected

# A switch that flips once or twice in a run is worth recompiling for; a value that keeps changing is not.
MOST_COMPILATIONS = 3


class Step:
    """Runs `function`, whose state is the parameters and buffers under `root`.

    Arguments and results are tensors, or tuples, dicts and TensorDicts of them. `unroll` calls of a
    `scan` may be compiled as one. A step that `is_light` does too little to repay compiling.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        root: nn.Module,
        plan: Plan,
        unroll: int = 1,
        is_light: bool = False,
    ) -> None:
        self.name, self.function, self.root, self.plan, self.unroll = name, function, root, plan, unroll
        self.compiles = plan.compile and plan.backend == "inductor" and not is_light
        self.traces = plan.compile
        self._programs: dict[Any, Program] = {}
        self._compilations = 0

    def __call__(self, *args: Any) -> Any:
        return self._run(self.function, args)

    def scan(self, rows: Tensor, *shared: Any) -> dict[str, Any]:
        """Call `function(row, *shared)` for each row in turn. Its results, dicts, are stacked on a new first axis."""
        return self._run(self._loop, (rows, *shared), scans=True)

    def _loop(self, rows: Tensor, *shared: Any) -> dict[str, Any]:
        return stack_records([self.function(row, *shared) for row in rows])

    def _run(self, function: Callable[..., Any], args: tuple[Any, ...], scans: bool = False) -> Any:
        if between := BetweenSteps.in_force:
            with between.lifted():
                return self._run(function, args, scans)
        if self.traces or self.plan.stack:
            leaves = pytree.tree_leaves(args)
            key = (scans, *[(leaf.shape, leaf.dtype) for leaf in leaves])
            if program := self._program(key, function, args, leaves, scans):
                return pytree.tree_unflatten(program(leaves), program.graph.output_layout)
        self.plan.steps.setdefault(self.name, "eager")
        return function(*args)

    def _program(
        self, key: Any, function: Callable[..., Any], args: tuple[Any, ...], leaves: list[Tensor], scans: bool
    ) -> Program | None:
        program, unroll = self._programs.get(key), None
        changed = program.graph.outdated() if program else "the shape of its input"
        if not changed:
            return program
        if scans:
            unroll = max(count for count in range(1, self.unroll + 1) if len(args[0]) % count == 0)
            args = (args[0][:unroll], *args[1:])
        try:
            if self._compilations == MOST_COMPILATIONS:
                raise UntraceableError(f"{changed} keeps changing: keep what varies in a tensor of fixed shape")
            with uncollected():
                program = Program(Graph(function, self.root, args), self.plan, leaves, self.compiles, unroll)
        except (UntraceableError, UnstackableError) as error:
            if self.plan.stack:
                raise UnstackableError(f"in the step '{self.name}', {error}") from error
            self.traces = False
            self.plan.note(self.name, "eagerly", str(error))
            return None
        self._programs[key], self._compilations = program, self._compilations + 1
        self.plan.note(self.name, ", ".join(program.how), program.setback)
        return program


def stack_records(records: Sequence[Any], dim: int = 0) -> Any:
    """Stack tensors, TensorDicts or nested dicts of them."""
    if isinstance(records[0], dict):
        return {key: stack_records([record[key] for record in records], dim) for key in records[0]}
    return torch.stack(list(records), dim)
