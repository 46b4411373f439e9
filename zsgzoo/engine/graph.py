"""Turning a step, with its backward pass and optimiser, into one graph of tensor operations.

The step is ordinary PyTorch that keeps its state in the parameters and buffers of one module tree. The
graph takes that state and the arguments as flat inputs, changes parameters in place and returns the
buffers that the step assigned. Compiling and stacking seeds are both transformations of this graph.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from zsgzoo.engine.agreement import agree
from zsgzoo.engine.aliasing import changed_in_place, owner
from zsgzoo.engine.kernels import fuse
from zsgzoo.engine.purity import Guards, RejectHostReads, UntraceableError
from zsgzoo.engine.rehearsal import buffer_places, rehearsal
from zsgzoo.metrics import Metrics

Place = tuple[dict[str, Any], str]
_RANDOM = torch.Tag.nondeterministic_seeded


class Graph:
    """`function(*args)`, traced for arguments of these shapes. Tracing leaves `root` as it was.

    `module` takes the tensors at `reads`, then the flat arguments at `takes`. It returns new values for the
    buffers at `assigns`, then the flat results, then the logged metrics.
    """

    def __init__(self, function: Callable[..., Any], root: nn.Module, args: tuple[Any, ...]) -> None:
        self.guards = Guards()
        buffers = buffer_places(root)
        places = [*parameter_places(root), *buffers]
        leaves, layout = pytree.tree_flatten(args)
        results: list[list[Tensor]] = []

        def flat(*inputs: Tensor) -> list[Tensor]:
            before = [holder[name] for holder, name in buffers]
            with Metrics().active() as metrics, self.guards.watching(), RejectHostReads():
                output = function(*pytree.tree_unflatten(inputs[len(places) :], layout))
            if len(buffer_places(root)) != len(before):
                raise UntraceableError("it makes new state as it runs: create every tensor attribute in build()")
            changes = [(p, old) for p, old in zip(buffers, before, strict=True) if p[0][p[1]] is not old]
            self.assigns, assigned = [place for place, _ in changes], [holder[name] for (holder, name), _ in changes]
            if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, (_, b) in zip(assigned, changes, strict=True)):
                raise UntraceableError("it changes the shape or type of a tensor that it keeps")
            self.metric_names, logged = metrics.packed()
            logged = logged.to(inputs[0].device) if self.metric_names else inputs[0].new_zeros(0)
            outputs, self.output_layout = pytree.tree_flatten(output)
            results.append([(x.detach() if x.requires_grad else x).contiguous() for x in (*assigned, *outputs, logged)])
            return results[-1]

        def fresh_inputs() -> list[Tensor]:
            state = (holder[name] for holder, name in places)
            return [*state, *(leaf.clone(memory_format=torch.contiguous_format) for leaf in leaves)]

        with rehearsal(root):
            try:
                self.module: fx.GraphModule = trace(flat, fresh_inputs())
            except RuntimeError as error:
                raise UntraceableError(f"tracing it failed: {str(error).splitlines()[0]}") from error
            if changed := self.guards.broken():
                raise UntraceableError(f"it changes the Python value {changed}: keep that in a tensor")
        with rehearsal(root):
            flat(*fresh_inputs())
        if not _repeats(*results):
            raise UntraceableError("its result varies for equal inputs: draw random numbers from self.rng")
        self.module.graph.eliminate_dead_code()
        _reject_dynamic_shapes(self.module)
        fuse(self.module)
        move_constants(self.module)
        kept = _drop_unused_inputs(self.module, first_argument=len(places))
        self.reads = [places[index] for index in kept if index < len(places)]
        self.takes = [index - len(places) for index in kept if index >= len(places)]
        graph = self.module.graph
        changed_memory = changed_in_place(graph)
        self.written = [i for i, node in enumerate(graph.find_nodes(op="placeholder")) if node in changed_memory]
        """The inputs that it changes in place."""
        self._shapes = [(holder, name, holder[name].shape) for holder, name in (*self.reads, *self.assigns)]

    @property
    def uses_torchs_generator(self) -> bool:
        return any(_is_tagged(node, _RANDOM) for node in self.module.graph.nodes)

    @property
    def bytes_computed(self) -> int:
        nodes = (n for n in self.module.graph.nodes if n.op == "call_function" and not getattr(n.target, "is_view", 0))
        return sum(value.nbytes for node in nodes if isinstance(value := node.meta.get("val"), Tensor))

    def outdated(self) -> str | None:
        """What has changed since tracing that the graph depends on, if anything."""
        for holder, name, shape in self._shapes:
            if name not in holder or holder[name].shape != shape:
                return f"the shape of {name}"
        return self.guards.broken()


def trace(function: Callable[..., Any], inputs: Sequence[Tensor]) -> fx.GraphModule:
    # Without a fake mode to find, make_fx makes one for every value, which is a third of its time.
    with tracing(TracingContext(FakeTensorMode())):
        return make_fx(function)(*inputs)


def parameter_places(root: nn.Module) -> list[Place]:
    """One place for each parameter, however many modules share it."""
    found = ((m._parameters, name, p) for m in root.modules() for name, p in m._parameters.items() if p is not None)
    return list({id(parameter): (holder, name) for holder, name, parameter in found}.values())


def _repeats(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    if any(x.is_cuda for x in first):  # where sums have no fixed order
        return agree(first, second, is_narrow=True)
    return all(torch.allclose(a, b, 1e-5, 1e-8, equal_nan=True) for a, b in zip(first, second, strict=True))


def _is_tagged(node: fx.Node, tag: torch.Tag) -> bool:
    return tag in getattr(node.target, "tags", ())


def _reject_dynamic_shapes(module: fx.GraphModule) -> None:
    for node in module.graph.nodes:
        dynamic = _is_tagged(node, torch.Tag.dynamic_output_shape)
        if node.target is torch.ops.aten.index.Tensor:
            dynamic = any(index is not None and index.meta["val"].dtype == torch.bool for index in node.args[1])
        if dynamic:
            raise UntraceableError(f"a shape depends on data ({node.target}): weight by a mask instead")


def move_constants(module: fx.GraphModule) -> None:
    """Copy to the device now what the graph would send from the host in every call, as a CUDA graph cannot."""

    def is_constant(node: fx.Node) -> bool:
        is_fixed = node.op == "get_attr" or (node.op == "call_function" and not _is_tagged(node, _RANDOM))
        return is_fixed and owner(node) not in changed and all(map(is_constant, node.all_input_nodes))

    def value(node: Any) -> Any:
        if node.op == "get_attr":
            return getattr(module, node.target)
        return node.target(*fx.map_arg(node.args, value), **fx.map_arg(node.kwargs, value))

    graph = module.graph
    changed = changed_in_place(graph)
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten._to_copy.default):
        source = node.all_input_nodes[0]
        if source.meta["val"].is_cpu and not node.meta["val"].is_cpu and is_constant(source):
            module.register_buffer(name := f"moved_{node.name}", value(node))
            with graph.inserting_before(node):
                node.target, node.args, node.kwargs = torch.ops.aten.clone.default, (graph.get_attr(name),), {}
    graph.eliminate_dead_code()
    module.recompile()


def _drop_unused_inputs(module: fx.GraphModule, first_argument: int) -> list[int]:
    """Returns the indices of the inputs left. The first argument stays, as a scan counts its calls by it."""
    placeholders = module.graph.find_nodes(op="placeholder")
    kept = [index for index, node in enumerate(placeholders) if node.users or index == first_argument]
    module.graph.set_codegen(fx.graph.CodeGen())
    for index, node in enumerate(placeholders):
        node.target = f"input_{index}"
        if index not in kept:
            module.graph.erase_node(node)
    module.recompile()
    return kept
