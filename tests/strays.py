"""Finding, without a GPU, what in a run's steps would leave one.

A short run on the CPU shows which steps there are and what they are given. The learner then moves to the meta
device, as it would to a GPU, and each step runs again under a dispatch mode that holds it to a GPU's rules.
"""

import sys
from contextvars import ContextVar
from pathlib import Path
from traceback import extract_stack
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from zsgzoo.engine.step import Step
from zsgzoo.metrics import Metrics

aten = torch.ops.aten
COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
TAKE_SCALARS = {aten.fill_, aten.masked_fill, aten.masked_fill_, aten.where, *INDEXING}
WAITS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
AS_TRACED = ContextVar("rehearsing", default=True)
_results = {}


class Stray(Exception):
    def __init__(self, what):
        ours = [f for f in extract_stack() if f.filename != __file__ and "site-packages" not in Path(f.filename).parts]
        super().__init__(f"{what}, at {ours[-1].filename}:{ours[-1].lineno}")


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors(value)


def _waits(op, args, kwargs):
    """Whether the host would have to wait for the device's answer."""
    if op.overloadpacket in INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if op is aten.repeat_interleave.Tensor:
        return kwargs.get("output_size") is None
    return op is aten._linalg_check_errors.default or not WAITS.isdisjoint(op.tags)


def _layout(value):
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype, value.device
    return tuple(map(_layout, value)) if isinstance(value, (list, tuple)) else (type(value), value)


def _remembered(op, args, kwargs):
    """Meta kernels are slow Python, and what they make depends only on their arguments' layouts."""
    if op._schema.is_mutable or op.is_view:
        return op(*args, **kwargs)
    key = op, _layout(args), _layout(list(kwargs.items()))
    known = _results.get(key)
    if known is not None:
        return torch.empty_strided(*known[:2], dtype=known[2], device="meta")
    result = op(*args, **kwargs)
    if isinstance(result, Tensor) and result.is_meta:
        _results[key] = _layout(result)
    return result


class OnDevice(TorchDispatchMode):
    """The meta device stands for the GPU. A constant may be copied to it, as the engine does that only once."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = list(_tensors([args, list(kwargs.values())]))
        on_host = [x for x in given if not x.is_meta]
        on_device = len(on_host) < len(given)
        if on_device and _waits(op, args, kwargs):
            raise Stray(f"{op} waits for the device")
        if (
            on_device
            and op.overloadpacket in COPIES
            and torch.device(kwargs.get("device", args[0].device)).type == "cpu"
        ):
            raise Stray("a tensor is copied to the host")
        if on_device and on_host and op.overloadpacket not in COPIES:
            takes_scalars = torch.Tag.pointwise in op.tags or op.overloadpacket in TAKE_SCALARS
            if not takes_scalars or any(x.ndim for x in on_host):
                raise Stray(f"{op} mixes host and device tensors")
        result = _remembered(op, args, kwargs)
        if not op.is_view and any(x.ndim and x.numel() and not x.is_meta for x in _tensors([result])):
            raise Stray(f"{op} computes on the host")
        return result


def _record_steps(run):
    """Train, and give the learner with each step's function and latest arguments, or None if it never ran."""
    calls, make = {}, Step.__init__

    def recording(step, name, function, *rest, **options):
        def recorded(*args):
            calls[name] = function, args
            return function(*args)

        calls.setdefault(name, None)
        make(step, name, recorded, *rest, **options)

    with patch.object(Step, "__init__", recording), run.started() as learner, Metrics().active():
        while not learner.is_done:
            learner.iterate()
        learner.finish()
    return learner, calls


def strays(run):
    """Train `run`, eagerly, and use it up. For each of its steps, gives the first stray from the device or None."""
    # Every branch of a switch runs, as in a graph.
    with patch.object(sys.modules["zsgzoo.engine.switch"], "is_tracing", lambda: True):
        learner, calls = _record_steps(run)
        _move(learner)
        run.plan.device = "meta"
        learner.restart_episodes()  # as a start on the device would, which lets an environment make its tables there
        return {name: _first_stray(learner, *call) if call else "it never ran" for name, call in calls.items()}


def _move(learner):
    # Optimisers hold the parameters themselves, which a move to a GPU keeps but one to the meta device replaces.
    with patch.object(torch.__future__, "_swap_module_params_on_conversion", True):
        learner.to("meta")


def _first_stray(learner, function, args):
    args = pytree.tree_map(lambda x: x.to("meta"), args)
    try:
        with Metrics().active() as metrics, patch("zsgzoo.state.rehearsing", AS_TRACED), OnDevice():
            output = function(*args)
    except Stray as stray:
        return str(stray)
    kept = dict(learner.named_buffers()) | {"its result": pytree.tree_leaves(output)}
    kept |= {"+".join(names): values for names, values in metrics.entries.items()}
    left = [name for name, values in kept.items() if not all(x.is_meta for x in _tensors([values]))]
    if not left:
        return None
    _move(learner)  # so that the next step is not blamed too
    return f"'{left[0]}' is left on the host"
