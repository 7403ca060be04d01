"""A function's parameters: their names, and the layouts that they were given."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sketch.errors import ValidationError
from sketch.tensor_info import LAYOUTS, brief
from sketch.tracing.signatures import Path

# One for every array of its rank, or one for each argument, by position or by name.
Layout = str | Sequence[str | None] | Mapping[str, str | None] | None

# From Python 3.14, annotations are evaluated on demand, and may name what was never imported.
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.STRING


class Parameters:
    def __init__(self, function: Callable[..., Any], layout: Layout) -> None:
        try:
            found = list(inspect.signature(function, **_UNEVALUATED).parameters.values())
        except (TypeError, ValueError):
            found = [inspect.Parameter("inputs", inspect.Parameter.VAR_POSITIONAL)]
        self.names = [each.name for each in found]
        self._positional = [each.name for each in found if each.kind < each.VAR_POSITIONAL]
        self._rest = next((each.name for each in found if each.kind == each.VAR_POSITIONAL), None)
        self._is_open = any(each.kind == each.VAR_KEYWORD for each in found)
        self._by_rank = _layout_name(layout) if isinstance(layout, str) else None
        self._by_name: dict[str, str | None] = {}
        if isinstance(layout, Mapping):
            if unknown := [name for name in layout if not self.takes(name)]:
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

    def takes(self, name: str) -> bool:
        """Returns whether the function has a parameter of that name, or takes any keyword."""
        return self._is_open or name in self.names

    def _name(self, key: int | str) -> str:
        if isinstance(key, str):
            return key
        extra = key - len(self._positional)
        return self._positional[key] if extra < 0 else f"{self._rest or 'extra'}{extra}"

    def name_at(self, path: Path) -> str:
        """Of the leaf at `path` in a pair of positional and keyword arguments."""
        _, key, *inside = path
        return ".".join(map(str, (self._name(key), *inside)))

    def layout_at(self, path: Path, rank: int) -> str | None:
        if self._by_rank and len(LAYOUTS[self._by_rank]) == rank:
            return self._by_rank
        parameter = self._name(path[1])
        shared = self._by_name.get(self._rest or "") if parameter not in self.names else None
        return self._by_name.get(parameter, shared)


def _layout_name(layout: object) -> str | None:
    if layout is None:
        return None
    if isinstance(layout, str) and layout.upper() in LAYOUTS:
        return layout.upper()
    raise ValidationError(f"jit: {brief(layout)} is not a layout; use one of {', '.join(LAYOUTS)}")
