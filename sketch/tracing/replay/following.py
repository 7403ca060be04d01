"""The follower of a turn. It takes a call into the user's code, or else as a computation."""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.imaging.filter import Filter
from sketch.tracing.interception import callees
from sketch.tracing.proof.libraries import is_pure, is_scipys_filter
from sketch.tracing.replay.frames import FollowedFunction, Frame
from sketch.tracing.replay.objects import Bound, Objects
from sketch.tracing.replay.routes import Effect, Itself, NoRoute, mapped, parts_of
from sketch.tracing.replay.samples import (
    SCALARS,
    Sample,
    as_argument,
    is_generator,
    is_instance,
    is_named_tuple,
    kind_of,
)
from sketch.tracing.tape.calls import member, name_of, target_of

_COMPUTING = frozenset([abs, ascii, complex, divmod, float, format, int, pow, repr, round, str])
# These only pass items on, so they can take the iterators and the nests of a followed turn.
_ITERATING = frozenset([enumerate, iter, list, tuple, zip])
_OF_OWN_LISTS = frozenset(["append", "clear", "copy", "insert", "pop", "reverse"])
_OF_DICTS = frozenset(["get", "items", "keys", "values"])
# These methods of an array are more than a step on its elements.
_FOREIGN_METHODS = frozenset(["dump", "dumps", "resize", "setflags", "tofile"])
_DRAWS = frozenset(
    ["beta", "binomial", "choice", "exponential", "gamma", "integers", "laplace", "lognormal",
     "multivariate_normal", "normal", "permutation", "poisson", "rand", "randint", "randn",
     "random", "random_sample", "standard_exponential", "standard_normal", "standard_t", "uniform"]
)  # fmt: skip
_DEEPEST_CALL, _MOST_WEIGHTS = 24, 256


