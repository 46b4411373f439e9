"""Triton kernels for what a compiler does badly. Each has a torch form, which is its oracle and its fallback."""

from zsgzoo.engine.kernels.fusion import fuse
from zsgzoo.engine.kernels.verification import verify

__all__ = ["fuse", "verify"]
