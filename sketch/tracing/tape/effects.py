"""The objects outside a function that it stores into, and the tensors that it leaves in them."""

from __future__ import annotations

import collections
import functools
import gc
import math
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from sys import getrefcount
from typing import Any

import numpy as np

from sketch.protocols import CONTAINER_PACKAGES
from sketch.tracing.interception.callees import CodeOwner, origin_of_class
from sketch.tracing.proof.libraries import IMMUTABLE, is_namespace, is_users
from sketch.tracing.tape.calls import name_of
from sketch.tracing.tape.lazy import LAZY, Lazy, may_hold

# A change to an unknown part of an object.
WHOLE = object()
_MOST_KEYS, _DEEPEST = 64, 40
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_LEAVES = IMMUTABLE | {np.ndarray}


class _ChangedObject:
    """An object that was changed, with the keys or the names that were, if they are few."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder
        self.keys: set[Any] | None = set()


class Effects:
    def __init__(self) -> None:
        # What the function did that a skipped call would not, such as "it prints", or else what it
        # called that may have done so.
        self._deed: Any = None
        # The ids of the objects that it made, while none of them can have got outside.
        self.local: set[int] = set()
        self._places: dict[int, _ChangedObject] = {}
        self._pruned_at = 0

    @property
    def has_places(self) -> bool:
        return bool(self._places)

    def note(self, deed: object) -> None:
        self._deed = deed if self._deed is None else self._deed
        self.local.clear()

    def note_store(self, holder: Any, key: Any = WHOLE) -> None:
        """For a list, `key` is the first index that may change."""
        self.local.clear()
        if (place := self._places.get(id(holder))) is None:
            if len(self._places) < _MOST_KEYS or len(self._places) > 2 * self._pruned_at:
                self.prune()
            place = self._places[id(holder)] = _ChangedObject(holder)
        if place.keys is not None:
            if type(key) not in (int, str):
                place.keys = None
            elif type(holder) is list:
                place.keys = {min(*place.keys, key, key)} if key >= 0 else None
            else:
                place.keys.add(key)
                place.keys = place.keys if len(place.keys) <= _MOST_KEYS else None

    def prune(self) -> None:
        """Forgets the objects that nothing else holds, which were the function's own."""
        # One reference is the attribute, and one the argument of `getrefcount`.
        while dead := [key for key, x in self._places.items() if getrefcount(x.holder) <= 2]:
            for key in dead:
                del self._places[key]
        self._pruned_at = len(self._places)

    def forget_those_held_by(self, parts: list[Any]) -> None:
        """Forgets the objects among the `parts` of a result that only the result holds."""
        keys = [id(each) for each in parts if id(each) in self._places]
        parts.clear()
        self.prune()
        for key in keys:
            # The result has one reference, beside those that `prune` allows.
            if key in self._places and getrefcount(self._places[key].holder) <= 3:
                del self._places[key]

    def deed(self) -> str | None:
        """Returns one of the function's effects in words, if it had any. It has returned."""
        self.prune()
        if self._deed is not None:
            return self._deed if isinstance(self._deed, str) else f"it calls {name_of(self._deed)}"
        holders = (type(place.holder).__name__ for place in self._places.values())
        return next((f"it changes a {name} that outlives the call" for name in holders), None)

    def replace_tensors(self, replacement: Callable[[Lazy], Any]) -> None:
        """Puts `replacement(tensor)` in place of each tensor that was stored outside."""
        walk = Walk(replacement)
        for place in self._places.values():
            walk.inside(place.holder, place.keys, 0)

    def tensors(self) -> list[Lazy]:
        """Returns the tensors that were stored outside."""
        found: list[Lazy] = []
        self.replace_tensors(functools.partial(_collected, found))
        return found


