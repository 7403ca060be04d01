"""Profiles: what another library accepts. They change no result.

An op is refused if it is outside the table here, or breaks a rule of `acl_rules` or `acl_chain`.
"""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field

from sketch.errors import ValidationError
from sketch.ops import acl_rules
from sketch.ops.acl_chain import Chain
from sketch.ops.application import Application
from sketch.ops.attributes import choice
from sketch.ops.builder import Value


@dataclass(frozen=True)
class Accepted:
    types: tuple[str, ...] = ("float16", "float32")
    # Of the first operand. Empty where any will do.
    layouts: tuple[str, ...] = ()
    # The values allowed for the facts that the op gives to `Builder.describe`.
    facts: Mapping[str, tuple[object, ...]] = field(default_factory=dict)


_ACL_FLOAT_OPS = ("Cast", "add", "subtract", "multiply", "clip", "tanh", "sigmoid", "matmul",
                  "resize", "reshape", "softmax", "with_layout")  # fmt: skip
PROFILES: dict[str, dict[str, Accepted]] = {
    # Arm Compute Library's dynamic fusion.
    "acl": {
        "Pool2d": Accepted(
            layouts=("NHWC",),
            facts={
                "kind": ("max", "avg"),
                "rounding": ("floor",),
                "dilation": (1,),
                "exclude_padding": (True,),
            },
        ),
        "Conv2d": Accepted(layouts=("NHWC",), facts={"groups": ("one", "depthwise")}),
        **dict.fromkeys(_ACL_FLOAT_OPS, Accepted()),
    },
}


def read_profile(profile: object) -> str | None:
    return None if profile is None else choice("profile", profile, PROFILES)


class Judge:
    """Holds one sketch to a profile. `steps` and `outputs` are the sketch's own, as they grow."""

    def __init__(
        self, profile: str, steps: Sequence[Application | Value] = (), outputs: Sized = ()
    ) -> None:
        self._profile, self._chain, self._outputs = profile, Chain(steps), outputs

    def check_op(self, applied: Application) -> None:
        _check_table(self._profile, applied)
        in_chain = self._chain.objections_to_op(applied, len(self._outputs))
        self._refuse_any(applied.name, [*acl_rules.objections(applied), *in_chain])

    def check_output(self, value: Value) -> None:
        self._refuse_any("output", self._chain.objections_to_output(value, len(self._outputs)))

    def _refuse_any(self, op: str, objections: Iterable[str]) -> None:
        for objection in objections:
            raise ValidationError(_reason(self._profile, op, objection))


def _reason(profile: str, op: str, objection: str) -> str:
    return f'{op}: profile "{profile}" does not accept {objection}, or leave the profile out'


def _check_table(profile: str, applied: Application) -> None:
    table, op, result, facts = PROFILES[profile], applied.name, applied.result, applied.facts
    operands = [each for each in applied.operands if each is not None]

    def require(what: str, value: object, allowed: Sequence[object]) -> None:
        if value not in allowed:
            way_out = f"use {' or '.join(map(str, allowed))}"
            raise ValidationError(_reason(profile, op, f"{what} {value}; {way_out}"))

    require("the op", op, list(table))
    accepted = table[op]
    for value in (*operands, result):
        if not value.untyped:
            require("type", value.dtype.name, accepted.types)
    if accepted.layouts:
        require("layout", operands[0].layout, accepted.layouts)
    for name, allowed in accepted.facts.items():
        require(name, facts[name], allowed)
