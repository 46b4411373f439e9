"""zsgzoo's convolutional networks, up to their latent layer, in plain PyTorch for the peers."""

from torch import Tensor, nn


class Block(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(*(layer for _ in range(2) for layer in (nn.ReLU(), nn.Conv2d(width, width, 3, padding=1))))

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def impala() -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, width in ((3, 16), (16, 32), (32, 32)):
        layers.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.MaxPool2d(3, 2, 1), Block(width), Block(width)])
    return layers.extend([nn.ReLU(), nn.Flatten(), nn.Linear(2048, 256), nn.ReLU()])


def small_cnn() -> nn.Sequential:
    layers = nn.Sequential()
    for convolution in (nn.Conv2d(3, 16, 2, 2), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 32, 3, 2)):
        layers.extend([convolution, nn.ReLU()])
    return layers.extend([nn.Flatten(), nn.Linear(288, 128), nn.ReLU()])


def sac_cnn() -> nn.Sequential:
    layers = [layer for first in (1, 0, 0, 0) for layer in (nn.Conv2d(9 if first else 32, 32, 3, 1 + first), nn.ReLU())]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 35 * 35, 50), nn.LayerNorm(50), nn.Tanh())
