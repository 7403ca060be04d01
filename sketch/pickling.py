"""The names by which stored pickles are loaded. `description` has the format."""

from sketch.recording import restore_sketch, restore_workload
from sketch.tensor import Tensor as restore_tensor

__all__ = ["restore_sketch", "restore_tensor", "restore_workload"]
