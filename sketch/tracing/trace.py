"""A function that ran with no break, as one sketch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sketch.recording import WorkloadSketch
from sketch.tensor_info import TensorInfo
from sketch.tracing.arguments import Call
from sketch.tracing.signatures import is_array, map_leaves


@dataclass(frozen=True)
class Trace:
    sketch: WorkloadSketch
    # What the function was given and what it returned, with a TensorInfo for each array.
    call: Call
    returned: Any
    # The outputs that are an argument's new elements, each with that argument's place among the
    # arrays. Those that the function did not return come after the rest.
    written: Mapping[int, int] = field(default_factory=dict)
    # Why the function has to run again next time, if it has to.
    doubt: str | None = None
    # The outputs that it returned as NumPy's scalars.
    scalars: frozenset[int] = frozenset()

    @property
    def is_flat(self) -> bool:
        """Whether the function returned its outputs as a workload does."""
        is_several = type(self.returned) is tuple and len(self.returned) > 1
        parts = self.returned if is_several else [self.returned]
        return all(type(part) is TensorInfo for part in parts)

    def with_scalars(self, outputs: Iterable[Any]) -> list[Any]:
        """The sketch's outputs, with a scalar where the function returned one."""
        pairs = enumerate(outputs)
        return [x[()] if n in self.scalars and type(x) is np.ndarray else x for n, x in pairs]

    def assemble(self, outputs: Iterable[Any]) -> Any:
        """The sketch's outputs, in the form in which the function returned them."""
        remaining = iter(outputs)
        return map_leaves(
            lambda leaf, _: next(remaining) if isinstance(leaf, TensorInfo) else leaf, self.returned
        )


def with_infos(call: Call, arrays: Iterable[Any]) -> Call:
    """A copy of the call with a TensorInfo for each of its `arrays`."""
    infos = (
        each if isinstance(each, TensorInfo) else TensorInfo(each.shape, each.dtype)
        for each in arrays
    )
    described: Call = map_leaves(lambda leaf, _: next(infos) if is_array(leaf) else leaf, call)
    return described
