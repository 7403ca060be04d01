"""Records the function of a window filter as a formula, and keeps that while it is proven.

A function that has an effect is stopped ahead of it, so that SciPy's calls are its only ones.
"""

import functools
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from sketch import protocols
from sketch.control.unrolling import unrolled
from sketch.errors import ValidationError
from sketch.imaging.windows.formula import Callback, NoFormula, WindowForm, WindowFormula
from sketch.imaging.windows.lifting import MOST_ELEMENTS, lifted
from sketch.ir.graph import Shape
from sketch.ops.builder import FLOAT64
from sketch.recording import graph_of
from sketch.tensor_info import TensorInfo
from sketch.tracing.function import jit
from sketch.tracing.interception.calls import call_followed
from sketch.tracing.interception.rewriting import original_of
from sketch.tracing.looping.reach import names_in
from sketch.tracing.proof import Doubt, Wrapper, guard_for
from sketch.tracing.proof.libraries import is_readable
from sketch.tracing.running import Run
from sketch.tracing.tape.calls import Call, Member
from sketch.tracing.tape.lazy import Lazy
from sketch.tracing.tape.steps import TapeStep
from sketch.tracing.tape.tape import Tape

_KEPT_CALLBACKS = 256
# A callback that reads larger arrays is recorded at each call, so that they are not kept alive.
_MOST_KEPT_BYTES = 1 << 18
# A larger array, and what lies deeper in a callback, is told from others by its identity.
_MOST_KEYED_BYTES, _DEEPEST_KEY = 1 << 15, 4
# Code that has none of these names can hardly tell how many windows it is given.
_MEASURING = frozenset(["__len__", "flags", "len", "nbytes", "shape", "size", "squeeze", "strides"])
# Such code is recorded for two batches whose lengths start at these, and has to give one formula.
_STAND_INS = 67, 79
# NumPy's functions that are translated in these modules add in an order of their own.
_OTHER_SUMS = ("einsum", "products", "signals")
_NAMED = types.BuiltinFunctionType, type(np.size)
_BY_VALUE = frozenset(
    [bool, int, float, str, type(None), *(np.dtype(x).type for x in "?bhilBHILefd")]
)


class _Recorded(NamedTuple):
    """What is known of a callback while `holds` returns True."""

    holds: Callable[[], bool]
    # The key may have the ids of its parts, so they must stay alive.
    callback: Callback
    # The size of the arrays that it reads, and whether it may ask for a shape.
    nbytes: int
    is_measuring: bool
    has_users_code: bool
    # A formula or the reason for none, by the batch that it is for, or by None if it is for any.
    formulas: dict[Shape | None, WindowFormula | str]


_recorded: dict[Hashable, _Recorded] = {}


def formula_for(callback: Callback, form: WindowForm, batches: Sequence[Shape]) -> WindowFormula:
    """Returns the formula that the callback follows on those batches, or raises NoFormula."""
    key = _key_of(tuple(callback), _DEEPEST_KEY + 1), form
    known = _recorded.get(key)
    if known is None or not known.holds():
        known = _proven(callback)
        if known.nbytes <= _MOST_KEPT_BYTES:
            _keep(_recorded, key, known)
    found = set[WindowFormula | str]()
    for batch in batches if known.is_measuring and batches else [None]:
        formula = known.formulas.get(batch) or _formula_or_reason(known, callback, form, batch)
        _keep(known.formulas, batch, formula)
        found.add(formula)
    if len(found) > 1:
        raise NoFormula("the function's result depends on the number of windows")
    if isinstance(formula, str):
        raise NoFormula(formula)
    return formula


def _keep(table: dict[Any, Any], key: Hashable, value: object) -> None:
    # Threads share the tables unlocked, since a lost entry is only recorded again.
    if key not in table and len(table) >= _KEPT_CALLBACKS:
        table.clear()
    table[key] = value


def _key_of(value: Any, depth: int) -> Hashable:
    """Returns a key that is equal for a lambda which is made anew from the same parts."""
    kind: Any = type(value)
    if kind in _BY_VALUE:
        return kind, repr(value)
    parts: Any
    if kind is np.ndarray and value.nbytes <= _MOST_KEYED_BYTES and value.dtype.kind in "biuf":
        return value.dtype, value.shape, value.strides, value.tobytes()
    if not depth:
        return id(value)
    if kind is types.FunctionType:
        try:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
        except ValueError:
            return id(value)
        parts = (*cells, value.__defaults__, value.__kwdefaults__, value.__dict__ or None)
        code = original_of(value.__code__), id(value.__globals__)
        return *code, *[_key_of(each, depth - 1) for each in parts]
    if kind is functools.partial:
        parts = value.func, value.args, value.keywords
    elif kind is types.MethodType:
        parts = value.__func__, value.__self__
    elif kind in (tuple, list, dict) and len(value) <= MOST_ELEMENTS:
        parts = [part for pair in value.items() for part in pair] if kind is dict else value
    else:
        return id(value)
    return kind, *[_key_of(each, depth - 1) for each in parts]


