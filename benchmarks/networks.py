"""The models in PyTorch. `python -m benchmarks.networks NAME` exports one."""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from benchmarks.models import MODELS, Model
from examples.resnet import conv_bn, export, pretrained_resnet

# MobileNetV2's stages: expansion, channels, blocks and the first block's stride.
_MOBILE_STAGES = [
    (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2),
    (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1),
]  # fmt: skip


class _Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def _mobilenet() -> nn.Module:
    layers, channels = [*conv_bn(3, 32, 3, 2), nn.ReLU6()], 32
    for expansion, outputs, count, first_stride in _MOBILE_STAGES:
        for index in range(count):
            wide, stride = channels * expansion, 1 if index else first_stride
            block = [*conv_bn(channels, wide, 1), nn.ReLU6()] if expansion > 1 else []
            block += [*conv_bn(wide, wide, 3, stride, wide), nn.ReLU6(), *conv_bn(wide, outputs, 1)]
            layers.append(_Residual(*block) if index else nn.Sequential(*block))
            channels = outputs
    head = [nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    return nn.Sequential(*layers, *conv_bn(channels, 1280, 1), *head)


def _two_convs(inputs: int, outputs: int) -> list[nn.Module]:
    return [*conv_bn(inputs, outputs, 3), nn.ReLU(), *conv_bn(outputs, outputs, 3), nn.ReLU()]


class _Level(nn.Module):
    """One level of a U-Net, with all those below it."""

    def __init__(self, inputs: int, width: int, below: int) -> None:
        super().__init__()
        self.down = nn.Sequential(*_two_convs(inputs, width))
        inner = [_Level(width, 2 * width, below - 1)] if below > 1 else _two_convs(width, 2 * width)
        upsample = nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.lower = nn.Sequential(nn.MaxPool2d(2), *inner, upsample)
        self.up = nn.Sequential(*_two_convs(2 * width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = self.down(x)
        return self.up(torch.cat([skip, self.lower(skip)], 1))


def _randomised(build: Callable[[], nn.Module]) -> nn.Module:
    """With batch norms fitted to noise; otherwise the signal dies out and any result passes."""
    torch.manual_seed(0)
    network = build()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.bias, 0, 1)
    with torch.no_grad():
        network(torch.randn(2, 3, 128, 128))
    return network.eval()


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "resnet18": lambda: pretrained_resnet(18),
    "resnet50": lambda: pretrained_resnet(50),
    "mobilenet-v2": lambda: _randomised(_mobilenet),
    "unet": lambda: _randomised(lambda: nn.Sequential(_Level(3, 32, 4), nn.Conv2d(32, 2, 1))),
}


def _save(model: Model) -> None:
    network, image = NETWORKS[model.label](), torch.from_numpy(model.arrays()[0])
    model.path.parent.mkdir(parents=True, exist_ok=True)
    export(network, image, model.path)
    with torch.no_grad():
        np.save(model.path.with_suffix(".npy"), network.double()(image.double()).numpy())


if __name__ == "__main__":
    _save(next(model for model in MODELS if model.label == sys.argv[1]))
