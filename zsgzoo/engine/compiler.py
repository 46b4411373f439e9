"""From a traced graph to machine code, by Inductor."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import torch
from torch import Tensor

from zsgzoo.engine.agreement import Flat
from zsgzoo.engine.rewrites import cache_keys, rewritten

_OPTIONS: dict[str, Any] = {"size_asserts": False}
# On a GPU, CUDA graphs remove the cost of the calls, and a C++ wrapper would need the CUDA toolkit.
_CPU_OPTIONS = {"cpp_wrapper": True, "unsafe_marked_cacheable_functions": cache_keys()}
_compiled: dict[str, Flat] = {}


def compiled(module: Any, inputs: Sequence[Tensor]) -> Flat:
    """`module` is a traced graph. Seeds and weights are inputs, so the runs of one process share the result."""
    layouts = [(x.shape, x.stride(), x.dtype, x.device) for x in inputs]
    digest = sha256(f"{module.code}{layouts}{torch.get_num_threads()}".encode())
    for node in module.graph.find_nodes(op="get_attr"):
        constant = getattr(module, node.target)
        digest.update(f"{constant.shape}{constant.dtype}".encode() + constant.detach().cpu().numpy().tobytes())
    key = digest.hexdigest()
    if key not in _compiled:
        from torch._inductor import standalone_compile

        options, examples = _OPTIONS, [x.detach().clone() for x in inputs]
        with torch.no_grad():
            if not any(x.is_cuda for x in inputs):
                module, options = rewritten(module), options | _CPU_OPTIONS
            _compiled[key] = standalone_compile(
                module, [*examples], dynamic_shapes="from_example_inputs", options={"config_patches": options}
            )
    return _compiled[key]
