"""Writes the Python function that replays a route.

The function takes the loop's variables and its item. It changes nothing that cannot be undone until
every check has held, and returns whether they all did.
"""

from __future__ import annotations

import functools
import operator
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from types import CodeType
from typing import Any

from numpy import ndarray

from sketch.tracing.interception.rewriting import OPERATORS
from sketch.tracing.replay.frames import COMPARISONS
from sketch.tracing.replay.memory import are_apart, share_owner
from sketch.tracing.replay.routes import Computation, Effect, Itself, Register, parts_of
from sketch.tracing.tape.calls import Member

_SIGNS = {getattr(operator, f"__{x}__"): sign for sign, x in OPERATORS.items() if len(sign) < 3}
_SIGNS |= {function: sign for sign, function in COMPARISONS.items()}
_LOCAL = re.compile(r"(?<![\w.])[cv]\d+\b")
_CALLED = ("numpy", "pyopencl", "scipy", "sketch")
_HEAD = "def replay(variables, item, contents, undo, run):"

# It is given the variables, the item, the `Contents`, the `Undo`, and what runs a stretch.
Replay = Callable[..., bool]


def raise_if_signalled(error: Exception) -> None:
    """Raises an error that a signal's handler has raised, which is the only other code to run.

    Any other error just ends the attempt, since the turn itself will raise it if it has to.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _CALLED and package not in sys.stdlib_module_names:
            raise error


class Source:
    """A register is `v7`. For an array from before the turn, `c7` has the present elements."""

    def __init__(self) -> None:
        helpers: Any = are_apart, raise_if_signalled, share_owner
        self._scope: dict[str, Any] = {"__name__": __name__} | {x.__name__: x for x in helpers}
        self._names: dict[int, str] = {}

    def constant(self, value: Any) -> str:
        if type(value) in (bool, type(None)) or (type(value) is int and 0 <= value < 1 << 64):
            return repr(value)
        name = self._names.setdefault(id(value), f"k{len(self._names)}")
        self._scope[name] = value
        return name

    def elements(self, argument: Any) -> str:
        """Returns an expression for an argument whose arrays have their present elements."""
        if type(argument) is not Register:
            return self._nest(argument, self.elements)
        if argument.recipe is not None:
            return self._view(argument, self.elements)
        return f"{'c' if argument.is_outside else 'v'}{argument.number}"

    def itself(self, argument: Any) -> str:
        """Returns an expression for the very object that the program would hold."""
        if type(argument) is not Register:
            return self._nest(argument, self.itself)
        return f"v{argument.number}"

    def _view(self, view: Register, spell: Callable[[Any], str]) -> str:
        """A view is taken anew wherever it is used, since its root's elements may have moved."""
        assert view.recipe is not None
        call = self.call(view.recipe, spell)
        return f"{call}[{view.recipe.results.index(view)}]" if view.recipe.is_several else call

    def _nest(self, nest: Any, spell: Callable[[Any], str]) -> str:
        if (parts := parts_of(nest)) is None:
            return self.constant(nest.value if type(nest) is Itself else nest)
        if _is_frozen(nest):
            return self.constant(nest)
        items, kind = "".join(f"{spell(each)}, " for each in parts), type(nest)
        if kind is dict:
            pairs = (f"{spell(key)}: {spell(item)}" for key, item in nest.items())
            return "{" + ", ".join(pairs) + "}"
        if kind is list:
            return f"[{items}]"
        return f"({items})" if kind is tuple else f"{self.constant(kind)}({items})"

    def call(self, computation: Computation, spell: Callable[[Any], str] | None = None) -> str:
        spell, function = spell or self.elements, computation.function
        given = list(map(spell, computation.arguments))
        if function in _SIGNS:
            return f"({given[0]} {_SIGNS[function]} {given[1]})"
        if function is operator.getitem:
            return f"{given[0]}[{given[1]}]"
        given += [f"**{spell(dict(computation.keywords))}"] if computation.keywords else []
        if isinstance(function, Member):
            found = f"({given[0]}).{function.__name__}"
            return f"{found}({', '.join(given[1:])})" if function.is_method else found
        return f"{self.constant(function)}({', '.join(given)})"

    def check(self, text: str, arguments: Iterable[Any]) -> str:
        return f"if not ({text.format(*map(self.itself, arguments))}): return False"

    def check_of(self, register: Register, is_steady: bool) -> str:
        """Returns a check of its type and form. The shape of an unsteady array is left open."""
        text, form = "type({0}) is {1}", register.form
        if form is None:
            return self.check(text, [register, register.kind])
        text += " and {0}.dtype == {2} and "
        if not is_steady:
            return self.check(
                text + "{0}.ndim == {3}", [register, ndarray, form.dtype, len(form.shape)]
            )
        text += "{0}.shape == {3} and "
        text += "{0}.strides == {4}" if form.strides else "{0}.flags.c_contiguous"
        return self.check(text, [register, ndarray, form.dtype, form.shape, form.byte_strides])

    def statements(self, effects: Sequence[Effect]) -> tuple[list[str], list[str]]:
        """Returns the lines that make what the effects store, and then those of the effects."""
        making: list[str] = []
        made: dict[int, str] = {}

        def spell(argument: Any) -> str:
            is_view = type(argument) is Register and argument.recipe is not None
            if not is_view and parts_of(argument) is None:
                return self.itself(argument)
            if id(argument) not in made:
                text = self._view(argument, spell) if is_view else self._nest(argument, spell)
                made[id(argument)] = name = f"made{len(made)}"
                making.append(f"{name} = {text}")
            return made[id(argument)]

        return making, [each.text.format(*map(spell, each.arguments)) for each in effects]

    def function(self, revocable: Sequence[str], final: Sequence[str], arrays: set[str]) -> Replay:
        """Returns the function. Its variables that are `arrays` are freed when they die."""
        last = {x: n for n, line in enumerate([*revocable, *final]) for x in _LOCAL.findall(line)}
        dying: dict[int, list[str]] = {}
        for name in sorted(arrays.intersection(last)):
            dying.setdefault(last[name], []).append(name)
        lines = [_HEAD, "    try:"]
        for place, line in enumerate(revocable):
            lines.append(f"        {line}")
            lines += [f"        del {', '.join(dying[place])}"] if place in dying else []
        lines += ["    except Exception as error:", "        raise_if_signalled(error)"]
        lines += ["        return False"]
        lines += [f"    {line}" for line in (*final, "return True")]
        exec(_compiled("\n".join(lines)), self._scope)
        function: Replay = self._scope.pop("replay")
        return function


def _is_frozen(nest: Any) -> bool:
    """Whether one object can serve for it in every turn."""
    if type(nest) in (dict, Itself, list, Register):
        return False
    return all(map(_is_frozen, parts_of(nest) or ()))


@functools.lru_cache(maxsize=64)
def _compiled(text: str) -> CodeType:
    return compile(text, "<replayed turn>", "exec")
