"""Profiles: tables of what another library accepts. They change no result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sketch.errors import ValidationError
from sketch.ops.application import Application
from sketch.ops.attributes import choice


@dataclass(frozen=True)
class Accepted:
    types: tuple[str, ...] = ("float16", "float32")
    # Of the first operand. Empty where any will do.
    layouts: tuple[str, ...] = ()
    # The values allowed for the facts that the op gives to `Builder.describe`.
    facts: Mapping[str, tuple[object, ...]] = field(default_factory=dict)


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
        "Cast": Accepted(),
        "add": Accepted(),
        "subtract": Accepted(),
        "multiply": Accepted(),
        "clip": Accepted(),
        "tanh": Accepted(),
        "sigmoid": Accepted(),
        "matmul": Accepted(),
        "resize": Accepted(),
        "reshape": Accepted(),
        "softmax": Accepted(),
        "with_layout": Accepted(),
    },
}


def read_profile(profile: object) -> str | None:
    return None if profile is None else choice("profile", profile, PROFILES)


def check_profile(profile: str | None, applied: Application) -> None:
    if profile is None:
        return
    table, op, result, facts = PROFILES[profile], applied.name, applied.result, applied.facts
    operands = [each for each in applied.operands if each is not None]

    def require(what: str, value: object, allowed: Sequence[object]) -> None:
        if value not in allowed:
            raise ValidationError(
                f'{op}: profile "{profile}" does not accept {what} {value}; '
                f"use {' or '.join(map(str, allowed))}, or leave the profile out"
            )

    require("the op", op, list(table))
    accepted = table[op]
    for value in (*operands, result):
        if not value.untyped:
            require("type", value.dtype.name, accepted.types)
    if accepted.layouts:
        require("layout", operands[0].layout, accepted.layouts)
    for name, allowed in accepted.facts.items():
        require(name, facts[name], allowed)
