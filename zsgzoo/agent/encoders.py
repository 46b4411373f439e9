"""Encoders: from one field of an observation to a vector of features."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from torch import nn

from zsgzoo.agent.layers import Builder, Flatten, dense
from zsgzoo.agent.options import Net
from zsgzoo.envs.spaces import Field
from zsgzoo.errors import UsageError
from zsgzoo.registry import Plugin

Activation = Callable[[], nn.Module]


class Encoder(Plugin, ABC):
    """A recipe for an encoder. Subclass it with a `name`, and choose it with `net.encoder`."""

    kind = "encoder"
    namespace = "encoders"
    convolutional: ClassVar[bool] = True
    latent: ClassVar[int] = 256
    """The usual width of the latent layer that follows."""
    smallest_side: ClassVar[int] = 1

    @abstractmethod
    def build(self, layers: Builder, net: Net, activation: Activation) -> None:
        """Add layers and slots that end in a vector."""


def channels(count: int, net: Net) -> int:
    return max(1, round(count * net.width))


def same_padding(*sides: int, kernel: int, stride: int) -> nn.ZeroPad2d:
    """Zeros round a map of this height and width, so that each stride gives an output. An odd one goes last."""
    down, across = (max(0, kernel - (side % stride or stride)) for side in sides)
    return nn.ZeroPad2d((across // 2, across - across // 2, down // 2, down - down // 2))


class MLP(Encoder):
    """Dense layers of the widths `net.hidden`."""

    name = "mlp"
    convolutional = False
    latent = 64

    def build(self, layers: Builder, net: Net, activation: Activation) -> None:
        if len(layers.shape) > 1:
            layers.add(Flatten())
        for width in net.hidden:
            layers.add(dense(layers.shape[0], width), activation())
            layers.slot("dense")


class SmallCNN(Encoder):
    """Three narrow convolutions, for small images and grids."""

    name = "small_cnn"
    latent = 128

    def build(self, layers: Builder, net: Net, activation: Activation) -> None:
        side = min(layers.shape[1:])
        patch = 1 if side < 14 else 2 if side < 48 else side // 16
        for count, kernel, stride in ((16, patch, patch), (16, 3, 1), (32, 3, 2)):
            layers.conv(channels(count, net), kernel, stride, padding=int(min(layers.shape[1:]) < kernel))
            layers.add(activation())
            layers.slot("stage")
        layers.slot("pool", Flatten())


class NatureCNN(Encoder):
    """The network of Mnih et al. (2015)."""

    name = "nature"
    latent = 512
    smallest_side = 36
    pads: ClassVar[bool] = False

    def build(self, layers: Builder, net: Net, activation: Activation) -> None:
        for count, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            if self.pads:
                layers.add(same_padding(*layers.shape[1:], kernel=kernel, stride=stride))
            layers.conv(channels(count, net), kernel, stride)
            layers.add(activation())
            layers.slot("stage")
        layers.slot("pool", Flatten())


class PaddedNatureCNN(NatureCNN):
    """nature with TensorFlow's "same" padding and a narrower latent, as in Agarwal et al. (2021)."""

    name = "padded_nature"
    latent = 256
    smallest_side = 1
    pads = True


class SACCNN(Encoder):
    """`net.layers` 3x3 convolutions of 32 channels, the first with stride 2, as in Yarats et al. (2019)."""

    name = "sac_cnn"
    latent = 50

    def build(self, layers: Builder, net: Net, activation: Activation) -> None:
        for index in range(net.layers):
            if min(layers.shape[1:]) < 3:
                raise UsageError(f"These images are too small for net.layers={net.layers}: use {index} or fewer.")
            layers.conv(channels(32, net), 3, stride=1 if index else 2)
            layers.add(activation())
            layers.slot("stage")
        layers.slot("pool", Flatten())


class Impala(Encoder):
    """The residual network of Espeholt et al. (2018), as the Procgen benchmark uses it."""

    name = "impala"

    def build(self, layers: Builder, net: Net, activation: Activation) -> None:
        def block() -> None:
            for _ in range(2):
                layers.add(activation())
                layers.conv(layers.shape[0], 3, padding=1, xavier=True)

        for count in (16, 32, 32):
            layers.conv(channels(count, net), 3, padding=1, xavier=True)
            layers.add(nn.MaxPool2d(3, stride=2, padding=1))
            layers.residual(block)
            layers.residual(block)
            layers.slot("stage")
        layers.add(activation())
        layers.slot("pool", Flatten())


def choose_encoder(key: str, field: Field, net: Net, only_field: bool) -> Encoder:
    spatial = field.kind in ("image", "grid")
    name = net.encoders.get(key, net.encoder if spatial or only_field else "auto")
    if name == "auto":
        name = "mlp" if not spatial else "nature" if min(field.shape[:2]) >= 48 else "small_cnn"
    encoder = Encoder.named(name)()
    if encoder.convolutional and not spatial:
        raise UsageError(f"The encoder {name} needs images, but '{key}' is a {field.kind}: use mlp.")
    if spatial and min(field.shape[:2]) < encoder.smallest_side:
        raise UsageError(
            f"The encoder {name} needs images of at least {encoder.smallest_side} pixels a side, "
            f"but '{key}' is {field.shape[0]}x{field.shape[1]}: use net.encoder=small_cnn."
        )
    return encoder
