"""The hook for calls: a step of NumPy's is recorded, the user's code is followed, and any other
code gets real arrays."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.errors import is_own_frame
from sketch.imaging import calls as object_calls
from sketch.imaging.windows import filters as window_filters
from sketch.ops.base import Op
from sketch.tracing.interception import callees, changes, objects
from sketch.tracing.interception.callees import CONTAINERS, CodeOwner
from sketch.tracing.interception.foreign import call_foreign, holds_tensors, is_left_alone
from sketch.tracing.interception.loop_code import LoopHooks
from sketch.tracing.interception.operators import Operators, identifying
from sketch.tracing.interception.rewriting import Hooks, Rewriter
from sketch.tracing.interception.window_filters import call_window_filter
from sketch.tracing.looping import hooks as loop_hooks
from sketch.tracing.proof import Wrapper
from sketch.tracing.proof.libraries import is_scipys_filter, namesake_of
from sketch.tracing.tape import costs
from sketch.tracing.tape.calls import IN_PLACE, member, target_of
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.effects import WHOLE
from sketch.tracing.tape.lazy import LAZY, USUAL_OPERANDS, has_own_say
from sketch.tracing.tape.requests import run_on_arrays
from sketch.tracing.tape.symbols import Symbol

Given = tuple[Any, ...]

_BOUND_IN_C = (BuiltinFunctionType, types.MethodWrapperType)
_CHANGING_METHODS = frozenset(
    ["__delitem__", "__iadd__", "__setitem__", "add", "append", "appendleft", "clear", "discard",
     "extend", "extendleft", "insert", "pop", "popitem", "popleft", "remove", "reverse", "rotate",
     "setdefault", "sort", "update"]
)  # fmt: skip
# These methods of an array are more than a step on its elements.
_FOREIGN_METHODS = ("dump", "resize", "setflags", "tofile")
_FOREIGN_BUILTINS = (bytearray, bytes, input, memoryview, open)
# These look at the frame that calls them, and only make text of what they are given.
_REPORTING = ("inspect", "logging", "sys", "traceback", "warnings")
_QUIET = ("getEffectiveLevel", "getLogger", "isEnabledFor", "resetwarnings")
_FILTERING = ("catch_warnings", "filterwarnings", "simplefilter")
# These of this package's functions take a tensor as it is.
_ASKING = ("is_supported_op", "jit", "validate_op")
# It keeps its arguments and its results, so it must not be given tensors.
_CACHED = type(functools.cache(abs))

# By id, the callees that are always treated alike: the callee itself, so that its id is not used
# again; what replaces it; and where that depends on the arguments, the function that says.
_known: dict[int, tuple[Any, Any, Callable[[Any, Given], Any] | None]] = {}


def intercepted(callee: Any, /, *given: Any) -> Any:
    """Returns what to call in place of `callee`. `given` are its arguments, without their names.

    Wherever it can, it returns a callee that the user's frame calls directly, so that warnings,
    logging and `super()` see that frame.
    """
    if (known := _known.get(id(callee))) is not None:
        return known[1] if known[2] is None else known[2](callee, given)
    kind = type(callee)
    if kind is MethodType:
        return callee if type(callee.__self__) in LAZY else _for_method(callee, given)
    if kind is FunctionType:
        return _for_function(callee, given)
    if kind in _BOUND_IN_C and not isinstance(callee.__self__, types.ModuleType | None):
        return _for_method_in_c(callee, given)
    if issubclass(kind, Op):
        return partial(_call_op, callee)
    if issubclass(kind, Wrapper) or not callable(callee):
        return callee
    if issubclass(kind, type):
        return _for_class(callee, given)
    if issubclass(kind, partial) and kind.__call__ is partial.__call__:
        inner = intercepted(callee.func, *callee.args, *callee.keywords.values(), *given)
        return partial(inner, *callee.args, **callee.keywords)
    if type(kind.__call__) is FunctionType:
        return _for_method(MethodType(kind.__call__, callee), given)
    if callees.is_numpys_step(callee):
        return _always(callee, partial(_call_numpy, callee))
    if getattr(callee, "__objclass__", None) is ndarray:
        return member(callee.__name__)
    is_pythons = callees.package_of(callee) in sys.stdlib_module_names and kind is not _CACHED
    return _for_pythons(callee, given) if is_pythons else _for_foreign(callee, given)


def call_followed(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls what `jit` was given, which is followed even if it is part of a compiled package."""
    return intercepted(function, *arguments, *keywords.values())(*arguments, **keywords)


