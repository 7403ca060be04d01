"""A jit function as plain data. Stored pickles name `restore_jit`, which must read every version.

Version 1 is a dict of:

    "format"    1
    "name"      the function's, for messages
    "settings"  the keywords of `jit`
    "function"  ("import", module, qualified name), ("pickle", bytes) or None
    "traces"    for each signature traced so far, a pickle of (sketch, call, returned)

The function serves new signatures. Where it cannot be had, the traces' public ops still run.
"""

from __future__ import annotations

import importlib
import importlib.util
import pickle
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from sketch.errors import SketchError, ValidationError
from sketch.tensor_info import brief
from sketch.tracing.function import JitFunction, _signature
from sketch.tracing.trace import Trace
from sketch.tracing.watching import Watch

FORMAT = 1


class _Absent:
    """Stands in for a function that did not travel with its traces."""

    def __init__(self, name: str) -> None:
        self.__qualname__ = name

    def __call__(self, /, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValidationError(
            f"jit: {self.__qualname__} was unpickled without its Python code, so it runs only the "
            "signatures traced before; call it with this one before pickling, define it in a "
            "module that both sides import, or install cloudpickle on both"
        )


def _imported(module: str, name: str) -> Callable[..., Any]:
    """The plain function, though its name most often belongs to the decorated one."""
    found: Callable[..., Any] = pkgutil.resolve_name(f"{module}:{name}")
    return found._function if isinstance(found, JitFunction) else found


def _stored(function: Callable[..., Any]) -> tuple[Any, ...] | None:
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    reference = None
    with suppress(ImportError, AttributeError, ValueError):
        reference = ("import", module, name) if _imported(module, name) is function else None
    # Another process has another __main__.
    if (reference is None or module == "__main__") and not isinstance(function, _Absent):
        pickler = "cloudpickle" if importlib.util.find_spec("cloudpickle") else "pickle"
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            return "pickle", importlib.import_module(pickler).dumps(function)
    return reference


def describe(jitted: JitFunction) -> dict[str, Any]:
    name = getattr(jitted._function, "__qualname__", "the function")
    traces = []
    for entry in list(jitted._entries.values()):
        # Its fixed arguments may be lambdas, or anything else.
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            if entry.watch.is_current():
                trace = entry.trace
                traces.append(pickle.dumps((trace.sketch, trace.call, trace.returned)))
    function = _stored(jitted._function)
    if function is None and not traces:
        raise SketchError(
            f"jit: {name} cannot be pickled, because it has no trace yet and its code cannot "
            "travel; call it first, define it at the top of a module, or install cloudpickle"
        )
    settings = {"layout": jitted._layout, "cache_size": jitted._cache_size}
    settings |= {"profile": jitted._profile, **jitted._options}
    return {
        "format": FORMAT,
        "name": name,
        "settings": settings,
        "function": function,
        "traces": traces,
    }


def restore_jit(description: Mapping[str, Any]) -> JitFunction:
    if description.get("format") != FORMAT:
        raise SketchError(
            f"jit: this pickle has format version {brief(description.get('format'))}, which is "
            f"newer than {FORMAT}; upgrade workload-sketch"
        )
    settings, traces = description["settings"], description["traces"]
    try:
        match description["function"]:
            case "import", module, name:
                return JitFunction(_imported(module, name), **settings)
            case "pickle", data:
                return JitFunction(pickle.loads(data), **settings)
    except (ImportError, AttributeError) as error:
        if not traces:
            raise SketchError(
                f"jit: {description['name']} cannot be unpickled here ({error}); make its module "
                "importable, or call it before pickling, so that its ops travel with it"
            ) from None
    # The traces have their layouts already, and the stand-in has no parameters to match.
    settings = {**settings, "layout": None}
    jitted = JitFunction(_Absent(description["name"]), **settings)
    for data in traces:
        with suppress(ImportError, AttributeError):
            sketch, call, returned = pickle.loads(data)
            watch = Watch(jitted._function, ())
            jitted._remember(_signature(call[0], call[1], []), Trace(sketch, call, returned), watch)
    return jitted
