"""All of `scipy.ndimage`, with its names, arguments and results: `from sketch import ndimage`.

Given arrays, a function runs at once. Given tensors it records, and fuses with what is around it.
A name that has no kernel here is SciPy's own function.

The parameters that the functions share mean what they do in `scipy.ndimage`:

size: the lengths of a box-shaped window, as one int or one for each axis.
footprint: a bool array that marks the elements of the window, in place of `size`.
structure: in grey morphology, an offset for each element of the window. In binary morphology, the
    window itself, by default the centre and its nearest neighbours.
output: the type of the result, or an array to fill. The default type is the input's, or bool in
    binary morphology.
mode: how the input continues past its edges: "reflect", "constant", "nearest", "mirror" or "wrap".
cval: the value past the edges in mode "constant". Binary morphology has `border_value` instead.
origin: shifts the window from the centre, towards lower indices if it is positive.
axes: the axes to filter. The default is all.
iterations: how often each binary step repeats. Less than 1 means until nothing changes.
mask: a bool array. Only the elements where it is true may change.
brute_force: has no effect.
labels, index: a measurement takes the elements whose label is `index`, or gives a result for each
    label in a list. With no `index` it takes those with a positive label, and with no `labels` all.
order: in a zoom or a warp, that of the spline, from 0 for the nearest element to 5.
prefilter: whether the input is first turned into the spline's coefficients, or else is those.

Zooms and warps also tell "grid-constant" from "constant", and "grid-wrap" from "wrap".

>>> import numpy as np
>>> from sketch import ndimage
>>> ndimage.median_filter(np.uint8([1, 9, 2, 3, 8]), 3)
array([1, 2, 3, 3, 8], dtype=uint8)
"""

import importlib as _importlib
import typing as _typing

from sketch.imaging import borrowed as _borrowed
from sketch.imaging import names as _names
from sketch.imaging.functions import *  # noqa: F403

_OLD_MODULES = "filters", "fourier", "interpolation", "measurements", "morphology"

if not _typing.TYPE_CHECKING:
    # mypy would take this list for an empty one, so it goes by the imports instead.
    __all__ = _names.ALL


def __getattr__(name: str) -> _typing.Any:
    if name in _OLD_MODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    # SciPy is imported only now, since that takes longer than importing this package does.
    found = globals()[name] = _borrowed.function_named(name)
    return found


def __dir__() -> list[str]:
    return [*_names.ALL, *_OLD_MODULES]
