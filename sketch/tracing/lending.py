"""Proves from a function's bytecode that it only reads an argument, which then needs no copy.

An earlier call cannot show that, since other data may take the function another way. So every way
is followed here, with each value known only by the arguments whose memory it may reach. Whatever is
not listed as harmless *spoils* the arguments that it is given. Code that cannot be followed spoils
them all, since it may reach the caller's arrays by another name.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import inspect
import itertools
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from sketch.tracing.arguments import Call
from sketch.tracing.interception import assembler, callees
from sketch.tracing.tape.calls import member, target_of

# An argument's position or keyword.
Key = int | str


def _named(module: Any, names: str) -> set[Any]:
    return {getattr(module, name) for name in names.split()}


# These only read, apart from an `out`, and return one array or number. Those that copy a read-only
# operand, such as `take` and `argmax`, are left out, since a loop would pay for that at each turn.
_COPYING_METHODS = "all any astype copy cumprod cumsum dot flatten max mean min prod std sum var"
_VIEWING_METHODS = "ravel reshape squeeze swapaxes transpose"
_COPYING = (
    _named(np, "all any array clip concatenate copy count_nonzero cumprod cumsum dot empty")
    | _named(np, "empty_like full full_like hstack inner max mean min ones ones_like outer prod")
    | _named(np, "roll sort stack std sum tensordot var vstack zeros zeros_like")
    | _named(np.fft, "fft ifft irfft rfft")
    | _named(np.linalg, "norm solve")
    | _named(builtins, "abs bool complex float int len")
    | set(map(member, _COPYING_METHODS.split()))
)
_VIEWING = _named(np, f"asarray ascontiguousarray moveaxis {_VIEWING_METHODS}")
_VIEWING |= set(map(member, _VIEWING_METHODS.split()))
_METHODS = frozenset([*_COPYING_METHODS.split(), *_VIEWING_METHODS.split()])
# These hand on the items of their arguments, which must have no keywords.
_ITERATING = _named(builtins, "enumerate max min range reversed zip")
_OTHER_BUILTINS = _named(builtins, "abs dict divmod isinstance len list print round sum tuple")
_HARMLESS = frozenset(map(id, [*_ITERATING, *_OTHER_BUILTINS]))
# These go by name, since importing `numpy.random` would slow every first call.
_RANDOM = ("Generator", "default_rng")
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)

_IDLE = ("COPY_FREE_VARS", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "RESUME")
_DROPPING = ("END_FOR", "JUMP_", "POP_ITER", "POP_JUMP_", "POP_TOP")
_COMPUTING = ("BINARY_OP", "COMPARE_OP", "CONTAINS_OP", "IS_OP", "TO_BOOL", "UNARY_")
_ADDING = ("LIST_APPEND", "LIST_EXTEND", "MAP_ADD")
_DEEPEST_CALL, _MOST_INSTRUCTIONS = 8, 10_000


class _Unproven(Exception):
    """The function does something that cannot be followed."""


class _Kind(enum.IntEnum):
    # A number or an array of numbers. What is stored in one is copied.
    NUMERIC = 0
    # A tuple, a slice or a type of those, of which NumPy makes no array of objects.
    NESTED = 1
    ANY = 2


class _Data(NamedTuple):
    """A value of Python's or NumPy's, with the arguments whose memory it may reach."""

    kind: _Kind
    reached: frozenset[Key] = frozenset()


class _MethodName(NamedTuple):
    name: str
    owner: _Data


class _Known:
    """A constant, or what a global name holds now."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is _Known and self.value is other.value


class _Keywords(NamedTuple):
    names: tuple[str, ...]


# None is an empty place on the stack, or a variable that has no value yet.
_Value = _Data | _MethodName | _Known | _Keywords | None
_State = tuple[list[_Value], dict[str, _Value]]


class Reading(NamedTuple):
    """The arrays that a function cannot write, keep or return any part of."""

    keys: frozenset[Key]
    # How many instructions were followed to prove it.
    effort: int


def by_key(call: Call) -> dict[Key, Any]:
    return dict([*enumerate(call[0]), *call[1].items()])