class Walk:
    """Replaces the tensors in containers and in the user's objects. Only tuples are made anew."""

    def __init__(self, replacement: Callable[[Lazy], Any], most: float = math.inf) -> None:
        """It looks into at `most` so many objects, and then not into long lists of numbers."""
        self._replacement, self._most = replacement, most
        # By id. The object is kept too, so that its id is not used again.
        self._seen: dict[int, tuple[object, Any]] = {}

    @staticmethod
    def tensors_of(value: Any, most: float = math.inf) -> list[Lazy]:
        found: list[Lazy] = []
        Walk(functools.partial(_collected, found), most).replaced(value)
        return found

    def replaced(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind in _LEAVES:
            return value
        if kind not in LAZY and (depth > _DEEPEST or len(self._seen) > self._most):
            return value
        if self._most < math.inf and (kind is list or kind is tuple) and not may_hold(value):
            return value
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        new = self._replacement(value) if kind in LAZY else value
        self._seen[id(value)] = value, new
        if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            items = value if _are_leaves(value) else [self.replaced(x, depth + 1) for x in value]
            if items is not value and any(x is not y for x, y in zip(items, value, strict=True)):
                new = getattr(kind, "_make", kind)(items)
                self._seen[id(value)] = value, new
        elif kind not in LAZY:
            self.inside(value, None, depth + 1)
        return new

    def inside(self, holder: Any, keys: Iterable[Any] | None, depth: int) -> None:
        """Replaces them under `keys`, or else everywhere. No code of the user's is run."""
        kind = type(holder)
        if issubclass(kind, dict):
            base: Any = (
                collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict
            )
            if keys is not None or not _are_leaves(dict.values(holder)):
                self._each(holder, dict.keys(holder) if keys is None else keys, base, depth)
            if keys is None and not _are_leaves(dict.keys(holder)):
                self._keys(holder, base, depth)
        elif kind in _DICT_VIEWS:
            self.replaced(gc.get_referents(holder)[0], depth)
        elif issubclass(kind, BaseException):
            if (new := self.replaced(holder.args, depth)) is not holder.args:
                holder.args = new
        elif issubclass(kind, list | collections.deque):
            base = list if issubclass(kind, list) else collections.deque
            first = min(keys, default=0) if keys is not None and kind is list else 0
            if first or not _are_leaves(base.__iter__(holder)):
                self._each(holder, range(first, base.__len__(holder)), base, depth)
        elif kind is set and not LAZY.isdisjoint(map(type, holder)):
            items = [self.replaced(each, depth) for each in holder]
            holder.clear()
            holder.update(items)
        elif kind is types.CellType:
            with suppress(ValueError):
                if (new := self.replaced(old := holder.cell_contents, depth)) is not old:
                    holder.cell_contents = new
        elif kind is np.ndarray and holder.dtype == object:
            self._each(holder, np.ndindex(holder.shape), np.ndarray, depth)
        elif issubclass(kind, type):
            for name in [each for each in keys or () if each in vars(holder)]:
                if (new := self.replaced(old := vars(holder)[name], depth)) is not old:
                    type.__setattr__(holder, name, new)
        elif keys is not None or self._is_searched(kind):
            self._attributes(holder, keys, depth)

    def _is_searched(self, kind: type) -> bool:
        """A followed package may put a tensor in its own objects, but seldom passes those on."""
        if is_namespace(kind) or kind.__module__ == "collections":
            return True
        if not is_users(kind) or kind.__module__.partition(".")[0] in CONTAINER_PACKAGES:
            return False
        return self._most == math.inf or origin_of_class(kind) is CodeOwner.USER

    def _keys(self, holder: Any, base: Any, depth: int) -> None:
        pairs = list(base.items(holder))
        keys = [self.replaced(key, depth) for key, _ in pairs]
        if any(new is not old for new, (old, _) in zip(keys, pairs, strict=True)):
            base.clear(holder)
            for key, (_, item) in zip(keys, pairs, strict=True):
                base.__setitem__(holder, key, item)

    def _each(self, holder: Any, keys: Iterable[Any], base: Any, depth: int) -> None:
        for key in list(keys):
            if base in (dict, collections.OrderedDict) and not dict.__contains__(holder, key):
                continue
            if (new := self.replaced(old := base.__getitem__(holder, key), depth)) is not old:
                base.__setitem__(holder, key, new)

    def _attributes(self, holder: Any, names: Iterable[Any] | None, depth: int) -> None:
        kind = type(holder)
        with suppress(AttributeError):
            stored = object.__getattribute__(holder, "__dict__")
            # A property may have stored the value under another name.
            is_direct = names is not None and all(name in stored for name in names)
            if is_direct or not issubclass(kind, types.ModuleType):
                self.inside(stored, names if is_direct else None, depth)
        for base in kind.__mro__:
            for slot in vars(base).values() if "__slots__" in vars(base) else ():
                if type(slot) is types.MemberDescriptorType:
                    with suppress(AttributeError):
                        if (new := self.replaced(old := slot.__get__(holder), depth)) is not old:
                            slot.__set__(holder, new)


def _collected(found: list[Lazy], tensor: Lazy) -> Lazy:
    found.append(tensor)
    return tensor


def _are_leaves(items: Iterable[Any]) -> bool:
    return _LEAVES.issuperset(map(type, items))
