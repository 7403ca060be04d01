"""Classify a photograph with a pretrained ResNet: PyTorch exports it, and sketch runs it.

Needs the `bench` extra, and downloads the weights from Hugging Face on its first run.
"""

import json
import tempfile
import warnings
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn


def conv_bn(inputs, outputs, size, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(outputs)


class Block(nn.Module):
    def __init__(self, inputs, width, stride, bottleneck):
        super().__init__()
        self.outputs = width * 4 if bottleneck else width
        if bottleneck:
            self.conv1, self.bn1 = conv_bn(inputs, width, 1)
            self.conv2, self.bn2 = conv_bn(width, width, 3, stride)
            self.conv3, self.bn3 = conv_bn(width, self.outputs, 1)
        else:
            self.conv1, self.bn1 = conv_bn(inputs, width, 3, stride)
            self.conv2, self.bn2 = conv_bn(width, width, 3)
        shortcut = conv_bn(inputs, self.outputs, 1, stride) if inputs != self.outputs else ()
        self.downsample, self.bottleneck = nn.Sequential(*shortcut), bottleneck

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if self.bottleneck:
            y = self.bn3(self.conv3(y.relu()))
        return (y + self.downsample(x)).relu()


def pretrained_resnet(depth):
    """ResNet-18 or ResNet-50, with its layers named as in timm's weights."""
    layers = OrderedDict(zip(("conv1", "bn1"), conv_bn(3, 64, 7, 2), strict=True))
    layers.update(relu=nn.ReLU(), maxpool=nn.MaxPool2d(3, 2, 1))
    channels = 64
    for stage, count in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
        blocks = layers[f"layer{stage + 1}"] = nn.Sequential()
        for index in range(count):
            blocks.append(Block(channels, 64 << stage, 2 if stage and not index else 1, depth > 18))
            channels = blocks[-1].outputs
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, 1000))
    network = nn.Sequential(layers)
    weights = hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors")
    network.load_state_dict(load_file(weights))
    return network.eval()


def export(network, image, path):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(network, (image,), path, opset_version=17, dynamo=False)


def main():
    from skimage import data, transform

    import sketch as sk

    photograph = transform.resize(data.chelsea()[:, 75:375], (224, 224))
    normalised = (photograph - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    image = normalised.transpose(2, 0, 1)[None].astype(np.float32)

    network = pretrained_resnet(18)
    with tempfile.TemporaryDirectory() as folder:
        export(network, torch.from_numpy(image), f"{folder}/resnet18.onnx")
        run = sk.from_onnx(f"{folder}/resnet18.onnx").compile()
    logits = run(image)[0]

    expected = network(torch.from_numpy(image))[0].detach().numpy()
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    print(f"{len(run.kernels)} kernels, within {np.abs(logits - expected).max():.1e} of PyTorch")

    # timm's repository has no class names, and this one lists ImageNet's.
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    names = json.loads(config.read_text())["id2label"]
    odds = np.exp(logits - logits.max())
    for index in np.argsort(-logits)[:3]:
        print(f"{odds[index] / odds.sum():6.1%}  {names[str(index)]}")


if __name__ == "__main__":
    main()
