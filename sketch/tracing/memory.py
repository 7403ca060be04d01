"""What an array shares with its views, and what it may share with a reshape of itself."""

from sketch.errors import ValidationError


class Memory:
    writes = 0
    # Whether a write to one of its twins may have reached it.
    _is_in_doubt = False

    def __init__(self, twin: "Memory | None" = None) -> None:
        """`twin` may be the same memory in NumPy, or may have been copied."""
        self._twins: list[Memory] = twin._twins if twin else []
        self._twins.append(self)

    @property
    def has_twins(self) -> bool:
        return len(self._twins) > 1

    def count_write(self) -> None:
        for each in self._twins:
            each.writes += 1
            each._is_in_doubt |= each is not self

    def check_known(self) -> None:
        if self._is_in_doubt:
            raise ValidationError(
                "reshape: an array or its reshape was changed and then the other was used, but "
                "whether they share memory depends on how NumPy happens to order the first; "
                "make it with .copy() before the reshape, and they will"
            )
