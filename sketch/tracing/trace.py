"""Runs a function on tensors in place of its arrays, and keeps what it recorded."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sketch.errors import ValidationError, warn
from sketch.recording import WorkloadSketch
from sketch.tensor import Tensor
from sketch.tensor_info import TensorInfo, brief
from sketch.tracing import refusals
from sketch.tracing.arguments import Arguments, Call
from sketch.tracing.disguise import disguised
from sketch.tracing.meanings import check_columns, meaning_of
from sketch.tracing.parameters import Parameters
from sketch.tracing.signatures import SCALARS, Path, as_array, is_array, map_leaves, parts_of
from sketch.tracing.strides import strides_of
from sketch.tracing.variables import Variable, value_of


@dataclass(frozen=True)
class Trace:
    sketch: WorkloadSketch
    # What the function was given and what it returned, with a TensorInfo for each array.
    call: Call
    returned: Any
    # The outputs that are an argument's new elements, each with that argument's place among the
    # arrays. Those that the function did not return come after the rest.
    written: Mapping[int, int] = field(default_factory=dict)
    # Why the function might record something else next time, if it might.
    doubt: str | None = None

    @property
    def is_flat(self) -> bool:
        """Whether the function returned its outputs as a workload does."""
        is_several = type(self.returned) is tuple and len(self.returned) > 1
        parts = self.returned if is_several else [self.returned]
        return all(type(part) is TensorInfo for part in parts)

    def assemble(self, outputs: Iterable[Any]) -> Any:
        """The sketch's outputs, in the form in which the function returned them."""
        remaining = iter(outputs)
        return map_leaves(
            lambda leaf, _: next(remaining) if isinstance(leaf, TensorInfo) else leaf, self.returned
        )


class Tracer:
    def __init__(
        self, function: Callable[..., Any], parameters: Parameters, inplace: bool, profile: Any
    ) -> None:
        self._function, self._parameters = function, parameters
        self._inplace, self._profile = inplace, profile
        self._has_warned = False

    def record(self, call: Call, arrays: Sequence[Any]) -> Trace:
        """`arrays` are those of the call, converted."""
        sketch = WorkloadSketch(self._profile)

        def new_input(given: Any, array: Any, name: str, layout: str | None) -> Variable:
            tensor = sketch.input(array.shape, array.dtype, layout, _new(name, sketch._inputs))
            check_columns(given)
            # Otherwise the function has a copy, which is row-major.
            return Variable(tensor, strides_of(array) if self._inplace else None, meaning_of(given))

        described = with_infos(call, arrays)
        arguments = Arguments(call, arrays, self._parameters, new_input)
        with disguised():
            result, doubt = self._run(sketch, arguments)
        places = enumerate(arguments.arrays if self._inplace else ())
        changed = {id(each.variable): place for place, each in places if each.is_changed}
        written: dict[int, int] = {}

        def new_output(leaf: Any, path: Path) -> Any:
            if isinstance(leaf, SCALARS):
                return leaf
            if not is_array(leaf):
                raise ValidationError(
                    f"jit: the function returned {brief(leaf)}; return tensors, alone or in "
                    "tuples, lists and dicts"
                )
            if id(leaf) in changed:
                written[len(sketch._outputs)] = changed.pop(id(leaf))
            tensor = leaf if isinstance(leaf, Tensor) else sketch.constant(as_array(leaf))
            is_named = any(isinstance(key, str) for key in path)
            name = _new(".".join(map(str, path)), sketch._outputs) if is_named else None
            sketch.output(tensor, name)
            return tensor.info

        returned = map_leaves(new_output, result)
        arguments.forget_tensors()
        for place in list(changed.values()):
            new_output(arguments.arrays[place].variable, (arguments.arrays[place].name,))
        if not sketch._outputs:
            raise ValidationError(
                f"jit: the function returned {brief(returned)}, which holds no tensor; pass it at "
                "least one array, and return what is computed from that, or use inplace=True if "
                "it changes its arguments"
            )
        return Trace(sketch, described, returned, written, doubt)

    def inline(self, call: Call, arrays: Sequence[Any]) -> Any:
        """Called while another sketch is being recorded, the function becomes part of that one."""
        tensors = [each for each in arrays if isinstance(each, Tensor)]
        sketch, is_under_jit = tensors[0]._sketch, any(type(each) is Variable for each in tensors)

        def variable_for(given: Any, array: Any, name: str, layout: str | None) -> Variable:
            if isinstance(array, Variable):
                variable = array if self._inplace else array._like(array, "C")
            else:
                tensor = array if isinstance(array, Tensor) else sketch.constant(array)
                variable = Variable(tensor, None, meaning_of(given))
            return variable._named(layout)

        arguments = Arguments(call, arrays, self._parameters, variable_for)
        result, _ = self._run(sketch, arguments)
        kept = {}
        for each in arguments.arrays:
            if each.is_changed and self._inplace:
                if not isinstance(each.given, Variable):
                    raise ValidationError(
                        f"jit: argument {each.name!r} cannot be changed in place while a sketch is "
                        "being recorded; pass a tensor of the calling jit function"
                    )
                kept[id(each.variable)] = each.given

        def handed_over(leaf: Any, path: Path) -> Any:
            """A new array, as a call on arrays gives."""
            if isinstance(leaf, Tensor):
                return kept.get(id(leaf), Variable(leaf) if is_under_jit else value_of(leaf))
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        return map_leaves(handed_over, result)

    def _run(self, sketch: object, arguments: Arguments) -> tuple[Any, str | None]:
        """The result, and the doubt that comes of changing a list or dict among the arguments."""
        result = refusals.run(sketch, self._function, arguments.positional, arguments.keywords)
        nests, stranded = arguments.hand_back()
        returned = parts_of(result)
        memories = {id(each._memory) for each in returned if isinstance(each, Variable)}
        lost = [name for name, nest in stranded if not any(nest is each for each in returned)]
        if not self._inplace:
            changed = (each for each in arguments.arrays if each.is_changed)
            # Whoever passes `out` means to find the result there.
            lost += [
                each.name
                for each in changed
                if each.name == "out" or id(each.variable._memory) not in memories
            ]
        if lost and not self._has_warned:
            warn(
                f"jit: the function changes its argument {lost[0]!r}, which the caller will not "
                "see; use what it returns, or write into an array and use jit(inplace=True)"
            )
            self._has_warned = True
        return result, f"the function changes its argument `{nests[0]}`" if nests else None


def with_infos(call: Call, arrays: Iterable[Any]) -> Call:
    """A copy of the call with a TensorInfo for each of its `arrays`."""
    infos = (
        each if isinstance(each, TensorInfo) else TensorInfo(each.shape, each.dtype)
        for each in arrays
    )
    described: Call = map_leaves(lambda leaf, _: next(infos) if is_array(leaf) else leaf, call)
    return described


def _new(name: str, taken: Mapping[str, object]) -> str | None:
    return None if name in taken else name
