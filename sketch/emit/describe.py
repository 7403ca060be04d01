"""Names a kernel, and puts a tuned schedule into words."""

import hashlib
from collections.abc import Mapping, Sequence

_MOST_OPS_IN_NAME = 4


def kernel_name(ops: Sequence[str], text: str) -> str:
    """Returns a name made of the kernel's first few ops, and of a digest of its C."""
    words = list(dict.fromkeys(op.lower() for op in ops))[:_MOST_OPS_IN_NAME] or ["copy"]
    return "_".join([*words, hashlib.sha256(text.encode()).hexdigest()[:10]])


def describe_choices(choices: Mapping[str, object]) -> str:
    """Returns the fields of a schedule that are set. A field of 0 is left to the default."""
    return ", ".join(f"{name}={value}" for name, value in choices.items() if value) or "default"
