"""NumPy's functions on tensors: each is an op, or a line or two of ops. One topic a module."""

import numpy as np

from sketch.numpy_api import (  # noqa: F401  (each fills the table)
    counting,
    creating,
    elementwise,
    joining,
    nans,
    ordering,
    picking,
    products,
    rearranging,
    reductions,
    scattering,
    searching,
    signals,
)
from sketch.ops.base import OPS
from sketch.protocols import TRANSLATIONS

# An op that has the name of one of NumPy's functions is that function, unless a module adds to it.
for _name, _op in OPS.items():
    if callable(vars(np).get(_name)):
        TRANSLATIONS.setdefault(getattr(np, _name), _op)


def as_op(op: object) -> object:
    """The op behind a function such as `np.minimum` or `ndimage.label`, or else `op` itself."""
    if getattr(op, "__module__", None) in ("sketch.imaging.objects", "sketch.imaging.measurements"):
        return OPS.get(f"ndimage.{getattr(op, '__name__', '')}", op)
    is_numpy = isinstance(op, np.ufunc | type(np.sum)) and op is not np.resize
    return OPS.get(getattr(op, "__name__", "").replace("absolute", "abs"), op) if is_numpy else op
