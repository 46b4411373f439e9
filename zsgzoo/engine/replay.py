"""Replaying a fixed sequence of GPU kernels as one CUDA graph, which costs the host a single call."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from zsgzoo.engine.agreement import Flat


class Replay:
    """`function`, for inputs like these. A CUDA graph reads and writes fixed addresses, so both sides are copied."""

    @torch.no_grad()
    def __init__(self, function: Flat, inputs: Sequence[Tensor], written: Sequence[int]) -> None:
        self.inputs, self.written = [x.detach().clone() for x in inputs], written
        self.replay, self.outputs = capture(lambda: function(*self.inputs), inputs[0].device)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        _copy(self.inputs, inputs)
        self.replay()
        _copy([inputs[index] for index in self.written], [self.inputs[index] for index in self.written])
        outputs = [torch.empty_like(output) for output in self.outputs]
        _copy(outputs, self.outputs)
        return outputs


def capture(run: Callable[[], Sequence[Tensor]], device: torch.device) -> tuple[Callable[[], None], Sequence[Tensor]]:
    """A function that does the work of `run` again, and the tensors that then hold its results."""
    with torch.cuda.device(device), torch.random.fork_rng(devices=[device]):
        # Libraries pick algorithms and allocate workspaces on a stream's first calls, which cannot be captured.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # which also restores the stream after a failed capture
            run()
            with torch.cuda.graph(graph, stream=stream):
                outputs = run()
        torch.cuda.current_stream().wait_stream(stream)
    return graph.replay, outputs


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """One kernel for each type, which is the most that torch fuses."""
    for dtype in {target.dtype for target in targets}:
        chosen = [index for index, target in enumerate(targets) if target.dtype == dtype]
        torch._foreach_copy_([targets[index] for index in chosen], [sources[index] for index in chosen])