def only_read(function: Any, call: Call) -> Reading:
    given = by_key(call)
    arrays = frozenset(key for key, each in given.items() if _is_numeric_array(each))
    values: dict[Key, _Value] = {
        key: _Data(_Kind.NUMERIC, frozenset([key])) if key in arrays else _Known(each)
        for key, each in given.items()
    }
    search = _WriteSearch(arrays)
    try:
        positional = [values[at] for at in range(len(call[0]))]
        search.spoil(search.follow(function, positional, {name: values[name] for name in call[1]}))
    except _Unproven:
        search.spoiled |= arrays
    return Reading(arrays - search.spoiled, search.effort)


def _is_numeric_array(value: Any) -> bool:
    return type(value) is ndarray and value.dtype.kind in "biufc"


def _is_harmless(callee: Any) -> bool:
    """Whether it can reach no array but those that it is given."""
    if isinstance(callee, np.ufunc):
        return callees.is_numpys_step(callee)
    if isinstance(callee, type) and issubclass(callee, (*_NUMBERS, Exception)):
        return callee.__module__ in ("builtins", "numpy")
    if type(callee) is BuiltinFunctionType:
        # A method has the array that it is bound to.
        if not isinstance(callee.__self__, ModuleType | None):
            return False
        if callee.__self__ is math:
            return True
    return id(callee) in _HARMLESS or _is_random(callee) or callees.is_numpys_step(callee)


def _is_random(value: Any) -> bool:
    module = sys.modules.get("numpy.random")
    return module is not None and any(value is getattr(module, name, _RANDOM) for name in _RANDOM)


@functools.lru_cache(maxsize=256)
def _instructions_of(code: CodeType) -> dict[int, tuple[dis.Instruction, int | None]]:
    """Returns each instruction by its offset, with the offset of the next one."""
    pairs = itertools.pairwise([*dis.get_instructions(code), None])
    return {each.offset: (each, after and after.offset) for each, after in pairs if each}


