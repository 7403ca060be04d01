"""Reads ONNX models into sketches. The onnx package is not needed until one is read."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from sketch.onnx.extra import require_onnx

if TYPE_CHECKING:
    from sketch.onnx.files import Source
    from sketch.onnx.inputs import Shapes
    from sketch.recording import WorkloadSketch

__all__ = ["from_onnx"]


def from_onnx(model_or_path: Source, shapes: Shapes | None = None) -> WorkloadSketch:
    """A sketch of an ONNX model, whose inputs and outputs keep the model's names and order.

    `shapes` maps input names to shapes, and fixes the lengths that the model leaves open.
    A model with unsupported parts raises one ValidationError that lists them all.
    """
    require_onnx()
    from sketch.onnx.files import load
    from sketch.onnx.importer import import_model
    from sketch.onnx.outline import Outline

    return import_model(Outline(load(model_or_path)), shapes).finished_sketch()


def __getattr__(name: str) -> ModuleType:
    if name == "backend":
        return importlib.import_module("sketch.onnx.backend")
    raise AttributeError(f"module 'sketch.onnx' has no attribute {name!r}")
