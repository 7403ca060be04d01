"""Places intermediates in one block of memory, sharing bytes between those that never coexist."""

from collections.abc import Sequence

from sketch.ir.rounding import round_up
from sketch.ir.stages import Buffer
from sketch.symbolic import max


def place_in_arena(
    steps: Sequence[Sequence[Buffer]], alignment: int
) -> tuple[dict[Buffer, int], int]:
    """Returns the offset of each arena buffer, and the size of the arena.

    `steps` lists the buffers that each step uses, in the order that the steps run. Each buffer
    takes the lowest gap that fits, which keeps reusing the bytes that the cache already holds.
    """
    last_use = {buffer: index for index, buffers in enumerate(steps) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    live: list[Buffer] = []
    size = 0
    for index, buffers in enumerate(steps):
        live = [buffer for buffer in live if last_use[buffer] >= index]
        for buffer in buffers:
            if buffer.space != "arena" or buffer in offsets:
                continue
            offset = 0
            for other in sorted(live, key=offsets.__getitem__):
                if offset + buffer.nbytes <= offsets[other]:
                    break
                offset = max(offset, round_up(offsets[other] + other.nbytes, alignment))
            offsets[buffer] = offset
            live.append(buffer)
            size = max(size, offset + buffer.nbytes)
    return offsets, size