class Follower(Objects):
    """Follows one turn of a loop, and leaves everything as it was once `undo` has run."""

    def __init__(self) -> None:
        super().__init__()
        self.instruction_count = self._depth = 0

    def call(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        kind = kind_of(callee)
        if kind is Bound:
            if type(callee.function) is str:
                return self._call_method(callee.owner, callee.function, arguments, keywords)
            return self.call(callee.function, [callee.owner, *arguments], keywords)
        if kind is FollowedFunction:
            return self._run(callee, arguments, keywords)
        if type(callee) is not Sample:
            return self._call_constant(callee, arguments, keywords)
        if kind is types.FunctionType:
            return self._run(self._function(callee), arguments, keywords)
        if kind is types.MethodType or kind is types.BuiltinFunctionType:
            if type(getattr(callee.value, "__func__", None)) is types.FunctionType:
                method = self.part(callee, "__func__")
            else:
                method = self.fixed(self.part(callee, "__name__"))
            return self.call(Bound(method, self.part(callee, "__self__")), arguments, keywords)
        if kind is functools.partial:
            given = [*self.items(self.part(callee, "args")), *arguments]
            named = self.pairs(self.part(callee, "keywords")) | keywords
            return self.call(self.part(callee, "func"), given, named)
        if is_instance(kind):
            return self.call(self.of_class(kind, "__call__"), [callee, *arguments], keywords)
        raise NoRoute(f"it calls a {name_of(kind)}")

    def pairs(self, table: Any) -> dict[Any, Any]:
        if kind_of(table) is not dict:
            raise NoRoute(f"it unpacks a {name_of(kind_of(table))}")
        return {key: self.item(table, key) for key in self.items(table)}

    def _function(self, sample: Sample) -> FollowedFunction:
        function = sample.value
        if callees.origin_of_function(function) not in callees.FOLLOWED:
            raise NoRoute(f"it calls {name_of(function)}")
        self.check(
            "{0}.__code__ is {1} and {0}.__globals__ is {2}",
            sample,
            Itself(function.__code__),
            Itself(function.__globals__),
        )
        made = FollowedFunction(function.__code__, function.__globals__, function.__builtins__)
        made.closure = self.items(self.part(sample, "__closure__")) if function.__closure__ else []
        made.defaults = self.part(sample, "__defaults__")
        made.keyword_defaults = self.part(sample, "__kwdefaults__")
        return made

    def _run(
        self, function: FollowedFunction, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        if self._depth >= _DEEPEST_CALL:
            raise NoRoute("its calls are nested too deeply")
        self._depth += 1
        result = Frame.of_call(self, function, arguments, keywords).result()
        self._depth -= 1
        return result

    def _call_method(
        self, owner: Any, name: str, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        kind = kind_of(owner)
        if (kind is ndarray or kind in SCALARS) and name not in _FOREIGN_METHODS:
            return self.compute(member(name), *self.operands([[owner, *arguments], keywords]))
        if is_generator(kind) and name in _DRAWS:
            given, named = self.operands([arguments, keywords])
            return self.compute(member(name), [owner, *given], named, is_draw=True)
        if kind is list and name in ("append", "extend") and not keywords:
            (added,) = arguments
            return self._extend(owner, [added] if name == "append" else self.items(added))
        if kind is list and name in _OF_OWN_LISTS and type(owner) is not Sample:
            given = [*map(self.fixed, arguments[:1]), *arguments[1:]]
            return getattr(owner, name)(*given, **keywords)
        if kind is dict and name == "get" and not keywords:
            key, default = arguments if len(arguments) > 1 else (*arguments, None)
            return self.item(owner, key) if self.contains(owner, key) else default
        if kind is dict and name in _OF_DICTS and not (arguments or keywords):
            return _DictView(self._entries, owner, name)
        raise NoRoute(f"it calls {name_of(kind)}.{name}")

    def _entries(self, table: Any, name: str) -> Any:
        for key in self.iterator(table):
            value = None if name == "keys" else self.item(table, key)
            yield key if name == "keys" else value if name == "values" else (key, value)

    def iterator(self, holder: Any) -> Any:
        return holder.entries() if type(holder) is _DictView else super().iterator(holder)

    def _extend(self, holder: Any, items: list[Any]) -> None:
        for each in items:
            if type(holder) is Sample:
                self.append(holder, each)
            else:
                holder.append(each)

    def _call_constant(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if callee in _ITERATING:
            count = len(arguments) if callee is zip else 1
            if callee is iter and len(arguments) > 1:
                raise NoRoute("it iterates over a function")
            given = [*map(self.iterator, arguments[:count]), *map(self.fixed, arguments[count:])]
            return callee(*given, **self.fixed(keywords))
        if (special := _SPECIAL.get(callee)) is not None:
            return special(self, *arguments, **keywords)
        is_named = isinstance(callee, type) and is_named_tuple(callee)
        if is_named and len(arguments) + len(keywords) == len(callee._fields):
            return callee(*arguments, **keywords)
        if isinstance(callee, Filter) or is_scipys_filter(callee):
            return self._call_filter(callee, *self.operands([arguments, keywords]))
        owner = getattr(callee, "__self__", None)
        whole = owner if type(owner) is np.ufunc else callee
        is_numpys = callees.is_numpys_step(whole) and is_pure(whole)
        if not (is_numpys or callee in _COMPUTING or owner is math):
            raise NoRoute(f"it calls {name_of(callee)}")
        # The elements of an empty array may be anything, and a kernel need not store zeros.
        function = {np.empty: np.zeros, np.empty_like: np.zeros_like}.get(callee, callee)
        return self.compute(function, *self.operands([arguments, keywords]))

    def _call_filter(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """A filter's weights and footprint are compiled in, so the route checks their elements."""
        data = [*arguments[:1], keywords.get("input"), target_of(function, arguments, keywords)]

        def setting(held: Any) -> Any:
            if kind_of(held) is not ndarray or any(held is each for each in data):
                return held
            if held.value.size > _MOST_WEIGHTS:
                raise NoRoute(f"{name_of(function)} is given a second large array")
            held.register.measure()
            self.fixed(self.compute(member("tobytes"), [held]))
            return held.value.tolist()

        return self.compute(function, *mapped([arguments, keywords], setting))

    def operate(self, function: Any, *operands: Any) -> Any:
        """Returns what stands for the result of an operator that changes no operand."""
        kinds = list(map(kind_of, operands))
        has_numpy = any(issubclass(each, ndarray | np.generic) for each in kinds)
        if has_numpy or SCALARS.issuperset(kinds) or (kinds[0], function) == (str, operator.mod):
            return self.compute(function, self.operands(list(operands)))
        if function in (operator.add, operator.mul) and all(x in (int, list, tuple) for x in kinds):
            pairs = zip(operands, kinds, strict=True)
            return function(*[self.fixed(x) if y is int else y(self.items(x)) for x, y in pairs])
        # It raises unless they are constants, or nests of those.
        as_argument(constants := self.fixed(self.operands(list(operands))))
        if any(type(each) is not type and isinstance(each, type) for each in constants):
            raise NoRoute("it compares classes")
        return function(*constants)

    def update(self, name: str, left: Any, right: Any) -> Any:
        """For `left += right` and its kin. `name` is that of the plain operator."""
        kind = kind_of(left)
        if kind is ndarray:
            return self.compute(getattr(operator, f"__i{name}__"), self.operands([left, right]))
        if kind is list and name == "add" and kind_of(right) in (list, tuple):
            self._extend(left, self.items(right))
            return left
        if kind not in SCALARS and kind is not tuple:
            raise NoRoute(f"it updates a {name_of(kind)}")
        return self.operate(getattr(operator, f"__{name}__"), left, right)

    def contains(self, holder: Any, item: Any) -> bool:
        if kind_of(holder) is dict:
            key = self.fixed(item)
            return self.has_key(holder, key) if type(holder) is Sample else key in holder
        if kind_of(holder) not in (list, range, tuple) or kind_of(item) not in SCALARS:
            raise NoRoute(f"it searches a {name_of(kind_of(holder))}")
        items = holder if type(holder) is range else self.operands(holder)
        return self.truth(self.compute(operator.contains, [items, item]))

    def is_same(self, left: Any, right: Any) -> bool:
        if kind_of(left) is not kind_of(right):
            return False
        if kind_of(left) is bool:
            return self.truth(left) == self.truth(right)
        if kind_of(left) in SCALARS or Sample in (type(left), type(right)) or parts_of(left):
            raise NoRoute("it asks whether two values are the same object")
        return left is right

    # Python's functions that are followed in their own ways.

    def _print(self, *values: Any, sep: Any = " ", end: Any = "\n", flush: Any = False) -> None:
        texts = [self.compute(str, self.operands([each])) for each in values]
        if not {kind_of(sep), kind_of(end)} <= {str, types.NoneType}:
            raise NoRoute("print is given a separator that is no text")
        given = as_argument((texts, sep, end, self.truth(flush)))
        self.route.prints.append(Effect("print(*{0}, sep={1}, end={2}, flush={3})", given))

    def _sum(self, items: Any, /, start: Any = 0) -> Any:
        total, numbers = start, []
        for each in self.iterator(items):
            # Python adds its own floats with compensation, so they go to `sum` together.
            if kind_of(total) is not ndarray and kind_of(each) is not ndarray:
                numbers.append(each)
                continue
            if numbers:
                total, numbers = self.compute(sum, self.operands([numbers, total])), []
            total = self.operate(operator.add, total, each)
        return self.compute(sum, self.operands([numbers, total])) if numbers else total

    def _extreme(self, function: Any, *given: Any) -> Any:
        is_iterable = len(given) == 1 and kind_of(given[0]) is not ndarray
        candidates = self.items(given[0]) if is_iterable else given
        if not all(kind_of(each) is ndarray or kind_of(each) in SCALARS for each in candidates):
            raise NoRoute(f"it takes the {name_of(function)} of sequences")
        return self.compute(function, [candidates] if is_iterable else candidates)

    def _reversed(self, holder: Any) -> Any:
        if kind_of(holder) not in (list, ndarray, range, tuple):
            raise NoRoute(f"it reverses a {name_of(kind_of(holder))}")
        if type(holder) is not Sample:
            return reversed(holder)
        return (self.item(holder, n) for n in reversed(range(self.fixed(self.length(holder)))))

    def _isinstance(self, held: Any, classes: Any) -> bool:
        return issubclass(self._type(held), self.fixed(self.operands(classes)))

    def _type(self, held: Any) -> type:
        if type(held) is not Sample:
            as_argument(None if parts_of(held) is not None else held)
        return kind_of(held)


class _DictView:
    """The keys, the values or the items of a dict. It can only be iterated."""

    def __init__(self, entries: Callable[..., Any], *given: Any) -> None:
        self.entries = functools.partial(entries, *given)

    def __bool__(self) -> bool:
        raise NoRoute("it tests a view of a dict")


_NO_PAIRS: dict[str, Any] = {}
_SPECIAL: dict[Any, Callable[..., Any]] = {
    all: lambda self, items: all(map(self.truth, self.iterator(items))),
    any: lambda self, items: any(map(self.truth, self.iterator(items))),
    bool: Follower.truth,
    dict: lambda self, given=_NO_PAIRS, /, **named: self.pairs(given) | named,
    isinstance: Follower._isinstance,
    len: Follower.length,
    max: lambda self, *given: self._extreme(max, *given),
    min: lambda self, *given: self._extreme(min, *given),
    print: Follower._print,
    range: lambda self, *given: range(*self.fixed(given)),
    reversed: Follower._reversed,
    slice: lambda _, *given: slice(*given),
    sum: Follower._sum,
    type: Follower._type,
}
