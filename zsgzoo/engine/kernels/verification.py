"""No kernel is trusted on a device until it has agreed there with its torch form."""

import logging
from importlib.util import find_spec

import torch
from torch import Tensor

from zsgzoo.engine.kernels.frames import READ_FRAMES
from zsgzoo.engine.kernels.kernel import TRITON, Kernel
from zsgzoo.engine.kernels.scans import DIAGONAL_SCAN, LINEAR_SCAN

logger = logging.getLogger("zsgzoo")

KERNELS = (LINEAR_SCAN, DIAGONAL_SCAN, READ_FRAMES)
TOLERANCES = {torch.uint8: 0.0, torch.float32: 1e-5, torch.float64: 1e-12}


def verify(device: str) -> dict[str, str]:
    """Check each kernel on `device`, once in a process, and use from now on those that pass.

    Gives "triton" or "torch: " and the reason, by kernel. Call it before tracing, and outside a CUDA graph's capture.
    """
    place, failures = torch.empty(0, device=device).device, []
    for kernel in KERNELS:
        if place in kernel.verdicts:
            continue
        if find_spec("triton") is None:
            kernel.verdicts[place] = "torch: Triton is not installed"
        elif fault := _fault(kernel, place):
            kernel.verdicts[place] = f"torch: {fault}"
            failures.append(f"{kernel.name} ({fault})")
        else:
            kernel.verdicts[place] = TRITON
    if failures:
        logger.warning("On %s, torch stands in for Triton kernels that failed a check: %s.", place, "; ".join(failures))
    return {kernel.name: kernel.verdicts[place] for kernel in KERNELS}


def _fault(kernel: Kernel, device: torch.device) -> str | None:
    for args in kernel.examples(torch.Generator().manual_seed(0)):
        expected = kernel.torch_form(*args)
        try:
            found = kernel.operator(*(x.to(device) if isinstance(x, Tensor) else x for x in args)).cpu()
        except Exception as error:
            summary = " ".join(str(error).split())[:200]
            return f"it raised {type(error).__name__}: {summary}"
        if not torch.allclose(found, expected, TOLERANCES[expected.dtype], TOLERANCES[expected.dtype]):
            return "it disagrees with its torch form"
    return None
