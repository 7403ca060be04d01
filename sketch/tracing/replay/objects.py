"""Follows a turn's use of attributes, items and cells. Its stores are noted, and not made."""

from __future__ import annotations

import itertools
import operator
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy import ndarray

from sketch.tracing.replay.computing import MOST_ITEMS, Computing
from sketch.tracing.replay.routes import (
    Effect,
    NoRoute,
    Register,
    key_of,
    mapped,
    parts_of,
    rebuilt,
)
from sketch.tracing.replay.samples import (
    SCALARS,
    Sample,
    as_argument,
    dotted,
    is_constant,
    is_generator,
    is_instance,
    is_named_tuple,
    kind_of,
    register_or_constant,
)
from sketch.tracing.tape.calls import member, name_of

MISSING = object()
_OF_THE_TYPE, _OF_THE_SHAPE = ("dtype", "itemsize", "ndim"), ("nbytes", "shape", "size")
_OBSCURED = "it reads a {} after storing into it under a negative or varying key"
_VIEWS = ("T", "imag", "mT", "real")


@dataclass
class Bound:
    """A method, as a function or a built-in method's name, with its object."""

    function: Any
    owner: Any


class Objects(Computing):
    def __init__(self) -> None:
        super().__init__()
        # By an object's sample and a key or a slot's name, what the turn has read or stored there.
        self._places: dict[tuple[Sample, Any], Any] = {}
        self._appended: dict[Sample, list[Any]] = {}
        # The objects that it has changed, those among them where it has stored an item, and those
        # where it is not known which.
        self._changed: set[Sample] = set()
        self._stored: set[Sample] = set()
        self._obscured: set[Sample] = set()
        self._effects: list[Effect] = []

    def call(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def finish(self) -> None:
        """The turn has ended. The lists and dicts that it has made are stored as they are now."""
        self.check_memory()
        for one, other in itertools.combinations(self.met.values(), 2):
            if one.register.kind is other.register.kind and self._changed & {one, other}:
                self.check("{0} is not {1}", one, other)
        made: dict[int, Any] = {}

        def final(nest: Any) -> Any:
            if (parts := parts_of(nest)) is None:
                return register_or_constant(nest)
            if id(nest) not in made:
                made[id(nest)] = rebuilt(nest, list(map(final, parts)))
            return made[id(nest)]

        self.route.effects += [Effect(x.text, final(x.arguments)) for x in self._effects]

    def effect(self, text: str, holder: Any, *others: Any) -> None:
        self._changed.add(holder)
        self._effects.append(Effect(text, (holder, *others)))

    def _read(self, holder: Sample, key: Any, value: Any, text: str, *others: Any) -> Any:
        if (holder, key) not in self._places:
            self._places[holder, key] = self.load(value, text, holder, *others)
        return self._places[holder, key]

    def part(self, holder: Sample, name: str) -> Any:
        """Returns an attribute that is read with no code of the user's."""
        if (holder, name) in self._places:
            return self._places[holder, name]
        return self._read(holder, name, getattr(holder.value, name), dotted(name))

    def set_part(self, holder: Sample, name: str, value: Any) -> None:
        self._places[holder, name] = value
        self.effect(dotted(name) + " = {1}", holder, value)

    # Attributes.

    def attribute(self, holder: Any, name: str) -> Any:
        kind = kind_of(holder)
        if name.startswith("__"):
            raise NoRoute(f"it reads {name}")
        if kind is ndarray or kind in SCALARS:
            return self._of_array(holder, name)
        if kind is types.ModuleType:
            return self.item(self.outside(vars(holder)), name)
        if kind in (list, dict) or is_generator(kind):
            return Bound(name, holder)
        if is_named_tuple(kind) and name in kind._fields:  # type: ignore[attr-defined]
            return self.item(holder, kind._fields.index(name))  # type: ignore[attr-defined]
        if issubclass(kind, type):
            return self._bound(self.of_class(holder, name), MISSING, holder)
        if type(holder) is not Sample:
            if kind is slice or is_constant(holder):
                return getattr(holder, name)
        elif is_instance(kind):
            return self._of_instance(holder, name)
        raise NoRoute(f"it reads {name_of(kind)}.{name}")

    def _of_array(self, array: Any, name: str) -> Any:
        value = array.value if type(array) is Sample else array
        if name in _OF_THE_SHAPE and type(array) is Sample:
            array.register.measure()
        if name in _OF_THE_TYPE or name in _OF_THE_SHAPE:
            return getattr(value, name)
        if name in _VIEWS:
            return self.compute(member(name, False), [array])
        if type(getattr(value, name)) is not types.BuiltinFunctionType:
            raise NoRoute(f"it reads {name_of(type(value))}.{name}")
        return Bound(name, array)

    def of_class(self, kind: type, name: str) -> Any:
        """Returns what a class or one of its bases holds under the name."""
        for base in kind.__mro__:
            if name in vars(base):
                return self.load(vars(base)[name], "{0}.__dict__[{1}]", base, name)
            self.check("{1} not in {0}.__dict__", base, name)
        raise NoRoute(f"{name_of(kind)} has no {name}")

    def _of_instance(self, instance: Sample, name: str) -> Any:
        kind = instance.register.kind
        descriptor = type(_in_class(kind, name))
        if descriptor is types.MemberDescriptorType:
            return self.part(instance, name)
        if descriptor is property:
            return self.call(self.part(self.of_class(kind, name), "fget"), [instance], {})
        if hasattr(descriptor, "__set__") or hasattr(descriptor, "__delete__"):
            raise NoRoute(f"{name_of(kind)}.{name} is a descriptor")
        if kind.__dictoffset__ and self.has_key(own := self.part(instance, "__dict__"), name):
            return self.item(own, name)
        return self._bound(self.of_class(kind, name), instance, kind)

    def _bound(self, found: Any, instance: Any, kind: type) -> Any:
        """Returns what an attribute of a class gives when it is read."""
        if kind_of(found) is types.FunctionType:
            return found if instance is MISSING else Bound(found, instance)
        if kind_of(found) is staticmethod:
            return self.part(found, "__func__")
        if kind_of(found) is classmethod:
            return Bound(self.part(found, "__func__"), kind)
        if hasattr(kind_of(found), "__get__"):
            raise NoRoute(f"{name_of(kind)} has a descriptor")
        return found

    def set_attribute(self, holder: Any, name: str, value: Any) -> None:
        kind = kind_of(holder)
        is_plain = kind is types.SimpleNamespace or kind.__setattr__ is object.__setattr__  # type: ignore[comparison-overlap]
        descriptor = type(_in_class(kind, name))
        if kind is types.ModuleType and not name.startswith("__"):
            self.set_item(self.outside(vars(holder)), name, value)
        elif type(holder) is not Sample or not is_instance(kind) or not is_plain:
            raise NoRoute(f"it sets {name_of(kind)}.{name}")
        elif descriptor is types.MemberDescriptorType:
            self.set_part(holder, name, value)
        elif hasattr(descriptor, "__set__") or hasattr(descriptor, "__delete__"):
            raise NoRoute(f"{name_of(kind)}.{name} has a setter")
        else:
            self.set_item(self.part(holder, "__dict__"), name, value)

    # Items.

    def has_key(self, table: Sample, key: Any) -> bool:
        if table in self._obscured:
            raise NoRoute(_OBSCURED.format("dict"))
        if (table, key) in self._places:
            return True
        self.check("{1} in {0}" if key in table.value else "{1} not in {0}", table, key)
        return key in table.value

    def item(self, holder: Any, key: Any) -> Any:
        kind = kind_of(holder)
        if kind is ndarray or kind in SCALARS:
            return self.compute(operator.getitem, self.operands([holder, key]))
        if type(holder) is not Sample:
            if kind is not range and parts_of(holder) is None:
                raise NoRoute(f"it subscripts a {name_of(kind)}")
            return holder[self.fixed(key)]
        if holder in self._obscured:
            raise NoRoute(_OBSCURED.format(kind.__name__))
        if not _is_container(kind):
            raise NoRoute(f"it subscripts a {name_of(kind)}")
        if kind is dict:
            key = self.fixed(key)
            known = self._places.get((holder, key), MISSING)
            if known is not MISSING:
                return known
            return self._read(holder, key, holder.value[key], "{0}[{1}]", key)
        if type(key) is slice:
            return (list if kind is list else tuple)(self._slice_of(holder, self.fixed(key)))
        if type(key) is Sample and kind_of(key) in SCALARS and holder not in self._changed:
            return self.load(holder.value[key.value], "{0}[{1}]", holder, key)
        return self._of_sequence(holder, operator.index(self.fixed(key)))

    def _slice_of(self, holder: Sample, key: slice) -> list[Any]:
        """The last few items can be had from a list of any length, such as one that grows."""
        length = len(holder.value) + len(self._appended.get(holder, ()))
        is_tail = key.stop is key.step is None and type(key.start) is int
        if is_tail and 0 < -key.start <= min(length, MOST_ITEMS):
            return [self._of_sequence(holder, index) for index in range(key.start, 0)]
        return self.items(holder)[key]

    def _of_sequence(self, holder: Sample, index: int) -> Any:
        appended = self._appended.get(holder, [])
        if -len(appended) <= index < 0:
            return appended[index]
        if index >= len(holder.value):
            return appended[index - self._length_before(holder)]
        if index < 0:
            index += len(appended)
            if holder not in self._stored:
                return self.load(holder.value[index], "{0}[{1}]", holder, index)
            index = range(self._length_before(holder))[index]
        return self._read(holder, index, holder.value[index], "{0}[{1}]", index)

    def _length_before(self, holder: Sample) -> int:
        """Returns a sequence's length before the turn, which the route then depends on."""
        self.check("len({0}) == {1}", holder, len(holder.value))
        return len(holder.value)

    def set_item(self, holder: Any, key: Any, value: Any) -> None:
        kind = kind_of(holder)
        if kind is ndarray:
            arguments = self.operands([holder, key, value])
            if not (holder.value.flags.writeable and _is_own_part(*as_argument(arguments))):
                self.compute(operator.setitem, arguments)
        elif kind not in (list, dict) or (kind is list and kind_of(key) is not int):
            raise NoRoute(f"it stores into a {name_of(kind)}")
        elif type(holder) is not Sample:
            holder[self.fixed(key)] = value
        else:
            if kind is list:
                # No effect may fail. The item has to be one that was there before the turn.
                self.check("-len({0}) <= {1} < len({0})", holder, key)
                index = key.value if type(key) is Sample else key
                if not -len(holder.value) <= index < len(holder.value):
                    raise NoRoute("it stores past the end of a list")
            if kind_of(key) in SCALARS and type(key) is Sample:
                self._obscured.add(holder)
            else:
                key = self.fixed(key)
                if kind is list and key < 0:
                    self._obscured.add(holder)
                self._places[holder, key] = value
            self._stored.add(holder)
            self.effect("{0}[{1}] = {2}", holder, key, value)

    def append(self, holder: Sample, value: Any) -> None:
        self._appended.setdefault(holder, []).append(value)
        # Python handles signals after a call, and none may come between a turn's effects.
        self.effect("{0} += ({1},)", holder, value)

    def length(self, holder: Any) -> Any:
        if type(holder) is not Sample:
            if kind_of(holder) not in (str, range) and parts_of(holder) is None:
                raise NoRoute(f"it takes the length of a {name_of(type(holder))}")
            return len(holder)
        kind = holder.register.kind
        if kind is ndarray:
            holder.register.measure()
            return len(holder.value)
        if not _is_container(kind) or (kind is dict and holder in self._changed):
            raise NoRoute(f"it takes the length of a {name_of(kind)}")
        count = len(self._appended.get(holder, ()))
        return self.load(len(holder.value) + count, "len({0}) + {1}", holder, count)

    def items(self, holder: Any) -> list[Any]:
        found = list(itertools.islice(self.iterator(holder), MOST_ITEMS + 1))
        if len(found) > MOST_ITEMS:
            raise NoRoute("it takes all the items of a long sequence")
        return found

    def iterator(self, holder: Any) -> Iterator[Any]:
        """Returns an iterator over what stands for the items."""
        kind = kind_of(holder)
        if type(holder) is not Sample:
            if kind is range and len(holder) > MOST_ITEMS:
                raise NoRoute("it has a long loop inside")
            if isinstance(holder, Iterator | dict | list | range | str | tuple):
                return iter(holder)
        elif kind is dict and holder not in self._changed:
            keys = tuple(holder.value)
            if len(keys) <= MOST_ITEMS and all(type(each) is str for each in keys):
                self.check("tuple({0}) == {1}", holder, keys)
                return self._while_unchanged(holder, iter(keys), len(keys))
        elif kind is ndarray or (kind is not dict and _is_container(kind)):
            count = self.fixed(self.length(holder))
            if count > MOST_ITEMS:
                raise NoRoute(f"it goes over a {name_of(kind)} of more than {MOST_ITEMS} items")
            return self._while_unchanged(
                holder, (self.item(holder, n) for n in range(count)), count
            )
        raise NoRoute(f"it iterates over a {name_of(kind)}")

    def _while_unchanged(self, holder: Sample, items: Iterator[Any], count: int) -> Iterator[Any]:
        yield from items
        if holder.register.kind is dict:
            has_grown = any(x is holder and key not in x.value for x, key in self._places)
        else:
            has_grown = len(holder.value) + len(self._appended.get(holder, ())) != count
        if has_grown or holder in self._obscured:
            raise NoRoute("it changes a container that it iterates over")

    def operands(self, nest: Any) -> Any:
        """Returns a nest as an argument of a computation, whose samples are arrays and scalars."""

        def leaf(held: Any) -> Any:
            kind = kind_of(held)
            if type(held) is not Sample or kind is ndarray or kind in SCALARS:
                return held
            if kind is dict or not _is_container(kind):
                raise NoRoute(f"it gives a {name_of(kind)} to a function")
            return mapped(rebuilt(held.value, self.items(held)), leaf)

        return mapped(nest, leaf)

    def truth(self, held: Any) -> bool:
        kind = kind_of(held)
        if type(held) is not Sample:
            if issubclass(kind, type) and kind is not type:
                raise NoRoute("it tests a class")
            return bool(held)
        if kind is not ndarray and kind not in SCALARS:
            return self.truth(self.length(held))
        held = self.compute(bool, [held]) if kind is ndarray else held
        self.check("{0}" if held.value else "not {0}", held)
        return bool(held.value)


def _is_own_part(array: Register, key: Any, value: Any) -> bool:
    """Whether `array[key] = value` changes nothing, as at the end of `array[key] += 1`."""
    recipe = value.recipe if type(value) is Register else None
    if recipe is None or recipe.function is not operator.getitem:
        return False
    return key_of(recipe.arguments) == key_of((array, key))


def _is_container(kind: type) -> bool:
    """Whether it is a list, a dict, or a tuple with no methods of the user's."""
    return kind in (dict, list, tuple) or is_named_tuple(kind)


def _in_class(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)
