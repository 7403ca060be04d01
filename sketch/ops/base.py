"""What an op is: a name, a signature and a rule that lowers it to primitives.

There is no separate validation. An op is valid exactly when lowering it raises nothing.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar, overload

from sketch.errors import ValidationError
from sketch.ops.attributes import plain
from sketch.ops.builder import Value

Lowering = Callable[..., Value]

# Every op by its public name, which is how pickles refer to it.
OPS: dict[str, Function | type[Op]] = {}
# Leads the name of an op that stands in for another, where an attribute is a tensor.
COMPUTED = "computed."


class Recordable:
    """An operand that knows the sketch to record an op in."""

    __slots__ = ()
    _value: Value

    def _record(self, op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Recordable:
        raise NotImplementedError

    def _settled(self) -> Any:
        """Returns its elements if a break can give them, and otherwise itself."""
        return self


Recorded = TypeVar("Recorded", bound=Recordable)


class Op:
    """Calling an op on tensors records it in their sketch."""

    name: str
    # How many of the leading parameters of `lower` are tensors. The rest are attributes.
    operand_count: int = 1
    # Whether the only operand is a list of tensors.
    takes_list: bool = False
    # The op that stands in for it where a tensor is given for its first attribute.
    with_tensor_attribute: Op | None = None
    # lower(builder, *operands, **attributes) refuses with a ValidationError or gives the result.
    lower: ClassVar[Lowering]

    def __init_subclass__(cls, public: bool = False) -> None:
        if public:
            cls.name, cls.__doc__ = cls.__name__, cls.__doc__ or cls.__mro__[1].__doc__
            OPS[cls.name] = cls

    def __post_init__(self) -> None:
        """Lists among an op's attributes become tuples, so that it is frozen and hashable."""
        for name, value in vars(self).items():
            if isinstance(value, list | tuple):
                pairs = tuple(tuple(each) if isinstance(each, list) else each for each in value)
                object.__setattr__(self, name, pairs)

    @property
    def signature(self) -> inspect.Signature:
        return _public_signature(type(self).lower, skipped=2)

    @property
    def operand_parameters(self) -> list[inspect.Parameter]:
        return list(self.signature.parameters.values())[: self.operand_count]

    def arguments(
        self, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """The positional and keyword arguments of a call that has these."""
        return [operands] if self.takes_list else operands, attributes

    def plain_setting(self, name: str, value: Any) -> Any:
        """Returns an attribute in the built-in types that `lower` takes and that pickles hold."""
        return plain(value)

    # The result is of the class of the first operand that is a tensor.
    @overload
    def __call__(self, a: Recorded, /, *rest: Any, **attributes: Any) -> Recorded: ...
    @overload
    def __call__(self, a: object, b: Recorded, /, *rest: Any, **attributes: Any) -> Recorded: ...
    @overload
    def __call__(self, a: object, b: object, c: Recorded, /, **attributes: Any) -> Recorded: ...
    @overload
    def __call__(self, a: Sequence[Recorded], /, *rest: Any, **attributes: Any) -> Recorded: ...
    @overload
    def __call__(self, /, *inputs: Any, **attributes: Any) -> Any: ...
    def __call__(self, /, *inputs: Any, **attributes: Any) -> Any:
        for argument in (*inputs, *attributes.values()):
            for each in argument if isinstance(argument, list | tuple) else (argument,):
                if isinstance(each, Recordable):
                    return each._record(self, inputs, attributes)
        raise ValidationError(
            f"{self.name}: no operand is a Tensor, so there is no sketch to record it in; "
            "make one with WorkloadSketch.input or .constant, or call it under @sketch.jit"
        )


class Function(Op):
    """An op that takes its attributes as arguments, such as `softmax(x, axis=1)`."""

    def __init__(self, name: str, lowering: Lowering, operands: int, takes_list: bool) -> None:
        self.name = self.__name__ = name
        self.operand_count = operands
        self.takes_list = takes_list
        self.__doc__ = lowering.__doc__
        self._lowering = lowering
        OPS[name] = self

    def lower(self, /, *arguments: Any, **attributes: Any) -> Value:
        return self._lowering(*arguments, **attributes)

    @property
    def signature(self) -> inspect.Signature:
        return _public_signature(self._lowering, skipped=1)

    __signature__ = signature

    def __repr__(self) -> str:
        return f"sketch.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return op_named, (self.name,)


def function(
    operands: int = 1, *, name: str | None = None, takes_list: bool = False
) -> Callable[[Lowering], Function]:
    """Makes an op of a lowering rule, whose first parameter is the Builder."""
    return lambda lowering: Function(name or lowering.__name__, lowering, operands, takes_list)


def op_named(name: str) -> Function | type[Op]:
    if name not in OPS:
        raise ValidationError(f"this version of sketch has no op {name!r}; upgrade it")
    return OPS[name]


@functools.cache
def _public_signature(lowering: Lowering, skipped: int) -> inspect.Signature:
    parameters = list(inspect.signature(lowering).parameters.values())[skipped:]
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
