"""Runs a function on tensors in place of its arrays, and keeps what it recorded."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sketch.errors import ValidationError
from sketch.recording import WorkloadSketch
from sketch.tensor import Tensor
from sketch.tensor_info import LAYOUTS, TensorInfo, brief
from sketch.tracing.signatures import SCALARS, Path, as_array, map_leaves

# One for every array of its rank, or one for each argument, by position or by name.
Layout = str | Sequence[str | None] | Mapping[str, str | None] | None
# Positional and keyword arguments.
Call = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Trace:
    sketch: WorkloadSketch
    # What the function was given and what it returned, with a TensorInfo for each array.
    call: Call
    returned: Any

    def assemble(self, outputs: Iterable[Any]) -> Any:
        """The sketch's outputs, in the form in which the function returned them."""
        remaining = iter(outputs)
        return map_leaves(
            lambda leaf, _: next(remaining) if isinstance(leaf, TensorInfo) else leaf, self.returned
        )


class Parameters:
    """A function's parameters: their names, and the layouts that they were given."""

    def __init__(self, function: Callable[..., Any], layout: Layout) -> None:
        try:
            found = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            found = [inspect.Parameter("inputs", inspect.Parameter.VAR_POSITIONAL)]
        self.names = [each.name for each in found]
        self._positional = [each.name for each in found if each.kind < each.VAR_POSITIONAL]
        self._rest = next((each.name for each in found if each.kind == each.VAR_POSITIONAL), None)
        self._by_rank = _layout_name(layout) if isinstance(layout, str) else None
        self._by_name: dict[str, str | None] = {}
        if isinstance(layout, Mapping):
            is_open = any(each.kind == each.VAR_KEYWORD for each in found)
            if not is_open and (unknown := [name for name in layout if name not in self.names]):
                raise ValidationError(
                    f"jit: layout names {brief(unknown[0])}, which is no parameter of the "
                    f"function; use some of {self.names}"
                )
            self._by_name = {name: _layout_name(each) for name, each in layout.items()}
        elif isinstance(layout, list | tuple):
            if len(layout) > len(self._positional) and self._rest is None:
                raise ValidationError(
                    f"jit: layout has {len(layout)} entries for the parameters "
                    f"{self._positional}; give at most one each, with None for no layout"
                )
            self._by_name = {self._name(n): _layout_name(each) for n, each in enumerate(layout)}
        elif self._by_rank is None:
            _layout_name(layout)

    def _name(self, key: int | str) -> str:
        if isinstance(key, str):
            return key
        extra = key - len(self._positional)
        return self._positional[key] if extra < 0 else f"{self._rest or 'extra'}{extra}"

    def bind(self, call: Call, tensor_for: Callable[[Any, str, str | None], Any]) -> Call:
        """The call with `tensor_for(array, name, layout)` in place of each array."""

        def replace(leaf: Any, path: Path) -> Any:
            array = as_array(leaf)
            if array is None:
                return leaf
            _, key, *inside = path
            parameter = self._name(key)
            name = ".".join(map(str, (parameter, *inside)))
            fits = self._by_rank and len(LAYOUTS[self._by_rank]) == array.ndim
            shared = self._by_name.get(self._rest or "") if parameter not in self.names else None
            layout = self._by_rank if fits else self._by_name.get(parameter, shared)
            try:
                return tensor_for(array, name, getattr(array, "layout", None) or layout)
            except ValidationError as error:
                raise ValidationError(f"jit: argument {name!r}: {error}") from None

        bound: Call = map_leaves(replace, call)
        return bound


def _layout_name(layout: object) -> str | None:
    if layout is None:
        return None
    if isinstance(layout, str) and layout.upper() in LAYOUTS:
        return layout.upper()
    raise ValidationError(f"jit: {brief(layout)} is not a layout; use one of {', '.join(LAYOUTS)}")


def record(
    function: Callable[..., Any], parameters: Parameters, call: Call, profile: str | None
) -> Trace:
    sketch = WorkloadSketch(profile)

    def new_input(array: Any, name: str, layout: str | None) -> Tensor:
        return sketch.input(array.shape, array.dtype, layout, _unless_taken(name, sketch.inputs))

    def new_output(leaf: Any, path: Path) -> Any:
        if isinstance(leaf, SCALARS):
            return leaf
        if (array := as_array(leaf)) is None:
            raise ValidationError(
                f"jit: the function returned {brief(leaf)}; return tensors, alone or in tuples, "
                "lists and dicts"
            )
        tensor = array if isinstance(array, Tensor) else sketch.constant(array)
        is_named = any(isinstance(key, str) for key in path)
        name = _unless_taken(".".join(map(str, path)), sketch.outputs) if is_named else None
        sketch.output(tensor, name)
        return tensor.info

    arguments, keywords = parameters.bind(call, new_input)
    described = map_leaves(_described, call)
    returned = map_leaves(new_output, function(*arguments, **keywords))
    if not sketch.outputs:
        raise ValidationError(
            f"jit: the function returned {brief(returned)}, which holds no tensor; pass it at "
            "least one array, and return what is computed from that"
        )
    return Trace(sketch, described, returned)


def _unless_taken(name: str, taken: Mapping[str, object]) -> str | None:
    return None if name in taken else name


def _described(leaf: Any, path: Path) -> Any:
    array = as_array(leaf)
    if array is None or isinstance(array, TensorInfo):
        return leaf
    return TensorInfo(array.shape, array.dtype)
