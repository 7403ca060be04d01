"""Exports pretrained models from PyTorch, by both of its exporters, and compares the results.

`python -m tests.onnx.exported` needs torch, torchvision, transformers, timm and onnxscript. Give it
an environment of its own, since transformers holds tokenizers below the bench extra's version.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers

import sketch as sk

MODELS = {
    "facebook/dinov2-small": (transformers.AutoModel, ["last_hidden_state"], (224, 224)),
    "facebook/detr-resnet-50": (
        transformers.AutoModelForObjectDetection, ["logits", "pred_boxes"], (480, 640)),
}  # fmt: skip
MOST_ERROR = 1e-4


class Plain(torch.nn.Module):
    def __init__(self, network, outputs):
        super().__init__()
        self.network, self.outputs = network, outputs

    def forward(self, image):
        results = self.network(pixel_values=image)
        return tuple(results[name] for name in self.outputs)


def largest_error(network, image, dynamo):
    """As a share of the result's largest value."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "model.onnx")
        torch.onnx.export(network, (image,), path, input_names=["x"], dynamo=dynamo, verbose=False)
        results = sk.onnx.load(path)({"x": image.numpy()}).values()
    pairs = zip(map(torch.from_numpy, results), network(image), strict=True)
    return max(float((ours - theirs).abs().max() / theirs.abs().max()) for ours, theirs in pairs)


@torch.no_grad()
def main():
    errors = []
    for name, (kind, outputs, sides) in MODELS.items():
        network = Plain(kind.from_pretrained(name), outputs).eval()
        image = torch.randn(1, 3, *sides, generator=torch.Generator().manual_seed(0))
        for dynamo in (False, True):
            errors.append(largest_error(network, image, dynamo))
            print(f"{name}, dynamo={dynamo}: off by {errors[-1]:.1e}")
    return not all(error < MOST_ERROR for error in errors)


if __name__ == "__main__":
    sys.exit(main())
