"""`net.sparse`: the same network, computed without repeating work on images that are mostly alike or blank.

A convolution gives equal results wherever it sees equal patches. So a batch of feature maps is kept as a table of
its distinct feature vectors. The results are those of the plain layers, within rounding.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag, linear, pad

from zsgzoo.agent.inputs import Input
from zsgzoo.agent.layers import Call, Chain, Flatten, Layer, run
from zsgzoo.agent.patches import Sums, Taps, Window, layout_of
from zsgzoo.state import is_rehearsal


def shapes_may_vary(x: Tensor) -> bool:
    """A graph needs fixed shapes, and a GPU is faster without waiting to learn them."""
    return x.is_cpu and not is_rehearsal() and not torch.compiler.is_compiling()


class _SumRows(torch.autograd.Function):
    """`table[rows].sum(1)`. Its gradient is another such sum, several times faster than embedding_bag's own."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, sums: Sums) -> Tensor:
        ctx.sums = sums
        return embedding_bag(sums.rows, table.detach(), mode="sum")

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        users, starts = ctx.sums.transposed
        return embedding_bag(users, gradient.contiguous(), starts, mode="sum"), None


class _Stage(NamedTuple):
    window: Window
    conv: nn.Conv2d
    activation: nn.Module


def _take_stage(layers: list[nn.Module]) -> _Stage | None:
    """Remove a plain square convolution from the start of `layers`, with its padding and activation."""
    pads = bool(layers) and isinstance(layers[0], nn.ZeroPad2d)
    conv, activation, *_ = [*layers[pads:], None, None]
    if not (isinstance(conv, nn.Conv2d) and isinstance(activation, nn.ReLU | nn.Tanh | nn.ELU)):
        return None
    if (conv.groups, conv.dilation, conv.padding_mode) != (1, (1, 1), "zeros") or isinstance(conv.padding, str):
        return None
    if conv.bias is None or any(down != across for down, across in (conv.kernel_size, conv.stride, conv.padding)):
        return None
    padding = tuple(side + conv.padding[0] for side in (layers[0].padding if pads else (0,) * 4))
    del layers[: pads + 2]
    return _Stage(Window(conv.kernel_size[0], conv.stride[0], padding), conv, activation)


def _convolve(table: Tensor, conv: nn.Conv2d, taps: Taps) -> Tensor:
    table, kernel = pad(table, (0, 0, 0, 1)), conv.weight.permute(2, 3, 0, 1).flatten(0, 1)
    if taps.meeting is None:
        products = linear(table, kernel.flatten(0, 1))
    else:
        products = _SumRows.apply(table, taps.meeting).view(len(kernel), -1, conv.in_channels) @ kernel.mT
    return _SumRows.apply(products.view(-1, conv.out_channels), taps.products).add_(conv.bias)


def encode_sparsely(encoder: nn.Module, source: Input, x: Tensor, call: Call) -> Tensor:
    """`encoder(source(x), call)`. From the first layer that is no convolution or activation, it runs plainly."""
    layers = list(encoder.children())
    reach = layers[0].reach(call) if layers and isinstance(layers[0], Layer) else None
    front = layers.pop(0) if reach else None
    stages = list(iter(lambda: _take_stage(layers), None))
    if not (stages and source.field.kind == "image" and x.dtype == torch.uint8 and shapes_may_vary(x)):
        return encoder(source(x), call)
    ((size, stride, padding), conv, activation), *later = stages
    before, after = reach or (0, 0)
    margins = tuple(side + more for side, more in zip(padding, (before, after) * 2, strict=True))
    layout = layout_of(x, (Window(before + size + after, stride, margins), *(stage.window for stage in later)))

    patches = source(layout.pixels) * layout.inside
    if front is not None:
        outputs = dict(call.outputs)
        patches = run(front, patches, replace(call, outputs=outputs)) * layout.inside
        call.outputs.update({key: outputs[key][:1].expand(len(x)) for key in outputs.keys() - call.outputs.keys()})
    patches = patches.permute(0, 2, 3, 1)[:, before : before + size, before : before + size].flatten(1)
    table = activation(linear(patches, conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias))
    for (_, conv, activation), taps in zip(later, layout.taps, strict=True):
        table = activation(_convolve(table, conv, taps))

    maps = _SumRows.apply(table, layout.maps).view(*layout.shape, -1)
    features = Chain(*layers)(maps.index_select(0, layout.copies).permute(0, 3, 1, 2), call)
    if [type(layer) for layer in layers] == [Flatten]:
        vars(features)["distinct"] = maps.flatten(1), layout.copies
    return features


class _LiveProduct(torch.autograd.Function):
    """x·W, for an `x` from a ReLU, which passes no gradient where it is zero."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.live, ctx.shapes = x.sum(0).nonzero()[:, 0], (x.shape, weight.shape)
        x, weight = x.gather(1, ctx.live.expand(len(x), -1)), weight.index_select(0, ctx.live)
        ctx.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (x, weight), (of_x, of_weight) = ctx.saved_tensors, (gradient.new_zeros(shape) for shape in ctx.shapes)
        of_x.scatter_(1, ctx.live.expand(len(x), -1), gradient @ weight.T)
        return of_x, of_weight.index_copy_(0, ctx.live, x.T @ gradient)


class LiveLinear(nn.Linear):
    """Leaves out the inputs that are zero for a whole batch, as most are after a ReLU.

    Features that come straight from `encode_sparsely` say which of them are copies, and those are left out too.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not shapes_may_vary(x):
            return super().forward(x)
        rows, copies = vars(x).get("distinct", (x, slice(None)))
        return (_LiveProduct.apply(rows, self.weight.T) + self.bias)[copies]


def after_encoders(layer: nn.Linear, encoders: Iterable[nn.Module]) -> nn.Linear:
    """`layer`, as a `LiveLinear` if every encoder ends in a ReLU."""
    ends = ([type(part) for part in encoder.children() if not isinstance(part, Flatten)][-1:] for encoder in encoders)
    if all(end == [nn.ReLU] for end in ends):
        layer.__class__ = LiveLinear
        layer.weight.data = layer.weight.data.T.contiguous().T  # so that an input's weights lie together
    return layer
