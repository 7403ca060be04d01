"""What SciPy does in our place: the functions that have no kernel, and calls that have none."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NoReturn

from sketch.errors import MissingSciPy
from sketch.locks import no_fork

# The functions of SciPy 1.17 that have no kernel. A later SciPy's new ones are found too.
NAMES = (
    "binary_hit_or_miss", "distance_transform_bf", "distance_transform_cdt", "fourier_ellipsoid",
    "fourier_gaussian", "fourier_shift", "fourier_uniform", "generic_filter1d",
    "generic_gradient_magnitude", "generic_laplace", "geometric_transform", "histogram",
    "iterate_structure", "labeled_comprehension", "value_indices", "watershed_ift",
)  # fmt: skip


def scipys(name: str, reason: str = "it has no kernel") -> Callable[..., Any]:
    """Returns SciPy's function, or one that says to install SciPy. `reason` is why it is needed."""
    return _in_scipy(name) or functools.partial(_refuse, name, reason)


def function_named(name: str) -> Callable[..., Any]:
    """Returns the attribute of `sketch.ndimage` for a name that has no kernel."""
    # Tools probe a module for names with underscores, which must not import SciPy.
    if name in NAMES or (not name.startswith("_") and _in_scipy(name)):
        return scipys(name)
    raise AttributeError(f"module 'sketch.ndimage' has no attribute {name!r}")


def _in_scipy(name: str) -> Callable[..., Any] | None:
    try:
        with no_fork:
            module = importlib.import_module("scipy.ndimage")
    except ImportError:
        return None
    return getattr(module, name) if name in module.__all__ else None


def _refuse(name: str, reason: str, /, *arguments: Any, **keywords: Any) -> NoReturn:
    raise MissingSciPy(
        f"ndimage.{name}: {reason}, so it needs SciPy's own function; "
        "install or upgrade SciPy with pip install -U scipy"
    )
