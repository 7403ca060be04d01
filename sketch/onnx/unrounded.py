"""Lets a float16 softmax reach the product that it weighs as it was computed, in float32.

The product is computed in float32 anyway. Rounding the weights on the way would add an error as
large as that of the result's own rounding, and a far larger one where they are denormal.
"""

from sketch.ops.builder import Value
from sketch.tensor import Tensor


class Unrounded:
    def __init__(self) -> None:
        self._wide: dict[Value, Tensor] = {}

    def rounded(self, wide: Tensor, like: Tensor) -> Tensor:
        """`wide` in the type of `like`."""
        if wide.dtype == like.dtype:
            return wide
        result = wide.astype(like.dtype)
        self._wide[result._value] = wide
        return result

    def of(self, tensor: Tensor) -> Tensor:
        """What `rounded` made it from, or else itself."""
        return self._wide.get(tensor._value, tensor)
