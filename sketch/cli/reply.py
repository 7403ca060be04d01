"""What a command has to say, for people and for scripts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sketch.tensor_info import TensorInfo, printable


@dataclass(frozen=True)
class Reply:
    text: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None


def one_line(message: str) -> str:
    return printable(" ".join(filter(None, map(str.strip, message.split("\n")))))


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    # One long name should not push every row off the screen.
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def described(info: TensorInfo) -> dict[str, Any]:
    return {"shape": list(info.shape), "dtype": info.dtype.name}


def all_described(infos: Mapping[str, TensorInfo]) -> list[dict[str, Any]]:
    return [{"name": name, **described(info)} for name, info in infos.items()]
