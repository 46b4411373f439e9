"""A traced step in its fastest form: stacked, compiled and replayed, each only if it gives the plain result."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from zsgzoo.engine import compiler
from zsgzoo.engine.agreement import Flat, agree, effects
from zsgzoo.engine.graph import Graph
from zsgzoo.engine.lanes import UnstackableError, lanes_of, over_lanes, with_lanes
from zsgzoo.engine.plan import Plan
from zsgzoo.engine.replay import Replay
from zsgzoo.metrics import log_packed

# Capturing takes time and memory for each kernel, and beyond this a scan's calls no longer count.
MOST_REPLAYED_CALLS = 1024
# A CPU takes a few lanes at a time through a whole step, so that their weights and activations stay in its cache.
BYTES_PER_TILE = 12_000_000


class Program:
    """Runs `graph` on its flat arguments. With `rows`, it scans the first of them, that many rows to a call."""

    def __init__(self, graph: Graph, plan: Plan, leaves: Sequence[Tensor], compiles: bool, rows: int | None) -> None:
        self.graph, self.plan, self.rows, self.is_stacked = graph, plan, rows, bool(plan.stack)
        self.how, self.setback = ["traced"], ""
        """What it has been turned into, and why that is less than was planned."""
        places = [(id(holder), name) for holder, name in graph.reads]
        assigned = enumerate((id(holder), name) for holder, name in graph.assigns)
        self._carried = [(places.index(place), result) for result, place in assigned if place in places]
        self._tiles = len(plan.stack) // _lanes_per_tile(graph, plan) if plan.stack and compiles else 1
        whole = self._inputs(leaves)
        one_call = [x.chunk(self._tiles)[0] for x in whole] if self._tiles > 1 else [*whole]
        if rows:
            one_call[len(places)] = self._parts(one_call[len(places)])[0]

        self.kernel: Flat = self._stacked(one_call) if self.is_stacked else graph.module
        if compiles:
            with self._trying("compiled"):
                self.kernel = self._checked(compiler.compiled(self.kernel, one_call), self.kernel, one_call)
                self.how = ["compiled"]
        self.run: Flat = self._scan if rows else self.kernel
        if self._tiles > 1:
            self.run = partial(self._by_tile, self.run)
        if plan.replays and (not rows or len(leaves[0]) <= rows * MOST_REPLAYED_CALLS):
            with self._trying("replayed"):
                # One call is compared, as many gradient steps would magnify a GPU's unordered sums.
                replay = self._checked(Replay(self.run, one_call, graph.written), self.run, one_call)
                self.run = Replay(self.run, whole, graph.written) if rows else replay
                self.how.append("replayed as a CUDA graph")
        self.how += ["stacked"] * self.is_stacked

    def __call__(self, leaves: Sequence[Tensor]) -> Sequence[Tensor]:
        """The flat results. Buffers are assigned and metrics logged, as the step itself would."""
        with torch.set_grad_enabled(False):
            *results, logged = self.run(*self._inputs(leaves))
        log_packed(self.graph.metric_names, logged)
        if self.is_stacked:
            results = [with_lanes(result) for result in results]
        for (holder, name), value in zip(self.graph.assigns, results, strict=False):
            holder[name] = value
        return results[len(self.graph.assigns) :]

    def _inputs(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        inputs = [holder[name] for holder, name in self.graph.reads] + [leaves[index] for index in self.graph.takes]
        if self.is_stacked:
            return [lanes_of(x) for x in inputs]
        return [x if type(x) is nn.Parameter else x.contiguous() for x in inputs]

    def _parts(self, rows: Tensor) -> Sequence[Tensor]:
        axis = int(self.is_stacked)
        return rows.unflatten(axis, (-1, self.rows)).movedim(axis, 0).contiguous().unbind()

    def _scan(self, *given: Tensor) -> list[Tensor]:
        inputs, rows, kept, calls = [*given], len(self.graph.reads), len(self.graph.assigns), []
        for part in self._parts(given[rows]):
            inputs[rows] = part
            results = self.kernel(*inputs)
            for position, result in self._carried:
                inputs[position] = results[result]
            calls.append(results[kept:])
        *outputs, logged = zip(*calls, strict=True)
        joined = [torch.cat(parts, int(self.is_stacked)) for parts in outputs]
        return [*results[:kept], *joined, torch.stack(logged).mean(0)]

    def _by_tile(self, run: Flat, *inputs: Tensor) -> list[Tensor]:
        tiles = [run(*tile) for tile in zip(*[x.chunk(self._tiles) for x in inputs], strict=True)]
        return [torch.cat(parts) for parts in zip(*tiles, strict=True)]

    def _stacked(self, inputs: Sequence[Tensor]) -> torch.fx.GraphModule:
        graph = self.graph
        if graph.uses_torchs_generator:
            raise UnstackableError("it draws from torch's generator, which seeds would share: draw from self.rng")
        module = over_lanes(graph.module, inputs)
        last = [x[-1] for x in effects(module, inputs, graph.written)]
        if not agree(last, effects(graph.module, [x[-1] for x in inputs], graph.written), self.plan.is_narrow):
            raise UnstackableError("its stacked form gives another result")
        return module

    @contextmanager
    def _trying(self, form: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self.setback = f"its {form} form failed: {str(error).strip().splitlines()[0][:200]}"

    def _checked(self, fast: Flat, plain: Flat, inputs: Sequence[Tensor]) -> Flat:
        if self.graph.uses_torchs_generator:  # each form draws other numbers, so there is nothing to compare
            return fast
        found, expected = (effects(form, inputs, self.graph.written) for form in (fast, plain))
        if not agree(found, expected, self.plan.is_narrow):
            raise RuntimeError("it gives another result")
        return fast


def _lanes_per_tile(graph: Graph, plan: Plan) -> int:
    lanes = len(plan.stack)
    if plan.device != "cpu":
        return lanes
    ideal = BYTES_PER_TILE / max(1, graph.bytes_computed)
    return min((n for n in range(1, lanes + 1) if lanes % n == 0), key=lambda n: max(n / ideal, ideal / n))
