"""An op that records when it is given tensors, and runs at once when it is given arrays."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sketch.errors import FilterError, UnsupportedCall, ValidationError
from sketch.imaging.arrays import padded, unpadded, unusual_type
from sketch.imaging.borrowed import scipys
from sketch.imaging.keys import key_of
from sketch.imaging.running import run
from sketch.imaging.settings import FilterSetting, setting_of
from sketch.ir.graph import Node
from sketch.ops.attributes import plain
from sketch.ops.base import Function, Recordable
from sketch.ops.builder import Builder, Value
from sketch.ops.filters.arguments import plain_setting
from sketch.ops.filters.morphology import lacks_centre
from sketch.tensor import Tensor

# The arguments that may be arrays of any size.
_DATA = ("input", "weights", "mask", "coordinates")
_TYPED = ("input", "weights", "mask", "output", "cval")
# More iterations than this are run in turns, which share a kernel and can end early.
_AT_ONCE = 8
_DICT_VALUES: type = type({}.values())
_KEPT_SPELLINGS = 256


class Filter(Function):
    """`keeps_type` says that, as in SciPy, only an array as `output` changes the result's type."""

    # The parameters that may be tensors.
    operand_names: tuple[str, ...] = ("input", "weights", "mask")

    def __init__(self, rule: Callable[..., Node], keeps_type: bool = False) -> None:
        super().__init__(f"ndimage.{rule.__name__}", rule, operands=1, takes_list=False)  # type: ignore[arg-type]
        self.__name__, self._rule, self._keeps_type = rule.__name__, rule, keeps_type
        # A call with more arguments than these is refused before its key is ever given a kernel.
        self._names = tuple(self.signature.parameters)
        parameters = self.signature.parameters.values()
        self._defaults = {x.name: x.default for x in parameters if x.default is not x.empty}

    @property
    def operand_parameters(self) -> list[inspect.Parameter]:
        parameters = self.signature.parameters.items()
        return [each for name, each in parameters if name in self.operand_names]

    def arguments(
        self, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        names = [each.name for each in self.operand_parameters]
        return (), {**dict(zip(names, operands, strict=True)), **attributes}

    def plain_setting(self, name: str, value: Any) -> Any:
        return plain_setting(name, value)

    def lower(self, /, b: Builder, *operands: Any, **attributes: Any) -> Value:
        try:
            node = self._rule(b, **self.arguments(operands, attributes)[1])
        except UnsupportedCall:
            raise
        except ValidationError as error:
            raise FilterError(str(error)) from None
        return Value(node, operands[0].layout if len(node.shape) == operands[0].ndim else None)

    def by_name(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        try:
            places = _places(self, len(arguments), tuple(keywords))
        except TypeError as error:
            raise UnsupportedCall(
                f"{self.name}: {error}; it is called as {self.__name__}{self.signature}"
            ) from None
        values = [*arguments, *keywords.values()]
        return {name: values[place] for name, place in places.items()}

    def with_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._defaults, **given}

    def with_plain_settings(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> dict[str, Any]:
        """A call in which only the data are arrays, for a caller that makes tensors of those."""
        given = self.by_name(arguments, keywords)
        return {name: x if name in _DATA else plain_setting(name, x) for name, x in given.items()}

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        # This is the short way for a setting that has run before. It judges nothing: whatever it
        # does not recognise goes the long way.
        pairs: Iterable[tuple[str, Any]] = zip(self._names, arguments)  # noqa: B905
        if keywords:
            pairs = [*pairs, *keywords.items()]
        key, (x, mask, place) = key_of([self, len(arguments)], pairs)
        setting = None
        if key is not None and x is not None:
            setting = setting_of(key)
            if (result := setting.run(x, mask, place)) is not None:
                return result
        return self._checked(arguments, keywords, setting)

    def why_no_kernel(self, given: Mapping[str, Any]) -> str:
        """Returns why only SciPy can take a call on arrays, or "" if it is for a kernel."""
        for name in _TYPED:
            if name in given and (dtype := unusual_type(given[name])):
                return f"no kernel takes {dtype}"
        return ""

    def _prepared(self, given: dict[str, Any]) -> dict[str, Any]:
        """Returns a call's arguments with each operand as one array or one tensor."""
        return given

    def _checked(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], setting: FilterSetting | None
    ) -> Any:
        arguments = list(map(_listed, arguments))
        keywords = {name: _listed(value) for name, value in keywords.items()}
        given = self._prepared(self.by_name(arguments, keywords))
        tensor = next((x for x in given.values() if isinstance(x, Recordable)), None)
        if tensor is None and (reason := self.why_no_kernel(given)):
            return scipys(self.__name__, reason)(*arguments, **keywords)
        output = given.pop("output", self._defaults.get("output"))
        is_place = isinstance(output, Tensor | np.ndarray) or hasattr(output, "__dlpack__")
        is_place = is_place and not isinstance(output, type | str)
        if not is_place:
            given["output"], output = None if self._keeps_type else output, None
        if tensor is None:
            return self._on_arrays(given, output, setting)
        if output is None:
            return tensor._record(self, [given.pop("input")], given)
        if isinstance(output, Tensor):
            given["output"] = output.dtype
            result: Any = tensor._record(self, [given.pop("input")], given)
            if output.shape == result.shape:
                output._receive(self.name, result, "no")
                return output
        raise FilterError(
            f"{self.name}: while recording, output= must be a type, or a tensor of the result's "
            "shape; make one with np.empty_like, or use the result"
        )

    def _on_arrays(self, given: dict[str, Any], output: Any, setting: FilterSetting | None) -> Any:
        return run(self, given, output, setting)


def _listed(value: Any) -> Any:
    """Returns an argument that can be read twice, and by index."""
    is_lazy = hasattr(type(value), "__next__") or type(value) is _DICT_VALUES
    return tuple(value) if is_lazy else value


@functools.lru_cache(_KEPT_SPELLINGS)
def _places(op: Filter, count: int, keywords: tuple[str, ...]) -> dict[str, int]:
    """Returns where each parameter's value is, among `count` arguments and then the keywords."""
    named = {name: place for place, name in enumerate(keywords, count)}
    given = op.signature.bind(*range(count), **named).arguments
    return {**given.pop("kwargs", {}), **given}


class BinaryFilter(Filter):
    """On arrays it can also repeat its `steps` very often, or until nothing changes."""

    def __init__(self, rule: Callable[..., Node], *steps: Filter) -> None:
        super().__init__(rule, keeps_type=True)
        self._steps = steps or (self,)

    def _on_arrays(self, given: dict[str, Any], output: Any, setting: FilterSetting | None) -> Any:
        iterations = plain(given.get("iterations", 1))
        if not isinstance(iterations, int) or 1 <= iterations <= _AT_ONCE:
            return run(self, given, output, setting)
        if iterations < 1 and not _lacks_centre(given):
            return run(self, given, output, setting)
        # This filter judges the arguments, in its own name.
        run(self, given | {"iterations": 1}, None)
        image = given["input"]
        for step in self._steps:
            image = self._repeated(step, given, image, iterations)
        # A structure of one element copies.
        copying = {"input": image, "structure": np.ones((1,) * image.ndim, bool)}
        return image if output is None else run(self._steps[0], copying, output)

    def _repeated(self, step: Filter, given: dict[str, Any], image: Any, iterations: int) -> Any:
        def after(count: int, start: Any) -> Any:
            return run(step, given | {"input": start, "iterations": count}, None)

        image = seen = after(1, image)
        left = iterations - 1 if iterations > 0 else math.inf
        for turn in itertools.count(1):
            count = _AT_ONCE if left >= _AT_ONCE else 1
            if not left:
                break
            earlier, image, left = image, after(count, image), left - count
            if np.array_equal(image, earlier) and np.array_equal(after(1, image), image):
                break
            if left == math.inf and np.array_equal(image, seen):
                raise FilterError(
                    f"{self.name}: iterations={iterations} repeats until nothing changes, but the "
                    "image goes round in a cycle; pass a count, or a structure whose centre is true"
                )
            # Comparing with the image at each power of two finds a cycle of any length.
            seen = image if turn.bit_count() == 1 else seen
        return image


class Flooding(BinaryFilter):
    """A binary filter that always goes on until nothing changes."""

    def why_no_kernel(self, given: Mapping[str, Any]) -> str:
        reason = "no kernel takes a structure whose centre is false" * _lacks_centre(given)
        return super().why_no_kernel(given) or reason


class HoleFilling(Flooding):
    """As in SciPy, it returns None if it is given an array to fill."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if (
            len(arguments) == 1
            and not keywords
            and (x := padded(arguments[0], 0)) is not arguments[0]
        ):
            # Under the usual structure, the zeros that are added join the outside.
            return unpadded(super().__call__(x), arguments[0].shape)
        result = super().__call__(*arguments, **keywords)
        output = arguments[2] if len(arguments) > 2 else keywords.get("output")
        return None if result is output else result


def _lacks_centre(given: Mapping[str, Any]) -> bool:
    """Returns False for bad arguments, so that the filter says what is wrong with them."""
    names = {"structure": None, "origin": 0, "axes": None}
    try:
        settings = (
            plain_setting(name, given.get(name, default)) for name, default in names.items()
        )
        return lacks_centre(np.ndim(given["input"]), *settings)
    except ValueError:
        return False