class _WriteSearch:
    def __init__(self, arrays: frozenset[Key]) -> None:
        self._arrays = arrays
        self.spoiled: set[Key] = set()
        self._depth = self.effort = 0

    def spoil(self, *values: _Value) -> None:
        self.spoiled.update(*(self._data(each).reached for each in values))

    def _data(self, value: _Value) -> _Data:
        """Forgets which very object a value is."""
        if isinstance(value, _Data):
            return value
        if isinstance(value, _MethodName):
            self.spoil(value.owner)
        if not isinstance(value, _Known):
            return _Data(_Kind.ANY)
        known, kind = value.value, type(value.value)
        if _is_numeric_array(known):
            # It may share its memory with any of the arguments.
            return _Data(_Kind.NUMERIC, self._arrays)
        if kind is tuple:
            return self._holding(map(_Known, known), _Kind.NESTED)
        if kind is int and known.bit_length() >= 64:
            # An array that is made of it holds objects.
            return _Data(_Kind.ANY)
        if issubclass(kind, _NUMBERS) and _is_harmless(kind):
            return _Data(_Kind.NUMERIC)
        if kind is type and issubclass(known, _NUMBERS) and _is_harmless(known):
            return _Data(_Kind.NESTED)
        if kind in (str, slice, type(None), type(...)) or _is_random(kind) or _is_harmless(known):
            return _Data(_Kind.ANY)
        raise _Unproven

    def _holding(self, values: Iterable[_Value], least: _Kind = _Kind.NUMERIC) -> _Data:
        """Returns a value that may be any of these, or hold them."""
        parts = [_Data(least), *map(self._data, values)]
        return _Data(max(x.kind for x in parts), frozenset().union(*(x.reached for x in parts)))

    def _computed(self, operands: Sequence[_Value]) -> _Data:
        """Arithmetic on an array makes a new one, but that on a list keeps its items."""
        return self._holding(x for x in map(self._data, operands) if x.kind != _Kind.NUMERIC)

    def _store(self, target: _Value, value: _Value) -> None:
        self.spoil(target, None if self._data(target).kind == _Kind.NUMERIC else value)
        # A function of the user's must not be left where it cannot be told from other values.
        self._data(value)

    def follow(
        self, function: Any, arguments: Sequence[_Value], keywords: Mapping[str, _Value]
    ) -> _Value:
        """Follows every way through a function, and returns what it may return."""
        if type(function) is not FunctionType or self._depth >= _DEEPEST_CALL:
            raise _Unproven
        instructions = _instructions_of(function.__code__)
        if any(each.opname == "PUSH_EXC_INFO" for each, _ in instructions.values()):
            raise _Unproven
        states: dict[int, _State] = {0: ([], _bound(function, arguments, keywords))}
        waiting, result = {0}, None
        self._depth += 1
        while waiting:
            offset: int | None = min(waiting)
            assert offset is not None
            waiting.remove(offset)
            stack, names = list(states[offset][0]), dict(states[offset][1])
            while offset is not None:
                each, offset = instructions[offset]
                if (target := assembler.target_of(each)) is not None:
                    jumped = _after_jump(each, stack, is_taken=True), names
                    waiting.update([target] if self._joins(states, target, jumped) else [])
                    stack = _after_jump(each, stack, is_taken=False)
                elif each.opname.startswith("RETURN_") and each.opname != "RETURN_GENERATOR":
                    value = stack.pop() if each.opname == "RETURN_VALUE" else _Known(each.argval)
                    result = self._either(result, value)
                else:
                    self._take(each, function, stack, names)
                offset = None if each.opname in assembler.LAST_IN_BLOCK else offset
        self._depth -= 1
        return result

    def _either(self, one: _Value, other: _Value) -> _Value:
        if one is None or other is None or (type(one) is type(other) and one == other):
            return other if one is None else one
        return self._holding([one, other])

    def _joins(self, states: dict[int, _State], offset: int, state: _State) -> bool:
        """Adds one way of getting to an instruction, and returns whether that tells more."""
        stack, names = earlier = states.get(offset, state)
        if len(stack) != len(state[0]):
            raise _Unproven
        stack = list(map(self._either, stack, state[0]))
        names = {x: self._either(names.get(x), state[1].get(x)) for x in names | state[1]}
        is_new = offset not in states or earlier != (stack, names)
        states[offset] = stack, names
        return is_new

    def _take(
        self, each: dis.Instruction, function: Any, stack: list[_Value], names: dict[str, _Value]
    ) -> None:
        """Changes the stack and the variables as an instruction that does not jump would."""
        self.effort += 1
        name, argument = each.opname, each.argval
        effect = dis.stack_effect(each.opcode, each.arg)
        if self.effort > _MOST_INSTRUCTIONS:
            raise _Unproven
        if name in _IDLE:
            return
        if "_FAST" in name and name.startswith(("LOAD", "STORE")):
            verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]
            for verb, x in zip(verbs, argument if verbs[1:] else [argument], strict=True):
                if verb == "LOAD":
                    stack.append(names.get(x))
                else:
                    names[x] = stack.pop()
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(_Known(argument))
        elif name == "LOAD_COMMON_CONSTANT":
            # Not every Python gives its value.
            stack.append(_Known(argument) if each.argrepr == repr(argument) else _Data(_Kind.ANY))
        elif name in ("LOAD_GLOBAL", "LOAD_DEREF"):
            stack += [*[None] * (effect - 1), _Known(_outer_value(function, each))]
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack += [*[None] * effect, self._attribute(stack.pop(), argument)]
        elif name == "PUSH_NULL":
            stack.append(None)
        elif name == "KW_NAMES":
            stack.append(_Keywords(function.__code__.co_consts[each.arg]))
        elif name in ("CALL", "CALL_KW"):
            stack.append(self._call(each, stack))
        elif name == "COPY":
            stack.append(stack[-argument])
        elif name == "SWAP":
            stack[-1], stack[-argument] = stack[-argument], stack[-1]
        elif name in ("GET_ITER", "UNPACK_SEQUENCE"):
            # An iterator or an item reaches no more than the whole does.
            stack += [self._data(stack.pop())] * (1 + effect)
        elif name.startswith(_DROPPING):
            _popped(stack, -effect)
        elif name in (*_ADDING, "RAISE_VARARGS"):
            self.spoil(*_popped(stack, -effect))
        elif name in ("STORE_SUBSCR", "STORE_SLICE"):
            value, target, *key = _popped(stack, -effect)
            self._store(target, value)
            self._holding(key)
        else:
            stack.append(self._result(each, _popped(stack, 1 - effect)))

    def _result(self, each: dis.Instruction, operands: list[_Value]) -> _Data:
        name = each.opname
        if name in ("BINARY_SUBSCR", "BINARY_SLICE") or each.argrepr == "[]":
            self._holding(operands)
            return self._data(operands[0])
        if name == "BINARY_OP" and each.argrepr.endswith("="):
            self._store(*operands)
        if name.startswith(_COMPUTING):
            return self._computed(operands)
        if name.startswith(("BUILD_", "FORMAT_")):
            return self._holding(operands, _Kind.NESTED if name == "BUILD_TUPLE" else _Kind.ANY)
        raise _Unproven

    def _attribute(self, owner: _Value, name: str) -> _Value:
        if isinstance(owner, _Known) and type(owner.value) is ModuleType:
            if name not in vars(owner.value):
                raise _Unproven
            return _Known(vars(owner.value)[name])
        data = self._data(owner)
        if data.kind == _Kind.NUMERIC:
            if name in ("dtype", "ndim", "shape", "size"):
                return _Data(_Kind.NESTED if name in ("dtype", "shape") else _Kind.NUMERIC)
            if name in ("T", "real"):
                return data
            if name in _METHODS:
                return _MethodName(name, data)
        self.spoil(data)
        return _Data(_Kind.ANY)

    def _call(self, each: dis.Instruction, stack: list[_Value]) -> _Value:
        names: Any = stack.pop() if each.opname == "CALL_KW" or type(stack[-1]) is _Keywords else ()
        names = names.value if isinstance(names, _Known) else names and names.names
        keywords = dict(zip(names, _popped(stack, len(names)), strict=True))
        first, second, *arguments = _popped(stack, 2 + each.argval - len(names))
        if first is not None and second is not None:
            raise _Unproven
        callee, function = second if first is None else first, None
        if isinstance(callee, _MethodName):
            function, arguments = member(callee.name), [callee.owner, *arguments]
        elif isinstance(callee, _Known) and not _is_harmless(function := callee.value):
            return self.follow(function, arguments, keywords)
        operands = [*arguments, *keywords.values()]
        if function in _ITERATING and not keywords:
            least = _Kind.NUMERIC if function in (max, min, range) else _Kind.ANY
            return self._holding(operands, least)
        is_ufunc = isinstance(function, np.ufunc) and function.nout == 1
        if not (is_ufunc or function in _COPYING or function in _VIEWING):
            self.spoil(*operands)
            return _Data(_Kind.ANY)
        self.spoil(target_of(function, arguments, keywords))
        # `astype` also takes its `copy` by position.
        may_view = "copy" in keywords or (function is member("astype") and len(arguments) > 2)
        may_view |= function in _VIEWING
        whole = self._holding(operands)
        if whole.kind == _Kind.ANY:
            # An array of objects may hold the very items of a list.
            return whole if may_view else self._computed(operands)
        return _Data(_Kind.NUMERIC, whole.reached if may_view else frozenset())


