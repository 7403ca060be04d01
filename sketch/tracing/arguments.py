"""The arguments that a function is run on: a tensor for each array, and what it did to them."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from sketch.errors import refusals_led_by
from sketch.native.arguments import is_on_device
from sketch.tensor_info import TensorInfo
from sketch.tracing.parameters import Parameters
from sketch.tracing.signatures import (
    SCALARS,
    Path,
    as_array,
    elements_of,
    has_own_rules,
    is_array,
    is_nest,
    leaves_of,
    map_leaves,
    signature_of,
)
from sketch.tracing.tape.elements import Elements, copy_of_loan
from sketch.tracing.tape.lazy import LAZY

# Positional and keyword arguments.
Call = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Argument:
    name: str
    given: Any
    # What the function gets, and the root of that if it is a tensor.
    tensor: Any
    root: Elements | None

    @property
    def is_changed(self) -> bool:
        return self.root is not None and self.root.is_changed


@dataclass(frozen=True)
class _CopiedNest:
    """A list or a dict: the caller's, the function's, and a copy of that from before the call."""

    given: Any
    bound: Any
    before: Any


class Arguments:
    """A call with `tensor_for(given, array, name, layout)` in place of each array.

    A list or dict is copied only if it holds arrays. The function's changes to it are handed back.
    """

    def __init__(
        self,
        call: Call,
        arrays: Sequence[Any],
        parameters: Parameters,
        tensor_for: Callable[[Any, Any, str, str | None], Any],
    ) -> None:
        self.arrays: list[Argument] = []
        self._parameters, self._tensor_for = parameters, tensor_for
        self._remaining = iter(arrays)
        self._nests: list[_CopiedNest] = []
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
            self._nests.append(_CopiedNest(nest, bound, bound.copy()))
        return bound

    def _bound_array(self, given: Any, path: Path) -> Any:
        array, name = next(self._remaining), self._parameters.name_at(path)
        layout = None
        if not has_own_rules(array):
            layout = getattr(array, "layout", None) or self._parameters.layout_at(path, array.ndim)
        with refusals_led_by(f"jit: argument {name!r}:"):
            tensor = self._tensor_for(given, array, name, layout)
        root = tensor._elements.root if type(tensor) in LAZY else None
        self.arrays.append(Argument(name, given, tensor, root))
        return tensor

    def hand_back(self) -> list[Any]:
        """Makes the function's changes in the caller's lists and dicts, and returns those."""
        changed = [x for x in self._nests if _contents(x.bound) != _contents(x.before)]
        for nest in changed:
            items = _items(nest.bound).items()
            _fill(nest.given, {k: self._originals.get(id(x), (None, x))[1] for k, x in items})
        return [nest.given for nest in changed]


def with_elements(call: Call, parameters: Parameters) -> Call:
    """Returns the call with plain arrays for tensors and for labelled arrays with a layout."""

    def plain(leaf: Any, path: Path) -> Any:
        if type(leaf) in LAZY:
            return leaf._elements.tape.expose(leaf, "a jit function")
        if has_own_rules(leaf) and parameters.layout_at(path, getattr(leaf, "ndim", 0)):
            return elements_of(leaf)
        return leaf

    replaced = cast(Call, map_leaves(plain, call))
    # Lists and dicts are the caller's own unless something in them is replaced.
    return call if all(map(operator.is_, leaves_of(replaced), leaves_of(call))) else replaced


def copied(call: Call) -> Call:
    """Returns the call with a copy of each array, which a function may change in place."""

    def copy_of(leaf: Any, path: Path) -> Any:
        if is_on_device(leaf) or has_own_rules(leaf):
            return leaf.copy() if hasattr(leaf, "copy") else leaf
        is_real = is_array(leaf) and not isinstance(leaf, TensorInfo)
        return copy_of_loan(as_array(leaf), "K") if is_real else leaf

    return cast(Call, map_leaves(copy_of, call))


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
    return [
        signature_of(item, []) if issubclass(type(item), SCALARS) else id(item) for item in items
    ]
