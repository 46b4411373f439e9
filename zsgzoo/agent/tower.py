"""One path from observations to the vector that heads read."""

from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from zsgzoo.agent.encoders import Activation, Encoder
from zsgzoo.agent.inputs import Input
from zsgzoo.agent.layers import Builder, Call, Fill, dense
from zsgzoo.agent.options import Net
from zsgzoo.agent.sparse import after_encoders, encode_sparsely

ACTIVATIONS: dict[str, Activation] = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}
Parts = Mapping[str, tuple[Input, Encoder]]


class Level(NamedTuple):
    """A representation: its key in what `agent.embed` gives, its size, and the layers that compute it."""

    key: str
    size: int
    layers: nn.Module


class Tower(nn.Module):
    """Encoders, then the latent layer, then memory. One that `reads` another's features has no encoders."""

    def __init__(
        self,
        name: Literal["policy", "critic"],
        parts: Parts,
        net: Net,
        fill: Fill,
        reads: "Tower | None" = None,
        has_latent: bool = True,
    ) -> None:
        super().__init__()
        convolutional = any(encoder.convolutional for _, encoder in parts.values())
        usual = "relu" if convolutional else "tanh"
        activation = ACTIVATIONS[usual if net.activation == "auto" else net.activation]
        self.keys, self.sources = tuple(parts), tuple(source for source, _ in parts.values())
        self.is_per_sample, self.is_sparse = True, net.sparse
        self.encoders = nn.ModuleList()
        self.features_size: int = reads.features_size if reads else 0
        self.activations = 0
        for key, (source, encoder) in () if reads else parts.items():
            layers = Builder(source.shape, name, fill, source.field.kind, key)
            layers.slot("input")
            encoder.build(layers, net, activation)
            self.encoders.append(layers.take())
            self.is_per_sample &= layers.untouched
            self.features_size += layers.shape[0]
            self.activations += layers.activations
        layers = Builder((self.features_size,), name, fill)
        if has_latent:
            width = net.latent or max(encoder.latent for _, encoder in parts.values())
            linear, norm = dense(self.features_size, width), nn.LayerNorm(width)
            endings: dict[str, list[nn.Module]] = {"norm": [norm], "norm_tanh": [norm, nn.Tanh()]}
            first = after_encoders(linear, (reads or self).encoders) if net.sparse else linear
            layers.slot("latent", first, *endings.get(net.projection, [activation()]))
        self.latent, self.latent_size = layers.take(), layers.shape[0]
        layers.slot("memory")
        self.memory, self.hidden_size = layers.take(), layers.shape[0]
        self.activations += layers.activations

    @property
    def encoded(self) -> Level:
        """The encoders' features, or the latent where they have nothing to learn."""
        if next(self.encoders.parameters(), None) is None:
            return Level("latent", self.latent_size, self.latent)
        return Level("features", self.features_size, self.encoders)

    def encode(self, fields: Mapping[str, Tensor], call: Call, micro_batch: int | None) -> Tensor:
        """Features. A large batch passes in parts, which a backward pass recomputes rather than stores."""
        inputs = [fields[key] for key in self.keys]
        if not (micro_batch and self.is_per_sample and len(inputs[0]) >= 2 * micro_batch):
            return self._encode(call, *inputs)
        encode = partial(self._encode, call)
        if torch.is_grad_enabled():
            encode = partial(checkpoint, encode, use_reentrant=False, preserve_rng_state=False)
        return torch.cat([encode(*part) for part in zip(*(x.split(micro_batch) for x in inputs), strict=True)])

    def _encode(self, call: Call, *inputs: Tensor) -> Tensor:
        paths = zip(self.encoders, self.sources, inputs, strict=True)
        features = [
            encode_sparsely(encoder, source, x, call) if self.is_sparse else encoder(source(x), call)
            for encoder, source, x in paths
        ]
        return features[0] if len(features) == 1 else torch.cat(features, -1)

    def forward(self, features: Tensor, call: Call) -> dict[str, Tensor]:
        latent = self.latent(features, call)
        return {"features": features, "latent": latent, "hidden": self.memory(latent, call)}