def _popped(stack: list[_Value], count: int) -> list[_Value]:
    if not 0 <= count <= len(stack):
        raise _Unproven
    return [stack.pop() for _ in range(count)][::-1]


def _after_jump(each: dis.Instruction, stack: list[_Value], is_taken: bool) -> list[_Value]:
    """Returns the stack. A jump drops its condition, or adds an item of the iterator on top."""
    if not each.opname.startswith((*_DROPPING, "FOR_ITER")):
        raise _Unproven
    effect = dis.stack_effect(each.opcode, each.arg, jump=is_taken)
    return stack + stack[-1:] * effect if effect >= 0 else stack[:effect]


def _bound(
    function: FunctionType, arguments: Sequence[_Value], keywords: Mapping[str, _Value]
) -> dict[str, _Value]:
    """Returns the function's variables as it starts."""
    has_rest = function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    if has_rest or "__signature__" in vars(function):
        raise _Unproven
    signature = inspect.signature(function, follow_wrapped=False)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError:
        raise _Unproven from None
    return {name: _Known(each.default) for name, each in signature.parameters.items()} | given


def _outer_value(function: Any, load: dis.Instruction) -> Any:
    try:
        if load.opname == "LOAD_DEREF":
            cells = dict(
                zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            )
            return cells[load.argval].cell_contents
        scope = function.__globals__
        return (scope if load.argval in scope else function.__builtins__)[load.argval]
    except (KeyError, ValueError):
        raise _Unproven from None
