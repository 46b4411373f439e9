"""The `net.*` options."""

from typing import Literal

from pydantic import PositiveInt

from zsgzoo.options import Configurable, option


class Net(Configurable):
    """The backbone's shape."""

    name = "net"
    encoder: str = option("auto", "Encoder of images: small_cnn, nature, impala, mlp and more; auto goes by size")
    encoders: dict[str, str] = option({}, "Encoders for particular keys of a Dict observation")
    hidden: list[PositiveInt] = option([64], "Widths of the mlp encoder's layers")
    width: float = option(1.0, "Multiplies the channels of convolutional encoders", gt=0, le=64)
    layers: int = option(4, "Convolutions of sac_cnn", ge=1, le=64)
    latent: PositiveInt | None = option(None, "Width of the latent layer; by default the encoder's usual one")
    projection: Literal["auto", "plain", "norm", "norm_tanh"] = option(
        "auto", "The latent ends in the activation, a layer norm, or that and tanh; auto: the last for pixel SAC"
    )
    activation: Literal["auto", "tanh", "relu", "elu"] = option("auto", "auto: tanh for on-policy MLPs, else relu")
    init: Literal["orthogonal", "glorot"] = option("orthogonal", "glorot: as in Keras, but for off-policy heads")
    sparse: bool = option(False, "Compute repeated patches once, and skip zeros: faster on near-empty images on a CPU")
    shared: bool | None = option(None, "Policy and critic share one tower; by default only with convolutions")
    normalise: bool = option(True, "Standardise vectors and grids by running statistics")
    centre: bool = option(False, "Scale pixels to [-1, 1] rather than [0, 1]")
    log_std: float = option(0.0, "Initial log standard deviation of a Gaussian policy")

    def filled(self, **usual: object) -> "Net":
        """With these values for the options that are left open."""
        return Net(
            **self.options() | {key: value for key, value in usual.items() if getattr(self, key) in (None, "auto")}
        )