def _call_intercepted(callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """It cannot use `call_followed`, whose frame tells `_is_called_at_home` to follow a package."""
    return intercepted(callee, *arguments, *keywords.values())(*arguments, **keywords)


def _call_numpy(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if (tape := current_tape.get()) is None:
        return run_on_arrays(function, arguments, keywords)
    if not USUAL_OPERANDS.issuperset(map(type, arguments)) and any(map(has_own_say, arguments)):
        return function(*arguments, **keywords)
    return tape.apply(function, arguments, keywords, target_of(function, arguments, keywords))


def _call_predicate(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """NumPy's result is Python's own bool, for which no tensor can stand in a test with `is`."""
    result, tape = _call_numpy(function, *arguments, **keywords), current_tape.get()
    return result if tape is not None and tape.is_strict else bool(result)


def _empty(shape: Any, dtype: Any = float, *rest: Any, **keywords: Any) -> Any:
    """What is never written is never read, and zeros are a constant that needs no memory."""
    maker = np.empty if np.dtype(dtype).hasobject else np.zeros
    return _call_numpy(maker, shape, dtype, *rest, **keywords)


def _call_op(op: Op, /, *arguments: Any, **keywords: Any) -> Any:
    tape = current_tape.get()
    return op(*arguments, **keywords) if tape is None else tape.apply_op(op, arguments, keywords)


def _always(callee: Any, replacement: Any) -> Any:
    _known[id(callee)] = callee, replacement, None
    return replacement


def _for_function(function: Any, given: Given, is_method: bool = False) -> Any:
    origin = callees.origin_of_function(function)
    if origin is CodeOwner.USER or callees.wraps_users_code(function):
        return _followed(function)
    if origin is CodeOwner.OWN:
        return function if function.__name__ in _ASKING else _for_foreign(function, given)
    if origin is CodeOwner.PYTHON:
        return _for_pythons(function, given)
    is_step = origin is CodeOwner.NUMPY and not is_method and callees.is_numpys_step(function)
    if is_step or is_scipys_filter(function):
        return _always(function, partial(_call_numpy, function))
    if namesake_of(function) in object_calls.FUNCTIONS:
        return _always(function, partial(objects.call_scipys, function))
    if _is_called_at_home(function):
        return _followed(function)
    if holds_tensors(given) and (
        origin is CodeOwner.LIBRARY or (not is_method and callees.is_array_api_code(function))
    ):
        return _followed(function)
    return _for_foreign(function, given)


def _is_called_at_home(callee: Any) -> bool:
    """Whether code of its own package calls it. That code is followed, so its helpers are too."""
    frame: Any = sys._getframe(1)
    package = callees.package_of(callee)
    while is_own_frame(frame):
        if frame.f_code is call_followed.__code__ or frame.f_back is None:
            return package not in ("numpy", "sketch")
        frame = frame.f_back
    caller = str(frame.f_globals.get("__name__"))
    return caller == callees.module_of(callee) or caller.partition(".")[0] == package != "numpy"


def _followed(function: Any) -> Any:
    """Returns the function with hooks in its code. It has the same globals and the same cells."""
    code = _rewriter.rewritten(function.__code__)
    if code is function.__code__:
        return function
    if (tape := current_tape.get()) is not None:
        tape.rewritten.add(id(function.__code__))
        tape.costs.spent += costs.CALL + costs.INSTRUCTION * len(function.__code__.co_code) / 4
    twin = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _for_method(method: Any, given: Given) -> Any:
    function, owner = method.__func__, method.__self__
    if type(function) is FunctionType:
        replacement = _for_function(function, given, is_method=True)
    elif issubclass(type(function), Wrapper | partial):
        replacement = intercepted(function, *given)
    else:
        return _for_foreign(method, given)
    return method if replacement is function else MethodType(replacement, owner)


def _for_method_in_c(method: Any, given: Given) -> Any:
    owner, name = method.__self__, method.__name__
    kind = type(owner)
    if issubclass(kind, CONTAINERS):
        is_found = name == "setdefault" and given and type(given[0]) is str and given[0] in owner
        if name in _CHANGING_METHODS and not is_found:
            is_appending = kind is list and name in ("append", "extend")
            changes.before_change(owner, len(owner) if is_appending else WHOLE)
        return method
    if kind is ndarray and name not in _FOREIGN_METHODS:
        return partial(_call_numpy, member(name), owner)
    if kind is np.ufunc and callees.is_numpys_step(owner):
        return partial(_call_numpy, method)
    if kind is types.GeneratorType:
        changes.before_loop(owner)
        return method
    is_plain = kind in changes.UNCHANGED and kind is not bytes
    is_objects = getattr(method, "__objclass__", None) is object
    if is_plain or is_objects or any(owner is each for each in (object, dict, tuple, type)):
        return method
    return _for_foreign(method, given)


def _for_pythons(callee: Any, given: Given) -> Any:
    package = callees.package_of(callee)
    if package in callees.TRANSPARENT_MODULES and callee not in _FOREIGN_BUILTINS:
        is_lasting = type(callee) is BuiltinFunctionType or isinstance(callee, type)
        return _always(callee, callee) if is_lasting else callee
    if package not in _REPORTING:
        return _for_foreign(callee, given)
    if package in ("logging", "warnings") and (tape := current_tape.get()) is not None:
        tape.before_effect()
        name = getattr(callee, "__name__", "")
        if name in _FILTERING:
            if any(each is True or (type(each) is str and each == "error") for each in given):
                tape.listen_for_warnings()
        elif name not in _QUIET:
            tape.effects.note("it warns" if package == "warnings" else "it logs")
            tape.hide_progress()
    return callee


def _for_class(kind: Any, given: Given) -> Any:
    origin = callees.origin_of_class(kind)
    if issubclass(kind, BaseException | tuple) and origin is not CodeOwner.COMPILED:
        return kind
    if origin is CodeOwner.NUMPY and callees.is_numpys_step(kind):
        return _always(kind, partial(_call_numpy, kind))
    if origin is CodeOwner.PYTHON:
        # This is how `contextmanager` calls the generator that it was given.
        is_manager = kind.__name__ == "_GeneratorContextManager"
        return _for_mapping(kind, given) if is_manager else _for_pythons(kind, given)
    if origin is not CodeOwner.USER and (origin is CodeOwner.NUMPY or not _is_called_at_home(kind)):
        return _for_foreign(kind, given)
    is_usual = type(kind).__call__ is type.__call__ and kind.__new__ is object.__new__
    if is_usual and type(kind.__init__) is FunctionType:
        return partial(_construct, kind)
    is_foreign = any(map(callees.is_foreign_class, kind.__mro__))
    return _for_foreign(kind, given) if is_foreign else kind


def _construct(kind: Any, /, *arguments: Any, **keywords: Any) -> Any:
    changes.note_made(instance := object.__new__(kind))
    given = (*arguments, *keywords.values())
    _for_function(kind.__init__, given, is_method=True)(instance, *arguments, **keywords)
    return instance


def _for_foreign(callee: Any, given: Given) -> Any:
    # Python code may look at the frame that calls it, as `pandas.eval` does.
    is_python = type(callee) is FunctionType or isinstance(callee, type)
    if is_python and is_left_alone(callee, given):
        return callee
    if type(callee) is BuiltinFunctionType and type(callee.__self__) is types.ModuleType:
        return _always(callee, partial(call_foreign, callee))
    return partial(call_foreign, callee)


# Python's own functions that have to be told something, or to tell the tape.


def _for_type(callee: Any, given: Given) -> Any:
    is_asking = len(given) == 1 and (type(given[0]) in LAZY or type(given[0]) is Symbol)
    return operator.attrgetter("__class__") if is_asking else callee


def _for_hasattr(callee: Any, given: Given) -> Any:
    """A scalar tensor has to have an `__iter__` of None, and has the protocols of an array."""
    if len(given) != 2 or type(given[0]) not in LAZY or not str(given[1]).startswith("_"):
        return callee
    form = given[0]._elements.form
    return lambda _, name: hasattr(form.dtype.type() if form.is_scalar else np.empty(0), name)


def _for_print(callee: Any, given: Given) -> Any:
    if (tape := current_tape.get()) is not None:
        tape.before_effect()
        tape.effects.note("it prints")
        tape.hide_progress()
    return callee


def _for_iterating(callee: Any, given: Given) -> Any:
    for each in given:
        changes.before_loop(each)
    return callee


def _for_next(callee: Any, given: Given) -> Any:
    if (tape := current_tape.get()) is not None:
        tape.before_effect()
    return _for_iterating(callee, given[:1])


def _for_mapping(callee: Any, given: Given) -> Any:
    """It calls its first argument."""

    def mapped(function: Any, /, *rest: Any, **keywords: Any) -> Any:
        return callee(function and partial(_call_intercepted, function), *rest, **keywords)

    _for_iterating(callee, given[1:])
    return mapped if given and callable(given[0]) else callee


def _for_changing(callee: Any, given: Given) -> Any:
    if callee in (setattr, delattr) and len(given) > 1:
        changes.stored_attribute(*given[:2])
    elif given:
        changes.before_change(given[0])
    return callee


_resolvers: dict[Callable[[Any, Given], Any], list[Any]] = {
    _for_type: [type],
    _for_hasattr: [hasattr],
    _for_print: [print],
    _for_next: [next],
    _for_iterating: [enumerate, iter, itertools.islice, list, sorted, sum, tuple, zip],
    _for_mapping: [filter, map, functools.reduce, itertools.starmap],
    _for_changing: [setattr, delattr, operator.delitem, *IN_PLACE],
}
_known |= {id(x): (x, None, resolver) for resolver, each in _resolvers.items() for x in each}
_callee: Any
# They ask a tensor only what it knows already.
for _callee in (np.isscalar, np.iterable, np.dtype, np.isdtype, np.issubdtype, np.errstate):
    _always(_callee, _callee)
for _callee in (np.allclose, np.array_equal):
    _always(_callee, partial(_call_predicate, _callee))
for _callee in window_filters.FUNCTIONS:
    _always(_callee, partial(call_window_filter, _callee))
for _callee in object_calls.FUNCTIONS:
    _always(_callee, partial(objects.call_ours, _callee))
_always(np.empty, _empty)

_operators = Operators(intercepted)
_rewriter = Rewriter(
    Hooks(
        callee=intercepted,
        loaded=_operators.loading,
        attribute_owner=_operators.owning,
        stored=_operators.storing,
        operand=_operators.operating,
        updated=_operators.updating,
        identity=identifying,
        attribute=changes.stored_attribute,
        change=changes.before_change,
        global_name=changes.before_global,
        loop=changes.before_loop,
        made=changes.note_made,
    ),
    LoopHooks(loop_hooks.entering, loop_hooks.turning, loop_hooks.leaving, loop_hooks.replaying),
)
