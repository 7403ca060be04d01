"""The arguments that a function is run on: a variable for each array, and what it did to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sketch.errors import refusals_led_by
from sketch.tracing.parameters import Parameters
from sketch.tracing.signatures import SCALARS, Path, is_array, is_nest, leaves_of, signature_of
from sketch.tracing.variables import Variable

# Positional and keyword arguments.
Call = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Argument:
    name: str
    given: Any
    variable: Variable
    writes: int

    @property
    def is_changed(self) -> bool:
        return self.variable._memory.writes != self.writes


@dataclass(frozen=True)
class _Nest:
    """A list or a dict: the caller's, the function's, and a copy of that from before the call."""

    name: str
    given: Any
    bound: Any
    before: Any


class Arguments:
    """A call with `variable_for(given, array, name, layout)` in place of each array.

    A list or dict is copied only if it holds arrays. The function's changes to it are handed back.
    """

    def __init__(
        self,
        call: Call,
        arrays: Sequence[Any],
        parameters: Parameters,
        variable_for: Callable[[Any, Any, str, str | None], Variable],
    ) -> None:
        self.arrays: list[Argument] = []
        self._parameters, self._variable_for = parameters, variable_for
        self._remaining = iter(arrays)
        self._nests: list[_Nest] = []
        self._originals: dict[int, tuple[object, Any]] = {}
        self.positional = [self._bound(each, (0, index)) for index, each in enumerate(call[0])]
        self.keywords = {name: self._bound(each, (1, name)) for name, each in call[1].items()}

    def _bound(self, value: Any, path: Path) -> Any:
        if is_nest(value):
            bound = self._bound_nest(value, path)
        elif is_array(value):
            bound = self._bound_array(value, path)
        else:
            return value
        self._originals[id(bound)] = bound, value
        return bound

    def _bound_nest(self, nest: Any, path: Path) -> Any:
        count, is_dict = len(self.arrays), isinstance(nest, dict)
        items = {key: self._bound(item, (*path, key)) for key, item in _items(nest).items()}
        bound = nest
        if len(self.arrays) > count:
            bound = getattr(nest, "_make", type(nest))(items if is_dict else items.values())
        if not isinstance(nest, tuple):
            self._nests.append(_Nest(self._parameters.name_at(path), nest, bound, bound.copy()))
        return bound

    def _bound_array(self, given: Any, path: Path) -> Variable:
        array, name = next(self._remaining), self._parameters.name_at(path)
        layout = getattr(array, "layout", None) or self._parameters.layout_at(path, array.ndim)
        with refusals_led_by(f"jit: argument {name!r}:"):
            variable = self._variable_for(given, array, name, layout)
        self.arrays.append(Argument(name, given, variable, variable._memory.writes))
        return variable

    def hand_back(self) -> tuple[list[str], list[tuple[str, Any]]]:
        """Names the lists and dicts whose changes the caller gets, and those that hold tensors."""
        changed, stranded = [], []
        for nest in self._nests:
            if _contents(nest.bound) == _contents(nest.before):
                continue
            items = {
                key: self._originals.get(id(item), (None, item))[1]
                for key, item in _items(nest.bound).items()
            }
            if any(isinstance(leaf, Variable) for leaf in leaves_of(items)):
                stranded.append((nest.name, nest.bound))
            else:
                changed.append(nest.name)
                _fill(nest.given, items)
        return changed, stranded

    def forget_tensors(self) -> None:
        """Takes out of the caller's own lists and dicts the tensors that were put there."""
        for nest in self._nests:
            if nest.bound is nest.given and any(type(x) is Variable for x in leaves_of(nest.given)):
                _fill(nest.given, _items(nest.before))


def _items(nest: Any) -> dict[Any, Any]:
    return dict(nest if isinstance(nest, dict) else enumerate(nest))


def _fill(nest: Any, items: dict[Any, Any]) -> None:
    nest.clear()
    if isinstance(nest, dict):
        nest.update(items)
    else:
        nest.extend(items.values())


def _contents(nest: Any) -> object:
    """What it holds directly: numbers and text by value, and the rest by identity."""
    items = [*nest, *nest.values()] if isinstance(nest, dict) else nest
    return [signature_of(item, []) if isinstance(item, SCALARS) else id(item) for item in items]
