"""Whole networks at batch 1, exported once to ONNX with PyTorch's result beside them."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.row import Array, aligned_empty
from benchmarks.settings import CACHE, REPOSITORY


@dataclass(frozen=True)
class Model:
    label: str
    side: int
    group = "models"
    result_dtype = "float32"

    @property
    def description(self) -> str:
        return f"1x3x{self.side}x{self.side}"

    @property
    def path(self) -> Path:
        return CACHE / "models" / f"{self.label}.onnx"

    def arrays(self) -> list[Array]:
        image = aligned_empty((1, 3, self.side, self.side), np.float32)
        return [np.random.default_rng(0).standard_normal(dtype=np.float32, out=image)]

    def network(self) -> Any:
        from benchmarks.networks import NETWORKS

        return NETWORKS[self.label]()

    def expected(self) -> Array:
        """PyTorch's result in float64. The first use exports the model, in another process."""
        saved = self.path.with_suffix(".npy")
        if not saved.exists():
            command = [sys.executable, "-m", "benchmarks.networks", self.label]
            subprocess.run(command, check=True, cwd=REPOSITORY)
        result: Array = np.load(saved)
        return result

    def empty_results(self) -> list[Array]:
        return [aligned_empty(self.expected().shape, np.float32)]


MODELS = [
    Model("resnet18", 224),
    Model("resnet50", 224),
    Model("mobilenet-v2", 224),
    Model("unet", 128),
]
