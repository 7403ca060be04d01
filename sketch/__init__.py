"""A fusion compiler for NumPy, imported as `import sketch as sk`.

Put `@sk.jit` on a function of arrays, or record ops in a `WorkloadSketch` and compile it.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from sketch import ndimage as ndimage
from sketch import ops, pickling  # noqa: F401  (so that pickling imports nothing during a fork)
from sketch.errors import CompileError as CompileError
from sketch.errors import DeviceError as DeviceError
from sketch.errors import SketchError as SketchError
from sketch.errors import SketchWarning as SketchWarning
from sketch.errors import ValidationError as ValidationError
from sketch.imaging.windows import filters as _window_filters
from sketch.locks import no_fork
from sketch.ops import *  # noqa: F403
from sketch.recording import Status as Status
from sketch.recording import WorkloadSketch as WorkloadSketch
from sketch.recording import is_supported_op as is_supported_op
from sketch.tensor import Tensor as Tensor
from sketch.tensor_info import TensorInfo as TensorInfo
from sketch.version import __version__ as __version__

if TYPE_CHECKING:
    from sketch.onnx import from_onnx as from_onnx
    from sketch.tracing import jit as jit
    from sketch.workload import Workload as Workload
else:
    # mypy would take this list for one without the ops, so it goes by the imports instead.
    __all__ = [
        "CompileError", "DeviceError", "SketchError", "SketchWarning", "Status", "Tensor",
        "TensorInfo", "ValidationError", "Workload", "WorkloadSketch", "from_onnx",
        "is_supported_op", "jit", *ops.__all__,
    ]  # fmt: skip

# Imported on first use, which keeps `import sketch` quick and the extras optional.
_LAZY_NAMES = {"Workload": "workload", "from_onnx": "onnx", "jit": "tracing"}
_LAZY_MODULES = ("dask", "onnx")


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"sketch.{name}")
    if name in _LAZY_NAMES:
        with no_fork:
            return getattr(importlib.import_module(f"sketch.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'sketch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals()["__all__"], "__version__"]


def _load_recorder() -> ModuleType:
    with no_fork:
        from sketch.tracing import callbacks
    return callbacks


_window_filters.load_recorder = _load_recorder

_MOVED = {"Origin": "ir.graph", "Schedule": "cpu.schedule.tuning"}
_MOVED |= dict.fromkeys(("Flow", "Kernel"), "inspection.explain")
_MOVED |= dict.fromkeys(("KernelProfile", "Profile"), "inspection.profile")


def _moved_class(name: str) -> Any:
    # Tools probe every module for all sorts of names, which must not import the compiler.
    if name not in _MOVED:
        raise AttributeError(f"{name!r} is not here: this module only serves stored pickles")
    with no_fork:
        return getattr(importlib.import_module(f"sketch.{_MOVED[name]}"), name)


# The first release's pickles look for those classes in these modules.
for _name in ("codegen", "codegen.schedule", "graph", "views", "views.explain", "views.profile"):
    sys.modules[f"sketch.{_name}"] = _module = ModuleType(f"sketch.{_name}")
    vars(_module)["__getattr__"] = _moved_class
