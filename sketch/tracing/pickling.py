"""A jit function as plain data. Stored pickles name `restore_jit`, which must read every version.

Version 3 is a dict of:

    "format"    3
    "name"      the function's, for messages
    "settings"  the keywords of `jit`, with "dynamic", "cache_bytes" and "strict" only if given
    "function"  ("import", module, qualified name), ("pickle", bytes), ("object", itself) or None
    "is_dated"  whether some traces were first stored by an earlier version
    "traces"    for each signature traced so far, a pickle of the fields of `Trace`

Version 2 has "lengths" in place of "is_dated": 1 if some traces come from version 1, and else 2.
Its traces end after `doubt`. Version 1 lacks "lengths", "object" and the setting "inplace", and its
traces end after `returned`.

The function is traced anew, and where it cannot be had, the traces' public ops still run. An
earlier version's trace is used in either case if the function would now record something else.
"""

from __future__ import annotations

import importlib
import importlib.util
import pickle
import pkgutil
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from types import FunctionType
from typing import Any, NoReturn

from sketch.errors import SketchError, ValidationError, warn
from sketch.ir.graph import Map, topological_order
from sketch.ops.application import Application
from sketch.recording import storable
from sketch.tensor_info import brief
from sketch.tracing.arguments import Call
from sketch.tracing.classes import traced_again
from sketch.tracing.entries import Entry
from sketch.tracing.function import JitFunction
from sketch.tracing.trace import Trace, with_infos

FORMAT = 3

# The ids of the functions that this thread is pickling, and whether each has led back to itself.
_under_way: ContextVar[dict[int, bool]] = ContextVar("under_way")


class _Absent:
    """Stands in for a function that did not travel with its traces."""

    def __init__(self, name: str) -> None:
        self.__qualname__ = name

    def __deepcopy__(self, memo: object) -> _Absent:
        return self

    def __call__(self, /, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValidationError(
            f"jit: {self.__qualname__} was unpickled without its Python code, so it runs only the "
            "signatures traced before; call it with this one before pickling, define it in a "
            "module that both sides import, or install cloudpickle on both"
        )


class _TracesOnly(JitFunction):
    def _proven(self, call: Call, arrays: Sequence[Any], signature: Hashable) -> Entry | None:
        """A stored trace knows the shapes and types of its arrays, and not their classes."""
        return self._current.get(self._signature(with_infos(call, arrays), []))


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
    description: dict[str, Any] = {"format": FORMAT, "name": name, "traces": []}
    description["settings"] = storable(jitted._settings)
    description["is_dated"] = bool(jitted._entries.stored)
    under_way = _under_way.get({})
    if id(jitted) in under_way:
        under_way[id(jitted)] = True
        return description | {"function": ("object", jitted._function)}
    token = _under_way.set(under_way := {**under_way, id(jitted): False})
    try:
        function = _stored(jitted._function)
        # An object that holds its own jit method must travel in the same pickle as that.
        if under_way[id(jitted)] and not isinstance(jitted._function, FunctionType):
            return description | {"function": ("object", jitted._function)}
        traces = _stored_traces(jitted)
    finally:
        _under_way.reset(token)
    if function is None and jitted.has_broken:
        raise SketchError(
            f"jit: {name} cannot be pickled, because it has a break and so needs its code, which "
            "cannot travel; define it at the top of a module, or install cloudpickle"
        )
    if function is None and not traces:
        raise SketchError(
            f"jit: {name} cannot be pickled, because it has no trace yet and its code cannot "
            "travel; call it first, define it at the top of a module, or install cloudpickle"
        )
    return description | {"function": function, "traces": traces}


def _stored_traces(jitted: JitFunction) -> list[bytes]:
    entries = dict(jitted._current)
    current = {key: x for key, x in entries.items() if x.trace.doubt or x.is_proven()}
    kept = {key: x.trace for key, x in (jitted._entries.stored | current).items()}
    # The shapes that a class has served have had no trace so far.
    for entry in current.values():
        for key, (_, lengths) in dict(entry.programs).items():
            if key not in kept:
                kept[key] = traced_again(
                    jitted._subject, jitted._compiler, entry.trace.call, lengths
                )
    traces = []
    for trace in kept.values():
        # Its fixed arguments may be lambdas, or anything else.
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            traces.append(pickle.dumps(tuple(vars(trace).values())))
    return traces


def _loaded_traces(description: Mapping[str, Any]) -> list[Trace]:
    traces = []
    for data in description["traces"]:
        with suppress(ImportError, AttributeError):
            traces.append(Trace(*pickle.loads(data)))
    return traces


def _has_fixed_length(trace: Trace) -> bool:
    """Whether a resize has both `scales` and `size`, as one of version 1 has once it is loaded."""
    ops = (step for step in trace.sketch._steps if isinstance(step, Application))
    resizes = (op.attributes for op in ops if op.name == "resize")
    return any(None not in (each.get("scales"), each.get("size")) for each in resizes)


def _saturates(trace: Trace) -> bool:
    """Whether it casts a float to an integer as `astype` did up to version 2."""
    nodes = topological_order(value.node for value in trace.sketch._outputs.values())
    casts = (node for node in nodes if node.primitive == Map("cast"))
    return any(cast.operands[0].dtype.kind == "f" and cast.dtype.kind in "iu" for cast in casts)


def restore_jit(description: Mapping[str, Any]) -> JitFunction:
    if description.get("format") not in range(1, FORMAT + 1):
        raise SketchError(
            f"jit: this pickle has format version {brief(description.get('format'))}, which is "
            f"newer than {FORMAT}; upgrade workload-sketch"
        )
    jitted = _restored(description)
    if description.get("is_dated", True):
        has_old_lengths = description.get("lengths", 1) == 1
        # A function that is stored by its name may have been edited since.
        has_its_code = (description["function"] or ["import"])[0] != "import"
        jitted._store(
            trace
            for trace in _loaded_traces(description)
            if (has_old_lengths and _has_fixed_length(trace))
            or (has_its_code and _saturates(trace))
        )
    return jitted


def _restored(description: Mapping[str, Any]) -> JitFunction:
    settings, traces = description["settings"], description["traces"]
    try:
        match description["function"]:
            case "import", module, name:
                return JitFunction(_imported(module, name), **settings)
            case "pickle", data:
                return JitFunction(pickle.loads(data), **settings)
            case "object", function:
                return JitFunction(function, **settings)
    except (ImportError, AttributeError) as error:
        if not traces:
            raise SketchError(
                f"jit: {description['name']} cannot be unpickled here ({error}); make its module "
                "importable, or call it before pickling, so that its ops travel with it"
            ) from None
    # The traces have their layouts already, and the stand-in has no parameters to match.
    settings = {**settings, "layout": None}
    jitted = _TracesOnly(_Absent(description["name"]), **settings)
    jitted._entries.may_drop = False
    for trace in _loaded_traces(description):
        signature = jitted._signature(trace.call, [])
        jitted._entries.remember(signature, Entry(trace, lambda: True, signature))
        if trace.doubt:
            warn(
                f"jit: {description['name']} was unpickled without its Python code, so it "
                f"repeats its last trace, although {trace.doubt}; define it in a module that "
                "both sides import, or install cloudpickle on both"
            )
    return jitted


def _reduce(jitted: JitFunction) -> tuple[Any, ...]:
    return restore_jit, (describe(jitted),)


# Set here, since it needs `restore_jit`, and that needs the class.
JitFunction.__reduce__ = _reduce  # type: ignore[method-assign, assignment]