def _proven(callback: Callback) -> _Recorded:
    """Returns a new entry with the guard of all that the callback reads."""
    function, arguments, keywords = callback
    given = [(None, "extra_arguments", arguments), (None, "extra_keywords", keywords)]
    try:
        guard = guard_for(function, given)
    except Doubt as doubt:
        raise NoFormula(f"the function may not give the same result each time: {doubt}") from None
    if effect := guard.unseen_effect(()):
        raise NoFormula(effect)
    codes = [original_of(each.__code__) for each in guard.values if is_readable(each)]
    # One of NumPy's or Python's functions may have been imported under another name.
    names = [each.__name__ for each in guard.values if type(each) in _NAMED]
    is_measuring = not _MEASURING.isdisjoint([*names_in(codes), *names])
    nbytes = sum(each.nbytes for each in guard.arrays)
    return _Recorded(guard.compiled(), callback, nbytes, is_measuring, bool(codes), {})


def _formula_or_reason(
    known: _Recorded, callback: Callback, form: WindowForm, batch: Shape | None
) -> WindowFormula | str:
    starts = _STAND_INS if known.has_users_code and form.batch_rank else _STAND_INS[:1]
    stand_ins = [tuple(range(start, start + (form.batch_rank or 0))) for start in starts]
    try:
        formulas = {_formula(callback, form, x) for x in (stand_ins if batch is None else [batch])}
    except NoFormula as reason:
        return str(reason)
    except Exception as error:
        # If it is the function's own error, SciPy meets it again.
        return f"the function does not record ({str(error).partition(';')[0]})"
    if not known.holds():
        return "the function changes what it reads"
    return formulas.pop() if len(formulas) == 1 else "the function counts the windows"


class _TapeWithoutEffects(Tape):
    """A tape that ends the function just before it would change anything outside itself."""

    def before_effect(self) -> NoReturn:
        self.fail(ValidationError("it may have an effect"))

    def text_of(self, function: Callable[[Any], str], tensor: Lazy) -> Any:
        # What stands in for the text in a log would go into the function's result here.
        if self.failure is None:
            self.fail(ValidationError("it needs the text of a value"))
        return super().text_of(function, tensor)


class _OnWindows(Wrapper):
    """A callback as a function of its windows alone, so that its other arrays are constants."""

    def __init__(self, callback: Callback, gets_a_copy: bool) -> None:
        self._function, self._arguments, self._keywords = callback
        self._gets_a_copy = gets_a_copy

    def __call__(self, windows: Any) -> Any:
        windows = windows.copy() if self._gets_a_copy else windows
        return call_followed(self._function, (windows, *self._arguments), self._keywords)


def _formula(callback: Callback, form: WindowForm, batch: Shape) -> WindowFormula:
    """Records the callback as `jit` would, so that its window behaves as an array does."""
    is_alone = form.batch_rank is None
    windows = TensorInfo((*batch, *form.shape), FLOAT64 if is_alone else form.source)
    jitted = jit(_OnWindows(callback, is_alone), inplace=True)
    tape = _TapeWithoutEffects(jitted._compiler, is_one_graph=True)
    with Run(jitted._subject, tape, ((windows,), {}), [windows]) as run:
        run.execute()
        run.ending()
        calls = list(_calls_to(tape.step))
        trace = run.trace()
        run.let_go()
    if trace is None or type(trace.returned) is not TensorInfo or tape.step.has_redo:
        raise NoFormula("the function does not return one number for each window")
    if run.written:
        raise NoFormula("the function changes its windows")
    if any(map(_orders_ties_freely, calls)):
        raise NoFormula("only a stable argsort gives equal elements an order")
    whole = unrolled(graph_of(trace.sketch), MOST_ELEMENTS)
    return lifted(whole, form, all(map(_sums_pairwise, calls)))


def _calls_to(last: TapeStep) -> Iterator[Call]:
    for step in last.path():
        if step.turns is not None:
            yield from _calls_to(step.turns.body)
        elif step.call is not None:
            yield step.call


def _numpys_function(call: Call) -> Any:
    """Returns what is called, or for an array's method NumPy's function of that name."""
    is_method = isinstance(call.function, Member)
    return vars(np).get(call.function.__name__) if is_method else call.function


def _sums_pairwise(call: Call) -> bool:
    """Returns whether any sum that NumPy takes for the call is a plain `add.reduce`."""
    translation = protocols.TRANSLATIONS.get(_numpys_function(call))
    is_other = str(getattr(translation, "__module__", "")).endswith(_OTHER_SUMS)
    return not is_other and call.keywords.keys().isdisjoint(["where", "initial"])


def _orders_ties_freely(call: Call) -> bool:
    """Returns whether it is an argsort whose result may follow from the CPU that NumPy runs on."""
    is_stable = call.keywords.get("stable") or call.keywords.get("kind") in ("stable", "mergesort")
    return _numpys_function(call) is np.argsort and not is_stable
